//! Settings that come as fields of a custom resource, and so from somebody other than whoever runs
//! this process.

use std::path::Path;

use funicular_core::{Failure, Result};
use funicular_files::mistake::{Mistake, yaml};
use funicular_policy::{Policy, Probe};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::file::FileKeys;
use crate::values::Folder;
use crate::{Config, OpenShift, Operators, Releases};

/// Reads `fields` as a file of the same keys is read. JSON has no line to point at, so a mistake is
/// traced to the field that has it by itself.
pub(crate) fn read<Keys: DeserializeOwned + Default, T>(
    place: &str,
    fields: &Value,
    convert: impl Fn(Keys, Folder) -> Result<T, Mistake>,
) -> Result<T> {
    let read = |fields: &Value| convert(yaml(&fields.to_string())?, Folder(Path::new("")));
    read(fields).map_err(|Mistake { message, .. }| {
        let has_it = |(key, value): &(&String, &Value)| {
            read(&json!({ *key: value })).is_err_and(|it| it.message == message)
        };
        let key = fields.as_object().into_iter().flatten().find(has_it);
        let key = key.map(|(key, _)| format!(".{key}")).unwrap_or_default();
        Failure::new(format!("{place}{key}: {message}")).remedy("Correct that field.")
    })
}

impl Config {
    /// `place` is the field's path, for errors.
    pub fn embedded(place: &str, fields: &Value) -> Result<Self> {
        read(place, fields, FileKeys::into_config)
    }

    /// The first key that runs a command on this machine, or uses its files, variables or SSH keys.
    pub fn local_key(&self) -> Option<&'static str> {
        // Every field is named, so that a new one cannot pass unconsidered.
        let Self {
            inventory,
            ssh,
            ssh_user,
            knowledge,
            state_dir,
            binaries,
            policy: Policy { gates, hooks, windows: _ },
            openshift: OpenShift { graph, monitoring, channel: _, backup: _, pre_pull: _ },
            operators: Operators { catalogs, plain_http, spares_registries: _ },
            releases: Releases { trusted_keys, helm },
            accept: _,
            groups: _,
            timeouts: _,
            pools: _,
            turn_away: _,
            pause_for_handover: _,
            wait_for_workloads: _,
            steer: _,
        } = self;
        let is_path = |it: &String| !["http://", "https://"].iter().any(|url| it.starts_with(url));
        let is_local = |probe: &Probe| match probe {
            Probe::Command(_) => true,
            Probe::Http(it) => it.endpoint.reads_this_machine(),
            Probe::Promql(it) => it.endpoint.reads_this_machine(),
            Probe::Object(_) => false,
        };
        let keys = [
            ("hooks", !hooks.is_empty()),
            ("gates", gates.iter().any(|it| is_local(&it.probe))),
            ("inventory", !inventory.is_empty()),
            ("sshConfig", ssh.is_some()),
            ("sshUser", ssh_user.is_some()),
            ("knowledge", !knowledge.is_empty()),
            ("stateDir", state_dir.is_some()),
            ("binaries", binaries.iter().any(is_path)),
            ("openshift.graph", graph.iter().any(is_path)),
            (
                "openshift.monitoring",
                monitoring.iter().any(funicular_policy::Endpoint::reads_this_machine),
            ),
            ("operators.catalogs", catalogs.iter().any(|it| !it.starts_with("docker://"))),
            // This machine's login for that registry would be sent in the clear.
            ("operators.plainHttp", !plain_http.is_empty()),
            ("releases", !trusted_keys.is_empty() || helm.is_some()),
        ];
        keys.into_iter().find(|(_, is_local)| *is_local).map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn local_key(fields: &Value) -> Option<&'static str> {
        Config::embedded("config", fields).unwrap().local_key()
    }

    #[test]
    fn commands_files_and_variables_are_local() {
        let url = "https://example.com";
        let gate = |mut gate: Value| {
            gate["name"] = "g".into();
            json!({ "gates": [gate] })
        };
        for fields in [
            json!({ "hooks": { "afterNode": "true" } }),
            gate(json!({ "command": "true" })),
            gate(json!({ "http": { "url": url, "bearerToken": { "file": "/token" } } })),
            gate(
                json!({ "promql": { "url": url, "query": "up", "headers": { "a": { "env": "A" } } } }),
            ),
            json!({ "sshConfig": "/a" }),
            json!({ "binaries": "file:///a" }),
            json!({ "openshift": { "graph": "/etc/passwd" } }),
            json!({ "openshift": { "monitoring": { "url": url, "caFile": "/a" } } }),
            json!({ "operators": { "catalogs": "/" } }),
            json!({ "operators": { "plainHttp": "registry.example.com" } }),
            json!({ "releases": { "helm": "/bin/sh" } }),
        ] {
            assert!(local_key(&fields).is_some(), "{fields}");
        }
        let mut harmless = gate(json!({ "http": { "url": url, "headers": { "a": "b" } } }));
        (harmless["binaries"], harmless["timeouts"]) = (url.into(), json!({ "idle": "1m" }));
        assert_eq!(local_key(&harmless), None);
    }

    #[test]
    fn a_mistake_names_its_field() {
        let fields = json!({ "steer": true, "timeouts": { "idle": "soon" } });
        let failure = Config::embedded("spec.config", &fields).unwrap_err();
        assert!(failure.message.starts_with("spec.config.timeouts: \"soon\""), "{failure}");
    }
}
