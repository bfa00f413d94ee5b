//! The operations on a session's history.

mod compaction;
mod conversation;
mod export;
mod fork;
mod queue;
mod revert;
mod window;
