//! Whether an operator runs, judged from its CSV and its Deployments, never from its Subscription.

use funicular_core::{Finding, Rule, Severity, text};

use super::diagnosis::{Diagnosis, Patient};
use super::moves::{self, DEAD_WEBHOOK};
use super::resolution::CATALOG_UNHEALTHY;
use super::{REPAIR, kubectl, plans};
use crate::kinds;
use crate::repair::Repair;
use crate::state::Csv;

const CONDITION_HOLDS: Rule = Rule::blocker(
    "operator-condition-holds",
    "The old version's OperatorCondition says Upgradeable=False, so OLM keeps the new one Pending. \
     That is the operator's own judgement, and funicular never overrides it. Taking the condition \
     away does not help: it must turn True.",
)
.passing();
const REQUIREMENT_UNMET: Rule = Rule::blocker(
    "csv-requirement-unmet",
    "A CSV is Pending for something that the cluster lacks, and goes on by itself once that is there. \
     Delete neither it nor its predecessor: the one strands the other, and the other stops the operator.",
)
.passing();
const SELECTOR_CHANGED: Rule = Rule::blocker(
    "deployment-selector-changed",
    "The new version's Deployment has another selector, which Kubernetes does not let change. Once \
     the old Deployment is deleted, OLM makes the new one.",
);
const UNHEALTHY: Rule = Rule::blocker(
    "operator-unhealthy",
    "An operator's CSV has failed, or its pods are not available. Accept this if a new version is the cure.",
)
.waivable()
.passing();
const ARRIVING: Rule =
    Rule::new(Severity::Warning, "operator-arriving", "OLM is installing this version now.");
const EXTENSION_STUCK: Rule = Rule::blocker(
    "extension-stuck",
    "OLM v1 keeps failing to resolve or install a ClusterExtension.",
)
.passing();
const UNFINISHED: Rule = Rule::new(
    Severity::Warning,
    "operator-run-unfinished",
    "A run of funicular is working on this operator, or was cut short. It may hold a Subscription as \
     Manual, pin a ClusterExtension, or have applied part of a version.",
);
pub const NEED_UNMET: Rule = Rule::blocker(
    "operator-need-unmet",
    "An operator that funicular installed runs beside versions that do not meet its needs. Operators \
     that belong together move one after another, so a run that stops between two leaves this.",
)
.waivable();
pub const DEPRECATED: Rule = Rule::new(
    Severity::Warning,
    "operator-deprecated",
    "Its publisher has deprecated this package, channel or version.",
);

pub const RULES: &[Rule] = &[
    CONDITION_HOLDS,
    REQUIREMENT_UNMET,
    SELECTOR_CHANGED,
    UNHEALTHY,
    ARRIVING,
    EXTENSION_STUCK,
    UNFINISHED,
    NEED_UNMET,
    DEPRECATED,
];

/// Whether a dependency's trouble can bring it about.
pub fn is_symptom(finding: &Finding) -> bool {
    [REQUIREMENT_UNMET.id, UNHEALTHY.id, ARRIVING.id].contains(&&*finding.id)
}

/// Whether the steps that follow an upgrade to its end wait it out, or see to it.
pub fn is_part_of_arriving(finding: &Finding) -> bool {
    is_symptom(finding)
        || [SELECTOR_CHANGED.id, CONDITION_HOLDS.id, DEAD_WEBHOOK.id].contains(&&*finding.id)
}

/// Whether it is what a run brings about, and so no news to one.
pub fn is_of_a_run(finding: &Finding) -> bool {
    [UNFINISHED.id, NEED_UNMET.id, ARRIVING.id].contains(&&*finding.id)
        || plans::is_approval(finding)
}

pub fn of_csvs(patient: Patient) -> Vec<Diagnosis> {
    let has_successor =
        |old: &Csv| patient.csvs().any(|it| it.replaces.as_ref() == Some(&old.meta.name));
    patient.csvs().filter(|it| !has_successor(it)).filter_map(|it| of_csv(patient, it)).collect()
}

fn of_csv(patient: Patient, csv: &Csv) -> Option<Diagnosis> {
    let (state, name) = (patient.state, &csv.meta.name);
    let is_planned = state
        .subscription_of(csv)
        .and_then(|it| state.plan_of(it))
        .filter(|it| it.is_approved && !it.is_over());
    Some(match (&*csv.phase, &*csv.reason, state.clashes_of(csv).first()) {
        ("Succeeded" | "Replacing" | "Deleting", ..) => return deployments(patient, name),
        (_, "OperatorConditionNotUpgradeable", _) => {
            let why = csv.message.rsplit("not upgradeable: ").next().unwrap_or_default();
            patient.has(
                &CONDITION_HOLDS,
                format!("{name} waits, because the running version says that it must: {why}"),
                "Wait, or do what it asks.",
            )
        }
        ("Pending", "RequirementsNotMet", _) if is_planned.is_none() => patient.has(
            &REQUIREMENT_UNMET,
            format!("{name} is Pending: {}", text::list(&csv.unmet)),
            "Provide that. OLM then goes on by itself.",
        ),
        (_, reason, Some(clash)) if !reason.starts_with("Requirements") => {
            let message = format!(
                "{name} cannot update Deployment {}, because its selector changes",
                clash.meta.name
            );
            patient
                .has(&SELECTOR_CHANGED, message, REPAIR)
                .mended_by(Some(Repair::DeleteDeployment { deployment: clash.meta.clone() }))
        }
        ("Failed", ..) | (_, "NeedsReinstall" | "ComponentUnhealthy", _) => patient.has(
            &UNHEALTHY,
            format!("{name} is {} ({}): {}", csv.phase, csv.reason, csv.message),
            format!("See {}.", kubectl("describe csv", &csv.meta)),
        ),
        _ => {
            let why = is_planned
                .map(|it| &it.message)
                .filter(|it| !it.is_empty())
                .unwrap_or(&csv.message);
            patient.has(
                &ARRIVING,
                format!(
                    "{name} is {}: {why}",
                    if csv.phase.is_empty() { "new" } else { &csv.phase }
                ),
                "Wait for it.",
            )
        }
    })
}

