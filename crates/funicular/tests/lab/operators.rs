//! Operators with running pods, from the images in the lab's registry.

use anyhow::{Result, ensure};
use funicular_lab::{Spec, wait_for};
use serde_json::{Value, json};

use crate::site::Site;

const PACKAGES: [&str; 4] = ["mesh", "tracer", "dial", "vault"];

pub fn configure(site: &Site) -> Result<()> {
    let registry = site.lab.registry();
    let operators =
        json!({ "catalogs": format!("docker://{registry}/catalog:1"), "plainHttp": registry });
    site.edit("funicular.yaml", |_| json!({ "operators": operators }).to_string()).map(drop)
}

pub fn create(site: &Site, package: &str, name: &str, amount: u32) -> Result<String> {
    let kind = format!("{}{}", package[..1].to_uppercase(), &package[1..]);
    let resource = json!({ "apiVersion": format!("{package}.example.com/v1"), "kind": kind, "metadata": { "name": name }, "spec": { "size": amount } });
    site.lab.kubectl_with_input(&["create", "-f", "-"], &resource.to_string())
}

/// Waits until the operator that runs, at that version, has written to its resource. Returns its id and spec.
pub fn reconciled(site: &Site, package: &str, version: &str) -> Result<Value> {
    wait_for(&format!("{package} {version} to reconcile"), 60, || {
        let resource: Value =
            serde_json::from_str(&site.lab.kubectl(&["get", package, "ours", "-o", "json"])?)?;
        ensure!(resource["status"]["operator"] == version, "its status is {}", resource["status"]);
        Ok(json!([resource["metadata"]["uid"], resource["spec"]]))
    })
}

#[test]
#[ignore = "lab tier: run `cargo xtask test`"]
fn a_mesh_and_its_dependencies_are_installed_upgraded_and_rolled_back() -> Result<()> {
    let site = &Site::start(&Spec::new("1+2")?)?;
    configure(site)?;
    let all = |versions: [&str; 4]| {
        PACKAGES
            .iter()
            .zip(versions)
            .map(|(package, version)| reconciled(site, package, version))
            .collect::<Result<Vec<_>>>()
    };
    let has_legacy =
        || site.lab.kubectl(&["get", "configmap", "-n", "mesh", "mesh-legacy"]).is_ok();
    let webhook_works = || {
        wait_for("the webhook to refuse", 30, || {
            let said = format!("{:?}", create(site, "mesh", "unlucky", 13));
            ensure!(said.contains("13 is unlucky"), "{said}");
            Ok(())
        })
    };

    site.lab.hide_image("operator", "1")?;
    site.expect("operators install mesh@1.0.0 --yes", 3, &["[operator-image-missing]"])?;
    site.lab.reveal_image("operator", "1")?;
    site.expect("operators install mesh@1.0.0 --yes", 0, &["install 1.0.0 in tracer"])?;
    for package in PACKAGES {
        wait_for("the resource to be admitted", 30, || create(site, package, "ours", 5))?;
    }
    let resources = all(["1.0.0"; 4])?;
    webhook_works()?;
    assert!(has_legacy());

    let mut run = site.begin("operators upgrade mesh")?;
    run.until(&["step-started", "mesh", "apply 2.0.0"])?;
    drop(run);
    site.expect("operators upgrade mesh --yes", 0, &["recreate Deployment tracer"])?;
    assert_eq!(all(["3.0.0", "2.0.0", "2.0.0", "1.1.0"])?, resources);
    webhook_works()?;
    assert!(!has_legacy());
    assert_eq!(site.json("history")?["runs"].as_array().map(Vec::len), Some(2));

    site.expect("operators rollback mesh --yes", 0, &["The newer dials.dial.example.com stays"])?;
    assert_eq!(all(["1.0.0"; 4])?, resources);
    webhook_works()?;
    assert!(has_legacy());
    site.expect("operators rollback mesh --yes", 0, &["Nothing was changed"])?;
    site.expect("check", 0, &[]).map(drop)
}
