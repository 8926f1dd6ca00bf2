//! The way to the goal: whether there is one, its risks, and the pools along it.

use std::collections::BTreeSet;

use funicular_cluster::check::{DOWNGRADE, SKEW};
use funicular_core::{Canaries, Finding, Problem, Rule, Scope, Severity, Share, text};

use crate::channel;
use crate::graph::Exposure;
use crate::snapshot::Pool;
use crate::work::{Work, supports};

const NO_PATH: Rule = Rule::blocker(
    "update-path-missing",
    "No chain of supported updates leads to the target. If the update service could not be asked, or only \
     the cluster's own list of next hops was seen, the way is unknown instead.",
);
const RISK: Rule = Rule::blocker(
    "risk-*",
    "Every way to the target has a conditional update, and this risk of it applies to the cluster. One whose \
     query could not be evaluated is unknown, not clear. Each is accepted by its own name.",
)
.waivable();
pub const POOL_LEFT_BEHIND: Rule = Rule::blocker(
    "pool-left-behind",
    "Someone else has paused a pool, and funicular lifts only its own pauses. The run would end with those \
     nodes at their old version.",
)
.waivable();
const POOL_SETTING: Rule = Rule::blocker(
    "pool-setting-unsupported",
    "The machine-config operator chooses which nodes of a pool go, and how many at once. A setting that says \
     otherwise cannot be kept. If this is accepted, it is ignored.",
)
.waivable();

pub const RULES: &[Rule] = &[NO_PATH, RISK, POOL_LEFT_BEHIND, POOL_SETTING];

pub fn findings(work: &Work) -> Vec<Finding> {
    let mut findings = Vec::from_iter(missing(work));
    let mut told = BTreeSet::new();
    for hop in work.new_hops() {
        for risk in &hop.risks {
            let (severity, verdict) = match risk.exposure(&work.snapshot.exposures) {
                Exposure::Clear => continue,
                Exposure::Exposed => (Severity::Blocker, "applies to this cluster".into()),
                Exposure::Unknown(why) => {
                    (Severity::Unknown, format!("may apply to this cluster ({why})"))
                }
            };
            let message =
                format!("a known risk of the update from {} {verdict}: {}", hop.from, risk.message);
            let problem = Problem::new(
                &hop.to.version.to_string(),
                message,
                format!("Read {} and choose another target.", risk.url),
            );
            if told.insert((hop.to.version, risk.id())) {
                findings.push(Finding { id: risk.id(), severity, ..RISK.found(problem) });
            }
        }
    }
    findings.extend(work.snapshot.worker_pools().flat_map(|pool| of_pool(work, pool)));
    findings.extend(idle_rules(work));
    findings
}

fn missing(work: &Work) -> Option<Finding> {
    let Work { snapshot, goal, hops } = work;
    let (from, to) = (snapshot.version.desired.version, goal.version());
    if to < from {
        let remedy = if to.minor.0 < from.minor.0 {
            "Name a version of OpenShift, not of Kubernetes."
        } else {
            "Name a newer version."
        };
        return Some(DOWNGRADE.found(Problem::new(
            "cluster",
            format!("OpenShift {from} is newer than {to}"),
            remedy,
        )));
    }
    if goal.scope == Scope::Nodes && to > from {
        let message = format!("only the nodes are to move, and the control plane is at {from}");
        return Some(NO_PATH.found(Problem::new("cluster", message, "Leave --only out.")));
    }
    if hops.is_some() {
        return None;
    }
    let channel =
        goal.channel.as_deref().or(snapshot.version.channel.as_deref()).unwrap_or(channel::USUAL);
    let offered =
        text::list(snapshot.version.offers.iter().map(|it| it.payload.version.to_string()));
    let mut detail =
        Vec::from_iter((!offered.is_empty()).then(|| format!("The cluster lists {offered}.")));
    detail.extend(
        snapshot
            .version
            .conditions
            .at("RetrievedUpdates", false)
            .map(|it| format!("The cluster says: {}", it.why())),
    );
    let (severity, message, remedy) =
        match (&snapshot.graph_fault, snapshot.graph.releases.get(&to)) {
            (Some(fault), _) => (
                Severity::Unknown,
                format!("the way to {to} is not known: {fault}"),
                "Pass the update graph with --graph FILE or URL.".into(),
            ),
            (None, Some(release))
                if !release.channels.is_empty()
                    && channel::with(channel, to, &snapshot.graph).is_none() =>
            {
                (
                    Severity::Blocker,
                    format!("{to} is only in the channels {}", text::list(&release.channels)),
                    "Name one with --channel.".into(),
                )
            }
            (None, known) => {
                let what = if known.is_some() {
                    format!("no supported updates lead from {from} to")
                } else {
                    "the update graph does not have".into()
                };
                (
                    Severity::Blocker,
                    format!("{what} {to}"),
                    format!(
                        "Let funicular choose the patch, with --to {}, or try another --channel.",
                        to.minor
                    ),
                )
            }
        };
    Some(Finding {
        severity,
        ..NO_PATH.found(Problem::new("cluster", message, remedy).detail(&detail))
    })
}

