//! Finds agent files, each of which defines a profile.

use std::path::Path;

use onbook_protocol::{Error, PluginFormat, Profile, Severity};

use super::{
    agent_settings,
    entry::LibraryEntry,
    front_matter::MarkdownFile,
    reader::{ComponentKind, LibraryReader, MAX_DEPTH},
};
use crate::{fs::FileError, tool_aliases};

/// Keys that other hosts support in an agent file, and Onbook does not.
const UNSUPPORTED_KEYS: [&str; 11] = [
    "background",
    "hooks",
    "initialPrompt",
    "isolation",
    "mcpServers",
    "memory",
    "override",
    "permissionMode",
    "skills",
    "subagents",
    "timeout_mins",
];

/// Keys that limit an agent's tools, and so must never be lost silently.
const RESTRICTIONS: [&str; 2] = ["tools", "disallowedTools"];

/// Reads an agent file, or all those in and below a folder.
pub fn read(reader: &mut LibraryReader, entry: &LibraryEntry) {
    read_recursively(reader, entry, MAX_DEPTH);
}

fn read_recursively(reader: &mut LibraryReader, entry: &LibraryEntry, levels: usize) {
    if !reader.first_visit(ComponentKind::Agent, entry) {
        return;
    }
    if !entry.is_folder() {
        return add_agent(reader, entry);
    }
    for child in reader.children(entry) {
        if child.is_definition() || (child.is_folder() && levels > 1) {
            read_recursively(reader, &child, levels - 1);
        }
    }
}

fn add_agent(reader: &mut LibraryReader, file: &LibraryEntry) {
    if let Some(profile) =
        reader.parse(file, |reader, text| parse_profile(reader, text, &file.display_path))
        && let Some(name) = reader.usable_name(&profile.name, "-_.+ ", &file.display_path)
        && reader.claim(ComponentKind::Agent, &name, &file.display_path)
    {
        reader.library.profiles.push(Profile { name: name.into(), ..profile });
    }
}

fn parse_profile(
    reader: &mut LibraryReader,
    text: &str,
    file: &Path,
) -> Result<Profile, FileError> {
    let document = match reader.format {
        Some(PluginFormat::Claude) => MarkdownFile::parse_optional(text)?,
        _ => MarkdownFile::parse(text)?,
    };
    document.check_not_misplaced(&RESTRICTIONS)?;
    if document.text("kind")?.is_some_and(|kind| kind.eq_ignore_ascii_case("remote")) {
        return Err(document.error_at("kind", "is remote, and Onbook runs only local agents"));
    }
    let name = document.name(&file.file_stem().unwrap_or_default().to_string_lossy())?;
    let description = document.description()?.unwrap_or_default();
    let model = document.text("model")?.filter(|model| !model.eq_ignore_ascii_case("inherit"));
    let allowed = document.tools("tools")?.filter(|tools| *tools != ["*"]);
    let denied = document.tools("disallowedTools")?.unwrap_or_default();

    if let Some(keys) = document.any_of(&UNSUPPORTED_KEYS) {
        reader.warn("unsupported", file, format!("is used without its {keys}"));
    }
    if ["${CLAUDE_", "${extensionPath}"].iter().any(|it| document.body.contains(it)) {
        let message = "its host's `${…}` variables reach the model as written";
        reader.warn("unsupported", file, message.into());
    }
    let settings = agent_settings::read(reader, &document, model.as_deref(), file);
    // A file that only picks tools or a model still needs a prompt.
    let template = if document.body.is_empty() { "${base_prompt}" } else { document.body };
    Ok(Profile {
        description,
        tools: allowed.map(|tools| map_tools(reader, &tools, true, file)),
        disallowed_tools: map_tools(reader, &denied, false, file),
        model: model.map(Into::into),
        settings: (!settings.is_empty()).then(|| settings.into()),
        plugins: document.flag("plugins")?.unwrap_or(true),
        file: reader.format.is_none().then(|| file.to_owned()),
        ..Profile::new(&name, template)
    })
}

/// Translates tool names into Onbook's. `grants` tells an allow list from a deny list.
fn map_tools(
    reader: &mut LibraryReader,
    written: &[String],
    grants: bool,
    file: &Path,
) -> Vec<String> {
    let mut names = Vec::new();
    for entry in written {
        let (name, pattern) = entry.split_once('(').unwrap_or((entry, ""));
        // A profile has all of a tool or none of it, so a pattern for a part means none.
        if !["", "*)"].contains(&pattern) {
            let entry = Error::quote(entry);
            let name = Error::quote(name);
            let message = format!(
                "{entry} withholds all of {name}: Onbook has no patterns for a tool's input"
            );
            reader.warn("unsupported", file, message);
            if grants {
                continue;
            }
        }
        let ours = tool_aliases::ours(name).map(str::to_owned).or_else(|| mcp_tool_name(name));
        if ours.is_none() && grants && reader.format.is_some() && !name.starts_with("mcp_") {
            let message = format!("{} is no built-in tool of Onbook's", Error::quote(name));
            reader.report(Severity::Info, "unknown-tool", file, message);
        }
        // The host may have a tool of its own by the name that was written.
        let differs = !ours.as_ref().is_some_and(|ours| ours.eq_ignore_ascii_case(name));
        names.extend(ours);
        if differs {
            names.push(name.to_owned());
        }
    }
    names
}

/// Our name for an MCP tool, where a host puts the plugin's name in it or has single underscores.
fn mcp_tool_name(name: &str) -> Option<String> {
    if let Some(rest) = name.strip_prefix("mcp__") {
        let (_plugin, rest) =
            rest.strip_prefix("plugin")?.strip_prefix(['_', '-'])?.split_once('_')?;
        return Some(format!("mcp__{rest}"));
    }
    let (server, tool) = name.strip_prefix("mcp_")?.split_once('_')?;
    Some(format!("mcp__{server}__{tool}"))
}
