//! What a host step is told: its settings, its files, and what must not have changed.

use std::fmt::{Display, Write as _};

use funicular_core::{Failure, Result, TurnAway, Version};
use funicular_engine::Context;
use funicular_release::machine::Change;
use funicular_ssh::Script;
use serde_json::Value;

use super::Acting;
use crate::action::{Action, Restart};
use crate::manifest::{Component, Manifest};
use crate::phases;
use crate::scripts::{self, staged_etcd, staged_path};
use crate::snapshot::{ControlPlane, Host};

/// What one run of `step.sh` is to do.
#[derive(Default)]
pub struct HostStep<'a> {
    pub restart: Option<Restart>,
    pub stops_etcd: bool,
    pub manifests: Vec<(Component, &'a Manifest)>,
    pub kubelet: Option<Version>,
    pub etcd_service: Option<Version>,
    /// It gives the last etcd member a new minor, after which the old one may no longer start.
    pub is_one_way: bool,
    pub machine: Option<&'a Change>,
}

impl<'a> HostStep<'a> {
    /// What `action` does besides restarting a control plane.
    pub fn on_node(action: &'a Action) -> Self {
        let kubelet = match action {
            Action::UpgradeKubelet { version, .. } => Some(*version),
            _ => None,
        };
        Self { kubelet, machine: action.machine(), ..Self::default() }
    }
}

/// The inputs of `step.sh` and `launch.sh`.
#[derive(Default)]
pub struct Inputs {
    pub settings: String,
    /// By name within the step's folder.
    pub files: Vec<(String, String)>,
    /// Lines of checksum and path.
    pub unchanged: String,
    /// Paths to save, and to put back on a revert.
    saved: Vec<String>,
}

impl Inputs {
    /// A later value overrides an earlier one.
    pub fn set(&mut self, name: &'static str, value: impl Display) {
        self.settings.push_str(&Script::assignment(name, value));
    }

    fn set_etcd_credentials(&mut self, [authority, certificate, key]: [&str; 3]) {
        self.set("ETCD_AUTHORITY", authority);
        self.set("ETCD_CERTIFICATE", certificate);
        self.set("ETCD_KEY", key);
    }

    pub fn expect(&mut self, sha256: &str, path: &str) {
        let _ = writeln!(self.unchanged, "{sha256}  {path}");
    }
}

