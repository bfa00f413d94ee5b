//! Reads a library: the skills and agent files that plugins, tenants and projects all have.

mod agent_settings;
pub mod agents;
pub mod arguments;
mod entry;
mod front_matter;
mod names;
mod reader;
pub mod skills;

use std::path::Path;

use onbook_protocol::{Library, Result};

pub use self::{
    entry::LibraryEntry,
    front_matter::MarkdownFile,
    reader::{ComponentKind, LibraryReader, MAX_DEPTH},
};
use crate::fs::{PathBoundary, ReadPolicy, real_path};

/// Reads `skills/` and `agents/` in `folder`.
pub fn read_skills_and_agents(reader: &mut LibraryReader, folder: &LibraryEntry) {
    if let Some(skills) = reader.child_ignoring_case(folder, "skills") {
        skills::read_folder(reader, &skills);
    }
    if let Some(agents) = reader.child_ignoring_case(folder, "agents") {
        agents::read(reader, &agents);
    }
}

/// Reads a tenant's `SYSTEM.md`, skills and agent files. The host put them there, so their
/// symlinks may lead out of the tenant's folder.
pub fn read_tenant(policy: &ReadPolicy, folder: &Path) -> Result<Library> {
    let folder = LibraryEntry::folder(real_path(folder)?, "");
    let mut reader = LibraryReader::for_root(policy, &folder.real, &PathBoundary::Unrestricted);
    let system = reader.instructions(&folder, "SYSTEM.md");
    read_skills_and_agents(&mut reader, &folder);
    Ok(Library { instructions: system.map(|(_, text)| text.into()), ..reader.library })
}
