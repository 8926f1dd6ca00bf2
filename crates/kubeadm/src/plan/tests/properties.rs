//! What holds for every cluster, goal and earlier run.

use std::collections::HashSet;
use std::time::Duration;

use funicular_core::{
    Canaries, Finding, Goal, Plan, Pool, Pools, Purpose, Scope, Share, Verdict, Version,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::action::Action;
use crate::check;
use crate::manifest::Component;
use crate::model::{self, NEW, OLD};
use crate::plan::plan;
use crate::snapshot::{Done, Snapshot};
use crate::verify::verify;

#[derive(Clone, Debug)]
struct Case {
    planes: u64,
    workers: usize,
    from: Version,
    /// What runs, and what `--etcd-version` asks for.
    etcd: (&'static str, Option<&'static str>),
    /// A bit for each control plane whose controllers go through a balancer.
    balanced: u8,
    is_external: bool,
    scope: Scope,
    /// For the odd workers and for the rest.
    pools: [Pool; 2],
    /// An earlier run, which took these of the steps open to it and was then killed.
    earlier_run: Vec<Index>,
}

fn pools(name: &'static str) -> impl Strategy<Value = Pool> {
    (1..3usize, prop::option::of(0..2i64), 0..2usize, 0..2u64, any::<bool>()).prop_map(
        move |(at_once, order, canaries, soak, one_zone_at_a_time)| Pool {
            groups: if name == Pool::REST { Vec::new() } else { vec![name.into()] },
            max_unavailable: Share::Nodes(at_once),
            order,
            canaries: Canaries::First(canaries),
            soak: Duration::from_mins(soak),
            one_zone_at_a_time,
            ..Pool::new(name)
        },
    )
}

fn cases() -> impl Strategy<Value = Case> {
    let etcd = vec![
        ("3.5.21-0", None),
        ("3.5.16-0", Some("3.5.30-0")),
        ("3.5.21-0", Some("3.6.5-0")),
        ("3.5.33-0", Some("3.6.5-0")),
        ("3.4.23-0", Some("3.5.21-0")),
    ];
    let earlier_run = prop_oneof![Just(Vec::new()), prop::collection::vec(any::<Index>(), 1..60)];
    let scope = select(vec![Scope::Everything, Scope::Everything, Scope::ControlPlane]);
    (
        select(vec![1, 2, 3, 3, 5]),
        0..8usize,
        select(vec![
            Version::new(1, 29, 4),
            Version::new(1, 31, 4),
            OLD,
            Version::new(1, 34, 0),
            NEW,
        ]),
        select(etcd),
        any::<u8>(),
        scope,
        (pools("odd"), pools(Pool::REST)),
        earlier_run,
    )
        .prop_map(|(planes, workers, from, etcd, balanced, scope, pools, earlier_run)| Case {
            planes,
            workers,
            from,
            etcd,
            balanced,
            is_external: balanced & 1 == 1 && balanced > 80,
            // Workers that are left out cannot lag five minors.
            scope: if from.minor.1 < 31 { Scope::Everything } else { scope },
            pools: pools.into(),
            earlier_run,
        })
}

impl Case {
    fn build(&self) -> (Snapshot, Goal) {
        let mut cluster = model::cluster(self.planes, self.workers, self.from, self.etcd.0);
        for number in 1..=self.planes {
            cluster.plane_mut(&format!("cp{number}")).controllers_are_local =
                self.balanced >> number & 1 == 0;
        }
        if self.is_external {
            cluster = cluster.with_external_etcd();
        }
        let mut goal = Goal { scope: self.scope, ..model::goal(NEW) };
        goal.accepted.insert("pool-mismatch".into());
        goal.rollout.pools = Pools::new(self.pools.to_vec());
        for number in 1..=self.workers {
            let host = cluster.host_mut(&format!("w{number}"));
            host.groups.extend((number % 2 == 1).then(|| "odd".into()));
            host.labels.insert(model::ZONE.into(), format!("zone-{}", number / 4));
        }
        goal.release.etcd = self.etcd.1.map(|tag| tag.parse().unwrap());
        for choice in &self.earlier_run {
            let plan = plan(&cluster.staged(&goal), &goal);
            let Some(stage) = plan.stages.first() else { break };
            let open: Vec<_> = stage.steps.iter().filter(|step| step.after.is_empty()).collect();
            cluster.apply(&choice.get(&open).action);
        }
        cluster.done = Done::default();
        (cluster.staged(&goal), goal)
    }
}

fn is_rejected(
    cluster: &Snapshot,
    goal: &Goal,
    plan: &Plan<Action>,
    spoil: impl FnOnce(&mut Plan<Action>),
) -> bool {
    let mut plan = plan.clone();
    spoil(&mut plan);
    !verify(cluster, goal, &plan).is_empty()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_plan_passes_verify_and_only_shrinks_until_nothing_is_left(case in cases()) {
        let (mut cluster, goal) = case.build();
        let first = plan(&cluster, &goal);
        let agreed: HashSet<_> = first.steps().map(|step| &step.id).collect();
        for _ in 0..first.stages.len() {
            prop_assert_eq!(Verdict::of(&Finding::weigh(check::all(&cluster, Some(&goal)), &goal.accepted)), Verdict::Ready);
            let plan = plan(&cluster, &goal);
            prop_assert_eq!(verify(&cluster, &goal, &plan), [""; 0]);
            prop_assert!(plan.steps().all(|step| agreed.contains(&step.id)));
            plan.stages[0].steps.iter().for_each(|step| cluster.apply(&step.action));
            cluster = cluster.staged(&goal);
        }
        prop_assert!(plan(&cluster, &goal).is_empty());
    }

    #[test]
    fn a_patch_upgrade_is_taken_back_from_wherever_it_stopped(case in cases()) {
        let first = Version::new(1, 34, 0);
        let (cluster, upgrade) = Case { from: first, ..case }.build();
        let goal = Goal { purpose: Purpose::Rollback, rollout: upgrade.rollout, accepted: upgrade.accepted, ..model::goal(first) };
        let mut cluster = cluster.staged(&goal);
        let whole = plan(&cluster, &goal);
        let agreed: HashSet<_> = whole.steps().map(|step| &step.id).collect();
        let servers = |stage: &&funicular_core::Stage<Action>| stage.steps.iter().any(|it| it.action.new_manifest(Component::ApiServer).is_some());
        let kubelets = whole.steps().any(|it| matches!(it.action, Action::UpgradeKubelet { .. }));
        if whole.stages.iter().any(|it| servers(&it)) && kubelets {
            prop_assert!(is_rejected(&cluster, &goal, &whole, |plan| plan.stages[1..].reverse()));
        }
        for _ in 0..whole.stages.len() {
            prop_assert_eq!(Verdict::of(&Finding::weigh(check::all(&cluster, Some(&goal)), &goal.accepted)), Verdict::Ready);
            let plan = plan(&cluster, &goal);
            prop_assert_eq!(verify(&cluster, &goal, &plan), [""; 0]);
            prop_assert!(plan.steps().all(|step| agreed.contains(&step.id) && !step.no_return));
            plan.stages[0].steps.iter().for_each(|step| cluster.apply(&step.action));
            cluster = cluster.staged(&goal);
        }
        prop_assert!(plan(&cluster, &goal).is_empty());
        prop_assert!(cluster.hosts.iter().flat_map(crate::snapshot::Host::running).all(|(_, it)| it == first));
    }

    #[test]
    fn verify_rejects_a_plan_with_any_edge_removed(case in cases()) {
        let (cluster, goal) = case.build();
        let whole = plan(&cluster, &goal);
        for (s, stage) in whole.stages.iter().enumerate() {
            for (n, step) in stage.steps.iter().enumerate() {
                for (e, earlier) in step.after.iter().enumerate() {
                    let rejected = is_rejected(&cluster, &goal, &whole, |plan| drop(plan.stages[s].steps[n].after.remove(e)));
                    prop_assert!(rejected, "{} no longer waits for {earlier}", step.id);
                }
            }
        }
    }

    #[test]
    fn verify_rejects_a_plan_with_a_stage_barrier_removed(case in cases()) {
        // Pools that go together keep in step only to keep the plan simple, so here they go in turn.
        let pools = case.pools.clone().map(|pool| Pool { order: None, ..pool });
        let (cluster, goal) = Case { from: case.from.min(OLD), pools, earlier_run: Vec::new(), ..case }.build();
        let whole = plan(&cluster, &goal);
        for s in 1..whole.stages.len() {
            let merge = |plan: &mut Plan<Action>| {
                let later = plan.stages.remove(s);
                plan.stages[s - 1].steps.extend(later.steps);
            };
            prop_assert!(is_rejected(&cluster, &goal, &whole, merge), "stage {s} merged into the one before");
        }
    }

    #[test]
    fn verify_rejects_a_plan_with_a_limit_raised_or_a_step_left_out(case in cases()) {
        let plain = |pool: Pool| Pool { max_unavailable: Share::Nodes(1), one_zone_at_a_time: false, ..pool };
        let (pools, from) = (case.pools.clone().map(plain), case.from.min(OLD));
        let case = Case { planes: case.planes.max(3), workers: case.workers.max(6), from, pools, ..case };
        let (cluster, goal) = Case { scope: Scope::Everything, earlier_run: Vec::new(), ..case }.build();
        let whole = plan(&cluster, &goal);
        for limit in ["control-planes", "pool odd", "pool workers", "control-plane-pulls"] {
            let rejected = is_rejected(&cluster, &goal, &whole, |plan| plan.limits.extend([(limit.into(), 2)]));
            prop_assert!(rejected, "{limit}");
        }
        let is_optional = |action: &Action| matches!(action, Action::PinEtcd { .. } | Action::Steer { .. } | Action::UpgradeAddon { .. });
        for step in whole.steps().filter(|step| !is_optional(&step.action)) {
            let leave_out = |plan: &mut Plan<Action>| {
                for stage in &mut plan.stages {
                    stage.steps.retain(|other| other.id != step.id);
                    stage.steps.iter_mut().for_each(|other| other.after.retain(|id| *id != step.id));
                }
            };
            prop_assert!(is_rejected(&cluster, &goal, &whole, leave_out), "{}", step.id);
        }
    }
}