impl Acting<'_> {
    pub(super) fn inputs(&self, host: &Host, step: &HostStep, cx: &Context) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for name in [
            "KUBELET_VERSION",
            "BINARIES",
            "CONTROL_PLANE",
            "RENEW",
            "STAGED",
            "PACKAGES",
            "ETCD_VERSION",
            "ETCD_URL",
            "MACHINE",
            "ROUND",
        ] {
            inputs.set(name, "");
        }
        inputs.set("ONE_WAY", if step.is_one_way { "yes" } else { "" });
        inputs.set("STOPS_ETCD", if step.stops_etcd { "yes" } else { "" });
        inputs.set("GOES_BACK", self.goal.goes_back());
        inputs.set("NODE", &host.node);
        inputs.set("PATIENCE", cx.patience.idle.as_secs());
        inputs.set("POD_LOGS", host.kubelet.pod_logs());
        inputs.set("TURN_AWAY", "none");
        inputs.set("REBOOT", "no");
        let health =
            host.kubelet.health_endpoint().map(|endpoint| endpoint.url("http")).unwrap_or_default();
        inputs.set("KUBELET_HEALTH", format!("{health}/healthz"));
        if let Some(change) = step.machine {
            self.machine_inputs(&mut inputs, host, change)?;
        }
        if let Some(version) = step.kubelet {
            kubelet_inputs(
                &mut inputs,
                host,
                version,
                host.kubelet.patch(self.snapshot.shared_kubelet_config.as_ref()),
            )?;
            let kubeadms = self.work.skipped_kubeadms(host, version).into_iter().chain([version]);
            // An older kubeadm may not know what a newer one has moved. The old kubelet was tried
            // with the files as they are.
            let kubeadms = kubeadms.filter(|_| !self.goal.goes_back());
            inputs.set(
                "KUBEADMS",
                kubeadms.map(|version| host.kubeadm(version)).collect::<Vec<_>>().join("\n"),
            );
            // Later versions are staged already, and stay.
            let own =
                if self.work.is_last(version) { String::new() } else { format!("/{version}") };
            inputs.set("STAGED", format!("{}{own}", scripts::STAGED));
        }
        if let Some(version) = step.etcd_service {
            etcd_service_inputs(&mut inputs, host, version)?;
        }
        if let (Some(plane), Some(restart)) = (&host.control_plane, step.restart) {
            control_plane_inputs(&mut inputs, plane, &step.manifests);
            self.service_inputs(&mut inputs, host, plane, restart);
            let others =
                self.snapshot.control_planes().filter(|(other, _)| other.name != host.name);
            let peers =
                others.filter_map(|(_, other)| other.manifests.get(&Component::Etcd)?.client_url());
            inputs.set("ETCD_PEERS", peers.collect::<Vec<_>>().join("\n"));
            let server =
                step.manifests.iter().find(|&&(component, _)| component == Component::ApiServer);
            if let Some(version) = server.and_then(|(_, manifest)| manifest.version()) {
                let config = self.snapshot.config.clone().at_version(version);
                inputs.set("KUBEADM", host.kubeadm(version));
                let folder = config.certificates_dir();
                inputs.set("RENEW", "yes");
                inputs.saved.extend(
                    phases::RENEWED.iter().flat_map(|name| {
                        ["crt", "key"].map(|kind| format!("{folder}/{name}.{kind}"))
                    }),
                );
                inputs.files.push(("kubeadm.yaml".into(), config.file_for(&host.place(plane))));
            }
            // Both `certs renew` and `upgrade node` may rewrite these.
            inputs.saved.extend(
                phases::RENEWED_KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf")),
            );
        }
        if step.etcd_service.is_some() || step.machine.is_some_and(Change::disrupts) {
            self.member_inputs(&mut inputs, host);
        }
        let saved = inputs.saved.join("\n");
        inputs.set("FILES", saved);
        Ok(inputs)
    }

    /// How to ask the member that systemd runs on the host, if there is one, and its peers.
    fn member_inputs(&self, inputs: &mut Inputs, host: &Host) {
        let Some(service) = &host.etcd else { return };
        let others = self.snapshot.etcd_services().filter(|(other, _)| other.name != host.name);
        let peers: Vec<_> = others.filter_map(|(_, other)| other.urls.first().cloned()).collect();
        inputs.set("ETCD_URL", service.urls.first().map_or("", String::as_str));
        inputs.set("ETCD_PEERS", peers.join("\n"));
        inputs.set_etcd_credentials(service.credentials.each_ref().map(String::as_str));
    }

    /// How the API server is taken out of service, and its controllers' leadership handed on.
    fn service_inputs(
        &self,
        inputs: &mut Inputs,
        host: &Host,
        plane: &ControlPlane,
        restart: Restart,
    ) {
        let others = || self.snapshot.control_planes().filter(|(other, _)| other.name != host.name);
        let mut peers: Vec<_> = others().collect();
        // One that this stage has restarted already will not drop its new clients again.
        peers.sort_by_key(|(other, _)| !self.in_rotation.borrow().contains_key(&other.name));
        let peer = |(_, other): (_, &ControlPlane)| {
            let at = other.api_server().advertised();
            format!("{} {} {}", at.url("https"), at.address, at.port)
        };
        inputs.set("API_PEERS", peers.into_iter().map(peer).collect::<Vec<_>>().join("\n"));
        let is_unique = others().all(|(other, _)| other.hostname != host.hostname);
        inputs.set("LEADS_AS", if is_unique { &host.hostname } else { "" });

        let server = plane.api_server();
        let is_ipv6 = server.advertised().is_ipv6();
        let of_our_family = |address: Option<std::net::IpAddr>| {
            address
                .filter(|address| address.is_ipv6() == is_ipv6)
                .map(|a| a.to_string())
                .unwrap_or_default()
        };
        inputs.set("API_PORT", server.endpoint(Component::ApiServer).port);
        inputs.set("LOOPBACK", if is_ipv6 { "::1" } else { "127.0.0.0/8" });
        inputs.set("SERVICE_ADDRESS", of_our_family(self.snapshot.service_address));
        inputs.set("SHARED_ADDRESS", of_our_family(self.snapshot.moving_address()));
        inputs.set("FIREWALL", plane.firewall.as_ref().map_or("", |firewall| &firewall.program));
        inputs.set(
            "TURN_AWAY",
            match restart.turn_away {
                TurnAway::Forward => "forward",
                TurnAway::Refuse => "refuse",
                TurnAway::None => "none",
            },
        );
    }
}

