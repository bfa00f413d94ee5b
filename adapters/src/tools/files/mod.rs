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

use super::{Tool, Typed};
use crate::workspace::ProtectedPaths;

/// `read`, `write`, `edit`, `glob` and `grep`.
pub fn file_tools(protected: Arc<ProtectedPaths>) -> Vec<Arc<dyn RawTool>> {
    vec![
        file_tool(read::ReadTool(protected.clone())),
        file_tool(write::WriteTool(protected.clone())),
        file_tool(edit::EditTool(protected.clone())),
        file_tool(glob::GlobTool(protected.clone())),
        file_tool(grep::GrepTool(protected)),
    ]
}

fn file_tool(tool: impl Tool) -> Arc<dyn RawTool> {
    let mut tool = Typed::new(tool);
    tool.info.uses_folder = true;
    Arc::new(tool)
}
