//! Subscribes a listener, after telling it what it has missed.

use actix::Context;
use onbook_protocol::{
    AgentId, Body, Entry, Event, Message, MessageId, Record, Result, Seq, SessionState,
    SessionSummary, Setting, StepState, Stored, ToolEnd, Update,
};

use super::actor::{Op, Reply, Session};
use crate::scope::{EventSender, Scope};

/// A listener who has missed more records than this starts again from the visible history.
const MAX_MISSED: Seq = 4096;

#[derive(Clone)]
pub struct Subscribe {
    pub sink: Option<EventSender>,
    /// The last record that the listener knows of. `Some(0)` asks for the visible history, and
    /// `None` for nothing that is past.
    pub after: Option<Seq>,
}

/// A session at the moment that a listener joined.
#[derive(Debug)]
pub struct Attached {
    pub summary: SessionSummary,
    pub last_seq: Seq,
    pub is_running: bool,
    /// Whether the listener's cursor was of no use, so that it must read the history again.
    pub is_reset: bool,
}

/// What a listener has missed, each with the cursor from which it would be told again.
type Missed = Vec<(Seq, Event)>;

impl Op for Subscribe {
    type Output = Attached;

    fn run(self, session: &mut Session, reply: Reply<Attached>, ctx: &mut Context<Session>) {
        let scope = session.scope.clone();
        let (Some(sink), Some(after)) = (&self.sink, self.after) else {
            let is_new = |sink: &EventSender| !scope.audience.borrow().has(sink.reader());
            let (sink, last) = (self.sink.filter(is_new), scope.journal.last_seq());
            sink.into_iter().for_each(|sink| scope.audience.borrow_mut().subscribe(sink, last));
            return reply.send(Ok(joined(&scope, false)));
        };
        let sink = sink.clone();
        if after == 0 {
            let missed = scope.journal.read(visible_history);
            return reply.send(Ok(welcome(&scope, sink, Some(missed))));
        }
        scope.audience.borrow_mut().unsubscribe(sink.reader());
        session.answer(ctx, reply, async move {
            // No record may come between the last that is read and the first live update.
            let _quiet = scope.journal.pen().await?;
            Ok(welcome(&scope, sink, read_missed(&scope, after).await?))
        });
    }
}

/// Asks how a session stands, without keeping it in memory.
#[derive(Clone)]
pub struct Glance;

impl Op for Glance {
    type Output = Attached;

    const IS_USE: bool = false;

    fn run(self, session: &mut Session, reply: Reply<Attached>, _: &mut Context<Session>) {
        reply.send(Ok(joined(&session.scope, false)));
    }
}

/// Takes back a subscriber of a session that has returned to memory.
pub fn resubscribe(scope: &Scope, sink: EventSender) {
    // Another owner may have had the session meanwhile.
    let last = scope.journal.last_seq();
    if sink.floor != last {
        sink.replay(Update::new(scope.journal.id.clone(), AgentId::MAIN, 0, Event::Reset));
    }
    scope.audience.borrow_mut().subscribe(sink, last);
}

fn welcome(scope: &Scope, sink: EventSender, missed: Option<Missed>) -> Attached {
    let (journal, joined) = (&scope.journal, joined(scope, missed.is_none()));
    let mut missed = missed.unwrap_or_else(|| vec![(0, Event::Reset)]);
    if !joined.is_running && !joined.is_reset {
        missed.extend(journal.read(cut_off).into_iter().map(|event| (joined.last_seq, event)));
    }
    for (cursor, event) in missed {
        sink.replay(Update::new(journal.id.clone(), AgentId::MAIN, cursor, event));
    }
    let mut audience = scope.audience.borrow_mut();
    audience.unsubscribe(sink.reader());
    audience.subscribe(sink, joined.last_seq);
    joined
}

fn joined(scope: &Scope, is_reset: bool) -> Attached {
    let (last_seq, is_running) = (scope.journal.last_seq(), scope.audience.borrow().is_in_turn());
    Attached { summary: scope.summary(), last_seq, is_running, is_reset }
}

fn visible_history(state: &SessionState) -> Missed {
    let messages = state.main.transcript.iter().chain(&state.main.held);
    messages.map(|message| (0, Stored::event(message.clone(), &state.header))).collect()
}

/// With no turn running, open calls were cut off by a crash. The next turn stores that.
fn cut_off(state: &SessionState) -> Vec<Event> {
    let StepState::Calling(calls) = &state.main.step else { return Vec::new() };
    let end = |call| ToolEnd::new(call, "Interrupted.".to_owned(), true, None);
    calls.iter().cloned().map(|call| Event::ToolEnded(end(call).into())).collect()
}

/// What the records after `after` say, if adding that to a listener's view is enough.
async fn read_missed(scope: &Scope, after: Seq) -> Result<Option<Missed>> {
    let entries = match scope.journal.last_seq().checked_sub(after) {
        Some(0) => Vec::new(),
        Some(..=MAX_MISSED) => scope.realm.archive.log_after(&scope.journal.id, after).await?,
        _ => return Ok(None),
    };
    let summary = scope.summary();
    Ok(scope.journal.read(|state| retell(state, summary, after, entries)))
}

fn retell(
    state: &SessionState,
    summary: SessionSummary,
    after: Seq,
    entries: Vec<Entry>,
) -> Option<Missed> {
    let is_old_prompt = |old: &Message| old.id.seq() <= after && matches!(old.body, Body::User(_));
    let mut title =
        summary.title.clone().filter(|_| !state.main.transcript.iter().any(is_old_prompt));
    let mut missed = Vec::new();
    for (cursor, entry) in (after..).zip(entries) {
        let mut tell = |event| missed.push((cursor, event));
        let stored =
            |body| Stored::event(Message { id: MessageId::at(cursor + 1), body }, &state.header);
        match entry.data {
            Record::MessageAppended { agent: AgentId::MAIN, body, .. } => {
                let title = title.take_if(|_| matches!(body, Body::User(_)));
                tell(stored(body));
                title.map(Event::Title).into_iter().for_each(tell);
            }
            Record::RequestFinished { agent: AgentId::MAIN, answer: Some(answer), .. } => {
                tell(stored(Body::Model(answer)));
            }
            Record::Compacted { agent: AgentId::MAIN, .. } => tell(Event::Compacted),
            Record::Configured(setting) => {
                if let Setting::Mode(mode) = setting {
                    tell(Event::Mode(mode));
                }
                tell(Event::Configured(summary.clone().into()));
            }
            Record::RevertCommitted => return None,
            _ => {}
        }
    }
    Some(missed)
}
