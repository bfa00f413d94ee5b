//! The agent actor: it owns one binding, and runs one turn at a time.

mod actor;
mod binding;
mod compaction;
mod phase;
mod prepare;
mod prune;
mod retry;
mod runner;
mod stream;
mod turn;
mod turn_state;

pub use actor::{Agent, AgentMessage};
pub use binding::{AgentBinding, RefreshRequest};
