//! Decides which profile a name means, and which tools that profile may have.
//!
//! From the highest rank down: the tenant's files, the tenant's settings, the host, the project,
//! the plugins in install order, and the built-in `default`.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use onbook_protocol::{
    Binding, CatalogState, Diagnostic, Error, ErrorCode, PluginId, Profile, Result, Text,
    ToolFilter,
};

use super::{
    project::Project,
    template::{Template, TemplatePiece, Variable},
};
use crate::interner::Interner;

const BUILTIN_TEMPLATE: &str = include_str!("builtin.md");
const TEMPLATE_WITHOUT_FOLDER: &str = include_str!("builtin_without_folder.md");

#[derive(Clone, Debug, PartialEq)]
pub enum ProfileOwner {
    /// The tenant's files.
    Tenant,
    TenantSettings,
    Host,
    Project,
    Plugin(PluginId),
    Builtin,
}

impl ProfileOwner {
    /// Only such an owner's profiles can leave out plugin text, or have tools that `default` lacks.
    pub fn is_trusted(&self) -> bool {
        matches!(self, Self::Tenant | Self::TenantSettings | Self::Host)
    }
}

impl fmt::Display for ProfileOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => f.write_str("the tenant"),
            Self::TenantSettings => f.write_str("the tenant's settings"),
            Self::Host => f.write_str("the host"),
            Self::Project => f.write_str("the project"),
            Self::Plugin(id) => write!(f, "plugin {id}"),
            Self::Builtin => f.write_str("Onbook"),
        }
    }
}

/// The profiles of one catalog.
pub struct Profiles {
    /// Every definition, by falling rank.
    definitions: Vec<ProfileDefinition>,
    /// The definitions with each name, by falling rank. A plugin's is also under `PLUGIN:NAME`.
    by_name: BTreeMap<String, Vec<usize>>,
    /// What `${base_prompt}` can stand for: the built-in template, then those that replace it.
    base_templates: Vec<Arc<Template>>,
    /// What stands for the built-in template in a session that has no folder.
    pub template_without_folder: Template,
    /// The tools that the host's and the tenant's `default` profiles allow.
    pub ceiling: ToolFilter,
    /// What is wrong with the tenant's files, which may be why a profile is missing.
    tenant_diagnostics: Vec<Diagnostic>,
    interner: Arc<Interner>,
}

pub struct ProfileDefinition {
    pub owner: ProfileOwner,
    pub profile: Profile,
    compiled: OnceLock<Arc<CompiledProfile>>,
}

/// A profile with its templates parsed. Later changes to its files do not affect it.
pub struct CompiledProfile {
    pub owner: ProfileOwner,
    pub profile: Arc<Profile>,
    pub filter: ToolFilter,
    /// Its own template last. In each, `${base_prompt}` stands for the one before.
    pub templates: Vec<Arc<Template>>,
}

