//! The hub: a network namespace with a bridge and no uplink, and a registry.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::process::Run;
use crate::sandbox::Sandbox;
use crate::software::{debian, images};
use crate::spec::Node;
use crate::wait::wait_for;
use crate::{files, helper, http};

/// Every lab has a namespace of its own, so all can use the same addresses.
pub const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub const REGISTRY: SocketAddrV4 = SocketAddrV4::new(HUB, 5000);
const UNTHROTTLED_REGISTRY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 5001);

/// kubeadm's default.
const SERVICE_SUBNET: &str = "10.96.0.0/12";

/// Files in the lab's folder.
pub const REGISTRY_STORAGE: &str = "registry";
pub const REGISTRY_RATE: &str = "registry-rate";

const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// A network namespace: the hub's, unless it was asked for by another name.
#[derive(Clone)]
pub struct Network {
    namespace: PathBuf,
}

impl Network {
    pub fn create(sandbox: &Sandbox, versions: &[&str]) -> Result<Self> {
        let network = Self::empty(sandbox, "hub")?;
        // Without a fixed address, a bridge changes its own as hosts come and go.
        network.configure(&format!(
            "link set lo up\n\
             link add br0 address 02:77:00:00:00:01 type bridge\n\
             address add {HUB}/24 dev br0\n\
             link set br0 up\n"
        ))?;
        network.within(|| {
            fs::write("/proc/sys/net/ipv4/ip_forward", "0")?;
            Ok(fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0")?)
        })?;
        network.start_registry(sandbox, versions)?;
        Ok(network)
    }

    pub fn of(sandbox: &Sandbox) -> Result<Self> {
        Self::held_by(sandbox, "hub")
    }

    /// A new namespace with nothing in it, which lasts as long as the cgroup `group`.
    pub fn empty(sandbox: &Sandbox, group: &str) -> Result<Self> {
        sandbox.spawn(group, Command::new("unshare").args(["--net", "sleep", "infinity"]))?;
        wait_for("the lab's network", 10, || Self::held_by(sandbox, group))
            .with_context(|| sandbox.log(group))
    }

    /// The namespace that [`Network::empty`] made.
    pub fn held_by(sandbox: &Sandbox, group: &str) -> Result<Self> {
        // The process is in its cgroup a moment before it is in its namespace.
        Self::of_program(sandbox, group, "sleep").context("the lab's network is not there")
    }

    /// The namespace of the process in `group` that runs `program`.
    pub fn of_program(sandbox: &Sandbox, group: &str, program: &str) -> Option<Self> {
        let pid = sandbox.members(group).into_iter().find(|pid| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == program)
        })?;
        Some(Self { namespace: format!("/proc/{pid}/ns/net").into() })
    }

    pub fn namespace(&self) -> &Path {
        &self.namespace
    }

    /// Runs `ip` commands, one on each line.
    pub fn configure(&self, commands: &str) -> Result<()> {
        self.command("ip").args(["-batch", "-"]).run_with_input(commands).map(drop)
    }

    /// nsenter does not fork, so the child's pid is the program's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace.display())).arg("--").arg(program);
        for variable in PROXY_VARIABLES {
            command.env_remove(variable).env_remove(variable.to_uppercase());
        }
        command
    }

    pub fn connect(&self, address: SocketAddrV4) -> Result<TcpStream> {
        let stream = self
            .within(|| Ok(TcpStream::connect_timeout(&address.into(), http::TIMEOUT)?))
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(http::TIMEOUT))?;
        stream.set_write_timeout(Some(http::TIMEOUT))?;
        Ok(stream)
    }

    /// At the hub's address.
    pub fn listen(&self, port: u16) -> Result<TcpListener> {
        self.within(|| Ok(TcpListener::bind((HUB, port))?))
    }

    /// Runs `job` on a thread inside the namespace. Sockets that it opens stay inside.
    fn within<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let namespace = File::open(&self.namespace).context("the lab's network is gone")?;
        thread::scope(|scope| scope.spawn(|| enter(&namespace).and_then(|()| job())).join())
            .map_err(|_| anyhow!("a thread in the lab's network panicked"))?
    }

    fn start_registry(&self, sandbox: &Sandbox, versions: &[&str]) -> Result<()> {
        // A tree of links lets this lab hide an image from itself alone.
        let storage = sandbox.path(REGISTRY_STORAGE);
        for part in images::storage(versions)? {
            files::link_tree(&part, &storage)?;
        }
        let config = serde_json::json!({
            "version": "0.1",
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": storage}},
            "http": {"addr": UNTHROTTLED_REGISTRY},
        });
        files::write(&sandbox.path("registry.yaml"), config.to_string())?;
        let mut registry = self.debian_command("usr/bin/docker-registry")?;
        sandbox.spawn("registry", registry.args(["serve", "registry.yaml"]))?;

        let mut throttle = self.command(helper::executable()?);
        throttle.arg("throttle").args([REGISTRY, UNTHROTTLED_REGISTRY].map(|a| a.to_string()));
        sandbox.spawn("throttle", throttle.arg(REGISTRY_RATE))?;
        wait_for("the registry", 30, || http::get(self, REGISTRY, "/v2/"))
            .with_context(|| sandbox.log("registry"))?;
        Ok(())
    }

    pub fn debian_command(&self, path: &str) -> Result<Command> {
        let [loader, arguments @ ..] = debian::program(path)?;
        let mut command = self.command(loader);
        command.args(arguments);
        Ok(command)
    }
}

/// The `ip` commands that set up a host's side of the network.
pub fn host_commands(node: &Node, nodes: &[Node]) -> String {
    let mut commands = vec![
        "link set lo up".to_owned(),
        // The same after every boot, so that the neighbours' ARP caches stay true.
        format!("link set eth0 address 02:77:00:00:00:{:02x} up", node.number),
        format!("address add {}/24 dev eth0", node.address()),
        // Kubernetes wants a default route. This one ends at the hub, which forwards nothing.
        format!("route add default via {HUB}"),
        // A pod that calls a Service before kube-proxy has written its rules would wait 30 s for
        // the silent hub. Refused at once, it tries again.
        format!("rule add iif cni0 to {SERVICE_SUBNET} unreachable"),
    ];
    for other in nodes.iter().filter(|other| other.name != node.name) {
        commands.push(format!("route add {} via {}", other.pod_subnet(), other.address()));
    }
    commands.join("\n") + "\n"
}

#[cfg(target_os = "linux")]
fn enter(namespace: &impl AsFd) -> Result<()> {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_namespace: &impl AsFd) -> Result<()> {
    anyhow::bail!("the lab needs Linux")
}
