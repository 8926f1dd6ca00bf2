//! Reading a cluster's objects, live or saved, into a snapshot.

pub mod alerts;
pub mod monitoring;
mod readiness;
mod rendered;
pub mod updates;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use funicular_cluster::{Login, Objects, Query, Source, is_unserved};
use funicular_core::{Failure, Result};
use jiff::Timestamp;
use serde_json::Value;

use crate::graph::{Graph, exposures_in};
use crate::kinds;
use crate::snapshot::{
    ClusterVersion, Conditions, Etcd, HealthCheck, Machine, Operator, Pool, Snapshot,
};
use funicular_core::fields::{annotation, items, name, some_word, version, word};

/// An API server that has just started refuses a kind until it has filled its cache of it.
const WARM_UP: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Enough to follow an update, and to say why it is stuck.
    Glance,
    /// Also what says whether one should start.
    Thorough,
}

/// By rendered config, whose content never changes: the static pods in it that lack an image.
pub type Inspected = RefCell<BTreeMap<String, Vec<String>>>;

pub(crate) struct Reader<'a> {
    source: Source<'a>,
    /// Why each list that was refused was.
    gaps: RefCell<BTreeSet<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, gaps: RefCell::default() }
    }

    /// A kind that the cluster does not have, as with an optional capability, has no objects.
    pub async fn list<T>(
        &self,
        query: Query<'_>,
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut pauses = WARM_UP.into_iter();
        loop {
            // By name, as an archive has its files in any order.
            let mut kept = BTreeMap::new();
            let visit = |object: Value| {
                let key = (word(&object["metadata"]["namespace"]), name(&object));
                kept.extend(keep(object).map(|kept| (key, kept)));
            };
            match (self.source.each(query, visit).await, pauses.next()) {
                (Err(failure), Some(pause)) if failure.message.ends_with("(re)initializing") => {
                    tokio::time::sleep(pause).await
                }
                (Err(failure), _) if !is_unserved(&failure) => return Err(failure),
                _ => return Ok(kept.into_values().collect()),
            }
        }
    }

    /// Like `list`, where a refusal leaves a gap and the rest still counts.
    async fn try_list<T>(
        &self,
        query: Query<'_>,
        keep: impl FnMut(Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.or_gap(self.list(query, keep).await)
    }

    /// Null if there is none.
    async fn one(&self, query: Query<'_>) -> Result<Value> {
        Ok(self.try_list(query, Some).await?.pop().unwrap_or_default())
    }

    fn or_gap<T: Default>(&self, result: Result<T>) -> Result<T> {
        match result {
            Err(refusal)
                if matches!(self.source, Source::Live(_))
                    && !refusal.transient
                    && !Login::has_lapsed(&refusal) =>
            {
                self.gaps.borrow_mut().insert(refusal.message);
                Ok(T::default())
            }
            result => result,
        }
    }

    pub async fn snapshot(
        self,
        now: Timestamp,
        depth: Depth,
        inspected: &Inspected,
    ) -> Result<Snapshot> {
        // First, so that whatever follows is at least as far along as it says.
        let cluster =
            self.list(kinds::VERSION.named("version"), Some).await?.pop().ok_or_else(|| {
                Failure::new("there is no ClusterVersion named `version`")
                    .remedy("Add `oc get clusterversion -o yaml`.")
            })?;
        let cluster = ClusterVersion::read(&cluster)?;
        let release = |it: Value| {
            Some((
                name(&it),
                version(annotation(
                    &it,
                    "machineconfiguration.openshift.io/release-image-version",
                ))?,
            ))
        };
        let (operators, pools, machines, rendered_for, health_checks, infrastructure) = tokio::try_join!(
            self.list(kinds::OPERATOR, |it| Some(Operator::read(&it))),
            self.list(kinds::POOL, Some),
            self.list(kinds::NODE, |it| Some(Machine::read(&it))),
            self.list(kinds::RENDERED.metadata(), release),
            self.try_list(kinds::HEALTH_CHECK, |it| HealthCheck::read(&it)),
            self.one(kinds::INFRASTRUCTURE.named("cluster")),
        )?;
        let lacking = [
            ("ClusterOperators", operators.len()),
            ("MachineConfigPools", pools.len()),
            ("Nodes", machines.len()),
        ];
        let lacking = lacking.into_iter().filter(|&(_, count)| count == 0);
        self.gaps.borrow_mut().extend(lacking.map(|(kind, _)| format!("no {kind} were found")));
        let is_alone = machines.len() == 1;
        let pools = Pool::fill(&pools, machines);

        let draining =
            pools.iter().flat_map(|pool| &pool.machines).filter(|it| it.has_drain_outstanding);
        let draining: Vec<_> = draining.map(|it| it.name.as_str()).collect();
        let chosen = (depth == Depth::Glance).then_some(draining.as_slice());
        let ((pods, budgets), imageless, image_lists, machine_config_image, etcd) = tokio::try_join!(
            async { self.or_gap(Objects::for_drains(self.source, chosen).await) },
            self.imageless(&pools, inspected),
            self.image_lists(),
            self.machine_config_image(),
            self.etcd(),
        )?;
        let mut graph = Graph::default();
        graph.add_offers(&cluster);
        let mut snapshot = Snapshot {
            now,
            name: some_word(&infrastructure["status"]["infrastructureName"])
                .unwrap_or_else(|| cluster.id.clone()),
            is_single_node: infrastructure["status"]["controlPlaneTopology"]
                .as_str()
                .map_or(is_alone, |it| it == "SingleReplica"),
            exposures: exposures_in(&cluster.offers),
            version: cluster,
            operators,
            pools,
            rendered_for: rendered_for.into_iter().collect(),
            imageless,
            image_lists,
            machine_config_image,
            health_checks,
            etcd,
            objects: Objects { pods, budgets, ..Objects::default() },
            open_gates: BTreeMap::new(),
            removed_apis: Vec::new(),
            pending_requests: Vec::new(),
            alerts: Vec::new(),
            unseen: Vec::new(),
            unheard: Vec::new(),
            graph,
            graph_fault: None,
            done: BTreeSet::new(),
        };
        if depth == Depth::Thorough {
            (snapshot.open_gates, snapshot.removed_apis, snapshot.pending_requests) = tokio::try_join!(
                self.open_gates(snapshot.version.completed().minor),
                self.try_list(kinds::REQUEST_COUNT, |it| readiness::removed_api(&it)),
                self.try_list(kinds::CERTIFICATE_REQUEST, |it| readiness::pending_request(&it)),
            )?;
        }
        snapshot.unseen = self.gaps.into_inner().into_iter().collect();
        Ok(snapshot)
    }

    async fn machine_config_image(&self) -> Result<Option<String>> {
        const NAME: &str = "machine-config-operator";
        let deployment =
            self.one(kinds::DEPLOYMENT.within(kinds::MACHINE_CONFIG_NAMESPACE).named(NAME)).await?;
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        Ok(containers.iter().find(|it| it["name"] == NAME).and_then(|it| some_word(&it["image"])))
    }

    async fn etcd(&self) -> Result<Etcd> {
        let status = self.one(kinds::ETCD.named("cluster")).await?["status"].take();
        let member = |it: &Value| {
            (word(&it["nodeName"]), it["currentRevision"] == status["latestAvailableRevision"])
        };
        let pod = |it: Value| {
            Some((
                word(&it["spec"]["nodeName"]),
                Conditions::within(&it["status"]).at("Ready", true).is_some(),
            ))
        };
        let pods = Query { labels: &[("app", "etcd")], ..kinds::POD.within(kinds::ETCD_NAMESPACE) };
        Ok(Etcd {
            conditions: Conditions::within(&status),
            members: items(&status["nodeStatuses"]).iter().map(member).collect(),
            pods: self.try_list(pods, pod).await?.into_iter().collect(),
            faults: Vec::new(),
        })
    }
}
