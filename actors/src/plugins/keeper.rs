//! Reads plugins from their sources, and copies them into the tenant's home.

use std::{path::Path, sync::Arc};

use onbook_protocol::{Diagnostic, Error, ErrorCode, Library, Plugin, Progress, Result, Severity};

use super::{
    carrier::{Carrier, tenant_files},
    edit::{CatalogEdit, InMemoryPlugin, Prepared, is_same, position},
    sweeper::{delete, discard},
};
use crate::{
    ports::{PluginSource, StagedPlugin},
    realm::Realm,
};

type Outcome = Result<(Prepared, Vec<Diagnostic>)>;

/// Does a mutation's file I/O. Nothing that sessions can see has changed when this returns.
pub async fn prepare(realm: &Arc<Realm>, edit: CatalogEdit) -> Outcome {
    match edit {
        CatalogEdit::Install(source) => install(realm, &source).await,
        CatalogEdit::Supply(InMemoryPlugin(plugin)) => {
            let diagnostics = [findings(realm, &plugin), stays_disabled(realm, &plugin)].concat();
            Ok((Prepared::Install(plugin), diagnostics))
        }
        CatalogEdit::Enable(id) => Ok((Prepared::Switch { id, enabled: true }, Vec::new())),
        CatalogEdit::Disable(id) => Ok((Prepared::Switch { id, enabled: false }, Vec::new())),
        CatalogEdit::Remove(id) => Ok((Prepared::Remove(id), Vec::new())),
        CatalogEdit::SetMcp { id, server, enabled } => {
            Ok((Prepared::SetMcp { id, server, enabled }, Vec::new()))
        }
        CatalogEdit::Reload => reload(realm).await,
        CatalogEdit::ReloadOne(id) => reload_one(realm, &id).await,
    }
}

async fn install(realm: &Arc<Realm>, source: &PluginSource) -> Outcome {
    tracing::debug!("installing");
    let (config, deadline) = (realm.config(), realm.host.settings.fetch_timeout);
    let staging = realm.host.files.stage_plugin(source, config.access(realm.tenant()), deadline);
    let staging = async {
        realm.deleted.run_until_cancelled(staging).await.unwrap_or_else(|| Err(realm.closed()))
    };
    let patience = deadline.saturating_add(realm.host.settings.io_timeout);
    let Some(staged) = realm.file_io_within(patience, staging).await? else {
        return take_in(realm, source, None).await;
    };
    let outcome = take_in(realm, source, Some(&staged)).await;
    delete(realm, &staged.name).await;
    outcome.map_err(|error| {
        let message = error.to_string().replace(&*staged.folder.to_string_lossy(), &staged.origin);
        Error::new(error.code(), message)
    })
}

async fn take_in(
    realm: &Arc<Realm>,
    source: &PluginSource,
    staged: Option<&StagedPlugin>,
) -> Outcome {
    source.report_progress(Progress::Reading);
    let found = match staged {
        // It was its source that had to lie in the workspace.
        Some(staged) => realm.file_io(realm.host.files.read_plugin(&staged.folder, None)).await?,
        None => read(realm, source.with_credentials()).await?,
    };
    let found = found.ok_or_else(|| {
        invalid(format!("{source} does not exist; give a plugin's folder, a zip file or a git URL"))
    })?;
    let origin = staged.map_or(found.source.clone(), |staged| staged.origin.clone().into());
    let plugin = Plugin { source: origin, unpacked: staged.is_some(), ..found.clone() };

    let unpacking = staged.map(|staged| staged.diagnostics.clone()).unwrap_or_default();
    let diagnostics =
        [unpacking, findings(realm, &plugin), stays_disabled(realm, &plugin)].concat();
    let catalog = realm.catalog();
    let installed = catalog.state.plugins.iter().find(|old| old.id == plugin.id);
    if let Some(old) = installed.filter(|old| is_same(old, &plugin)) {
        mend(realm, &Plugin { copy: old.copy.clone(), ..found }).await?;
        return Ok((Prepared::Reinstall(plugin.id), diagnostics));
    }
    source.report_progress(Progress::Copying);
    let copy = keep(realm, found).await?.copy;
    Ok((Prepared::Install(Plugin { copy, ..plugin }.into()), diagnostics))
}

fn stays_disabled(realm: &Realm, Plugin { id, .. }: &Plugin) -> Vec<Diagnostic> {
    let is_disabled = realm.catalog().state.plugins.iter().any(|old| old.id == *id && !old.enabled);
    let message = || format!("plugin {id} stays disabled until you enable it");
    Vec::from_iter(is_disabled.then(|| Diagnostic::warning("plugin-disabled", "", message())))
}

/// What is wrong with a plugin, and what it would run.
fn findings(realm: &Realm, plugin: &Plugin) -> Vec<Diagnostic> {
    let mut diagnostics = [plugin.library.diagnostics.clone(), plugin.would_run()].concat();
    if !plugin.hooks.is_empty() && !realm.config().allows_commands(realm.tenant()) {
        let message =
            format!("the hooks of plugin {} will not run: allow_commands is off", plugin.id);
        diagnostics.push(Diagnostic::warning("commands-not-allowed", "", message));
    }
    diagnostics
}

