//! Subscriptions that OLM cannot resolve, or whose bundles it cannot get.

use funicular_core::{Finding, Rule, Severity, text};

use super::diagnosis::{Diagnosis, Patient};
use super::{REPAIR, kubectl};
use crate::repair::Repair;
use crate::state::{Condition, Subscription, UnpackJob};

const LINK_LOST: Rule = Rule::blocker(
    "subscription-link-lost",
    "A Subscription and its operator's CSV both exist, but the one does not name the other, as after \
     the Subscription was made anew. OLM then takes the running operator for a rival, and resolves \
     nothing in the namespace.",
)
.passing();
const FAILED: Rule = Rule::blocker(
    "resolution-failed",
    "No set of bundles meets this Subscription's needs. OLM resolves a namespace as a whole, so \
     nothing else in it is upgraded either.",
)
.passing();
const HELD_UP: Rule = Rule::blocker(
    "resolution-held-up",
    "Nothing is wrong with this operator, but another in its namespace keeps OLM from resolving any.",
)
.passing();
const STALE: Rule = Rule::new(
    Severity::Warning,
    "resolution-failed-stale",
    "A Subscription still complains of a CSV or a failed Job that is gone. Any change to the \
     Subscription has OLM look again.",
);
pub const STRANDED: Rule = Rule::blocker(
    "operator-stranded",
    "The catalog lacks this operator's package or channel, or nothing in the channel follows the \
     installed version. Only the first two stop OLM; it passes over the last in silence.",
);
pub const CATALOG_UNHEALTHY: Rule = Rule::blocker(
    "catalog-unhealthy",
    "OLM cannot read a catalog. Under OLM v0, one such catalog stops every Subscription in each \
     namespace that sees it.",
)
.passing();
const UNPACK_FAILED: Rule = Rule::blocker(
    "bundle-unpack-failed",
    "The Job that fetches a bundle's image failed. Older OLMs never try again while it exists.",
);

pub const RULES: &[Rule] =
    &[LINK_LOST, FAILED, HELD_UP, STALE, STRANDED, CATALOG_UNHEALTHY, UNPACK_FAILED];

const UNREFERENCED: &str = " exists and is not referenced by a subscription";

/// Whether OLM says it of every Subscription in the namespace, whichever is the cause.
pub fn is_shared(finding: &Finding) -> bool {
    finding.id == HELD_UP.id
}

pub fn unlinked(patient: Patient) -> Vec<Diagnosis> {
    let Some(subscription) =
        patient.subscription().filter(|it| it.installed.is_none() && it.current.is_none())
    else {
        return Vec::new();
    };
    let [csv] = patient.csvs().collect::<Vec<_>>()[..] else { return Vec::new() };
    let message = format!(
        "Subscription {} and CSV {} both exist, but the link between them is lost",
        subscription.meta.name, csv.meta.name
    );
    let repair =
        Repair::Adopt { subscription: subscription.meta.clone(), csv: csv.meta.name.clone() };
    let remedy =
        "`funicular operators repair` has the Subscription adopt it, with the operator running on.";
    vec![patient.has(&LINK_LOST, message, remedy).mended_by(Some(repair))]
}

pub fn failed(patient: Patient) -> Vec<Diagnosis> {
    let Some(subscription) = patient.subscription() else { return Vec::new() };
    let unresolved = subscription.condition("ResolutionFailed");
    let found = [
        unreadable(patient, subscription, unresolved),
        unpacking(patient, subscription),
        unresolved.and_then(|it| unsatisfiable(patient, subscription, it)),
    ];
    // Any of OLM's complaints may have outlived its cause, and a failed Job has not.
    let rank = |it: &Diagnosis| {
        (!matches!(it.repair, Some(Repair::DeleteUnpackJob { .. })), it.finding.id == STALE.id)
    };
    Vec::from_iter(found.into_iter().flatten().min_by_key(rank))
}

fn unreadable(
    patient: Patient,
    subscription: &Subscription,
    unresolved: Option<&Condition>,
) -> Option<Diagnosis> {
    let is_down = |it: &&crate::state::CatalogSource| {
        it.state.as_deref() == Some("TRANSIENT_FAILURE")
            && patient.site.sees(patient.state, &it.full_name())
    };
    let message = match (
        unresolved.filter(|it| it.reason == "ErrorPreventedResolution"),
        patient.state.sources.iter().find(is_down),
    ) {
        (Some(error), _) => format!("OLM cannot use its catalogs: {}", error.why()),
        (None, Some(down)) => format!("OLM cannot connect to the catalog {}", down.full_name()),
        (None, None) => subscription.condition("CatalogSourcesUnhealthy")?.why().to_owned(),
    };
    Some(patient.has(&CATALOG_UNHEALTHY, message, "Mend or delete that CatalogSource. `funicular operators catalog` finds faults in a catalog's channels."))
}

