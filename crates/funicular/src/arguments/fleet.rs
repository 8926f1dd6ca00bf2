//! The command line of `fleet`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand};
use funicular_config::fleet::time;
use funicular_core::{Canaries, Selector};
use funicular_fleet::{Amount, Policy, Wave, name};
use funicular_policy::{Address, Endpoint};

use super::Asked;
use super::operators::Package;

#[derive(Subcommand)]
pub enum Fleet {
    /// Check every member at once, and group the findings by cause
    Check(Order),
    /// Print who would go in which wave, and who is left out
    Plan(Order),
    /// Pull images and take backups, ahead of an upgrade
    Prepare(Rollout),
    /// Check, plan, ask, and roll out; the same command resumes
    Upgrade(Rollout),
    /// Show how far a rollout is, and its failures by cause
    Status {
        #[command(flatten)]
        which: Which,
        /// Keep looking until the rollout has ended
        #[arg(short, long)]
        watch: bool,
    },
    /// Start no further member; those in flight go on
    Pause(Which),
    /// Lift a pause, and go on with a rollout that no process runs
    Resume {
        #[command(flatten)]
        which: Which,
        /// Do not ask, even if members have joined the plan
        #[arg(short, long)]
        yes: bool,
    },
    /// Upgrade only the members that failed or were left out
    Retry {
        #[command(flatten)]
        which: Which,
        /// Only those with this cause, by its id or its key; may be repeated
        #[arg(long, value_name = "CAUSE", value_delimiter = ',')]
        cause: Vec<String>,
        /// Do not ask before acting
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Which {
    /// The rollout's name [default: the last to be run]
    #[arg(value_name = "ROLLOUT")]
    pub rollout: Option<String>,
}

#[derive(Args)]
pub struct Rollout {
    /// Do not ask before acting
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub order: Order,
}

#[derive(Args)]
#[command(next_help_heading = "Members")]
pub struct Members {
    /// Every kubeconfig beneath a folder, as in DIR/NAME/kubeconfig
    #[arg(long, global = true, value_name = "DIR")]
    pub kubeconfigs: Option<PathBuf>,
    /// Every context of the kubeconfig
    #[arg(long, global = true)]
    pub contexts: bool,
    /// Every cluster that the kubeconfig's hub manages
    #[arg(long, global = true)]
    pub hub: bool,
    /// A file of members, labels, maintenance windows and the rollout's settings
    #[arg(long, global = true, value_name = "FILE")]
    pub fleet: Option<PathBuf>,
    #[arg(help = "A ClusterGroupUpgrade, for its selection and its settings")]
    #[arg(long, global = true, value_name = "FILE", visible_alias = "cgu")]
    pub policy: Option<PathBuf>,
    /// Only these, where * stands for any text; may be repeated
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    pub cluster: Vec<String>,
    /// Only those with these labels, as for kubectl
    #[arg(short = 'l', long, global = true, value_name = "LABELS")]
    pub selector: Option<Selector>,
    /// Not these, where * stands for any text; may be repeated
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    pub except: Vec<String>,
}

/// What is asked of every member, and at which pace.
#[derive(Args)]
pub struct Order {
    /// Upgrade this operator, in place of the cluster; may be repeated
    #[arg(
        long,
        value_name = "PACKAGE[@VERSION]",
        value_delimiter = ',',
        conflicts_with = "target"
    )]
    pub operator: Vec<Package>,
    /// Upgrade every operator, in place of the cluster
    #[arg(long, conflicts_with_all = ["target", "operator"])]
    pub all_operators: bool,
    /// The channel of the named operators [default: their present one]
    #[arg(long, value_name = "NAME", requires = "operator")]
    pub operator_channel: Option<String>,
    /// First free stuck operators, by the repairs that need no waiver or have one
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub asked: Asked,
    #[command(flatten)]
    pub pace: Pace,
}

