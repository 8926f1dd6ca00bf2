//! The planner and the verifier, against each other, over generated clusters.

use std::collections::HashSet;

use funicular_cluster::Cordon;
use funicular_core::{Goal, Plan, Scope, Verdict, Version};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::plan;
use crate::action::Action;
use crate::check;
use crate::manifest::Component;
use crate::model::{self, NEW, OLD};
use crate::snapshot::Snapshot;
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
    scope: Scope,
    /// An earlier run, which took these of the steps open to it and was then killed.
    earlier_run: Vec<Index>,
}

fn cases() -> impl Strategy<Value = Case> {
    let etcd = vec![
        ("3.5.21-0", None),
        ("3.5.16-0", Some("3.5.30-0")),
        ("3.5.21-0", Some("3.6.5-0")),
        ("3.5.33-0", Some("3.6.5-0")),
        ("3.4.23-0", Some("3.5.21-0")),
    ];
    let earlier_run = prop_oneof![Just(Vec::new()), prop::collection::vec(any::<Index>(), 1..30)];
    let scope = select(vec![Scope::Everything, Scope::Everything, Scope::ControlPlane]);
    (
        select(vec![1, 2, 3, 5]),
        0..6usize,
        select(vec![OLD, Version::new(1, 34, 0), NEW]),
        select(etcd),
        any::<u8>(),
        scope,
        earlier_run,
    )
        .prop_map(|(planes, workers, from, etcd, balanced, scope, earlier_run)| Case {
            planes,
            workers,
            from,
            etcd,
            balanced,
            scope,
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
        let mut goal = Goal { scope: self.scope, ..model::goal(NEW) };
        goal.release.etcd = self.etcd.1.map(|tag| tag.parse().unwrap());
        for choice in &self.earlier_run {
            let plan = plan(&cluster.staged(&goal), &goal);
            let Some(stage) = plan.stages.first() else { break };
            let open: Vec<_> = stage.steps.iter().filter(|step| step.after.is_empty()).collect();
            cluster.apply(&choice.get(&open).action);
        }
        (cluster.is_backed_up, cluster.is_reconciled) = (false, false);
        (cluster.staged(&goal), goal)
    }
}

fn is_rejected(cluster: &Snapshot, goal: &Goal, spoil: impl FnOnce(&mut Plan<Action>)) -> bool {
    let mut plan = plan(cluster, goal);
    spoil(&mut plan);
    !verify(cluster, goal, &plan).is_empty()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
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
            prop_assert_eq!(Verdict::of(&check::all(&cluster, Some(&goal))), Verdict::Ready);
            let plan = plan(&cluster, &goal);
            prop_assert_eq!(verify(&cluster, &goal, &plan), [""; 0]);
            prop_assert!(plan.steps().all(|step| agreed.contains(&step.id)));
            plan.stages[0].steps.iter().for_each(|step| cluster.apply(&step.action));
            cluster = cluster.staged(&goal);
        }
        prop_assert!(plan(&cluster, &goal).is_empty());
    }

    #[test]
    fn verify_rejects_a_plan_with_any_edge_removed(case in cases()) {
        let (cluster, goal) = case.build();
        for (s, stage) in plan(&cluster, &goal).stages.iter().enumerate() {
            for (n, step) in stage.steps.iter().enumerate() {
                for (e, earlier) in step.after.iter().enumerate() {
                    let rejected = is_rejected(&cluster, &goal, |plan| drop(plan.stages[s].steps[n].after.remove(e)));
                    prop_assert!(rejected, "{} no longer waits for {earlier}", step.id);
                }
            }
        }
    }

    #[test]
    fn verify_rejects_a_plan_with_a_stage_barrier_removed(case in cases()) {
        let (cluster, goal) = Case { from: OLD, earlier_run: Vec::new(), ..case }.build();
        for s in 1..plan(&cluster, &goal).stages.len() {
            let merge = |plan: &mut Plan<Action>| {
                let later = plan.stages.remove(s);
                plan.stages[s - 1].steps.extend(later.steps);
            };
            prop_assert!(is_rejected(&cluster, &goal, merge), "stage {s} merged into the one before");
        }
    }

    #[test]
    fn verify_rejects_a_plan_with_a_limit_raised_or_a_step_left_out(case in cases()) {
        let case = Case { planes: case.planes.max(2), workers: case.workers.max(2), from: OLD, ..case };
        let (cluster, goal) = Case { scope: Scope::Everything, earlier_run: Vec::new(), ..case }.build();
        for limit in ["control-planes", "workers", "control-plane-pulls"] {
            let rejected = is_rejected(&cluster, &goal, |plan| plan.limits.extend([(limit.into(), 2)]));
            prop_assert!(rejected, "{limit}");
        }
        let whole = plan(&cluster, &goal);
        let is_optional = |action: &Action| matches!(action, Action::PinEtcd { .. } | Action::UpgradeAddon { .. });
        for step in whole.steps().filter(|step| !is_optional(&step.action)) {
            let leave_out = |plan: &mut Plan<Action>| {
                for stage in &mut plan.stages {
                    stage.steps.retain(|other| other.id != step.id);
                    stage.steps.iter_mut().for_each(|other| other.after.retain(|id| *id != step.id));
                }
            };
            prop_assert!(is_rejected(&cluster, &goal, leave_out), "{}", step.id);
        }
    }
}

