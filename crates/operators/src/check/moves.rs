//! What one move would break, found before anything is written.

use funicular_catalog::route::Move;
use funicular_core::{Finding, Problem, Rule, Severity, text};
use funicular_oci::Presence;

use super::refusals;
use crate::Snapshot;
use crate::crd::{self, Change, WayBack};
use crate::observe::inspect::Evidence;
use crate::site::Site;
use crate::state::State;

const DROPS_STORED: Rule = Rule::blocker(
    "crd-drops-stored-version",
    "The new CRD lacks a version that resources are stored at, so they could no longer be read. They \
     must first be written anew under a release that serves both that version and one that stays.",
);
pub const NEEDS_MIGRATION: Rule = Rule::blocker(
    "crd-needs-migration",
    "The new CRD lacks a version that resources may still be stored at, and the present one stores \
     another. If this is accepted, funicular writes every resource anew, unchanged, and then takes \
     the old version out of the CRD's storedVersions.",
)
.waivable();
const CHANGES_SCOPE: Rule = Rule::blocker(
    "crd-changes-scope",
    "Kubernetes does not let a CRD change between Namespaced and Cluster.",
);
const UNSAFE_CHANGE: Rule = Rule::blocker(
    "crd-unsafe-change",
    "The new schema removes a field, narrows what is valid, or changes a default. The live resources \
     are judged by themselves; this is about the manifests and programs that write them. It is a \
     warning where no such resource exists, or the effect is not known. OLM v1 refuses it unless its \
     crdUpgradeSafety is None.",
)
.waivable();
const FAILS_SCHEMA: Rule = Rule::blocker(
    "resource-fails-schema",
    "Live resources are not valid under the new schema. OLM v0 fails half-way on this, so there it \
     cannot be accepted. Rules in CEL are not evaluated.",
)
.waivable();
const LOSES_FIELDS: Rule = Rule::blocker(
    "resource-loses-fields",
    "Live resources set fields that the new schema lacks. The API server hides them at once, and drops \
     them at the next write.",
)
.waivable();
const RESOURCES_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "resources-not-seen",
    "The resources of a CRD that is to change could not be listed, or not be judged.",
)
.waivable();
pub const DEAD_WEBHOOK: Rule = Rule::blocker(
    "conversion-webhook-dead",
    "A CRD's conversion webhook has no ready endpoint, or would be left without one. Its resources \
     then cannot be listed, which also stalls garbage collection and the deletion of namespaces. \
     Switching conversion off risks their data.",
)
.waivable()
.passing();
const BLOCKS_ROLLBACK: Rule = Rule::blocker(
    "crd-blocks-rollback",
    "The older CRD cannot be restored without loss, and the older operator cannot run with the newer one.",
);
const OWNED_ELSEWHERE: Rule = Rule::blocker(
    "object-owned-elsewhere",
    "An object of the bundle exists, and funicular did not make it for this operator. Accept this to \
     take it over. One that OLM, Helm or another operator manages cannot be taken.",
)
.waivable();
const UNUSABLE: Rule = Rule::blocker(
    "bundle-unusable",
    "The bundle cannot be installed here: it needs a newer Kubernetes, an API that is not served, or \
     another install mode. A monitor, an autoscaler or a console entry whose API is absent is only left out.",
);
const BUNDLE_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "bundle-not-seen",
    "A bundle's manifests could not be had, so nothing was checked against them. Under OLM v0 it is a \
     warning: they are checked once OLM has unpacked them, before the InstallPlan is approved.",
)
.waivable();
const IMAGE_MISSING: Rule = Rule::blocker(
    "operator-image-missing",
    "An image of the operator's pods is malformed, or its registry does not have it. Accept this if the \
     nodes pull from a mirror. It is a warning if the registry does not answer this machine.",
)
.waivable();

pub const RULES: &[Rule] = &[
    DROPS_STORED,
    NEEDS_MIGRATION,
    CHANGES_SCOPE,
    UNSAFE_CHANGE,
    FAILS_SCHEMA,
    LOSES_FIELDS,
    RESOURCES_NOT_SEEN,
    DEAD_WEBHOOK,
    BLOCKS_ROLLBACK,
    OWNED_ELSEWHERE,
    UNUSABLE,
    BUNDLE_NOT_SEEN,
    IMAGE_MISSING,
];

const MOST_LINES: usize = 200;

