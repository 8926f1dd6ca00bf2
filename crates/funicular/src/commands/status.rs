//! `status`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use funicular_cluster::{Login, Objects, Reach};
use funicular_core::{Finding, Happening, Purpose, Result, Status, Version};
use funicular_engine::{Journal, Platform, Run};
use funicular_kubeadm::Kubeadm;
use funicular_openshift::OpenShift;
use serde::Serialize;
use serde_json::json;

use super::until_interrupted;
use crate::Exit;
use crate::arguments::{Asked, Format};
use crate::offline::Seen;
use crate::setup::Setup;
use crate::show::{self, Page};

const WATCH_EVERY: Duration = Duration::from_secs(3);

/// An unfinished run, as this machine's journal has it.
#[derive(Serialize)]
struct RunStatus {
    id: String,
    /// `running`, `stopped` by a failure or a request, or `interrupted` without a word.
    state: &'static str,
    purpose: Purpose,
    #[serde(skip)]
    target: Option<Version>,
    steps_finished: usize,
    steps_total: usize,
    /// The last word from each step that has not ended, by its subject.
    waiting: BTreeMap<String, String>,
    failure: Option<funicular_core::Failure>,
}

enum Source {
    Hosts(Box<Kubeadm>),
    Api(Box<Login>),
    OpenShift(Box<OpenShift>),
}

enum Shown {
    Kubernetes(Status, Box<funicular_addons::Snapshot>),
    OpenShift(Box<funicular_openshift::Snapshot>),
}

pub async fn status(setup: &Setup, watch: bool) -> Result<Exit> {
    if let Some(path) = setup.from() {
        let pools = setup.rollout().pools;
        let status = match super::look::saved(setup, path).await?.0 {
            Seen::Kubeadm { snapshot, addons, .. } => {
                Shown::Kubernetes(snapshot.status(None, &pools), addons)
            }
            Seen::OpenShift { snapshot } => Shown::OpenShift(snapshot),
            Seen::Api { version, objects, addons } => {
                let hosts = objects.nodes.iter().map(|node| node.status(&pools)).collect();
                Shown::Kubernetes(Status::of(version.as_slice(), hosts, None), addons)
            }
        };
        print(setup.format(), false, &(status, None));
        return Ok(Exit::Success);
    }
    let source = if setup.has_hosts() {
        Source::Hosts(Box::new(setup.kubeadm().await?))
    } else if let Some(cluster) = crate::openshift::detect(setup, &Asked::default()).await? {
        Source::OpenShift(Box::new(cluster))
    } else {
        Source::Api(setup.login().await?.into())
    };
    let look = async {
        print(setup.format(), watch, &read(setup, &source).await?);
        if watch {
            loop {
                tokio::time::sleep(WATCH_EVERY).await;
                // The API of a single control plane comes and goes during an upgrade.
                match read(setup, &source).await {
                    Ok(seen) => print(setup.format(), watch, &seen),
                    Err(failure) => show::warning(&failure.message),
                }
            }
        }
        Ok(())
    };
    until_interrupted(look).await.map(|_| Exit::Success)
}

async fn read(setup: &Setup, source: &Source) -> Result<(Shown, Option<RunStatus>)> {
    let pools = setup.rollout().pools;
    let (status, run, cluster): (_, _, &dyn Reach) = match source {
        Source::OpenShift(cluster) => {
            let snapshot = cluster.glance_with_alerts().await?;
            let run = unfinished_run(setup, &snapshot.version.id).await;
            return Ok((Shown::OpenShift(snapshot.into()), run));
        }
        Source::Hosts(cluster) => {
            let snapshot = cluster.look_for_status().await?;
            let run = unfinished_run(setup, &Kubeadm::identity(&snapshot).id).await;
            (snapshot.status(run.as_ref().and_then(|run| run.target), &pools), run, &**cluster)
        }
        Source::Api(login) => {
            let api = &login.api();
            let objects = Objects::read(api).await?;
            let run = unfinished_run(setup, &objects.cluster_id).await;
            let hosts = objects.nodes.iter().map(|node| node.status(&pools)).collect();
            (
                Status::of(&[api.version().await?], hosts, run.as_ref().and_then(|run| run.target)),
                run,
                &**login,
            )
        }
    };
    let addons = crate::release::glance(setup, cluster, status.version).await.into();
    Ok(match run.as_ref().filter(|run| !run.purpose.is_upgrade()).and_then(|run| run.target) {
        Some(target) => (Shown::Kubernetes(status.going_back_to(target), addons), run),
        None => (Shown::Kubernetes(status, addons), run),
    })
}

