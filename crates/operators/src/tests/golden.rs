//! Against what OLM v1's own tests expect.

use std::collections::BTreeMap;
use std::path::Path;

use funicular_catalog::read;
use funicular_core::fields::{items, name, word};
use serde_json::{Value, json};

use super::data;
use crate::crd::Change;
use crate::kinds::{self, Reference};
use crate::render::{Placement, render};

fn objects(file: &Path) -> Vec<Value> {
    read::objects("expected", &std::fs::read_to_string(file).unwrap()).unwrap()
}

/// Without what is empty, and so says nothing.
fn bare(value: &Value) -> Value {
    let says = |it: &Value| !it.is_null() && *it != json!({}) && *it != json!([]);
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, it)| (key.clone(), bare(it)))
            .filter(|it| says(&it.1))
            .collect(),
        Value::Array(all) => all.iter().map(bare).collect(),
        other => other.clone(),
    }
}

/// A generated role's name is arbitrary, so each binding stands for itself and its role's rules.
fn meaning(objects: &[Value]) -> BTreeMap<String, Value> {
    let is_bound = |binding: &Value, role: &Value| {
        binding["roleRef"]["kind"] == role["kind"] && binding["roleRef"]["name"] == name(role)
    };
    let mut meaning = BTreeMap::new();
    for object in objects.iter().filter(|it| !objects.iter().any(|other| is_bound(other, it))) {
        let mut said = object.clone();
        said["status"] = Value::Null;
        if !kinds::has_namespace(&word(&object["kind"])) {
            said["metadata"]["namespace"] = Value::Null;
        }
        if let Some(role) = objects.iter().find(|it| is_bound(object, it)) {
            said["metadata"]["name"] = items(&role["rules"]).len().into();
            said["roleRef"] = role["rules"].clone();
        }
        assert!(meaning.insert(Reference::to(&said).to_string(), bare(&said)).is_none());
    }
    meaning
}

#[test]
fn bundles_render_as_olm_renders_them() {
    let Some(folder) = data("render-golden") else { return };
    for (bundle, case, namespace) in [
        ("argocd-operator.v0.6.0", "all-namespaces", "argocd-system"),
        ("argocd-operator.v0.6.0", "own-namespace", "argocd-system"),
        ("webhook-operator.v0.0.5", "all-webhook-types", "webhook-system"),
    ] {
        let contents = read::manifests(bundle, &folder.join("bundles").join(bundle)).unwrap();
        let watched = Vec::from_iter((case == "own-namespace").then(|| namespace.to_owned()));
        let ours = meaning(
            &render(&contents, &Placement { namespace: namespace.into(), watched }).unwrap(),
        );
        let files = folder.join("expected").join(bundle).join(case).read_dir().unwrap();
        let theirs =
            meaning(&files.flat_map(|it| objects(&it.unwrap().path())).collect::<Vec<_>>());
        assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>(), "{case}");
        for (key, object) in &theirs {
            assert!(
                ours[key] == *object,
                "{case}, {key}:\n{:.3000}\n{:.3000}",
                ours[key].to_string(),
                object.to_string()
            );
        }
    }
}

#[test]
fn a_schema_change_is_unsafe_where_olm_says_so() {
    let Some(folder) = data("crd-safety-fixtures") else { return };
    let crd = |name: &str| objects(&folder.join(format!("{name}.json"))).remove(0);
    for (old, new, is_unsafe) in [
        ("old-crd", "crd-valid-upgrade", false),
        ("old-crd", "crd-description-changed", false),
        ("old-crd", "crd-invalid-upgrade", true),
        ("old-crd", "crd-field-removed", true),
        ("crd-optional-field-old", "crd-optional-field-new", false),
        ("crd-complex-breaking-changes-old", "crd-complex-breaking-changes-new", true),
        // OLM lets this pass, though a resource that meets neither alternative turns invalid.
        ("crd-oneof-safe-addition-old", "crd-oneof-safe-addition-new", true),
    ] {
        let found = Change { before: crd(old), after: crd(new), ..Change::default() }.differences();
        assert_eq!(found.iter().any(|it| it.is_unsafe), is_unsafe, "{new}: {found:?}");
    }
}
