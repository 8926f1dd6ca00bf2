//! What OLM leaves stuck, freed with nothing reinstalled.

use anyhow::{Result, ensure};
use funicular_lab::{Bundle, wait_for};
use serde_json::json;

use super::olm::NAMESPACE;
use super::world::{Manager, World};
use crate::desk::Desk;

/// By version, since kubectl remembers one that has since been dropped.
const INGOTS: &str = "deployments,ingots.v1.ingot.example.com";
pub const IDS: &str = ".items[*].metadata.uid";

/// F3. `spoil` is to wedge the upgrade of the mesh's dependency to the bundle that it is given.
fn a_mesh_is_held_up(
    manager: Manager,
    id: &str,
    spoil: impl Fn(&World, &Bundle) -> Result<()>,
) -> Result<()> {
    let (desk, tracer) = (Desk::start()?, Bundle::new("tracer", "1.0.0"));
    let mesh = Bundle::new("mesh", "1.0.0").needing(&[("tracer", ">=1.0.0")]);
    let world = World::start(&desk, manager, &[&tracer, &mesh])?;
    world.install(&[&tracer, &mesh])?;
    world.resource(&tracer, "ours", &json!({ "size": 5 }))?;
    let before = world.get("deployments,tracers,customresourcedefinitions", IDS)?;

    let (tracer, mesh) =
        (tracer.next("1.1.0"), mesh.next("2.0.0").needing(&[("tracer", ">=1.1.0")]));
    spoil(&world, &tracer)?;
    world.diagnosed(id)?;
    world.publish(&[&mesh])?;
    let cause = [
        &format!("[{id}] operators/tracer"),
        "tracers.tracer.example.com",
        "mesh depends on tracer",
    ];
    // It flaps, so one look proves little.
    for _ in 0..5 {
        world.expect("operators check", 3, &cause)?;
    }
    world.expect("operators upgrade mesh --yes", 3, &cause)?;
    world.expect("operators repair", 2, &["No CRD is deleted", "--yes"])?;
    assert_eq!(world.deployed("mesh")?, "1.0.0");

    world.expect("operators repair --yes", 0, &["saved in"])?;
    world.runs(&tracer)?;
    world.runs(&mesh)?;
    assert_eq!(world.get("deployments,tracers,customresourcedefinitions", IDS)?, before);
    let saved = world
        .path("state/repairs")
        .read_dir()?
        .map(|it| std::fs::read_to_string(it?.path()))
        .collect::<Result<String, _>>()?;
    assert!(saved.contains("ClusterServiceVersion") && saved.contains("tracer.v"));
    wait_for("all to be well", 30, || world.expect("operators check", 0, &["none is stuck"]))
        .map(drop)
}

pub fn leave_a_copy(world: &World, next: &Bundle) -> Result<()> {
    let mut copy = Bundle::new("tracer", "0.9.0").csv;
    copy["metadata"]["labels"] = json!({ "olm.copiedFrom": "tools" });
    copy["metadata"]["annotations"] = json!({ "olm.operatorNamespace": NAMESPACE });
    world.apply(&copy)?;
    let status = json!({ "status": { "phase": "Succeeded", "reason": "Copied" } });
    world.kubectl(&format!(
        "patch clusterserviceversion tracer.v0.9.0 --subresource=status --type=merge -p {status}"
    ))?;
    world.publish(&[next])
}

