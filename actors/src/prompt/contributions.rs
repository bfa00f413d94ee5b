//! An index of the enabled plugins' hooks, servers and commands. With it, a turn costs the same
//! however many plugins have none of these.

use std::{collections::BTreeSet, sync::Arc};

use onbook_protocol::{CatalogState, CommandSummary, Library, Skill};

pub struct Contributions {
    /// The index of a plugin, and of one of its hooks.
    pub hooks: Vec<(usize, usize)>,
    /// The index of a plugin, and of one of its servers.
    pub servers: Vec<(usize, usize)>,
    pub commands: Arc<[CommandSummary]>,
}

impl Contributions {
    pub fn new(state: &CatalogState, allow_commands: bool) -> Self {
        let mut hooks = Vec::new();
        let mut servers = Vec::new();
        let summary =
            |it: &Skill| CommandSummary::new(it.name.clone(), &it.description, it.hint.as_deref());
        let mut commands: Vec<_> = user_skills(&state.tenant).map(summary).collect();
        for (at, plugin) in state.plugins.iter().enumerate().filter(|(_, plugin)| plugin.enabled) {
            let runs = |hook: &usize| allow_commands && plugin.hooks[*hook].event.is_some();
            hooks.extend((0..plugin.hooks.len()).filter(runs).map(|hook| (at, hook)));
            let is_on = |server: &usize| plugin.is_server_enabled(&plugin.servers[*server]);
            servers.extend((0..plugin.servers.len()).filter(is_on).map(|server| (at, server)));

            let own = plugin.commands.iter().map(|it| (&it.name, &it.description, &it.hint));
            let skills =
                user_skills(&plugin.library).map(|it| (&it.name, &it.description, &it.hint));
            let mut names = BTreeSet::new();
            for (name, about, hint) in own.chain(skills).filter(|(name, ..)| names.insert(*name)) {
                let name = format!("{}:{name}", plugin.id);
                commands.push(CommandSummary::new(name, about, hint.as_deref()));
            }
        }
        Self { hooks, servers, commands: commands.into() }
    }
}

/// The skills that only a user can invoke. Others are commands too, but there can be thousands.
fn user_skills(library: &Library) -> impl Iterator<Item = &Skill> {
    library.skills.iter().filter(|skill| skill.user_only && !skill.model_only)
}
