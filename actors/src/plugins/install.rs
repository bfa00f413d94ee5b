//! Reads plugins from their sources, and copies them into the tenant's home.

use std::{fmt::Display, path::Path};

use onbook_protocol::{Diagnostic, Error, ErrorCode, Library, Plugin, Progress, Result, Severity};

use super::{
    cleanup::delete,
    edit::{CatalogEdit, InMemoryPlugin, PreparedEdit, is_same, position},
    replication::{Replicator, read_tenant_files},
    tenant_files::keep_unreadable,
};
use crate::{
    ports::{PluginSource, StagedPlugin},
    tenant::TenantDeps,
};

type Preparation = Result<(PreparedEdit, Vec<Diagnostic>)>;

/// Does a mutation's file I/O. Nothing that sessions can see has changed when this returns.
pub async fn prepare(tenant: &TenantDeps, edit: CatalogEdit) -> Preparation {
    match edit {
        CatalogEdit::Install(source) => install(tenant, &source).await,
        CatalogEdit::InstallFromMemory(InMemoryPlugin(plugin)) => {
            let diagnostics = [diagnose(tenant, &plugin), stays_disabled(tenant, &plugin)].concat();
            Ok((PreparedEdit::Install(plugin), diagnostics))
        }
        CatalogEdit::Enable(id) => Ok((PreparedEdit::Switch { id, enabled: true }, Vec::new())),
        CatalogEdit::Disable(id) => Ok((PreparedEdit::Switch { id, enabled: false }, Vec::new())),
        CatalogEdit::Remove(id) => Ok((PreparedEdit::Remove(id), Vec::new())),
        CatalogEdit::SetMcp { id, server, enabled } => {
            Ok((PreparedEdit::SetMcp { id, server, enabled }, Vec::new()))
        }
        CatalogEdit::Reload { replaces_files } => reload(tenant, replaces_files).await,
        CatalogEdit::ReloadOne(id) => reload_one(tenant, &id).await,
    }
}

async fn install(tenant: &TenantDeps, source: &PluginSource) -> Preparation {
    tracing::debug!("installing");
    let config = tenant.snapshot().config.clone();
    let deadline = tenant.settings().fetch_timeout;
    let staging = tenant.runtime.files.stage_plugin(source, config.access(tenant.id()), deadline);
    let staging = async {
        tenant
            .deleted
            .run_until_cancelled(staging)
            .await
            .unwrap_or_else(|| Err(tenant.closed_error()))
    };
    let limit = deadline.saturating_add(tenant.settings().io_timeout);
    let Some(staged) = tenant.file_io_within(limit, staging).await? else {
        return read_and_copy(tenant, source, None).await;
    };
    let outcome = read_and_copy(tenant, source, Some(&staged)).await;
    delete(tenant, &staged.name).await;
    outcome.map_err(|error| {
        let message = error.to_string().replace(&*staged.folder.to_string_lossy(), &staged.origin);
        Error::new(error.code(), message)
    })
}

async fn read_and_copy(
    tenant: &TenantDeps,
    source: &PluginSource,
    staged: Option<&StagedPlugin>,
) -> Preparation {
    source.report_progress(Progress::Reading);
    let found = match staged {
        // The workspace was checked for the source. The unpacked files are in the home.
        Some(staged) => {
            tenant.file_io(tenant.runtime.files.read_plugin(&staged.folder, None)).await?
        }
        None => read(tenant, source.with_credentials()).await?,
    };
    let found = found.ok_or_else(|| {
        invalid(format!("{source} does not exist; give a plugin's folder, a zip file or a git URL"))
    })?;
    let origin = staged.map_or(found.source.clone(), |staged| staged.origin.clone().into());
    let plugin = Plugin { source: origin, unpacked: staged.is_some(), ..found.clone() };

    let unpacking = staged.map(|staged| staged.diagnostics.clone()).unwrap_or_default();
    let diagnostics =
        [unpacking, diagnose(tenant, &plugin), stays_disabled(tenant, &plugin)].concat();
    let catalog = tenant.snapshot().catalog.clone();
    let installed = catalog.state.plugins.iter().find(|old| old.id == plugin.id);
    if let Some(old) = installed.filter(|old| is_same(old, &plugin)) {
        restore_copy(tenant, &Plugin { copy: old.copy.clone(), ..found }).await?;
        return Ok((PreparedEdit::Reinstall(plugin.id), diagnostics));
    }
    source.report_progress(Progress::Copying);
    let copy = copy_into_home(tenant, found).await?.copy;
    Ok((PreparedEdit::Install(Plugin { copy, ..plugin }.into()), diagnostics))
}

fn stays_disabled(tenant: &TenantDeps, Plugin { id, .. }: &Plugin) -> Vec<Diagnostic> {
    let is_disabled =
        tenant.snapshot().catalog.state.plugins.iter().any(|old| old.id == *id && !old.enabled);
    let message = || format!("plugin {id} stays disabled until you enable it");
    Vec::from_iter(is_disabled.then(|| Diagnostic::warning("plugin-disabled", "", message())))
}

/// What is wrong with a plugin, and what it would run.
fn diagnose(tenant: &TenantDeps, plugin: &Plugin) -> Vec<Diagnostic> {
    let mut diagnostics = [plugin.library.diagnostics.clone(), plugin.would_run()].concat();
    if !plugin.hooks.is_empty() && !tenant.snapshot().access().commands {
        let message =
            format!("the hooks of plugin {} will not run: allow_commands is off", plugin.id);
        diagnostics.push(Diagnostic::warning("commands-not-allowed", "", message));
    }
    diagnostics
}

