//! An update that an operator stands in the way of.

use anyhow::Result;
use funicular_lab::Bundle;
use serde_json::json;

use super::cluster::Cluster;
use super::{POOLS, stage};
use crate::operators::world::{Manager, World};

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn an_operator_moves_before_each_hop_that_it_would_not_support() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, stage())?;
    let up_to = |bundle: Bundle, minor: &str| {
        bundle.with(|it| {
            it.properties = vec![json!({ "type": "olm.maxOpenShiftVersion", "value": minor })]
        })
    };
    let first = up_to(Bundle::new("kiln", "1.0.0"), "4.14");
    let second = up_to(first.next("2.0.0"), "4.15");
    let third = up_to(second.next("3.0.0"), "4.16");
    let world = World::start(&cluster, Manager::StandInOlm, &[&first])?;
    world.install(&[&first])?;
    world.set_approval("kiln", "Manual")?;
    world.expect("operators check", 0, &["[operator-ceiling]"])?;
    let upgrade = "upgrade --to 4.16 --graph graph.json";
    world.publish(&[&second])?;
    world.expect(
        &format!("{upgrade} --yes"),
        3,
        &["[operator-blocks-cluster]", "only up to 4.15"],
    )?;

    world.publish(&[&third, &third.next("4.0.0")])?;
    let (mut run, mut order) = (world.begin(upgrade)?, Vec::new());
    while let Some(event) = run.event()? {
        let title = event["title"]
            .as_str()
            .filter(|_| event["event"] == "step-started")
            .unwrap_or_default();
        order.extend(
            ["kiln.v2.0.0", "kiln.v3.0.0", "kiln.v4.0.0", "4.15.3", "4.16.4"]
                .into_iter()
                .filter(|it| title.contains(it) && !order.contains(it))
                .collect::<Vec<_>>(),
        );
    }
    assert_eq!(run.finish()?, Some(0));
    assert_eq!(order, ["kiln.v2.0.0", "4.15.3", "kiln.v3.0.0", "4.16.4"]);
    assert_eq!(world.deployed("kiln")?, "3.0.0");
    cluster.log().and_then(|_| cluster.is_tidy())
}
