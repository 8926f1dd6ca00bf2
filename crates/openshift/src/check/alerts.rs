//! Firing alerts.

use std::collections::BTreeMap;

use funicular_core::{Finding, Problem, Rule, Severity, text};

use crate::snapshot::{Alert, Snapshot};

const CRITICAL: Rule = Rule::blocker(
    "alert-critical",
    "A critical alert is firing. A fault that is there already would be blamed on the update, and may stop it.",
)
.waivable();
const FIRING: Rule = Rule::new(
    Severity::Warning,
    "alert-firing",
    "An alert is firing. Pending and silenced ones are left out.",
);

pub const RULES: &[Rule] = &[CRITICAL, FIRING];

/// One for each name, with a line for each time that it fires.
pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut by_name: BTreeMap<_, Vec<&Alert>> = BTreeMap::new();
    for alert in &snapshot.alerts {
        by_name.entry((alert.is_critical, &alert.name)).or_default().push(alert);
    }
    let found = |((is_critical, name), alerts): ((bool, &String), Vec<&Alert>)| {
        let summary =
            Some(&alerts[0].summary).filter(|it| !it.is_empty()).map(|it| format!(": {it}"));
        let line = |it: &&Alert| {
            let own = [&it.description, &it.summary].into_iter().find(|it| !it.is_empty());
            let about = if it.about.is_empty() { String::new() } else { format!("{}: ", it.about) };
            text::shorten(&format!("{about}{}", own.map_or("it is firing", String::as_str)), 300)
        };
        let mut lines: Vec<_> = alerts.iter().take(5).map(line).collect();
        lines.extend((alerts.len() > 5).then(|| format!("and {} more", alerts.len() - 5)));
        let message = format!("the alert is firing{}", summary.unwrap_or_default());
        let problem =
            Problem::new(name, message, "Look it up in the console, under Observe.").detail(&lines);
        if is_critical { CRITICAL.found(problem) } else { FIRING.found(problem) }
    };
    by_name.into_iter().map(found).collect()
}
