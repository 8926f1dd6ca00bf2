//! `check` and `plan`.

use funicular_cluster::{Objects, check::without_hosts};
use funicular_core::{Failure, Finding, Goal, Result, Verdict};
use funicular_kubeadm::Kubeadm;
use funicular_upgrade::Assessment;
use serde_json::json;

use super::until_interrupted;
use crate::Exit;
use crate::arguments::{Asked, Format};
use crate::setup::Setup;
use crate::show::{self, Page, Progress};

pub async fn check(setup: &Setup, asked: &Asked) -> Result<Exit> {
    let (findings, version, target) = if setup.has_inventory() {
        let (seen, goal) = assess(setup, asked).await?;
        (seen.findings, seen.cluster.version, goal.map(|goal| goal.version()))
    } else {
        let (accepted, api) = (setup.accepted(asked)?, setup.api().await?);
        (
            Finding::weigh(without_hosts(&Objects::read(&api).await?), &accepted),
            api.version().await.ok(),
            None,
        )
    };
    let verdict = Verdict::of(&findings);
    match setup.format() {
        Format::Json => show::json(
            json!({ "verdict": verdict, "version": version, "target": target, "findings": findings }),
        ),
        Format::Text => {
            Page::stdout().findings(&findings).verdict(&findings, version, target).print()
        }
    }
    Ok(verdict.into())
}

pub async fn plan(setup: &Setup, asked: &Asked) -> Result<Exit> {
    let (seen, goal) = assess(setup, asked).await?;
    let (version, target) = (seen.cluster.version, goal.map(|goal| goal.version()));
    match (setup.format(), &seen.plan) {
        (Format::Json, plan) => show::json(json!({
            "verdict": seen.verdict(),
            "version": version,
            "target": target,
            "findings": seen.findings,
            "plan": plan,
        })),
        (Format::Text, Some(plan)) => {
            Page::stdout().findings(&seen.findings).plan(&seen.cluster, target, plan).print()
        }
        (Format::Text, None) => {
            Page::stdout().findings(&seen.findings).verdict(&seen.findings, version, target).print()
        }
    }
    Ok(seen.verdict().into())
}

async fn assess(setup: &Setup, asked: &Asked) -> Result<(Assessment<Kubeadm>, Option<Goal>)> {
    let progress = Progress::on_stderr();
    let assess = async {
        let (accepted, cluster) = (setup.accepted(asked)?, setup.kubeadm().await?);
        let goal = setup.goal(asked).await?;
        Ok((
            funicular_upgrade::assess(
                &cluster,
                goal.as_ref(),
                &accepted,
                &setup.context(&progress),
            )
            .await?,
            goal,
        ))
    };
    let assessed = until_interrupted(Box::pin(assess)).await;
    progress.clear();
    assessed?.ok_or_else(|| Failure::new("interrupted; nothing was changed"))
}
