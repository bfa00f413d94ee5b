//! What a session's working directory adds to its prompts.

use std::path::{Path, PathBuf};

use onbook_protocol::{Diagnostic, Error, Library, Severity, Warning, WarningCode};

use super::sections;
use crate::interner::Interner;

#[derive(Default)]
pub struct Project {
    pub cwd: PathBuf,
    /// Its instructions are the rendered section of AGENTS.md files.
    pub library: Library,
}

impl Project {
    pub fn new(
        cwd: &Path,
        mut library: Library,
        agents_md: &[(PathBuf, String)],
        interner: &Interner,
    ) -> Self {
        library.instructions =
            (!agents_md.is_empty()).then(|| interner.text(sections::agents_md(agents_md)));
        Self { cwd: cwd.to_owned(), library }
    }

    /// A project none of whose files could be read.
    pub fn unreadable(cwd: &Path, cause: &Error) -> Self {
        let message = format!("the project's files are left out: {cause}");
        let diagnostics = vec![Diagnostic::warning("file-unreadable", "", message)];
        Self { cwd: cwd.to_owned(), library: Library { diagnostics, ..Library::default() } }
    }

    /// A warning for each file that was skipped.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let skipped = self.library.diagnostics.iter().filter(|it| it.severity != Severity::Info);
        skipped.map(|found| Warning::new(WarningCode::ProjectFileSkipped, found.to_string()))
    }
}
