//! Operators that cannot start, and one that stands in the cluster's way.

use anyhow::Result;
use funicular_lab::{Spec, wait_for};

use crate::operators::{configure, create, reconciled};
use crate::site::Site;

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_crashing_version_gives_way_and_an_operator_moves_before_the_cluster() -> Result<()> {
    let site = &Site::start(&Spec::new("1+2")?)?;
    configure(site)?;
    site.expect("operators install mesh gauge@1.0.0 --yes", 0, &[])?;
    for package in ["mesh", "gauge"] {
        wait_for("the resource to be admitted", 30, || create(site, package, "ours", 5))?;
    }
    let mesh = reconciled(site, "mesh", "3.0.0")?;
    let said = ["version 4.0.0 cannot start", "restored mesh 3.0.0"];
    site.expect("operators upgrade mesh --channel broken --yes", 1, &said)?;
    site.expect("operators check", 0, &["3.0.0"])?;

    site.expect("operators plan gauge", 0, &["POINT OF NO RETURN"])?;
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["step-finished", "await-operator"])?;
    reconciled(site, "gauge", "2.0.0")?;
    let started = |kind: &str| {
        run.seen.iter().any(|it| it["step"].as_str().is_some_and(|it| it.contains(kind)))
    };
    assert!(started("apply-bundle") && !started("control-plane"));
    assert_eq!(run.finish()?, Some(0));
    assert!(site.lab.kubectl(&["version"])?.contains("Server Version: v1.34.3"));
    assert_eq!(reconciled(site, "mesh", "3.0.0")?, mesh);
    let conversion =
        ["get", "crd/gauges.gauge.example.com", "-o", "jsonpath={.spec.conversion.strategy}"];
    assert_eq!(site.lab.kubectl(&conversion)?, "Webhook");
    wait_for("a conversion", 60, || {
        site.lab.kubectl(&["get", "gauges.v1.gauge.example.com/ours"])
    })?;
    site.expect("operators rollback gauge --yes", 3, &["[crd-blocks-rollback]"]).map(drop)
}
