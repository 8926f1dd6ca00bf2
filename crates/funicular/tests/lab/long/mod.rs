//! Scenarios that only `cargo xtask test --all` runs.

mod balancers;
mod faults;
mod founding;
mod going_back;
mod installations;
mod interruption;
mod minors;
mod operators;
mod pools;
mod recovery;
mod reverts;
mod shapes;
