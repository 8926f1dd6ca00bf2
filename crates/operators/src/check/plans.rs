//! InstallPlans that have failed, are gone, or wait.

use funicular_core::{Finding, Rule, Severity, text};

use super::diagnosis::{Diagnosis, Patient};
use super::{REPAIR, moves};
use crate::repair::Repair;
use crate::state::Subscription;

const FAILED: Rule = Rule::blocker(
    "install-plan-failed",
    "OLM gave an InstallPlan up, and never tries it again. It makes the new CSV before it checks the \
     CRDs, so the old one is left Replacing and the new one Pending. Keep the plan: deleting it does \
     nothing, and loses the simplest repair.",
);
const MISSING: Rule = Rule::blocker(
    "install-plan-missing",
    "The InstallPlan of an unfinished installation or upgrade was deleted, and OLM makes no other.",
)
.passing();
const SUCCESSOR_DELETED: Rule = Rule::blocker(
    "csv-successor-deleted",
    "The CSV that a Subscription says is installed was deleted half-way through an upgrade. The old \
     one still runs, and stays Replacing for ever.",
)
.passing();
const APPROVAL_PENDING: Rule = Rule::new(
    Severity::Warning,
    "approval-pending",
    "An InstallPlan waits for approval. It covers a whole namespace, so one Manual Subscription holds \
     the Automatic ones too, and approving it upgrades all that it lists.",
);

pub const RULES: &[Rule] = &[FAILED, MISSING, SUCCESSOR_DELETED, APPROVAL_PENDING];

/// OLM's words for a CRD that it would not replace. Only after these is resuming known to work.
const CRD_FAILURES: [&str; 3] =
    ["risk of data loss", "validating existing CRs", "conversion webhook"];
const RESUBSCRIBE: &str = "delete the Subscription and its CSVs, and subscribe again with startingCSV. The operator stops meanwhile; its resources stay.";

/// Whether its last CSV is there and works, so that a complaint about a plan is of the past.
fn has_settled(patient: Patient, subscription: &Subscription) -> bool {
    subscription
        .current
        .as_ref()
        .and_then(|it| patient.state.csv(patient.namespace, it))
        .is_some_and(crate::state::Csv::has_succeeded)
}

pub fn failed(patient: Patient) -> Vec<Diagnosis> {
    let Some(subscription) = patient.subscription().filter(|it| !has_settled(patient, it)) else {
        return Vec::new();
    };
    let plan = patient.state.plan_of(subscription);
    let why = match (plan, subscription.condition("InstallPlanFailed")) {
        (Some(plan), _) if plan.has_failed() => &plan.message,
        (None, Some(condition))
            if !patient.state.is_live && subscription.condition("InstallPlanMissing").is_none() =>
        {
            condition.why()
        }
        _ => return Vec::new(),
    };
    let evidence = |bundle: &String| patient.snapshot.evidence(patient.site, bundle);
    let subject = &patient.site.subject(patient.package);
    let mut causes = Vec::new();
    for change in subscription.current.iter().filter_map(evidence).flat_map(|it| &it.crds) {
        for finding in moves::refused_by_olm(subject, change) {
            let repair = (finding.id == moves::NEEDS_MIGRATION.id)
                .then(|| Repair::MigrateStorage { crd: change.name() });
            let remedy = if repair.is_some() { REPAIR.into() } else { finding.remedy.clone() };
            causes.push(
                patient.shows(Finding { waivable: false, remedy, ..finding }).mended_by(repair),
            );
        }
    }
    let is_clear = |bundle: &String| {
        evidence(bundle).is_some_and(|it| {
            it.crds.iter().all(|change| moves::refused_by_olm(subject, change).is_empty())
        })
    };
    let can_resume = CRD_FAILURES.iter().any(|it| why.contains(it));
    let repair = plan
        .filter(|it| can_resume && it.bundles.iter().all(is_clear))
        .map(|it| Repair::ResumePlan { plan: it.meta.clone() });
    let remedy = match (&repair, can_resume) {
        (Some(_), _) => format!("Its cause is gone. {REPAIR}"),
        (None, true) => {
            "Mend the cause, keep the plan, and run `funicular operators repair`.".into()
        }
        (None, false) => format!("Mend the cause. Then {RESUBSCRIBE}"),
    };
    let message = format!(
        "InstallPlan {} has failed: {why}",
        subscription.plan.as_deref().unwrap_or_default()
    );
    let mut failed = patient.has(&FAILED, message, remedy).mended_by(repair);
    failed.finding.caused_by = causes.first().map(|it| it.finding.key());
    causes.into_iter().chain([failed]).collect()
}

