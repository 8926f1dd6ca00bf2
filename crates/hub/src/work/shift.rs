//! One duty to one member, from the write that takes it up to the write of its result.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::call;
use funicular_core::{Failure, Result, SCHEMA, text};
use funicular_engine::Stop;
use funicular_fleet::{
    Attendant, Clusters, End, Member, News, Notice, Policy, Reason, Record, State, Watch, rules,
    screen,
};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::sleep;

use super::Duty;
use super::entry::Entry;
use crate::journal::HubJournal;
use crate::resources::{
    FleetMember, FleetRollout, MemberRun, RolloutStatus, RunStatus, Ticket, full_name,
    namespace_of, uid_of,
};
use crate::settings::{Settings, excepts};
use crate::steer::roll::leave_out;
use crate::{Brief, Hub, Work};

const TICK: Duration = Duration::from_secs(2);
/// A run's note is rewritten at most once in so many ticks.
const TICKS_FOR_A_NOTE: u32 = 3;

struct Shift<'a, W> {
    hub: &'a Rc<Hub>,
    work: &'a W,
    stop: &'a Stop,
    me: &'a str,
    rollout: Arc<FleetRollout>,
    entry: Entry<'a>,
}

/// A member, ready to be worked on.
struct Post<C> {
    clusters: C,
    member: Member,
    policy: Policy,
    journal: Rc<HubJournal>,
}

pub async fn take(
    hub: &Rc<Hub>,
    work: &impl Work,
    stop: &Stop,
    me: &str,
    cached: &MemberRun,
) -> Result<()> {
    let Some(mut entry) = Entry::read(hub, cached).await? else { return Ok(()) };
    let Some(mut rollout) = hub.caches.rollout_of(cached) else {
        return match live_rollout(hub, cached).await? {
            Some(_not_yet_cached) => pause(stop).await,
            None => entry.protect(false).await,
        };
    };
    let is_final = match Duty::of(&entry.run, Some(&rollout)) {
        Some(Duty::Start(_) | Duty::Decline(_)) => true,
        Some(Duty::Unprotect) => entry.run.is_being_deleted() || entry.run.is_in_flight(),
        _ => false,
    };
    if is_final {
        // A pause, a halt or an edit that the cache has yet to show must count.
        let Some(live) = live_rollout(hub, cached).await? else { return Ok(()) };
        rollout = live.into();
    }
    let Some(duty) = Duty::of(&entry.run, Some(&rollout)) else { return Ok(()) };
    let mut shift = Shift { hub, work, stop, me, rollout, entry };
    shift.carry_out(duty).await?;
    match hub.caches.member_of(cached) {
        Some(member) => shift.entry.tell_member(&member).await,
        None => Ok(()),
    }
}

/// Before the same duty is taken up again.
async fn pause(stop: &Stop) -> Result<()> {
    stop.sleep(TICK * TICKS_FOR_A_NOTE).await.or(Ok(()))
}

/// `None` if it has been deleted, or is being.
async fn live_rollout(hub: &Hub, run: &MemberRun) -> Result<Option<FleetRollout>> {
    let rollouts = hub.api::<FleetRollout>(namespace_of(run));
    let live = call("read its rollout", rollouts.get_opt(&run.spec.rollout)).await?;
    Ok(live.filter(|it| run.is_kept_by(it)))
}

impl<'a, W: Work> Shift<'a, W> {
    async fn carry_out(&mut self, duty: Duty) -> Result<()> {
        let mut status = self.entry.status();
        let settings = match duty {
            Duty::Decline(ticket) => return self.decline(&ticket).await,
            Duty::Unprotect => return self.entry.protect(false).await,
            _ => Settings::of(&self.rollout, &self.hub.options)?,
        };
        let (run, now) = (&self.entry.run, Timestamp::now());
        let (name, member) = (run.spec.member.clone(), self.hub.caches.member_of(run));
        let is_excepted = excepts(&self.rollout, &name);
        // A check stages files on hosts, which is not to be done beside a run.
        let must_wait = match duty {
            Duty::Start(_) => !is_excepted,
            Duty::Screen => member.as_ref().is_some_and(|it| it.spec.has_hosts()),
            _ => false,
        };
        if let Some(rival) = must_wait.then(|| self.hub.caches.rival_of(run, |_| true)).flatten() {
            let note = format!("waiting for {}", finishing(&rival));
            if status.note != note {
                self.entry.write(RunStatus { note, ..status }).await?;
            }
            return pause(self.stop).await;
        }
        let is_wanted = run.record().is_some_and(Record::has_failed)
            || member.is_some_and(|it| settings.selects(&it));
        let post = self.post(&settings);
        let (record, is_resumed) = match duty {
            Duty::Unprotect => return self.entry.protect(false).await,
            Duty::Screen => return self.screen(post).await,
            Duty::Prove(ticket) => return self.prove(post, &ticket).await,
            Duty::Start(ticket) if is_wanted && !is_excepted => {
                (status.start(&ticket, self.me, now), false)
            }
            Duty::Start(ticket) | Duty::Decline(ticket) => {
                return self.decline(&ticket).await;
            }
            Duty::Resume { replica }
                if replica != self.me && self.hub.replicas.is_alive(&replica).await? =>
            {
                return pause(self.stop).await;
            }
            Duty::Resume { replica } if is_excepted => {
                if !replica.is_empty() {
                    self.entry.write(RunStatus { replica: String::new(), ..status }).await?;
                }
                return pause(self.stop).await;
            }
            Duty::Resume { .. } => {
                status.replica = self.me.into();
                (run.record().cloned(), true)
            }
        };
        let Some(record) = record else { return Ok(()) };
        self.entry.protect(true).await?;
        self.entry.write(status.with(record.clone(), &self.rollout, now)).await?;
        self.tell(News::MemberStarted { cluster: &name, resumed: is_resumed });
        self.attend(post, record, is_resumed).await
    }

