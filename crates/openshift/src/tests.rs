//! Routes and plans, on snapshots made from a few numbers.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use funicular_core::{Canaries, Finding, Goal, Plan, Pool, Pools, Release, Verdict, Version, text};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::graph::{Exposure, Graph};
use crate::route::{Cost, Router};
use crate::{Action, Capture, Snapshot, check, plan::plan, verify::verify};

fn goal(version: Version) -> Goal {
    Goal::new(Release::of(version))
}

/// A healthy cluster at 4.`minor`.0, whose graph leads from each minor to the next.
fn cluster(minor: u32, pools: &[(&str, usize)], more: &[Value]) -> Snapshot {
    let (version, machines) = (format!("4.{minor}.0"), "machineconfiguration.openshift.io");
    let object = |group: &str, kind: &str, name: &str| json!({ "apiVersion": format!("{group}/v1").trim_start_matches('/'), "kind": kind, "metadata": { "name": name } });
    let mut objects = vec![
        object("config.openshift.io", "ClusterVersion", "version"),
        object("config.openshift.io", "ClusterOperator", "machine-config"),
    ];
    objects[0]["status"] = json!({ "history": [{ "version": version, "state": "Completed" }] });
    objects[1]["status"] = json!({ "conditions": [{ "type": "Available", "status": "True" }], "versions": [{ "name": "operator", "version": version }] });
    for &(name, size) in pools {
        let mut pool = object(machines, "MachineConfigPool", name);
        pool["spec"] = json!({ "nodeSelector": { "matchLabels": { "pool": name } }, "configuration": { "name": name } });
        pool["status"] = json!({ "configuration": { "name": name } });
        objects.push(pool);
        for number in 0..size {
            let mut node = object("", "Node", &format!("{name}-{number}"));
            node["metadata"]["labels"] = json!({ "pool": name });
            let said = [("currentConfig", name), ("desiredConfig", name), ("state", "Done")];
            node["metadata"]["annotations"] =
                said.into_iter().map(|(key, value)| (format!("{machines}/{key}"), value)).collect();
            objects.push(node);
        }
    }
    let mut capture = Capture::default();
    capture.add_loose("cluster", &Value::from([&objects, more].concat()).to_string()).unwrap();
    let mut snapshot = capture.snapshot().now_or_never().unwrap().unwrap();
    let node = |step| json!({ "version": format!("4.{}.0", minor + step), "payload": format!("r.example/release@sha256:{step:064}") });
    let graph = json!({ "nodes": (0..5).map(node).collect::<Vec<_>>(), "edges": [[0, 1], [1, 2], [2, 3], [3, 4]] });
    snapshot.graph.add_json(&graph.to_string(), "amd64").unwrap();
    snapshot
}

/// By trying every path of at most `hops` hops.
fn cheapest(router: &Router, from: Version, to: Version, hops: usize) -> Option<Cost> {
    if from == to {
        return Some([0; 3]);
    }
    let next = router.snapshot.graph.edges.get(&from).filter(|_| hops > 0)?.range(..=to);
    let through = |(&next, _): (&Version, _)| {
        let (rest, own) =
            (cheapest(router, next, to, hops - 1)?, router.cost(&router.hop(from, next)?));
        Some(std::array::from_fn(|part| rest[part] + own[part]))
    };
    next.filter_map(through).min()
}

