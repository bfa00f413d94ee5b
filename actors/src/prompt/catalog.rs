//! One generation of a tenant's plugins and files, with the host's tools and profiles. Whatever
//! depends only on these is rendered once, here, and shared by all sessions.

use std::{collections::BTreeMap, sync::Arc};

use onbook_protocol::{
    Binding, CatalogState, CatalogVersion, CommandHook, Encoded, Fingerprint, Fingerprints, Hash,
    LoadedText, McpServer, Plugin, PluginId, Section, Segment, SegmentSource, Skill, TenantId,
    Text, TextSource, ToolFilter, ToolSet, Warning, WarningCode,
};

use super::{
    contributions::Contributions,
    profiles::Profiles,
    project::Project,
    sections::{self, PLUGINS_BUDGET},
    tenant_tools::{TASK, TenantTools},
};
use crate::{
    config::{HostRules, RuntimeConfig, TenantConfig},
    interner::Interner,
    ports::{CatalogId, SkillLocation, ToolInfo},
};

pub struct Catalog {
    /// Which of the store's catalogs it was made from.
    pub id: CatalogId,
    /// The hash covers only what can reach a prompt, and no path or time. So it is the same in
    /// another home, and after a change has been undone.
    pub version: CatalogVersion,
    pub state: CatalogState,
    /// `false` for the placeholder that is used while the stored catalog cannot be loaded.
    pub is_loaded: bool,
    pub runtime: Arc<RuntimeConfig>,
    pub rules: Arc<HostRules>,
    pub interner: Arc<Interner>,
    pub plugin_sections: Text,
    pub plugin_blocks: Arc<[(PluginId, String)]>,
    /// The skills that every session starts with.
    pub opening: Option<Text>,
    pub contributions: Contributions,
    pub tenant_tools: TenantTools,
    pub profiles: Profiles,
    /// The host's instructions.
    pub instructions: Option<Segment>,
    /// How the names of the tools of the host's and the plugins' MCP servers start.
    pub server_prefixes: Vec<String>,
    pub changed: ChangedParts,
    /// The enabled plugins whose text does not fit.
    skipped: Vec<PluginId>,
    /// The skills, tools and fingerprints of an agent whose project and profile change none.
    skills: SkillsListing,
    all_tools: Encoded<ToolSet>,
    tools_without_folder: Encoded<ToolSet>,
    fingerprints: Encoded<Fingerprints>,
}

/// The parts in which a catalog differs from the one before it, and that an agent may not take.
#[derive(Clone, Copy, Default)]
pub struct ChangedParts {
    pub plugin_text: bool,
    pub skills: bool,
    pub tenant_template: bool,
    pub servers: bool,
}

#[derive(Clone)]
pub struct SkillsListing {
    pub list: Text,
    /// The list under its heading.
    pub section: Text,
}

