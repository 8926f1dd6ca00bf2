//! Checks that need only a cluster's API.

mod apis;
mod budgets;
mod placement;
mod pods;
#[cfg(test)]
mod tests;
mod versions;
mod webhooks;

use std::collections::{BTreeMap, HashSet};

use funicular_core::text::{self, shell_word};
use funicular_core::{Check, Finding, Knowledge, Minor, Problem, Rule, Severity, Version, Wanted};

pub use pods::POD_WITHOUT_CONTROLLER;
pub use versions::{DOWNGRADE, NODE_SKEW, SKEW, UNSUPPORTED, other_major};

use crate::details::Needs;
use crate::{Details, Node, Objects, Pod};

pub const HOSTS_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "hosts-not-seen",
    "Only the API, or saved objects, were read. etcd, the static pods, the kubelets' files and the \
     images can be seen only on the hosts, and so can each API server behind a balancer. Where a \
     provider runs the control plane, there is nothing more to see: accept this.",
)
.waivable();

pub struct View<'a> {
    pub objects: &'a Objects,
    /// The names of the nodes that would be drained.
    pub drained: HashSet<&'a str>,
    pub way: Option<Way<'a>>,
}

/// The minors that the cluster would move between.
#[derive(Clone, Copy)]
pub struct Way<'a> {
    /// Unknown for files that hold no node.
    pub from: Option<Minor>,
    pub to: Minor,
    pub knowledge: &'a Knowledge,
}

type Look = fn(&View) -> Vec<Problem>;

pub const OBJECTS_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "objects-not-seen",
    "Some objects could not be listed, usually for want of a right to them. A failed list \
     is not an empty one: the checks that need those objects have not been made.",
)
.waivable();
pub const NODE_NOT_READY: Rule = Rule::blocker(
    "node-not-ready",
    "A node is not Ready. Its pods cannot be moved cleanly, the cluster has less room for \
     the pods of other nodes, and a fault that is already there would be blamed on the upgrade. \
     Even if this is accepted, whatever must run on every node waits for the node.",
)
.waivable()
.passing();

const CHECKS: &[Check<Look>] = &[
    Check { rule: OBJECTS_NOT_SEEN, look: unseen_objects },
    Check { rule: NODE_NOT_READY, look: unready_nodes },
];

const GROUPS: [&[Check<Look>]; 6] =
    [CHECKS, versions::CHECKS, apis::CHECKS, budgets::CHECKS, pods::CHECKS, webhooks::CHECKS];

/// But for [`DOWNGRADE`], [`SKEW`] and [`UNSUPPORTED`], which a platform looks for in its own way.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let tabled = GROUPS.into_iter().flatten().map(|check| &check.rule);
    tabled.chain(placement::RULES).chain([&HOSTS_NOT_SEEN])
}

pub fn all(view: &View) -> Vec<Finding> {
    run(&GROUPS, view).chain(placement::findings(view)).collect()
}

/// For a platform that drains its nodes itself.
pub fn of_budgets(view: &View) -> Vec<Finding> {
    run(&[budgets::CHECKS], view).collect()
}

fn run(groups: &[&'static [Check<Look>]], view: &View) -> impl Iterator<Item = Finding> {
    let found = |check: &'static Check<Look>| {
        (check.look)(view).into_iter().map(|problem| check.rule.found(problem))
    };
    groups.iter().copied().flatten().flat_map(found)
}

/// All that can be said with no access to the hosts, if every node is to be drained.
pub fn by_the_api(
    objects: &Objects,
    version: Option<Version>,
    target: Option<Wanted>,
    knowledge: &Knowledge,
) -> Vec<Finding> {
    // A lone node is not drained. Files may hold pods without their nodes.
    let nodes = objects.nodes.iter().map(|node| node.name.as_str());
    let mut drained: HashSet<_> =
        nodes.chain(objects.pods.iter().map(|pod| pod.node.as_str())).collect();
    if drained.len() == 1 && objects.nodes.len() == 1 && objects.nodes[0].is_control_plane {
        drained.clear();
    }
    let from = version.map(|version| version.minor);
    let way = target.map(|target| Way { from, to: target.minor(), knowledge });
    let mut findings = version
        .zip(target)
        .map_or_else(Vec::new, |(version, target)| versions::by_the_api(objects, version, target));
    findings.extend(all(&View { objects, drained, way }));
    findings
}

