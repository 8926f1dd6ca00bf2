//! `cargo xtask bench release`: the memory that packing, pushing and sending a large release takes.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use funicular_lab::{Lab, Spec};

use super::cost::Cost;
use crate::cargo::{self, Profile};

/// One layer, so that nothing gets by with holding one whole.
const BALLAST: u64 = 2_000_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Measure this binary, and build nothing
    #[arg(long, value_name = "PATH")]
    funicular: Option<PathBuf>,
}

pub fn run(Arguments { funicular }: &Arguments) -> Result<()> {
    let program = match funicular {
        Some(path) => path.canonicalize()?,
        None => cargo::build_funicular(Profile::Release)?,
    };
    crate::unwind_on_signals()?;
    let (lab, folder) = (Lab::start("bench", &Spec::new("1")?)?, tempfile::tempdir()?);
    let registry = lab.registry();
    lab.offer_image("ballast", "1", BALLAST)?;
    let measure = |name: &str, arguments: &str| {
        let mut command = lab.command(&program);
        command.args(arguments.split(' ')).args([
            "--state-dir",
            "state",
            "--plain-http",
            &registry,
        ]);
        command.arg("-i").arg(lab.inventory()).arg("--ssh-config").arg(lab.ssh_config());
        let Cost { time, peak_mib, .. } =
            Cost::of(command.arg("--binaries").arg(lab.mirror()).current_dir(&folder))?;
        println!("{name:6}  {time:6.0?}  {peak_mib} MiB");
        anyhow::Ok(())
    };

    measure("new", "release new large")?;
    let (definition, archive) =
        (folder.path().join("large/release.yaml"), folder.path().join("large.tar"));
    let listed = format!("images:\n  ballast: {registry}/ballast:1\n");
    fs::write(&definition, fs::read_to_string(&definition)?.replace("images:\n", &listed))?;
    measure("keygen", "release keygen ours")?;
    measure("pack", "release pack large --key ours.key --out large.tar")?;
    println!("The archive has {} MiB.", archive.metadata()?.len() >> 20);
    measure("push", &format!("release push large.tar {registry}/large:1"))?;
    lab.stop_registry()?;
    measure("send", "upgrade --release large.tar --trusted-key ours.pub --yes")?;
    let images = lab.host("cp1").run("ctr --namespace k8s.io images check --quiet")?;
    ensure!(images.contains("/ballast:1"), "the host does not have the whole image: {images}");
    Ok(())
}
