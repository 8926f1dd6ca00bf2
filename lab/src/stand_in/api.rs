//! As much of Kubernetes's API as funicular and `kubectl get` use.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::Cluster;
use super::server::Request;

pub struct Kind {
    api_version: &'static str,
    name: &'static str,
    pub plural: &'static str,
    is_namespaced: bool,
}

const fn global(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, is_namespaced: false }
}

const fn namespaced(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, is_namespaced: true }
}

pub const LEASES: &str = "leases";
pub const KINDS: &[Kind] = &[
    global("v1", "Namespace", "namespaces"),
    global("v1", "Node", "nodes"),
    namespaced("v1", "Pod", "pods"),
    namespaced("v1", "ConfigMap", "configmaps"),
    namespaced("apps/v1", "Deployment", "deployments"),
    namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    namespaced("coordination.k8s.io/v1", "Lease", LEASES),
    global("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests"),
    global("config.openshift.io/v1", "ClusterVersion", "clusterversions"),
    global("config.openshift.io/v1", "ClusterOperator", "clusteroperators"),
    global("config.openshift.io/v1", "Infrastructure", "infrastructures"),
    global("machineconfiguration.openshift.io/v1", "MachineConfigPool", "machineconfigpools"),
    global("machineconfiguration.openshift.io/v1", "MachineConfig", "machineconfigs"),
    global("operator.openshift.io/v1", "Etcd", "etcds"),
    global("apiserver.openshift.io/v1", "APIRequestCount", "apirequestcounts"),
    namespaced("machine.openshift.io/v1beta1", "MachineHealthCheck", "machinehealthchecks"),
    namespaced("route.openshift.io/v1", "Route", "routes"),
];

/// A status code and a body.
pub type Answer = (u16, Value);

fn refusal(code: u16, reason: &str, message: &str) -> Answer {
    let status = json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message });
    (code, status)
}

pub fn unknown() -> Answer {
    refusal(404, "NotFound", "the server could not find the requested resource")
}

/// `path` is what follows the cluster's name.
pub fn answer(
    cluster: &mut Cluster,
    request: &Request,
    path: &[&str],
    address: SocketAddr,
) -> Answer {
    let (api_version, rest) = match path {
        ["version"] => {
            let blanks = [
                "major",
                "minor",
                "gitCommit",
                "gitTreeState",
                "buildDate",
                "goVersion",
                "compiler",
                "platform",
            ];
            let fields = blanks
                .map(|key| (key, ""))
                .into_iter()
                .chain([("gitVersion", cluster.kubernetes())]);
            return (200, fields.collect());
        }
        ["api"] => return (200, json!({ "kind": "APIVersions", "versions": ["v1"] })),
        ["apis"] => return (200, groups()),
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return unknown(),
    };
    let mut kinds = KINDS.iter().filter(|it| it.api_version == api_version);
    let (namespace, plural, name) = match rest {
        [] => return resources(&api_version, kinds),
        ["namespaces", namespace, plural, name @ ..] => (Some(*namespace), plural, name.first()),
        [plural, name @ ..] => (None, plural, name.first()),
    };
    let Some(kind) = kinds.find(|it| it.plural == *plural) else { return unknown() };
    if request.method == "GET" && kind.plural == "clusterversions" {
        cluster.advance();
    }
    let mut all = objects(cluster, kind, address);
    all.retain(|it| namespace.is_none_or(|namespace| it["metadata"]["namespace"] == namespace));
    let Some(&name) = name else {
        if request.method == "POST" {
            return create(cluster, kind, namespace, request.body.clone());
        }
        all.retain(|it| is_selected(it, &request.query));
        return (
            200,
            json!({ "apiVersion": api_version, "kind": format!("{}List", kind.name), "metadata": {}, "items": all }),
        );
    };
    match all.into_iter().find(|it| it["metadata"]["name"] == name) {
        None => refusal(404, "NotFound", &format!("{plural} \"{name}\" not found")),
        Some(object) if request.method == "GET" => (200, object),
        Some(object) if request.method == "DELETE" => {
            cluster.written.remove(&(kind.plural, name.to_owned()));
            (200, object)
        }
        Some(object) => change(cluster, (kind.plural, name.to_owned()), object, &request.body),
    }
}

