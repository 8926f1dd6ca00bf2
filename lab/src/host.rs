//! One host of a lab.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;
use crate::network::Network;
use crate::process::Run;
use crate::spec::Node;
use crate::wait::wait_for;
use crate::{disk, files, helper, network};

/// A host with systemd, sshd, containerd and a kubelet.
///
/// `root`, and `ops` with passwordless sudo, both accept the lab's key.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) node: &'a Node,
}

impl<'a> Host<'a> {
    /// `cp1`, `w2` and so on; also the name of its Node.
    pub fn name(self) -> &'a str {
        &self.node.name
    }

    /// Its address inside the lab's network.
    pub fn address(self) -> Ipv4Addr {
        self.node.address()
    }

    pub fn is_control_plane(self) -> bool {
        self.node.is_control_plane
    }

    /// Runs a shell line as root and returns its output, without trailing white space.
    /// Any exit status but 0 is an error.
    pub fn run(self, line: &str) -> Result<String> {
        self.run_with_input(line, "")
    }

    /// Like [`Host::run`], with `input` on the line's standard input.
    pub fn run_with_input(self, line: &str, input: &str) -> Result<String> {
        self.ssh().arg(line).run_with_input(input)
    }

    /// `ssh` to this host as root. Further arguments are the remote command.
    pub fn ssh(self) -> Command {
        let mut ssh = self.lab.command("ssh");
        // A host that dies mid-command sends no reset, and ssh would wait for ever.
        ssh.arg("-F").arg(self.lab.ssh_config()).args(["-oServerAliveInterval=10", self.name()]);
        ssh
    }

    /// Shuts down cleanly and boots again. Returns when SSH is back, which is before Kubernetes
    /// is: see [`Lab::wait_until_healthy`].
    pub fn reboot(self) -> Result<()> {
        let boot_id = || self.run("cat /proc/sys/kernel/random/boot_id");
        let before = boot_id()?;
        // The delay lets this connection close before sshd is stopped.
        self.run("systemd-run --on-active=0.3 --timer-property=AccuracySec=1ms systemctl reboot")?;
        wait_for(&format!("{} to reboot", self.name()), 150, || {
            ensure!(boot_id()? != before, "it has not shut down yet");
            Ok(())
        })
        .with_context(|| self.lab.sandbox.log(&self.supervisor()))
    }

    /// Kills every process of the host at once. What they had written stays on its disk.
    pub fn power_off(self) -> Result<()> {
        self.lab.sandbox.kill(&format!("hosts/{}", self.name()))
    }

    /// Boots a host that is off, and waits for SSH.
    pub fn power_on(self) -> Result<()> {
        let Lab { sandbox, spec, nodes, .. } = self.lab;
        ensure!(sandbox.member(&self.supervisor()).is_none(), "{} is already on", self.name());
        // A host that shut itself down has left its cgroups behind.
        self.power_off()?;
        files::write(&self.dir().join("layers"), disk::layers(spec)?)?;
        files::write(&self.dir().join("network"), network::host_commands(self.node, nodes))?;
        let mut supervisor = self.lab.command(helper::executable()?);
        supervisor.arg("supervise").arg(sandbox.dir()).arg(self.name());
        sandbox.spawn(&self.supervisor(), &supervisor)?;
        wait_for(&format!("{} to boot", self.name()), 60, || self.run("true"))
            .with_context(|| sandbox.log(&self.supervisor()))?;
        Ok(())
    }

    /// The host's network namespace, until it next boots.
    pub(crate) fn network(self) -> Result<Network> {
        // The supervisor's child made the namespaces, and waits in them for systemd to end.
        Network::of_program(&self.lab.sandbox, &self.supervisor(), "unshare")
            .with_context(|| format!("{} is off", self.name()))
    }

    pub(crate) fn disk(self) -> PathBuf {
        self.dir().join("disk")
    }

    fn dir(self) -> PathBuf {
        self.lab.sandbox.path("hosts").join(self.name())
    }

    /// The cgroup of the process that boots the host.
    fn supervisor(self) -> String {
        format!("hosts/{}/supervisor", self.name())
    }
}
