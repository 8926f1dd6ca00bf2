//! Errors, and the places in files that they point to.

use std::{fmt, io, path::Path, sync::Arc};

/// A file, or one line of it.
#[derive(Clone, Debug)]
pub struct Place {
    pub file: Arc<Path>,
    line: Option<usize>,
}

impl Place {
    pub fn file(path: &Path) -> Self {
        Self { file: path.into(), line: None }
    }

    pub fn line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Why an input was refused. It never quotes a line or a value, since either may hold a secret.
#[derive(Debug)]
pub struct Error {
    place: Option<Place>,
    cause: String,
    remedy: String,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { place: None, cause: cause.into(), remedy: remedy.into() }
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::new(format!("cannot be read: {error}"), "Check the path and its permissions.")
            .at(&Place::file(path))
    }

    /// Says where the error is, unless a more precise place is already known.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    /// The next step for the user, in whole sentences.
    pub fn remedy(&self) -> String {
        self.remedy.clone()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}
