//! `upgrade`.

use funicular_core::{Failure, Goal, Result};
use funicular_kubeadm::Kubeadm;
use funicular_openshift::OpenShift;

use super::run::run;
use crate::arguments::Asked;
use crate::operators::together;
use crate::release::Cargo;
use crate::setup::Setup;
use crate::{Exit, openshift, release};

pub enum Cluster {
    OpenShift(Box<OpenShift>),
    Kubeadm(Box<Kubeadm>),
}

pub async fn upgrade(setup: &Setup, asked: &Asked, yes: bool) -> Result<Exit> {
    let cargo = match release::load_asked(setup, asked).await? {
        Ok(cargo) => cargo,
        Err(exit) => return Ok(exit),
    };
    match connect(setup, asked, &cargo).await? {
        (Cluster::OpenShift(cluster), goal) => {
            Box::pin(run(setup, &together(setup, &asked.sources, &*cluster)?, &goal, yes)).await
        }
        (Cluster::Kubeadm(cluster), goal) => {
            cargo.tell();
            let cluster = cargo.on(setup, &cluster);
            Box::pin(run(setup, &together(setup, &asked.sources, &cluster)?, &goal, yes)).await
        }
    }
}

pub async fn connect(setup: &Setup, asked: &Asked, cargo: &Cargo) -> Result<(Cluster, Goal)> {
    let (cluster, goal) = match openshift::detect(setup, asked).await? {
        Some(cluster) => {
            let goal = openshift::goal_of_run(setup, asked, &cluster).await?;
            (Cluster::OpenShift(cluster.into()), goal)
        }
        None => {
            let cluster = setup.kubeadm_for_run(cargo).await?;
            (Cluster::Kubeadm(cluster.into()), setup.goal(asked, cargo).await?)
        }
    };
    Ok((cluster, goal.ok_or_else(|| Failure::new("--to is required"))?))
}
