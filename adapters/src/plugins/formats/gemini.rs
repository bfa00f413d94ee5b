//! Extensions written for Gemini CLI.

use crate::{
    library,
    plugins::{
        builder::PluginBuilder,
        commands, context_file, hooks,
        servers::{self, DefaultCwd},
        settings,
    },
};

pub fn read(builder: &mut PluginBuilder) {
    let files = builder.paths_or("contextFileName", "GEMINI.md");
    let texts = files.iter().filter_map(|file| context_file::read(builder, file)).collect();
    builder.set_instructions(texts);

    library::read_skills_and_agents(&mut builder.reader, builder.root);
    if let Some(folder) = builder.default_path("commands") {
        commands::read(builder, &folder);
    }
    if let Some(file) = builder.default_path("hooks/hooks.json") {
        hooks::read_file(builder, &file);
    }
    for servers in builder.values("mcpServers") {
        servers::read_value(builder, servers, DefaultCwd::Project);
    }
    settings::read_gemini_settings(builder);
    builder.warn_of_unused_paths(&["policies"]);
}
