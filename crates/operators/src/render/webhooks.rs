//! Admission and conversion webhooks, their Services, and the certificates that they serve with.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use funicular_catalog::Contents;
use funicular_core::fields::{items, name, some_word, word};
use funicular_core::text;
use serde_json::{Value, json};

use super::Placement;

/// Where operators look for them: a volume, its path, and the names of the certificate and the key.
const MOUNTS: [[&str; 4]; 2] = [
    ["webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls.crt", "tls.key"],
    ["apiservice-cert", "/apiserver.local.config/certificates", "apiserver.crt", "apiserver.key"],
];
const COPIED: [&str; 8] = [
    "rules",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "sideEffects",
    "timeoutSeconds",
    "admissionReviewVersions",
    "reinvocationPolicy",
];

/// PEM text. It has no `Debug`, so that it cannot be printed by accident.
#[derive(Default)]
pub struct Certificate {
    pub authority: String,
    pub leaf: String,
    pub key: String,
}

impl Certificate {
    pub fn secret_name(deployment: &str) -> String {
        format!("{}-cert", service_name(deployment))
    }
}

pub fn service_name(deployment: &str) -> String {
    let stem: String = deployment.replace('.', "-").chars().take(55).collect();
    format!("{stem}-service")
}

pub fn serving_deployments(contents: &Contents) -> BTreeSet<String> {
    contents.webhooks().iter().map(|it| word(&it["deploymentName"])).collect()
}

fn port(webhook: &Value) -> u64 {
    webhook["containerPort"].as_u64().filter(|&it| it > 0).unwrap_or(443)
}

fn client_config(webhook: &Value, namespace: &str) -> Value {
    let (name, path) =
        (service_name(&word(&webhook["deploymentName"])), some_word(&webhook["webhookPath"]));
    json!({ "service": { "namespace": namespace, "name": name, "path": path.unwrap_or_else(|| "/".into()), "port": port(webhook) } })
}

/// Points the CRDs at their conversion webhooks.
pub fn convert(contents: &Contents, namespace: &str, crds: &mut [Value]) -> Result<(), String> {
    for webhook in contents.webhooks().iter().filter(|it| it["type"] == "ConversionWebhook") {
        for wanted in items(&webhook["conversionCRDs"]) {
            let crd = crds
                .iter_mut()
                .find(|it| it["metadata"]["name"] == *wanted && it["spec"].is_object());
            let crd = crd.ok_or_else(|| format!("it converts {wanted}, and has no such CRD"))?;
            let settings = json!({ "clientConfig": client_config(webhook, namespace), "conversionReviewVersions": webhook["admissionReviewVersions"] });
            crd["spec"]["conversion"] = json!({ "strategy": "Webhook", "webhook": settings });
        }
    }
    Ok(())
}

pub fn objects(contents: &Contents, placement: &Placement) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    for deployment in serving_deployments(contents) {
        let described = contents.deployments().iter().find(|it| it["name"] == deployment);
        let described = described.ok_or_else(|| {
            format!("a webhook names the Deployment {deployment:?}, which it lacks")
        })?;
        let own = contents.webhooks().iter().filter(|it| it["deploymentName"] == deployment);
        let ports: BTreeMap<_, _> = own
            .map(|it| (port(it), it.get("targetPort").cloned().unwrap_or_else(|| port(it).into())))
            .collect();
        let ports: Vec<_> = ports.iter().map(|(port, target)| json!({ "name": port.to_string(), "port": port, "targetPort": target })).collect();
        objects.push(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": placement.namespace, "name": service_name(&deployment) },
            "spec": { "ports": ports, "selector": described["spec"]["selector"]["matchLabels"] },
        }));
    }
    for webhook in contents.webhooks() {
        let kind = match webhook["type"].as_str() {
            Some("ValidatingAdmissionWebhook") => "ValidatingWebhookConfiguration",
            Some("MutatingAdmissionWebhook") => "MutatingWebhookConfiguration",
            _ => continue,
        };
        let name = word(&webhook["generateName"]).trim_end_matches('-').to_owned();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            return Err(format!("a webhook has the name {name:?}"));
        } else if items(&webhook["rules"]).iter().any(could_lock_out) {
            return Err(format!(
                "its webhook {name} would intercept all API groups or webhooks' own, which OLM forbids too"
            ));
        }
        let mut entry =
            json!({ "name": name, "clientConfig": client_config(webhook, &placement.namespace) });
        for key in COPIED.into_iter().filter(|&key| {
            !webhook[key].is_null() && (key != "reinvocationPolicy" || kind.starts_with('M'))
        }) {
            entry[key] = webhook[key].clone();
        }
        if !placement.watched.is_empty() {
            entry["namespaceSelector"] = json!({ "matchExpressions": [{ "key": "kubernetes.io/metadata.name", "operator": "In", "values": placement.watched }] });
        }
        objects.push(json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": name }, "webhooks": [entry] }));
    }
    Ok(objects)
}

