//! Finding what an owner changed by hand and an upgrade would lose.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::text;
use serde_json::Value;

/// kubeadm mounts each of these only if the folder exists when it renders, so they come and go.
const OPTIONAL_MOUNTS: [&str; 5] = [
    "etc-ca-certificates",
    "etc-pki",
    "etc-pki-ca-trust",
    "usr-local-share-ca-certificates",
    "usr-share-ca-certificates",
];

/// Every value of a document by its path. Lists of named things and lists of flags are keyed by
/// name, so that neither order nor layout counts as a difference.
type Settings = BTreeMap<String, String>;

/// A diff from `on_disk` to `next`, of only those settings where `on_disk` is not `original`.
pub fn lost_from_manifest(original: &Value, on_disk: &Value, next: &Value) -> Vec<String> {
    let [original, on_disk, next] = [original, on_disk, next].map(settings);
    let is_optional =
        |path: &str| OPTIONAL_MOUNTS.iter().any(|name| path.contains(&format!("[{name}")));
    let paths: BTreeSet<&String> = original.keys().chain(on_disk.keys()).collect();
    let edited = paths
        .into_iter()
        .filter(|&path| on_disk.get(path) != original.get(path) && !is_optional(path));
    diff(edited, &on_disk, &next)
}

/// A diff of the settings that a node's kubelet has and the cluster's shared configuration lacks.
pub fn lost_from_kubelet_config(on_disk: &Value, shared: &Value) -> Vec<String> {
    let [on_disk, shared] = [on_disk, shared].map(settings);
    let is_kubeadms = |path: &str, value: &str| match path {
        "containerRuntimeEndpoint" => true,
        // Where the shared file is silent, kubeadm finds the resolver itself, and writes zeroes.
        _ if shared.contains_key(path) => false,
        "resolvConf" => value == "/run/systemd/resolve/resolv.conf",
        _ => value == "0s",
    };
    let own = on_disk.iter().filter(|(path, value)| !is_kubeadms(path, value));
    diff(own.map(|(path, _)| path), &on_disk, &shared)
}

fn diff<'a>(
    paths: impl Iterator<Item = &'a String>,
    before: &Settings,
    after: &Settings,
) -> Vec<String> {
    let line = |sign: char, path: &str, value: &str| {
        let name = path.rsplit([' ', '.']).next().unwrap_or(path);
        // Variables and headers are where credentials are usually put, under any name.
        let is_secret = (path.contains("env[") && name == "value")
            || path.contains("Header")
            || text::is_secret(name, value);
        let value = if is_secret { text::REDACTED } else { value };
        let short = path
            .split_once("].")
            .filter(|(start, _)| start.starts_with("spec.containers["))
            .map_or(path, |(_, rest)| rest);
        match short.strip_prefix("command ").or(short.strip_prefix("args ")) {
            Some(flag) if value.is_empty() => format!("{sign} {flag}"),
            Some(flag) => format!("{sign} {flag}={value}"),
            None => format!("{sign} {short}: {value}"),
        }
    };
    paths
        .filter(|&path| before.get(path) != after.get(path))
        .flat_map(|path| {
            [('-', before), ('+', after)]
                .map(|(sign, side)| Some(line(sign, path, side.get(path)?)))
        })
        .flatten()
        .collect()
}

fn settings(document: &Value) -> Settings {
    let mut settings = Settings::new();
    flatten("", document, &mut settings);
    settings
}

