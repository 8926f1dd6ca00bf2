//! `check`, `plan` and `snapshot`: one look at a cluster, live or saved, and three uses of it.

use std::path::Path;

use funicular_cluster::check::{self as common, HOSTS_NOT_SEEN};
use funicular_cluster::{Examination, Objects, Source};
use funicular_core::{Failure, Finding, Goal, Problem, Result, Verdict, Version, Wanted};
use funicular_engine::Platform;
use funicular_kubeadm::Kubeadm;
use funicular_openshift::OpenShift;
use funicular_upgrade::Assessment;
use serde_json::json;

use super::until_interrupted;
use crate::arguments::{Asked, Format};
use crate::offline::{self, Offline, Seen, Staged};
use crate::setup::Setup;
use crate::show::{self, Page, Progress, pipeline};
use crate::{Exit, openshift};

pub async fn check(setup: &Setup, asked: &Asked) -> Result<Exit> {
    let accepted = setup.accepted(&asked.accept)?;
    let knowledge = setup.knowledge();
    let mut updates = None;
    let (findings, version, target) = match look(setup, asked).await? {
        Seen::OpenShift { snapshot } => {
            let goal = openshift::goal(setup, asked, &snapshot).await?;
            updates = Some(snapshot.updates());
            let seen = judge::<OpenShift>(setup, asked, *snapshot, goal.as_ref())?;
            (seen.findings, seen.cluster.version, goal.map(|goal| Wanted::Exactly(goal.version())))
        }
        Seen::Api { version, objects } => {
            let mut findings = common::by_the_api(&objects, version, asked.to, knowledge);
            findings.push(common::hosts_not_seen(&objects));
            (findings, version, asked.to)
        }
        Seen::Kubeadm { staged, snapshot } => {
            let version = Kubeadm::identity(&snapshot).version;
            match (goal_of(setup, asked, staged)?, asked.to) {
                (None, Some(target)) => {
                    let mut findings =
                        common::by_the_api(snapshot.objects(), version, asked.to, knowledge);
                    let of_hosts = Kubeadm::check(&snapshot, None);
                    findings.retain(|finding| !of_hosts.contains(finding));
                    findings.extend(of_hosts);
                    findings.push(HOSTS_NOT_SEEN.found(not_staged(target)));
                    (findings, version, asked.to)
                }
                (goal, _) => {
                    let target = goal.as_ref().map(|goal| Wanted::Exactly(goal.version()));
                    (
                        judge::<Kubeadm>(setup, asked, *snapshot, goal.as_ref())?.findings,
                        version,
                        target,
                    )
                }
            }
        }
    };
    let findings = Finding::weigh(findings, &accepted);
    let verdict = Verdict::of(&findings);
    let heading = || {
        let (word, sentence) = show::verdict(&findings, version, target);
        format!("{word}: {sentence}")
    };
    match setup.format() {
        Format::Json => {
            let mut document = json!({ "verdict": verdict, "version": version, "target": target, "findings": findings });
            if let Some(updates) = updates {
                document["updates"] = json!(updates);
            }
            show::json(document)
        }
        Format::Text => {
            let updates = updates.filter(|_| target.is_none()).unwrap_or_default();
            Page::stdout()
                .findings(&findings)
                .updates(&updates)
                .verdict(&findings, version, target)
                .print()
        }
        Format::Markdown => Page::stdout()
            .verbatim(&pipeline::markdown(&heading().replace('`', ""), &findings))
            .print(),
        Format::Junit => Page::stdout()
            .verbatim(&pipeline::junit(&heading(), &findings, |id| super::rule(id).ok()))
            .print(),
    }
    Ok(verdict.into())
}

pub async fn plan(setup: &Setup, asked: &Asked) -> Result<Exit> {
    let wanted = asked.to.ok_or_else(|| Failure::new("--to is required"))?;
    let (staged, snapshot) = match look(setup, asked).await? {
        Seen::Kubeadm { staged, snapshot } => (staged, snapshot),
        Seen::OpenShift { snapshot } => {
            let goal = openshift::goal(setup, asked, &snapshot).await?;
            let seen = judge::<OpenShift>(setup, asked, *snapshot, goal.as_ref())?;
            return Ok(show_plan(setup, &seen, goal.map(|goal| goal.version())));
        }
        Seen::Api { .. } => {
            if setup.from().is_none() {
                setup.require_hosts()?;
            }
            return Err(Failure::new(
                "a plan needs the cluster's hosts, and only its objects were saved",
            )
            .remedy("Use `funicular check`, or take a snapshot with -i inventory.ini."));
        }
    };
    let taken =
        staged.as_ref().map_or_else(|| "without --to".into(), |staged| format!("with {staged}"));
    let goal = goal_of(setup, asked, staged)?.ok_or_else(|| {
        Failure::new(format!(
            "the snapshot was taken {taken}, and so not for this upgrade to {wanted}"
        ))
        .remedy("Take it again, with the same --to, --only, --via and --etcd-version.")
    })?;
    let seen = judge::<Kubeadm>(setup, asked, *snapshot, Some(&goal))?;
    Ok(show_plan(setup, &seen, Some(goal.version())))
}

