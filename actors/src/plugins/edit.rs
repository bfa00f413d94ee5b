//! What each mutation does to a catalog's state.

use std::fmt;

use onbook_protocol::{
    CatalogState, Error, ErrorCode, Library, Mutation, Plugin, PluginId, Result,
};

use crate::ports::PluginSource;

/// A mutation as its caller asks for it.
#[derive(Clone, Debug)]
pub enum CatalogEdit {
    Install(PluginSource),
    Supply(InMemoryPlugin),
    Enable(String),
    Disable(String),
    Remove(String),
    SetMcp { id: String, server: String, enabled: bool },
    Reload,
    ReloadOne(String),
}

/// A plugin from memory.
#[derive(Clone)]
pub struct InMemoryPlugin(pub Box<Plugin>);

/// Mutations are logged, and a plugin's text is not.
impl fmt::Debug for InMemoryPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.id.as_str())
    }
}

/// A mutation whose files have been read, so that applying it does no I/O.
pub enum Prepared {
    Install(Box<Plugin>),
    /// The source is what is installed already.
    Reinstall(PluginId),
    Switch {
        id: String,
        enabled: bool,
    },
    Remove(String),
    SetMcp {
        id: String,
        server: String,
        enabled: bool,
    },
    Reload {
        tenant: Option<Library>,
        plugins: Vec<Plugin>,
    },
}

impl Prepared {
    /// The state after this mutation.
    pub fn apply(&self, state: &CatalogState) -> Result<(CatalogState, Mutation)> {
        let mut next = state.clone();
        let mutation = match self {
            Self::Install(plugin) => {
                match next.plugins.iter_mut().find(|old| old.id == plugin.id) {
                    Some(old) => update(old, plugin),
                    None => next.plugins.push(Plugin::clone(plugin)),
                }
                Mutation::Install(plugin.id.clone())
            }
            Self::Reinstall(id) => Mutation::Install(id.clone()),
            Self::Switch { id, enabled } => {
                let plugin = &mut next.plugins[position(state, id)?];
                plugin.enabled = *enabled;
                if *enabled {
                    Mutation::Enable(plugin.id.clone())
                } else {
                    Mutation::Disable(plugin.id.clone())
                }
            }
            Self::Remove(id) => Mutation::Remove(next.plugins.remove(position(state, id)?).id),
            Self::SetMcp { id, server, enabled } => {
                let plugin = &mut next.plugins[position(state, id)?];
                toggle(plugin, server, *enabled)?;
                Mutation::SetMcp {
                    plugin: plugin.id.clone(),
                    server: server.clone(),
                    enabled: *enabled,
                }
            }
            Self::Reload { tenant, plugins } => {
                next.tenant = tenant.clone().unwrap_or(next.tenant);
                for plugin in plugins {
                    // It may have been removed, or installed from elsewhere, while it was read.
                    let same =
                        |old: &&mut Plugin| old.id == plugin.id && old.source == plugin.source;
                    next.plugins.iter_mut().filter(same).for_each(|old| update(old, plugin));
                }
                Mutation::Reload
            }
        };
        Ok((next, mutation))
    }

    /// Whether someone committed another reading of the same files after this mutation began at
    /// `basis`. Nothing tells which of the two is newer, so they must be read again.
    pub fn is_overtaken(&self, basis: &CatalogState, now: &CatalogState) -> bool {
        let is_new = |plugin: &Plugin| {
            !basis.plugins.iter().any(|old| old.id == plugin.id && is_same(old, plugin))
        };
        let mut news = now.plugins.iter().filter(|plugin| is_new(plugin));
        match self {
            Self::Install(read) => news.any(|plugin| plugin.source == read.source),
            Self::Reinstall(id) => {
                !now.plugins.iter().any(|plugin| plugin.id == *id && !is_new(plugin))
            }
            Self::Reload { .. } => {
                let was_read =
                    |new: &Plugin| basis.plugins.iter().any(|old| old.source == new.source);
                basis.tenant != now.tenant || news.any(was_read)
            }
            Self::Switch { .. } | Self::Remove(_) | Self::SetMcp { .. } => false,
        }
    }

    /// The plugins whose files were copied for this mutation.
    pub fn copied(&self) -> &[Plugin] {
        match self {
            Self::Install(plugin) => std::slice::from_ref(plugin),
            Self::Reload { plugins, .. } => plugins,
            Self::Reinstall(_) | Self::Switch { .. } | Self::Remove(_) | Self::SetMcp { .. } => &[],
        }
    }
}

/// Whether `read`, fresh from its source, is what is `installed`.
pub fn is_same(installed: &Plugin, read: &Plugin) -> bool {
    // Only a folder is read again, so only a folder's place matters.
    let source = if installed.unpacked && read.unpacked { installed } else { read }.source.clone();
    *installed
        == Plugin {
            source,
            enabled: installed.enabled,
            copy: installed.copy.clone(),
            toggles: installed.toggles.clone(),
            ..read.clone()
        }
}

/// An update keeps the plugin's place, and the host's decisions to disable it or its servers.
fn update(old: &mut Plugin, new: &Plugin) {
    if !is_same(old, new) {
        *old = Plugin { enabled: old.enabled, toggles: old.toggles.clone(), ..new.clone() };
    }
}

fn toggle(plugin: &mut Plugin, name: &str, enabled: bool) -> Result<()> {
    let server = plugin.servers.iter().find(|server| server.name == name).ok_or_else(|| {
        let (id, name) = (&plugin.id, Error::quote(name));
        Error::invalid(format!(
            "plugin {id} has no MCP server {name}; list the plugins to see theirs"
        ))
    })?;
    if plugin.serves(server) != enabled {
        plugin.toggles.insert(name.to_owned(), enabled);
    }
    Ok(())
}

pub fn position(state: &CatalogState, id: &str) -> Result<usize> {
    state.plugins.iter().position(|plugin| plugin.id == id).ok_or_else(|| {
        let message = format!(
            "no plugin {} is installed; list the plugins to see their ids",
            Error::quote(id)
        );
        Error::new(ErrorCode::PluginNotFound, message)
    })
}
