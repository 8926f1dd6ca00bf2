//! A rollout as it happens: a bar on a terminal, plain lines in a pipe, and the webhooks.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use console::Term;
use funicular_fleet::{Audience, News, Notice, Overview, State, Webhooks};
use funicular_policy::Endpoint;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use crate::arguments::Format;
use crate::show::{self, Page};

/// In a pipe, how often the counts are repeated while they change.
const TALLY_EVERY: Duration = Duration::from_secs(30);

/// Of the members that a screening has heard from.
pub struct Counter(ProgressBar);

pub struct Live {
    format: Format,
    bar: ProgressBar,
    webhooks: Webhooks,
    /// When the counts were last written, and what they were.
    tallied: RefCell<(Instant, String)>,
}

fn bar(is_wanted: bool, template: &str, length: usize) -> ProgressBar {
    if !is_wanted || !Term::stderr().is_term() || console::is_dumb() {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length as u64).with_style(style)
}

impl Counter {
    pub fn start(members: usize) -> Self {
        let bar = bar(true, "{bar:30.cyan/dim} {pos} of {len} checked", members);
        bar.tick();
        Self(bar)
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }

    pub fn finish(self) {
        self.0.finish_and_clear();
    }
}

impl Live {
    pub fn start(format: Format, webhooks: &[Endpoint]) -> Self {
        Self {
            format,
            bar: bar(format == Format::Text, "{bar:20.green/dim} {wide_msg}", 1),
            webhooks: Webhooks::start(webhooks, show::warning),
            tallied: RefCell::new((Instant::now(), String::new())),
        }
    }

    pub fn say(&self, line: &str) {
        let line = format!("[{}] {line}", self.now().strftime("%TZ"));
        self.bar.suspend(|| Page::stderr().verbatim(&line).print());
    }

    pub async fn finish(self) {
        self.bar.finish_and_clear();
        self.webhooks.finish().await;
    }
}

impl Audience for Live {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn tell(&self, notice: &Notice) {
        self.webhooks.send(notice);
        match &notice.news {
            _ if self.format == Format::Json => show::json_line(notice),
            // The plan, the member's own line and the report say these.
            News::LeftOut { .. } | News::NewCause { .. } | News::RolloutEnded { .. } => {}
            News::MemberStarted { .. } | News::MemberChanged { state: State::Done, .. }
                if !self.bar.is_hidden() => {}
            news => self.say(&news.sentence()),
        }
    }

    fn show(&self, overview: &Overview) {
        if !self.bar.is_hidden() {
            self.bar.set_length(overview.total as u64);
            self.bar
                .set_position(overview.count(|it| it != State::Ready && !it.is_in_flight()) as u64);
            return self.bar.set_message(overview.line());
        }
        let (then, tally) = &mut *self.tallied.borrow_mut();
        if then.elapsed() >= TALLY_EVERY && *tally != overview.tally() {
            (*then, *tally) = (Instant::now(), overview.tally());
            self.say(&overview.line());
        }
    }
}
