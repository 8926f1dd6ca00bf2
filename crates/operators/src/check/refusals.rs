//! What OLM holds against a bundle. Version 0 finds it only once the plan is approved, and has no way back.

use std::collections::BTreeSet;

use funicular_catalog::Contents;
use funicular_core::fields::{items, word, words};
use funicular_core::{Finding, Problem, Rule, text};
use serde_json::Value;

use crate::render::{Placement, install_modes};
use crate::site::Site;
use crate::state::State;

const REFUSED: Rule = Rule::blocker(
    "olm-refuses-bundle",
    "OLM would fail this version: it lacks the install mode that the OperatorGroup calls for, or has a \
     webhook that OLM forbids. Under OLM v0 that leaves a failed CSV, and no way back. Accept this only \
     if your OLM is known to allow it.",
)
.waivable();

pub const RULES: &[Rule] = &[REFUSED];

pub fn of(state: &State, site: &Site, subject: &str, contents: &Contents) -> Vec<Finding> {
    if *site == Site::Cluster {
        return Vec::new();
    }
    let found = |why: String, remedy: &str| {
        let bundle = word(&contents.csv["metadata"]["name"]);
        REFUSED.found(Problem::new(subject, format!("OLM would refuse {bundle}: {why}"), remedy))
    };
    let group = unfit_group(state, site, contents)
        .map(|why| found(why, "Name another version, or change what the OperatorGroup targets."));
    let webhooks = forbidden_webhooks(site, contents)
        .map(|why| found(why, "Name another version, and tell its publisher."));
    group.into_iter().chain(webhooks).collect()
}

fn unfit_group(state: &State, site: &Site, contents: &Contents) -> Option<String> {
    let Site::Namespace(namespace) = site else { return None };
    let group = state.groups.iter().find(|it| it.meta.namespace == *namespace)?;
    let placement = Placement { namespace: namespace.clone(), watched: group.targets.clone()? };
    let mode = placement.lacking_mode(contents)?;
    Some(format!("it lacks the install mode {mode}, which OperatorGroup {} needs", group.meta.name))
}

fn forbidden_webhooks(site: &Site, contents: &Contents) -> impl Iterator<Item = String> {
    let (is_v0, mut names) = (matches!(site, Site::Namespace(_)), BTreeSet::new());
    contents.webhooks().iter().filter_map(move |webhook| {
        let (name, kind) = (word(&webhook["generateName"]), word(&webhook["type"]));
        let why = if !names.insert((name.clone(), (!is_v0).then(|| kind.clone()))) {
            "has the name of another".to_owned()
        } else if kind == "ConversionWebhook" {
            forbidden_conversion(webhook, contents, is_v0)?
        } else {
            let group = items(&webhook["rules"]).iter().find_map(|it| guarded_group(it, is_v0))?;
            format!("intercepts the API group {group}")
        };
        Some(format!("its webhook {name} {why}"))
    })
}

fn forbidden_conversion(webhook: &Value, contents: &Contents, is_v0: bool) -> Option<String> {
    let (modes, converted) = (install_modes(contents), words(&webhook["conversionCRDs"]));
    let owned = items(&contents.csv["spec"]["customresourcedefinitions"]["owned"]);
    if modes != ["AllNamespaces"] {
        Some(format!(
            "converts a CRD, so its only install mode must be AllNamespaces, and it has {}",
            text::list(modes)
        ))
    } else if converted.is_empty() && is_v0 {
        Some("names no CRD to convert".into())
    } else {
        let foreign = converted.iter().find(|&crd| owned.iter().all(|it| it["name"] != *crd))?;
        Some(format!("converts {foreign}, which it does not own"))
    }
}

/// OLM guards its own API, and the webhooks' own.
fn guarded_group(rule: &Value, is_v0: bool) -> Option<String> {
    let own = if is_v0 { "operators.coreos.com" } else { "olm.operatorframework.io" };
    let is_guarded = |resource: &String| match &**resource {
        "*" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => true,
        // Version 0 compares with the kinds alone, and so lets the real plurals through.
        other => !is_v0 && other.to_lowercase().contains("webhookconfiguration"),
    };
    words(&rule["apiGroups"]).into_iter().find(|group| match &**group {
        "admissionregistration.k8s.io" => words(&rule["resources"]).iter().any(is_guarded),
        other => other == "*" || other == own,
    })
}

#[cfg(test)]
mod tests {
    use funicular_lab::Bundle;
    use serde_json::json;