pub fn hosts_not_seen(objects: &Objects) -> Finding {
    let unseen = match objects.nodes.iter().find_map(|node| node.distribution.as_ref()) {
        Some(name) => Problem::new(
            "cluster",
            format!("this is {name}, whose hosts and control plane funicular does not check"),
            "Check those with its own tools.",
        ),
        None => Problem::new(
            "cluster",
            "the hosts, etcd and the control plane's flags were not checked",
            "Pass an inventory with -i, or --ssh-user to reach the nodes at their own addresses.",
        ),
    };
    HOSTS_NOT_SEEN.found(unseen)
}

impl Way<'_> {
    /// Whether something that is gone from `minor` on would go on this way.
    fn crosses(self, minor: Minor) -> bool {
        self.from < Some(minor) && minor <= self.to
    }
}

impl<'a> View<'a> {
    fn details(&self) -> Option<&'a Details> {
        self.objects.details.as_ref()
    }

    fn evicted(&self, chosen: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &'a Pod> {
        let drains = |pod: &Pod| self.drained.contains(pod.node.as_str());
        self.objects
            .pods
            .iter()
            .filter(move |pod| chosen(pod) && !pod.is_terminating && drains(pod))
    }

    fn needs(&self, pod: &Pod) -> Option<&'a Needs> {
        self.details()?.needs.get(pod.needs?)
    }

    /// One problem for each workload that has any, from the first of its evicted pods to have one.
    fn by_workload(&self, problem: impl Fn(&Pod, &Needs) -> Option<Problem>) -> Vec<Problem> {
        let mut workloads: BTreeMap<_, (Problem, Vec<&str>)> = BTreeMap::new();
        for pod in self.evicted(|pod| pod.needs.is_some()) {
            if let Some(problem) = self.needs(pod).and_then(|needs| problem(pod, needs)) {
                workloads.entry(pod.workload()).or_insert((problem, Vec::new())).1.push(&pod.name);
            }
        }
        let told_once =
            |(problem, pods): (Problem, Vec<&str>)| problem.detail(likewise(&pods[1..]).as_slice());
        workloads.into_values().map(told_once).collect()
    }
}

/// A line that names the pods which share another's finding.
fn likewise(pods: &[&str]) -> Option<String> {
    (!pods.is_empty()).then(|| text::scrub(&format!("Likewise {}.", text::list(pods))))
}

/// `kubectl VERB NAME`, to be pasted, for a name that may have a namespace.
fn kubectl(verb: &str, name: &str, rest: &str) -> String {
    let (within, name) = match name.split_once('/') {
        Some((namespace, name)) => (format!("-n {} ", shell_word(namespace)), name),
        None => (String::new(), name),
    };
    format!("`{}`", format!("kubectl {within}{verb} {} {rest}", shell_word(name)).trim_end())
}

fn unseen_objects(view: &View) -> Vec<Problem> {
    let unseen = view.details().map(|details| &details.unseen).filter(|unseen| !unseen.is_empty());
    let problem = |unseen: &Vec<String>| {
        let message = format!("{} failed", text::count(unseen.len(), "request"));
        Problem::new("cluster", message, "Grant the right to list them, or mend what serves them.")
            .detail(unseen)
    };
    unseen.map(problem).into_iter().collect()
}

fn unready_nodes(view: &View) -> Vec<Problem> {
    let problem = |node: &Node| {
        let message = format!("the node is not Ready: {}", node.unready.as_ref()?);
        let remedy =
            format!("Mend or remove it; start with {}.", kubectl("describe node", &node.name, ""));
        Some(Problem::new(&node.name, message, remedy))
    };
    view.objects.nodes.iter().filter_map(problem).collect()
}
