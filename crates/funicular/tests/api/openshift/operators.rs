//! A stand-in for OpenShift's cluster version and machine-config operators, and for kubelets.
//!
//! It moves one notch in each round, and says what the real ones were recorded to say.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::objects::{self, MCO, OPERATORS, annotation, image_of};
use crate::client::{Client, POD, condition, items, name, text};

/// What a test sets, and what the stand-in saw.
#[derive(Default)]
pub struct Stage {
    /// Each edge of the graph.
    pub edges: Vec<(&'static str, &'static str)>,
    pub unsigned: BTreeSet<&'static str>,
    /// By minor.
    pub gates: BTreeMap<&'static str, &'static str>,
    /// By operator, the message of its Degraded condition.
    pub degraded: BTreeMap<&'static str, &'static str>,
    /// The operators stand still, after accepting a release.
    pub is_frozen: bool,
    /// A real node takes minutes, so a pause always comes before its end. This makes it so here, in
    /// every wave but a pool's last.
    pub awaits_pauses: bool,
    pub errands_fail: bool,
    /// Each reboot as "node version", and each pod as "node pod: its first argument".
    pub log: Vec<String>,
    /// What a real cluster would have suffered from.
    pub harm: Vec<String>,
}

fn minor(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0)
}

fn release_of(config: &str) -> &str {
    config.rsplit('-').next().unwrap_or_default()
}