pub fn all(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for leg in &snapshot.work.legs {
        for step in leg.route.hops.iter().flatten() {
            findings.extend(
                snapshot
                    .evidence(&leg.site, &step.to.bundle.name)
                    .into_iter()
                    .flat_map(|it| of_move(snapshot, &snapshot.state, &leg.site, step, it)),
            );
        }
    }
    findings
}

/// To a version that was installed before, or that still is.
pub fn goes_back(site: &Site, step: &Move, snapshot: &Snapshot) -> bool {
    let kept = snapshot
        .state
        .record(&step.to.bundle.package)
        .into_iter()
        .flat_map(|it| it.current.iter().chain(&it.earlier));
    *site == Site::Cluster
        && kept.into_iter().any(|it| it.choice.bundle.name == step.to.bundle.name)
}

/// `state` is newer than the snapshot's when a hop is about to be taken.
pub fn of_move(
    snapshot: &Snapshot,
    state: &State,
    site: &Site,
    step: &Move,
    evidence: &Evidence,
) -> Vec<Finding> {
    let (bundle, mut findings) = (&step.to.bundle, Vec::new());
    let subject = &site.subject(&bundle.package);
    let problem = |message: String, remedy: &str| Problem::new(subject, message, remedy);
    if let Some(why) = &evidence.unseen {
        let found = BUNDLE_NOT_SEEN.found(problem(
            format!("the manifests of {bundle} could not be had: {why}"),
            "Let this machine fetch its image, or add its folder with --catalog.",
        ));
        findings.push(
            Finding { waivable: *site != Site::Cluster, ..found }
                .only_warning_unless(!matches!(site, Site::Namespace(_))),
        );
    }
    for change in &evidence.crds {
        findings.extend(if goes_back(site, step, snapshot) {
            of_going_back(subject, change)
        } else {
            of_change(snapshot, site, step, change)
        });
    }
    for why in
        evidence.unsupported.iter().map(|why| format!("it {why}")).chain(evidence.refusal.clone())
    {
        findings.push(UNUSABLE.found(problem(
            format!("{bundle} cannot be installed here: {why}"),
            "Name another version, or for a first install other namespaces with --watch.",
        )));
    }
    if let Some(contents) = &evidence.contents {
        findings.extend(refusals::of(state, site, subject, contents));
    }
    for it in &evidence.unserved {
        let message = format!(
            "{bundle} has the {it}, and the cluster does not serve {} for it",
            it.api_version
        );
        let remedy =
            if it.is_optional() { "Nothing: it is left out." } else { "Name another version." };
        findings
            .push(UNUSABLE.found(problem(message, remedy)).only_warning_unless(!it.is_optional()));
    }
    for (object, manager) in &evidence.foreign {
        let whose = manager
            .as_ref()
            .map_or_else(|| "exists already".to_owned(), |it| format!("belongs to {it}"));
        let found = OWNED_ELSEWHERE.found(problem(
            format!("{bundle} has the {object}, which {whose}"),
            "Uninstall what made it, or use another --namespace.",
        ));
        findings.push(Finding { waivable: manager.is_none(), ..found });
    }
    for crd in &evidence.orphaned {
        let message = format!("{bundle} lacks {crd} and its conversion webhook, and the CRD stays");
        findings.push(Finding {
            passing: false,
            ..DEAD_WEBHOOK.found(problem(
                message,
                "If you have no use for its resources, delete that CRD yourself.",
            ))
        });
    }
    findings.extend(evidence.images.iter().map(|(image, presence)| {
        match presence {
            Presence::Unknown(why) => IMAGE_MISSING
                .found(problem(
                    format!("an image of {bundle} could not be checked: {why}"),
                    "Make sure that the nodes can pull it.",
                ))
                .only_warning_unless(false),
            _ => IMAGE_MISSING.found(problem(
                format!("{bundle} runs the image {image:?}, which does not exist"),
                "Push it, or name another version.",
            )),
        }
    }));
    findings
}

fn lines<T: ToString>(items: impl Iterator<Item = T>) -> Vec<String> {
    let mut lines: Vec<_> = items.map(|it| it.to_string()).collect();
    let beyond = lines.len().saturating_sub(MOST_LINES);
    lines.truncate(MOST_LINES);
    lines.extend((beyond > 0).then(|| format!("and {beyond} more")));
    lines
}

pub fn dead_webhook(subject: &str, crd: &str, service: &str) -> Finding {
    DEAD_WEBHOOK.found(Problem::new(
        subject,
        format!("{crd} converts through Service {service}, which has no ready endpoint"),
        "Bring the pods behind that Service back.",
    ))
}

