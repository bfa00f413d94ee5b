//! One agent's system prompt, tools and history.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    mem,
    rc::Rc,
    sync::Arc,
};

use onbook::{AgentId, CallId, MessageId};
use onbook_protocol::{Binding, Placement, Rebinding};

use crate::{
    belief::{Belief, Reminder},
    checks::observed::AgentObservations,
    fakes::HOST_TOOLS,
    markers::Markers,
    operations::user_message_number,
    trace::cover,
};

#[derive(Clone)]
pub struct AgentModel {
    pub parent: Option<AgentId>,
    pub system_prompt: String,
    /// What its system prompt says, without any reminder.
    pub prompt_belief: Belief,
    /// The servers whose tools it is offered. `None` until a list has been stored.
    pub mcp_servers: Option<Markers>,
    /// The open step's calls, with their results so far.
    pub calls: BTreeMap<CallId, Option<StoredMessage>>,
    /// Whether there has been a compaction since the last step.
    pub just_compacted: bool,
    /// The plugins whose hooks have spoken since their text was last withdrawn.
    pub hooks_that_spoke: BTreeSet<String>,
    pub observed: AgentObservations,
    pub binding: Arc<Binding>,
    /// The visible messages.
    history: Vec<StoredMessage>,
    /// The messages that wait for the open step to end. `None` between steps.
    held: Option<Vec<StoredMessage>>,
    /// The messages that each checkpoint replaced.
    summarised: BTreeMap<MessageId, Vec<StoredMessage>>,
}

#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub id: MessageId,
    pub text: Rc<str>,
    /// For an answer, the plan in it that the user approved.
    approved_plan: Option<Rc<str>>,
}

impl StoredMessage {
    pub fn new(id: MessageId, text: &str) -> Self {
        Self { id, text: text.into(), approved_plan: None }
    }

    fn is_carried_skill(&self) -> bool {
        matches!(Reminder::parse(&self.text), Some(Reminder::CarriedSkill(..)))
    }
}

impl AgentModel {
    pub fn new(binding: &Binding, parent: Option<AgentId>) -> Self {
        let system_prompt = binding.prompt.to_string();
        Self {
            parent,
            prompt_belief: Belief::from_prompt(&system_prompt),
            system_prompt,
            mcp_servers: None,
            calls: BTreeMap::new(),
            just_compacted: false,
            hooks_that_spoke: BTreeSet::new(),
            observed: AgentObservations::default(),
            binding: Arc::new(binding.clone()),
            history: Vec::new(),
            held: None,
            summarised: BTreeMap::new(),
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.history.iter().map(|message| &*message.text)
    }

    /// The texts as a request has them. Reminder tags are escaped in users' messages and checkpoints.
    pub fn request_texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.history.iter().map(|StoredMessage { id, text, .. }| {
            let is_escaped =
                user_message_number(text).is_some() || self.summarised.contains_key(id);
            if is_escaped && text.contains('<') {
                text.replace("<system-", "&lt;system-").replace("</system-", "&lt;/system-").into()
            } else {
                Cow::Borrowed(&**text)
            }
        })
    }

    pub fn is_visible(&self, message: MessageId) -> bool {
        self.position(message).is_some()
    }

    pub fn text_of(&self, message: MessageId) -> Option<&str> {
        self.position(message).map(|at| &*self.history[at].text)
    }

    /// Whether the checkpoint covers a message. A prompt that it covers may be visible too.
    pub fn is_summarised(&self, message: MessageId) -> bool {
        let covered = self.history.first().and_then(|first| self.summarised.get(&first.id));
        covered.is_some_and(|all| all.iter().any(|it| it.id == message))
    }

    pub fn profile(&self) -> &str {
        &self.binding.profile
    }

