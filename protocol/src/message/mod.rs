//! Messages and tools, in a form that belongs to no provider.

pub mod body;
pub mod media;
pub mod permission;
pub mod tokens;
pub mod tool_set;
pub mod tool_use;
pub mod view;
