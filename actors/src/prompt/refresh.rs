//! Decides whether a binding is behind the catalog, and what a refresh changes.

use std::sync::Arc;

use onbook_protocol::{
    Binding, CatalogVersion, Encoded, ExemptReason, Fingerprints, PluginUpdates, ProfileUpdates,
    Result, Section, SegmentSource, SystemPrompt, Text, ToolSet,
};

use super::{
    catalog::Catalog,
    profiles::CompiledProfile,
    render::{RenderInputs, Rendered, render},
    template::Variable,
    toolbox::differ_only_in_profiles,
};

/// What a refresh must do. Each kind includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefreshKind {
    /// Follow the catalog in the way that the session has chosen.
    #[default]
    Follow,
    /// Bring the system prompt itself up to date, whatever the session has chosen.
    Rebind,
    /// Also drop a pinned profile, and render even if the catalog is the same.
    Reload,
}

/// What the session wants of one agent's binding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RefreshGoal {
    pub kind: RefreshKind,
    pub policy: PluginUpdates,
    /// The profile that the agent has been given in place of its binding's.
    pub new_profile: Option<Text>,
}

/// How one refresh follows the catalog, given the session's `choice`. `append` exists to keep the
/// prompt cache, so it has no purpose right after a compaction.
pub fn update_policy(
    choice: PluginUpdates,
    just_compacted: bool,
    kind: RefreshKind,
) -> PluginUpdates {
    let cache_is_gone = choice == PluginUpdates::Append && just_compacted;
    if cache_is_gone || kind > RefreshKind::Follow { PluginUpdates::Live } else { choice }
}

/// What an agent knows about its binding that is not stored. It is empty after a restore, so a
/// restored agent refreshes once before its first request.
#[derive(Clone, Default)]
pub struct BindingCache {
    /// The profile of the last render.
    pub profile: Option<Arc<CompiledProfile>>,
    /// The catalog of the last refresh, which stored nothing if the prompt came out the same.
    pub checked: Option<CatalogVersion>,
    /// What that refresh rendered, if the stored prompt is being kept under `append`.
    pub deferred: Option<Arc<Rendered>>,
    /// Why that refresh kept something older, if it did.
    pub kept: Option<ExemptReason>,
}

impl BindingCache {
    pub const EMPTY: Self = Self { profile: None, checked: None, deferred: None, kept: None };

    /// The cache of an agent that was just rendered from `profile`.
    pub fn new(profile: Arc<CompiledProfile>, catalog: &Catalog) -> Self {
        Self { profile: Some(profile), checked: Some(catalog.version), ..Self::EMPTY }
    }

    /// Whether a refresh is due. None is made from a catalog that failed to load, since the agent
    /// would lose its plugins.
    pub fn is_behind(&self, goal: &RefreshGoal, catalog: &Catalog) -> bool {
        let has_checked = self.checked.is_some_and(|it| it.hash == catalog.version.hash);
        let is_keeping_too_much = match goal.policy {
            PluginUpdates::Frozen => false,
            PluginUpdates::Append => self.is_frozen(),
            _ => self.keeps_prompt(),
        };
        let is_forced = goal.kind == RefreshKind::Reload || goal.new_profile.is_some();
        catalog.is_loaded && (is_forced || !has_checked || is_keeping_too_much)
    }

    /// The newest catalog that the agent has caught up with, by prompt or by reminder.
    pub fn version(&self, binding: &Binding, catalog: &Catalog) -> CatalogVersion {
        let known = self.checked.filter(|_| !self.is_frozen()).unwrap_or(binding.catalog);
        if catalog.is_loaded && known.hash == catalog.version.hash { catalog.version } else { known }
    }

    /// The newest catalog for which the stored binding itself is right.
    pub fn binding_version(&self, binding: &Binding, catalog: &Catalog) -> CatalogVersion {
        if self.keeps_prompt() { binding.catalog } else { self.version(binding, catalog) }
    }

    /// Whether the stored system prompt is older than the last refresh, under `append` or `frozen`.
    pub fn keeps_prompt(&self) -> bool {
        self.deferred.is_some() || self.is_frozen()
    }

    /// Why an agent that has been refreshed lacks the latest change to `catalog`, if it does.
    pub fn exemption(&self, policy: PluginUpdates, catalog: &Catalog) -> Option<ExemptReason> {
        let changed = catalog.changed;
        if policy == PluginUpdates::Frozen && changed.servers {
            return Some(ExemptReason::Frozen);
        }
        let omits_change = self.profile.as_ref().is_some_and(|profile| {
            let has_skills = || profile.uses(Variable::Skills) || profile.uses(Variable::SkillsSection);
            (changed.plugin_text && !profile.has_plugin_text())
                || (changed.skills && !has_skills())
                || (changed.tenant_template && !profile.uses(Variable::BasePrompt))
        });
        self.kept.or(omits_change.then_some(ExemptReason::Template))
    }