pub async fn round(client: &Client, stage: &mut Stage) -> Result<()> {
    drive_version(client, stage).await?;
    for pool in client.list(objects::POOL).await? {
        drive_pool(client, stage, &pool).await?;
    }
    for pod in client.list(POD).await? {
        if pod["metadata"]["namespace"] != MCO {
            continue;
        }
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            client.remove(POD, &pod).await?;
        } else if pod["status"]["phase"] == "Pending" {
            let container = &pod["spec"]["containers"][0];
            stage.log.push(format!(
                "{} pod: {}",
                text(&pod["spec"]["nodeName"]),
                text(&container["args"][0])
            ));
            let (phase, code) = if stage.errands_fail { ("Failed", 1) } else { ("Succeeded", 0) };
            let ending = json!({ "terminated": { "exitCode": code, "message": "the disk for images is 91% full" } });
            let statuses = json!([{ "name": "errand", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": ending }]);
            client
                .set_status(POD, &pod, json!({ "phase": phase, "containerStatuses": statuses }))
                .await?;
        }
    }
    Ok(())
}

async fn open_gate(client: &Client, stage: &Stage, version: &str) -> Result<Option<&'static str>> {
    let gate = stage.gates.get(format!("4.{}", minor(version)).as_str()).copied();
    let acks = client.get(objects::CONFIG_MAP, "openshift-config", "admin-acks").await?;
    Ok(gate.filter(|gate| acks["data"][gate] != "true"))
}

async fn drive_version(client: &Client, stage: &mut Stage) -> Result<()> {
    let object = client.get(objects::VERSION, "", "version").await?;
    let mut status = object["status"].clone();
    let (asked, present) =
        (&object["spec"]["desiredUpdate"], text(&object["status"]["desired"]["version"]));
    let gate = open_gate(client, stage, present).await?;
    let (wanted, mut refusal) = (text(&asked["version"]), None);
    if !wanted.is_empty() && wanted != present {
        let payload = format!(r#"version="{wanted}" image="{}""#, text(&asked["image"]));
        if asked["force"] == true || asked["image"] != image_of(wanted) {
            stage.harm.push(format!("asked for {asked}"));
        }
        if stage.unsigned.contains(wanted) {
            refusal = Some((
                "RetrievePayload",
                format!(
                    "Retrieving payload failed {payload} failure=The update cannot be verified"
                ),
            ));
        } else if minor(wanted) > minor(present) + u32::from(gate.is_none()) {
            refusal = Some((
                "PreconditionChecks",
                format!("Preconditions failed for payload loaded {payload}"),
            ));
        } else {
            if status["history"][0]["state"] != "Completed" {
                stage.harm.push(format!("{wanted} was asked for before {present} was reached"));
            }
            status["desired"] = json!({ "version": wanted, "image": asked["image"] });
            status["history"] = [objects::history_entry(wanted, false)]
                .into_iter()
                .chain(items(&status["history"]).to_vec())
                .collect();
        }
    } else if status["history"][0]["state"] == "Partial"
        && !stage.is_frozen
        && apply(client, stage, present).await?
    {
        status["history"][0]["state"] = "Completed".into();
    }

    let (version, is_partial) = (
        text(&status["desired"]["version"]).to_owned(),
        status["history"][0]["state"] == "Partial",
    );
    let progress = if is_partial {
        format!("Working towards {version}")
    } else {
        format!("Cluster version is {version}")
    };
    let (reason, message) = refusal.clone().unwrap_or(("PayloadLoaded", "Payload loaded".into()));
    let failing =
        stage.degraded.keys().next().map(|name| format!("Cluster operator {name} is degraded"));
    let mut conditions = vec![
        condition("Available", true, "", ""),
        condition("RetrievedUpdates", true, "", ""),
        condition("Progressing", is_partial, "", &progress),
        condition("ReleaseAccepted", refusal.is_none(), reason, &message),
        condition(
            "Failing",
            failing.is_some(),
            "ClusterOperatorDegraded",
            &failing.unwrap_or_default(),
        ),
    ];
    conditions.extend(gate.map(|_| {
        condition(
            "Upgradeable",
            false,
            "RiskNameNotCompatibleWithReasonProperty",
            "An API is removed.",
        )
    }));
    status["conditions"] = conditions.into();
    let offers = stage.edges.iter().filter(|(from, to)| {
        *from == version && minor(to) <= minor(text(&object["spec"]["channel"]))
    });
    status["availableUpdates"] =
        offers.map(|(_, to)| json!({ "version": to, "image": image_of(to) })).collect();
    if status != object["status"] {
        client.set_status(objects::VERSION, &object, status).await?;
    }
    for operator in client.list(objects::OPERATOR).await? {
        let conditions = objects::operator_conditions(stage.degraded.get(name(&operator)).copied());
        if operator["status"]["conditions"] != conditions {
            client
                .set_status(objects::OPERATOR, &operator, json!({ "conditions": conditions }))
                .await?;
        }
    }
    Ok(())
}

/// Moves the next operator, and returns whether all have arrived.
async fn apply(client: &Client, stage: &Stage, version: &str) -> Result<bool> {
    for name in OPERATORS {
        let operator = client.get(objects::OPERATOR, "", name).await?;
        if operator["status"]["versions"][0]["version"] == version {
            continue;
        }
        if stage.degraded.contains_key(name) {
            return Ok(false);
        }
        if name == "machine-config" {
            objects::render(client, version, &stage.gates).await?;
            let masters = client.get(objects::POOL, "", "master").await?;
            if release_of(text(&masters["status"]["configuration"]["name"])) != version {
                return Ok(false);
            }
        }
        client
            .set_status(
                objects::OPERATOR,
                &operator,
                json!({ "versions": [{ "name": "operator", "version": version }] }),
            )
            .await?;
        return Ok(false);
    }
    Ok(true)
}

async fn drive_pool(client: &Client, stage: &mut Stage, pool: &Value) -> Result<()> {
    let (config, is_paused) =
        (text(&pool["spec"]["configuration"]["name"]), pool["spec"]["paused"] == true);
    let mut nodes = client.list(objects::NODE).await?;
    nodes.retain(|node| name(node).starts_with(name(pool)));
    let is_busy =
        |node: &&Value| annotation(node, "desiredConfig") != annotation(node, "currentConfig");
    let mut untold = nodes.iter().filter(|node| annotation(node, "desiredConfig") != config);
    let is_last_wave = untold.clone().next().is_none();

    if let Some(node) = nodes.iter().find(is_busy) {
        let wanted = annotation(node, "desiredConfig");
        if annotation(node, "desiredDrain") != annotation(node, "lastAppliedDrain") {
            if client.evict_all(name(node)).await? {
                let drained = [
                    ("lastAppliedDrain", annotation(node, "desiredDrain")),
                    ("state", "Rebooting"),
                ];
                client.annotate(node, &drained, true).await?;
            }
        } else if is_paused || is_last_wave || !stage.awaits_pauses || name(pool) == "master" {
            let check =
                client.get(objects::HEALTH_CHECK, "openshift-machine-api", "workers").await?;
            if check["metadata"]["annotations"]["cluster.x-k8s.io/paused"].is_null() {
                stage.harm.push(format!("{} rebooted under a running health check", name(node)));
            }
            client.annotate(node, &[("currentConfig", wanted), ("state", "Done")], false).await?;
            stage.log.push(format!("{} {}", name(node), release_of(wanted)));
        }
    } else if let Some(node) = untold.next().filter(|_| !is_paused) {
        let drain = format!("drain-{config}");
        client
            .annotate(
                node,
                &[("desiredConfig", config), ("state", "Working"), ("desiredDrain", &drain)],
                true,
            )
            .await?;
    }

    let (plane, updated) = (
        minor(release_of(config)),
        nodes.iter().filter(|node| annotation(node, "currentConfig") == config).count(),
    );
    for node in nodes
        .iter()
        .filter(|node| plane - minor(release_of(annotation(node, "currentConfig"))) > 2 - plane % 2)
    {
        stage.harm.push(format!("{} is too far behind 4.{plane}", name(node)));
    }
    let mut status = pool["status"].clone();
    status["observedGeneration"] = pool["metadata"]["generation"].clone();
    (status["machineCount"], status["updatedMachineCount"]) = (nodes.len().into(), updated.into());
    if updated == nodes.len() {
        status["configuration"] = json!({ "name": config });
    }
    if status != pool["status"] {
        client.set_status(objects::POOL, pool, status).await?;
    }
    Ok(())
}
