//! Findings, plans, statuses and failures, as text.

use std::collections::BTreeSet;

use console::{Style, measure_text_width};
use funicular_core::{
    Failure, Finding, HostStatus, Plan, Release, Rule, Severity, Status, Verdict, Version, Wanted,
    text,
};
use funicular_engine::Identity;

use super::page::{Page, pad};

/// The columns of `status`, and the process that each shows.
const PROCESSES: [(&str, &str); 6] = [
    ("API", "kube-apiserver"),
    ("MANAGER", "kube-controller-manager"),
    ("SCHEDULER", "kube-scheduler"),
    ("ETCD", "etcd"),
    ("KUBELET", "kubelet"),
    ("PROXY", "kube-proxy"),
];

impl Page {
    pub(super) fn colour(&self, severity: Option<Severity>) -> Style {
        let style = self.style().bold();
        match severity {
            None => style.green(),
            Some(Severity::Blocker) => style.red(),
            Some(Severity::Unknown) => style.magenta(),
            Some(Severity::Warning) => style.yellow(),
            Some(Severity::Info) => style.cyan(),
        }
    }

    pub fn findings(self, findings: &[Finding]) -> Self {
        findings.iter().fold(self, Self::finding)
    }

    pub fn finding(mut self, finding: &Finding) -> Self {
        let Finding { id, subject, message, remedy, detail, .. } = finding;
        if finding.caused_by.is_some() {
            let line = format!("[{id}] {subject}: {}", text::shorten(message, 160));
            return self.close_gap().line("  and so: ", &line).gap();
        }
        let head = format!(
            "{} [{id}] {}",
            self.colour(Some(if finding.accepted { Severity::Info } else { finding.severity }))
                .apply_to(finding.standing()),
            self.style().bold().apply_to(subject)
        );
        self = self.verbatim(&head).line("  ", message);
        for line in detail {
            let style = match line.get(..2) {
                Some("+ ") => self.style().green(),
                Some("- ") => self.style().red(),
                _ => self.style(),
            };
            self = self.verbatim(&format!("    {}", style.apply_to(line)));
        }
        if !finding.accepted {
            let waiver = if finding.waivable {
                format!(" To go on regardless: `--accept {id}`")
            } else {
                String::new()
            };
            self = self.line("  next: ", &format!("{remedy}{waiver}"));
        }
        self.gap()
    }

    pub fn rule(self, rule: &Rule) -> Self {
        let waiver = if rule.waivable {
            format!(" (waive it with --accept {})", rule.id.replace('*', "NAME"))
        } else {
            String::new()
        };
        let head = format!(
            "{} [{}]{waiver}",
            self.colour(Some(rule.severity)).apply_to(rule.severity.word()),
            rule.id
        );
        self.verbatim(&head).line("  ", rule.explanation).gap()
    }

    pub fn verdict(
        self,
        findings: &[Finding],
        version: Option<Version>,
        target: Option<Wanted>,
    ) -> Self {
        self.conclusion(findings, verdict(findings, version, target))
    }

    pub fn conclusion(self, findings: &[Finding], (word, sentence): (&str, String)) -> Self {
        let style = self.colour(
            findings.iter().filter(|it| it.stands_in_the_way()).map(|it| it.severity).min(),
        );
        self.line(&format!("{}: ", style.apply_to(word)), &sentence)
    }

    pub fn plan<A>(self, cluster: &Identity, release: Option<&Release>, plan: &Plan<A>) -> Self {
        let version = |version: Option<Version>| {
            version.map_or_else(|| "?".to_owned(), |version| version.to_string())
        };
        let target = release.map(|it| it.version);
        let name =
            release.and_then(|it| it.contents.as_ref()).map(|it| format!("release {}", it.name));
        let way = match (name, cluster.version == target) {
            (name, _) if plan.is_empty() => {
                return self
                    .success(&format!("Nothing to do for {}.", name.unwrap_or(version(target))));
            }
            (Some(name), true) => name,
            (Some(name), false) => format!(
                "{name}, with Kubernetes {} to {}",
                version(cluster.version),
                version(target)
            ),
            (None, true) => format!("the rest of the way to {}", version(target)),
            (None, false) => format!("{} to {}", version(cluster.version), version(target)),
        };
        self.steps(&format!("Plan for {}: {way}", cluster.name), plan)
    }

