//! The state of a session, and the pure functions that derive state and events from records.

mod agent;
mod apply;
mod events;
mod info;
mod reminder_tags;
mod replay;
mod request;
mod session;
mod transcript;
pub mod truncation;
mod turn_messages;
mod turns;
mod validate;
pub mod window;

pub use agent::AgentState;
pub use apply::{ReplayError, apply, follow_rollback, revert_boundary};
pub use events::{Delivery, events};
pub use info::{SessionInfo, chosen_title};
pub use reminder_tags::{REMINDER_TAG, escape_reminder_tags, escaped};
pub use replay::{hidden_history, replay, replay_with};
pub use request::{OutgoingRequest, RequestSpec, tool_omission};
pub use session::SessionState;
pub use transcript::LatestReminders;
pub use turn_messages::TurnMessages;
pub use turns::UnfinishedTurns;
pub use validate::validate_import;
