//! What a list of changes does to a catalog's state, once its files have been read. This does no I/O.

use onbook_protocol::{
    CatalogState, Change, ChangeKind, Error, ErrorCode, Generation, Hash, Mutation, Plugin,
    PluginId, Result, RollbackId,
};

use super::{
    edit::{EditList, SettingValues},
    tenant_files::TenantFilesEdit,
};
use crate::prompt::Catalog;

pub struct PreparedList {
    pub asked: EditList,
    /// Each with the index of the change that it is for.
    pub edits: Vec<(usize, PreparedEdit)>,
    /// The stored tenant files with what format 1 did not record of them.
    pub upgraded_files: Option<TenantFilesEdit>,
}

pub enum PreparedEdit {
    Install(Box<Plugin>),
    /// The source has what is installed already, so this has the installed plugin's copy.
    Reinstall(Box<Plugin>),
    /// What the source of an `installed` plugin has now. Unless it `is_named`, it is one of all that are updated.
    Update {
        installed: Box<Plugin>,
        read: Box<PreparedEdit>,
        is_named: bool,
    },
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
    Configure(String, SettingValues),
    Reload {
        tenant: Option<TenantFilesEdit>,
        plugins: Vec<Plugin>,
    },
    Rollback {
        generation: Generation,
        restored: CatalogState,
        force: bool,
    },
}

pub struct AppliedList {
    /// The state that it replaces, as that is to be kept.
    pub before: CatalogState,
    pub after: CatalogState,
    pub change: Change,
}

impl PreparedList {
    /// Applies the list to the catalog `now`. `None` if its files, which were read at `basis`, must be read
    /// again.
    pub fn apply(&self, basis: &CatalogState, now: &Catalog) -> Result<Option<AppliedList>> {
        let newest = now.version.generation;
        self.asked.check_generation(newest)?;
        if self.edits.iter().any(|(_, edit)| edit.is_outdated(basis, &now.state)) {
            return Ok(None);
        }
        let mut before = now.state.clone();
        if let Some(files) = self.upgraded_files.as_ref().filter(|_| basis.tenant == before.tenant)
        {
            files.apply(&mut before);
        }
        let mut after = before.clone();
        let mut mutations = Vec::new();
        for (index, edit) in &self.edits {
            let applied = edit.apply(&mut after, newest + 1);
            mutations.push(applied.map_err(|error| self.asked.name_failure(*index, error))?);
        }
        if self.asked.if_digest.as_ref().is_some_and(|planned| *planned != digest(&after)) {
            let message =
                "the result is not what was planned, since a source has changed; plan again";
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        let kind = match after == before {
            true => ChangeKind::None,
            false if mutations.iter().all(|it| matches!(it, Mutation::SetMcp { .. })) => {
                ChangeKind::Mcp
            }
            false => ChangeKind::Catalog,
        };
        let mutation = if let [only] = &mutations[..] { only.clone() } else { Mutation::Apply };
        let change = Change::new(newest + u64::from(kind != ChangeKind::None), kind, mutation);
        Ok(Some(AppliedList { before, after, change }))
    }

    /// The copies of plugins that were made for this list. A copy of skills is named for its content, so
    /// another list may need it too.
    pub fn new_copies(&self) -> Vec<String> {
        let plugins = self.edits.iter().flat_map(|(_, edit)| edit.copied_plugins());
        plugins.filter_map(|plugin| plugin.copy.clone()).collect()
    }
}

impl PreparedEdit {
    fn copied_plugins(&self) -> &[Plugin] {
        match self {
            Self::Install(plugin) => std::slice::from_ref(plugin),
            Self::Update { read, .. } => read.copied_plugins(),
            Self::Reload { plugins, .. } => plugins,
            _ => &[],
        }
    }

