//! Builds the helper program, whose source is in `bin/helper`.
//!
//! Cargo does not build a dependency's programs, so another crate's tests would find the helper
//! missing or stale. It needs only the standard library, so rustc makes it in a second or two.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{cache, files};

const SOURCES: [(&str, &str); 4] = [
    ("main.rs", include_str!("bin/helper/main.rs")),
    ("boot.rs", include_str!("bin/helper/boot.rs")),
    ("cgroup.rs", include_str!("bin/helper/cgroup.rs")),
    ("throttle.rs", include_str!("bin/helper/throttle.rs")),
];

const PROGRAM: &str = "funicular-lab-helper";

pub fn executable() -> Result<PathBuf> {
    let version = files::fingerprint(&SOURCES.map(|(_, source)| source).concat());
    let dir = cache::entry(&format!("helper-{version}"), |dir| {
        for (name, source) in SOURCES {
            files::write(&dir.join(name), source)?;
        }
        compile(dir, &["-o", PROGRAM])
    })?;
    Ok(dir.join(PROGRAM))
}

/// The `main.rs` in `dir`.
pub fn compile(dir: &Path, flags: &[&str]) -> Result<()> {
    // Under sudo, PATH may not lead to the toolchain that built this library.
    let beside_cargo = Path::new(env!("CARGO")).with_file_name("rustc");
    let rustc = if beside_cargo.exists() { beside_cargo } else { "rustc".into() };
    Command::new(rustc)
        .args(["--edition=2024", "-Cstrip=symbols", "main.rs"])
        .args(flags)
        .current_dir(dir)
        .run()
        .map(drop)
}
