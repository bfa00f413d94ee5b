//! Finds and reads files within a boundary and the limits, and collects a library and its
//! diagnostics.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use onbook_protocol::{Diagnostic, Error, Library, Limits, PluginFormat, Severity};

use super::{entry::LibraryEntry, names::name_advice};
use crate::fs::{FileError, PathBoundary, ReadPolicy, decode_text};

/// How many folders deep skills and agent files are looked for.
pub const MAX_DEPTH: usize = 8;

/// Builds the library of one plugin, tenant or project. A bad file is skipped with a diagnostic,
/// and does not affect the others.
pub struct LibraryReader<'a> {
    pub boundary: &'a PathBoundary,
    pub limits: &'a Limits,
    pub library: Library,
    /// Whose rules apply. A tenant and a project have Onbook's own.
    pub format: Option<PluginFormat>,
    /// The paths that no link may lead into.
    private: Vec<PathBuf>,
    /// What has been read already. Links can lead to one place twice, or in a circle.
    visited: HashSet<(ComponentKind, PathBuf)>,
    names: HashMap<(ComponentKind, String), PathBuf>,
    reported: HashSet<(String, String)>,
    /// The remaining budget. A tenant or a project has the same limits as a plugin.
    entries_left: usize,
    bytes_left: u64,
}

/// The kinds of component that files define. Each kind has its own names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ComponentKind {
    Skill,
    Agent,
    Command,
    Context,
    Hooks,
    Servers,
}

impl<'a> LibraryReader<'a> {
    pub fn new(boundary: &'a PathBoundary, limits: &'a Limits) -> Self {
        Self {
            boundary,
            limits,
            library: Library::default(),
            format: None,
            private: Vec::new(),
            visited: HashSet::new(),
            names: HashMap::new(),
            reported: HashSet::new(),
            entries_left: limits.plugin_files.saturating_mul(2),
            bytes_left: limits.plugin_bytes as u64,
        }
    }

    /// A reader for the tenant, project or plugin at `root`, which keeps out of private paths.
    pub fn for_root(policy: &'a ReadPolicy, root: &Path, boundary: &'a PathBoundary) -> Self {
        Self {
            private: policy.private_paths(root).collect(),
            ..Self::new(boundary, &policy.limits)
        }
    }

    /// Resolves `path` from `folder`.
    pub fn resolve(&self, folder: &LibraryEntry, path: &Path) -> Result<LibraryEntry, FileError> {
        let real = self.boundary.resolve(&folder.real, path)?;
        if self.private.iter().any(|private| real.starts_with(private)) {
            return Err(FileError::Private);
        }
        let file = Some(fs::metadata(&real)?).filter(|metadata| !metadata.is_dir());
        Ok(LibraryEntry { real, display_path: folder.display_path.join(path), file })
    }

    /// Like [`resolve`](Self::resolve), but an error becomes a warning.
    pub fn child(&mut self, folder: &LibraryEntry, name: &Path) -> Option<LibraryEntry> {
        self.ok_or_skip(&folder.display_path.join(name), self.resolve(folder, name))
    }

    /// The child with a well-known name, in any letter case.
    pub fn child_ignoring_case(
        &mut self,
        folder: &LibraryEntry,
        name: &str,
    ) -> Option<LibraryEntry> {
        self.child(folder, &folder.actual_name(name)?)
    }

    /// What is at a well-known path, in any letter case.
    pub fn find(
        &self,
        folder: &LibraryEntry,
        path: &str,
    ) -> Result<Option<LibraryEntry>, FileError> {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let Some(name) = folder.actual_name(first) else { return Ok(None) };
        let found = self.resolve(folder, &name)?;
        if rest.is_empty() { Ok(Some(found)) } else { self.find(&found, rest) }
    }

    /// A folder's entries, sorted by name, without hidden ones and `node_modules`.
    pub fn children(&mut self, folder: &LibraryEntry) -> Vec<LibraryEntry> {
        let names = self.list(folder);
        let mut names = self.ok_or_skip(&folder.display_path, names).unwrap_or_default();
        names.retain(|name| !name.to_string_lossy().starts_with('.') && name != "node_modules");
        names.sort();
        names.iter().filter_map(|name| self.child(folder, name)).collect()
    }

