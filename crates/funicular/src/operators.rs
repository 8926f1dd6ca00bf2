//! From flags to a cluster's operators, live or saved.

use funicular_cluster::{Documents, Hosting, Reach, Source};
use funicular_core::Result;
use funicular_operators::{Library, Operators, Snapshot, State, Wish};
use funicular_together::Together;

use crate::arguments::operators::Sources;
use crate::setup::Setup;

/// Where the facts about them come from.
pub enum Origin {
    Live(Box<dyn Reach>),
    Files(Documents),
    Saved(Box<State>),
}

impl Origin {
    pub async fn state(&self) -> Result<State> {
        match self {
            Self::Live(cluster) => {
                funicular_operators::read(Source::Live(&cluster.reach().await?)).await
            }
            Self::Files(documents) => funicular_operators::read(Source::Files(documents)).await,
            Self::Saved(state) => Ok(State::clone(state)),
        }
    }

    pub async fn look(&self, state: State, wish: Wish, library: &Library) -> Result<Snapshot> {
        let api;
        let source = match self {
            Self::Live(cluster) => {
                api = cluster.reach().await?;
                Some(Source::Live(&api))
            }
            Self::Files(documents) => Some(Source::Files(documents)),
            Self::Saved(_) => None,
        };
        Box::pin(Snapshot::take(state, wish, source, library)).await
    }
}

/// Over SSH if hosts are named, and else by the kubeconfig. With a name for people.
pub async fn connect(setup: &Setup) -> Result<(Box<dyn Reach>, String)> {
    setup.require_cluster()?;
    if setup.has_hosts() {
        let cluster = setup.kubeadm().await?;
        cluster.cluster_id().await?;
        return Ok((Box::new(cluster), "the cluster".into()));
    }
    let login = setup.login().await?;
    let name = login.host().to_owned();
    Ok((Box::new(login), name))
}

pub fn together<'a, P: Hosting>(
    setup: &Setup,
    flags: &Sources,
    cluster: &'a P,
) -> Result<Together<'a, P>> {
    let operators = Operators::new(
        cluster,
        "the cluster".into(),
        setup.library(flags),
        Wish::to(funicular_operators::Verb::Accompany(Vec::new())),
        setup.repairs()?,
    );
    Ok(Together { cluster, operators })
}