#[test]
fn paths_on_the_real_graphs_agree_with_brute_force() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data/openshift/cincinnati-graphs");
    let Ok(files) = folder.read_dir() else {
        return println!("skipped: no graphs under {}", folder.display());
    };
    let (mut snapshot, mut lengths) =
        (cluster(12, &[("master", 3)], &[]), BTreeMap::<usize, usize>::new());
    for file in files {
        let mut random = fastrand::Rng::with_seed(6);
        snapshot.graph = Graph::default();
        snapshot
            .graph
            .add_json(&std::fs::read_to_string(file.unwrap().path()).unwrap(), "amd64")
            .unwrap();
        let verdicts = [Exposure::Clear, Exposure::Exposed, Exposure::Unknown(String::new())];
        let queries = snapshot.graph.risks.iter().flat_map(crate::graph::Risk::queries);
        snapshot.exposures =
            queries.map(|query| (query.clone(), verdicts[random.usize(..3)].clone())).collect();
        let versions: Vec<_> = snapshot.graph.releases.keys().copied().collect();
        for case in 0..100 {
            // From the older half, so that most targets lie in another minor.
            let from = random.usize(..versions.len().div_ceil(2));
            let (from, to) =
                (versions[from], versions[random.usize(from..versions.len().min(from + 110))]);
            let goal =
                Goal { channel: (case % 2 == 0).then(|| "candidate-4.0".into()), ..goal(to) };
            let router = Router { snapshot: &snapshot, goal: &goal };
            let best = router.best(from, to);
            let path = best.as_ref().map_or(&[][..], |(_, path)| path);
            assert_eq!(
                cheapest(&router, from, to, path.len().max(3)),
                best.as_ref().map(|(cost, _)| *cost),
                "{from} to {to}"
            );
            let stops = [&[from], path].concat();
            assert!(
                stops.windows(2).all(|pair| snapshot.graph.edges[&pair[0]].contains_key(&pair[1]))
            );
            assert!(best.is_none() || stops.last() == Some(&to));
            *lengths.entry(path.len()).or_default() += 1;
        }
    }
    println!("paths by their hops: {lengths:?}");
    assert!(lengths[&1] > 50 && lengths[&2] > 10);
}

fn outline(plan: &Plan<Action>) -> Vec<&str> {
    plan.stages.iter().map(|stage| stage.name.as_str()).collect()
}

#[test]
fn workers_reboot_only_as_often_as_skew_demands() {
    let stages = |from, to| {
        outline(&plan(
            &cluster(from, &[("master", 3), ("worker", 2)], &[]),
            &goal(Version::new(4, to, 0)),
        ))
        .join(", ")
    };
    assert_eq!(stages(14, 16), "update to 4.15.0, update to 4.16.0, worker to 4.16.0, finish");
    assert_eq!(
        stages(13, 16),
        "update to 4.14.0, worker to 4.14.0, update to 4.15.0, update to 4.16.0, worker to 4.16.0, finish"
    );
    assert_eq!(stages(14, 14), "");
}

#[test]
fn every_plan_passes_verify_and_none_does_without_a_step_that_guards_it() {
    let mut random = fastrand::Rng::with_seed(6);
    for case in 0..200 {
        let minor = random.u32(8..19);
        let check = json!({ "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineHealthCheck", "metadata": { "name": "c" } });
        let mut snapshot = cluster(
            minor,
            &[("master", 3), ("infra", random.usize(..3)), ("worker", random.usize(1..8))],
            &[check],
        );
        snapshot.pools[2].max_unavailable = random.usize(1..4);
        let mut goal = goal(Version::new(4, minor + random.u32(1..5), 0));
        let soak = Duration::from_mins(random.u64(..2));
        let infra = Pool {
            groups: vec!["infra".into()],
            order: Some(random.i64(..2)),
            ..Pool::new("infra")
        };
        let rest = Pool {
            canaries: Canaries::First(random.usize(..3)),
            soak,
            order: Some(1),
            ..Pool::new(Pool::REST)
        };
        goal.rollout.pools = Pools::new(vec![infra, rest]);
        (goal.rollout.is_paced, goal.rollout.backs_up, goal.rollout.pre_pulls) =
            (random.bool(), random.bool(), random.bool());

        assert_eq!(Verdict::of(&check::all(&snapshot, Some(&goal))), Verdict::Ready, "case {case}");
        let whole = plan(&snapshot, &goal);
        assert_eq!(verify(&snapshot, &goal, &whole), [""; 0], "case {case}");
        let guards = |it: &Action| {
            matches!(
                it,
                Action::PausePool { .. }
                    | Action::PauseHealthCheck { .. }
                    | Action::Update { .. }
                    | Action::RollPool { until: None, .. }
                    | Action::Tidy
            )
        };
        for gone in whole.steps().filter(|step| guards(&step.action)) {
            let mut spoiled = whole.clone();
            for stage in &mut spoiled.stages {
                stage.steps.retain(|step| step.id != gone.id);
                stage.steps.iter_mut().for_each(|step| step.after.retain(|id| *id != gone.id));
            }
            assert!(
                !verify(&snapshot, &goal, &spoiled).is_empty(),
                "case {case} without {}",
                gone.id
            );
        }
    }
}

