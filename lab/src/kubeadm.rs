//! Builds a cluster on new hosts, with kubeadm as its documentation describes.

use anyhow::{Result, ensure};

use crate::balancer::{Balancer, keepalived};
use crate::host::Host;
use crate::lab::Lab;
use crate::network::REGISTRY;
use crate::process::{announce, in_parallel};
use crate::spec::Spec;
use crate::wait::wait_for;
use crate::{access, disk, files};

pub const WORKLOAD_PORT: u16 = 30080;
const WORKLOAD_REPLICAS: usize = 4;

/// These checks judge the machine, which the lab cannot change.
const IGNORED_CHECKS: &str = "--ignore-preflight-errors=NumCPU,Mem,Swap,SystemVerification";

/// Hosts see the machine's swap and disk. However full that is, it is no reason to evict.
const KUBELET_DEFAULTS: [&str; 4] = [
    "cgroupDriver: systemd",
    "failSwapOn: false",
    "imageGCHighThresholdPercent: 100",
    "evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}",
];

/// Leaves the hosts running, with a healthy cluster and its workload.
pub fn build(lab: &Lab) -> Result<()> {
    let hosts = lab.hosts();
    let disks: Vec<_> = hosts.iter().map(|host| host.disk()).collect();
    let disks: Vec<_> = lab.nodes.iter().zip(disks.iter().map(AsRef::as_ref)).collect();
    for (node, disk) in &disks {
        disk::create(disk, node, &lab.nodes)?;
        if lab.spec.minor() < 32 {
            disk::add_crictl(disk)?;
        }
        if node.is_control_plane && lab.spec.balancer == Balancer::MovingAddress {
            keepalived::install(disk, node)?;
        }
    }
    access::create_keys(lab.sandbox.dir(), &disks)?;
    in_parallel(lab.hosts(), |host| {
        host.power_on()?;
        host.run("systemctl start containerd")
    })?;

    let first = lab.host("cp1");
    announce("kubeadm init on cp1");
    let certificate_key = first.run("kubeadm certs certificate-key")?;
    first.run_with_input("cat >/root/kubeadm.yaml", &config(&lab.spec, &certificate_key))?;
    first.run(&format!(
        "kubeadm init --config /root/kubeadm.yaml --upload-certs {IGNORED_CHECKS}"
    ))?;
    files::write(&lab.kubeconfig(), first.run("cat /etc/kubernetes/admin.conf")? + "\n")?;

    let join = first.run("kubeadm token create --print-join-command")?;
    let join = |host: Host, role: &str| {
        announce(&format!("kubeadm join on {}", host.name()));
        host.run(&format!("{join} {IGNORED_CHECKS} {role}"))
    };
    let (control_planes, workers): (Vec<_>, Vec<_>) =
        hosts[1..].iter().copied().partition(|host| host.is_control_plane());
    // etcd admits one new member at a time.
    for host in control_planes {
        join(host, &format!("--control-plane --certificate-key {certificate_key}"))?;
    }
    in_parallel(workers, |host| join(host, ""))?;

    if !lab.spec.shape.has_workers() {
        lab.kubectl(&["taint", "nodes", "--all", "node-role.kubernetes.io/control-plane-"])?;
    }
    approve_serving_certificates(lab)?;
    deploy_workload(lab)?;
    lab.wait_until_healthy()
}

fn config(spec: &Spec, certificate_key: &str) -> String {
    let key = |line: &str| line.split(':').next().map(str::to_owned);
    let chosen = spec.kubelet_settings.iter().map(String::as_str);
    let defaults =
        KUBELET_DEFAULTS.into_iter().filter(|d| chosen.clone().all(|c| key(c) != key(d)));
    format!(
        include_str!("../assets/kubeadm.yaml"),
        api_version = if spec.minor() < 31 { "v1beta3" } else { "v1beta4" },
        certificate_key = certificate_key,
        kubernetes = spec.kubernetes,
        endpoint = spec.balancer.endpoint(),
        registry = REGISTRY,
        etcd = spec.etcd,
        kubelet_settings = defaults.chain(chosen.clone()).collect::<Vec<_>>().join("\n"),
    )
}

/// Nothing in a kubeadm cluster approves these, so its owner does it once, as here.
fn approve_serving_certificates(lab: &Lab) -> Result<()> {
    let config = lab.host("cp1").run("cat /var/lib/kubelet/config.yaml")?;
    if !config.contains("serverTLSBootstrap: true") {
        return Ok(());
    }
    wait_for("the kubelets' serving certificates", 120, || {
        let serving = "--field-selector=spec.signerName=kubernetes.io/kubelet-serving";
        let requests = lab.kubectl(&["get", "csr", serving, "--output=name"])?;
        ensure!(!requests.is_empty(), "no kubelet has asked for one");
        let approve = ["certificate", "approve"].into_iter().chain(requests.lines());
        lab.kubectl(&approve.collect::<Vec<_>>())?;
        in_parallel(lab.hosts(), |h| h.run("ls /var/lib/kubelet/pki/kubelet-server-current.pem"))
    })?;
    Ok(())
}

fn deploy_workload(lab: &Lab) -> Result<()> {
    // A node that is not ready yet would get none of the replicas.
    lab.kubectl(&["wait", "--for=condition=Ready", "nodes", "--all", "--timeout=120s"])?;
    wait_for("the nodes to admit pods", 60, || {
        let taints = lab.kubectl(&["get", "nodes", "-ojsonpath={.items[*].spec.taints[*].key}"])?;
        ensure!(!taints.contains("node.kubernetes.io/"), "nodes have the taints {taints}");
        Ok(())
    })?;
    // The `sleep` action is off by default before 1.30.
    let pre_stop = match lab.spec.minor() {
        ..30 => r#"{exec: {command: [busybox, sleep, "2"]}}"#,
        _ => "{sleep: {seconds: 2}}",
    };
    let workload = format!(
        include_str!("../assets/workload.yaml"),
        replicas = WORKLOAD_REPLICAS,
        registry = REGISTRY,
        pre_stop = pre_stop,
        node_port = WORKLOAD_PORT,
    );
    lab.kubectl_with_input(&["apply", "--filename=-"], &workload)?;
    lab.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_setting_replaces_the_default_of_the_same_name() {
        let config = config(&Spec::new("1").unwrap().kubelet_setting("failSwapOn: true"), "00");
        assert!(config.contains("\nfailSwapOn: true\n") && !config.contains("failSwapOn: false"));
        assert!(config.contains("\ncgroupDriver: systemd\n"));
    }
}
