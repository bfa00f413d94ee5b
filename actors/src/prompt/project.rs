//! What a session's working directory adds to its prompts.

use std::path::PathBuf;

use onbook_protocol::{Diagnostic, Error, Library, SessionHeader, Severity, Warning, WarningCode};

use super::sections;
use crate::{config::UserFolderRules, interner::Interner};

#[derive(Default)]
pub struct Project {
    pub source: ProjectSource,
    /// Its instructions are the rendered section of AGENTS.md files.
    pub library: Library,
}

/// What decides which files a project has. If this changes, they must be read again.
#[derive(Clone, Default)]
pub struct ProjectSource {
    pub cwd: Option<PathBuf>,
    is_confined: bool,
    user_rules: UserFolderRules,
}

impl ProjectSource {
    pub fn new(header: &SessionHeader, user_rules: UserFolderRules) -> Self {
        Self { cwd: header.cwd.clone(), is_confined: header.confined_user().is_some(), user_rules }
    }

    /// Whether [`new`](Self::new) would give the same.
    pub fn is_current(&self, header: &SessionHeader, user_rules: UserFolderRules) -> bool {
        (&self.cwd, self.is_confined, self.user_rules)
            == (&header.cwd, header.confined_user().is_some(), user_rules)
    }
}

impl Project {
    pub fn new(
        source: ProjectSource,
        mut library: Library,
        agents_md: &[(PathBuf, String)],
        interner: &Interner,
    ) -> Self {
        library.instructions =
            (!agents_md.is_empty()).then(|| interner.text(sections::agents_md(agents_md)));
        Self { source, library }
    }

    /// A project none of whose files could be read.
    pub fn unreadable(source: ProjectSource, cause: &Error) -> Self {
        let message = format!("the project's files are left out: {cause}");
        let diagnostics = vec![Diagnostic::warning("file-unreadable", "", message)];
        Self { source, library: Library { diagnostics, ..Library::default() } }
    }

    pub fn has_folder(&self) -> bool {
        self.source.cwd.is_some()
    }

    /// A warning for each file that was skipped.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let skipped = self.library.diagnostics.iter().filter(|it| it.severity != Severity::Info);
        skipped.map(|found| Warning::new(WarningCode::ProjectFileSkipped, found.to_string()))
    }
}
