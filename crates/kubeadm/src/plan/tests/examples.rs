//! The plans for particular clusters.

use std::time::Duration;

use funicular_cluster::Cordon;
use funicular_core::{Canaries, Finding, Goal, Pool, Pools, Purpose, Scope, TurnAway, Version};

use crate::action::{Action, PAUSE};
use crate::check;
use crate::manifest::Component;
use crate::model::{self, NEW, OLD};
use crate::plan::plan;
use crate::snapshot::Snapshot;
use crate::verify::verify;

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
            "cp1: control plane to 1.34.3, renew certificates",
            "cluster: bring configuration and roles to 1.34.3",
            "coredns: roll out 1.34.0",
            "kube-proxy: roll out 1.34.3",
            "coredns: wait until its new pods work",
            "kube-proxy: wait until its new pods work",
            "cluster: steer evicted pods to finished nodes",
            "cp1: drain, kubelet to 1.34.3, etcd at 3.5.32, restart control plane",
            "w1: drain, kubelet to 1.34.3",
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
        stages(&cluster, &model::goal(NEW)),
        ["control plane = cp2", "nodes = coredns kube-proxy coredns kube-proxy w1"]
    );
}

#[test]
fn the_last_control_plane_restarts_once_unless_its_manifest_is_not_what_runs() {
    let (mut cluster, goal) = (model::cluster(3, 0, OLD, "3.5.21-0"), model::goal(NEW));
    assert_eq!(
        outline(&cluster, &goal)[..4],
        [
            "cp2: control plane to 1.34.3, renew certificates",
            "cp1: control plane to 1.34.3, renew certificates",
            "cp3: drain, kubelet to 1.34.3, control plane to 1.34.3, etcd at 3.5.21, renew certificates",
            "cluster: bring configuration and roles to 1.34.3",
        ]
    );
    cluster
        .plane_mut("cp3")
        .manifests
        .insert(Component::ApiServer, model::manifest(Component::ApiServer, "v1.34.3"));
    assert_eq!(outline(&cluster, &goal)[1], "cp3: control plane to 1.34.3, renew certificates");
}

