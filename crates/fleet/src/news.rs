//! What a rollout tells the terminal, `-o json` and webhooks.

use funicular_core::text;
use jiff::Timestamp;
use serde::Serialize;

use crate::{Cause, Group, Overview, Phase, State, wave_name};

#[derive(Serialize)]
pub struct Notice<'a> {
    pub schema: u32,
    pub at: Timestamp,
    pub rollout: &'a str,
    #[serde(flatten)]
    pub news: News<'a>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum News<'a> {
    /// Before anything starts.
    LeftOut {
        cause: &'a Group<'a>,
    },
    RolloutStarted {
        task: &'a str,
        progress: &'a Overview,
    },
    WaveStarted {
        wave: usize,
    },
    MemberStarted {
        cluster: &'a str,
        resumed: bool,
    },
    /// It has ended, timed out, or been set aside.
    MemberChanged {
        cluster: &'a str,
        state: State,
        causes: &'a [Cause],
    },
    /// On the first member of this rollout to have it.
    NewCause {
        cluster: &'a str,
        cause: &'a Cause,
    },
    Waiting {
        reason: &'a str,
    },
    /// Only on a hub.
    AwaitingApproval {
        target: &'a str,
        plan: &'a str,
    },
    Paused,
    Halted {
        reason: &'a str,
    },
    /// After a pause or a halt.
    Resumed,
    RolloutEnded {
        state: Phase,
        reason: Option<&'a str>,
        progress: &'a Overview,
    },
}

impl News<'_> {
    /// Whether a person who is not watching would want to hear it.
    pub fn is_notable(&self) -> bool {
        !matches!(
            self,
            Self::MemberStarted { .. } | Self::MemberChanged { .. } | Self::Waiting { .. }
        )
    }

    pub fn sentence(&self) -> String {
        let told = |cause: &Cause| {
            format!("[{}] {}: {}", cause.id, cause.subject, text::shorten(&cause.message, 200))
        };
        text::scrub(&match self {
            Self::LeftOut { cause } => {
                format!("left out: {}: {}", text::list(&cause.clusters), told(cause.cause))
            }
            Self::RolloutStarted { task, progress } => {
                format!("started to {task}: {}", progress.tally())
            }
            Self::WaveStarted { wave } => format!("going on to {}", wave_name(*wave)),
            Self::MemberStarted { cluster, resumed } => {
                format!("{cluster}: {}", if *resumed { "resumed" } else { "started" })
            }
            Self::MemberChanged { cluster, state, causes } => {
                let cause = causes.first().map(|it| format!(": {}", told(it)));
                format!("{cluster}: {}{}", state.word(), cause.unwrap_or_default())
            }
            Self::NewCause { cluster, cause } => {
                format!("new cause {}, on {cluster}: {}", cause.key, told(cause))
            }
            Self::Waiting { reason } => format!("waiting for {reason}"),
            Self::AwaitingApproval { target, plan } => {
                format!("ready for {target}; to approve that, set spec.approved to {plan}")
            }
            Self::Paused => "paused; clusters in flight go on".into(),
            Self::Halted { reason } => format!("halted: {reason}"),
            Self::Resumed => "resumed".into(),
            Self::RolloutEnded { state, reason, progress } => {
                let reason = reason.map(|it| format!(" ({it})")).unwrap_or_default();
                format!("{}{reason}: {}", state.word(), progress.tally())
            }
        })
    }
}
