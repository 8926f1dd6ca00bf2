//! An upgrade by the procedure in Kubernetes' "Upgrading kubeadm clusters": one minor at a time,
//! and within it one host at a time.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use funicular_lab::{Host, Lab, Timestamp, wait_for};
use serde_json::json;

use super::timeline::Timeline;
use crate::demo::TARGET;

/// An operator repeats a command that failed because the API was away. This is for how long.
const PATIENCE_SECONDS: u64 = 120;

/// Writes `kubeadm.log` into `output`.
pub fn upgrade(
    lab: &Lab,
    from: &str,
    etcd: &str,
    output: &Path,
    timeline: &mut Timeline,
) -> Result<()> {
    let mut operator = Operator { lab, timeline, log: File::create(output.join("kubeadm.log"))? };
    operator.step("cluster", "choose etcd's version", || pin_etcd(lab, etcd))?;
    for version in route(&lab.spec().versions(), from, TARGET) {
        for (position, host) in lab.hosts().into_iter().enumerate() {
            operator.upgrade_host(host, version, position == 0)?;
        }
    }
    Ok(())
}

/// The newest patch of each minor between the two versions, then the target.
fn route<'a>(offered: &[&'a str], from: &str, target: &'a str) -> Vec<&'a str> {
    fn minor(version: &str) -> Option<u32> {
        version.split('.').nth(1)?.parse().ok()
    }
    let between = |version: &&str| minor(from) < minor(version) && minor(version) < minor(target);
    let minors = offered.chunk_by(|a, b| minor(a) == minor(b));
    minors.filter_map(|patches| patches.last().copied()).filter(between).chain([target]).collect()
}

struct Operator<'a> {
    lab: &'a Lab,
    timeline: &'a mut Timeline,
    log: File,
}

impl Operator<'_> {
    fn upgrade_host(&mut self, host: Host, version: &str, is_first: bool) -> Result<()> {
        let (lab, name) = (self.lab, host.name());
        self.step(name, &format!("install kubeadm {version}"), || {
            install(lab, host, version, "kubeadm")
        })?;
        if is_first {
            self.shell(host, &format!("kubeadm upgrade plan v{version}"))?;
            self.shell(host, &format!("kubeadm upgrade apply --yes v{version}"))?;
        } else {
            self.shell(host, "kubeadm upgrade node")?;
        }
        self.step(name, "kubectl drain", || {
            lab.kubectl(&["drain", name, "--ignore-daemonsets", "--timeout=5m"])
        })?;
        self.step(name, "install kubelet and kubectl", || {
            Ok(install(lab, host, version, "kubelet")? + &install(lab, host, version, "kubectl")?)
        })?;
        self.shell(host, "systemctl daemon-reload && systemctl restart kubelet")?;
        self.step(name, "wait until Ready", || {
            let wait = |state| lab.kubectl(&["wait", "node", name, state, "--timeout=100s"]);
            let reported = format!("--for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{version}");
            wait(&reported)?;
            wait("--for=condition=Ready")
        })?;
        self.step(name, "kubectl uncordon", || lab.kubectl(&["uncordon", name]))
    }

    fn shell(&mut self, host: Host, line: &str) -> Result<()> {
        self.step(host.name(), line, || host.run(&format!("exec 2>&1; {line}")))
    }

    fn step(&mut self, subject: &str, title: &str, job: impl Fn() -> Result<String>) -> Result<()> {
        let title = format!("{subject}: {title}");
        let log = &mut self.log;
        self.timeline.time(&title, || {
            wait_for(&title, PATIENCE_SECONDS, || {
                writeln!(log, "== {:.3} {title}", Timestamp::now())?;
                let outcome = job();
                match &outcome {
                    Ok(said) => writeln!(log, "{said}")?,
                    Err(error) => writeln!(log, "{error:#}")?,
                }
                outcome.map(drop)
            })
        })
    }
}

/// The lab pins etcd's image, and kubeadm takes a new pin only from the cluster's configuration.
fn pin_etcd(lab: &Lab, tag: &str) -> Result<String> {
    let kubectl = |verb, rest: &[&str]| {
        lab.kubectl(&[&[verb, "-nkube-system", "configmap/kubeadm-config"], rest].concat())
    };
    let config = kubectl("get", &["--output=jsonpath={.data.ClusterConfiguration}"])?;
    let pin = config.lines().map(str::trim).find(|line| line.starts_with("imageTag: 3."));
    let config = config.replace(pin.context("etcd is not pinned")?, &format!("imageTag: {tag}"));
    let patch = json!({"data": {"ClusterConfiguration": config + "\n"}});
    kubectl("patch", &["--type=merge", "--patch", &patch.to_string()])
}

/// What a package manager would do: fetch, verify, and replace in one move.
fn install(lab: &Lab, host: Host, version: &str, program: &str) -> Result<String> {
    let platforms = lab.mirror().join(format!("release/v{version}/bin/linux"));
    let platform = fs::read_dir(platforms)?.next().context("the mirror is empty")??;
    let binary = platform.path().join(program);
    let checksum = fs::read_to_string(binary.with_extension("sha256"))?;
    let line = format!(
        "cd /usr/bin && cat >{program}.new && echo '{checksum}  {program}.new' | sha256sum --check \
         && chmod 755 {program}.new && mv {program}.new {program}"
    );
    let output = host.ssh().arg(line).stdin(File::open(binary)?).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "cannot install {program} on {}: {said}", host.name());
    Ok(said)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_route_visits_each_later_minor_once() {
        let offered = ["1.31.4", "1.32.1", "1.32.3", "1.33.4", "1.34.0", "1.34.3"];
        assert_eq!(route(&offered, "1.31.4", "1.34.3"), ["1.32.3", "1.33.4", "1.34.3"]);
        assert_eq!(route(&offered, "1.33.4", "1.34.3"), ["1.34.3"]);
        assert_eq!(route(&offered, "1.34.0", "1.34.3"), ["1.34.3"]);
    }
}
