//! What callers are shown of sessions, as they run and afterwards.

pub mod error_fields;
pub mod event;
pub mod requests;
pub mod session;
pub mod usage;
