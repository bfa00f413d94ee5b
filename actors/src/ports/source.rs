//! Where a plugin comes from.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use onbook_protocol::{Diagnostic, MarketplacePlugin, Plugin, Progress};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

/// The steps that may be unread before later ones are dropped.
const UNREAD_STEPS: usize = 64;

/// A folder, a zip file or a git URL, as its installer gave it. Printing it shows no credentials.
#[derive(Clone)]
pub struct PluginSource {
    given: PathBuf,
    /// The plugin's name in the source, if that is a marketplace.
    pub listed_as: Option<String>,
    /// The bytes of a zip file, for which the source is only a name.
    pub upload: Option<Arc<[u8]>>,
    progress: Option<mpsc::Sender<Progress>>,
}

impl PluginSource {
    pub fn new(given: &Path) -> Self {
        Self { given: given.to_owned(), listed_as: None, upload: None, progress: None }
    }

    pub fn uploaded(file_name: &str, zip: Arc<[u8]>) -> Self {
        let is_plain = |c: &char| c.is_alphanumeric() || " ._-".contains(*c);
        let name: String = file_name.chars().filter(is_plain).take(100).collect();
        Self { upload: Some(zip), ..Self::new(format!("{}{name}", Plugin::UPLOAD).as_ref()) }
    }

    /// From now on, its steps are sent to the receiver.
    pub fn watch_progress(&mut self) -> mpsc::Receiver<Progress> {
        let (progress, steps) = mpsc::channel(UNREAD_STEPS);
        self.progress = Some(progress);
        steps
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
    /// The git commit, if it is one.
    pub commit: Option<String>,
    pub diagnostics: Vec<Diagnostic>,
}

/// A plugin's entry in a marketplace.
#[derive(Clone, Debug)]
pub struct ListedPlugin {
    pub summary: MarketplacePlugin,
    /// Where its files are, or why they cannot be had.
    pub location: Result<ListedLocation, String>,
    /// The whole entry, which can add to the plugin's manifest or stand in for it.
    pub fields: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ListedLocation {
    /// The real path of a folder inside the marketplace.
    Folder(PathBuf),
    /// A git URL, with its ref and subfolder.
    Repository { url: String, is_local: bool },
}
