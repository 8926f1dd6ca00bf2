//! `rollback`.

use funicular_core::{Failure, Goal, Happening, Purpose, Release, Result, Scope, Version};
use funicular_engine::Run;

use crate::Exit;
use crate::arguments::{Back, BackPart};
use crate::setup::Setup;

pub async fn rollback(setup: &Setup, back: &Back) -> Result<Exit> {
    let (cluster, accepted) = (setup.kubeadm().await?, setup.accepted(&back.consent.accept)?);
    let scope = back.only.map(|part| match part {
        BackPart::Nodes => Scope::Nodes,
        BackPart::Kubelets => Scope::Kubelets,
    });
    let (version, scope) = match back.to {
        Some(version) => (version, scope.unwrap_or_default()),
        None => {
            let last = last_upgrade(setup, &cluster.cluster_id().await?)?;
            last.and_then(|run| start_of(&run, scope)).ok_or_else(|| {
                Failure::new("this machine's journal does not say what the cluster ran before")
                    .remedy("Name that version with --to, or pass the upgrade's --state-dir.")
            })?
        }
    };
    let plain = setup.plain_goal(Release::of(version));
    let goal = Goal { purpose: Purpose::Rollback, scope, accepted, ..plain };
    super::run::run(setup, &cluster, &goal, back.consent.yes).await
}

fn last_upgrade(setup: &Setup, cluster: &str) -> Result<Option<Run>> {
    let Some(journal) = setup.existing_journal()? else { return Ok(None) };
    let ours = journal.index()?.into_iter().filter(|(id, _)| id == cluster);
    let mut runs = ours.map(|(_, id)| journal.run(cluster, id));
    runs.find(|run| run.as_ref().map_or(true, |run| run.purpose().is_upgrade())).transpose()
}

/// Where the run began. One that found the API servers at its target moved only nodes.
fn start_of(run: &Run, scope: Option<Scope>) -> Option<(Version, Scope)> {
    let Happening::RunStarted { target, from, kubelets_from, .. } = run.events.first()?.what else {
        return None;
    };
    match (from.filter(|&from| from < target), scope) {
        (Some(from), None) => Some((from, Scope::Everything)),
        (from, scope) => Some((kubelets_from.or(from)?, scope.unwrap_or(Scope::Nodes))),
    }
}
