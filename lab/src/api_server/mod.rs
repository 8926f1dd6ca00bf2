//! The API tier: a real control plane as plain processes on loopback, with no nodes.

pub mod daemons;
pub mod pki;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use self::daemons::Daemons;
use crate::machine;
use crate::process::Run;
use crate::software::{DEFAULT_KUBERNETES, etcd, kubernetes};
use crate::wait::wait_for;

/// etcd, kube-apiserver, kube-controller-manager and kube-scheduler, at Kubernetes 1.33.4.
///
/// It needs no root, and any number can run at once. The processes are killed when this value is
/// dropped or its program dies. Approved certificate requests are signed.
pub struct ApiServer {
    // Declared before the folder, so that the processes die before their files go.
    daemons: Daemons,
    dir: TempDir,
    binaries: PathBuf,
    etcd_url: String,
}

impl ApiServer {
    /// Returns once the API is ready and the controllers and the scheduler are at work.
    pub fn start() -> Result<Self> {
        if let Some(obstacle) = machine::api_tier_obstacle() {
            bail!("the API tier cannot run here: {obstacle}");
        }
        let binaries = kubernetes::binaries(DEFAULT_KUBERNETES)?;
        let etcd = etcd::etcd_binary()?;
        let dir = tempfile::Builder::new().prefix("funicular-api-").tempdir()?;
        let [client_port, peer_port, api_port] = free_ports()?;
        pki::create(dir.path(), api_port)?;
        let etcd_url = format!("http://127.0.0.1:{client_port}");
        let peer_url = format!("http://127.0.0.1:{peer_port}");
        let mut server = Self { daemons: Daemons::new(dir.path()), dir, binaries, etcd_url };

        let etcd_url = server.etcd_url.clone();
        server.daemons.spawn(
            &etcd,
            &format!(
                "--data-dir=etcd --unsafe-no-fsync \
                 --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url} \
                 --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} \
                 --initial-cluster=default={peer_url}"
            ),
        )?;
        // The usual reconciler refuses a loopback address as the `kubernetes` Service's endpoint.
        server.spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={api_port} \
                 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
                 --tls-cert-file=server.crt --tls-private-key-file=server.key \
                 --client-ca-file=ca.crt --authorization-mode=Node,RBAC --allow-privileged \
                 --service-cluster-ip-range=10.96.0.0/16 \
                 --service-account-issuer=https://kubernetes.default.svc \
                 --service-account-key-file=tokens.pub \
                 --service-account-signing-key-file=tokens.key"
            ),
        )?;
        server.wait_for("the API server", "/readyz")?;

        server.spawn(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --secure-port=0 --kube-api-qps=200 --kube-api-burst=400 \
             --root-ca-file=ca.crt --service-account-private-key-file=tokens.key \
             --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key \
             --flex-volume-plugin-dir=plugins",
        )?;
        server.spawn("kube-scheduler", "--kubeconfig=kubeconfig --secure-port=0")?;
        server.wait_for("the controllers", "/api/v1/namespaces/default/serviceaccounts/default")?;
        server.wait_for(
            "the scheduler",
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler",
        )?;
        Ok(server)
    }

    /// Kills the controller-manager, which leaves its Lease looking valid.
    pub fn kill_controller_manager(&mut self) {
        self.daemons.kill("kube-controller-manager");
    }

    /// A kubeconfig for a member of `system:masters`, who may also impersonate anyone.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// Where the control plane's etcd serves clients, without TLS.
    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    /// Runs kubectl and returns its output, without trailing white space.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "")
    }

    /// Like [`ApiServer::kubectl`], with `input` on its standard input.
    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.kubectl_command().args(arguments).run_with_input(input)
    }

    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(self.binaries.join("kubectl"));
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.dir.path().join("kubectl-cache"));
        command
    }

    fn spawn(&mut self, program: &str, flags: &str) -> Result<()> {
        self.daemons.spawn(&self.binaries.join(program), flags)
    }

    fn wait_for(&self, what: &str, path: &str) -> Result<()> {
        wait_for(what, 90, || self.kubectl(&["get", "--request-timeout=5s", "--raw", path]))
            .with_context(|| self.daemons.logs())?;
        Ok(())
    }
}

/// All are held at once, so that they differ.
pub fn free_ports() -> Result<[u16; 3]> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let [a, b, c] = [listen()?, listen()?, listen()?];
    Ok([a.local_addr()?.port(), b.local_addr()?.port(), c.local_addr()?.port()])
}
