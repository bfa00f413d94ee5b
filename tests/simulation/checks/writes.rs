//! Checks what is written to a session's log, and applies it to the reference model.

use std::{
    fmt::{self, Display},
    mem,
};

use onbook::{AgentId, MessageId, OnStale, PluginUpdates, SessionId};
use onbook_actors::ports::{Batch, CatalogId, Lease, SessionKey};
use onbook_protocol::{Body, Purpose, Rebinding, Record, Setting, StoredTurn};
use tokio::time::Instant;

use super::{
    calls, command_hooks, inputs, isolation, mcp, observed::MustKeep, profiles, reminders,
    requests, rollbacks, turns,
};
use crate::{
    belief::{Belief, Reminder},
    markers::markers,
    operations::user_message_number,
    process::ProcessId,
    reference::{Reference, Revision, SessionModel},
    trace::cover,
    world::{TenantName, reference, tenant_name, world},
};

/// A batch of records on its way to the store.
pub struct LogWrite {
    pub session: SessionId,
    /// The date on which it left the runtime.
    pub date: String,
    pub on_stale: OnStale,
    tenant: TenantName,
    process: ProcessId,
    /// The revision that its process knew when it left. That may learn more while the store is slow.
    known: Revision,
    /// The store refuses the batch unless it has this catalog.
    catalog_check: Option<CatalogId>,
    records: Vec<Record>,
}

/// Adds the duration of one append to its session's total, however the append ends.
pub struct AppendTimer {
    session: SessionId,
    records: Vec<String>,
    start: Instant,
}

impl LogWrite {
    pub fn new(process: ProcessId, key: &SessionKey, batch: &Batch) -> Self {
        let tenant = tenant_name(&key.tenant);
        world(|world| {
            let model = world.reference.tenant(tenant);
            let checked = batch.catalog.map_or(0, |catalog| model.first_with_id(catalog));
            let known = model.observed.known_to(process).max(checked);
            let decoder = &mut model.decoder;
            decoder.add_texts(&batch.texts);
            Self {
                records: batch.records.iter().map(|json| decoder.record(json)).collect(),
                session: key.session.clone(),
                date: world.clock.now().date(),
                on_stale: world.options.on_stale,
                tenant,
                process,
                known,
                catalog_check: batch.catalog,
            }
        })
    }

    /// Whether it is one that a restore makes, to end a turn that will not go on.
    fn may_end_abandoned_turn(&self) -> bool {
        let is_cut_off = matches!(self.records[0], Record::RequestFinished { answer: None, .. });
        is_cut_off || self.records.iter().any(|it| matches!(it, Record::TurnEnded { .. }))
    }

    /// The agent whose step this starts.
    fn step_agent(&self) -> Option<AgentId> {
        self.records.iter().find_map(|record| match record {
            Record::RequestStarted { agent, purpose: Purpose::Step, .. } => Some(*agent),
            _ => None,
        })
    }
}

impl AppendTimer {
    /// A retry of the same `records` is timed from the end of the attempt before.
    pub fn start(session: &SessionId, records: &[String]) -> Self {
        let last = reference(|reference| reference.session(session).observed.last_append.take());
        let last = last.filter(|(earlier, _)| !records.is_empty() && earlier == records);
        let start = last.map_or_else(Instant::now, |(_, end)| end);
        Self { session: session.clone(), records: records.to_vec(), start }
    }
}

impl Drop for AppendTimer {
    fn drop(&mut self) {
        reference(|reference| {
            let observed = &mut reference.session(&self.session).observed;
            observed.append_time += self.start.elapsed();
            observed.last_append = Some((mem::take(&mut self.records), Instant::now()));
        });
    }
}

/// The records of a fork are not checked again: they were when its source stored them.
pub fn session_created(reference: &mut Reference, write: &LogWrite) {
    let LogWrite { session: id, tenant, records, .. } = write;
    let mut session = SessionModel::new(tenant);
    for record in records {
        session.apply(record);
    }
    session.turns = mem::take(&mut session.turns).into_fork();
    let choice = session.plugin_updates;
    trace!("{id} of {tenant} is stored: {} records, {}, {choice}", records.len(), session.mode());
    isolation::check_text(tenant, "a new session", &session.agent(AgentId::MAIN).system_prompt);
    reference.sessions.insert(id.clone(), session);
}

