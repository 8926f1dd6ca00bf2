//! `release` and `nodes`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use funicular_core::{Tag, Version, Wanted};

use super::{Consent, Part};

#[derive(Subcommand)]
pub enum Release {
    /// Write a release for a version of Kubernetes or, with -i, for what a cluster runs
    New(New),
    /// Render a release and check it, without a cluster
    Verify {
        /// A folder, an archive, or `docker://NAME`
        release: String,
        /// Also ask the registries for every image that it does not carry
        #[arg(long, conflicts_with = "no_registries")]
        registries: bool,
    },
    /// Put a release, with every binary and image, into one archive
    Pack {
        /// Its folder, or an archive to sign afresh
        release: String,
        /// The file to write [default: release-VERSION.tar]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Sign it with this minisign key; any password is in `FUNICULAR_KEY_PASSWORD`
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Leave the binaries and images out
        #[arg(long)]
        thin: bool,
    },
    /// Keep an archive in a registry, as an OCI artifact
    Push {
        /// What `release pack` wrote
        archive: PathBuf,
        /// Such as registry.example/platform/release:2026.4
        name: String,
    },
    /// Make a pair of keys for signing: NAME.key and NAME.pub
    Keygen {
        #[arg(default_value = "release")]
        name: PathBuf,
    },
}

#[derive(Args)]
pub struct New {
    /// The folder to write
    #[arg(default_value = "release")]
    pub folder: PathBuf,
    /// The version of Kubernetes [default, with -i: the cluster's]
    #[arg(long, visible_alias = "kubernetes", value_name = "VERSION")]
    pub to: Option<Wanted>,
    /// The release's own version, such as 2026.4 [default: that of Kubernetes]
    #[arg(long, visible_alias = "version", value_name = "VERSION")]
    pub name: Option<String>,
    /// A release, or a version of Kubernetes, from which it may be reached [default: this minor and the one before]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    pub previous: Vec<String>,
    /// The patch for a minor on the way from those; may be repeated
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    pub via: Vec<Version>,
    /// An architecture of the hosts; may be repeated [default: amd64, or the cluster's]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub arch: Vec<String>,
    /// Where Kubernetes' own images are [default: the project's registry, or the cluster's]
    #[arg(long, value_name = "HOST[/PATH]")]
    pub registry: Option<String>,
    /// etcd's image tag [default: kubeadm's choice, or the cluster's pin]
    #[arg(long, value_name = "TAG")]
    pub etcd_version: Option<Tag>,
}

#[derive(Args)]
pub struct Registries {
    /// A registry that speaks no TLS; may be repeated
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub plain_http: Vec<String>,
    /// Ask no registry anything
    #[arg(long, global = true)]
    pub no_registries: bool,
}

#[derive(Subcommand)]
pub enum Nodes {
    /// Bring the hosts to a release's machine configuration, and leave the rest of it
    Apply {
        /// A folder, an archive, or `docker://NAME`
        #[arg(long, value_name = "RELEASE")]
        release: String,
        /// A registry that speaks no TLS; may be repeated
        #[arg(long, value_name = "HOST:PORT")]
        plain_http: Vec<String>,
        #[command(flatten)]
        turn: Turn,
    },
    /// Drain and reboot the hosts, pool by pool; the same command resumes
    Reboot {
        /// Only those whose system says that it needs one
        #[arg(long)]
        if_required: bool,
        #[command(flatten)]
        turn: Turn,
    },
}

#[derive(Args)]
pub struct Turn {
    /// Work on one part and leave the other
    #[arg(long, value_enum, value_name = "PART")]
    pub only: Option<Part>,
    #[command(flatten)]
    pub consent: Consent,
}
