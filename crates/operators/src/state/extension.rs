//! The objects of OLM v1.

use std::collections::BTreeMap;

use funicular_catalog::Version;
use funicular_core::fields::{items, name, some_word, word, words};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use semver::VersionReq;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Mark, Meta, selector};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub meta: Meta,
    pub namespace: String,
    pub package: String,
    pub channels: Vec<String>,
    pub catalogs: LabelSelector,
    /// The range in its specification. Empty admits all.
    pub range: String,
    pub pin: Option<Mark>,
    pub checks_crds: bool,
    /// A bundle's name, and its version.
    pub installed: Option<(String, Version)>,
    /// Its status is of its present specification.
    pub is_current: bool,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterCatalog {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub priority: i64,
    pub url: Option<String>,
    pub image: Option<String>,
    /// Why it is not served.
    pub fault: Option<String>,
}

impl Extension {
    pub fn of(object: &Value) -> Self {
        let (spec, bundle) = (&object["spec"], &object["status"]["install"]["bundle"]);
        let source = &spec["source"]["catalog"];
        let is_current = |it: &Value| {
            it["type"] == "Progressing"
                && it["observedGeneration"] == object["metadata"]["generation"]
        };
        Self {
            meta: Meta::of(object),
            namespace: word(&spec["namespace"]),
            package: word(&source["packageName"]),
            channels: words(&source["channels"]),
            catalogs: selector(&source["selector"]),
            range: word(&source["version"]),
            pin: Mark::of(object),
            checks_crds: spec["install"]["preflight"]["crdUpgradeSafety"]["enforcement"] != "None",
            installed: word(&bundle["version"])
                .parse()
                .ok()
                .map(|version| (word(&bundle["name"]), version)),
            is_current: items(&object["status"]["conditions"]).iter().any(is_current),
            conditions: Condition::all(object),
        }
    }

    /// What OLM says keeps it from where it should be.
    pub fn trouble(&self) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|it| it.kind == "Progressing" && ["Retrying", "Blocked"].contains(&&*it.reason))
    }

    /// What our pin replaced, unless its owner has set another since.
    pub fn owners_range(&self) -> &String {
        self.pin.as_ref().filter(|it| it.ours == self.range).map_or(&self.range, |it| &it.owners)
    }

    /// The range to leave it with: its owner's, unless that is from before and would not admit what runs.
    pub fn released_range(&self) -> String {
        let owners = self.owners_range();
        match &self.installed {
            Some((_, version)) if *owners != self.range && !admits(owners, version) => {
                version.to_string()
            }
            _ => owners.clone(),
        }
    }
}

/// OLM v1's ranges are Cargo's, but for `||`, `!=`, spaces for commas, and a bare version being exact.
fn admits(range: &str, version: &Version) -> bool {
    let all_hold = |part: &str| {
        let (mut operator, mut words) = ("", part.split([',', ' ']).filter(|it| !it.is_empty()));
        words.all(|word| {
            let number = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
            let own = &word[..word.len() - number.len()];
            if number.is_empty() {
                operator = own;
                return true;
            }
            let (operator, number) =
                ([std::mem::take(&mut operator), own].concat(), number.trim_start_matches('v'));
            let holds = |operator| {
                VersionReq::parse(&format!("{operator}{number}"))
                    .is_ok_and(|it| it.matches(version))
            };
            match &*operator {
                "" if ["*", "x", "X"].contains(&number) => true,
                "" => holds("="),
                "!=" => !holds("="),
                other => holds(other),
            }
        })
    };
    range.split("||").any(all_hold)
}

impl ClusterCatalog {
    /// `None` for one that is switched off.
    pub fn of(object: &Value) -> Option<Self> {
        let (spec, status, conditions) =
            (&object["spec"], &object["status"], Condition::all(object));
        let is_serving = conditions.iter().any(|it| it.kind == "Serving" && it.holds);
        let why = conditions
            .iter()
            .find(|it| it.kind == "Progressing")
            .map_or("it has no status", Condition::why);
        (spec["availabilityMode"] != "Unavailable").then(|| Self {
            name: name(object),
            labels: BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            priority: spec["priority"].as_i64().unwrap_or(0),
            url: some_word(&status["urls"]["base"]),
            image: some_word(&status["resolvedSource"]["image"]["ref"])
                .or_else(|| some_word(&spec["source"]["image"]["ref"])),
            fault: (!is_serving).then(|| why.to_owned()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_that_its_owner_set_during_the_pin_stays() {
        let pin =
            Mark { by: crate::state::Run::Operators, ours: "1.2.0".into(), owners: "1.x".into() };
        let installed = Some((String::new(), Version::new(1, 2, 0)));
        let pinned =
            Extension { range: "1.2.0".into(), pin: Some(pin), installed, ..Extension::default() };
        assert_eq!(pinned.released_range(), "1.x");
        assert_eq!(Extension { range: "1.3.0".into(), ..pinned }.released_range(), "1.3.0");
    }

    #[test]
    fn the_owners_range_comes_back_only_if_it_admits_the_version() {
        let version = &Version::new(1, 4, 2);
        for range in [
            "",
            "*",
            "1.4.2",
            "1.4.x",
            ">= 1.2, < 2",
            ">=1.2.0 <2.0.0 != 1.3.0",
            "~1.4",
            "^1.0",
            "0.9.0 || v1.4",
        ] {
            assert!(admits(range, version), "{range}");
        }
        for range in ["1.2.0", "1.2.x", ">=1.2, <1.4", "!=1.4.2", "~1.3", "^0.9", "nonsense"] {
            assert!(!admits(range, version), "{range}");
        }
    }
}
