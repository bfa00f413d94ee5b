//! The listeners of one session, and what one who subscribes in mid-turn must still be sent.

use std::sync::Arc;

use onbook_protocol::{AgentId, Event, Seq, SessionId, Update};

use crate::{
    event_channel::{EventSender, ListenerId},
    ports::Editor,
    state::Delivery,
};

const MAX_UNHEARD: usize = 32;

pub struct Subscribers {
    session: SessionId,
    /// What updates carry as their cursor. It moves only between steps, when the events of every
    /// record so far have been sent and no answer is being streamed.
    pub cursor: Seq,
    /// Whether a listener who may reconnect has subscribed. Requests for permission then wait even
    /// while nobody listens.
    pub expects_reconnect: bool,
    senders: Vec<EventSender>,
    turn: Option<Box<TurnListeners>>,
    /// Warnings that were raised while nobody was listening. The next listener gets them.
    unheard: Vec<Update>,
}

struct TurnListeners {
    /// The channels of the turn's own events.
    callers: Vec<EventSender>,
    /// The subscriber who sent the prompt.
    author: Option<ListenerId>,
    /// The main agent's answer so far, which is not stored yet.
    partial_answer: Vec<Event>,
    is_waiting: bool,
}

impl Subscribers {
    pub fn new(session: SessionId, cursor: Seq) -> Self {
        Self {
            session,
            cursor,
            expects_reconnect: false,
            senders: Vec::new(),
            turn: None,
            unheard: Vec::new(),
        }
    }

    /// Sends an event to every listener.
    pub fn publish(&mut self, agent: AgentId, event: Event) {
        if let Event::Warning(warning) = &event {
            tracing::info!(session = %self.session, code = %warning.code, "{}", warning.message);
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| agent == AgentId::MAIN) {
            append_to_answer(&mut turn.partial_answer, &event);
        }
        let update = self.update(agent, self.cursor, event);
        self.senders.retain(EventSender::is_open);
        let mut senders =
            self.senders.iter_mut().chain(self.turn.iter_mut().flat_map(|turn| &mut turn.callers));
        if let Some(first) = senders.next() {
            for sender in senders {
                sender.send(update.clone());
            }
            first.send(update);
        } else if matches!(update.event, Event::Warning(_)) && self.unheard.len() < MAX_UNHEARD {
            self.unheard.push(update);
        }
    }

    /// Sends a live event to the listeners who need it.
    pub fn deliver(
        &mut self,
        agent: AgentId,
        delivery: Delivery,
        event: Event,
        author: Option<&ListenerId>,
    ) {
        let skipped = match delivery {
            Delivery::Everyone | Delivery::Live => return self.publish(agent, event),
            Delivery::CatchUp => return,
            Delivery::Subscribers => None,
            Delivery::OtherSubscribers => author,
        };
        let update = self.update(agent, self.cursor, event);
        for sender in self.senders.iter_mut().filter(|sender| Some(sender.listener()) != skipped) {
            sender.send(update.clone());
        }
    }

    pub fn has(&self, listener: &ListenerId) -> bool {
        self.senders.iter().any(|sender| sender.listener() == listener)
    }

    /// Adds a subscriber, in place of any earlier subscription of its own. It is sent what it has
    /// `missed` up to record `last`, each event with its cursor, and then what is unfinished.
    pub fn subscribe(
        &mut self,
        mut sender: EventSender,
        missed: Vec<(Seq, Event)>,
        last: Seq,
        inputs: impl Iterator<Item = (AgentId, Event)>,
    ) {
        for (cursor, event) in missed {
            sender.replay(self.update(AgentId::MAIN, cursor, event));
        }
        sender.min_cursor = last;
        self.expects_reconnect |= sender.may_reconnect;
        self.send_unheard(&mut sender);
        let answer = self.turn.iter().flat_map(|turn| &turn.partial_answer);
        for (agent, event) in answer.map(|event| (AgentId::MAIN, event.clone())).chain(inputs) {
            sender.replay(self.update(agent, last, event));
        }
        self.send_waiting(&mut sender);
        self.unsubscribe(sender.listener());
        self.senders.reserve_exact(1);
        self.senders.push(sender);
    }

