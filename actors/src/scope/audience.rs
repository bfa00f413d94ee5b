//! Those who are listening to one session, and what one who joins late must still be told.

use std::sync::Arc;

use onbook_protocol::{AgentId, Event, Seq, Update};

use super::feed::{EventSender, Reader};
use crate::ports::Editor;

const MAX_UNHEARD: usize = 32;

pub struct Audience {
    /// What updates carry as their cursor. It moves only between steps, when every record so far
    /// has been told and no answer is half said.
    pub cursor: Seq,
    subscribers: Vec<EventSender>,
    turn: Option<Box<Turn>>,
    /// Warnings raised while nobody was listening. The next listener gets them.
    unheard: Vec<Update>,
    /// Whether a listener who may come back has been here. If not, a question that every listener
    /// has dropped is refused at once.
    is_patient: bool,
}

#[derive(Default)]
struct Turn {
    caller: Option<EventSender>,
    /// The subscriber who sent the prompt, and so needs no echo of it.
    author: Option<Reader>,
    /// The main agent's answer so far, which is not a record yet.
    draft: Vec<Update>,
    questions: Vec<Update>,
}

impl Audience {
    pub fn new(cursor: Seq) -> Self {
        let (subscribers, turn, unheard, is_patient) = Default::default();
        Self { cursor, subscribers, turn, unheard, is_patient }
    }

    pub fn publish(&mut self, update: Update) {
        self.subscribers.retain(EventSender::is_open);
        let caller = self.turn.as_mut().and_then(|turn| {
            turn.note(&update, self.is_patient);
            turn.caller.as_mut()
        });
        let mut sinks = self.subscribers.iter_mut().chain(caller);
        if let Some(first) = sinks.next() {
            sinks.for_each(|sink| sink.send(update.clone()));
            first.send(update);
        } else if matches!(update.event, Event::Warning(_)) && self.unheard.len() < MAX_UNHEARD {
            self.unheard.push(update);
        }
    }

    /// Tells the subscribers of something that its `author`, and a turn's caller, know already.
    pub fn tell_others(&mut self, update: &Update, author: Option<&Reader>) {
        let others = self.subscribers.iter_mut().filter(|sink| Some(sink.reader()) != author);
        others.for_each(|sink| sink.send(update.clone()));
    }

    pub fn has(&self, reader: &Reader) -> bool {
        self.subscribers.iter().any(|sink| sink.reader() == reader)
    }

    /// Adds a subscriber who has been told the records up to `last`, and shows it what is unfinished.
    pub fn subscribe(&mut self, mut sink: EventSender, last: Seq) {
        sink.floor = last;
        self.is_patient |= sink.returns;
        self.pass_on_warnings(&mut sink);
        for update in self.turn.iter().flat_map(|turn| turn.draft.iter().chain(&turn.questions)) {
            let mut update = update.clone();
            update.cursor = last;
            sink.replay(update);
        }
        self.subscribers.retain(EventSender::is_open);
        self.subscribers.reserve_exact(1);
        self.subscribers.push(sink);
    }

    pub fn unsubscribe(&mut self, reader: &Reader) {
        self.subscribers.retain(|sink| sink.reader() != reader);
    }

    /// The editor of the turn's author, so that one who comes to watch does not take its place.
    /// Failing that, that of the latest subscriber who has one.
    pub fn editor(&self) -> Option<Arc<dyn Editor>> {
        let author = self.author();
        let lenders = self.subscribers.iter().filter(|it| it.is_open() && it.editor.is_some());
        lenders.max_by_key(|sink| Some(sink.reader()) == author.as_ref())?.editor.clone()
    }

    pub fn start_turn(&mut self, mut caller: Option<EventSender>, author: Option<Reader>) {
        caller.iter_mut().for_each(|sink| self.pass_on_warnings(sink));
        self.turn = Some(Turn { caller, author, ..Turn::default() }.into());
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub fn author(&self) -> Option<Reader> {
        self.turn.as_ref()?.author.clone()
    }

    /// The answer that was streaming is stored or void.
    pub fn end_answer(&mut self) {
        self.turn.iter_mut().for_each(|turn| turn.draft.clear());
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    /// Takes out the subscribers, who outlive the session's time in memory.
    pub fn take_subscribers(&mut self, last: Seq) -> Vec<EventSender> {
        self.subscribers.retain(EventSender::is_open);
        self.subscribers.iter_mut().for_each(|sink| sink.floor = last);
        std::mem::take(&mut self.subscribers)
    }

    fn pass_on_warnings(&mut self, sink: &mut EventSender) {
        std::mem::take(&mut self.unheard).into_iter().for_each(|update| sink.send(update));
    }
}

impl Turn {
    fn note(&mut self, update: &Update, is_patient: bool) {
        let settled = match (&update.event, self.draft.last_mut().map(|last| &mut last.event)) {
            (Event::Text(_) | Event::Reasoning(_), _) if update.agent != AgentId::MAIN => return,
            (Event::Text(more), Some(Event::Text(so_far)))
            | (Event::Reasoning(more), Some(Event::Reasoning(so_far))) => {
                return so_far.push_str(more);
            }
            (Event::Text(_) | Event::Reasoning(_), _) => return self.draft.push(update.clone()),
            (Event::Permission(_), _) if is_patient => return self.questions.push(update.clone()),
            (Event::ToolStarted(call), _) => call,
            (Event::ToolEnded(end), _) => &end.id,
            _ => return,
        };
        self.questions.retain(
            |open| !matches!(&open.event, Event::Permission(asked) if asked.call().id == *settled),
        );
    }
}
