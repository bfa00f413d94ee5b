//! What can be sent to a session, and the handles with which its agents and tasks send it.

mod command;
mod link;
mod model_choice;
mod turn_context;
mod view;
mod write;

pub use self::{command::*, link::*, model_choice::*, turn_context::*, view::*, write::*};
