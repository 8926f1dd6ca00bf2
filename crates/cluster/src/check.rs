//! Checks that need only a cluster's API.

use std::collections::{BTreeMap, HashMap, HashSet};

use funicular_core::text::{self, shell_word};
use funicular_core::{Check, Finding, Problem, Rule, Severity};

use crate::{Objects, Pod};

pub const POD_WITHOUT_CONTROLLER: &str = "pod-without-controller";

pub const HOSTS_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "hosts-not-seen",
    "Only the API was read. etcd, the static pods, the kubelets' files and the images can be seen \
     only on the hosts, and so can the version of each API server behind a balancer.",
);

pub struct View<'a> {
    pub objects: &'a Objects,
    /// The names of the nodes that would be drained.
    pub drained: HashSet<&'a str>,
}

type Look = fn(&View) -> Vec<Problem>;

pub const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "node-not-ready",
            "A node is not Ready. Its pods cannot be moved cleanly, the cluster has less room for \
             the pods of other nodes, and a fault that is already there would be blamed on the upgrade. \
             Even if this is accepted, the rollout of kube-proxy waits for the node.",
        )
        .waivable()
        .passing(),
        look: unready_nodes,
    },
    Check {
        rule: Rule::blocker(
            "budget-allows-nothing",
            "A PodDisruptionBudget allows no disruption even when all its pods are healthy. The \
             drain of a node that runs one of them can never finish.",
        )
        .waivable(),
        look: |view| spent_budgets(view, true),
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "budget-spent",
            "A PodDisruptionBudget allows no disruption now, because some of its pods are not \
             healthy. A drain waits for them, and stops the run if they do not recover.",
        ),
        look: |view| spent_budgets(view, false),
    },
    Check {
        rule: Rule::blocker(
            POD_WITHOUT_CONTROLLER,
            "A pod on a node that will be drained has no controller, so nothing would start it \
             again after its eviction.",
        )
        .waivable(),
        look: pods_without_controller,
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "pod-loses-scratch-data",
            "Pods with emptyDir volumes will be evicted, and what those volumes hold is deleted \
             with the pod. That is usually a cache, but only the pods' owners know.",
        ),
        look: pods_with_scratch_data,
    },
];

pub fn all(view: &View) -> Vec<Finding> {
    CHECKS
        .iter()
        .flat_map(|check| (check.look)(view).into_iter().map(|found| check.rule.found(found)))
        .collect()
}

/// All that can be said with no access to the hosts, if every node is to be drained.
pub fn without_hosts(objects: &Objects) -> Vec<Finding> {
    let drained = objects.nodes.iter().map(|node| node.name.as_str()).collect();
    let mut findings = all(&View { objects, drained });
    let unseen = Problem::new(
        "cluster",
        "the hosts were not checked, only the API",
        "Pass an inventory with -i.",
    );
    findings.push(HOSTS_NOT_SEEN.found(unseen));
    findings
}

impl View<'_> {
    fn evicted(&self, chosen: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &Pod> {
        self.objects.pods.iter().filter(move |pod| {
            chosen(pod) && !pod.is_terminating && self.drained.contains(pod.node.as_str())
        })
    }
}

fn unready_nodes(view: &View) -> Vec<Problem> {
    let problem = |node: &crate::Node| {
        let message = format!("the node is not Ready: {}", node.unready.as_ref()?);
        let remedy = format!(
            "Mend or remove it; start with `kubectl describe node {}`.",
            shell_word(&node.name)
        );
        Some(Problem::new(&node.name, message, remedy))
    };
    view.objects.nodes.iter().filter_map(problem).collect()
}

fn spent_budgets(view: &View, hopeless: bool) -> Vec<Problem> {
    let is_spent = |budget: &&crate::Budget| budget.allowed == 0 && budget.is_hopeless == hopeless;
    let spent: Vec<_> = view.objects.budgets.iter().filter(is_spent).collect();
    let mut first_pod: HashMap<&String, &Pod> = HashMap::new();
    for pod in view.evicted(|pod| !spent.is_empty() && !pod.budgets.is_empty()) {
        for budget in &pod.budgets {
            first_pod.entry(budget).or_insert(pod);
        }
    }
    let problem = |budget: &crate::Budget| {
        let pod = first_pod.get(&budget.name)?;
        let (when, remedy) = if hopeless {
            ("never lets", "Add a replica, or loosen the budget for the time of the upgrade.")
        } else {
            ("does not now let", "Bring its pods back to health first.")
        };
        let message = format!("the budget {when} pod {} leave {}", pod.name, pod.node);
        Some(Problem::new(&budget.name, message, remedy))
    };
    spent.into_iter().filter_map(problem).collect()
}

fn pods_without_controller(view: &View) -> Vec<Problem> {
    let problem = |pod: &Pod| {
        let message = format!("draining {} would delete this pod for good", pod.node);
        Problem::new(
            &pod.full_name(),
            message,
            "Delete it, or run it under a controller such as a Deployment.",
        )
    };
    view.evicted(|pod| pod.owner.is_none()).map(problem).collect()
}

fn pods_with_scratch_data(view: &View) -> Vec<Problem> {
    let mut by_namespace: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for pod in view.evicted(|pod| pod.has_empty_dir) {
        by_namespace.entry(&pod.namespace).or_default().push(&pod.name);
    }
    let problem = |(namespace, pods)| {
        let message =
            format!("eviction deletes the emptyDir volumes of {}", text::list::<&str>(pods));
        Problem::new(namespace, message, "Save anything in them that matters.")
    };
    by_namespace.into_iter().map(problem).collect()
}
