//! Where things are in a home.

use std::path::{Path, PathBuf};

use onbook_protocol::TenantId;

/// The SQLite store that is used unless the host names another.
pub fn store(home: &Path) -> PathBuf {
    home.join("onbook.db")
}

pub fn tenants(home: &Path) -> PathBuf {
    home.join("tenants")
}

pub fn tenant(home: &Path, id: &TenantId) -> PathBuf {
    tenants(home).join(id.as_str())
}
