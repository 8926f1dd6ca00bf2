//! One version of an operator, as far as choosing it depends on it.

use std::fmt;

use funicular_core::fields::{annotation, items, name, some_word, word};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Api, Limits, Need, Test, Version};

pub(crate) const MAX_OPENSHIFT: &str = "olm.maxOpenShiftVersion";
pub(crate) const CSV_METADATA: &str = "olm.csv.metadata";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    /// Also that of its ClusterServiceVersion.
    pub name: String,
    pub package: String,
    pub version: Version,
    pub image: Option<String>,
    pub provides: Vec<Api>,
    pub needs: Vec<Need>,
    pub limits: Limits,
    pub deprecation: Option<String>,
    /// The properties that mean nothing here, but may to a constraint.
    pub others: Vec<Property>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Property {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: Value,
}

impl Property {
    pub fn new(kind: &str, value: Value) -> Self {
        Self { kind: kind.to_owned(), value }
    }

    /// From JSON text, in which a version may be written as a number.
    pub fn from_json(kind: &str, json: &str) -> Self {
        Self::keeping_digits(kind, serde_json::from_str(json).unwrap_or_default(), || json.trim())
    }

    pub(crate) fn keeping_digits<'a>(
        kind: &str,
        value: Value,
        written: impl FnOnce() -> &'a str,
    ) -> Self {
        Self::new(
            kind,
            if kind == MAX_OPENSHIFT && value.is_number() { written().into() } else { value },
        )
    }

    /// What a ClusterServiceVersion's annotations say. OLM's own sums up all that the catalog said.
    pub fn of_csv(csv: &Value) -> Vec<Self> {
        #[derive(Deserialize)]
        struct Written {
            #[serde(rename = "type")]
            kind: String,
            value: Box<RawValue>,
        }
        #[derive(Deserialize)]
        struct Summary {
            properties: Vec<Written>,
        }
        let text = |key| annotation(csv, key).as_str();
        let summary = text("operatorframework.io/properties")
            .and_then(|text| serde_json::from_str::<Summary>(text).ok().map(|it| it.properties));
        let written = summary.or_else(|| serde_json::from_str(text("olm.properties")?).ok());
        written.iter().flatten().map(|it| Self::from_json(&it.kind, it.value.get())).collect()
    }

    /// The part of a ClusterServiceVersion that catalogs repeat.
    pub fn metadata_of(csv: &Value) -> Self {
        let (least, annotations) =
            (&csv["spec"]["minKubeVersion"], &csv["metadata"]["annotations"]);
        Self::new(CSV_METADATA, json!({ "minKubeVersion": least, "annotations": annotations }))
    }
}

impl Bundle {
    pub fn new(name: &str, properties: impl IntoIterator<Item = Property>) -> Result<Self, String> {
        let (mut identities, mut provides, mut tests, mut needs) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut limits, mut others) = (Limits::default(), Vec::new());
        for Property { kind, value } in properties {
            match kind.as_str() {
                "olm.package" => {
                    identities.push((word(&value["packageName"]), word(&value["version"])))
                }
                "olm.gvk" => provides.push(Api::read(&value)),
                "olm.gvk.required" => tests.push(Test::Api(Api::read(&value))),
                "olm.package.required" => tests.push(Test::package(&value)?),
                "olm.label.required" => tests.push(Test::Label(word(&value["label"]))),
                "olm.constraint" => needs.push(Need::constraint(&value)?),
                MAX_OPENSHIFT => limits.max_openshift.push(word(&value)),
                CSV_METADATA => {
                    limits.min_kubernetes = some_word(&value["minKubeVersion"]);
                    limits.max_kubernetes = some_word(
                        &value["annotations"]["operatorhub.io/ui-metadata-max-k8s-version"],
                    );
                }
                "olm.bundle.object" => {}
                _ => others.push(Property { kind, value }),
            }
        }
        identities.dedup();
        let [(package, version)] = &identities[..] else {
            return Err(format!(
                "it has {} olm.package properties, and must have one",
                identities.len()
            ));
        };
        let version =
            version.parse().map_err(|_| format!("{version:?} is no version, such as 1.2.3"))?;
        provides.sort();
        provides.dedup();
        limits.max_openshift.dedup();
        for need in tests.into_iter().map(|test| Need { test, message: None }) {
            if !needs.contains(&need) {
                needs.push(need);
            }
        }
        Ok(Self { provides, needs, limits, others, ..Self::bare(name, package, version) })
    }

    /// One of which nothing else is known.
    pub fn bare(name: &str, package: &str, version: Version) -> Self {
        Self {
            name: name.to_owned(),
            package: package.to_owned(),
            version,
            image: None,
            provides: Vec::new(),
            needs: Vec::new(),
            limits: Limits::default(),
            deprecation: None,
            others: Vec::new(),
        }
    }

    /// From a ClusterServiceVersion. `package` counts only if no property names one.
    pub fn of_csv(csv: &Value, package: &str, more: Vec<Property>) -> Result<Self, String> {
        let (spec, mut properties) = (&csv["spec"], Property::of_csv(csv));
        properties.extend(more);
        if properties.iter().all(|it| it.kind != "olm.package") {
            let version = word(&spec["version"]);
            let version = version.trim_start_matches('v');
            properties.push(Property::new(
                "olm.package",
                json!({ "packageName": package, "version": version }),
            ));
        }
        for (list, kind) in [("owned", "olm.gvk"), ("required", "olm.gvk.required")] {
            for it in items(&spec["customresourcedefinitions"][list]) {
                let group = it["name"]
                    .as_str()
                    .and_then(|name| name.split_once('.'))
                    .map(|(_, group)| group);
                properties.push(Property::new(
                    kind,
                    json!({ "group": group, "version": it["version"], "kind": it["kind"] }),
                ));
            }
            let services = items(&spec["apiservicedefinitions"][list]);
            properties.extend(services.iter().map(|it| Property::new(kind, it.clone())));
        }
        properties.push(Property::metadata_of(csv));
        Self::new(&name(csv), properties)
    }

    /// OLM installs no bundle that has the old property `olm.deprecated`.
    pub fn is_withdrawn(&self) -> bool {
        self.others.iter().any(|it| it.kind == "olm.deprecated")
    }

    pub fn depends_on(&self, other: &Self) -> bool {
        self.package != other.package && self.needs.iter().any(|need| need.is_met_by(other))
    }

    /// What a rule in CEL sees.
    pub(crate) fn properties(&self) -> Vec<Property> {
        let package = json!({ "packageName": self.package, "version": self.version });
        let apis = self.provides.iter().map(|api| Property::new("olm.gvk", json!(api)));
        let ceilings =
            self.limits.max_openshift.iter().map(|most| Property::new(MAX_OPENSHIFT, json!(most)));
        [Property::new("olm.package", package)]
            .into_iter()
            .chain(apis)
            .chain(ceilings)
            .chain(self.others.clone())
            .collect()
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)
    }
}
