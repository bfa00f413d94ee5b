//! Tools.

mod files;
#[cfg(all(unix, feature = "cli"))]
mod full_task;
#[cfg(unix)]
mod shell;
