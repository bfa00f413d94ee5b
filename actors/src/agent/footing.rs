//! Decides whether an agent is behind the catalog, and what catching up changes.

use std::sync::Arc;

use onbook_protocol::{AgentState, Binding, CatalogVersion, Error, PluginUpdates, Result};

use crate::prompt::{Catalog, Pinned, Place, render, retool, same_but_for_profiles};

/// What a round asks of each agent. A stronger demand covers the weaker ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Follow the catalog in the way that the session has chosen.
    #[default]
    Follow,
    /// Bring the system prompt itself up to date, whatever the session has chosen.
    Rebind,
    /// Also look the profile up again, and render even if the catalog is the same.
    Reload,
}

/// What an agent knows beyond its stored binding. A restored agent knows nothing: it is cold.
#[derive(Clone, Default)]
pub struct Footing {
    pin: Option<Arc<Pinned>>,
    /// The catalog of the last refresh, which wrote nothing if the prompt came out the same.
    seen: Option<CatalogVersion>,
    /// What that refresh rendered, if the stored prompt is being kept for the cache's sake.
    pub deferred: Option<Arc<Binding>>,
    /// Why the last refresh failed, if it did.
    pub failure: Option<Error>,
}

impl Footing {
    /// The footing of an agent that was just rendered from `pin`.
    pub fn pinned(pin: Arc<Pinned>, catalog: &Catalog) -> Self {
        Self { pin: Some(pin), seen: Some(catalog.stamp), ..Self::default() }
    }

    pub fn has_refreshed(&self) -> bool {
        self.seen.is_some()
    }

    pub fn is_behind(&self, agent: &AgentState, how: Following, catalog: &Catalog) -> bool {
        let known = self.known(agent);
        // Never go back, and never trade plugin text for a catalog that failed to load.
        if !catalog.loaded || catalog.stamp.generation < known.generation {
            return false;
        }
        match how.choice(agent) {
            _ if how.demand == Demand::Reload => true,
            PluginUpdates::Frozen => false,
            PluginUpdates::Append => known.hash != catalog.stamp.hash,
            _ => known.hash != catalog.stamp.hash || self.deferred.is_some(),
        }
    }

    /// The newest catalog that the agent has caught up with, by prompt or by reminder.
    pub fn stamp(&self, agent: &AgentState, catalog: &Catalog) -> CatalogVersion {
        let known = self.known(agent);
        if known.hash == catalog.stamp.hash && known.generation < catalog.stamp.generation {
            return catalog.stamp;
        }
        known
    }

    /// The newest catalog for which the stored binding itself is right.
    pub fn binding_stamp(&self, agent: &AgentState, catalog: &Catalog) -> CatalogVersion {
        if self.deferred.is_some() { agent.binding.catalog } else { self.stamp(agent, catalog) }
    }

    /// The footing after a refresh, and the binding to store if it differs.
    pub fn refresh(
        &self,
        agent: &AgentState,
        how: Following,
        catalog: &Catalog,
        place: &Place<'_>,
    ) -> Result<(Self, Option<Binding>)> {
        let pin = match &self.pin {
            Some(pin) if how.demand != Demand::Reload => pin.clone(),
            _ => catalog.pin(&agent.binding.profile, place.project, place.archive)?,
        };
        let rendered = render(&pin, catalog, place)?;
        let mut next = Self::pinned(pin, catalog);
        let bound = &agent.binding;
        if rendered.is_like(bound) {
            return Ok((next, None));
        }
        if how.choice(agent) == PluginUpdates::Append {
            // No reminder can make a tool callable, so tools follow even at the cache's cost.
            let same = same_but_for_profiles(&rendered.tools, &bound.tools)
                && rendered.filter == bound.filter;
            let retooled = (!same).then(|| retool(bound, &rendered));
            if !rendered.is_like(retooled.as_ref().unwrap_or(bound)) {
                next.deferred = Some(rendered.into());
            }
            return Ok((next, retooled));
        }
        Ok((next, Some(rendered)))
    }

    /// The footing after a failed refresh. A failed reload still leaves the agent cold.
    pub fn failed(&mut self, demand: Demand, cause: Error) {
        if demand == Demand::Reload {
            self.pin = None;
        }
        self.failure = Some(cause);
    }

    fn known(&self, agent: &AgentState) -> CatalogVersion {
        let stored = agent.binding.catalog;
        self.seen.filter(|seen| seen.generation >= stored.generation).unwrap_or(stored)
    }
}

/// How an agent is to follow the catalog just now.
#[derive(Clone, Copy)]
pub struct Following {
    pub session: PluginUpdates,
    pub demand: Demand,
}

impl Following {
    fn choice(self, agent: &AgentState) -> PluginUpdates {
        let cache_is_gone = self.session == PluginUpdates::Append && agent.compacted;
        if cache_is_gone || self.demand > Demand::Follow {
            PluginUpdates::Live
        } else {
            self.session
        }
    }
}