#[derive(Args)]
#[command(next_help_heading = "Rollout")]
pub struct Pace {
    /// [default: made from the target and the members' flags]
    #[arg(long, value_name = "ROLLOUT", value_parser = name)]
    pub name: Option<String>,
    /// How many go first, or their names [default: 1]
    #[arg(long, value_name = "N|NAMES", value_delimiter = ',')]
    canaries: Vec<String>,
    /// The sizes of the waves before the last, as in 10,25%
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = wave_size)]
    waves: Vec<Amount>,
    /// How long the canaries, and each wave, must stay healthy [default: 0s]
    #[arg(long, value_name = "TIME", value_parser = time::<0>)]
    soak: Option<Duration>,
    /// How many may be upgrading at once [default: 10]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_concurrency: Option<usize>,
    /// The same, among those with one value of a label, as in site=1; may be repeated
    #[arg(long, value_name = "LABEL=N", value_delimiter = ',', value_parser = limit)]
    limit: Vec<(String, usize)>,
    /// Each member's deadline [default: 4h]
    #[arg(long, value_name = "TIME", value_parser = time::<1>)]
    timeout: Option<Duration>,
    /// How long one member's check may take [default: 2m; with hosts, files or operators, 15m]
    #[arg(long, value_name = "TIME", value_parser = time::<1>)]
    check_timeout: Option<Duration>,
    /// How many may fail; one more halts the rollout [default: 2%]
    #[arg(long, value_name = "N|PERCENT")]
    failure_budget: Option<Amount>,
    /// How many may fail of one new cause; one more halts the rollout [default: 2]
    #[arg(long, value_name = "N|PERCENT")]
    repeat_limit: Option<Amount>,
    /// Wait until this rollout is done; may be repeated
    #[arg(long, value_name = "ROLLOUT", value_delimiter = ',', value_parser = name)]
    after: Vec<String>,
    /// Post what happens there, as JSON; may be repeated
    #[arg(long, value_name = "URL")]
    webhook: Vec<String>,
}

impl Fleet {
    pub fn is_report(&self) -> bool {
        matches!(self, Self::Check(_) | Self::Plan(_) | Self::Status { watch: false, .. })
    }
}

impl Order {
    pub fn is_of_operators(&self) -> bool {
        self.all_operators || !self.operator.is_empty()
    }

    pub fn has_target(&self) -> bool {
        self.is_of_operators() || self.asked.to.is_some() || self.asked.release.is_some()
    }
}

impl Members {
    pub fn names_any(&self) -> bool {
        let Self { kubeconfigs, contexts, hub, fleet, policy, cluster, selector, except } = self;
        [kubeconfigs, fleet, policy].iter().any(|it| it.is_some())
            || *contexts
            || *hub
            || selector.is_some()
            || !(cluster.is_empty() && except.is_empty())
    }
}

impl Pace {
    /// A flag wins over what a file says.
    pub fn apply(&self, policy: &mut Policy) -> Result<(), &'static str> {
        policy.name = self.name.clone().or(policy.name.take());
        match &self.canaries[..] {
            [] => {}
            [one] if let Ok(count) = one.parse() => policy.canaries = Canaries::First(count),
            names => policy.canaries = Canaries::Named(names.to_vec()),
        }
        if !self.waves.is_empty() {
            policy.waves = self
                .waves
                .iter()
                .map(|&size| Wave { size: Some(size), ..Wave::default() })
                .collect();
        }
        policy.soak = self.soak.unwrap_or(policy.soak);
        policy.max_concurrency = self.max_concurrency.unwrap_or(policy.max_concurrency);
        policy.limits.extend(self.limit.iter().cloned());
        policy.timeout = self.timeout.unwrap_or(policy.timeout);
        policy.starts_within = policy.starts_within.and(Some(policy.timeout));
        policy.check_timeout = self.check_timeout.or(policy.check_timeout);
        policy.failure_budget = self.failure_budget.unwrap_or(policy.failure_budget);
        policy.repeat_limit = self.repeat_limit.unwrap_or(policy.repeat_limit);
        policy.after.extend(self.after.iter().cloned());
        // Parsed here, because clap would repeat a malformed one, and its path may be a secret.
        for url in &self.webhook {
            policy.webhooks.push(Endpoint::new(url.parse::<Address>()?, Vec::new(), None));
        }
        Ok(())
    }
}

fn wave_size(text: &str) -> Result<Amount, &'static str> {
    text.parse::<Amount>()?.at_least_one()
}

fn limit(text: &str) -> Result<(String, usize), &'static str> {
    let (key, most) = text.rsplit_once('=').unwrap_or_default();
    let most = most.parse().ok().filter(|&most| most > 0 && !key.is_empty());
    most.map(|most| (key.to_owned(), most)).ok_or("write a label and a number from 1, as in site=1")
}
