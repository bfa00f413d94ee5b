//! Why a file cannot be used.

use std::{fmt, io, path::Path};

use onbook_protocol::{Error, ErrorCode};

/// Why a file is left out. `Display` gives the rest of a sentence that starts with the file's name.
#[derive(Debug)]
pub enum FileError {
    Io(io::Error),
    /// The path leads out of the "plugin" or the "workspace".
    Outside(&'static str),
    Private,
    SymlinkLoop,
    NotRegular,
    /// The file is larger than this many bytes.
    TooLarge(usize),
    /// With this file, a total passes the limit with this name and value.
    OverLimit(&'static str, usize),
    Undecodable(String),
    /// The front matter is not a YAML mapping. This holds the parser's message.
    Yaml(String),
    /// The front matter is missing, or one of its values is not allowed.
    FrontMatter {
        line: usize,
        advice: String,
    },
    Json(serde_json::Error),
    /// The file is not TOML, or a value in a manifest is not allowed.
    Malformed {
        line: usize,
        advice: String,
    },
}

impl FileError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io(error) if is_absent(error) => "file-missing",
            Self::Io(_) | Self::SymlinkLoop | Self::NotRegular => "file-unreadable",
            Self::Outside(_) | Self::Private => "file-outside",
            Self::TooLarge(_) | Self::OverLimit(..) => "limit-exceeded",
            Self::Undecodable(_) => "file-encoding",
            Self::Yaml(_) | Self::FrontMatter { .. } => "front-matter-invalid",
            Self::Json(_) | Self::Malformed { .. } => "file-invalid",
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) if is_absent(error) => {
                f.write_str("leads to nothing; create the file or correct the path")
            }
            Self::Io(error) => write!(f, "cannot be read: {error}; check it and its permissions"),
            Self::Outside(what) => write!(f, "does not stay inside the {what}; put the file there"),
            Self::Private => f.write_str("leads to a file that the host keeps private; remove it"),
            Self::SymlinkLoop => f.write_str("is too long or a loop of symlinks; correct the path"),
            Self::NotRegular => f.write_str("is not a regular file; replace it with one"),
            Self::TooLarge(limit) => {
                write!(f, "is larger than file_bytes, which is {limit}; shorten it")
            }
            Self::OverLimit(name, limit) => {
                write!(f, "goes past {name}, which is {limit}; remove files or raise the limit")
            }
            Self::Undecodable(advice) => f.write_str(advice),
            Self::Yaml(message) => write!(f, "has invalid front matter: {message}"),
            Self::Json(error) => write!(f, "is not a valid JSON object: {error}"),
            Self::FrontMatter { line, advice } | Self::Malformed { line, advice } => {
                write!(f, "line {line}: {advice}")
            }
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub fn unavailable(action: &str, path: &Path, cause: &io::Error) -> Error {
    let path = path.display();
    let message = format!("cannot {action} {path}: {cause}; check the path and its permissions");
    Error::new(ErrorCode::FileUnavailable, message)
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
