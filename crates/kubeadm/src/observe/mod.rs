//! Reading a cluster, and staging a goal on it. Only funicular's own folder on a host is written to.

mod binaries;
mod condition;
mod corefile;
pub mod facts;
mod machines;
mod render;
mod target;
mod trials;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use funicular_cluster::system::{Settings, api_server_addresses, service_address};
use funicular_cluster::workload::Workload;
use funicular_cluster::{Api, Examination, Objects, Source};
use funicular_core::{Failure, Goal, Result, Version, Wanted};
use funicular_etcd::Survey;
use futures::future::{OptionFuture, join_all};
use tokio::{join, try_join};

pub use machines::{MACHINE_FORMAT, machines};
pub use target::target;

use crate::config::{self, ClusterConfig};
use crate::links::{Links, PlaneLink};
use crate::manifest::{Component, parse_yaml};
use crate::scripts::MANIFESTS;
use crate::snapshot::{Addon, Host, Snapshot};
use crate::work::route;
use crate::{HOSTS_AT_ONCE, Kubeadm, Member, each};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// A host that cannot be reached is recorded, and is no error.
    Glance,
    BetweenStages,
    /// With all that predicts how a run would go. A run's own work would show up in that as faults.
    Thorough,
}

pub async fn cluster(platform: &Kubeadm, depth: Depth) -> Result<Snapshot> {
    let (mut hosts, etcd_hosts, unreachable, links) = visit_hosts(platform, depth).await?;
    let links = Rc::new(links);
    platform.links.replace(links.clone());
    let api = links.servers.any().await.map_err(|failure| failure.remedy(without_api(&hosts)))?;
    let processes = async {
        let etcd = links.survey_etcd().await;
        let ask = async |host: &mut Host| ask_processes(platform, &links, &etcd, host).await;
        all_of(each(HOSTS_AT_ONCE, &mut hosts, ask).await).map(|_| etcd)
    };
    let settings = async {
        let config = read_config(api).await?.1;
        Ok((addons(api, &config).await?, config, Settings::read(api, "kubelet-config").await?))
    };
    let (etcd, (addons, config, shared), objects) =
        try_join!(processes, settings, objects(platform, &links, api, depth))?;
    let labels: HashMap<_, _> =
        objects.nodes.iter().map(|node| (&node.name, &node.labels)).collect();
    for host in &mut hosts {
        host.labels = labels.get(&host.node).copied().cloned().unwrap_or_default();
    }
    let done = platform.done.borrow().clone();
    Ok(Snapshot {
        objects,
        hosts,
        etcd_hosts,
        unreachable,
        shared_kubelet_config: shared
            .and_then(|shared| parse_yaml(shared.data.get("kubelet")?).ok()),
        registered_api_servers: api_server_addresses(api).await?,
        controller_leader: api.controller_leader().await?,
        etcd,
        addons,
        service_address: service_address(api).await?.and_then(|address| address.parse().ok()),
        backup_room: room_in(&platform.backups),
        done,
        releases: Vec::new(),
        config,
        target: None,
        trials: Vec::new(),
    })
}

type Visited = (Vec<Host>, Vec<Host>, Vec<(String, Failure)>, Links);

/// The nodes, the hosts that only run etcd, those that cannot be reached, and links to what they run.
pub async fn visit_hosts(platform: &Kubeadm, depth: Depth) -> Result<Visited> {
    let visit = async |Member { ssh, groups, .. }: &Member| {
        let host = Host { groups: groups.clone(), ..facts::gather(ssh, depth).await? };
        let link = host.control_plane.as_ref().map(|plane| PlaneLink::open(ssh, plane));
        let (images, link) = join!(facts::images(ssh, &host), OptionFuture::from(link));
        Ok((Host { images, ..host }, link.transpose()?))
    };
    let (mut hosts, mut etcd_hosts) = (Vec::new(), Vec::new());
    let (mut planes, mut unreachable) = (Vec::new(), Vec::new());
    for (member, visited) in
        platform.members.iter().zip(each(HOSTS_AT_ONCE, &platform.members, visit).await)
    {
        match visited {
            Ok((host, None)) if !member.is_node => etcd_hosts.push(host),
            Ok((host, link)) => {
                hosts.push(host);
                planes.extend(link);
            }
            Err(failure) => unreachable.push((member.ssh.name().to_owned(), failure)),
        }
    }
    if depth != Depth::Glance || planes.is_empty() {
        all_of(unreachable.iter().map(|(_, failure)| Err::<(), _>(Failure::clone(failure))))?;
    }
    if planes.is_empty() {
        return Err(Failure::new(format!(
            "no host in the inventory has {}",
            Component::ApiServer.path()
        ))
        .remedy(
            "List the control-plane hosts too. Only clusters built by kubeadm can be upgraded.",
        ));
    }

    let mut links = Links::new(planes);
    links
        .reach_external_etcd(platform, &hosts.iter().chain(&etcd_hosts).collect::<Vec<_>>())
        .await?;
    Ok((hosts, etcd_hosts, unreachable, links))
}

