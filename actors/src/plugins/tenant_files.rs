//! Compares and merges versions of a tenant's own files: `SYSTEM.md`, agent files and skills.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use onbook_protocol::{CatalogState, Diagnostic, FileVersions, Hash, Library, Profile};
use serde::Serialize;

use crate::ports::Bundle;

const SYSTEM_FILE: &str = "SYSTEM.md";

/// The tenant's files with this home's edits, ready to be committed.
pub struct TenantFilesEdit {
    pub library: Library,
    pub read: FilesRead,
    /// What could not be read, and where the files in force still differ from the home's.
    pub diagnostics: Vec<Diagnostic>,
}

/// The versions of the home's files, by which the next read knows what has been edited.
pub enum FilesRead {
    /// They commit with the files. `is_rolled_back` if other versions stay in force.
    InCatalog { versions: FileVersions, is_rolled_back: bool },
    /// A node of a cluster notes them in its home after the commit.
    InHome(FileVersions),
}

impl TenantFilesEdit {
    pub fn apply(&self, state: &mut CatalogState) {
        state.tenant = self.library.clone();
        if let FilesRead::InCatalog { versions, is_rolled_back } = &self.read {
            state.past.files_read = versions.clone();
            state.past.has_rolled_back_files = *is_rolled_back;
        }
    }
}

/// The paths that only one of the two has, or that they have in different versions.
pub fn differing<'a>(
    one: &'a FileVersions,
    other: &'a FileVersions,
) -> impl Iterator<Item = &'a String> {
    let paths: BTreeSet<_> = one.keys().chain(other.keys()).collect();
    paths.into_iter().filter(|path| one.get(*path) != other.get(*path))
}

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

/// A tenant's files, with its skills packed.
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

    /// The same, and a skill that could not be packed is known by its own file.
    pub fn versions_with_unpacked_skills(&self) -> FileVersions {
        let skills = self.library.skills.iter().map(|it| (Bundle::entry_of(&it.file), hash_of(it)));
        skills.chain(self.versions()).collect()
    }

    /// Takes this node's edits since it `last` shared its files, and the rest from `stored`. A file
    /// is deleted only if this node had the very version that is stored.
    pub fn merge_into(self, stored: Self, last: &FileVersions) -> Self {
        let own_versions = self.versions();
        let stored_versions = stored.versions();
        self.merge_by(stored, |path| match own_versions.get(path) {
            Some(own) => last.get(path) != Some(own),
            None => last.get(path) == stored_versions.get(path),
        })
    }

    /// Takes each path that is edited from these files, and the rest from `stored`.
    pub fn merge_by(self, stored: Self, is_edited: impl Fn(&str) -> bool) -> Self {
        let own = self.library;
        let theirs = stored.library;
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

#[cfg(test)]
mod tests {
    use onbook_protocol::Skill;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{skill, with_profiles};

    /// A `SYSTEM.md`, an agent file and a skill, all with this text. No text means no files.
    fn files(text: &str) -> SharedFiles {
        let mut files = SharedFiles { library: Library::default(), skills: BTreeMap::new() };
        if !text.is_empty() {
            let path = "skills/tidy/SKILL.md";
            files.library.instructions = Some(text.into());
            files.library.profiles.push(Profile::new("clerk", text));
            files.library.skills.push(Skill { file: path.into(), ..skill("tidy", text) });
            files.skills = Bundle(json!({ path: text }).to_string()).split();
        }
        files
    }

    #[test]
    fn a_merge_takes_this_nodes_edits_and_deletes_only_a_version_that_it_had() {
        // What this node last shared, what it has now, and what is stored; then the result.
        let cases = [
            ("old", "old", "theirs", "theirs"),
            ("old", "old", "", ""),
            ("", "", "theirs", "theirs"),
            ("", "mine", "", "mine"),
            ("old", "mine", "old", "mine"),
            ("old", "mine", "theirs", "mine"),
            ("old", "mine", "", "mine"),
            ("old", "", "old", ""),
            ("old", "", "theirs", "theirs"),
        ];
        for case @ (last, own, stored, expected) in cases {
            let merged = files(own).merge_into(files(stored), &files(last).versions());
            assert_eq!(merged.library, files(expected).library, "{case:?}");
            assert_eq!(merged.versions(), files(expected).versions(), "{case:?}");
        }
    }

    #[test]
    fn each_file_is_merged_on_its_own_and_a_name_is_defined_once() {
        let agents = |agents: &[(&str, &str, &str)]| {
            let profile = |&(file, name, text): &(&str, &str, &str)| Profile {
                file: Some(file.into()),
                ..Profile::new(name, text)
            };
            SharedFiles {
                library: with_profiles(agents.iter().map(profile)),
                skills: BTreeMap::new(),
            }
        };
        let last = agents(&[("a.md", "a", "old"), ("b.md", "b", "old")]);
        let own = agents(&[("a.md", "a", "mine"), ("b.md", "b", "old"), ("c.md", "c", "mine")]);
        let stored =
            agents(&[("a.md", "a", "old"), ("b.md", "b", "theirs"), ("d.md", "c", "theirs")]);
        let expected =
            agents(&[("a.md", "a", "mine"), ("b.md", "b", "theirs"), ("c.md", "c", "mine")]);
        assert_eq!(own.merge_into(stored, &last.versions()).versions(), expected.versions());
    }

    #[test]
    fn an_unreadable_agent_file_keeps_its_last_good_version_and_a_deleted_one_goes() {
        let stored = with_profiles([Profile::new("default", "").tools(["read"])]);
        let edited = Profile::new("default", "Edited.");
        let cases = [
            ("agents/default.md", vec![], stored.profiles.clone()),
            ("agents/other.md", vec![], vec![]),
            ("agents/default.md", vec![edited.clone()], vec![edited]),
        ];
        for (warned_of, profiles, expected) in cases {
            let diagnostics = vec![Diagnostic::warning("file-unreadable", warned_of, "")];
            let read = Library { diagnostics, ..with_profiles(profiles) };
            assert_eq!(keep_unreadable(read, &stored).profiles, expected, "{warned_of}");
        }
    }
}
