//! The session actor: the only writer of a session's log.

mod actor;
mod catch_up;
mod decide;
mod decide_request;
mod decision;
mod handle;
mod inputs;
mod load;
mod log;
mod lru;
mod message_queue;
mod open_session;
mod registry;
mod revert;
mod settings;
mod slash_commands;
mod subscribers;
mod tasks;
mod turn_queue;
mod write_queue;

pub use actor::SessionDeps;
pub use handle::{LiveStatus, SessionHandle, TurnHandle};
pub use load::NewSession;
pub use lru::SessionLru;
pub use registry::SessionRegistry;
