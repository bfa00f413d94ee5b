//! Checks on what is appended to a session's log.

use onbook::{AgentId, OnStale, PluginUpdates, SessionId};
use onbook_actors::ports::{Batch, Lease};
use onbook_protocol::{Body, Purpose, Rebinding, Record, Setting};
use tokio::time::Instant;

use crate::{
    reading::{Reading, Reminder},
    reference::{Reference, Session},
    trace::reach,
    world::World,
};

/// A batch on its way to the store.
pub struct Write {
    session: SessionId,
    records: Vec<Record>,
    /// The date on which it left the runtime.
    date: String,
}

impl Write {
    pub fn new(world: &mut World, session: &SessionId, batch: &Batch) -> Self {
        let decode = |body: &String| world.reference.record(body, &batch.texts);
        let records = batch.records.iter().map(decode).collect();
        Self { session: session.clone(), records, date: world.now().date() }
    }

    /// The agent whose step this starts.
    fn step(&self) -> Option<AgentId> {
        self.records.iter().find_map(|record| match record {
            Record::RequestStarted { agent, purpose: Purpose::Step, .. } => Some(*agent),
            _ => None,
        })
    }
}

impl Reference {
    /// A fork arrives with its source's log, which was checked as it was written.
    pub fn created(&mut self, Write { session: id, records, .. }: Write) {
        let mut session = Session::default();
        records.iter().for_each(|record| session.apply(record));
        note!("{id} is stored: {} records, {}, {}", records.len(), session.mode(), session.updates);
        self.sessions.insert(id, session);
    }

    /// The runtime has decided to write this.
    pub fn appending(&mut self, write: &Write, lease: Lease) {
        let id = &write.session;
        let watch = &mut self.session(id).watch;
        let Some(stay) = watch.stay.as_mut().filter(|stay| stay.lease == lease) else { return };
        stay.live_by = stay.live_by.min(Instant::now());
        let first = &write.records[0];
        let is_refresh = matches!(first, Record::BindingUpdated { .. }) && watch.running_rounds > 0;
        ensure!(
            watch.may_write || is_refresh,
            "replay appends nothing",
            "{id} {}",
            describe(first)
        );

        if let Record::BindingUpdated { agent, .. } = first {
            let on_purpose = watch.may_rebind || !watch.rebinders.is_empty();
            let session = self.session(id);
            let follows = match session.updates {
                PluginUpdates::Live => true,
                PluginUpdates::Append => session.agent(*agent).compacted,
                _ => false,
            };
            let choice = session.updates;
            ensure!(follows || on_purpose, "a kept system prompt stays", "{id} {agent}, {choice}");
        }
        if let Record::Configured(Setting::PluginUpdates(PluginUpdates::Frozen)) = first {
            self.check_freeze(id);
        }
        if let Some(agent) = write.step() {
            self.check_patience(id, agent);
        }
    }

    /// It has landed.
    pub fn appended(&mut self, write: Write, on_stale: OnStale) {
        let id = &write.session;
        let mut switch = None;
        for record in &write.records {
            note!("{id} stores m{} {}", self.sessions[id].records + 1, describe(record));
            self.check_pairing(id, record);
            match record {
                Record::MessageAppended { body: Body::Tool(_), .. } => {}
                Record::Configured(Setting::Mode(mode)) => {
                    ensure!(*mode != self.session(id).mode(), "no reminder is redundant", "{id}");
                    switch = Some(mode.as_str());
                }
                Record::MessageAppended { agent, body, .. } => {
                    self.check_message(&write, *agent, &body.text(), switch.take());
                }
                Record::BindingUpdated { agent, binding } => {
                    self.check_binding(id, *agent, binding)
                }
                Record::RequestStarted { agent, .. } => {
                    self.start(id, *agent, &write.date, on_stale)
                }
                Record::RequestFinished { answer: Some(answer), .. } => {
                    // A cancelled turn keeps what had been said.
                    let failed = self.endings.get(answer.text().trim()) == Some(&false);
                    ensure!(!failed, "a failed answer is not stored", "{id}");
                }
                Record::Compacted { agent, summary, .. } => {
                    reach("compaction");
                    let text = summary.split_once("\n\n").map_or("", |(_, text)| text.trim());
                    let is_whole = !text.is_empty() && self.endings.get(text) == Some(&true);
                    ensure!(is_whole, "a failed or empty summary changes nothing", "{id} {text:?}");
                    self.session(id).agent(*agent).watch.prefix.clear();
                }
                Record::RevertCommitted => {
                    reach("revert");
                    self.session(id).agent(AgentId::MAIN).watch.prefix.clear();
                }
                Record::AgentStarted { .. }
                | Record::AgentForked { .. }
                | Record::Configured(Setting::PluginUpdates(_)) => {
                    self.session(id).watch.reshaped = Some(Instant::now());
                }
                Record::Snapshot(_) => reach("snapshot"),
                _ => {}
            }
            self.session(id).apply(record);
        }
        ensure!(switch.is_none(), "a switch is stored with its reminder", "{id}");
    }

