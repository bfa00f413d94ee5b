//! The agent actor: it owns one binding, and runs one turn at a time.

mod actor;
mod answer_checks;
mod attempt;
mod binding;
mod compaction;
mod compaction_plan;
mod phase;
mod prepare;
mod recovery;
mod retry;
mod runner;
mod stream;
mod suspects;
mod turn;
mod turn_state;

pub use actor::{Agent, AgentMessage};
pub use binding::{AgentBinding, RefreshRequest};
