//! The health of the cluster's operators, and of the one that drives them.

use funicular_core::{Finding, Problem, Rule};

use super::oc;
use crate::snapshot::{Condition, Operator, Snapshot};

const UNAVAILABLE: Rule = Rule::blocker(
    "operator-unavailable",
    "A cluster operator is not Available. OpenShift will start an update all the same, and then wait \
     for that operator without end, with the cluster between two versions.",
)
.waivable()
.passing();
const DEGRADED: Rule = Rule::blocker(
    "operator-degraded",
    "A cluster operator is Degraded. That does not keep an update from starting, only from ending. \
     Accept this if the update is the cure.",
)
.waivable()
.passing();
const FAILING: Rule = Rule::blocker(
    "cluster-version-failing",
    "The cluster version operator cannot bring the cluster to its release. Where it only repeats \
     what other operators say, it is a warning, because it lags them by minutes.",
)
.waivable()
.passing();

pub const RULES: &[Rule] = &[UNAVAILABLE, DEGRADED, FAILING];

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let problem = |operator: &Operator, state: &str, condition: &Condition| {
        let age =
            condition.age(snapshot.now).map(|age| format!(" (for {age})")).unwrap_or_default();
        let remedy = format!(
            "Mend what it names; {} says more.",
            oc("describe clusteroperator", &operator.name)
        );
        Problem::new(
            &operator.name,
            format!("the operator is {state}{age}: {}", condition.why()),
            remedy,
        )
    };
    let mut findings = Vec::new();
    for operator in &snapshot.operators {
        if !operator.is_available() {
            let condition = operator.conditions.get("Available").cloned().unwrap_or_default();
            findings.push(UNAVAILABLE.found(problem(operator, "unavailable", &condition)));
        }
        let degraded = operator.conditions.at("Degraded", true);
        findings.extend(degraded.map(|it| DEGRADED.found(problem(operator, "degraded", it))));
    }
    findings.extend(
        snapshot.version.conditions.get("Failing").filter(|it| it.status != Some(false)).map(
            |it| {
                let message = format!(
                    "the cluster version {} failing: {}",
                    if it.status.is_some() { "is" } else { "may be" },
                    it.why()
                );
                let found = FAILING.found(Problem::new(
                    "version",
                    message,
                    "Mend what it names; `oc adm upgrade` says more.",
                ));
                found.only_warning_unless(
                    it.status.is_some() && !it.reason.starts_with("ClusterOperator"),
                )
            },
        ),
    );
    findings
}
