//! Two replicas, and members that a stand-in plays.

use anyhow::{Context, Result};
use funicular_lab::{Fault, PlayedCluster, StandIn, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Hub, ROOT, kubeconfig_of, object, secret};
use crate::client::{items, text};
use crate::daemon::Daemon;
use crate::desk::Desk;

fn signal(replica: &Daemon, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_child(&replica.process), signal)?)
}

/// How many members it has in flight.
fn load(hub: &Hub, replica: &Daemon) -> Result<usize> {
    let said = replica.said()?;
    let name =
        said.lines().rev().find_map(|it| it.split_once("working as ")).context("it has no name")?.1;
    Ok(items(&hub.get("memberruns")?["items"])
        .iter()
        .filter(|it| it["status"]["replica"] == name)
        .count())
}

/// The members stand still at two points, so that each fault meets a full window.
fn one_is_frozen_and_one_is_killed(size: usize, at_once: usize) -> Result<()> {
    let (desk, played) = (Desk::start()?, StandIn::start(size)?);
    let hub = Hub::install(&desk)?;
    let stall_from = |first: usize| {
        (1..=size).for_each(|it| played.cluster(it).fault = (it >= first).then_some(Fault::Stalls));
    };
    let fills = |first: usize| {
        hub.until("r", &[&format!("\"{} done, {at_once} running", first - 1)]).and_then(|_| {
            wait_until("a full window", 120, || {
                Ok(played.those(PlayedCluster::is_updating).len() == at_once)
            })
        })
    };
    stall_from(size / 4);
    hub.enrol(&played, size)?;
    let mut replicas = [hub.replica("")?, hub.replica("")?];
    hub.create([object("FleetRollout", "r", &json!({ "to": "4.11", "maxConcurrency": at_once }))])?;
    fills(size / 4)?;

    if load(&hub, &replicas[0])? == 0 {
        replicas.reverse();
    }
    let [frozen, killed] = replicas;
    stall_from(size / 2);
    signal(&frozen, Signal::STOP)?;
    fills(size / 2)?;
    signal(&frozen, Signal::CONT)?;
    wait_until("it to come back", 60, || Ok(frozen.said()?.matches("working as").count() > 1))?;

    assert!(load(&hub, &killed)? > 0 && killed.said()?.contains(": resumed"));
    stall_from(size + 1);
    drop(killed);
    hub.until("r", &["Done", &format!("{size} done")])?;
    assert_eq!(
        played.those(|it| it.updates_asked != 1 || !it.has_arrived() || !it.is_tidy()),
        [0; 0]
    );
    assert_eq!(played.most_updating(), at_once);
    assert_eq!(frozen.json("/api/fleet")?["state"], "done");
    let events =
        frozen.json(&format!("/api/clusters/{}", StandIn::name(size / 2)))?["run"]["events"].take();
    assert_eq!(
        (&events[0]["event"], items(&events).last().map(|it| text(&it["outcome"]))),
        (&json!("run-started"), Some("done"))
    );
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_frozen_and_a_killed_replica_start_nothing_twice() -> Result<()> {
    one_is_frozen_and_one_is_killed(12, 3)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_budget_holds_across_replicas_and_kubectl_says_why() -> Result<()> {
    let (desk, played) = (Desk::start()?, StandIn::start(8)?);
    desk.expect("controller", 2, &["deploy/crds.yaml"])?;
    let hub = Hub::install(&desk)?;
    (2..=8).for_each(|it| played.cluster(it).fault = Some(Fault::RefusesRelease));
    hub.enrol(&played, 8)?;
    let (mut leaving, _staying) = (hub.replica("")?, hub.replica("")?);
    hub.create([object(
        "FleetRollout",
        "r",
        &json!({ "channel": "stable-4.11", "maxConcurrency": 2, "failureBudget": 1 }),
    )])?;
    hub.until("r", &["Halted", "1 done, ", "ready, ", "with a budget of 1"])?;
    wait_until("those in flight", 120, || Ok(!hub.kubectl("get memberruns")?.contains("running")))?;
    assert!((3..=4).contains(&played.those(|it| it.updates_asked > 0).len()));
    hub.kubectl("wait fleetrollout/r --for=condition=Degraded --timeout=5s")?;
    let (table, events) =
        (hub.kubectl("get funicular")?, hub.kubectl("events --for fleetrollout/r")?);
    println!("{table}\n{events}");
    assert!(
        ["4.11.5", "Halted", "failed", "the cluster refuses"].iter().all(|it| table.contains(it))
    );
    assert!(["Started", "NewCause", "Halted"].iter().all(|it| events.contains(it)));

    signal(&leaving, Signal::TERM)?;
    assert!(leaving.process.wait()?.success());
    assert_eq!(items(&hub.get("leases -n funicular-system")?["items"]).len(), 1);
    (2..=8).for_each(|it| played.cluster(it).fault = None);
    hub.edit("r", &json!({ "retry": "1" }))?;
    hub.until("r", &["Done", "8 done"])?;
    hub.kubectl("wait fleetrollout/r --for=condition=Ready --timeout=5s").map(drop)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_run_that_is_deleted_in_flight_keeps_its_place_until_it_ends_or_is_given_up() -> Result<()> {
    let (desk, played) = (Desk::start()?, StandIn::start(4)?);
    let hub = Hub::install(&desk)?;
    (1..=4).for_each(|it| played.cluster(it).fault = Some(Fault::Stalls));
    hub.enrol(&played, 4)?;
    let replica = hub.replica("")?;
    hub.create([object("FleetRollout", "r", &json!({ "to": "4.11", "maxConcurrency": 1 }))])?;
    let delete_in_flight = |rollout, number| -> Result<String> {
        wait_until("its start", 120, || Ok(played.cluster(number).is_updating()))?;
        let label = format!(
            "funicular.dev/rollout={rollout},funicular.dev/member={}",
            StandIn::name(number)
        );
        let run = hub.kubectl(&format!("get memberruns -l {label} -o name"))?;
        hub.kubectl(&format!("delete {run} --wait=false"))?;
        let held = hub.get(&run)?;
        assert!(held["metadata"]["deletionTimestamp"].is_string(), "{held}");
        assert_eq!(held["status"]["record"]["state"], "running");
        Ok(text(&held["metadata"]["uid"]).to_owned())
    };
    let goes = |uid: &str| {
        wait_until("it to go", 120, || Ok(!hub.get("memberruns")?.to_string().contains(uid)))
    };

    let first = delete_in_flight("r", 1)?;
    hub.edit("r", &json!({ "retry": "1" }))?;
    hub.until("r", &["1 running, 3 ready"])?;
    played.cluster(1).fault = None;
    goes(&first)?;

    let second = delete_in_flight("r", 2)?;
    assert_eq!((played.most_updating(), played.cluster(1).updates_asked), (1, 1));
    hub.edit("r", &json!({ "except": [StandIn::name(2)] }))?;
    goes(&second)?;

    let third = delete_in_flight("r", 3)?;
    hub.kubectl("delete fleetrollout r")?;
    goes(&third)?;

    let again = json!({ "to": "4.11", "members": [StandIn::name(4)] });
    hub.create([object("FleetRollout", "again", &again)])?;
    hub.until("again", &["1 running"])?;
    let fourth = delete_in_flight("again", 4)?;
    drop(replica);
    let run = hub.kubectl("get memberruns -l funicular.dev/rollout=again -o name")?;
    hub.kubectl(&format!(r#"patch {run} --type merge -p {{"metadata":{{"finalizers":null}}}}"#))?;
    goes(&fourth)
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn the_example_waits_until_it_is_unpaused_and_posts_its_news() -> Result<()> {
    let (desk, played, (url, posted)) =
        (Desk::start()?, StandIn::start(1)?, crate::webhook::listen()?);
    let hub = Hub::install(&desk)?;
    let _replica = hub.replica("")?;
    hub.create([
        secret("berlin", &json!({ "kubeconfig": kubeconfig_of(&played, 1)? })),
        secret("chat", &json!({ "value": url })),
    ])?;
    // paris has no Secret, so none of its hosts is looked for.
    hub.kubectl(&format!("apply -f {ROOT}/examples/hub.yaml"))?;
    let causes = hub.until("patches", &["Partial", "1 unknown"])?["causes"].to_string();
    assert!(causes.contains("the Secret paris does not exist"), "{causes}");
    hub.until("openshift", &["Paused", "1 ready"])?;
    assert_eq!(played.cluster(1).updates_asked, 0);

    hub.edit(
        "openshift",
        &json!({ "paused": false, "webhooks": [{ "urlFrom": { "secret": "chat" } }] }),
    )?;
    hub.until("openshift", &["Done", "4.11.5"])?;
    let mut heard =
        std::iter::from_fn(|| posted.recv_timeout(std::time::Duration::from_mins(1)).ok());
    assert!(heard.any(|it| it["event"] == "rollout-ended" && it["rollout"] == "fleet/openshift"));
    assert!(!hub.kubectl("get funicular,memberjournals,events -o yaml")?.contains("hunter2"));
    Ok(())
}

mod long {
    #[test]
    #[ignore = "long: run `cargo xtask test --all`"]
    fn two_replicas_roll_out_to_200_members_although_one_is_frozen_and_one_is_killed()
    -> anyhow::Result<()> {
        super::one_is_frozen_and_one_is_killed(200, 20)
    }
}
