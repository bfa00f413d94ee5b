//! Reads an API key from where a table says that it is.

use std::path::{Path, PathBuf};

use onbook::{Error, Result};

use crate::input::read_text_file;

const MAX_FILE_BYTES: usize = 16 << 10;

/// The key that `table` names, if it names one. `folder` is where a relative path starts. An error
/// leaves out the name of the variable or file, in case someone wrote the key itself there.
pub fn read(
    table: &str,
    variable: &Option<String>,
    file: &Option<PathBuf>,
    folder: &Path,
) -> Result<Option<String>> {
    match (variable, file) {
        (Some(name), _) => from_variable(name).map(Some).ok_or_else(|| {
            Error::invalid(format!("set the variable that {table}.api_key_env names to the key"))
        }),
        (None, Some(file)) => from_file(&folder.join(file)).map(Some).map_err(|problem| {
            Error::invalid(format!("the file that {table}.api_key_file names {problem}"))
        }),
        (None, None) => Ok(None),
    }
}

pub fn from_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|key| !key.trim().is_empty())
}

/// A file with anything but one word is not a key, and so is never sent to a server.
fn from_file(path: &Path) -> Result<String, String> {
    // Opening a pipe could block the tenant for ever.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err("is not a regular file".to_owned());
    }
    let text = read_text_file(path, MAX_FILE_BYTES)?;
    let key = text.trim();
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("must hold the key and nothing else".to_owned());
    }
    Ok(key.to_owned())
}
