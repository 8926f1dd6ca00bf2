//! Conditional updates, from an update service, with their queries put to a real Prometheus.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use funicular_lab::{prometheus_binary, wait_for};
use serde_json::{Value, json};

use super::POOLS;
use super::cluster::{Cluster, graph};
use super::operators::Stage;
use crate::kubernetes::create;
use crate::prometheus::Prometheus;

/// Answers only for the channels that lead from 4.14 to 4.15, and only if asked for JSON.
fn update_service(graph: &Value) -> Result<String> {
    let (listener, body) = (TcpListener::bind("127.0.0.1:0")?, graph.to_string());
    let url = format!("http://{}/graph", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: String = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let is_known = ["4.14", "4.15"]
                .iter()
                .any(|minor| head.contains(&format!("/graph?channel=stable-{minor}&arch=amd64 ")));
            let status = if is_known && head.contains("accept: application/json") {
                "200 OK"
            } else {
                "400 Bad Request"
            };
            let _ =
                write!(client, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    Ok(url)
}

/// With TLS, behind the cluster's route, and with one alert firing.
fn monitor(cluster: &Cluster) -> Result<Prometheus> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let alert =
        json!({ "alert": "Smoke", "expr": "vector(1)", "labels": { "severity": "warning" } });
    for (name, content) in [
        ("tls.crt", issued.cert.pem()),
        ("tls.key", issued.signing_key.serialize_pem()),
        (
            "web.yml",
            json!({ "tls_server_config": { "cert_file": "tls.crt", "key_file": "tls.key" } })
                .to_string(),
        ),
        (
            "rules.yml",
            json!({ "groups": [{ "name": "g", "interval": "1s", "rules": [alert] }] }).to_string(),
        ),
        ("prometheus.yml", json!({ "rule_files": ["rules.yml"] }).to_string()),
    ] {
        std::fs::write(cluster.path(name), content)?;
    }
    let mut server = Command::new(prometheus_binary()?);
    server.args([
        "--config.file=prometheus.yml",
        "--web.config.file=web.yml",
        "--storage.tsdb.path=data",
    ]);
    let server = server
        .arg(format!("--web.listen-address={address}"))
        .current_dir(cluster.path(""))
        .stderr(Stdio::null());
    let server = Prometheus(server.spawn()?);

    let metadata = json!({ "namespace": "openshift-monitoring", "name": "thanos-querier" });
    let status = json!({ "ingress": [{ "host": address }] });
    create(
        &cluster.server,
        &json!({ "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "status": status }),
    )?;
    let (metadata, data) = (
        json!({ "namespace": "openshift-config-managed", "name": "default-ingress-cert" }),
        json!({ "ca-bundle.crt": issued.cert.pem() }),
    );
    create(
        &cluster.server,
        &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
    )?;
    wait_for("the alert", 60, || {
        ensure!(cluster.expect("check", 0, &[])?.contains("[alert-firing] Smoke"));
        Ok(())
    })?;
    std::fs::write(cluster.path("direct.yaml"), json!({ "openshift": { "monitoring": { "url": format!("https://{address}"), "caFile": "tls.crt" } } }).to_string())?;
    Ok(server)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_risk_is_clear_exposed_or_unknown_as_its_query_says() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, Stage::default())?;
    let risks = [
        ("4.15.1", "Clear", "vector(0) * 1"),
        ("4.15.2", "Exposed", "vector(1)"),
        ("4.15.3", "Silent", r#"absent_metric{a="b&c"}"#),
    ];
    let mut graph = graph(&risks.map(|(to, ..)| ("4.14.1", to)));
    let group = |(to, name, query)| {
        let rules =
            json!([{ "type": "OfTheFuture" }, { "type": "PromQL", "promql": { "promql": query } }]);
        let risk = json!({ "name": name, "message": "It hurts.", "url": "https://example.com/risk", "matchingRules": rules });
        json!({ "edges": [{ "from": "4.14.1", "to": to }], "risks": [risk] })
    };
    graph["conditionalEdges"] = risks.map(group).into();
    let upstream = json!({ "spec": { "upstream": update_service(&graph)? } }).to_string();
    cluster.server.kubectl(&[
        "patch",
        "clusterversion/version",
        "--type=merge",
        "-p",
        &upstream,
    ])?;
    cluster.expect("check --to 4.15.1", 4, &["unknown [risk-Clear]", "no route thanos-querier"])?;

    let _prometheus = monitor(&cluster)?;
    cluster.expect("check --to 4.15.1", 0, &[])?;
    cluster.expect("check --to 4.15.2", 3, &["blocker [risk-Exposed]", "It hurts."])?;
    cluster.expect("check --to 4.15.3", 4, &["unknown [risk-Silent]", "gives 0 samples"])?;
    assert_eq!(cluster.json("plan --to 4.15", 0)?["target"], "4.15.1");
    assert_eq!(cluster.json("plan --to 4.15 --accept risk-Exposed", 0)?["target"], "4.15.2");

    cluster.server.kubectl(&["-n", "openshift-monitoring", "delete", "route/thanos-querier"])?;
    cluster.expect("snapshot --to 4.15 --config direct.yaml --out saved.json", 0, &[])?;
    cluster.expect(
        "check --from saved.json --to 4.15.2",
        3,
        &["blocker [risk-Exposed]", "[alert-firing] Smoke"],
    )?;
    cluster.expect("plan --from saved.json --to 4.15", 0, &["4.14.1 to 4.15.1"]).map(drop)
}
