//! One cause for each stuck operator, and which of them follow from another's.

use funicular_core::{Finding, Problem, Rule, Severity, text};

use super::{conflicts, health, plans, resolution};
use crate::Snapshot;
use crate::repair::Repair;
use crate::site::Site;
use crate::state::{Csv, State};

pub struct Diagnosis {
    pub finding: Finding,
    pub site: Site,
    pub package: String,
    pub repair: Option<Repair>,
}

/// One operator, to be diagnosed.
#[derive(Clone, Copy)]
pub struct Patient<'a> {
    pub snapshot: &'a Snapshot,
    pub state: &'a State,
    pub site: &'a Site,
    /// Where it runs.
    pub namespace: &'a str,
    pub package: &'a str,
}

impl Diagnosis {
    pub fn mended_by(self, repair: Option<Repair>) -> Self {
        Self { repair, ..self }
    }

    pub fn is_grave(&self) -> bool {
        self.finding.severity == Severity::Blocker
    }
}

impl<'a> Patient<'a> {
    pub fn has(self, rule: &Rule, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Diagnosis {
        self.shows(rule.found(Problem::new(&self.site.subject(self.package), message, remedy)))
    }

    pub fn shows(self, finding: Finding) -> Diagnosis {
        Diagnosis {
            finding,
            site: self.site.clone(),
            package: self.package.to_owned(),
            repair: None,
        }
    }

    pub fn csvs(self) -> impl Iterator<Item = &'a Csv> {
        self.state.csvs_in(self.namespace).filter(move |it| it.bundle.package == self.package)
    }

    pub fn subscription(self) -> Option<&'a crate::state::Subscription> {
        self.state.subscriptions_in(self.namespace).find(|it| it.package == self.package)
    }
}

pub fn diagnose(snapshot: &Snapshot) -> Vec<Diagnosis> {
    let (state, mut all) = (&snapshot.state, Vec::new());
    for site in &Site::all(state) {
        let mut packages: Vec<&String> = match site {
            Site::Namespace(it) => state
                .subscriptions_in(it)
                .map(|it| &it.package)
                .chain(state.csvs_in(it).map(|it| &it.bundle.package))
                .collect(),
            Site::Extension(name) => state
                .extensions
                .iter()
                .filter(|it| it.meta.name == *name)
                .map(|it| &it.package)
                .collect(),
            Site::Cluster => state.records.iter().map(|it| &it.package).collect(),
        };
        packages.sort();
        packages.dedup();
        let mut found = Vec::new();
        for package in packages {
            let namespace = &site.namespace_of(state, &snapshot.wish, package);
            let patient = Patient { snapshot, state, site, namespace, package };
            found.extend(match site {
                Site::Namespace(_) => under_olm(patient),
                Site::Extension(name) => health::of_extension(patient, name),
                Site::Cluster => health::of_record(patient),
            });
            found.extend(health::dead_conversions(patient));
        }
        trace(snapshot, site, &mut found);
        all.append(&mut found);
    }
    all
}

/// Every one of these leaves the signs of those after it, so the first that applies is the cause.
fn under_olm(patient: Patient) -> Vec<Diagnosis> {
    let causes: [fn(Patient) -> Vec<Diagnosis>; 7] = [
        conflicts::of_groups,
        conflicts::of_owners,
        plans::failed,
        plans::lost,
        resolution::unlinked,
        health::of_csvs,
        resolution::failed,
    ];
    let mut found = Vec::new();
    for cause in causes {
        found.extend(cause(patient));
        if found.iter().any(Diagnosis::is_grave) {
            break;
        }
    }
    found.extend(plans::waiting(patient));
    found.extend(health::of_subscription(patient));
    found
}

/// Names who depends on each operator that is stuck, and puts what follows from it beneath it.
fn trace(snapshot: &Snapshot, site: &Site, found: &mut [Diagnosis]) {
    let members = site.members(&snapshot.state, &[]);
    let dependents = |package: &String| {
        let mut all = vec![package.clone()];
        let depends = |all: &[String], it: &funicular_catalog::Choice| {
            all.iter()
                .filter_map(|it| members.get(it))
                .any(|other| it.bundle.depends_on(&other.bundle))
        };
        while let Some((more, _)) =
            members.iter().find(|(name, it)| !all.contains(name) && depends(&all, it))
        {
            all.push(more.clone());
        }
        all.split_off(1)
    };
    let mut roots: Vec<_> = (0..found.len()).filter(|&it| found[it].is_grave()).collect();
    roots.sort_by_key(|&it| {
        (
            resolution::is_shared(&found[it].finding),
            std::cmp::Reverse(dependents(&found[it].package).len()),
        )
    });
    for root in roots {
        if found[root].finding.caused_by.is_some() {
            continue;
        }
        let (cause, package) = (found[root].finding.key(), found[root].package.clone());
        let dependents = dependents(&package);
        for other in found.iter_mut().filter(|it| {
            it.package != package && it.finding.caused_by.is_none() && it.repair.is_none()
        }) {
            let follows = dependents.contains(&other.package) && health::is_symptom(&other.finding);
            if follows || resolution::is_shared(&other.finding) {
                other.finding.caused_by = Some(cause.clone());
            }
        }
        if !dependents.is_empty() {
            let verb = if dependents.len() == 1 { "depends" } else { "depend" };
            found[root].finding.detail.push(text::scrub(&format!(
                "{} {verb} on {package}, and cannot be upgraded until it works",
                text::list(dependents)
            )));
        }
    }
}
