//! What replacing one CustomResourceDefinition with another means for the resources stored under it.

mod changes;
mod fit;

use funicular_core::fields::{items, name, some_word, word, words};
use serde_json::{Value, json};

pub use changes::Difference;
pub use fit::{Misfit, Schema};

/// Both definitions, and what the live resources say of them.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// With its `status.storedVersions`.
    pub before: Value,
    pub after: Value,
    pub resources: usize,
    pub misfits: Vec<Misfit>,
    /// Why the resources could not be read.
    pub unread: Option<String>,
    /// The Service that `before` converts with, if it has no ready endpoint.
    pub dead_webhook: Option<String>,
}

/// What a rollback does with a definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WayBack {
    Restore,
    /// The newer one stays, as it still serves all that the older operator uses.
    Keep,
    None(String),
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn version<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    versions(crd).iter().find(|it| it["name"] == name)
}

pub fn served(crd: &Value) -> Vec<String> {
    versions(crd).iter().filter(|it| it["served"] == true).map(|it| word(&it["name"])).collect()
}

pub fn storage(crd: &Value) -> String {
    versions(crd)
        .iter()
        .find(|it| it["storage"] == true)
        .map(|it| word(&it["name"]))
        .unwrap_or_default()
}

pub fn stored(crd: &Value) -> Vec<String> {
    words(&crd["status"]["storedVersions"])
}

pub fn schema<'a>(crd: &'a Value, name: &str) -> &'a Value {
    version(crd, name).map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"])
}

/// A namespace and a name.
pub fn conversion_service(crd: &Value) -> Option<(String, String)> {
    let service = &crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
    some_word(&service["namespace"]).zip(some_word(&service["name"]))
}

pub fn has_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

impl Change {
    pub fn name(&self) -> String {
        name(&self.after)
    }

    /// The versions that resources may be stored at, and that are to go.
    pub fn dropped(&self) -> Vec<String> {
        stored(&self.before).into_iter().filter(|it| version(&self.after, it).is_none()).collect()
    }

    /// Whether writing every resource anew would store it at a version that stays.
    pub fn can_migrate(&self) -> bool {
        let storage = storage(&self.before);
        version(&self.after, &storage).is_some() && served(&self.before).contains(&storage)
    }

    pub fn changes_scope(&self) -> bool {
        self.before["spec"]["scope"] != self.after["spec"]["scope"]
    }

    /// In the versions that both have.
    pub fn differences(&self) -> Vec<Difference> {
        let kept = served(&self.before).into_iter().filter(|it| version(&self.after, it).is_some());
        let mut all = Vec::new();
        for name in kept {
            changes::compare(
                &name,
                schema(&self.before, &name),
                schema(&self.after, &name),
                &mut all,
            );
        }
        all
    }

    /// The definition that the cluster then has.
    pub fn outcome(&self) -> Value {
        let mut stored = stored(&self.before);
        stored.retain(|it| version(&self.after, it).is_some() && *it != storage(&self.after));
        stored.push(storage(&self.after));
        let mut crd = self.after.clone();
        crd["status"] = json!({ "storedVersions": stored });
        crd
    }

    /// Taking `after` to be the older one.
    pub fn way_back(&self) -> WayBack {
        let dropped = self.dropped();
        let obstacle = match (dropped.first(), self.misfits.first(), &self.unread) {
            (Some(version), ..) => {
                format!("resources may be stored at {version}, which the older definition lacks")
            }
            (_, Some(misfit), _) => format!("under the older definition, {misfit}"),
            (.., Some(why)) => why.clone(),
            _ => return WayBack::Restore,
        };
        match served(&self.after).into_iter().find(|it| !served(&self.before).contains(it)) {
            Some(version) => {
                WayBack::None(format!("{obstacle}, and the newer one does not serve {version}"))
            }
            None if has_webhook(&self.before) && !has_webhook(&self.after) => {
                WayBack::None(format!(
                    "{obstacle}, and the newer one needs a conversion webhook that the older operator lacks"
                ))
            }
            None => WayBack::Keep,
        }
    }

    /// Whether, once it is made, the older operator can no longer be had whatever the resources hold.
    pub fn is_final(&self) -> bool {
        let back = Self { before: self.outcome(), after: self.before.clone(), ..Self::default() };
        matches!(back.way_back(), WayBack::None(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last version is the one that is stored.
    fn crd(names: &[&str], stored: &[&str]) -> Value {
        let versions: Vec<_> = names
            .iter()
            .map(|it| json!({ "name": it, "served": true, "storage": Some(it) == names.last() }))
            .collect();
        json!({ "spec": { "versions": versions }, "status": { "storedVersions": stored } })
    }

    #[test]
    fn a_stored_version_can_go_only_after_a_release_that_stores_another() {
        let change = |before, after| Change { before, after, ..Change::default() };
        let straight = change(crd(&["v1"], &["v1"]), crd(&["v2"], &[]));
        assert_eq!((straight.dropped(), straight.can_migrate()), (vec!["v1".to_owned()], false));
        let mut first = change(crd(&["v1"], &["v1"]), crd(&["v1", "v2"], &[]));
        let second = change(first.outcome(), crd(&["v2"], &[]));
        assert_eq!((second.dropped(), second.can_migrate()), (vec!["v1".to_owned()], true));

        assert_eq!(change(first.outcome(), first.before.clone()).way_back(), WayBack::Keep);
        assert!(!first.is_final());
        first.after["spec"]["conversion"] = json!({ "strategy": "Webhook" });
        assert!(first.is_final());
    }
}
