//! `cargo xtask licences`: whether every crate that is linked into funicular may be shipped with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spdx::{Expression, ParseMode};

use crate::cargo;

/// None of them asks more of a user than to keep its notice.
const ALLOWED: [&str; 11] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
];

pub struct Crate {
    name: String,
    licence: String,
    folder: PathBuf,
}

pub fn run() -> Result<()> {
    println!("All {} crates that funicular links have a licence that is allowed.", vetted()?.len());
    Ok(())
}

pub fn vetted() -> Result<Vec<Crate>> {
    let crates = linked()?;
    let refused = crates.iter().filter(|it| !is_allowed(&it.licence));
    let refused: Vec<_> = refused.map(|it| format!("{} ({})", it.name, it.licence)).collect();
    ensure!(
        refused.is_empty(),
        "these licences are not in xtask/src/licences.rs: {}",
        refused.join(", ")
    );
    Ok(crates)
}

fn is_allowed(licence: &str) -> bool {
    let is_listed =
        |term: &spdx::LicenseReq| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name));
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|it| it.evaluate(is_listed))
}

/// cargo's metadata knows where each crate is, but only its tree knows which of them a build takes.
fn linked() -> Result<Vec<Crate>> {
    let ask = |arguments: &str| -> Result<String> {
        let output = cargo::command().args(arguments.split(' ')).output()?;
        ensure!(
            output.status.success(),
            "cargo {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    };
    let tree = ask("tree --locked --package funicular --edges normal,no-proc-macro --prefix none")?;
    let names: BTreeSet<_> = tree.lines().map(|it| it.split(" (").next().unwrap_or(it)).collect();
    let metadata: Value = serde_json::from_str(&ask(
        "metadata --locked --format-version 1 --filter-platform host-tuple",
    )?)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let read = |package: &Value| {
        let name = format!("{} v{}", package["name"].as_str()?, package["version"].as_str()?);
        let folder = Path::new(package["manifest_path"].as_str()?).parent()?.to_owned();
        let licence = package["license"].as_str().unwrap_or("none is stated").to_owned();
        (names.contains(&*name) && !package["source"].is_null()).then_some(Crate {
            name,
            licence,
            folder,
        })
    };
    let crates: Vec<_> = packages.iter().filter_map(read).collect();
    ensure!(!crates.is_empty(), "cargo's tree and its metadata have no crate in common");
    Ok(crates)
}

/// Each text once, beneath the crates that have it.
pub fn notices(crates: &[Crate]) -> Result<String> {
    let mut text = String::from("funicular links these crates.\n\n");
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for Crate { name, licence, folder } in crates {
        writeln!(text, "{name}: {licence}")?;
        for entry in folder.read_dir()? {
            let (file, path) =
                entry.map(|it| (it.file_name().to_string_lossy().to_uppercase(), it.path()))?;
            if path.is_file()
                && ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|it| file.starts_with(it))
            {
                let notice = String::from_utf8_lossy(&std::fs::read(path)?).trim().to_owned();
                holders.entry(notice).or_default().push(name.as_str());
            }
        }
    }
    for (notice, names) in holders {
        write!(text, "\n{}\n{}\n\n{notice}\n", "=".repeat(80), names.join(", "))?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_choice_must_be_allowed_and_all_that_is_required() {
        for licence in
            ["MIT", "MIT/Apache-2.0", "GPL-2.0-only OR MIT", "(MIT OR Apache-2.0) AND Unicode-3.0"]
        {
            assert!(is_allowed(licence), "{licence}");
        }
        for licence in ["GPL-3.0-only", "MIT AND MPL-2.0", "none is stated", ""] {
            assert!(!is_allowed(licence), "{licence}");
        }
    }
}
