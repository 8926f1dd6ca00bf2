//! Checks that must pass before anything is staged. None can be waived, so a plan is never made
//! from a snapshot that lacks its rendered manifests.

use funicular_core::{Check, Minor, Problem, Rule, Scope, text};

use super::Look;
use crate::manifest::Component;
use crate::scripts::{self, staged_path};
use crate::snapshot::{Host, Snapshot};
use crate::verify::NODE_SKEW;
use crate::work::Work;

/// The first kubeadm whose `upgrade apply` has phases that run alone.
const OLDEST_TARGET: Minor = Minor(1, 32);
/// A little more than the largest of kubeadm, kubelet and kubectl.
const BINARY_BYTES: u64 = 96 << 20;

pub(super) const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "version-downgrade",
            "Something in the cluster already runs a newer version than the target. A newer API \
             server may have stored objects that an older one cannot read.",
        ),
        look: Look::Work(downgrade),
    },
    Check {
        rule: Rule::blocker(
            "version-skew",
            "The target is too far ahead. The control plane moves one minor at a time, and \
             kubelets and kube-proxy may be at most three minors behind it.",
        ),
        look: Look::Work(skew),
    },
    Check {
        rule: Rule::blocker(
            "version-unsupported",
            "funicular uses phases of `kubeadm upgrade apply` that can be run alone only from 1.32.",
        ),
        look: Look::Work(unsupported_target),
    },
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
            "The host is not laid out as kubeadm lays it out, with etcd, the API server and the \
             controllers as static pods and the kubelet reading kubeadm's file. funicular will not \
             guess at how to change it.",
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

fn downgrade(Work { snapshot, goal }: Work) -> Vec<Problem> {
    let processes = snapshot
        .hosts
        .iter()
        .flat_map(|host| host.running().map(move |(name, version)| (version, name, &host.name)));
    let newest = processes.min_by_key(|&(version, ..)| std::cmp::Reverse(version));
    let problem = |(version, name, host): (_, _, &String)| {
        let message =
            format!("{} would be a downgrade: {name} on {host} runs {version}", goal.version());
        Problem::new("cluster", message, format!("Choose {version} or later."))
    };
    newest.filter(|&(version, ..)| version > goal.version()).map(problem).into_iter().collect()
}

fn skew(Work { snapshot, goal }: Work) -> Vec<Problem> {
    let target = goal.version();
    let is_node_part = |name: &str| ["kubelet", "kube-proxy"].contains(&name);
    let plane =
        snapshot.hosts.iter().flat_map(Host::running).filter(|(name, _)| !is_node_part(name));
    if let Some(oldest) = plane
        .map(|(_, version)| version)
        .min()
        .filter(|oldest| target.minor.ahead_of(oldest.minor) > 1)
    {
        let message = format!("the control plane cannot go from {oldest} to {target} in one step");
        return vec![Problem::new(
            "cluster",
            message,
            format!("Upgrade with --to {} first.", oldest.minor.next()),
        )];
    }
    let problem = |host: &Host| {
        let (name, version) =
            host.running().find(|(_, version)| target.minor.ahead_of(version.minor) > NODE_SKEW)?;
        let message = format!("{name} {version} would be over {NODE_SKEW} minors behind {target}");
        Some(Problem::new(
            &host.name,
            message,
            "Bring the nodes to the control plane's version first, with --only nodes.",
        ))
    };
    snapshot.hosts.iter().filter_map(problem).collect()
}

fn unsupported_target(work: Work) -> Vec<Problem> {
    let target = work.goal.version();
    let is_upgrade = work.snapshot.api_server_versions().all(|running| running <= target);
    let problem = || {
        Problem::new(
            "cluster",
            format!("{target} is older than {OLDEST_TARGET}"),
            "Use kubeadm itself for this step.",
        )
    };
    (is_upgrade && target.minor < OLDEST_TARGET).then(problem).into_iter().collect()
}

fn control_plane_behind(Work { snapshot, goal }: Work) -> Vec<Problem> {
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
    behind.filter(|_| goal.scope == Scope::Nodes).map(problem).into_iter().collect()
}

fn layout(snapshot: &Snapshot) -> Vec<Problem> {
    let remedy = "Upgrade this cluster with the tool that built it.";
    if snapshot.config.has_external_etcd() {
        return vec![Problem::new(
            "cluster",
            "its etcd is external, not a static pod on each control plane",
            remedy,
        )];
    }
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
        if let Some(absent) = plane
            .and_then(|plane| Component::ALL.into_iter().find(|c| !plane.manifests.contains_key(c)))
        {
            Some(format!("{} is missing", absent.path()))
        } else if kubelet.running.is_none() {
            None
        } else if kubelet.flag("config") != Some(scripts::KUBELET_CONFIG)
            || !kubelet.config.is_object()
        {
            Some(format!("its kubelet does not run from a readable {}", scripts::KUBELET_CONFIG))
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
    snapshot.hosts.iter().filter(|host| !host.missing_tools.is_empty()).map(problem).collect()
}

fn disk(work: Work) -> Vec<Problem> {
    let problem = |host: &Host| {
        let copies =
            |name| 2 - u64::from(host.staged.contains_key(&staged_path(work.goal.version(), name)));
        let needed = work.binaries(host).into_iter().map(copies).sum::<u64>() * BINARY_BYTES;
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
    snapshot.hosts.iter().filter(|host| host.step_is_running).map(problem).collect()
}
