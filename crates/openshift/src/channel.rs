//! Update channels, such as stable-4.16: a kind, and the newest minor that is in it.

use funicular_core::{Minor, Version};

use crate::graph::Graph;

/// What a cluster without a channel is kept to. Only its kind counts.
pub const USUAL: &str = "stable-4.0";

fn parts(channel: &str) -> (&str, Option<Minor>) {
    let split =
        channel.rsplit_once('-').and_then(|(kind, minor)| Some((kind, minor.parse().ok()?)));
    split.map_or((channel, None), |(kind, minor)| (kind, Some(minor)))
}

pub fn kind(channel: &str) -> &str {
    parts(channel).0
}

/// The channel of the same kind that leads to `minor`. One that names no minor has them all.
pub fn for_minor(channel: &str, minor: Minor) -> String {
    match parts(channel) {
        (_, None) => channel.to_owned(),
        ("eus", _) if minor.0 == 4 && minor.1 % 2 == 1 => format!("eus-{}", minor.next()),
        (kind, _) => format!("{kind}-{minor}"),
    }
}

/// `channel` if the release is in it, else one of its kind that has it.
pub fn with(channel: &str, version: Version, graph: &Graph) -> Option<String> {
    let (own, channels) =
        (for_minor(channel, version.minor), &graph.releases.get(&version)?.channels);
    if channels.is_empty() && !graph.has_channels {
        return Some(if parts(channel).1 >= Some(version.minor) {
            channel.to_owned()
        } else {
            own
        });
    }
    [channel.to_owned(), own].into_iter().find(|name| channels.contains(name))
}
