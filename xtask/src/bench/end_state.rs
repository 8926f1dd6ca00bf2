//! The state in which every run must leave the cluster, so that the times can be compared.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use funicular_lab::Lab;
use serde_json::Value;

use crate::demo::TARGET;

/// What `kubeadm upgrade` renews on every control plane, below `/etc/kubernetes`.
const RENEWED: &str = "pki/apiserver.crt pki/apiserver-etcd-client.crt \
    pki/apiserver-kubelet-client.crt pki/front-proxy-client.crt pki/etcd/healthcheck-client.crt \
    pki/etcd/peer.crt pki/etcd/server.crt admin.conf controller-manager.conf scheduler.conf";

/// The host, file and checksum of each certificate that an upgrade renews.
pub struct Certificates(BTreeSet<String>);

impl Certificates {
    pub fn read(lab: &Lab) -> Result<Self> {
        // A kubeconfig can change in other ways, so only its certificate counts.
        let script = format!(
            "set -e; cd /etc/kubernetes; for file in {RENEWED}; do \
               text=$(grep client-certificate-data $file || cat $file); \
               echo $file $(echo $text | sha256sum | cut -c-16); \
             done"
        );
        let mut all = BTreeSet::new();
        for host in lab.hosts().into_iter().filter(|host| host.is_control_plane()) {
            all.extend(host.run(&script)?.lines().map(|line| format!("{} {line}", host.name())));
        }
        Ok(Self(all))
    }
}

pub fn check(lab: &Lab, etcd: &str, before: &Certificates) -> Result<()> {
    let after = Certificates::read(lab)?;
    let unchanged: Vec<_> = before.0.intersection(&after.0).collect();
    ensure!(unchanged.is_empty(), "these certificates were not renewed: {unchanged:#?}");
    check_processes(lab, etcd)?;
    check_nodes(lab)?;
    check_configuration(lab, etcd)?;
    check_add_ons(lab)
}

fn check_processes(lab: &Lab, etcd: &str) -> Result<()> {
    let mut expected = BTreeSet::new();
    for host in lab.hosts() {
        let mut expect = |component: &str, version: &str| {
            expected.insert(format!("{} {component} {version}", host.name()));
        };
        expect("kubelet", TARGET);
        expect("kube-proxy", TARGET);
        if host.is_control_plane() {
            expect("etcd", etcd.trim_end_matches("-0"));
            for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                expect(component, TARGET);
            }
        }
        for line in ["kubeadm version --output=short", "kubectl version --client"] {
            let said = host.run(line)?;
            ensure!(said.contains(TARGET), "on {}, `{line}` says {said}", host.name());
        }
    }
    let running = lab.running()?.into_iter();
    let found: BTreeSet<_> =
        running.map(|p| format!("{} {} {}", p.host, p.component, p.version)).collect();
    ensure!(
        found == expected,
        "these do not run: {:?}; these should not: {:?}",
        expected.difference(&found).collect::<Vec<_>>(),
        found.difference(&expected).collect::<Vec<_>>(),
    );
    Ok(())
}

fn check_nodes(lab: &Lab) -> Result<()> {
    for host in lab.hosts() {
        let name = host.name();
        let node = get(lab, &format!("node/{name}"))?;
        let version = &node["status"]["nodeInfo"]["kubeletVersion"];
        ensure!(*version == format!("v{TARGET}"), "node {name} reports {version}");
        ensure!(node["spec"]["unschedulable"] != true, "node {name} is still cordoned");
    }
    Ok(())
}

fn check_configuration(lab: &Lab, etcd: &str) -> Result<()> {
    let config = get(lab, "configmap/kubeadm-config")?;
    let config = config["data"]["ClusterConfiguration"].as_str().unwrap_or_default();
    for line in [format!("kubernetesVersion: v{TARGET}"), format!("imageTag: {etcd}")] {
        ensure!(config.contains(&line), "kubeadm's configuration lacks `{line}`");
    }
    Ok(())
}

fn check_add_ons(lab: &Lab) -> Result<()> {
    let wanted = lab.host("cp1").run(&format!(
        "kubeadm config images list --kubernetes-version={TARGET} --image-repository={}",
        lab.registry(),
    ))?;
    for (add_on, counts) in [
        (
            "daemonset/kube-proxy",
            ["desiredNumberScheduled", "updatedNumberScheduled", "numberReady"],
        ),
        ("deployment/coredns", ["replicas", "updatedReplicas", "readyReplicas"]),
    ] {
        let object = get(lab, add_on)?;
        let image = object["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
        let image = image.with_context(|| format!("{add_on} has no image"))?;
        ensure!(wanted.lines().any(|line| line == image), "{add_on} runs {image}");
        let [all, updated, ready] = counts.map(|count| object["status"][count].as_u64());
        ensure!(
            all > Some(0) && updated == all && ready == all,
            "{add_on} is not rolled out: {}",
            object["status"],
        );
    }
    Ok(())
}

fn get(lab: &Lab, object: &str) -> Result<Value> {
    Ok(serde_json::from_str(&lab.kubectl(&["get", "-nkube-system", object, "--output=json"])?)?)
}
