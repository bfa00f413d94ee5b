//! Reads a plugin from its folder, in any host's format.

mod builder;
mod commands;
mod context_file;
mod formats;
mod hooks;
mod in_memory;
mod json;
mod manifest;
pub mod marketplace;
mod servers;
mod settings;
pub mod sources;
mod variables;

use std::{
    fs,
    path::{Path, PathBuf},
};

use onbook_actors::ports::ListedPlugin;
use onbook_protocol::{Diagnostic, Error, ErrorCode, Hash, Plugin, PluginFormat, Result, Severity};

use self::{builder::PluginBuilder, formats::FORMATS, manifest::PluginManifest};
pub use self::{
    commands::TomlCommand, hooks::parse_rule, in_memory::validate_plugin,
    variables::PluginVariables,
};
use crate::{
    fs::{FileTree, PathBoundary, ReadPolicy, is_absent, unavailable},
    library::{LibraryEntry, LibraryReader},
};

/// Reads the plugin at `source`. `None` if nothing is there.
pub fn read(
    policy: &ReadPolicy,
    source: &Path,
    workspace: &PathBoundary,
    listed: Option<&ListedPlugin>,
) -> Result<Option<Plugin>> {
    let Some(root) = locate(source, workspace)? else { return Ok(None) };
    let boundary = policy.plugin_boundary(&root);
    let mut reader = LibraryReader::new(&boundary, &policy.limits);
    // The manifest comes first, so that a folder given by mistake is not walked.
    let folder = LibraryEntry::folder(&root, "");
    let manifest = match listed {
        Some(listed) => PluginManifest::of_listed(&folder, &mut reader, listed)?,
        None => PluginManifest::find(&folder, &mut reader)?,
    };
    let tree = FileTree::scan(&root, &boundary, &policy.limits)?;
    let content = tree.hash(&root)?;
    let blank = Plugin::new(manifest::id(&manifest.name), manifest.format.host, root, content);
    reader.format = Some(manifest.format.host);
    let mut builder = PluginBuilder::new(blank, &folder, &manifest.file, &manifest.fields, reader);
    builder.name = manifest.name.clone();
    (manifest.format.read)(&mut builder);
    builder.plugin.version = builder.version();
    builder.warn_of_unread_keys();
    assign_id(&mut builder);
    for (path, error) in &tree.left_out {
        builder.reader.skip(path, error);
    }
    Ok(Some(builder.finish()))
}

/// Like [`read`], but every problem, and everything that an installer would be told, is among the
/// diagnostics.
pub fn check(policy: &ReadPolicy, source: &Path) -> Plugin {
    let absent = || invalid(format!("{} does not exist; give a plugin's folder", source.display()));
    match read(policy, source, &PathBoundary::Unrestricted, None)
        .and_then(|found| found.ok_or_else(absent))
    {
        Ok(mut plugin) => {
            let would_run = plugin.would_run();
            plugin.library.diagnostics.extend(would_run);
            plugin
        }
        Err(error) => {
            let root = locate(source, &PathBoundary::Unrestricted)
                .ok()
                .flatten()
                .unwrap_or_else(|| source.into());
            let format = FORMATS.iter().find(|format| root.join(format.manifest).exists());
            refused(&root, format.map(|format| format.host), &error)
        }
    }
}

/// A placeholder for a plugin that cannot be read, named after its folder.
pub fn refused(root: &Path, format: Option<PluginFormat>, error: &Error) -> Plugin {
    let id = manifest::id(&root.file_name().unwrap_or_default().to_string_lossy());
    let format = format.unwrap_or(PluginFormat::Skills);
    let mut plugin = Plugin::new(id, format, root.to_owned(), Hash::from(blake3::hash(&[])));
    let reason = Diagnostic::new(Severity::Error, error.code().as_str(), "", error.to_string());
    plugin.library.diagnostics.push(reason);
    plugin
}

/// Derives the plugin's id from its name, which reading its format may have changed.
fn assign_id(builder: &mut PluginBuilder) {
    builder.plugin.id = manifest::id(&builder.name);
    if builder.plugin.id.as_str() != builder.name {
        let name = Error::quote(&builder.name);
        let message = format!("the plugin {name} is called {} in Onbook", builder.plugin.id);
        builder.reader.report(Severity::Info, "name-mapped", builder.file, message);
    }
}

/// The plugin's folder, given that or its manifest.
fn locate(source: &Path, workspace: &PathBoundary) -> Result<Option<PathBuf>> {
    let real = workspace.check(source)?;
    match fs::metadata(&real) {
        Ok(found) if found.is_dir() => return Ok(Some(real)),
        Ok(_) => {}
        Err(cause) if is_absent(&cause) => return Ok(None),
        Err(cause) => return Err(unavailable("read", source, &cause)),
    }
    let source = std::path::absolute(source).unwrap_or(real);
    let root =
        FORMATS.iter().map(|format| format.manifest).chain(["SKILL.md"]).find_map(|manifest| {
            manifest.rsplit('/').try_fold(source.as_path(), |path, name| {
                path.file_name()?.eq_ignore_ascii_case(name).then(|| path.parent())?
            })
        });
    let root = root.ok_or_else(|| {
        invalid(format!("{} is not a manifest; give the plugin's folder", source.display()))
    })?;
    workspace.check(root).map(Some)
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::PluginInvalid, message)
}
