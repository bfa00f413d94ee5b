//! Plugins written for Claude Code.

use serde_json::Value;

use crate::{
    library::{LibraryEntry, agents, skills},
    plugins::{
        builder::PluginBuilder,
        commands, hooks,
        servers::{self, DefaultCwd},
        settings,
    },
};

/// Any of these makes a folder a plugin, since the manifest is optional.
pub const MARKER_PATHS: [&str; 5] =
    ["commands", "agents", "hooks/hooks.json", ".mcp.json", ".lsp.json"];

const UNSUPPORTED_PATHS: [&str; 7] =
    [".lsp.json", "bin", "monitors", "output-styles", "settings.json", "themes", "workflows"];

pub fn read(builder: &mut PluginBuilder) {
    let mut skills = Vec::from_iter(builder.default_path("skills"));
    skills.extend(builder.paths("skills").unwrap_or_default());
    read_with_skills(builder, &skills);
}

/// Several entries of a marketplace often share one folder, and each names its own skills in it.
pub fn read_listed(builder: &mut PluginBuilder) {
    let skills = builder.paths_or("skills", "skills");
    read_with_skills(builder, &skills);
}

fn read_with_skills(builder: &mut PluginBuilder, skills: &[LibraryEntry]) {
    if skills.is_empty() {
        skills::read_single(&mut builder.reader, builder.root);
    }
    for entry in skills {
        skills::read(&mut builder.reader, entry);
    }

    for entry in builder.paths_or("agents", "agents") {
        agents::read(&mut builder.reader, &entry);
    }
    match builder.field("commands") {
        Some(Value::Object(commands)) => {
            for (name, command) in commands {
                commands::read_declared(builder, name, command);
            }
        }
        _ => {
            for entry in builder.paths_or("commands", "commands") {
                commands::read(builder, &entry);
            }
        }
    }
    if let Some(file) = builder.default_path("hooks/hooks.json") {
        hooks::read_file(builder, &file);
    }
    for hooks in builder.values("hooks") {
        hooks::read_value(builder, hooks);
    }
    if let Some(file) = builder.default_path(".mcp.json") {
        servers::read_file(builder, &file, DefaultCwd::Project);
    }
    for servers in builder.values("mcpServers") {
        servers::read_value(builder, servers, DefaultCwd::Project);
    }
    settings::read_user_config(builder);
    builder.warn_of_unused_paths(&UNSUPPORTED_PATHS);
}
