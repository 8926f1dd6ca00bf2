//! One cluster's upgrade, for any platform: observe, check, plan, verify, ask, run.

mod abort;
mod assess;
mod prepare;
mod run;
mod turn;

pub use abort::{Aborted, abort};
pub use assess::{Assessment, assess, judge};
pub use prepare::prepare;
pub use run::{Ending, Operator, upgrade};
