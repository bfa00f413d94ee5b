//! What the plugin service publishes: everything that the host has decided for one tenant.

use std::sync::Arc;

use onbook_protocol::{AgentId, CatalogState, Generation, PluginUpdates, TenantId};

use super::copies::PluginCopies;
use crate::{
    config::{HostRules, RuntimeConfig, Settings, TenantConfig},
    interner::Interner,
    ports::{CatalogId, TenantAccess},
    prompt::{Catalog, RefreshGoal, RefreshKind, update_policy},
    state::{AgentState, SessionState},
};

/// It is immutable. A change to the plugins or the settings publishes a new one.
#[derive(Clone)]
pub struct TenantSnapshot {
    pub id: TenantId,
    pub config: Arc<TenantConfig>,
    pub catalog: Arc<Catalog>,
    pub copies: PluginCopies,
}

impl TenantSnapshot {
    /// The snapshot of a tenant whose catalog has not been loaded yet.
    pub fn unloaded(
        id: TenantId,
        runtime: Arc<RuntimeConfig>,
        rules: Arc<HostRules>,
        config: TenantConfig,
        interner: Arc<Interner>,
    ) -> Self {
        let mut catalog = Catalog::new(
            &id,
            CatalogId::default(),
            CatalogState::default(),
            runtime,
            rules,
            &config,
            interner,
        );
        catalog.is_loaded = false;
        Self { id, config: config.into(), catalog: catalog.into(), copies: PluginCopies::default() }
    }

    /// The same settings with another catalog. Without an id, it is a placeholder.
    pub fn with_catalog(&self, id: Option<CatalogId>, state: CatalogState) -> Self {
        self.rebuilt(id, state, self.catalog.rules.clone())
    }

    /// What would be published if `state` were committed next.
    pub fn proposed(&self, state: CatalogState) -> Self {
        self.with_catalog(Some(CatalogId { generation: self.generation() + 1, hash: 0 }), state)
    }

    fn rebuilt(&self, id: Option<CatalogId>, state: CatalogState, rules: Arc<HostRules>) -> Self {
        let Catalog { runtime, interner, contributions, .. } = &*self.catalog;
        let copies = self.copies.next(state.copies().keys());
        let runtime = runtime.clone();
        let interner = interner.clone();
        let mut catalog = Catalog::new(
            &self.id,
            id.unwrap_or_default(),
            state,
            runtime,
            rules,
            &self.config,
            interner,
        );
        catalog.is_loaded = id.is_some();
        if self.catalog.is_loaded {
            catalog.changed = catalog.changes_since(&self.catalog);
        }
        // This lets each session see by a pointer that the commands have not changed.
        if catalog.contributions.commands == contributions.commands {
            catalog.contributions.commands = contributions.commands.clone();
        }
        Self { id: self.id.clone(), config: self.config.clone(), catalog: catalog.into(), copies }
    }

    /// The same plugins under other settings.
    pub fn with_config(&self, config: TenantConfig, rules: Arc<HostRules>) -> Self {
        let next = Self { config: config.into(), ..self.clone() };
        if next.access() == self.access()
            && next.config.has_same_catalog_inputs(&self.config)
            && rules == self.catalog.rules
        {
            return next;
        }
        let Catalog { id, state, is_loaded, .. } = &*self.catalog;
        next.rebuilt(is_loaded.then_some(*id), state.clone(), rules)
    }

    pub fn runtime(&self) -> &RuntimeConfig {
        &self.catalog.runtime
    }

    pub fn rules(&self) -> &HostRules {
        &self.catalog.rules
    }

    pub fn settings(&self) -> &Settings {
        &self.runtime().settings
    }

    pub fn generation(&self) -> Generation {
        self.catalog.version.generation
    }

    pub fn access(&self) -> TenantAccess<'_> {
        self.config.access(&self.id)
    }

    /// How a session follows plugins. The tenant's choice, if it has one, overrides the session's.
    pub fn plugin_updates(&self, session: &SessionState) -> PluginUpdates {
        self.config.plugin_updates.unwrap_or(session.info.plugin_updates)
    }

    /// What a refresh of this `kind` must do for an agent.
    pub fn refresh_goal(
        &self,
        session: &SessionState,
        agent: &AgentState,
        kind: RefreshKind,
    ) -> RefreshGoal {
        let chosen = &session.info.profile;
        if agent.id == AgentId::MAIN && *chosen != agent.binding.profile {
            return RefreshGoal {
                kind,
                policy: PluginUpdates::Live,
                new_profile: Some(chosen.clone()),
                is_rollback: false,
            };
        }
        let choice = self.plugin_updates(session);
        let is_rollback =
            self.catalog.state.past.rollbacks.is_pending(&agent.binding.rollbacks, choice);
        let policy = match is_rollback {
            true => PluginUpdates::Live,
            false => update_policy(choice, agent.just_compacted, kind),
        };
        RefreshGoal { kind, policy, new_profile: None, is_rollback }
    }
}