async fn reload(realm: &Arc<Realm>) -> Outcome {
    let tenant = match Carrier::of(realm) {
        Some(carrier) => carrier.news().await?,
        None => tenant_files(realm).await?,
    };
    let mut diagnostics: Vec<_> = tenant.iter().flat_map(|t| t.diagnostics.clone()).collect();
    let mut plugins = Vec::new();
    for installed in realm.catalog().state.plugins.iter().filter(|plugin| !plugin.unpacked) {
        let changed = async {
            match reread(realm, installed).await? {
                Some(plugin) if !is_same(installed, &plugin) => keep(realm, plugin).await.map(Some),
                _ => Ok(None),
            }
        };
        match changed.await {
            Ok(None) => {}
            Ok(Some(plugin)) => {
                diagnostics.extend(findings(realm, &plugin));
                plugins.push(plugin);
            }
            // One author's half-saved edit must not hold back everyone else's.
            Err(error) => diagnostics.push(Diagnostic::new(
                Severity::Error,
                "plugin-not-reloaded",
                "",
                format!("plugin {} stays as it was: {error}", installed.id),
            )),
        }
    }
    Ok((Prepared::Reload { tenant, plugins }, diagnostics))
}

async fn reload_one(realm: &Arc<Realm>, id: &str) -> Outcome {
    let catalog = realm.catalog();
    let installed = &catalog.state.plugins[position(&catalog.state, id)?];
    let found = if installed.unpacked { None } else { reread(realm, installed).await? };
    let plugin = found.ok_or_else(|| {
        invalid(format!("{} is no folder; install plugin {id} again", installed.source.display()))
    })?;
    if is_same(installed, &plugin) {
        return Ok((Prepared::Reinstall(plugin.id), Vec::new()));
    }
    check_unbroken(installed, &plugin)?;
    let diagnostics = findings(realm, &plugin);
    let plugins = vec![keep(realm, plugin).await?];
    Ok((Prepared::Reload { tenant: None, plugins }, diagnostics))
}

/// Refuses an edit that loses a part of the plugin to a new fault, or loses its manifest.
fn check_unbroken(old: &Plugin, new: &Plugin) -> Result<()> {
    if new.format != old.format {
        let (from, to) = (old.format, new.format);
        return Err(invalid(format!(
            "its format has gone from {from} to {to}; restore its manifest, or install it again"
        )));
    }
    let parts = |Plugin { library, commands, hooks, servers, .. }: &Plugin| {
        let Library { instructions, skills, profiles, .. } = library;
        let texts = instructions.iter().len();
        [texts, skills.len(), profiles.len(), commands.len(), hooks.len(), servers.len()]
    };
    let has_lost = parts(new).into_iter().zip(parts(old)).any(|(now, before)| now < before);
    let is_fault = |found: &&Diagnostic| {
        found.severity != Severity::Info && !old.library.diagnostics.contains(found)
    };
    let fault = new.library.diagnostics.iter().find(is_fault).filter(|_| has_lost);
    fault.map_or(Ok(()), |fault| Err(invalid(fault.to_string())))
}

/// The plugin from its folder, if that still exists.
async fn reread(realm: &Realm, installed: &Plugin) -> Result<Option<Plugin>> {
    match read(realm, &installed.source).await? {
        Some(plugin) if plugin.id != installed.id => {
            Err(invalid(format!("its folder now holds {}; install that instead", plugin.id)))
        }
        found => Ok(found),
    }
}

async fn read(realm: &Realm, source: &Path) -> Result<Option<Plugin>> {
    let config = realm.config();
    realm.file_io(realm.host.files.read_plugin(source, config.workspace.as_deref())).await
}

async fn keep(realm: &Arc<Realm>, plugin: Plugin) -> Result<Plugin> {
    let copy = realm.file_io(realm.host.files.keep_plugin(realm.tenant(), &plugin)).await?;
    let plugin = Plugin { copy, ..plugin };
    if let Some(carrier) = Carrier::of(realm)
        && let Err(error) = carrier.send(&plugin).await
    {
        discard(realm.clone(), Vec::from_iter(plugin.copy)).await;
        return Err(error);
    }
    Ok(plugin)
}

/// Makes a plugin's copy again if it has been lost.
async fn mend(realm: &Realm, plugin: &Plugin) -> Result<()> {
    let (files, tenant) = (&realm.host.files, realm.tenant());
    if let Some((copy, home)) = plugin.copy.as_ref().zip(files.bundles())
        && !realm.file_io(home.has_copy(tenant, copy)).await?
    {
        realm.file_io(files.keep_plugin(tenant, plugin)).await?;
    }
    Ok(())
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::PluginInvalid, message)
}
