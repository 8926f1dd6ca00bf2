//! What stands between a cluster's release and the next.

use funicular_core::{Contents, Finding, Goal, Placement, Problem, Rule, Severity, Wanted, text};

use crate::snapshot::{Installed, Snapshot};

const DEGRADED: Rule = Rule::blocker(
    "component-degraded-*",
    "An add-on of the cluster's release is not healthy, and an upgrade would hide the cause or add to it. \
     Each is accepted by its own name. It is only a warning when this run is about to mend it.",
)
.waivable()
.passing();
const DRIFTED: Rule = Rule::new(
    Severity::Warning,
    "component-drifted",
    "An object of an add-on has been deleted, or someone has changed a field that the release sets. An \
     upgrade to a release that has the add-on undoes that.",
);
const API_MISSING: Rule = Rule::blocker(
    "component-api-missing",
    "A component requires a resource that an API server does not serve, and neither the upgrade nor an \
     earlier level will bring it.",
);
const REFUSED: Rule = Rule::blocker(
    "component-refused",
    "An object was rehearsed on the API, which would not take it. If this is accepted and the API has not \
     changed its mind by then, the run stops at that level.",
)
.waivable();
const UNREACHABLE: Rule = Rule::blocker(
    "release-not-reachable",
    "The release lists under `previous` where it may be reached from, and the cluster is at none of those.",
)
.waivable();
const LEFT_BEHIND: Rule = Rule::new(
    Severity::Warning,
    "release-left-behind",
    "The cluster has a release, and a bare version moves Kubernetes alone. Its add-ons and machine \
     configuration stay as they are, beside a Kubernetes that they were not released with.",
);
const NAME_REUSED: Rule = Rule::new(
    Severity::Warning,
    "release-name-reused",
    "The cluster has had a release of this version with other contents, so the version no longer says what \
     a cluster runs.",
);
const UNSEEN: Rule = Rule::new(
    Severity::Unknown,
    "release-unseen",
    "The record of the cluster's release could not be read, so nothing is known of its add-ons.",
)
.waivable();

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [&DEGRADED, &DRIFTED, &API_MISSING, &REFUSED, &UNREACHABLE, &LEFT_BEHIND, &NAME_REUSED, &UNSEEN]
        .into_iter()
}

pub fn check(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
    let unseen = snapshot
        .unseen
        .iter()
        .map(|why| UNSEEN.found(Problem::new("cluster", why, "Look as a user who may read it.")));
    let mut findings: Vec<_> = unseen.collect();
    for (id, installed) in &snapshot.components {
        findings.extend(degraded(snapshot, goal, id, installed));
        if !installed.drift.is_empty() && !snapshot.applied.contains(id) {
            let remedy =
                "An upgrade to the release undoes this. To keep it, put it into the release.";
            findings.push(DRIFTED.found(Problem::new(
                &installed.record.component,
                text::list(&installed.drift),
                remedy,
            )));
        }
    }
    let Some(goal) = goal else { return findings };
    match goal.contents() {
        Some(contents) => {
            findings.extend(unreachable(snapshot, goal, contents));
            findings.extend(unserved(snapshot, goal, contents));
            let namesake = snapshot.release.history.iter().find(|it| it.version == contents.name);
            if namesake.is_some_and(|it| it.digest != contents.digest) {
                let message = format!("it has had a release {} with other contents", contents.name);
                findings.push(NAME_REUSED.found(Problem::new(
                    "cluster",
                    message,
                    "Give each change a new `version`.",
                )));
            }
            let remedy = "Correct the manifest. An object whose fields cannot be changed needs a new name, or deleting first.";
            let name = |id| contents.component(id).map_or(id, |it| &it.name);
            findings.extend(
                snapshot
                    .refusals
                    .iter()
                    .map(|(id, why)| REFUSED.found(Problem::new(name(id), why, remedy))),
            );
        }
        None => findings.extend(
            snapshot.release.desired().filter(|it| it.kubernetes != goal.version()).map(|it| {
                let message =
                    format!("its release {} is of Kubernetes {}", it.version, it.kubernetes);
                LEFT_BEHIND.found(Problem::new(
                    "cluster",
                    message,
                    "Use a release for the new version, with --release.",
                ))
            }),
        ),
    }
    findings
}

fn degraded(
    snapshot: &Snapshot,
    goal: Option<&Goal>,
    id: &str,
    installed: &Installed,
) -> Option<Finding> {
    let (name, trouble) = (&installed.record.component, installed.health.trouble.as_ref()?);
    let is_seen_to = goal.zip(goal.and_then(Goal::contents)).is_some_and(|(goal, contents)| {
        let is_dropped = contents.component(id).is_none();
        snapshot.has_begun(contents) && (is_dropped || snapshot.pending(goal).any(|it| it.id == id))
    });
    let found = DEGRADED.found(Problem::new(
        name,
        trouble,
        "Mend it, or accept it if the upgrade is what mends it.",
    ));
    let found = Finding { id: text::scrub(&format!("component-degraded-{name}")), ..found };
    // Its pods may be waiting for the very node that a resumed run is about to give back.
    Some(found.only_warning_unless(!is_seen_to && !snapshot.has_our_cordon))
}

fn unreachable(snapshot: &Snapshot, goal: &Goal, contents: &Contents) -> Option<Finding> {
    let (release, kubernetes) = (snapshot.release.last_completed(), snapshot.kubernetes?);
    let is_origin = |previous: &String| {
        release.is_some_and(|it| it.version == *previous)
            || previous.parse::<Wanted>().is_ok_and(|it| it.admits(kubernetes))
    };
    let is_there = match snapshot.release.desired() {
        Some(desired) => desired.version == contents.name,
        None => kubernetes == goal.version(),
    };
    if contents.previous.is_empty() || is_there || contents.previous.iter().any(is_origin) {
        return None;
    }
    let at = release.map(|it| format!("release {} and ", it.version)).unwrap_or_default();
    let message = format!(
        "{} may be reached from {}, and the cluster is at {at}Kubernetes {kubernetes}",
        contents.name,
        text::list(&contents.previous)
    );
    Some(UNREACHABLE.found(Problem::new("cluster", message, "Go to one of those first.")))
}

fn unserved(snapshot: &Snapshot, goal: &Goal, contents: &Contents) -> Vec<Finding> {
    let mut findings = Vec::new();
    let stays = snapshot.kubernetes.map(|it| it.minor) == Some(goal.version().minor);
    for component in
        snapshot.pending(goal).filter(|it| stays || it.placement() == Placement::BeforeControlPlane)
    {
        // An operator of an earlier level may make definitions of its own.
        let earlier: Vec<_> =
            snapshot.pending(goal).filter(|it| it.level < component.level).collect();
        for (resource, server) in
            snapshot.unserved.iter().filter(|(it, _)| component.requires.contains(it))
        {
            let is_built_in =
                !resource.api_version.contains('.') || resource.api_version.contains(".k8s.io/");
            let mut provided = contents
                .components
                .iter()
                .filter(|it| it.level < component.level)
                .flat_map(|it| &it.provides);
            let is_coming = provided.any(|it| {
                it.api_version == resource.api_version
                    && ["*", &resource.plural].contains(&it.plural.as_str())
            });
            if !is_coming && (is_built_in || earlier.is_empty()) {
                let message = format!(
                    "it requires {resource}, which the API server on {server} does not serve"
                );
                let remedy =
                    "Enable that API on every server, or bring its definition at an earlier level.";
                findings.push(API_MISSING.found(Problem::new(&component.name, message, remedy)));
            }
        }
    }
    findings
}
