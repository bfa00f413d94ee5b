//! The state of a session, and the pure functions that derive state and events from records.

mod agent;
mod apply;
mod events;
mod info;
mod replay;
mod session;
mod transcript;
mod validate;
pub mod window;

pub use agent::AgentState;
pub use apply::{ReplayError, apply, revert_boundary};
pub use events::{Delivery, events};
pub use info::SessionInfo;
pub use replay::{hidden_history, replay, replay_with};
pub use session::SessionState;
pub use transcript::LatestReminders;
pub use validate::validate_import;
