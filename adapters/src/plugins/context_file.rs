//! Gemini CLI's context files, in which `@path` stands for another file's text.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use onbook_protocol::Error;
use regex::Regex;

use super::builder::{MAX_SOURCE_BYTES, PluginBuilder};
use crate::{
    fs::FileError,
    library::{ComponentKind, LibraryEntry, LibraryReader},
};

/// How many imports deep a file may lie, as in Gemini CLI.
const MAX_NESTING: usize = 5;

/// Matches an import, or a code span or block, inside which `@path` is not an import.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)```.*?```|``.*?``|`[^`]*`|(?:^|[ \t\n])@([./A-Za-z][^ \t\n]*)")
        .expect("the pattern is valid")
});

/// A context file's text with its imports. Together they have the budget of one source.
pub fn read(builder: &mut PluginBuilder, file: &LibraryEntry) -> Option<String> {
    if !builder.reader.first_visit(ComponentKind::Context, file) {
        return None;
    }
    let name = file.display_path.display().to_string();
    let mut expander = ImportExpander {
        reader: &mut builder.reader,
        stack: Vec::new(),
        bytes_left: MAX_SOURCE_BYTES,
    };
    match expander.expand(file) {
        Ok(text) => return builder.within_budget(&name, &text),
        Err(FileError::TooLarge(_)) => builder.over_budget(&name),
        Err(error) => builder.reader.skip(&file.display_path, &error),
    }
    None
}

struct ImportExpander<'a, 'b> {
    reader: &'a mut LibraryReader<'b>,
    /// The files that are being expanded, outermost first.
    stack: Vec<PathBuf>,
    /// The UTF-8 bytes that may still be read. This stops files that import each other many times
    /// over.
    bytes_left: usize,
}

impl ImportExpander<'_, '_> {
    fn expand(&mut self, file: &LibraryEntry) -> Result<String, FileError> {
        let text = self.reader.text(file, MAX_SOURCE_BYTES)?;
        self.bytes_left =
            self.bytes_left.checked_sub(text.len()).ok_or(FileError::TooLarge(MAX_SOURCE_BYTES))?;
        self.stack.push(file.real.clone());
        let mut expanded = String::new();
        let mut done = 0;
        for path in IMPORT.captures_iter(&text).filter_map(|found| found.get(1)) {
            if let Some(imported) = self.import(file, path.as_str())? {
                expanded.extend([&text[done..path.start() - 1], imported.trim()]);
                done = path.end();
            }
        }
        self.stack.pop();
        Ok(expanded + &text[done..])
    }

    /// The text of one import. `None` if it stays as written. This fails only past the budget.
    fn import(&mut self, from: &LibraryEntry, path: &str) -> Result<Option<String>, FileError> {
        let parent = |path: &Path| path.parent().unwrap_or(path).to_owned();
        let folder = LibraryEntry::folder(parent(&from.real), parent(&from.display_path));
        let relative = Path::new(path).strip_prefix(".").unwrap_or(Path::new(path));
        let (code, problem) = match self.reader.resolve(&folder, relative) {
            Ok(file) if self.stack.contains(&file.real) => {
                ("import-cycle", "leads back to a file that imports it; remove one".to_owned())
            }
            Ok(_) if self.stack.len() > MAX_NESTING => {
                ("limit-exceeded", format!("is over {MAX_NESTING} imports deep; import it sooner"))
            }
            found => match found.and_then(|file| self.expand(&file)) {
                Ok(text) => return Ok(Some(text)),
                Err(error @ FileError::TooLarge(_)) => return Err(error),
                // The word is probably not a path, but a user's handle or a package's name.
                Err(FileError::Io(_) | FileError::NotRegular)
                    if !path.starts_with('.') && !path.ends_with(".md") =>
                {
                    return Ok(None);
                }
                Err(error) => (error.code(), error.to_string()),
            },
        };
        self.reader.warn(
            code,
            &from.display_path,
            format!("the import {} {problem}", Error::quote(path)),
        );
        Ok(None)
    }
}
