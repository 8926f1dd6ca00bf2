//! What a piece of work is handed: a voice, a deadline and a way to be told to stop.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{CutShort, Failure, Happening, Result, Step, StepId, text};
use funicular_policy::Policy;
use futures::{FutureExt, TryFutureExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Events;

/// A wait looks again after a tenth of the time that it has lasted, within these bounds. So it adds
/// little to a short wait, and a long one puts little load on whatever it asks.
const POLL: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// A wait shorter than this is not worth a line, and no wait speaks more often.
const QUIET: Duration = Duration::from_secs(2);
/// A wait that is stuck repeats its reason this often.
const REMINDER: Duration = Duration::from_secs(30);

/// How long any one wait may last.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// Without visible progress.
    pub idle: Duration,
    /// However well it is going.
    pub limit: Duration,
}

/// What one look at the awaited thing showed.
#[derive(Debug, PartialEq, Eq)]
pub enum Seen<T> {
    Done(T),
    /// Why not. A reason that this wait has not heard before counts as progress.
    NotYet(String),
    /// Not yet either, but this is work going as planned, and is announced as such.
    Doing(String),
    /// Behind another step of ours. That one has a deadline of its own, so this counts as progress.
    Queued(String),
}

/// A request to stop at the next safe point, with its reason.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<Option<Failure>>);

#[derive(Clone)]
pub struct Context {
    pub events: Rc<Events>,
    pub patience: Patience,
    pub stop: Stop,
    /// The owner's gates, hooks and maintenance windows.
    pub policy: Rc<Policy>,
    /// With one, no other cluster may be worked on.
    pub cluster_id: Option<Rc<str>>,
    step: Option<StepId>,
    subject: Option<String>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { idle: Duration::from_mins(5), limit: Duration::from_hours(1) }
    }
}

impl Seen<()> {
    /// Done, unless there is an `objection`.
    pub fn unless(objection: Option<String>) -> Self {
        objection.map_or(Self::Done(()), Self::NotYet)
    }
}

impl Stop {
    pub fn request(&self) {
        self.because(Failure::new("stopped at a safe point, as asked"));
    }

    /// The first reason stands.
    pub fn because(&self, reason: Failure) {
        self.0.send_modify(|first| *first = first.take().or(Some(reason)));
    }

    /// Fails once a stop has been requested. Call it at safe points.
    pub fn check(&self) -> Result<()> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }

    /// Sleeps, unless a stop is requested.
    pub async fn sleep(&self, time: Duration) -> Result<()> {
        self.or(sleep(time).map(Ok)).await
    }

    /// Runs `work` that is safe to abandon, and abandons it when a stop is requested.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut requested = self.0.subscribe();
        tokio::select! {
            biased;
            Ok(Some(reason)) = requested.wait_for(Option::is_some).map_ok(|it| it.clone()) => Err(reason),
            result = work => result,
        }
    }
}

impl Context {
    pub fn new(events: Events, patience: Patience, stop: Stop) -> Self {
        let (events, policy) = (Rc::new(events), Rc::default());
        Self { events, patience, stop, policy, cluster_id: None, step: None, subject: None }
    }

    /// The same context, with waits that last `time` whether or not there is progress.
    pub fn for_at_most(&self, time: Duration) -> Self {
        Self { patience: Patience { idle: time, limit: time }, ..self.clone() }
    }

    /// The same context, speaking of `subject`.
    pub fn about(&self, subject: &str) -> Self {
        Self { subject: Some(text::scrub(subject)), ..self.clone() }
    }

    pub(crate) fn within<A>(&self, step: &Step<A>) -> Self {
        Self { step: Some(step.id.clone()), ..self.about(&step.subject) }
    }

    pub fn step(&self) -> Option<&StepId> {
        self.step.as_ref()
    }

    /// Emits an event that must be in the journal before the caller goes on.
    pub async fn record(&self, what: Happening) -> Result<()> {
        self.events.emit(self.step.clone(), self.subject.clone(), what).await
    }

    /// Emits an event that is not worth failing for. A broken journal stops the next `record`.
    pub async fn tell(&self, what: Happening) {
        let _ = self.record(what).await;
    }

    pub async fn doing(&self, message: impl AsRef<str>) {
        self.tell(Happening::Doing { message: text::scrub(message.as_ref()) }).await;
    }

    pub async fn note(&self, message: impl AsRef<str>) {
        self.tell(Happening::Note { message: text::scrub(message.as_ref()) }).await;
    }

    /// Journals a temporary change. Call it before making the change.
    pub async fn will_change(&self, change: &str) -> Result<()> {
        self.record(Happening::TemporaryChange { change: change.to_owned() }).await
    }

    pub async fn undid(&self, change: &str) {
        self.tell(Happening::TemporaryChangeUndone { change: change.to_owned() }).await;
    }

