//! Plugins written for Codex, which also takes those of the Agent Plugins specification.

use crate::{
    library::skills,
    plugins::{
        builder::PluginBuilder,
        commands, hooks,
        servers::{self, DefaultCwd},
    },
};

pub fn read(builder: &mut PluginBuilder) {
    let mut skills = builder.paths("skills").unwrap_or_default();
    if skills.is_empty() {
        skills.extend(builder.default_path("skills"));
    }
    for entry in &skills {
        skills::read(&mut builder.reader, entry);
    }

    for entry in builder.paths_or("commands", "commands") {
        commands::read(builder, &entry);
    }
    if builder.field("hooks").is_some() {
        for hooks in builder.values("hooks") {
            hooks::read_value(builder, hooks);
        }
    } else if let Some(file) = builder.default_path("hooks/hooks.json") {
        hooks::read_file(builder, &file);
    } else {
        builder.warn_of_unused_paths(&["hooks.json"]);
    }
    if builder.field("mcpServers").is_some() {
        for servers in builder.values("mcpServers") {
            servers::read_value(builder, servers, DefaultCwd::Project);
        }
    } else if let Some(file) = builder.default_path(".mcp.json") {
        servers::read_file(builder, &file, DefaultCwd::Project);
    }
    if builder.field("apps").is_some() {
        builder.unsupported("apps");
    } else {
        builder.warn_of_unused_paths(&[".app.json"]);
    }
}

pub fn read_portable(builder: &mut PluginBuilder) {
    if let Some(folder) = builder.default_path("skills") {
        skills::read_folder(&mut builder.reader, &folder);
    }
    if let Some(file) = builder.default_path("mcp.json") {
        servers::read_file(builder, &file, DefaultCwd::Plugin);
    }
    builder.warn_of_unused_paths(&["hooks/hooks.json"]);
}