impl Profiles {
    /// Of two of the `host`'s or the `tenant`'s profiles with one name, the later is used.
    pub fn new(
        state: &CatalogState,
        host: &[Profile],
        tenant: &[Profile],
        interner: Arc<Interner>,
    ) -> Self {
        let is_default = |profile: &&Profile| *profile.name == *Profile::DEFAULT;
        let host_default = host.iter().rfind(is_default);
        let tenant_default = tenant.iter().rfind(is_default);
        let file_default = state.tenant.profiles.iter().find(is_default);

        let mut bases = vec![Text::from(BUILTIN_TEMPLATE)];
        bases.extend(host_default.into_iter().chain(tenant_default).map(|it| it.template.clone()));
        bases.extend(state.tenant.instructions.clone());

        let default_owner = if tenant_default.is_some() {
            ProfileOwner::TenantSettings
        } else if host_default.is_some() {
            ProfileOwner::Host
        } else if state.tenant.instructions.is_some() {
            ProfileOwner::Tenant
        } else {
            ProfileOwner::Builtin
        };
        let default = tenant_default.or(host_default).cloned();
        let default = default.unwrap_or_else(|| Profile::new(Profile::DEFAULT, ""));
        let default = Profile { template: "${base_prompt}".into(), ..default };

        let mut definitions = Vec::new();
        let mut add = |owner: &ProfileOwner, profile: &Profile| {
            let owner = owner.clone();
            let profile = profile.clone();
            definitions.push(ProfileDefinition { owner, profile, compiled: OnceLock::new() });
        };
        for profile in &state.tenant.profiles {
            add(&ProfileOwner::Tenant, profile);
        }
        for (owner, profiles) in
            [(ProfileOwner::TenantSettings, tenant), (ProfileOwner::Host, host)]
        {
            for profile in profiles.iter().rev().filter(|profile| !is_default(profile)) {
                add(&owner, profile);
            }
        }
        if default_owner.is_trusted() {
            add(&default_owner, &default);
        }
        for plugin in state.plugins.iter().filter(|plugin| plugin.enabled) {
            for profile in &plugin.library.profiles {
                let template = plugin.fill_settings(&profile.template);
                add(
                    &ProfileOwner::Plugin(plugin.id.clone()),
                    &Profile { template, ..profile.clone() },
                );
            }
        }
        if !default_owner.is_trusted() {
            add(&default_owner, &default);
        }

        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (index, definition) in definitions.iter().enumerate() {
            let name = definition.profile.name.to_string();
            for name in [Some(name), definition.qualified_name()].into_iter().flatten() {
                by_name.entry(name).or_default().push(index);
            }
        }
        let defaults = [host_default, tenant_default, file_default].into_iter().flatten();
        Self {
            definitions,
            by_name,
            base_templates: bases.iter().map(|it| Template::parse(it, &interner).into()).collect(),
            template_without_folder: Template::parse(
                &Text::from(TEMPLATE_WITHOUT_FOLDER),
                &interner,
            ),
            ceiling: defaults.fold(ToolFilter::default(), |all, it| it.filter().within(&all)),
            tenant_diagnostics: state.tenant.diagnostics.clone(),
            interner,
        }
    }

    /// Every definition outside the project, by falling rank.
    pub fn definitions(&self) -> &[ProfileDefinition] {
        &self.definitions
    }

    /// The definition that `name` means, unless a project's outranks it.
    pub fn winner(&self, name: &str) -> Option<&ProfileDefinition> {
        Some(&self.definitions[*self.by_name.get(name)?.first()?])
    }

    pub fn find(&self, name: &str, project: &Project) -> Result<Arc<CompiledProfile>> {
        if let Some(profile) = self.in_project(project).find(|profile| *profile.name == *name) {
            return Ok(self.compile(&ProfileOwner::Project, profile));
        }
        if let Some(ProfileDefinition { owner, profile, compiled }) = self.winner(name) {
            return Ok(compiled.get_or_init(|| self.compile(owner, profile)).clone());
        }
        let known: Vec<_> = self.listed(project).map(|(name, _)| name).collect();
        let mut message = format!("no profile {}: use {}", Error::quote(name), known.join(", "));
        let mut problems = project.library.diagnostics.iter().chain(&self.tenant_diagnostics);
        if let Some(problem) = problems.find(|it| it.file.ends_with(&format!("/{name}.md"))) {
            message += &format!(", or correct {problem}");
        }
        Err(Error::new(ErrorCode::ProfileNotFound, message))
    }

    /// What the profile of `binding` is now. If it is the project's and its file has become
    /// unreadable, it stays as it was.
    pub fn current(&self, binding: &Binding, project: &Project) -> Result<Arc<CompiledProfile>> {
        match &binding.project_profile {
            Some(last) if !self.is_reserved(&last.name) && project.library.could_not_read(last) => {
                Ok(self.compile(&ProfileOwner::Project, last))
            }
            _ => self.find(&binding.profile, project),
        }
    }

