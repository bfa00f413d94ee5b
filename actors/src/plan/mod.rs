//! Plans: what a catalog that has not been committed would do to each live session.
//!
//! A session works that out with the code that a real refresh runs, and stores nothing. So the plan and the
//! change cannot differ.

mod new_session;
mod outlook;
mod survey;
mod tally;

pub use new_session::compare;
pub use survey::{answer_other_node, count_sessions};
pub use tally::PlanTotals;