impl Catalog {
    pub fn new(
        tenant: &TenantId,
        id: CatalogId,
        state: CatalogState,
        runtime: Arc<RuntimeConfig>,
        rules: Arc<HostRules>,
        config: &TenantConfig,
        interner: Arc<Interner>,
    ) -> Self {
        let plugins = sections::plugin_sections(plugin_texts(&state));
        let openings =
            enabled(&state).filter_map(|plugin| Some((&plugin.id, plugin.opening.as_deref()?)));
        let openings = sections::plugin_sections(openings);
        let opening = (!openings.text.is_empty()).then(|| interner.text(openings.text.trim()));
        let skipped = [plugins.skipped, openings.skipped].concat();

        let profiles = Profiles::new(&state, &runtime.profiles, &config.profiles, interner.clone());
        let allow_commands = config.allows_commands(tenant);
        let allows_builtin =
            |name: &str| rules.builtin_tools.allows(name) && config.builtin_tools.allows(name);
        let external = [&runtime.tools[..], &config.tools].concat();
        let tenant_tools = TenantTools::new(&external, allow_commands, allows_builtin);
        let [all_tools, tools_without_folder] = [true, false].map(|has_folder| {
            let no_project = Project::default();
            let tools = tenant_tools
                .offer(|tool| has_folder || !tool.uses_folder, profiles.listed(&no_project));
            interner.tools(Encoded::new(tools))
        });
        let skills = skills_listing(skills(&state), &interner);
        let fingerprints = Encoded::new(fingerprints(&plugins.blocks, &skills.list, &all_tools));

        let instructions = Some(rules.instructions.trim()).filter(|text| !text.is_empty());
        let host_servers = config.servers.iter();
        let servers = host_servers.chain(state.plugins.iter().flat_map(|plugin| &plugin.servers));

        let hashes = [opening.as_ref().map(Text::hash), Some(all_tools.text().hash())];
        let content = serde_json::to_vec(&(
            instructions,
            &fingerprints,
            &skipped,
            hashes,
            profiles.content(),
            config.workspace.user_rules,
        ))
        .expect("text and lists always serialise");
        Self {
            id,
            version: CatalogVersion { generation: id.generation, hash: Hash::of(&content) },
            is_loaded: true,
            plugin_sections: interner.text(plugins.text),
            plugin_blocks: plugins.blocks,
            opening,
            contributions: Contributions::new(&state, allow_commands),
            tenant_tools,
            skipped,
            skills,
            all_tools,
            tools_without_folder,
            fingerprints: interner.fingerprints(fingerprints),
            profiles,
            server_prefixes: servers.map(McpServer::prefix).collect(),
            instructions: instructions.map(|text| {
                Segment(SegmentSource::Instructions, interner.text(format!("{text}\n\n")))
            }),
            changed: ChangedParts::default(),
            state,
            runtime,
            rules,
            interner,
        }
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Plugin> {
        enabled(&self.state)
    }

    /// The enabled plugins' instructions, in install order.
    pub fn plugin_texts(&self) -> impl Iterator<Item = (&PluginId, &str)> {
        plugin_texts(&self.state)
    }

    pub fn hooks(&self) -> impl Iterator<Item = (&Plugin, &CommandHook)> {
        let plugins = &self.state.plugins;
        self.contributions.hooks.iter().map(|&(at, hook)| (&plugins[at], &plugins[at].hooks[hook]))
    }

    pub fn servers(&self) -> impl Iterator<Item = (&Plugin, &McpServer)> {
        let plugins = &self.state.plugins;
        let servers = self.contributions.servers.iter();
        servers.map(|&(at, server)| (&plugins[at], &plugins[at].servers[server]))
    }

    /// The servers that are not used because an earlier plugin has one of the same name, each with
    /// its own plugin and that earlier one.
    pub fn shadowed_servers(&self) -> impl Iterator<Item = (&McpServer, &PluginId, &PluginId)> {
        let mut owners = BTreeMap::new();
        self.servers().filter_map(move |(plugin, server)| {
            let (owner, first) = *owners.entry(server.prefix()).or_insert((&plugin.id, server));
            (!std::ptr::eq(first, server)).then_some((server, &plugin.id, owner))
        })
    }

    pub fn has_hooks(&self) -> bool {
        !self.contributions.hooks.is_empty()
    }

    pub fn runs_code(&self) -> bool {
        self.has_hooks() || !self.contributions.servers.is_empty()
    }

    /// Every skill with its location, by precedence.
    pub fn skills<'a>(
        &'a self,
        project: &'a Project,
    ) -> impl Iterator<Item = (SkillLocation<'a>, &'a Skill)> {
        let tenant = (SkillLocation::Tenant(self.state.tenant.files), &self.state.tenant);
        let plugins = self.enabled().map(|plugin| (SkillLocation::Plugin(plugin), &plugin.library));
        let libraries =
            [(SkillLocation::Project, &project.library), tenant].into_iter().chain(plugins);
        libraries.flat_map(|(location, it)| it.skills.iter().map(move |skill| (location, skill)))
    }

    /// The version that the source of a text has now, unless it has gone.
    pub fn text_version(&self, text: &LoadedText, project: &Project) -> Option<Hash> {
        let find = |id: &PluginId| self.enabled().find(|plugin| plugin.id == *id);
        match &text.source {
            TextSource::Skill { plugin: None, name } => {
                // One name can mean one skill to the model, and another to users.
                let skills = project.library.skills.iter().chain(&self.state.tenant.skills);
                let mut named = skills.filter(|skill| skill.name == *name);
                let version = |skill: &Skill| skill.content.unwrap_or_default();
                let for_model = named.clone().find(|skill| !skill.user_only).map(version);
                let for_users = named.find(|skill| !skill.model_only).map(version);
                if for_users == Some(text.version) { for_users } else { for_model.or(for_users) }
            }
            TextSource::Skill { plugin: Some(id), name } => {
                let plugin = find(id)?;
                plugin.library.skills.iter().any(|it| it.name == *name).then_some(plugin.revision())
            }
            TextSource::Command { plugin, .. } | TextSource::Hooks(plugin) => {
                find(plugin).map(|plugin| plugin.revision())
            }
        }
    }

    /// The tools that the profile of `binding` allows now. If the profile has gone, the ceiling.
    pub fn tool_limit(&self, binding: &Binding, project: &Project) -> ToolFilter {
        match self.profiles.current(binding, project) {
            Ok(profile) => profile.filter.clone(),
            Err(_) => self.profiles.ceiling.clone(),
        }
    }

    pub fn changes_since(&self, before: &Self) -> ChangedParts {
        let servers = |catalog: &Self| {
            Vec::from_iter(
                catalog.servers().map(|(plugin, it)| (plugin.revision(), it.name.clone())),
            )
        };
        let has_plugin_text = !self.plugin_sections.is_empty() || self.opening.is_some();
        ChangedParts {
            plugin_text: has_plugin_text
                && (&self.plugin_sections, &self.opening)
                    != (&before.plugin_sections, &before.opening),
            skills: !self.skills.list.is_empty() && self.skills.list != before.skills.list,
            tenant_template: self.state.tenant.instructions != before.state.tenant.instructions,
            servers: servers(self) != servers(before),
        }
    }

