//! The built-in tools that read, change and search files.
//!
//! Every path goes through a [`path_guard::PathGuard`], which gives its real path or refuses it. A
//! failure is a message for the model, which names the cause and says what to do.

mod blocking;
mod change;
mod edit;
mod error;
mod glob;
mod grep;
mod lines;
mod page;
mod path_guard;
mod read;
mod text_file;
mod walk;
mod write;

use std::sync::Arc;

use onbook_actors::ports::RawTool;

use super::Typed;
use crate::workspace::ProtectedPaths;

/// `read`, `write`, `edit`, `glob` and `grep`.
pub fn file_tools(protected: Arc<ProtectedPaths>) -> Vec<Arc<dyn RawTool>> {
    vec![
        Arc::new(Typed::new(read::ReadTool(protected.clone()))),
        Arc::new(Typed::new(write::WriteTool(protected.clone()))),
        Arc::new(Typed::new(edit::EditTool(protected.clone()))),
        Arc::new(Typed::new(glob::GlobTool(protected.clone()))),
        Arc::new(Typed::new(grep::GrepTool(protected))),
    ]
}
