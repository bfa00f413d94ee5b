//! Tools with typed arguments, and the built-in ones that touch files and processes.

mod files;
mod shell;
mod typed;

pub use files::file_tools;
pub use shell::shell_tool;
pub use typed::{Tool, Typed};
