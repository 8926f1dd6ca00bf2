//! The shell that runs on hosts, and the few paths that it and the Rust side must agree on.

#[cfg(test)]
mod tests;

use funicular_core::{Failure, Result, Version};
use funicular_ssh::{Host, Script};

pub const COMMON: &str = include_str!("common.sh");
pub const ACCEPT: &str = include_str!("accept.sh");
pub const ASK_REGISTRY: &str = include_str!("ask-registry.sh");
pub const CLEAR_RULES: &str = include_str!("clear-rules.sh");
pub const KEEP_FILES: &str = include_str!("keep-files.sh");
pub const CONDITION: &str = include_str!("condition.sh");
pub const CRI: &str = include_str!("cri.sh");
pub const FACTS: &str = include_str!("facts.sh");
pub const FENCE: &str = include_str!("fence.sh");
pub const FIREWALL: &str = include_str!("firewall.sh");
pub const FOLLOW: &str = include_str!("follow.sh");
pub const LAUNCH: &str = include_str!("launch.sh");
pub const LAUNCHED: &str = include_str!("launched.sh");
pub const MACHINE: &str = include_str!("machine.sh");
pub const PACKAGES: &str = include_str!("packages.sh");
pub const PAUSE: &str = include_str!("pause.sh");
pub const RENDER: &str = include_str!("render.sh");
pub const STAGE_ETCD: &str = include_str!("stage-etcd.sh");
pub const STAGE_MACHINE: &str = include_str!("stage-machine.sh");
pub const STAGE_PACKAGES: &str = include_str!("stage-packages.sh");
pub const SYSTEM: &str = include_str!("system.sh");
/// Written to the host as one file, `step.sh`. Start reading at `step/main.sh`.
pub const STEP: &str = concat!(
    include_str!("common.sh"),
    include_str!("step/basics.sh"),
    include_str!("step/frame.sh"),
    include_str!("step/files.sh"),
    include_str!("firewall.sh"),
    include_str!("step/service.sh"),
    include_str!("step/leases.sh"),
    include_str!("step/stop.sh"),
    include_str!("step/prove.sh"),
    include_str!("step/kubelet.sh"),
    include_str!("step/etcd.sh"),
    include_str!("packages.sh"),
    include_str!("step/packages.sh"),
    include_str!("system.sh"),
    include_str!("step/machine.sh"),
    include_str!("step/reboot.sh"),
    include_str!("step/main.sh"),
);
/// The same for a restore. Start reading at `step/restore.sh`.
pub const RESTORE_STEP: &str = concat!(
    include_str!("common.sh"),
    include_str!("step/basics.sh"),
    include_str!("step/frame.sh"),
    include_str!("step/files.sh"),
    include_str!("step/stop.sh"),
    include_str!("step/prove.sh"),
    include_str!("step/kubelet.sh"),
    include_str!("step/restore.sh"),
);
pub const TRIAL: &str = include_str!("trial.sh");
pub const TRY_FORWARDING: &str = include_str!("try-forwarding.sh");
pub const WORKSPACE: &str = include_str!("workspace.sh");
const READ: &str = include_str!("read.sh");

/// funicular's own folder on a host. `common.sh` calls it `ROOT`.
pub const ROOT: &str = "/var/lib/funicular";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// The name under which kubeadm looks for a patch of that file.
pub const KUBELET_PATCH: &str = "kubeletconfiguration+merge.json";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const STAGED: &str = "/var/lib/funicular/staged";
/// `system.sh` calls it `BLOBS`.
pub const STAGED_MACHINE: &str = "/var/lib/funicular/staged-machine";

pub fn staged_path(version: Version, binary: &str) -> String {
    format!("{STAGED}/{version}/{binary}")
}

/// Apart from the rest, which an upgraded kubelet's step clears.
pub fn staged_etcd(version: Version, binary: &str) -> String {
    format!("{STAGED}-etcd/{version}/{binary}")
}

pub async fn read<const N: usize>(host: &Host, paths: [&str; N]) -> Result<[String; N]> {
    let script = Script::new(format!("read {}", paths.join(", ")), &[READ]).arguments(paths);
    texts(host.name(), &host.run(&script).await?.text())
}

/// Takes apart the output of a script that prints `N` texts, each ended by NUL.
pub fn texts<const N: usize>(host: &str, output: &str) -> Result<[String; N]> {
    let texts: Vec<String> = output.split_terminator('\0').map(str::to_owned).collect();
    texts.try_into().map_err(|_| Failure::new(format!("{host}: a file there is not text")))
}
