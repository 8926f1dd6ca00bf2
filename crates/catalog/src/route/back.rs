//! The way back, which needs no edge: only versions that were installed before.

use std::collections::BTreeMap;

use funicular_core::text;

use super::{Hop, Members, Move, in_order};
use crate::Choice;
use crate::solve::{Shelf, Slot, solve};

/// Takes each of `targets` back, and others to their latest `earlier` version that then fits.
/// Dependents go first. The error is sentences.
pub fn back(
    members: &Members,
    earlier: &BTreeMap<String, Vec<Choice>>,
    targets: &Members,
) -> Result<Hop, String> {
    let slot = |(package, member): (&String, &Choice)| {
        if let Some(target) = targets.get(package) {
            return Slot {
                options: vec![target.clone()],
                reason: format!("{} is to be restored", target.bundle),
            };
        }
        let options: Vec<_> = [member]
            .into_iter()
            .chain(earlier.get(package).into_iter().flatten())
            .cloned()
            .collect();
        let versions = text::list(options.iter().map(|it| it.bundle.version.to_string()));
        Slot {
            options,
            reason: format!("{package} is installed, and only {versions} of it can be had"),
        }
    };
    let slots: Vec<_> = members.iter().map(slot).collect();
    let chosen =
        solve(&slots, Shelf { choices: &[], platform: None }).map_err(|why| why.join(" "))?;
    let changed =
        members.values().zip(chosen).filter(|(member, to)| member.bundle.name != to.bundle.name);
    let mut hop = in_order(
        changed.map(|(member, to)| Move { from: Some(member.bundle.clone()), to }).collect(),
    );
    hop.reverse();
    Ok(hop)
}
