//! A host's disk: `upper`, the changes to the shared root filesystem, and the few folders that
//! cannot be on an overlay.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use crate::balancer::{Balancer, keepalived};
use crate::network::{HUB, REGISTRY};
use crate::process::Run;
use crate::software::{debian, etcd, images, kubernetes};
use crate::spec::{Node, Spec};
use crate::{cache, files};

/// Units that would touch the machine's kernel, or only waste its time.
const MASKED_UNITS: &str = "apt-daily.timer apt-daily-upgrade.timer console-getty.service \
    dev-hugepages.mount docker-registry.service dpkg-db-backup.timer e2scrub_all.timer \
    e2scrub_reap.service fstrim.timer getty.target haproxy.service kmod-static-nodes.service \
    modprobe@.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
    sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
    sys-kernel-tracing.mount systemd-binfmt.service systemd-journald-audit.socket \
    systemd-logind.service systemd-modules-load.service systemd-pstore.service \
    systemd-random-seed.service systemd-remount-fs.service systemd-sysctl.service";

/// Files under `/etc` that are the same on every host.
const COMMON_FILES: [(&str, &str); 7] = [
    ("systemd/system/kubelet.service", include_str!("../assets/kubelet.service")),
    ("systemd/system/kubelet.service.d/10-kubeadm.conf", include_str!("../assets/10-kubeadm.conf")),
    // A host cannot load modules, and its root may lack the right to raise limits.
    (
        "systemd/system/containerd.service.d/lab.conf",
        "[Service]\nExecStartPre=\nOOMScoreAdjust=0\nLimitNOFILE=20000\n",
    ),
    // An API server with open watches would hold up a reboot for a minute.
    ("systemd/system/cri-containerd-.scope.d/lab.conf", "[Scope]\nTimeoutStopSec=2\n"),
    ("systemd/journald.conf.d/lab.conf", "[Journal]\nReadKMsg=no\nAudit=no\nRateLimitBurst=0\n"),
    (
        "ssh/sshd_config.d/lab.conf",
        "UsePAM no\nPasswordAuthentication no\nHostKey /etc/ssh/lab_host_key\n\
         AuthorizedKeysFile /etc/ssh/lab_authorized_keys .ssh/authorized_keys\n",
    ),
    ("sudoers.d/ops", "ops ALL=(ALL:ALL) NOPASSWD: ALL\n"),
];

/// The read-only layers beneath a host's disk, as overlayfs wants them written.
pub fn layers(spec: &Spec) -> Result<String> {
    let version = &spec.kubernetes;
    let programs = cache::entry(&format!("host-programs-{version}"), |dir| {
        let bin = dir.join("usr/bin");
        for program in kubernetes::HOST_PROGRAMS {
            files::hard_link(&kubernetes::binaries(version)?.join(program), &bin.join(program))?;
        }
        files::hard_link(&etcd::etcdctl_binary()?, &bin.join("etcdctl"))
    })?;
    let mut layers = vec![programs, debian::root_filesystem()?];
    if spec.balancer == Balancer::MovingAddress {
        layers.insert(0, keepalived::layer()?);
    }
    Ok(layers.iter().map(|layer| layer.to_string_lossy()).collect::<Vec<_>>().join(":"))
}

/// Makes the disk of a host that has never booted.
pub fn create(disk: &Path, node: &Node, nodes: &[Node]) -> Result<()> {
    let etc = etc(disk);
    let write = |path: &str, contents: &str| files::write(&etc.join(path), contents);
    for (path, contents) in COMMON_FILES {
        write(path, contents)?;
    }
    let units = etc.join("systemd/system");
    for unit in MASKED_UNITS.split_whitespace() {
        files::symlink("/dev/null", &units.join(unit))?;
    }
    files::symlink("../kubelet.service", &units.join("multi-user.target.wants/kubelet.service"))?;
    files::create_dir(&etc.join("kubernetes/manifests"))?;
    files::create_dir(&disk.join("upper/usr/lib/modules"))?;

    write("hostname", &format!("{}\n", node.name))?;
    write("machine-id", &format!("{:032x}\n", node.address().to_bits()))?;
    let names: Vec<_> = nodes.iter().map(|n| format!("{} {}\n", n.address(), n.name)).collect();
    write("hosts", &format!("127.0.0.1 localhost\n{}", names.concat()))?;
    // Nothing listens there, so a look-up fails at once and inside the lab.
    write("resolv.conf", &format!("nameserver {HUB}\n"))?;
    let containerd = format!(
        include_str!("../assets/containerd.toml"),
        registry = REGISTRY,
        sandbox_tag = images::SANDBOX_TAG,
    );
    write("containerd/config.toml", &containerd)?;
    write("cni/net.d/10-lab.conflist", &pod_network(node))?;
    add_kernel_config(disk)
}

/// Gives a host that has never booted the crictl that an older kubeadm needs.
pub fn add_crictl(disk: &Path) -> Result<()> {
    let crictl = disk.join("upper/usr/bin/crictl");
    files::write(&crictl, include_str!("../assets/crictl.sh"))?;
    Ok(fs::set_permissions(crictl, Permissions::from_mode(0o755))?)
}

/// What the host sees as its `/etc`, as far as it differs from Debian's.
pub fn etc(disk: &Path) -> PathBuf {
    disk.join("upper/etc")
}

/// Moves a stopped host's files into a filesystem of a fixed size, in the sparse file `disk.img`.
pub fn limit(disk: &Path, mebibytes: u64) -> Result<()> {
    let image = disk.with_extension("img");
    File::create(&image)?.set_len(mebibytes << 20)?;
    Command::new("mkfs.ext4")
        .args(["-q", "-m0", "-d"])
        .args([disk, &image])
        .run()
        .with_context(|| format!("the host's files may not fit in {mebibytes} MiB: allow more"))?;
    files::remove_tree(disk)
}

fn pod_network(node: &Node) -> String {
    let bridge = json!({
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "hairpinMode": true,
        // Kept under /run, so that addresses are forgotten when their pods die with the host.
        "ipam": {"type": "host-local", "subnet": node.pod_subnet(), "dataDir": "/run/cni-ipam"},
    });
    json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]}).to_string()
}

/// kubeadm's preflight checks look in `/boot` when the kernel does not publish its configuration.
fn add_kernel_config(disk: &Path) -> Result<()> {
    let release = files::read(Path::new("/proc/sys/kernel/osrelease"))?;
    let path = format!("boot/config-{}", release.trim());
    match fs::read(Path::new("/").join(&path)) {
        Ok(config) => files::write(&disk.join("upper").join(path), config),
        Err(_) => Ok(()),
    }
}
