//! What a platform tells those who look after the software that runs on it.

use funicular_core::{Finding, Goal, Minor, Result, Version};
use funicular_engine::Platform;
use futures::future::LocalBoxFuture;

use crate::{Api, Login};

/// A way to a cluster's API.
pub trait Reach {
    /// One that works at this moment.
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>>;
    /// Every API server that can be asked by itself, with its name.
    fn reach_each(&self) -> LocalBoxFuture<'_, Result<Vec<(String, Api)>>> {
        Box::pin(async { Ok(vec![("the cluster's endpoint".to_owned(), self.reach().await?)]) })
    }
}

/// The parts of a cluster between which a release's add-ons have their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    ControlPlane,
    Nodes,
}

pub trait Hosting: Platform<Action: Clone> + Reach {
    /// The hops that the control plane has yet to begin, each from a version to a version.
    fn hops_ahead(snapshot: &Self::Snapshot, goal: &Goal) -> Vec<(Version, Version)>;
    /// The version that a step gives to an API server.
    fn brings(action: &Self::Action) -> Option<Version>;
    /// `None` for a step that no add-on need come before or after.
    fn layer(_action: &Self::Action) -> Option<Layer> {
        None
    }
    /// Whether it only says that some installed operator does not support the next version.
    fn blames_operators(_finding: &Finding) -> bool {
        false
    }
}

/// The hops across minors. Which patch one on the way gets does not matter, so it is given as the first.
pub fn minor_by_minor(present: Version, target: Version) -> Vec<(Version, Version)> {
    let next = |from: &Version| {
        let minor @ Minor(major, number) = from.minor.next();
        let stop = if minor == target.minor { target } else { Version::new(major, number, 0) };
        (major == target.minor.0 && minor <= target.minor).then_some(stop)
    };
    // No upgrade is longer, and a mistyped target must not fill the memory.
    let stops: Vec<_> = std::iter::successors(Some(present), next).take(100).collect();
    stops.windows(2).map(|it| (it[0], it[1])).collect()
}

impl Reach for Login {
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>> {
        Box::pin(self.with(async |api| api.version().await.map(|_| api.clone())))
    }
}
