//! Workers, by the rules of their pools and under the eyes of gates.

use std::collections::BTreeSet;

use anyhow::Result;
use funicular_lab::{Lab, Spec};
use jiff::{ToSpan, Unit};
use serde_json::{Value, json};

use crate::proof;
use crate::site::Site;

/// Two replicas that can run only on w1 and w2, one on each, of which one must always serve.
fn run_a_pair(site: &Site, name: &str) -> Result<()> {
    let (lab, labels) = (&site.lab, json!({ "app": name }));
    let apart = json!([{ "labelSelector": { "matchLabels": labels }, "topologyKey": "kubernetes.io/hostname" }]);
    let pod = json!({
        "nodeSelector": { "pair": "yes" },
        "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": apart } },
        "terminationGracePeriodSeconds": 1,
        "containers": [{ "name": "c", "image": format!("{}/busybox:1", lab.registry()), "command": ["busybox", "sleep", "9999"] }],
    });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec =
        json!({ "replicas": 2, "selector": { "matchLabels": labels }, "template": template });
    let deployment = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec });
    site.edit("pair.json", |_| deployment.to_string())?;
    lab.kubectl(&["create", "-f", &site.path("pair.json").to_string_lossy()])?;
    lab.kubectl(&["create", "pdb", name, &format!("--selector=app={name}"), "--min-available=1"])?;
    lab.kubectl(&[
        "wait",
        "pdb",
        name,
        "--for=jsonpath={.status.disruptionsAllowed}=1",
        "--timeout=90s",
    ])
    .map(drop)
}

/// Every set of workers that was cordoned at the same time.
fn out_together(events: &[Value]) -> BTreeSet<String> {
    let (mut out, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for event in events.iter().filter(|event| event["change"] == "cordon") {
        let node = event["subject"].as_str().unwrap_or_default();
        if event["event"] == "temporary-change" {
            out.insert(node)
        } else {
            out.remove(node)
        };
        seen.insert(out.iter().copied().collect::<Vec<_>>().join("+"));
    }
    seen
}

fn kubelets(lab: &Lab, version: &str) -> Result<String> {
    let running = proof::running(lab, version)?;
    Ok(running
        .iter()
        .filter_map(|process| process.strip_suffix(" kubelet"))
        .collect::<Vec<_>>()
        .join(" "))
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn k13_two_nodes_drain_at_once_but_never_two_that_a_budget_needs() -> Result<()> {
    let site = Site::start(&Spec::new("1+3")?)?;
    let lab = &site.lab;
    // First, because after an outage of the API a kubelet is slow to see a label, and rejects pods.
    lab.kubectl(&["label", "nodes", "w1", "w2", "pair=yes"])?;
    site.expect("upgrade --to 1.34.0 --only control-plane --yes", 0, &[])?;
    lab.kubectl(&["delete", "deployment,pdb", "web"])?;
    // Drained together, each node could spend one of the two budgets, and wait on the other.
    run_a_pair(&site, "queue")?;
    run_a_pair(&site, "store")?;
    lab.kubectl(&["-n", "kube-system", "scale", "deployment", "coredns", "--replicas=1"])?;
    site.edit("funicular.yaml", |_| "pools: [{name: workers, maxUnavailable: 2}]".into())?;

    let mut run = site.begin("upgrade --to 1.34.0")?;
    assert_eq!(run.finish()?, Some(0));
    let together = out_together(&run.seen);
    assert!(
        together.contains("w1+w3") && !together.iter().any(|out| out.contains("w1+w2")),
        "{together:?}"
    );
    lab.kubectl(&["wait", "pods", "--all", "--for=condition=Ready", "--timeout=5s"])?;
    proof::upgraded(lab, "1.34.0", "3.5.16-0")
}

const CONFIG: &str = r"
pools:
  - {name: frozen, labels: {kubernetes.io/hostname: w3}, paused: true}
  - {name: workers, canaries: [w2], soak: 3s}
gates:
  - name: storage
    timeout: 5s
    pools: [workers]
    object: {apiVersion: v1, kind: ConfigMap, namespace: default, name: storage, field: data.health, equals: ok}
hooks:
  afterNode: echo $FUNICULAR_NODE $FUNICULAR_POOL $FUNICULAR_OUTCOME >>nodes.log
";

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_gate_stops_the_rollout_after_its_canary_and_a_paused_pool_is_left() -> Result<()> {
    let site = Site::start(&Spec::new("1+3")?)?;
    let lab = &site.lab;
    let set_health = |health: &str| {
        lab.kubectl(&[
            "patch",
            "configmap",
            "storage",
            "-p",
            &json!({ "data": { "health": health } }).to_string(),
        ])
    };
    lab.kubectl(&["create", "configmap", "storage", "--from-literal=health=ok"])?;
    site.edit("funicular.yaml", |_| CONFIG.into())?;

    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["upgrade-kubelet/w2", "draining"])?;
    set_health("degraded")?;
    let ended = run.until(&["run-ended"])?["failure"]["message"].to_string();
    assert!(ended.contains("the gate storage") && ended.contains("degraded"), "{ended}");
    assert_eq!((run.finish()?, kubelets(lab, "1.34.3")?.as_str()), (Some(1), "cp1 w2"));
    proof::tidy(lab)?;

    // The next run starts before its window.
    set_health("ok")?;
    let opens = jiff::Timestamp::now().checked_add(60.seconds())?.round(Unit::Minute)?;
    let hours =
        format!("{}-{}", opens.strftime("%H:%M"), opens.checked_add(1.hour())?.strftime("%H:%M"));
    site.edit("funicular.yaml", |rest| {
        format!("{rest}windows: [{{hours: '{hours}', timeZone: UTC}}]")
    })?;
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["pool-paused"])?;
    run.until(&["a maintenance window"])?;
    run.until(&["step-finished", "soak/workers"])?;
    let began = run.until(&["step-started", "upgrade-kubelet/w1"])?["at"].take();
    assert!(serde_json::from_value::<jiff::Timestamp>(began)? >= opens);
    assert_eq!(run.finish()?, Some(0));
    site.expect("upgrade --to 1.34.3 --yes", 0, &["Apart from its paused pools"])?;
    assert_eq!(kubelets(lab, "1.34.3")?, "cp1 w1 w2");
    assert_eq!(
        std::fs::read_to_string(site.path("nodes.log"))?,
        "cp1 control-plane succeeded\nw2 workers succeeded\nw1 workers succeeded\n"
    );
    assert_eq!(
        site.json("status")?["pools"][2],
        json!({ "name": "frozen", "updated": 0, "total": 1 })
    );
    proof::tidy(lab)
}