pub fn lost(patient: Patient) -> Vec<Diagnosis> {
    let Patient { state, namespace, .. } = patient;
    let Some(subscription) = patient.subscription().filter(|it| !has_settled(patient, it)) else {
        return Vec::new();
    };
    let rewind = |to: &crate::state::Csv, pending| Repair::Rewind {
        subscription: subscription.meta.clone(),
        to: to.meta.name.clone(),
        pending,
    };
    let installed = subscription.installed.as_ref();
    let csv = installed.and_then(|it| state.csv(namespace, it));
    if let (Some(gone), None, Some(old)) =
        (installed, csv, patient.csvs().find(|it| it.is_leaving()))
        && state.open_plan(namespace).is_none()
        && patient.csvs().count() == 1
    {
        let message = format!(
            "its Subscription names {gone}, which was deleted; {} still runs, and waits to be replaced",
            old.meta.name
        );
        return vec![
            patient.has(&SUCCESSOR_DELETED, message, REPAIR).mended_by(Some(rewind(old, None))),
        ];
    }
    let Some(plan) = subscription.plan.as_ref().filter(|_| state.plan_of(subscription).is_none())
    else {
        return Vec::new();
    };
    // OLM makes a new plan for an upgrade that had not begun, and a CSV that has got further has other troubles.
    let lacks_its_parts =
        csv.is_none_or(|it| it.phase == "Pending" && it.reason == "RequirementsNotMet");
    if !lacks_its_parts || subscription.condition("InstallPlanMissing").is_none() {
        return Vec::new();
    }
    let never_ran = csv.filter(|it| {
        state.deployments_of(namespace, &it.meta.name).next().is_none() && state.unseen.is_empty()
    });
    let repair =
        never_ran.and_then(|new| Some(rewind(state.predecessor(new)?, Some(new.meta.clone()))));
    let waiting = csv.map(|it| format!(", so {} stays Pending", it.meta.name)).unwrap_or_default();
    let remedy = if repair.is_some() {
        REPAIR.into()
    } else {
        format!("If the operator does not work, {RESUBSCRIBE}")
    };
    vec![
        patient
            .has(&MISSING, format!("InstallPlan {plan} is gone{waiting}"), remedy)
            .mended_by(repair),
    ]
}

pub fn waiting(patient: Patient) -> Option<Diagnosis> {
    let subscription = patient.subscription()?;
    let bundles = match patient.state.plan_of(subscription) {
        Some(plan) if plan.phase == "RequiresApproval" && !plan.is_approved => plan.bundles.clone(),
        Some(_) => return None,
        None => subscription
            .condition("InstallPlanPending")
            .filter(|it| it.reason == "RequiresApproval")
            .and(subscription.current.clone())
            .map(|it| vec![it])?,
    };
    let all = if bundles.len() > 1 { "all of " } else { "" };
    let though =
        if subscription.is_automatic { ", though this Subscription is Automatic" } else { "" };
    let message = format!(
        "InstallPlan {} waits for approval{though}, and would install {all}{}",
        subscription.plan.as_ref()?,
        bundles.join(", ")
    );
    Some(patient.has(
        &APPROVAL_PENDING,
        message,
        format!(
            "`funicular operators upgrade {}` checks all of it first.",
            text::shell_word(patient.package)
        ),
    ))
}

pub fn is_approval(finding: &Finding) -> bool {
    finding.id == APPROVAL_PENDING.id
}
