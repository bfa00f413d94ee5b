//! What the checks remember of events that are not stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use onbook::{AgentId, InputId, MessageId, ProfileUpdates, TurnId, Updates, WarningCode};
use onbook_protocol::{Generation, StoredAnswer};
use tokio::time::Instant;

use super::{
    calls::CallRun, changes::ChangeCall, command_hooks::HookSubject, loading::LoadedSession,
    mcp::StartedServer, reminders::ContextHookCall, requests::RequestCommit,
    rollbacks::FollowedRollbacks,
};
use crate::{
    process::{ProcessId, ProcessSettings},
    reference::{Revision, TenantFiles},
};

#[derive(Default)]
pub struct RunObservations {
    /// Whether each text that the model streamed ended without an error. A cancelled one is absent.
    pub answer_succeeded: BTreeMap<String, bool>,
    /// The last run of each call, by its number.
    pub call_runs: BTreeMap<u32, CallRun>,
    /// The numbers of the calls that a hook has spared from asking.
    pub allowed_by_hooks: BTreeSet<u32>,
    /// Every answer that a client has tried to give.
    pub given_answers: BTreeMap<InputId, Vec<StoredAnswer>>,
    /// The inputs for which the store has been given an answer.
    pub answered_rows: BTreeSet<InputId>,
    pub processes: BTreeMap<ProcessId, ProcessSettings>,
    pub last_clock_jump: Option<Instant>,
    /// The users' messages and the calls, by number.
    pub hook_subjects: BTreeMap<u32, HookSubject>,
    pub profile_updates: ProfileUpdates,
    /// The version of each process's instructions and profiles.
    pub host_versions: BTreeMap<ProcessId, u32>,
    /// How many reads of a project have failed or are under way, in each process.
    pub unfinished_project_reads: BTreeMap<ProcessId, usize>,
}

#[derive(Default)]
pub struct TenantObservations {
    /// The newest revision that a mutation has returned with, or that the store has gone back to.
    pub acknowledged: Revision,
    /// When a process learnt that it had stored a generation.
    pub commit_times: BTreeMap<(ProcessId, Generation), Instant>,
    /// The newest version of the project that has been read.
    pub newest_project: u32,
    pub servers: Vec<StartedServer>,
    /// The calls that may yet store a catalog.
    pub change_calls: Vec<ChangeCall>,
    /// Every read of the tenant's files.
    pub file_reads: Vec<(ProcessId, TenantFiles)>,
    known: BTreeMap<ProcessId, Revision>,
}

#[derive(Default)]
pub struct SessionObservations {
    pub loaded: Option<LoadedSession>,
    /// How often a process has claimed it. This numbers its stays in memory.
    pub loads: usize,
    pub last_process: Option<ProcessId>,
    /// For each process that has tried to claim it, the last revision committed there since.
    pub claims: BTreeMap<ProcessId, Option<Revision>>,
    /// Its events, in each process that has used it.
    pub subscriptions: BTreeMap<ProcessId, Updates>,
    /// The calls under way that may write.
    pub writers: usize,
    /// Whether there has been such a call since it was loaded, or a turn to resume.
    pub may_write: bool,
    /// For each reload or freeze under way, the revision that was acknowledged when it began.
    pub rebinding_calls: Vec<Revision>,
    /// Whether such a call gave up waiting, so that its round may be still to come.
    pub may_rebind: bool,
    pub running_rounds: usize,
    pub total_rounds: usize,
    /// When it last got a new agent, a new profile or a new way of following plugins.
    pub reconfigured_at: Option<Instant>,
    /// When an agent last got other templates, or ended.
    pub templates_changed_at: Option<Instant>,
    /// The version of the project when it was last restored.
    pub oldest_project: u32,
    /// Whether it has certainly tried to read the project since.
    pub has_read_project: bool,
    /// The revision that its process knew then.
    pub known_at_restore: Revision,
    /// When each call of `set_profile` began and, unless it is under way, when it ended.
    pub profile_calls: Vec<(Instant, Option<Instant>)>,
    /// The total time that the store has taken for its appends, with the pauses before retries.
    pub append_time: Duration,
    /// The records of the last append, and when that ended.
    pub last_append: Option<(Vec<String>, Instant)>,
    /// The prompts that have been sent with a key.
    pub keyed_prompts: Vec<KeyedPrompt>,
    /// The text of each of those that was given a turn.
    pub keyed_turns: BTreeMap<TurnId, String>,
    /// The turns that a client has asked to resume.
    pub resumed_by_hand: BTreeSet<TurnId>,
}