/// OLM says it of the whole namespace, and withdraws it only when a whole resolution succeeds.
fn unpacking(
    patient @ Patient { state, .. }: Patient,
    subscription: &Subscription,
) -> Option<Diagnosis> {
    let condition = subscription.condition("BundleUnpackFailed")?;
    let job = failed_job(patient, subscription);
    let image = job.map(|it| format!(" {}", it.image)).unwrap_or_default();
    let message =
        format!("OLM could not unpack the bundle{image}: {}", text::shorten(condition.why(), 300));
    let found = patient.has(
        &UNPACK_FAILED,
        &message,
        "Let the nodes pull that image. Then `funicular operators repair` has OLM try again.",
    );
    let has_no_failed_job =
        state.is_live && state.unseen.is_empty() && state.unpacks.iter().all(|it| !it.has_failed);
    Some(if !has_no_failed_job || condition.reason != "BundleUnpackFailed" {
        found.mended_by(job.map(|it| Repair::DeleteUnpackJob { job: it.meta.clone() }))
    } else if !state.unpacks.is_empty() {
        let again = patient.has(
            &UNPACK_FAILED,
            message,
            "OLM is trying again. Let the nodes pull the image, and wait.",
        );
        patient.shows(Finding { passing: true, ..again.finding })
    } else if subscription.condition("BundleUnpacking").is_some() {
        // A failure withdraws this, so another try has begun since, and has not failed.
        patient.has(
            &STALE,
            "its Subscription still complains of an unpacking that has since succeeded",
            "That does no harm, and goes with OLM's next resolution that succeeds.",
        )
    } else {
        found.mended_by(Some(Repair::Nudge { subscription: subscription.meta.clone() }))
    })
}

/// OLM does not say which it is, and all namespaces' Jobs run beside the catalog.
fn failed_job<'a>(patient: Patient<'a>, subscription: &Subscription) -> Option<&'a UnpackJob> {
    let Patient { state, namespace, snapshot, .. } = patient;
    let beside = subscription.catalog.split('/').next();
    let jobs: Vec<_> = state
        .unpacks
        .iter()
        .filter(|it| it.has_failed && beside == Some(&it.meta.namespace))
        .collect();
    let is_of_its_package = |job: &&UnpackJob| {
        let packages = snapshot.catalogs.iter().filter_map(|it| it.packages.get(patient.package));
        packages.flat_map(|it| it.bundles.values()).any(|it| it.image.as_ref() == Some(&job.image))
    };
    let others_fail = state
        .subscriptions
        .iter()
        .any(|it| it.meta.namespace != namespace && it.condition("BundleUnpackFailed").is_some());
    match jobs[..] {
        [only] if !others_fail => Some(only),
        _ => jobs.into_iter().find(is_of_its_package),
    }
}

fn unsatisfiable(
    patient: Patient,
    subscription: &Subscription,
    condition: &Condition,
) -> Option<Diagnosis> {
    let Patient { state, namespace, .. } = patient;
    let clauses: Vec<_> =
        condition.why().trim_start_matches("constraints not satisfiable: ").split(", ").collect();
    let unreferenced = clauses
        .iter()
        .find_map(|it| it.strip_prefix("clusterserviceversion ")?.strip_suffix(UNREFERENCED));
    match unreferenced.map(|name| (name, state.csv(namespace, name))) {
        // OLM says this throughout every ordinary upgrade.
        Some((_, Some(old))) if old.is_leaving() => return None,
        Some((name, None)) if state.csvs_in(namespace).next().is_some() => {
            let message = format!("its Subscription still complains of {name}, which is gone");
            let nudge = Repair::Nudge { subscription: subscription.meta.clone() };
            return Some(patient.has(&STALE, message, REPAIR).mended_by(Some(nudge)));
        }
        _ => {}
    }
    let is_named =
        |it: &Subscription| clauses.contains(&&*format!("subscription {} exists", it.meta.name));
    // These only say that what was asked for was asked for.
    let is_telling = |it: &&str| {
        !(it.starts_with("subscription ") && (it.ends_with(" exists") || it.contains(" requires ")))
    };
    let why = text::shorten(
        &clauses.iter().copied().filter(is_telling).collect::<Vec<_>>().join("; "),
        600,
    );
    let others: Vec<_> =
        state.subscriptions_in(namespace).filter(|it| is_named(it)).map(|it| &it.package).collect();
    Some(if !is_named(subscription) && !others.is_empty() {
        patient.has(
            &HELD_UP,
            format!("it is not upgraded while {} cannot be resolved", text::list(others)),
            "Mend that.",
        )
    } else if why.contains("no operators found") {
        let remedy = format!(
            "Name a catalog and a channel that have it, with {}.",
            kubectl("edit subscription.operators.coreos.com", &subscription.meta)
        );
        patient.has(&STRANDED, why, remedy)
    } else {
        let why = why
            .replace("an operator with package: ", "")
            .replace(" and with version in range:", "");
        patient.has(
            &FAILED,
            format!("OLM cannot resolve it: {why}"),
            "Add a catalog that has what is needed, or delete this Subscription.",
        )
    })
}
