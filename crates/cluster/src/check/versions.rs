//! What runs beside Kubernetes, and whether it goes with the target.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{Check, Finding, Image, Problem, Rule, Severity, Version, Wanted, text};

use super::{Look, View};
use crate::Objects;

/// How many minors a kubelet or kube-proxy may be behind an API server.
pub const NODE_SKEW: u32 = 3;

pub const DOWNGRADE: Rule = Rule::blocker(
    "version-downgrade",
    "Something in the cluster already runs a newer version than the target. A newer API server \
     may have stored objects that an older one cannot read.",
);
pub const SKEW: Rule = Rule::blocker(
    "version-skew",
    "A kubelet or kube-proxy that is not upgraded first would end further behind the control plane \
     than is supported: three minors on Kubernetes, and one or two on OpenShift.",
);
pub const UNSUPPORTED: Rule = Rule::blocker(
    "version-unsupported",
    "The target has another major version, or funicular is to upgrade hosts that are older than \
     1.29. The API of an older cluster can still be checked.",
);

pub(super) const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "runtime-too-old",
            "The target's kubelet does not work with the node's container runtime. funicular does \
             not upgrade runtimes.",
        )
        .waivable(),
        look: runtimes,
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "addon-unsupported",
            "An add-on's makers do not list the target among the versions that this release of it \
             supports. It may still work. The add-on is recognised by its image, and funicular does \
             not upgrade it.",
        ),
        look: addons,
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "target-newer-than-tables",
            "Removed APIs and labels, faulty releases, and what runtimes and add-ons support come \
             from tables, which end before the target. What is asked of binaries and of the \
             cluster's own metrics still holds.",
        ),
        look: beyond_the_tables,
    },
];

/// Downgrade and skew, for whoever upgrades the cluster one minor at a time with another tool.
pub(super) fn by_the_api(objects: &Objects, version: Version, target: Wanted) -> Vec<Finding> {
    let is_older = match target {
        Wanted::Exactly(target) => target < version,
        Wanted::NewestOf(minor) => minor < version.minor,
    };
    if is_older {
        let message = format!("{target} would be a downgrade: the cluster runs {version}");
        return vec![DOWNGRADE.found(Problem::new(
            "cluster",
            message,
            format!("Choose {version} or later."),
        ))];
    }
    if let Some(problem) = other_major(version, target) {
        return vec![UNSUPPORTED.found(problem)];
    }
    let next = target.minor().min(version.minor.next());
    let mut behind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in &objects.nodes {
        if let Some(kubelet) =
            node.kubelet.filter(|kubelet| next.ahead_of(kubelet.minor) > NODE_SKEW)
        {
            behind.entry(kubelet).or_default().push(&node.name);
        }
    }
    let finding = |(kubelet, nodes): (Version, Vec<_>)| {
        let message = format!("kubelet {kubelet} would be over {NODE_SKEW} minors behind {next}");
        SKEW.found(Problem::new(
            &text::list(nodes),
            message,
            format!("Upgrade those nodes to {} first.", version.minor),
        ))
    };
    behind.into_iter().map(finding).collect()
}

pub fn other_major(version: Version, target: Wanted) -> Option<Problem> {
    let message = format!("no way is known from {version} to {target}");
    (target.minor().0 > version.minor.0)
        .then(|| Problem::new("cluster", message, "Check the version."))
}

fn runtimes(view: &View) -> Vec<Problem> {
    let Some(way) = view.way else { return Vec::new() };
    let mut nodes: BTreeMap<&str, Vec<&String>> = BTreeMap::new();
    let is_upgraded = |name: &str| view.drained.is_empty() || view.drained.contains(name);
    for node in view.objects.nodes.iter().filter(|node| is_upgraded(&node.name)) {
        nodes.entry(&node.runtime).or_default().push(&node.name);
    }
    let problem = |(runtime, nodes): (&str, Vec<&String>)| {
        let (name, version) = runtime.split_once("://")?;
        let version = Version::reported(version.split('~').next()?)?;
        let oldest =
            way.knowledge.oldest_runtime(name, way.to).filter(|&oldest| version < oldest)?;
        let message = format!(
            "{name} is at {version}, and the kubelet of {} needs {oldest} or later",
            way.to
        );
        Some(Problem::new(&text::list(nodes), message, format!("Upgrade {name} there first.")))
    };
    nodes.into_iter().filter_map(problem).collect()
}

fn addons(view: &View) -> Vec<Problem> {
    let (Some(details), Some(way)) = (view.details(), view.way) else { return Vec::new() };
    let mut told = BTreeSet::new();
    let problem = |(image, pod): (&Image, &String)| {
        let (addon, own) = (way.knowledge.addon_of(image)?, image.tag()?.version.minor);
        // A patch release changes nothing for an add-on.
        let newest = addon
            .newest_kubernetes(own)
            .filter(|&newest| newest < way.to && way.from < Some(way.to))?;
        let name = &addon.name;
        let remedy = match addon.bridge(way.from.unwrap_or(way.to), way.to) {
            Some(bridge) => format!("Upgrade {name} to {bridge} first."),
            None => format!(
                "See which releases of {name} support {}, and upgrade it on the way.",
                way.to
            ),
        };
        let message =
            format!("{own}, in pod {pod}, supports Kubernetes up to {newest}, not {}", way.to);
        told.insert((name, own)).then(|| Problem::new(name, format!("{name} {message}"), remedy))
    };
    details.images.iter().filter_map(problem).collect()
}

fn beyond_the_tables(view: &View) -> Vec<Problem> {
    let problem = |way: super::Way| {
        let known = way.knowledge.known_up_to.filter(|&known| known < way.to)?;
        let message = format!("funicular's tables end at {known}, before {}", way.to);
        Some(Problem::new(
            "cluster",
            message,
            "Use a newer funicular, or add to the tables with --knowledge FILE.",
        ))
    };
    view.way.and_then(problem).into_iter().collect()
}
