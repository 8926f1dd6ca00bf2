//! `abort`.

use funicular_core::{Failure, Result, text};
use funicular_engine::{Abortable, TakenBack};
use funicular_upgrade::Aborted;
use serde_json::json;

use super::{operator_name, until_interrupted};
use crate::Exit;
use crate::arguments::{Asked, Format};
use crate::operators::together;
use crate::setup::Setup;
use crate::show::{self, Page, Progress};

pub async fn abort(setup: &Setup) -> Result<Exit> {
    let asked = &Asked::default();
    match crate::openshift::detect(setup, asked).await? {
        Some(cluster) => {
            abort_on(setup, &together(setup, &asked.sources, &cluster)?, "status").await
        }
        None => {
            abort_on(setup, &together(setup, &asked.sources, &setup.kubeadm().await?)?, "status")
                .await
        }
    }
}

/// `viewer` is the command that shows what is left.
pub(super) async fn abort_on(
    setup: &Setup,
    cluster: &impl Abortable,
    viewer: &str,
) -> Result<Exit> {
    let journal = setup.journal()?;
    let progress = Progress::on_stderr();
    let cx = setup.context(&progress);
    let abort = funicular_upgrade::abort(
        cluster,
        journal,
        operator_name(),
        |release| setup.plain_goal(release),
        &cx,
    );
    let aborted = until_interrupted(Box::pin(abort)).await;
    progress.clear();
    let interrupted =
        || Aborted { failure: Some(Failure::new("interrupted")), ..Aborted::default() };
    let Aborted { run, taken_back: TakenBack { undone, unfit, left, .. }, failure } =
        aborted?.unwrap_or_else(interrupted);
    let is_over = failure.is_none() && left.is_empty();
    let exit = if is_over { Exit::Success } else { Exit::Stopped };
    if setup.format() == Format::Json {
        let entry =
            |(subject, change): &(String, String)| json!({ "subject": subject, "change": change });
        let (undone, left): (Vec<_>, Vec<_>) =
            (undone.iter().map(entry).collect(), left.iter().map(entry).collect());
        show::json(
            json!({ "run": run, "undone": undone, "left": left, "unfit": unfit, "failure": failure }),
        );
        return Ok(exit);
    }

    for (host, why) in &unfit {
        show::warning(&format!("{host} is not put back in use: {why}"));
    }
    if let Some(failure) = &failure {
        Page::stderr().failure(failure).print();
    }
    let lines =
        undone.iter().map(|it| ("undone: ", it)).chain(left.iter().map(|it| ("left: ", it)));
    let page = lines.fold(Page::stdout(), |page, (label, (subject, change))| {
        page.line(label, &text::scrub(&format!("{subject}: {change}")))
    });
    let closing = match (&run, undone.is_empty()) {
        _ if !is_over => {
            "Not everything is undone. Mend the cause, and run the same command again.".to_owned()
        }
        (None, true) => "No run is unfinished here, and no temporary change was found.".to_owned(),
        (None, false) => format!("What was upgraded stays so; `funicular {viewer}` shows it."),
        (Some(run), _) => {
            format!(
                "Run {run} is aborted. What it upgraded stays so; `funicular {viewer}` shows it."
            )
        }
    };
    page.line("", &closing).print();
    Ok(exit)
}
