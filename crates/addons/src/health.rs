//! Whether an object of any kind works, by what its controller has written on it.

use funicular_cluster::workload::Workload;
use funicular_core::{ObjectName, fields};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// It does its job, if perhaps with too few pods.
    pub is_available: bool,
    pub is_progressing: bool,
    /// What keeps it from being whole.
    pub trouble: Option<String>,
}

impl Health {
    pub const WHOLE: Self = Self { is_available: true, is_progressing: false, trouble: None };

    pub fn down(why: String) -> Self {
        Self { is_available: false, is_progressing: false, trouble: Some(why) }
    }

    /// With the first trouble.
    pub fn and(self, other: Self) -> Self {
        Self {
            is_available: self.is_available && other.is_available,
            is_progressing: self.is_progressing || other.is_progressing,
            trouble: self.trouble.or(other.trouble),
        }
    }

    pub fn of(object: &Value) -> Self {
        let (name, status) = (ObjectName::of(object), &object["status"]);
        if let Some(Workload { unfinished, has_old_pods, is_available, .. }) = Workload::of(object)
        {
            return Self {
                is_available,
                is_progressing: has_old_pods,
                trouble: unfinished.map(|it| format!("{name}: {it}")),
            };
        }
        let condition =
            |kind: &str| fields::items(&status["conditions"]).iter().find(|it| it["type"] == kind);
        let said = |kind: &str, condition: Option<&Value>| {
            let why = condition.map(|it| fields::prose(&it["message"])).filter(|it| !it.is_empty());
            format!("{name} is {kind}{}", why.map(|why| format!(": {why}")).unwrap_or_default())
        };
        let required = match (name.group(), name.kind.as_str()) {
            ("apiextensions.k8s.io", _) => Some("Established"),
            ("apiregistration.k8s.io", _) => Some("Available"),
            ("", "Pod") if status["phase"] == "Succeeded" => return Self::WHOLE,
            ("", "Pod") => Some("Ready"),
            // Others have the usual conditions, or none. One without any may be no controller's.
            _ => ["Ready", "Available"].into_iter().find(|kind| condition(kind).is_some()),
        };
        let is_unseen = status["observedGeneration"]
            .as_u64()
            .is_some_and(|it| Some(it) < object["metadata"]["generation"].as_u64());
        if let Some(kind) =
            required.filter(|kind| condition(kind).is_none_or(|it| it["status"] != "True"))
        {
            Self::down(said(&format!("not {kind}"), condition(kind)))
        } else if is_unseen {
            Self {
                is_progressing: true,
                trouble: Some(format!("{name}: its controller has not seen the change")),
                ..Self::WHOLE
            }
        } else {
            let degraded = condition("Degraded").filter(|it| it["status"] == "True");
            Self { trouble: degraded.map(|it| said("Degraded", Some(it))), ..Self::WHOLE }
        }
    }
}
