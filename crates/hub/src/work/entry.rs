//! Writing a run's status, for as long as it is this replica's to write.

use funicular_cluster::call;
use funicular_core::{Failure, Result, text};
use funicular_fleet::{Record, State};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use crate::Hub;
use crate::journal::persist;
use crate::resources::{
    Condition, FleetMember, FleetRollout, MemberRun, MemberStatus, RunStatus, Stored, name_of,
    namespace_of,
};
use crate::tolerant::Tolerant;

const MOST_CAUSES: usize = 20;
const MOST_DETAIL: usize = 15;
/// Remedies speak of the command line. This is what does the same on a hub.
const FIELDS: [(&str, &str); 5] = [
    ("run `funicular fleet retry`", "change the rollout's `retry`"),
    ("`funicular fleet resume` goes on following it.", "If it fails, `retry` takes it up again."),
    ("with --except", "with the rollout's `except`"),
    ("with --check-timeout", "with the rollout's `checkTimeout`"),
    ("`--accept ", "`accept: "),
];

pub struct Entry<'a> {
    hub: &'a Hub,
    /// As it was last read or written.
    pub run: MemberRun,
}

impl<'a> Entry<'a> {
    /// From the API, since the cache may not have this replica's own last write.
    pub async fn read(hub: &'a Hub, run: &MemberRun) -> Result<Option<Self>> {
        let live =
            call("read it", hub.api::<MemberRun>(namespace_of(run)).get_opt(name_of(run))).await?;
        Ok(live.filter(|it| it.metadata.uid == run.metadata.uid).map(|run| Self { hub, run }))
    }

    pub fn status(&self) -> RunStatus {
        self.run.status.clone().unwrap_or_default()
    }

    /// Fails if anyone has changed the run since it was read.
    pub async fn write(&mut self, status: RunStatus) -> Result<()> {
        self.run = self.replace(&self.run, status).await?;
        Ok(())
    }

    /// Like [`Self::write`], it fails if anyone has changed the run since it was read.
    pub async fn protect(&mut self, is_protected: bool) -> Result<()> {
        let Self { hub, run } = &*self;
        // The API server adds no finalizer to what is being deleted.
        let is_too_late = is_protected && run.is_being_deleted();
        if run.is_protected() == is_protected || is_too_late {
            return Ok(());
        }
        let patch = Patch::Merge(json!({ "metadata": {
            "resourceVersion": run.metadata.resource_version,
            "finalizers": run.finalizers_if(is_protected),
        }}));
        let (api, params) = (hub.api::<MemberRun>(namespace_of(run)), PatchParams::default());
        self.run = call("write its finalizer", api.patch(name_of(run), &params, &patch)).await?;
        Ok(())
    }

    /// For a run that this replica holds. It outlasts a lost answer, and an edit of the labels.
    pub async fn write_held(&mut self, status: RunStatus) -> Result<()> {
        let (held, hub) = (self.status(), self.hub);
        if let Ok(written) = self.replace(&self.run, status.clone()).await {
            self.run = written;
            return Ok(());
        }
        let again = async || match Self::read(hub, &self.run).await? {
            Some(live)
                if live.status().record == status.record
                    && live.status().replica == status.replica =>
            {
                Ok(live.run)
            }
            Some(live)
                if (&live.status().replica, live.status().ticket)
                    == (&held.replica, held.ticket) =>
            {
                self.replace(&live.run, status.clone()).await
            }
            _ => Err(Failure::new("it has been deleted, or another replica has taken it over")),
        };
        self.run = persist(again).await?;
        Ok(())
    }

    async fn replace(&self, read: &MemberRun, status: RunStatus) -> Result<MemberRun> {
        let run = MemberRun { status: Some(status), ..read.clone() };
        let api = self.hub.api::<MemberRun>(namespace_of(read));
        call("write its status", api.replace_status(name_of(read), &PostParams::default(), &run))
            .await
    }

    /// Repeats on the member what `kubectl get` should show of it.
    pub async fn tell_member(&self, member: &FleetMember) -> Result<()> {
        let Some(record) = self.run.record() else { return Ok(()) };
        let before = member.status.clone().unwrap_or_default();
        let version = record.target.filter(|_| record.state == State::Done).or(record.version);
        let cause = first_cause(record);
        let ready = Condition::new(
            "Ready",
            cause.is_none(),
            reason(record.state),
            &cause.unwrap_or_default(),
        );
        let status = MemberStatus {
            version: version.map_or(before.version.clone(), |it| it.to_string()),
            state: record.state.word().into(),
            rollout: self.run.spec.rollout.clone(),
            conditions: vec![ready.after(
                &before.conditions,
                member.metadata.generation,
                Timestamp::now(),
            )],
        };
        if status == before {
            return Ok(());
        }
        let (members, patch) = (
            self.hub.api::<Tolerant<FleetMember>>(namespace_of(member)),
            Patch::Merge(json!({ "status": status })),
        );
        call(
            "write its member's status",
            members.patch_status(name_of(member), &PatchParams::default(), &patch),
        )
        .await
        .map(drop)
    }
}

impl RunStatus {
    /// With `record`, as an answer to the rollout as it now is.
    pub(crate) fn with(
        mut self,
        mut record: Record,
        rollout: &FleetRollout,
        now: Timestamp,
    ) -> Self {
        // A cluster decides how much is wrong with it, and an object has a limit.
        record.causes.truncate(MOST_CAUSES);
        for finding in record.causes.iter_mut().map(|it| &mut it.finding) {
            finding.detail.truncate(MOST_DETAIL);
            finding.remedy = FIELDS
                .iter()
                .fold(finding.remedy.clone(), |it, (flag, field)| it.replace(flag, field));
            let texts = [&mut finding.subject, &mut finding.message, &mut finding.remedy];
            texts
                .into_iter()
                .chain(&mut finding.detail)
                .for_each(|it| *it = text::shorten(it, 600));
        }
        let (state, cause) = (record.state, first_cause(&record));
        self.note = text::shorten(cause.as_deref().unwrap_or_default(), 200);
        let condition = |kind, holds, message: &str| {
            Condition::new(kind, holds, reason(state), message).after(&self.conditions, None, now)
        };
        self.conditions = vec![
            condition("Ready", state.needs_nothing(), ""),
            condition("Progressing", state.is_in_flight(), ""),
            condition("Degraded", cause.is_some(), &cause.unwrap_or_default()),
        ];
        self.record = Some(Stored::Read(record));
        self.rollout_generation = rollout.metadata.generation.unwrap_or_default();
        self.retry.clone_from(&rollout.spec.retry);
        self
    }
}

fn first_cause(record: &Record) -> Option<String> {
    record.obstacles().next().map(|it| it.finding.headline())
}

fn reason(state: State) -> &'static str {
    match state {
        State::Done | State::Current | State::Duplicate => "UpToDate",
        State::Running => "Upgrading",
        State::Ready => "AwaitingTurn",
        State::Failed => "Failed",
        State::TimedOut => "TimedOut",
        State::Blocked => "Blocked",
        State::Unknown => "Unknown",
        State::Unreachable => "Unreachable",
    }
}
