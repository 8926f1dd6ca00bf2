//! What a fleet tells people and programs.

use anyhow::Result;
use funicular_lab::Fault;
use serde_json::{Value, json};

use crate::{Fleet, UPGRADE, column};

#[test]
fn webhooks_hear_what_matters_and_a_dead_one_stops_nothing() -> Result<()> {
    let (fleet, (url, posted)) = (Fleet::of(3)?, crate::webhook::listen()?);
    fleet.afflict([2], Some(Fault::BlindEtcd));
    fleet.afflict([3], Some(Fault::RefusesRelease));
    let hooks = format!("--webhook {url} --webhook http://127.0.0.1:1/hunter2");
    fleet.expect(&format!("{UPGRADE} {hooks} --yes"), 1, &["a webhook has missed some news"])?;
    let heard: Value = posted.try_iter().collect();
    assert_eq!(
        column(&heard, "event"),
        "left-out rollout-started wave-started wave-started new-cause rollout-ended"
    );
    assert!(
        heard[5]["text"].to_string().contains("partial: 1 done, 1 failed, 1 blocked"),
        "{heard}"
    );
    assert!(!fleet.expect("fleet status -o json", 0, &[])?.contains("hunter2"));
    Ok(())
}

#[test]
fn names_and_labels_stay_text_in_a_spreadsheet_and_on_a_page() -> Result<()> {
    let fleet = Fleet::of(2)?;
    fleet.afflict(1..=2, Some(Fault::BlindEtcd));
    let member = |name, folder| json!({ "name": name, "kubeconfig": format!("clusters/{folder}/kubeconfig"), "labels": { "@x": "1" } });
    fleet.write(
        "fleet.yaml",
        &json!({ "members": [member("=1+1", "sno00001"), member("<script>", "sno00002")] }),
    )?;
    let check = "fleet check --fleet fleet.yaml";
    fleet.expect(
        check,
        3,
        &["2 clusters: blocker [etcd-members-not-found]", "no etcd members are present"],
    )?;
    let table = fleet.expect(
        &format!("{check} -o csv"),
        3,
        &[r#""'=1+1",blocked,4.10.32"#, r#""'@x=1""#],
    )?;
    assert_eq!(table.lines().count(), 3);
    let page =
        fleet.expect(&format!("{check} -o html"), 3, &["<strong>2 clusters</strong>", "script"])?;
    assert!(!page.contains("<script"));
    Ok(())
}