    /// The cache after a refresh, and the binding to store if it differs from `stored`.
    pub fn refresh(
        &self,
        stored: &Binding,
        goal: &RefreshGoal,
        inputs: &RenderInputs<'_>,
    ) -> Result<(Self, Option<Binding>)> {
        let (mut cache, binding) = match self.render(stored, goal, inputs) {
            Ok((cache, binding)) if binding.works_like(stored) => return Ok((cache, None)),
            _ if goal.policy == PluginUpdates::Frozen => return Ok(self.keep_frozen(stored, inputs)),
            rendered => rendered?,
        };
        if goal.policy != PluginUpdates::Append || !has_same_profile(stored, &binding) {
            return Ok((cache, Some(binding)));
        }
        // No reminder can make a tool callable, so tools change even at the cost of the cache.
        let same_tools = differ_only_in_profiles(&binding.tools, &stored.tools);
        let with_new_tools = (!same_tools).then(|| with_tools_of(stored, &binding));
        if !binding.works_like(with_new_tools.as_ref().unwrap_or(stored)) {
            let plugin_blocks = inputs.catalog.plugin_blocks.clone();
            cache.deferred = Some(Rendered { binding, plugin_blocks }.into());
        }
        Ok((cache, with_new_tools))
    }

    fn is_frozen(&self) -> bool {
        self.kept == Some(ExemptReason::Frozen)
    }

    /// The binding that the agent would have under `live`.
    fn render(
        &self,
        stored: &Binding,
        goal: &RefreshGoal,
        inputs: &RenderInputs<'_>,
    ) -> Result<(Self, Binding)> {
        let RenderInputs { catalog, project, .. } = *inputs;
        let (name, current) = match &goal.new_profile {
            Some(name) => (name, catalog.profiles.find(name, project)),
            None => (&stored.profile, catalog.profiles.current(stored, project)),
        };
        let is_pinned = catalog.runtime.settings.profile_updates == ProfileUpdates::Pinned
            && goal.kind != RefreshKind::Reload
            && goal.new_profile.is_none();
        let differs = |pin: &&Arc<_>| !current.as_ref().is_ok_and(|now| now.works_like(pin));
        let Some(pin) = self.profile.as_ref().filter(|_| is_pinned).filter(differs) else {
            let profile = current?;
            let binding = render(name, &profile, &profile.filter, inputs)?;
            return Ok((Self::new(profile, catalog), binding));
        };
        let filter = pin.filter.within(&catalog.tool_limit(stored, project));
        let cache = Self { kept: Some(ExemptReason::Pinned), ..Self::new(pin.clone(), catalog) };
        Ok((cache, render(name, pin, &filter, inputs)?))
    }

    /// A frozen binding still takes the host's instructions, and loses tools that were taken away.
    fn keep_frozen(&self, stored: &Binding, inputs: &RenderInputs<'_>) -> (Self, Option<Binding>) {
        let RenderInputs { catalog, project, parent_tools, .. } = *inputs;
        let limit = catalog.tool_limit(stored, project);
        let mut tools = ToolSet::clone(&stored.tools);
        tools.0.retain(|tool| {
            catalog.toolbox.get(&tool.name).is_some()
                && limit.allows(&tool.name)
                && parent_tools.is_none_or(|parent| parent.get(&tool.name).is_some())
        });
        let own_text = stored.prompt.0.iter().filter(|it| it.0 != SegmentSource::Instructions);
        let binding = Binding {
            prompt: SystemPrompt(catalog.instructions.iter().chain(own_text).cloned().collect()),
            tools: catalog.interner.tools(Encoded::new(tools)),
            ..stored.clone()
        };
        let cache = Self {
            profile: self.profile.clone(),
            checked: Some(catalog.version),
            deferred: None,
            kept: Some(ExemptReason::Frozen),
        };
        (cache, (!binding.works_like(stored)).then_some(binding))
    }
}

/// Whether two bindings differ only in what a reminder can describe, or in the host's tools.
fn has_same_profile(one: &Binding, other: &Binding) -> bool {
    let own_text = |binding: &Binding| {
        let is_own = |source| !matches!(source, SegmentSource::Plugins | SegmentSource::Skills);
        SystemPrompt(binding.prompt.0.iter().filter(|it| is_own(it.0)).cloned().collect())
    };
    (&one.profile, &one.filter, &one.model, &one.project_profile)
        == (&other.profile, &other.filter, &other.model, &other.project_profile)
        && own_text(one) == own_text(other)
}

/// The system prompt of `kept` with the tools of `newer`.
fn with_tools_of(kept: &Binding, newer: &Binding) -> Binding {
    let (Fingerprints(old), Fingerprints(new)) = (&*kept.sections, &*newer.sections);
    let prompt = old.iter().filter(|(section, _)| *section != Section::TaskTool);
    let task = new.iter().filter(|(section, _)| *section == Section::TaskTool);
    let mut sections: Vec<_> = prompt.chain(task).cloned().collect();
    sections.sort_by(|a, b| a.0.cmp(&b.0));
    Binding {
        tools: newer.tools.clone(),
        sections: Encoded::new(Fingerprints(sections)),
        ..kept.clone()
    }
}
