//! A snapshot, as `status` shows it.

use std::collections::BTreeMap;

use funicular_cluster::Node;
use funicular_core::{HostStatus, Pool, Pools, Status, Version, text};

use crate::snapshot::{Host, Snapshot};

impl Snapshot {
    /// `heading_for` is the target of an unfinished run, if there is one.
    pub fn status(&self, heading_for: Option<Version>, pools: &Pools) -> Status {
        let mut nodes = self.nodes();
        let mut hosts: Vec<_> = self
            .hosts
            .iter()
            .map(|host| self.host_status(host, nodes.remove(host.node.as_str()), pools))
            .collect();
        for (name, failure) in &self.unreachable {
            let node = nodes.remove(name.as_str());
            let pool = node.map_or_else(|| Pool::REST.to_owned(), |node| node.status(pools).pool);
            hosts.push(HostStatus {
                name: text::scrub(name),
                pool,
                conditions: vec![failure.message.clone()],
                ..HostStatus::default()
            });
        }
        hosts.extend(nodes.into_values().map(|node| {
            let mut status = node.status(pools);
            status.conditions.push("not matched to a host in the inventory".into());
            status
        }));
        Status::of(&self.api_server_versions().collect::<Vec<_>>(), hosts, heading_for)
    }

    fn host_status(&self, host: &Host, node: Option<&Node>, pools: &Pools) -> HostStatus {
        let mut running = BTreeMap::from([("kubelet".to_owned(), host.kubelet.running)]);
        running.extend(host.kube_proxy.map(|version| ("kube-proxy".to_owned(), Some(version))));
        let mut conditions = node.map_or_else(
            || vec!["not a node of this cluster".into()],
            |node| node.status(pools).conditions,
        );
        for (component, version) in host.control_plane.iter().flat_map(|plane| &plane.running) {
            running.insert(component.to_string(), version.as_ref().ok().copied());
        }
        if let Some(report) = self.etcd.report(&host.name) {
            running.insert("etcd".to_owned(), Some(report.version));
        }
        if host.step_is_running {
            conditions.push("a step is under way".into());
        } else if host.installed("kubelet") != host.kubelet.running {
            conditions.extend(
                host.installed("kubelet")
                    .map(|version| format!("kubelet {version} is installed but not running")),
            );
        }
        conditions.extend(
            self.etcd
                .report(&host.name)
                .into_iter()
                .flat_map(|report| &report.troubles)
                .map(|trouble| text::scrub(trouble)),
        );
        let drift: Vec<_> = host.setup.drift().iter().map(|it| text::scrub(it)).collect();
        conditions.extend((!drift.is_empty()).then(|| format!("drift: {}", text::list(&drift))));
        HostStatus {
            config: host.setup.current.as_ref().map(|it| text::scrub(&it.name)),
            drift,
            name: text::scrub(&host.name),
            pool: host.pool_name(pools).to_owned(),
            running,
            conditions,
        }
    }
}
