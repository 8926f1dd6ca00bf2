//! Two releases for the simulation, and the order that their add-ons must keep. The add-ons' own
//! code runs here in full, against a model of the API.

use std::rc::Rc;

use funicular_addons::model::{Shelf, Wire};
use funicular_core::{Result, Version, fields};
use funicular_release::Payload;
use serde_json::Value;

use super::world::World;

/// One before the control plane, one before the nodes, and one after them.
const LEVELS: [u32; 3] = [10, 50, 90];
pub const LAST: &str = "2";

/// The last has a file that needs a reboot, and drops an add-on with its definition.
pub fn payload(version: &str, kubernetes: Version) -> Rc<Payload> {
    let deployment = |name: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: '{name}', labels: {{release: '{{{{ version }}}}'}} }} }}"
        )
    };
    let effect = if version == LAST { "reboot" } else { "nothing" };
    let mut files = vec![
        ("release.yaml".to_owned(), format!("{{version: '{version}', kubernetes: {kubernetes}}}")),
        (
            "machine-config/a.yaml".into(),
            format!("files: [{{path: /etc/a, content: '{version}', onChange: {effect}}}]"),
        ),
    ];
    files.extend(LEVELS.map(|level| {
        (format!("manifests/0000_{level}_at{level}_a.yaml"), deployment(&level.to_string()))
    }));
    if version != LAST {
        let definition = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: kept}}";
        files.push((
            "manifests/0000_50_dropped_a.yaml".into(),
            format!("{}\n---\n{definition}", deployment("dropped")),
        ));
    }
    Payload::of_texts(
        &files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect::<Vec<_>>(),
    )
    .into()
}

pub struct Api<'a>(pub &'a World);

impl Wire for Api<'_> {
    async fn send<T>(&self, request: impl FnOnce(&Shelf) -> T) -> Result<T> {
        self.0.ask(None, || Ok(request(&self.0.shelf))).await
    }

    fn notice(&self, object: &Value) {
        let Self(world) = self;
        let Some(level) =
            fields::name(object).parse().ok().filter(|_| fields::label(object, "release") == LAST)
        else {
            return;
        };
        world.require_levels_below(level, &format!("level {level}"));
        let (cluster, target) = (world.cluster.borrow(), world.goal.borrow().version());
        world.require(level < 20 || cluster.api_server_versions().all(|it| it == target), || {
            format!("levels: {level} met an old API server")
        });
        world.require(
            level <= 80 || cluster.hosts.iter().all(|host| world.is_configured(host)),
            || format!("levels: {level} came before the last node"),
        );
    }
}

impl World {
    pub fn require_levels_below(&self, limit: u32, what: &str) {
        if self.goal.borrow().contents().is_none_or(|it| it.name != LAST) {
            return;
        }
        let objects = self.shelf.all("Deployment");
        for level in LEVELS.into_iter().filter(|&level| level < limit) {
            let works = |it: &Value| {
                fields::name(it) == level.to_string()
                    && fields::label(it, "release") == LAST
                    && it["status"]["availableReplicas"] == 1
            };
            self.require(objects.iter().any(works), || {
                format!("levels: {what} came before level {level} worked")
            });
        }
    }

    pub fn require_release(&self) {
        self.require_levels_below(u32::MAX, "the end");
        let objects =
            ["Deployment", "CustomResourceDefinition", "ClusterRelease", "ReleaseComponent"]
                .map(|kind| self.shelf.all(kind))
                .concat();
        let named = |name: &str| objects.iter().find(|it| fields::name(it) == name);
        let is_pruned =
            named("dropped").or(named("50-dropped")).is_none() && named("kept").is_some();
        self.require(is_pruned, || "prune: the wrong objects are left".into());
        let history =
            named("cluster").map_or(&[][..], |it| fields::items(&it["status"]["history"]));
        self.require(
            history.len() == 2 && history.iter().all(|it| it["state"] == "Completed"),
            || format!("record: {history:?}"),
        );
        let cluster = self.cluster.borrow();
        for (host, node) in cluster.hosts.iter().zip(&cluster.objects.nodes) {
            let is_noted =
                node.current_config.as_ref() == host.setup.current.as_ref().map(|it| &it.name);
            self.require(self.is_configured(host) && is_noted, || {
                format!("goal: {} is not configured", host.name)
            });
        }
    }
}