#[test]
fn canaries_and_their_soak_come_first_in_waves_of_the_pools_own_size() {
    let mut snapshot = cluster(14, &[("master", 3), ("worker", 7)], &[]);
    snapshot.pools[1].max_unavailable = 2;
    let mut goal = goal(Version::new(4, 15, 0));
    goal.rollout.pools = Pools::new(vec![Pool {
        canaries: Canaries::First(1),
        soak: Duration::from_mins(5),
        ..Pool::new(Pool::REST)
    }]);
    let titles = |goal: &Goal| {
        let titles =
            plan(&snapshot, goal).stages.swap_remove(1).steps.into_iter().map(|step| step.title);
        titles.collect::<Vec<_>>().join(", ").replace(" to 4.15.0", "").replace("the first ", "")
    };
    assert_eq!(
        titles(&goal),
        "2 nodes, soak the canaries for 5m00s, release the pool; all its nodes, soak for 5m00s"
    );
    let mistyped = Pools::new(vec![Pool { groups: vec!["canry".into()], ..Pool::new("first") }]);
    let mut other = goal.clone();
    other.rollout.pools = mistyped;
    assert_eq!(check::all(&snapshot, Some(&other))[0].id, "pool-setting-unsupported");
    goal.rollout.is_paced = true;
    assert!(
        titles(&goal)
            .starts_with("2 nodes, soak the canaries for 5m00s, 4 nodes, 6 nodes, release")
    );
}

#[test]
fn a_gate_names_who_still_calls_and_what_is_waived_hides_nothing() {
    let gates = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": "openshift-config-managed", "name": "admin-gates" },
        "data": { "ack-4.15-api-removals": "APIs go.", "ack-4.12-api-removals": "Long ago." } });
    let users = json!([{ "username": "system:serviceaccount:shop:old", "userAgent": "till/v1", "requestCount": 4 }, { "username": "system:kube-controller-manager" }]);
    let calls = json!({ "apiVersion": "apiserver.openshift.io/v1", "kind": "APIRequestCount", "metadata": { "name": "flowschemas.v1beta2" },
        "status": { "removedInRelease": "1.29", "last24h": [{ "byNode": [{ "byUser": users }] }] } });
    let request = json!({ "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": { "name": "csr-1" }, "spec": { "username": "system:node:worker-1" } });
    let mut snapshot = cluster(15, &[("master", 3), ("worker", 2)], &[gates, calls, request]);
    snapshot.version.unmanaged.push("Deployment console".into());
    let node = &mut snapshot.pools[1].machines[0];
    (node.state, node.reason) =
        ("Degraded".into(), "content mismatch for file \"/etc/chrony.conf\"".into());
    snapshot.pools[1].conditions = crate::snapshot::Conditions::within(
        &json!({ "conditions": [{ "type": "Degraded", "status": "True" }] }),
    );

    let found = |accepted: &[&str]| {
        let findings = check::all(&snapshot, Some(&goal(Version::new(4, 16, 0))));
        Finding::weigh(findings, &accepted.iter().map(ToString::to_string).collect())
    };
    let line =
        |it: &Finding| format!("{}{}", if it.caused_by.is_some() { "> " } else { "" }, it.id);
    let standing =
        |accepted| text::list(found(accepted).iter().filter(|it| it.stands_in_the_way()).map(line));
    assert_eq!(
        standing(&[]),
        "node-config-drift, > pool-degraded, node-certificate-pending, overrides-set, ack-4.15-api-removals"
    );
    assert_eq!(
        standing(&["node-config-drift", "ack-4.15-api-removals"]),
        "node-certificate-pending, pool-degraded, overrides-set"
    );
    assert_eq!(
        found(&[])[4].detail,
        ["system:serviceaccount:shop:old (till) called flowschemas.v1beta2 4 times"]
    );
}

