//! The command line.

pub mod fleet;
pub mod operators;
pub mod release;
pub mod serve;

use std::path::PathBuf;

use clap::{ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use funicular_core::{Failure, Result, Scope, Tag, Version, Wanted};

use self::operators::{Operators, Sources};
use self::release::{Nodes, Registries, Release};

const AFTER_HELP: &str = "\
Exit status:
  0  ready, or done
  1  a run stopped part-way; the same command resumes it
  2  bad usage, unreadable input or no connection
  3  blocked; nothing was changed
  4  no blocker was found, but required evidence is missing

Example:
  funicular upgrade -i inventory.ini --to 1.34.3";

/// Upgrades Kubernetes and OpenShift clusters, and says first what would break.
#[derive(Parser)]
#[command(name = "funicular", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say what would stop or endanger an upgrade
    Check(Asked),
    /// Print the steps of an upgrade and the disruption to expect
    #[command(mut_group("target", |target| target.required(true)))]
    Plan(Asked),
    /// Check, plan, ask, and run; the same command resumes an interrupted run
    #[command(mut_group("target", |target| target.required(true)))]
    Upgrade {
        /// Do not ask before acting
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        asked: Asked,
    },
    /// Show what runs where, how far an upgrade is, and what it waits for
    Status {
        /// Keep looking until interrupted
        #[arg(short, long)]
        watch: bool,
    },
    /// Give an unfinished upgrade up, and undo its cordons and other temporary changes
    Abort {
        /// Has no effect: `abort` never asks
        #[arg(short, long)]
        yes: bool,
    },
    /// Take back a patch upgrade, or kubelets; the same command resumes
    Rollback(Back),
    /// List the runs in this machine's journal
    History,
    /// Write a run up as one HTML page
    Report {
        /// Its id, or the start of it [default: the last run]
        run: Option<String>,
        /// The file to write [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Look after etcd
    #[command(subcommand)]
    Etcd(Etcd),
    /// Look after operators, with or without OLM
    Operators {
        #[command(subcommand)]
        command: Operators,
        #[command(flatten)]
        sources: Sources,
    },
    /// Make, check and sign releases: Kubernetes, add-ons and hosts' configuration as one
    Release {
        #[command(subcommand)]
        command: Release,
        #[command(flatten)]
        registries: Registries,
    },
    /// Configure or reboot the hosts, without a change of version
    #[command(subcommand)]
    Nodes(Nodes),
    /// Check and upgrade many clusters, with failures grouped by cause
    Fleet {
        #[command(subcommand)]
        command: Box<fleet::Fleet>,
        #[command(flatten)]
        members: fleet::Members,
    },
    /// Show a fleet, or the runs in the state folder, as a read-only dashboard
    Serve(Box<serve::Serve>),
    /// Run the rollouts that a hub cluster's custom resources describe
    Controller(serve::Controller),
    /// Save what `check` would see, without secrets, for `--from`
    Snapshot {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        asked: Asked,
    },
    /// Show how the inventory was understood, without connecting to anything
    Inventory,
    /// Explain a finding, or list them all
    Explain {
        /// A finding's id, such as etcd-unhealthy
        id: Option<String>,
    },
    /// Print the JSON Schema of funicular.yaml
    Schema,
    /// Print the built-in tables of removed APIs, faulty releases and add-ons
    Knowledge,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages, and a reference in Markdown, into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum Etcd {
    /// Show each member, and what stands between etcd and full health
    Status,
    /// Save a verified snapshot, with the control planes' keys and manifests
    Backup,
    /// Rebuild etcd from a backup, and undo every write since
    Restore {
        /// A backup's folder, or a snapshot file; without it, the backups are listed
        backup: Option<PathBuf>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Consent {
    /// Waive the findings with this id; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub accept: Vec<String>,
    /// Do not ask before acting
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Back {
    /// The version to go back to [default: where the journal's last upgrade began]
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Version>,
    /// Take one part back, and leave the API servers
    #[arg(long, value_enum, value_name = "PART")]
    pub only: Option<BackPart>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BackPart {
    /// The workers and kube-proxy; no API server restarts
    Nodes,
    /// Those, and the kubelets of the control-plane hosts
    Kubelets,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// An Ansible inventory (INI, YAML or a folder) of the cluster's hosts; may be repeated
    #[arg(short, long, global = true, value_name = "PATH")]
    pub inventory: Vec<PathBuf>,
    /// The SSH user where the inventory names none; with no inventory, the hosts are the Nodes
    #[arg(long, global = true, value_name = "USER")]
    pub ssh_user: Option<String>,
    /// Passed to `ssh -F`
    #[arg(long, global = true, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// The cluster's API; with -i, makes sure that the hosts are this cluster
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Work offline, from a snapshot, a must-gather or Insights archive, or objects in YAML or JSON
    #[arg(long, global = true, value_name = "PATH")]
    #[arg(conflicts_with_all = ["inventory", "ssh_user", "kubeconfig", "context"])]
    pub from: Option<PathBuf>,
    /// Tables to add to the built-in ones; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    pub knowledge: Vec<PathBuf>,
    /// Settings [default: funicular.yaml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the journal, backups and downloads go [default: ~/.local/state/funicular]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// A mirror of the Kubernetes download site
    #[arg(long, global = true, value_name = "DIR|URL")]
    pub binaries: Option<String>,
    /// A minisign public key; with any, a release must be signed by one; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    pub trusted_key: Vec<PathBuf>,
    /// The form of standard output
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Format,
}

/// The upgrade that a command is about.
#[derive(Args, Clone, Default)]
#[command(group = ArgGroup::new("target").args(["to", "release"]))]
pub struct Asked {
    /// The version: 1.34.3, v1.34.3, or 1.34 for its newest patch; on OpenShift, such as 4.16
    #[arg(long, value_name = "VERSION")]
    pub to: Option<Wanted>,
    /// A release in place of a bare version: a folder, an archive, or `docker://NAME`
    #[arg(long, value_name = "RELEASE")]
    pub release: Option<String>,
    /// The patch to use for a minor on the way [default: its newest]; may be repeated
    #[arg(long, value_name = "VERSION", value_delimiter = ',', requires = "target")]
    pub via: Vec<Version>,
    /// Upgrade one part and leave the other
    #[arg(long, value_enum, value_name = "PART", requires = "target")]
    pub only: Option<Part>,
    /// etcd's image tag [default: the cluster's pin, else the target kubeadm's choice]
    #[arg(long, value_name = "TAG", requires = "target")]
    pub etcd_version: Option<Tag>,
    /// Waive the findings with this id; may be repeated
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub accept: Vec<String>,
    #[command(flatten)]
    pub openshift: ForOpenShift,
    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Args, Clone, Default, PartialEq, Eq)]
#[command(next_help_heading = "OpenShift")]
pub struct ForOpenShift {
    /// The update graph [default: the cluster's own list, else its update service]
    #[arg(long, value_name = "FILE|URL", requires = "to")]
    pub graph: Option<String>,
    /// The update channel, such as eus-4.16 [default: of the same kind as the cluster's]
    #[arg(long, value_name = "NAME", requires = "to")]
    pub channel: Option<String>,
    /// Back etcd up before each hop, with a privileged pod
    #[arg(long, requires = "to")]
    pub backup: bool,
    /// Pull each hop's images beforehand, with privileged pods
    #[arg(long, requires = "to")]
    pub pre_pull: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// For `check` and `release verify` only
    Markdown,
    /// For `check` and `release verify` only
    Junit,
    /// For `fleet check`, `plan` and `status` only
    Csv,
    /// For `fleet check`, `plan` and `status` only
    Html,
}

impl Arguments {
    /// kubectl runs it as `kubectl-funicular`, and its usage should then say what was typed.
    pub fn of_this_process() -> Self {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let name =
            if program.ends_with("kubectl-funicular") { "kubectl funicular" } else { "funicular" };
        let mut command = Self::command().bin_name(name);
        Self::from_arg_matches(&command.get_matches_mut())
            .unwrap_or_else(|error| error.format(&mut command).exit())
    }
}

impl Command {
    pub fn require_format(&self, format: Format) -> Result<()> {
        let (can, refusal) = match format {
            Format::Text | Format::Json => return Ok(()),
            Format::Markdown | Format::Junit if matches!(self, Self::Fleet { .. }) => {
                return Err(Failure::new("`fleet` cannot write Markdown or JUnit")
                    .remedy("Use -o text, json, csv or html."));
            }
            Format::Markdown | Format::Junit => (
                matches!(
                    self,
                    Self::Check(_)
                        | Self::Operators { command: Operators::Check { .. }, .. }
                        | Self::Release { command: Release::Verify { .. }, .. }
                ),
                "only `check` and `release verify` can write Markdown or JUnit",
            ),
            Format::Csv | Format::Html => (
                matches!(self, Self::Fleet { command, .. } if command.is_report()),
                "only `fleet check`, `fleet plan` and `fleet status` without --watch can write CSV or HTML",
            ),
        };
        can.then_some(()).ok_or_else(|| Failure::new(refusal).remedy("Use -o text or -o json."))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    /// Everything on the control-plane hosts, their kubelets included
    ControlPlane,
    /// The workers, and in an upgrade the add-ons; no API server restarts
    Nodes,
}

impl Asked {
    pub fn scope(&self) -> Scope {
        Part::scope(self.only)
    }
}

impl Part {
    pub fn scope(only: Option<Self>) -> Scope {
        match only {
            None => Scope::Everything,
            Some(Self::ControlPlane) => Scope::ControlPlane,
            Some(Self::Nodes) => Scope::Nodes,
        }
    }
}
