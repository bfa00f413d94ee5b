//! The program's error type.

use std::{
    fmt::{self, Display},
    io,
};

use onbook::Error;

pub type CliResult<T = ()> = Result<T, CliError>;

/// Why a command did not finish.
pub enum CliError {
    /// The command line is invalid. The exit status is 2.
    Usage(String),
    /// An operation failed.
    Failed(Error),
    /// A signal stopped the command.
    Cancelled,
    /// Standard input or output failed.
    Io(io::Error),
}

impl Display for CliError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usage(message) => message.fmt(f),
            Self::Failed(error) => error.fmt(f),
            Self::Cancelled => f.write_str("stopped by a signal"),
            Self::Io(error) => write!(f, "standard input or output failed: {error}"),
        }
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
