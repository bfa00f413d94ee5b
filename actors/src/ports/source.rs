//! Where a plugin comes from.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use onbook_protocol::{Diagnostic, Progress};
use tokio::sync::mpsc;

/// The steps that may be unread before later ones are dropped.
const UNREAD_STEPS: usize = 64;

/// A folder, a zip file or a git URL, as its installer gave it. Printing it shows no credentials.
#[derive(Clone)]
pub struct PluginSource {
    given: PathBuf,
    progress: Option<mpsc::Sender<Progress>>,
}

impl PluginSource {
    pub fn new(given: &Path) -> Self {
        Self { given: given.to_owned(), progress: None }
    }

    pub fn with_progress(given: &Path) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, steps) = mpsc::channel(UNREAD_STEPS);
        (Self { given: given.to_owned(), progress: Some(progress) }, steps)
    }

    /// The source as it was given. Never log it.
    pub fn with_credentials(&self) -> &Path {
        &self.given
    }

    /// Never waits.
    pub fn report_progress(&self, step: Progress) {
        if let Some(progress) = &self.progress {
            let _ = progress.try_send(step);
        }
    }
}

/// A mistyped URL has credentials too, so this parses nothing and hides all that could be some.
impl fmt::Display for PluginSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.given.to_string_lossy();
        if self.given.has_root() || !text.contains(':') {
            return f.write_str(&text);
        }
        let (scheme, rest) = text.split_at(text.find("://").map_or(0, |at| at + 3));
        let (login, place) = rest.rsplit_once('@').map_or(("", rest), |(_, place)| ("…@", place));
        write!(f, "{scheme}{login}{}", place.split('?').next().unwrap_or(place))
    }
}

impl fmt::Debug for PluginSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

/// An archive or a commit, unpacked in the tenant's home.
#[derive(Clone, Debug)]
pub struct StagedPlugin {
    /// It is discarded like a copy, by this name.
    pub name: String,
    /// The plugin's root, which is named for where it came from.
    pub folder: PathBuf,
    /// Where it came from, without credentials.
    pub origin: String,
    pub diagnostics: Vec<Diagnostic>,
}
