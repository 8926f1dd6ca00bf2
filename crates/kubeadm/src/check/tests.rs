//! Each hazard, planted in a healthy model cluster, is found, and nothing else is.

use std::collections::BTreeSet;

use funicular_cluster::{Budget, Owner, Pod};
use funicular_core::{Canaries, Failure, Goal, Pool, Pools, Scope, Version};
use serde_json::json;

use super::{all, rules};
use crate::config::ClusterConfig;
use crate::manifest::Component;
use crate::model::{self, NEW, OLD};
use crate::snapshot::{Addon, Snapshot};

type Plant = fn(&mut Snapshot, &mut Goal);

fn pod() -> Pod {
    let (namespace, name, node) = ("shop".into(), "db".into(), "w1".into());
    let owner = Owner {
        kind: "StatefulSet".into(),
        name: "db".into(),
        uid: String::new(),
        keeps_replicas: true,
    };
    Pod { namespace, name, node, owner: Some(owner), ..Pod::default() }
}

fn spend_budget(cluster: &mut Snapshot, is_hopeless: bool) {
    cluster.objects.budgets.push(Budget { name: "shop/db".into(), allowed: 0, is_hopeless });
    cluster.objects.pods.push(Pod { budgets: vec!["shop/db".into()], ..pod() });
}

fn set_pool(goal: &mut Goal, pool: Pool) {
    goal.rollout.pools = Pools::new(vec![pool]);
}

