//! Validates a plugin that was built in memory, by the rules for one that is read from a folder.

use std::path::Path;

use onbook_protocol::{Error, ErrorCode, Hash, Library, Limits, Plugin, Profile, Result, Skill};
use serde_json::Map;

use super::{builder::PluginBuilder, commands::add_command};
use crate::{
    fs::{FileError, PathBoundary, with_lf},
    library::{ComponentKind, LibraryEntry, LibraryReader},
};

/// Leaves out, with a diagnostic, each part of `plugin` that breaks a rule.
pub fn validate_plugin(mut plugin: Plugin, limits: &Limits) -> Result<Plugin> {
    check_size(&plugin, limits)?;
    // It has no files, so this is what tells one version from another.
    let parts = serde_json::to_vec(&(&plugin.library, &plugin.commands));
    plugin.content = Hash::of(&parts.map_err(|cause| Error::invalid(cause.to_string()))?);
    let Library { instructions, skills, profiles, .. } = std::mem::take(&mut plugin.library);
    let commands = std::mem::take(&mut plugin.commands);
    let root = LibraryEntry::folder("", "");
    let fields = Map::new();
    let reader = LibraryReader::new(&PathBoundary::Unrestricted, limits);
    let mut builder = PluginBuilder::new(plugin, &root, Path::new(""), &fields, reader);

    let text = instructions.map(|text| with_lf(text.trim_start_matches('\u{feff}').to_owned()));
    let text = text.and_then(|text| builder.within_budget("instructions", &text));
    builder.set_instructions(Vec::from_iter(text));
    let reader = &mut builder.reader;
    for skill in skills {
        let size = skill.description.len() + skill.inline.as_ref().map_or(0, |text| text.len());
        if let Some(name) = accept(reader, ComponentKind::Skill, &skill.name, size, &skill.file) {
            reader.library.skills.push(Skill { name, ..skill });
        }
    }
    for profile in profiles {
        let size = profile.template.len();
        let origin = format!("profile {}", profile.name);
        if let Some(name) =
            accept(reader, ComponentKind::Agent, &profile.name, size, origin.as_ref())
        {
            reader.library.profiles.push(Profile { name: name.into(), ..profile });
        }
    }
    for command in commands {
        if check_file_size(
            &mut builder.reader,
            command.inline.as_ref().map_or(0, String::len),
            &command.file,
        ) {
            add_command(&mut builder, command);
        }
    }
    Ok(builder.finish())
}

/// The name under which a skill or a profile is accepted. `None`, with a diagnostic, if it is
/// not.
fn accept(
    reader: &mut LibraryReader,
    kind: ComponentKind,
    name: &str,
    size: usize,
    origin: &Path,
) -> Option<String> {
    let name = reader.usable_name(name, "-_.+ ", origin)?;
    (check_file_size(reader, size, origin) && reader.claim(kind, &name, origin)).then_some(name)
}

fn check_file_size(reader: &mut LibraryReader, size: usize, origin: &Path) -> bool {
    let limit = reader.limits.file_bytes;
    if size > limit {
        reader.skip(origin, &FileError::TooLarge(limit));
    }
    size <= limit
}

fn check_size(Plugin { id, library, commands, .. }: &Plugin, limits: &Limits) -> Result<()> {
    let sizes: Vec<_> = (library.skills.iter().flat_map(|skill| skill.inline.as_deref()))
        .chain(library.profiles.iter().map(|profile| &*profile.template))
        .chain(commands.iter().flat_map(|command| command.inline.as_deref()))
        .map(str::len)
        .collect();
    let (name, limit) = match (sizes.len(), sizes.iter().sum::<usize>()) {
        (parts, _) if parts > limits.plugin_files => ("plugin_files", limits.plugin_files),
        (_, bytes) if bytes > limits.plugin_bytes => ("plugin_bytes", limits.plugin_bytes),
        _ => return Ok(()),
    };
    let message = format!("plugin {id} is over {name}, which is {limit}; make it smaller");
    Err(Error::new(ErrorCode::LimitExceeded, message))
}
