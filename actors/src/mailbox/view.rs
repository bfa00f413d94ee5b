//! What a pure function can see of a session.

use std::sync::Arc;

use onbook_protocol::{AgentId, Moment, Seq, SessionId, SessionSummary};

use crate::{
    event_channel::ListenerId,
    ports::{Caller, Editor},
    prompt::{BindingCache, Project},
    state::SessionState,
    tenant::TenantSnapshot,
};

/// The input of `decide`, and of every read.
pub struct SessionView<'a> {
    pub id: &'a SessionId,
    pub state: &'a SessionState,
    pub snapshot: Arc<TenantSnapshot>,
    pub cache: &'a SessionCache,
    /// The client whose open files the file tools use.
    pub editor: Option<Arc<dyn Editor>>,
    /// The subscriber who sent the running turn's prompt.
    pub turn_author: Option<ListenerId>,
    pub is_running: bool,
    pub is_converging: bool,
    pub now: Moment,
}

/// A session at the moment that a listener subscribed.
#[derive(Debug)]
pub struct SessionStatus {
    pub summary: SessionSummary,
    pub last_seq: Seq,
    pub is_running: bool,
    /// Whether the listener's cursor could not be used, so that it must read the history again.
    pub is_reset: bool,
}

impl<'a> SessionView<'a> {
    /// The view of a session in which nothing is going on.
    pub fn new(
        id: &'a SessionId,
        state: &'a SessionState,
        snapshot: Arc<TenantSnapshot>,
        cache: &'a SessionCache,
        now: Moment,
    ) -> Self {
        Self {
            id,
            state,
            snapshot,
            cache,
            editor: None,
            turn_author: None,
            is_running: false,
            is_converging: false,
            now,
        }
    }

    pub fn status(&self) -> SessionStatus {
        let summary = self.state.info.summary(self.id);
        SessionStatus {
            summary,
            last_seq: self.state.last_seq,
            is_running: self.is_running,
            is_reset: false,
        }
    }

    pub fn caller(&self, agent: AgentId) -> Caller {
        Caller {
            tenant: self.snapshot.id.clone(),
            session: self.id.clone(),
            agent,
            mode: self.state.info.mode.clone(),
            header: self.state.info.header.clone(),
            folders: self.state.info.folders.clone(),
            workspace: self.snapshot.config.workspace.clone(),
        }
    }
}

/// What a live session knows that is not in its log. A fork inherits it.
#[derive(Clone, Default)]
pub struct SessionCache {
    /// Read when the session is created or reloaded, or when a restored one first needs it.
    pub project: Option<Arc<Project>>,
    /// What each agent sent with its last binding.
    pub bindings: Vec<(AgentId, BindingCache)>,
}

impl SessionCache {
    pub fn binding(&self, agent: AgentId) -> &BindingCache {
        static EMPTY: BindingCache = BindingCache { pinned: None, checked: None, deferred: None };
        self.bindings.iter().find(|(id, _)| *id == agent).map_or(&EMPTY, |(_, cache)| cache)
    }

    pub fn set_binding(&mut self, agent: AgentId, cache: BindingCache) {
        self.bindings.retain(|(id, _)| *id != agent);
        self.bindings.reserve_exact(1);
        self.bindings.push((agent, cache));
    }
}