/// The findings to expect, as "id subject", and how to bring them about.
const HAZARDS: &[(&str, Plant)] = &[
    ("", |_, _| {}),
    ("version-downgrade cluster", |_, goal| goal.release.kubernetes = Version::new(1, 33, 3)),
    ("version-downgrade cluster", |c, _| {
        c.host_mut("w2").kubelet.running = Some(Version::new(1, 35, 0))
    }),
    // Several minors, and a kube-proxy that is far behind, only make the way longer.
    ("", |_, goal| goal.release.kubernetes = Version::new(1, 41, 0)),
    ("", |c, _| c.host_mut("w1").kube_proxy = Some(Version::new(1, 30, 9))),
    ("version-skew w1", |c, goal| {
        c.host_mut("w1").kubelet.running = Some(Version::new(1, 30, 9));
        goal.scope = Scope::ControlPlane;
    }),
    ("version-skew w1, pool-paused workers", |c, goal| {
        c.host_mut("w1").kubelet.running = Some(Version::new(1, 30, 9));
        set_pool(goal, Pool { paused: true, ..Pool::new("workers") });
    }),
    ("version-unsupported cluster", |c, _| {
        *c = model::cluster(3, 2, Version::new(1, 28, 3), "3.5.21-0")
    }),
    ("pool-paused workers", |_, goal| {
        set_pool(goal, Pool { paused: true, ..Pool::new("workers") })
    }),
    ("pool-mismatch gpu", |_, goal| {
        set_pool(goal, Pool { groups: vec!["gpus".into()], ..Pool::new("gpu") })
    }),
    ("pool-mismatch workers", |_, goal| {
        set_pool(
            goal,
            Pool { canaries: Canaries::Named(vec!["cp1".into()]), ..Pool::new("workers") },
        );
    }),
    ("control-plane-behind cluster", |_, goal| goal.scope = Scope::Nodes),
    ("layout-unsupported w1", |c, _| {
        c.host_mut("w1").kubelet.command = vec!["--config=/etc/k.yaml".into()]
    }),
    ("layout-unsupported cp2", |c, _| {
        drop(c.plane_mut("cp2").manifests.remove(&Component::Scheduler))
    }),
    ("layout-unsupported cluster", |c, _| {
        c.config =
            ClusterConfig::parse("{kind: ClusterConfiguration, etcd: {external: {}}}").unwrap();
    }),
    ("host-tool-missing w2", |c, _| c.host_mut("w2").missing_tools = vec!["curl".into()]),
    ("host-disk-full cp1", |c, _| c.host_mut("cp1").free_bytes = 100 << 20),
    ("host-step-running w1", |c, _| c.host_mut("w1").step_is_running = true),
    ("etcd-unhealthy cp3", |c, _| c.etcd.reports[2].1 = Err(Failure::new("refused"))),
    ("control-plane-unhealthy cp2", |c, _| {
        c.plane_mut("cp2").running.insert(Component::Scheduler, Err(Failure::new("refused")));
    }),
    ("control-plane-not-in-inventory cp3", |c, _| drop(c.hosts.remove(2))),
    ("control-plane-not-in-inventory 10.0.0.9", |c, _| {
        c.registered_api_servers.push("10.0.0.9".into())
    }),
    ("node-not-in-inventory w2", |c, _| drop(c.hosts.pop())),
    ("host-not-a-node w2", |c, _| drop(c.objects.nodes.pop())),
    ("host-not-a-node w1", |c, _| c.host_mut("w1").boot_id = "of the staging cluster's w1".into()),
    ("host-not-a-node alias", |c, _| {
        c.hosts.push(c.hosts[3].clone());
        c.hosts[5].name = "alias".into();
    }),
    ("runtime-unreadable w1", |c, _| {
        c.host_mut("w1").images = Some(Err(Failure::new("no socket")))
    }),
    ("manifest-stray cp1", |c, _| {
        c.plane_mut("cp1").strays.push(("etcd.yaml.bak".into(), Component::Etcd))
    }),
    ("manifest-edit-lost cp2", |c, _| {
        let api = c.plane_mut("cp2").manifests.get_mut(&Component::ApiServer).unwrap();
        api.pod["spec"]["containers"][0]["args"] = json!(["--audit-log-path=/audit"]);
    }),
    ("kubelet-edit-lost w2", |c, _| c.host_mut("w2").kubelet.config["maxPods"] = 250.into()),
    ("etcd-version-path etcd", |_, goal| goal.release.etcd = "3.5.20-0".parse().ok()),
    ("etcd-version-path etcd", |_, goal| goal.release.etcd = "3.7.0-0".parse().ok()),
    ("binary-packaged w1", |c, _| {
        c.host_mut("w1").binaries.get_mut("kubelet").unwrap().is_packaged = true
    }),
    ("addon-left-alone kube-proxy", |c, _| drop(c.addons.remove(&Addon::KubeProxy))),
    ("node-not-ready w2", |c, _| c.objects.nodes[4].unready = Some("no network plugin".into())),
    ("budget-allows-nothing shop/db", |c, _| spend_budget(c, true)),
    ("budget-spent shop/db", |c, _| spend_budget(c, false)),
    ("pod-without-controller shop/db", |c, _| c.objects.pods.push(Pod { owner: None, ..pod() })),
    ("pod-loses-scratch-data shop", |c, _| {
        c.objects.pods.push(Pod { has_empty_dir: true, ..pod() })
    }),
    // Workers are not drained for the control plane's sake.
    ("", |c, goal| {
        spend_budget(c, true);
        goal.scope = Scope::ControlPlane;
    }),
];

#[test]
fn each_hazard_yields_its_finding_and_no_other() {
    for (expected, plant) in HAZARDS {
        let (mut cluster, mut goal) = (model::cluster(3, 2, OLD, "3.5.21-0"), model::goal(NEW));
        plant(&mut cluster, &mut goal);
        let findings = all(&cluster.staged(&goal), Some(&goal));
        let found: Vec<_> =
            findings.iter().map(|finding| format!("{} {}", finding.id, finding.subject)).collect();
        assert_eq!(found.join(", "), *expected);
    }
}

#[test]
fn every_rule_has_a_hazard_here_and_a_row_in_the_manual() {
    let manual = include_str!("../../../../docs/checks.md");
    let planted: BTreeSet<_> =
        HAZARDS.iter().filter_map(|(expected, _)| expected.split(' ').next()).collect();
    for rule in rules() {
        // These two need a real registry or API, and are planted in those tiers.
        assert!(
            planted.contains(rule.id) || ["image-missing", "hosts-not-seen"].contains(&rule.id),
            "{}",
            rule.id
        );
        assert!(
            manual.contains(&format!("| `{}` |", rule.id)),
            "{} is not in docs/checks.md",
            rule.id
        );
    }
}

#[test]
fn nothing_that_prevents_staging_can_be_waived() {
    assert!(super::foundation::CHECKS.iter().all(|check| !check.rule.waivable));
}
