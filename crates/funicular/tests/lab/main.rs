//! The lab tier: the real binary against real hosts. Results are proved without asking funicular.

mod long;
mod proof;
mod refusals;
mod site;
mod upgrade;