fn could_lock_out(rule: &Value) -> bool {
    items(&rule["apiGroups"]).iter().any(|it| it == "*" || it == "admissionregistration.k8s.io")
}

/// Mounts a certificate in the Deployment that serves webhooks, and has their callers trust it.
pub fn secure(
    objects: &mut Vec<Value>,
    namespace: &str,
    deployment: &str,
    certificate: &Certificate,
) {
    let (service, secret) = (service_name(deployment), Certificate::secret_name(deployment));
    let encode = |text: &str| BASE64_STANDARD.encode(text);
    for object in objects.iter_mut() {
        if object["kind"] == "Deployment" && name(object) == deployment {
            let template = &mut object["spec"]["template"];
            // A new certificate then brings new pods.
            template["metadata"]["annotations"]["funicular.dev/certificate"] =
                text::sha256(certificate.leaf.as_bytes()).into();
            mount(&mut template["spec"], &secret);
        }
        for path in ["/spec/conversion/webhook/clientConfig", "/webhooks/0/clientConfig"] {
            if let Some(config) =
                object.pointer_mut(path).filter(|it| it["service"]["name"] == service)
            {
                config["caBundle"] = encode(&certificate.authority).into();
            }
        }
    }
    let data = json!({ "ca.crt": encode(&certificate.authority), "tls.crt": encode(&certificate.leaf), "tls.key": encode(&certificate.key) });
    let metadata = json!({ "namespace": namespace, "name": secret });
    objects.insert(0, json!({ "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "data": data }));
}

/// Replaces whatever the bundle mounts at those paths.
fn mount(pod: &mut Value, secret: &str) {
    let mounts = items(&pod["containers"]).iter().flat_map(|it| items(&it["volumeMounts"]));
    let replaced = mounts
        .filter(|it| MOUNTS.iter().any(|ours| it["mountPath"] == ours[1]))
        .map(|it| word(&it["name"]));
    let replaced: BTreeSet<_> = replaced.chain(MOUNTS.map(|it| it[0].to_owned())).collect();
    let with = |given: &Value, ours: [Value; 2]| {
        items(given)
            .iter()
            .filter(|it| !replaced.contains(&word(&it["name"])))
            .cloned()
            .chain(ours)
            .collect()
    };
    let volume = |[name, _, certificate, key]: [&str; 4]| json!({ "name": name, "secret": { "secretName": secret, "items": [{ "key": "tls.crt", "path": certificate }, { "key": "tls.key", "path": key }] } });
    pod["volumes"] = with(&pod["volumes"], MOUNTS.map(volume));
    for container in
        pod["containers"].as_array_mut().into_iter().flatten().filter(|it| it.is_object())
    {
        container["volumeMounts"] = with(
            &container["volumeMounts"],
            MOUNTS.map(|[name, path, ..]| json!({ "name": name, "mountPath": path })),
        );
    }
}
