//! A rollout that follows an operator's channel. The hub is its own member.

use anyhow::{Context, Result};
use funicular_lab::Bundle;
use serde_json::json;

use super::{Hub, member, object};
use crate::desk::Desk;
use crate::operators::repairs::{IDS, leave_a_copy};
use crate::operators::world::{Manager, World};

fn hub(desk: &Desk) -> Result<Hub<'_>> {
    let hub = Hub::install(desk)?;
    hub.create(member("own", &std::fs::read_to_string(desk.path("kubeconfig"))?)).map(|()| hub)
}

/// With Manual Subscriptions, it is the rollout's own upgrade that brings the fault out.
fn f3(approval: &str) -> Result<()> {
    let (desk, tracer) = (Desk::start()?, Bundle::new("tracer", "1.0.0"));
    let mesh = Bundle::new("mesh", "1.0.0").needing(&[("tracer", ">=1.0.0")]);
    let (world, hub) = (World::start(&desk, Manager::StandInOlm, &[&tracer, &mesh])?, hub(&desk)?);
    world.install(&[&tracer, &mesh])?;
    world.set_approval("tracer", approval).and_then(|()| world.set_approval("mesh", approval))?;
    world.resource(&tracer, "ours", &json!({ "size": 5 }))?;
    let before = world.get("deployments,tracers,customresourcedefinitions", IDS)?;
    hub.create([object(
        "FleetRollout",
        "r",
        &json!({ "operators": ["mesh"], "follow": { "every": "2s" }, "repair": true }),
    )])?;
    // A wait that only the fault holds up ends sooner than the test's.
    let config = std::fs::read_to_string(hub.path("funicular.yaml"))?;
    hub.write("hub.yaml", &config.replace("90s", "25s"))?;
    let replica = hub.replica("--config hub.yaml")?;
    hub.until("r", &["Done", "1 current"])?;

    let (tracer, mesh) =
        (tracer.next("1.1.0"), mesh.next("2.0.0").needing(&[("tracer", ">=1.1.0")]));
    leave_a_copy(&world, &tracer)?;
    world.publish(&[&mesh])?;
    let story = || hub.kubectl("get memberjournals -o jsonpath={..events}").unwrap_or_default();
    world.runs(&tracer).and_then(|()| world.runs(&mesh)).with_context(story)?;
    hub.until("r", &["Done", "1 current"])?;
    assert_eq!(world.get("deployments,tracers,customresourcedefinitions", IDS)?, before);
    assert!(
        hub.get("memberjournals")?.to_string().contains("tracer.v0.9.0"),
        "{}",
        replica.said()?
    );
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f3_ends_with_nobody_stepping_in() -> Result<()> {
    f3("Automatic")
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f3_is_repaired_in_the_middle_of_the_upgrade_that_it_stops() -> Result<()> {
    f3("Manual")
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn each_new_version_waits_for_its_own_approval() -> Result<()> {
    let (desk, kiln) = (Desk::start()?, Bundle::new("kiln", "1.0.0"));
    let (world, hub) = (World::start(&desk, Manager::StandInOlm, &[&kiln])?, hub(&desk)?);
    world.install(&[&kiln])?;
    world.set_approval("kiln", "Manual")?;
    hub.create([object(
        "FleetRollout",
        "r",
        &json!({ "allOperators": true, "follow": { "every": "2s" }, "approval": "Manual" }),
    )])?;
    let _replica = hub.replica("")?;

    let next = kiln.next("1.1.0");
    world.publish(&[&next])?;
    let plan = hub.until("r", &["AwaitingApproval", "kiln 1.1.0"])?["plan"].take();
    assert_eq!(world.deployed("kiln")?, "1.0.0");
    hub.edit("r", &json!({ "approved": plan }))?;
    world.runs(&next)?;
    hub.until("r", &["Done"])?;
    world.publish(&[&next.next("1.2.0")])?;
    hub.until("r", &["AwaitingApproval", "kiln 1.2.0"])?;
    assert_eq!(world.deployed("kiln")?, "1.1.0");
    Ok(())
}