    pub fn steps<A>(mut self, title: &str, plan: &Plan<A>) -> Self {
        let title = self.style().bold().apply_to(title).to_string();
        self = self.verbatim(&title).gap();

        let stages: Vec<_> =
            plan.stages.iter().map(|stage| (&stage.name, stage.like_steps())).collect();
        let name_width = stages.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let subject_width = stages
            .iter()
            .flat_map(|(_, rows)| rows)
            .map(|(subjects, _)| measure_text_width(subjects))
            .max();
        let subject_width = subject_width.unwrap_or(0).min(24);
        let digits = stages.len().to_string().len();
        for (number, (name, rows)) in stages.iter().enumerate() {
            let mut stage = self
                .style()
                .bold()
                .apply_to(format!("{:digits$} {name:name_width$}", number + 1))
                .to_string();
            for (subjects, title) in rows {
                if measure_text_width(subjects) > subject_width {
                    self = self
                        .line(&format!("  {stage}  "), subjects)
                        .line(&" ".repeat(digits + name_width + subject_width + 7), title);
                } else {
                    self =
                        self.line(&format!("  {stage}  {}  ", pad(subjects, subject_width)), title);
                }
                stage = " ".repeat(digits + name_width + 1);
            }
        }

        self = self.gap();
        for sentence in &plan.disruption {
            let style = if ["OUTAGE", "LOSS", "NO BACKUP"].iter().any(|it| sentence.starts_with(it))
            {
                self.style().red().bold()
            } else {
                self.style()
            };
            self = self.line("  - ", &style.apply_to(sentence).to_string());
        }
        let temporary = plan.steps().flat_map(|step| &step.temporary).map(String::as_str);
        let temporary = Vec::from_iter(temporary.collect::<BTreeSet<_>>());
        if temporary.is_empty() {
            self
        } else {
            self.line("  - ", &format!("Made for a while, then undone: {}.", temporary.join(", ")))
        }
    }

    pub fn status(self, status: &Status) -> Self {
        let version = status
            .version
            .map_or_else(|| "of unknown version".to_owned(), |version| version.to_string());
        let heading = match status.target {
            None => String::new(),
            target if target == status.version => ", with a change unfinished".into(),
            Some(target) => format!(", on its way to {target}"),
        };
        let pools = status
            .pools
            .iter()
            .map(|pool| format!("{} {}/{}", pool.name, pool.updated, pool.total));
        let title = self.style().bold().apply_to(format!("Kubernetes {version}{heading}"));

        let shown: Vec<_> = PROCESSES
            .iter()
            .filter(|(_, process)| {
                status.hosts.iter().any(|host| host.running.contains_key(*process))
            })
            .collect();
        let heads: Vec<_> = ["HOST"]
            .into_iter()
            .chain(shown.iter().map(|(head, _)| *head))
            .chain(["STATE"])
            .collect();
        let row = |host: &HostStatus| {
            let versions = shown.iter().map(|(_, process)| match host.running.get(*process) {
                Some(Some(version)) => version.to_string(),
                Some(None) => "down".into(),
                None => String::new(),
            });
            let state = if host.conditions.is_empty() {
                "ready".into()
            } else {
                host.conditions.join("; ")
            };
            [host.name.clone()].into_iter().chain(versions).chain([state]).collect()
        };
        self.verbatim(&format!("{title}. Hosts fully updated: {}.", text::list(pools)))
            .gap()
            .table(&heads, status.hosts.iter().map(row))
    }