    use super::*;
    use crate::state::Group;

    fn messages(site: &Site, group: &Value, bundle: &Bundle) -> String {
        let mut group = group.clone();
        group["metadata"] = json!({ "name": "ours", "namespace": "ops" });
        let state = State { groups: vec![Group::of(&group)], ..State::default() };
        let contents = Contents::new("kiln", bundle.manifests().cloned().collect()).unwrap();
        of(&state, site, "kiln", &contents).into_iter().map(|it| it.message).collect()
    }

    #[test]
    fn a_bundle_must_have_the_install_mode_of_its_operator_group() {
        let targets = |names: &[&str]| json!({ "status": { "namespaces": names } });
        for (group, modes, lacking) in [
            (json!({}), &["AllNamespaces"][..], None),
            (json!({}), &["OwnNamespace"], Some("AllNamespaces")),
            (targets(&[""]), &["OwnNamespace"], Some("AllNamespaces")),
            (targets(&["ops"]), &["AllNamespaces"], Some("OwnNamespace")),
            (json!({ "spec": { "targetNamespaces": ["a"] } }), &[], Some("SingleNamespace")),
            (targets(&["a", "b"]), &["MultiNamespace"], None),
            (targets(&["a", "ops"]), &["MultiNamespace"], Some("OwnNamespace")),
            (targets(&["a", "ops"]), &["OwnNamespace"], Some("MultiNamespace")),
            (json!({ "spec": { "selector": { "matchLabels": { "a": "b" } } } }), &[], None),
        ] {
            let bundle = Bundle::new("kiln", "1.0.0").installable(modes);
            let said = messages(&Site::Namespace("ops".into()), &group, &bundle);
            let mode = said.split_once("install mode ").and_then(|it| it.1.split(',').next());
            assert_eq!(mode, lacking, "{group} {modes:?}");
        }
    }

    #[test]
    fn each_olm_has_its_own_rules_for_webhooks_and_funicular_has_neither() {
        let kiln = Bundle::new("kiln", "1.0.0");
        let (admitting, converting) = (kiln.clone().with_webhook(), kiln.converting());
        let set = |bundle: &Bundle, key: &str, value| {
            bundle.clone().with(|it| it.csv["spec"]["webhookdefinitions"][0][key] = value)
        };
        let rule = |group: &str, resource: &str| {
            set(&admitting, "rules", json!([{ "apiGroups": [group], "resources": [resource] }]))
        };
        let twin = |kind: &str| {
            let first = &admitting.csv["spec"]["webhookdefinitions"][0];
            let both = json!([first, { "type": kind, "generateName": first["generateName"] }]);
            admitting.clone().with(|it| it.csv["spec"]["webhookdefinitions"] = both)
        };
        let (admission, modes) =
            ("admissionregistration.k8s.io", ["OwnNamespace", "AllNamespaces"]);
        for (bundle, why, is_refused) in [
            (admitting.clone(), "", [false; 2]),
            (converting.clone(), "", [false; 2]),
            (converting.clone().installable(&modes), "must be AllNamespaces", [true; 2]),
            (set(&converting, "conversionCRDs", json!(["a.b"])), "does not own", [true; 2]),
            (set(&converting, "conversionCRDs", json!([])), "names no CRD", [true, false]),
            (rule("*", "pods"), "group *", [true; 2]),
            (rule("operators.coreos.com", "subscriptions"), "coreos", [true, false]),
            (rule("olm.operatorframework.io", "clusterextensions"), "group olm", [false, true]),
            (rule(admission, "*"), admission, [true; 2]),
            (rule(admission, "mutatingwebhookconfigurations"), admission, [false, true]),
            (rule(admission, "validatingadmissionpolicies"), "", [false; 2]),
            (twin("ValidatingAdmissionWebhook"), "name of another", [true; 2]),
            (twin("MutatingAdmissionWebhook"), "name of another", [true, false]),
        ] {
            let sites = [Site::Namespace("ops".into()), Site::Extension("kiln".into())];
            let said = sites.map(|it| messages(&it, &json!({}), &bundle));
            assert_eq!(said.each_ref().map(|it| !it.is_empty()), is_refused, "{why}: {said:?}");
            assert!(said.iter().all(|it| it.is_empty() || it.contains(why)), "{said:?}");
            assert_eq!(messages(&Site::Cluster, &json!({}), &bundle), "");
        }
    }
}
