//! Where members come from, and those that are no good.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::thread::spawn;

use anyhow::Result;
use funicular_lab::{Fault, StandIn};
use serde_json::json;

use crate::{Fleet, UPGRADE, column};

#[test]
fn members_that_hang_babble_or_cannot_be_read_are_left_out_and_the_rest_go_on() -> Result<()> {
    let fleet = Fleet::of(6)?;
    for (member, fault) in [(1, Fault::Hangs), (2, Fault::SpeaksGarbage), (3, Fault::NeverStops)] {
        fleet.afflict([member], Some(fault));
    }
    fleet.write("clusters/sno00004/kubeconfig", &"users: [{token: hunter2")?;
    let said = fleet.expect(
        &format!("{UPGRADE} --check-timeout 10s --yes"),
        1,
        &[
            "did not end within 10s",
            "Mend clusters/sno00004/kubeconfig",
            "/clusters/sno00002, from clusters/sno00002/kubeconfig",
        ],
    )?;
    assert!(!said.contains('\u{1b}') && !said.contains("hunter2"));
    let states = column(&fleet.json("fleet status", 0)?["clusters"], "state");
    assert_eq!(states, "unreachable unreachable unreachable unknown done done");
    assert_eq!(fleet.arrived(), [5, 6]);
    Ok(())
}

#[test]
fn two_contexts_for_one_cluster_are_noticed_and_it_is_upgraded_once() -> Result<()> {
    let fleet = Fleet::of(2)?;
    let (mut config, second) = (fleet.kubeconfig(1)?, fleet.kubeconfig(2)?);
    config["clusters"] = json!([config["clusters"][0], { "name": "other", "cluster": second["clusters"][0]["cluster"] }]);
    let context =
        |name, cluster| json!({ "name": name, "context": { "cluster": cluster, "user": "admin" } });
    config["contexts"] =
        json!([context("lab", "lab"), context("twin", "lab"), context("west", "other")]);
    fleet.write("kubeconfig", &config)?;
    fleet.expect(
        "fleet check --contexts",
        0,
        &["[member-duplicate]", "twin is the same as lab"],
    )?;
    fleet.expect("fleet upgrade --contexts --to 4.11 --yes", 0, &["2 done, 1 duplicate"])?;
    assert_eq!(fleet.played.those(|it| it.updates_asked == 1), [1, 2]);
    Ok(())
}

#[test]
fn a_fleet_file_adds_labels_for_selection_waves_and_limits() -> Result<()> {
    let fleet = Fleet::of(5)?;
    let member = |number| json!({ "name": StandIn::name(number), "labels": { "site": "a", "ring": number % 2 } });
    let rollout = json!({ "canaries": ["sno00004"], "waves": [{ "selector": "ring=1" }], "limits": { "site": 1 } });
    fleet.write(
        "fleet.yaml",
        &json!({ "members": (1..=4).map(member).collect::<Vec<_>>(), "rollout": rollout }),
    )?;
    let flags = "--kubeconfigs clusters --fleet fleet.yaml --to 4.11 -l site=a";
    let waves = fleet.json(&format!("fleet plan {flags}"), 0)?["plan"]["waves"].take();
    let waves = [0, 1, 2].map(|it| waves[it]["clusters"].to_string());
    assert_eq!(waves, [r#"["sno00004"]"#, r#"["sno00001","sno00003"]"#, r#"["sno00002"]"#]);
    for (more, complaint) in [
        ("--except sno9", "no member is named sno9"),
        ("--limit rack=1", "which no member has"),
        ("--waves 0", "at least one cluster"),
    ] {
        fleet.expect(&format!("fleet upgrade {flags} {more} --yes"), 2, &[complaint])?;
    }
    fleet.expect(&format!("fleet upgrade {flags}"), 2, &["--yes"])?;
    assert_eq!(fleet.asked(), [0; 0]);
    fleet.expect(&format!("fleet upgrade {flags} --yes"), 0, &[])?;
    assert_eq!((fleet.arrived(), fleet.played.most_updating()), (vec![1, 2, 3, 4], 1));

    fleet.write(
        "fleet.yaml",
        &"rollout: {webhooks: [{url: 'http://127.0.0.1:1', bearerToken: {env: NO_SUCH}}]}",
    )?;
    fleet.expect(
        "fleet plan --kubeconfigs clusters --fleet fleet.yaml --to 4.11",
        2,
        &["NO_SUCH is not set"],
    )?;
    fleet.expect(
        "fleet plan --kubeconfigs clusters --to 4.11 --after typo",
        0,
        &["no rollout has that name"],
    )?;
    fleet.write("fleet.yaml", &"rollout: {waves: [{selector: rign=1, soak: 4h}]}")?;
    fleet.expect(&format!("fleet plan {flags}"), 2, &["rign=1 takes no member"]).map(drop)
}

#[test]
fn a_member_is_reached_through_the_proxy_that_its_kubeconfig_names() -> Result<()> {
    let (fleet, proxy) = (Fleet::of(1)?, TcpListener::bind("127.0.0.1:0")?);
    let mut config = fleet.kubeconfig(1)?;
    let cluster = &mut config["clusters"][0]["cluster"];
    let server = cluster["server"].to_string().split('/').nth(2).unwrap_or_default().to_owned();
    // Nothing listens there, so only the proxy leads to it.
    cluster["server"] = "https://127.0.0.1:1/clusters/sno00001".into();
    cluster["proxy-url"] = format!("http://{}", proxy.local_addr()?).into();
    fleet.write("clusters/sno00001/kubeconfig", &config)?;
    spawn(move || -> Result<()> {
        loop {
            let (mut near, mut far) = (proxy.accept()?.0, TcpStream::connect(&server)?);
            BufReader::new(&near).lines().map_while(Result::ok).find(String::is_empty);
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (far.try_clone()?, near.try_clone()?);
            spawn(move || copy(&mut from, &mut to));
            spawn(move || copy(&mut near, &mut far));
        }
    });
    fleet.expect("fleet check --kubeconfigs clusters", 0, &["1 ready"]).map(drop)
}
