//! A file or folder that a reader has found.

use std::{
    fs::{self, Metadata},
    path::PathBuf,
};

use crate::fs::is_absent;

/// A file or folder inside the reader's boundary.
pub struct LibraryEntry {
    /// Its path without symlinks.
    pub real: PathBuf,
    /// The path to show in diagnostics, relative to the plugin, the tenant's folder or the project.
    pub display_path: PathBuf,
    /// `None` for a folder.
    pub file: Option<Metadata>,
}

impl LibraryEntry {
    /// A folder whose path is known to have no symlinks.
    pub fn folder(real: impl Into<PathBuf>, display_path: impl Into<PathBuf>) -> Self {
        Self { real: real.into(), display_path: display_path.into(), file: None }
    }

    pub fn is_folder(&self) -> bool {
        self.file.is_none()
    }

    pub fn is_skill(&self) -> bool {
        self.actual_name("SKILL.md").is_some()
    }

    pub fn has_extension(&self, ending: &str) -> bool {
        !self.is_folder()
            && self.display_path.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending))
    }

    /// Whether this could be a skill or an agent file. A README only describes those.
    pub fn is_definition(&self) -> bool {
        self.has_extension("md")
            && !self
                .display_path
                .file_stem()
                .is_some_and(|stem| stem.eq_ignore_ascii_case("readme"))
    }

    /// How `name` is spelled in this folder: exactly so, or else in another letter case.
    pub fn actual_name(&self, name: &str) -> Option<PathBuf> {
        if !fs::symlink_metadata(self.real.join(name)).is_err_and(|error| is_absent(&error)) {
            return Some(name.into());
        }
        let names = fs::read_dir(&self.real).ok()?.map_while(Result::ok).map(|e| e.file_name());
        names.filter(|found| found.eq_ignore_ascii_case(name)).min().map(PathBuf::from)
    }
}
