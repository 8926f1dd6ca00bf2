//! Evictions that a disruption budget will refuse.

use std::collections::{BTreeMap, HashMap};

use funicular_core::{Check, Problem, Rule, Severity, text};

use super::{Look, View, kubectl};
use crate::{Budget, Pod};

const LOOSEN: &str = r#"--type=merge -p '{"spec":{"minAvailable":null,"maxUnavailable":1}}'"#;

pub(super) const CHECKS: &[Check<Look>] = &[
    Check {
        rule: Rule::blocker(
            "budget-allows-nothing",
            "A PodDisruptionBudget allows no disruption even when all its pods are healthy, or its \
             controller cannot work it out. The drain of a node that runs one of them can never finish.",
        )
        .waivable(),
        look: |view| spent(view, true),
    },
    Check {
        rule: Rule::new(
            Severity::Warning,
            "budget-spent",
            "A PodDisruptionBudget allows no disruption now, because some of its pods are not \
             healthy. A drain waits for them, and stops the run if they do not recover.",
        ),
        look: |view| spent(view, false),
    },
    Check {
        rule: Rule::blocker(
            "budgets-overlap",
            "More than one PodDisruptionBudget selects a pod. The API server refuses to evict such \
             a pod, however much the budgets allow.",
        )
        .waivable(),
        look: overlaps,
    },
];

fn spent(view: &View, hopeless: bool) -> Vec<Problem> {
    let is_spent = |budget: &&Budget| budget.allowed == 0 && budget.is_hopeless == hopeless;
    let spent: Vec<_> = view.objects.budgets.iter().filter(is_spent).collect();
    // A Ready pod, if the budget has one.
    let mut example: HashMap<&String, &Pod> = HashMap::new();
    for pod in view.evicted(|pod| !spent.is_empty() && !pod.budgets.is_empty()) {
        for budget in &pod.budgets {
            let known = example.entry(budget).or_insert(pod);
            if pod.is_ready && !known.is_ready {
                *known = pod;
            }
        }
    }
    let problem = |budget: &Budget| {
        let pod = example.get(&budget.name).filter(|pod| pod.is_ready || !budget.lets_unready_go);
        let leave = match pod {
            Some(pod) => format!("pod {} leave {}", pod.name, pod.node),
            None if budget.has_unseen_pods && !view.drained.is_empty() => {
                "a pod leave its node".into()
            }
            None => return None,
        };
        let (when, remedy) = match &budget.fault {
            Some(_) => (
                "never lets",
                format!(
                    "Give it a number as `minAvailable`: {}.",
                    kubectl("edit pdb", &budget.name, "")
                ),
            ),
            None if hopeless => {
                let loosen = kubectl("patch pdb", &budget.name, LOOSEN);
                (
                    "never lets",
                    format!("Add a replica, or loosen the budget for the upgrade: {loosen}."),
                )
            }
            None => (
                "does not now let",
                format!(
                    "Bring its pods back to health; see {}.",
                    kubectl("describe pdb", &budget.name, "")
                ),
            ),
        };
        let cause = budget.fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
        let message = format!("the budget {when} {leave}{cause}");
        Some(Problem::new(&budget.name, message, remedy))
    };
    spent.into_iter().filter_map(problem).collect()
}

fn overlaps(view: &View) -> Vec<Problem> {
    let mut example: BTreeMap<&[String], &Pod> = BTreeMap::new();
    for pod in view.evicted(|pod| pod.budgets.len() > 1) {
        example.entry(&pod.budgets).or_insert(pod);
    }
    let problem = |(budgets, pod): (&[String], &Pod)| {
        let message = format!(
            "the budgets {} all select this pod, so it cannot be evicted",
            text::list(budgets)
        );
        // Which one its owner meant cannot be told, but it is not one that never lets a pod go.
        let is_hopeless = |it: &&Budget| it.is_hopeless && budgets.contains(&it.name);
        let command = match view.objects.budgets.iter().find(is_hopeless) {
            Some(budget) => kubectl("delete pdb", &budget.name, ""),
            None => kubectl("edit pdb", &budgets[1], ""),
        };
        let remedy = format!("Narrow or delete all but one, as with {command}.");
        Problem::new(&pod.full_name(), message, remedy)
    };
    example.into_iter().map(problem).collect()
}
