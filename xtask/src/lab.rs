//! `cargo xtask lab`: a cluster that stays up between commands.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use funicular_lab::{Balancer, Lab, Spec, newest_etcd};

use crate::demo::TARGET;

const DEFAULT_NAME: &str = "default";

#[derive(clap::Args)]
pub struct Arguments {
    /// Which lab, when several are up
    #[arg(long, global = true, default_value = DEFAULT_NAME)]
    name: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a cluster and leave it up
    Up {
        /// Control planes + workers
        #[arg(default_value = "3+2")]
        shape: String,
        /// The version to start at
        #[arg(long, value_name = "VERSION")]
        kubernetes: Option<String>,
        /// retrying, health-checks-only or moving-address
        #[arg(long, value_name = "KIND", default_value_t)]
        balancer: Balancer,
    },
    /// Return the cluster to the state that `up` left it in
    Reset,
    /// Run a command inside the lab's network, with KUBECONFIG set
    Exec {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Open a shell on a host, or run a command there
    Ssh {
        host: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Run kubectl as the cluster's administrator
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Reboot a host and wait for its SSH
    Reboot { host: String },
    /// Remove the cluster, and the remains of any lab that was killed
    Down,
    /// Remove every lab and the cache
    Clean,
}

pub fn run(Arguments { name, action }: Arguments) -> Result<()> {
    let lab = || Lab::attach(&name);
    match action {
        Action::Up { shape, kubernetes, balancer } => {
            let mut spec = Spec::new(&shape)?.balancer(balancer);
            if let Some(version) = kubernetes {
                spec = spec.kubernetes(&version);
            }
            print_usage(&name, &up(&name, &spec)?)
        }
        Action::Reset => {
            let spec = lab()?.spec().clone();
            Lab::remove(&name)?;
            up(&name, &spec).map(drop)
        }
        Action::Exec { program, arguments } => {
            let lab = lab()?;
            exec(lab.command(program).args(arguments).env("KUBECONFIG", lab.kubeconfig()))
        }
        Action::Ssh { host, command } => exec(lab()?.find_host(&host)?.ssh().args(command)),
        Action::Kubectl { arguments } => exec(lab()?.kubectl_command()?.args(arguments)),
        Action::Reboot { host } => lab()?.find_host(&host)?.reboot(),
        Action::Down => Lab::remove(&name),
        Action::Clean => Lab::clean(),
    }
}

fn up(name: &str, spec: &Spec) -> Result<Lab> {
    crate::unwind_on_signals()?;
    let lab = Lab::start(name, spec)?;
    lab.keep()?;
    Ok(lab)
}

fn print_usage(name: &str, lab: &Lab) -> Result<()> {
    let task = match name {
        DEFAULT_NAME => "cargo xtask lab".to_owned(),
        other => format!("cargo xtask lab --name {other}"),
    };
    println!(
        "
Look around:
  {task} kubectl get nodes
  {task} ssh cp1

Upgrade it:
  cargo build --package funicular
  {task} exec -- target/debug/funicular upgrade \\
    -i {inventory} \\
    --ssh-config {ssh_config} \\
    --binaries {mirror} \\
    --to {TARGET} --etcd-version {etcd}

Start over with `{task} reset`; remove it with `{task} down`.",
        inventory = lab.inventory().display(),
        ssh_config = lab.ssh_config().display(),
        mirror = lab.mirror().display(),
        etcd = newest_etcd()?,
    );
    Ok(())
}

/// Becomes the command, so that the terminal, signals and exit status are its own.
fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).context("cannot enter the lab's network")
}
