//! The one error type that reaches a person.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What went wrong, the evidence, and what to do next.
///
/// Every part is scrubbed as it is set, because it often quotes another program's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// The last lines of whatever failed.
    #[serde(default)]
    pub detail: Vec<String>,
    pub remedy: Option<String>,
    /// Trying again may help: a lost connection, a busy server.
    #[serde(skip)]
    pub transient: bool,
    /// The fault is with a download site, and says nothing of the cluster.
    #[serde(skip)]
    pub is_of_download: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<CutShort>,
}

/// How work ended that had not gone wrong by itself. Such a failure says when, but not why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CutShort {
    /// A wait ran out.
    Deadline,
    /// A fleet's rollout set its cluster aside.
    SetAside,
}

impl Failure {
    const DETAIL_LINES: usize = 15;

    pub fn new(message: impl AsRef<str>) -> Self {
        Self {
            message: text::scrub(message.as_ref()),
            detail: Vec::new(),
            remedy: None,
            transient: false,
            is_of_download: false,
            cut_short: None,
        }
    }

    pub fn transient(message: impl AsRef<str>) -> Self {
        Self { transient: true, ..Self::new(message) }
    }

    /// "cannot `action`: cause", naming the innermost cause, which is the one that explains.
    pub fn cannot(action: impl fmt::Display, mut error: &dyn std::error::Error) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        Self::new(format!("cannot {action}: {error}"))
    }

    pub fn cut_short(by: CutShort, message: impl AsRef<str>) -> Self {
        Self { cut_short: Some(by), ..Self::new(message) }
    }

    pub fn into_transient(self) -> Self {
        Self { transient: true, ..self }
    }

    pub fn remedy(self, remedy: impl AsRef<str>) -> Self {
        Self { remedy: Some(text::scrub(remedy.as_ref())), ..self }
    }

    /// Sets the remedy unless a deeper layer, which knows the cause better, already has.
    pub fn or_remedy(self, remedy: impl AsRef<str>) -> Self {
        if self.remedy.is_some() { self } else { self.remedy(remedy) }
    }

    /// Keeps the last lines of `output` as evidence.
    pub fn detail(mut self, output: &str) -> Self {
        let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(Self::DETAIL_LINES)..];
        self.detail.extend(last.iter().map(|line| text::shorten(&text::scrub(line), 400)));
        self
    }

    /// Puts `subject: ` before the message.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: text::scrub(&format!("{subject}: {}", self.message)), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
