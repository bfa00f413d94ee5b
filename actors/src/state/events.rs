//! The events of each record. Live updates and catch-up both use [`events`].

use onbook_protocol::{
    AgentId, Body, Entry, Event, Message, MessageId, Record, Seq, SessionId, Setting, Stored,
    ToolEnd, TurnEnd,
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
                events.push((*agent, Delivery::Live, Event::ToolEnded(ToolEnd::of(result).into())));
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
        Record::Configured(Setting::Title(title)) => {
            events.push((MAIN, Delivery::Everyone, Event::Title(title.to_string())));
        }
        Record::Configured(Setting::ClientTools(_) | Setting::Confined | Setting::Context(_)) => {}
        Record::TurnEnded {
            turn,
            end: end @ (TurnEnd::Failed(_) | TurnEnd::Interrupted(_)),
            ..
        } => {
            events.push((
                MAIN,
                Delivery::CatchUp,
                Event::Ended(end.result().map_err(|error| error.with_turn(*turn))),
            ));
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
        Record::RevertCommitted | Record::Retracted { agent: MAIN, .. } => {
            events.push((MAIN, Delivery::Subscribers, Event::Reset))
        }
        _ => {}
    }
    events
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Block, Topic};

    use super::*;
    use crate::fixtures::{
        MAIN, TestSession, answer_of, entry_of, id, model_text, reminder_on, revert_to, synthetic,
        tool_result, user, waking,
    };

    fn events_of(session: &TestSession, record: Record) -> Vec<(Delivery, Event)> {
        let all = events(&session.id, &session.state.info, 7, &entry_of(record));
        all.into_iter().map(|(_, delivery, event)| (delivery, event)).collect()
    }

    #[test]
    fn each_record_has_its_events_and_their_listeners() {
        let mut session = TestSession::new();
        session.say(user("the title"));
        let stored = |body| {
            Stored::event(Message { id: MessageId::at(7), body }, &session.state.info.header)
        };
        let reminder = reminder_on(Topic::Date, "today");
        let result = Body::Tool(tool_result(&id("call"), "ok"));
        let ended = Event::ToolEnded(ToolEnd::new(id("call"), "ok".to_owned(), false, None).into());
        let finished = |answer| Record::RequestFinished { agent: MAIN, answer, usage: None };
        let cases = [
            (
                Record::message(MAIN, user("hi")),
                vec![(Delivery::OtherSubscribers, stored(user("hi")))],
            ),
            (waking(synthetic("hi")), vec![(Delivery::OtherSubscribers, stored(synthetic("hi")))]),
            (Record::message(MAIN, reminder.clone()), vec![(Delivery::CatchUp, stored(reminder))]),
            (
                Record::message(MAIN, result.clone()),
                vec![(Delivery::CatchUp, stored(result)), (Delivery::Live, ended)],
            ),
            (
                finished(Some(answer_of([Block::Text("hi".into())]))),
                vec![(Delivery::CatchUp, stored(model_text("hi")))],
            ),
            (finished(None), vec![]),
            (
                Record::Compacted {
                    agent: MAIN,
                    summary: "s".into(),
                    through: MessageId::at(2),
                    kept: vec![],
                },
                vec![(Delivery::Everyone, Event::Compacted)],
            ),
            (Record::RevertStaged(revert_to(MessageId::at(2))), vec![]),
            (Record::RevertCommitted, vec![(Delivery::Subscribers, Event::Reset)]),
        ];
        for (record, expected) in cases {
            assert_eq!(events_of(&session, record.clone()), expected, "{record:?}");
        }
    }

    #[test]
    fn the_first_prompt_announces_the_title() {
        let events = events_of(&TestSession::new(), Record::message(MAIN, user("Fix\nit")));
        assert_eq!(events[1..], [(Delivery::Everyone, Event::Title("Fix it".to_owned()))]);
    }

    #[test]
    fn a_setting_is_announced_with_its_new_value() {
        let session = TestSession::new();
        let events = events_of(&session, Record::Configured(Setting::Mode(id("plan"))));
        assert!(
            matches!(&events[..], [(_, Event::Mode(mode)), (_, Event::Configured(summary))] if *mode == "plan" && summary.mode == "plan")
        );
        let events = events_of(&session, Record::Configured(Setting::Model("fast".into())));
        assert!(
            matches!(&events[..], [(_, Event::Configured(summary))] if summary.model.as_deref() == Some("fast"))
        );
    }
}
