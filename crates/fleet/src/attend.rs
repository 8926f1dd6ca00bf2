//! One member, from its start to a verdict with a cause.

use std::rc::Rc;
use std::time::Duration;

use funicular_core::{CutShort, Failure, Finding, Problem};
use tokio::time::{Instant, sleep};

use crate::screen::in_time;
use crate::watch::Reason;
use crate::{Attempt, Clusters, Health, Member, Policy, Record, Watch, rules};

const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// How long a cluster may take to look healthy after its last restart.
const SETTLING: Duration = Duration::from_mins(2);

pub enum End {
    Done,
    /// Nothing was changed.
    LeftOut(Vec<Finding>),
    Failed(Vec<Finding>),
    /// The run has ended, and the cluster goes on by itself.
    StillUpgrading(String),
    /// It is at rest, and goes on in its next window.
    Parked {
        is_part_way: bool,
    },
    Interrupted {
        is_part_way: bool,
    },
    /// What an examination found after its wave's soak.
    Proof(Vec<Finding>),
}

pub struct Attendant<'a, C> {
    pub clusters: &'a C,
    pub policy: &'a Policy,
    pub member: &'a Member,
    pub place: usize,
}

impl<C: Clusters> Attendant<'_, C> {
    /// A cluster that has outlasted its run's patience may yet finish, so it is followed again.
    pub async fn run(&self, record: &Record, mut is_resumed: bool, watch: &Rc<Watch>) -> End {
        loop {
            match self.attempt(record, is_resumed, watch).await {
                End::StillUpgrading(_) if watch.reason() != Some(Reason::Deadline) => {
                    is_resumed = true
                }
                end => return end,
            }
        }
    }

    async fn attempt(&self, record: &Record, is_resumed: bool, watch: &Rc<Watch>) -> End {
        let mut first_hitch = None;
        let (failure, is_unread, is_part_way) = loop {
            let Attempt { failure, is_unread, is_part_way } =
                self.clusters.run(self.place, record, is_resumed, watch).await;
            let Some(failure) = failure else {
                // With nothing left to do a run succeeds, whatever state the cluster is in.
                let ailments = if record.has_failed() { self.prove().await } else { Vec::new() };
                return if ailments.is_empty() { End::Done } else { End::Failed(ailments) };
            };
            // Part-way, a single node may be in the middle of its reboot.
            let patience = if is_part_way { self.policy.patience } else { LOOK_AGAIN };
            let lasted =
                first_hitch.get_or_insert_with(Instant::now).elapsed().min(watch.silence());
            if !failure.transient || lasted >= patience {
                break (failure, is_unread, is_part_way);
            } else if let Err(reason) = watch.stop.sleep(LOOK_AGAIN.min(patience / 5)).await {
                break (reason, is_unread, is_part_way);
            }
        };
        match watch.reason().filter(|_| failure.cut_short == Some(CutShort::SetAside)) {
            Some(Reason::Window) => End::Parked { is_part_way },
            Some(Reason::Interruption) => End::Interrupted { is_part_way },
            _ if is_part_way => self.diagnose(&failure, watch).await,
            _ => {
                let mut found = watch.take_obstacles();
                if found.is_empty() {
                    found.push(if is_unread {
                        rules::unseen(&failure)
                    } else {
                        rules::of_failure(&rules::FAILED, &failure)
                    });
                }
                End::LeftOut(found)
            }
        }
    }

    /// A wait that ran out says nothing of why, so the cluster is asked.
    async fn diagnose(&self, failure: &Failure, watch: &Watch) -> End {
        let is_vague = failure.cut_short.is_some();
        let Health { ailments, is_in_motion } = match self.examine().await {
            Err(silence) if silence.transient && (is_vague || failure.transient) => {
                return End::Failed(vec![lost(&silence)]);
            }
            health => health.unwrap_or_default(),
        };
        let mut roots = ailments.iter().filter(|it| it.caused_by.is_none());
        let named = roots.clone().find(|it| failure.message.contains(&it.id));
        match named.or(roots.next().filter(|_| is_vague)) {
            Some(finding) => End::Failed(vec![finding.clone()]),
            None if is_vague && is_in_motion => End::StillUpgrading(watch.activity()),
            None => End::Failed(vec![rules::of_failure(&rules::FAILED, failure)]),
        }
    }

    /// What is wrong with it, once it has had time to settle.
    pub async fn prove(&self) -> Vec<Finding> {
        let until = Instant::now() + SETTLING.min(self.policy.patience / 2);
        loop {
            let (ailments, may_pass) = match self.examine().await {
                Ok(Health { ailments, .. }) => {
                    let may_pass = ailments.iter().all(|it| it.passing);
                    (ailments, may_pass)
                }
                Err(failure) => (vec![rules::unseen(&failure)], failure.transient),
            };
            if ailments.is_empty() || !may_pass || Instant::now() >= until {
                return ailments;
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn examine(&self) -> funicular_core::Result<Health> {
        in_time(self.policy, self.member, self.clusters.examine(self.place)).await
    }
}

fn lost(silence: &Failure) -> Finding {
    let remedy = format!("Look at its console. {}", rules::RETRY);
    let problem = Problem::new("cluster", "it stopped answering during its upgrade", remedy);
    rules::LOST.found(problem.detail(&[funicular_core::text::shorten(&silence.message, 300)]))
}
