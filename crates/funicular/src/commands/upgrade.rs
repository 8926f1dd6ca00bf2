//! `upgrade`.

use funicular_core::{Failure, Result};

use super::run::run;
use crate::arguments::Asked;
use crate::operators::together;
use crate::setup::Setup;
use crate::{Exit, openshift, release};

pub async fn upgrade(setup: &Setup, asked: &Asked, yes: bool) -> Result<Exit> {
    let required = || Failure::new("--to is required");
    let cargo = match release::load_asked(setup, asked).await? {
        Ok(cargo) => cargo,
        Err(exit) => return Ok(exit),
    };
    if let Some(cluster) = openshift::detect(setup, asked).await? {
        let snapshot = cluster.look(asked.to, openshift::channel(setup, asked)).await?;
        let goal = openshift::goal(setup, asked, &snapshot).await?.ok_or_else(required)?;
        return Box::pin(run(setup, &together(setup, &asked.sources, &cluster)?, &goal, yes)).await;
    }
    let cluster = setup.kubeadm_for_run(&cargo).await?;
    let goal = setup.goal(asked, &cargo).await?.ok_or_else(required)?;
    cargo.tell();
    Box::pin(run(setup, &together(setup, &asked.sources, &cargo.on(setup, &cluster))?, &goal, yes))
        .await
}
