//! The real OLM v0 in the stand-in's place, if `FUNICULAR_TEST_OLM` names a folder with its `olm`,
//! `catalog` and `opm`. funicular then reads the catalog from `opm serve`, as OLM does.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::Result;
use funicular_lab::wait_for;

use crate::desk::Desk;

/// Killed when dropped.
pub struct Process(pub Child);

pub struct Peer {
    folder: PathBuf,
    pub csv_controller: Option<Process>,
    others: Vec<Process>,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Peer {
    pub fn start(desk: &Desk) -> Result<Option<Self>> {
        let Some(folder) = std::env::var_os("FUNICULAR_TEST_OLM") else { return Ok(None) };
        for plural in ["operators", "operatorconditions", "olmconfigs"] {
            let file =
                format!("../../../shared/data/olm/crds/v0/operators.coreos.com_{plural}.yaml");
            desk.server.kubectl(&[
                "create",
                "-f",
                &Path::new(env!("CARGO_MANIFEST_DIR")).join(file).to_string_lossy(),
            ])?;
        }
        let mut peer = Self { folder: folder.into(), csv_controller: None, others: Vec::new() };
        let flags = "--kubeconfig=kubeconfig --namespace=olm --writeStatusName= --install-plan-retry-timeout=3s";
        peer.others.push(peer.spawn(desk, "catalog", flags)?);
        peer.run_csvs(desk).map(|()| Some(peer))
    }

    pub fn run_csvs(&mut self, desk: &Desk) -> Result<()> {
        let flags = "--namespace=olm --writeStatusName= --writePackageServerStatusName=";
        self.csv_controller = Some(self.spawn(desk, "olm", flags)?);
        Ok(())
    }

    /// Serves the desk's catalog as it is now, and returns the address.
    pub fn serve(&mut self, desk: &Desk) -> Result<String> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let flags = format!(
            "serve catalog --port={} --pprof-addr= --termination-log=/dev/null",
            address.port()
        );
        self.others.push(self.spawn(desk, "opm", &flags)?);
        wait_for("opm", 30, || Ok(TcpStream::connect(address)?))?;
        Ok(address.to_string())
    }

    fn spawn(&self, desk: &Desk, program: &str, flags: &str) -> Result<Process> {
        let mut command = Command::new(self.folder.join(program));
        command.args(flags.split(' ')).current_dir(desk.path("")).env("KUBECONFIG", "kubeconfig");
        let log = File::create(desk.path(&format!("{program}.log")))?;
        Ok(Process(command.stdout(log.try_clone()?).stderr(log).spawn()?))
    }
}