/// Today's OLM collects such a copy by itself, so only the stand-in can show this.
#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f3_a_leftover_copy_is_deleted() -> Result<()> {
    a_mesh_is_held_up(Manager::StandInOlm, "csv-leftover-copy", leave_a_copy)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f3_a_lost_link_is_mended() -> Result<()> {
    a_mesh_is_held_up(Manager::Olm, "csv-replaces-lost", |world, next| {
        world.while_csvs_stand_still(|| {
            world.publish(&[next])?;
            world.until("subscription/tracer", ".status.installedCSV", &next.name())?;
            world.kubectl(r#"patch clusterserviceversion tracer.v1.1.0 --type=merge -p {"spec":{"replaces":null}}"#).map(drop)
        })
    })
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o2_a_subscription_adopts_its_csv_only_if_that_is_accepted() -> Result<()> {
    let (desk, dowel) = (Desk::start()?, Bundle::new("dowel", "1.0.0"));
    let world = World::start(&desk, Manager::Olm, &[&dowel])?;
    world.install(&[&dowel])?;
    let before = world.get("deployments", IDS)?;
    world.kubectl("delete subscription dowel")?;
    world.subscribe(&dowel, "Automatic")?;
    assert!(world.diagnosed("subscription-link-lost")?.contains("the link between them is lost"));
    world.expect(
        "operators repair --yes",
        3,
        &["NOT DOCUMENTED BY OLM", "--accept repair-adopt-csv"],
    )?;
    assert_eq!(world.get("subscription/dowel", ".status.installedCSV")?, "");

    world.expect("operators repair --yes --accept repair-adopt-csv", 0, &[])?;
    world.publish(&[&dowel.next("1.1.0")])?;
    world.runs(&dowel.next("1.1.0"))?;
    assert_eq!(world.get("deployments", IDS)?, before);
    Ok(())
}

/// Leaves OLM with a plan that has failed, for a stored version that the new CRD lacks.
fn fail_a_plan(desk: &Desk) -> Result<(World<'_>, Bundle)> {
    let first = Bundle::new("ingot", "1.0.0").serving(&["v1alpha1"]);
    let second = first.next("1.5.0").serving(&["v1alpha1", "v1"]);
    let third = second.next("2.0.0").serving(&["v1", "v2"]);
    let world = World::start(desk, Manager::Olm, &[&first])?;
    world.install(&[&first])?;
    world.resource(&first, "ours", &json!({ "size": 5 }))?;
    world.publish(&[&second])?;
    world.runs(&second)?;
    world.publish(&[&third])?;
    assert!(world.diagnosed("install-plan-failed")?.contains("[crd-needs-migration]"));
    Ok((world, third))
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_failed_plan_is_resumed_once_its_resources_are_migrated() -> Result<()> {
    let desk = Desk::start()?;
    let (world, last) = fail_a_plan(&desk)?;
    let before = world.get(INGOTS, IDS)?;
    world.expect(
        "operators repair --yes",
        1,
        &["trim its storedVersions", "--accept repair-resume-plan"],
    )?;
    world.expect("operators repair --yes --accept repair-resume-plan", 0, &[])?;
    world.runs(&last)?;
    assert_eq!(world.get(INGOTS, IDS)?, before);
    assert_eq!(world.get("ingots.v1.ingot.example.com/ours", ".spec.size")?, "5");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn an_upgrade_whose_plan_was_deleted_is_planned_anew() -> Result<()> {
    let desk = Desk::start()?;
    let (world, last) = fail_a_plan(&desk)?;
    let before = world.get(INGOTS, IDS)?;
    world.expect("operators repair --yes", 1, &["trim its storedVersions"])?;
    world.kubectl(&format!(
        "delete installplan {}",
        world.get("subscription/ingot", ".status.installPlanRef.name")?
    ))?;
    world.diagnosed("install-plan-missing")?;
    world.expect(
        "operators repair --yes --accept repair-rewind-subscription",
        0,
        &["point Subscription ingot back at ingot.v1.5.0"],
    )?;
    world.runs(&last)?;
    ensure!(world.get(INGOTS, IDS)? == before, "something was made anew");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o5_a_deployment_that_olm_cannot_update_is_deleted() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("lathe", "1.0.5"));
    let (world, second) = (
        World::start(&desk, Manager::Olm, &[&first])?,
        first.next("1.0.6").with_another_selector(),
    );
    world.install(&[&first])?;
    world.publish(&[&second])?;
    world.diagnosed("deployment-selector-changed")?;
    world.expect("operators repair --yes", 0, &["delete Deployment lathe"])?;
    world.runs(&second)
}
