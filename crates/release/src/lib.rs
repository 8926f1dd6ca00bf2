//! The artifacts of a release: where they come from, and proof that they are whole.

mod mirror;

pub use mirror::{Artifact, Mirror};
