//! Everything that is printed. Results go to standard output, progress and errors to standard error.
//!
//! A failed write is ignored: a closed pipe must not end a run in the middle of a step.

pub mod fleet;
mod openshift;
mod page;
pub mod pipeline;
mod progress;
pub mod release;
pub mod report;
mod results;

use std::io::Write;

use funicular_core::{Failure, SCHEMA, text};
use serde::Serialize;
use serde_json::{Value, json};

pub use page::Page;
pub use progress::Progress;
pub use results::verdict;

use crate::arguments::Format;

pub fn versioned(mut document: Value) -> Value {
    document["schema"] = SCHEMA.into();
    document
}

pub fn json(document: Value) {
    let _ = writeln!(std::io::stdout(), "{:#}", versioned(document));
}

pub fn json_line(item: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(item) {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}

/// A command could not do its job.
pub fn error(failure: &Failure, format: Format) {
    Page::stderr().failure(failure).print();
    if format == Format::Json {
        json_line(&versioned(json!({ "error": failure })));
    }
}

pub fn warning(message: &str) {
    let page = Page::stderr();
    let label = page.style().yellow().apply_to("warning: ").to_string();
    page.line(&label, &text::scrub(message)).print();
}

pub fn clear_screen() {
    let terminal = console::Term::stdout();
    let _ = if terminal.is_term() { terminal.clear_screen() } else { terminal.write_line("") };
}
