//! A cluster and what runs on it, as one platform with one plan.

mod either;
mod operators;
mod release;

pub use either::Either;
pub use operators::{Snapshot, Together, wish};
pub use release::{Released, ReleasedSnapshot};
