//! `nodes apply` and `nodes reboot`.

use funicular_core::{Failure, Goal, Purpose, Reboot, Release, Result};
use funicular_engine::{Platform, Run};
use funicular_kubeadm::Kubeadm;

use super::run::run;
use crate::Exit;
use crate::arguments::Part;
use crate::arguments::release::Nodes;
use crate::release::{self, Cargo};
use crate::setup::Setup;

pub async fn nodes(setup: &Setup, command: Nodes) -> Result<Exit> {
    setup.require_hosts()?;
    let (cargo, if_required, turn) = match command {
        Nodes::Apply { release, plain_http, turn } => {
            match release::load(setup, Some(&release), &setup.registries(&plain_http, false))
                .await?
            {
                Ok(cargo) => (cargo, false, turn),
                Err(exit) => return Ok(exit),
            }
        }
        Nodes::Reboot { if_required, turn } => (Cargo::default(), if_required, turn),
    };
    let accepted = setup.accepted(&turn.consent.accept)?;
    let cluster = setup.kubeadm_for_run(&cargo).await?;
    let identity = Kubeadm::identity(&super::settled(setup, &cluster).await?);
    let version = identity.version.ok_or_else(|| {
        Failure::new("no API server says what it runs").remedy("See `funicular status`.")
    })?;

    let mut goal = Goal {
        purpose: Purpose::Nodes,
        accepted,
        scope: Part::scope(turn.only),
        ..setup.plain_goal(Release::of(version))
    };
    if let Some(payload) = &cargo.payload {
        let (name, kubernetes) = (&payload.contents.name, payload.definition.kubernetes);
        if kubernetes.minor != version.minor {
            return Err(Failure::new(format!(
                "release {name} is for Kubernetes {kubernetes}, and the cluster runs {version}"
            ))
            .remedy("Take the whole release, with `funicular upgrade --release`."));
        }
        goal.release.contents = Some(payload.contents.clone());
        goal.task = Some(format!("apply the machine configuration of {name}"));
    } else {
        let task = reboot_task(setup, &identity.id, if_required).await?;
        goal.reboot = Some(Reboot { round: task.clone(), if_required });
        goal.task = Some(task);
    }
    cargo.tell();
    Box::pin(run(setup, &cluster, &goal, turn.consent.yes)).await
}

/// The same words as those of a round that was cut short, so that no host reboots twice.
async fn reboot_task(setup: &Setup, cluster: &str, if_required: bool) -> Result<String> {
    let start =
        format!("reboot the nodes{}, as asked at ", if if_required { " that need it" } else { "" });
    let unfinished = setup.journal()?.latest(cluster).await?.filter(Run::is_unfinished);
    let earlier =
        unfinished.and_then(|run| run.task().cloned()).filter(|task| task.starts_with(&start));
    Ok(earlier
        .unwrap_or_else(|| format!("{start}{}", jiff::Timestamp::now().strftime("%F %T UTC"))))
}
