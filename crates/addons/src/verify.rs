//! A second reading of the add-ons' part in a plan, from its stages and edges alone.

use funicular_cluster::Layer;
use funicular_core::{Component, Goal, Order, Placement, Plan, Step};

use crate::action::{Action, is_never_pruned};
use crate::snapshot::Snapshot;

/// `own` picks the add-ons' steps out of a whole plan, and `layer` says what any other changes.
pub fn verify<A>(
    snapshot: &Snapshot,
    goal: &Goal,
    plan: &Plan<A>,
    own: impl Fn(&A) -> Option<&Action>,
    layer: impl Fn(&A) -> Option<Layer>,
) -> Vec<String> {
    let Some(contents) = goal.contents() else {
        let stray = plan.steps().filter(|step| own(&step.action).is_some());
        return stray.map(|step| format!("goal: {} is of no release", step.id)).collect();
    };
    let order = match Order::of(plan) {
        Ok(order) => order,
        Err(malformed) => return vec![malformed],
    };
    let steps = |chosen: &dyn Fn(&A) -> bool| {
        plan.steps().filter(|step| chosen(&step.action)).collect::<Vec<_>>()
    };
    let applies = |chosen: &dyn Fn(&Component) -> bool| {
        steps(
            &|it| matches!(own(it), Some(Action::ApplyComponent { component, .. }) if contents.component(component).is_some_and(chosen)),
        )
    };
    let mut violations = Vec::new();
    let mut require = |earlier: &[&Step<A>], later: &[&Step<A>], why: &str| {
        violations.extend(
            order
                .out_of_order(earlier, later)
                .map(|(early, late)| format!("{why}: {} must follow {}", late.id, early.id)),
        );
    };

    for Component { level, .. } in &contents.components {
        require(
            &applies(&|it| it.level < *level),
            &applies(&|it| it.level == *level),
            "levels go in order",
        );
    }
    let [first, between, last] =
        [Placement::BeforeControlPlane, Placement::BeforeNodes, Placement::AfterNodes]
            .map(|place| applies(&|it| it.placement() == place));
    let [planes, nodes] =
        [Layer::ControlPlane, Layer::Nodes].map(|wanted| steps(&|it| layer(it) == Some(wanted)));
    // On the way through several minors, some nodes must move before the last control plane.
    let last_plane = planes.iter().map(|step| order.stage(step)).max();
    let final_nodes: Vec<_> =
        nodes.iter().copied().filter(|step| Some(order.stage(step)) >= last_plane).collect();
    require(
        &first,
        &[&planes[..], &nodes].concat(),
        "the first levels come before the control plane",
    );
    require(&planes, &[&between[..], &last].concat(), "other levels need the new API");
    require(&between, &final_nodes, "the middle levels come before the nodes");
    require(&nodes, &last, "the last levels come after the nodes");

    let begins = steps(&|it| matches!(own(it), Some(Action::BeginRelease { .. })));
    let prunes = steps(&|it| matches!(own(it), Some(Action::PruneComponent { .. })));
    let ends = steps(&|it| matches!(own(it), Some(Action::CompleteRelease { .. })));
    let changes: Vec<_> = plan
        .stages
        .iter()
        .filter(|stage| stage.changes_cluster)
        .flat_map(|stage| &stage.steps)
        .collect();
    require(&begins, &changes, "the intent is recorded first");
    require(&applies(&|_| true), &prunes, "nothing is pruned before its successor works");
    require(&changes, &ends, "a release is complete last");
    if begins.is_empty() && !snapshot.has_begun(contents) {
        violations.push("record: the release is never begun".into());
    }

    for step in prunes {
        let Some(Action::PruneComponent { objects, .. }) = own(&step.action) else { continue };
        let is_wanted =
            |name| contents.components.iter().flat_map(|it| &it.objects).any(|it| it.key() == name);
        let wrong = objects.iter().find(|it| is_never_pruned(it) || is_wanted(it.key()));
        violations.extend(wrong.map(|it| format!("data: {} would delete {it}", step.id)));
    }
    for component in contents.components.iter().filter(|_| goal.scope.covers_workers()) {
        let is_there = snapshot
            .components
            .get(&component.id)
            .is_some_and(|it| it.record.checksum == component.checksum);
        if !is_there && applies(&|it| it.id == component.id).is_empty() {
            violations.push(format!("goal: {} stays behind", component.id));
        }
    }
    violations
}
