//! Restarting one control plane without costing the cluster its quorum or its API.

use std::cell::Cell;
use std::collections::BTreeMap;

use funicular_core::{Failure, Result, Version};
use funicular_engine::{Context, Seen};
use funicular_etcd::Survey;
use funicular_release::machine::Change;

use super::Acting;
use super::safety::{Witness, etcd_fault};
use super::step_inputs::HostStep;
use crate::action::{Action, NewManifest, OUT_OF_ROTATION};
use crate::manifest::{Component, Manifest};
use crate::snapshot::{ControlPlane, Host};

/// Whether this member alone still lacks the minor of `new`.
pub(super) fn is_last_behind(survey: &Survey, host: &str, new: Option<Version>) -> bool {
    let behind = survey
        .answers()
        .filter(|(_, report)| Some(report.version.minor) < new.map(|new| new.minor));
    behind.map(|(name, _)| name).eq([host])
}

impl Acting<'_> {
    async fn host_step<'h>(
        &self,
        host: &'h Host,
        action: &'h Action,
        cx: &Context,
    ) -> Result<HostStep<'h>> {
        let rendered = host.control_plane.iter().flat_map(|plane| {
            plane.rendered.next.values().flat_map(BTreeMap::values).chain(&plane.rendered.last_etcd)
        });
        let find = |(component, new): (Component, &NewManifest)| {
            let manifest = rendered.clone().find(|manifest| manifest.sha256 == new.sha256);
            let missing = || Failure::new(format!("{}: {component} was not rendered", host.name));
            Ok((component, manifest.ok_or_else(missing)?))
        };
        let mut manifests: Vec<(_, &Manifest)> =
            action.writes().map(find).collect::<Result<_>>()?;
        // Many minors leave etcd's manifest as it was, and etcd reads renewed certificates by itself.
        let runs_already = |&(component, new): &(Component, &Manifest)| {
            host.control_plane.as_ref().is_some_and(|plane| {
                component == Component::Etcd
                    && plane.manifests[&component].pod == new.pod
                    && plane.version_of(component) == new.version()
            })
        };
        manifests.retain(|manifest| !runs_already(manifest));
        // The kubelet may have collected an unused image since it was pulled.
        let images: Vec<_> = action.writes().map(|(_, new)| new.image.clone()).collect();
        self.pull_images(&host.name, &images, cx).await?;
        let etcd = action.new_manifest(Component::Etcd).and_then(NewManifest::version);
        let has_etcd = host.control_plane.as_ref().is_some_and(ControlPlane::has_etcd);
        Ok(HostStep {
            restart: action.restart(),
            stops_etcd: (has_etcd && action.visits_node())
                || manifests.iter().any(|&(part, _)| part == Component::Etcd),
            manifests,
            is_one_way: is_last_behind(&self.links.survey_etcd().await, &host.name, etcd),
            ..HostStep::on_node(action)
        })
    }

    /// Runs a host step that stops the host's control plane, with quorum proved before and after.
    pub(super) async fn restart_control_plane(
        &self,
        host: &Host,
        action: &Action,
        cx: &Context,
    ) -> Result<()> {
        let step = &self.host_step(host, action, cx).await?;
        let attempts = Cell::new(0);
        let is_clear = async || match (self.links.unsafe_to_restart(&host.name).await, step.restart)
        {
            // A member that is a service goes down with its host, or its network.
            (None, Some(restart))
                if step.stops_etcd || step.machine.is_some_and(Change::disrupts) =>
            {
                self.hand_over_leadership(&host.name, restart.pauses_for_handover, &attempts, cx)
                    .await
            }
            (objection, _) => Ok(Seen::unless(objection)),
        };
        cx.stop.or(cx.wait("a safe moment to stop it", is_clear)).await?;
        if self.in_rotation.borrow().get(&host.name) == Some(&true) {
            cx.will_change(OUT_OF_ROTATION).await?;
        }
        self.run_host_step(host, step, cx).await?;

        cx.doing("proving quorum and health").await;
        let link = self.links.plane(&host.name)?;
        let is_back = async || {
            let survey = self.links.survey_etcd().await;
            for &component in host.control_plane.iter().flat_map(|plane| plane.manifests.keys()) {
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
        cx.wait("its control plane", is_back).await
    }
}