    /// Each profile that can be chosen, once. A plugin's is named `PLUGIN:NAME` if another has its name.
    pub fn listed<'a>(
        &'a self,
        project: &'a Project,
    ) -> impl Iterator<Item = (&'a str, &'a Profile)> {
        let local = self.in_project(project).map(|profile| (profile.name.as_str(), profile));
        let shared = self.by_name.iter().filter_map(move |(name, ranked)| {
            let ProfileDefinition { owner, profile, .. } = &self.definitions[ranked[0]];
            let is_in_project = self.in_project(project).any(|it| it.name == profile.name);
            let is_shared_name = is_in_project || self.by_name[profile.name.as_str()].len() > 1;
            let is_listed = match owner {
                ProfileOwner::Plugin(_) if **name != *profile.name => is_shared_name,
                ProfileOwner::Plugin(_) if name != Profile::DEFAULT => !is_shared_name,
                _ => !is_in_project,
            };
            is_listed.then_some((name.as_str(), profile))
        });
        local.chain(shared)
    }

    /// A hash of all that can affect a binding is made from this.
    pub fn content(&self) -> impl serde::Serialize {
        let definitions = self.definitions.iter().map(|it| (it.owner.to_string(), &it.profile));
        (definitions.collect::<Vec<_>>(), &self.base_templates, &self.ceiling)
    }

    /// Whether the host or the tenant defines this name.
    pub fn is_reserved(&self, name: &str) -> bool {
        self.winner(name).is_some_and(|definition| definition.owner.is_trusted())
    }

    fn in_project<'a>(&'a self, project: &'a Project) -> impl Iterator<Item = &'a Profile> {
        project.library.profiles.iter().filter(|profile| !self.is_reserved(&profile.name))
    }

    fn compile(&self, owner: &ProfileOwner, profile: &Profile) -> Arc<CompiledProfile> {
        let mut filter = profile.filter();
        if !owner.is_trusted() {
            filter = filter.within(&self.ceiling);
        }
        let mut templates = self.base_templates.clone();
        templates.push(Template::parse(&profile.template, &self.interner).into());
        let profile = Arc::new(profile.clone());
        let mut compiled = CompiledProfile { owner: owner.clone(), profile, filter, templates };
        if !compiled.uses(Variable::PluginSections)
            && let Some(own) = compiled.templates.last_mut()
        {
            Arc::make_mut(own).0.push(TemplatePiece::Variable(Variable::PluginSections));
        }
        Arc::new(compiled)
    }
}

impl ProfileDefinition {
    pub fn qualified_name(&self) -> Option<String> {
        let ProfileOwner::Plugin(id) = &self.owner else { return None };
        Some(format!("{id}:{}", self.profile.name))
    }
}

impl CompiledProfile {
    pub fn has_plugin_text(&self) -> bool {
        self.profile.plugins || !self.owner.is_trusted()
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.used_templates().iter().any(|template| template.has(variable))
    }

    /// Whether an agent would work the same with either.
    pub fn works_like(&self, other: &Self) -> bool {
        (self.used_templates(), &self.filter, &self.profile.model, self.has_plugin_text())
            == (
                other.used_templates(),
                &other.filter,
                &other.profile.model,
                other.has_plugin_text(),
            )
            && self.profile.settings == other.profile.settings
    }

    fn used_templates(&self) -> &[Arc<Template>] {
        let first = self.templates.iter().rposition(|it| !it.has(Variable::BasePrompt));
        &self.templates[first.unwrap_or(0)..]
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Diagnostic, Library, Plugin};

    use super::*;
    use crate::fixtures::{TestSession, error_code, plugin, with_profiles};

    const RANKS: [&str; 6] = ["files", "settings", "host", "project", "a", "b"];

    /// The profiles of a tenant with the plugins `a` and `b`, each given with one of [`RANKS`].
    fn define(given: &[(&str, Profile)]) -> (Profiles, Project) {
        let of = |owner| {
            with_profiles(given.iter().filter(|it| it.0 == owner).map(|(_, it)| it.clone()))
        };
        let plugins = ["a", "b"].map(|name| Plugin { library: of(name), ..plugin(name, "") });
        let state = CatalogState {
            plugins: plugins.into(),
            tenant: of("files"),
            ..CatalogState::default()
        };
        let profiles =
            Profiles::new(&state, &of("host").profiles, &of("settings").profiles, Arc::default());
        (profiles, Project { library: of("project"), ..Project::default() })
    }

    /// Each owner defines `name`, and describes it with the owner's own name.
    fn namesakes(name: &str, owners: &[&str]) -> (Profiles, Project) {
        let profile = |owner: &str| Profile::new(name, "").description(owner);
        define(&Vec::from_iter(owners.iter().map(|&owner| (owner, profile(owner)))))
    }

