//! What a list of changes does to a catalog.

use std::collections::BTreeSet;

use onbook::ErrorCode;
use onbook_protocol::Generation;

use crate::{fakes::PLUGIN_WITH_SERVER, world::PLUGINS};

/// One change of a list. A number is the index of a plugin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListChange {
    Install(usize),
    /// Installs from a folder that does not exist.
    InstallMissing,
    Update(usize),
    Enable(usize),
    Disable(usize),
    Remove(usize),
    SwitchServer(bool),
    /// Only ever the last of its list.
    Reload,
    /// Only ever alone in its list.
    Rollback {
        generation: Option<Generation>,
        force: bool,
    },
}

/// The versions of `SYSTEM.md`, the tenant's skill and its two agent files, if they exist.
pub type TenantFiles = [Option<u32>; 4];
pub type PluginVersions = [u32; PLUGINS];

/// All that a rollback brings back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogContents {
    /// In install order.
    pub plugins: Vec<InstalledPlugin>,
    pub files: TenantFiles,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstalledPlugin {
    pub index: usize,
    pub version: u32,
    pub is_enabled: bool,
    pub is_server_on: bool,
}

/// What the sources had when a catalog last took from them. A rollback does not change this.
#[derive(Clone, Debug)]
pub struct LastRead {
    pub plugins: [Option<u32>; PLUGINS],
    /// There are several if different reads could have led to the same catalog.
    pub files: BTreeSet<TenantFiles>,
}

impl CatalogContents {
    pub fn version(&self, index: usize) -> Option<u32> {
        self.plugins.iter().find(|plugin| plugin.index == index).map(|plugin| plugin.version)
    }

    /// The plugins after `edits`, or the error that refuses the whole list. `read` gives the version
    /// that an install finds. Reloads and rollbacks are left to the caller.
    pub fn plugins_after(
        &self,
        edits: &[ListChange],
        read: impl Fn(usize) -> u32,
    ) -> Result<Vec<InstalledPlugin>, ErrorCode> {
        // Every source is read before any change is made.
        for edit in edits {
            match *edit {
                ListChange::InstallMissing => return Err(ErrorCode::PluginInvalid),
                ListChange::Update(index) if self.version(index).is_none() => {
                    return Err(ErrorCode::PluginNotFound);
                }
                _ => {}
            }
        }
        let mut plugins = self.plugins.clone();
        for edit in edits {
            match *edit {
                ListChange::Update(index) => find(&mut plugins, index)?.version = read(index),
                ListChange::Install(index) => {
                    let version = read(index);
                    match find(&mut plugins, index) {
                        Ok(plugin) => plugin.version = version,
                        Err(_) => plugins.push(InstalledPlugin {
                            index,
                            version,
                            is_enabled: true,
                            is_server_on: true,
                        }),
                    }
                }
                ListChange::Enable(index) => find(&mut plugins, index)?.is_enabled = true,
                ListChange::Disable(index) => find(&mut plugins, index)?.is_enabled = false,
                ListChange::Remove(index) => {
                    find(&mut plugins, index)?;
                    plugins.retain(|plugin| plugin.index != index);
                }
                ListChange::SwitchServer(on) => {
                    find(&mut plugins, PLUGIN_WITH_SERVER)?.is_server_on = on
                }
                ListChange::InstallMissing | ListChange::Reload | ListChange::Rollback { .. } => {}
            }
        }
        Ok(plugins)
    }
}

impl LastRead {
    /// Whether reading the files as `read` can take a catalog from `before` to `after`. A file is taken
    /// if it has changed since it was last read, and only then.
    pub fn explains(&self, read: TenantFiles, before: TenantFiles, after: TenantFiles) -> bool {
        self.files.iter().any(|last| {
            let expected =
                |file: usize| if read[file] == last[file] { before[file] } else { read[file] };
            (0..after.len()).map(expected).eq(after)
        })
    }
}

impl Default for LastRead {
    fn default() -> Self {
        Self { plugins: [None; PLUGINS], files: [TenantFiles::default()].into() }
    }
}

fn find(plugins: &mut [InstalledPlugin], index: usize) -> Result<&mut InstalledPlugin, ErrorCode> {
    plugins.iter_mut().find(|plugin| plugin.index == index).ok_or(ErrorCode::PluginNotFound)
}
