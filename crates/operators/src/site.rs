//! Operators that are resolved together, whoever manages them.

use std::collections::BTreeSet;
use std::sync::Arc;

use funicular_catalog::route::{Members, Mover, Router};
use funicular_catalog::{Bundle, Catalog, Choice, Limits, Platform};
use funicular_cluster::selects;
use serde::Serialize;

use crate::state::{Csv, Extension, Mark, State};
use crate::{Verb, Wish};

/// Every namespace sees the catalogs of these.
const GLOBAL_NAMESPACES: [&str; 2] = ["olm", "openshift-marketplace"];

/// The channel of a CSV without a Subscription. No package has it, so that one stays where it is.
pub const UNSUBSCRIBED: &str = "-";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Site {
    /// Under OLM v0.
    Namespace(String),
    /// One, under OLM v1.
    Extension(String),
    /// All that funicular installed.
    Cluster,
}

impl Site {
    pub fn all(state: &State) -> BTreeSet<Self> {
        let namespaces = state
            .subscriptions
            .iter()
            .map(|it| &it.meta)
            .chain(state.csvs.iter().map(|it| &it.meta));
        let extensions = state.extensions.iter().map(|it| Self::Extension(it.meta.name.clone()));
        namespaces
            .map(|it| Self::Namespace(it.namespace.clone()))
            .chain(extensions)
            .chain([Self::Cluster])
            .collect()
    }

    /// What findings and steps call one of its operators.
    pub fn subject(&self, package: &str) -> String {
        match self {
            Self::Namespace(namespace) => format!("{namespace}/{package}"),
            Self::Extension(name) => name.clone(),
            Self::Cluster => package.to_owned(),
        }
    }

    /// Where an operator runs, or is to.
    pub fn namespace_of(&self, state: &State, wish: &Wish, package: &str) -> String {
        let known = match self {
            Self::Namespace(namespace) => Some(namespace),
            Self::Extension(name) => {
                state.extensions.iter().find(|it| it.meta.name == *name).map(|it| &it.namespace)
            }
            Self::Cluster => {
                state.record(package).map(|it| &it.namespace).or(wish.namespace.as_ref())
            }
        };
        known.cloned().unwrap_or_else(|| package.replace('.', "-"))
    }

    /// The channel that OLM is to be told of, if that is not the one that it has.
    pub fn new_channel<'a>(
        &self,
        state: &State,
        wish: &'a Wish,
        package: &str,
    ) -> Option<&'a String> {
        let present = match self {
            Self::Namespace(it) => {
                state.subscriptions_in(it).find(|it| it.package == package)?.channel.clone()
            }
            Self::Extension(name) => {
                state.extensions.iter().find(|it| it.meta.name == *name)?.channels.join(",")
            }
            Self::Cluster => return None,
        };
        let is_asked = wish.packages.contains_key(package) && wish.verb != Verb::Install;
        wish.channel.as_ref().filter(|it| is_asked && **it != present)
    }

    /// Of our hold on one of its operators, or our pin.
    pub fn mark<'a>(&self, state: &'a State, package: &str) -> Option<&'a Mark> {
        match self {
            Self::Namespace(it) => {
                state.subscriptions_in(it).find(|it| it.package == package)?.hold.as_ref()
            }
            Self::Extension(name) => {
                state.extensions.iter().find(|it| it.meta.name == *name)?.pin.as_ref()
            }
            Self::Cluster => None,
        }
    }

    pub fn router<'a>(
        &self,
        catalogs: &'a [Arc<Catalog>],
        platform: Option<Platform>,
    ) -> Router<'a> {
        let mover = match self {
            Self::Namespace(_) => Mover::Olm,
            Self::Extension(_) => Mover::OlmV1,
            Self::Cluster => Mover::Funicular,
        };
        Router { catalogs, mover, platform }
    }

    /// Those of `all` that it draws on. Any that the user named count everywhere.
    pub fn catalogs(&self, state: &State, all: &[Arc<Catalog>]) -> Vec<Arc<Catalog>> {
        all.iter().filter(|it| self.sees(state, &it.name)).cloned().collect()
    }

    pub fn sees(&self, state: &State, catalog: &str) -> bool {
        let source =
            state.sources.iter().find(|it| it.full_name() == catalog).map(|it| &it.meta.namespace);
        match (self, source, state.cluster_catalogs.iter().find(|it| it.name == catalog)) {
            (_, None, None) => true,
            (Self::Namespace(own), Some(its), _) => {
                own == its
                    || GLOBAL_NAMESPACES.contains(&&**its)
                    || state.subscriptions_in(own).any(|it| it.catalog == catalog)
            }
            (Self::Extension(name), _, Some(its)) => state
                .extensions
                .iter()
                .any(|it| it.meta.name == *name && selects(&it.catalogs, &its.labels)),
            _ => false,
        }
    }

    pub fn members(&self, state: &State, catalogs: &[Arc<Catalog>]) -> Members {
        let router = self.router(catalogs, None);
        // An old OLM does not record on a CSV all that the catalog says of it.
        let listed = |Choice { bundle, channel, catalog }| {
            let known = router
                .package(&bundle.package, &catalog)
                .and_then(|(_, it)| it.bundles.get(&bundle.name));
            let fuller = |it: &Arc<Bundle>| {
                Arc::new(Bundle {
                    limits: if bundle.limits == Limits::default() {
                        it.limits.clone()
                    } else {
                        bundle.limits.clone()
                    },
                    ..Bundle::clone(it)
                })
            };
            (
                bundle.package.clone(),
                Choice { bundle: known.map_or_else(|| bundle.clone(), fuller), channel, catalog },
            )
        };
        match self {
            Self::Namespace(namespace) => {
                let mut csvs: Vec<_> = state.csvs_in(namespace).collect();
                csvs.sort_by_key(|it| (!it.is_leaving(), state.subscription_of(it).is_some()));
                let member = |csv: &Csv| {
                    let subscription = state
                        .subscriptions_in(namespace)
                        .find(|it| it.package == csv.bundle.package);
                    let (channel, catalog) =
                        subscription.map_or((UNSUBSCRIBED, ""), |it| (&it.channel, &it.catalog));
                    listed(Choice {
                        bundle: csv.bundle.clone(),
                        channel: channel.into(),
                        catalog: catalog.into(),
                    })
                };
                csvs.into_iter().map(member).collect()
            }
            Self::Extension(name) => {
                let own = state.extensions.iter().filter(|it| it.meta.name == *name);
                let member = |it: &Extension| {
                    let (bundle, version) = it.installed.clone()?;
                    Some(listed(Choice {
                        bundle: Bundle::bare(&bundle, &it.package, version).into(),
                        channel: it.channels.join(","),
                        catalog: String::new(),
                    }))
                };
                own.filter_map(member).collect()
            }
            Self::Cluster => state
                .records
                .iter()
                .filter_map(|it| Some((it.package.clone(), it.current.clone()?.choice)))
                .collect(),
        }
    }
}
