//! The staging folder of one source, and the errors that name the source.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use onbook_actors::ports::PluginSource;
use onbook_protocol::{Error, ErrorCode, Limits, Result};

use crate::fs::real_path;

/// A source that is being unpacked into the home.
#[derive(Clone)]
pub struct SourceStaging {
    pub source: PluginSource,
    /// The source without its credentials.
    pub origin: String,
    pub folder: PathBuf,
    pub limits: Limits,
}

impl SourceStaging {
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Moves the plugin's root to a folder named after the source, since a plugin without a name in
    /// its manifest takes its folder's name.
    pub fn rename_root(&self, root: &Path, title: &str) -> Result<PathBuf> {
        let title = title.to_ascii_lowercase();
        let words = title.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        slug.truncate(64);
        let parent = self.folder.join("named");
        let named = parent.join(if slug.is_empty() { "plugin" } else { &slug });
        let moved = fs::create_dir(parent).and_then(|()| fs::rename(root, &named));
        moved.map_err(|cause| self.unwritable(&cause))?;
        real_path(&named)
    }

    /// Does file work on a thread that may block.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let staging = self.clone();
        tokio::task::spawn_blocking(move || work(&staging)).await.unwrap_or_else(|cause| {
            let code = if cause.is_panic() { ErrorCode::Internal } else { ErrorCode::ShutDown };
            Err(self.error(code, format!("unpacking was stopped: {cause}")))
        })
    }

    pub fn error(&self, code: ErrorCode, problem: impl std::fmt::Display) -> Error {
        Error::new(code, format!("{}: {problem}", self.origin))
    }

    pub fn unwritable(&self, cause: &io::Error) -> Error {
        let folder = self.folder.parent().unwrap_or(&self.folder).display();
        let problem =
            format!("cannot unpack it in {folder}: {cause}; make room, or make it writable");
        self.error(ErrorCode::FileUnavailable, problem)
    }

    pub fn check_count(&self, count: usize, name: &[u8]) -> Result<()> {
        let limit = self.limits.plugin_files;
        if count > limit { Err(self.over_limit(name, "plugin_files", limit)) } else { Ok(()) }
    }

    pub fn invalid_entry(&self, name: &[u8], problem: &str) -> Error {
        self.error(ErrorCode::PluginInvalid, format!("entry {} {problem}", quote(name)))
    }

    pub fn over_limit(&self, name: &[u8], key: &str, limit: usize) -> Error {
        let name = quote(name);
        let problem =
            format!("entry {name} takes it past {key}, {limit}; shrink it or raise the limit");
        self.error(ErrorCode::LimitExceeded, problem)
    }

    pub fn write_error(&self, name: &[u8], cause: &io::Error) -> Error {
        match cause.kind() {
            ErrorKind::AlreadyExists => {
                self.invalid_entry(name, "clashes with another's name; keep one")
            }
            ErrorKind::InvalidFilename => self.invalid_entry(name, "has no usable name; rename it"),
            _ => self.unwritable(cause),
        }
    }
}

fn quote(name: &[u8]) -> String {
    Error::quote(&String::from_utf8_lossy(name))
}