/// What makes OLM v0 fail a plan.
pub fn refused_by_olm(subject: &str, change: &Change) -> Vec<Finding> {
    of_stored(subject, change).into_iter().filter(Finding::stands_in_the_way).collect()
}

fn of_stored(subject: &str, change: &Change) -> Vec<Finding> {
    let (name, dropped, mut findings) = (change.name(), text::list(change.dropped()), Vec::new());
    let loss = format!("the new {name} lacks {dropped}, at which resources may be stored");
    if change.changes_scope() {
        findings.push(CHANGES_SCOPE.found(Problem::new(
            subject,
            format!("{name} would change its scope"),
            "Follow its publisher's guide, or stay.",
        )));
    } else if !dropped.is_empty() && change.can_migrate() {
        let remedy = format!(
            "Write each anew, so that it is stored at {}, and trim storedVersions.",
            crd::storage(&change.before)
        );
        findings.push(NEEDS_MIGRATION.found(Problem::new(subject, loss, remedy)));
    } else if !dropped.is_empty() {
        let remedy = format!(
            "Migrate first: reach a release that serves both {dropped} and {}, write every resource anew, and take {dropped} out of the CRD's storedVersions. Without such a release, stay.",
            crd::storage(&change.after)
        );
        findings.push(DROPS_STORED.found(Problem::new(subject, loss, remedy)));
    }
    let invalid = lines(change.misfits.iter().filter(|it| !it.is_loss));
    if !invalid.is_empty() {
        let problem = Problem::new(
            subject,
            format!("resources of {name} are not valid under its new schema"),
            "Have their owners correct these fields.",
        );
        // The webhook may well convert them to something valid.
        findings.push(
            FAILS_SCHEMA
                .found(problem.detail(&invalid))
                .only_warning_unless(!crd::has_webhook(&change.after)),
        );
    }
    if let Some(why) = &change.unread {
        findings.push(RESOURCES_NOT_SEEN.found(Problem::new(
            subject,
            format!("{name}: {why}"),
            "Grant the right to list them, or mend its webhook.",
        )));
    }
    findings
}

pub fn of_change(snapshot: &Snapshot, site: &Site, step: &Move, change: &Change) -> Vec<Finding> {
    let (name, package) = (change.name(), &step.to.bundle.package);
    let subject = &site.subject(package);
    let mut findings = of_stored(subject, change);
    for finding in findings.iter_mut().filter(|it| it.id == FAILS_SCHEMA.id) {
        finding.waivable = !matches!(site, Site::Namespace(_));
    }
    let is_unfinished = snapshot.state.record(package).is_some_and(|it| it.pending.is_some());
    findings.extend(
        change.dead_webhook.as_ref().map(|service| {
            dead_webhook(subject, &name, service).only_warning_unless(!is_unfinished)
        }),
    );
    let lost = lines(change.misfits.iter().filter(|it| it.is_loss));
    if !lost.is_empty() {
        let problem = Problem::new(
            subject,
            format!("resources of {name} set fields that {} drops", step.to.bundle),
            "Save them, and move the values to where the new version has them.",
        );
        findings.push(LOSES_FIELDS.found(problem.detail(&lost)));
    }
    let differences = change.differences();
    if !differences.is_empty() {
        let is_enforced = snapshot
            .state
            .extensions
            .iter()
            .any(|it| *site == Site::Extension(it.meta.name.clone()) && it.checks_crds);
        let remedy = if is_enforced {
            "OLM refuses this. Review it, then set spec.install.preflight.crdUpgradeSafety.enforcement to None."
        } else {
            "Review what writes these resources."
        };
        let message = format!(
            "{} changes the schema of {name}, which has {}",
            step.to.bundle,
            text::count(change.resources, "resource")
        );
        let found = Finding {
            waivable: !is_enforced,
            ..UNSAFE_CHANGE
                .found(Problem::new(subject, message, remedy).detail(&lines(differences.iter())))
        };
        findings.push(found.only_warning_unless(
            differences.iter().any(|it| it.is_unsafe) && (is_enforced || change.resources > 0),
        ));
    }
    findings
}

fn of_going_back(subject: &str, change: &Change) -> Vec<Finding> {
    let WayBack::None(why) = change.way_back() else { return Vec::new() };
    vec![BLOCKS_ROLLBACK.found(Problem::new(
        subject,
        format!("{}: {why}", change.name()),
        "Go forward to a version that works, or restore etcd from a backup.",
    ))]
}