/// The runtime has decided on this write. The store may still lose it.
pub fn append_started(reference: &mut Reference, write: &LogWrite, lease: Lease) {
    let id = &write.session;
    if let Some(catalog) = write.catalog_check {
        let tenant = reference.tenant(write.tenant);
        tenant.observed.set_known(write.process, tenant.first_with_id(catalog));
    }
    let session = reference.session(id);
    let ends_turn = session.turns.unfinished().next().is_some() && write.may_end_abandoned_turn();
    let observed = &mut session.observed;
    let Some(loaded) = observed.loaded.as_mut().filter(|it| it.lease == lease) else { return };
    if !ends_turn {
        loaded.mark_open();
    }
    let first = &write.records[0];
    let is_refresh = matches!(first, Record::BindingUpdated { .. }) && observed.running_rounds > 0;
    ensure!(
        !loaded.is_reading_log && (observed.may_write || is_refresh || ends_turn),
        "a replay appends only the ends of turns",
        "{id} appends {}",
        describe(first)
    );
    match first {
        Record::BindingUpdated { agent, binding } => {
            check_may_rebind(reference, id, *agent, binding)
        }
        Record::Configured(Setting::PluginUpdates(PluginUpdates::Frozen)) => {
            check_freeze(reference, id);
        }
        _ => {}
    }
    if let Some(agent) = write.step_agent() {
        requests::check_wait(reference, id, agent);
    }
}

pub fn append_stored(reference: &mut Reference, write: &LogWrite) {
    let id = &write.session;
    // A switch of mode whose reminder has yet to follow.
    let mut new_mode = None;
    // A turn's prompt is stored just before its first step starts.
    let mut prompt = None;
    for record in &write.records {
        trace!("{id} stores m{}: {}", reference.session(id).last_seq + 1, describe(record));
        calls::check_record(reference, id, record);
        inputs::check_record(reference, id, write.process, record);
        turns::check_record(reference, id, write.process, record);
        let session = reference.session(id);
        let message = MessageId::at(session.last_seq + 1);
        if let Record::MessageAppended { body: Body::User(_), .. } = record {
            prompt = Some(message);
        }
        match record {
            Record::Configured(Setting::Mode(mode)) => {
                ensure!(*mode != session.mode(), "no reminder is redundant", "{id} is in {mode}");
                new_mode = Some(mode.as_str());
            }
            Record::MessageAppended { agent, body: Body::Tool(_), .. } => {
                session.agent(*agent).observed.must_keep.results.push(message);
            }
            Record::MessageAppended { agent, body, .. } => match new_mode.take() {
                Some(mode) => check_mode_reminder(id, mode, &body.text()),
                None => check_message(reference, write, *agent, &body.text()),
            },
            Record::BindingUpdated { agent, binding } => {
                check_binding(reference, id, *agent, binding);
            }
            Record::McpToolsChanged { agent, tools: Some(tools) } => {
                mcp::check_new_tools(reference, id, *agent, &markers(tools.text()), write.process);
            }
            Record::RequestStarted { agent, .. } => {
                requests::request_committed(reference, write, *agent);
                if write.catalog_check.is_some() {
                    rollbacks::current_request_committed(reference, id, *agent);
                }
                if prompt.is_some() {
                    reference.agent(id, *agent).observed.must_keep.prompt = prompt;
                }
            }
            Record::RequestFinished { agent, answer: Some(answer), .. } => {
                session.agent(*agent).observed.must_keep.results.clear();
                // A cancelled answer is stored as far as it got.
                let succeeded = reference.observed.answer_succeeded.get(answer.text().trim());
                ensure!(succeeded != Some(&false), "a failed answer is not stored", "{id}");
            }
            Record::Compacted { agent, summary, .. } => {
                cover("compaction");
                session.agent(*agent).observed.sent_messages.clear();
                let text = summary.split_once("\n\n").map_or("", |(_, text)| text.trim());
                let succeeded = reference.observed.answer_succeeded.get(text) == Some(&true);
                ensure!(
                    succeeded && !text.is_empty(),
                    "a failed or empty summary changes nothing",
                    "{id} {text:?}"
                );
            }
            Record::RolledBack { agent, reminders, .. } => {
                let is_step = write.step_agent() == Some(*agent);
                ensure!(is_step, "reminders are reconciled only for a step", "{id} {agent}");
                rollbacks::check_removal(reference, id, *agent, reminders);
            }
            Record::RevertCommitted => {
                cover("revert");
                let observed = &mut session.agent(AgentId::MAIN).observed;
                observed.sent_messages.clear();
                observed.must_keep = MustKeep::default();
            }
            Record::AgentStarted { .. } | Record::AgentForked { .. } => {
                session.observed.reconfigured_at = Some(Instant::now());
            }
            Record::Configured(Setting::PluginUpdates(_) | Setting::Profile(_)) => {
                session.observed.reconfigured_at = Some(Instant::now());
                for agent in session.agents.values_mut() {
                    agent.observed.promised = None;
                }
            }
            Record::AgentEnded { .. } => {
                session.observed.templates_changed_at = Some(Instant::now())
            }
            Record::TurnEnded { turn, .. }
                if session.turns.all.get(turn).is_some_and(|turn| turn.has_started) =>
            {
                for agent in session.agents.values_mut() {
                    agent.observed.must_keep = MustKeep::default();
                }
            }
            Record::Snapshot(_) => cover("snapshot"),
            _ => {}
        }
        if let Record::Configured(Setting::PluginUpdates(PluginUpdates::Frozen)) = record {
            rollbacks::session_frozen(reference, id);
        }
        reference.session(id).apply(record);
        inputs::record_applied(reference, id, record);
        turns::record_applied(reference.session(id), record);
    }
    ensure!(new_mode.is_none(), "a switch of mode is stored with its reminder", "{id}");
}

