//! Having kubeadm say which images and manifests it would use.

use std::collections::BTreeSet;

use funicular_core::{Failure, Goal, Image, Result, Tag, Version};
use funicular_engine::Context;
use funicular_ssh::Script;

use super::binaries::stage_one;
use crate::manifest::{Component, Manifest};
use crate::snapshot::{Addon, ControlPlane, Host, Manifests, Rendered, Snapshot, Target};
use crate::work::Work;
use crate::{Kubeadm, scripts};

pub async fn target(platform: &Kubeadm, snapshot: &Snapshot, goal: &Goal) -> Result<Target> {
    let version = goal.version();
    let (host, plane) = snapshot
        .control_planes()
        .next()
        .ok_or_else(|| Failure::new("the cluster has no control plane"))?;
    let list = r#""$KUBEADM" config images list --config kubeadm.yaml"#;
    let script = Script::new(
        format!("have kubeadm {version} list its images"),
        &[scripts::COMMON, scripts::WORKSPACE, list],
    )
    .set("KUBEADM", host.kubeadm(version))
    .set("CONFIG", snapshot.config.clone().at_version(version).file_for(&host.place(plane)));
    let output = platform.host(&host.name)?.run(&script).await?.text();
    let images: Vec<Image> =
        output.lines().map(str::parse).collect::<Result<_, _>>().map_err(Failure::new)?;
    let named = |name: &str| images.iter().find(|image| image.short_name() == name).cloned();
    let required = |name| {
        named(name).ok_or_else(|| {
            Failure::new(format!("kubeadm {version} lists no {name} image")).detail(&output)
        })
    };
    Ok(Target {
        etcd: required("etcd")?,
        pause: required("pause")?,
        addons: [Addon::CoreDns, Addon::KubeProxy]
            .into_iter()
            .filter_map(|addon| Some((addon, named(addon.name())?)))
            .collect(),
        missing_images: BTreeSet::new(),
    })
}

/// Renders the manifests that this host will get, and those that it would have if nobody had
/// edited them.
pub async fn host(
    platform: &Kubeadm,
    work: Work<'_>,
    host: &Host,
    cx: &Context,
) -> Result<Rendered> {
    let mut rendered = Rendered::default();
    let Some(plane) = host.control_plane.as_ref().filter(|_| work.covers(host)) else {
        return Ok(rendered);
    };
    let route = work.etcd_route(plane).ok_or_else(|| {
        Failure::new(format!(
            "{}: cannot tell which version of etcd it has or should get",
            host.name
        ))
        .remedy("Name the image's tag with --etcd-version.")
    })?;
    if work.components(plane).is_empty() && route.last.is_none() {
        return Ok(rendered);
    }
    let kubeadm = Renderer { platform, snapshot: work.snapshot, host, plane };
    let target = work.goal.version();
    rendered.next = kubeadm.render_checked(target, &route.first).await?;
    if let Some(last) = &route.last {
        rendered.last_etcd = kubeadm.render_checked(target, last).await?.remove(&Component::Etcd);
    }

    let written = |&component: &Component| {
        plane.manifests[&component].version().or(plane.version_of(component))
    };
    let etcd = plane.manifests[&Component::Etcd].image.tag().unwrap_or(route.first);
    for version in Component::ALL[1..].iter().filter_map(written).collect::<BTreeSet<_>>() {
        // Within a minor, the kubeadm that is at hand is most likely the one that wrote them.
        let at_hand = [host.installed("kubeadm"), Some(target)]
            .into_iter()
            .flatten()
            .find(|kubeadm| kubeadm.minor == version.minor);
        let path = match at_hand {
            Some(kubeadm) => host.kubeadm(kubeadm),
            None => {
                stage_one(platform, host, version, "kubeadm", cx)
                    .await
                    .map_err(|failure| failure.about("cannot look for hand edits"))?
                    .0
            }
        };
        rendered.originals.push(kubeadm.render(&path, version, &etcd).await?);
    }
    Ok(rendered)
}

struct Renderer<'a> {
    platform: &'a Kubeadm,
    snapshot: &'a Snapshot,
    host: &'a Host,
    plane: &'a ControlPlane,
}

impl Renderer<'_> {
    /// With the target's kubeadm, and refusing any image other than the one asked for.
    async fn render_checked(&self, version: Version, etcd: &Tag) -> Result<Manifests> {
        let manifests = self.render(&self.host.kubeadm(version), version, etcd).await?;
        for (&component, manifest) in &manifests {
            let wanted = if component == Component::Etcd { etcd.version } else { version };
            if manifest.version() != Some(wanted) || manifest.image.short_name() != component.name()
            {
                let (host, image) = (&self.host.name, &manifest.image);
                return Err(Failure::new(format!(
                    "{host}: kubeadm rendered {component} with the image {image}, not {wanted}"
                )));
            }
        }
        Ok(manifests)
    }

    async fn render(&self, kubeadm: &str, version: Version, etcd: &Tag) -> Result<Manifests> {
        let Self { platform, snapshot, host, plane } = self;
        let proxies = |component| plane.manifests[&component].proxy_variables().join("\n");
        let config = snapshot
            .config
            .clone()
            .at_version(version)
            .with_etcd(etcd)
            .with_join_flags_of(&plane.manifests[&Component::Etcd]);
        let script = Script::new(
            format!("have kubeadm render {version}"),
            &[scripts::COMMON, scripts::WORKSPACE, scripts::RENDER],
        )
        .set("KUBEADM", kubeadm)
        .set("CONFIG", config.file_for(&host.place(plane)))
        .set("API_SERVER_PROXIES", proxies(Component::ApiServer))
        .set("CONTROLLER_MANAGER_PROXIES", proxies(Component::ControllerManager))
        .set("SCHEDULER_PROXIES", proxies(Component::Scheduler));
        let texts: [String; 4] = scripts::texts(platform.host(&host.name)?, &script).await.map_err(|failure| {
            failure.or_remedy("Correct the configuration with `kubectl -n kube-system edit configmap kubeadm-config`.")
        })?;
        let parse = |(component, text)| {
            let manifest = Manifest::parse(component, text);
            Ok((
                component,
                manifest.map_err(|failure| {
                    failure.about(format!("{}: the new manifest of {component}", host.name))
                })?,
            ))
        };
        Component::ALL.into_iter().zip(texts).map(parse).collect()
    }
}