async fn objects(platform: &Kubeadm, links: &Links, api: &Api, depth: Depth) -> Result<Objects> {
    if depth != Depth::Thorough {
        return Objects::read(api).await;
    }
    let examination = Examination {
        source: Source::Live(api),
        servers: links.servers.all(),
        version: Some(api.version().await?.minor),
        knowledge: &platform.knowledge,
        may_see_little: false,
    };
    Box::pin(Objects::examine(&examination)).await
}

/// The folder may not have been made yet.
fn room_in(folder: &Path) -> Option<(String, u64)> {
    let stat = std::path::absolute(folder)
        .ok()?
        .ancestors()
        .find_map(|path| rustix::fs::statvfs(path).ok())?;
    Some((folder.display().to_string(), stat.f_bavail.saturating_mul(stat.f_frsize)))
}

async fn ask_processes(
    platform: &Kubeadm,
    links: &Links,
    etcd: &Survey,
    host: &mut Host,
) -> Result<()> {
    let link = links.plane(&host.name).ok();
    let ask =
        async |&component: &Component| Some((component, link?.running(component, etcd).await));
    let components = host.control_plane.iter().flat_map(|plane| plane.manifests.keys());
    let (proxy, running) =
        join!(links.kube_proxy_version(platform.host(&host.name)?), join_all(components.map(ask)));
    host.kube_proxy = proxy;
    if let Some(plane) = &mut host.control_plane {
        plane.running = running.into_iter().flatten().collect();
    }
    Ok(())
}

/// A release of each minor on the way to the goal. The mirror is asked once, so that a patch that
/// comes out during a run does not change its plan.
pub async fn releases(
    platform: &Kubeadm,
    snapshot: &Snapshot,
    goal: &Goal,
) -> Result<Vec<Version>> {
    let mut releases = Vec::new();
    for (minor, settled) in route::minors_between(snapshot, goal) {
        let known = settled.or_else(|| platform.newest_patches.borrow().get(&minor).copied());
        let release = match known {
            Some(release) => release,
            None => platform.mirror.resolve(Wanted::NewestOf(minor)).await.map_err(|failure| {
                let failure =
                    failure.about(format!("the way to {} leads through {minor}", goal.version()));
                if failure.transient {
                    failure
                } else {
                    failure.remedy(format!(
                        "Check the target, or name a patch with --via, as in --via {minor}.0."
                    ))
                }
            })?,
        };
        platform.newest_patches.borrow_mut().insert(minor, release);
        releases.push(release);
    }
    Ok(releases)
}

pub async fn read_config(api: &Api) -> Result<(Settings, ClusterConfig)> {
    let settings = Settings::read(api, config::CONFIG_MAP).await?.ok_or_else(|| {
        Failure::new(format!("the cluster has no ConfigMap {}", config::CONFIG_MAP))
            .remedy("If kubeadm built it, upload it again with `kubeadm init phase upload-config all --config FILE`.")
    })?;
    let config = ClusterConfig::parse(settings.data.get(config::KEY).map_or("", String::as_str))?;
    Ok((settings, config))
}

pub async fn workload(api: &Api, addon: Addon) -> Result<Option<Workload>> {
    match addon {
        Addon::CoreDns => Workload::deployment(api, addon.name()).await,
        Addon::KubeProxy => Workload::daemon_set(api, addon.name()).await,
    }
}

/// kubeadm takes an add-on without its ConfigMap for one that was removed on purpose.
async fn addons(api: &Api, config: &ClusterConfig) -> Result<BTreeMap<Addon, Workload>> {
    let mut addons = BTreeMap::new();
    for (addon, section) in [(Addon::CoreDns, "dns"), (Addon::KubeProxy, "proxy")] {
        let settings =
            Settings::read(api, addon.name()).await?.filter(|_| !config.disables(section));
        if let (Some(settings), Some(mut workload)) = (settings, workload(api, addon).await?)
            && workload.managed_by.is_none()
        {
            // kubeadm carries kube-proxy's settings over, but takes some edited Corefiles for its
            // own default and replaces them.
            workload.is_edited |= addon == Addon::CoreDns && settings.is_edited;
            addons.insert(addon, workload);
        }
    }
    Ok(addons)
}

/// Every value, or the first failure with the others' messages as its detail.
pub fn all_of<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut failures) = (Vec::new(), Vec::<Failure>::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(failure) if !failures.contains(&failure) => failures.push(failure),
            Err(_) => {}
        }
    }
    let mut failures = failures.into_iter();
    let Some(first) = failures.next() else { return Ok(values) };
    let others: Vec<_> = failures.map(|failure| format!("also: {failure}")).collect();
    Err(first.detail(&others.join("\n")))
}

/// What the hosts alone say of why no API server is ready.
fn without_api(hosts: &[Host]) -> String {
    if let Some(host) = hosts.iter().find(|host| host.step_is_running) {
        return format!("An upgrade is restarting {} just now. Look again in a minute.", host.name);
    }
    match hosts.iter().find_map(|host| Some((&host.name, host.strays.first()?))) {
        Some((host, (file, component))) => format!(
            "On {host}, {MANIFESTS}/{file} is a second manifest of {component}, which the kubelet \
             restarts whenever it switches between the two. Move it out of that folder."
        ),
        None => {
            "Check the API servers, and that sshd on their hosts has AllowTcpForwarding on.".into()
        }
    }
}
