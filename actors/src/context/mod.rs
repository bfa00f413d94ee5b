//! Reminders: messages that tell the model the host's state, whatever happens to the history.

mod actor;
mod facts;
mod loaded_texts;
mod modes;
mod plugin_delta;
mod reminders;
mod rolled_back;

pub use actor::{ContextHookActor, Reconcile, Reconciliation};
pub use facts::ReminderFacts;
pub use modes::builtin_modes;
pub use plugin_delta::NEW_SKILLS;
pub use reminders::{mode_switch, move_notice, placement, reminder_for};
pub use rolled_back::rolled_back_reminders;
