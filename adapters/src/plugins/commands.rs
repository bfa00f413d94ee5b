//! Finds a plugin's commands: Markdown files, or Gemini CLI's TOML files.

use std::path::Path;

use onbook_protocol::{
    Error, PluginCommand,
    PluginFormat::{Codex, Gemini, Kimi},
    Skill,
};
use serde::Deserialize;
use serde_json::Value;

use super::builder::PluginBuilder;
use crate::{
    fs::{FileError, with_lf},
    library::{ComponentKind, LibraryEntry, MAX_DEPTH, MarkdownFile, skills},
};

/// A command of Gemini CLI's.
#[derive(Deserialize)]
pub struct TomlCommand {
    pub prompt: String,
    description: Option<String>,
}

impl TomlCommand {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        toml::from_str(text).map_err(|cause| {
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            FileError::Malformed { line, advice: cause.message().to_owned() }
        })
    }
}

/// Reads a command's file, or all those in and below a folder.
pub fn read(builder: &mut PluginBuilder, entry: &LibraryEntry) {
    if entry.is_folder() {
        read_folder(builder, entry, "", MAX_DEPTH);
    } else {
        read_file(builder, entry, "");
    }
}

/// Reads an entry of Claude Code's map, which has a `source` or a `content`.
pub fn read_declared(builder: &mut PluginBuilder, name: &str, declared: &Value) {
    let command = if let Some(content) = declared["content"].as_str() {
        let text = with_lf(content.to_owned());
        let parsed = parse_markdown(builder, name, &text, builder.file);
        builder
            .reader
            .ok_or_skip(builder.file, parsed)
            .map(|command| PluginCommand { inline: Some(text), ..command })
    } else if declared["source"].is_null() {
        let message = format!("command {} needs a `source` or a `content`", Error::quote(name));
        return builder.warn("manifest-field", message);
    } else {
        builder
            .resolve_path("commands", &declared["source"])
            .and_then(|it| parse_file(builder, name, &it))
    };
    let Some(mut command) = command else { return };
    let text = |key| declared[key].as_str().map(str::to_owned);
    command.description = text("description").unwrap_or(command.description);
    command.hint = text("argumentHint").or(command.hint);
    for key in ["model", "allowedTools"].into_iter().filter(|key| !declared[key].is_null()) {
        builder.unsupported(&format!("commands.{name}.{key}"));
    }
    add_command(builder, command);
}

fn read_folder(builder: &mut PluginBuilder, folder: &LibraryEntry, prefix: &str, levels: usize) {
    if !builder.reader.first_visit(ComponentKind::Command, folder) {
        return;
    }
    let format = builder.plugin.format;
    let ending = if format == Gemini { "toml" } else { "md" };
    let separator = if format == Kimi { '/' } else { ':' };
    for child in builder.reader.children(folder) {
        if child.has_extension(ending) {
            read_file(builder, &child, prefix);
        } else if child.is_folder() && levels > 1 {
            let name = child.display_path.file_name().unwrap_or_default().display();
            read_folder(builder, &child, &format!("{prefix}{name}{separator}"), levels - 1);
        }
    }
}

fn read_file(builder: &mut PluginBuilder, file: &LibraryEntry, prefix: &str) {
    let name = format!("{prefix}{}", file.display_path.file_stem().unwrap_or_default().display());
    if builder.reader.first_visit(ComponentKind::Command, file)
        && let Some(command) = parse_file(builder, &name, file)
    {
        add_command(builder, command);
    }
}

fn parse_file(
    builder: &mut PluginBuilder,
    name: &str,
    file: &LibraryEntry,
) -> Option<PluginCommand> {
    let text = builder.reader.parse(file, |_, text| Ok(text.to_owned()))?;
    let command = match builder.plugin.format {
        Gemini => parse_toml(builder, name, &text, &file.display_path).map(Some),
        Codex => add_as_skill(builder, name, &text, &file.display_path).map(|()| None),
        _ => parse_markdown(builder, name, &text, &file.display_path).map(Some),
    };
    builder.reader.ok_or_skip(&file.display_path, command)?
}

fn parse_markdown(
    builder: &mut PluginBuilder,
    name: &str,
    text: &str,
    file: &Path,
) -> Result<PluginCommand, FileError> {
    let document = MarkdownFile::parse_optional(text)?;
    let own_name = if builder.plugin.format == Kimi { document.text("name")? } else { None };
    let command = PluginCommand {
        name: own_name.unwrap_or_else(|| name.to_owned()),
        description: document.text("description")?.unwrap_or_else(|| document.first_line()),
        hint: document.hint(),
        file: file.to_owned(),
        inline: None,
    };
    skills::warn_unsupported(&mut builder.reader, &document, file);
    Ok(command)
}

fn parse_toml(
    builder: &mut PluginBuilder,
    name: &str,
    text: &str,
    file: &Path,
) -> Result<PluginCommand, FileError> {
    let TomlCommand { prompt, description } = TomlCommand::parse(text)?;
    for (mark, what) in [("!{", "runs no command"), ("@{", "reads no file")] {
        if prompt.contains(mark) {
            let message = format!("`{mark}…}}` reaches the model as written: Onbook {what}");
            builder.reader.warn("unsupported", file, message);
        }
    }
    let description = description.unwrap_or_else(|| MarkdownFile::plain(&prompt).first_line());
    let name = name.to_owned();
    let file = file.to_owned();
    Ok(PluginCommand { name, description, hint: None, file, inline: None })
}

/// Adds a command as a skill. Codex has no commands, and makes skills of those that have a
/// description.
fn add_as_skill(
    builder: &mut PluginBuilder,
    name: &str,
    text: &str,
    file: &Path,
) -> Result<(), FileError> {
    let document = MarkdownFile::parse_optional(text)?;
    let Some(description) = document.text("description")? else {
        let message = "is left out, as in Codex; give it a `description` to make it a skill";
        builder.reader.warn("unsupported", file, message.into());
        return Ok(());
    };
    let name = format!("source-command-{}", name.replace([':', '_', ' '], "-").to_lowercase());
    if let Some(name) = builder.reader.usable_name(&name, "-.", file)
        && builder.reader.claim(ComponentKind::Skill, &name, file)
    {
        skills::warn_unsupported(&mut builder.reader, &document, file);
        let skill = Skill::new(name, description, file.to_owned());
        builder.reader.library.skills.push(Skill { hint: document.hint(), ..skill });
    }
    Ok(())
}

pub fn add_command(builder: &mut PluginBuilder, command: PluginCommand) {
    if let Some(name) = builder.reader.usable_name(&command.name, "-_.+:/", &command.file)
        && builder.reader.claim(ComponentKind::Command, &name, &command.file)
    {
        builder.plugin.commands.push(PluginCommand { name, ..command });
    }
}