fn show_plan<P: Platform>(setup: &Setup, seen: &Assessment<P>, target: Option<Version>) -> Exit {
    let version = seen.cluster.version;
    match (setup.format(), &seen.plan) {
        (Format::Json, plan) => show::json(json!({
            "verdict": seen.verdict(),
            "version": version,
            "target": target,
            "findings": seen.findings,
            "plan": plan,
        })),
        (_, Some(plan)) => {
            Page::stdout().findings(&seen.findings).plan(&seen.cluster, target, plan).print()
        }
        (_, None) => {
            let target = target.map(Wanted::Exactly);
            Page::stdout().findings(&seen.findings).verdict(&seen.findings, version, target).print()
        }
    }
    seen.verdict().into()
}

pub async fn snapshot(setup: &Setup, asked: &Asked, out: &Path) -> Result<Exit> {
    offline::write(out, &look(setup, asked).await?)?;
    match setup.format() {
        Format::Json => show::json(json!({ "file": out.to_string_lossy() })),
        _ => {
            let file = funicular_core::text::shell_word(&out.to_string_lossy());
            Page::stderr()
                .line("", &format!("Saved. Read it with `funicular check --from {file}`."))
                .print()
        }
    }
    Ok(Exit::Success)
}

async fn look(setup: &Setup, asked: &Asked) -> Result<Seen> {
    let progress = Progress::on_stderr();
    let channel = openshift::channel(setup, asked);
    let look = async {
        setup.accepted(&asked.accept)?;
        if let Some(path) = setup.from() {
            let mut seen = saved(setup, path).await?;
            match (&mut seen, asked.to) {
                (Seen::OpenShift { snapshot }, Some(target)) => {
                    openshift::updates(setup, asked)
                        .complete(snapshot, target, channel, false)
                        .await?;
                }
                _ => openshift::refuse_its_flags(asked)?,
            }
            return Ok(seen);
        }
        if let Some(cluster) = openshift::detect(setup, asked).await? {
            return Ok(Seen::OpenShift { snapshot: cluster.look(asked.to, channel).await?.into() });
        }
        openshift::refuse_its_flags(asked)?;
        if !setup.has_hosts() {
            let api = setup.api().await?;
            let (version, servers) = (api.version().await?, [("the API server".to_owned(), api)]);
            return examine(setup, Source::Live(&servers[0].1), &servers, Some(version)).await;
        }
        let (cluster, goal) = (setup.kubeadm().await?, setup.goal(asked).await?);
        let snapshot = cluster.observe(goal.as_ref(), &setup.context(&progress)).await?.into();
        let staged = goal.map(|Goal { release, scope, via, .. }| Staged { release, scope, via });
        Ok(Seen::Kubeadm { staged, snapshot })
    };
    let seen = until_interrupted(Box::pin(look)).await;
    progress.clear();
    seen?.ok_or_else(|| Failure::new("interrupted; nothing was changed"))
}

pub(super) async fn saved(setup: &Setup, path: &Path) -> Result<Seen> {
    match offline::read(path)? {
        Offline::Snapshot(seen) => Ok(seen),
        Offline::OpenShift(capture) => {
            Ok(Seen::OpenShift { snapshot: Box::pin(capture.into_snapshot()).await?.into() })
        }
        Offline::Objects(documents) => examine(setup, Source::Files(&documents), &[], None).await,
    }
}

async fn examine(
    setup: &Setup,
    source: Source<'_>,
    servers: &[(String, funicular_cluster::Api)],
    version: Option<Version>,
) -> Result<Seen> {
    let (minor, knowledge) = (version.map(|version| version.minor), setup.knowledge());
    let examination =
        Examination { source, servers, version: minor, knowledge, may_see_little: true };
    let objects = Objects::examine(&examination).await?;
    Ok(Seen::Api {
        version: version.or_else(|| objects.apparent_version()),
        objects: objects.into(),
    })
}

/// What was staged, unless the flags ask for something else.
fn goal_of(setup: &Setup, asked: &Asked, staged: Option<Staged>) -> Result<Option<Goal>> {
    let is_asked_for = |Staged { release, scope, via }: &Staged| {
        asked.to.is_none_or(|wanted| wanted.admits(release.version))
            && (asked.only.is_none() || asked.scope() == *scope)
            && (asked.etcd_version.is_none() || asked.etcd_version == release.etcd)
            && (asked.via.is_empty() || asked.via == *via)
    };
    let goal =
        |Staged { release, scope, via }| Ok(Goal { scope, via, ..setup.goal_for(asked, release)? });
    staged.filter(is_asked_for).map(goal).transpose()
}

fn judge<P: Platform>(
    setup: &Setup,
    asked: &Asked,
    snapshot: P::Snapshot,
    goal: Option<&Goal>,
) -> Result<Assessment<P>> {
    funicular_upgrade::judge(snapshot, goal, &setup.accepted(&asked.accept)?, setup.policy())
}

fn not_staged(target: Wanted) -> Problem {
    Problem::new(
        "cluster",
        format!(
            "the snapshot was not taken for this upgrade, so the hosts' settings were not tried against {target}"
        ),
        format!("Take it again with `funicular snapshot --to {target}`."),
    )
}