    pub fn host_tools(&self) -> Vec<&'static str> {
        let names = HOST_TOOLS.into_iter().map(|(name, _)| name);
        names.filter(|name| self.binding.tools.get(name).is_some()).collect()
    }

    /// The plan that was approved last, if a compaction has hidden it.
    pub fn hidden_plan(&self) -> Option<&str> {
        let mut messages = &self.history;
        let mut is_hidden = false;
        loop {
            if let Some(plan) = messages.iter().rev().find_map(|it| it.approved_plan.as_deref()) {
                return is_hidden.then_some(plan);
            }
            messages = self.summarised.get(&messages.first()?.id)?;
            is_hidden = true;
        }
    }

    pub fn rebind(&mut self, change: &Rebinding) {
        change.clone().apply(&mut self.binding).expect("an amendment fits the stored binding");
        self.system_prompt = self.binding.prompt.to_string();
        self.prompt_belief = Belief::from_prompt(&self.system_prompt);
    }

    pub fn append(&mut self, message: StoredMessage, placement: Placement) {
        if let Some(Reminder::HookText(plugin, false)) = Reminder::parse(&message.text) {
            self.hooks_that_spoke.remove(plugin);
        }
        match (&mut self.held, placement) {
            (Some(held), _) => {
                cover("message held during a step");
                held.push(message);
            }
            (None, Placement::End) => self.history.push(message),
            (None, Placement::BeforeLast) => self.history.insert(self.history.len() - 1, message),
        }
    }

    pub fn remove(&mut self, messages: &[MessageId]) {
        self.history.retain(|message| !messages.contains(&message.id));
    }

    pub fn start_step(&mut self) {
        self.held.get_or_insert_default();
        self.just_compacted = false;
    }

    pub fn finish_request(
        &mut self,
        answer: Option<StoredMessage>,
        calls: impl Iterator<Item = CallId>,
    ) {
        self.history.extend(answer);
        self.calls.extend(calls.map(|call| (call, None)));
        self.close_step_if_done();
    }

    pub fn finish_call(&mut self, call: &CallId, result: StoredMessage) {
        self.calls.insert(call.clone(), Some(result));
        self.close_step_if_done();
    }

    pub fn approve_plan(&mut self, plan: &str) {
        let answer = self.history.last_mut().expect("a plan is proposed in an answer");
        answer.approved_plan = Some(plan.into());
    }

    pub fn compact(&mut self, checkpoint: StoredMessage, through: MessageId, kept: &[MessageId]) {
        let last = self.position(through).expect("a summary covers visible messages");
        let mut summarised = Vec::from_iter(self.history.drain(..=last));
        // A revert to a summarised message keeps these.
        summarised.extend(self.history.iter().filter(|it| it.is_carried_skill()).cloned());
        self.history.splice(..0, summarised.iter().filter(|it| kept.contains(&it.id)).cloned());
        self.summarised.insert(checkpoint.id, summarised);
        // A reminder of plugins describes a difference from the one before, so none can stay.
        self.history.retain(|it| !matches!(Reminder::parse(&it.text), Some(Reminder::Plugins(_))));
        self.history.insert(0, checkpoint);
        self.just_compacted = true;
    }

    pub fn revert(&mut self, to: MessageId) {
        self.held = None;
        // A withdrawal that is taken back must be made again.
        let summarised = self.summarised.values().flatten();
        for message in self.history.iter().chain(summarised).filter(|message| message.id >= to) {
            if let Some(Reminder::HookText(plugin, false)) = Reminder::parse(&message.text) {
                self.hooks_that_spoke.insert(plugin.to_owned());
            }
        }
        loop {
            if let Some(at) = self.position(to).filter(|_| !self.is_summarised(to)) {
                // A carried skill comes late in the history, but was loaded before it.
                let later = self.history.split_off(at);
                return self
                    .history
                    .extend(later.into_iter().filter(StoredMessage::is_carried_skill));
            }
            cover("revert past a checkpoint");
            let earlier = self.summarised.remove(&self.history[0].id);
            self.history = earlier.expect("a revert goes to a message of this history");
        }
    }

    fn close_step_if_done(&mut self) {
        if self.calls.values().all(Option::is_some) {
            self.history.extend(mem::take(&mut self.calls).into_values().flatten());
            self.history.extend(self.held.take().unwrap_or_default());
        }
    }

    fn position(&self, id: MessageId) -> Option<usize> {
        self.history.iter().position(|message| message.id == id)
    }
}
