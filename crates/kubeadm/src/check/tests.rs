//! Each hazard, planted in a healthy model cluster, is found, and nothing else is.

use std::collections::BTreeSet;

use funicular_cluster::{Budget, Owner, Pod};
use funicular_core::{Canaries, Failure, Goal, Pool, Pools, Purpose, Reboot, Scope, Version};
use funicular_release::Payload;
use funicular_release::machine::FoundFile;
use serde_json::json;

use super::{all, rules};
use crate::edits::corefile;
use crate::manifest::Component;
use crate::model::{self, NEW, OLD};
use crate::snapshot::{Addon, Certificate, Condition, Package, Snapshot};
use crate::trial::Trial;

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
    cluster.objects.budgets.push(Budget {
        name: "shop/db".into(),
        is_hopeless,
        ..Budget::default()
    });
    cluster.objects.pods.push(Pod { budgets: vec!["shop/db".into()], ..pod() });
}

fn set_pool(goal: &mut Goal, pool: Pool) {
    goal.rollout.pools = Pools::new(vec![pool]);
}

fn condition<'a>(cluster: &'a mut Snapshot, host: &str) -> &'a mut Condition {
    cluster.host_mut(host).condition.as_mut().unwrap()
}

fn certify(cluster: &mut Snapshot, host: &str, path: &str, seconds_left: i64) {
    condition(cluster, host).certificates.push(Certificate {
        path: path.into(),
        seconds_left,
        is_authority: false,
    });
}

fn trial(host: &str, refused: Option<&str>) -> Trial {
    let (program, file, cause) = ("kubelet".into(), "a file".into(), "a cause".into());
    Trial {
        program,
        version: NEW,
        file,
        refused: refused.map(Into::into),
        cause,
        host: host.into(),
    }
}

const MOTD: &str = "files: [{path: /etc/motd, content: a}]";

fn give_release(goal: &mut Goal, pool: &str, fragment: &str) {
    let files = [
        ("release.yaml", "{version: a, kubernetes: 1.34.3}"),
        (&format!("machine-config/{pool}/a.yaml"), fragment),
    ];
    goal.release = Payload::of_texts(&files).release();
}

/// w1 has a file of other content than the release's, which it may have been given before.
fn other_motd(cluster: &mut Snapshot, goal: &mut Goal, was_ours: bool) {
    give_release(goal, "all", MOTD);
    let setup = &mut cluster.host_mut("w1").setup;
    setup.files.insert("/etc/motd".into(), FoundFile::default());
    setup.current = goal.contents().unwrap().machine("workers").filter(|_| was_ours).cloned();
}

fn only_reboot(goal: &mut Goal, if_required: bool) {
    (goal.purpose, goal.release.version) = (Purpose::Nodes, OLD);
    goal.reboot = Some(Reboot { round: "one".into(), if_required });
}

