//! Decides when a cluster really works.
//!
//! A cluster that has just booted reports everything Ready, because that is what etcd last heard.
//! So every status counts only if it was written after the host concerned had booted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::balancer::{Balancer, haproxy, keepalived};
use crate::host::Host;
use crate::http::{self, ApiClient};
use crate::kubeadm::WORKLOAD_PORT;
use crate::lab::Lab;
use crate::process::in_parallel;
use crate::wait::wait_for;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces";
const ELECTED: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

/// Boots all the hosts of a restored cluster, and waits until it is healthy.
pub fn revive(lab: &Lab) -> Result<()> {
    let began = Timestamp::now();
    let api = lab.api()?;
    in_parallel(lab.hosts(), Host::power_on)?;
    wait_for("the API", 120, || depose_dead_leaders(&api, began))?;
    wait(lab, began)
}

/// Spares the candidates 15 s of waiting for a leader that died when the cluster was saved.
fn depose_dead_leaders(api: &ApiClient, began: Timestamp) -> Result<()> {
    for lease in api.list(&format!("{LEASES}/kube-system/leases"))? {
        if ELECTED.contains(&name(&lease)) && !is_after(&lease["spec"]["renewTime"], began) {
            api.request("DELETE", &format!("{LEASES}/kube-system/leases/{}", name(&lease)), "")?;
        }
    }
    Ok(())
}

/// Waits for health, with every lease renewed after `since`.
pub fn wait(lab: &Lab, since: Timestamp) -> Result<()> {
    let api = lab.api()?;
    let boots = wait_for("the hosts", 60, || boot_times(lab))?;
    // Polling takes CPU from the cluster, so what has passed for good is not asked again.
    wait_for_leases(lab, &api, since)?;
    wait_for_pods(&api, &boots)?;
    wait_for("the cluster to be healthy", 240, || {
        check_nodes(&api)?;
        let pods = api.list("/api/v1/pods")?;
        pods.iter().try_for_each(|pod| check_pod(pod, &boots))?;
        check_endpoints(&api, &pods)?;
        check_balancer(lab)?;
        check_traffic(lab)
    })
}

fn boot_times(lab: &Lab) -> Result<BTreeMap<&str, Timestamp>> {
    let times = in_parallel(lab.hosts(), |host| {
        // The boot id is a file that the lab writes as the host boots.
        let seconds = host.run("stat --format=%Y /proc/sys/kernel/random/boot_id")?;
        Ok((host.name(), Timestamp::from_second(seconds.parse()?)?))
    })?;
    Ok(times.into_iter().collect())
}

fn wait_for_leases(lab: &Lab, api: &ApiClient, since: Timestamp) -> Result<()> {
    let leaders = ELECTED.iter().map(|name| ("kube-system", *name));
    let nodes = lab.nodes.iter().map(|node| ("kube-node-lease", node.name.as_str()));
    for (namespace, name) in leaders.chain(nodes) {
        wait_for(&format!("{name} to renew its lease"), 240, || {
            let lease = api.get(&format!("{LEASES}/{namespace}/leases/{name}"))?;
            let renewed = &lease["spec"]["renewTime"];
            ensure!(is_after(renewed, since), "it last did at {renewed}");
            Ok(())
        })?;
    }
    Ok(())
}

fn check_nodes(api: &ApiClient) -> Result<()> {
    for node in api.list("/api/v1/nodes")? {
        ensure!(is_ready(&node), "node {} is not Ready", name(&node));
        for taint in items(&node["spec"]["taints"]).filter_map(|taint| taint["key"].as_str()) {
            let is_trouble = taint.ends_with("/not-ready") || taint.ends_with("/unreachable");
            ensure!(!is_trouble, "node {} still has the taint {taint}", name(&node));
        }
    }
    Ok(())
}

