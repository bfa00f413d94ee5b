//! A session: its mode, its listeners, its agents, one turn and one convergence at a time.

mod actor;
mod agents;
mod census;
mod commands;
mod convergence;
mod directory;
mod following;
mod handle;
mod history;
mod open;
mod pulse;
mod rounds;
mod router;
mod setup;
mod subagents;
mod turns;
mod undo;

pub use census::Census;
pub use directory::Directory;
pub use following::Attached;
pub use handle::SessionHandle;
pub use open::NewSession;
pub use pulse::LiveStatus;
pub use router::Sessions;
pub use turns::{Steered, TurnHandle};
