//! `cargo xtask bench catalog`: loading and validating a catalog, and one ten times as large.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::cost::Cost;
use crate::cargo::{self, Profile};

const RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// A catalog in YAML, with one folder for each package
    catalog: PathBuf,
    /// Also measure this opm's `validate`
    #[arg(long, value_name = "PATH")]
    opm: Option<PathBuf>,
}

pub fn run(Arguments { catalog, opm }: &Arguments) -> Result<()> {
    let (program, larger) = (cargo::build_funicular(Profile::Release)?, tempfile::tempdir()?);
    (0..10).try_for_each(|copy| rename_into(catalog, larger.path(), &format!("-{copy}")))?;
    let ours = [(program, &["operators", "catalog"][..])];
    let tools: Vec<_> =
        ours.into_iter().chain(opm.clone().map(|it| (it, &["validate"][..]))).collect();
    println!(
        "Processor time as the median of {RUNS} runs in turn, and the highest peak of memory:"
    );
    for (size, folder) in [("once", catalog.as_path()), ("ten times", larger.path())] {
        let mut runs = vec![Vec::new(); tools.len()];
        for _ in 0..RUNS {
            for ((program, arguments), runs) in tools.iter().zip(&mut runs) {
                runs.push(Cost::of(Command::new(program).args(*arguments).arg(folder))?);
            }
        }
        for ((_, arguments), runs) in tools.iter().zip(&runs) {
            let Cost { processor, peak_mib, .. } = Cost::typical(runs);
            println!("{size:9}  {:17}  {processor:6.2?}  {peak_mib} MiB", arguments.join(" "));
        }
    }
    Ok(())
}

/// Copies each package under another name.
fn rename_into(from: &Path, to: &Path, suffix: &str) -> Result<()> {
    for folder in from.read_dir()? {
        let folder = folder?;
        let copy = to.join(format!("{}{suffix}", folder.file_name().display()));
        fs::create_dir(&copy)?;
        for file in folder.path().read_dir()? {
            let file = file?;
            let text = fs::read_to_string(file.path())?;
            let named = text.lines().find_map(|line| line.strip_prefix("package: "));
            let package =
                named.map_or_else(|| folder.file_name().display().to_string(), str::to_owned);
            let renamed = |text: String, key| {
                text.replace(&format!("{key}: {package}\n"), &format!("{key}: {package}{suffix}\n"))
            };
            let text = ["name", "package", "packageName"].into_iter().fold(text, renamed);
            fs::write(copy.join(file.file_name()), text)?;
        }
    }
    Ok(())
}
