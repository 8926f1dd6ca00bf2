//! `cargo xtask bench gather`: checking a large must-gather archive, against merely listing it.

use std::fmt::Write as _;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cost::Cost;
use crate::cargo::{self, Profile};

const RUNS: usize = 3;
const LOGS: usize = 500;
const LOG_BYTES: usize = 4 << 20;
const WORKERS: usize = 120;

pub fn run() -> Result<()> {
    let (program, folder) = (cargo::build_funicular(Profile::Release)?, tempfile::tempdir()?);
    let archive = folder.path().join("must-gather.tar.gz");
    generate(&archive)?;
    println!(
        "{} MiB of logs and {WORKERS} workers, packed into {} MiB",
        (LOGS * LOG_BYTES) >> 20,
        archive.metadata()?.len() >> 20
    );
    let (mut listings, mut checks) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        listings.push(Cost::of(Command::new("tar").arg("-tzf").arg(&archive))?);
        checks.push(Cost::of(
            Command::new(&program).args(["check", "--from"]).arg(&archive).current_dir(&folder),
        )?);
    }
    let (listing, Cost { time: check, peak_mib: memory, .. }) =
        (Cost::typical(&listings).time, Cost::typical(&checks));
    println!(
        "Medians of {RUNS}: tar -tzf {listing:.2?}, check {check:.2?}: {:.2} times, in at most {memory} MiB",
        check.div_duration_f64(listing)
    );
    Ok(())
}

fn generate(path: &Path) -> Result<()> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        File::create(path)?,
        flate2::Compression::new(3),
    ));
    let mut add = |name: String, content: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(
            &mut header,
            format!("must-gather.local/image/{name}"),
            content.as_bytes(),
        )
    };
    for (folder, object) in objects() {
        // As YAML, which is slower to read than JSON.
        let name = object["metadata"]["name"].as_str().context("no name")?;
        add(format!("cluster-scoped-resources/{folder}/{name}.yaml"), &format!("---\n{object:#}"))?;
    }
    // gzip looks back only 32 KiB, so one log packs as many different ones would.
    let (mut log, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    while log.len() < LOG_BYTES {
        let (time, id, took) = (random.u32(..1_000_000), random.u64(..), random.u16(..900));
        writeln!(
            log,
            "2026-03-01T10:00:00.{time:06}Z I0301 httplog.go:132] \"HTTP\" verb=\"GET\" URI=\"/api/v1/namespaces/shop/pods\" latency=\"{took}ms\" audit-ID=\"{id:x}\" resp=200"
        )?;
    }
    for pod in 0..LOGS {
        add(
            format!("namespaces/openshift-apiserver/pods/pod-{pod}/main/main/logs/current.log"),
            &log,
        )?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

fn objects() -> Vec<(&'static str, Value)> {
    let (config, machines) = ("config.openshift.io/v1", "machineconfiguration.openshift.io");
    let object = |version: &str, kind: &str, metadata: Value, spec: Value, status: Value| json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status });
    let history = json!({ "history": [{ "version": "4.16.1", "state": "Completed" }] });
    let mut objects = vec![(
        "config.openshift.io/clusterversions",
        object(config, "ClusterVersion", json!({ "name": "version" }), json!({}), history),
    )];
    for number in 0..33 {
        let status = json!({ "conditions": [{ "type": "Available", "status": "True" }] });
        objects.push((
            "config.openshift.io/clusteroperators",
            object(
                config,
                "ClusterOperator",
                json!({ "name": format!("operator-{number}") }),
                json!({}),
                status,
            ),
        ));
    }
    let images: Vec<_> = (0..50).map(|number| json!({ "names": [format!("registry.example.com/release@sha256:{number:064}")], "sizeBytes": number })).collect();
    for (pool, size) in [("master", 3), ("worker", WORKERS)] {
        let spec = json!({ "nodeSelector": { "matchLabels": { "pool": pool } } });
        objects.push((
            "machineconfiguration.openshift.io/machineconfigpools",
            object(
                &format!("{machines}/v1"),
                "MachineConfigPool",
                json!({ "name": pool }),
                spec,
                json!({}),
            ),
        ));
        for number in 0..size {
            let metadata =
                json!({ "name": format!("{pool}-{number}"), "labels": { "pool": pool } });
            objects.push((
                "core/nodes",
                object("v1", "Node", metadata, json!({}), json!({ "images": images })),
            ));
        }
    }
    objects
}
