//! What checks report, and the verdict that follows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    /// Evidence that a check needs is missing.
    Unknown,
    Warning,
    Info,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ready,
    Blocked,
    Unknown,
}

/// A kind of finding. Its id is part of the interface and never changes. One that ends in `*` stands
/// for a family, whose members are accepted one by one.
#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    pub severity: Severity,
    /// `--accept` can waive it. Rules that guard quorum or skew cannot be waived.
    pub waivable: bool,
    /// A healthy cluster shows it for a moment after a restart, so a run waits it out.
    pub passing: bool,
    pub explanation: &'static str,
}

/// A rule and the pure function that looks for it.
pub struct Check<F> {
    pub rule: Rule,
    pub look: F,
}

/// One place where a rule applies.
#[derive(Debug)]
pub struct Problem {
    subject: String,
    message: String,
    remedy: String,
    detail: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub severity: Severity,
    pub subject: String,
    pub message: String,
    pub remedy: String,
    /// Lines of evidence, such as a diff.
    pub detail: Vec<String>,
    pub waivable: bool,
    pub accepted: bool,
    /// The finding that this one is a consequence of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<Cause>,
    #[serde(skip)]
    pub passing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    pub id: String,
    pub subject: String,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Self::Blocker => "blocker",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

impl Rule {
    pub const fn new(severity: Severity, id: &'static str, explanation: &'static str) -> Self {
        Self { id, severity, waivable: false, passing: false, explanation }
    }

    pub const fn blocker(id: &'static str, explanation: &'static str) -> Self {
        Self::new(Severity::Blocker, id, explanation)
    }

    pub const fn waivable(self) -> Self {
        Self { waivable: true, ..self }
    }

    pub const fn passing(self) -> Self {
        Self { passing: true, ..self }
    }

    pub fn covers(&self, id: &str) -> bool {
        self.id.strip_suffix('*').map_or(self.id == id, |family| id.starts_with(family))
    }

    pub fn found(&self, problem: Problem) -> Finding {
        Finding {
            id: self.id.to_owned(),
            severity: self.severity,
            subject: problem.subject,
            message: problem.message,
            remedy: problem.remedy,
            detail: problem.detail,
            waivable: self.waivable,
            accepted: false,
            caused_by: None,
            passing: self.passing,
        }
    }
}

impl Problem {
    pub fn new(subject: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            subject: text::scrub(subject),
            message: text::scrub(message.as_ref()),
            remedy: text::scrub(remedy.as_ref()),
            detail: Vec::new(),
        }
    }

    pub fn detail(self, lines: &[String]) -> Self {
        Self { detail: lines.iter().map(|line| text::scrub(line)).collect(), ..self }
    }
}

impl Finding {
    /// Whether it stops an upgrade.
    pub fn stands_in_the_way(&self) -> bool {
        self.severity <= Severity::Unknown && !self.accepted
    }

    /// As `[ID] SUBJECT: MESSAGE`.
    pub fn headline(&self) -> String {
        format!("[{}] {}: {}", self.id, self.subject, self.message)
    }

    /// Its severity, unless it has been accepted.
    pub fn standing(&self) -> &'static str {
        if self.accepted { "accepted" } else { self.severity.word() }
    }

    /// What another finding calls this one, if it follows from it.
    pub fn key(&self) -> Cause {
        Cause { id: self.id.clone(), subject: self.subject.clone() }
    }

    /// The same fact, where it stops nothing unless it `matters`.
    pub fn only_warning_unless(self, matters: bool) -> Self {
        if matters {
            self
        } else {
            Self { severity: self.severity.max(Severity::Warning), waivable: false, ..self }
        }
    }

    /// Applies the waivers and puts the gravest findings first, each followed by its consequences.
    pub fn weigh(mut findings: Vec<Self>, accepted: &BTreeSet<String>) -> Vec<Self> {
        for finding in &mut findings {
            finding.accepted = finding.waivable && accepted.contains(&finding.id);
        }
        let weight = |finding: &Self| (!finding.stands_in_the_way(), finding.severity);
        let roots =
            findings.iter().enumerate().filter(|(_, it)| it.caused_by.is_none() && !it.accepted);
        let roots: BTreeMap<_, _> =
            roots.map(|(place, it)| (it.key(), (weight(it), place))).collect();
        let rank = |(place, mut finding): (usize, Self)| {
            let own = (weight(&finding), place);
            // Nothing may hide beneath a cause that is waived, or less grave than itself.
            let root = finding
                .caused_by
                .as_ref()
                .and_then(|cause| roots.get(cause))
                .filter(|root| root.0 <= own.0);
            finding.caused_by = finding.caused_by.filter(|_| root.is_some());
            ((*root.unwrap_or(&own), root.is_some(), own), finding)
        };
        let ranked: BTreeMap<_, _> = findings.into_iter().enumerate().map(rank).collect();
        ranked.into_values().collect()
    }
}

impl Verdict {
    pub fn of(findings: &[Finding]) -> Self {
        let standing = findings.iter().filter(|finding| finding.stands_in_the_way());
        match standing.map(|finding| finding.severity).min() {
            Some(Severity::Blocker) => Self::Blocked,
            Some(_) => Self::Unknown,
            None => Self::Ready,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(rules: &[Rule], accepted: &[&str]) -> Verdict {
        let findings = rules.iter().map(|rule| rule.found(Problem::new("", "", ""))).collect();
        Verdict::of(&Finding::weigh(findings, &accepted.iter().map(|&id| id.into()).collect()))
    }

    #[test]
    fn missing_evidence_is_not_a_pass_and_a_blocker_outranks_it() {
        let unseen = || Rule::new(Severity::Unknown, "unseen", "");
        assert_eq!(verdict(&[Rule::new(Severity::Warning, "w", "")], &[]), Verdict::Ready);
        assert_eq!(verdict(&[unseen()], &[]), Verdict::Unknown);
        assert_eq!(verdict(&[unseen(), Rule::blocker("b", "")], &[]), Verdict::Blocked);
    }

    #[test]
    fn a_waiver_lifts_only_the_waivable_rule_it_names() {
        let edit = || Rule::blocker("edit", "").waivable();
        assert_eq!(verdict(&[edit()], &["edit"]), Verdict::Ready);
        assert_eq!(verdict(&[edit()], &["other"]), Verdict::Blocked);
        assert_eq!(verdict(&[Rule::blocker("quorum", "")], &["quorum"]), Verdict::Blocked);
    }
}