    /// The warning that some plugins' text does not fit, if that is so.
    pub fn oversized(&self) -> Option<Warning> {
        let skipped: Vec<_> = self.skipped.iter().map(PluginId::as_str).collect();
        (!skipped.is_empty()).then(|| {
            let message = format!(
                "plugin instructions may total {PLUGINS_BUDGET} bytes, so those of {} are left \
                 out; shorten or disable a plugin",
                skipped.join(", ")
            );
            Warning::new(WarningCode::PluginSectionsOversized, message)
        })
    }

    pub fn skills_listing(&self, project: &Project) -> SkillsListing {
        if project.library.skills.is_empty() {
            return self.skills.clone();
        }
        let own = project.library.skills.iter().map(|skill| (None, skill));
        skills_listing(own.chain(skills(&self.state)), &self.interner)
    }

    /// The tools of an agent with this filter. A subagent has none that its `parent` lacks.
    pub fn tools(
        &self,
        filter: &ToolFilter,
        parent: Option<&ToolSet>,
        project: &Project,
    ) -> Encoded<ToolSet> {
        if filter.allows_all() && project.library.profiles.is_empty() && parent.is_none() {
            let shared =
                if project.has_folder() { &self.all_tools } else { &self.tools_without_folder };
            return shared.clone();
        }
        let is_allowed = |tool: &ToolInfo| {
            (project.has_folder() || !tool.uses_folder)
                && filter.allows(tool.name())
                && parent.is_none_or(|tools| tools.get(tool.name()).is_some())
        };
        let tools = self.tenant_tools.offer(is_allowed, self.profiles.listed(project));
        self.interner.tools(Encoded::new(tools))
    }

    /// The fingerprints of a prompt that has these skills and tools, with or without the plugins.
    pub fn fingerprints(
        &self,
        has_plugins: bool,
        skills: &Text,
        tools: &Encoded<ToolSet>,
    ) -> Encoded<Fingerprints> {
        let blocks = if has_plugins { &self.plugin_blocks[..] } else { &[] };
        let has_all_blocks = blocks.len() == self.plugin_blocks.len();
        if has_all_blocks
            && *skills == self.skills.list
            && tools.get(TASK) == self.all_tools.get(TASK)
        {
            return self.fingerprints.clone();
        }
        self.interner.fingerprints(Encoded::new(fingerprints(blocks, skills, tools)))
    }
}

fn fingerprints(blocks: &[(PluginId, String)], skills: &str, tools: &ToolSet) -> Fingerprints {
    let plugins = blocks.iter().map(|(id, block)| (Section::Plugin(id.clone()), block.trim_end()));
    let skills = (!skills.is_empty()).then_some((Section::Skills, skills));
    let task = tools.get(TASK).map(|task| (Section::TaskTool, task.description_json.as_str()));
    let sections = plugins.chain(skills).chain(task);
    Fingerprints(sections.map(|(section, text)| (section, Some(Fingerprint::of(text)))).collect())
}

fn skills_listing<'a>(
    skills: impl Iterator<Item = (Option<&'a PluginId>, &'a Skill)>,
    interner: &Interner,
) -> SkillsListing {
    let list = sections::skills_list(skills);
    SkillsListing {
        section: interner.text(sections::skills_section(&list)),
        list: interner.text(list),
    }
}

fn enabled(state: &CatalogState) -> impl Iterator<Item = &Plugin> {
    state.plugins.iter().filter(|plugin| plugin.enabled)
}

fn plugin_texts(state: &CatalogState) -> impl Iterator<Item = (&PluginId, &str)> {
    enabled(state).filter_map(|plugin| Some((&plugin.id, plugin.library.instructions.as_deref()?)))
}

/// The tenant's skills, then its plugins'.
fn skills(state: &CatalogState) -> impl Iterator<Item = (Option<&PluginId>, &Skill)> {
    let plugins = enabled(state).map(|plugin| (Some(&plugin.id), &plugin.library));
    let libraries = [(None, &state.tenant)].into_iter().chain(plugins);
    libraries.flat_map(|(id, library)| library.skills.iter().map(move |skill| (id, skill)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestSession, plugin, plugin_with_hook};

    #[test]
    fn the_hash_covers_only_what_can_reach_a_prompt() {
        let hash = |plugins: Vec<Plugin>| {
            let mut session = TestSession::new();
            session.set_plugins(plugins);
            session.snapshot.catalog.version.hash
        };
        let style = || plugin("style", "Be brief.");
        let cases = [
            (
                vec![Plugin {
                    source: "/elsewhere".into(),
                    version: Some("2".to_owned()),
                    ..style()
                }],
                true,
            ),
            (vec![style(), plugin_with_hook("shop")], true),
            (vec![style(), Plugin { enabled: false, ..plugin("off", "Text.") }], true),
            (vec![plugin("style", "Be thorough.")], false),
            (vec![Plugin { opening: Some("Greet.".into()), ..style() }], false),
        ];
        for (plugins, is_same) in cases {
            assert_eq!(hash(plugins.clone()) == hash(vec![style()]), is_same, "{plugins:?}");
        }
    }
}