    pub fn unsubscribe(&mut self, listener: &ListenerId) {
        self.senders.retain(|sender| sender.is_open() && sender.listener() != listener);
    }

    /// The editor of the turn's author, so that a client who only watches does not replace it.
    /// Otherwise, that of the latest subscriber who has one.
    pub fn editor(&self) -> Option<Arc<dyn Editor>> {
        let editors = self.senders.iter().filter(|it| it.editor.is_some() && it.is_open());
        editors.max_by_key(|sender| Some(sender.listener()) == self.turn_author())?.editor.clone()
    }

    pub fn turn_author(&self) -> Option<&ListenerId> {
        self.turn.as_ref()?.author.as_ref()
    }

    pub fn start_turn(
        &mut self,
        agent: AgentId,
        mut callers: Vec<EventSender>,
        author: Option<ListenerId>,
    ) {
        if let Some(caller) = callers.first_mut() {
            self.send_unheard(caller);
        }
        self.expects_reconnect |= callers.iter().any(|caller| caller.may_reconnect);
        let turn = TurnListeners { callers, author, partial_answer: Vec::new(), is_waiting: false };
        self.turn = Some(turn.into());
        self.deliver(agent, Delivery::Subscribers, Event::Started, None);
    }

    /// Adds a caller to the running turn. It is sent the answer so far, and the open inputs.
    pub fn join_turn(
        &mut self,
        mut caller: EventSender,
        inputs: impl Iterator<Item = (AgentId, Event)>,
    ) {
        let answer = self.turn.iter().flat_map(|turn| &turn.partial_answer);
        for (agent, event) in answer.map(|event| (AgentId::MAIN, event.clone())).chain(inputs) {
            caller.send(self.update(agent, self.cursor, event));
        }
        self.send_waiting(&mut caller);
        self.expects_reconnect |= caller.may_reconnect;
        if let Some(turn) = &mut self.turn {
            turn.callers.retain(EventSender::is_open);
            turn.callers.push(caller);
        }
    }

    /// Notes whether the turn only waits for inputs, and tells the listeners if it does.
    pub fn set_waiting(&mut self, is_waiting: bool) {
        if let Some(turn) = &mut self.turn {
            turn.is_waiting = is_waiting;
        }
        if is_waiting {
            self.publish(AgentId::MAIN, Event::Waiting);
        }
    }

    /// The answer that was streaming has been stored or discarded.
    pub fn end_answer(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.partial_answer.clear();
        }
    }

    pub fn end_turn(&mut self, agent: AgentId, ended: Event, last: Seq) {
        let has_unstored_text = self.turn.as_ref().is_some_and(|it| !it.partial_answer.is_empty());
        if has_unstored_text && matches!(ended, Event::Ended(Err(_))) {
            self.publish(AgentId::MAIN, Event::Void);
        }
        self.cursor = last;
        self.publish(agent, ended);
        self.turn = None;
    }

    /// Takes out the subscribers, who stay subscribed while the session is out of memory.
    pub fn take(&mut self, last: Seq) -> Vec<EventSender> {
        self.senders.retain(EventSender::is_open);
        for sender in &mut self.senders {
            sender.min_cursor = last;
        }
        std::mem::take(&mut self.senders)
    }

    fn send_waiting(&self, sender: &mut EventSender) {
        if self.turn.as_ref().is_some_and(|turn| turn.is_waiting) {
            sender.send(self.update(AgentId::MAIN, self.cursor, Event::Waiting));
        }
    }

    fn send_unheard(&mut self, sender: &mut EventSender) {
        for update in std::mem::take(&mut self.unheard) {
            sender.send(update);
        }
    }

    fn update(&self, agent: AgentId, cursor: Seq, event: Event) -> Update {
        Update::new(self.session.clone(), agent, cursor, event)
    }
}

fn append_to_answer(answer: &mut Vec<Event>, event: &Event) {
    match (answer.last_mut(), event) {
        (Some(Event::Text(so_far)), Event::Text(more))
        | (Some(Event::Reasoning(so_far)), Event::Reasoning(more)) => so_far.push_str(more),
        (_, Event::Text(_) | Event::Reasoning(_)) => answer.push(event.clone()),
        (_, Event::Void) => answer.clear(),
        _ => {}
    }
}
