//! Reads the tenant's files and the plugins' folders again.

use std::fmt::Display;

use onbook_protocol::{Diagnostic, Generation, Library, Plugin, Result, Severity};

use super::{
    apply::{PreparedEdit, is_same, position},
    install::{PluginReader, invalid},
    local_files,
    replication::Replicator,
};

/// `generation` is the newest.
pub async fn everything(
    reader: &mut PluginReader<'_>,
    generation: Generation,
    replaces_files: bool,
) -> Result<PreparedEdit> {
    let stored = reader.installed;
    let files = match Replicator::new(reader.tenant).map(|it| it.with_purpose(reader.purpose)) {
        // Before the first generation, the home's note of what it has shared is about another store.
        Some(replicator) if replaces_files || generation == 0 => {
            Some(replicator.share_all(&stored.tenant).await?)
        }
        Some(replicator) => Some(replicator.share_edits(&stored.tenant).await?),
        None => local_files::read(reader.tenant, stored, replaces_files, reader.purpose).await?,
    };
    reader.diagnostics.extend(files.iter().flat_map(|it| it.diagnostics.clone()));
    let mut plugins = Vec::new();
    for installed in stored.plugins.iter().filter(|plugin| !plugin.unpacked) {
        let reloaded = match reader.reread(installed).await {
            Ok(Some(read)) => take_if_edited(reader, installed, read).await,
            Ok(None) => {
                let cause = format!("its folder {} no longer exists", installed.source.display());
                reader.diagnostics.push(not_reloaded(Severity::Warning, installed, cause));
                continue;
            }
            Err(error) => Err(error),
        };
        match reloaded {
            Ok(plugin) => plugins.extend(plugin),
            // One broken plugin must not keep the others from being reloaded.
            Err(error) => reader.diagnostics.push(not_reloaded(Severity::Error, installed, error)),
        }
    }
    Ok(PreparedEdit::Reload { tenant: files, plugins })
}

pub async fn one_plugin(reader: &mut PluginReader<'_>, id: &str) -> Result<PreparedEdit> {
    let stored = reader.installed;
    let installed = &stored.plugins[position(stored, id)?];
    let found = if installed.unpacked { None } else { reader.reread(installed).await? };
    let read = found.ok_or_else(|| {
        invalid(format!("{} is no folder; install plugin {id} again", installed.source.display()))
    })?;
    Ok(match take_if_edited(reader, installed, read).await? {
        Some(plugin) => PreparedEdit::Reload { tenant: None, plugins: vec![plugin] },
        None => PreparedEdit::Reinstall(installed.clone().into()),
    })
}

/// The plugin that was `read`, if its folder has changed since it was last read.
async fn take_if_edited(
    reader: &mut PluginReader<'_>,
    installed: &Plugin,
    read: Plugin,
) -> Result<Option<Plugin>> {
    if installed.last_read == Some(read.content) {
        let cause =
            "its folder has the version that was rolled back; edit it, or update the plugin";
        reader.diagnostics.push(not_reloaded(Severity::Info, installed, cause));
        return Ok(None);
    }
    if is_same(installed, &read) {
        return Ok(None);
    }
    check_unbroken(installed, &read)?;
    let plugin = reader.copy_into_home(read).await?;
    reader.diagnose(&plugin);
    Ok(Some(plugin))
}

fn not_reloaded(severity: Severity, plugin: &Plugin, cause: impl Display) -> Diagnostic {
    let message = format!("plugin {} stays as it was: {cause}", plugin.id);
    Diagnostic::new(severity, "plugin-not-reloaded", "", message)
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
