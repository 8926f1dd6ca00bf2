//! A running cluster, and what a test can do to it.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::balancer::{Balancer, haproxy, keepalived};
use crate::cgroup::CgroupVersion;
use crate::host::Host;
use crate::http::ApiClient;
use crate::network::{self, Network};
use crate::probe::Probe;
use crate::process::{Run, announce, in_parallel};
use crate::running::{self, Process};
use crate::sandbox::{self, Sandbox};
use crate::software::{images, kubernetes};
use crate::spec::{Node, Spec};
use crate::{access, cache, files, health, machine, state};

const SPEC: &str = "spec.json";
const CLUSTER_DNS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);

/// A kubeadm cluster in a network of its own, serving the Deployment `web`.
///
/// Dropping the lab that [`Lab::start`] returned removes it.
pub struct Lab {
    pub(crate) sandbox: Sandbox,
    pub(crate) network: Network,
    pub(crate) spec: Spec,
    pub(crate) nodes: Vec<Node>,
}

impl Lab {
    /// Returns a healthy cluster. The first start of a spec builds and saves it, which takes
    /// minutes; later ones restore it. Labs that are up together need different names.
    pub fn start(name: &str, spec: &Spec) -> Result<Self> {
        let began = Instant::now();
        machine::prepare()?;
        spec.validate()?;
        let sandbox = Sandbox::create(name)?;
        kubernetes::create_mirror(&sandbox.path("mirror"), &spec.versions())?;
        let nodes = spec.shape.nodes();
        let network = Network::create(&sandbox, &spec.versions())?;
        let lab = Self { sandbox, network, spec: spec.clone(), nodes };
        files::write(&lab.ssh_config(), access::ssh_config(lab.sandbox.dir(), spec.shape))?;
        files::write(&lab.inventory(), access::inventory(spec.shape))?;
        files::write(&lab.sandbox.path(SPEC), serde_json::to_string(spec)?)?;
        if spec.balancer != Balancer::MovingAddress {
            haproxy::start(&lab)?;
        }

        state::restore(&lab)?;
        health::revive(&lab)?;
        announce(&format!(
            "{name} is up after {:.0?}: {} hosts, Kubernetes {}, {}",
            began.elapsed(),
            spec.shape,
            spec.kubernetes,
            CgroupVersion::detect(),
        ));
        Ok(lab)
    }

    /// Leaves the lab up after this program ends, until [`Lab::remove`].
    pub fn keep(&self) -> Result<()> {
        self.sandbox.keep()
    }

    /// Finds a lab that another program started. Dropping the result leaves it up.
    pub fn attach(name: &str) -> Result<Self> {
        let sandbox = Sandbox::open(name)?;
        let network = Network::of(&sandbox).context("run `cargo xtask lab down`, then `lab up`")?;
        let spec: Spec = serde_json::from_str(&files::read(&sandbox.path(SPEC))?)?;
        Ok(Self { sandbox, network, nodes: spec.shape.nodes(), spec })
    }

    /// Removes a kept lab, if it is up, and the remains of labs whose programs were killed.
    pub fn remove(name: &str) -> Result<()> {
        sandbox::remove(name)
    }

    /// Removes every lab and everything cached.
    pub fn clean() -> Result<()> {
        sandbox::remove_all()?;
        cache::clear()
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// `cp1`, `cp2`, ..., then `w1`, `w2`, ...
    pub fn hosts(&self) -> Vec<Host<'_>> {
        self.nodes.iter().map(|node| Host { lab: self, node }).collect()
    }

