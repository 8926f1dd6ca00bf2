//! The journal in the hub's API, through the interface that the engine uses.

use std::cell::OnceCell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use funicular_cluster::Kubeconfig;
use funicular_core::{Event, Happening, Result, Version};
use funicular_engine::{Journal, Stop};
use funicular_fleet::{Attempt, Clusters, Health, Notice, Record, Screening, Watch};
use funicular_hub::resources::Order;
use funicular_hub::{Brief, Options, Work};
use serde_json::json;

use super::{Hub, object};
use crate::client::{items, text};
use crate::desk::Desk;

/// Keeps the first member's journal, and never answers for the member.
#[derive(Default)]
struct Keeper(OnceCell<Rc<dyn Journal>>);

impl Work for Keeper {
    fn describe(&self, _: &Order, _: &[String], _: bool) -> Result<String> {
        Ok(String::new())
    }

    fn clusters(&self, brief: Brief) -> impl Clusters {
        self.0.get_or_init(|| brief.journal);
        Self::default()
    }

    fn tell(&self, _: &Notice) {}

    fn log(&self, _: &str) {}

    fn warning(&self) -> fn(&str) {
        |message| println!("{message}")
    }
}

impl Clusters for Keeper {
    async fn screen(&self, _: usize, _: Option<Version>) -> Result<Screening> {
        pending().await
    }

    async fn run(&self, _: usize, _: &Record, _: bool, _: &Rc<Watch>) -> Attempt {
        pending().await
    }

    async fn examine(&self, _: usize) -> Result<Health> {
        pending().await
    }
}

fn note(number: usize) -> Event {
    let what = Happening::Note { message: format!("{number:5000}") };
    Event { schema: 1, at: jiff::Timestamp::UNIX_EPOCH, run: None, step: None, subject: None, what }
}

async fn exercise(hub: &Hub<'_>, journal: &dyn Journal) -> anyhow::Result<()> {
    assert!(
        journal.latest("c").await?.is_none()
            && journal.append("c", "r", 0, &note(0)).await.is_err()
    );
    let hold = journal.hold("c").await?;
    assert!(hold.is_some() && journal.hold("c").await?.is_none());
    let events: Vec<_> = (0..7).map(note).collect();
    for run in ["a", "b", "c", "d", "e", "f", "g"] {
        for (position, event) in events.iter().enumerate() {
            journal.append("c", run, position, event).await?;
        }
        assert_eq!(
            journal.latest("c").await?.map(|it| (it.id, it.events)),
            Some((run.into(), events.clone()))
        );
    }
    // As after an answer that was lost, and then by a writer that has fallen behind or run ahead.
    journal.append("c", "g", 6, &note(6)).await?;
    assert!(
        journal.append("c", "g", 6, &note(99)).await.is_err()
            && journal.append("c", "g", 8, &note(8)).await.is_err()
    );

    let all = hub.get("memberjournals")?;
    let runs: std::collections::BTreeSet<_> =
        items(&all["items"]).iter().map(|it| text(&it["spec"]["run"])).collect();
    assert_eq!(
        (runs.into_iter().collect::<String>(), items(&all["items"]).len()),
        ("cdefg".into(), 15)
    );
    let head = text(&items(&all["items"])[0]["metadata"]["name"]);
    journal.append("c", "g", 7, &note(7)).await?;
    hub.kubectl(&format!(
        r#"patch memberjournal {head} --type=merge -p {{"spec":{{"replica":"another"}}}}"#
    ))?;
    // A new run would first copy the head to a page.
    for (run, position) in [("h", 0), ("g", 8)] {
        let refusal = journal.append("c", run, position, &note(position)).await.err();
        assert!(refusal.is_some_and(|it| it.message.contains("another replica has taken over")));
    }
    assert_eq!(items(&hub.get("memberjournals")?["items"]).len(), 15);
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn a_journal_is_paged_pruned_and_closed_to_a_replica_that_was_taken_over()
-> anyhow::Result<()> {
    let desk = Desk::start()?;
    let hub = Hub::install(&desk)?;
    hub.create([object("FleetMember", "m", &json!({})), object("FleetRollout", "r", &json!({}))])?;
    let options = Options {
        namespace: Some("fleet".into()),
        lease_namespace: None,
        lease_duration: Duration::from_mins(5),
        machine: "test".into(),
        trusted: [].into(),
        config: funicular_config::Config::default(),
    };
    let login = Kubeconfig::file(Some(&hub.path("controller.kubeconfig")), None);
    let (replica, keeper, stop) =
        (funicular_hub::Hub::connect(login, options).await?, Keeper::default(), Stop::default());
    let test = async {
        loop {
            match keeper.0.get() {
                Some(journal) => return exercise(&hub, &**journal).await,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    };
    tokio::select! {
        () = Box::pin(replica.run(&keeper, &stop)) => anyhow::bail!("the replica has ended"),
        result = tokio::time::timeout(Duration::from_mins(3), test) => result?,
    }
}
