//! The kinds of step in a change of operators.

use funicular_catalog::Version;
use funicular_core::text;
use serde::Serialize;

use crate::repair::Repair;
use crate::site::Site;

// Journals hold these, and a later run reads them, so they must stay as they are.
pub const HOLD: &str = "manual approval of a Subscription";
pub const PIN: &str = "pin of a ClusterExtension";
pub const TEMPORARY_CHANGES: [&str; 2] = [HOLD, PIN];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Action {
    #[serde(skip)]
    pub(crate) subject: String,
    pub(crate) site: Site,
    pub(crate) package: String,
    #[serde(flatten)]
    pub(crate) deed: Deed,
}

/// Where a field says `bundle`, it is the one that is being moved to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Deed {
    HoldSubscription,
    SetOperatorChannel {
        channel: String,
    },
    MigrateStorage {
        crd: String,
        bundle: String,
    },
    /// Only the InstallPlan that has exactly these.
    ApprovePlan {
        bundles: Vec<String>,
    },
    PinExtension {
        bundle: String,
        version: Version,
    },
    ApplyBundle {
        bundle: String,
        from: Option<Version>,
        version: Version,
        namespace: String,
        digest: String,
    },
    RecreateDeployment {
        deployment: String,
        bundle: String,
    },
    /// For an operator of ours, its webhooks and the pruning of the last version come after that.
    AwaitOperator {
        bundle: String,
        version: Version,
    },
    /// Takes back a hold or a pin.
    ReleaseOperator,
    Repair(Repair),
}

impl Action {
    pub(crate) fn new(site: &Site, package: &str, deed: Deed) -> Self {
        Self {
            subject: site.subject(package),
            site: site.clone(),
            package: package.to_owned(),
            deed,
        }
    }
}

impl funicular_core::Action for Action {
    fn kind(&self) -> &'static str {
        match self.deed {
            Deed::HoldSubscription => "hold-subscription",
            Deed::SetOperatorChannel { .. } => "set-operator-channel",
            Deed::MigrateStorage { .. } => "migrate-storage",
            Deed::ApprovePlan { .. } => "approve-plan",
            Deed::PinExtension { .. } => "pin-extension",
            Deed::ApplyBundle { .. } => "apply-bundle",
            Deed::RecreateDeployment { .. } => "recreate-deployment",
            Deed::AwaitOperator { .. } => "await-operator",
            Deed::ReleaseOperator => "release-operator",
            Deed::Repair(_) => "repair",
        }
    }

    fn subject(&self) -> &str {
        &self.subject
    }

    fn title(&self) -> String {
        text::scrub(&match &self.deed {
            Deed::HoldSubscription => "hold the Subscription as Manual".into(),
            Deed::SetOperatorChannel { channel } => format!("change the channel to {channel}"),
            Deed::MigrateStorage { crd, .. } => Repair::MigrateStorage { crd: crd.clone() }.title(),
            Deed::ApprovePlan { bundles } => {
                format!("approve the InstallPlan of exactly {}", bundles.join(", "))
            }
            Deed::PinExtension { version, .. } => format!("pin the ClusterExtension to {version}"),
            Deed::ApplyBundle { from: None, version, namespace, .. } => {
                format!("install {version} in {namespace}")
            }
            Deed::ApplyBundle { from: Some(from), version, .. } if from == version => {
                format!("apply {version} again")
            }
            Deed::ApplyBundle { from: Some(from), version, .. } => {
                format!("apply {version} in place of {from}")
            }
            Deed::RecreateDeployment { deployment, .. } => {
                format!("delete and recreate Deployment {deployment}, whose selector changes")
            }
            Deed::AwaitOperator { version, .. } if self.site == Site::Cluster => {
                format!("wait until {version} is healthy, then prune")
            }
            Deed::AwaitOperator { version, .. } => format!("wait until {version} is healthy"),
            Deed::ReleaseOperator if matches!(self.site, Site::Extension(_)) => {
                "give it its own range back, if that admits this version".into()
            }
            Deed::ReleaseOperator => "make the Subscription Automatic again".into(),
            Deed::Repair(repair) => repair.title(),
        })
    }

    /// What has begun is seen through, and what is stuck cannot wait.
    fn needs_window(&self) -> bool {
        !matches!(
            self.deed,
            Deed::RecreateDeployment { .. }
                | Deed::AwaitOperator { .. }
                | Deed::ReleaseOperator
                | Deed::Repair(_)
        )
    }

    fn temporary_changes(&self) -> Vec<String> {
        match self.deed {
            Deed::HoldSubscription => vec![HOLD.into()],
            Deed::PinExtension { .. } => vec![PIN.into()],
            _ => Vec::new(),
        }
    }
}