    #[test]
    fn a_name_means_the_definition_of_the_highest_rank() {
        for name in ["clerk", "default"] {
            for (index, expected) in RANKS.into_iter().enumerate() {
                let (profiles, project) = namesakes(name, &RANKS[index..]);
                assert_eq!(profiles.find(name, &project).unwrap().profile.description, expected);
            }
        }
    }

    #[test]
    fn a_plugins_profile_can_always_be_reached_and_is_listed_once() {
        let cases: [(_, &[&str], _); 6] = [
            ("clerk", &["a"], "clerk default"),
            ("clerk", &["a", "b"], "a:clerk b:clerk default"),
            ("clerk", &["project", "a"], "a:clerk clerk default"),
            ("clerk", &["host", "project", "a"], "a:clerk clerk default"),
            ("default", &["a"], "a:default default"),
            ("default", &["project", "a"], "a:default default"),
        ];
        for (name, owners, expected) in cases {
            let (profiles, project) = namesakes(name, owners);
            let mut listed = Vec::from_iter(profiles.listed(&project).map(|(name, _)| name));
            listed.sort();
            assert_eq!(listed.join(" "), expected, "{owners:?}");
            let qualified = profiles.find(&format!("a:{name}"), &project).unwrap();
            assert_eq!(qualified.profile.description, "a");
        }
    }

    #[test]
    fn a_disabled_plugin_has_no_profiles() {
        let library = with_profiles([Profile::new("clerk", "")]);
        let plugins = vec![Plugin { library, enabled: false, ..plugin("a", "") }];
        let state = CatalogState { plugins, ..CatalogState::default() };
        let profiles = Profiles::new(&state, &[], &[], Arc::default());
        for name in ["clerk", "a:clerk"] {
            let found = profiles.find(name, &Project::default());
            assert_eq!(error_code(found), Some(ErrorCode::ProfileNotFound));
        }
    }

    #[test]
    fn projects_and_plugins_have_no_tool_that_any_default_of_the_host_or_tenant_withholds() {
        let withholding = |tool| Profile::new("default", "").disallowed_tools([tool]);
        for (owner, is_capped) in RANKS.into_iter().zip([false, false, false, true, true, true]) {
            let (profiles, project) = define(&[
                ("files", withholding("edit")),
                ("settings", withholding("write")),
                ("host", withholding("shell")),
                (owner, Profile::new("clerk", "").tools(["read", "edit", "write", "shell"])),
            ]);
            let filter = &profiles.find("clerk", &project).unwrap().filter;
            let allowed = ["read", "edit", "write", "shell"].map(|tool| filter.allows(tool));
            assert_eq!(allowed, [true, !is_capped, !is_capped, !is_capped], "{owner}");
        }
    }

    #[test]
    fn only_the_host_and_the_tenant_can_leave_out_plugin_text() {
        for (owner, expected) in RANKS.into_iter().zip([false, false, false, true, true, true]) {
            let (profiles, project) = define(&[(owner, Profile::new("clerk", "").plugins(false))]);
            let profile = profiles.find("clerk", &project).unwrap();
            assert_eq!(profile.has_plugin_text(), expected, "{owner}");
        }
    }

    #[test]
    fn a_projects_profile_outlasts_an_unreadable_file_but_not_a_deleted_one() {
        let clerk = Profile { file: Some("agents/a.md".into()), ..Profile::new("clerk", "Old.") };
        let mut session = TestSession::new();
        session.set_project(with_profiles([clerk]));
        let binding = session.render("clerk").unwrap();
        let host = [("host", Profile::new("clerk", "Host's."))];
        // The file or folder that was skipped, and the profiles outside the project.
        let cases = [
            ("agents/a.md", &[][..], Some("Old.")),
            ("agents", &[], Some("Old.")),
            ("", &[], Some("Old.")),
            ("agents/b.md", &[], None),
            ("agents/a.md", &host, Some("Host's.")),
        ];
        for (skipped, others, expected) in cases {
            let diagnostics = vec![Diagnostic::warning("file-unreadable", skipped, "")];
            let library = Library { diagnostics, ..Library::default() };
            let (profiles, _) = define(others);
            let current = profiles.current(&binding, &Project { library, ..Project::default() });
            let template = current.as_ref().ok().map(|it| it.profile.template.as_str());
            assert_eq!(template, expected, "{skipped}");
        }
    }
}
