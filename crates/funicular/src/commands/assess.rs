//! `check`, `plan` and `snapshot`: one look at a cluster, live or saved, and three uses of it.

use std::path::Path;

use funicular_cluster::check::{self as common, HOSTS_NOT_SEEN};
use funicular_cluster::{Hosting, minor_by_minor};
use funicular_core::{
    Failure, Finding, Goal, Plan, PlanRow, Problem, Result, Verdict, Version, Wanted,
};
use funicular_engine::{Identity, Platform};
use funicular_kubeadm::Kubeadm;
use funicular_openshift::OpenShift;
use funicular_operators::{Operators, State, Verb, Wish};
use funicular_together::{ReleasedSnapshot, Together};
use funicular_upgrade::Assessment;
use serde_json::json;

use super::look::look;
use crate::arguments::{Asked, Format};
use crate::offline::{self, Seen, Staged};
use crate::operators::Origin;
use crate::release::{self, Cargo, WithRelease};
use crate::setup::Setup;
use crate::show::{self, Page, pipeline};
use crate::{Exit, openshift};

/// What `check` finds.
#[derive(Default)]
pub struct Checked {
    /// Empty if files do not say.
    pub cluster_id: String,
    pub version: Option<Version>,
    pub target: Option<Wanted>,
    pub findings: Vec<Finding>,
    /// Of the plan, if one could be made.
    pub steps: Option<usize>,
    pub disruption: Vec<String>,
    pub plan: Vec<PlanRow>,
    updates: Option<Vec<funicular_openshift::status::Update>>,
}

impl Checked {
    pub fn of<P: Platform>(seen: Assessment<P>, goal: Option<&Goal>) -> Self {
        Self {
            cluster_id: seen.cluster.id,
            version: seen.cluster.version,
            target: goal.map(|goal| Wanted::Exactly(goal.version())),
            findings: seen.findings,
            steps: seen.plan.as_ref().map(|plan| plan.steps().count()),
            plan: seen.plan.as_ref().map(Plan::outline).unwrap_or_default(),
            disruption: seen.plan.map(|plan| plan.disruption).unwrap_or_default(),
            updates: None,
        }
    }
}

pub async fn examine(setup: &Setup, asked: &Asked, cargo: &Cargo) -> Result<Checked> {
    let (knowledge, target) = (setup.knowledge(), cargo.wanted().or(asked.to));
    let (seen, ref origin) = look(setup, asked, cargo).await?;
    let mut checked = match seen {
        Seen::OpenShift { snapshot } => {
            let goal = openshift::goal(setup, asked, &snapshot).await?;
            let updates = Some(snapshot.updates());
            let seen = judge::<OpenShift>(setup, asked, *snapshot, origin, goal.as_ref()).await?;
            Checked { updates, ..Checked::of(seen, goal.as_ref()) }
        }
        Seen::Api { version, objects, addons } => {
            let mut findings = common::by_the_api(&objects, version, target, knowledge);
            findings.extend(funicular_addons::check(&addons, None));
            findings.push(common::hosts_not_seen(&objects));
            findings.extend(operators_alone(setup, asked, origin, version, target).await?);
            Checked {
                cluster_id: objects.cluster_id,
                version,
                target,
                findings,
                ..Checked::default()
            }
        }
        Seen::Kubeadm { staged, snapshot, addons } => {
            match (goal_of(setup, asked, cargo, staged)?, target) {
                (None, Some(wanted)) => {
                    let Identity { id: cluster_id, version, .. } = Kubeadm::identity(&snapshot);
                    let mut findings =
                        common::by_the_api(snapshot.objects(), version, target, knowledge);
                    let of_hosts = Kubeadm::check(&snapshot, None);
                    findings.retain(|finding| !of_hosts.contains(finding));
                    findings.extend(of_hosts);
                    findings.extend(funicular_addons::check(&addons, None));
                    findings.push(HOSTS_NOT_SEEN.found(not_staged(wanted)));
                    findings.extend(operators_alone(setup, asked, origin, version, target).await?);
                    Checked { cluster_id, version, target, findings, ..Checked::default() }
                }
                (goal, _) => {
                    let snapshot = ReleasedSnapshot { cluster: *snapshot, addons: *addons };
                    let seen = judge::<WithRelease>(setup, asked, snapshot, origin, goal.as_ref());
                    Checked::of(seen.await?, goal.as_ref())
                }
            }
        }
    };
    checked.findings.extend(cargo.findings.iter().cloned());
    let findings = Finding::weigh(checked.findings, &setup.accepted(&asked.accept)?);
    Ok(Checked { findings, ..checked })
}

pub async fn check(setup: &Setup, asked: &Asked) -> Result<Exit> {
    setup.accepted(&asked.accept)?;
    let cargo = match release::load_asked(setup, asked).await? {
        Ok(cargo) => cargo,
        Err(exit) => return Ok(exit),
    };
    let Checked { version, target, findings, updates, .. } = examine(setup, asked, &cargo).await?;
    let verdict = Verdict::of(&findings);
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
        format => for_pipelines(format, &findings, show::verdict(&findings, version, target)),
    }
    Ok(verdict.into())
}

/// As Markdown, or else as JUnit.
pub fn for_pipelines(format: Format, findings: &[Finding], (word, sentence): (&str, String)) {
    let heading = format!("{word}: {sentence}");
    let document = if format == Format::Markdown {
        pipeline::markdown(&heading.replace('`', ""), findings)
    } else {
        pipeline::junit(&heading, findings, |id| super::rule(id).ok())
    };
    Page::stdout().verbatim(&document).print();
}