async fn reload(tenant: &TenantDeps, replaces_files: bool) -> Preparation {
    let catalog = tenant.snapshot().catalog.clone();
    let stored = &catalog.state.tenant;
    let edit = match Replicator::new(tenant) {
        // Before the first generation, the home's note of what it has shared is about another store.
        Some(replicator) if replaces_files || catalog.id.generation == 0 => {
            Some(replicator.share_all(stored).await?)
        }
        Some(replicator) => Some(replicator.share_edits(stored).await?),
        None => None,
    };
    let mut diagnostics = Vec::new();
    let (files, shared) = match edit {
        Some(edit) => {
            diagnostics.extend(edit.diagnostics);
            (Some(edit.library), Some(edit.own_versions))
        }
        None => {
            let files = read_tenant_files(tenant).await?.map(|it| keep_unreadable(it, stored));
            diagnostics.extend(files.iter().flat_map(|it| it.diagnostics.clone()));
            (files, None)
        }
    };
    let mut plugins = Vec::new();
    for installed in catalog.state.plugins.iter().filter(|plugin| !plugin.unpacked) {
        let changed = match reread(tenant, installed).await {
            Ok(Some(plugin)) if is_same(installed, &plugin) => continue,
            Ok(Some(plugin)) => match check_unbroken(installed, &plugin) {
                Ok(()) => copy_into_home(tenant, plugin).await.map(Some),
                Err(error) => Err(error),
            },
            other => other,
        };
        match changed {
            Ok(None) => {
                let cause = format!("its folder {} no longer exists", installed.source.display());
                diagnostics.push(not_reloaded(Severity::Warning, installed, cause));
            }
            Ok(Some(plugin)) => {
                diagnostics.extend(diagnose(tenant, &plugin));
                plugins.push(plugin);
            }
            // One broken plugin must not keep the others from being reloaded.
            Err(error) => diagnostics.push(not_reloaded(Severity::Error, installed, error)),
        }
    }
    Ok((PreparedEdit::Reload { tenant: files, plugins, shared }, diagnostics))
}

fn not_reloaded(severity: Severity, plugin: &Plugin, cause: impl Display) -> Diagnostic {
    let message = format!("plugin {} stays as it was: {cause}", plugin.id);
    Diagnostic::new(severity, "plugin-not-reloaded", "", message)
}

async fn reload_one(tenant: &TenantDeps, id: &str) -> Preparation {
    let catalog = tenant.snapshot().catalog.clone();
    let installed = &catalog.state.plugins[position(&catalog.state, id)?];
    let found = if installed.unpacked { None } else { reread(tenant, installed).await? };
    let plugin = found.ok_or_else(|| {
        invalid(format!("{} is no folder; install plugin {id} again", installed.source.display()))
    })?;
    if is_same(installed, &plugin) {
        return Ok((PreparedEdit::Reinstall(plugin.id), Vec::new()));
    }
    check_unbroken(installed, &plugin)?;
    let diagnostics = diagnose(tenant, &plugin);
    let plugins = vec![copy_into_home(tenant, plugin).await?];
    Ok((PreparedEdit::Reload { tenant: None, plugins, shared: None }, diagnostics))
}

/// Refuses an edit that breaks a part of the plugin, or removes its manifest.
fn check_unbroken(old: &Plugin, new: &Plugin) -> Result<()> {
    if new.format != old.format {
        return Err(invalid(format!(
            "its format has gone from {} to {}; restore its manifest, or install it again",
            old.format, new.format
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
async fn reread(tenant: &TenantDeps, installed: &Plugin) -> Result<Option<Plugin>> {
    match read(tenant, &installed.source).await? {
        Some(plugin) if plugin.id != installed.id => {
            Err(invalid(format!("its folder now holds {}; install that instead", plugin.id)))
        }
        found => Ok(found),
    }
}

async fn read(tenant: &TenantDeps, source: &Path) -> Result<Option<Plugin>> {
    let workspace = tenant.workspace();
    tenant.file_io(tenant.runtime.files.read_plugin(source, workspace.as_deref())).await
}

async fn copy_into_home(tenant: &TenantDeps, plugin: Plugin) -> Result<Plugin> {
    let copy = tenant.file_io(tenant.runtime.files.keep_plugin(tenant.id(), &plugin)).await?;
    let plugin = Plugin { copy, ..plugin };
    if let Some(replicator) = Replicator::new(tenant)
        && let Err(error) = replicator.share_plugin(&plugin).await
    {
        if let Some(copy) = &plugin.copy {
            delete(tenant, copy).await;
        }
        return Err(error);
    }
    Ok(plugin)
}

/// Makes a plugin's copy again if it has been lost.
async fn restore_copy(tenant: &TenantDeps, plugin: &Plugin) -> Result<()> {
    let files = &tenant.runtime.files;
    if let Some((copy, home)) = plugin.copy.as_ref().zip(files.bundles())
        && !tenant.file_io(home.has_copy(tenant.id(), copy)).await?
    {
        tenant.file_io(files.keep_plugin(tenant.id(), plugin)).await?;
    }
    Ok(())
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::PluginInvalid, message)
}
