//! Messages and tools, in a form that belongs to no provider.

pub mod body;
pub mod client_tool;
pub mod cost;
pub mod media;
pub mod permission;
pub mod tokens;
pub mod tool_set;
pub mod tool_use;
pub mod view;
