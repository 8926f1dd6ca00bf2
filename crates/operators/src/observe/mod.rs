//! The only source of facts: what is installed, the catalogs, and what each planned move would meet.

mod catalogs;
mod contents;
pub mod inspect;
mod registry_api;
pub mod state;
pub mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use funicular_catalog::route::Move;
use funicular_catalog::{Catalog, Contents, Platform, Version};
use funicular_cluster::Source;
use funicular_core::Result;

pub use catalogs::Library;
pub use contents::in_plan;

use self::inspect::{Evidence, Inspector};
use crate::Wish;
use crate::site::Site;
use crate::state::{Record, Revision, State};
use crate::wish::Verb;
use crate::work::{self, Work};

pub struct Snapshot {
    pub state: State,
    pub wish: Wish,
    /// The preferred first.
    pub(crate) catalogs: Vec<Arc<Catalog>>,
    /// The cluster's catalogs that could not be read, and why.
    pub(crate) unread: BTreeMap<String, String>,
    pub(crate) work: Work,
    /// By where a bundle is to go, and its name.
    pub(crate) evidence: BTreeMap<(Site, String), Evidence>,
}

impl Snapshot {
    /// `source` is where `state` came from, if that is still at hand.
    pub async fn take(
        state: State,
        wish: Wish,
        source: Option<Source<'_>>,
        library: &Library,
    ) -> Result<Self> {
        let api = match source {
            Some(Source::Live(api)) => Some(api),
            _ => None,
        };
        let (catalogs, unread) = if work::needs_catalogs(&state, &wish) {
            library.catalogs(api, &state).await?
        } else {
            Default::default()
        };
        let work = Work::new(&state, &wish, &catalogs);
        let mut snapshot = Self { state, wish, catalogs, unread, work, evidence: BTreeMap::new() };
        let mut inspector = Inspector::new(source, &snapshot.state, &snapshot.wish);
        for leg in &snapshot.work.legs {
            // What is approved, and has no CSV yet, shows only in its InstallPlan.
            let is_unborn = |it: &&Move| matches!(&leg.site, Site::Namespace(namespace) if snapshot.state.csv(namespace, &it.to.bundle.name).is_none());
            for step in
                leg.under_way.iter().filter(is_unborn).chain(leg.route.hops.iter().flatten())
            {
                let contents = library.contents(api, &snapshot.state, &leg.site, &step.to).await;
                let mut evidence =
                    inspector.inspect(&leg.site, &step.to.bundle, contents, leg.platform).await?;
                if api.is_some() {
                    evidence.images =
                        library.images(evidence.contents.iter().flat_map(|it| it.images())).await;
                }
                snapshot.evidence.insert((leg.site.clone(), step.to.bundle.name.clone()), evidence);
            }
        }
        if let Some(source) = source {
            snapshot.evidence.extend(inspect::failed_plans(source, &snapshot.state).await?);
        }
        Ok(snapshot)
    }

    /// Whether some operator is to move before the cluster's next hop can begin.
    pub fn moves_before_next_hop(&self) -> bool {
        let Verb::Accompany(hops) = &self.wish.verb else { return false };
        let next = hops.iter().find(|(from, to)| from.minor != to.minor).map(|it| it.1);
        let legs = self.work.legs.iter().filter(|leg| leg.before.map(Platform::version) == next);
        legs.into_iter().any(|leg| leg.has_steps() && leg.route.shortfalls.is_empty())
    }

    /// Of no cluster: as if funicular had put these versions on one. Only the catalogs are read.
    pub async fn suppose(
        installed: &[(String, Version)],
        platform: Option<Platform>,
        wish: Wish,
        library: &Library,
    ) -> Result<Self> {
        let (catalogs, mut state) =
            (library.named().await?, State { platform, ..State::default() });
        for (name, version) in installed {
            let (catalog, package) = Catalog::find(&catalogs, name)?;
            let choice = catalog.choice(&package.former(version), &package.default_channel);
            let current = Some(Revision { choice, digest: String::new() });
            state.records.push(Record { package: name.clone(), current, ..Record::default() });
        }
        let work = Work::new(&state, &wish, &catalogs);
        Ok(Self { wish, catalogs, work, ..Self::bare(state) })
    }

    /// Of a state alone.
    pub(crate) fn bare(state: State) -> Self {
        Self {
            state,
            wish: Wish::default(),
            catalogs: Vec::new(),
            unread: BTreeMap::new(),
            work: Work::default(),
            evidence: BTreeMap::new(),
        }
    }

    pub(crate) fn evidence(&self, site: &Site, bundle: &str) -> Option<&Evidence> {
        self.evidence.get(&(site.clone(), bundle.to_owned()))
    }

    pub(crate) fn contents(&self, site: &Site, bundle: &str) -> Option<&Arc<Contents>> {
        self.evidence(site, bundle)?.contents.as_ref()
    }
}
