//! What is installed and what is to move, as rows for people and scripts.

use std::collections::{BTreeMap, BTreeSet};

use funicular_catalog::Version;
use funicular_core::text::scrub;
use serde::Serialize;

use crate::Snapshot;
use crate::site::{Site, UNSUBSCRIBED};

#[derive(Serialize)]
pub struct Installed {
    pub package: String,
    pub version: Version,
    pub namespace: String,
    pub channel: Option<String>,
    pub manager: &'static str,
}

/// Moves with the same `hop` belong together, and are made in this order.
#[derive(Serialize)]
pub struct Moved {
    pub hop: usize,
    pub package: String,
    pub from: Option<Version>,
    pub version: Version,
    pub bundle: String,
}

impl Snapshot {
    pub fn installed(&self) -> Vec<Installed> {
        let Self { state, wish, .. } = self;
        let mut rows = Vec::new();
        for site in Site::all(state) {
            for (package, member) in site.members(state, &[]) {
                let namespace = site.namespace_of(state, wish, &package);
                if wish.names(&package) && wish.covers(&namespace) {
                    let is_named = !["", UNSUBSCRIBED].contains(&&*member.channel);
                    rows.push(Installed {
                        package: scrub(&package),
                        version: member.bundle.version.clone(),
                        namespace: scrub(&namespace),
                        channel: is_named.then(|| scrub(&member.channel)),
                        manager: match site {
                            Site::Namespace(_) => "olm-v0",
                            Site::Extension(_) => "olm-v1",
                            Site::Cluster => "funicular",
                        },
                    });
                }
            }
        }
        rows
    }

    /// For each operator that was asked for and is to move, the versions that its copies end at.
    pub fn destinations(&self) -> BTreeMap<String, BTreeSet<Version>> {
        let (mut copies, moves) = (self.installed(), self.moves());
        for step in &moves {
            let is_moved = |it: &&mut Installed| {
                it.package == step.package && Some(&it.version) == step.from.as_ref()
            };
            if let Some(copy) = copies.iter_mut().find(is_moved) {
                copy.version = step.version.clone();
            }
        }
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for copy in
            copies.into_iter().filter(|copy| moves.iter().any(|it| it.package == copy.package))
        {
            all.entry(copy.package).or_default().insert(copy.version);
        }
        all
    }

    /// As far as there is a way, whether or not something blocks it.
    pub fn moves(&self) -> Vec<Moved> {
        let hops = self.work.legs.iter().flat_map(|leg| &leg.route.hops);
        let moves = (1..).zip(hops).flat_map(|(hop, moves)| moves.iter().map(move |it| (hop, it)));
        moves
            .map(|(hop, it)| Moved {
                hop,
                package: scrub(&it.to.bundle.package),
                from: it.from.as_ref().map(|it| it.version.clone()),
                version: it.to.bundle.version.clone(),
                bundle: scrub(&it.to.bundle.name),
            })
            .collect()
    }
}
