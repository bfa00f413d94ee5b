//! Past model requests, turns and messages, from a session's log alone.

mod change;
mod conversation;
mod exposure;
mod past_request;
mod prefix;
mod requests;
mod turns;

pub use conversation::{conversation, history_events};
pub use exposure::exposure;
pub use requests::{list, rebuild};
pub use turns::{PastTurn, list_turns};
