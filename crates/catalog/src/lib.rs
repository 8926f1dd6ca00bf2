//! Operator catalogs: reading them, their upgrade graphs, and which bundles fit together.
//!
//! Only `read` touches files. The rest is pure.

mod bundle;
mod catalog;
mod channel;
mod contents;
mod limits;
mod need;
mod range;
pub mod read;
pub mod route;
pub mod solve;

pub use bundle::{Bundle, Property};
pub use catalog::{Catalog, Choice, Fault, Package};
pub use channel::{Channel, Entry, Succession};
pub use contents::Contents;
pub use limits::{Limits, Platform};
pub use need::{Api, Need, Test};
pub use range::Range;
pub use semver::Version;
