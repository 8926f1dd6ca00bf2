//! Two owners of one API, and OperatorGroups that do not suit.

use std::iter::successors;

use funicular_core::{Rule, text};

use super::diagnosis::{Diagnosis, Patient};
use super::{REPAIR, kubectl};
use crate::repair::Repair;
use crate::state::Csv;

const LEFTOVER_COPY: Rule = Rule::blocker(
    "csv-leftover-copy",
    "OLM copies a CSV into each namespace that its operator watches. This copy outlived its original \
     and still claims a CRD, so the real operator takes turns between Failed and Pending. Deleting \
     the copy alone frees it.",
);
const REPLACES_LOST: Rule = Rule::blocker(
    "csv-replaces-lost",
    "Two versions of one operator claim the same CRD, because the newer CSV no longer says that it \
     replaces the older. Restoring spec.replaces lets the upgrade finish, and keeps the Deployment.",
);
const OWNER_CONFLICT: Rule = Rule::blocker(
    "csv-owner-conflict",
    "Two CSVs in one namespace own the same CRD, and neither is provably a leftover or the other's \
     predecessor. Only you can say which is to stay. Deleting a CSV removes its Deployments, and \
     leaves its CRDs and their resources.",
);
const GROUP_UNFIT: Rule = Rule::blocker(
    "operator-group-unfit",
    "A namespace with operators needs exactly one OperatorGroup, whose targets their install modes \
     support and no other group with the same API shares.",
)
.passing();

pub const RULES: &[Rule] = &[LEFTOVER_COPY, REPLACES_LOST, OWNER_CONFLICT, GROUP_UNFIT];

const GROUP_REASONS: [&str; 5] = [
    "NoOperatorGroup",
    "TooManyOperatorGroups",
    "UnsupportedOperatorGroup",
    "NoTargetNamespaces",
    "InterOperatorGroupOwnerConflict",
];

pub fn of_groups(patient: Patient) -> Vec<Diagnosis> {
    let Patient { state, namespace, .. } = patient;
    let groups: Vec<_> = state
        .groups
        .iter()
        .filter(|it| it.meta.namespace == namespace)
        .map(|it| &it.meta.name)
        .collect();
    let refused = patient.csvs().find(|it| GROUP_REASONS.contains(&&*it.reason));
    let message = match (refused, groups.len()) {
        (_, 2..) => format!(
            "its namespace has {}: {}",
            text::count(groups.len(), "OperatorGroup"),
            text::list(groups)
        ),
        (Some(csv), _) => {
            format!("{} is {} ({}): {}", csv.meta.name, csv.phase, csv.reason, csv.message)
        }
        (None, 0) if state.is_live && state.unseen.is_empty() => {
            "its namespace has no OperatorGroup".into()
        }
        _ => return Vec::new(),
    };
    vec![patient.has(&GROUP_UNFIT, message, "Leave the namespace one OperatorGroup that suits this operator, and overlaps no other of the same API.")]
}

pub fn of_owners(patient: Patient) -> Vec<Diagnosis> {
    let Patient { state, namespace, .. } = patient;
    let line = |csv| successors(Some(csv), |&it| state.predecessor(it)).take(state.csvs.len());
    let mut found = Vec::new();
    for csv in patient.csvs().filter(|it| it.has_owner_conflict) {
        let descends = |later, earlier: &Csv| line(later).any(|it: &Csv| it.meta == earlier.meta);
        for rival in state.csvs.iter().filter(|&it| {
            it.meta.namespace == namespace && !descends(csv, it) && !descends(it, csv)
        }) {
            found.extend(
                csv.crds
                    .iter()
                    .find(|it| rival.crds.contains(it))
                    .map(|crd| judge(patient, csv, rival, crd)),
            );
        }
    }
    found
}

fn judge(patient: Patient, csv: &Csv, rival: &Csv, crd: &str) -> Diagnosis {
    let Patient { state, namespace, .. } = patient;
    let (name, other) = (&csv.meta.name, &rival.meta.name);
    let clash = format!("{name} cannot start, because {other} also owns the CRD {crd}");
    let has_original =
        rival.home.iter().chain(&rival.copied_from).any(|home| state.csv(home, other).is_some());
    let is_in_use = state.deployments_of(namespace, other).next().is_some()
        || state.subscription_of(rival).is_some();
    if rival.is_copy && !has_original && !is_in_use && state.unseen.is_empty() {
        let message =
            format!("{clash}. That is a leftover copy: its original is gone, and it runs nothing");
        return patient
            .has(&LEFTOVER_COPY, message, REPAIR)
            .mended_by(Some(Repair::DeleteCopy { copy: rival.meta.clone() }));
    }
    let is_older_self = !rival.is_copy
        && rival.bundle.package == csv.bundle.package
        && rival.bundle.version < csv.bundle.version;
    if is_older_self && state.predecessor(csv).is_none() {
        let message = format!(
            "{clash}. It is the older version, and the link `replaces` between them is lost"
        );
        let repair = has_edge(patient, rival, csv)
            .then(|| Repair::Relink { csv: csv.meta.clone(), replaces: other.clone() });
        let remedy = if repair.is_some() {
            REPAIR
        } else {
            "Nothing at hand shows that the one may follow the other. Name a catalog that does with --catalog."
        };
        return patient.has(&REPLACES_LOST, message, remedy).mended_by(repair);
    }
    let whose = rival
        .home
        .as_ref()
        .filter(|_| rival.is_copy)
        .map(|home| format!(", as a copy from {home}"))
        .unwrap_or_default();
    patient.has(
        &OWNER_CONFLICT,
        format!("{clash}{whose}"),
        format!("Uninstall one of the two; see {}.", kubectl("describe csv", &rival.meta)),
    )
}

/// By OLM's own plan for it, or by a catalog.
fn has_edge(patient: Patient, old: &Csv, new: &Csv) -> bool {
    let mut plans = patient.state.plans.iter().filter(|it| it.meta.namespace == patient.namespace);
    let packages =
        patient.snapshot.catalogs.iter().filter_map(|it| it.packages.get(patient.package));
    let mut entries =
        packages.flat_map(|it| it.channels.values()).flat_map(funicular_catalog::Channel::entries);
    plans.any(|it| it.replaces.get(&new.meta.name) == Some(&old.meta.name))
        || entries.any(|it| it.name == new.meta.name && it.succeeds(&old.bundle))
}
