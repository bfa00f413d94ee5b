//! Onbook's own paths on this machine, and the parts of them that tools may use.

use std::path::PathBuf;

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
    pub fn readable_assets(&self, tenant: &TenantId) -> Vec<PathBuf> {
        ["skills", "plugins"].iter().filter_map(|name| self.tenant_folder(tenant, name)).collect()
    }

    /// The tenant's default workspace, which is not private to its sessions that work there.
    pub fn workspace(&self, tenant: &TenantId) -> Option<PathBuf> {
        self.tenant_folder(tenant, "workspace")
    }

    fn tenant_folder(&self, tenant: &TenantId, name: &str) -> Option<PathBuf> {
        Some(folders::tenant(self.home.as_ref()?, tenant).join(name))
    }
}
