//! One plan for a cluster and its operators, so that none is ever on a version that it does not support.
//!
//! It wraps any platform, and puts the operators' hops before the cluster's hop that needs them.

use funicular_cluster::Hosting;
use funicular_core::{Finding, Goal, Plan, Result, Stage};
use funicular_engine::{
    Abortable, Actor, Context, Holder, Identity, Patience, Platform, TakenBack,
};
use funicular_operators::{self as operators, Operators, Verb, Verifier, Wish};
use funicular_policy::About;

use crate::either::Both;

pub struct Together<'a, P> {
    pub cluster: &'a P,
    pub operators: Operators<'a>,
}

pub struct Snapshot<S> {
    pub cluster: S,
    /// `None` where they were not looked at.
    pub operators: Option<operators::Snapshot>,
}

type Either<A> = crate::Either<A, operators::Action>;

/// What the operators must do for a cluster to reach its goal.
pub fn wish<P: Hosting>(snapshot: &P::Snapshot, goal: Option<&Goal>) -> Wish {
    Wish::to(Verb::Accompany(goal.map(|goal| P::hops_ahead(snapshot, goal)).unwrap_or_default()))
}

impl<S> Snapshot<S> {
    pub fn of<P: Platform<Snapshot = S>>(
        cluster: S,
        operators: Result<operators::Snapshot>,
        goal: Option<&Goal>,
    ) -> Result<Self> {
        let is_final = |it: &Finding| it.stands_in_the_way() && !it.waivable;
        let operators = match operators {
            // Nothing will be planned, and the cluster's own findings say more than this failure.
            Err(_) if P::check(&cluster, goal).iter().any(is_final) => None,
            looked => Some(looked?),
        };
        Ok(Self { cluster, operators })
    }
}

impl<P: Hosting> Together<'_, P> {
    /// The newest version that a stage gives to an API server.
    fn brings(stage: &Stage<Either<P::Action>>) -> Option<funicular_core::Version> {
        stage.steps.iter().filter_map(|step| P::brings(step.action.cluster()?)).max()
    }
}

impl<P: Hosting> Platform for Together<'_, P> {
    type Snapshot = Snapshot<P::Snapshot>;
    type Action = Either<P::Action>;

    fn patience() -> Patience {
        P::patience()
    }

    async fn settle(&self, cx: &Context) -> Result<bool> {
        self.cluster.settle(cx).await
    }

    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Self::Snapshot> {
        let cluster = self.cluster.observe(goal, cx).await?;
        let operators = self.operators.look(wish::<P>(&cluster, goal)).await;
        Snapshot::of::<P>(cluster, operators, goal)
    }

    fn identity(snapshot: &Self::Snapshot) -> Identity {
        P::identity(&snapshot.cluster)
    }

    fn about(snapshot: &Self::Snapshot, goal: &Goal, subject: Option<&str>) -> About {
        P::about(&snapshot.cluster, goal, subject)
    }

    fn check(snapshot: &Self::Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
        let of_cluster = P::check(&snapshot.cluster, goal);
        let Some(operators) = &snapshot.operators else { return of_cluster };
        // The platform is asked again once they have moved, and before its own hop.
        let are_seen_to = operators.moves_before_next_hop();
        let lifted = |it: Finding| {
            let stands = !(are_seen_to && P::blames_operators(&it));
            it.only_warning_unless(stands)
        };
        of_cluster.into_iter().map(lifted).chain(Operators::check(operators, goal)).collect()
    }

    fn plan(snapshot: &Self::Snapshot, goal: &Goal) -> Plan<Self::Action> {
        let mut plan =
            P::plan(&snapshot.cluster, goal).filter_map(|it| Some(Either::Cluster(it.clone())));
        let Some(operators) = &snapshot.operators else { return plan };
        let mut earliest = 0;
        for (before, stage) in operators::stages(operators) {
            let waits = |it: &Stage<_>| {
                before
                    .zip(Self::brings(it))
                    .is_some_and(|(before, brought)| brought.minor >= before.minor)
            };
            let place = plan.stages.iter().position(waits).unwrap_or(earliest);
            plan.stages.insert(place, stage.filter_map(|it| Some(Either::Guest(it.clone()))));
            earliest = place + 1;
        }
        plan.disruption.extend(operators::disruption(operators));
        plan
    }

    fn verify(snapshot: &Self::Snapshot, goal: &Goal, plan: &Plan<Self::Action>) -> Vec<String> {
        let mut violations =
            P::verify(&snapshot.cluster, goal, &plan.filter_map(|it| it.cluster().cloned()));
        if let Some(operators) = &snapshot.operators {
            let mut verifier = Verifier::new(operators, goal);
            for stage in &plan.stages {
                if let Some(version) = Self::brings(stage) {
                    verifier.cluster_moves(version);
                }
                verifier.stage(&stage.filter_map(|it| it.guest().cloned()));
            }
            violations.extend(verifier.finish());
        }
        violations
    }

    fn afterword(snapshot: &Self::Snapshot, goal: &Goal) -> Option<String> {
        P::afterword(&snapshot.cluster, goal)
    }

    async fn lease(&self, holder: &Holder) -> Result<Option<String>> {
        self.cluster.lease(holder).await
    }

    async fn release(&self, holder: &Holder) -> Result<()> {
        self.cluster.release(holder).await
    }

    async fn claim(&self, snapshot: &Self::Snapshot, holder: &str) -> Result<()> {
        self.cluster.claim(&snapshot.cluster, holder).await
    }

    fn actor<'b>(
        &'b self,
        snapshot: &'b Self::Snapshot,
        goal: &'b Goal,
    ) -> impl Actor<Action = Self::Action> {
        let operators = snapshot.operators.as_ref().map(|it| self.operators.actor(it, goal));
        Both { cluster: self.cluster.actor(&snapshot.cluster, goal), guest: operators }
    }

    async fn rest(&self, cx: &Context) -> Result<()> {
        self.cluster.rest(cx).await
    }
}

impl<P: Hosting + Abortable> Abortable for Together<'_, P> {
    /// The API may be down, and that must not keep the hosts from being seen to.
    async fn glance(&self) -> Result<Self::Snapshot> {
        Ok(Snapshot {
            cluster: self.cluster.glance().await?,
            operators: self.operators.glance().await.ok(),
        })
    }

    async fn take_back(
        &self,
        snapshot: &Self::Snapshot,
        holder: &str,
        cx: &Context,
    ) -> Result<TakenBack> {
        let mut taken = self.cluster.take_back(&snapshot.cluster, holder, cx).await?;
        if let Some(operators) = &snapshot.operators {
            let more = self.operators.take_back(operators, holder, cx).await?;
            taken.undone.extend(more.undone);
            taken.unsought.extend(more.unsought);
        } else {
            taken.unsought.extend(operators::TEMPORARY_CHANGES);
        }
        Ok(taken)
    }
}
