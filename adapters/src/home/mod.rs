//! The tenants' folders in Onbook's home.

pub mod bundle;
pub mod sweep;

use std::{
    collections::BTreeSet,
    fs, io,
    path::{self, Path, PathBuf},
};

use onbook_protocol::{Error, ErrorCode, Limits, Plugin, PluginId, Result, TenantId};
use uuid::Uuid;

use crate::{
    folders,
    fs::{FileTree, PathBoundary, durable, is_absent, real_path, unavailable},
};

#[derive(Clone, Debug)]
pub struct Home {
    path: PathBuf,
    /// The suffix of the names of this store's plugin copies.
    copy_suffix: Option<String>,
}

impl Home {
    pub fn new(path: PathBuf, copy_suffix: Option<String>) -> Self {
        Self { path: path::absolute(&path).unwrap_or(path), copy_suffix }
    }

    /// Creates `workspace` if it is a tenant's default one.
    pub fn create_default_workspace(&self, workspace: &Path) -> Result<()> {
        let Ok(workspace) = path::absolute(workspace) else { return Ok(()) };
        let is_default = workspace.ends_with("workspace")
            && workspace.ancestors().nth(2) == Some(&folders::tenants(&self.path));
        if !is_default || workspace.is_dir() {
            return Ok(());
        }
        fs::create_dir_all(&workspace).map_err(|cause| self.unwritable(&cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Copies a plugin atomically, and returns the copy's name. Each copy has a unique name, so
    /// that processes that share a home never delete each other's.
    pub fn copy_plugin(
        &self,
        tenant: &TenantId,
        plugin: &Plugin,
        boundary: &PathBoundary,
        limits: &Limits,
    ) -> Result<String> {
        let source = &plugin.source;
        let plugins = self.plugins(tenant);
        let copy_suffix = self.copy_suffix.as_deref().unwrap_or_default();
        let fresh = || format!("{}-{}{copy_suffix}", plugin.id, Uuid::new_v4().simple());
        let name = plugin.copy.clone().unwrap_or_else(fresh);
        if boundary.contains(&real_path(&plugins)?) {
            let source = source.display();
            let message = format!("{source} holds installed plugins; use a folder of its own");
            return Err(Error::new(ErrorCode::PluginInvalid, message));
        }
        let tree = FileTree::scan(source, boundary, limits)?;
        let unwritable = |cause| self.unwritable(&cause);
        fs::create_dir_all(&plugins).map_err(unwritable)?;
        let mut staged = tempfile::tempdir_in(&plugins).map_err(unwritable)?;
        let copied = tree.copy(source, staged.path());
        copied.map_err(|cause| unavailable("copy the plugin into", &plugins, &cause))?;
        if tree.hash(staged.path())? != plugin.content {
            let message = format!("{} changed while it was read; try again", source.display());
            return Err(Error::new(ErrorCode::FileUnavailable, message));
        }
        durable::sync_all(staged.path()).map_err(unwritable)?;
        fs::rename(staged.path(), self.copy_path(tenant, &name)?).map_err(unwritable)?;
        staged.disable_cleanup(true);
        let within_home = plugins.ancestors().take_while(|folder| folder.starts_with(&self.path));
        for folder in within_home {
            durable::sync_names(folder);
        }
        Ok(name)
    }

    pub fn discard(&self, tenant: &TenantId, copy: &str) -> Result<()> {
        delete(&self.copy_path(tenant, copy)?)
    }

    pub fn copy_path(&self, tenant: &TenantId, copy: &str) -> Result<PathBuf> {
        // The name comes from the store and decides what is written or deleted, so it is checked.
        if Path::new(copy).file_name().is_none_or(|name| name != copy) {
            return Err(Error::invalid(format!(
                "{} is not the name of a plugin's copy",
                Error::quote(copy)
            )));
        }
        Ok(self.plugins(tenant).join(copy))
    }

    pub fn discard_data(&self, tenant: &TenantId, plugin: &PluginId) -> Result<()> {
        delete(&self.tenant(tenant).join("plugin-data").join(plugin.as_str()))
    }

    pub fn sweep(&self, tenant: &TenantId, used: &BTreeSet<String>) {
        sweep::sweep(&self.plugins(tenant), self.copy_suffix.as_deref(), used);
    }

    /// Deletes a tenant's folder, except for `spared` if that lies inside. No link is followed.
    pub fn erase(&self, tenant: &TenantId, spared: Option<&Path>) -> Result<()> {
        let folder = folders::tenant(&self.path, tenant);
        let spared = spared.map(real_path).transpose()?;
        erase(&folder, spared.as_deref())
            .map_err(|cause| unavailable("delete", &folder, &cause))?;
        durable::sync_names(&folders::tenants(&self.path));
        Ok(())
    }

    pub fn tenant(&self, tenant: &TenantId) -> PathBuf {
        folders::tenant(&self.path, tenant)
    }

    pub fn plugins(&self, tenant: &TenantId) -> PathBuf {
        self.tenant(tenant).join("plugins")
    }

    fn unwritable(&self, cause: &io::Error) -> Error {
        let home = self.path.display();
        let message =
            format!("cannot write to the home {home}: {cause}; make it writable or use another");
        Error::new(ErrorCode::FileUnavailable, message)
    }
}

fn delete(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(cause) if !is_absent(&cause) => Err(unavailable("delete", folder, &cause)),
        _ => Ok(()),
    }
}

fn erase(path: &Path, spared: Option<&Path>) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => {}
        Ok(_) => return fs::remove_file(path),
        Err(cause) => return if is_absent(&cause) { Ok(()) } else { Err(cause) },
    }
    let real = fs::canonicalize(path)?;
    match spared.filter(|spared| spared.starts_with(&real)) {
        None => fs::remove_dir_all(path),
        Some(spared) if spared == real => Ok(()),
        Some(_) => {
            for entry in fs::read_dir(path)? {
                erase(&entry?.path(), spared)?;
            }
            Ok(())
        }
    }
}
