//! From a registry+v1 bundle to the plain objects that OLM would make of it.

mod rbac;
mod webhooks;

use funicular_catalog::Contents;
use funicular_core::fields::{items, word};
use serde_json::{Map, Value, json};

pub use webhooks::{Certificate, secure, service_name, serving_deployments};

use crate::kinds::{self, Reference};

/// Where an operator runs, and what it watches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub namespace: String,
    /// None means all.
    pub watched: Vec<String>,
}

impl Placement {
    /// `watched` if there are any, and else all namespaces, or failing that its own.
    pub fn choose(namespace: &str, watched: &[String], contents: &Contents) -> Self {
        let is_confined = watched.is_empty() && !install_modes(contents).contains(&"AllNamespaces");
        Self {
            namespace: namespace.to_owned(),
            watched: if is_confined { vec![namespace.to_owned()] } else { watched.to_vec() },
        }
    }

    /// An install mode that this calls for, and that the bundle does not have.
    pub fn lacking_mode(&self, contents: &Contents) -> Option<&'static str> {
        let needed: &[_] = match (self.watched.len(), self.watched.contains(&self.namespace)) {
            (0, _) => &["AllNamespaces"],
            (1, true) => &["OwnNamespace"],
            (1, false) => &["SingleNamespace"],
            (_, true) => &["MultiNamespace", "OwnNamespace"],
            (_, false) => &["MultiNamespace"],
        };
        needed.iter().copied().find(|it| !install_modes(contents).contains(it))
    }
}

pub fn install_modes(contents: &Contents) -> Vec<&str> {
    let all = items(&contents.csv["spec"]["installModes"]).iter();
    all.filter(|it| it["supported"] == true).filter_map(|it| it["type"].as_str()).collect()
}

/// In the order in which to apply them, and without certificates. The error says why it cannot be done.
pub fn render(contents: &Contents, placement: &Placement) -> Result<Vec<Value>, String> {
    if let Some(mode) = placement.lacking_mode(contents) {
        return Err(format!("it does not support the install mode {mode}"));
    } else if !items(&contents.csv["spec"]["apiservicedefinitions"]["owned"]).is_empty() {
        return Err("it owns an APIService, which only OLM v0 installs".into());
    } else if contents.lacks_a_crd() {
        return Err("it lacks a CRD that it says it owns".into());
    }
    let mut objects = contents.crds.clone();
    webhooks::convert(contents, &placement.namespace, &mut objects)?;
    objects.extend(rbac::objects(contents, placement));
    objects.extend(contents.deployments().iter().map(|it| deployment(it, contents, placement)));
    objects.extend(webhooks::objects(contents, placement)?);
    for other in &contents.others {
        let kind = word(&other["kind"]);
        if kinds::rank(&kind).is_none()
            || kind == "Deployment"
            || kind.ends_with("WebhookConfiguration")
        {
            return Err(format!("it holds a {kind}, which a bundle may not"));
        }
        let mut other = other.clone();
        other["metadata"]["namespace"] = json!(placement.namespace);
        // A bundle's own ServiceAccount says more than the one made for its permissions.
        match objects.iter_mut().find(|it| Reference::to(it).is(&Reference::to(&other))) {
            Some(made) if kind == "ServiceAccount" => *made = other,
            Some(_) => {}
            None => objects.push(other),
        }
    }
    objects.iter_mut().for_each(tidy);
    objects.sort_by_key(|it| kinds::rank(&word(&it["kind"])));
    Ok(objects)
}

/// Leaves out what is the server's to write.
fn tidy(object: &mut Value) {
    let mut metadata = Map::new();
    let has_namespace = kinds::has_namespace(&word(&object["kind"]));
    for key in ["name", "namespace", "labels", "annotations"]
        .into_iter()
        .filter(|&key| key != "namespace" || has_namespace)
    {
        let value = object["metadata"]
            .get(key)
            .filter(|it| it.is_object() || (it.is_string() && key.starts_with("name")));
        metadata.extend(value.map(|it| (key.to_owned(), it.clone())));
    }
    object["metadata"] = metadata.into();
    object.as_object_mut().map(|fields| fields.remove("status"));
}

fn deployment(described: &Value, contents: &Contents, placement: &Placement) -> Value {
    let mut spec = described["spec"].clone();
    let given =
        [&contents.csv["metadata"]["annotations"], &spec["template"]["metadata"]["annotations"]];
    let given = given.into_iter().filter_map(Value::as_object).flatten();
    let mut annotations: Map<_, _> =
        given.map(|(key, value)| (key.clone(), word(value).into())).collect();
    annotations.insert("olm.targetNamespaces".into(), placement.watched.join(",").into());
    annotations.insert("olm.operatorNamespace".into(), json!(placement.namespace));
    let mut metadata = spec["template"]["metadata"].as_object().cloned().unwrap_or_default();
    metadata.insert("annotations".into(), annotations.into());
    metadata.remove("creationTimestamp");
    spec["template"]["metadata"] = metadata.into();
    spec["revisionHistoryLimit"] = 1.into();
    let metadata = json!({ "namespace": placement.namespace, "name": described["name"], "labels": described["label"] });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec })
}
