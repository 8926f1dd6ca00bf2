//! What funicular keeps in the cluster of an operator that it installed itself.

use std::collections::BTreeSet;

use funicular_catalog::{Choice, Version};
use funicular_core::fields::{name, revision, word};
use funicular_core::{Failure, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds::Reference;

const FORMAT: &str = "1";
const KEPT: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub package: String,
    pub namespace: String,
    /// None means all.
    pub watched: Vec<String>,
    /// The last that was healthy.
    pub current: Option<Revision>,
    /// Written before its first object is.
    pub pending: Option<Revision>,
    /// The latest first.
    pub earlier: Vec<Revision>,
    /// Where the last upgrade began, and so where a rollback goes.
    pub origin: Option<Version>,
    /// Becomes `origin` once the first hop is healthy, so that a failed upgrade leaves that as it was.
    pub departure: Option<Version>,
    /// Where an upgrade is to end, until it has.
    pub heading: Option<Version>,
    /// All that may exist of it. Each is listed before it is made.
    pub objects: BTreeSet<Reference>,
    /// The ConfigMap's `resourceVersion`; empty if there is none yet.
    #[serde(skip)]
    pub read_at: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(flatten)]
    pub choice: Choice,
    /// Of its manifests, which are kept beside the record.
    pub digest: String,
}

impl Record {
    pub const NAMESPACE: &str = "kube-system";
    /// Its value is the package.
    pub const LABEL: &str = "funicular.dev/operator-record";

    pub fn name_for(package: &str) -> String {
        format!("funicular-operator-{package}")
    }

    pub fn of(config_map: &Value) -> Result<Self> {
        let (data, name) = (&config_map["data"], name(config_map));
        if data["format"] != FORMAT {
            return Err(Failure::new(format!(
                "ConfigMap {name} has the format {:?}, and only {FORMAT} is known",
                word(&data["format"])
            ))
            .remedy("Use the funicular that wrote it, or a newer one."));
        }
        let record = serde_json::from_str(&word(&data["record"]))
            .map_err(|error| Failure::cannot(format!("read ConfigMap {name}"), &error))?;
        Ok(Self { read_at: revision(config_map), ..record })
    }

