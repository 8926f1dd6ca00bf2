//! What is true of a lab, found with kubectl and on its hosts.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use funicular_lab::{Lab, Ledger, ProbeReport, Tally, wait_for};

/// "host component" for every Kubernetes process that runs `version`.
pub fn running(lab: &Lab, version: &str) -> Result<BTreeSet<String>> {
    let processes = lab.running()?.into_iter().filter(|process| process.version == version);
    Ok(processes.map(|process| format!("{} {}", process.host, process.component)).collect())
}

/// Exact counts depend on the machine's load, so they are only printed. An outage would be far more.
pub fn served(report: &ProbeReport) -> Result<()> {
    for (name, tally) in report.series() {
        println!("{name}: {tally} {:?}", tally.losses);
        ensure!(tally.lost * 50 < tally.sent, "{name}: {:?}", tally.losses);
    }
    Ok(())
}

pub fn lost_nothing(series: &[&Tally]) -> Result<()> {
    for tally in series {
        ensure!(tally.sent > 100 && tally.losses.is_empty(), "{tally}: {:?}", tally.losses);
    }
    Ok(())
}

pub fn kept(ledger: Ledger, lab: &Lab) -> Result<()> {
    println!("{} acknowledged writes are all there", ledger.close()?.audit(lab)?);
    Ok(())
}

pub fn kubeadm_config(lab: &Lab) -> Result<String> {
    lab.kubectl(&[
        "-n",
        "kube-system",
        "get",
        "configmap",
        "kubeadm-config",
        "-o",
        "jsonpath={.data}",
    ])
}

pub fn corefile(lab: &Lab) -> Result<String> {
    lab.kubectl(&[
        "-n",
        "kube-system",
        "get",
        "configmap",
        "coredns",
        "-o",
        "jsonpath={.data.Corefile}",
    ])
}

/// kubeadm would take the result for its own default, and replace it.
pub fn edit_corefile(lab: &Lab) -> Result<()> {
    let edited = corefile(lab)?.replace("max_concurrent 1000", "max_concurrent 777");
    let patch = serde_json::json!({ "data": { "Corefile": edited } }).to_string();
    lab.kubectl(&["-n", "kube-system", "patch", "configmap", "coredns", "-p", &patch]).map(drop)
}

/// Has the next scheduler crash, for want of a file, which no trial can tell. Or takes that back.
pub fn spoil_scheduler(lab: &Lab, is_spoilt: bool) -> Result<()> {
    let (sound, spoilt) =
        ("scheduler: {}", "scheduler: {extraArgs: [{name: config, value: /no-such-file}]}");
    let (old, new) = if is_spoilt { (sound, spoilt) } else { (spoilt, sound) };
    let patch = format!(r#"{{"data": {}}}"#, kubeadm_config(lab)?.replace(old, new));
    lab.kubectl(&["-n", "kube-system", "patch", "configmap", "kubeadm-config", "-p", &patch])
        .map(drop)
}

pub fn cordoned(lab: &Lab) -> Result<String> {
    lab.kubectl(&["get", "nodes", "-o", "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}"])
}

/// Differs if any process restarted, or any file or object that an upgrade touches has changed.
pub fn fingerprint(lab: &Lab) -> Result<Vec<String>> {
    let mut parts: Vec<_> =
        lab.running()?.iter().map(|p| format!("{} {} {}", p.host, p.component, p.pid)).collect();
    for host in lab.hosts() {
        let files = "/etc/kubernetes /etc/systemd/system /var/lib/kubelet/*.* /usr/bin/kube*";
        parts.push(host.run(&format!("find {files} -type f -printf '%p %s %T@\\n' | sort"))?);
    }
    let versions = "jsonpath={.items[*].metadata.resourceVersion}";
    parts.push(lab.kubectl(&["-n", "kube-system", "get", "configmaps", "-o", versions])?);
    parts.push(lab.kubectl(&["get", "pods", "-A", "-o", "jsonpath={.items[*].metadata.uid}"])?);
    parts.push(cordoned(lab)?);
    Ok(parts)
}

pub fn hosts_are_tidy(lab: &Lab) -> Result<()> {
    for host in lab.hosts() {
        let left = host.run(
            "iptables-save | grep funicular; ls -d /var/lib/funicular/step 2>/dev/null; \
             find /etc/systemd/system /etc/kubernetes /usr/bin -name '*funicular*'",
        )?;
        ensure!(left.is_empty(), "left on {}: {left}", host.name());
    }
    Ok(())
}

/// No temporary change is left, on any host or in the cluster.
pub fn tidy(lab: &Lab) -> Result<()> {
    hosts_are_tidy(lab)?;
    let objects =
        lab.kubectl(&["-n", "kube-system", "get", "nodes,configmaps,leases", "-o", "json"])?;
    ensure!(!objects.contains("funicular"), "a mark of funicular's is left in the cluster");
    Ok(())
}

/// Every process is at `version` or `etcd`, every node is Ready and schedulable, and DNS answers.
pub fn upgraded(lab: &Lab, version: &str, etcd: &str) -> Result<()> {
    let mut expected = Vec::new();
    for host in lab.hosts() {
        let plane = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
        for component in
            plane.iter().filter(|_| host.is_control_plane()).chain(&["kube-proxy", "kubelet"])
        {
            let version = if *component == "etcd" { etcd.trim_end_matches("-0") } else { version };
            expected.push(format!("{} {component} {version}", host.name()));
        }
        let installed =
            host.run("kubeadm version -o short; kubelet --version; kubectl version --client")?;
        ensure!(
            installed.matches(&format!("v{version}")).count() == 3,
            "{}: {installed}",
            host.name()
        );
    }
    let mut found: Vec<_> = lab
        .running()?
        .iter()
        .map(|p| format!("{} {} {}", p.host, p.component, p.version))
        .collect();
    found.sort();
    expected.sort();
    ensure!(found == expected, "running: {found:#?}");

    let node = r#"jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}/{.status.conditions[?(@.type=="Ready")].status}/{.spec.unschedulable} {end}"#;
    let nodes = lab.kubectl(&["get", "nodes", "-o", node])?;
    ensure!(
        nodes == vec![format!("v{version}/True/"); lab.hosts().len()].join(" "),
        "nodes: {nodes}"
    );
    let config = kubeadm_config(lab)?;
    ensure!(
        config.contains(&format!("kubernetesVersion: v{version}"))
            && (config.contains(etcd) || config.contains("external")),
        "{config}"
    );

    // kube-proxy takes a moment to learn of the last new CoreDNS pod.
    let address = wait_for("DNS", 10, || lab.resolve("kubernetes.default.svc.cluster.local"))?;
    ensure!(address.to_string() == "10.96.0.1", "DNS answers {address}");
    tidy(lab)
}
