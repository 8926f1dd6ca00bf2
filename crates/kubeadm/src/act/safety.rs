//! The questions that are asked just before a step: is the quorum whole, and would skew hold?

use funicular_core::{Result, Version};
use funicular_etcd::Survey;

use crate::action::Action;
use crate::links::Links;
use crate::manifest::Component;
use crate::snapshot::Snapshot;

pub fn etcd_fault(survey: &Survey) -> Option<String> {
    let first = survey.faults().into_iter().next();
    first.map(|(subject, fault)| format!("etcd is not in full health: {subject}: {fault}"))
}

/// Whatever can ask each process directly. The simulation answers from a model.
pub trait Witness {
    /// By the names of their hosts.
    fn api_servers(&self) -> impl Iterator<Item = &str>;
    /// What the API server on `host` runs, if it is ready.
    async fn ready_version(&self, host: &str) -> Result<Version>;
    async fn survey_etcd(&self) -> Survey;

    /// An API server, other than on `except`, whose running process is older than `wanted` or not ready.
    async fn stale_api_server(&self, wanted: Version, except: Option<&str>) -> Option<String> {
        for host in self.api_servers().filter(|&host| Some(host) != except) {
            match self.ready_version(host).await {
                Ok(version) if version >= wanted => {}
                Ok(version) => {
                    return Some(format!("the API server on {host} still runs {version}"));
                }
                Err(failure) => {
                    return Some(format!("the API server on {host} is not ready: {failure}"));
                }
            }
        }
        None
    }

    async fn unready_api_server(&self, except: Option<&str>) -> Option<String> {
        self.stale_api_server(Version::new(0, 0, 0), except).await
    }

    /// Why this host's etcd member and API server must not be stopped now, if there is a reason.
    async fn unsafe_to_restart(&self, host: &str) -> Option<String> {
        if let Some(unready) = self.unready_api_server(Some(host)).await {
            return Some(unready);
        }
        // Last, so that it is the freshest evidence.
        etcd_fault(&self.survey_etcd().await)
    }

    /// Why the cluster is not in a state for this step, if it is not.
    async fn objection(&self, snapshot: &Snapshot, action: &Action) -> Result<Option<String>> {
        Ok(match action {
            Action::PullImages { .. }
            | Action::TryForwarding { .. }
            | Action::Steer { .. }
            | Action::Soak(_)
            | Action::AwaitAddon { .. }
            | Action::Uncordon { .. }
            | Action::StageMachine { .. }
            | Action::NoteConfig { .. }
            | Action::PinEtcd { .. } => None,
            Action::ConfigureNode { host, restart: Some(_), .. } => {
                self.unsafe_to_restart(host).await
            }
            Action::BackUpEtcd { .. }
            | Action::UpgradeEtcd { .. }
            | Action::ConfigureNode { .. } => etcd_fault(&self.survey_etcd().await),
            Action::SwapControlPlane { host, writes, .. } => {
                let plane = snapshot.host(host)?.control_plane.as_ref();
                let reaches_all = plane.is_some_and(|plane| !plane.controllers_are_local);
                let controller = writes.iter().find(|(component, _)| component.is_controller());
                let mut objection = self.unsafe_to_restart(host).await;
                if objection.is_none()
                    && reaches_all
                    && let Some(version) = controller.and_then(|(_, new)| new.version())
                {
                    let replaced =
                        Some(host.as_str()).filter(|_| writes.contains_key(&Component::ApiServer));
                    objection = self.stale_api_server(version, replaced).await;
                }
                objection
            }
            Action::UpgradeKubelet { host, version, restart: Some(_), writes, .. } => {
                let replaced =
                    Some(host.as_str()).filter(|_| writes.contains_key(&Component::ApiServer));
                match self.stale_api_server(*version, replaced).await {
                    None => self.unsafe_to_restart(host).await,
                    stale => stale,
                }
            }
            Action::Reconcile { version }
            | Action::UpgradeKubelet { version, .. }
            | Action::UpgradeAddon { version, .. } => self.stale_api_server(*version, None).await,
        })
    }
}

impl Witness for Links {
    fn api_servers(&self) -> impl Iterator<Item = &str> {
        self.planes.iter().map(|link| link.host.as_str())
    }

    async fn ready_version(&self, host: &str) -> Result<Version> {
        self.plane(host)?.ready_version().await
    }

    async fn survey_etcd(&self) -> Survey {
        Self::survey_etcd(self).await
    }
}
