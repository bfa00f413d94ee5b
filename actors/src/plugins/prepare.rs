//! Does the file I/O of a list of changes. Nothing that sessions can see has changed afterwards.

use std::sync::Arc;

use onbook_protocol::{Diagnostic, Result};

use super::{
    apply::{PreparedEdit, PreparedList},
    cleanup,
    edit::{CatalogEdit, EditList},
    install::PluginReader,
    local_files, reload, rollback,
};
use crate::{prompt::Catalog, tenant::TenantDeps};

/// Why the files of a change are read. A commit also copies them, and a plan does not.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadPurpose {
    Plan,
    Commit,
}

/// Reads what the list needs, and compares that with the catalog `basis`.
pub async fn prepare(
    tenant: &Arc<TenantDeps>,
    basis: &Catalog,
    asked: &EditList,
    purpose: ReadPurpose,
) -> Result<(PreparedList, Vec<Diagnostic>)> {
    asked.check_generation(basis.id.generation)?;
    let upgraded_files = local_files::upgrade(tenant, &basis.state, purpose).await;
    let mut list = PreparedList { asked: asked.clone(), edits: Vec::new(), upgraded_files };
    let mut reader =
        PluginReader { tenant, installed: &basis.state, purpose, diagnostics: Vec::new() };
    for (index, edit) in asked.edits.iter().enumerate() {
        let mut prepared = Vec::new();
        let outcome = prepare_one(&mut reader, basis, edit.clone(), &mut prepared).await;
        list.edits.extend(prepared.into_iter().map(|edit| (index, edit)));
        if let Err(error) = outcome {
            if purpose == ReadPurpose::Commit {
                cleanup::delete_if_unused(tenant, list.new_copies()).await;
            }
            return Err(asked.name_failure(index, error));
        }
    }
    Ok((list, reader.diagnostics))
}

async fn prepare_one(
    reader: &mut PluginReader<'_>,
    basis: &Catalog,
    edit: CatalogEdit,
    prepared: &mut Vec<PreparedEdit>,
) -> Result<()> {
    let edit = match edit {
        CatalogEdit::Install(source) => reader.install(&source, None).await?,
        CatalogEdit::InstallFromMemory(plugin) => reader.install_from_memory(plugin.0),
        CatalogEdit::Update(Some(id)) => reader.update(&id, true).await?,
        CatalogEdit::Update(None) => {
            for plugin in basis.state.plugins.iter().filter(|it| it.has_source()) {
                let updated = reader.update(plugin.id.as_str(), false).await;
                prepared
                    .push(updated.map_err(|it| it.context(format_args!("plugin {}", plugin.id)))?);
            }
            return Ok(());
        }
        CatalogEdit::Enable(id) => PreparedEdit::Switch { id, enabled: true },
        CatalogEdit::Disable(id) => PreparedEdit::Switch { id, enabled: false },
        CatalogEdit::Remove(id) => PreparedEdit::Remove(id),
        CatalogEdit::SetMcp { id, server, enabled } => PreparedEdit::SetMcp { id, server, enabled },
        CatalogEdit::Configure(id, values) => PreparedEdit::Configure(id, values),
        CatalogEdit::Reload { replaces_files } => {
            reload::everything(reader, basis.id.generation, replaces_files).await?
        }
        CatalogEdit::ReloadOne(id) => reload::one_plugin(reader, &id).await?,
        CatalogEdit::Rollback { generation, force } => {
            rollback::prepare(reader, basis.id.generation, generation, force).await?
        }
    };
    prepared.push(edit);
    Ok(())
}