fn check_mode_reminder(id: &SessionId, mode: &str, text: &str) {
    let names_mode = matches!(Reminder::parse(text), Some(Reminder::Mode(named)) if named == mode);
    ensure!(names_mode, "a switch of mode is stored with its reminder", "{id} {text:?}");
}

fn check_message(reference: &Reference, write: &LogWrite, agent: AgentId, text: &str) {
    let id = &write.session;
    let session = &reference.sessions[id];
    isolation::check_text(write.tenant, "a stored message", text);
    let compacts = write.records.iter().any(|it| matches!(it, Record::Compacted { .. }));
    if let Some(Reminder::CarriedSkill(..)) = Reminder::parse(text) {
        cover("compaction carried a skill");
        ensure!(compacts, "only a compaction carries a skill", "{id} {text:?}");
        return;
    }
    if text.starts_with("<system-reminder>\nThis did not fit the context window") {
        cover("compaction named what did not fit");
        ensure!(compacts, "what did not fit is named with its compaction", "{id} {text:?}");
        return;
    }
    if let Some(reminder) = Reminder::parse(text) {
        let is_step = write.step_agent() == Some(agent);
        ensure!(is_step, "reminders are reconciled only for a step", "{id} {text:?}");
        return reminders::check_needed(&session.agents[&agent], id, &reminder, text);
    }
    ensure!(!session.has_stored(text), "a message is stored once", "{id} {text:.20}");
    if let Some(number) = user_message_number(text) {
        command_hooks::check_passed_hooks(reference, id, write.known, number);
        if write.catalog_check.is_some() {
            command_hooks::check_newest_hooks_ran(reference, id, number);
        }
    }
}

fn check_binding(reference: &mut Reference, id: &SessionId, agent: AgentId, change: &Rebinding) {
    let session = &reference.sessions[id];
    let old = &session.agents[&agent];
    let mut new = old.clone();
    new.rebind(change);
    isolation::check_text(session.tenant, "a stored system prompt", &new.system_prompt);
    let differs = old.system_prompt != new.system_prompt
        || old.binding.tools != new.binding.tools
        || old.binding.filter != new.binding.filter
        || old.binding.opening != new.binding.opening
        || old.profile() != new.profile();
    // A binding also records that a rollback has been followed.
    let notes_rollback = old.binding != new.binding
        && rollbacks::may_be_pending(reference.tenant_of(id), old, PluginUpdates::Append);
    ensure!(
        differs || notes_rollback,
        "a refresh that changes nothing appends nothing",
        "{id} {agent}"
    );
    profiles::check_rebinding(reference, id, old, &new);
    let before = old.prompt_belief.clone();
    let after = &new.prompt_belief;
    ensure!(before.date == after.date, "a refresh keeps the first date", "{id} {agent}");
    requests::check_revision(reference, id, agent, &before);
    requests::check_revision(reference, id, agent, after);

    let session = reference.session(id);
    if before.templates != after.templates {
        session.observed.templates_changed_at = Some(Instant::now());
    }
    session.agent(agent).observed.profiles_since_request.push(new.profile().to_owned());
}

