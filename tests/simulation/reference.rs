//! The reference model: what the store's writes mean, worked out without the runtime's help.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use onbook::{AgentId, CallId, MessageId, PluginUpdates, SessionId};
use onbook_protocol::{
    Answer, Binding, Body, CatalogState, Entry, Generation, Hash, HoldsText, Library, Placement,
    Purpose, Rebinding, Record, Seq, Setting, Text,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    checks::{AgentWatch, SessionWatch},
    reading::{Markers, Reading, Reminder, markers},
    trace::reach,
};

pub struct Reference {
    /// By generation.
    pub catalogs: Vec<Catalog>,
    /// The newest generation that a mutation has returned with.
    pub floor: Generation,
    pub sessions: BTreeMap<SessionId, Session>,
    /// The texts that the model streamed, and whether they ended well. A cut one is not here.
    pub endings: BTreeMap<String, bool>,
    /// The numbers of the calls that have run.
    pub ran: BTreeSet<u32>,
    texts: BTreeMap<Hash, Text>,
}

#[derive(Debug, Default)]
pub struct Catalog {
    /// Each plugin's version, and whether it is enabled.
    pub plugins: BTreeMap<String, (u32, bool)>,
    pub markers: Markers,
    pub system_md: Option<u32>,
    /// When the process that stored it learnt that it had.
    pub committed: Option<Instant>,
}

#[derive(Default)]
pub struct Session {
    pub records: Seq,
    /// Every mode that it has been in, the current one last.
    pub modes: Vec<String>,
    pub updates: PluginUpdates,
    pub agents: BTreeMap<AgentId, Agent>,
    /// Every message ever stored, in view or not.
    pub said: Vec<Line>,
    pub watch: SessionWatch,
    staged: Option<MessageId>,
}

#[derive(Clone, Default)]
pub struct Agent {
    pub parent: Option<AgentId>,
    pub system: String,
    binding: Option<Binding>,
    pub history: Vec<Line>,
    /// Messages that wait for the open step to end. `None` between steps.
    pub held: Option<Vec<Line>>,
    /// The open step's calls, with their results so far.
    pub calls: BTreeMap<CallId, Option<Line>>,
    /// Whether a compaction has come since the last step.
    pub compacted: bool,
    pub watch: AgentWatch,
    /// What each checkpoint stands for.
    summarised: BTreeMap<MessageId, Vec<Line>>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub id: MessageId,
    pub text: Rc<str>,
}

impl Reference {
    pub fn new() -> Self {
        let (sessions, endings, ran, texts) = Default::default();
        Self { catalogs: vec![Catalog::default()], floor: 0, sessions, endings, ran, texts }
    }

    pub fn session(&mut self, id: &SessionId) -> &mut Session {
        self.sessions.get_mut(id).expect("only stored sessions are used")
    }

    pub fn newest(&self) -> Generation {
        self.catalogs.len() as Generation - 1
    }

    /// The first generation from `least` on whose plugins and skills are exactly these.
    pub fn generation_of(&self, seen: &Markers, least: Generation) -> Option<Generation> {
        // A process that cannot load the catalog starts sessions with the tenant's files alone.
        if least == 0 && seen.keys().all(|name| name.starts_with("tenant")) {
            return Some(0);
        }
        (least..=self.newest()).find(|at| self.catalogs[*at as usize].markers == *seen)
    }

    /// Stored JSON as data, with its large texts put back.
    pub fn decode<T: DeserializeOwned + HoldsText>(&mut self, body: &str, texts: &[Text]) -> T {
        self.texts.extend(texts.iter().map(|text| (text.hash(), text.clone())));
        self.parse::<Entry<T>>(body).data
    }

    pub fn record(&mut self, body: &str, texts: &[Text]) -> Record {
        match self.decode(body, texts) {
            Record::BindingUpdated { agent, binding: Rebinding::Shared(json) } => {
                Record::BindingUpdated { agent, binding: self.parse(&json) }
            }
            other => other,
        }
    }

    fn parse<T: DeserializeOwned + HoldsText>(&self, json: &str) -> T {
        let mut data: T = serde_json::from_str(json).expect("the store is given JSON");
        data.visit_text(&mut |text| {
            if text.is_reference() {
                *text = self.texts[&text.hash()].clone();
            }
        });
        data
    }
}

impl Catalog {
    pub fn of(state: &CatalogState) -> Self {
        let marked = |library: &Library| {
            let skills = library.skills.iter().map(|skill| skill.description.as_str());
            skills.chain(library.instructions.as_deref()).flat_map(markers).collect::<Markers>()
        };
        let mut catalog = Self { markers: marked(&state.tenant), ..Self::default() };
        catalog.system_md = catalog.markers.remove("system");
        for plugin in &state.plugins {
            let version = plugin.version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0);
            catalog.plugins.insert(plugin.id.to_string(), (version, plugin.enabled));
            if plugin.enabled {
                catalog.markers.extend(marked(&plugin.library));
            }
        }
        catalog
    }
}

impl Session {
    pub fn mode(&self) -> &str {
        self.modes.last().map_or("", String::as_str)
    }

    pub fn agent(&mut self, id: AgentId) -> &mut Agent {
        self.agents.get_mut(&id).expect("only stored agents are used")
    }

