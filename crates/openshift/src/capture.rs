//! A cluster as it was saved: a must-gather, an `oc adm inspect` tree, an Insights archive, or
//! loose files. Names say which files are needed, and no other is read.

use std::collections::BTreeSet;
use std::path::Path;

use funicular_cluster::{Documents, Query, Source};
use funicular_core::{Failure, Result, text};
use funicular_files::{Visitor, visit_tree};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kinds;
use crate::observe::{Depth, Inspected, Reader, alerts};
use crate::snapshot::{Alert, Snapshot};
use funicular_core::fields::{items, prose, word};

const LARGEST_FILE: usize = 64 << 20;
/// A must-gather has its image's folder, and often one more, above the tree.
const DEEPEST_ROOT: usize = 3;

const CLUSTER_WIDE: [Query; 9] = [
    kinds::VERSION,
    kinds::OPERATOR,
    kinds::INFRASTRUCTURE,
    kinds::POOL,
    kinds::RENDERED,
    kinds::ETCD,
    kinds::NODE,
    kinds::REQUEST_COUNT,
    kinds::CERTIFICATE_REQUEST,
];
const OLM: &str = "operators.coreos.com/v1alpha1";
const NAMESPACED: [Query; 12] = [
    Query::new(OLM, "Subscription", "subscriptions"),
    Query::new(OLM, "ClusterServiceVersion", "clusterserviceversions"),
    Query::new(OLM, "InstallPlan", "installplans"),
    Query::new(OLM, "CatalogSource", "catalogsources"),
    Query::new("operators.coreos.com/v1", "OperatorGroup", "operatorgroups"),
    kinds::BUDGET,
    kinds::HEALTH_CHECK,
    kinds::CONFIG_MAP.within(kinds::MACHINE_CONFIG_NAMESPACE),
    kinds::CONFIG_MAP.within(kinds::MANAGED_NAMESPACE),
    kinds::CONFIG_MAP.within(kinds::CONFIG_NAMESPACE),
    kinds::DEPLOYMENT.within(kinds::MACHINE_CONFIG_NAMESPACE),
    kinds::POD.within(kinds::ETCD_NAMESPACE),
];

#[derive(Default)]
pub struct Capture {
    pub documents: Documents,
    alerts: Option<Vec<Alert>>,
    etcd_faults: Vec<String>,
    taken: Option<Timestamp>,
}

pub enum Role {
    Objects(Query<'static>),
    Alerts,
    EtcdReport,
    Timestamp,
}

impl Capture {
    /// Whether a folder has the layout of a must-gather, of `oc adm inspect` or of Insights.
    pub fn has_layout(folder: &Path) -> bool {
        fn within(folder: &Path, depth: usize) -> bool {
            let signs = [
                "cluster-scoped-resources/config.openshift.io",
                "config/clusteroperator",
                "config/version.json",
            ];
            let mut inner = std::fs::read_dir(folder).into_iter().flatten().flatten();
            signs.iter().any(|sign| folder.join(sign).exists())
                || (depth > 0
                    && inner.any(|it| {
                        it.file_type().is_ok_and(|it| it.is_dir()) && within(&it.path(), depth - 1)
                    }))
        }
        within(folder, DEEPEST_ROOT)
    }

    /// Of a folder with such a layout, or an archive of one.
    pub fn read(path: &Path) -> Result<Self> {
        let mut capture = Self::default();
        visit_tree(path, LARGEST_FILE, &mut capture).map(|()| capture)
    }

    /// Adds a file of objects, or of alerts.
    pub fn add_loose(&mut self, file: &str, content: &str) -> Result<()> {
        match content.contains("\"alertname\"").then(|| alerts::firing(content)).flatten() {
            Some(alerts) if !alerts.is_empty() || content.trim_start().starts_with('{') => {
                self.alerts.get_or_insert_default().extend(alerts);
                Ok(())
            }
            _ => self.documents.add(file, content),
        }
    }

    pub fn is_openshift(&self) -> bool {
        self.documents
            .of_kind(&kinds::VERSION)
            .chain(self.documents.of_kind(&kinds::OPERATOR))
            .any(|it| it.get("status").is_some())
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let ids: BTreeSet<_> = self
            .documents
            .of_kind(&kinds::VERSION)
            .map(|it| word(&it["spec"]["clusterID"]))
            .collect();
        if ids.len() > 1 {
            return Err(Failure::new(format!("these files are of {} clusters", ids.len()))
                .remedy("Name the files of one."));
        }
        let reader = Reader::new(Source::Files(&self.documents));
        let mut snapshot =
            reader.snapshot(Timestamp::UNIX_EPOCH, Depth::Thorough, &Inspected::default()).await?;
        // Where nothing says when it was taken, the last thing that happened is the best guess.
        let conditions = snapshot
            .operators
            .iter()
            .map(|it| &it.conditions)
            .chain([&snapshot.version.conditions]);
        let times = conditions.flat_map(|it| it.all().filter_map(|it| it.since));
        snapshot.now = times.chain(self.taken).max().unwrap_or(snapshot.now);
        snapshot.etcd.faults.clone_from(&self.etcd_faults);
        snapshot
            .unheard
            .extend(self.alerts.is_none().then(|| "alerts: none were saved".to_owned()));
        snapshot.alerts = self.alerts.clone().unwrap_or_default();
        if snapshot.objects.budgets.iter().all(|it| it.name.starts_with("openshift-"))
            && !snapshot.is_single_node
        {
            snapshot
                .unheard
                .push("disruption budgets: none of your own namespaces were saved".into());
        }
        Ok(snapshot)
    }

