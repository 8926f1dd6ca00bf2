//! Sets of workers that are rolled by rules of their own.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    /// A member has all of these labels...
    pub labels: BTreeMap<String, String>,
    /// ...and is in one of these inventory groups, if any are named.
    pub groups: Vec<String>,
    pub max_unavailable: Share,
    /// Lower goes first, and equals go together. Pools without one follow, one after another.
    pub order: Option<i64>,
    pub canaries: Canaries,
    /// How long the gates must hold after the canaries, and after the last node.
    pub soak: Duration,
    pub paused: bool,
    pub one_zone_at_a_time: bool,
}

/// How many nodes of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Nodes(usize),
    Percent(usize),
}

/// The nodes that go before the rest of their pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Canaries {
    /// The first so many, in the inventory's order.
    First(usize),
    /// By their names in the inventory or in the cluster.
    Named(Vec<String>),
}

impl Pool {
    /// The pool of the workers that no other takes.
    pub const REST: &str = "workers";
    /// Not a name that a pool of workers may have.
    pub const CONTROL_PLANE: &str = "control-plane";

    /// Takes every worker, one at a time.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            labels: BTreeMap::new(),
            groups: Vec::new(),
            max_unavailable: Share::Nodes(1),
            order: None,
            canaries: Canaries::First(0),
            soak: Duration::ZERO,
            paused: false,
            one_zone_at_a_time: false,
        }
    }

    pub fn takes(&self, labels: &BTreeMap<String, String>, groups: &[String]) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && (self.groups.is_empty() || self.groups.iter().any(|group| groups.contains(group)))
    }
}

impl Share {
    /// Rounds down, but never to none.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => nodes.saturating_mul(percent) / 100,
        }
        .max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_down_but_never_to_none() {
        assert_eq!([3, 19, 20, 5000].map(|nodes| Share::Percent(10).of(nodes)), [1, 1, 2, 500]);
    }

    #[test]
    fn a_member_has_every_label_and_any_group() {
        let labels = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        let pool = Pool {
            labels: labels(&[("gpu", "yes"), ("tier", "a")]),
            groups: vec!["east".into(), "west".into()],
            ..Pool::new("gpu")
        };
        let both = labels(&[("gpu", "yes"), ("tier", "a"), ("other", "")]);
        assert!(pool.takes(&both, &["west".into()]));
        assert!(!pool.takes(&both, &["north".into()]));
        assert!(!pool.takes(&labels(&[("gpu", "yes")]), &["west".into()]));
    }
}
