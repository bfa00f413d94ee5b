//! What callers are shown of sessions, as they run and afterwards.

pub mod conversation;
pub mod erasure;
pub mod error_fields;
pub mod event;
pub mod exposure;
mod for_user;
pub mod input;
pub mod requests;
pub mod session;
pub mod turn;
pub mod usage;
