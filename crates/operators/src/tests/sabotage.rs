//! The verifier refuses each way of spoiling a sound plan.

use funicular_core::{Goal, Plan, Release, Version};
use funicular_engine::Platform;
use funicular_lab::Bundle;
use serde_json::json;

use crate::action::Deed;
use crate::state::{Csv, Mark, Run, Subscription};
use crate::{Action, Library, Operators, Snapshot, State, Verb, Verifier, Wish};

/// Under OLM v0, a mesh whose next version needs the next tracer, and which supports OpenShift 4.16.
fn snapshot(verb: Verb) -> Snapshot {
    let ceiling = json!({ "type": "olm.maxOpenShiftVersion", "value": "4.16" });
    let (tracer, mesh) = (
        Bundle::new("tracer", "1.0.0"),
        Bundle::new("mesh", "1.0.0").needing(&[("tracer", "<2.0.0")]),
    );
    let second = mesh.next("2.0.0").needing(&[("tracer", ">=2.0.0")]);
    let bundles = [
        tracer.clone(),
        mesh.with(|it| it.properties.push(ceiling)),
        tracer.next("2.0.0"),
        second.next("3.0.0"),
        second,
    ];
    let mut state = State {
        platform: Some(funicular_catalog::Platform::of(Version::new(4, 16, 1))),
        ..State::default()
    };
    for bundle in &bundles[..2] {
        let (spec, status) = (
            json!({ "name": bundle.package, "channel": "stable" }),
            json!({ "installedCSV": bundle.name() }),
        );
        state.subscriptions.push(Subscription::of(
            &json!({ "metadata": { "name": bundle.package }, "spec": spec, "status": status }),
        ));
        let mut csv = bundle.csv.clone();
        csv["status"]["phase"] = "Succeeded".into();
        csv["metadata"]["annotations"]["operatorframework.io/properties"] =
            json!({ "properties": bundle.all_properties() }).to_string().into();
        state.csvs.push(Csv::of(&csv, &state.subscriptions));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Bundle::catalog(&bundles, false)).unwrap();
    let library =
        Library::new(vec![file.path().display().to_string()], funicular_oci::Registries::default());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(Snapshot::take(state, Wish::to(verb), None, &library)).unwrap()
}

fn goal() -> Goal {
    Goal::new(Release::of(Version::new(4, 17, 1)))
}

#[test]
fn no_step_can_be_left_out() {
    let (snapshot, goal) = (&snapshot(Verb::Upgrade), &goal());
    let violations = |plan: &Plan<Action>| Operators::verify(snapshot, goal, plan).join("\n");
    let sound = Operators::plan(snapshot, goal);
    assert_eq!((sound.stages.len(), violations(&sound)), (4, String::new()));
    let without = |is_gone: fn(&Action) -> bool| {
        violations(&sound.filter_map(|it| Some(it.clone()).filter(|it| !is_gone(it))))
    };
    assert!(without(|it| it.deed == Deed::HoldSubscription).contains("is not held"));
    assert!(without(|it| it.deed == Deed::ReleaseOperator).contains("is never released"));
    assert!(
        without(|it| it.package == "tracer" && matches!(it.deed, Deed::AwaitOperator { .. }))
            .contains("is left without tracer >=2.0.0")
    );
    assert!(
        without(|it| matches!(it.deed, Deed::AwaitOperator { .. }))
            .contains("nothing waits for mesh.v3.0.0")
    );

    let mut leaping = sound.filter_map(|it| Some(it.clone()));
    leaping.stages.remove(1);
    assert!(violations(&leaping).contains("no edge leads from mesh 1.0.0 to mesh 3.0.0"));
}

#[test]
fn the_cluster_cannot_go_before_an_operator_that_does_not_support_it() {
    let goal = &goal();
    let snapshot = &snapshot(Verb::Accompany(vec![(Version::new(4, 16, 1), goal.version())]));
    let stages = Operators::plan(snapshot, goal).stages;
    let violations = |place: usize| {
        let mut verifier = Verifier::new(snapshot, goal);
        stages[..place].iter().for_each(|it| verifier.stage(it));
        verifier.cluster_moves(goal.version());
        stages[place..].iter().for_each(|it| verifier.stage(it));
        verifier.finish().concat()
    };
    assert_eq!(snapshot.moves().last().unwrap().bundle, "mesh.v2.0.0");
    assert_eq!(violations(stages.len()), "");
    assert!(violations(1).contains("supports OpenShift only up to 4.16"));
}

#[test]
fn a_run_releases_only_the_holds_of_its_own_kind() {
    let hops = vec![(Version::new(4, 16, 1), goal().version())];
    for (verb, by, releases) in [
        (Verb::Accompany(Vec::new()), Run::Operators, 0),
        (Verb::Accompany(Vec::new()), Run::Cluster, 2),
        (Verb::Accompany(hops), Run::Operators, 0),
        (Verb::Upgrade, Run::Operators, 2),
        (Verb::Upgrade, Run::Cluster, 0),
    ] {
        let mut snapshot = snapshot(verb);
        for it in &mut snapshot.state.subscriptions {
            it.is_automatic = false;
            it.hold = Some(Mark { by, ours: "Manual".into(), owners: "Automatic".into() });
        }
        let plan = Operators::plan(&snapshot, &goal());
        assert_eq!(
            plan.steps().filter(|it| it.action.deed == Deed::ReleaseOperator).count(),
            releases
        );
        assert_eq!(Operators::verify(&snapshot, &goal(), &plan), [""; 0]);
    }
}