    /// Panics if there is no such host; [`Lab::find_host`] does not.
    #[track_caller]
    pub fn host(&self, name: &str) -> Host<'_> {
        match self.find_host(name) {
            Ok(host) => host,
            Err(error) => panic!("{error}"),
        }
    }

    pub fn find_host(&self, name: &str) -> Result<Host<'_>> {
        self.hosts().into_iter().find(|host| host.name() == name).with_context(|| {
            let names: Vec<_> = self.hosts().into_iter().map(Host::name).collect();
            format!("the lab has no host {name}: choose one of {}", names.join(", "))
        })
    }

    /// A command that runs inside the lab's network. The child's pid is the program's own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.network.command(program)
    }

    /// Runs kubectl as the administrator and returns its output, without trailing white space.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "")
    }

    /// Like [`Lab::kubectl`], with `input` on its standard input.
    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.kubectl_command()?.args(arguments).run_with_input(input)
    }

    /// kubectl, set up for this cluster and ready for arguments.
    pub fn kubectl_command(&self) -> Result<Command> {
        let mut kubectl =
            self.command(kubernetes::binaries(&self.spec.kubernetes)?.join("kubectl"));
        kubectl.env("KUBECONFIG", self.kubeconfig());
        kubectl.env("KUBECACHEDIR", self.sandbox.path("kubectl-cache"));
        Ok(kubectl)
    }

    /// An Ansible inventory in INI form, which logs in as root.
    pub fn inventory(&self) -> PathBuf {
        self.sandbox.path(access::INVENTORY)
    }

    /// A file for `ssh -F`, with the lab's key and strict checking of the hosts' known keys.
    pub fn ssh_config(&self) -> PathBuf {
        self.sandbox.path(access::SSH_CONFIG)
    }

    /// The administrator's kubeconfig. Its server is reachable inside the lab's network only.
    pub fn kubeconfig(&self) -> PathBuf {
        self.sandbox.path(access::KUBECONFIG)
    }

    /// This lab's own folder of binaries, laid out like the official download site.
    ///
    /// A test may edit or delete checksums, and delete or replace binaries. It must not write
    /// into a binary, which is a hard link into the cache.
    pub fn mirror(&self) -> PathBuf {
        self.sandbox.path("mirror")
    }

    /// The registry's `host:port`. It speaks plain HTTP.
    pub fn registry(&self) -> String {
        network::REGISTRY.to_string()
    }

    /// Limits all downloads from the registry together, including those under way.
    pub fn throttle_registry(&self, bytes_per_second: Option<u32>) -> Result<()> {
        ensure!(bytes_per_second != Some(0), "the slowest rate is 1 byte a second");
        let rate = bytes_per_second.map(|rate| rate.to_string()).unwrap_or_default();
        files::write(&self.sandbox.path(network::REGISTRY_RATE), rate)
    }

    /// Makes this lab's registry deny that it has a tag. Hosts keep what they have pulled.
    pub fn hide_image(&self, name: &str, tag: &str) -> Result<()> {
        let (shown, hidden) = self.tag_locations(name, tag);
        files::rename(&shown, &hidden).with_context(|| format!("the registry has no {name}:{tag}"))
    }

    /// Undoes [`Lab::hide_image`].
    pub fn reveal_image(&self, name: &str, tag: &str) -> Result<()> {
        let (shown, hidden) = self.tag_locations(name, tag);
        files::rename(&hidden, &shown).with_context(|| format!("{name}:{tag} is not hidden"))
    }

    /// Adds an image whose one layer holds `bytes` that no other image has.
    pub fn offer_image(&self, name: &str, tag: &str, bytes: u64) -> Result<()> {
        let storage = self.sandbox.path(network::REGISTRY_STORAGE);
        let store = images::Store::new(&storage);
        let layer = store.layer(|tree| {
            let mut noise = std::io::Read::take(std::fs::File::open("/dev/urandom")?, bytes);
            Ok(std::io::copy(&mut noise, &mut std::fs::File::create(tree.join("noise"))?)
                .map(drop)?)
        })?;
        store.image(name, tag, &[&layer], &[])
    }

    /// For good: its port then refuses connections.
    pub fn stop_registry(&self) -> Result<()> {
        self.sandbox.kill("throttle").and_then(|()| self.sandbox.kill("registry"))
    }

    /// The folder of the logs of haproxy, the registry and each host's boot.
    pub fn logs(&self) -> PathBuf {
        self.sandbox.path("logs")
    }

    /// A shell line for the machine, which stops haproxy from sending new connections to the
    /// control plane that `FUNICULAR_HOST` names. Fails if the lab has no haproxy.
    pub fn disable_server_hook(&self) -> Result<String> {
        haproxy::hook(self, "disable")
    }

    /// The line that undoes [`Lab::disable_server_hook`].
    pub fn enable_server_hook(&self) -> Result<String> {
        haproxy::hook(self, "enable")
    }

    /// The control planes that get new connections to the endpoint: haproxy's healthy servers,
    /// or the holder of the moving address.
    pub fn servers_in_service(&self) -> Result<Vec<String>> {
        match self.spec.balancer {
            Balancer::Retrying | Balancer::HealthChecksOnly => haproxy::in_service(self),
            Balancer::MovingAddress => keepalived::in_service(self),
        }
    }

    /// Starts measuring what the cluster's users would notice. The API must be up.
    pub fn probe(&self) -> Result<Probe> {
        Probe::start(self)
    }

    /// Every Kubernetes and etcd process, with the version that its own executable reports.
    /// Ordered by host, then by component.
    pub fn running(&self) -> Result<Vec<Process>> {
        Ok(in_parallel(self.hosts(), running::on)?.concat())
    }

    /// Asks cluster DNS, at its Service address, for the IPv4 address of a full name.
    pub fn resolve(&self, name: &str) -> Result<Ipv4Addr> {
        let lookup = format!("timeout 3 busybox nslookup -type=a '{name}' {CLUSTER_DNS}");
        let answer = self.host("cp1").run(&lookup)?;
        // The server's own address comes first, but with a port, so it does not parse.
        let mut addresses = answer.lines().filter_map(|line| line.strip_prefix("Address:"));
        addresses
            .find_map(|address| address.trim().parse().ok())
            .with_context(|| format!("cluster DNS has no address for {name}:\n{answer}"))
    }

    /// Waits until leaders and nodes have renewed their leases, every pod has become ready since
    /// its host booted, and the workload and DNS answer.
    pub fn wait_until_healthy(&self) -> Result<()> {
        health::wait(self, Timestamp::now())
    }

    pub(crate) fn api(&self) -> Result<ApiClient> {
        ApiClient::new(
            &self.network,
            self.spec.balancer.endpoint(),
            &files::read(&self.kubeconfig())?,
        )
    }

    fn tag_locations(&self, name: &str, tag: &str) -> (PathBuf, PathBuf) {
        let storage = self.sandbox.path(network::REGISTRY_STORAGE);
        let hidden = self.sandbox.path("hidden-images").join(name).join(tag);
        (images::Store::new(&storage).tag_dir(name, tag), hidden)
    }
}
