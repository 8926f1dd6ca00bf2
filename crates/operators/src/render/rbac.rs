//! Accounts, roles and bindings, from a ClusterServiceVersion's permissions.

use std::collections::BTreeSet;

use funicular_catalog::Contents;
use funicular_core::fields::{items, name, some_word};
use funicular_core::text;
use serde_json::{Value, json};

use super::Placement;

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn objects(contents: &Contents, placement: &Placement) -> Vec<Value> {
    let (spec, mut objects, mut accounts) =
        (&contents.csv["spec"]["install"]["spec"], Vec::new(), BTreeSet::new());
    for (list, is_everywhere) in [("clusterPermissions", true), ("permissions", false)] {
        for permission in items(&spec[list]) {
            let account =
                some_word(&permission["serviceAccountName"]).unwrap_or_else(|| "default".into());
            let mut rules = items(&permission["rules"]).to_vec();
            if !is_everywhere && placement.watched.is_empty() {
                rules.push(json!({ "apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"] }));
            }
            // Each version has roles of its own, so the old pods keep their rights while the new ones start.
            let digest = text::sha256(json!([list, account, rules]).to_string().as_bytes());
            let stem: String = name(&contents.csv)
                .chars()
                .filter(|&c| c.is_ascii_alphanumeric() || "-.".contains(c))
                .take(50)
                .collect();
            let role = format!("{stem}-{}", &digest[..12]);
            let places: Vec<_> = if is_everywhere || placement.watched.is_empty() {
                vec![None]
            } else {
                placement.watched.iter().map(Some).collect()
            };
            for namespace in places {
                let (kind, metadata) = (
                    if namespace.is_some() { "Role" } else { "ClusterRole" },
                    json!({ "name": role, "namespace": namespace }),
                );
                objects.push(json!({ "apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules }));
                objects.push(json!({
                    "apiVersion": format!("{RBAC}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
                    "roleRef": { "apiGroup": RBAC, "kind": kind, "name": role },
                    "subjects": [{ "kind": "ServiceAccount", "namespace": placement.namespace, "name": account }],
                }));
            }
            accounts.insert(account);
        }
    }
    let pods = contents.deployments().iter().map(|it| &it["spec"]["template"]["spec"]);
    accounts.extend(pods.filter_map(|pod| some_word(&pod["serviceAccountName"])));
    accounts.remove("default");
    let account = |name| json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "namespace": placement.namespace, "name": name } });
    objects.extend(accounts.into_iter().map(account));
    objects
}
