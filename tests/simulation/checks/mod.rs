//! The rules, by subject. Each is checked at the event that could break it.

pub mod calls;
pub mod changes;
pub mod command_hooks;
pub mod inputs;
pub mod isolation;
pub mod loading;
pub mod mcp;
pub mod mutations;
pub mod observed;
pub mod profiles;
pub mod reminders;
pub mod reports;
pub mod requests;
pub mod rollbacks;
pub mod rounds;
pub mod skills;
pub mod turns;
pub mod writes;
