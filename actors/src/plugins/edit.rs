//! What each mutation does to a catalog's state.

use std::fmt;

use onbook_protocol::{
    CatalogState, Change, ChangeKind, Error, ErrorCode, Generation, Library, Mutation, Plugin,
    PluginId, Result,
};

use super::tenant_files::FileVersions;
use crate::{ports::PluginSource, prompt::Catalog};

/// A mutation as its caller asks for it.
#[derive(Clone, Debug)]
pub enum CatalogEdit {
    Install(PluginSource),
    InstallFromMemory(InMemoryPlugin),
    Enable(String),
    Disable(String),
    Remove(String),
    SetMcp {
        id: String,
        server: String,
        enabled: bool,
    },
    /// With `replaces_files`, this node's tenant files take the place of all that are stored.
    Reload {
        replaces_files: bool,
    },
    ReloadOne(String),
}

impl CatalogEdit {
    /// Whether preparing it compares what it reads with the installed plugins.
    pub(crate) fn reads_files(&self) -> bool {
        matches!(
            self,
            Self::Install(_)
                | Self::InstallFromMemory(_)
                | Self::Reload { .. }
                | Self::ReloadOne(_)
        )
    }
}

#[derive(Clone)]
pub struct InMemoryPlugin(pub Box<Plugin>);

/// Shows only the id, because mutations are logged and a plugin's text must not be.
impl fmt::Debug for InMemoryPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.id.as_str())
    }
}

/// A mutation whose files have been read, so that applying it does no I/O.
pub enum PreparedEdit {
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
        /// In a cluster, the versions of this node's own tenant files.
        shared: Option<FileVersions>,
    },
}

impl PreparedEdit {
    /// The next state of the catalog `now`, and the notice of the change. `None` if the edit's files,
    /// which were read at `basis`, must be read again.
    pub fn apply(
        &self,
        basis: &CatalogState,
        now: &Catalog,
    ) -> Result<Option<(CatalogState, Change)>> {
        if self.is_outdated(basis, &now.state) {
            return Ok(None);
        }
        let (state, mutation) = self.next_state(&now.state, now.version.generation + 1)?;
        let kind = match mutation {
            _ if state == now.state => ChangeKind::None,
            Mutation::SetMcp { .. } => ChangeKind::Mcp,
            _ => ChangeKind::Catalog,
        };
        let generation = now.version.generation + u64::from(kind != ChangeKind::None);
        Ok(Some((state, Change::new(generation, kind, mutation))))
    }

