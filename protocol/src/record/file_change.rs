//! What a revert needs in order to restore a file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::{HoldsText, Text};

/// A change to a file's bytes, stored before it is made so that a revert can undo it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    /// Absolute, and inside the session's working directory.
    pub path: PathBuf,
    /// `None` stands for no file.
    pub before: Option<Blob>,
    pub after: Option<Blob>,
    /// How many of the folders above the file were created for it, and are removed with it.
    pub own_folders: usize,
}

/// A file's bytes. Equal bytes give equal blobs: base64 is used only for what is not UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blob {
    Utf8(Text),
    Base64(Text),
}

impl FileChange {
    /// The change that undoes this one.
    pub fn reversed(&self) -> Self {
        Self { before: self.after.clone(), after: self.before.clone(), ..self.clone() }
    }
}

impl HoldsText for FileChange {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for Blob::Utf8(text) | Blob::Base64(text) in self.before.iter_mut().chain(&mut self.after) {
            visit(text);
        }
    }
}
