//! Upgrades that OLM v0 makes, and funicular checks and approves.

use anyhow::Result;
use funicular_lab::Bundle;
use serde_json::json;

use super::world::{Manager, World};
use crate::desk::Desk;

const APPROVALS: &str = ".items[*].spec.installPlanApproval";

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o1_every_hop_is_approved_in_turn_and_a_killed_run_resumes() -> Result<()> {
    let (desk, tracer) = (Desk::start()?, Bundle::new("tracer", "1.0.0"));
    let mesh = Bundle::new("mesh", "1.0.0").needing(&[("tracer", "<2.0.0")]);
    let world = World::start(&desk, Manager::Olm, &[&tracer, &mesh])?;
    world.install(&[&tracer, &mesh])?;
    world.set_approval("mesh", "Manual")?;
    let (tracer, mesh_2) = (
        tracer.next("2.0.0").with_another_selector(),
        mesh.next("2.0.0").needing(&[("tracer", ">=2.0.0")]),
    );
    let mesh_3 = mesh_2.next("3.0.0");
    world.publish(&[&tracer, &mesh_2, &mesh_3])?;
    world.until("subscription/mesh", ".status.currentCSV", "mesh.v2.0.0")?;

    let hops = world.json("operators plan mesh", 0)?["hops"].take();
    let hops: Vec<_> = crate::client::items(&hops)
        .iter()
        .map(|it| format!("{} {}", it["hop"], crate::client::text(&it["bundle"])))
        .collect();
    assert_eq!(hops, ["1 tracer.v2.0.0", "1 mesh.v2.0.0", "2 mesh.v3.0.0"]);
    world.begin("operators upgrade mesh")?.until(&["step-finished", "hold-subscription"])?;
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Manual Manual");
    world.expect("operators abort", 0, &["undone: operators/tracer"])?;
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Manual Automatic");

    // The plan is approved, and none of its CSVs is there yet to show a selector.
    world.while_stand_ins_rest(|| {
        world.begin("operators upgrade mesh")?.until(&["step-finished", "approve-plan"])?;
        world.expect("operators plan mesh", 0, &["recreate Deployment tracer"]).map(drop)
    })?;
    world.expect("operators upgrade mesh --yes", 0, &["exactly mesh.v3.0.0"])?;
    assert_eq!([world.deployed("mesh")?, world.deployed("tracer")?], ["3.0.0", "2.0.0"]);
    assert_eq!(
        world.get("clusterserviceversions", ".items[*].status.phase")?,
        "Succeeded Succeeded"
    );
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Manual Automatic");
    assert!(!world.kubectl("get subscriptions -o json")?.contains("funicular.dev"));
    world.expect("operators upgrade mesh --yes", 0, &["Nothing was changed"]).map(drop)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o8_a_plan_with_an_operator_that_nobody_named_is_not_approved() -> Result<()> {
    let (desk, [kiln, lathe]) =
        (Desk::start()?, ["kiln", "lathe"].map(|it| Bundle::new(it, "1.0.0")));
    let world = World::start(&desk, Manager::Olm, &[&kiln, &lathe])?;
    world.install(&[&kiln, &lathe])?;
    world.set_approval("kiln", "Manual")?;
    world.publish(&[&kiln.next("1.1.0"), &lathe.next("1.1.0")])?;
    world.until("subscription/lathe", ".status.currentCSV", "lathe.v1.1.0")?;
    world.expect(
        "operators upgrade kiln --yes",
        3,
        &["[install-plan-has-others] operators/lathe"],
    )?;
    assert!(world.get("installplans", ".items[*].spec.approved")?.contains("false"));
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Manual Automatic");
    world.expect("operators upgrade kiln lathe --yes", 0, &[])?;
    assert_eq!([world.deployed("kiln")?, world.deployed("lathe")?], ["1.1.0"; 2]);
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o4_and_o7_olm_is_not_set_going_on_bad_resources_and_a_crash_stops_the_run() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("jig", "1.0.0"));
    let world = World::start(&desk, Manager::Olm, &[&first])?;
    world.install(&[&first])?;
    world.resource(&first, "large", &json!({ "size": 50 }))?;
    let second = first
        .next("1.1.0")
        .with(|it| (it.fields()["size"]["maximum"], it.channels) = (10.into(), vec!["next"]));
    let third = second.next("1.2.0").crashing();
    world.publish(&[&second, &third, &third.next("1.3.0")])?;
    let upgrade = "operators upgrade jig --channel next --yes --accept crd-unsafe-change";
    world.expect(
        &format!("{upgrade},resource-fails-schema"),
        3,
        &["operators/large .spec.size"],
    )?;
    assert_eq!(world.get("subscription/jig", ".spec.channel")?, "stable");

    world.resource(&first, "large", &json!({ "size": 10 }))?;
    world.expect(upgrade, 1, &["keeps crashing", "OLM has no way back"])?;
    assert_eq!(world.deployed("jig")?, "1.2.0");
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Manual");
    world.expect("operators check", 0, &["[operator-run-unfinished]"]).map(drop)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_gate_that_fails_after_the_last_hop_keeps_the_hold_until_it_passes() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("awl", "1.0.0"));
    let world = World::start(&desk, Manager::Olm, &[&first])?;
    world.install(&[&first])?;
    let second = first.next("1.1.0").with(|it| it.channels = vec!["next"]);
    let beyond = second.next("2.0.0").with(|it| it.csv["spec"]["minKubeVersion"] = "1.99.0".into());
    world.publish(&[&second, &beyond])?;
    world.expect("operators upgrade awl --channel next --yes", 3, &["[operator-stops-short]"])?;

    let version = |wanted: &str| {
        let csv = json!({ "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "namespace": "operators", "field": "spec.version", "equals": wanted });
        world.set_gate(&json!({ "name": "picky", "timeout": "2s", "object": csv }))
    };
    let upgrade = "operators upgrade awl@1.1.0 --channel next --yes";
    version("0.1.0")?;
    world.expect(upgrade, 1, &["may take it further", "picky"])?;
    assert_eq!(world.get("subscription/awl", ".spec.channel")?, "stable");
    version("1.0.0")?;
    for _ in 0..2 {
        world.expect(upgrade, 1, &["picky"])?;
        assert_eq!(
            [world.deployed("awl")?, world.get("subscriptions", APPROVALS)?],
            ["1.1.0", "Manual"]
        );
    }
    version("1.1.0")?;
    world.expect(upgrade, 0, &[])?;
    assert_eq!(world.get("subscriptions", APPROVALS)?, "Automatic");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_first_install_that_waits_is_approved_only_by_name() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("rasp", "1.0.0"));
    let world = World::start(&desk, Manager::Olm, &[&first, &first.next("1.1.0")])?;
    world.subscribe(&first, "Manual")?;
    world.until("installplans", ".items[*].status.phase", "RequiresApproval")?;
    world.until("subscription/rasp", ".status.currentCSV", "rasp.v1.0.0")?;
    world.expect("operators check", 0, &["`funicular operators upgrade rasp`"])?;
    world.expect("operators upgrade --all --yes", 0, &["Nothing was changed"])?;
    world.expect(
        "operators upgrade rasp --channel beta --yes",
        3,
        &["another channel than beta"],
    )?;
    world.expect(
        "operators upgrade rasp --yes",
        0,
        &["exactly rasp.v1.0.0", "exactly rasp.v1.1.0"],
    )?;
    assert_eq!(world.deployed("rasp")?, "1.1.0");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_version_that_olm_would_fail_is_not_approved() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("adze", "1.0.0"));
    let world = World::start(&desk, Manager::Olm, &[&first])?;
    world.install(&[&first])?;
    world.set_approval("adze", "Manual")?;
    world.publish(&[&first.next("1.1.0").installable(&["AllNamespaces"])])?;
    world.until("subscription/adze", ".status.currentCSV", "adze.v1.1.0")?;
    let refusal = ["[olm-refuses-bundle]", "OwnNamespace, which OperatorGroup own needs"];
    world.expect("operators upgrade adze --yes", 3, &refusal)?;
    world.expect(
        "operators upgrade adze --watch shop --yes",
        3,
        &["OLM decides what it watches"],
    )?;
    assert!(world.get("installplans", ".items[*].spec.approved")?.contains("false"));
    assert_eq!(world.deployed("adze")?, "1.0.0");
    Ok(())
}
