//! What the checks remember of events that are not stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use onbook::{Updates, WarningCode};
use onbook_protocol::Generation;
use tokio::time::Instant;

use super::{
    command_hooks::HookSubject, loading::LoadedSession, mcp::StartedServer,
    reminders::ContextHookCall, requests::RequestCommit,
};
use crate::process::ProcessId;

#[derive(Default)]
pub struct RunObservations {
    /// Whether each text that the model streamed ended without an error. A cancelled one is absent.
    pub answer_succeeded: BTreeMap<String, bool>,
    /// The numbers of the calls that have started.
    pub started_calls: BTreeSet<u32>,
    /// The users' messages and the calls, by number.
    pub hook_subjects: BTreeMap<u32, HookSubject>,
}

#[derive(Default)]
pub struct TenantObservations {
    /// The newest generation that a mutation has returned with.
    pub acknowledged: Generation,
    /// When the process that stored each generation learnt that it had.
    pub commit_times: BTreeMap<Generation, Instant>,
    pub servers: Vec<StartedServer>,
    known: BTreeMap<ProcessId, Generation>,
}

#[derive(Default)]
pub struct SessionObservations {
    pub loaded: Option<LoadedSession>,
    pub last_process: Option<ProcessId>,
    /// For each process that has tried to claim it, the last generation committed there since.
    pub claims: BTreeMap<ProcessId, Option<Generation>>,
    /// Its events, in each process that has used it.
    pub subscriptions: BTreeMap<ProcessId, Updates>,
    /// The calls under way that may write.
    pub writers: usize,
    /// Whether there has been such a call since it was loaded.
    pub may_write: bool,
    /// For each reload or freeze under way, the generation that was acknowledged when it began.
    pub rebinding_calls: Vec<Generation>,
    /// Whether such a call gave up waiting, so that its round may be still to come.
    pub may_rebind: bool,
    pub running_rounds: usize,
    pub total_rounds: usize,
    /// When it last got a new agent or a new way of following plugins.
    pub reconfigured_at: Option<Instant>,
    /// The total time that the store has taken for its appends.
    pub append_time: Duration,
}

#[derive(Clone, Default)]
pub struct AgentObservations {
    /// The oldest generation that its system prompt can be from.
    pub generation: Generation,
    /// The warnings since its last request began.
    pub warnings: Vec<WarningCode>,
    /// The warning of a missing profile comes only once, and holds until the profile is back.
    pub is_profile_missing: bool,
    pub context_hook_call: Option<ContextHookCall>,
    /// The request that has been committed and not yet sent.
    pub committed_request: Option<RequestCommit>,
    /// The messages of the last request, for as long as the next must begin with them.
    pub sent_messages: Vec<String>,
}

impl TenantObservations {
    /// The newest generation that `process` has shown that it knows.
    pub fn known_to(&self, process: ProcessId) -> Generation {
        self.known.get(&process).copied().unwrap_or(0)
    }

    pub fn set_known(&mut self, process: ProcessId, generation: Generation) {
        self.known.insert(process, self.known_to(process).max(generation));
    }
}

impl AgentObservations {
    pub fn for_fork(self) -> Self {
        Self { generation: self.generation, sent_messages: self.sent_messages, ..Self::default() }
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
        self.is_profile_missing = false;
    }
}
