//! A health check that must pass for a rollout to go on.

use std::time::Duration;

use funicular_core::{Failure, Result, text};

use crate::{About, Command, Http, Object, Objects, Promql};

const QUOTED_LINES: usize = 3;

#[derive(Clone, Debug)]
pub struct Gate {
    pub name: String,
    /// How long it may object before the rollout stops.
    pub timeout: Duration,
    /// The pause between tries.
    pub interval: Duration,
    /// How long one try may take.
    pub try_timeout: Duration,
    /// Empty means all, and the control plane too.
    pub pools: Vec<String>,
    pub probe: Probe,
}

#[derive(Clone, Debug)]
pub enum Probe {
    Command(Command),
    Http(Http),
    Promql(Promql),
    Object(Object),
}

impl Gate {
    /// For every pool, with the usual times.
    pub fn new(name: &str, probe: Probe) -> Self {
        Self {
            name: name.to_owned(),
            timeout: Duration::from_mins(5),
            interval: Duration::from_secs(2),
            try_timeout: Duration::from_secs(30),
            pools: Vec::new(),
            probe,
        }
    }

    pub fn applies_to(&self, about: &About) -> bool {
        self.pools.is_empty() || about.pool.as_ref().is_some_and(|pool| self.pools.contains(pool))
    }

    /// One try. `None` passes; a gate that could not be asked objects. The reason is one line,
    /// and does not name the gate.
    pub async fn objection(&self, about: &About, objects: &impl Objects) -> Option<String> {
        let limit = self.try_timeout;
        let answer = match &self.probe {
            Probe::Command(command) => command.run(about.variables(None, None), limit).await,
            Probe::Http(http) => self.bounded(http.ask()).await,
            Probe::Promql(promql) => self.bounded(promql.ask()).await,
            Probe::Object(object) => self.bounded(object.ask(objects)).await,
        };
        let Failure { message, detail, .. } = answer.err()?;
        let message = text::shorten(&message, 600);
        let last = &detail[detail.len().saturating_sub(QUOTED_LINES)..];
        let last: Vec<_> = last.iter().map(|line| text::shorten(line.trim(), 200)).collect();
        Some(if last.is_empty() { message } else { format!("{message}: {}", last.join(" | ")) })
    }

    async fn bounded(&self, answer: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::time::timeout(self.try_timeout, answer).await.unwrap_or_else(|_| {
            Err(Failure::new(format!("no answer in {}", text::duration(self.try_timeout))))
        })
    }

    pub(crate) fn describe(&self) -> String {
        let wanted = match &self.probe {
            Probe::Command(command) => format!("{command} succeeds"),
            Probe::Http(http) => http.describe(),
            Probe::Promql(promql) => promql.describe(),
            Probe::Object(object) => object.describe(),
        };
        let pools = match self.pools.as_slice() {
            [] => String::new(),
            pools => format!(" (for {})", pools.join(", ")),
        };
        format!("gate {}{pools}: {wanted}, within {}", self.name, text::duration(self.timeout))
    }
}
