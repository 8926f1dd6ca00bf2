//! Which bundles fit together: every need met, one bundle of each package, one owner of each API.

mod explain;
mod sat;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{Bundle, Choice, Need, Platform};

/// A package that must be there, as one of these.
pub struct Slot {
    /// The best first.
    pub options: Vec<Choice>,
    /// Why, as a sentence: "kiali is at 1.2.0 and can go no further".
    pub reason: String,
}

/// What may be added to meet a need, the best first.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub choices: &'a [Choice],
    /// With one, only what runs on it.
    pub platform: Option<Platform>,
}

/// The slots, and whatever their needs lead to. Indices are into `bundles`.
struct Puzzle<'a> {
    bundles: Vec<&'a Choice>,
    slots: Vec<Vec<usize>>,
    /// Each need once for all the bundles of a package that have it.
    wants: Vec<Want<'a>>,
    /// The APIs that more than one package provides, with the bundles that do.
    contested: Vec<(String, Vec<usize>)>,
}

struct Want<'a> {
    need: &'a Need,
    of: Vec<usize>,
    met_by: Vec<usize>,
}

/// One thing that a solution must respect.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    Slot(usize),
    Want(usize),
    OneOwner(usize),
}

/// Gives each slot in turn the best option that leaves a solution, and adds only what is needed.
/// The slots' choices come first. The error says in sentences what cannot all hold.
pub fn solve(slots: &[Slot], shelf: Shelf) -> Result<Vec<Choice>, Vec<String>> {
    let mut puzzle = Puzzle::new(slots, shelf);
    let demands = puzzle.demands();
    let Some(mut chosen) = sat::satisfy(&puzzle, &demands) else {
        return Err(explain::why_not(&puzzle, slots, shelf));
    };
    for slot in 0..slots.len() {
        for option in puzzle.slots[slot].clone() {
            puzzle.slots[slot] = vec![option];
            if chosen.contains(&option) {
                break;
            } else if let Some(better) = sat::satisfy(&puzzle, &demands) {
                chosen = better;
                break;
            }
        }
    }
    let mut kept = puzzle.slots.concat();
    while let Some(&spare) =
        chosen.iter().find(|&&it| !kept.contains(&it) && puzzle.can_spare(&chosen, it))
    {
        chosen.remove(&spare);
    }
    chosen.retain(|it| !kept.contains(it));
    kept.extend(chosen);
    Ok(kept.into_iter().map(|index| puzzle.bundles[index].clone()).collect())
}

impl Shelf<'_> {
    pub(crate) fn objection(self, bundle: &Bundle) -> Option<String> {
        let withdrawn = || bundle.is_withdrawn().then(|| "is withdrawn".to_owned());
        self.platform.and_then(|platform| bundle.limits.against(platform)).or_else(withdrawn)
    }
}

impl<'a> Puzzle<'a> {
    fn new(given: &'a [Slot], shelf: Shelf<'a>) -> Self {
        let (mut bundles, mut slots) = (Vec::new(), Vec::new());
        for slot in given {
            slots.push((bundles.len()..).take(slot.options.len()).collect());
            bundles.extend(&slot.options);
        }
        let taken: BTreeSet<_> = bundles.iter().map(|it| &it.bundle.package).collect();
        let in_slots = bundles.len();
        let (mut wants, mut known, mut shelved) =
            (Vec::<Want>::new(), HashMap::new(), HashMap::new());
        let mut next = 0;
        while let Some(Choice { bundle, .. }) = bundles.get(next).copied() {
            for need in &bundle.needs {
                let want =
                    *known.entry((&bundle.package, need.test.to_string())).or_insert_with(|| {
                        let meets = need.test.matcher();
                        let mut met_by: Vec<_> =
                            (0..in_slots).filter(|&it| meets(&bundles[it].bundle)).collect();
                        for (place, offer) in shelf.choices.iter().enumerate() {
                            if meets(&offer.bundle)
                                && !taken.contains(&offer.bundle.package)
                                && shelf.objection(&offer.bundle).is_none()
                            {
                                met_by.push(*shelved.entry(place).or_insert_with(|| {
                                    bundles.push(offer);
                                    bundles.len() - 1
                                }));
                            }
                        }
                        wants.push(Want { need, of: Vec::new(), met_by });
                        wants.len() - 1
                    });
                wants[want].of.push(next);
            }
            next += 1;
        }

        let mut owners: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (index, choice) in bundles.iter().enumerate() {
            for api in
                choice.bundle.provides.iter().map(crate::Api::unversioned).collect::<BTreeSet<_>>()
            {
                owners.entry(api).or_default().push(index);
            }
        }
        let package = |index: usize| &bundles[index].bundle.package;
        owners.retain(|_, owners| owners.iter().any(|&it| package(it) != package(owners[0])));
        Self { contested: owners.into_iter().collect(), bundles, slots, wants }
    }

    fn demands(&self) -> Vec<Demand> {
        let slots = (0..self.slots.len()).map(Demand::Slot);
        slots
            .chain((0..self.wants.len()).map(Demand::Want))
            .chain((0..self.contested.len()).map(Demand::OneOwner))
            .collect()
    }

    fn can_spare(&self, chosen: &BTreeSet<usize>, spare: usize) -> bool {
        let has_other =
            |among: &[usize]| among.iter().any(|&it| it != spare && chosen.contains(&it));
        self.wants.iter().all(|want| !has_other(&want.of) || has_other(&want.met_by))
    }
}