pub async fn plan(setup: &Setup, asked: &Asked) -> Result<Exit> {
    let cargo = match release::load_asked(setup, asked).await? {
        Ok(cargo) => cargo,
        Err(exit) => return Ok(exit),
    };
    let wanted = cargo.wanted().or(asked.to).ok_or_else(|| Failure::new("--to is required"))?;
    let (seen, ref origin) = look(setup, asked, &cargo).await?;
    let (staged, snapshot) = match seen {
        Seen::Kubeadm { staged, snapshot, addons } => {
            (staged, ReleasedSnapshot { cluster: *snapshot, addons: *addons })
        }
        Seen::OpenShift { snapshot } => {
            let goal = openshift::goal(setup, asked, &snapshot).await?;
            let seen = judge::<OpenShift>(setup, asked, *snapshot, origin, goal.as_ref()).await?;
            return Ok(show_plan(setup, &seen, goal.as_ref()));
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
    let goal = goal_of(setup, asked, &cargo, staged)?.ok_or_else(|| {
        Failure::new(format!(
            "the snapshot was taken {taken}, and so not for this upgrade to {wanted}"
        ))
        .remedy("Take it again, with the same --to or --release, --only, --via and --etcd-version.")
    })?;
    let mut seen = judge::<WithRelease>(setup, asked, snapshot, origin, Some(&goal)).await?;
    seen.findings.extend(cargo.findings);
    Ok(show_plan(setup, &seen, Some(&goal)))
}

fn show_plan<P: Platform>(setup: &Setup, seen: &Assessment<P>, goal: Option<&Goal>) -> Exit {
    let (version, target) = (seen.cluster.version, goal.map(Goal::version));
    match (setup.format(), &seen.plan) {
        (Format::Json, plan) => show::json(json!({
            "verdict": seen.verdict(),
            "version": version,
            "target": target,
            "findings": seen.findings,
            "plan": plan,
        })),
        (_, Some(plan)) => Page::stdout()
            .findings(&seen.findings)
            .plan(&seen.cluster, goal.map(|it| &it.release), plan)
            .print(),
        (_, None) => {
            let target = target.map(Wanted::Exactly);
            Page::stdout().findings(&seen.findings).verdict(&seen.findings, version, target).print()
        }
    }
    seen.verdict().into()
}

pub async fn snapshot(setup: &Setup, asked: &Asked, out: &Path) -> Result<Exit> {
    let cargo = match release::load_asked(setup, asked).await? {
        Ok(cargo) => cargo,
        Err(exit) => return Ok(exit),
    };
    let (seen, origin) = look(setup, asked, &cargo).await?;
    // A snapshot is most needed when the API is down.
    let operators = origin
        .state()
        .await
        .unwrap_or_else(|failure| State { unseen: vec![failure.message], ..State::default() });
    offline::write(out, &seen, Some(&operators).filter(|it| !it.is_empty()))?;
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

/// What was staged, unless the flags ask for something else.
fn goal_of(
    setup: &Setup,
    asked: &Asked,
    cargo: &Cargo,
    staged: Option<Staged>,
) -> Result<Option<Goal>> {
    let is_asked_for = |Staged { release, scope, via }: &Staged| {
        asked.to.is_none_or(|wanted| wanted.admits(release.version) && release.contents.is_none())
            && cargo
                .payload
                .as_ref()
                .is_none_or(|it| release.contents.as_ref() == Some(&it.contents))
            && (asked.only.is_none() || asked.scope() == *scope)
            && (asked.etcd_version.is_none() || asked.etcd_version == release.etcd)
            && (asked.via.is_empty() || via.starts_with(&asked.via))
    };
    let goal =
        |Staged { release, scope, via }| Ok(Goal { scope, via, ..setup.goal_for(asked, release)? });
    staged.filter(is_asked_for).map(goal).transpose()
}

async fn judge<P: Hosting + 'static>(
    setup: &Setup,
    asked: &Asked,
    cluster: P::Snapshot,
    origin: &Origin,
    goal: Option<&Goal>,
) -> Result<Assessment<Together<'static, P>>> {
    let (version, wish) =
        (P::identity(&cluster).version, funicular_together::wish::<P>(&cluster, goal));
    let looked = operators(setup, asked, origin, version, wish).await;
    let snapshot = funicular_together::Snapshot::of::<P>(cluster, looked, goal)?;
    funicular_upgrade::judge(snapshot, goal, &setup.accepted(&asked.accept)?, setup.policy())
}

async fn operators(
    setup: &Setup,
    asked: &Asked,
    origin: &Origin,
    version: Option<Version>,
    wish: Wish,
) -> Result<funicular_operators::Snapshot> {
    let mut state = origin.state().await?;
    state.platform = state.platform.or(version.map(funicular_catalog::Platform::of));
    origin.look(state, wish, &setup.library(&asked.sources)).await
}

/// Where no plan can be made, the way is taken to lead through every minor.
async fn operators_alone(
    setup: &Setup,
    asked: &Asked,
    origin: &Origin,
    version: Option<Version>,
    wanted: Option<Wanted>,
) -> Result<Vec<Finding>> {
    let hops = version.zip(wanted).map(|(from, to)| minor_by_minor(from, to.lowest()));
    let wish = Wish::to(Verb::Accompany(hops.unwrap_or_default()));
    Ok(Operators::check(&operators(setup, asked, origin, version, wish).await?, None))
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
