//! `operators check` and `operators plan`.

use funicular_catalog::Version;
use funicular_core::{Failure, Finding, Result, Verdict, text};
use funicular_operators::{Installed, Library, Moved, Operators, Snapshot, Verb, Wish};
use funicular_upgrade::{Assessment, judge};
use serde_json::json;

use crate::Exit;
use crate::arguments::Format;
use crate::arguments::operators::{Package, Supposed, version};
use crate::commands::assess::for_pipelines;
use crate::offline::{self, Offline};
use crate::operators::{Origin, connect};
use crate::setup::Setup;
use crate::show::{self, Page};

pub async fn check(
    setup: &Setup,
    library: &Library,
    wish: Wish,
    accept: &[String],
) -> Result<Exit> {
    let seen = assess(setup, library, wish, accept).await?;
    let (findings, installed) = (&seen.findings, seen.snapshot.installed());
    let sentence = match installed.len() {
        0 => format!(
            "no installed operator was found{}.",
            seen.snapshot.wish.namespace.as_ref().map(|it| format!(" in {it}")).unwrap_or_default()
        ),
        number => format!("{}, and none is stuck.", text::count(number, "operator")),
    };
    match setup.format() {
        Format::Json => show::json(
            json!({ "verdict": seen.verdict(), "findings": findings, "operators": installed }),
        ),
        Format::Text => {
            let row = |it: &Installed| {
                let channel = it.channel.clone().unwrap_or_default();
                vec![
                    it.namespace.clone(),
                    it.package.clone(),
                    it.version.to_string(),
                    channel,
                    it.manager.into(),
                ]
            };
            let mut page = Page::stdout();
            if !installed.is_empty() {
                page = page
                    .table(
                        &["NAMESPACE", "PACKAGE", "VERSION", "CHANNEL", "MANAGER"],
                        installed.iter().map(row),
                    )
                    .gap();
            }
            page.findings(findings).conclusion(findings, verdict(findings, sentence)).print()
        }
        format => for_pipelines(format, findings, verdict(findings, sentence)),
    }
    Ok(seen.verdict().into())
}

pub async fn plan(
    setup: &Setup,
    library: &Library,
    wish: Wish,
    supposed: &Supposed,
    accept: &[String],
) -> Result<Exit> {
    let accepted = setup.accepted(accept)?;
    let seen = if is_without_cluster(setup, library, supposed).await {
        super::catalogs::required(library).await?;
        let platform =
            supposed.cluster_version.map(|it| funicular_catalog::Platform::of(it.lowest()));
        let snapshot =
            Snapshot::suppose(&installed(supposed, &wish)?, platform, wish, library).await?;
        judge::<Operators>(snapshot, None, &accepted, setup.policy())?
    } else {
        assess(setup, library, wish, accept).await?
    };
    let (findings, moves) = (&seen.findings, seen.snapshot.moves());
    let page = Page::stdout().findings(findings);
    match (setup.format(), &seen.plan) {
        (Format::Json, plan) => show::json(
            json!({ "verdict": seen.verdict(), "findings": findings, "hops": moves, "plan": plan }),
        ),
        (_, Some(plan)) if plan.is_empty() => page.success("Nothing to do.").print(),
        (_, Some(plan)) => page.steps(&format!("Plan: {}", seen.snapshot.wish), plan).print(),
        (_, None) if moves.is_empty() => {
            page.conclusion(findings, verdict(findings, "nothing is to move.".into())).print()
        }
        (_, None) => {
            let row = |it: &Moved| {
                let from = it.from.as_ref().map_or_else(|| "-".into(), Version::to_string);
                vec![it.hop.to_string(), it.package.clone(), from, it.version.to_string()]
            };
            let sentence = "these versions fit together. Nothing was checked against a cluster.";
            page.table(&["HOP", "PACKAGE", "FROM", "TO"], moves.iter().map(row))
                .gap()
                .conclusion(findings, verdict(findings, sentence.into()))
                .print()
        }
    }
    Ok(seen.verdict().into())
}

/// With a plan, unless the wish is only to check.
pub async fn assess(
    setup: &Setup,
    library: &Library,
    wish: Wish,
    accept: &[String],
) -> Result<Assessment<Operators<'static>>> {
    let accepted = setup.accepted(accept)?;
    let snapshot = look(setup, library, wish).await?;
    let goal = super::goal(setup, &snapshot.state, &snapshot.wish, accept)?;
    let goal = Some(&goal).filter(|_| snapshot.wish.verb != Verb::Check);
    judge(snapshot, goal, &accepted, setup.policy())
}

async fn look(setup: &Setup, library: &Library, wish: Wish) -> Result<Snapshot> {
    let origin = match setup.from().map(offline::read).transpose()? {
        None => Origin::Live(connect(setup).await?.0),
        Some(Offline::Snapshot(_, state)) => Origin::Saved(state),
        Some(Offline::OpenShift(capture)) => Origin::Files(capture.documents),
        Some(Offline::Objects(documents)) => Origin::Files(documents),
    };
    origin.look(origin.state().await?, wish, library).await
}

async fn is_without_cluster(setup: &Setup, library: &Library, supposed: &Supposed) -> bool {
    let names_one = setup.has_hosts() || setup.names_a_kubeconfig() || setup.from().is_some();
    if !supposed.installed.is_empty() || supposed.cluster_version.is_some() {
        true
    } else if let (false, true, Err(failure)) =
        (names_one, library.has_named(), setup.login().await)
    {
        show::warning(&format!("planning without a cluster: {failure}"));
        true
    } else {
        false
    }
}

fn installed(supposed: &Supposed, wish: &Wish) -> Result<Vec<(String, Version)>> {
    let only = wish.packages.keys().next().filter(|_| wish.packages.len() == 1);
    let read = |text: &String| {
        let whole = text.parse().ok().and_then(|it: Package| Some((it.name, it.version?)));
        whole.or_else(|| Some((only?.clone(), version(text).ok()?))).ok_or_else(|| {
            Failure::new(format!("--installed {text:?} does not say a package and its version"))
                .remedy("Write it as in --installed kiali@1.89.0.")
        })
    };
    supposed.installed.iter().map(read).collect()
}

/// In a word, and in a sentence, which is `ready` if nothing is in the way.
fn verdict(findings: &[Finding], ready: String) -> (&'static str, String) {
    match Verdict::of(findings) {
        Verdict::Ready => ("Ready", ready),
        _ => show::verdict(findings, None, None),
    }
}
