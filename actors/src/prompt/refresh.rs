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
    tenant_tools::differ_only_in_profiles,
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
    /// Whether a rollback is to be followed, which overrules the session's choice to keep its prompt. The
    /// binding is then stored even if it works the same, since it records that the rollback has been followed.
    pub is_rollback: bool,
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
    /// Whether a reload has failed since, so that the binding may be older than the project.
    pub has_failed_reload: bool,
}

impl BindingCache {
    pub const EMPTY: Self =
        Self { profile: None, checked: None, deferred: None, kept: None, has_failed_reload: false };

    /// The cache of an agent that was just rendered from `profile`.
    pub fn new(profile: Arc<CompiledProfile>, catalog: &Catalog) -> Self {
        Self { profile: Some(profile), checked: Some(catalog.version), ..Self::EMPTY }
    }

    /// The profile must be looked up again before the next request, even if it was pinned.
    pub fn note_failed_reload(&mut self) {
        self.profile = None;
        self.has_failed_reload = true;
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
        let is_forced = goal.kind == RefreshKind::Reload
            || goal.new_profile.is_some()
            || goal.is_rollback
            || self.has_failed_reload;
        catalog.is_loaded && (is_forced || !has_checked || is_keeping_too_much)
    }

    /// The newest catalog that the agent has caught up with, by prompt or by reminder.
    pub fn version(&self, binding: &Binding, catalog: &Catalog) -> CatalogVersion {
        let known = self.checked.filter(|_| !self.is_frozen()).unwrap_or(binding.catalog);
        if catalog.is_loaded && known.hash == catalog.version.hash {
            catalog.version
        } else {
            known
        }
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
        let is_forced =
            catalog.state.past.rollbacks.last_forced.generation == catalog.id.generation;
        if policy == PluginUpdates::Frozen && changed.servers && !is_forced {
            return Some(ExemptReason::Frozen);
        }
        let omits_change = self.profile.as_ref().is_some_and(|profile| {
            let has_skills =
                || profile.uses(Variable::Skills) || profile.uses(Variable::SkillsSection);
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
            Ok((cache, binding)) if binding.works_like(stored) => {
                return Ok((cache, goal.is_rollback.then_some(binding)));
            }
            rendered if goal.policy == PluginUpdates::Frozen => {
                return Ok(match (self.keep_frozen(stored, inputs), rendered) {
                    // It takes all that has changed, so it keeps nothing older.
                    ((_, Some(kept)), Ok((cache, newest))) if kept.works_like(&newest) => {
                        (cache, Some(newest))
                    }
                    (frozen, _) => frozen,
                });
            }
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
            catalog.tenant_tools.get(&tool.name).is_some()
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
            kept: Some(ExemptReason::Frozen),
            ..Self::EMPTY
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
        && one.settings == other.settings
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

#[cfg(test)]
mod tests {
    use onbook_protocol::{
        CatalogState, Effect, ErrorCode, Library, McpServer, Plugin,
        PluginUpdates::{Append, Frozen, Live},
        Profile,
    };

    use super::*;
    use crate::{
        config::Settings,
        fixtures::{
            MAIN, TestSession, catalog_id, error_code, fake_tool, plugin, skill, with_profiles,
        },
    };

    fn is_behind(session: &TestSession, policy: PluginUpdates) -> bool {
        let goal = RefreshGoal { policy, ..RefreshGoal::default() };
        session.cache.binding(MAIN).is_behind(&goal, &session.snapshot.catalog)
    }

    fn tools(session: &TestSession) -> Vec<&str> {
        let ToolSet(tools) = &*session.state.main.binding.tools;
        tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    fn exemption(session: &TestSession) -> Option<ExemptReason> {
        let policy = session.state.info.plugin_updates;
        session.cache.binding(MAIN).exemption(policy, &session.snapshot.catalog)
    }

    /// A session whose profile is the tenant's `clerk`, which has `read` and `shell`.
    fn clerk_session(profile_updates: ProfileUpdates, policy: PluginUpdates) -> TestSession {
        let mut session =
            TestSession::with_settings(Settings { profile_updates, ..Settings::default() });
        define_clerk(&mut session, "Old.", ["read", "shell"]);
        session.set_profile("clerk");
        session.set_plugin_updates(policy);
        session
    }

    fn define_clerk(session: &mut TestSession, template: &str, tools: [&str; 2]) {
        session.set_tenant_files(with_profiles([Profile::new("clerk", template).tools(tools)]));
    }

    fn prompt(session: &TestSession) -> String {
        session.state.main.binding.prompt.to_string()
    }

    #[test]
    fn a_session_follows_its_choice_except_after_a_compaction_or_on_demand() {
        let cases = [
            (Append, false, RefreshKind::Follow, Append),
            (Append, true, RefreshKind::Follow, Live),
            (Frozen, true, RefreshKind::Follow, Frozen),
            (Append, false, RefreshKind::Rebind, Live),
            (Frozen, false, RefreshKind::Reload, Live),
        ];
        for (choice, just_compacted, kind, expected) in cases {
            assert_eq!(update_policy(choice, just_compacted, kind), expected, "{choice} {kind:?}");
        }
    }

    #[test]
    fn a_binding_is_behind_only_a_loaded_catalog_that_differs_even_if_it_is_older() {
        let cases = [
            (Some(2), "Text.", true),
            (Some(1), "Text.", true),
            (Some(2), "", false),
            (Some(0), "Text.", true),
            (None, "Text.", false),
        ];
        for (generation, text, expected) in cases {
            let mut session = TestSession::new();
            let state = CatalogState { plugins: vec![plugin("style", text)], ..Default::default() };
            session.snapshot =
                session.snapshot.with_catalog(generation.map(catalog_id), state).into();
            let behind = [Live, Append, Frozen].map(|policy| is_behind(&session, policy));
            assert_eq!(behind, [expected; 3], "{generation:?} {text:?}");
        }
    }

    #[test]
    fn a_refresh_that_yields_the_same_prompt_stores_nothing_and_still_catches_up() {
        let mut session = TestSession::new();
        define_clerk(&mut session, "Old.", ["read", "shell"]);
        session.refresh();
        let records = session.state.last_seq;
        define_clerk(&mut session, "No agent in memory reads this.", ["read", "shell"]);
        assert!(is_behind(&session, Live));
        session.refresh();
        assert_eq!(session.state.last_seq, records);
        assert!(!is_behind(&session, Live));
        let version = session
            .cache
            .binding(MAIN)
            .binding_version(&session.state.main.binding, &session.snapshot.catalog);
        assert_eq!(version.generation, 3);
    }

    #[test]
    fn a_restored_agent_or_a_reload_renders_again_and_stores_nothing_if_nothing_differs() {
        for policy in [Live, Append, Frozen] {
            let mut session = clerk_session(ProfileUpdates::Follow, policy);
            let records = session.state.last_seq;
            let reload = RefreshGoal { kind: RefreshKind::Reload, ..RefreshGoal::default() };
            assert!(session.cache.binding(MAIN).is_behind(&reload, &session.snapshot.catalog));
            session.restart(|_| {});
            assert!(is_behind(&session, policy));
            session.refresh();
            assert!(!is_behind(&session, policy));
            assert_eq!((session.state.last_seq, exemption(&session)), (records, None), "{policy}");
        }
    }

    #[test]
    fn an_edited_profile_is_followed_unless_pinned_or_frozen_and_a_lost_tool_always_goes() {
        use ProfileUpdates::{Follow, Pinned};
        let cases = [
            (Follow, Live, "New.", "read write", None),
            (Follow, Append, "New.", "read write", None),
            (Follow, Frozen, "Old.", "read", Some(ExemptReason::Frozen)),
            (Pinned, Live, "Old.", "read", Some(ExemptReason::Pinned)),
            (Pinned, Append, "Old.", "read", Some(ExemptReason::Pinned)),
            (Pinned, Frozen, "Old.", "read", Some(ExemptReason::Frozen)),
        ];
        for (profile_updates, policy, text, names, exempt) in cases {
            let case = format!("{profile_updates} {policy}");
            let mut session = clerk_session(profile_updates, policy);
            define_clerk(&mut session, "New.", ["read", "write"]);
            session.refresh();
            assert_eq!(prompt(&session), text, "{case}");
            assert_eq!(tools(&session).join(" "), names, "{case}");
            assert_eq!(exemption(&session), exempt, "{case}");
            assert!(!is_behind(&session, policy), "{case}");

            session.try_refresh(RefreshKind::Reload).unwrap();
            assert_eq!(prompt(&session), "New.", "{case}");
            assert_eq!((tools(&session), exemption(&session)), (vec!["read", "write"], None));
        }
    }

    #[test]
    fn a_pinned_agent_gets_plugin_text_and_looks_its_profile_up_after_a_restore() {
        let mut session = clerk_session(ProfileUpdates::Pinned, Live);
        session.set_plugins([plugin("style", "Be brief.")]);
        define_clerk(&mut session, "New.", ["read", "shell"]);
        session.refresh();
        assert!(prompt(&session).starts_with("Old.") && prompt(&session).contains("Be brief."));
        session.restart(|_| {});
        session.refresh();
        assert!(prompt(&session).starts_with("New."));
    }

    #[test]
    fn a_profile_that_has_gone_fails_a_refresh_unless_it_is_kept_and_another_can_be_given() {
        let gone = Some(ErrorCode::ProfileNotFound);
        let cases = [
            (ProfileUpdates::Follow, Live, gone),
            (ProfileUpdates::Follow, Append, gone),
            (ProfileUpdates::Follow, Frozen, None),
            (ProfileUpdates::Pinned, Live, None),
        ];
        for (profile_updates, policy, expected) in cases {
            let mut session = clerk_session(profile_updates, policy);
            session.set_tenant_files(Library::default());
            assert_eq!(error_code(session.try_refresh(RefreshKind::Follow)), expected, "{policy}");
            assert_eq!(prompt(&session), "Old.");
            session.set_profile("default");
            assert!(prompt(&session).starts_with("You are an agent"), "{policy}");
        }
    }

    #[test]
    fn the_hosts_instructions_are_added_replaced_and_removed_under_every_policy() {
        for policy in [Live, Append, Frozen] {
            let mut session = clerk_session(ProfileUpdates::Pinned, policy);
            for (instructions, expected) in
                [("One.", "One.\n\nOld."), ("Two.", "Two.\n\nOld."), ("", "Old.")]
            {
                session.change_rules(|rules| rules.instructions = instructions.to_owned());
                session.refresh();
                assert_eq!(prompt(&session), expected, "{policy}");
                assert_eq!(exemption(&session), None, "{policy}");
            }
        }
    }

    #[test]
    fn append_rebinds_for_a_template_or_agents_md_and_defers_a_skill() {
        let text = || Library { instructions: Some("Edited.".into()), ..Library::default() };
        let skills = Library { skills: vec![skill("tidy", "Edited.")], ..Library::default() };
        let cases = [
            (text(), Library::default(), true),
            (Library::default(), text(), true),
            (skills, Library::default(), false),
        ];
        for (index, (tenant, project, rebinds)) in cases.into_iter().enumerate() {
            let mut session = TestSession::new();
            session.set_plugin_updates(Append);
            session.set_tenant_files(tenant);
            session.set_project(project);
            session.refresh();
            assert_eq!(prompt(&session).contains("Edited."), rebinds, "case {index}");
            assert_eq!(session.cache.binding(MAIN).deferred.is_none(), rebinds, "case {index}");
            assert_eq!(exemption(&session), None);
        }
    }

    #[test]
    fn a_frozen_agent_is_exempt_from_text_and_servers_and_catches_up_when_it_is_unfrozen() {
        let servers = vec![McpServer::http("till", "https://shop.invalid")];
        for (added, lacks_text) in
            [(plugin("a", "Be brief."), true), (Plugin { servers, ..plugin("a", "") }, false)]
        {
            let mut session = TestSession::new();
            session.set_plugin_updates(Frozen);
            session.set_plugins([added]);
            session.refresh();
            assert_eq!(exemption(&session), Some(ExemptReason::Frozen));
            assert!(!prompt(&session).contains("Be brief."));
            let behind = [Live, Append, Frozen].map(|policy| is_behind(&session, policy));
            assert_eq!(behind, [lacks_text, lacks_text, false]);
        }
    }

    #[test]
    fn an_agent_is_exempt_if_its_template_leaves_out_what_changed() {
        let plugin_text = |state: &mut CatalogState| state.plugins.push(plugin("a", "Text."));
        let skills = |state: &mut CatalogState| state.tenant.skills.push(skill("tidy", ""));
        let system = |state: &mut CatalogState| state.tenant.instructions = Some("Text.".into());
        type Change = fn(&mut CatalogState);
        let cases: [(_, _, Change, _); 6] = [
            ("Own.", true, plugin_text, false),
            ("${base_prompt}", false, plugin_text, true),
            ("Own.", true, skills, true),
            ("${skills}", false, skills, false),
            ("Own.", true, system, true),
            ("${base_prompt}", true, system, false),
        ];
        for (index, (template, plugins, change, is_exempt)) in cases.into_iter().enumerate() {
            let mut session = TestSession::new();
            session.set_tenant_files(with_profiles([
                Profile::new("clerk", template).plugins(plugins)
            ]));
            session.set_profile("clerk");
            let mut state = session.snapshot.catalog.state.clone();
            change(&mut state);
            session.set_catalog(state);
            session.refresh();
            let expected = is_exempt.then_some(ExemptReason::Template);
            assert_eq!(exemption(&session), expected, "case {index}");
        }
    }

    #[test]
    fn append_keeps_the_prompt_until_the_next_compaction() {
        let mut session = TestSession::new();
        session.set_plugin_updates(Append);
        let [_, answer] = session.turn("prompt", "answer");
        session.set_plugins([plugin("style", "Be brief.")]);
        session.refresh();
        assert!(!prompt(&session).contains("Be brief."));
        assert_eq!([Append, Live].map(|policy| is_behind(&session, policy)), [false, true]);
        let cache = session.cache.binding(MAIN);
        let binding = &session.state.main.binding;
        assert_eq!(cache.version(binding, &session.snapshot.catalog).generation, 2);
        assert_eq!(cache.binding_version(binding, &session.snapshot.catalog).generation, 1);

        session.compact(answer);
        session.refresh();
        assert!(prompt(&session).contains("Be brief."));
        assert!(!is_behind(&session, Live));
    }

    #[test]
    fn append_changes_the_tools_unless_only_the_listed_profiles_differ() {
        let mut session = TestSession::new();
        session.set_plugin_updates(Append);
        let before = session.state.main.binding.clone();
        let mut style = plugin("style", "Be brief.");
        style.library.profiles.push(Profile::new("clerk", ""));
        session.set_plugins([style]);
        session.refresh();
        assert_eq!(session.state.main.binding, before);

        session.configure_tenant(|config| config.tools.push(fake_tool("look_up", Effect::Read)));
        session.refresh();
        assert!(session.state.main.binding.tools.get("look_up").is_some());
        assert_eq!(session.state.main.binding.prompt, before.prompt);
    }
}
