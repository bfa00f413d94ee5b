//! The reference model: what the store's writes mean, worked out without the runtime's code.
//!
//! Each part has a field `observed`, for what the checks remember of events that are not stored.

mod agent;
mod changes;
mod decoder;
mod profiles;
mod session;
mod tenant;
mod turns;

use std::collections::BTreeMap;

use onbook::{AgentId, SessionId};

pub use self::{
    agent::AgentModel,
    changes::{ListChange, PluginVersions, TenantFiles},
    profiles::{ProfileScope, Templates},
    session::SessionModel,
    tenant::{CatalogModel, Revision, TenantModel},
    turns::InputModel,
};
use crate::{
    checks::observed::RunObservations,
    world::{TENANTS, TenantName},
};

pub struct Reference {
    pub tenants: BTreeMap<TenantName, TenantModel>,
    /// The sessions of all tenants. No two have the same id.
    pub sessions: BTreeMap<SessionId, SessionModel>,
    pub observed: RunObservations,
}

impl Reference {
    pub fn new() -> Self {
        Self {
            tenants: TENANTS.map(|name| (name, TenantModel::new())).into(),
            sessions: BTreeMap::new(),
            observed: RunObservations::default(),
        }
    }

    pub fn tenant(&mut self, name: TenantName) -> &mut TenantModel {
        self.tenants.get_mut(name).expect("there are no other tenants")
    }

    pub fn tenant_of(&self, id: &SessionId) -> &TenantModel {
        &self.tenants[self.sessions[id].tenant]
    }

    pub fn session(&mut self, id: &SessionId) -> &mut SessionModel {
        self.sessions.get_mut(id).expect("only stored sessions are used")
    }

    pub fn agent(&mut self, id: &SessionId, agent: AgentId) -> &mut AgentModel {
        self.session(id).agent(agent)
    }

    pub fn session_ids(&self, tenant: TenantName) -> Vec<SessionId> {
        let own = self.sessions.iter().filter(|(_, session)| session.tenant == tenant);
        own.map(|(id, _)| id.clone()).collect()
    }
}