    async fn decline(&mut self, ticket: &Ticket) -> Result<()> {
        self.entry.write(RunStatus { ticket: ticket.number, ..self.entry.status() }).await
    }

    fn post(&self, settings: &Settings) -> Result<Post<impl Clusters + use<'a, W>>> {
        let (Self { hub, rollout, .. }, run) = (self, &self.entry.run);
        let object: Arc<FleetMember> = hub.caches.member_of(run).ok_or_else(|| {
            Failure::new("its FleetMember has been deleted")
                .remedy("Put it back, or name it in the rollout's `except`.")
        })?;
        let (member, config) = (settings.member(&object)?, settings.config_of(&object)?);
        let idle = config.as_deref().unwrap_or(&hub.options.config).timeouts.idle;
        let policy = Policy {
            patience: idle.unwrap_or(settings.policy.patience),
            ..settings.policy.clone()
        };
        let journal =
            Rc::new(HubJournal::new(Rc::clone(hub), object.clone(), self.me, uid_of(run)));
        let (order, round) =
            rollout.status.as_ref().map(|it| (it.order.clone(), it.round)).unwrap_or_default();
        let clusters = self.work.clusters(Brief {
            member: object,
            order,
            accept: rollout.spec.accept.clone(),
            round: format!("{}/{round}", uid_of(&**rollout)),
            config,
            windows: member.windows.clone(),
            journal: journal.clone(),
            secrets: hub.secrets(namespace_of(run)),
            is_trusted: settings.is_trusted,
        });
        Ok(Post { clusters, member, policy, journal })
    }

    async fn screen(&mut self, post: Result<Post<impl Clusters>>) -> Result<()> {
        let RolloutStatus { tried, round, .. } = self.rollout.status.clone().unwrap_or_default();
        // A member that joins late must not get a patch that no canary has run.
        let mut records = [Record {
            target: tried.parse().ok(),
            ..Record::new(&Member::named(&self.entry.run.spec.member))
        }];
        match post {
            Ok(Post { clusters, member, policy, .. }) => {
                let members = [member];
                let look = screen(&clusters, &members, &policy, &mut records, &[0], |_, _| {});
                if self.stop.or(look.map(Ok)).await.is_err() {
                    return Ok(());
                }
            }
            Err(failure) => leave_out(&mut records[0], &failure),
        }
        let ([record], status) = (records, RunStatus { round, ..self.entry.status() });
        self.entry.write(status.with(record, &self.rollout, Timestamp::now())).await
    }

    async fn prove(&mut self, post: Result<Post<impl Clusters>>, ticket: &Ticket) -> Result<()> {
        let ailments = match &post {
            Ok(post) => self.stop.or(post.attendant().prove().map(Ok)).await,
            Err(failure) => Ok(vec![rules::unseen(failure)]),
        };
        let (Ok(ailments), Some(mut record)) = (ailments, self.entry.run.record().cloned()) else {
            return Ok(());
        };
        record.wave = ticket.wave.and_then(|it| it.try_into().ok());
        record.note(End::Proof(ailments), Timestamp::now());
        let status = RunStatus { ticket: ticket.number, ..self.entry.status() };
        self.entry.write(status.with(record, &self.rollout, Timestamp::now())).await
    }

    async fn attend(
        &mut self,
        post: Result<Post<impl Clusters>>,
        mut record: Record,
        is_resumed: bool,
    ) -> Result<()> {
        let end = match &post {
            Ok(post) => {
                let end = self.follow(post, &mut record, is_resumed).await;
                // First, because nothing would release it after the result. If this fails the member
                // is resumed, and its journal then gives the same result.
                post.journal.release().await?;
                match end {
                    // Nobody would follow it any more.
                    End::StillUpgrading(activity) => End::Failed(vec![rules::timed_out(&activity)]),
                    end => end,
                }
            }
            Err(failure) if is_resumed => End::Failed(vec![rules::unseen(failure)]),
            Err(failure) => End::LeftOut(vec![rules::unseen(failure)]),
        };
        record.note(end, Timestamp::now());
        self.report(&record, "").await
    }

    async fn follow(
        &mut self,
        post: &Post<impl Clusters>,
        record: &mut Record,
        is_resumed: bool,
    ) -> End {
        let (hub, watch, attendant) = (self.hub, &Rc::new(Watch::default()), post.attendant());
        let (begun, held) = (record.clone(), self.entry.run.clone());
        let mut run = pin!(async {
            if watch.stop.or(its_turn(hub, &held, watch)).await.is_err() {
                return End::Interrupted { is_part_way: is_resumed };
            }
            attendant.run(&begun, is_resumed, watch).await
        });
        // Beside the run, which must go on while a write to the hub is slow.
        let has_ended = Stop::default();
        let mind = async {
            for tick in 0.. {
                if has_ended.sleep(TICK).await.is_err() {
                    break;
                }
                let rollout = hub.caches.rollout_of(&held).filter(|_| hub.caches.has(&held));
                if self.stop.check().is_err() || rollout.is_none_or(|it| excepts(&it, &record.name))
                {
                    watch.set_aside(Reason::Interruption);
                    continue;
                }
                if record.state == State::TimedOut
                    && watch.silence() > post.policy.timeout.max(post.policy.patience)
                {
                    watch.set_aside(Reason::Deadline);
                }
                let activity = text::shorten(&watch.activity(), 200);
                let written = if watch.is_late(record, post.policy.timeout, Timestamp::now()) {
                    record.note(End::StillUpgrading(activity), Timestamp::now());
                    self.report(record, self.me).await
                } else if tick % TICKS_FOR_A_NOTE == 0 && self.entry.status().note != activity {
                    self.entry.write_held(RunStatus { note: activity, ..self.entry.status() }).await
                } else {
                    Ok(())
                };
                if let Err(failure) = written {
                    self.work.warn(&failure.about(full_name(&held)));
                }
            }
        };
        let run = async {
            let end = run.as_mut().await;
            has_ended.request();
            end
        };
        tokio::join!(run, mind).0
    }

    /// `replica` is the one that goes on with it, if any.
    async fn report(&mut self, record: &Record, replica: &str) -> Result<()> {
        let Some(rollout) = self
            .hub
            .caches
            .rollout_of(&self.entry.run)
            .filter(|_| self.hub.caches.has(&self.entry.run))
        else {
            return Ok(());
        };
        // The cache may be behind what this shift began with.
        let rollout = if rollout.metadata.generation > self.rollout.metadata.generation {
            rollout
        } else {
            self.rollout.clone()
        };
        let status = RunStatus { replica: replica.into(), ..self.entry.status() };
        self.entry.write_held(status.with(record.clone(), &rollout, Timestamp::now())).await?;
        self.tell(News::MemberChanged {
            cluster: &record.name,
            state: record.state,
            causes: &record.causes,
        });
        Ok(())
    }

    fn tell(&self, news: News) {
        let rollout = &full_name(&*self.rollout);
        self.work.tell(&Notice { schema: SCHEMA, at: Timestamp::now(), rollout, news });
    }
}

impl<C> Post<C> {
    fn attendant(&self) -> Attendant<'_, C> {
        Attendant { clusters: &self.clusters, policy: &self.policy, member: &self.member, place: 0 }
    }
}

/// For two rollouts that have started a member at the same moment. This is for order only: the
/// journal and the cluster's own Lease are what keep two runs apart.
async fn its_turn(hub: &Hub, own: &MemberRun, watch: &Watch) -> Result<()> {
    let rank = |run: &MemberRun| (run.record().and_then(|it| it.began), uid_of(run).to_owned());
    while let Some(rival) = hub.caches.rival_of(own, |other| rank(other) < rank(own)) {
        watch.wait_for(&finishing(&rival));
        sleep(TICK).await;
    }
    Ok(())
}

fn finishing(rival: &MemberRun) -> String {
    format!("the rollout {} to finish with it", rival.spec.rollout)
}