    fn list(&mut self, folder: &LibraryEntry) -> Result<Vec<PathBuf>, FileError> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&folder.real)? {
            if self.entries_left == 0 {
                return Err(FileError::OverLimit("plugin_files", self.limits.plugin_files));
            }
            self.entries_left -= 1;
            names.push(entry?.file_name().into());
        }
        Ok(names)
    }

    /// The text of a regular file of at most `limit` bytes.
    pub fn text(&mut self, entry: &LibraryEntry, limit: usize) -> Result<String, FileError> {
        // Opening a FIFO can block for ever, and opening a device can do anything.
        let size =
            entry.file.as_ref().filter(|file| file.is_file()).ok_or(FileError::NotRegular)?.len();
        if size > limit as u64 {
            return Err(FileError::TooLarge(limit));
        }
        let too_much = FileError::OverLimit("plugin_bytes", self.limits.plugin_bytes);
        self.bytes_left = self.bytes_left.checked_sub(size).ok_or(too_much)?;
        let mut bytes = Vec::with_capacity(size as usize);
        File::open(&entry.real)?.take(size).read_to_end(&mut bytes)?;
        decode_text(&bytes).map_err(FileError::Undecodable)
    }

    /// Reads a file and parses its text. An error becomes a warning.
    pub fn parse<T>(
        &mut self,
        file: &LibraryEntry,
        parse: impl FnOnce(&mut Self, &str) -> Result<T, FileError>,
    ) -> Option<T> {
        let parsed = self.text(file, self.limits.file_bytes).and_then(|text| parse(self, &text));
        self.ok_or_skip(&file.display_path, parsed)
    }

    /// The text of an AGENTS.md or SYSTEM.md, unless it is blank. A failure is reported as an
    /// error, since every prompt lacks the text.
    pub fn instructions(&mut self, folder: &LibraryEntry, name: &str) -> Option<(PathBuf, String)> {
        let name = folder.actual_name(name)?;
        match self.resolve(folder, &name).and_then(|file| self.text(&file, self.limits.file_bytes))
        {
            Ok(text) if text.trim().is_empty() => None,
            Ok(text) => Some((folder.real.join(name), text.trim().to_owned())),
            Err(error) => {
                let file = folder.display_path.join(name);
                self.report(Severity::Error, error.code(), &file, error.to_string());
                None
            }
        }
    }

    /// Records that `entry` is being read, and returns whether this is the first time.
    pub fn first_visit(&mut self, kind: ComponentKind, entry: &LibraryEntry) -> bool {
        self.visited.insert((kind, entry.real.clone()))
    }

    /// Records a name, and returns whether it is new.
    pub fn is_new(&mut self, kind: ComponentKind, name: &str) -> bool {
        self.names.insert((kind, name.to_owned()), PathBuf::new()).is_none()
    }

    /// `name` with only letters, digits and `punctuation`, so that it is safe in a listing and a
    /// command. `None`, with a warning, if the name is unusable.
    pub fn usable_name(&mut self, name: &str, punctuation: &str, file: &Path) -> Option<String> {
        if let Some(advice) = name_advice(name) {
            self.warn("name-invalid", file, format!("is left out, as its name {advice}"));
            return None;
        }
        let legal = |c: char| if c.is_alphanumeric() || punctuation.contains(c) { c } else { '-' };
        let usable: String = name.chars().map(legal).collect();
        if usable != name {
            let message = format!("{} is called {usable:?} in Onbook", Error::quote(name));
            self.report(Severity::Info, "name-mapped", file, message);
        }
        Some(usable)
    }

    /// Gives `name` to `file`, unless an earlier file has it.
    pub fn claim(&mut self, kind: ComponentKind, name: &str, file: &Path) -> bool {
        let key = (kind, name.to_owned());
        let Some(owner) = self.names.get(&key) else {
            self.names.insert(key, file.to_owned());
            return true;
        };
        let owner = owner.display();
        let name = Error::quote(name);
        let message = format!("is left out, as {owner} is also named {name}; rename one of them");
        self.warn("duplicate-name", file, message);
        false
    }

    /// The value of `result`, or else a warning that `file` is skipped.
    pub fn ok_or_skip<T>(&mut self, file: &Path, result: Result<T, FileError>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.skip(file, &error);
                None
            }
        }
    }

    pub fn skip(&mut self, file: &Path, error: &FileError) {
        self.warn(error.code(), file, error.to_string());
    }

    pub fn warn(&mut self, code: &str, file: &Path, message: String) {
        self.report(Severity::Warning, code, file, message);
    }

    /// Adds a diagnostic, once.
    pub fn report(&mut self, severity: Severity, code: &str, file: &Path, message: String) {
        let found = Diagnostic::new(severity, code, file.display(), message);
        if self.reported.insert((found.file.clone(), found.message.clone())) {
            self.library.diagnostics.push(found);
        }
    }
}
