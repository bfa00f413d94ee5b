//! What prompts are made from. Whatever depends only on a catalog is rendered once, here.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use onbook_protocol::{
    CatalogState, CatalogVersion, CommandHook, CommandSummary, Diagnostic, Error, ErrorCode,
    Generation, Hash, Library, McpServer, Plugin, PluginId, Profile, Result, Skill, Text,
    ToolFilter, ToolSet, Warning, WarningCode,
};

use super::{
    contributions::Contributions,
    holds::Hold,
    sections::{self, Fingerprints, PLUGINS_BUDGET},
    template::Template,
    toolbox::Toolbox,
};
use crate::{
    host::{RuntimeDeps, TenantConfig},
    log::TenantStore,
    ports::SkillLocation,
};

const BUILTIN_TEMPLATE: &str = include_str!("builtin.md");

/// An immutable snapshot of all that a tenant's plugins, its files and the host contribute.
pub struct Catalog {
    /// The hash covers only what can reach a prompt, and no path or time. So it is the same in
    /// another home, and after a change has been undone.
    pub stamp: CatalogVersion,
    pub state: CatalogState,
    /// `false` for the stand-in used while the stored state cannot be loaded.
    pub loaded: bool,
    pub plugin_sections: Text,
    /// Enabled plugins whose text does not fit.
    skipped: Vec<PluginId>,
    listing: Listing,
    pub opening: Option<Text>,
    contributions: Contributions,
    pub holds: Vec<Arc<Hold>>,
    pub toolbox: Toolbox,
    /// What a profile without lists is offered.
    pub all_tools: ToolSet,
    profiles: BTreeMap<String, (Profile, OnceLock<Arc<Pinned>>)>,
    /// What `${base_prompt}` can stand for: the built-in template, then those that replace it.
    bases: Vec<Arc<Template>>,
}

/// The skills that an agent is told about.
#[derive(Clone)]
pub struct Listing {
    pub list: Text,
    pub section: Text,
    /// The fingerprints of this listing, the catalog's plugin blocks and its whole set of tools.
    pub fingerprints: Text,
}

/// A profile as an agent holds on to it, unaffected by later changes to its files.
pub struct Pinned {
    pub profile: Profile,
    pub filter: ToolFilter,
    /// Its own template last. In each, `${base_prompt}` stands for the one before.
    pub templates: Vec<Arc<Template>>,
}

/// What a session's working directory contributes.
#[derive(Default)]
pub struct Project {
    pub library: Library,
}

impl Catalog {
    pub fn new(
        generation: Generation,
        state: CatalogState,
        host: &RuntimeDeps,
        config: &TenantConfig,
        archive: &TenantStore,
    ) -> Self {
        let allow_commands = config.allows_commands(&archive.tenant);
        let texts = enabled(&state)
            .filter_map(|plugin| Some((&plugin.id, plugin.library.instructions.as_deref()?)));
        let sections = sections::plugin_sections(texts);
        let openings =
            enabled(&state).filter_map(|plugin| Some((&plugin.id, plugin.opening.as_deref()?)));
        let openings = sections::plugin_sections(openings);
        let opening = (!openings.text.is_empty()).then(|| archive.share(openings.text.trim()));
        let skipped = [sections.skipped, openings.skipped].concat();

        // The default profile: the built-in one, under the runtime's, the tenant's and `SYSTEM.md`.
        let is_default = |profile: &&Profile| *profile.name == *Profile::DEFAULT;
        let [host_default, own_default] =
            [&host.profiles, &config.profiles].map(|all| all.iter().rfind(is_default));
        let bases: Vec<Text> = [Some(BUILTIN_TEMPLATE.into())]
            .into_iter()
            .chain([host_default, own_default].map(|it| it.map(|it| it.template.clone())))
            .chain([state.tenant.instructions.clone()])
            .flatten()
            .collect();
        let builtin = Profile {
            template: "${base_prompt}".into(),
            ..own_default
                .or(host_default)
                .cloned()
                .unwrap_or_else(|| Profile::new(Profile::DEFAULT, ""))
        };
        // A template of the tenant's outranks a plugin's profile named `default`.
        let is_own = state.tenant.instructions.is_some() || own_default.is_some();

        let by_precedence = (state.tenant.profiles.iter().chain(is_own.then_some(&builtin)))
            .chain(config.profiles.iter().rev())
            .chain(enabled(&state).flat_map(|plugin| &plugin.library.profiles))
            .chain([&builtin])
            .chain(host.profiles.iter().rev());
        let mut profiles = BTreeMap::new();
        for profile in by_precedence {
            let name = profile.name.to_string();
            profiles.entry(name).or_insert_with(|| (profile.clone(), OnceLock::new()));
        }

        let all_profiles: Vec<_> = profiles.values().map(|(profile, _)| profile).collect();
        let toolbox = Toolbox::new(&[&host.tools[..], &config.tools].concat(), allow_commands);
        let all_tools =
            ToolSet(archive.share(toolbox.describe(|_| true, all_profiles.iter().copied())));
        let listing = Listing::new(skills(&state), &sections.text, &all_tools, archive);
        let content = (
            &listing.fingerprints,
            &skipped,
            opening.as_ref().map(Text::hash),
            &bases,
            all_profiles,
            all_tools.0.hash(),
        );
        let content = serde_json::to_vec(&content).expect("text and lists always serialise");
        Self {
            stamp: CatalogVersion { generation, hash: Hash::of(&content) },
            loaded: true,
            plugin_sections: archive.share(sections.text),
            skipped,
            opening,
            contributions: Contributions::new(&state, allow_commands),
            holds: Vec::new(),
            listing,
            toolbox,
            all_tools,
            profiles,
            bases: bases.iter().map(|source| parse(source, archive)).collect(),
            state,
        }
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Plugin> {
        enabled(&self.state)
    }

    pub fn hooks(&self) -> impl Iterator<Item = (&Plugin, &CommandHook)> {
        let plugins = &self.state.plugins;
        self.contributions.hooks.iter().map(|&(at, hook)| (&plugins[at], &plugins[at].hooks[hook]))
    }

    pub fn servers(&self) -> impl Iterator<Item = (&Plugin, &McpServer)> {
        let plugins = &self.state.plugins;
        self.contributions
            .servers
            .iter()
            .map(|&(at, server)| (&plugins[at], &plugins[at].servers[server]))
    }

    pub fn runs_code(&self) -> bool {
        self.hooks().next().is_some() || self.servers().next().is_some()
    }

    pub fn commands(&self) -> &Arc<[CommandSummary]> {
        &self.contributions.commands
    }

    /// Lets sessions see by a pointer that the commands have not changed.
    pub fn share_commands_with(&mut self, earlier: &Self) {
        if self.commands() == earlier.commands() {
            self.contributions.commands = earlier.commands().clone();
        }
    }

    /// Every skill with where it is, by precedence.
    pub fn shelved<'a>(
        &'a self,
        project: &'a Project,
        local: SkillLocation<'a>,
    ) -> impl Iterator<Item = (SkillLocation<'a>, &'a Skill)> {
        let plugins = self.enabled().map(|plugin| (SkillLocation::Plugin(plugin), &plugin.library));
        let shelves = [
            (local, &project.library),
            (SkillLocation::Tenant(self.state.tenant.files), &self.state.tenant),
        ]
        .into_iter();
        shelves
            .chain(plugins)
            .flat_map(|(shelf, it)| it.skills.iter().map(move |skill| (shelf, skill)))
    }

