//! Onbook's own paths on this machine, and the parts of them that tools may use.

use std::{fs, path::PathBuf};

use onbook_protocol::TenantId;

use crate::{folders, fs::KeyFiles};

/// The paths that the built-in tools must not access, even inside a working directory.
///
/// The paths are absolute, but may hold links and need not exist.
#[derive(Debug)]
pub struct ProtectedPaths {
    home: Option<PathBuf>,
    private: Vec<PathBuf>,
    pub key_files: KeyFiles,
}

impl ProtectedPaths {
    /// `private` names the store, the configuration and whatever else holds keys.
    pub fn new(home: Option<PathBuf>, mut private: Vec<PathBuf>) -> Self {
        private.extend(home.as_deref().map(folders::tenants));
        Self { home, private, key_files: KeyFiles::default() }
    }

    /// The paths that are neither read nor written, apart from the two exceptions below.
    pub fn private(&self) -> Vec<PathBuf> {
        self.private.iter().cloned().chain(self.key_files.list()).collect()
    }

    /// The folders of the tenant's skills and plugins, which any of its sessions may read.
    ///
    /// A plugin has instructions, scripts and addresses too, so an untrusted user gets only its `skills/`.
    pub fn readable_assets(&self, tenant: &TenantId, is_untrusted: bool) -> Vec<PathBuf> {
        let mut folders = Vec::from_iter(self.tenant_folder(tenant, "skills"));
        let Some(plugins) = self.tenant_folder(tenant, "plugins") else { return folders };
        if is_untrusted {
            let copies = fs::read_dir(plugins).into_iter().flatten().flatten();
            folders.extend(copies.map(|copy| copy.path().join("skills")));
        } else {
            folders.push(plugins);
        }
        folders
    }

    /// The tenant's default workspace, which is not private to its sessions that work there.
    pub fn workspace(&self, tenant: &TenantId) -> Option<PathBuf> {
        self.tenant_folder(tenant, "workspace")
    }

    fn tenant_folder(&self, tenant: &TenantId, name: &str) -> Option<PathBuf> {
        Some(folders::tenant(self.home.as_ref()?, tenant).join(name))
    }
}
