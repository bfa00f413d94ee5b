//! Compares and merges versions of a tenant's own files: `SYSTEM.md`, agent files and skills.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use onbook_protocol::{Hash, Library, Profile};
use serde::Serialize;

use crate::ports::Bundle;

const SYSTEM_FILE: &str = "SYSTEM.md";

/// A hash for each of some files, by path.
pub type FileVersions = BTreeMap<String, Hash>;

pub fn versions(library: &Library) -> FileVersions {
    let skills = library.skills.iter().map(|it| (it.file.to_string_lossy().into(), hash_of(it)));
    versions_without_skills(library).into_iter().chain(skills).collect()
}

pub fn versions_without_skills(library: &Library) -> FileVersions {
    let system = library.instructions.iter().map(|text| (SYSTEM_FILE.to_owned(), text.hash()));
    let agent = |it: &Profile| (it.file_name(), hash_of(&Profile { file: None, ..it.clone() }));
    system.chain(library.profiles.iter().map(agent)).collect()
}

/// Adds the last good version of each agent file that could not be read. A broken `default.md`
/// would otherwise lift its limits on tools.
pub fn keep_unreadable(mut read: Library, stored: &Library) -> Library {
    let kept = stored.profiles.iter().filter(|profile| read.could_not_read(profile));
    let kept: Vec<_> = kept.cloned().collect();
    read.profiles.extend(kept);
    read
}

fn hash_of(value: &impl Serialize) -> Hash {
    Hash::of(&serde_json::to_vec(value).unwrap_or_default())
}

/// A tenant's files as nodes share them.
pub struct SharedFiles {
    pub library: Library,
    /// Each entry of the folder of skills, by its path.
    pub skills: BTreeMap<String, Bundle>,
}

impl SharedFiles {
    pub fn versions(&self) -> FileVersions {
        let skills = self.skills.iter().map(|(path, bundle)| (path.clone(), bundle.hash()));
        versions_without_skills(&self.library).into_iter().chain(skills).collect()
    }

    /// Takes this node's edits since it `last` shared its files, and the rest from `stored`. A file
    /// is deleted only if this node had the very version that is stored.
    pub fn merge_into(self, stored: Self, last: &FileVersions) -> Self {
        let (own_versions, stored_versions) = (self.versions(), stored.versions());
        let is_edited = |path: &str| match own_versions.get(path) {
            Some(own) => last.get(path) != Some(own),
            None => last.get(path) == stored_versions.get(path),
        };
        let (own, theirs) = (self.library, stored.library);
        let mut profiles = pick(own.profiles, theirs.profiles, |it| is_edited(&it.file_name()));
        let mut names = BTreeSet::new();
        profiles.retain(|profile| names.insert(profile.name.to_string()));
        let mut skills =
            pick(own.skills, theirs.skills, |it| is_edited(&Bundle::entry_of(&it.file)));
        let mut names = BTreeSet::new();
        skills.retain(|skill| names.insert(skill.name.clone()));
        // The order in which a folder is read, so that an edit moves nothing in a prompt.
        profiles.sort_by_cached_key(|profile| PathBuf::from(profile.file_name()));
        skills.sort_by(|one, other| one.file.cmp(&other.file));
        let instructions =
            if is_edited(SYSTEM_FILE) { own.instructions } else { theirs.instructions };
        Self {
            library: Library { instructions, skills, profiles, ..own },
            skills: pick(self.skills, stored.skills, |(path, _)| is_edited(path))
                .into_iter()
                .collect(),
        }
    }
}

fn pick<T>(
    own: impl IntoIterator<Item = T>,
    stored: impl IntoIterator<Item = T>,
    is_edited: impl Fn(&T) -> bool,
) -> Vec<T> {
    let unedited = stored.into_iter().filter(|item| !is_edited(item));
    own.into_iter().filter(&is_edited).chain(unedited).collect()
}
