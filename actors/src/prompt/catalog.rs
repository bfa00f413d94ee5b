//! One generation of a tenant's plugins and files, with the host's tools and profiles. Whatever
//! depends only on these is rendered once, here, and shared by all sessions.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use onbook_protocol::{
    CatalogState, CatalogVersion, CommandHook, Diagnostic, Encoded, Error, ErrorCode, Fingerprint,
    Fingerprints, Generation, Hash, McpServer, Plugin, PluginId, Profile, Result, Section, Skill,
    TenantId, Text, ToolFilter, ToolSet, Warning, WarningCode,
};

use super::{
    contributions::Contributions,
    project::Project,
    sections::{self, PLUGINS_BUDGET},
    template::Template,
    toolbox::{TASK, Toolbox},
};
use crate::{
    config::{RuntimeConfig, TenantConfig},
    interner::Interner,
    ports::SkillLocation,
};

const BUILTIN_TEMPLATE: &str = include_str!("builtin.md");

pub struct Catalog {
    /// The hash covers only what can reach a prompt, and no path or time. So it is the same in
    /// another home, and after a change has been undone.
    pub version: CatalogVersion,
    pub state: CatalogState,
    /// `false` for the placeholder that is used while the stored catalog cannot be loaded.
    pub is_loaded: bool,
    pub runtime: Arc<RuntimeConfig>,
    pub interner: Arc<Interner>,
    pub plugin_sections: Text,
    pub plugin_blocks: Arc<[(PluginId, String)]>,
    /// The skills that every session starts with.
    pub opening: Option<Text>,
    pub contributions: Contributions,
    pub toolbox: Toolbox,
    /// The enabled plugins whose text does not fit.
    skipped: Vec<PluginId>,
    /// The skills, tools and fingerprints of an agent whose project and profile change none.
    skills: SkillsListing,
    all_tools: Encoded<ToolSet>,
    fingerprints: Encoded<Fingerprints>,
    profiles: BTreeMap<String, (Profile, OnceLock<Arc<CompiledProfile>>)>,
    /// What `${base_prompt}` can stand for: the built-in template, then those that replace it.
    base_templates: Vec<Arc<Template>>,
}

#[derive(Clone)]
pub struct SkillsListing {
    pub list: Text,
    /// The list under its heading.
    pub section: Text,
}

/// A profile with its templates parsed. Later changes to its files do not affect it.
pub struct CompiledProfile {
    pub profile: Profile,
    pub filter: ToolFilter,
    /// Its own template last. In each, `${base_prompt}` stands for the one before.
    pub templates: Vec<Arc<Template>>,
}

