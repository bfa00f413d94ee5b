//! Works out the events that a listener has missed. Each has the cursor from which it would be sent
//! again.

use onbook_protocol::{
    AgentId, Body, Entry, Event, Message, Seq, SessionId, StepState, Stored, ToolEnd,
};

use crate::{
    inspect,
    state::{Delivery, SessionState, events},
};

/// A listener who has missed more records than this starts again from the first message.
pub const MAX_MISSED: Seq = 4096;

/// Whether the conversation has more than the state does: compacted messages, or failed turns.
pub fn has_hidden_history(state: &SessionState) -> bool {
    let is_checkpoint = |message: &Message| matches!(message.body, Body::Checkpoint(_));
    state.has_failures || state.main.transcript.iter().any(is_checkpoint)
}

/// The events of a whole log. `None` if the records before the last snapshot cannot be replayed.
pub fn whole_history(log: Vec<Entry>, state: &SessionState) -> Option<Vec<(Seq, Event)>> {
    let events = inspect::history_events(log, &state.info.header).ok()?;
    Some(events.into_iter().map(|event| (0, event)).collect())
}

pub fn visible_history(state: &SessionState) -> Vec<(Seq, Event)> {
    let messages = state.main.messages().cloned();
    messages.map(|message| (0, Stored::event(message, &state.info.header))).collect()
}

/// The main agent's events in `entries`, which follow record `after`. `None` if one of them
/// rewrites the history, so that the listener must start again.
pub fn missed_events(
    id: &SessionId,
    state: &SessionState,
    after: Seq,
    entries: &[Entry],
) -> Option<Vec<(Seq, Event)>> {
    let mut info = state.info.clone();
    // The title comes from the first prompt, so a listener who has had none needs the title too.
    if !state
        .main
        .transcript
        .iter()
        .any(|it| it.id.seq() <= after && matches!(it.body, Body::User(_)))
    {
        info.title = None;
    }
    let mut missed = Vec::new();
    for (cursor, entry) in (after..).zip(entries) {
        for (agent, delivery, event) in events(id, &info, cursor + 1, entry) {
            match event {
                Event::Reset => return None,
                _ if agent != AgentId::MAIN || delivery == Delivery::Live => {}
                // A compaction may have hidden the first prompt, so this one need not be the title.
                Event::Title(_) => missed.extend(
                    state.info.title.as_ref().map(|it| (cursor, Event::Title(it.to_string()))),
                ),
                event => missed.push((cursor, event)),
            }
        }
        info.apply(entry);
        // Once the listener has been sent a title, that is the session's real one.
        if info.title.is_some() {
            info.title = state.info.title.clone();
        }
    }
    Some(missed)
}

/// The ends of calls that are open although no turn is running. They are those of a copy or of
/// format 1, and the next turn will store that they were cut off.
pub fn interrupted_calls(state: &SessionState) -> Vec<(Seq, Event)> {
    let StepState::Calling(calls) = &state.main.step else { return Vec::new() };
    let end = |call| ToolEnd::new(call, "Interrupted.".to_owned(), true, None);
    calls.iter().cloned().map(|call| (state.last_seq, Event::ToolEnded(end(call).into()))).collect()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Record;

    use super::*;
    use crate::fixtures::{MAIN, TestSession, user};

    fn missed(session: &TestSession, after: Seq) -> Option<Vec<(Seq, String)>> {
        let events =
            missed_events(&session.id, &session.state, after, &session.log[after as usize..])?;
        let describe = |event| match event {
            Event::Stored(stored) => stored.message().text(),
            other => format!("{other:?}"),
        };
        Some(events.into_iter().map(|(cursor, event)| (cursor, describe(event))).collect())
    }

    #[test]
    fn a_listener_gets_the_main_agents_missed_messages_and_the_title_once() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        let subagent = session.add_agent(Some(MAIN));
        session.apply(Record::message(subagent, user("task")));
        session.say(user("two"));
        let all = [(1, "one"), (1, r#"Title("one")"#), (3, "1"), (6, "two")]
            .map(|(cursor, text)| (cursor, text.to_owned()));
        assert_eq!(missed(&session, 1).unwrap(), all);
        assert_eq!(missed(&session, 2).unwrap(), all[2..]);
    }

    #[test]
    fn a_listener_who_has_missed_a_revert_starts_again() {
        let mut session = TestSession::new();
        let [prompt, answer] = session.turn("one", "1");
        session.revert(prompt);
        assert_eq!(missed(&session, answer.seq()), None);
        assert_eq!(missed(&session, session.state.last_seq), Some(Vec::new()));
    }
}
