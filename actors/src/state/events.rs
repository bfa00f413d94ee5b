//! The events of each record. Live updates and catch-up both use [`events`].

use onbook_protocol::{
    AgentId, Body, Entry, Event, Message, MessageId, Record, Seq, SessionId, Setting, Stored,
    ToolEnd,
};

use super::info::{SessionInfo, title_of};

/// Which listeners need an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Everyone,
    /// Everyone except the reader of the running turn's own events.
    Subscribers,
    /// Like `Subscribers`, and without the one who sent the message.
    OtherSubscribers,
    /// Only live listeners. A listener who catches up gets the stored message instead.
    Live,
    /// Only a listener who catches up. Live listeners have had it piece by piece, or never need it.
    CatchUp,
}

/// The events of the record at `seq`. `info` is the session's, just before that record.
pub fn events(
    session: &SessionId,
    info: &SessionInfo,
    seq: Seq,
    entry: &Entry,
) -> Vec<(AgentId, Delivery, Event)> {
    const MAIN: AgentId = AgentId::MAIN;
    let stored = |body| Stored::event(Message { id: MessageId::at(seq), body }, &info.header);
    let mut events = Vec::new();
    match &entry.data {
        Record::MessageAppended { agent, body, .. } => {
            let is_sent = matches!(body, Body::User(_) | Body::Synthetic(_));
            let delivery = if is_sent { Delivery::OtherSubscribers } else { Delivery::CatchUp };
            events.push((*agent, delivery, stored(body.clone())));
            if let Body::Tool(result) = body {
                let end = ToolEnd::new(result.call.clone(), body.text(), result.is_error, None);
                events.push((*agent, Delivery::Live, Event::ToolEnded(end.into())));
            }
            if let (Body::User(parts), None) = (body, &info.title)
                && let Some(title) = title_of(parts)
            {
                events.push((MAIN, Delivery::Everyone, Event::Title(title.to_string())));
            }
        }
        Record::RequestFinished { agent, answer: Some(answer), .. } => {
            events.push((*agent, Delivery::CatchUp, stored(Body::Model(answer.clone()))));
        }
        Record::Configured(setting) => {
            if let Setting::Mode(mode) = setting {
                events.push((MAIN, Delivery::Everyone, Event::Mode(mode.clone())));
            }
            let mut info = info.clone();
            info.apply(entry);
            events.push((
                MAIN,
                Delivery::Everyone,
                Event::Configured(info.summary(session).into()),
            ));
        }
        Record::Compacted { agent, .. } => {
            events.push((*agent, Delivery::Everyone, Event::Compacted))
        }
        Record::RevertCommitted => events.push((MAIN, Delivery::Subscribers, Event::Reset)),
        _ => {}
    }
    events
}
