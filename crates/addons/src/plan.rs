//! A stage for each run level, and where in the cluster's own plan each belongs.

use funicular_core::{Goal, Placement, Stage, Step, text};

use crate::action::Action;
use crate::record::State;
use crate::snapshot::Snapshot;

#[derive(Default)]
pub struct Stages {
    /// In order. The first of all records that the release has begun.
    pub levels: Vec<(Placement, Stage<Action>)>,
    /// After everything else.
    pub last: Option<Stage<Action>>,
}

fn stage(name: String, steps: Vec<Step<Action>>) -> Stage<Action> {
    Stage { name, changes_cluster: true, steps }
}

pub fn stages(snapshot: &Snapshot, goal: &Goal) -> Stages {
    let Some(contents) = goal.contents() else { return Stages::default() };
    let (release, has_begun) = (&contents.name, snapshot.has_begun(contents));
    let begin = Step::new(Action::BeginRelease { release: release.clone() });
    let mut levels = Vec::from_iter(
        (!has_begun).then(|| (Placement::BeforeControlPlane, stage("release".into(), vec![begin]))),
    );
    let pending: Vec<_> = snapshot.pending(goal).collect();
    for level in pending.chunk_by(|one, next| one.level == next.level) {
        let steps = level.iter().map(|it| {
            Step::new(Action::ApplyComponent {
                component: it.id.clone(),
                checksum: it.checksum.clone(),
                objects: it.objects.len(),
                has_chart: it.chart.is_some(),
                mends: snapshot
                    .components
                    .get(&it.id)
                    .is_some_and(|known| known.record.checksum == it.checksum),
            })
        });
        levels.push((
            level[0].placement(),
            stage(format!("level {}", level[0].level), steps.collect()),
        ));
    }
    if !goal.scope.covers_workers() {
        return Stages { levels, last: None };
    }

    let prunes = snapshot.dropped(contents).into_iter().map(|it| {
        let names = |are_kept| {
            let entries = it.objects.iter().filter(|entry| entry.is_never_pruned() == are_kept);
            entries.map(|entry| entry.name.clone()).collect()
        };
        Action::PruneComponent {
            component: it.id.to_owned(),
            objects: names(false),
            kept: names(true),
        }
    });
    let is_complete =
        has_begun && snapshot.release.desired().is_some_and(|it| it.state == State::Completed);
    let complete = (!is_complete).then(|| Action::CompleteRelease { release: release.clone() });
    let mut steps: Vec<Step<Action>> = Vec::new();
    for action in prunes.chain(complete) {
        steps.push(Step::new(action).after(steps.last()));
    }
    Stages { levels, last: (!steps.is_empty()).then(|| stage("release".into(), steps)) }
}

pub fn disruption(snapshot: &Snapshot, goal: &Goal) -> Vec<String> {
    let mut names: Vec<_> = snapshot.pending(goal).map(|it| it.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    let applies = format!(
        "The pods of {} are replaced as their own manifests say. A level that fails stops the run, and is not taken back.",
        text::list(&names)
    );
    let records =
        "The release is recorded in the cluster, in two custom resources of funicular's own.";
    let is_first = goal.contents().is_some() && snapshot.release.history.is_empty();
    [(!names.is_empty()).then_some(applies), is_first.then(|| records.to_owned())]
        .into_iter()
        .flatten()
        .collect()
}