    fn check_message(&mut self, write: &Write, agent: AgentId, text: &str, switch: Option<&str>) {
        let id = &write.session;
        let reminder = Reminder::parse(text);
        if let Some(mode) = switch {
            let names_it = matches!(reminder, Some(Reminder::Mode(named)) if named == mode);
            return ensure!(names_it, "a switch is stored with its reminder", "{id} {text:?}");
        }
        let session = self.session(id);
        reach(match reminder {
            Some(Reminder::Mode(_)) => "healed mode",
            Some(Reminder::Date(_)) => "healed date",
            Some(Reminder::Plugins(_)) => "healed plugins",
            Some(Reminder::Plan) => "healed plan",
            Some(Reminder::Host(_)) => "healed host state",
            None => {
                let is_new = session.said.iter().all(|line| *line.text != *text);
                return ensure!(is_new, "a message is stored once", "{id} {text:.20}");
            }
        });
        ensure!(write.step() == Some(agent), "only a step is reconciled", "{id} {text:?}");
        let agent = session.agent(agent);
        let after = Reading::of_prompt(&agent.system).after(agent.texts().chain([text]));
        let is_news = match reminder {
            Some(Reminder::Plan) => agent.texts().all(|told| told != text),
            _ => after != agent.belief(),
        };
        ensure!(is_news, "no reminder is redundant", "{id} {text:?}");
    }

    fn check_binding(&mut self, id: &SessionId, agent: AgentId, change: &Rebinding) {
        let bound = self.session(id).agent(agent);
        let (old, new) = (bound.system.clone(), bound.rebound(change).prompt.to_string());
        ensure!(old != new, "an unchanged refresh appends nothing", "{id} {agent}");
        let (before, after) = (Reading::of_prompt(&old), Reading::of_prompt(&new));
        ensure!(before.date == after.date, "a refresh keeps the first date", "{id} {agent}");
        self.advance(id, agent, &before.catalog);
        self.advance(id, agent, &after.catalog);
    }

    fn check_freeze(&self, id: &SessionId) {
        let session = &self.sessions[id];
        let floor = session.watch.rebinders.iter().copied().min().unwrap_or(0);
        let seen = Reading::of_prompt(&session.agents[&AgentId::MAIN].system).catalog;
        let is_current = self.generation_of(&seen, floor).is_some();
        ensure!(is_current, "freezing keeps the catalog of that moment", "{id} has {seen:?}");
    }
}

fn describe(record: &Record) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| match record {
        Record::Snapshot(_) => write!(f, "a snapshot"),
        Record::AgentStarted { binding, .. } => {
            write!(
                f,
                "a new agent with {:?}",
                Reading::of_prompt(&binding.prompt.to_string()).catalog
            )
        }
        Record::BindingUpdated { agent, binding } => {
            let Rebinding::Amended { catalog, .. } = binding else {
                return write!(f, "{agent} bound afresh");
            };
            write!(f, "{agent} bound to generation {}", catalog.generation)
        }
        Record::MessageAppended { agent, body: body @ Body::Reminder(_), .. } => {
            write!(f, "{agent} reminded {:?}", body.text().replace("..", ""))
        }
        Record::MessageAppended { agent, body, .. } => {
            write!(f, "{agent} told {:.10}", body.text())
        }
        Record::RequestStarted { agent, purpose, .. } => {
            write!(f, "{agent} asking for a {purpose:?}")
        }
        Record::RequestFinished { agent, answer, .. } => {
            write!(f, "{agent} answered: {}", answer.is_some())
        }
        Record::Compacted { agent, through, .. } => {
            write!(f, "{agent} compacted through {through}")
        }
        Record::RevertStaged(staged) => write!(f, "a revert staged at {}", staged.at),
        other => write!(f, "{other:?}"),
    })
}