#[test]
fn what_a_real_cluster_does_by_design_is_not_taken_for_a_fault() {
    let node = |name: &str, labels: Value| json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels } });
    let windows = node("windows", json!({ "pool": "worker", "kubernetes.io/os": "windows" }));
    let guard = json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "namespace": "openshift-etcd", "name": "etcd-guard-pdb" },
        "spec": { "minAvailable": 2, "selector": {} }, "status": { "expectedPods": 2, "desiredHealthy": 2 } });
    let mut snapshot =
        cluster(14, &[("master", 2), ("arbiter", 1), ("worker", 1)], &[windows, guard]);
    snapshot.pools[1].is_control_plane = true;
    assert_eq!(
        (
            snapshot.objects.budgets.len(),
            snapshot.pools[2].machines.len(),
            check::health(&snapshot)
        ),
        (1, 1, Vec::new())
    );
    assert!(
        plan(&snapshot, &goal(Version::new(4, 15, 0)))
            .steps()
            .all(|step| step.subject != "arbiter")
    );

    let is_refused = |reason: &str| {
        let message = format!(
            r#"image="new" architecture="Multi": Precondition "EtcdRecentBackup" failed because of "{reason}""#
        );
        let status = json!({ "desired": { "version": "4.14.0" }, "conditions": [{ "type": "ReleaseAccepted", "status": "False", "message": message }] });
        let spec = json!({ "desiredUpdate": { "version": "4.15.0", "image": "new" } });
        let cluster =
            crate::snapshot::ClusterVersion::read(&json!({ "spec": spec, "status": status }))
                .unwrap();
        assert!(cluster.is_multi_arch);
        cluster.refusal().is_some()
    };
    assert_eq!(
        ["ControllerStarted", "UpgradeBackupInProgress", "UpgradeBackupFailed"].map(is_refused),
        [false, false, true]
    );
}

#[test]
fn a_node_stalls_only_its_own_pool_and_a_waived_one_ends_no_run() {
    let mut snapshot = cluster(14, &[("master", 3), ("infra", 1), ("worker", 2)], &[]);
    snapshot.pools[1].machines[0].is_cordoned = true;
    snapshot.pools[2].machines[0].kubelet = Some(Version::new(1, 26, 9));
    let ids: Vec<_> = check::health(&snapshot).into_iter().map(|it| it.id).collect();
    assert_eq!(ids, ["node-cordoned", "kubelet-behind"]);
    let ends = |pool, accepted: &str| {
        check::stalls(&snapshot, pool, &[accepted.to_owned()].into())
            .pop()
            .map(|it| it.can_end_the_run)
    };
    assert_eq!(
        [ends(Some("infra"), ""), ends(Some("infra"), "node-cordoned")],
        [Some(true), Some(false)]
    );
    assert_eq!([ends(Some("worker"), ""), ends(None, "")], [None, None]);
}

#[test]
fn the_pull_script_asks_for_the_releases_own_images() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("release-manifests")).unwrap();
    let tags = ["pod", "console"]
        .map(|name| json!({ "name": name, "from": { "name": format!("image-of-{name}") } }));
    std::fs::write(
        folder.path().join("release-manifests/image-references"),
        json!({ "spec": { "tags": tags } }).to_string(),
    )
    .unwrap();
    let stand_ins = r#"df() { echo "$USED%"; }; podman() { case "$1 $2" in 'image exists') return 1 ;; 'image mount') pwd ;; pull*) echo "$5" >&2 ;; esac; }; "#;
    let pulled = |names: &str, used: &str| {
        let mut shell = std::process::Command::new("sh");
        shell
            .arg("-c")
            .arg([stand_ins, include_str!("scripts/pull.sh")].concat())
            .current_dir(&folder);
        let output = shell
            .envs([("RELEASE", "release"), ("NAMES", names), ("USED", used)])
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(pulled(".", "85"), (false, "the disk for images is 85% full\n".into()));
    if std::process::Command::new("jq").arg("--version").output().is_err() {
        return println!("skipped the rest: this machine has no jq");
    }
    assert_eq!(pulled(".", "10"), (true, "release\nimage-of-pod\nimage-of-console\n".into()));
    assert_eq!(pulled("^pod$", "10"), (true, "release\nimage-of-pod\n".into()));
}

#[test]
fn the_manual_has_every_finding() {
    let manual = include_str!("../../../docs/openshift-checks.md");
    for rule in check::rules() {
        let waivable = if rule.waivable { " yes " } else { " " };
        assert!(
            manual.contains(&format!("| `{}` | {} |{waivable}|", rule.id, rule.severity.word())),
            "{}",
            rule.id
        );
    }
}
