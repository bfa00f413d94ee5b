//! Compares and merges versions of a tenant's own files: `SYSTEM.md`, agent files and skills.

use std::collections::{BTreeMap, BTreeSet};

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
    use onbook_protocol::{Diagnostic, Skill};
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
