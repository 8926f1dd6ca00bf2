//! The dashboard, as programs see it.

use anyhow::Result;
use funicular_lab::{Fault, ask, wait_until};
use serde_json::json;

use crate::{Fleet, UPGRADE, column};

const TOKEN: &str = "0123456789abcdef";

#[test]
fn a_screening_is_served_as_pages_json_and_metrics_and_then_its_rollout() -> Result<()> {
    let fleet = Fleet::of(3)?;
    fleet.afflict([2], Some(Fault::BlindEtcd));
    let server = fleet.serve("serve --kubeconfigs clusters --to 4.11.5")?;
    assert_eq!(column(&server.json("/api/fleet")?["clusters"], "state"), "ready blocked ready");
    assert!(server.json("/api/clusters/sno00001")?["plan"].to_string().contains("4.11.5"));
    let page = server.get("/clusters/sno00002", &[])?;
    assert!(
        page.body.contains("no etcd members are present")
            && page.head.contains("default-src 'none'")
    );
    let tag = page.head.lines().find_map(|it| it.strip_prefix("etag: w")).unwrap_or_default();
    assert_eq!(server.get("/clusters/sno00002", &[&format!("If-None-Match: W{tag}")])?.status, 304);
    let filtered = server.get("/?state=ready&q=003", &[])?.body;
    assert!(filtered.contains("1 of 3 match") && filtered.contains("<strong>sno00003<"));
    for path in ["/clusters/nobody", "/clusters/..%2f..", "/?rollout=other", "/api/", "/%ff"] {
        assert_eq!(server.get(path, &[])?.status, 404, "{path}");
    }
    assert!(fleet.asked().is_empty() && !fleet.path("state/journal.db").exists());

    fleet.expect(&format!("{UPGRADE} --name r --yes"), 1, &[])?;
    let stored = fleet.serve("serve")?;
    assert_eq!(column(&stored.json("/api/rollouts")?["rollouts"], "name"), "r _runs");
    assert_eq!(column(&stored.json("/api/fleet?rollout=_runs")?["clusters"], "state"), "done done");
    assert_eq!(stored.json("/api/clusters/sno00003")?["run"]["events"][0]["event"], "run-started");
    let metrics = stored.get("/metrics", &[])?.body;
    for line in [
        r#"funicular_clusters{rollout="r",state="done"} 2"#,
        r#"funicular_rollout_state{rollout="r",state="partial"} 1"#,
        r#"funicular_cause_clusters{rollout="r",id="etcd-members-not-found""#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    Ok(())
}

#[test]
fn members_are_screened_again() -> Result<()> {
    let fleet = Fleet::of(1)?;
    let server = fleet.serve("serve --kubeconfigs clusters --every 1s")?;
    assert_eq!(server.json("/api/fleet")?["verdict"], "ready");
    fleet.afflict([1], Some(Fault::BlindEtcd));
    wait_until("the fault", 60, || Ok(server.json("/api/fleet")?["verdict"] == "blocked"))
}

#[test]
fn a_slow_screening_does_not_hide_a_rollout_that_ended_meanwhile() -> Result<()> {
    let fleet = Fleet::of(2)?;
    let server =
        fleet.serve("serve --kubeconfigs clusters --to 4.11.5 --every 1s --check-timeout 15s")?;
    fleet.afflict([2], Some(Fault::Hangs));
    let requests = fleet.played.cluster(2).requests;
    wait_until("a screening", 60, || Ok(fleet.played.cluster(2).requests > requests))?;
    fleet.expect(&format!("{UPGRADE} --except sno00002 --yes"), 0, &["1 done"])?;
    wait_until("a screening that began after it", 120, || {
        let state = server.json("/api/fleet")?["clusters"][0]["state"].take();
        assert!(state != "ready" && state != "blocked", "it is {state} again");
        Ok(state == "current")
    })
}

#[test]
fn a_cause_of_several_clusters_says_whose_words_it_has() -> Result<()> {
    let fleet = Fleet::of(3)?;
    fleet.afflict([2, 3], Some(Fault::BlindEtcd));
    let (flags, caption) = ("--kubeconfigs clusters --to 4.11.5", ", as on sno00002");
    fleet.expect(&format!("fleet check {flags}"), 3, &[caption])?;
    assert!(fleet.serve(&format!("serve {flags}"))?.get("/", &[])?.body.contains(caption));
    Ok(())
}

#[test]
fn it_answers_only_reads_under_its_own_name_and_elsewhere_only_with_a_token() -> Result<()> {
    let fleet = Fleet::of(1)?;
    fleet.expect("serve --listen 0.0.0.0:0", 2, &["no token is set", "--token-file"])?;
    fleet.expect("serve --allow-host https://fleet.example.com", 2, &["only the name"])?;
    fleet.write("token", &"short")?;
    fleet.expect("serve --token-file token", 2, &["at least 16 characters"])?;

    let open = fleet.serve("serve")?;
    for (host, status) in [
        ("localhost:9", 200),
        ("[::1]", 200),
        ("evil.example.com", 403),
        ("127.0.0.1.example.com", 403),
        ("192.0.2.1", 403),
        ("", 403),
    ] {
        assert_eq!(open.get("/", &[&format!("Host: {host}")])?.status, status, "{host}");
    }
    assert_eq!(ask(open.address, "POST /api/fleet", &[], "{}")?.status, 405);
    fleet.expect(&format!("serve --listen {}", open.address), 2, &["cannot listen"])?;

    fleet.write("token", &format!("{TOKEN}\r\n"))?;
    let guarded = fleet.serve("serve --token-file token --allow-host fleet.example.com")?;
    let (bearer, basic) = (
        format!("Authorization: Bearer {TOKEN}"),
        "Authorization: Basic bWU6MDEyMzQ1Njc4OWFiY2RlZg==",
    );
    for (path, headers, status) in [
        ("/healthz", &[][..], 200),
        ("/", &[], 401),
        ("/metrics", &["Authorization: Bearer 0123456789abcdeF"], 401),
        ("/metrics", &[&bearer, "Host: Fleet.example.com"], 200),
        ("/", &[basic], 200),
        ("/", &[&bearer, "Host: evil.example.com"], 403),
    ] {
        assert_eq!(guarded.get(path, headers)?.status, status, "{path} {headers:?}");
    }
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&guarded.get("/api/fleet", &[])?.body)?["schema"],
        json!(1)
    );
    assert!(!guarded.said()?.contains(TOKEN));
    Ok(())
}