    /// What plugins lose by being enabled together.
    pub fn crowding(&self) -> Vec<Diagnostic> {
        let oversized =
            self.oversized().map(|it| Diagnostic::warning(it.code.as_str(), "", it.message));
        oversized.into_iter().chain(self.contributions.shadowed(&self.state.plugins)).collect()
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

    pub fn listing(&self, project: &Project, archive: &TenantStore) -> Listing {
        if project.library.skills.is_empty() {
            return self.listing.clone();
        }
        let skills = project.library.skills.iter().chain(skills(&self.state));
        Listing::new(skills, &self.plugin_sections, &self.all_tools, archive)
    }

    /// The tools of an agent with this profile. A subagent has none that its parent lacks.
    pub fn tools(
        &self,
        filter: &ToolFilter,
        parent: Option<&ToolSet>,
        project: &Project,
        archive: &TenantStore,
    ) -> ToolSet {
        let local = &project.library.profiles;
        if filter.passes_all() && local.is_empty() && parent.is_none() {
            return self.all_tools.clone();
        }
        let passes = |name: &str| {
            filter.passes(name) && parent.is_none_or(|tools| tools.get(name).is_some())
        };
        let shared = self.profiles.values().map(|(profile, _)| profile);
        let shared = shared.filter(|profile| local.iter().all(|own| own.name != profile.name));
        ToolSet(archive.share(self.toolbox.describe(passes, local.iter().chain(shared))))
    }

    /// Looks a profile up: in the project, the tenant's files, the plugins, then the built-ins.
    pub fn pin(&self, name: &str, project: &Project, archive: &TenantStore) -> Result<Arc<Pinned>> {
        let compile = |profile: &Profile| {
            let templates = self.bases.iter().cloned().chain([parse(&profile.template, archive)]);
            let filter = ToolFilter::new(profile.tools.clone(), profile.disallowed_tools.clone());
            Arc::new(Pinned { profile: profile.clone(), filter, templates: templates.collect() })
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

impl Listing {
    fn new<'a>(
        skills: impl Iterator<Item = &'a Skill>,
        plugins: &str,
        tools: &ToolSet,
        archive: &TenantStore,
    ) -> Self {
        let list = sections::skills_list(skills.filter(|skill| !skill.user_only));
        Self {
            section: archive.share(sections::skills_section(&list)),
            fingerprints: archive.share(Fingerprints::describe(plugins, &list, tools)),
            list: archive.share(list),
        }
    }
}

impl Project {
    pub fn new(
        mut library: Library,
        agents_md: &[(PathBuf, String)],
        archive: &TenantStore,
    ) -> Self {
        library.instructions =
            (!agents_md.is_empty()).then(|| archive.share(sections::agents_md(agents_md)));
        Self { library }
    }
}

fn enabled(state: &CatalogState) -> impl Iterator<Item = &Plugin> {
    state.plugins.iter().filter(|plugin| plugin.enabled)
}

/// The tenant's skills, then its plugins'.
fn skills(state: &CatalogState) -> impl Iterator<Item = &Skill> {
    state.tenant.skills.iter().chain(enabled(state).flat_map(|plugin| &plugin.library.skills))
}

fn parse(source: &str, archive: &TenantStore) -> Arc<Template> {
    Arc::new(Template::parse(source, |literal| archive.share(literal)))
}
