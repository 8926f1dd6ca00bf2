//! Checks that must pass before anything is staged. None can be waived, so a plan is never made
//! from a snapshot that lacks its rendered manifests.

use std::collections::HashMap;

use funicular_cluster::Node;
use funicular_cluster::check::{DOWNGRADE, NODE_SKEW, SKEW, UNSUPPORTED, other_major};
use funicular_core::{Check, Minor, Problem, Rule, Scope, Wanted, text};

use super::{Look, rollback};
use crate::manifest::Component;
use crate::phases::OLDEST_SUPPORTED;
use crate::scripts::{self, staged_path};
use crate::snapshot::{Host, Snapshot};
use crate::work::{LARGEST_BINARY, Work};

pub(super) const CHECKS: &[Check<Look>] = &[
    Check { rule: DOWNGRADE, look: Look::Work(downgrade) },
    Check { rule: SKEW, look: Look::Work(skew) },
    Check { rule: UNSUPPORTED, look: Look::Work(unsupported) },
    rollback::PAST_RETURN,
    Check {
        rule: Rule::blocker(
            "control-plane-behind",
            "`--only nodes` was given, but the control plane is not at the target. A kubelet that \
             is newer than an API server can ask for resources that it does not serve, and die at start.",
        ),
        look: Look::Work(control_plane_behind),
    },
    Check {
        rule: Rule::blocker(
            "layout-unsupported",
            "The host is not laid out as kubeadm lays it out, with the API server, the controllers \
             and any etcd that is not external as static pods. funicular will not guess at how to \
             change it.",
        ),
        look: Look::Cluster(layout),
    },
    Check {
        rule: Rule::blocker(
            "host-tool-missing",
            "A step proves health and reverts on the host itself, without funicular, and needs a \
             few common programs there for that.",
        ),
        look: Look::Cluster(missing_tools),
    },
    Check {
        rule: Rule::blocker(
            "host-disk-full",
            "The new binaries, and the old ones while they are being replaced, are kept under \
             /var/lib/funicular. Filling that filesystem could stop etcd or evict pods.",
        ),
        look: Look::Work(disk),
    },
    Check {
        rule: Rule::blocker(
            "host-step-running",
            "A step of an upgrade is under way on this host. It finishes or reverts by itself, \
             and `upgrade` waits for it.",
        )
        .passing(),
        look: Look::Cluster(steps_running),
    },
];

fn downgrade(Work { snapshot, goal, .. }: &Work) -> Vec<Problem> {
    let processes = snapshot
        .hosts
        .iter()
        .flat_map(|host| host.running().map(move |(name, version)| (version, name, &host.name)));
    let newest = processes.min_by_key(|&(version, ..)| std::cmp::Reverse(version));
    let problem = |(version, name, host): (_, _, &String)| {
        let message =
            format!("{} would be a downgrade: {name} on {host} runs {version}", goal.version());
        Problem::new(
            "cluster",
            message,
            format!("Choose {version} or later, or see `funicular rollback`."),
        )
    };
    let is_ahead = |&(version, ..): &(_, _, _)| {
        version > goal.version() && !goal.goes_back() && goal.moves_kubernetes()
    };
    newest.filter(is_ahead).map(problem).into_iter().collect()
}

fn skew(work: &Work) -> Vec<Problem> {
    if work.goal.goes_back() {
        return rollback::skew(work);
    }
    let target = work.goal.version();
    let hosts: HashMap<_, _> = work.snapshot.hosts.iter().map(|host| (&host.node, host)).collect();
    let problem = |node: &Node| {
        let host = hosts.get(&node.name);
        let kubelet =
            host.map_or(node.kubelet, |host| host.kubelet.running.filter(|_| !work.covers(host)));
        let proxy = host
            .and_then(|host| work.snapshot.kube_proxy_on(host))
            .filter(|_| !work.moves_kube_proxy());
        let (name, version) = [("kubelet", kubelet), ("kube-proxy", proxy)].into_iter().find_map(
            |(name, version)| {
                Some((
                    name,
                    version.filter(|version| target.minor.ahead_of(version.minor) > NODE_SKEW)?,
                ))
            },
        )?;
        let furthest = Minor(version.minor.0, version.minor.1.saturating_add(NODE_SKEW));
        Some(Problem::new(
            host.map_or(&node.name, |host| &host.name),
            format!(
                "{name} {version} is not part of this run, and would be over {NODE_SKEW} minors behind {target}"
            ),
            format!("Let this run upgrade it too, or go no further than {furthest}."),
        ))
    };
    work.snapshot.objects.nodes.iter().filter_map(problem).collect()
}

