//! One plan for a cluster and its release's add-ons, with each level in its place.

use funicular_addons::{self as addons, Addons, Store};
use funicular_cluster::{Api, Hosting, Layer, Reach};
use funicular_core::{Finding, Goal, Placement, Plan, Result, Stage, Version};
use funicular_engine::{Actor, Context, Holder, Identity, Patience, Platform};
use funicular_policy::About;
use futures::future::LocalBoxFuture;

use crate::either::Both;

type Either<A> = crate::Either<A, addons::Action>;

pub struct Released<'a, P, S> {
    pub cluster: &'a P,
    pub addons: Addons<S>,
}

pub struct ReleasedSnapshot<S> {
    pub cluster: S,
    pub addons: addons::Snapshot,
}

impl<P: Hosting, S: Store> Platform for Released<'_, P, S> {
    type Snapshot = ReleasedSnapshot<P::Snapshot>;
    type Action = Either<P::Action>;

    fn patience() -> Patience {
        P::patience()
    }

    async fn settle(&self, cx: &Context) -> Result<bool> {
        self.cluster.settle(cx).await
    }

    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Self::Snapshot> {
        let cluster = self.cluster.observe(goal, cx).await?;
        let is_final = |it: &Finding| it.stands_in_the_way() && !it.waivable;
        let addons = match Box::pin(self.addons.look(goal, P::identity(&cluster).version)).await {
            // Nothing will be planned, and the cluster's own findings say more than this failure.
            Err(_) if P::check(&cluster, goal).iter().any(is_final) => addons::Snapshot::default(),
            looked => looked?,
        };
        Ok(ReleasedSnapshot { cluster, addons })
    }

    fn identity(snapshot: &Self::Snapshot) -> Identity {
        P::identity(&snapshot.cluster)
    }

    fn about(snapshot: &Self::Snapshot, goal: &Goal, subject: Option<&str>) -> About {
        P::about(&snapshot.cluster, goal, subject)
    }

    fn check(snapshot: &Self::Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
        [P::check(&snapshot.cluster, goal), addons::check(&snapshot.addons, goal)].concat()
    }

    fn plan(snapshot: &Self::Snapshot, goal: &Goal) -> Plan<Self::Action> {
        let mut plan =
            P::plan(&snapshot.cluster, goal).filter_map(|it| Some(Either::Cluster(it.clone())));
        let adopt =
            |stage: Stage<addons::Action>| stage.filter_map(|it| Some(Either::Guest(it.clone())));
        let addons::Stages { levels, last } = addons::stages(&snapshot.addons, goal);
        let mut place = plan.stages.iter().take_while(|stage| !stage.changes_cluster).count();
        for (placement, stage) in levels {
            let comes_first = |stage: &Stage<Self::Action>| {
                stage.steps.iter().filter_map(|step| Self::layer(&step.action)).any(|layer| {
                    match placement {
                        Placement::BeforeControlPlane => false,
                        Placement::BeforeNodes => layer == Layer::ControlPlane,
                        Placement::AfterNodes => true,
                    }
                })
            };
            place = place.max(plan.stages.iter().rposition(comes_first).map_or(0, |last| last + 1));
            plan.stages.insert(place, adopt(stage));
            place += 1;
        }
        plan.stages.extend(last.map(adopt));
        plan.disruption.extend(addons::disruption(&snapshot.addons, goal));
        plan
    }

    fn verify(snapshot: &Self::Snapshot, goal: &Goal, plan: &Plan<Self::Action>) -> Vec<String> {
        let of_cluster =
            P::verify(&snapshot.cluster, goal, &plan.filter_map(|it| it.cluster().cloned()));
        [of_cluster, addons::verify(&snapshot.addons, goal, plan, Either::guest, Self::layer)]
            .concat()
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
        self.addons.begin();
        self.cluster.claim(&snapshot.cluster, holder).await
    }

    fn actor<'b>(
        &'b self,
        snapshot: &'b Self::Snapshot,
        goal: &'b Goal,
    ) -> impl Actor<Action = Self::Action> {
        Both {
            cluster: self.cluster.actor(&snapshot.cluster, goal),
            guest: Some(self.addons.actor(&snapshot.addons, goal)),
        }
    }

    async fn rest(&self, cx: &Context) -> Result<()> {
        self.cluster.rest(cx).await
    }
}

impl<P: Reach, S> Reach for Released<'_, P, S> {
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>> {
        self.cluster.reach()
    }
}

impl<P: Hosting, S: Store> Hosting for Released<'_, P, S> {
    fn hops_ahead(snapshot: &Self::Snapshot, goal: &Goal) -> Vec<(Version, Version)> {
        P::hops_ahead(&snapshot.cluster, goal)
    }

    fn brings(action: &Self::Action) -> Option<Version> {
        P::brings(action.cluster()?)
    }

    fn layer(action: &Self::Action) -> Option<Layer> {
        P::layer(action.cluster()?)
    }

    fn blames_operators(finding: &Finding) -> bool {
        P::blames_operators(finding)
    }
}
