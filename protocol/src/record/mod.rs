//! The stored format of a session.
//!
//! Changing how any of these types serialises, or a message inside them, changes the format. The
//! state of a live session has types of its own, in the actors' crate.

pub mod binding;
pub mod encodings;
pub mod entry;
pub mod file_change;
pub mod fingerprints;
pub mod input;
pub mod listing;
pub mod loaded_text;
pub mod request_params;
pub mod snapshot;
pub mod summary_request;
pub mod turn;