    /// Looks until `look` is done, fails for good, or patience runs out. A transient failure is
    /// a reason to go on waiting, but never progress.
    pub async fn wait<T>(
        &self,
        what: &str,
        look: impl AsyncFnMut() -> Result<Seen<T>>,
    ) -> Result<T> {
        let began = Instant::now();
        let pause = async || sleep((began.elapsed() / 10).clamp(POLL.0, POLL.1)).await;
        self.wait_between(what, pause, look).await
    }

    /// Like `wait`, for a caller that knows when another look is worthwhile: when `pause` returns.
    pub async fn wait_between<T>(
        &self,
        what: &str,
        mut pause: impl AsyncFnMut(),
        mut look: impl AsyncFnMut() -> Result<Seen<T>>,
    ) -> Result<T> {
        let began = Instant::now();
        let (mut progressed, mut spoke) = (began, began);
        let (mut heard, mut said) = (HashSet::new(), String::new());
        let mut reason = String::from("no answer");
        loop {
            let deadline = (progressed + self.patience.idle).min(began + self.patience.limit);
            if Instant::now() >= deadline {
                let waited = text::duration(began.elapsed());
                return Err(Failure::cut_short(
                    CutShort::Deadline,
                    format!("gave up after {waited} of waiting for {what}: {reason}"),
                ));
            }
            match timeout_at(deadline, look()).await {
                Ok(Ok(Seen::Done(value))) => return Ok(value),
                Ok(Ok(Seen::NotYet(why))) => {
                    reason = text::scrub(&why);
                    if heard.insert(why) {
                        progressed = Instant::now();
                    }
                }
                Ok(Ok(Seen::Queued(why))) => {
                    (reason, progressed) = (text::scrub(&why), Instant::now());
                }
                Ok(Ok(Seen::Doing(activity))) => {
                    reason = text::scrub(&activity);
                    if reason != said || spoke.elapsed() >= REMINDER {
                        (spoke, said) = (Instant::now(), reason.clone());
                        self.doing(&reason).await;
                    }
                    if heard.insert(activity) {
                        progressed = Instant::now();
                    }
                }
                Ok(Err(failure)) if failure.transient => reason = failure.message,
                Ok(Err(failure)) => return Err(failure),
                Err(_) => continue,
            }
            if spoke.elapsed() >= if reason == said { REMINDER } else { QUIET } {
                (spoke, said) = (Instant::now(), reason.clone());
                self.tell(Happening::Waiting { what: text::scrub(what), reason: reason.clone() })
                    .await;
            }
            let deadline = (progressed + self.patience.idle).min(began + self.patience.limit);
            let _ = timeout_at(deadline, pause()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits on `look`, which is told the seconds gone by, and returns how long that took.
    async fn wait(look: impl Fn(u64) -> Result<Seen<()>>) -> (Result<()>, u64) {
        let events = Events::new(|| jiff::Timestamp::UNIX_EPOCH, |_| {});
        let patience = Patience { idle: Duration::from_secs(10), limit: Duration::from_secs(100) };
        let cx = Context::new(events, patience, Stop::default());
        let began = Instant::now();
        let result = cx.wait("the node", async || look(began.elapsed().as_secs())).await;
        (result, began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_wait_ends_and_names_its_cause() {
        let (result, took) = wait(|_| Ok(Seen::NotYet("no network plugin".into()))).await;
        let message = result.unwrap_err().message;
        assert_eq!(message, "gave up after 10s of waiting for the node: no network plugin");
        assert_eq!(took, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn progress_extends_a_wait_up_to_the_hard_limit() {
        let slow = |now| Ok(Seen::unless((now < 60).then(|| format!("{now} MiB"))));
        assert!(matches!(wait(slow).await, (Ok(()), 60..=62)));
        assert_eq!(wait(|_| Ok(Seen::Queued("w1 is out".into()))).await.1, 100);
        let (endless, took) = wait(|now| Ok(Seen::NotYet(format!("{now} MiB")))).await;
        assert_eq!((endless.is_err(), took), (true, 100));
    }

    #[tokio::test(start_paused = true)]
    async fn flapping_and_errors_are_not_progress() {
        let (flapping, took) = wait(|now| Ok(Seen::NotYet(format!("state {}", now % 2)))).await;
        assert_eq!((flapping.is_err(), took), (true, 11));
        let (erring, took) = wait(|now| Err(Failure::transient(format!("port {now}")))).await;
        assert_eq!((erring.is_err(), took), (true, 10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_failure_ends_the_wait_at_once() {
        let broken = Failure::new("crash loop");
        assert_eq!(wait(|_| Err(broken.clone())).await, (Err(broken.clone()), 0));
    }
}
