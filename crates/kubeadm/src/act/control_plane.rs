//! Restarting one control plane without costing the cluster its quorum or its API.

use std::collections::BTreeMap;

use funicular_core::{Failure, Result};
use funicular_engine::{Context, Seen};
use funicular_etcd::Survey;

use super::Acting;
use super::host_step::HostStep;
use crate::action::{NewManifest, Restart};
use crate::manifest::Component;
use crate::snapshot::Host;

pub(super) fn etcd_fault(survey: &Survey) -> Option<String> {
    survey
        .faults()
        .into_iter()
        .next()
        .map(|(subject, fault)| format!("etcd is not in full health: {subject}: {fault}"))
}

impl Acting<'_> {
    /// Why this host's etcd member and API server must not be stopped now, if there is a reason.
    pub(super) async fn unsafe_to_restart(&self, host: &str) -> Option<String> {
        for other in self.links.planes.iter().filter(|link| link.host != host) {
            if let Err(failure) = other.api().readiness().await {
                return Some(format!("the API server on {} is not ready: {failure}", other.host));
            }
        }
        // Last, so that it is the freshest evidence.
        etcd_fault(&self.links.survey_etcd().await)
    }

    /// An API server, other than on `except`, whose running process is not ready at the target.
    pub(super) async fn stale_api_server(&self, except: Option<&str>) -> Option<String> {
        for link in self.links.planes.iter().filter(|link| Some(link.host.as_str()) != except) {
            match link.ready_version().await {
                Ok(version) if version == self.goal.version() => {}
                Ok(version) => {
                    return Some(format!("the API server on {} still runs {version}", link.host));
                }
                Err(failure) => {
                    return Some(format!(
                        "the API server on {} is not ready: {failure}",
                        link.host
                    ));
                }
            }
        }
        None
    }

    pub(super) async fn swap_control_plane(
        &self,
        host: &Host,
        writes: &BTreeMap<Component, NewManifest>,
        restart: Restart,
        cx: &Context,
    ) -> Result<()> {
        let rendered = host
            .control_plane
            .iter()
            .flat_map(|plane| plane.rendered.next.values().chain(&plane.rendered.last_etcd));
        let rendered: Vec<_> = rendered.collect();
        let find = |(&component, new): (&Component, &NewManifest)| {
            let manifest = rendered.iter().find(|manifest| manifest.sha256() == new.sha256);
            Ok((
                component,
                *manifest.ok_or_else(|| {
                    Failure::new(format!("{}: {component} was not rendered", host.name))
                })?,
            ))
        };
        let manifests = writes.iter().map(find).collect::<Result<_>>()?;
        // The kubelet may have collected an unused image since it was pulled.
        let images: Vec<_> = writes.values().map(|new| new.image.clone()).collect();
        self.pull_images(&host.name, &images, cx).await?;
        let minor =
            writes.get(&Component::Etcd).and_then(NewManifest::version).map(|new| new.minor);
        let survey = self.links.survey_etcd().await;
        let behind = survey.answers().filter(|(_, report)| Some(report.version.minor) < minor);
        let is_one_way = behind.map(|(name, _)| name).eq([host.name.as_str()]);
        let step =
            HostStep { restart: Some(restart), manifests, upgrades_kubelet: false, is_one_way };
        self.restart_control_plane(host, &step, cx).await
    }

    /// Runs a host step that stops the host's control plane, with quorum proved before and after.
    pub(super) async fn restart_control_plane(
        &self,
        host: &Host,
        step: &HostStep<'_>,
        cx: &Context,
    ) -> Result<()> {
        let is_clear = async || {
            if let Some(objection) = self.unsafe_to_restart(&host.name).await {
                return Ok(Seen::NotYet(objection));
            }
            self.hand_over_leadership(&host.name).await
        };
        cx.stop.or(cx.wait("a safe moment to stop etcd", is_clear)).await?;
        self.run_host_step(host, step, cx).await?;

        cx.doing("proving quorum and health").await;
        let link = self.links.plane(&host.name)?;
        let is_back = async || {
            let survey = self.links.survey_etcd().await;
            for component in Component::ALL {
                let running = link
                    .running(component, &survey)
                    .await
                    .map_err(|failure| failure.about(component).into_transient())?;
                let wanted = step
                    .manifests
                    .iter()
                    .find(|(written, _)| *written == component)
                    .and_then(|(_, manifest)| manifest.version());
                if wanted.is_some_and(|wanted| wanted != running) {
                    return Ok(Seen::NotYet(format!("{component} still runs {running}")));
                }
            }
            Ok(Seen::unless(etcd_fault(&survey)))
        };
        cx.wait("its control plane", is_back).await?;
        if self.links.planes.len() > 1 {
            cx.doing("giving the balancer time to notice").await;
            tokio::time::sleep(self.goal.balancer_delay).await;
        }
        Ok(())
    }

    /// Done once another member leads, or there is no other. After a handover the caller looks at
    /// the cluster's health afresh.
    async fn hand_over_leadership(&self, host: &str) -> Result<Seen<()>> {
        let survey = self.links.survey_etcd().await;
        // The newest member is the one least likely to be restarted next.
        let successor = survey
            .answers()
            .filter(|&(other, _)| other != host)
            .max_by_key(|(_, report)| report.version);
        match (successor, &self.links.plane(host)?.etcd) {
            (Some((other, report)), Some(leader)) if survey.is_leader(host) => {
                leader.move_leadership_to(report.member).await?;
                Ok(Seen::Doing(format!("moving etcd's leadership to {other}")))
            }
            _ => Ok(Seen::unless(etcd_fault(&survey))),
        }
    }
}