fn deployments(patient: Patient, owner: &str) -> Option<Diagnosis> {
    let mut own = patient.state.deployments_of(patient.namespace, owner);
    let (deployment, why) = own.find_map(|it| Some((&it.meta, it.unfinished.as_ref()?)))?;
    Some(patient.has(
        &UNHEALTHY,
        format!("Deployment {}: {why}", deployment.name),
        format!("See {}.", kubectl("describe deployment", deployment)),
    ))
}

pub fn of_subscription(patient: Patient) -> Vec<Diagnosis> {
    let Some(subscription) = patient.subscription() else { return Vec::new() };
    let held = subscription.hold.as_ref().map(|it| {
        patient.has(&UNFINISHED, "funicular holds its Subscription as Manual", it.by.remedy())
    });
    let deprecated = ["PackageDeprecated", "ChannelDeprecated", "BundleDeprecated"]
        .into_iter()
        .filter_map(|it| subscription.condition(it));
    held.into_iter()
        .chain(
            deprecated
                .map(|it| patient.has(&DEPRECATED, it.why(), "Follow its publisher's advice.")),
        )
        .collect()
}

pub fn of_extension(patient: Patient, name: &str) -> Vec<Diagnosis> {
    let Some(extension) = patient.state.extensions.iter().find(|it| it.meta.name == name) else {
        return Vec::new();
    };
    let down = patient
        .state
        .cluster_catalogs
        .iter()
        .filter(|it| patient.site.sees(patient.state, &it.name));
    let down = down.filter_map(|it| {
        Some(format!("ClusterCatalog {} is not served: {}", it.name, it.fault.as_ref()?))
    });
    let mut found: Vec<_> = down
        .map(|why| {
            patient.has(
                &CATALOG_UNHEALTHY,
                why,
                "Mend it, or set its availabilityMode to Unavailable.",
            )
        })
        .collect();
    let remedy = format!(
        "Mend what it names; see `kubectl describe clusterextension {}`.",
        text::shell_word(name)
    );
    let stuck = extension.trouble().map(|it| {
        patient.has(&EXTENSION_STUCK, format!("OLM is {}: {}", it.reason, it.why()), remedy)
    });
    found.extend(stuck.or_else(|| deployments(patient, name)));
    found.extend(extension.pin.as_ref().map(|it| {
        patient.has(&UNFINISHED, format!("funicular pins it to {}", it.ours), it.by.remedy())
    }));
    let deprecated = extension.conditions.iter().find(|it| it.kind == "Deprecated" && it.holds);
    found.extend(
        deprecated.map(|it| patient.has(&DEPRECATED, it.why(), "Follow its publisher's advice.")),
    );
    found
}

pub fn of_record(patient: Patient) -> Vec<Diagnosis> {
    let Some(record) = patient.state.record(patient.package) else { return Vec::new() };
    let remedy = "Run the same command again, or `funicular operators rollback`.";
    let pending = record.pending.as_ref().map(|it| {
        patient.has(
            &UNFINISHED,
            format!("the change to {} has not finished", it.choice.bundle),
            remedy,
        )
    });
    let mut expected = record.objects.iter().filter(|it| {
        it.kind == kinds::DEPLOYMENT.kind && pending.is_none() && patient.state.is_live
    });
    let gone = expected.find(|it| {
        patient.state.deployment(&it.namespace, &it.name).is_none()
            && patient.state.unseen.is_empty()
    });
    let gone = gone.map(|it| {
        patient.has(
            &UNHEALTHY,
            format!("{it} is gone"),
            "Find what deleted it. The next upgrade or rollback makes it anew.",
        )
    });
    [pending, gone, unmet_need(patient), deployments(patient, patient.package)]
        .into_iter()
        .flatten()
        .collect()
}

fn unmet_need(patient @ Patient { state, site, package, .. }: Patient) -> Option<Diagnosis> {
    let is_known =
        state.is_live && state.unseen.is_empty() && state.record(package)?.pending.is_none();
    let members = is_known.then(|| site.members(state, &[]))?;
    let bundle = &members.get(package)?.bundle;
    let need =
        bundle.needs.iter().find(|need| !members.values().any(|it| need.is_met_by(&it.bundle)))?;
    let message = format!("{bundle} needs {}, which is not what is installed", need.test);
    let remedy = format!(
        "Go on with `funicular operators upgrade {}`, or roll back what has moved.",
        text::shell_word(package)
    );
    Some(patient.has(&NEED_UNMET, message, remedy))
}

pub fn dead_conversions(patient: Patient) -> Vec<Diagnosis> {
    let recorded = patient
        .state
        .record(patient.package)
        .into_iter()
        .flat_map(|it| &it.objects)
        .map(|it| &it.name);
    let own: Vec<_> = patient.csvs().flat_map(|it| &it.crds).chain(recorded).collect();
    let dead = patient.state.dead_conversions.iter().filter(|(crd, _)| own.contains(&crd));
    dead.map(|(crd, service)| {
        patient.shows(moves::dead_webhook(&patient.site.subject(patient.package), crd, service))
    })
    .collect()
}
