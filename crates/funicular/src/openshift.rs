//! From flags to an OpenShift cluster, and to a goal for it.

use funicular_core::{Failure, Goal, Release, Result, Version, Wanted};
use funicular_openshift::{OpenShift, Snapshot, Updates, is_openshift, route};

use crate::arguments::{Asked, ForOpenShift};
use crate::setup::Setup;

/// The kubeconfig's cluster, if no hosts or files were named and it is an OpenShift.
pub async fn detect(setup: &Setup, asked: &Asked) -> Result<Option<OpenShift>> {
    if setup.has_hosts() || setup.from().is_some() {
        return Ok(None);
    }
    let login = setup.login().await?;
    let monitoring = setup.for_openshift().monitoring.clone();
    if !is_openshift(&login.api()).await? {
        return Ok(None);
    }
    refuse_a_release(asked)?;
    Ok(Some(OpenShift::new(login, updates(setup, asked), monitoring)))
}

pub fn refuse_a_release(asked: &Asked) -> Result<()> {
    asked.release.is_none().then_some(()).ok_or_else(|| {
        Failure::new(
            "OpenShift has releases of its own, and --release is for clusters that kubeadm built",
        )
        .remedy("Name its version with --to.")
    })
}

pub fn updates(setup: &Setup, asked: &Asked) -> Updates {
    Updates::new(asked.openshift.graph.clone().or_else(|| setup.for_openshift().graph.clone()))
}

pub fn channel<'a>(setup: &'a Setup, asked: &'a Asked) -> Option<&'a str> {
    asked.openshift.channel.as_deref().or(setup.for_openshift().channel.as_deref())
}

pub fn refuse_its_flags(asked: &Asked) -> Result<()> {
    if asked.openshift != ForOpenShift::default() || asked.to.is_some_and(|to| to.minor().0 >= 4) {
        return Err(Failure::new("--graph, --channel, --backup, --pre-pull and versions from 4.0 on are for OpenShift")
            .remedy("Reach an OpenShift cluster with a kubeconfig alone. A kubeadm cluster is always backed up and pre-pulled."));
    }
    Ok(())
}

/// For a minor, the patch is chosen from the snapshot's graph, unless an unfinished run has chosen one.
pub async fn goal(setup: &Setup, asked: &Asked, snapshot: &Snapshot) -> Result<Option<Goal>> {
    let Some(wanted) = asked.to else { return Ok(None) };
    let goal = goal_at(setup, asked, snapshot.version.desired.version)?;
    route::vet(snapshot, &goal)?;
    if wanted.exactly().is_none() && wanted.minor() < goal.version().minor {
        return Err(Failure::new(format!("OpenShift {} is newer than {wanted}", goal.version()))
            .remedy("Name a newer version of OpenShift."));
    }
    let chosen = match wanted {
        Wanted::NewestOf(_) if setup.from().is_none() => {
            let run = setup.unfinished_run(&snapshot.version.id).await?;
            run.and_then(|it| it.target()).filter(|&it| wanted.admits(it))
        }
        _ => None,
    };
    let version = chosen.or_else(|| route::resolve(snapshot, wanted, &goal)).ok_or_else(|| {
        let why = snapshot.graph_fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
        Failure::new(format!("no release of {wanted} is known to be reachable from OpenShift {}{why}", snapshot.version.desired.version))
            .remedy("Try another --channel or --via, or a --graph that has it. `funicular check` lists the next hops.")
    })?;
    if let Some(stray) = asked.via.iter().find(|&&via| via >= version) {
        return Err(Failure::new(format!("--via {stray} is not on the way to {version}"))
            .remedy("Name only earlier releases."));
    }
    Ok(Some(Goal { release: Release::of(version), ..goal }))
}

/// A run begins with a look of its own, so this takes one only if there is something to choose or vet.
pub async fn goal_of_run(
    setup: &Setup,
    asked: &Asked,
    cluster: &OpenShift,
) -> Result<Option<Goal>> {
    let exact = asked.to.and_then(Wanted::exactly).map(|version| goal_at(setup, asked, version));
    match exact.transpose()? {
        Some(goal) if !route::needs_vetting(&goal) => Ok(Some(goal)),
        _ => goal(setup, asked, &cluster.look(asked.to, channel(setup, asked)).await?).await,
    }
}

fn goal_at(setup: &Setup, asked: &Asked, version: Version) -> Result<Goal> {
    if asked.etcd_version.is_some() {
        return Err(Failure::new("OpenShift's release says which etcd it runs")
            .remedy("Leave --etcd-version out."));
    }
    let mut goal = setup.goal_for(asked, Release::of(version))?;
    goal.channel = channel(setup, asked).map(str::to_owned);
    goal.rollout.backs_up |= asked.openshift.backup;
    goal.rollout.pre_pulls |= asked.openshift.pre_pull;
    Ok(goal)
}
