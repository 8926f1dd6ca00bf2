//! How a rollout is to go.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use funicular_core::{Canaries, Failure, Result, Selector, text};
use funicular_policy::Endpoint;

use crate::{Access, Member};

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: Option<String>,
    pub canaries: Canaries,
    /// One canary at a time.
    pub canaries_take_turns: bool,
    /// After the canaries. Whoever is left makes one more.
    pub waves: Vec<Wave>,
    /// After the canaries, and after each wave that has none of its own.
    pub soak: Duration,
    pub max_concurrency: usize,
    /// By a label's key, how many members with the same value may be out at once.
    pub limits: BTreeMap<String, usize>,
    /// Each member's.
    pub timeout: Duration,
    /// How many members may fail. One more halts the rollout.
    pub failure_budget: Amount,
    /// The same, for any one cause.
    pub repeat_limit: Amount,
    pub halts_on_timeout: bool,
    /// No member starts later than this after the command did.
    pub starts_within: Option<Duration>,
    /// The rollouts that must be done first.
    pub after: Vec<String>,
    /// For those, ending with failures is good enough.
    pub after_any_end: bool,
    pub webhooks: Vec<Endpoint>,
    pub check_timeout: Option<Duration>,
    /// How long a member that is part-way may be silent.
    pub patience: Duration,
}

/// Takes the members that it selects, up to its size.
#[derive(Clone, Debug, Default)]
pub struct Wave {
    pub size: Option<Amount>,
    pub selector: Selector,
    pub soak: Option<Duration>,
}

/// How many members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(usize),
    /// In hundredths of a percent.
    Share(usize),
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            name: None,
            canaries: Canaries::First(1),
            canaries_take_turns: false,
            waves: Vec::new(),
            soak: Duration::ZERO,
            max_concurrency: 10,
            limits: BTreeMap::new(),
            timeout: Duration::from_hours(4),
            failure_budget: Amount::Share(200),
            repeat_limit: Amount::Count(2),
            halts_on_timeout: false,
            starts_within: None,
            after: Vec::new(),
            after_any_end: false,
            webhooks: Vec::new(),
            check_timeout: None,
            patience: Duration::from_mins(90),
        }
    }
}

impl Policy {
    /// Wave 0 is the canaries.
    pub fn soak_after(&self, wave: usize) -> Duration {
        wave.checked_sub(1).and_then(|it| self.waves.get(it)?.soak).unwrap_or(self.soak)
    }

    pub(crate) fn time_to_check(&self, member: &Member) -> Duration {
        let minutes = if member.access == Access::Api { 2 } else { 15 };
        self.check_timeout.unwrap_or(Duration::from_mins(minutes))
    }

    /// If none of the named canaries is left, another goes first in their place.
    pub fn retain_canaries(&mut self, is_kept: impl Fn(&str) -> bool) {
        if let Canaries::Named(names) = &mut self.canaries
            && !names.is_empty()
        {
            names.retain(|name| is_kept(name));
            if names.is_empty() {
                self.canaries = Self::default().canaries;
            }
        }
    }

    /// Refuses a safeguard that would guard nothing.
    pub fn vet(&self, members: &[Member]) -> Result<()> {
        if let Canaries::Named(names) = &self.canaries
            && let Some(stray) =
                names.iter().find(|name| members.iter().all(|it| it.name != **name))
        {
            return Err(Failure::new(format!(
                "the canary {stray} is not among the selected members"
            ))
            .remedy("Select it, or name others with --canaries."));
        }
        for webhook in &self.webhooks {
            webhook.vet().map_err(|failure| {
                failure.about("a webhook cannot be used").remedy("Mend it, or take it out.")
            })?;
        }
        let is_unused = |key: &&String| members.iter().all(|it| !it.labels.contains_key(*key));
        match self.limits.keys().find(is_unused) {
            Some(key) => Err(Failure::new(format!(
                "a limit is set for the label {key}, which no member has"
            ))
            .remedy("Correct it, or give the members labels in a fleet file.")),
            None => Ok(()),
        }
    }

    /// In sentences, for a fleet of `total`.
    pub fn describe(&self, total: usize) -> Vec<String> {
        let limits = self.limits.iter().map(|(key, most)| format!(", and {most} for each {key}"));
        let (budget, repeats) = (self.failure_budget.of(total), self.repeat_limit.of(total));
        let mut sentences = vec![
            format!(
                "At most {} at once{}. Each is checked again just before it starts, and has {}.",
                self.max_concurrency,
                limits.collect::<Vec<_>>().concat(),
                text::duration(self.timeout)
            ),
            format!(
                "It halts if a canary fails, {}after {}, or after {} of one cause.",
                if self.halts_on_timeout { "if one times out, " } else { "" },
                text::count(budget.saturating_add(1), "failure"),
                repeats.saturating_add(1)
            ),
        ];
        sentences.extend(
            self.starts_within.map(|it| format!("None starts after {}.", text::duration(it))),
        );
        sentences.extend(
            self.after.iter().map(|name| format!("It first waits for the rollout {name}.")),
        );
        sentences
    }
}

impl Amount {
    /// As the size of a wave.
    pub fn at_least_one(self) -> Result<Self, &'static str> {
        let is_none = matches!(self, Self::Count(0) | Self::Share(0));
        (!is_none).then_some(self).ok_or("a wave has at least one cluster")
    }

    /// Rounds down.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Share(share) => total.saturating_mul(share) / 10_000,
        }
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = |percent: &str| {
            let (whole, part) = percent.trim().split_once('.').unwrap_or((percent.trim(), ""));
            let hundredths = format!("{whole}{part:0<2}").parse().ok();
            hundredths.filter(|&it| !whole.is_empty() && part.len() <= 2 && it <= 10_000)
        };
        let amount = match text.trim().strip_suffix('%') {
            Some(percent) => share(percent).map(Self::Share),
            None => text.trim().parse().ok().map(Self::Count),
        };
        amount.ok_or("expected a number of clusters, or a percentage such as 5% or 0.5%")
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Share(share) => write!(f, "{}.{:02}%", share / 100, share % 100),
        }
    }
}

/// A rollout's name, which people type.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (is_plain && text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()))
        .then(|| text.to_owned())
        .ok_or("a rollout's name starts with a letter or digit, and may also have - _ . and /")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_a_count_or_a_percentage_that_rounds_down() {
        let of_1241 = |text: &str| text.parse::<Amount>().ok().map(|it| it.of(1241));
        let read = ["0", "26", "5%", "0.5%", "2.25 %", "100%"].map(of_1241);
        assert_eq!(read, [0, 26, 62, 6, 27, 1241].map(Some));
        for text in ["", "%", "-1", "101%", "0.001%", "1.5", "five", "1.-5%"] {
            assert_eq!(of_1241(text), None, "{text}");
        }
    }
}
