//! The kinds of object that are read or written, and the marks that we leave on some.

use std::fmt;

use funicular_cluster::Query;
use funicular_core::fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const OLM: &str = "operators.coreos.com/v1alpha1";
const OLM_V1: &str = "olm.operatorframework.io/v1";

pub const CSV: Query = Query::new(OLM, "ClusterServiceVersion", "clusterserviceversions");
pub const SUBSCRIPTION: Query = Query::new(OLM, "Subscription", "subscriptions");
pub const INSTALL_PLAN: Query = Query::new(OLM, "InstallPlan", "installplans");
pub const CATALOG_SOURCE: Query = Query::new(OLM, "CatalogSource", "catalogsources");
pub const GROUP: Query = Query::new("operators.coreos.com/v1", "OperatorGroup", "operatorgroups");
pub const EXTENSION: Query = Query::new(OLM_V1, "ClusterExtension", "clusterextensions");
pub const CLUSTER_CATALOG: Query = Query::new(OLM_V1, "ClusterCatalog", "clustercatalogs");
pub const CRD: Query =
    Query::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const CLUSTER_VERSION: Query =
    Query::new("config.openshift.io/v1", "ClusterVersion", "clusterversions");
pub const DEPLOYMENT: Query = Query::new("apps/v1", "Deployment", "deployments");
pub const JOB: Query = Query::new("batch/v1", "Job", "jobs");
pub const ENDPOINTS: Query = Query::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const CONFIG_MAP: Query = Query::new("v1", "ConfigMap", "configmaps");
pub const SECRET: Query = Query::new("v1", "Secret", "secrets");
pub const NAMESPACE: Query = Query::new("v1", "Namespace", "namespaces");

/// A label of each object that we installed. Its value is the package.
pub const OWNER: &str = "funicular.dev/operator";
/// Written in the same request as a hold. Its value is a [`crate::state::Mark`].
pub const HELD: &str = "funicular.dev/held";

/// Whether the kind has a namespace.
const IN: bool = true;
const OUTSIDE: bool = false;

/// What may be installed, in the order in which to apply it.
const INSTALLED: [(&str, &str, bool); 23] = [
    ("CustomResourceDefinition", "customresourcedefinitions", OUTSIDE),
    ("PriorityClass", "priorityclasses", OUTSIDE),
    ("ServiceAccount", "serviceaccounts", IN),
    ("ClusterRole", "clusterroles", OUTSIDE),
    ("ClusterRoleBinding", "clusterrolebindings", OUTSIDE),
    ("Role", "roles", IN),
    ("RoleBinding", "rolebindings", IN),
    ("Secret", "secrets", IN),
    ("ConfigMap", "configmaps", IN),
    ("NetworkPolicy", "networkpolicies", IN),
    ("Service", "services", IN),
    ("PodDisruptionBudget", "poddisruptionbudgets", IN),
    ("Deployment", "deployments", IN),
    ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", OUTSIDE),
    ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations", OUTSIDE),
    ("PrometheusRule", "prometheusrules", IN),
    ("ServiceMonitor", "servicemonitors", IN),
    ("PodMonitor", "podmonitors", IN),
    ("VerticalPodAutoscaler", "verticalpodautoscalers", IN),
    ("ConsoleYAMLSample", "consoleyamlsamples", OUTSIDE),
    ("ConsoleQuickStart", "consolequickstarts", OUTSIDE),
    ("ConsoleCLIDownload", "consoleclidownloads", OUTSIDE),
    ("ConsoleLink", "consolelinks", OUTSIDE),
];
/// From here on they belong to add-ons that a cluster may lack, and an operator works without them.
const FIRST_OPTIONAL: usize = 15;

/// An object of a kind that may be installed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
    pub api_version: String,
}

/// Its place in the order of applying, if it may be installed.
pub fn rank(kind: &str) -> Option<usize> {
    INSTALLED.iter().position(|it| it.0 == kind)
}

pub fn has_namespace(kind: &str) -> bool {
    rank(kind).is_some_and(|rank| INSTALLED[rank].2)
}

impl Reference {
    pub fn to(object: &Value) -> Self {
        let (kind, api_version) =
            (fields::word(&object["kind"]), fields::word(&object["apiVersion"]));
        Self { kind, api_version, namespace: fields::namespace(object), name: fields::name(object) }
    }

    pub fn query(&self) -> Query<'_> {
        let plural = rank(&self.kind).map_or("", |rank| INSTALLED[rank].1);
        let query = Query::new(&self.api_version, &self.kind, plural);
        if self.namespace.is_empty() { query } else { query.within(&self.namespace) }
    }

    /// The same object, at whatever version of its API.
    pub fn is(&self, other: &Self) -> bool {
        (&self.kind, &self.namespace, &self.name) == (&other.kind, &other.namespace, &other.name)
    }

    pub fn is_optional(&self) -> bool {
        rank(&self.kind) >= Some(FIRST_OPTIONAL)
    }

    pub fn is_webhook(&self) -> bool {
        self.kind.ends_with("WebhookConfiguration")
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
