//! Bundles and catalogs of the small operator in `bin/operator.rs`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::files;
use crate::network::REGISTRY;

/// One version of an operator that owns one kind, named as its package is.
#[derive(Clone)]
pub struct Bundle {
    pub package: &'static str,
    pub version: &'static str,
    pub channels: Vec<&'static str>,
    pub csv: Value,
    pub crd: Value,
    pub others: Vec<Value>,
    /// Each a package and a range of its versions.
    pub needs: Vec<(&'static str, &'static str)>,
    /// Beyond those that follow from the rest.
    pub properties: Vec<Value>,
}

impl Bundle {
    pub fn new(package: &'static str, version: &'static str) -> Self {
        let kind = format!("{}{}", package[..1].to_uppercase(), &package[1..]);
        let plural = format!("{package}{}", if package.ends_with("sh") { "es" } else { "s" });
        let (group, labels) = (format!("{package}.example.com"), json!({ "app": package }));
        let resource = format!("{plural}.{group}");
        let object = |properties| json!({ "type": "object", "properties": properties });
        let schema = object(json!({
            "spec": object(json!({ "size": { "type": "integer" } })),
            "status": object(json!({ "observedGeneration": { "type": "integer" }, "operator": { "type": "string" } })),
        }));
        let served = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema }, "subresources": { "status": {} } });
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": resource },
            "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [served] },
        });
        let container = json!({
            "name": "operator", "image": format!("{REGISTRY}/operator:1"), "args": [resource, version],
            "env": [{ "name": "HOME", "value": "/tmp" }],
            "readinessProbe": { "tcpSocket": { "port": 8080 }, "periodSeconds": 1 },
        });
        let pod = json!({ "serviceAccountName": package, "terminationGracePeriodSeconds": 1, "containers": [container] });
        let deployment = json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
        let rule = json!({ "apiGroups": [group], "resources": [plural, format!("{plural}/status")], "verbs": ["get", "list", "watch", "patch"] });
        let install = json!({ "deployments": [{ "name": package, "spec": deployment }], "permissions": [{ "serviceAccountName": package, "rules": [rule] }] });
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
            "metadata": { "name": format!("{package}.v{version}") },
            "spec": {
                "displayName": kind, "version": version,
                "install": { "strategy": "deployment", "spec": install },
                "customresourcedefinitions": { "owned": [{ "name": resource, "kind": kind, "version": "v1" }] },
            },
        });
        let (others, needs, properties) = Default::default();
        Self { package, version, channels: vec!["stable"], csv, crd, others, needs, properties }
            .installable(&["OwnNamespace", "AllNamespaces"])
    }

    /// The version that replaces this one, and is otherwise as it is.
    pub fn next(&self, version: &'static str) -> Self {
        let mut next = Self { version, ..self.clone() };
        next.csv["metadata"]["name"] = next.name().into();
        next.csv["spec"]["version"] = version.into();
        next.csv["spec"]["replaces"] = self.name().into();
        next.arguments()[1] = version.into();
        next
    }

    pub fn name(&self) -> String {
        format!("{}.v{}", self.package, self.version)
    }

    pub fn needing(self, needs: &[(&'static str, &'static str)]) -> Self {
        Self { needs: needs.to_vec(), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn installable(self, modes: &[&str]) -> Self {
        let modes = modes.iter().map(|it| json!({ "type": it, "supported": true }));
        self.with(|it| it.csv["spec"]["installModes"] = modes.collect())
    }

    pub fn crashing(self) -> Self {
        self.with(|it| it.arguments().push("crash".into()))
    }

    pub fn with_another_selector(mut self) -> Self {
        let labels = json!({ "app.kubernetes.io/name": self.package });
        self.deployment()["selector"]["matchLabels"] = labels.clone();
        self.deployment()["template"]["metadata"]["labels"] = labels;
        self
    }

    pub fn with_webhook(mut self) -> Self {
        self.arguments().push("webhook".into());
        let spec = &self.crd["spec"];
        let rule = json!({ "apiGroups": [spec["group"]], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [spec["names"]["plural"]] });
        self.csv["spec"]["webhookdefinitions"] = json!([{
            "type": "ValidatingAdmissionWebhook", "generateName": format!("sizes.{}.example.com", self.package),
            "deploymentName": self.package, "containerPort": 443, "targetPort": 9443, "webhookPath": "/", "rules": [rule],
            "sideEffects": "None", "failurePolicy": "Fail", "admissionReviewVersions": ["v1"],
        }]);
        self
    }

    /// Its versions differ only in their names.
    pub fn converting(mut self) -> Self {
        self.arguments().push("webhook".into());
        self.csv["spec"]["webhookdefinitions"] = json!([{
            "type": "ConversionWebhook", "generateName": format!("versions.{}.example.com", self.package),
            "deploymentName": self.package, "containerPort": 443, "targetPort": 9443, "webhookPath": "/",
            "conversionCRDs": [self.crd["metadata"]["name"]], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }]);
        // OLM allows a conversion webhook beside no other mode.
        self.installable(&["AllNamespaces"])
    }

    /// The schemas of the fields of `spec`, in the CRD's first version.
    pub fn fields(&mut self) -> &mut Value {
        &mut self.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    }

    /// The CRD gets these versions, all alike. The last is the one that is stored.
    pub fn serving(mut self, names: &[&str]) -> Self {
        let version = |name: &&str| {
            let mut version = self.crd["spec"]["versions"][0].clone();
            (version["name"], version["storage"]) =
                (json!(name), json!(Some(name) == names.last()));
            version
        };
        self.crd["spec"]["versions"] = names.iter().map(version).collect();
        self.csv["spec"]["customresourcedefinitions"]["owned"][0]["version"] = json!(names.last());
        self
    }

    fn deployment(&mut self) -> &mut Value {
        &mut self.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]
    }

    fn arguments(&mut self) -> &mut Vec<Value> {
        let arguments = &mut self.deployment()["template"]["spec"]["containers"][0]["args"];
        arguments.as_array_mut().expect("every bundle has them")
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Value> {
        [&self.csv, &self.crd].into_iter().chain(&self.others)
    }

    /// As a catalog lists them.
    pub fn all_properties(&self) -> Vec<Value> {
        let property = |kind: &str, value| json!({ "type": kind, "value": value });
        let owned = &self.csv["spec"]["customresourcedefinitions"]["owned"][0];
        let own = [
            property(
                "olm.package",
                json!({ "packageName": self.package, "version": self.version }),
            ),
            property(
                "olm.gvk",
                json!({ "group": self.crd["spec"]["group"], "kind": owned["kind"], "version": owned["version"] }),
            ),
        ];
        let needs = self.needs.iter().map(|(package, range)| {
            property(
                "olm.package.required",
                json!({ "packageName": package, "versionRange": range }),
            )
        });
        own.into_iter().chain(needs).chain(self.properties.clone()).collect()
    }

    /// The tree of its image.
    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        for (number, manifest) in self.manifests().enumerate() {
            files::write(&folder.join(format!("manifests/{number}.json")), manifest.to_string())?;
        }
        let annotations = json!({ "annotations": { "operators.operatorframework.io.bundle.package.v1": self.package } });
        files::write(&folder.join("metadata/annotations.yaml"), annotations.to_string())
    }

    /// A file-based catalog in JSON. It holds the manifests itself, unless they are `in_images`.
    pub fn catalog(bundles: &[Self], in_images: bool) -> String {
        let mut documents = Vec::new();
        for package in bundles.iter().map(|it| it.package).collect::<BTreeSet<_>>() {
            let own = || bundles.iter().filter(|it| it.package == package);
            documents.push(
                json!({ "schema": "olm.package", "name": package, "defaultChannel": "stable" }),
            );
            for channel in own().flat_map(|it| &it.channels).collect::<BTreeSet<_>>() {
                let entry = |it: &Self| json!({ "name": it.name(), "replaces": it.csv["spec"]["replaces"], "skipRange": it.csv["metadata"]["annotations"]["olm.skipRange"] });
                let entries: Vec<_> =
                    own().filter(|it| it.channels.contains(channel)).map(entry).collect();
                documents.push(json!({ "schema": "olm.channel", "package": package, "name": channel, "entries": entries }));
            }
            for bundle in own() {
                let (mut properties, mut image) = (bundle.all_properties(), String::new());
                if in_images {
                    image = format!("{REGISTRY}/{package}-bundle:{}", bundle.version);
                    properties.push(json!({ "type": "olm.csv.metadata", "value": { "annotations": bundle.csv["metadata"]["annotations"] } }));
                } else {
                    let embedded = |it: &Value| json!({ "type": "olm.bundle.object", "value": { "data": BASE64_STANDARD.encode(it.to_string()) } });
                    properties.extend(bundle.manifests().map(embedded));
                }
                documents.push(json!({ "schema": "olm.bundle", "package": package, "name": bundle.name(), "image": image, "properties": properties }));
            }
        }
        documents.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")
    }
}
