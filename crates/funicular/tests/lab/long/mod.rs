//! Scenarios that only `cargo xtask test --all` runs.

mod balancers;
mod faults;
mod fleet;
mod founding;
mod going_back;
mod installations;
mod interruption;
mod machines;
mod minors;
mod operators;
mod pools;
mod recovery;
mod releases;
mod reverts;
mod shapes;
mod shipped;
