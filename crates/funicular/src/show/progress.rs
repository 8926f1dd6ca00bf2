//! The event stream as it happens: a live line for each host on a terminal, plain lines in a pipe.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use console::Term;
use funicular_core::{Event, Happening, text};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::page::{Page, pad};
use crate::arguments::Format;

/// Most host names fit.
const SUBJECT_WIDTH: usize = 10;

pub struct Progress {
    /// With JSON, events go to standard output and nothing else does.
    format: Format,
    /// `None` unless standard error is a terminal.
    board: Option<MultiProgress>,
    is_silent: bool,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The live line of each subject.
    lines: HashMap<String, ProgressBar>,
    /// The title and start of each subject's current step.
    steps: HashMap<String, (String, Instant)>,
    overall: Option<ProgressBar>,
    finished: u64,
    total: u64,
    began: Option<Instant>,
}

impl Progress {
    pub fn on_stderr() -> Rc<Self> {
        Self::for_upgrade(Format::Text)
    }

    pub fn for_upgrade(format: Format) -> Rc<Self> {
        let is_live = format == Format::Text && Term::stderr().is_term() && !console::is_dumb();
        let board = is_live.then(MultiProgress::new);
        let progress = Self { format, board, is_silent: false, state: RefCell::default() };
        progress.live("cluster", "looking");
        Rc::new(progress)
    }

    /// For one cluster among many.
    pub fn silent() -> Rc<Self> {
        Rc::new(Self {
            format: Format::Text,
            board: None,
            is_silent: true,
            state: RefCell::default(),
        })
    }

    /// Where results meant for a person go.
    pub fn page(&self) -> Page {
        if self.format == Format::Json { Page::stderr() } else { Page::stdout() }
    }

    pub fn show(&self, event: &Event) {
        if self.is_silent {
            return;
        } else if self.format == Format::Json {
            return super::json_line(event);
        }
        let subject = event.subject.as_deref().unwrap_or("cluster");
        let style = Page::stderr().style();
        match &event.what {
            Happening::Found { finding } => self.above(|| Page::stdout().finding(finding).print()),
            Happening::RunStarted { steps, .. } | Happening::PlanGrew { steps } => {
                if matches!(event.what, Happening::RunStarted { resumed: true, .. }) {
                    self.say("Resuming the unfinished run.");
                }
                self.state.borrow_mut().total += steps.len() as u64;
            }
            Happening::StageStarted { stage } => {
                self.clear();
                self.say(&style.bold().apply_to(format!("== {stage}")).to_string());
                self.show_overall();
            }
            Happening::Note { message } => {
                self.keep(&style.cyan().apply_to("i").to_string(), subject, message)
            }
            Happening::StepFinished { already_done } => {
                self.state.borrow_mut().finished += 1;
                self.end_step(
                    &style.green().apply_to("✓").to_string(),
                    subject,
                    if *already_done { "already done" } else { "done" },
                );
            }
            Happening::StepFailed { .. } => {
                self.end_step(&style.red().apply_to("✗").to_string(), subject, "not finished")
            }
            Happening::StepDeferred => self.end_step(" ", subject, "left for later"),
            what => {
                if let Happening::StepStarted { title } = what {
                    self.state
                        .borrow_mut()
                        .steps
                        .insert(subject.to_owned(), (title.clone(), Instant::now()));
                }
                match what.activity() {
                    Some(activity) if self.board.is_some() => self.live(subject, &activity),
                    Some(activity) => self.keep(" ", subject, &activity),
                    None => {}
                }
            }
        }
    }

    /// A line that stays. In a pipe it starts with the time since the first.
    pub fn say(&self, line: &str) {
        let seconds =
            self.state.borrow_mut().began.get_or_insert_with(Instant::now).elapsed().as_secs();
        let clock = if self.board.is_some() {
            String::new()
        } else {
            format!("[{:02}:{:02}] ", seconds / 60, seconds % 60)
        };
        self.above(|| Page::stderr().verbatim(&format!("{clock}{line}")).print());
    }

    /// Takes the live lines off the screen.
    pub fn clear(&self) {
        let State { lines, overall, .. } = &mut *self.state.borrow_mut();
        lines
            .drain()
            .map(|(_, line)| line)
            .chain(overall.take())
            .for_each(|line| line.finish_and_clear());
    }

    fn keep(&self, mark: &str, subject: &str, message: &str) {
        self.say(&format!("{mark} {} {message}", pad(subject, SUBJECT_WIDTH)));
    }

    fn end_step(&self, mark: &str, subject: &str, how: &str) {
        let (step, line) = {
            let mut state = self.state.borrow_mut();
            state.overall.iter().for_each(|overall| overall.set_position(state.finished));
            (state.steps.remove(subject), state.lines.remove(subject))
        };
        line.iter().for_each(ProgressBar::finish_and_clear);
        let (title, began) = step.unwrap_or_else(|| (String::new(), Instant::now()));
        let how = Page::stderr()
            .style()
            .dim()
            .apply_to(format!("({how}, {})", text::duration(began.elapsed())));
        self.keep(mark, subject, &format!("{title} {how}"));
    }

    fn live(&self, subject: &str, activity: &str) {
        let Some(board) = &self.board else { return };
        let State { lines, overall, .. } = &mut *self.state.borrow_mut();
        let line = lines.entry(subject.to_owned()).or_insert_with(|| {
            let line = bar("{spinner:.cyan} {prefix} {wide_msg} {elapsed:.dim}", 0)
                .with_prefix(pad(subject, SUBJECT_WIDTH));
            let line = board.insert_from_back(overall.iter().len(), line);
            line.enable_steady_tick(Duration::from_millis(200));
            line
        });
        line.set_message(activity.to_owned());
    }

    fn show_overall(&self) {
        let mut state = self.state.borrow_mut();
        let overall = bar("  {bar:30.green/dim} {pos} of {len} steps", state.total)
            .with_position(state.finished);
        state.overall = self.board.as_ref().map(|board| board.add(overall));
        state.overall.iter().for_each(ProgressBar::tick);
    }

    fn above(&self, print: impl FnOnce()) {
        match &self.board {
            Some(board) => board.suspend(print),
            None => print(),
        }
    }
}

fn bar(template: &str, length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::with_draw_target(Some(length), indicatif::ProgressDrawTarget::hidden())
        .with_style(style)
}
