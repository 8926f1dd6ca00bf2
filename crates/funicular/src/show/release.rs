//! A release: what it holds, and how it fares in a cluster.

use funicular_addons::{ComponentStatus, Status};
use funicular_core::machine::MachineConfig;
use funicular_core::{Component, Contents, Placement, text};
use funicular_release::Payload;
use serde_json::{Value, json};

use super::Page;

fn place(component: &Component) -> &'static str {
    match component.placement() {
        Placement::BeforeControlPlane => "before-control-plane",
        Placement::BeforeNodes => "before-nodes",
        Placement::AfterNodes => "after-nodes",
    }
}

pub fn document(payload: &Payload) -> Value {
    let Contents { name, previous, images, components, machines, .. } = &*payload.contents;
    let component = |it: &Component| {
        let requires: Vec<_> = it.requires.iter().map(ToString::to_string).collect();
        let objects: Vec<_> = it.objects.iter().map(ToString::to_string).collect();
        json!({ "name": it.name, "level": it.level, "placement": place(it), "requires": requires, "objects": objects, "chart": it.chart.is_some() })
    };
    let images: std::collections::BTreeMap<_, _> = images
        .iter()
        .map(|it| {
            (&it.image, json!({ "image": it.image, "digest": it.digest, "packed": it.is_packed }))
        })
        .collect();
    json!({
        "version": name,
        "kubernetes": payload.definition.kubernetes,
        "previous": previous,
        "packed": payload.is_packed(),
        "images": images.into_values().collect::<Vec<_>>(),
        "components": components.iter().map(component).collect::<Vec<_>>(),
        "pools": machines.iter().map(|(pool, it)| json!({ "name": pool, "config": it.name })).collect::<Vec<_>>(),
    })
}

impl Page {
    pub fn contents(mut self, contents: &Contents) -> Self {
        let component = |it: &Component| {
            let chart =
                it.chart.as_ref().map(|it| format!("in {}", it.namespace)).unwrap_or_default();
            vec![
                it.level.to_string(),
                it.name.clone(),
                place(it).into(),
                if it.objects.is_empty() { "-".into() } else { it.objects.len().to_string() },
                chart,
            ]
        };
        if !contents.components.is_empty() {
            self = self
                .table(
                    &["LEVEL", "COMPONENT", "PLACE", "OBJECTS", "CHART"],
                    contents.components.iter().map(component),
                )
                .gap();
        }
        let pool = |(pool, it): (&String, &MachineConfig)| {
            let counts =
                [it.files.len(), it.units.len(), it.packages.len()].map(|count| count.to_string());
            [pool.clone(), it.name.clone()].into_iter().chain(counts).collect()
        };
        if contents.machines.values().any(|it| !it.is_empty()) {
            self = self
                .table(
                    &["POOL", "CONFIGURATION", "FILES", "UNITS", "PACKAGES"],
                    contents.machines.iter().map(pool),
                )
                .gap();
        }
        self
    }

    pub fn release(mut self, status: &Status) -> Self {
        let title = match (&status.version, &status.target) {
            (Some(version), Some(target)) => format!("Release {version}, on its way to {target}"),
            (None, Some(target)) => format!("On its way to release {target}"),
            (version, None) => format!("Release {}", version.as_deref().unwrap_or_default()),
        };
        let title = self.style().bold().apply_to(title).to_string();
        self = self.gap().verbatim(&format!("{title}."));
        if status.target.is_some() {
            self =
                self.line("", "`funicular upgrade --release` finishes that, or goes to another.");
        }
        let row = |it: &ComponentStatus| {
            let conditions = [it.available, it.progressing, it.degraded]
                .map(|holds| if holds { "True" } else { "False" }.to_owned());
            [it.name.clone(), it.level.to_string(), it.release.clone()]
                .into_iter()
                .chain(conditions)
                .collect()
        };
        if !status.components.is_empty() {
            let heads = ["COMPONENT", "LEVEL", "RELEASE", "AVAILABLE", "PROGRESSING", "DEGRADED"];
            self = self.gap().table(&heads, status.components.iter().map(row));
        }
        let troubles = status.components.iter().filter_map(|it| {
            Some(("degraded: ", format!("{}: {}", it.name, it.message.as_ref()?)))
        });
        let drifts = status
            .components
            .iter()
            .filter(|it| !it.drift.is_empty())
            .map(|it| format!("{}: {}", it.name, text::list(&it.drift)));
        let lines: Vec<_> = troubles
            .chain(status.drift.iter().cloned().chain(drifts).map(|it| ("drift: ", it)))
            .collect();
        let page = if lines.is_empty() { self } else { self.gap() };
        lines.iter().fold(page, |page, (label, line)| page.line(label, &text::scrub(line)))
    }
}