fn flatten(path: &str, value: &Value, settings: &mut Settings) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            // An item's name is already part of its path.
            let is_named_item = path.ends_with(']') && fields.len() > 1;
            for (key, value) in fields.iter().filter(|(key, _)| !(is_named_item && *key == "name"))
            {
                flatten(&format!("{path}{dot}{key}"), value, settings);
            }
        }
        Value::Array(words) if matches!(path.rsplit('.').next(), Some("command" | "args")) => {
            let mut last_flag = "";
            for word in words.iter().filter_map(Value::as_str) {
                // A bare word is the value of the flag before it.
                let (flag, value) = match word.split_once('=') {
                    _ if !word.starts_with('-') && !last_flag.is_empty() => (last_flag, word),
                    Some(pair) => pair,
                    None => (word, ""),
                };
                last_flag = if flag.starts_with('-') { flag } else { "" };
                add(settings, format!("{path} {flag}"), value);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let name = item["name"].as_str().map_or_else(|| index.to_string(), str::to_owned);
                flatten(&format!("{path}[{name}]"), item, settings);
            }
        }
        Value::String(text) => add(settings, path.to_owned(), text),
        scalar => add(settings, path.to_owned(), &scalar.to_string()),
    }
}

/// A flag or a mount can be given more than once.
fn add(settings: &mut Settings, path: String, value: &str) {
    let values = settings.entry(path).or_default();
    if !values.is_empty() {
        values.push(' ');
    }
    values.push_str(value);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(image: &str, flags: &[&str]) -> Value {
        let command: Vec<_> = ["kube-apiserver"].iter().chain(flags).collect();
        json!({"spec": {"containers": [{"name": "kube-apiserver", "image": image, "command": command}]}})
    }

    #[test]
    fn what_the_new_kubeadm_changes_is_no_edit_and_neither_is_layout() {
        let original = pod("api:old", &["--a=1", "--retired=1"]);
        let mut on_disk = pod("api:old", &["--retired", "1", "--a=1"]);
        on_disk["metadata"] = json!({"creationTimestamp": null});
        assert_eq!(lost_from_manifest(&original, &on_disk, &pod("api:new", &["--a=2"])), [""; 0]);
    }

    #[test]
    fn shows_added_changed_and_removed_settings() {
        let original = pod("api:old", &["--changed=1", "--removed=1"]);
        let mut on_disk = pod("api:old", &["--audit-log-path=/audit", "--changed=2"]);
        on_disk["spec"]["volumes"] = json!([{"name": "audit", "hostPath": {"path": "/audit"}}]);
        assert_eq!(
            lost_from_manifest(
                &original,
                &on_disk,
                &pod("api:new", &["--changed=1", "--removed=1"])
            ),
            [
                "- --audit-log-path=/audit",
                "- --changed=2",
                "+ --changed=1",
                "+ --removed=1",
                "- spec.volumes[audit].hostPath.path: /audit",
            ]
        );
    }

    #[test]
    fn an_edit_that_the_new_manifest_has_too_is_not_lost() {
        let (edited, next) = (pod("api:old", &["--v=4"]), pod("api:new", &["--v=4"]));
        assert_eq!(lost_from_manifest(&pod("api:old", &[]), &edited, &next), [""; 0]);
    }

    #[test]
    fn a_diff_never_shows_a_secret() {
        let mut on_disk = pod("api", &["--oidc-client-secret", "/two words"]);
        on_disk["staticPodURLHeader"] = json!({"Authorization": ["Bearer abc"]});
        on_disk["spec"]["containers"][0]["env"] = json!([{"name": "VAULT", "value": "hunter2"}]);
        assert_eq!(
            lost_from_manifest(&pod("api", &[]), &on_disk, &pod("api", &[])),
            [
                "- --oidc-client-secret=[redacted]",
                "- env[VAULT].value: [redacted]",
                "- staticPodURLHeader.Authorization[0]: [redacted]"
            ]
        );
    }

    #[test]
    fn a_kubelets_own_settings_are_edits_but_what_kubeadm_fills_in_is_not() {
        let shared = json!({"containerRuntimeEndpoint": "", "maxPods": 110, "newField": true});
        let on_disk = json!({
            "containerRuntimeEndpoint": "unix:///run/crio.sock",
            "resolvConf": "/run/systemd/resolve/resolv.conf",
            "retiredField": "0s",
            "maxPods": 250,
            "failSwapOn": false,
        });
        assert_eq!(
            lost_from_kubelet_config(&on_disk, &shared),
            ["- failSwapOn: false", "- maxPods: 250", "+ maxPods: 110"]
        );
    }
}