/// The findings to expect, as "id subject", and how to bring them about.
const HAZARDS: &[(&str, Plant)] = &[
    ("", |_, _| {}),
    ("version-downgrade cluster", |_, goal| goal.release.version = Version::new(1, 33, 3)),
    ("version-downgrade cluster", |c, _| {
        c.host_mut("w2").kubelet.running = Some(Version::new(1, 35, 0))
    }),
    // Several minors, and a kube-proxy that is far behind, only make the way longer.
    ("target-newer-than-tables cluster", |_, goal| goal.release.version = Version::new(1, 41, 0)),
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
    ("rollback-past-return cluster", |_, goal| {
        (goal.purpose, goal.release.version) = (Purpose::Rollback, Version::new(1, 32, 3))
    }),
    ("control-plane-behind cluster", |_, goal| goal.scope = Scope::Nodes),
    ("layout-unsupported w1", |c, _| c.host_mut("w1").kubelet.config = json!(null)),
    ("layout-unsupported w2", |c, _| c.host_mut("w2").has_etcd_pod = true),
    // kubeadm does not write this kubelet's file, so nothing in it is an edit.
    ("", |c, _| {
        let kubelet = &mut c.host_mut("w1").kubelet;
        (kubelet.command, kubelet.config) =
            (vec!["--config=/etc/k.yaml".into()], json!({ "maxPods": 9 }));
    }),
    ("layout-unsupported cp2", |c, _| {
        drop(c.plane_mut("cp2").manifests.remove(&Component::Scheduler))
    }),
    ("", |c, _| *c = c.clone().with_external_etcd()),
    ("etcd-out-of-reach e1", |c, goal| {
        *c = c.clone().with_external_etcd();
        c.etcd_hosts.clear();
        goal.release.etcd = "3.5.30".parse().ok();
    }),
    ("setting-refused e1", |c, goal| {
        *c = c.clone().with_external_etcd();
        c.etcd_hosts[0].etcd.as_mut().unwrap().flags = vec!["enable-v2".into(), "name".into()];
        goal.release.etcd = "3.6.5".parse().ok();
    }),
    ("etcd-near-quota cp2", |c, _| c.etcd.reports[1].1.as_mut().unwrap().size = 1900 << 20),
    ("backup-disk-full this machine", |c, _| c.backup_room = Some(("backups".into(), 0))),
    ("image-disk-full w1", |c, _| {
        condition(c, "w1").image_room = Some(("/images".into(), 1 << 20))
    }),
    ("host-clock-skew cp1", |c, _| condition(c, "cp1").clock_ahead = (-41, -40)),
    // A slow answer says little of a clock, and this machine's own does not count.
    ("", |c, _| condition(c, "w1").clock_ahead = (-90, 5)),
    ("", |c, _| {
        c.hosts
            .iter_mut()
            .for_each(|host| host.condition.as_mut().unwrap().clock_ahead = (500, 501))
    }),
    ("certificate-expired w1", |c, _| certify(c, "w1", "/etc/kubernetes/kubelet.conf", -1)),
    ("certificate-expiring cp1", |c, _| certify(c, "cp1", "/etc/kubernetes/pki/ca.crt", 9000)),
    ("", |c, _| certify(c, "cp1", "/etc/kubernetes/pki/apiserver.crt", 9000)),
    ("", |c, _| certify(c, "w1", "/var/lib/kubelet/pki/kubelet-client-current.pem", 9000)),
    ("", |c, _| condition(c, "w2").has_cgroup_v1 = true),
    ("cgroup-v1-refused w2", |c, goal| {
        for host in ["w1", "w2"] {
            condition(c, host).has_cgroup_v1 = true;
        }
        c.host_mut("w1").kubelet.command.push("--fail-cgroupv1=false".into());
        goal.release.version = Version::new(1, 35, 0);
    }),
    ("release-faulty kubeadm", |_, goal| goal.release.version = Version::new(1, 34, 1)),
    ("setting-refused w1, w2", |c, _| {
        c.trials = ["w1", "w2"].map(|host| trial(host, Some("the flag --x"))).into()
    }),
    ("settings-not-tried w1", |c, _| c.trials = vec![trial("w1", None)]),
    ("corefile-conflict coredns, edit-kept coredns", |c, goal| {
        *c = c.staged(goal);
        c.target.as_mut().unwrap().corefile =
            Some(corefile::carry_over("cache 30", "cache 300", "cache 60"));
    }),
    ("config-never-applied cp1, cp2, cp3, w1, w2", |c, _| {
        c.shared_kubelet_config.as_mut().unwrap()["maxPods"] = 9.into()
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
        c.host_mut("cp1").strays.push(("etcd.yaml.bak".into(), Component::Etcd))
    }),
    ("edit-kept cp2", |c, _| {
        let api = c.plane_mut("cp2").manifests.get_mut(&Component::ApiServer).unwrap();
        api.pod["spec"]["containers"][0]["args"] = json!(["--audit-log-path=/audit"]);
    }),
    ("manifest-edit-lost cp2", |c, _| {
        let api = c.plane_mut("cp2").manifests.get_mut(&Component::ApiServer).unwrap();
        api.pod["spec"]["containers"][0]["image"] = "patched.example/kube-apiserver:v1.33.4".into();
    }),
    ("edit-kept w2", |c, _| c.host_mut("w2").kubelet.config["maxPods"] = 250.into()),
    ("etcd-version-path etcd", |_, goal| goal.release.etcd = "3.5.20-0".parse().ok()),
    ("etcd-version-path etcd", |_, goal| goal.release.etcd = "3.7.0-0".parse().ok()),
    ("binary-packaged w1", |c, _| {
        for (host, name) in [("w1", "kubernetes-node"), ("w2", "kubelet")] {
            let package = Package { manager: "dnf".into(), name: name.into(), version: Some(OLD) };
            c.host_mut(host).binaries.get_mut("kubelet").unwrap().package = Some(package);
        }
    }),
    ("addon-left-alone kube-proxy", |c, _| drop(c.addons.remove(&Addon::KubeProxy))),
    ("node-not-ready w2", |c, _| c.objects.nodes[4].unready = Some("no network plugin".into())),
    ("budget-allows-nothing shop/db", |c, _| spend_budget(c, true)),
    ("budget-spent shop/db", |c, _| spend_budget(c, false)),
    ("pod-without-controller shop/db", |c, _| c.objects.pods.push(Pod { owner: None, ..pod() })),
    ("pod-loses-scratch-data shop", |c, _| {
        c.objects.pods.push(Pod { has_empty_dir: true, ..pod() })
    }),
    ("machine-edited w1", |c, goal| other_motd(c, goal, true)),
    ("machine-file-replaced w1", |c, goal| other_motd(c, goal, false)),
    ("machine-drift w1", |c, goal| {
        other_motd(c, goal, true);
        goal.release.contents = None;
    }),
    ("machine-pool-unknown worker", |_, goal| give_release(goal, "worker", MOTD)),
    ("machine-change-refused w1, w2", |_, goal| {
        give_release(goal, "workers", "packages: [{name: jq}]")
    }),
    // A reboot would start the newer kubelet.
    ("machine-change-refused w2", |c, goal| {
        only_reboot(goal, false);
        c.host_mut("w2").binaries.get_mut("kubelet").unwrap().version = Some(NEW);
    }),
    ("reboot-need-unknown cp1, cp2, cp3, w1, w2", |_, goal| only_reboot(goal, true)),
    ("image-not-sent cp1, cp2, cp3, w1, w2", |_, goal| {
        let image = "r.example/a:1".parse().unwrap();
        let images = vec![funicular_core::ReleaseImage {
            image,
            digest: None,
            is_packed: true,
            role: funicular_core::ImageRole::Workload,
        }];
        goal.release.contents =
            Some(funicular_core::Contents { images, ..Default::default() }.into());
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
        let cluster = cluster.staged(&goal);
        let findings = all(&cluster, Some(&goal));
        let saved: Snapshot =
            serde_json::from_str(&serde_json::to_string(&cluster).unwrap()).unwrap();
        assert_eq!(all(&saved, Some(&goal)), findings, "a saved snapshot differs");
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
        // That one needs a real registry, and the common ones have tests of their own.
        let is_common = funicular_cluster::check::rules().any(|common| common.id == rule.id);
        assert!(
            planted.contains(rule.id) || rule.id == "image-missing" || is_common,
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