/// A mistyped name must not silently cost a rollout its canaries.
fn idle_rules<'a>(work: &'a Work) -> impl Iterator<Item = Finding> + 'a {
    let pools = || work.snapshot.pools.iter().filter(|pool| !pool.is_control_plane);
    let is_idle = move |rules: &&funicular_core::Pool| {
        rules.name != funicular_core::Pool::REST
            && !work.snapshot.pools.is_empty()
            && pools().all(|pool| work.rules_for(pool).name != rules.name)
    };
    work.goal.rollout.pools.all().iter().filter(is_idle).map(move |rules| {
        let remedy = format!(
            "Name one of these in its `groups`: {}.",
            text::list(pools().map(|pool| &pool.name))
        );
        POOL_SETTING.found(Problem::new(
            &rules.name,
            "this pool of the config file takes no machine config pool of workers",
            remedy,
        ))
    })
}

fn of_pool(work: &Work, pool: &Pool) -> Vec<Finding> {
    let Work { snapshot, goal, .. } = work;
    let (rules, minor, mut findings) = (work.rules_for(pool), snapshot.minor_of(pool), Vec::new());
    if !work.rolls(pool) {
        if let Some(hop) = work.new_hops().find(|hop| !supports(hop.to.version.minor, minor)) {
            let message = format!(
                "the pool would stay at {minor}, which a control plane of {} does not support",
                hop.to.version.minor
            );
            findings.push(SKEW.found(Problem::new(
                &pool.name,
                message,
                "Let the pool be updated, or choose a nearer target.",
            )));
        } else if pool.pause.is_theirs()
            && goal.scope.covers_workers()
            && !rules.paused
            && !snapshot.pool_runs(pool, goal.version())
        {
            let message = format!("the pool is paused, so it would stay behind {}", goal.version());
            findings.push(POOL_LEFT_BEHIND.found(Problem::new(
                &pool.name,
                message,
                "Unpause it, and let it settle first.",
            )));
        }
        return findings;
    }
    let group = std::slice::from_ref(&pool.name);
    let is_split =
        pool.machines.iter().any(|it| goal.rollout.pools.of(&it.labels, group).name != rules.name);
    let differs = rules.max_unavailable != Share::Nodes(1)
        && rules.max_unavailable.of(pool.machines.len()) != pool.max_unavailable;
    let settings = [
        (
            is_split,
            "labels that take only some of its nodes",
            "Give those nodes a machine config pool of their own.",
        ),
        (
            matches!(rules.canaries, Canaries::Named(_)),
            "canaries by name",
            "Give them a machine config pool whose name has \"canary\" in it.",
        ),
        (
            rules.one_zone_at_a_time && pool.max_unavailable > 1,
            "oneZoneAtATime",
            "Set the machine config pool's maxUnavailable to 1.",
        ),
        (
            differs,
            "another maxUnavailable than the pool's own",
            "Set it on the machine config pool.",
        ),
    ];
    findings.extend(settings.into_iter().filter(|(applies, ..)| *applies).map(
        |(_, setting, remedy)| {
            POOL_SETTING.found(Problem::new(
                &pool.name,
                format!("the config file's pool {} has {setting}", rules.name),
                remedy,
            ))
        },
    ));
    findings
}