/// The cluster can be shown without the journal, so a broken one is only warned of.
async fn unfinished_run(setup: &Setup, cluster: &str) -> Option<RunStatus> {
    let read = async {
        let Some(journal) = setup.existing_journal()? else { return Ok(None) };
        let Some(run) = journal.latest(cluster).await?.filter(Run::is_unfinished) else {
            return Ok(None);
        };
        Result::<_>::Ok(Some(RunStatus::of(&run, journal.hold(cluster).await?.is_none())))
    };
    read.await.inspect_err(|failure| show::warning(&failure.message)).ok().flatten()
}

impl RunStatus {
    fn of(run: &Run, is_held: bool) -> Self {
        let state = super::history::state(run, is_held);
        let (id, target, waiting) = (run.id.clone(), run.target(), BTreeMap::new());
        let mut status = Self {
            id,
            state,
            purpose: run.purpose(),
            target,
            steps_finished: 0,
            steps_total: 0,
            waiting,
            failure: None,
        };
        for event in run.last_attempt() {
            let subject = event.subject.clone().unwrap_or_else(|| "cluster".into());
            match &event.what {
                Happening::RunStarted { steps, .. } | Happening::PlanGrew { steps } => {
                    status.steps_total += steps.len()
                }
                Happening::StageStarted { .. } => status.waiting.clear(),
                Happening::StepFinished { .. }
                | Happening::StepFailed { .. }
                | Happening::StepDeferred => {
                    status.steps_finished +=
                        usize::from(matches!(event.what, Happening::StepFinished { .. }));
                    status.waiting.remove(&subject);
                }
                Happening::RunEnded { failure, .. } => status.failure.clone_from(failure),
                what if event.step.is_some() || matches!(what, Happening::Waiting { .. }) => {
                    status.waiting.extend(what.activity().map(|activity| (subject, activity)))
                }
                _ => {}
            }
        }
        status
    }
}

fn print(format: Format, watch: bool, (shown, run): &(Shown, Option<RunStatus>)) {
    let (mut document, mut page) = match shown {
        Shown::Kubernetes(status, addons) => {
            let (mut document, release) = (json!(status), addons.status());
            document["release"] = json!(release);
            addons.why_unseen().inspect(|why| show::warning(why));
            (document, release.iter().fold(Page::stdout().status(status), Page::release))
        }
        Shown::OpenShift(snapshot) => {
            let mut findings = Finding::weigh(OpenShift::check(snapshot, None), &BTreeSet::new());
            findings.retain(|finding| finding.id != "update-unfinished");
            let mut document = json!(snapshot.status());
            document["findings"] = json!(findings);
            (document, Page::stdout().openshift(snapshot, &findings))
        }
    };
    if format == Format::Json {
        document["run"] = json!(run);
        return if watch {
            show::json_line(&show::versioned(document))
        } else {
            show::json(document)
        };
    }
    if let Some(RunStatus {
        id,
        state,
        purpose,
        steps_finished,
        steps_total,
        waiting,
        failure,
        ..
    }) = run
    {
        page = page.gap().line(
            "",
            &format!("Run {id} is {state}, with {steps_finished} of {steps_total} steps finished."),
        );
        for (subject, activity) in waiting {
            page = page.line(&format!("  {subject}: "), activity);
        }
        page = failure.iter().fold(page, |page, failure| page.cause("  why: ", failure));
        if *state != "running" {
            page = page.line("", &super::run::way_on(*purpose));
        }
    }
    if watch {
        show::clear_screen();
    }
    page.print();
}
