//! Commands that run around the steps of an upgrade.

use std::fmt;
use std::time::Duration;

use funicular_core::{Result, text};
use serde::{Deserialize, Serialize};

use crate::{About, Command};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Moment {
    BeforeRun,
    AfterRun,
    BeforeControlPlane,
    AfterControlPlane,
    BeforeNode,
    AfterNode,
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub moment: Moment,
    pub command: Command,
    pub timeout: Duration,
}

/// Those of one moment run in the order given.
#[derive(Clone, Debug, Default)]
pub struct Hooks(Vec<Hook>);

impl Moment {
    pub fn is_after(self) -> bool {
        matches!(self, Self::AfterRun | Self::AfterControlPlane | Self::AfterNode)
    }

    fn key(self) -> &'static str {
        match self {
            Self::BeforeRun => "beforeRun",
            Self::AfterRun => "afterRun",
            Self::BeforeControlPlane => "beforeControlPlane",
            Self::AfterControlPlane => "afterControlPlane",
            Self::BeforeNode => "beforeNode",
            Self::AfterNode => "afterNode",
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

impl Hook {
    pub const TIMEOUT: Duration = Duration::from_mins(5);
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, moment: Moment) -> bool {
        self.0.iter().any(|hook| hook.moment == moment)
    }

    /// Returns the first failure. It ends a list of before-hooks, but not one of after-hooks,
    /// each of which may have something to put back.
    pub async fn run(&self, moment: Moment, about: &About, succeeded: Option<bool>) -> Result<()> {
        let variables =
            about.variables(Some(moment.key()), succeeded.filter(|_| moment.is_after()));
        let hooks: Vec<_> = self.0.iter().filter(|hook| hook.moment == moment).collect();
        let mut outcome = Ok(());
        for (index, hook) in hooks.iter().enumerate() {
            let Err(failure) = hook.command.run(variables, hook.timeout).await else { continue };
            let name = match hooks.len() {
                1 => format!("hook {moment}"),
                all => format!("hook {moment} ({} of {all})", index + 1),
            };
            let remedy = "Fix the hook or what it reports, then run the same command again.";
            outcome = outcome.and(Err(failure.about(name).remedy(remedy)));
            if !moment.is_after() {
                break;
            }
        }
        outcome
    }

    pub(crate) fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Hook { moment, command, timeout }| {
            format!("hook {moment}: runs {command}, for at most {}", text::duration(*timeout))
        })
    }
}

impl FromIterator<Hook> for Hooks {
    fn from_iter<I: IntoIterator<Item = Hook>>(hooks: I) -> Self {
        Self(hooks.into_iter().collect())
    }
}
