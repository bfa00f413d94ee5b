//! Runs the tool calls of one step. Whatever happens, each call gets exactly one stored result.

mod approval;
mod arguments;
mod call;
mod checks;
mod context;
mod dispatch;
mod external;
pub mod gate;
mod preview;
mod result;
mod session_tools;

pub use call::CallProgress;
pub use dispatch::{FailedCalls, StepCalls};
pub use preview::describe;
pub use result::{INTERRUPTED, NOT_RUN, cut_middle, normalise_call, to_result};