    /// `generation` is the one that is being made.
    fn apply(&self, state: &mut CatalogState, generation: Generation) -> Result<Mutation> {
        Ok(match self {
            Self::Install(plugin) | Self::Reinstall(plugin) => {
                match state.plugins.iter_mut().find(|old| old.id == plugin.id) {
                    Some(old) => update(old, plugin, generation),
                    None => {
                        state.plugins.push(Plugin { enabled_at: generation, ..*plugin.clone() })
                    }
                }
                Mutation::Install(plugin.id.clone())
            }
            Self::Update { installed, read, .. } if has_same_origin(state, installed) => {
                read.apply(state, generation)?
            }
            // An earlier change of the list has removed it, or has just installed it from elsewhere.
            Self::Update { installed, is_named, .. } => {
                if *is_named {
                    position(state, installed.id.as_str())?;
                }
                Mutation::Install(installed.id.clone())
            }
            Self::Switch { id, enabled } => {
                let plugin = find_mut(state, id)?;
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
            Self::Remove(id) => Mutation::Remove(state.plugins.remove(position(state, id)?).id),
            Self::SetMcp { id, server, enabled } => {
                let plugin = find_mut(state, id)?;
                toggle(plugin, server, *enabled)?;
                Mutation::SetMcp {
                    plugin: plugin.id.clone(),
                    server: server.clone(),
                    enabled: *enabled,
                }
            }
            Self::Configure(id, values) => {
                Mutation::Configure(configure(find_mut(state, id)?, values)?)
            }
            Self::Reload { tenant, plugins } => {
                if let Some(files) = tenant {
                    files.apply(state);
                }
                for plugin in plugins {
                    // It may have been removed, or installed from elsewhere, while it was read.
                    let same =
                        |old: &&mut Plugin| old.id == plugin.id && old.source == plugin.source;
                    if let Some(old) = state.plugins.iter_mut().find(same) {
                        update(old, plugin, generation);
                    }
                }
                Mutation::Reload
            }
            Self::Rollback { generation: earlier, restored, force } => {
                roll_back(state, restored, generation, *force);
                Mutation::Rollback(*earlier)
            }
        })
    }

    /// Whether another mutation has read the same files and committed since `basis`. There is no way
    /// to know which of the two read the newer version.
    fn is_outdated(&self, basis: &CatalogState, now: &CatalogState) -> bool {
        let is_new = |plugin: &Plugin| {
            !basis.plugins.iter().any(|old| {
                old.id == plugin.id
                    && old.content == plugin.content
                    && old.copy == plugin.copy
                    && (old.last_read, &old.source) == (plugin.last_read, &plugin.source)
            })
        };
        let has = |state: &CatalogState, id: &PluginId| state.plugins.iter().any(|it| it.id == *id);
        let mut changed = now.plugins.iter().filter(|plugin| is_new(plugin));
        match self {
            Self::Update { installed, read, .. } => {
                !has_same_origin(now, installed) || read.is_outdated(basis, now)
            }
            // The plugin that it replaces has been removed while it was read.
            Self::Install(read) if has(basis, &read.id) && !has(now, &read.id) => true,
            Self::Install(read) => changed.any(|plugin| plugin.source == read.source),
            Self::Reinstall(read) => {
                !now.plugins.iter().any(|plugin| plugin.id == read.id && !is_new(plugin))
            }
            Self::Reload { .. } => {
                let was_read =
                    |new: &Plugin| basis.plugins.iter().any(|old| old.source == new.source);
                (&basis.tenant, &basis.past.files_read) != (&now.tenant, &now.past.files_read)
                    || changed.any(was_read)
            }
            Self::Rollback { .. } => basis != now,
            Self::Switch { .. } | Self::Remove(_) | Self::SetMcp { .. } | Self::Configure(..) => {
                false
            }
        }
    }
}

/// Whether `state` has a plugin with this one's id, from the same place.
fn has_same_origin(state: &CatalogState, plugin: &Plugin) -> bool {
    let origin = (&plugin.id, &plugin.source, &plugin.listed_as);
    state.plugins.iter().any(|it| (&it.id, &it.source, &it.listed_as) == origin)
}

/// A hash of a catalog's plugins and files that is the same whether or not they have been copied.
pub fn digest(state: &CatalogState) -> String {
    let plugins = state.plugins.iter().map(|it| Plugin { copy: None, commit: None, ..it.clone() });
    let content = serde_json::to_vec(&(Vec::from_iter(plugins), &state.tenant));
    Hash::of(&content.unwrap_or_default()).to_string()
}

/// Whether `read`, fresh from its source, is what is `installed`. A new commit with the same files is.
pub fn is_same(installed: &Plugin, read: &Plugin) -> bool {
    let Plugin { enabled_at, copy, commit, .. } = installed.clone();
    *installed == Plugin { enabled_at, copy, commit, ..with_choices_of(installed, read) }
}

/// `new` with the host's decisions about `old`: whether it and its servers are on, and its settings.
fn with_choices_of(old: &Plugin, new: &Plugin) -> Plugin {
    let mut plugin = Plugin { enabled: old.enabled, toggles: old.toggles.clone(), ..new.clone() };
    for setting in &mut plugin.settings {
        let value =
            old.settings.iter().find(|it| it.name == setting.name).and_then(|it| it.value.clone());
        setting.value = value.filter(|value| setting.check(value).is_ok());
    }
    plugin
}

/// An update keeps the plugin's place. What users have granted it is kept only if it comes from the same
/// source.
fn update(old: &mut Plugin, new: &Plugin, generation: Generation) {
    if !is_same(old, new) {
        let enabled_at = if old.source == new.source { old.enabled_at } else { generation };
        *old = Plugin { enabled_at, ..with_choices_of(old, new) };
    }
}

fn roll_back(
    state: &mut CatalogState,
    restored: &CatalogState,
    generation: Generation,
    force: bool,
) {
    let mut plugins = restored.plugins.clone();
    for plugin in &mut plugins {
        let stays = |now: &&Plugin| {
            (&now.id, &now.source) == (&plugin.id, &plugin.source)
                && (now.enabled || !plugin.enabled)
        };
        // Grants that have ended do not come back.
        plugin.enabled_at =
            state.plugins.iter().find(stays).map_or(generation, |now| now.enabled_at);
    }
    state.plugins = plugins;
    state.past.has_rolled_back_files |= state.tenant != restored.tenant;
    state.tenant = restored.tenant.clone();
    // The store adds the time.
    let rollback = RollbackId { generation, committed_ms: 0 };
    state.past.rollbacks.last = rollback;
    if force {
        state.past.rollbacks.last_forced = rollback;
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

fn configure(plugin: &mut Plugin, SettingValues(values): &SettingValues) -> Result<PluginId> {
    let Plugin { id, settings, .. } = plugin;
    for (name, value) in values {
        let setting = settings.iter_mut().find(|it| it.name == *name).ok_or_else(|| {
            let name = Error::quote(name);
            Error::invalid(format!(
                "plugin {id} has no setting {name}; list the plugins to see theirs"
            ))
        })?;
        if let Some(value) = value {
            setting.check(value).map_err(|error| error.context(format_args!("plugin {id}")))?;
        }
        setting.value = value.clone();
    }
    Ok(id.clone())
}

fn find_mut<'a>(state: &'a mut CatalogState, id: &str) -> Result<&'a mut Plugin> {
    position(state, id).map(|index| &mut state.plugins[index])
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
    use crate::{
        fixtures::{TestSession, error_code, plugin},
        plugins::CatalogEdit,
    };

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
        edit: PreparedEdit,
        basis: &CatalogState,
        now: &CatalogState,
    ) -> Result<Option<(CatalogState, Change)>> {
        let mut session = TestSession::new();
        session.set_catalog(now.clone());
        let edits = vec![(0, edit)];
        let asked = EditList { edits: vec![CatalogEdit::Update(None)], ..EditList::default() };
        let list = PreparedList { asked, edits, upgraded_files: None };
        Ok(list.apply(basis, &session.snapshot.catalog)?.map(|it| (it.after, it.change)))
    }

