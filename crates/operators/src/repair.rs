//! The smallest change that is known to free a stuck operator. None deletes a CRD.

use funicular_core::Rule;
use serde::Serialize;

use crate::state::Meta;

const ADOPT: Rule = Rule::blocker(
    "repair-adopt-csv",
    "This repair writes the name of the running CSV to its Subscription's status, which OLM does not \
     document. The documented way is to delete both and subscribe again with startingCSV, which stops \
     the operator for a while.",
)
.waivable();
const RESUME: Rule = Rule::blocker(
    "repair-resume-plan",
    "This repair sets a failed InstallPlan's status back to Installing, which OLM does not document. \
     Deleting the plan does nothing. The documented way is to delete the Subscription and both CSVs \
     and subscribe again, which stops the operator for a while.",
)
.waivable();
const REWIND: Rule = Rule::blocker(
    "repair-rewind-subscription",
    "This repair points a Subscription's status back at the CSV that still runs, which OLM does not \
     document, so that OLM plans the upgrade anew. The documented way is to delete the Subscription \
     and its CSVs and subscribe again, which stops the operator for a while.",
)
.waivable();

pub const RULES: &[Rule] = &[ADOPT, RESUME, REWIND];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "repair", rename_all = "kebab-case")]
pub enum Repair {
    DeleteCopy {
        copy: Meta,
    },
    Relink {
        csv: Meta,
        replaces: String,
    },
    DeleteDeployment {
        deployment: Meta,
    },
    DeleteUnpackJob {
        job: Meta,
    },
    MigrateStorage {
        crd: String,
    },
    /// Has OLM look at the namespace again.
    Nudge {
        subscription: Meta,
    },
    Adopt {
        subscription: Meta,
        csv: String,
    },
    ResumePlan {
        plan: Meta,
    },
    /// `pending` is a successor that never ran, and is deleted first.
    Rewind {
        subscription: Meta,
        to: String,
        pending: Option<Meta>,
    },
}

impl Repair {
    /// The waiver that it needs, if OLM does not document it.
    pub fn waiver(&self) -> Option<&'static Rule> {
        match self {
            Self::Adopt { .. } => Some(&ADOPT),
            Self::ResumePlan { .. } => Some(&RESUME),
            Self::Rewind { .. } => Some(&REWIND),
            _ => None,
        }
    }

    pub fn title(&self) -> String {
        let what = match self {
            Self::DeleteCopy { copy } => format!("delete the leftover copy {}", copy.name),
            Self::Relink { csv, replaces } => format!("have {} replace {replaces}", csv.name),
            Self::DeleteDeployment { deployment } => {
                format!("delete Deployment {}, for OLM to make anew", deployment.name)
            }
            Self::DeleteUnpackJob { job } => {
                format!("delete the failed Job {}/{} and its ConfigMap", job.namespace, job.name)
            }
            Self::MigrateStorage { crd } => {
                format!("write every resource of {crd} anew, then trim its storedVersions")
            }
            Self::Nudge { subscription } => {
                format!("annotate Subscription {} for a moment", subscription.name)
            }
            Self::Adopt { subscription, csv } => {
                format!("have Subscription {} adopt {csv}", subscription.name)
            }
            Self::ResumePlan { plan } => format!("resume InstallPlan {}", plan.name),
            Self::Rewind { subscription, to, pending } => {
                let first = pending
                    .as_ref()
                    .map(|it| format!("delete {}, and ", it.name))
                    .unwrap_or_default();
                format!("{first}point Subscription {} back at {to}", subscription.name)
            }
        };
        if self.waiver().is_some() { format!("{what} (NOT DOCUMENTED BY OLM)") } else { what }
    }
}
