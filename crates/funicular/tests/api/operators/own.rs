//! Where no OLM runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use funicular_lab::Bundle;
use serde_json::json;

use super::peer::Process;
use super::world::{Manager, World};
use crate::desk::Desk;

/// Changes with every write to anything that an upgrade might touch.
fn revisions(world: &World) -> Result<String> {
    world.get(
        "customresourcedefinitions,clusterroles,secrets,serviceaccounts -A",
        ".items[*].metadata.resourceVersion",
    )
}

fn installed<'a>(desk: &'a Desk, bundles: &[&Bundle]) -> Result<World<'a>> {
    let (world, first) = (World::start(desk, Manager::None, bundles)?, bundles[0]);
    world.expect(
        &format!("operators install {}@{} -n operators --yes", first.package, first.version),
        0,
        &[],
    )?;
    world.resource(first, "ours", &json!({ "size": 50 })).map(|()| world)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o1_o3_and_o5_a_stored_version_is_migrated_or_refused_and_a_selector_is_a_step() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("ingot", "1.0.0").serving(&["v1alpha1"]));
    let second = first.next("1.5.0").serving(&["v1alpha1", "v1"]);
    let third = second.next("2.0.0").serving(&["v1"]).with_another_selector();
    let leap = first.next("1.9.0").serving(&["v1"]).with(|it| it.channels = vec!["fast"]);
    let mut forgetful = second.clone().with(|it| it.channels = vec!["lossy"]).next("1.6.0");
    forgetful.csv["spec"]["replaces"] = first.name().into();
    forgetful.crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        json!({ "type": "object" });
    let world = installed(&desk, &[&first, &second, &third, &leap, &forgetful])?;
    let (id, before) = (world.get("ingot/ours", ".metadata.uid")?, revisions(&world)?);
    world.expect(
        "operators upgrade ingot --channel fast --yes",
        3,
        &["[crd-drops-stored-version]", "Migrate first", "v1alpha1"],
    )?;
    world.expect(
        "operators upgrade ingot --channel lossy --yes",
        3,
        &["[resource-loses-fields]", "ours .spec.size"],
    )?;
    world.expect("operators upgrade ingot --yes", 3, &["[crd-needs-migration]"])?;
    assert_eq!(revisions(&world)?, before);

    let steps = [
        "apply 1.5.0 in place of 1.0.0",
        "apply 2.0.0 in place of 1.5.0",
        "recreate Deployment ingot",
    ];
    world.expect("operators upgrade ingot --yes --accept crd-needs-migration", 0, &steps)?;
    assert_eq!(world.deployed("ingot")?, "2.0.0");
    assert_eq!(world.get("crd/ingots.ingot.example.com", ".status.storedVersions[*]")?, "v1");
    assert_eq!(world.get("ingots.v1.ingot.example.com/ours", ".metadata.uid")?, id);
    world.expect("operators rollback ingot --yes", 3, &["[crd-blocks-rollback]"])?;
    world.expect("operators rollback ingot@1.5.0 --yes", 0, &[])?;
    assert_eq!(world.deployed("ingot")?, "1.5.0");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o4_and_o7_each_misfit_is_listed_and_a_version_that_crashes_gives_way() -> Result<()> {
    let (desk, tracer) = (Desk::start()?, Bundle::new("tracer", "1.0.0"));
    let first = Bundle::new("jig", "1.0.0").needing(&[("tracer", "<2.0.0")]);
    let second = first
        .next("1.1.0")
        .needing(&[("tracer", ">=2.0.0")])
        .crashing()
        .with(|it| it.fields()["size"]["maximum"] = 10.into());
    let world = installed(&desk, &[&first, &second, &tracer, &tracer.next("2.0.0")])?;
    world.resource(&first, "huge", &json!({ "size": 99 }))?;
    world.resource(&first, "small", &json!({ "size": 1 }))?;
    let (upgrade, before) =
        ("operators upgrade jig --yes --accept crd-unsafe-change", revisions(&world)?);
    let said =
        world.expect(upgrade, 3, &["operators/ours .spec.size", "operators/huge .spec.size"])?;
    assert!(!said.contains("small") && revisions(&world)? == before);

    world.kubectl("delete jig ours huge")?;
    world.expect(upgrade, 1, &["keeps crashing", "restored jig 1.0.0", "tracer 1.0.0"])?;
    assert_eq!([world.deployed("jig")?, world.deployed("tracer")?], ["1.0.0"; 2]);
    world.resource(&first, "huge", &json!({ "size": 99 }))?;
    assert_eq!(world.get("jigs", ".items[*].metadata.name")?, "huge small");
    world.expect("operators check", 0, &["none is stuck"]).map(drop)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn what_belongs_to_others_is_left_alone_and_a_dead_webhook_is_named() -> Result<()> {
    let (desk, kiln) = (Desk::start()?, Bundle::new("kiln", "1.0.0").serving(&["v1", "v2"]));
    let world = World::start(&desk, Manager::None, &[&kiln])?;
    let mut crd = kiln.crd.clone();
    crd["metadata"]["annotations"] = json!({ "meta.helm.sh/release-name": "theirs" });
    world.apply(&crd)?;
    let install = "operators install kiln -n operators --yes";
    world.expect(&format!("{install} --accept object-owned-elsewhere"), 3, &["belongs to Helm"])?;
    world.apply(&kiln.crd)?;
    world.expect(install, 3, &["exists already"])?;
    world.expect(
        &format!("{install} --watch operators --accept object-owned-elsewhere"),
        0,
        &[],
    )?;
    world.expect(&format!("{install} --watch operators"), 0, &["Nothing was changed"])?;
    world.expect(&format!("{install} --watch shop"), 3, &["it watches operators"])?;

    let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": { "service": { "namespace": "operators", "name": "gone" } } });
    let patch = json!({ "spec": { "conversion": { "strategy": "Webhook", "webhook": webhook } } });
    world.kubectl(&format!("patch crd kilns.kiln.example.com --type=merge -p {patch}"))?;
    world.expect("operators check", 3, &["[conversion-webhook-dead]", "operators/gone"])?;
    world.expect("snapshot --out saved.json", 0, &[])?;
    world.expect("operators check --from saved.json", 3, &["[conversion-webhook-dead]"])?;
    ensure!(
        world.json("check --from saved.json", 4)?.to_string().contains("conversion-webhook-dead")
    );
    Ok(())
}

/// Passes requests on, and holds the first real write of a CRD until `meddle` has run.
fn meddling<T>(
    desk: &Desk,
    meddle: impl FnOnce() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut proxy = Process(
        desk.server.kubectl_command().args(["proxy", "--port=0"]).stdout(Stdio::piped()).spawn()?,
    );
    let greeting = BufReader::new(proxy.0.stdout.as_mut().context("no pipe")?)
        .lines()
        .next()
        .context("no address")??;
    let (upstream, listener) = (
        greeting.rsplit(' ').next().unwrap_or_default().to_owned(),
        TcpListener::bind("127.0.0.1:0")?,
    );
    let cluster = json!({ "name": "c", "cluster": { "server": format!("http://{}", listener.local_addr()?) } });
    let config = json!({ "clusters": [cluster], "contexts": [{ "name": "c", "context": { "cluster": "c" } }], "current-context": "c" });
    std::fs::write(desk.path("kubeconfig"), config.to_string())?;
    let (writes, seen) = mpsc::channel::<Option<mpsc::Sender<()>>>();
    let end = writes.clone();
    let relay = move |mut client: TcpStream| -> Result<()> {
        let mut server = TcpStream::connect(&upstream)?;
        let (mut answers, mut back, mut buffer) =
            (server.try_clone()?, client.try_clone()?, vec![0; 1 << 16]);
        std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
        while let length @ 1.. = client.read(&mut buffer)? {
            let request = String::from_utf8_lossy(&buffer[..length]);
            if request.starts_with("PATCH /apis/apiextensions.k8s.io/")
                && !request.contains("dryRun")
            {
                let (held, released) = mpsc::channel();
                drop(writes.send(Some(held)));
                released.recv().ok();
            }
            server.write_all(&buffer[..length])?;
        }
        Ok(())
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            std::thread::spawn(move || relay(client));
        }
    });
    std::thread::scope(|scope| {
        let meddler = scope.spawn(move || {
            let _held = seen.recv()?.context("no CRD was written")?;
            meddle()
        });
        let outcome = work();
        drop(end.send(None));
        meddler.join().expect("the meddler does not panic").and(outcome)
    })
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o6_a_crd_that_changes_under_us_is_read_and_checked_again() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("rasp", "1.0.0"));
    let second = first.next("1.1.0").with(|it| it.fields()["grit"] = json!({ "type": "integer" }));
    let third = second.next("1.2.0").with(|it| it.fields()["handle"] = json!({ "type": "string" }));
    let world = installed(&desk, &[&first, &second, &third])?;
    let crd = "crd/rasps.rasp.example.com";
    let annotate = || desk.server.kubectl(&["annotate", crd, "theirs=yes"]).map(drop);
    meddling(&desk, annotate, || {
        world.expect("operators upgrade rasp@1.1.0 --yes", 0, &["has changed since it was read"])
    })?;
    assert_eq!(world.get(crd, ".metadata.annotations.theirs")?, "yes");
    assert!(world.get(crd, ".spec")?.contains("grit"));

    // This time the change makes the new definition unsafe: it lacks the version that is now stored.
    let versions =
        json!({ "spec": { "versions": second.serving(&["v1", "v2"]).crd["spec"]["versions"] } })
            .to_string();
    let store_v2 =
        || desk.server.kubectl(&["patch", crd, "--type=merge", "-p", &versions]).map(drop);
    meddling(&desk, store_v2, || {
        world.expect("operators upgrade rasp --yes", 1, &["[crd-drops-stored-version]"])
    })?;
    assert!(!world.get(crd, ".spec")?.contains("handle"));
    assert_eq!(world.deployed("rasp")?, "1.1.0");
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn o3_and_o5_in_the_real_bundles_that_they_were_reported_of() -> Result<()> {
    let bundles = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/olm/bundles");
    if !bundles.exists() {
        println!("skipped: nothing is at {}", bundles.display());
        return Ok(());
    }
    let desk = Desk::start()?;
    let world = World::start(&desk, Manager::None, &[])?;
    for package in
        ["kuadrant-operator", "authorino-operator", "limitador-operator", "cert-utils-operator"]
    {
        ensure!(
            Command::new("cp")
                .args(["-r", "--no-preserve=mode"])
                .arg(bundles.join(package))
                .arg(world.path("catalog"))
                .status()?
                .success()
        );
    }
    world.expect("operators install cert-utils-operator@1.0.5 --yes", 0, &[])?;
    world.expect(
        "operators upgrade cert-utils-operator --yes",
        0,
        &["recreate Deployment cert-utils-operator-controller-manager"],
    )?;

    world.expect(
        "operators install kuadrant-operator@0.3.1 --channel alpha --yes",
        0,
        &["authorino-operator", "limitador-operator"],
    )?;
    // As they are published today, no edge leads from these two versions into the channel stable.
    for (package, from, to) in [("kuadrant", "0.3.1", "0.4.0"), ("authorino", "0.7.0", "0.9.0")] {
        let package = format!("{package}-operator");
        let csv = world.path(&format!(
            "catalog/{package}/{to}/manifests/{package}.clusterserviceversion.yaml"
        ));
        let edge = format!("  skips: [{package}.v{from}]\n");
        std::fs::write(&csv, std::fs::read_to_string(&csv)? + &edge)?;
    }
    let before = revisions(&world)?;
    world.expect(
        "operators upgrade kuadrant-operator@0.4.0 authorino-operator@0.9.0 limitador-operator@0.6.0 --channel stable --yes",
        3,
        &["[crd-drops-stored-version]", "Migrate first"],
    )?;
    assert_eq!(revisions(&world)?, before);
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_run_that_stops_between_an_operator_and_its_dependency_is_no_ready_cluster() -> Result<()> {
    let (desk, yoke) = (Desk::start()?, Bundle::new("yoke", "1.0.0"));
    let winch = Bundle::new("winch", "1.0.0").needing(&[("yoke", "<2.0.0")]);
    let next = winch.next("2.0.0").needing(&[("yoke", ">=2.0.0")]);
    let world = World::start(&desk, Manager::None, &[&yoke, &winch, &yoke.next("2.0.0"), &next])?;
    world.expect("operators install winch@1.0.0 --yes", 0, &[])?;
    world.expect("operators upgrade winch --channel beta --yes", 3, &["[operator-has-no-way]"])?;
    world.expect(
        "operators plan yoke",
        0,
        &["winch is included: winch 1.0.0 needs yoke <2.0.0"],
    )?;

    let yoke_at = |version: &str| {
        let record = json!({ "apiVersion": "v1", "kind": "ConfigMap", "namespace": "kube-system", "name": "funicular-operator-yoke", "field": "data.version", "equals": version });
        world.set_gate(&json!({ "name": "picky", "timeout": "2s", "object": record }))
    };
    yoke_at("1.0.0")?;
    world.expect(
        "operators upgrade winch --yes",
        1,
        &["yoke is included: winch 2.0.0 needs", "picky"],
    )?;
    world.expect("operators check", 3, &["[operator-need-unmet] winch", "needs yoke <2.0.0"])?;
    yoke_at("2.0.0")?;
    world.expect("operators upgrade yoke --yes", 3, &["`funicular operators upgrade winch`"])?;
    world.expect("operators upgrade winch --yes", 0, &[])?;
    world.expect("operators check", 0, &["none is stuck"]).map(drop)
}
