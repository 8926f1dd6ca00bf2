use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use funicular_cluster::Servers;
use funicular_config::Config;
use funicular_engine::{Context, Events, Patience, Seen, Stop};
use funicular_lab::prometheus_binary;
use funicular_policy::About;
use serde_json::{Value, json};

pub struct Prometheus(pub Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn gates_read_a_real_prometheus() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let itself = json!({ "job_name": "self", "scrape_interval": "1s", "static_configs": [{ "targets": [address] }] });
    std::fs::write(
        folder.path().join("prometheus.yml"),
        json!({ "scrape_configs": [itself] }).to_string(),
    )?;
    let _server = Prometheus(
        Command::new(prometheus_binary()?)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn()?,
    );

    let url = format!("http://{address}");
    let objection = async |mut gate: Value| {
        gate["name"] = "gate".into();
        let config = Config::parse(&json!({ "gates": [gate] }).to_string(), folder.path())?;
        funicular_core::Result::<_>::Ok(
            config.policy.gates[0].objection(&About::default(), &Servers::default()).await,
        )
    };
    let query = |query: &str, expect: &str| json!({ "promql": { "url": url, "query": query, "expect": expect } });
    let cx = Context::new(
        Events::new(jiff::Timestamp::now, |_| {}),
        Patience::default(),
        Stop::default(),
    );
    cx.wait("the first scrape", async || {
        objection(query(r#"up{job="self"}"#, "nonZero")).await.map(Seen::unless)
    })
    .await?;

    for (gate, objects_to) in [
        (query("up == 0", "empty"), None),
        (query("scalar(up) + 1 > bool 1", "nonZero"), None),
        (query("up", "empty"), Some("self")),
        (query("up < bool 1", "nonZero"), Some("self")),
        (query("no_such_metric", "nonZero"), Some("nothing")),
        (query("up{", "empty"), Some("parse error")),
        (json!({ "http": { "url": format!("{url}/-/ready"), "contains": "Ready" } }), None),
        (json!({ "http": { "url": format!("{url}/absent") } }), Some("404")),
    ] {
        let said = objection(gate.clone()).await?;
        let agrees = match (&said, objects_to) {
            (Some(said), Some(word)) => said.contains(word),
            (said, word) => said.is_none() && word.is_none(),
        };
        assert!(agrees, "{gate}: {said:?}");
    }
    Ok(())
}
