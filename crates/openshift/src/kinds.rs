//! The kinds of object that are read, and the marks that we leave on some.

use funicular_cluster::Query;

const CONFIG: &str = "config.openshift.io/v1";
const MACHINE_CONFIG: &str = "machineconfiguration.openshift.io/v1";

pub const VERSION: Query = Query::new(CONFIG, "ClusterVersion", "clusterversions");
pub const OPERATOR: Query = Query::new(CONFIG, "ClusterOperator", "clusteroperators");
pub const INFRASTRUCTURE: Query = Query::new(CONFIG, "Infrastructure", "infrastructures");
pub const POOL: Query = Query::new(MACHINE_CONFIG, "MachineConfigPool", "machineconfigpools");
pub const RENDERED: Query = Query::new(MACHINE_CONFIG, "MachineConfig", "machineconfigs");
pub const ETCD: Query = Query::new("operator.openshift.io/v1", "Etcd", "etcds");
pub const HEALTH_CHECK: Query =
    Query::new("machine.openshift.io/v1beta1", "MachineHealthCheck", "machinehealthchecks");
pub const REQUEST_COUNT: Query =
    Query::new("apiserver.openshift.io/v1", "APIRequestCount", "apirequestcounts");
pub const ROUTE: Query = Query::new("route.openshift.io/v1", "Route", "routes");
pub const NODE: Query = Query::new("v1", "Node", "nodes");
pub const POD: Query = Query::new("v1", "Pod", "pods");
pub const CONFIG_MAP: Query = Query::new("v1", "ConfigMap", "configmaps");
pub const DEPLOYMENT: Query = Query::new("apps/v1", "Deployment", "deployments");
pub const BUDGET: Query = Query::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const CERTIFICATE_REQUEST: Query =
    Query::new("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests");

pub const MACHINE_CONFIG_NAMESPACE: &str = "openshift-machine-config-operator";
pub const MANAGED_NAMESPACE: &str = "openshift-config-managed";
pub const CONFIG_NAMESPACE: &str = "openshift-config";
pub const ETCD_NAMESPACE: &str = "openshift-etcd";

/// Written in the same request as a pause. Its value is the version of this record.
pub const PAUSED_MARK: &str = "funicular.dev/paused";
/// Written in the same request as `desiredUpdate`: the version of this record, and the image.
pub const REQUESTED_MARK: &str = "funicular.dev/requested";
/// A label of our pods. Its value is the version of this record.
pub const ERRAND_MARK: (&str, &str) = ("funicular.dev/errand", "v1");
pub const HEALTH_CHECK_PAUSE: &str = "cluster.x-k8s.io/paused";
