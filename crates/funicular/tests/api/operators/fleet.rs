//! One operator, on two clusters.

use anyhow::Result;
use funicular_lab::Bundle;
use serde_json::json;

use super::world::{Manager, World};
use crate::desk::Desk;

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn an_operator_rolls_out_over_a_fleet_after_its_canary() -> Result<()> {
    let (desks, kiln) = ([Desk::start()?, Desk::start()?], Bundle::new("kiln", "1.0.0"));
    let start = |desk| {
        let world = World::start(desk, Manager::StandInOlm, &[&kiln])?;
        world.install(&[&kiln])?;
        world.set_approval("kiln", "Manual")?;
        world.publish(&[&kiln.next("1.1.0")]).map(|()| world)
    };
    let (canary, other) = (start(&desks[0])?, start(&desks[1])?);
    let member =
        |name, world: &World| json!({ "name": name, "kubeconfig": world.path("kubeconfig") });
    canary
        .write("fleet.yaml", &json!({ "members": [member("a", &canary), member("b", &other)] }))?;
    let upgrade = "fleet upgrade --fleet fleet.yaml --operator kiln";

    canary.while_csvs_stand_still(|| {
        canary.begin(upgrade)?.until(&["member-started", "\"a\""])?;
        assert_eq!(other.deployed("kiln")?, "1.0.0");
        Ok(())
    })?;
    canary.expect("fleet resume", 0, &["a: resumed", "2 done"])?;
    assert_eq!([canary.deployed("kiln")?, other.deployed("kiln")?], ["1.1.0", "1.1.0"]);
    canary.expect(&format!("{upgrade} --yes"), 0, &["Nothing was changed"]).map(drop)
}
