//! Manifests: where each stands in the order, and the objects in it.

use funicular_core::{ObjectName, Resource, fields};
use funicular_files::mistake::Mistake;
use serde_json::Value;

/// The level and the component of `0000_LEVEL_COMPONENT_NAME.yaml`. As in some of OpenShift's own,
/// `_NAME` may be left out, and a dash may follow the level.
pub fn place(file: &str) -> Option<(u32, &str)> {
    let (level, rest) = file.strip_prefix("0000_")?.split_once(['_', '-'])?;
    let component = rest.split(['_', '.']).next()?;
    let is_number = level.len() <= 3 && level.bytes().all(|byte| byte.is_ascii_digit());
    Some((level.parse().ok().filter(|_| is_number)?, component))
        .filter(|_| is_name(&component.to_ascii_lowercase(), 56) && !file.contains('/'))
}

/// A DNS label of at most `most` characters.
pub fn is_name(text: &str, most: usize) -> bool {
    (1..=most).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Reads YAML as kubectl does, where `0644` is octal. Lists are taken apart.
pub fn parse(text: &str) -> Result<Vec<Value>, Mistake> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { max_depth: 100, max_documents: usize::MAX, max_events: usize::MAX, max_nodes: usize::MAX },
    };
    let documents: Vec<serde_saphyr::Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(&funicular_files::untabify(text), options)
            .map_err(|error| Mistake::from(&error))?;
    let mut objects = Vec::new();
    for document in documents.into_iter().filter(|it| !it.value.is_null()) {
        let (line, mut value) = (document.referenced.line(), document.value);
        let is_list = fields::word(&value["kind"]).ends_with("List") && value["items"].is_array();
        let listed = if is_list { value["items"].take() } else { Value::Array(vec![value]) };
        for object in serde_json::from_value::<Vec<Value>>(listed).unwrap_or_default() {
            if let Some(message) = fault(&object) {
                return Err(Mistake { line, message });
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

/// These end up in a URL.
fn fault(object: &Value) -> Option<String> {
    let is_fit = |value: &Value, slashes: usize| {
        value.as_str().is_some_and(|text| {
            let is_part = |part: &str| {
                !["", ".", ".."].contains(&part)
                    && part.chars().all(|c| c.is_ascii_graphic() && !"%?#".contains(c))
            };
            text.split('/').count() <= slashes + 1 && text.split('/').all(is_part)
        })
    };
    let metadata = &object["metadata"];
    let namespace = Some(&metadata["namespace"]).filter(|it| !it.is_null() && *it != "");
    let required = [
        ("apiVersion", &object["apiVersion"], 1),
        ("kind", &object["kind"], 0),
        ("metadata.name", &metadata["name"], 0),
    ];
    let mut all = required.into_iter().chain(namespace.map(|it| ("metadata.namespace", it, 0)));
    all.find(|&(_, value, slashes)| !is_fit(value, slashes))
        .map(|(key, ..)| format!("an object has no usable `{key}`"))
}

/// What others are made in, or of, comes first.
pub fn rank(object: &Value) -> u8 {
    match object["kind"].as_str() {
        Some("Namespace") => 0,
        Some("CustomResourceDefinition") => 1,
        _ => 2,
    }
}

/// The resources that an object adds to the API.
pub fn provided(object: &Value) -> Vec<Resource> {
    let spec = &object["spec"];
    let resource = |version: &Value, plural| Resource {
        api_version: format!("{}/{}", fields::word(&spec["group"]), fields::word(version)),
        plural,
    };
    match ObjectName::of(object).kind.as_str() {
        "CustomResourceDefinition" => {
            let served = fields::items(&spec["versions"]).iter().filter(|it| it["served"] == true);
            served.map(|it| resource(&it["name"], fields::word(&spec["names"]["plural"]))).collect()
        }
        // It does not say which.
        "APIService" => vec![resource(&spec["version"], "*".into())],
        _ => Vec::new(),
    }
}

/// `GROUP/VERSION/PLURAL`, or `v1/PLURAL`.
pub fn resource(text: &str) -> Option<Resource> {
    let (api_version, plural) = text.rsplit_once('/')?;
    let is_fit = api_version.split('/').count() <= 2
        && api_version.rsplit('/').next()?.starts_with('v')
        && text.split(['/', '.']).all(|part| is_name(part, 63));
    is_fit.then(|| Resource { api_version: api_version.into(), plural: plural.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_a_level_and_a_component() {
        assert_eq!(place("0000_07_cni_02_set.yaml"), Some((7, "cni")));
        assert_eq!(place("0000_10_links.crd.yaml"), Some((10, "links")));
        for name in [
            "cni.yaml",
            "0000_x_cni_a.yaml",
            "0000_+1_cni_a.yaml",
            "0000_10__a.yaml",
            "0000_10_a_b/c.yaml",
        ] {
            assert_eq!(place(name), None, "{name}");
        }
    }

    #[test]
    fn reads_as_kubectl_does_and_refuses_what_is_no_object() {
        let object = "{apiVersion: v1, kind: Pod, metadata: {name: a}, mode: 0644}";
        let read =
            parse(&format!("---\n# nothing\n---\nkind: List\nitems: [{object}]\n")).ok().unwrap();
        assert_eq!((read.len(), &read[0]["mode"]), (1, &420.into()));
        for text in [
            "words",
            "a: b",
            &object.replace("name: a", "name: ../a"),
            &object.replace("v1", "a/../v1"),
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
