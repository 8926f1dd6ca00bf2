//! What is known of paths, units and packages: what a change to each needs, and which are not ours to change.

use funicular_core::machine::Effect;

pub const KUBELET: &str = "kubelet.service";
pub const UNITS: &str = "/etc/systemd/system/";
/// systemd reads these in order of name, and the last value wins.
pub const SYSCTLS: &str = "/etc/sysctl.d/zz-funicular.conf";
pub const MODULES: &str = "/etc/modules-load.d/funicular.conf";

pub const KUBERNETES_PACKAGES: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];
/// Each with the unit that it brings.
pub const RUNTIME_PACKAGES: [(&str, &str); 6] = [
    ("containerd", "containerd"),
    ("containerd.io", "containerd"),
    ("cri-o", "crio"),
    ("docker-ce", "docker"),
    ("docker.io", "docker"),
    ("etcd-server", "etcd"),
];
/// Pods or etcd depend on these from one moment to the next.
const VITAL: [&str; 12] = [
    "kubelet",
    "containerd",
    "crio",
    "docker",
    "cri-docker",
    "etcd",
    "systemd-networkd",
    "NetworkManager",
    "networking",
    "firewalld",
    "nftables",
    "iptables",
];
/// Whatever uses these reads them afresh each time.
const READ_AFRESH: [&str; 18] = [
    "/etc/apt/",
    "/etc/containerd/certs.d/",
    "/etc/cron.",
    "/etc/crictl.yaml",
    "/etc/hosts",
    "/etc/issue",
    "/etc/kubernetes/manifests/",
    "/etc/logrotate.d/",
    "/etc/motd",
    "/etc/profile.d/",
    "/etc/ssh/authorized_keys",
    "/etc/sudoers.d/",
    "/etc/yum.repos.d/",
    "/home/",
    "/root/",
    "/usr/local/bin/",
    "/usr/local/sbin/",
    "/var/lib/kubelet/config.json",
];
const READ_BY: [(&str, &str); 8] = [
    ("/etc/containerd/", "containerd"),
    ("/etc/crio/", "crio"),
    ("/etc/default/kubelet", "kubelet"),
    ("/etc/sysconfig/kubelet", "kubelet"),
    ("/etc/kubernetes/kubelet.conf.d/", "kubelet"),
    ("/etc/systemd/journald.conf", "systemd-journald"),
    ("/etc/systemd/timesyncd.conf", "systemd-timesyncd"),
    ("/usr/local/bin/containerd", "containerd"),
];
const NOT_OURS: [(&str, &str); 12] = [
    ("/dev/", "it does not outlast a reboot"),
    ("/proc/", "it does not outlast a reboot"),
    ("/run/", "it does not outlast a reboot"),
    ("/sys/", "it does not outlast a reboot"),
    ("/var/run/", "it does not outlast a reboot"),
    ("/etc/kubernetes/manifests/etcd.", "kubeadm writes it"),
    ("/etc/kubernetes/pki/", "kubeadm looks after it"),
    ("/var/lib/kubelet/config.yaml", "kubeadm writes it"),
    ("/var/lib/kubelet/kubeadm-flags.env", "kubeadm writes it"),
    ("/var/lib/etcd", "it is etcd's"),
    ("/var/lib/funicular", "it is funicular's"),
    ("/etc/systemd/system/funicular-step.", "it is funicular's"),
];

pub fn is_vital(unit: &str) -> bool {
    VITAL.contains(&unit.rsplit_once('.').map_or(unit, |(name, _)| name))
}

/// Without it, the host cannot be reached, or be a node.
pub fn must_run(unit: &str) -> bool {
    ["kubelet", "containerd", "crio", "etcd", "ssh", "sshd"]
        .iter()
        .any(|it| unit == format!("{it}.service"))
}

fn restart(name: &str) -> Effect {
    Effect::Restart(format!("{name}.service"))
}

pub fn of_unit(unit: &str) -> Effect {
    match unit.rsplit_once('.') {
        Some((name, _)) if name.ends_with('@') => Effect::Nothing,
        Some((_, "service" | "socket" | "timer" | "path")) => Effect::Restart(unit.to_owned()),
        _ => Effect::Reboot,
    }
}

/// Only a reboot is sure to make a file of unknown use take effect.
pub fn of_file(path: &str) -> Effect {
    if let Some((_, reader)) =
        READ_BY.iter().find(|(start, _)| path.starts_with(start) && !path.contains("/certs.d/"))
    {
        restart(reader)
    } else if READ_AFRESH.iter().any(|start| path.starts_with(start)) {
        Effect::Nothing
    } else if path.starts_with("/etc/ssh/sshd_config") {
        Effect::Reload("sshd.service".into())
    } else if let Some(within) = path.strip_prefix(UNITS) {
        of_unit(within.split_once(".d/").map_or(within, |(unit, _)| unit))
    } else {
        Effect::Reboot
    }
}

pub fn of_package(name: &str) -> Effect {
    let is_the_system = ["linux-image", "linux-generic", "linux-modules", "kernel"]
        .iter()
        .any(|it| name.starts_with(it))
        || ["systemd", "libc6", "glibc"].contains(&name);
    match RUNTIME_PACKAGES.iter().find(|(package, _)| *package == name) {
        Some((_, unit)) => restart(unit),
        None if is_the_system => Effect::Reboot,
        None => Effect::Nothing,
    }
}

/// Why a release may not write there, if it may not.
pub fn objection(path: &str) -> Option<&'static str> {
    let (folder, name) = path.rsplit_once('/')?;
    let stem = name.split('.').next()?;
    let is_kubeadms = match folder {
        "/etc/kubernetes" => name.strip_suffix(".conf").is_some_and(|it| {
            ["admin", "super-admin", "kubelet", "controller-manager", "scheduler"].contains(&it)
        }),
        "/etc/kubernetes/manifests" => crate::definition::VERSIONED[..3].contains(&stem),
        _ => false,
    };
    if is_kubeadms {
        Some("kubeadm writes it")
    } else if folder.ends_with("bin") && (KUBERNETES_PACKAGES.contains(&name) || name == "etcd") {
        Some("it moves with the release's version, in the order that skew and quorum allow")
    } else if [SYSCTLS, MODULES].contains(&path) {
        Some("`sysctls` and `kernelModules` write it")
    } else {
        NOT_OURS.iter().find(|(start, _)| path.starts_with(start)).map(|&(_, why)| why)
    }
}
