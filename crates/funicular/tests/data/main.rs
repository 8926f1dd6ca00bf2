//! The binary, on real catalogs and on what real clusters have left behind. That data is public,
//! and not part of this repository.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod captures;
mod catalogs;
mod fleet;
mod oc;
mod olm;
mod payload;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// `None`, with a word of it, if the data is not there.
fn data(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(path);
    if !path.exists() {
        println!("skipped: nothing is at {}", path.display());
    }
    path.exists().then_some(path)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

/// Its exit status, and its JSON.
fn funicular(arguments: &str, from: &Path) -> (i32, Value) {
    ending_in(&format!("{arguments} --from"), from)
}

fn ending_in(arguments: &str, last: &Path) -> (i32, Value) {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_funicular"));
    command.args(arguments.split(' ')).arg(last).args(["-o", "json"]).env_remove("KUBECONFIG");
    let output = command.current_dir(&home).env("HOME", home.path()).output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

/// Each as "id subject".
fn findings(document: &Value, chosen: impl Fn(&Value) -> bool) -> Vec<String> {
    let findings = document["findings"].as_array().unwrap().iter().filter(|it| chosen(it));
    findings
        .map(|it| format!("{} {}", it["id"].as_str().unwrap(), it["subject"].as_str().unwrap()))
        .collect()
}

fn blockers(document: &Value) -> Vec<String> {
    findings(document, |it| it["severity"] == "blocker")
}
