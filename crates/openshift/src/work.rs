//! What lies between a snapshot and a goal.

use funicular_core::{Goal, Minor};

use crate::route::{Hop, Router};
use crate::snapshot::{Pool, Snapshot};

pub struct Work<'a> {
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
    /// `None` if there is no way.
    pub hops: Option<Vec<Hop<'a>>>,
}

/// Whether a control plane of this minor supports kubelets of that one. It is two behind on an even
/// minor from 4.10 on, and else one.
pub fn supports(plane: Minor, kubelets: Minor) -> bool {
    let is_extended = plane.0 == 4 && plane.1 >= 10 && plane.1.is_multiple_of(2);
    kubelets >= plane
        || crate::route::is_one_step(kubelets, plane)
        || (is_extended && plane.ahead_of(kubelets) == 2)
}

/// The owner's rules for a machine config pool, which counts as an inventory group of its name.
pub fn rules_for<'a>(goal: &'a Goal, pool: &Pool) -> &'a funicular_core::Pool {
    let labels = pool.machines.first().map(|it| it.labels.clone()).unwrap_or_default();
    goal.rollout.pools.of(&labels, std::slice::from_ref(&pool.name))
}

impl<'a> Work<'a> {
    pub fn new(snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        Self { snapshot, goal, hops: Router { snapshot, goal }.hops() }
    }

    pub fn router(&self) -> Router<'a> {
        Router { snapshot: self.snapshot, goal: self.goal }
    }

    pub fn hops(&self) -> &[Hop<'a>] {
        self.hops.as_deref().unwrap_or_default()
    }

    /// The hops that have yet to be asked for.
    pub fn new_hops(&self) -> impl Iterator<Item = &Hop<'a>> {
        self.hops().iter().filter(|hop| !hop.is_requested)
    }

    pub fn rules_for(&self, pool: &Pool) -> &'a funicular_core::Pool {
        rules_for(self.goal, pool)
    }

    /// Whether this run may update the pool's nodes.
    pub fn rolls(&self, pool: &Pool) -> bool {
        self.goal.scope.covers_workers() && !pool.pause.is_theirs() && !self.rules_for(pool).paused
    }

    /// Whether the first thing to do is to wait for what the cluster is doing anyway.
    pub fn is_following(&self) -> bool {
        let desired = self.snapshot.version.desired.version;
        let is_catching_up = |pool: &Pool| {
            pool.is_rolling()
                && pool
                    .machines
                    .iter()
                    .any(|it| self.snapshot.release_of(&it.config) < Some(desired))
        };
        self.hops().first().is_some_and(|hop| hop.is_requested)
            || self.snapshot.worker_pools().any(is_catching_up)
    }

    /// Whether anything is to be set in motion.
    pub fn starts_anything(&self) -> bool {
        let is_behind =
            |pool: &Pool| self.rolls(pool) && !self.snapshot.pool_runs(pool, self.goal.version());
        self.hops.is_none()
            || self.new_hops().next().is_some()
            || self.snapshot.worker_pools().any(is_behind)
    }
}
