//! Scenarios that only `cargo xtask test --all` runs.

mod founding;
mod interruption;
mod reverts;
mod shapes;
