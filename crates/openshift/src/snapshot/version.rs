//! The `ClusterVersion`: what was asked for, what was accepted, and what is on offer.

use funicular_core::{Failure, Result, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Conditions};
use crate::graph::Risk;
use crate::kinds::REQUESTED_MARK;
use funicular_core::fields::{annotation, items, revision, some_word, time, version, word};

/// How releases before 4.10, which have no `ReleaseAccepted`, say that they refuse one.
const OLD_REFUSALS: [&str; 3] =
    ["ImageVerificationFailed", "UpdatePayloadRetrievalFailed", "UpgradePreconditionCheckFailed"];

const BACKUP_UNDER_WAY: [&str; 3] =
    ["EtcdRecentBackupNotSet", "ControllerStarted", "UpgradeBackupInProgress"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterVersion {
    pub id: String,
    pub revision: String,
    pub channel: Option<String>,
    /// It may hold a login.
    #[serde(skip)]
    pub upstream: Option<String>,
    /// What `desiredUpdate` asks for, until the operator has accepted it.
    pub request: Option<Request>,
    /// The last request was funicular's.
    pub is_ours: bool,
    pub is_marked: bool,
    /// The objects that `overrides` takes from the operator.
    pub unmanaged: Vec<String>,
    /// What the operator works towards, or has reached.
    pub desired: Payload,
    pub is_multi_arch: bool,
    /// Newest first.
    pub history: Vec<Entry>,
    pub conditions: Conditions,
    pub offers: Vec<Offer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payload {
    pub version: Version,
    pub image: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub version: Option<Version>,
    pub image: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub version: Option<Version>,
    pub image: String,
    pub is_completed: bool,
    pub began: Option<Timestamp>,
}

/// An update that the cluster itself lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub payload: Payload,
    pub channels: Vec<String>,
    pub risks: Vec<Risk>,
    /// The operator's verdict on the risks.
    pub recommended: Condition,
}

impl Payload {
    fn read(release: &Value) -> Option<Self> {
        Some(Self { version: version(&release["version"])?, image: word(&release["image"]) })
    }
}

impl Request {
    pub fn name(&self) -> String {
        self.version.map_or_else(|| self.image.clone(), |version| version.to_string())
    }
}

impl ClusterVersion {
    pub fn read(object: &Value) -> Result<Self> {
        let (spec, status) = (&object["spec"], &object["status"]);
        let desired =
            Payload::read(&status["desired"]).or_else(|| Payload::read(&status["history"][0]));
        let desired = desired.ok_or_else(|| {
            Failure::new("the ClusterVersion's status names no version").remedy(
                "Save it with its status, or see `oc -n openshift-cluster-version get pods`.",
            )
        })?;
        let asked = &spec["desiredUpdate"];
        let request = Request { version: version(&asked["version"]), image: word(&asked["image"]) };
        let is_waiting = match request.version {
            Some(version) => version != desired.version,
            None => !request.image.is_empty() && request.image != desired.image,
        };
        let conditions = Conditions::within(status);
        let mark = annotation(object, REQUESTED_MARK);
        let entry = |it: &Value| Entry {
            version: version(&it["version"]),
            image: word(&it["image"]),
            is_completed: it["state"] == "Completed",
            began: time(&it["startedTime"]),
        };
        let unmanaged = items(&spec["overrides"]).iter().filter(|it| it["unmanaged"] == true);
        Ok(Self {
            id: word(&spec["clusterID"]),
            revision: revision(object),
            channel: some_word(&spec["channel"]),
            upstream: some_word(&spec["upstream"]),
            is_ours: *mark == format!("v1 {}", request.image),
            is_marked: !mark.is_null(),
            request: is_waiting.then_some(request),
            unmanaged: unmanaged
                .map(|it| format!("{} {}", word(&it["kind"]), word(&it["name"])))
                .collect(),
            desired,
            is_multi_arch: status["desired"]["architecture"] == "Multi"
                || asked["architecture"] == "Multi"
                || conditions.all().any(|it| it.message.contains(r#"architecture="Multi""#)),
            history: items(&status["history"]).iter().map(entry).collect(),
            conditions,
            offers: offers(status),
        })
    }

    /// The last version that the control plane reached. An installation under way has only its aim.
    pub fn completed(&self) -> Version {
        let completed = self.history.iter().find(|entry| entry.is_completed);
        completed.and_then(|entry| entry.version).unwrap_or(self.desired.version)
    }

    pub fn is_partial(&self) -> bool {
        self.history.first().is_none_or(|entry| !entry.is_completed)
            || self.completed() != self.desired.version
    }

    /// A move to the multi-architecture payload keeps the version.
    pub fn changes_only_payload(&self) -> bool {
        matches!(&self.history[..], [new, old, ..] if !new.is_completed && new.version == old.version && new.image != old.image)
    }

    /// The request, unless it is another's and has been refused.
    pub fn standing_request(&self) -> Option<&Request> {
        self.request.as_ref().filter(|_| self.is_ours || self.refusal().is_none())
    }

    /// Why the waiting request is not taken up. `observedGeneration` lags a refusal by minutes, so
    /// the message must show which request it is about.
    pub fn refusal(&self) -> Option<&Condition> {
        let (request, conditions) = (self.request.as_ref()?, &self.conditions);
        let name = if request.image.is_empty() { request.name() } else { request.image.clone() };
        // Up to 4.14, this refusal is how the operator has etcd's operator take a backup.
        let awaits_backup = |it: &Condition| {
            it.message.contains("RecentBackup")
                && BACKUP_UNDER_WAY.iter().any(|reason| it.message.contains(reason))
        };
        let invalid = conditions.at("Invalid", true).filter(|_| !self.is_ours);
        invalid
            .or(conditions.at("ReleaseAccepted", false).filter(|it| it.message.contains(&name)))
            .or(conditions
                .at("Failing", true)
                .filter(|it| OLD_REFUSALS.contains(&it.reason.as_str())))
            .filter(|it| !awaits_backup(it))
    }
}

/// Newest first. One that is listed both ways counts as conditional.
fn offers(status: &Value) -> Vec<Offer> {
    let channels = |release: &Value| items(&release["channels"]).iter().map(word).collect();
    let conditional = items(&status["conditionalUpdates"]).iter().filter_map(|it| {
        let recommended = Conditions::within(it).get("Recommended").cloned().unwrap_or_default();
        let risks = items(&it["risks"]).iter().map(Risk::read).collect();
        Some(Offer {
            payload: Payload::read(&it["release"])?,
            channels: channels(&it["release"]),
            risks,
            recommended,
        })
    });
    let plain = items(&status["availableUpdates"]).iter().filter_map(|it| {
        let recommended = Condition { status: Some(true), ..Condition::default() };
        Some(Offer {
            payload: Payload::read(it)?,
            channels: channels(it),
            risks: Vec::new(),
            recommended,
        })
    });
    let mut offers: Vec<_> = conditional.chain(plain).collect();
    offers.sort_by_key(|offer| std::cmp::Reverse(offer.payload.version));
    offers.dedup_by_key(|offer| offer.payload.version);
    offers
}