    pub fn config_map(&self) -> Value {
        let mut metadata = json!({ "namespace": Self::NAMESPACE, "name": Self::name_for(&self.package), "labels": { Self::LABEL: self.package } });
        if !self.read_at.is_empty() {
            metadata["resourceVersion"] = json!(self.read_at);
        }
        let version = self.current.as_ref().map(|it| it.choice.bundle.version.to_string());
        let data = json!({ "format": FORMAT, "version": version.unwrap_or_default(), "record": json!(self).to_string() });
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
    }

    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        self.current.iter().chain(&self.earlier).chain(&self.pending)
    }

    /// Where a rollback goes, unless it is told. An upgrade that was cut short counts.
    pub fn way_back(&self) -> Option<&Version> {
        self.departure.as_ref().or(self.origin.as_ref())
    }

    /// `heading` is where an upgrade is to end, and `None` on the way back.
    pub fn begin(&mut self, revision: Revision, heading: Option<Version>) {
        let present = self.current.as_ref().map(|it| &it.choice.bundle.version);
        if heading.is_none() {
            self.departure = None;
        } else if self.heading.is_none() && present != heading.as_ref() {
            self.departure = present.cloned();
        }
        (self.pending, self.heading) = (Some(revision), heading);
    }

    /// The pending revision is healthy. Returns those that need be kept no longer.
    pub fn finish(&mut self) -> Vec<Revision> {
        let Some(arrived) = self.pending.take() else { return Vec::new() };
        let version = arrived.choice.bundle.version.clone();
        self.origin = self.departure.take().or(self.origin.take());
        let mut known: Vec<_> =
            self.current.replace(arrived).into_iter().chain(self.earlier.drain(..)).collect();
        let is_wanted = |(place, it): &(usize, Revision)| {
            let own = &it.choice.bundle.version;
            *own < version && (*place < KEPT || Some(own) == self.origin.as_ref())
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = known.drain(..).enumerate().partition(is_wanted);
        self.earlier = kept.into_iter().map(|it| it.1).collect();
        self.heading = self.heading.take().filter(|it| *it != version);
        self.origin = self.origin.take().map(|it| it.min(version));
        dropped
            .into_iter()
            .map(|it| it.1)
            .filter(|it| self.revisions().all(|kept| kept.digest != it.digest))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use funicular_catalog::Bundle;

    use super::*;

    fn go(record: &mut Record, major: u64, heading: Option<u64>) -> usize {
        let bundle = Bundle::bare("", "mesh", Version::new(major, 0, 0)).into();
        let choice = Choice { bundle, channel: String::new(), catalog: String::new() };
        record.begin(
            Revision { choice, digest: major.to_string() },
            heading.map(|it| Version::new(it, 0, 0)),
        );
        record.finish().len()
    }

    #[test]
    fn a_rollback_leads_to_where_the_last_upgrade_began_however_many_hops_it_had() {
        let record = &mut Record::default();
        go(record, 1, Some(1));
        assert_eq!(record.origin, None);
        go(record, 2, Some(2));
        assert_eq!((3..=20).map(|major| go(record, major, Some(20))).sum::<usize>(), 8);
        assert_eq!((&record.origin, &record.heading), (&Some(Version::new(2, 0, 0)), &None));
        assert_eq!(record.earlier.last().unwrap().digest, "2");
        assert_eq!((go(record, 2, None), record.earlier.len()), (11, 0));
    }

    #[test]
    fn an_upgrade_that_never_became_healthy_does_not_move_the_origin() {
        let record = &mut Record::default();
        go(record, 1, Some(1));
        go(record, 2, Some(2));
        record.begin(record.current.clone().unwrap(), Some(Version::new(3, 0, 0)));
        assert_eq!(record.way_back(), Some(&Version::new(2, 0, 0)));
        go(record, 2, None);
        assert_eq!(record.way_back(), Some(&Version::new(1, 0, 0)));
    }

    /// Clusters hold these, so this text may never change.
    #[test]
    fn a_record_of_format_1_is_read_and_written_as_it_always_was() {
        let api = json!({ "group": "g", "version": "v1", "kind": "K" });
        let tests = json!([{ "package": { "name": "yoke", "range": ">=1.0.0" } }, { "api": api }, { "label": "l" }, { "cel": "true" }, { "not": [] }, { "all": [] }]);
        let bundle = json!({
            "name": "mesh.v2", "package": "mesh", "version": "2.0.0", "image": null, "deprecation": null, "provides": [api],
            "needs": [{ "test": { "any": tests }, "message": "m" }], "others": [{ "type": "t", "value": 1 }],
            "limits": { "min_kubernetes": "1.30", "max_openshift": ["4.20"], "max_kubernetes": null },
        });
        let revision =
            json!({ "bundle": bundle, "channel": "stable", "catalog": "c", "digest": "0a" });
        let stored = json!({
            "package": "mesh", "namespace": "mesh", "watched": ["shop"], "origin": "1.0.0", "departure": null, "heading": "3.0.0",
            "current": revision, "pending": null, "earlier": [revision],
            "objects": [{ "kind": "Deployment", "namespace": "mesh", "name": "mesh", "apiVersion": "apps/v1" }],
        });
        let mut config_map =
            json!({ "data": { "format": "1", "version": "2.0.0", "record": stored.to_string() } });
        assert_eq!(Record::of(&config_map).unwrap().config_map()["data"], config_map["data"]);
        config_map["data"]["format"] = "2".into();
        assert!(Record::of(&config_map).unwrap_err().message.contains("only 1 is known"));
    }
}
