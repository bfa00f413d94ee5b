//! A plugin while it is being read, with the manifest helpers that every format uses.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    slice,
};

use onbook_actors::{PLUGINS_BUDGET, SOURCE_BUDGET, plugin_block};
use onbook_protocol::{Error, Plugin, PluginFormat};
use serde_json::{Map, Value};

use super::json::declares_something;
use crate::{
    fs::{FileError, with_lf},
    library::{LibraryEntry, LibraryReader},
};

/// Keys that only describe a plugin, in any host. Ignoring them needs no warning.
const DESCRIPTIVE_KEYS: &str = "$schema author category description displayName homepage icon id \
    interface keywords license logo metadata name repository source tags";

/// The most bytes that a text within the budget can take on disk, in UTF-16 and with CRLF.
pub const MAX_SOURCE_BYTES: usize = 5 * SOURCE_BUDGET;

pub struct PluginBuilder<'a> {
    /// The plugin without its library, which the reader collects.
    pub plugin: Plugin,
    pub reader: LibraryReader<'a>,
    pub root: &'a LibraryEntry,
    /// The name as its author wrote it, which need not be a valid id.
    pub name: String,
    /// Where the manifest is. Empty if there is none.
    pub file: &'a Path,
    fields: &'a Map<String, Value>,
    /// The keys that the format has read. Any other is unsupported.
    read_keys: HashSet<&'static str>,
}

impl<'a> PluginBuilder<'a> {
    pub fn new(
        plugin: Plugin,
        root: &'a LibraryEntry,
        file: &'a Path,
        fields: &'a Map<String, Value>,
        reader: LibraryReader<'a>,
    ) -> Self {
        let name = plugin.id.to_string();
        let read_keys = DESCRIPTIVE_KEYS.split_whitespace().collect();
        Self { plugin, reader, root, name, file, fields, read_keys }
    }

    pub fn finish(self) -> Plugin {
        Plugin { library: self.reader.library, ..self.plugin }
    }

    /// Warns of each manifest key that declares something and that the format has not read.
    pub fn warn_of_unread_keys(&mut self) {
        for (key, value) in self.fields {
            if !self.read_keys.contains(key.as_str()) && declares_something(value) {
                self.unsupported(key);
            }
        }
    }

    /// The value of a manifest key, which then counts as read.
    pub fn field(&mut self, key: &'static str) -> Option<&'a Value> {
        self.read_keys.insert(key);
        self.fields.get(key).filter(|value| !value.is_null())
    }

    /// The one value or the list that `key` has.
    pub fn values(&mut self, key: &'static str) -> &'a [Value] {
        match self.field(key) {
            None => &[],
            Some(Value::Array(values)) => values,
            Some(value) => slice::from_ref(value),
        }
    }

    /// The files and folders that `key` names. `None` if it is not set.
    pub fn paths(&mut self, key: &'static str) -> Option<Vec<LibraryEntry>> {
        self.field(key)?;
        Some(self.values(key).iter().filter_map(|path| self.resolve_path(key, path)).collect())
    }

    /// The files and folders that `key` names, or else the format's default one.
    pub fn paths_or(&mut self, key: &'static str, default: &str) -> Vec<LibraryEntry> {
        self.paths(key).unwrap_or_else(|| Vec::from_iter(self.default_path(default)))
    }

    /// The file or folder at one of the format's default paths, if there is one.
    pub fn default_path(&mut self, path: &str) -> Option<LibraryEntry> {
        let found = self.reader.find(self.root, path);
        self.reader.ok_or_skip(Path::new(path), found)?
    }

    /// The always-on text that `key` holds.
    pub fn inline_text(&mut self, key: &'static str) -> Option<String> {
        let value = self.field(key)?;
        let text = self.string(key, value)?;
        self.within_budget(key, &with_lf(text.trim_start_matches('\u{feff}').to_owned()))
    }

    /// The always-on text in the file that `key` names.
    pub fn file_text(&mut self, key: &'static str) -> Option<String> {
        let path = self.field(key)?;
        let file = self.resolve_path(key, path)?;
        match self.reader.text(&file, MAX_SOURCE_BYTES) {
            Ok(text) => return self.within_budget(key, &text),
            Err(FileError::TooLarge(_)) => self.over_budget(key),
            Err(error) if file.is_folder() => {
                self.warn(error.code(), format!("`{key}` names a folder; name a file"));
            }
            Err(error) => self.reader.skip(&file.display_path, &error),
        }
        None
    }

    /// Makes `texts` the plugin's instructions.
    pub fn set_instructions(&mut self, texts: Vec<String>) {
        let text = texts.join("\n\n");
        let size = plugin_block(&self.plugin.id, &text).len();
        if size > PLUGINS_BUDGET {
            let message = format!(
                "the instructions take {size} bytes and can never fit, since those of all plugins \
                 may total {PLUGINS_BUDGET}; shorten them"
            );
            self.warn("instructions-never-fit", message);
        }
        self.reader.library.instructions = (!text.is_empty()).then(|| text.into());
    }

    pub fn within_budget(&mut self, source: &str, text: &str) -> Option<String> {
        let text = text.trim();
        if text.len() > SOURCE_BUDGET {
            self.over_budget(source);
            return None;
        }
        (!text.is_empty()).then(|| text.to_owned())
    }

    pub fn over_budget(&mut self, source: &str) {
        let message = format!(
            "the text of `{source}` is left out, as it is over {SOURCE_BUDGET} bytes; shorten it"
        );
        self.warn("instructions-too-large", message);
    }

    /// Adds a warning about the manifest.
    pub fn warn(&mut self, code: &str, message: String) {
        self.reader.warn(code, self.file, message);
    }

    pub fn unsupported(&mut self, key: &str) {
        let key = Error::quote(key);
        self.warn("unsupported", format!("{key} is not used by Onbook; the rest works"));
    }

    /// Warns of each of these paths that the plugin has, since Onbook does not use them.
    pub fn warn_of_unused_paths(&mut self, paths: &[&str]) {
        for path in paths {
            if let Some(found) = self.default_path(path) {
                let message = "is not used by Onbook; the rest works".to_owned();
                self.reader.warn("unsupported", &found.display_path, message);
            }
        }
    }

    /// The file or folder that a value of `key` names.
    pub fn resolve_path(&mut self, key: &str, path: &Value) -> Option<LibraryEntry> {
        let written = self.string(key, path)?;
        // An author on Windows may have written backslashes.
        let mut path = written.replace('\\', "/");
        if self.plugin.format == PluginFormat::Gemini {
            let variables = [("${/}", "/"), ("${pathSeparator}", "/"), ("${extensionPath}", ".")];
            for (name, value) in variables {
                path = path.replace(name, value);
            }
        }
        match self.reader.resolve(self.root, &PathBuf::from(path)) {
            Ok(mut entry) => {
                entry.display_path = entry.real.strip_prefix(&self.root.real).ok()?.to_owned();
                Some(entry)
            }
            Err(error) => {
                self.warn(error.code(), format!("`{key}`: {} {error}", Error::quote(written)));
                None
            }
        }
    }

    pub fn version(&mut self) -> Option<String> {
        match self.field("version")? {
            Value::Number(version) => Some(version.to_string()),
            version => self.string("version", version).map(str::to_owned),
        }
    }

    fn string<'v>(&mut self, key: &str, value: &'v Value) -> Option<&'v str> {
        if !value.is_string() {
            let message = format!("a value of `{key}` is left out; write it as a string");
            self.warn("manifest-field", message);
        }
        value.as_str()
    }
}