fn etcd_service_inputs(inputs: &mut Inputs, host: &Host, version: Version) -> Result<()> {
    let service =
        host.etcd.as_ref().filter(|_| host.staged.contains_key(&staged_etcd(version, "etcd")));
    let service =
        service.ok_or_else(|| Failure::new(format!("{}: etcd is not staged", host.name)))?;
    let mut binaries = Vec::new();
    for (name, installed) in &service.binaries {
        let staged = staged_etcd(version, name);
        if let Some(sha256) = host.staged.get(&staged) {
            inputs.expect(sha256, &staged);
            binaries.push(format!("{staged}={installed}"));
        }
    }
    inputs.set("ETCD_VERSION", version);
    inputs.set("BINARIES", binaries.join("\n"));
    inputs.set("STAGED", staged_etcd(version, ""));
    Ok(())
}

fn kubelet_inputs(
    inputs: &mut Inputs,
    host: &Host,
    version: Version,
    patch: Option<Value>,
) -> Result<()> {
    let mut binaries = Vec::new();
    for (name, installed) in &host.binaries {
        let staged = staged_path(version, name);
        let sha256 = host
            .staged
            .get(&staged)
            .ok_or_else(|| Failure::new(format!("{}: {name} is not staged", host.name)))?;
        inputs.expect(sha256, &staged);
        binaries.push(format!("{staged}={}", installed.path));
    }
    inputs.set("KUBELET_VERSION", version);
    let patches = if patch.is_some() { " --patches patches" } else { "" };
    inputs.set("NODE_PHASES", format!("{}{patches}", phases::of_a_node(version)));
    inputs.files.extend(
        patch.map(|patch| (format!("patches/{}", scripts::KUBELET_PATCH), patch.to_string())),
    );
    if let Some(package) = host.packages().next() {
        inputs.set(
            "PACKAGES",
            host.packages().map(|it| it.name.as_str()).collect::<Vec<_>>().join(" "),
        );
        inputs.set("PACKAGE_MANAGER", &package.manager);
        inputs.set("PACKAGE_VERSION", version);
        inputs.set("PACKAGE_DIR", staged_path(version, "packages"));
    }
    inputs.set("BINARIES", binaries.join("\n"));
    inputs.saved.extend(
        [
            scripts::KUBELET_CONFIG,
            "/var/lib/kubelet/kubeadm-flags.env",
            "/etc/kubernetes/kubelet.conf",
        ]
        .map(str::to_owned),
    );
    Ok(())
}

fn control_plane_inputs(inputs: &mut Inputs, plane: &ControlPlane, new: &[(Component, &Manifest)]) {
    let mut probes = Vec::new();
    for (&component, on_disk) in &plane.manifests {
        let next =
            new.iter().find(|(written, _)| *written == component).map(|&(_, manifest)| manifest);
        // Only what is rewritten has a version to prove: an earlier step of this stage may have
        // changed the rest since it was observed.
        probes.push(next.unwrap_or(on_disk).probe(component, next.and_then(Manifest::version)));
        let Some(next) = next else { continue };
        inputs.expect(&on_disk.sha256, &component.path());
        inputs.files.push((format!("new/{component}.yaml"), next.text.clone()));
    }
    let mark = plane.manifests.get(&Component::Etcd).map_or("--data-dir=", Manifest::mark);
    inputs.set("CONTROL_PLANE", probes.join("\n"));
    inputs.set("ETCD_MARK", mark);
    inputs.set_etcd_credentials(plane.etcd_credentials());
}
