//! An OpenShift cluster on one screen, with the columns of `oc get`.

use std::collections::BTreeSet;

use funicular_core::{Finding, Severity, text};
use funicular_openshift::Snapshot;
use funicular_openshift::snapshot::{Conditions, Operator};
use funicular_openshift::status::{NodeStatus, Operators, PoolStatus, Status, Update};

use super::Page;

/// Of operators, of pools and of nodes. JSON has them all.
const MOST_ROWS: usize = 10;

fn word(conditions: &Conditions, kind: &str) -> String {
    let word = |status| match status {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    conditions.get(kind).map_or("", |condition| word(condition.status)).to_owned()
}

impl Page {
    pub fn openshift(self, snapshot: &Snapshot, findings: &[Finding]) -> Self {
        let status = snapshot.status();
        let heading = match status.target {
            None => String::new(),
            Some(target) if snapshot.version.refusal().is_some() => {
                format!(", which refuses {target}")
            }
            Some(target) if target == status.version => ", with an update unfinished".into(),
            Some(target) => format!(", on its way to {target}"),
        };
        let channel =
            status.channel.as_ref().map_or("no channel".into(), |name| format!("channel {name}"));
        let title = self.style().bold().apply_to(format!("OpenShift {}{heading}", status.version));
        let page =
            self.verbatim(&format!("{title} ({channel})")).gap().cluster_version(snapshot, &status);
        page.gap().operators(snapshot, &status.operators).machines(&status).causes(findings)
    }

    fn cluster_version(self, snapshot: &Snapshot, status: &Status) -> Self {
        let conditions = &snapshot.version.conditions;
        let progress = conditions.get("Progressing").cloned().unwrap_or_default();
        let row = vec![
            "version".into(),
            status.version.to_string(),
            word(conditions, "Available"),
            word(conditions, "Progressing"),
            progress.age(snapshot.now).unwrap_or_default(),
            text::shorten(&progress.message, 100),
        ];
        self.table(
            &["NAME", "VERSION", "AVAILABLE", "PROGRESSING", "SINCE", "STATUS"],
            [row].into_iter(),
        )
    }

    /// Those that are at rest and healthy are only counted, unless there are few in all.
    fn operators(self, snapshot: &Snapshot, counts: &Operators) -> Self {
        let Operators { total, updated, updating, waiting, unavailable, degraded } = counts;
        let news = |it: &'_ Operator| {
            let notable = [("Available", false), ("Degraded", true), ("Progressing", true)];
            notable.into_iter().find_map(|(kind, status)| it.conditions.at(kind, status)).cloned()
        };
        let are_few = snapshot.operators.len() <= MOST_ROWS;
        let mut shown: Vec<_> =
            snapshot.operators.iter().filter(|it| are_few || news(it).is_some()).collect();
        shown.sort_by_key(|it| {
            (it.is_available(), it.conditions.at("Degraded", true).is_none(), &it.name)
        });
        let row = |it: &&Operator| {
            let since = news(it).or_else(|| it.conditions.get("Available").cloned());
            let conditions =
                ["Available", "Progressing", "Degraded"].map(|kind| word(&it.conditions, kind));
            let rest = [
                since.and_then(|it| it.age(snapshot.now)).unwrap_or_default(),
                news(it).map(|it| text::shorten(&it.message, 60)).unwrap_or_default(),
            ];
            let name = [it.name.clone(), it.version.map(|it| it.to_string()).unwrap_or_default()];
            name.into_iter().chain(conditions).chain(rest).collect()
        };
        let sum = format!(
            "{updated} of {total} updated, {updating} updating, {waiting} waiting; {unavailable} unavailable, {degraded} degraded."
        );
        let heads = ["NAME", "VERSION", "AVAILABLE", "PROGRESSING", "DEGRADED", "SINCE", "MESSAGE"];
        self.line("Operators: ", &sum).some_rows(&heads, shown.iter().map(row).collect())
    }

    fn machines(self, status: &Status) -> Self {
        let pool = |it: &PoolStatus| {
            let counts = [it.available, it.progressing, it.draining, it.degraded]
                .map(|count| count.to_string());
            let start = [it.name.clone(), format!("{}/{}", it.updated, it.total)];
            start
                .into_iter()
                .chain(counts)
                .chain([if it.paused { "True" } else { "False" }.into()])
                .collect()
        };
        let mut busy: Vec<_> = status
            .hosts
            .iter()
            .filter(|it| it.phase.is_under_way() || !it.conditions.is_empty())
            .collect();
        busy.sort_by_key(|it| std::cmp::Reverse(it.conditions.len()));
        let node = |it: &&NodeStatus| {
            let version = it.version.map(|it| it.to_string()).unwrap_or_default();
            vec![
                it.name.clone(),
                it.pool.clone(),
                version,
                it.phase.word().into(),
                text::shorten(&it.conditions.join("; "), 60),
            ]
        };
        let heads =
            ["POOL", "UPDATED", "AVAILABLE", "PROGRESSING", "DRAINING", "DEGRADED", "PAUSED"];
        self.some_rows(&heads, status.pools.iter().map(pool).collect()).some_rows(
            &["NODE", "POOL", "VERSION", "PHASE", "STATE"],
            busy.iter().map(node).collect(),
        )
    }

    fn causes(mut self, findings: &[Finding]) -> Self {
        let roots: Vec<_> = findings
            .iter()
            .filter(|it| it.caused_by.is_none() && it.severity < Severity::Info)
            .collect();
        if roots.is_empty() {
            return self;
        }
        self = self.gap();
        // Like faults of many nodes are one line.
        let mut told = BTreeSet::new();
        for root in roots.iter().filter(|it| told.insert(&it.id)) {
            let alike = roots
                .iter()
                .filter(|it| it.id == root.id && it.subject != root.subject)
                .map(|it| &it.subject);
            let effects = findings
                .iter()
                .filter(|it| it.caused_by.as_ref().is_some_and(|cause| cause.id == root.id));
            let effects: BTreeSet<_> =
                effects.map(|it| &it.subject).filter(|&it| *it != root.subject).collect();
            let message = text::shorten(&root.message, 200);
            self = self.line("- ", &format!("[{}] {}: {message}", root.id, root.subject));
            for (label, names) in
                [("  likewise: ", text::list(alike)), ("  affects: ", text::list(effects))]
            {
                if !names.is_empty() {
                    self = self.line(label, &names);
                }
            }
        }
        self.line("", "`funicular check` has the remedies.")
    }

    fn some_rows(self, heads: &[&str], rows: Vec<Vec<String>>) -> Self {
        match rows.len() {
            0 => self,
            1..=MOST_ROWS => self.gap().table(heads, rows.into_iter()),
            all => self
                .gap()
                .table(heads, rows.into_iter().take(MOST_ROWS))
                .line("", &format!("and {} more", all - MOST_ROWS)),
        }
    }

    /// The updates that the cluster lists, newest first.
    pub fn updates(mut self, updates: &[Update]) -> Self {
        let name = |it: &Update| match it.reasons.first() {
            Some(reason) => format!("{} ({reason})", it.version),
            None => it.version.to_string(),
        };
        for (label, is_recommended) in
            [("Recommended updates: ", true), ("Not recommended: ", false)]
        {
            let names = text::list(
                updates
                    .iter()
                    .filter(|it| (it.recommended == Some(true)) == is_recommended)
                    .map(name),
            );
            if !names.is_empty() {
                self = self.line(label, &names).gap();
            }
        }
        self
    }
}
