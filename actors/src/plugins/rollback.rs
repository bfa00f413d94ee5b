//! Reads the generation that a rollback brings back, and checks that it is whole.

use std::collections::BTreeMap;

use onbook_protocol::{CatalogState, Error, ErrorCode, Generation, Hash, Library, Plugin, Result};

use super::{apply::PreparedEdit, install::PluginReader};
use crate::{store::generations, tenant::TenantDeps};

pub async fn prepare(
    reader: &PluginReader<'_>,
    newest: Generation,
    wanted: Option<Generation>,
    force: bool,
) -> Result<PreparedEdit> {
    let generation = wanted.or(newest.checked_sub(1)).ok_or_else(|| {
        let message = "nothing has been changed yet, so there is no generation to go back to";
        Error::new(ErrorCode::GenerationNotFound, message)
    })?;
    // The newest version of each plugin is the one that was last read from its source.
    let mut last_read = BTreeMap::new();
    let note_versions = |later: &CatalogState| {
        for plugin in &later.plugins {
            let key = (plugin.id.clone(), plugin.source.clone());
            last_read.entry(key).or_insert(plugin.last_read.unwrap_or(plugin.content));
        }
    };
    let store = &reader.tenant.store;
    let mut restored =
        generations::read(store, reader.installed, newest, generation, note_versions).await?;
    for plugin in restored.plugins.iter_mut().filter(|plugin| !plugin.unpacked) {
        if let Some(&read) = last_read.get(&(plugin.id.clone(), plugin.source.clone())) {
            plugin.last_read = (read != plugin.content).then_some(read);
        }
    }
    if let Some(lost) = lost_files(reader, &restored).await? {
        let message = format!("generation {generation} cannot be brought back without {lost}");
        return Err(Error::new(ErrorCode::FileUnavailable, message));
    }
    Ok(PreparedEdit::Rollback { generation, restored, force })
}

/// Names files that `restored` needs and that are not kept. What is in force already is not checked.
async fn lost_files(reader: &PluginReader<'_>, restored: &CatalogState) -> Result<Option<String>> {
    let PluginReader { tenant, installed, .. } = *reader;
    let in_force =
        BTreeMap::from_iter(installed.plugins.iter().map(|it| (&it.id, (it.content, &it.copy))));
    for plugin in &restored.plugins {
        let is_whole = match &plugin.copy {
            _ if in_force.get(&plugin.id) == Some(&(plugin.content, &plugin.copy)) => true,
            Some(copy) => is_kept(tenant, copy, plugin.content).await?,
            None if plugin.unpacked || !reads_files_later(plugin) => true,
            // Without a home, they are read from its folder.
            None => reader.reread(plugin).await?.is_some_and(|it| it.content == plugin.content),
        };
        if !is_whole {
            return Ok(Some(format!(
                "the files of plugin {}, which are not in the home",
                plugin.id
            )));
        }
    }
    let Library { skills, files, .. } = &restored.tenant;
    let is_whole = match *files {
        _ if skills.is_empty()
            || (skills, files) == (&installed.tenant.skills, &installed.tenant.files) =>
        {
            true
        }
        Some(files) => is_kept(tenant, &Library::skills_copy(files), files).await?,
        None => tenant.runtime.files.bundles().is_none(),
    };
    Ok((!is_whole).then(|| "the files of the tenant's skills, which were not kept".to_owned()))
}

fn reads_files_later(Plugin { library, commands, hooks, servers, .. }: &Plugin) -> bool {
    !(library.skills.is_empty() && commands.is_empty() && hooks.is_empty() && servers.is_empty())
}

/// In a cluster, every node must be able to unpack the copy from the store.
async fn is_kept(tenant: &TenantDeps, copy: &str, content: Hash) -> Result<bool> {
    match tenant.runtime.files.bundles() {
        None => Ok(true),
        Some(_) if tenant.store.is_shared_by_nodes() => {
            Ok(tenant.store.bundle_parts(content).await?.is_some())
        }
        Some(home) => tenant.file_io(home.has_copy(tenant.id(), copy)).await,
    }
}