fn outline(cluster: &Snapshot, goal: &Goal) -> Vec<String> {
    let plan = plan(&cluster.staged(goal), goal);
    assert_eq!(verify(&cluster.staged(goal), goal, &plan), [""; 0]);
    let steps =
        plan.stages.iter().filter(|stage| stage.changes_cluster).flat_map(|stage| &stage.steps);
    steps.map(|step| format!("{}: {}", step.subject, step.title)).collect()
}

fn upgraded(mut cluster: Snapshot, goal: &Goal) -> Snapshot {
    plan(&cluster.staged(goal), goal).steps().for_each(|step| cluster.apply(&step.action));
    cluster
}

#[test]
fn k11_etcd_goes_to_a_safe_patch_first_and_to_the_new_minor_last() {
    let mut goal = model::goal(NEW);
    goal.release.etcd = "3.6.5-0".parse().ok();
    assert_eq!(
        outline(&model::cluster(1, 1, OLD, "3.5.21-0"), &goal),
        [
            "cp1: control plane to 1.34.3, etcd at 3.5.32, renew certificates",
            "cluster: bring configuration and roles to 1.34.3",
            "cp1: drain, kubelet to 1.34.3, restart control plane",
            "w1: drain, kubelet to 1.34.3",
            "coredns: roll out 1.34.0",
            "kube-proxy: roll out 1.34.3",
            "etcd: take a snapshot, verify it, keep it off the cluster",
            "cp1: etcd at 3.6.5",
            "cluster: record etcd 3.6.5-0 in kubeadm-config",
        ]
    );
}

#[test]
fn f1_a_server_whose_manifest_is_new_and_whose_process_is_old_is_restarted_before_any_node() {
    let control_plane = Goal { scope: Scope::ControlPlane, ..model::goal(NEW) };
    let mut cluster = upgraded(model::cluster(3, 1, OLD, "3.5.21-0"), &control_plane);
    cluster.plane_mut("cp2").running.insert(Component::ApiServer, Ok(OLD));
    assert_eq!(
        outline(&cluster, &model::goal(NEW))[..2],
        [
            "cp2: API server to 1.34.3, etcd at 3.5.21, renew certificates",
            "w1: drain, kubelet to 1.34.3"
        ]
    );
}

#[test]
fn only_nodes_restarts_no_control_plane() {
    let control_plane = Goal { scope: Scope::ControlPlane, ..model::goal(NEW) };
    let cluster = upgraded(model::cluster(3, 1, OLD, "3.5.21-0"), &control_plane);
    assert_eq!(
        outline(&cluster, &Goal { scope: Scope::Nodes, ..model::goal(NEW) }),
        ["w1: drain, kubelet to 1.34.3", "coredns: roll out 1.34.0", "kube-proxy: roll out 1.34.3"]
    );
}

#[test]
fn our_cordon_is_lifted_and_the_owners_stays() {
    let goal = model::goal(NEW);
    let mut cluster = upgraded(model::cluster(1, 2, OLD, "3.5.21-0"), &goal);
    cluster.objects.nodes[1].cordon = Cordon::Theirs;
    cluster.objects.nodes[2].cordon = Cordon::Ours;
    assert_eq!(outline(&cluster, &goal), ["w2: lift the cordon of an earlier run"]);
}

#[test]
fn an_outage_is_announced_exactly_when_there_will_be_one() {
    let outages = |planes, workers| {
        let goal = model::goal(NEW);
        let plan = plan(&model::cluster(planes, workers, OLD, "3.5.21-0").staged(&goal), &goal);
        plan.disruption
            .into_iter()
            .filter(|sentence| sentence.starts_with("OUTAGE"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(outages(3, 2), "");
    assert!(outages(1, 2).contains("only one control plane"));
    assert!(outages(2, 2).contains("lose quorum"));
    assert!(outages(3, 1).contains("w1 is the only worker"));
    assert!(outages(1, 0).contains("the only node is not drained"));
}