    fn next_state(
        &self,
        state: &CatalogState,
        generation: Generation,
    ) -> Result<(CatalogState, Mutation)> {
        let mut next = state.clone();
        let mutation = match self {
            Self::Install(plugin) => {
                match next.plugins.iter_mut().find(|old| old.id == plugin.id) {
                    Some(old) => update(old, plugin, generation),
                    None => next
                        .plugins
                        .push(Plugin { enabled_at: generation, ..Plugin::clone(plugin) }),
                }
                Mutation::Install(plugin.id.clone())
            }
            Self::Reinstall(id) => Mutation::Install(id.clone()),
            Self::Switch { id, enabled } => {
                let plugin = &mut next.plugins[position(state, id)?];
                if *enabled && !plugin.enabled {
                    plugin.enabled_at = generation;
                }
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
            Self::Reload { tenant, plugins, .. } => {
                next.tenant = tenant.clone().unwrap_or(next.tenant);
                for plugin in plugins {
                    // It may have been removed, or installed from elsewhere, while it was read.
                    let same =
                        |old: &&mut Plugin| old.id == plugin.id && old.source == plugin.source;
                    if let Some(old) = next.plugins.iter_mut().find(same) {
                        update(old, plugin, generation);
                    }
                }
                Mutation::Reload
            }
        };
        Ok((next, mutation))
    }

    /// Whether another mutation has read the same files and committed since `basis`. There is no way
    /// to know which of the two read the newer version.
    fn is_outdated(&self, basis: &CatalogState, now: &CatalogState) -> bool {
        let is_new = |plugin: &Plugin| {
            !basis.plugins.iter().any(|old| old.id == plugin.id && is_same(old, plugin))
        };
        let mut changed = now.plugins.iter().filter(|plugin| is_new(plugin));
        match self {
            Self::Install(read) => changed.any(|plugin| plugin.source == read.source),
            Self::Reinstall(id) => {
                !now.plugins.iter().any(|plugin| plugin.id == *id && !is_new(plugin))
            }
            Self::Reload { .. } => {
                let was_read =
                    |new: &Plugin| basis.plugins.iter().any(|old| old.source == new.source);
                basis.tenant != now.tenant || changed.any(was_read)
            }
            Self::Switch { .. } | Self::Remove(_) | Self::SetMcp { .. } => false,
        }
    }

    /// The copies that were made for this mutation.
    pub fn new_copies(&self) -> Vec<String> {
        let plugins = match self {
            Self::Install(plugin) => std::slice::from_ref(&**plugin),
            Self::Reload { plugins, .. } => plugins,
            Self::Reinstall(_) | Self::Switch { .. } | Self::Remove(_) | Self::SetMcp { .. } => &[],
        };
        plugins.iter().filter_map(|plugin| plugin.copy.clone()).collect()
    }
}

/// Whether `read`, fresh from its source, is what is `installed`.
pub fn is_same(installed: &Plugin, read: &Plugin) -> bool {
    // Only a folder is ever read again, so the source of anything else does not matter.
    let source = if installed.unpacked && read.unpacked { installed } else { read }.source.clone();
    *installed
        == Plugin {
            source,
            enabled: installed.enabled,
            enabled_at: installed.enabled_at,
            copy: installed.copy.clone(),
            toggles: installed.toggles.clone(),
            ..read.clone()
        }
}

/// An update keeps the plugin's place, and the host's decisions to disable it or its servers. What
/// users have granted it is kept only if it comes from the same source.
fn update(old: &mut Plugin, new: &Plugin, generation: Generation) {
    if !is_same(old, new) {
        let enabled_at = if old.source == new.source { old.enabled_at } else { generation };
        *old = Plugin {
            enabled: old.enabled,
            enabled_at,
            toggles: old.toggles.clone(),
            ..new.clone()
        };
    }
}

fn toggle(plugin: &mut Plugin, name: &str, enabled: bool) -> Result<()> {
    let server = plugin.servers.iter().find(|server| server.name == name).ok_or_else(|| {
        let id = &plugin.id;
        let name = Error::quote(name);
        Error::invalid(format!(
            "plugin {id} has no MCP server {name}; list the plugins to see theirs"
        ))
    })?;
    if plugin.is_server_enabled(server) != enabled {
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

#[cfg(test)]
mod tests {
    use onbook_protocol::McpServer;

    use super::*;
    use crate::fixtures::{TestSession, error_code, id, plugin};

    fn shop() -> Plugin {
        Plugin {
            servers: vec![McpServer::http("till", "https://shop.invalid")],
            ..plugin("shop", "Sell.")
        }
    }

    fn installed(plugins: impl IntoIterator<Item = Plugin>) -> CatalogState {
        CatalogState { plugins: Vec::from_iter(plugins), ..CatalogState::default() }
    }

    /// Applies an edit that was prepared at `basis` to `now`, which is generation 2.
    fn apply_to(
        edit: &PreparedEdit,
        basis: &CatalogState,
        now: &CatalogState,
    ) -> Result<Option<(CatalogState, Change)>> {
        let mut session = TestSession::new();
        session.set_catalog(now.clone());
        edit.apply(basis, &session.snapshot.catalog)
    }

    fn install(plugin: Plugin) -> PreparedEdit {
        PreparedEdit::Install(plugin.into())
    }

    fn reload(plugins: impl IntoIterator<Item = Plugin>) -> PreparedEdit {
        PreparedEdit::Reload { tenant: None, plugins: Vec::from_iter(plugins), shared: None }
    }

    fn switch(id: &str, enabled: bool) -> PreparedEdit {
        PreparedEdit::Switch { id: id.to_owned(), enabled }
    }

    fn set_mcp(server: &str, enabled: bool) -> PreparedEdit {
        PreparedEdit::SetMcp { id: "shop".to_owned(), server: server.to_owned(), enabled }
    }

    #[test]
    fn only_an_edit_that_changes_something_makes_a_generation() {
        let before = installed([shop()]);
        let toggled = Plugin { toggles: [("till".to_owned(), false)].into(), ..shop() };
        let cases = [
            (
                install(plugin("new", "")),
                installed([shop(), Plugin { enabled_at: 3, ..plugin("new", "") }]),
                ChangeKind::Catalog,
                3,
            ),
            (
                switch("shop", false),
                installed([Plugin { enabled: false, ..shop() }]),
                ChangeKind::Catalog,
                3,
            ),
            (PreparedEdit::Remove("shop".to_owned()), installed([]), ChangeKind::Catalog, 3),
            (set_mcp("till", false), installed([toggled]), ChangeKind::Mcp, 3),
            (
                install(Plugin { copy: Some("new copy".to_owned()), ..shop() }),
                before.clone(),
                ChangeKind::None,
                2,
            ),
            (PreparedEdit::Reinstall(id("shop")), before.clone(), ChangeKind::None, 2),
            (switch("shop", true), before.clone(), ChangeKind::None, 2),
            (set_mcp("till", true), before.clone(), ChangeKind::None, 2),
            (reload([plugin("removed", "")]), before.clone(), ChangeKind::None, 2),
        ];
        for (edit, expected, kind, generation) in cases {
            let (state, change) = apply_to(&edit, &before, &before).unwrap().unwrap();
            assert_eq!((state, change.kind, change.generation), (expected, kind, generation));
        }
    }

    #[test]
    fn an_update_keeps_the_plugins_place_and_the_hosts_switches() {
        let switched_off = |plugin| Plugin {
            enabled: false,
            toggles: [("till".to_owned(), false)].into(),
            ..plugin
        };
        let before = installed([switched_off(shop()), plugin("last", "")]);
        let newer = || plugin("shop", "Sell more.");
        for edit in [install(newer()), reload([newer()])] {
            let (state, _) = apply_to(&edit, &before, &before).unwrap().unwrap();
            assert_eq!(state, installed([switched_off(newer()), plugin("last", "")]));
        }
    }

    #[test]
    fn an_edit_of_something_that_is_not_installed_fails() {
        let state = installed([shop()]);
        let cases = [
            (switch("gone", true), ErrorCode::PluginNotFound),
            (PreparedEdit::Remove("gone".to_owned()), ErrorCode::PluginNotFound),
            (set_mcp("gone", true), ErrorCode::InvalidInput),
        ];
        for (edit, expected) in cases {
            assert_eq!(error_code(apply_to(&edit, &state, &state)), Some(expected));
        }
    }

    #[test]
    fn of_two_mutations_that_read_the_same_files_the_second_reads_them_again() {
        let basis = installed([shop()]);
        let updated = installed([plugin("shop", "Updated meanwhile.")]);
        let unrelated = installed([Plugin { enabled: false, ..shop() }, plugin("other", "")]);
        let cases = [
            (install(plugin("shop", "Mine.")), &updated, true),
            (install(plugin("shop", "Mine.")), &unrelated, false),
            (reload([]), &updated, true),
            (reload([]), &unrelated, false),
            (PreparedEdit::Reinstall(id("shop")), &updated, true),
            (PreparedEdit::Reinstall(id("shop")), &installed([]), true),
            (PreparedEdit::Reinstall(id("shop")), &unrelated, false),
            (switch("shop", false), &updated, false),
        ];
        for (index, (edit, now, reads_again)) in cases.into_iter().enumerate() {
            assert_eq!(
                apply_to(&edit, &basis, now).unwrap().is_none(),
                reads_again,
                "case {index}"
            );
        }
    }

    #[test]
    fn a_source_matters_only_if_it_is_a_folder() {
        for (unpacked, expected) in [(false, false), (true, true)] {
            let moved = Plugin { source: "/elsewhere".into(), unpacked, ..shop() };
            assert_eq!(is_same(&Plugin { unpacked, ..shop() }, &moved), expected);
        }
    }

    #[test]
    fn grants_outlast_an_update_but_not_a_pause_or_another_source() {
        let moved = Plugin { source: "/elsewhere".into(), ..shop() };
        let cases = [
            (true, install(plugin("shop", "Sell more.")), 1),
            (true, switch("shop", true), 1),
            (false, switch("shop", true), 3),
            (true, install(moved), 3),
        ];
        for (index, (enabled, edit, enabled_at)) in cases.into_iter().enumerate() {
            let before = installed([Plugin { enabled, enabled_at: 1, ..shop() }]);
            let (state, _) = apply_to(&edit, &before, &before).unwrap().unwrap();
            assert_eq!(state.plugins[0].enabled_at, enabled_at, "case {index}");
        }
    }
}
