//! How a cluster's owner wants it taken to its goal.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::Pool;

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of its own")]
pub struct Rollout {
    pub pools: Pools,
    /// The gentlest way that works, unless the owner chose one.
    pub turn_away: Option<TurnAway>,
    /// The API servers are paused while etcd's leadership moves.
    pub pauses_for_handover: bool,
    /// How long a balancer may take to use a restarted API server again.
    pub balancer_patience: Duration,
    /// A hook tells a balancer when an API server leaves and returns.
    pub tells_balancer: bool,
    /// A node is finished only when what was evicted from it is Ready again.
    pub waits_for_workloads: bool,
    /// Evicted pods are steered away from the nodes that are still to be drained.
    pub steers: bool,
    /// There are gates, hooks or windows, which need a moment between one node and the next.
    pub is_paced: bool,
    /// On OpenShift, where both take privileged pods: etcd is backed up before each hop...
    pub backs_up: bool,
    /// ...and the hop's images are pulled.
    pub pre_pulls: bool,
}

/// What becomes of new connections to an API server while it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnAway {
    /// Its host passes them to another API server, so no client or balancer notices.
    Forward,
    /// They are reset, which a balancer that retries takes as its cue.
    Refuse,
    /// The firewall is left alone.
    None,
}

/// The owner's pools in the order written, and always the one for the rest.
#[derive(Clone, Debug)]
pub struct Pools {
    all: Vec<Pool>,
    rest: usize,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            pools: Pools::new(Vec::new()),
            turn_away: None,
            pauses_for_handover: true,
            balancer_patience: Duration::from_secs(30),
            tells_balancer: false,
            waits_for_workloads: true,
            steers: true,
            is_paced: false,
            backs_up: false,
            pre_pulls: false,
        }
    }
}

impl Pools {
    pub fn new(mut all: Vec<Pool>) -> Self {
        let rest = all.iter().position(|pool| pool.name == Pool::REST).unwrap_or_else(|| {
            all.push(Pool::new(Pool::REST));
            all.len() - 1
        });
        Self { all, rest }
    }

    pub fn all(&self) -> &[Pool] {
        &self.all
    }

    /// The pool of a worker with these labels and inventory groups.
    pub fn of(&self, labels: &BTreeMap<String, String>, groups: &[String]) -> &Pool {
        let takes = |pool: &&Pool| pool.name != Pool::REST && pool.takes(labels, groups);
        self.all.iter().find(takes).unwrap_or(&self.all[self.rest])
    }

    /// The pools that go together, first to last.
    pub fn turns(&self) -> Vec<Vec<&Pool>> {
        let mut ordered: BTreeMap<i64, Vec<&Pool>> = BTreeMap::new();
        let mut afterwards = Vec::new();
        for pool in &self.all {
            match pool.order {
                Some(order) => ordered.entry(order).or_default().push(pool),
                None => afterwards.push(vec![pool]),
            }
        }
        ordered.into_values().chain(afterwards).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_for_the_rest_takes_only_the_rest_wherever_it_is_written() {
        let gpu = Pool { groups: vec!["gpu".into()], ..Pool::new("gpu") };
        let pools = Pools::new(vec![Pool::new(Pool::REST), gpu]);
        assert_eq!(pools.of(&BTreeMap::new(), &["gpu".into()]).name, "gpu");
        assert_eq!(pools.of(&BTreeMap::new(), &[]).name, Pool::REST);
    }

    #[test]
    fn pools_with_an_order_go_first_and_equals_go_together() {
        let pool = |name, order| Pool { order, ..Pool::new(name) };
        let pools = Pools::new(vec![
            pool("a", None),
            pool("b", Some(2)),
            pool("c", Some(-1)),
            pool("d", Some(2)),
        ]);
        let names = |turn: &Vec<&Pool>| turn.iter().map(|pool| pool.name.clone()).collect();
        let turns: Vec<String> = pools.turns().iter().map(names).collect();
        assert_eq!(turns, ["c", "bd", "a", "workers"]);
    }
}
