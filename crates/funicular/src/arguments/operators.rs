//! The command line of `operators`.

use std::str::FromStr;

use clap::{Args, Subcommand, ValueEnum};
use funicular_catalog::Version;

use super::Consent;

#[derive(Subcommand)]
pub enum Operators {
    /// List what is installed, and say what is stuck and why
    Check {
        #[command(flatten)]
        which: Which,
        /// Waive the findings with this id; may be repeated
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        accept: Vec<String>,
    },
    /// Print the hops from one version to the head of its channel, without a cluster
    Path(Way),
    /// Print the steps of an installation or an upgrade, with its dependencies
    Plan {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        supposed: Supposed,
        /// Waive the findings with this id; may be repeated
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        accept: Vec<String>,
    },
    /// Install operators and what they depend on, where no OLM runs
    Install {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        consent: Consent,
    },
    /// Upgrade operators hop by hop; the same command resumes
    Upgrade {
        #[command(flatten)]
        change: Change,
        /// Every operator that is installed
        #[arg(long, conflicts_with_all = ["packages", "package", "to", "channel"])]
        all: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Free what OLM has left stuck, with the smallest change that is known to work
    Repair {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take an operator that funicular installed back to where its last upgrade began
    Rollback {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give an unfinished run up, and release what it holds
    Abort {
        /// Has no effect: `abort` never asks
        #[arg(short, long)]
        yes: bool,
    },
    /// Validate catalogs, and list their packages
    Catalog {
        /// As for --catalog
        #[arg(value_name = "SOURCE")]
        named: Vec<String>,
    },
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Operator catalogs")]
pub struct Sources {
    /// A folder, a file or an image; may be repeated, the preferred first [default: the cluster's own]
    #[arg(long, global = true, value_name = "SOURCE")]
    pub catalog: Vec<String>,
    /// A registry that speaks no TLS; may be repeated
    #[arg(long, global = true, value_name = "HOST:PORT")]
    pub plain_http: Vec<String>,
    /// Ask no registry anything; images then go unchecked
    #[arg(long, global = true)]
    pub no_registries: bool,
}

#[derive(Args)]
pub struct Which {
    /// The operators' packages
    #[arg(value_name = "PACKAGE[@VERSION]")]
    pub packages: Vec<Package>,
    /// The same, as a flag; may be repeated
    #[arg(long, value_name = "PACKAGE")]
    pub package: Vec<Package>,
    /// The version, if there is one package
    #[arg(long, value_name = "VERSION", value_parser = version)]
    pub to: Option<Version>,
    /// Where to look, or to install [default: everywhere, or one named as the package is]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    pub namespace: Option<String>,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    pub which: Which,
    /// The channel of the named packages [default: their present one, else their default]
    #[arg(long, value_name = "NAME")]
    pub channel: Option<String>,
    /// The namespaces that a new operator watches [default: all, else its own]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    pub watch: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Without a cluster")]
pub struct Supposed {
    /// What to take as installed; may be repeated
    #[arg(long, value_name = "[PACKAGE@]VERSION", conflicts_with = "from")]
    pub installed: Vec<String>,
    /// The version of Kubernetes or OpenShift to plan for, such as 1.34 or 4.20
    #[arg(long, value_name = "VERSION", conflicts_with = "from")]
    pub cluster_version: Option<funicular_core::Wanted>,
}

#[derive(Args)]
pub struct Way {
    /// The operator's package
    #[arg(value_name = "PACKAGE", required_unless_present = "package")]
    pub named: Option<String>,
    /// The same, as a flag
    #[arg(long, value_name = "PACKAGE", conflicts_with = "named")]
    pub package: Option<String>,
    /// The version to start from; it need not be in the catalog
    #[arg(long, value_name = "VERSION", value_parser = version)]
    pub installed: Version,
    /// [default: the package's default channel]
    #[arg(long, value_name = "NAME")]
    pub channel: Option<String>,
    /// Whose choice of successor to follow
    #[arg(long, value_enum, default_value_t, value_name = "OLM")]
    pub olm: Olm,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Olm {
    /// The one nearest the channel's head
    #[default]
    V0,
    /// The highest version
    V1,
}

#[derive(Clone)]
pub struct Package {
    pub name: String,
    pub version: Option<Version>,
}

impl FromStr for Package {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (package, wanted) = text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1)));
        Ok(Self { name: name(package)?, version: wanted.map(version).transpose()? })
    }
}

pub fn version(text: &str) -> Result<Version, String> {
    let number = text.strip_prefix('v').unwrap_or(text);
    number.parse().map_err(|_| "an operator's version has three parts, such as 1.2.0".into())
}

/// It becomes part of the names of objects, and of requests' paths.
pub fn name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = text.len() <= 63
        && text.split('.').all(|it| it.starts_with(is_plain) && it.ends_with(is_plain))
        && text.chars().all(|c| is_plain(c) || "-.".contains(c));
    is_name
        .then(|| text.to_owned())
        .ok_or_else(|| "a name has 1 to 63 small letters, digits, dashes and dots".into())
}
