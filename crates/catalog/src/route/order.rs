//! Dependencies first.

use super::{Hop, Move};

/// A package's own moves keep their order. Where two depend on each other, the first given goes first.
pub fn in_order(mut moves: Vec<Move>) -> Hop {
    let mut ordered = Vec::new();
    while !moves.is_empty() {
        let is_first_of_its_own = |&place: &usize| {
            moves[..place].iter().all(|it| it.to.bundle.package != moves[place].to.bundle.package)
        };
        let is_free = |&place: &usize| {
            moves.iter().all(|other| !moves[place].to.bundle.depends_on(&other.to.bundle))
        };
        let next = (0..moves.len()).filter(is_first_of_its_own).find(is_free);
        ordered.push(moves.remove(next.unwrap_or(0)));
    }
    ordered
}
