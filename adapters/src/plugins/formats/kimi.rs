//! Plugins written for Kimi Code.

use onbook_protocol::Error;
use serde_json::Value;

use crate::{
    library::{MarkdownFile, agents, arguments, skills},
    plugins::{
        builder::PluginBuilder,
        commands, hooks,
        servers::{self, DefaultCwd},
    },
};

pub fn read(builder: &mut PluginBuilder) {
    let texts = [builder.inline_text("systemPrompt"), builder.file_text("systemPromptPath")];
    builder.set_instructions(texts.into_iter().flatten().collect());

    match builder.paths("skills") {
        Some(entries) => {
            for entry in &entries {
                skills::read(&mut builder.reader, entry);
            }
        }
        None => skills::read_single(&mut builder.reader, builder.root),
    }
    for entry in builder.paths_or("agents", "agents") {
        agents::read(&mut builder.reader, &entry);
    }
    for entry in builder.paths("commands").unwrap_or_default() {
        commands::read(builder, &entry);
    }
    for hook in builder.values("hooks") {
        hooks::read_flat(builder, hook);
    }
    for servers in builder.values("mcpServers") {
        servers::read_value(builder, servers, DefaultCwd::Plugin);
    }
    builder.plugin.skill_instructions = builder.inline_text("skillInstructions").map(Into::into);
    if let Some(start) = builder.field("sessionStart") {
        builder.plugin.opening = opening(builder, start).map(Into::into);
    }
}

/// The instructions of the skill that `sessionStart` names.
fn opening(builder: &mut PluginBuilder, start: &Value) -> Option<String> {
    let name = start["skill"].as_str().unwrap_or_default().trim();
    let skills = &builder.reader.library.skills;
    let Some(skill) = skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name)).cloned()
    else {
        let name = Error::quote(name);
        let message = format!("`sessionStart.skill` is {name}; name one of the plugin's skills");
        builder.warn("manifest-field", message);
        return None;
    };
    let file = builder.reader.child(builder.root, &skill.file)?;
    let body = builder.reader.parse(&file, |_, text| {
        let document = MarkdownFile::parse_optional(text)?;
        Ok(arguments::without_arguments(&document))
    })?;
    // Where the plugin will be kept is not known yet.
    let files = if skill.user_only { "" } else { " Load it only to learn where its files are." };
    let heading = format!("The skill {:?} applies to this whole session.{files}", skill.name);
    let parts = [Some(&*heading), builder.plugin.skill_instructions.as_deref(), Some(&body)];
    let text = parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
    builder.within_budget("sessionStart.skill", &text)
}
