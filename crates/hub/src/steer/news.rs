//! What the change from one status to the next tells Events, webhooks and the log.
//!
//! Only the replica whose write succeeded gets here, so nothing is told twice.

use funicular_cluster::{Secrets, call};
use funicular_core::{Failure, Result, SCHEMA, text};
use funicular_fleet::{Group, News, Notice, Overview, Webhooks};
use funicular_policy::{Address, Endpoint, Header, Secret};
use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};

use super::decide::Decision;
use crate::resources::{
    FleetRollout, Phase, RolloutStatus, SecretKey, Webhook, full_name, name_of, namespace_of,
};
use crate::{Hub, Work};

pub async fn publish(
    hub: &Hub,
    work: &impl Work,
    rollout: &FleetRollout,
    before: &RolloutStatus,
    decision: &Decision,
) {
    let Decision { status, records, .. } = decision;
    let (at, name) = (Timestamp::now(), full_name(rollout));
    let (groups, progress) = (Group::all(records), Overview::of(records, 1, at));
    let news = between(before, status, &groups, &progress);
    let mut events: Vec<_> = news.iter().map(|it| (kind(it), it.sentence())).collect();
    if status.phase == Phase::Invalid && before.reason != status.reason {
        work.warn(&Failure::new(format!("{name}: {}", status.reason)));
        events.push((("Warning", "Invalid"), status.reason.clone()));
    }

    if !news.is_empty() {
        let (secrets, mut endpoints) = (hub.secrets(namespace_of(rollout)), Vec::new());
        for webhook in &rollout.spec.webhooks {
            match endpoint(webhook, &secrets).await {
                Ok(endpoint) => endpoints.push(endpoint),
                Err(failure) => events.push((("Warning", "WebhookUnusable"), failure.message)),
            }
        }
        let webhooks = Webhooks::start(&endpoints, work.warning());
        for news in news {
            let notice = Notice { schema: SCHEMA, at, rollout: &name, news };
            work.tell(&notice);
            webhooks.send(&notice);
        }
        tokio::spawn(webhooks.finish());
    }
    for (kind, note) in events {
        if let Err(failure) = record(hub, rollout, kind, &note).await {
            return work.warn(&failure.about(&name));
        }
    }
}

pub(super) fn between<'a>(
    before: &RolloutStatus,
    status: &'a RolloutStatus,
    groups: &'a [Group<'a>],
    progress: &'a Overview,
) -> Vec<News<'a>> {
    let has = |status: &RolloutStatus, key: &str| status.causes.iter().any(|it| it.key == key);
    let is_new = |group: &&Group| has(status, &group.cause.key) && !has(before, &group.cause.key);
    let cause = |group: &'a Group<'a>| match (&before.began, group.clusters.first()) {
        (Some(_), Some(cluster)) => News::NewCause { cluster, cause: group.cause },
        _ => News::LeftOut { cause: group },
    };
    let mut news: Vec<_> = groups.iter().filter(is_new).map(cause).collect();
    if status.began.is_some() && before.began.is_none() {
        news.push(News::RolloutStarted { task: &status.task, progress });
    }
    let has_turned = status.phase != before.phase;
    let reason = status.reason.as_str();
    let ended = |state| News::RolloutEnded { state, reason: None, progress };
    news.extend(match status.phase {
        // A rollout that follows a channel comes here again after every look.
        Phase::AwaitingApproval
            if status.plan != before.plan
                || before.observed_generation != status.observed_generation =>
        {
            Some(News::AwaitingApproval { target: &status.target, plan: &status.plan })
        }
        Phase::Halted if has_turned => Some(News::Halted { reason }),
        Phase::Paused if has_turned => Some(News::Paused),
        Phase::Running | Phase::Waiting
            if matches!(before.phase, Phase::Paused | Phase::Halted) =>
        {
            Some(News::Resumed)
        }
        _ if !has_turned || (status.began.is_none() && status.round > status.first_round) => None,
        Phase::Done => Some(ended(funicular_fleet::Phase::Done)),
        Phase::Partial => Some(ended(funicular_fleet::Phase::Partial)),
        _ => None,
    });
    news
}

/// An Event's type and reason.
fn kind(news: &News) -> (&'static str, &'static str) {
    match news {
        News::LeftOut { .. } => ("Warning", "LeftOut"),
        News::NewCause { .. } => ("Warning", "NewCause"),
        News::Halted { .. } => ("Warning", "Halted"),
        News::RolloutEnded { state: funicular_fleet::Phase::Done, .. } => ("Normal", "Done"),
        News::RolloutEnded { .. } => ("Warning", "Partial"),
        News::AwaitingApproval { .. } => ("Normal", "AwaitingApproval"),
        News::RolloutStarted { .. } => ("Normal", "Started"),
        News::Paused => ("Normal", "Paused"),
        News::Resumed => ("Normal", "Resumed"),
        _ => ("Normal", "Progress"),
    }
}

/// kube's recorder would fold two causes into one Event, since it does not compare their notes.
pub async fn record(
    hub: &Hub,
    rollout: &FleetRollout,
    (kind, reason): (&str, &str),
    note: &str,
) -> Result<()> {
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", name_of(rollout))),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        action: Some("Reconcile".into()),
        // The API takes 1 KiB, and a character may have four bytes.
        note: Some(text::shorten(note, if note.is_ascii() { 1000 } else { 250 })),
        regarding: Some(rollout.object_ref(&())),
        reporting_controller: Some("funicular.dev/controller".into()),
        reporting_instance: Some(hub.options.machine.clone()),
        ..Event::default()
    };
    let events = hub.api::<Event>(namespace_of(rollout));
    call("create an Event", events.create(&PostParams::default(), &event)).await.map(drop)
}

/// As far as that needs no Secret.
pub fn vet(webhooks: &[Webhook]) -> Result<()> {
    webhooks.iter().try_for_each(|webhook| match (&webhook.url, &webhook.url_from) {
        (Some(url), None) => address(url).map(drop),
        (None, Some(_)) => Ok(()),
        _ => Err(mistake("each needs either url or urlFrom")),
    })
}

fn mistake(why: &str) -> Failure {
    Failure::new(format!("spec.webhooks: {why}")).remedy("Correct that field.")
}

fn address(url: &str) -> Result<Address> {
    url.trim().parse().map_err(mistake)
}

async fn endpoint(webhook: &Webhook, secrets: &Secrets) -> Result<Endpoint> {
    let read = async |SecretKey { secret, key }: &SecretKey| {
        Result::<_>::Ok(
            secrets.read(secret).await?.text(&[key.as_deref().unwrap_or("value")])?.to_owned(),
        )
    };
    let url = match &webhook.url_from {
        Some(source) => read(source).await?,
        None => webhook.url.clone().unwrap_or_default(),
    };
    let mut headers = Vec::new();
    for (name, source) in &webhook.headers {
        let header = Header::new(name, Secret::Value(read(source).await?));
        headers.push(
            header.ok_or_else(|| {
                mistake("a header's name has characters that HTTP does not allow")
            })?,
        );
    }
    if let Some(source) = &webhook.bearer_token {
        headers.push(Header::bearer(Secret::Value(read(source).await?)));
    }
    Ok(Endpoint::new(address(&url)?, headers, None))
}
