//! The kinds of step that bring a release's add-ons, and record it.

use funicular_core::{ObjectName, text};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Action {
    BeginRelease {
        release: String,
    },
    /// Applies its objects in order, then its chart, and waits until all are healthy.
    ApplyComponent {
        component: String,
        checksum: String,
        objects: usize,
        has_chart: bool,
        /// It is as the release has it, but for changes that someone has made.
        mends: bool,
    },
    PruneComponent {
        component: String,
        objects: Vec<ObjectName>,
        /// Those that it only lets go of.
        kept: Vec<ObjectName>,
    },
    CompleteRelease {
        release: String,
    },
}

/// Deleting a definition deletes its resources, and deleting a namespace its volumes.
pub fn is_never_pruned(name: &ObjectName) -> bool {
    matches!(
        (name.group(), name.kind.as_str()),
        ("apiextensions.k8s.io", _)
            | ("", "Namespace" | "PersistentVolume" | "PersistentVolumeClaim")
    )
}

impl funicular_core::Action for Action {
    fn kind(&self) -> &'static str {
        match self {
            Self::BeginRelease { .. } => "begin-release",
            Self::ApplyComponent { .. } => "apply-component",
            Self::PruneComponent { .. } => "prune-component",
            Self::CompleteRelease { .. } => "complete-release",
        }
    }

    fn subject(&self) -> &str {
        match self {
            Self::BeginRelease { .. } | Self::CompleteRelease { .. } => "cluster",
            Self::ApplyComponent { component, .. } | Self::PruneComponent { component, .. } => {
                component.split_once('-').map_or(component, |(_, name)| name)
            }
        }
    }

    fn title(&self) -> String {
        let list =
            |names: &[ObjectName]| text::scrub(&text::list(names.iter().map(ToString::to_string)));
        match self {
            Self::BeginRelease { release } => format!("record that it is on its way to {release}"),
            Self::CompleteRelease { release } => format!("record that it is at {release}"),
            Self::ApplyComponent { objects, has_chart, mends, .. } => {
                let parts = [
                    (*objects > 0).then(|| text::count(*objects, "object")),
                    has_chart.then(|| "its chart".into()),
                ];
                let parts: Vec<_> = parts.into_iter().flatten().collect();
                let what = if parts.is_empty() { "nothing".into() } else { parts.join(" and ") };
                format!(
                    "{}apply {what}, wait until healthy",
                    if *mends { "undo its drift: " } else { "" }
                )
            }
            Self::PruneComponent { objects, kept, .. } => match (&objects[..], &kept[..]) {
                ([], []) => "remove its record".into(),
                (_, []) => format!("delete {}", list(objects)),
                ([], _) => format!("let go of {}", list(kept)),
                _ => format!("delete {}; keep {}", list(objects), list(kept)),
            },
        }
    }

    fn needs_window(&self) -> bool {
        !matches!(self, Self::CompleteRelease { .. })
    }
}
