//! What callers are shown of sessions, as they run and afterwards.

pub mod conversation;
pub mod error_fields;
pub mod event;
pub mod input;
pub mod requests;
pub mod session;
pub mod turn;
pub mod usage;