fn unsupported(work: &Work) -> Vec<Problem> {
    let (target, Some(oldest)) = (work.goal.version(), work.snapshot.oldest_control_plane()) else {
        return Vec::new();
    };
    if oldest.minor >= OLDEST_SUPPORTED {
        return Vec::from_iter(other_major(oldest, Wanted::Exactly(target)));
    }
    let remedy = format!("Take it to {OLDEST_SUPPORTED} with kubeadm itself.");
    vec![Problem::new("cluster", format!("{oldest} is older than {OLDEST_SUPPORTED}"), remedy)]
}

fn control_plane_behind(Work { snapshot, goal, .. }: &Work) -> Vec<Problem> {
    let target = goal.version();
    let is_old = |&component: &Component| {
        snapshot
            .control_planes()
            .any(|(_, plane)| plane.version_of(component).is_some_and(|v| v < target))
    };
    let behind = Component::ALL[1..].iter().copied().find(is_old).map(Component::name);
    let behind = behind.or((snapshot.config.version() != Some(target)).then_some("kubeadm-config"));
    let problem = |what| {
        Problem::new(
            "cluster",
            format!("{what} is not at {target} yet"),
            "Run with --only control-plane first, or without --only.",
        )
    };
    behind
        .filter(|_| goal.scope == Scope::Nodes && !goal.goes_back() && goal.moves_kubernetes())
        .map(problem)
        .into_iter()
        .collect()
}

fn layout(snapshot: &Snapshot) -> Vec<Problem> {
    let remedy = "Upgrade this cluster with the tool that built it.";
    if snapshot.shared_kubelet_config.is_none() {
        let remedy = "Upload it with `kubeadm init phase upload-config kubelet --config FILE`.";
        return vec![Problem::new(
            "cluster",
            "the ConfigMap kubelet-config is missing or unreadable",
            remedy,
        )];
    }
    let oddity = |host: &Host| {
        let kubelet = &host.kubelet;
        let plane = host.control_plane.as_ref();
        let expected = &Component::ALL[usize::from(snapshot.config.has_external_etcd())..];
        if plane.is_some_and(|plane| plane.has_etcd() && snapshot.config.has_external_etcd()) {
            Some(format!(
                "kubeadm-config calls etcd external, but there is {}",
                Component::Etcd.path()
            ))
        } else if let Some(absent) =
            plane.and_then(|plane| expected.iter().find(|c| !plane.manifests.contains_key(c)))
        {
            Some(format!("{} is missing", absent.path()))
        } else if plane.is_none() && host.has_etcd_pod {
            Some("its kubelet runs etcd, but no API server".into())
        } else if kubelet.running.is_none() {
            None
        } else if !kubelet.config.is_object() {
            Some("its kubelet has no readable --config".into())
        } else if plane.is_some()
            && kubelet.setting("staticPodPath").map(|path| path.trim_end_matches('/'))
                != Some(scripts::MANIFESTS)
        {
            Some(format!("its kubelet does not take static pods from {}", scripts::MANIFESTS))
        } else if kubelet.health_endpoint().is_none() {
            Some("its kubelet has no health endpoint (healthzPort is 0)".into())
        } else {
            (!host.binaries.contains_key("kubeadm"))
                .then(|| "kubeadm is not installed on it".into())
        }
    };
    snapshot
        .hosts
        .iter()
        .filter_map(|host| Some(Problem::new(&host.name, oddity(host)?, remedy)))
        .collect()
}

fn missing_tools(snapshot: &Snapshot) -> Vec<Problem> {
    let problem = |host: &Host| {
        let message = format!("the host lacks {}", text::list(&host.missing_tools));
        Problem::new(
            &host.name,
            message,
            "Install them; they come with systemd, curl, util-linux, procps and coreutils.",
        )
    };
    snapshot.all_hosts().filter(|host| !host.missing_tools.is_empty()).map(problem).collect()
}

fn disk(work: &Work) -> Vec<Problem> {
    let problem = |host: &Host| {
        let copies = |(version, name): (_, &str)| {
            // The last to be installed needs room for the one that it replaces, too.
            u64::from(work.is_last(version))
                + u64::from(host.package(name).is_some())
                + u64::from(!host.staged.contains_key(&staged_path(version, name)))
        };
        let needed = work.binaries(host).into_iter().map(copies).sum::<u64>() * LARGEST_BINARY;
        let message = format!(
            "{} needs {} and has {} free",
            scripts::ROOT,
            text::bytes(needed),
            text::bytes(host.free_bytes)
        );
        (host.free_bytes < needed)
            .then(|| Problem::new(&host.name, message, "Make room on that filesystem."))
    };
    work.snapshot.hosts.iter().filter_map(problem).collect()
}

fn steps_running(snapshot: &Snapshot) -> Vec<Problem> {
    let problem = |host: &Host| {
        Problem::new(
            &host.name,
            "a step is under way on it",
            "Wait, or follow it there with `journalctl -fu funicular-step`.",
        )
    };
    snapshot.all_hosts().filter(|host| host.step_is_running).map(problem).collect()
}
