//! Where a tenant's sessions may work, and where each of its users may.

use std::path::{Path, PathBuf};

use onbook_protocol::{Hash, SessionHeader};

/// The longest name of a user that is its folder's name as it is.
const MAX_PLAIN_NAME: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workspace {
    /// The one that the host has named, or else `tenants/ID/workspace` in the home.
    pub folder: Option<PathBuf>,
    /// Whether the host chose it. It is then not Onbook's to delete.
    pub is_named: bool,
    /// Whether it binds all of the tenant's sessions. Otherwise it only holds the users' folders.
    pub confines_tenant: bool,
    pub user_rules: UserFolderRules,
}

/// What the sessions of confined users get.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct UserFolderRules {
    /// Whether they have the whole workspace, and not a folder each.
    pub is_shared: bool,
    /// Whether AGENTS.md files and skills are read from their folders.
    pub has_project_files: bool,
}

impl Workspace {
    /// The folder that the tenant is confined to.
    pub fn tenant_boundary(&self) -> Option<&Path> {
        self.folder.as_deref().filter(|_| self.confines_tenant)
    }

    /// The folder that a user is confined to. `None` if there is none, so that it can have no files.
    pub fn user_boundary(&self, user: &str) -> Option<PathBuf> {
        if self.user_rules.is_shared { self.folder.clone() } else { self.own_folder(user) }
    }

    /// The folder that a session is confined to.
    pub(crate) fn session_boundary(&self, header: &SessionHeader) -> Option<PathBuf> {
        match header.confined_user() {
            Some(user) => self.user_boundary(user),
            None => self.tenant_boundary().map(Path::to_owned),
        }
    }

    pub(crate) fn own_folder(&self, user: &str) -> Option<PathBuf> {
        Some(self.users_folder()?.join(folder_name(user)))
    }

    /// The folder that holds each user's own.
    pub(crate) fn users_folder(&self) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join("users"))
    }

    /// Where `path` is now, if it was in this tenant's workspace in a home at another place.
    pub(crate) fn after_home_moved(&self, path: &Path) -> Option<PathBuf> {
        let folder = self.folder.as_ref().filter(|_| !self.is_named)?;
        let in_home = Vec::from_iter(folder.components().rev().take(3));
        let is_old_workspace =
            |above: &&Path| above.components().rev().take(3).eq(in_home.iter().copied());
        let old = path.ancestors().filter(is_old_workspace).last()?;
        let inside = path.strip_prefix(old).ok()?;
        Some(folder.components().chain(inside.components()).collect())
    }
}

/// A name that is one part of a path on any file system, and that no other user has, even where letter
/// case is ignored. Only a name with a hash has a dot.
fn folder_name(user: &str) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    if user.starts_with(|c| is_plain(c) && c != '-')
        && user.len() <= MAX_PLAIN_NAME
        && user.chars().all(is_plain)
    {
        return user.to_owned();
    }
    let readable = user
        .chars()
        .take(24)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
    let hash = Hash::of(user.as_bytes()).to_string();
    format!("{}_.{}", String::from_iter(readable), &hash[..32])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_users_name_is_never_a_path_and_no_two_users_share_a_folder() {
        let long = "a".repeat(256);
        let names = [
            "ann", "Ann", "ann.", "ann_", ".", "..", "../ann", "/etc", "a\\b", "-rf", "", "é",
            &long,
        ];
        let folders = BTreeSet::from_iter(names.map(folder_name));
        assert_eq!(folders.len(), names.len());
        for folder in folders {
            let is_safe =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c);
            assert!(folder.chars().all(is_safe) && !folder.starts_with(['.', '-']), "{folder}");
            assert!(folder.len() <= MAX_PLAIN_NAME, "{folder}");
        }
        assert_eq!(folder_name("u-17"), "u-17");
        assert!(folder_name("Ann@example.com").starts_with("ann_example_com_."));
    }

    #[test]
    fn a_folder_in_the_workspace_follows_its_home() {
        let workspace = Workspace {
            folder: Some("/new/tenants/acme/workspace".into()),
            ..Workspace::default()
        };
        let cases = [
            ("/old/tenants/acme/workspace", Some("/new/tenants/acme/workspace")),
            (
                "/old/tenants/acme/workspace/users/ann",
                Some("/new/tenants/acme/workspace/users/ann"),
            ),
            ("/old/tenants/other/workspace/a", None),
            ("/srv/project", None),
        ];
        for (old, new) in cases {
            assert_eq!(workspace.after_home_moved(old.as_ref()), new.map(PathBuf::from), "{old}");
        }
        let named = Workspace { is_named: true, ..workspace };
        assert_eq!(named.after_home_moved(cases[0].0.as_ref()), None);
    }
}
