//! What a pure function can see of a session.

use std::{path::Path, sync::Arc};

use onbook_protocol::{
    AgentId, LoadedText, MessageId, Moment, OnStale, PluginUpdates, Seq, SessionHeader, SessionId,
    SessionSummary, StepState, StoredTurn, TextSource, ToolFilter, Usage,
};

use super::write::FinishedRequest;
use crate::{
    context::ReminderFacts,
    event_channel::ListenerId,
    ports::{Caller, Editor},
    prompt::{BindingCache, Project, RefreshGoal, RefreshKind},
    state::{AgentState, SessionState},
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
    /// The turn that is running or waiting, as it was accepted.
    pub running_turn: Option<&'a StoredTurn>,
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
            running_turn: None,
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

    /// What an agent's binding must be for its next request.
    pub fn goal(&self, agent: &AgentState) -> RefreshGoal {
        self.snapshot.refresh_goal(self.state, agent, RefreshKind::Follow)
    }

    pub fn is_behind(&self, agent: &AgentState) -> bool {
        self.cache.binding(agent.id).is_behind(&self.goal(agent), &self.snapshot.catalog)
    }

    pub fn reminder_facts(&self, agent: &AgentState) -> ReminderFacts {
        let cache = self.cache.binding(agent.id);
        let project = self.cache.project.as_deref();
        ReminderFacts::new(self.state, agent, cache, project, &self.snapshot, self.now)
    }

    /// The last note of each skill that an agent has loaded and that is still as it was then.
    pub fn loaded_skills(&self, agent: &AgentState) -> Vec<(MessageId, LoadedText)> {
        let unread = Project::default();
        let project = self.cache.project.as_deref().unwrap_or(&unread);
        let all = &agent.loaded_texts;
        let is_kept = |(index, (_, text)): &(usize, &(MessageId, LoadedText))| {
            matches!(text.source, TextSource::Skill { .. })
                && all[index + 1..].iter().all(|(_, later)| later.source != text.source)
                && self.snapshot.catalog.text_version(text, project) == Some(text.version)
        };
        all.iter().enumerate().filter(is_kept).map(|(_, note)| note.clone()).collect()
    }

    /// The tools that an agent may use now, whatever its binding still says. It has none that an
    /// agent above it lacks.
    pub fn tool_limit(&self, agent: AgentId) -> ToolFilter {
        let unread = Project::default();
        let project = self.cache.project.as_deref().unwrap_or(&unread);
        let catalog = &self.snapshot.catalog;
        self.state.lineage(agent).fold(ToolFilter::default(), |limit, one| {
            let is_refused =
                self.snapshot.settings().on_stale == OnStale::Fail && self.is_behind(one);
            let now = match catalog.profiles.current(&one.binding, project) {
                Ok(profile) => profile.filter.clone(),
                // Its next request will be refused, so the calls of its last one stop too.
                Err(_) if is_refused => ToolFilter::new(Some(Vec::new()), Vec::new()),
                Err(_) => catalog.profiles.ceiling.clone(),
            };
            limit.within(&one.binding.filter).within(&now)
        })
    }

    /// Whether the agent's next step could be offered the tools of any MCP server.
    pub fn may_use_servers(&self, agent: &AgentState) -> bool {
        let is_frozen = self.snapshot.plugin_updates(self.state) == PluginUpdates::Frozen;
        let keeps_none = is_frozen && agent.mcp_tools.is_some() && agent.tools().mcp.is_empty();
        !keeps_none && self.state.lineage(agent.id).all(|it| it.binding.filter.may_allow_mcp())
    }

    /// The ends of the requests that a crash left open, for `agent` and any subagents of its turn. The
    /// provider bills for them, so they are counted.
    pub fn cut_off_requests(&self, agent: &AgentState) -> Vec<FinishedRequest> {
        let is_in_turn =
            |it: &&AgentState| it.id == agent.id || (agent.parent.is_none() && it.parent.is_some());
        let open = self.state.agents().filter(is_in_turn).filter(|it| it.step == StepState::Asking);
        let finished = |agent: &AgentState| {
            let mut usage = Usage::new(agent.size().tokens(0), 0, 0);
            usage.estimated = true;
            let model = agent.last_model.clone()?;
            let known = self.snapshot.config.models_and_fallbacks().find(|it| *it.name() == *model);
            Some(FinishedRequest {
                agent: agent.id,
                model,
                answer: None,
                usage: Some(usage.priced(known.and_then(|it| it.options().price))),
                omitted: Vec::new(),
                is_truncated: false,
                is_final: false,
                window: None,
            })
        };
        open.filter_map(finished).collect()
    }

    pub fn caller(&self, agent: AgentId) -> Caller {
        let header = &self.state.info.header;
        let workspace = &self.snapshot.config.workspace;
        Caller {
            tenant: self.snapshot.id.clone(),
            session: self.id.clone(),
            agent,
            mode: self.state.info.mode.clone(),
            header: header.clone(),
            folders: self.state.info.folders.clone(),
            workspace: workspace.tenant_boundary().map(Path::to_owned),
            user_folder: header.confined_user().and_then(|user| workspace.user_boundary(user)),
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
    /// The project, unless the session has moved or its tenant's rules have changed since it was read.
    pub fn current_project(
        &self,
        header: &SessionHeader,
        snapshot: &TenantSnapshot,
    ) -> Option<Arc<Project>> {
        self.project
            .clone()
            .filter(|it| it.source.is_current(header, snapshot.config.workspace.user_rules))
    }

    pub fn binding(&self, agent: AgentId) -> &BindingCache {
        static EMPTY: BindingCache = BindingCache::EMPTY;
        self.bindings.iter().find(|(id, _)| *id == agent).map_or(&EMPTY, |(_, cache)| cache)
    }

    pub fn set_binding(&mut self, agent: AgentId, cache: BindingCache) {
        self.bindings.retain(|(id, _)| *id != agent);
        self.bindings.reserve_exact(1);
        self.bindings.push((agent, cache));
    }
}
