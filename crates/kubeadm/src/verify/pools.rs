//! Each pool's limit, canaries, zones, soaks and place in the order.

use std::collections::{BTreeMap, BTreeSet};

use funicular_cluster::Node;
use funicular_core::{Canaries, Pool, Step, Version};

use super::{Reading, Steps};
use crate::action::Action;
use crate::snapshot::Host;

impl<'a> Reading<'a> {
    pub(super) fn pools_keep_their_rules(&mut self) {
        let pools = &self.goal.rollout.pools;
        let mut members: BTreeMap<&str, Vec<&Host>> = BTreeMap::new();
        for host in self.snapshot.hosts.iter().filter(|host| host.control_plane.is_none()) {
            members.entry(&pools.of(&host.labels, &host.groups).name).or_default().push(host);
        }
        for version in
            self.plan.steps().filter_map(|step| self.round(step)).collect::<BTreeSet<_>>()
        {
            let mut earlier = Steps::new();
            for turn in pools.turns() {
                let mut steps = Steps::new();
                for pool in turn {
                    let members = members.get(pool.name.as_str()).map_or(&[][..], Vec::as_slice);
                    steps.extend(self.pool_keeps_its_rules(pool, members, version));
                }
                self.require_before(&earlier, &steps, "pools go in their order");
                earlier.extend(steps);
            }
        }
    }

    /// Returns the pool's steps at `version`.
    fn pool_keeps_its_rules(
        &mut self,
        pool: &Pool,
        members: &[&Host],
        version: Version,
    ) -> Steps<'a> {
        let (mut canaries, mut rest) = (Steps::new(), Steps::new());
        let mut all = Vec::new();
        for (place, host) in members.iter().enumerate() {
            let steps = self.steps_on(host).iter();
            let Some(step) = steps.copied().find(|step| self.round(step) == Some(version)) else {
                continue;
            };
            let is_canary = match &pool.canaries {
                Canaries::First(count) => place < *count,
                Canaries::Named(names) => names.contains(&host.name) || names.contains(&host.node),
            };
            if is_canary { &mut canaries } else { &mut rest }.push(step);
            all.push((*host, step));
        }
        self.stays_within(pool, pool.max_unavailable.of(members.len()), &all);

        for (steps, are_canaries) in [(&mut canaries, true), (&mut rest, false)] {
            let soaks = self.steps(|action| {
                matches!(action, Action::Soak(soak)
                    if (&soak.pool, soak.version, soak.after_canaries) == (&pool.name, version, are_canaries)
                        && soak.seconds >= pool.soak.as_secs())
            });
            self.require(steps.is_empty() || pool.soak.is_zero() || !soaks.is_empty(), || {
                format!("soak: the pool {} lacks one", pool.name)
            });
            self.require_before(steps, &soaks, "a soak follows its nodes");
            steps.extend(soaks);
        }
        self.require_before(&canaries, &rest, "canaries go first");
        [canaries, rest].concat()
    }

    /// At most `room` of these hosts are out together, and only of one zone if the pool says so.
    pub(super) fn stays_within(
        &mut self,
        pool: &Pool,
        room: usize,
        out: &[(&Host, &'a Step<Action>)],
    ) {
        let mut zone_of_stage = BTreeMap::new();
        for (host, step) in out {
            let zone = Node::zone(&host.labels);
            let other = *zone_of_stage.entry(self.order.stage(step)).or_insert(zone);
            self.require(other == zone || !pool.one_zone_at_a_time, || {
                format!("zones: {} could run beside a node in {other:?}", step.id)
            });
        }
        let steps: Steps = out.iter().map(|&(_, step)| step).collect();
        self.require(steps.is_empty() || self.order.at_most(room, &steps), || {
            format!("capacity: too many of the pool {} could be out together", pool.name)
        });
    }
}
