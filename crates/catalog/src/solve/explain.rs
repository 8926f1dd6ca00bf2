//! Why nothing fits: the fewest demands that cannot all hold, a sentence each.

use std::collections::BTreeSet;

use funicular_core::text;

use super::{Demand, Puzzle, Shelf, Slot, Want, sat};
use crate::Test;

const MOST_SENTENCES: usize = 8;

pub fn why_not(puzzle: &Puzzle, slots: &[Slot], shelf: Shelf) -> Vec<String> {
    let mut demands = puzzle.demands();
    for index in (0..demands.len()).rev() {
        let left_out = demands.remove(index);
        if sat::satisfy(puzzle, &demands).is_some() {
            demands.insert(index, left_out);
        }
    }
    let say = |&demand: &Demand| match demand {
        Demand::Slot(slot) => format!("{}.", slots[slot].reason),
        Demand::Want(want) => of_want(puzzle, &puzzle.wants[want], slots, shelf),
        Demand::OneOwner(api) => {
            let (api, owners) = &puzzle.contested[api];
            let owners: BTreeSet<_> =
                owners.iter().map(|&it| &puzzle.bundles[it].bundle.package).collect();
            format!("Only one of {} may own the API {api}.", text::list(owners))
        }
    };
    let mut sentences: Vec<_> = demands.iter().take(MOST_SENTENCES).map(say).collect();
    if demands.len() > MOST_SENTENCES {
        sentences.push(format!("({} more needs are involved.)", demands.len() - MOST_SENTENCES));
    }
    sentences
}

fn of_want(puzzle: &Puzzle, want: &Want, slots: &[Slot], shelf: Shelf) -> String {
    let versions =
        text::list(want.of.iter().map(|&it| puzzle.bundles[it].bundle.version.to_string()));
    let package = &puzzle.bundles[want.of[0]].bundle.package;
    let verb = if want.of.len() == 1 { "needs" } else { "need" };
    let words = want.need.message.as_ref().map(|it| format!(" (\"{it}\")")).unwrap_or_default();
    let lack =
        if want.met_by.is_empty() { lack(&want.need.test, slots, shelf) } else { String::new() };
    format!("{package} {versions} {verb} {}{words}{lack}.", want.need.test)
}

/// What stands between a need and the catalogs.
fn lack(test: &Test, slots: &[Slot], shelf: Shelf) -> String {
    let (meets, offered) = (test.matcher(), || shelf.choices.iter().map(|it| &it.bundle));
    let slot_of = |package: &str| {
        slots.iter().find(|slot| slot.options.iter().any(|it| it.bundle.package == package))
    };
    let (package, objection) = match (offered().find(|it| meets(it)), test) {
        (Some(best), _) => {
            (&best.package, shelf.objection(best).map(|why| format!("{best} {why}")))
        }
        (None, Test::Package { name, .. }) => {
            let newest = offered().filter(|it| it.package == *name).map(|it| &it.version).max();
            (
                name,
                newest.map(|version| {
                    format!("no catalog has such a version; the newest is {version}")
                }),
            )
        }
        (None, _) => return ", which no catalog offers".into(),
    };
    match objection.or_else(|| slot_of(package).map(|slot| slot.reason.clone())) {
        Some(reason) => format!(", but {reason}"),
        None => format!(", but no catalog has {package}"),
    }
}