#[test]
fn only_nodes_restarts_no_control_plane() {
    let control_plane = Goal { scope: Scope::ControlPlane, ..model::goal(NEW) };
    let cluster = upgraded(model::cluster(3, 1, OLD, "3.5.21-0"), &control_plane);
    assert_eq!(
        stages(&cluster, &Goal { scope: Scope::Nodes, ..model::goal(NEW) }),
        ["nodes = coredns kube-proxy coredns kube-proxy w1"]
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

fn stages(cluster: &Snapshot, goal: &Goal) -> Vec<String> {
    let plan = plan(&cluster.staged(goal), goal);
    assert_eq!(verify(&cluster.staged(goal), goal, &plan), [""; 0]);
    let line = |stage: &funicular_core::Stage<Action>| {
        let subjects: Vec<_> = stage.steps.iter().map(|step| step.subject.as_str()).collect();
        format!("{} = {}", stage.name, subjects.join(" "))
    };
    plan.stages.iter().filter(|stage| stage.changes_cluster).map(line).collect()
}

#[test]
fn over_several_minors_a_node_is_drained_once_or_as_often_as_skew_demands() {
    let from = |minor| {
        stages(&model::cluster(1, 1, Version::new(1, minor, 4), "3.5.21-0"), &model::goal(NEW))
    };
    let last = [
        "control plane = cp1 cluster",
        "nodes = coredns kube-proxy coredns kube-proxy cluster cp1 w1",
    ];
    assert_eq!(
        from(31)[..2],
        ["control plane 1.32 = cp1 cluster", "control plane 1.33 = cp1 cluster"]
    );
    assert_eq!(from(31)[2..], last);
    assert_eq!(
        from(29)[2..5],
        [
            "control plane 1.32 = cp1 cluster",
            "nodes 1.32 = kube-proxy kube-proxy cluster cp1 w1",
            "control plane 1.33 = cp1 cluster"
        ]
    );
}

#[test]
fn a_kube_proxy_that_does_not_answer_is_still_kept_within_skew() {
    let mut cluster = model::cluster(1, 1, Version::new(1, 29, 4), "3.5.21-0");
    cluster.hosts.iter_mut().for_each(|host| host.kube_proxy = None);
    assert!(outline(&cluster, &model::goal(NEW)).contains(&"kube-proxy: roll out 1.32.9".into()));
}

#[test]
fn a_node_that_skips_a_kubelet_is_still_visited_by_its_kubeadm_also_in_a_later_run() {
    let goal = Goal { via: vec![NEW], ..model::goal(Version::new(1, 36, 1)) };
    let fresh = model::cluster(1, 1, OLD, "3.5.21-0");
    let control_plane_only =
        upgraded(fresh.clone(), &Goal { scope: Scope::ControlPlane, ..goal.clone() });
    for cluster in [fresh, control_plane_only] {
        let staged = cluster.staged(&goal);
        let skipped = crate::work::Work::new(&staged, &goal)
            .skipped_kubeadms(&staged.hosts[1], goal.version());
        assert_eq!(skipped, [NEW, Version::new(1, 35, 9)]);
    }
}

#[test]
fn canaries_then_zones_then_the_next_pool_and_never_a_paused_one() {
    let mut cluster = model::cluster(1, 6, OLD, "3.5.21-0");
    for (name, group, zone) in [
        ("w1", "db", "b"),
        ("w2", "db", "a"),
        ("w3", "db", "b"),
        ("w4", "db", "b"),
        ("w5", "old", "a"),
    ] {
        cluster.host_mut(name).groups = vec![group.into()];
        cluster.host_mut(name).labels.insert(model::ZONE.into(), zone.into());
    }
    let pool = |name: &str| Pool { groups: vec![name.into()], ..Pool::new(name) };
    let db = Pool {
        canaries: Canaries::Named(vec!["w3".into()]),
        soak: Duration::from_mins(5),
        one_zone_at_a_time: true,
        ..pool("db")
    };
    let mut goal = model::goal(NEW);
    goal.rollout.pools = Pools::new(vec![Pool { paused: true, ..pool("old") }, db]);
    assert_eq!(
        stages(&cluster, &goal)[1..5],
        [
            "nodes: db canaries in b = coredns kube-proxy coredns kube-proxy cluster cp1 w3 db",
            "nodes: db in a = w2",
            "nodes: db in b = w1 w4 db",
            "nodes: workers = w6"
        ]
    );

    // A run that was killed in the canaries' soak leaves no sign of it, so the next one soaks again.
    let first = plan(&cluster.staged(&goal), &goal);
    first.stages[..3]
        .iter()
        .flat_map(|stage| &stage.steps)
        .for_each(|step| cluster.apply(&step.action));
    assert_eq!(stages(&cluster, &goal)[0], "nodes: db in a = w2");
    cluster.done.soaks.clear();
    assert_eq!(stages(&cluster, &goal)[0], "nodes: db canaries = db");
}

#[test]
fn the_plan_says_where_requests_will_be_lost_and_what_would_end_that() {
    let losses = |set_up: fn(&mut Snapshot, &mut Goal)| {
        let (mut cluster, mut goal) = (model::cluster(3, 2, OLD, "3.5.21-0"), model::goal(NEW));
        set_up(&mut cluster, &mut goal);
        let sentences = plan(&cluster.staged(&goal), &goal).disruption.into_iter();
        sentences.filter(|sentence| sentence.starts_with("LOSS")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(losses(|_, _| {}), "");
    let refusing = losses(|_, goal| goal.rollout.turn_away = Some(TurnAway::Refuse));
    assert!(
        refusing.contains("reach cp1, cp2, cp3") && refusing.ends_with("set `turnAway: forward`.")
    );
    assert!(losses(|c, _| c.plane_mut("cp2").firewall = None).contains("reach cp2 during"));
    assert!(
        losses(|c, _| c.done.forwarding = [("cp3".into(), false)].into())
            .contains("shutdown-delay-duration")
    );
    assert!(
        losses(|c, _| c.plane_mut("cp1").firewall.as_mut().unwrap().filters_input = true)
            .contains("input filter")
    );
    let moving = losses(|c, _| {
        c.plane_mut("cp1").endpoint_address = "10.0.0.100".parse().ok();
        c.host_mut("cp1").machine.addresses.extend("10.0.0.100".parse::<std::net::IpAddr>());
    });
    assert!(moving.contains("10.0.0.100 moves between hosts"), "{moving}");
}

#[test]
fn the_plan_says_what_etcds_handover_costs() {
    let cost = |planes, pauses| {
        let mut goal = model::goal(NEW);
        goal.rollout.pauses_for_handover = pauses;
        let plan = plan(&model::cluster(planes, 2, OLD, "3.5.21-0").staged(&goal), &goal);
        let lists_pause = plan.steps().any(|step| {
            funicular_core::Action::temporary_changes(&step.action).contains(&PAUSE.to_owned())
        });
        let sentence = plan.disruption.iter().find(|sentence| sentence.contains("leadership"));
        (lists_pause, sentence.map(|sentence| sentence.starts_with("LOSS")))
    };
    assert_eq!(cost(3, true), (true, Some(false)));
    assert_eq!(cost(3, false), (false, Some(true)));
    assert_eq!(cost(1, true), (false, None));
}

#[test]
fn each_new_minor_has_one_point_of_no_return() {
    let marked = |from, etcd: &str| {
        let mut goal = model::goal(NEW);
        goal.release.etcd = etcd.parse().ok();
        let plan = plan(&model::cluster(3, 1, from, "3.5.33-0").staged(&goal), &goal);
        let steps = plan.steps().filter(|step| step.no_return);
        steps.map(|step| step.title.split(',').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(marked(Version::new(1, 34, 0), ""), [""; 0]);
    assert_eq!(
        marked(Version::new(1, 32, 3), "3.6.5-0"),
        ["control plane to 1.33.9", "control plane to 1.34.3", "etcd at 3.6.5"]
    );
}

#[test]
fn past_a_minor_only_kubelets_go_back_and_no_paused_pool_is_left_ahead() {
    let cluster = model::cluster(1, 2, NEW, "3.5.21-0");
    let back = |to, scope| Goal { purpose: Purpose::Rollback, scope, ..model::goal(to) };
    let blockers = |goal: &Goal| {
        let findings = check::all(&cluster.staged(goal), Some(goal)).into_iter();
        findings.filter(Finding::stands_in_the_way).map(|it| it.id).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(blockers(&back(OLD, Scope::Everything)), "rollback-past-return");
    assert_eq!(blockers(&back(OLD, Scope::Kubelets)), "");
    assert_eq!(blockers(&back(Version::new(1, 30, 3), Scope::Nodes)), "version-skew");
    assert_eq!(
        stages(&cluster, &back(OLD, Scope::Kubelets)),
        ["nodes: workers = w2 w1", "last kubelets = cp1", "add-ons = kube-proxy kube-proxy"]
    );

    let mut paused = back(Version::new(1, 34, 0), Scope::Everything);
    paused.rollout.pools = Pools::new(vec![Pool { paused: true, ..Pool::new(Pool::REST) }]);
    assert_eq!(blockers(&paused), "version-skew");
}
