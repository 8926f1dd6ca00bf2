//! Agreement with `oc adm upgrade status` and `recommend`, on their own examples.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{data, entries, findings, funicular};

/// Each case's name, a folder of its inputs alone, and what oc says of it.
fn cases(folder: &Path, ending: &str) -> Vec<(String, TempDir, String)> {
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let case = |output: &Path| {
        let (case, inputs) =
            (name(output).strip_suffix(ending)?.to_owned(), tempfile::tempdir().unwrap());
        for part in [
            "cv.yaml",
            "co.yaml",
            "mc.yaml",
            "mcp.yaml",
            "node.yaml",
            "mco-deployment.yaml",
            "alerts.json",
        ] {
            let _ = fs::copy(folder.join(format!("{case}-{part}")), inputs.path().join(part));
        }
        Some((case, inputs, fs::read_to_string(output).unwrap()))
    };
    entries(folder).iter().filter_map(|path| case(path)).collect()
}

/// The number before a word, or 0.
fn number_before(line: &str, words: &str) -> Value {
    let before = line.split_once(&format!(" {words}")).map_or("0", |(before, _)| before);
    json!(before.rsplit([' ', '(']).next().unwrap().parse::<u64>().unwrap())
}

#[test]
fn counts_equal_ocs_and_each_of_its_problems_is_reported() {
    let Some(folder) = data("openshift/oc-upgrade-status") else { return };
    let (cases, mut compared) = (cases(&folder, ".detailed-output"), [0; 3]);
    for (case, inputs, oc) in &cases {
        let (exit, status) = funicular("status", inputs.path());
        assert_eq!((exit, status["target"].is_null()), (0, oc.contains("not updating")), "{case}");
        let (operators, reported) = (&status["operators"], findings(&status, |_| true));
        for line in oc.lines() {
            let pool = status["pools"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| line.split(' ').next() == it["name"].as_str());
            if line.starts_with("Completion:") {
                let ours = ["updated", "updating", "waiting"].map(|key| operators[key].clone());
                assert_eq!(
                    ours,
                    ["operators updated", "updating", "waiting"].map(|it| number_before(line, it)),
                    "{case}"
                );
                compared[0] += 1;
            } else if line.starts_with("Operator Health:") {
                let ours = ["unavailable", "degraded"].map(|key| operators[key].clone());
                assert_eq!(
                    ours,
                    ["Unavailable", "Available but"].map(|it| number_before(line, it)),
                    "{case}"
                );
            } else if let Some(pool) = pool {
                let share = if line.contains("Empty") {
                    "0 Total".into()
                } else {
                    format!("({}/{})", pool["updated"], pool["total"])
                };
                assert!(
                    line.contains(&share) && line.contains("Empty") == (pool["total"] == 0),
                    "{case}: {pool}"
                );
                let ours = ["available", "progressing", "draining", "degraded"]
                    .map(|key| pool[key].clone());
                let counts = line.rsplit(')').next().unwrap();
                assert_eq!(
                    ours,
                    ["Available", "Progressing", "Draining", "Degraded"]
                        .map(|it| number_before(counts, it)),
                    "{case}"
                );
                compared[1] += 1;
            }
        }
        for problem in oc.split("\nMessage: ").skip(1) {
            let resource = problem.split("Resources:").nth(1).unwrap().lines().nth(1).unwrap();
            let subject = resource.rsplit([' ', '/']).next().unwrap();
            let signs = [
                ("Alert", "alert-firing"),
                ("Cluster Version", "cluster-version-failing"),
                ("is unavailable", "operator-unavailable"),
                ("Cluster Operator", "operator-degraded"),
                ("is degraded", "node-degraded"),
                ("is not ready", "node-not-ready"),
                ("paused pool", "pool-held"),
            ];
            let (_, id) = signs
                .iter()
                .find(|(sign, _)| problem.lines().next().unwrap().contains(sign))
                .unwrap();
            assert!(
                reported.contains(&format!("{id} {subject}")),
                "{case}: {id} {subject} is not in {reported:?}"
            );
            compared[2] += 1;
        }
    }
    assert_eq!((cases.len(), compared), (9, [6, 7, 21]));
}

#[test]
fn one_node_that_is_not_ready_is_the_root_of_four_degraded_operators() {
    let Some(folder) = data("openshift/oc-upgrade-status") else { return };
    let cases = cases(&folder, ".detailed-output");
    let (_, inputs, _) = cases.iter().find(|(case, ..)| case == "4.14.1-degraded").unwrap();
    let (_, check) = funicular("check", inputs.path());
    let effects = findings(&check, |it| it["caused_by"]["id"] == "node-not-ready");
    for operator in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        assert!(effects.contains(&format!("operator-degraded {operator}")), "{effects:?}");
    }
}

#[test]
fn the_recommended_targets_and_the_others_equal_ocs() {
    let Some(folder) = data("openshift/oc-upgrade-recommend") else { return };
    let folders = [folder.join("from-pull-request"), folder];
    let cases: Vec<_> =
        folders.iter().flat_map(|it| cases(it, ".show-outdated-releases-output")).collect();
    let mut compared = 0;
    for (case, inputs, oc) in &cases {
        let rows = oc
            .split_once("\nUpdates to ")
            .map_or("", |(_, rows)| rows)
            .lines()
            .filter(|it| it.starts_with("  4."));
        let theirs: BTreeMap<_, _> = rows
            .map(|row| (row.split_whitespace().next().unwrap(), row.contains("no known issues")))
            .collect();
        let (_, check) = funicular("check", inputs.path());
        let updates = check["updates"].as_array().unwrap().iter();
        let ours: BTreeMap<_, _> = updates
            .map(|it| (it["version"].as_str().unwrap(), it["recommended"] == true))
            .collect();
        assert_eq!(ours, theirs, "{case}");
        compared += theirs.len();

        let reported = findings(&check, |it| it["id"].as_str().unwrap().starts_with("alert-"));
        for alert in
            oc.lines().filter(|it| it.starts_with("recommended/") && it.ends_with("=False:"))
        {
            let name = alert.split('/').nth(2).unwrap();
            assert!(reported.iter().any(|it| it.ends_with(&format!(" {name}"))), "{case}: {name}");
        }
    }
    assert!(cases.len() == 7 && compared > 190, "{compared}");
}
