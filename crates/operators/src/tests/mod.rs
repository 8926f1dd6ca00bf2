//! Tests of the whole crate that need no cluster.

mod golden;
mod sabotage;
mod unpacking;

use std::path::{Path, PathBuf};

/// `None`, with a word of it, if the public data is not there.
fn data(path: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/olm").join(path);
    if !path.exists() {
        println!("skipped: nothing is at {}", path.display());
    }
    path.exists().then_some(path)
}

#[test]
fn the_manual_has_every_finding() {
    let manual = include_str!("../../../../docs/operator-checks.md");
    for rule in crate::rules() {
        let waivable = if rule.waivable { " yes " } else { " " };
        let row = format!("| `{}` | {} |{waivable}|", rule.id, rule.severity.word());
        assert!(manual.contains(&row), "{row}");
    }
}
