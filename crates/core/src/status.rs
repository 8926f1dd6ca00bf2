//! What runs where, in terms common to every platform.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Version;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// The oldest running API server.
    pub version: Option<Version>,
    /// Where an unfinished upgrade is heading.
    pub target: Option<Version>,
    pub pools: Vec<PoolStatus>,
    pub hosts: Vec<HostStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PoolStatus {
    pub name: String,
    pub updated: usize,
    pub total: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HostStatus {
    pub name: String,
    pub pool: String,
    /// What each running process says it is; null for one that should answer and does not.
    pub running: BTreeMap<String, Option<Version>>,
    /// Empty for a healthy, schedulable host.
    pub conditions: Vec<String>,
    /// Its rendered machine configuration, if it has one.
    pub config: Option<String>,
    /// What of that has been changed on the host.
    pub drift: Vec<String>,
}

impl Status {
    /// Derives versions and pools from the hosts. `heading_for` is an unfinished run's target.
    pub fn of(
        api_servers: &[Version],
        hosts: Vec<HostStatus>,
        heading_for: Option<Version>,
    ) -> Self {
        let newest = api_servers.iter().copied().max();
        let aim = heading_for.max(newest);
        let mut pools: Vec<PoolStatus> = Vec::new();
        for host in &hosts {
            let place = pools.iter().position(|pool| pool.name == host.pool).unwrap_or_else(|| {
                pools.push(PoolStatus { name: host.pool.clone(), updated: 0, total: 0 });
                pools.len() - 1
            });
            pools[place].total += 1;
            pools[place].updated += usize::from(host.is_at(aim));
        }
        // A host that says nothing is no sign of an upgrade.
        let is_behind =
            |host: &HostStatus| host.own_versions().flatten().any(|own| Some(own) != aim);
        let unfinished = heading_for.is_some() || hosts.iter().any(is_behind);
        let version = api_servers.iter().copied().min();
        Self { version, target: aim.filter(|_| unfinished), pools, hosts }
    }

    /// The same, counted against an unfinished rollback's `target`.
    pub fn going_back_to(self, target: Version) -> Self {
        Self { version: self.version, ..Self::of(&[], self.hosts, Some(target)) }
    }
}

impl HostStatus {
    /// etcd has versions of its own, and kube-proxy moves with the add-ons, not with its host.
    fn own_versions(&self) -> impl Iterator<Item = Option<Version>> {
        let own = self
            .running
            .iter()
            .filter(|(name, _)| !["etcd", "kube-proxy"].contains(&name.as_str()));
        own.map(|(_, version)| *version)
    }

    fn is_at(&self, version: Option<Version>) -> bool {
        !self.running.is_empty() && self.own_versions().all(|own| own == version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Version = Version::new(1, 33, 4);
    const NEW: Version = Version::new(1, 34, 3);

    fn worker(kubelet: Version) -> HostStatus {
        let running = [("kubelet".into(), Some(kubelet))].into();
        HostStatus { name: "w".into(), pool: "workers".into(), running, ..HostStatus::default() }
    }

    #[test]
    fn one_new_api_server_is_an_unfinished_upgrade() {
        let status = Status::of(&[OLD, NEW], vec![worker(OLD), worker(OLD)], None);
        assert_eq!((status.version, status.target), (Some(OLD), Some(NEW)));
        assert_eq!(status.pools, [PoolStatus { name: "workers".into(), updated: 0, total: 2 }]);
    }

    #[test]
    fn a_settled_cluster_has_no_target_until_a_run_names_one() {
        let unreachable = HostStatus { running: BTreeMap::new(), ..worker(OLD) };
        let settled = Status::of(&[OLD], vec![worker(OLD), unreachable], None);
        assert_eq!((settled.target, settled.pools[0].updated), (None, 1));
        let begun = Status::of(&[OLD], vec![worker(OLD)], Some(NEW));
        assert_eq!((begun.target, begun.pools[0].updated), (Some(NEW), 0));
    }
}
