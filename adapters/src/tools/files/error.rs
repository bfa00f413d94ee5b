//! The file tools' errors, which are messages for the model.

use std::io::{self, ErrorKind};

use onbook_actors::ports::{HookError, ToolOutput};

use crate::fs::real::MAX_CHANGE_BYTES;

pub type FileToolResult<T> = Result<T, String>;

pub fn into_output(
    outcome: FileToolResult<impl Into<ToolOutput>>,
) -> Result<ToolOutput, HookError> {
    Ok(outcome.map_or_else(ToolOutput::error, Into::into))
}

pub fn explain(action: &str, path: &str, cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::NotFound => format!("{path} does not exist. Use `glob` to look for it."),
        ErrorKind::IsADirectory => format!("{path} is a folder. Give the path of a file."),
        ErrorKind::NotADirectory => format!("A part of {path} is not a folder. Check the path."),
        ErrorKind::FileTooLarge => too_large(path),
        _ => format!("Cannot {action} {path}: {cause}. Use another file, or tell the user."),
    }
}

pub fn too_large(path: &str) -> String {
    let limit = MAX_CHANGE_BYTES >> 20;
    format!("{path} is or would be over {limit} MiB, the limit for changes. Use a command instead.")
}
