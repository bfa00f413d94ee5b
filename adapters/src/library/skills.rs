//! Finds skills: folders with a `SKILL.md`, and single Markdown files at the top.

use std::{ffi::OsStr, path::Path};

use onbook_protocol::{Hash, PluginFormat, Skill};

use super::{
    entry::LibraryEntry,
    front_matter::MarkdownFile,
    reader::{ComponentKind, LibraryReader, MAX_DEPTH},
};
use crate::fs::FileError;

const SKILL_FILE: &str = "SKILL.md";
/// Keys that other hosts support in a skill or a command, and Onbook does not.
const UNSUPPORTED_KEYS: [&str; 8] =
    ["agent", "allowed-tools", "context", "disallowed-tools", "effort", "hooks", "model", "paths"];
/// Keys that limit who may invoke a skill, and so must never be lost silently.
const RESTRICTIONS: [&str; 2] = ["disable-model-invocation", "user-invocable"];

/// Reads the skills in a folder that is not a skill itself.
pub fn read_folder(reader: &mut LibraryReader, folder: &LibraryEntry) {
    if reader.first_visit(ComponentKind::Skill, folder) {
        search(reader, folder, None, 0);
    }
}

/// Reads a skill's file, a skill's folder or a folder of skills.
pub fn read(reader: &mut LibraryReader, entry: &LibraryEntry) {
    visit(reader, entry, None, 0);
}

/// Reads `folder` if it is a skill, and nothing below it.
pub fn read_single(reader: &mut LibraryReader, folder: &LibraryEntry) {
    if let Some(file) = reader.child_ignoring_case(folder, SKILL_FILE) {
        add_skill(reader, &file, None);
    }
}

/// Warns of the features that a skill or a command uses and Onbook does not support.
pub fn warn_unsupported(reader: &mut LibraryReader, document: &MarkdownFile, file: &Path) {
    if let Some(keys) = document.any_of(&UNSUPPORTED_KEYS) {
        reader.warn("unsupported", file, format!("is used without its {keys}"));
    }
    let is_command_marker = |word: &str| word.starts_with("!`") || word == "```!";
    if reader.format != Some(PluginFormat::Kimi)
        && document.body.split_whitespace().any(is_command_marker)
    {
        let message = "!`…` reaches the model as written: Onbook runs no command";
        reader.warn("unsupported", file, message.into());
    }
}

fn search(reader: &mut LibraryReader, folder: &LibraryEntry, parent: Option<&str>, depth: usize) {
    let (levels, has_flat) = match reader.format {
        None | Some(PluginFormat::Kimi) => (MAX_DEPTH, true),
        Some(PluginFormat::Claude | PluginFormat::Gemini) => (1, false),
        Some(_) => (MAX_DEPTH, false),
    };
    if depth == levels {
        return;
    }
    // Further down, Markdown files are a skill's references.
    let takes_files = has_flat && depth == 0 && parent.is_none();
    for entry in reader.children(folder) {
        if entry.is_folder() || (takes_files && entry.is_definition()) {
            visit(reader, &entry, parent, depth + 1);
        }
    }
}

fn visit(reader: &mut LibraryReader, entry: &LibraryEntry, parent: Option<&str>, depth: usize) {
    if !entry.is_folder() {
        add_skill(reader, entry, parent);
    } else if reader.first_visit(ComponentKind::Skill, entry) {
        let Some(name) = entry.actual_name(SKILL_FILE) else {
            return search(reader, entry, parent, depth);
        };
        if let Some(file) = reader.child(entry, &name)
            && let Some(name) = add_skill(reader, &file, parent)
        {
            search(reader, entry, Some(&name), depth);
        }
    }
}

/// Returns the skill's name if it says that there are more skills in its folder.
fn add_skill(
    reader: &mut LibraryReader,
    file: &LibraryEntry,
    parent: Option<&str>,
) -> Option<String> {
    if !reader.first_visit(ComponentKind::Skill, file) {
        return None;
    }
    let (mut skill, has_more) =
        reader.parse(file, |reader, text| parse_skill(reader, text, file, parent))?;
    // A command ends at the first space.
    let punctuation = if skill.user_only { "-_.+" } else { "-_.+ " };
    skill.name = reader.usable_name(&skill.name, punctuation, &file.display_path)?;
    if !reader.claim(ComponentKind::Skill, &skill.name, &file.display_path) {
        return None;
    }
    let name = has_more.then(|| skill.name.clone());
    reader.library.skills.push(skill);
    name
}

/// Also returns whether the skill says that there are more skills in its folder.
fn parse_skill(
    reader: &mut LibraryReader,
    text: &str,
    file: &LibraryEntry,
    parent: Option<&str>,
) -> Result<(Skill, bool), FileError> {
    let is_flat =
        !file.display_path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(SKILL_FILE));
    let is_front_matter_optional = reader.format == Some(PluginFormat::Claude)
        || (reader.format == Some(PluginFormat::Kimi) && is_flat);
    let document = if is_front_matter_optional {
        MarkdownFile::parse_optional(text)?
    } else {
        MarkdownFile::parse(text)?
    };
    document.check_not_misplaced(&RESTRICTIONS)?;
    let fallback = default_name(&file.display_path).or_else(|| default_name(&file.real));
    let mut name = document.name(&fallback.unwrap_or_default().to_string_lossy())?;
    if let Some(prefix) = parent.map(|parent| format!("{parent}."))
        && !name.starts_with(&prefix)
    {
        name.insert_str(0, &prefix);
    }
    let first_line =
        || Some(document.first_line()).filter(|line| is_front_matter_optional && !line.is_empty());
    let missing = || document.error_at("description", "is missing; say when to use the skill");
    let description = document.description()?.or_else(first_line).ok_or_else(missing)?;
    let is_flow = document.text("type").is_ok_and(|kind| kind.as_deref() == Some("flow"));
    let skill = Skill {
        user_only: document.flag("disable-model-invocation")?.unwrap_or(is_flow),
        model_only: document.flag("user-invocable")? == Some(false),
        hint: document.hint(),
        content: reader.format.is_none().then(|| Hash::of(text.as_bytes())),
        ..Skill::new(name, description, file.display_path.clone())
    };
    let has_more = document.flag("has-sub-skill")? == Some(true);
    warn_unsupported(reader, &document, &file.display_path);
    Ok((skill, has_more))
}

fn default_name(file: &Path) -> Option<&OsStr> {
    if file.file_name()?.eq_ignore_ascii_case(SKILL_FILE) {
        file.parent()?.file_name()
    } else {
        file.file_stem()
    }
}