impl Catalog {
    pub fn new(
        tenant: &TenantId,
        generation: Generation,
        state: CatalogState,
        runtime: Arc<RuntimeConfig>,
        config: &TenantConfig,
        interner: Arc<Interner>,
    ) -> Self {
        let plugins = sections::plugin_sections(instructions(&state));
        let openings =
            enabled(&state).filter_map(|plugin| Some((&plugin.id, plugin.opening.as_deref()?)));
        let openings = sections::plugin_sections(openings);
        let opening = (!openings.text.is_empty()).then(|| interner.text(openings.text.trim()));
        let skipped = [plugins.skipped, openings.skipped].concat();

        let (bases, profiles) = rank_profiles(&state, &runtime, config);
        let allow_commands = config.allows_commands(tenant);
        let toolbox = Toolbox::new(&[&runtime.tools[..], &config.tools].concat(), allow_commands);
        let all_tools = interner.tools(Encoded::new(toolbox.offer(|_| true, profiles.values())));
        let skills = skills_listing(skills(&state), &interner);
        let fingerprints = Encoded::new(fingerprints(&plugins.blocks, &skills.list, &all_tools));

        let profile_list = Vec::from_iter(profiles.values());
        let opening_hash = opening.as_ref().map(Text::hash);
        let content =
            (&fingerprints, &skipped, opening_hash, &bases, profile_list, all_tools.text().hash());
        let content = serde_json::to_vec(&content).expect("text and lists always serialise");
        Self {
            version: CatalogVersion { generation, hash: Hash::of(&content) },
            is_loaded: true,
            plugin_sections: interner.text(plugins.text),
            plugin_blocks: plugins.blocks,
            opening,
            contributions: Contributions::new(&state, allow_commands),
            toolbox,
            skipped,
            skills,
            all_tools,
            fingerprints: interner.fingerprints(fingerprints),
            profiles: profiles
                .into_iter()
                .map(|(name, it)| (name, (it, OnceLock::new())))
                .collect(),
            base_templates: bases
                .iter()
                .map(|text| Template::parse(text, &interner).into())
                .collect(),
            state,
            runtime,
            interner,
        }
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Plugin> {
        enabled(&self.state)
    }

    /// The enabled plugins' instructions, in install order.
    pub fn instructions(&self) -> impl Iterator<Item = (&PluginId, &str)> {
        instructions(&self.state)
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

    /// Every skill with its location, by precedence. `in_project` is that of the project's skills.
    pub fn skills<'a>(
        &'a self,
        project: &'a Project,
        in_project: SkillLocation<'a>,
    ) -> impl Iterator<Item = (SkillLocation<'a>, &'a Skill)> {
        let tenant = (SkillLocation::Tenant(self.state.tenant.files), &self.state.tenant);
        let plugins = self.enabled().map(|plugin| (SkillLocation::Plugin(plugin), &plugin.library));
        let libraries = [(in_project, &project.library), tenant].into_iter().chain(plugins);
        libraries.flat_map(|(location, it)| it.skills.iter().map(move |skill| (location, skill)))
    }

    /// What is left out because these plugins are enabled together.
    pub fn conflicts(&self) -> Vec<Diagnostic> {
        let oversized =
            self.oversized().map(|it| Diagnostic::warning(it.code.as_str(), "", it.message));
        let shadowed = self.shadowed_servers().map(|(server, plugin, _)| {
            let name = Error::quote(&server.name);
            let message = format!(
                "MCP server {name} of plugin {plugin} is not used: an earlier plugin has one of that name"
            );
            Diagnostic::warning("duplicate-name", "", message)
        });
        oversized.into_iter().chain(shadowed).collect()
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
        skills_listing(project.library.skills.iter().chain(skills(&self.state)), &self.interner)
    }

    /// The tools of an agent with this filter. A subagent has none that its `parent` lacks.
    pub fn tools(
        &self,
        filter: &ToolFilter,
        parent: Option<&ToolSet>,
        project: &Project,
    ) -> Encoded<ToolSet> {
        let local = &project.library.profiles;
        if filter.allows_all() && local.is_empty() && parent.is_none() {
            return self.all_tools.clone();
        }
        let is_allowed = |name: &str| {
            filter.allows(name) && parent.is_none_or(|tools| tools.get(name).is_some())
        };
        let shared = self.profiles.values().map(|(profile, _)| profile);
        let shared = shared.filter(|profile| local.iter().all(|own| own.name != profile.name));
        self.interner
            .tools(Encoded::new(self.toolbox.offer(is_allowed, local.iter().chain(shared))))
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
        if has_all_blocks && *skills == self.skills.list && *tools == self.all_tools {
            return self.fingerprints.clone();
        }
        self.interner.fingerprints(Encoded::new(fingerprints(blocks, skills, tools)))
    }

    /// Looks a profile up: in the project, the tenant's files, the plugins, then the built-ins.
    pub fn profile(&self, name: &str, project: &Project) -> Result<Arc<CompiledProfile>> {
        let compile = |profile: &Profile| {
            let mut templates = self.base_templates.clone();
            templates.push(Template::parse(&profile.template, &self.interner).into());
            let filter = ToolFilter::new(profile.tools.clone(), profile.disallowed_tools.clone());
            Arc::new(CompiledProfile { profile: profile.clone(), filter, templates })
        };
        let local = &project.library.profiles;
        if let Some(profile) = local.iter().find(|profile| *profile.name == *name) {
            return Ok(compile(profile));
        }
        if let Some((profile, compiled)) = self.profiles.get(name) {
            return Ok(compiled.get_or_init(|| compile(profile)).clone());
        }
        let local = local.iter().map(|profile| profile.name.as_str());
        let known: Vec<_> = local.chain(self.profiles.keys().map(String::as_str)).collect();
        let mut message = format!("no profile {}: use {}", Error::quote(name), known.join(", "));
        let mut faults = project.library.diagnostics.iter().chain(&self.state.tenant.diagnostics);
        if let Some(fault) = faults.find(|fault| fault.file.ends_with(&format!("/{name}.md"))) {
            message += &format!(", or correct {fault}");
        }
        Err(Error::new(ErrorCode::ProfileNotFound, message))
    }
}

/// The base templates, and the profile that each name means.
fn rank_profiles(
    state: &CatalogState,
    runtime: &RuntimeConfig,
    config: &TenantConfig,
) -> (Vec<Text>, BTreeMap<String, Profile>) {
    let is_default = |profile: &&Profile| *profile.name == *Profile::DEFAULT;
    let host_default = runtime.profiles.iter().rfind(is_default);
    let tenant_default = config.profiles.iter().rfind(is_default);
    let mut bases = vec![Text::from(BUILTIN_TEMPLATE)];
    bases.extend(host_default.into_iter().chain(tenant_default).map(|it| it.template.clone()));
    bases.extend(state.tenant.instructions.clone());

    let default = tenant_default.or(host_default).cloned();
    let default = default.unwrap_or_else(|| Profile::new(Profile::DEFAULT, ""));
    let default = Profile { template: "${base_prompt}".into(), ..default };
    // A template of the tenant's outranks a plugin's profile named `default`.
    let is_tenants = state.tenant.instructions.is_some() || tenant_default.is_some();
    let by_precedence = (state.tenant.profiles.iter().chain(is_tenants.then_some(&default)))
        .chain(config.profiles.iter().rev())
        .chain(enabled(state).flat_map(|plugin| &plugin.library.profiles))
        .chain([&default])
        .chain(runtime.profiles.iter().rev());
    let mut profiles = BTreeMap::new();
    for profile in by_precedence {
        profiles.entry(profile.name.to_string()).or_insert_with(|| profile.clone());
    }
    (bases, profiles)
}

fn fingerprints(blocks: &[(PluginId, String)], skills: &str, tools: &ToolSet) -> Fingerprints {
    let plugins = blocks.iter().map(|(id, block)| (Section::Plugin(id.clone()), block.trim_end()));
    let skills = (!skills.is_empty()).then_some((Section::Skills, skills));
    let task = tools.get(TASK).map(|task| (Section::TaskTool, task.description_json.as_str()));
    let sections = plugins.chain(skills).chain(task);
    Fingerprints(sections.map(|(section, text)| (section, Some(Fingerprint::of(text)))).collect())
}

fn skills_listing<'a>(
    skills: impl Iterator<Item = &'a Skill>,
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

fn instructions(state: &CatalogState) -> impl Iterator<Item = (&PluginId, &str)> {
    enabled(state).filter_map(|plugin| Some((&plugin.id, plugin.library.instructions.as_deref()?)))
}

/// The tenant's skills, then its plugins'.
fn skills(state: &CatalogState) -> impl Iterator<Item = &Skill> {
    state.tenant.skills.iter().chain(enabled(state).flat_map(|plugin| &plugin.library.skills))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Library;

    use super::*;
    use crate::fixtures::{TestSession, id, plugin, plugin_with_hook};

    #[test]
    fn of_profiles_with_one_name_the_projects_counts_first_and_the_runtimes_last() {
        let sources = [
            "project",
            "tenant's files",
            "tenant's config",
            "first plugin",
            "second plugin",
            "runtime",
        ];
        for (first, expected) in sources.into_iter().enumerate() {
            let profiles = |rank: usize| {
                Vec::from_iter((rank >= first).then(|| Profile::new("clerk", sources[rank])))
            };
            let library = |rank| Library { profiles: profiles(rank), ..Library::default() };
            let plugins = [("a", 3), ("b", 4)]
                .map(|(name, rank)| Plugin { library: library(rank), ..plugin(name, "") });
            let state = CatalogState { plugins: plugins.into(), tenant: library(1) };
            let runtime = RuntimeConfig { profiles: profiles(5), ..RuntimeConfig::default() };
            let config = TenantConfig {
                profiles: profiles(2),
                ..TenantConfig::clone(&TestSession::new().snapshot.config)
            };
            let catalog =
                Catalog::new(&id("acme"), 1, state, runtime.into(), &config, Arc::default());
            let project = Project { library: library(0), ..Project::default() };
            assert_eq!(
                catalog.profile("clerk", &project).unwrap().profile.template.as_str(),
                expected
            );
        }
    }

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