    fn add_objects(&mut self, name: &str, kind: &Query, content: &str) -> Result<()> {
        // These make up most of a must-gather's objects, and few are of an API that is to go.
        if kind.kind == kinds::REQUEST_COUNT.kind && !content.contains("removedInRelease") {
            return Ok(());
        }
        let mut added = Documents::default();
        added.add_of(Some(kind), name, content).map_err(|failure| {
            failure.remedy("Gather it again, or delete that file from a copy.")
        })?;
        self.documents.absorb(added, |object| {
            if let Some(fields) = object.get("ObjectMeta") {
                // Insights writes a certificate request in a form of its own.
                let (user, conditions) = (&object["Spec"]["Username"], &object["Status"]["Conditions"]);
                *object = json!({ "metadata": fields, "spec": { "username": user }, "status": { "conditions": conditions } });
            }
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
            }
            if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut) {
                status.remove("images");
            }
            // Every namespace can have a copy of every CSV.
            if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| kind.api_version == OLM) {
                spec.retain(|key, _| !["icon", "description"].contains(&key.as_str()));
            }
        });
        Ok(())
    }
}

impl Visitor for Capture {
    type Role = Role;

    fn role(&self, name: &str) -> Option<Role> {
        let parts: Vec<_> = name.split('/').filter(|part| !["", "."].contains(part)).collect();
        // An archive made on a Mac has a `._name` beside each file.
        if parts.last()?.starts_with('.') {
            return None;
        }
        (0..parts.len().min(DEEPEST_ROOT + 1)).find_map(|root| role_within(&parts[root..]))
    }

    fn take(&mut self, name: &str, role: Role, content: &str) -> Result<()> {
        match role {
            Role::Objects(kind) => self.add_objects(name, &kind, content)?,
            Role::Alerts => self.alerts = self.alerts.take().or_else(|| alerts::firing(content)),
            Role::EtcdReport => self
                .etcd_faults
                .extend(etcd_faults(&serde_json::from_str(content).unwrap_or_default())),
            Role::Timestamp => {
                self.taken = content.lines().filter_map(go_time).chain(self.taken).max()
            }
        }
        Ok(())
    }
}

fn role_within(path: &[&str]) -> Option<Role> {
    let is_in = |query: &Query, group: &str, rest: &[&str]| {
        let is_plural = match rest {
            [list] => list.strip_suffix(".yaml") == Some(query.plural),
            [plural, file] => {
                *plural == query.plural
                    && Path::new(file).extension().is_some_and(|it| it == "yaml")
            }
            _ => false,
        };
        is_plural && query.api_version.split_once('/').map_or("core", |(group, _)| group) == group
    };
    let kind = match path {
        ["timestamp"] => return Some(Role::Timestamp),
        ["monitoring" | "config", "alerts.json"] | ["monitoring", "prometheus", "rules.json"] => {
            return Some(Role::Alerts);
        }
        ["etcd_info", "endpoint_health.json" | "alarm_list.json"] => return Some(Role::EtcdReport),
        ["cluster-scoped-resources", group, rest @ ..] => {
            CLUSTER_WIDE.into_iter().find(|it| is_in(it, group, rest))?
        }
        ["namespaces", namespace, group, rest @ ..] => NAMESPACED.into_iter().find(|it| {
            it.namespace.is_none_or(|own| own == *namespace) && is_in(it, group, rest)
        })?,
        ["config", "version" | "version.json"] => kinds::VERSION,
        ["config", "infrastructure" | "infrastructure.json"] => kinds::INFRASTRUCTURE,
        ["config", "clusteroperator", "operator.openshift.io", "etcd", _] => kinds::ETCD,
        ["config", "clusteroperator", _] => kinds::OPERATOR,
        ["config", "node", _] => kinds::NODE,
        ["config", "machineconfigpools", _] => kinds::POOL,
        ["config", "machineconfigs", _] => kinds::RENDERED,
        ["config", "certificatesigningrequests", _] => kinds::CERTIFICATE_REQUEST,
        ["config", "machinehealthchecks", _, _] => kinds::HEALTH_CHECK,
        ["config", "pdbs", .., _] => kinds::BUDGET,
        _ => return None,
    };
    Some(Role::Objects(kind))
}

/// From `etcdctl endpoint health` or `etcdctl alarm list`.
fn etcd_faults(report: &Value) -> Vec<String> {
    // Up to 4.9 a member also lists a `unixs://` address, which etcdctl can never reach.
    let is_real = |it: &Value| !word(&it["endpoint"]).starts_with("unix");
    let unhealthy = items(report).iter().filter(|it| it["health"] == false && is_real(it));
    let unhealthy = unhealthy.map(|it| {
        format!(
            "{} is unhealthy: {}",
            prose(&it["endpoint"]),
            text::shorten(&prose(&it["error"]), 200)
        )
    });
    let alarm = |it: &Value| match it["alarm"].as_u64() {
        Some(1) => "a member has the alarm NOSPACE".to_owned(),
        _ => "a member has the alarm CORRUPT".to_owned(),
    };
    unhealthy.chain(items(&report["alarms"]).iter().map(alarm)).collect()
}

/// As in `2024-10-24 14:43:32.75 +0000 UTC m=+0.34`.
fn go_time(line: &str) -> Option<Timestamp> {
    let mut words = line.split(' ');
    format!("{}T{}{}", words.next()?, words.next()?, words.next()?).parse().ok()
}
