//! The session actor: the only writer of a session's log.

mod actor;
mod adoption;
mod answers;
mod catch_up;
mod client_tools;
mod context;
mod decide;
mod decide_request;
mod decide_turn;
mod decision;
mod handle;
mod inputs;
mod load;
mod log;
mod lru;
mod message_queue;
mod open_session;
mod registry;
mod relocation;
mod revert;
mod rollback;
mod settings;
mod slash_commands;
mod steering;
mod subscribers;
mod turn_queue;
mod turn_task;
mod write_queue;

pub use actor::SessionDeps;
pub use answers::answer as answer_input;
pub use handle::{ForkOptions, LiveStatus, SessionHandle, TurnHandle};
pub use load::NewSession;
pub use lru::SessionLru;
pub use registry::SessionRegistry;