    pub fn apply(&mut self, record: &Record) {
        self.records += 1;
        let (id, new_agent) = (MessageId::at(self.records), AgentId::at(self.records));
        let line = |text: &str| Line { id, text: text.into() };
        match record {
            Record::Snapshot(state) if self.records == 1 => {
                (self.modes, self.updates) = (vec![state.mode.to_string()], state.plugin_updates);
                self.agents.insert(AgentId::MAIN, Agent::new(&state.main.binding));
            }
            // Later ones must say nothing new, which the requests after a restore will show.
            Record::Snapshot(_) | Record::Configured(Setting::Model(_) | Setting::Folders(_)) => {}
            Record::Configured(Setting::Mode(mode)) => self.modes.push(mode.to_string()),
            Record::Configured(Setting::PluginUpdates(choice)) => self.updates = *choice,
            Record::AgentStarted { binding, parent } => {
                self.agents.insert(new_agent, Agent { parent: *parent, ..Agent::new(binding) });
            }
            Record::AgentForked { source } => {
                let mut fork = self.agent(*source).clone();
                fork.watch = fork.watch.inherited();
                self.agents.insert(new_agent, fork);
            }
            Record::AgentEnded { agent } => _ = self.agents.remove(agent),
            Record::BindingUpdated { agent, binding } => {
                let agent = self.agent(*agent);
                agent.binding = Some(agent.rebound(binding));
                agent.system = agent.binding.iter().map(|it| it.prompt.to_string()).collect();
            }
            Record::MessageAppended { agent, body: body @ Body::Tool(result), .. } => {
                let agent = self.agent(*agent);
                agent.calls.insert(result.call.clone(), Some(line(&body.text())));
                agent.close_step();
            }
            Record::MessageAppended { agent, body, placement, .. } => {
                let line = line(&body.text());
                self.said.push(line.clone());
                self.agent(*agent).hear(line, *placement);
            }
            Record::RequestStarted { agent, purpose: Purpose::Step, .. } => {
                let agent = self.agent(*agent);
                agent.held.get_or_insert_default();
                agent.compacted = false;
            }
            Record::RequestStarted { .. } => {}
            Record::RequestFinished { agent, answer, .. } => {
                let calls =
                    answer.iter().flat_map(Answer::calls).map(|call| (call.id.clone(), None));
                let answer = answer.as_ref().map(|answer| line(&answer.text()));
                self.said.extend(answer.clone());
                let agent = self.agent(*agent);
                agent.history.extend(answer);
                agent.calls.extend(calls);
                agent.close_step();
            }
            Record::Compacted { agent, summary, through } => {
                self.agent(*agent).compact(line(summary), *through);
            }
            Record::RevertStaged(staged) => self.staged = Some(staged.at),
            Record::RevertCleared => self.staged = None,
            Record::RevertCommitted => {
                let at = self.staged.take().expect("only a staged revert is committed");
                self.agent(AgentId::MAIN).revert(at);
            }
            Record::Pruned { .. }
            | Record::ToolAllowed { .. }
            | Record::McpToolsChanged { .. }
            | Record::SessionStartRan(_)
            | Record::PlanApproved { .. }
            | Record::FileChanged(_) => {}
        }
    }
}

impl Agent {
    pub fn rebound(&self, change: &Rebinding) -> Binding {
        let mut binding = std::sync::Arc::new(self.binding.clone().expect("an agent is bound"));
        change.clone().apply(&mut binding).expect("an amendment fits");
        std::sync::Arc::unwrap_or_clone(binding)
    }

    fn new(binding: &Binding) -> Self {
        Self {
            system: binding.prompt.to_string(),
            binding: Some(binding.clone()),
            ..Self::default()
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.history.iter().map(|line| &*line.text)
    }

    pub fn belief(&self) -> Reading {
        Reading::of_prompt(&self.system).after(self.texts())
    }

    fn hear(&mut self, line: Line, placement: Placement) {
        match (&mut self.held, placement) {
            (Some(held), _) => {
                reach("message held during a step");
                held.push(line);
            }
            (None, Placement::End) => self.history.push(line),
            (None, Placement::BeforeLast) => self.history.insert(self.history.len() - 1, line),
        }
    }

    fn close_step(&mut self) {
        if self.calls.values().all(Option::is_some) {
            self.history.extend(std::mem::take(&mut self.calls).into_values().flatten());
            self.history.extend(self.held.take().unwrap_or_default());
        }
    }

    fn compact(&mut self, checkpoint: Line, through: MessageId) {
        let last = self.position(through).expect("a summary covers messages that are in view");
        self.summarised.insert(checkpoint.id, self.history.drain(..=last).collect());
        // Each tells a difference from those before it, so none outlives a compaction.
        self.history
            .retain(|line| !matches!(Reminder::parse(&line.text), Some(Reminder::Plugins(_))));
        self.history.insert(0, checkpoint);
        self.compacted = true;
    }

    fn revert(&mut self, to: MessageId) {
        self.held = None;
        loop {
            if let Some(at) = self.position(to) {
                return self.history.truncate(at);
            }
            reach("revert past a checkpoint");
            let earlier = self.summarised.remove(&self.history[0].id);
            self.history = earlier.expect("a revert goes to a message of this history");
        }
    }

    fn position(&self, id: MessageId) -> Option<usize> {
        self.history.iter().position(|line| line.id == id)
    }
}
