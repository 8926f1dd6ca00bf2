//! Direct connections to every process of the control plane, through SSH tunnels.

use std::collections::BTreeMap;

use funicular_cluster::{Api, Credentials, Servers, Trust};
use funicular_core::{Failure, Result, Version};
use funicular_etcd::Survey;

use crate::manifest::{Component, Endpoint};
use crate::scripts;
use crate::snapshot::ControlPlane;

/// kube-proxy's metrics, unless its configuration moves them.
const KUBE_PROXY_PORT: u16 = 10249;

#[derive(Default)]
pub struct Links {
    pub planes: Vec<PlaneLink>,
    pub servers: Servers,
}

pub struct PlaneLink {
    pub host: String,
    pub credentials: Credentials,
    /// The API server and the controllers.
    components: BTreeMap<Component, Api>,
    pub etcd: Option<funicular_etcd::Client>,
}

impl Links {
    pub fn new(planes: Vec<PlaneLink>) -> Self {
        let servers = Servers::new(
            planes.iter().map(|link| (link.host.clone(), link.api().clone())).collect(),
        );
        Self { planes, servers }
    }

    pub fn plane(&self, host: &str) -> Result<&PlaneLink> {
        let link = self.planes.iter().find(|link| link.host == host);
        link.ok_or_else(|| Failure::new(format!("{host} has no control plane")))
    }

    pub async fn survey_etcd(&self) -> Survey {
        let members: Vec<_> = self
            .planes
            .iter()
            .filter_map(|link| Some((link.host.as_str(), link.etcd.as_ref()?)))
            .collect();
        Survey::take(&members).await
    }

    /// `None` if it does not run there, or does not serve its metrics in the usual place.
    pub async fn kube_proxy_version(&self, host: &funicular_ssh::Host) -> Option<Version> {
        let tunnel = host.tunnel("127.0.0.1", KUBE_PROXY_PORT);
        Api::through(tunnel, &self.planes.first()?.credentials, Trust::Plain)
            .ok()?
            .build_version()
            .await
            .ok()
    }
}

impl PlaneLink {
    /// Reads the host's own credentials, which are then only ever held in memory.
    pub async fn open(host: &funicular_ssh::Host, plane: &ControlPlane) -> Result<Self> {
        host.stay_connected();
        let [kubeconfig] = scripts::read(host, [scripts::ADMIN_KUBECONFIG]).await?;
        let credentials = Credentials::embedded_in(&kubeconfig).await.map_err(|failure| {
            failure
                .about(scripts::ADMIN_KUBECONFIG)
                .about(host.name())
                .remedy("Make it again with `kubeadm init phase kubeconfig admin`.")
        })?;
        let tunnel = |Endpoint { address, port }: &Endpoint| host.tunnel(address, *port);
        let (mut components, mut etcd) = (BTreeMap::new(), None);
        for (&component, manifest) in &plane.manifests {
            let endpoint = manifest.endpoint(component);
            if component == Component::Etcd {
                let [authority, certificate, key] =
                    scripts::read(host, plane.etcd_credentials()).await?;
                let credentials = funicular_etcd::Credentials { authority, certificate, key };
                etcd = Some(funicular_etcd::Client::new(
                    tunnel(&endpoint),
                    &endpoint.url("https"),
                    &credentials,
                )?);
            } else {
                let trust =
                    if component.is_controller() { Trust::Loopback } else { Trust::ApiServer };
                components.insert(component, Api::through(tunnel(&endpoint), &credentials, trust)?);
            }
        }
        Ok(Self { host: host.name().to_owned(), credentials, components, etcd })
    }

    pub fn api(&self) -> &Api {
        &self.components[&Component::ApiServer]
    }

    /// What a process says it is, if it is healthy. etcd's answer is taken from `survey`.
    pub async fn running(&self, component: Component, survey: &Survey) -> Result<Version> {
        let missing = || Failure::new("it has no manifest");
        match component {
            Component::Etcd => {
                let (_, report) = survey
                    .reports
                    .iter()
                    .find(|(host, _)| *host == self.host)
                    .ok_or_else(missing)?;
                report.clone().map(|report| report.version)
            }
            Component::ApiServer => self.ready_version().await,
            _ => self.components.get(&component).ok_or_else(missing)?.build_version().await,
        }
    }

    pub async fn ready_version(&self) -> Result<Version> {
        self.api().readiness().await?;
        self.api().version().await
    }
}