fn wait_for_pods(api: &ApiClient, boots: &BTreeMap<&str, Timestamp>) -> Result<()> {
    for pod in wait_for("the API", 60, || api.list("/api/v1/pods"))? {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        wait_for("the pods", 240, || {
            // Asked for as a list, a pod that has since been deleted is no error.
            let found = api.list(&format!("{pods}?fieldSelector=metadata.name={}", name(&pod)))?;
            let Some(pod) = found.first() else { return Ok(()) };
            if pod["metadata"]["labels"]["k8s-app"] == "kube-dns" && !is_ready(pod) {
                // CoreDNS fails its first readiness probe, and the next is 10 s away. Any change
                // to the pod makes the kubelet probe at once.
                let stamp = json!({"metadata": {"annotations": {"lab/probe": Timestamp::now()}}});
                api.request("PATCH", &format!("{pods}/{}", name(pod)), &stamp.to_string())?;
            }
            check_pod(pod, boots)
        })?;
    }
    Ok(())
}

fn check_pod(pod: &Value, boots: &BTreeMap<&str, Timestamp>) -> Result<()> {
    if pod["status"]["phase"] == "Succeeded" {
        return Ok(());
    }
    let name = name(pod);
    let boot = pod["spec"]["nodeName"].as_str().and_then(|node| boots.get(node));
    let boot = boot.with_context(|| format!("pod {name} is not scheduled"))?;
    for container in items(&pod["status"]["containerStatuses"]) {
        let state = &container["state"];
        ensure!(is_after(&state["running"]["startedAt"], *boot), "pod {name} reports {state}");
    }
    // kubeadm probes /readyz, which Debian's etcd 3.4 lacks. It serves all the same, until the
    // kubelet gives up on that probe after four minutes.
    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
    ensure!(is_ready(pod) || image.contains("/etcd:3.4."), "pod {name} is not Ready");
    Ok(())
}

/// Pods have new addresses after a boot, and Services must have caught up with them.
fn check_endpoints(api: &ApiClient, pods: &[Value]) -> Result<()> {
    for (namespace, service, label) in
        [("default", "web", "app"), ("kube-system", "kube-dns", "k8s-app")]
    {
        let members = pods.iter().filter(|pod| pod["metadata"]["labels"][label] == service);
        let expected: BTreeSet<_> = members.map(|pod| pod["status"]["podIP"].as_str()).collect();
        let slices = api.list(&format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices\
             ?labelSelector=kubernetes.io/service-name={service}"
        ))?;
        let ready: BTreeSet<_> = slices
            .iter()
            .flat_map(|slice| items(&slice["endpoints"]))
            .filter(|endpoint| endpoint["conditions"]["ready"] == true)
            .map(|endpoint| endpoint["addresses"][0].as_str())
            .collect();
        ensure!(ready == expected, "the endpoints of {service} are not its pods yet");
    }
    Ok(())
}

fn check_balancer(lab: &Lab) -> Result<()> {
    match lab.spec.balancer {
        Balancer::Retrying | Balancer::HealthChecksOnly => haproxy::check(lab),
        Balancer::MovingAddress => keepalived::check(lab),
    }
}

fn check_traffic(lab: &Lab) -> Result<()> {
    // Each request goes to a replica at random, so it takes several to find a stale rule.
    for node in &lab.nodes {
        for _ in 0..12 {
            http::get(&lab.network, SocketAddrV4::new(node.address(), WORKLOAD_PORT), "/")?;
        }
    }
    lab.resolve("kubernetes.default.svc.cluster.local")?;
    Ok(())
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_ready(object: &Value) -> bool {
    items(&object["status"]["conditions"]).any(|c| c["type"] == "Ready" && c["status"] == "True")
}

fn is_after(time: &Value, moment: Timestamp) -> bool {
    time.as_str().and_then(|time| time.parse::<Timestamp>().ok()).is_some_and(|t| t >= moment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ready_status_from_before_the_boot_does_not_count() {
        let boots = BTreeMap::from([("w1", "2026-01-01T12:00:00Z".parse().unwrap())]);
        let pod = |started: &str| {
            json!({
                "spec": {"nodeName": "w1"},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "containerStatuses": [{"state": {"running": {"startedAt": started}}}],
                },
            })
        };
        assert!(check_pod(&pod("2026-01-01T11:59:59Z"), &boots).is_err());
        assert!(check_pod(&pod("2026-01-01T12:00:03Z"), &boots).is_ok());
    }
}
