//! The order of a release's components, against the names in OpenShift 4.12's own payload.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::{data, ending_in};

/// The level and the component that OpenShift's Cluster Version Operator reads from a name. It reads
/// none from a name without a third underscore, and applies such a file alone, in its place by name.
fn as_openshift_reads(file: &str) -> Option<(u64, &str)> {
    let [_, level, component, _] = file.splitn(4, '_').collect::<Vec<_>>()[..] else { return None };
    Some((level.parse().ok()?, component))
        .filter(|_| component.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
}

#[test]
fn levels_and_components_agree_with_a_real_payloads_names() {
    let Some(index) = data("openshift/release-payload/4.12.0/manifest-index.json") else { return };
    let index: Vec<Value> = serde_json::from_slice(&fs::read(index).unwrap()).unwrap();
    let mut files: Vec<_> = index.iter().map(|it| it["file"].as_str().unwrap()).collect();
    // One is a script, which OpenShift passes over too.
    files.retain(|file| file.rsplit('.').next() != Some("sh"));
    files.sort_unstable();
    let release = tempfile::tempdir().unwrap();
    fs::create_dir(release.path().join("manifests")).unwrap();
    fs::write(release.path().join("release.yaml"), "{version: 4.12.0, kubernetes: 1.25.4}")
        .unwrap();
    for (number, file) in files.iter().enumerate() {
        let marker = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": number.to_string() } });
        fs::write(release.path().join("manifests").join(file), marker.to_string()).unwrap();
    }

    let (status, document) = ending_in("release verify", release.path());
    assert_eq!(status, 0, "{document}");
    let components = document["release"]["components"].as_array().unwrap();
    let (mut ours, mut placements) = (BTreeMap::new(), BTreeMap::new());
    for component in components {
        let (level, name) =
            (component["level"].as_u64().unwrap(), component["name"].as_str().unwrap());
        let objects = component["objects"].as_array().unwrap().iter();
        let numbers: Vec<usize> =
            objects.map(|it| it.as_str().unwrap()["ConfigMap ".len()..].parse().unwrap()).collect();
        assert!(numbers.is_sorted(), "the files of {name} are out of order");
        ours.extend(numbers.into_iter().map(|number| (number, (level, name))));
        placements.insert((level, name), component["placement"].as_str().unwrap());
    }
    assert!(
        components.is_sorted_by_key(|it| it["level"].as_u64())
            && ours.values().is_sorted_by_key(|it| it.0)
    );
    assert_eq!(ours.len(), 643);
    let mut deviants = 0;
    for (number, file) in files.iter().enumerate() {
        match as_openshift_reads(file) {
            Some(theirs) => assert_eq!(ours[&number], theirs, "{file}"),
            None => deviants += 1,
        }
    }
    println!(
        "{} files make {} components; {deviants} have no component in OpenShift",
        files.len(),
        components.len()
    );
    assert_eq!(deviants, 11);

    for (component, placement) in [
        ((3, "config-operator"), "before-control-plane"),
        ((20, "kube-apiserver-operator"), "before-nodes"),
        ((70, "cluster-network-operator"), "before-nodes"),
        ((80, "machine-config-operator"), "before-nodes"),
        ((90, "machine-config-operator"), "after-nodes"),
    ] {
        assert_eq!(placements[&component], placement, "{component:?}");
    }
}
