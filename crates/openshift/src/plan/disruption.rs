//! What a plan will do to the cluster's users, in sentences.

use std::collections::BTreeMap;

use funicular_core::{Minor, Plan, text};

use crate::action::Action;
use crate::work::Work;

pub fn describe(work: &Work, plan: &Plan<Action>) -> Vec<String> {
    let Work { snapshot, goal, .. } = work;
    let (hops, mut said) = (work.hops(), Vec::new());
    if let [first, .., last] = hops {
        let stops: Vec<_> = hops.iter().map(|hop| hop.to.version.to_string()).collect();
        said.push(format!("The way: {} to {}.", first.from, stops.join(", then ")));
        if let Some(direct) =
            work.router().hop(first.from, last.to.version).filter(|_| goal.via.is_empty())
        {
            let counts = |risk: &&&crate::graph::Risk| {
                risk.exposure(&snapshot.exposures) != crate::graph::Exposure::Clear
            };
            let risks = text::list(direct.risks.iter().filter(counts).map(|risk| risk.id()));
            said.extend(
                (!risks.is_empty()).then(|| format!("The direct update is avoided for {risks}.")),
            );
        }
    }
    if !hops.is_empty() {
        let times = text::times(hops.len());
        said.push(if snapshot.is_single_node {
            format!("OUTAGE: the only control-plane node reboots {times}, and the API and its pods are down meanwhile.")
        } else {
            format!("Each control-plane node is drained and reboots {times}, one at a time. The API stays up.")
        });
    }
    let mut reboots: BTreeMap<&str, usize> = BTreeMap::new();
    for step in
        plan.steps().filter(|step| matches!(step.action, Action::RollPool { until: None, .. }))
    {
        *reboots.entry(&step.subject).or_default() += 1;
    }
    for pool in snapshot.worker_pools() {
        let (name, nodes) = (&pool.name, text::count(pool.machines.len(), "node"));
        match reboots.get(name.as_str()) {
            Some(&times) => said.push(format!(
                "Pool {name}, {nodes}: each is drained and reboots {}, {} at a time.",
                text::times(times),
                pool.max_unavailable
            )),
            None if !hops.is_empty() => {
                said.push(format!("Pool {name}, {nodes}, stays paused at its old version."))
            }
            None => {}
        }
    }
    if work.new_hops().next().is_some() {
        said.extend(cautions(work));
    }
    said.iter().map(|sentence| text::scrub(sentence)).collect()
}

fn cautions(work: &Work) -> impl Iterator<Item = String> {
    let Work { snapshot, goal, .. } = work;
    let is_old = snapshot.version.completed().minor <= Minor(4, 12);
    let later_minors = work
        .new_hops()
        .filter(|hop| hop.changes_minor() && hop.from.minor > snapshot.version.completed().minor);
    [
        (true, "Once the cluster has accepted a release, the update can be neither paused nor taken back."),
        (!goal.rollout.backs_up, "NO BACKUP of etcd is taken. Pass --backup, or make sure that yours is fresh."),
        (goal.rollout.backs_up, "A privileged pod backs etcd up to a control-plane node. Copy the backup elsewhere."),
        (goal.rollout.pre_pulls, "A privileged pod on each node pulls the images."),
        (later_minors.count() > 0, "Each minor brings its own admin gates. The run stops at one that --accept does not name."),
        (
            is_old && snapshot.worker_pools().next().is_some(),
            "Up to 4.12, a paused pool misses the rotation of the kubelets' authority. Do not leave it paused for weeks.",
        ),
    ]
    .into_iter()
    .filter(|(applies, _)| *applies)
    .map(|(_, sentence)| sentence.to_owned())
}
