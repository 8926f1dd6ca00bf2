//! What really runs on a host, found without Kubernetes and without funicular.

use anyhow::{Context, Result};

use crate::host::Host;

const COMPONENTS: [&str; 6] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubelet",
];

/// A running Kubernetes or etcd process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub host: String,
    /// The program's name, such as `kube-apiserver` or `etcd`.
    pub component: String,
    /// As in `1.34.3` or `3.5.16`.
    pub version: String,
    /// As the host sees it.
    pub pid: u32,
}

pub(crate) fn on(host: Host) -> Result<Vec<Process>> {
    // Processes come and go during the search, which find counts as a failure.
    let executables = host.run("find /proc/[0-9]*/exe -printf '%h %l\\n' 2>/dev/null; true")?;
    let mut processes = Vec::new();
    for (pid, component) in executables.lines().filter_map(parse_executable) {
        // /proc/PID/exe is the file that is running, even if it has since been replaced on disk.
        let exe = format!("/proc/{pid}/exe");
        let report = host.run(&format!("{exe} --version || ! test -e {exe}"))?;
        if report.is_empty() {
            continue;
        }
        let version = parse_version(&report)
            .with_context(|| format!("{component} on {} reports `{report}`", host.name()))?;
        processes.push(Process {
            host: host.name().to_owned(),
            component: component.to_owned(),
            version: version.to_owned(),
            pid,
        });
    }
    processes.sort();
    Ok(processes)
}

fn parse_executable(line: &str) -> Option<(u32, &'static str)> {
    let (pid, path) = line.strip_prefix("/proc/")?.split_once(' ')?;
    let program = path.trim_end_matches(" (deleted)").rsplit('/').next()?;
    Some((pid.parse().ok()?, COMPONENTS.into_iter().find(|component| *component == program)?))
}

fn parse_version(report: &str) -> Option<&str> {
    let line = report.lines().next()?;
    line.strip_prefix("Kubernetes v").or_else(|| line.strip_prefix("etcd Version: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_recognised_after_its_file_was_replaced() {
        assert_eq!(parse_executable("/proc/7 /usr/bin/kubelet (deleted)"), Some((7, "kubelet")));
        assert_eq!(parse_executable("/proc/8 /usr/bin/etcdctl"), None);
    }
}