fn groups() -> Value {
    let mut all: Vec<_> = KINDS.iter().filter_map(|it| it.api_version.split_once('/')).collect();
    all.dedup();
    let group = |(name, version): (&str, &str)| {
        let version = json!({ "groupVersion": format!("{name}/{version}"), "version": version });
        json!({ "name": name, "versions": [version], "preferredVersion": version })
    };
    json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": all.into_iter().map(group).collect::<Value>() })
}

fn resources<'a>(api_version: &str, kinds: impl Iterator<Item = &'a Kind>) -> Answer {
    let resource = |it: &Kind| json!({ "name": it.plural, "singularName": "", "kind": it.name, "namespaced": it.is_namespaced, "verbs": ["get", "list"] });
    let resources: Vec<_> = kinds.map(resource).collect();
    if resources.is_empty() {
        return unknown();
    }
    (
        200,
        json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources }),
    )
}

fn objects(cluster: &Cluster, kind: &Kind, address: SocketAddr) -> Vec<Value> {
    let mut all = cluster.objects(kind.plural, address);
    for ((_, name), written) in
        cluster.written.iter().filter(|((plural, _), _)| *plural == kind.plural)
    {
        match all.iter_mut().find(|it| it["metadata"]["name"] == **name) {
            Some(object) => merge(object, written),
            None => all.push(written.clone()),
        }
    }
    for object in &mut all {
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        if object["metadata"]["resourceVersion"].is_null() {
            object["metadata"]["resourceVersion"] = "0".into();
        }
    }
    all
}

fn is_selected(object: &Value, query: &str) -> bool {
    let query = query.replace("%3D", "=").replace("%2F", "/").replace("%2C", ",");
    query.split('&').filter_map(|it| it.split_once('=')).all(|(parameter, terms)| {
        terms.split(',').all(|term| {
            let (key, value) = term.split_once('=').unzip();
            let found = match parameter {
                "labelSelector" => &object["metadata"]["labels"][key.unwrap_or(term)],
                "fieldSelector" => key.unwrap_or(term).split('.').fold(object, |it, key| &it[key]),
                _ => return true,
            };
            value.map_or(!found.is_null(), |value| found == value)
        })
    })
}

fn create(
    cluster: &mut Cluster,
    kind: &Kind,
    namespace: Option<&str>,
    mut object: Value,
) -> Answer {
    let key = (kind.plural, object["metadata"]["name"].as_str().unwrap_or_default().to_owned());
    if cluster.written.contains_key(&key) {
        return refusal(409, "AlreadyExists", "it already exists");
    }
    object["metadata"]["namespace"] = namespace.into();
    if let Some(program) = object["spec"]["containers"][0]["args"][0].as_str() {
        cluster.errands.push(program.to_owned());
        object["status"] = json!({ "phase": "Succeeded" });
    }
    cluster.written.insert(key, object.clone());
    (201, object)
}

/// A replacement passes for a merge patch, as nothing that is replaced ever loses a field.
fn change(
    cluster: &mut Cluster,
    key: (&'static str, String),
    mut object: Value,
    patch: &Value,
) -> Answer {
    let expected = &patch["metadata"]["resourceVersion"];
    if !expected.is_null() && *expected != object["metadata"]["resourceVersion"] {
        return refusal(
            409,
            "Conflict",
            "Operation cannot be fulfilled: the object has been modified",
        );
    }
    cluster.updates_asked += usize::from(patch["spec"]["desiredUpdate"].is_object());
    let written = cluster.written.entry(key).or_default();
    merge(written, patch);
    written["metadata"]["resourceVersion"] = cluster.requests.to_string().into();
    merge(&mut object, written);
    (200, object)
}

/// RFC 7386.
fn merge(object: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return object.clone_from(patch) };
    if !object.is_object() {
        *object = json!({});
    }
    for (key, value) in fields {
        match object.as_object_mut().filter(|_| value.is_null()) {
            Some(object) => drop(object.remove(key)),
            None => merge(&mut object[key], value),
        }
    }
}