#[derive(Clone)]
pub struct KeyedPrompt {
    pub key: String,
    pub agent: AgentId,
    pub text: String,
}

#[derive(Default)]
pub struct TurnObservations {
    /// When it was stored, and in which of its session's stays in memory.
    pub accepted: Option<(Instant, usize)>,
    /// The stays in which it was accepted, started or resumed.
    pub ran_in_loads: BTreeSet<usize>,
    /// The last stay that had begun when the store took a request to cancel it.
    pub cancelled_in_load: Option<usize>,
    /// Whether a caller has been told that it will never run.
    pub was_shut_down: bool,
}

#[derive(Default)]
pub struct InputObservations {
    /// The newest revision, the number of modes so far and the stay in memory when it was asked.
    pub revision: Revision,
    pub modes: usize,
    pub load: usize,
    /// The answer that a client was told is the first.
    pub acknowledged: Option<StoredAnswer>,
}

#[derive(Clone, Default)]
pub struct AgentObservations {
    /// The oldest revision that its system prompt can be from.
    pub revision: Revision,
    /// The warnings since its last request began.
    pub warnings: Vec<WarningCode>,
    /// The warning of a missing profile comes only once, and holds until the profile is back.
    pub is_profile_missing: bool,
    /// Whether it has certainly looked up a profile that it must now keep.
    pub is_pinned: bool,
    /// The profiles that it has had since its last request began.
    pub profiles_since_request: Vec<String>,
    /// The revision at which a report counted its session as converged, until its next request.
    pub promised: Option<Revision>,
    pub context_hook_call: Option<ContextHookCall>,
    /// The request that has been committed and not yet sent.
    pub committed_request: Option<RequestCommit>,
    /// The messages of the last request, for as long as the next must begin with them.
    pub sent_messages: Vec<String>,
    pub must_keep: MustKeep,
    pub followed_rollbacks: FollowedRollbacks,
    /// The cases that its next request covers, if the rollback at that revision has returned by then.
    pub rollback_cases: Vec<(Revision, &'static str)>,
}

/// What no compaction may take from a running turn without a warning.
#[derive(Clone, Default)]
pub struct MustKeep {
    pub prompt: Option<MessageId>,
    /// The results that no stored answer has followed.
    pub results: Vec<MessageId>,
}

impl RunObservations {
    pub fn may_lack_project(&self, process: ProcessId) -> bool {
        self.unfinished_project_reads.get(&process).is_some_and(|count| *count > 0)
    }
}

impl SessionObservations {
    pub fn was_asked_to_rebind(&self) -> bool {
        self.may_rebind || !self.rebinding_calls.is_empty()
    }
}

impl TenantObservations {
    /// The newest revision that `process` has shown that it knows.
    pub fn known_to(&self, process: ProcessId) -> Revision {
        self.known.get(&process).copied().unwrap_or(0)
    }

    pub fn set_known(&mut self, process: ProcessId, revision: Revision) {
        self.known.insert(process, self.known_to(process).max(revision));
    }
}

impl AgentObservations {
    pub fn for_fork(self) -> Self {
        let Self { revision, is_pinned, sent_messages, followed_rollbacks, .. } = self;
        Self { revision, is_pinned, sent_messages, followed_rollbacks, ..Self::default() }
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
        self.is_profile_missing = false;
    }
}