    fn install(plugin: Plugin) -> PreparedEdit {
        PreparedEdit::Install(plugin.into())
    }

    fn reload(plugins: impl IntoIterator<Item = Plugin>) -> PreparedEdit {
        PreparedEdit::Reload { tenant: None, plugins: Vec::from_iter(plugins) }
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
            (PreparedEdit::Reinstall(shop().into()), before.clone(), ChangeKind::None, 2),
            (switch("shop", true), before.clone(), ChangeKind::None, 2),
            (set_mcp("till", true), before.clone(), ChangeKind::None, 2),
            (reload([plugin("removed", "")]), before.clone(), ChangeKind::None, 2),
        ];
        for (edit, expected, kind, generation) in cases {
            let (state, change) = apply_to(edit, &before, &before).unwrap().unwrap();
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
            let (state, _) = apply_to(edit, &before, &before).unwrap().unwrap();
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
            assert_eq!(error_code(apply_to(edit, &state, &state)), Some(expected));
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
            (PreparedEdit::Reinstall(shop().into()), &updated, true),
            (PreparedEdit::Reinstall(shop().into()), &installed([]), true),
            (PreparedEdit::Reinstall(shop().into()), &unrelated, false),
            (switch("shop", false), &updated, false),
        ];
        for (index, (edit, now, reads_again)) in cases.into_iter().enumerate() {
            assert_eq!(apply_to(edit, &basis, now).unwrap().is_none(), reads_again, "case {index}");
        }
    }

    #[test]
    fn another_source_is_a_change_and_another_commit_is_not() {
        assert!(!is_same(&shop(), &Plugin { source: "/elsewhere".into(), ..shop() }));
        assert!(is_same(&shop(), &Plugin { commit: Some("f0".to_owned()), ..shop() }));
    }

    #[test]
    fn a_rollback_keeps_the_grants_that_are_in_force_and_brings_back_no_others() {
        let since = |enabled_at, plugin| Plugin { enabled_at, ..plugin };
        let before =
            installed([since(2, plugin("updated", "New.")), Plugin { enabled: false, ..shop() }]);
        let restored = installed([plugin("updated", "Old."), shop(), plugin("removed", "")]);
        let edit = PreparedEdit::Rollback { generation: 1, restored, force: false };
        let (state, _) = apply_to(edit, &before, &before).unwrap().unwrap();
        assert_eq!(Vec::from_iter(state.plugins.iter().map(|it| it.enabled_at)), [2, 3, 3]);
        let rollbacks = state.past.rollbacks;
        assert_eq!((rollbacks.last.generation, rollbacks.last_forced.generation), (3, 0));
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
            let (state, _) = apply_to(edit, &before, &before).unwrap().unwrap();
            assert_eq!(state.plugins[0].enabled_at, enabled_at, "case {index}");
        }
    }
}