/// Under `append` only plugins' text and skills wait, and under `frozen` all but the host's instructions.
/// A rollback overrules that once.
fn check_may_rebind(reference: &Reference, id: &SessionId, agent: AgentId, change: &Rebinding) {
    let session = &reference.sessions[id];
    let choice = session.plugin_updates;
    if choice == PluginUpdates::Live || session.observed.was_asked_to_rebind() {
        return;
    }
    let old = &session.agents[&agent];
    if rollbacks::may_be_pending(reference.tenant_of(id), old, choice) {
        return;
    }
    let mut new = old.clone();
    new.rebind(change);
    let before = &old.prompt_belief;
    let after = &new.prompt_belief;
    let is_kept = *before == Belief { instructions: before.instructions, ..after.clone() };
    let has_new_profile = before.templates != after.templates
        || before.instructions != after.instructions
        || before.agents_md != after.agents_md
        || old.binding.filter != new.binding.filter;
    let may_follow = choice == PluginUpdates::Append && (old.just_compacted || has_new_profile);
    ensure!(
        is_kept || may_follow || old.profile() != new.profile(),
        "append and frozen keep the system prompt",
        "{id} {agent} is {choice}"
    );
    ensure!(
        choice != PluginUpdates::Frozen
            || old.profile() != new.profile()
            || new.host_tools().iter().all(|tool| old.host_tools().contains(tool)),
        "a frozen agent gains no tool",
        "{id} {agent}"
    );
}

fn check_freeze(reference: &Reference, id: &SessionId) {
    let session = &reference.sessions[id];
    let oldest = session.observed.rebinding_calls.iter().copied().min().unwrap_or(0);
    let seen = &session.agents[&AgentId::MAIN].prompt_belief;
    let is_current = reference.tenant_of(id).revision_of(seen, oldest).is_some();
    ensure!(is_current, "a session is frozen with the current catalog", "{id} has {seen:?}");
}

fn describe(record: &Record) -> impl Display {
    fmt::from_fn(move |f| match record {
        Record::Snapshot(_) => write!(f, "a snapshot"),
        Record::AgentStarted { binding, .. } => {
            write!(
                f,
                "a new {} agent with {:?}",
                binding.profile,
                markers(&binding.prompt.to_string())
            )
        }
        Record::BindingUpdated { agent, binding: Rebinding::Amended { catalog, .. } } => {
            write!(f, "a binding of generation {} for {agent}", catalog.generation)
        }
        Record::BindingUpdated { agent, binding: Rebinding::Whole(binding) } => {
            let seen = markers(&binding.prompt.to_string());
            write!(
                f,
                "a {} binding for {agent}, with {seen:?} and {:?}",
                binding.profile, binding.filter
            )
        }
        Record::BindingUpdated { agent, .. } => write!(f, "a new binding for {agent}"),
        Record::McpToolsChanged { agent, tools } => {
            write!(f, "the MCP tools {:?} for {agent}", tools.as_ref().map(|it| markers(it.text())))
        }
        Record::MessageAppended { agent, body: body @ Body::Reminder(_), .. } => {
            write!(f, "a reminder for {agent}, {:?}", body.text().replace("..", ""))
        }
        Record::MessageAppended { agent, body, .. } => {
            write!(f, "a message for {agent}, {:.10}", body.text())
        }
        Record::RequestStarted { agent, purpose, .. } => {
            write!(f, "the start of a {purpose:?} request of {agent}")
        }
        Record::RequestFinished { agent, answer: Some(_), .. } => write!(f, "an answer to {agent}"),
        Record::RequestFinished { agent, .. } => write!(f, "the end of a request of {agent}"),
        Record::Compacted { agent, through, .. } => {
            write!(f, "a compaction of {agent} through {through}")
        }
        Record::RevertStaged(staged) => write!(f, "a revert staged at {}", staged.at),
        Record::TurnAccepted(turn) => {
            let StoredTurn { id, agent, key, is_resumable, start, .. } = &**turn;
            write!(
                f,
                "the turn {id} of {agent}, key {key:?}, resumable {is_resumable}, start {start:?}"
            )
        }
        Record::InputOpened(input) => {
            write!(f, "the input {} for {}", input.key(), input.call.name)
        }
        other => write!(f, "{other:?}"),
    })
}
