//! Decides whether a binding is behind the catalog, and what a refresh changes.

use std::sync::Arc;

use onbook_protocol::{
    Binding, CatalogVersion, Encoded, Fingerprints, PluginUpdates, Result, Section,
};

use super::{
    catalog::{Catalog, CompiledProfile},
    render::{RenderInputs, Rendered, render},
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
    /// Also look the profile up again, and render even if the catalog is the same.
    Reload,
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

/// What an agent knows about its binding that is not stored. It is empty after a restore.
#[derive(Clone, Default)]
pub struct BindingCache {
    /// The profile that the agent renders from.
    pub pinned: Option<Arc<CompiledProfile>>,
    /// The catalog of the last refresh, which stored nothing if the prompt came out the same.
    pub checked: Option<CatalogVersion>,
    /// What that refresh rendered, if the stored prompt is being kept under `append`.
    pub deferred: Option<Arc<Rendered>>,
}

impl BindingCache {
    /// The cache of an agent that was just rendered from `profile`.
    pub fn new(profile: Arc<CompiledProfile>, catalog: &Catalog) -> Self {
        Self { pinned: Some(profile), checked: Some(catalog.version), deferred: None }
    }

    /// Whether a refresh from `catalog` is allowed. A binding never goes back to an older
    /// generation, and never loses its plugins to a catalog that failed to load.
    pub fn may_refresh(&self, binding: &Binding, catalog: &Catalog) -> bool {
        catalog.is_loaded && catalog.version.generation >= self.known(binding).generation
    }

    pub fn is_behind(&self, binding: &Binding, policy: PluginUpdates, catalog: &Catalog) -> bool {
        let differs = self.known(binding).hash != catalog.version.hash;
        self.may_refresh(binding, catalog)
            && match policy {
                PluginUpdates::Frozen => false,
                PluginUpdates::Append => differs,
                _ => differs || self.deferred.is_some(),
            }
    }

    /// The newest catalog that the agent has caught up with, by prompt or by reminder.
    pub fn version(&self, binding: &Binding, catalog: &Catalog) -> CatalogVersion {
        let known = self.known(binding);
        let is_same = known.hash == catalog.version.hash;
        if is_same && known.generation < catalog.version.generation {
            catalog.version
        } else {
            known
        }
    }

    /// The newest catalog for which the stored binding itself is right.
    pub fn binding_version(&self, binding: &Binding, catalog: &Catalog) -> CatalogVersion {
        if self.deferred.is_some() { binding.catalog } else { self.version(binding, catalog) }
    }

    /// The cache after a refresh, and the binding to store if it differs from `stored`.
    pub fn refresh(
        &self,
        stored: &Binding,
        kind: RefreshKind,
        policy: PluginUpdates,
        inputs: &RenderInputs<'_>,
    ) -> Result<(Self, Option<Binding>)> {
        let profile = match &self.pinned {
            Some(profile) if kind != RefreshKind::Reload => profile.clone(),
            _ => inputs.catalog.profile(&stored.profile, inputs.project)?,
        };
        let binding = render(&profile, inputs)?;
        let mut cache = Self::new(profile, inputs.catalog);
        if binding.works_like(stored) {
            return Ok((cache, None));
        }
        if policy != PluginUpdates::Append {
            return Ok((cache, Some(binding)));
        }
        // No reminder can make a tool callable, so tools change even at the cost of the cache.
        let same_tools = differ_only_in_profiles(&binding.tools, &stored.tools)
            && binding.filter == stored.filter;
        let with_new_tools = (!same_tools).then(|| with_tools_of(stored, &binding));
        if !binding.works_like(with_new_tools.as_ref().unwrap_or(stored)) {
            let plugin_blocks = inputs.catalog.plugin_blocks.clone();
            cache.deferred = Some(Rendered { binding, plugin_blocks }.into());
        }
        Ok((cache, with_new_tools))
    }

    fn known(&self, binding: &Binding) -> CatalogVersion {
        let checked = self.checked.filter(|it| it.generation >= binding.catalog.generation);
        checked.unwrap_or(binding.catalog)
    }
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
        filter: newer.filter.clone(),
        sections: Encoded::new(Fingerprints(sections)),
        ..kept.clone()
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{
        CatalogState, Effect, Library,
        PluginUpdates::{Append, Frozen, Live},
        Profile,
    };

    use super::*;
    use crate::fixtures::{MAIN, TestSession, fake_tool, plugin};

    fn is_behind(session: &TestSession, policy: PluginUpdates) -> bool {
        session.cache.binding(MAIN).is_behind(
            &session.state.main.binding,
            policy,
            &session.snapshot.catalog,
        )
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
    fn a_binding_is_behind_only_a_loaded_catalog_that_differs_and_is_not_older() {
        let cases = [
            (Some(2), "Text.", true),
            (Some(1), "Text.", true),
            (Some(2), "", false),
            (Some(0), "Text.", false),
            (None, "Text.", false),
        ];
        for (generation, text, expected) in cases {
            let mut session = TestSession::new();
            let state = CatalogState { plugins: vec![plugin("style", text)], ..Default::default() };
            session.snapshot = session.snapshot.with_catalog(generation, state).into();
            let behind = [Live, Append, Frozen].map(|policy| is_behind(&session, policy));
            assert_eq!(behind, [expected, expected, false], "{generation:?} {text:?}");
        }
    }

    #[test]
    fn a_refresh_that_yields_the_same_prompt_stores_nothing_and_still_catches_up() {
        let mut session = TestSession::new();
        let tenant = Library {
            instructions: Some("No agent in memory reads this.".into()),
            ..Library::default()
        };
        session.set_catalog(CatalogState { plugins: Vec::new(), tenant });
        assert!(is_behind(&session, Live));
        session.refresh();
        assert_eq!(session.state.last_seq, 1);
        assert!(!is_behind(&session, Live));
        let version = session
            .cache
            .binding(MAIN)
            .binding_version(&session.state.main.binding, &session.snapshot.catalog);
        assert_eq!(version.generation, 2);
    }

    #[test]
    fn the_profile_is_looked_up_again_only_by_a_cold_agent_or_a_reload() {
        let mut session = TestSession::new();
        let tenant = Library { instructions: Some("Edited.".into()), ..Library::default() };
        session.set_catalog(CatalogState { plugins: Vec::new(), tenant });
        let pinned = session.cache.binding(MAIN);
        let cold = &BindingCache::default();
        for (cache, kind, expected) in [
            (pinned, RefreshKind::Rebind, None),
            (pinned, RefreshKind::Reload, Some("Edited.")),
            (cold, RefreshKind::Follow, Some("Edited.")),
        ] {
            let (_, binding) = cache
                .refresh(&session.state.main.binding, kind, Live, &session.render_inputs())
                .unwrap();
            assert_eq!(binding.map(|it| it.prompt.to_string()).as_deref(), expected, "{kind:?}");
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