    pub fn failure(self, failure: &Failure) -> Self {
        let label = self.style().red().bold().apply_to("error: ").to_string();
        self.cause(&label, failure)
    }

    /// Why something ended, under a label of the caller's choosing.
    pub fn cause(mut self, label: &str, failure: &Failure) -> Self {
        self = self.line(label, &failure.message);
        for line in &failure.detail {
            let bar = self.style().dim().apply_to("  |");
            self = self.verbatim(&format!("{bar} {line}"));
        }
        failure.remedy.iter().fold(self, |page, remedy| page.line("  next: ", remedy))
    }

    pub fn success(self, sentence: &str) -> Self {
        let sentence = self.style().green().bold().apply_to(sentence).to_string();
        self.verbatim(&sentence)
    }
}

/// In a word, and in a sentence.
pub fn verdict(
    findings: &[Finding],
    version: Option<Version>,
    target: Option<Wanted>,
) -> (&'static str, String) {
    let from = version.map_or_else(|| "the cluster".to_owned(), |version| version.to_string());
    let standing = text::count(
        findings.iter().filter(|finding| finding.stands_in_the_way()).count(),
        "finding",
    );
    let warnings = findings.iter().filter(|finding| finding.severity == Severity::Warning).count();
    match (Verdict::of(findings), target) {
        (Verdict::Ready, _) if findings.iter().any(|it| it.id == funicular_openshift::UNDER_WAY.id) => {
            ("Ready", "a run would only follow the update under way. Any other warning may be holding that up.".into())
        }
        (Verdict::Ready, None) if warnings > 0 => {
            ("Ready", format!("no blocker, and {}. Add --to VERSION to check an upgrade.", text::count(warnings, "warning")))
        }
        (Verdict::Ready, Some(target)) if version.is_some_and(|version| target.admits(version)) => {
            ("Ready", format!("nothing stands in the way of {target}."))
        }
        (Verdict::Ready, Some(target)) => ("Ready", format!("{from} can be upgraded to {target}.")),
        (Verdict::Ready, None) => {
            ("Ready", "the cluster is healthy. Add --to VERSION to check an upgrade.".into())
        }
        (Verdict::Blocked, _) => {
            ("Blocked", format!("{standing} in the way. `funicular explain ID` says more."))
        }
        (Verdict::Unknown, _) => {
            ("Unknown", "no blocker was found, but evidence is missing.".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use funicular_core::{Stage, Step};
    use funicular_kubeadm::Action;

    use super::*;

    #[test]
    fn the_plan_for_five_thousand_nodes_is_as_short_as_for_five() {
        let version = Version::new(1, 34, 3);
        let upgrade = |number| {
            Step::new(Action::UpgradeKubelet {
                host: format!("worker-{number}"),
                version,
                drain: true,
                restart: None,
                writes: [].into(),
                machine: None,
            })
        };
        let stage = |name: &str, steps| Stage { name: name.into(), changes_cluster: true, steps };
        let plan = Plan {
            stages: vec![
                stage("control plane", vec![Step::new(Action::Reconcile { version })]),
                stage("nodes", (1..=5000).map(upgrade).collect()),
            ],
            limits: [].into(),
            disruption: vec!["Pods are evicted.".into()],
        };
        let cluster = Identity {
            id: String::new(),
            name: "prod".into(),
            version: Some(Version::new(1, 33, 4)),
            kubelets: BTreeSet::new(),
        };
        assert_eq!(
            Page::of_width(90).plan(&cluster, Some(&Release::of(version)), &plan).text(),
            "\
Plan for prod: 1.33.4 to 1.34.3

  1 control plane  cluster                   bring configuration and roles to 1.34.3
  2 nodes          worker-1, worker-2, worker-3, worker-4 and 4996 more
                                             drain, kubelet to 1.34.3

  - Pods are evicted.
  - Made for a while, then undone: cordon, systemd unit funicular-step.
"
        );
    }
}
