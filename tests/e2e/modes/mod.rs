//! Modes and their reminders.

mod hooks;
mod placement;
mod recovery;
mod switching;
