//! A session's working directory: the project around it, the files that a revert changes, and the
//! paths that its tools must not access.

pub mod project;
mod protected_paths;
pub mod revert;
pub mod user_folders;

pub use protected_paths::ProtectedPaths;
