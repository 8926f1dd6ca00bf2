//! Releases: their format, their signatures, what they render to, and where their bytes come from.

mod archive;
mod blob;
mod definition;
mod helm;
pub mod machine;
mod mirror;
#[cfg(any(test, feature = "model"))]
mod model;
mod open;
mod payload;
mod pin;
mod render;
mod rules;

pub use archive::signature::{PASSWORD, SigningKey, TrustedKeys, write_key_pair};
pub use archive::{MEDIA_TYPE, Packed, pack};
pub use blob::Blob;
pub use definition::Definition;
pub use helm::{Chart, Helm};
pub use mirror::{Artifact, Mirror};
pub use open::{Opened, Opener};
pub use payload::Payload;
pub use pin::Sources;
pub use rules::rules;
