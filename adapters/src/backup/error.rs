//! The error for a file that a backup or a restore cannot use.

use std::{io, path::Path};

use onbook_protocol::{Error, ErrorCode};

pub fn failed(action: &str, path: &Path, cause: &io::Error) -> Error {
    let path = path.display();
    let message = format!("cannot {action} {path}: {cause}; check permissions and free space");
    Error::new(ErrorCode::FileUnavailable, message)
}
