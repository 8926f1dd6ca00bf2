//! The steps of a cluster and of a guest on it, in one plan and with one actor.

use funicular_core::{Action, Failure, Result};
use funicular_engine::{Actor, Context, Occasion, Seen};
use funicular_policy::Objects;
use serde::Serialize;

/// In JSON, and so in a step's id, it is just the one or the other.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Either<A, B> {
    Cluster(A),
    Guest(B),
}

pub(crate) struct Both<C, G> {
    pub cluster: C,
    /// `None` where it was not looked at.
    pub guest: Option<G>,
}

impl<A, B> Either<A, B> {
    pub(crate) fn cluster(&self) -> Option<&A> {
        match self {
            Self::Cluster(action) => Some(action),
            Self::Guest(_) => None,
        }
    }

    pub(crate) fn guest(&self) -> Option<&B> {
        match self {
            Self::Cluster(_) => None,
            Self::Guest(action) => Some(action),
        }
    }
}

macro_rules! on_either {
    ($either:expr, $action:ident => $call:expr) => {
        match $either {
            Either::Cluster($action) => $call,
            Either::Guest($action) => $call,
        }
    };
}

impl<A: Action, B: Action> Action for Either<A, B> {
    fn kind(&self) -> &'static str {
        on_either!(self, it => it.kind())
    }

    fn subject(&self) -> &str {
        on_either!(self, it => it.subject())
    }

    fn title(&self) -> String {
        on_either!(self, it => it.title())
    }
}

impl<C: Actor, G: Actor> Actor for Both<C, G> {
    type Action = Either<C::Action, G::Action>;

    fn admits(&self, action: &Self::Action, running: &[&Self::Action]) -> bool {
        let running: Vec<_> = running.iter().filter_map(|it| it.cluster()).collect();
        action.cluster().is_none_or(|action| self.cluster.admits(action, &running))
    }

    fn occasion(&self, action: &Self::Action) -> Option<Occasion> {
        match action {
            Either::Cluster(it) => self.cluster.occasion(it),
            Either::Guest(it) => self.guest.as_ref()?.occasion(it),
        }
    }

    fn gates_come_first(&self, subject: &str) -> bool {
        self.cluster.gates_come_first(subject)
            && self.guest.iter().all(|it| it.gates_come_first(subject))
    }

    fn objects(&self) -> &impl Objects {
        self.cluster.objects()
    }

    async fn is_done(&self, action: &Self::Action) -> Result<bool> {
        match action {
            Either::Cluster(it) => self.cluster.is_done(it).await,
            Either::Guest(it) => self.guest()?.is_done(it).await,
        }
    }

    async fn may_start(&self, action: &Self::Action) -> Result<Seen<()>> {
        match action {
            Either::Cluster(it) => self.cluster.may_start(it).await,
            Either::Guest(it) => self.guest()?.may_start(it).await,
        }
    }

    async fn perform(&self, action: &Self::Action, cx: &Context) -> Result<()> {
        match action {
            Either::Cluster(it) => self.cluster.perform(it, cx).await,
            Either::Guest(it) => Box::pin(self.guest()?.perform(it, cx)).await,
        }
    }

    async fn confirm(&self, action: &Self::Action, cx: &Context) -> Result<()> {
        match action {
            Either::Cluster(it) => self.cluster.confirm(it, cx).await,
            Either::Guest(it) => self.guest()?.confirm(it, cx).await,
        }
    }

    async fn confirm_earlier(&self, subject: &str, change: &str, cx: &Context) -> Result<()> {
        self.cluster.confirm_earlier(subject, change, cx).await
    }

    async fn undo(&self, action: &Self::Action, cx: &Context) -> Result<()> {
        match action {
            Either::Cluster(it) => self.cluster.undo(it, cx).await,
            Either::Guest(it) => self.guest()?.undo(it, cx).await,
        }
    }

    async fn attend(&self, cx: &Context) -> Result<()> {
        self.cluster.attend(cx).await
    }
}

impl<C, G> Both<C, G> {
    fn guest(&self) -> Result<&G> {
        self.guest
            .as_ref()
            .ok_or_else(|| Failure::new("what runs on the cluster was not looked at"))
    }
}
