//! The lab tier: the real binary against real hosts. Results are proved without asking funicular.

mod hazards;
mod long;
mod operators;
mod proof;
mod refusals;
#[path = "../shared/run.rs"]
mod run;
mod site;
mod upgrade;
