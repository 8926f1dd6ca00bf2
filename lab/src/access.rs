//! The keys and files with which ssh, Ansible and funicular reach a lab's hosts.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::spec::{Node, Shape};
use crate::{disk, files};

/// The folder of the user's key, `known_hosts` and the kubeconfig. It is saved with the cluster.
pub const CREDENTIALS: &str = "credentials";
pub const KUBECONFIG: &str = "credentials/admin.conf";
pub const SSH_CONFIG: &str = "ssh_config";
pub const INVENTORY: &str = "inventory.ini";

/// Makes the user's key and one for each host, and introduces them to each other.
pub fn create_keys(lab: &Path, disks: &[(&Node, &Path)]) -> Result<()> {
    let credentials = lab.join(CREDENTIALS);
    files::create_dir(&credentials)?;
    let user_key = generate_key(&credentials.join("id_ed25519"))?;
    let mut known_hosts = Vec::new();
    for (node, disk) in disks {
        let ssh = disk::etc(disk).join("ssh");
        files::write(&ssh.join("lab_authorized_keys"), &user_key)?;
        let host_key = generate_key(&ssh.join("lab_host_key"))?;
        known_hosts.push(format!("{},{} {host_key}", node.name, node.address()));
    }
    files::write(&credentials.join("known_hosts"), known_hosts.concat())
}

/// Returns the public half.
fn generate_key(path: &Path) -> Result<String> {
    Command::new("ssh-keygen").args(["-qted25519", "-Clab", "-N", "", "-f"]).arg(path).run()?;
    files::read(&path.with_extension("pub"))
}

pub fn ssh_config(lab: &Path, shape: Shape) -> String {
    let alias = |node: &Node| format!("Host {}\n  HostName {}\n", node.name, node.address());
    let aliases: Vec<_> = shape.nodes().iter().map(alias).collect();
    let credentials = lab.join(CREDENTIALS);
    // The default key exchange is post-quantum, and costs a tenth of a second a connection.
    format!(
        "{aliases}Host *
  User root
  IdentityFile \"{credentials}/id_ed25519\"
  IdentitiesOnly yes
  UserKnownHostsFile \"{credentials}/known_hosts\"
  StrictHostKeyChecking yes
  KexAlgorithms curve25519-sha256
  BatchMode yes
  ConnectTimeout 10
  LogLevel ERROR
",
        aliases = aliases.concat(),
        credentials = credentials.display(),
    )
}

pub fn inventory(shape: Shape) -> String {
    let group = |control_plane: bool| {
        let members = shape.nodes().into_iter().filter(|n| n.is_control_plane == control_plane);
        let lines = members.map(|node| format!("{} ansible_host={}", node.name, node.address()));
        lines.collect::<Vec<_>>().join("\n")
    };
    format!(
        "[kube_control_plane]\n{}\n\n[kube_node]\n{}\n\n\
         [etcd:children]\nkube_control_plane\n\n[all:vars]\nansible_user=root\n",
        group(true),
        // Without workers, the control planes run the workload.
        group(!shape.has_workers()),
    )
}
