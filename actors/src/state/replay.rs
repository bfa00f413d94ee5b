//! Rebuilds state from a stored log.

use std::collections::BTreeMap;

use onbook_protocol::{AgentId, Body, Entry, Message, MessageId, Record, Seq};

use super::{
    apply::{ReplayError, apply, history_before},
    session::SessionState,
};

/// Replays consecutive records. The one at `first` must be a snapshot.
pub fn replay(first: Seq, entries: Vec<Entry>) -> Result<SessionState, ReplayError> {
    replay_with(first, entries, |_, _, _| {})
}

/// Like [`replay`], and calls `visit` with each later record and the state just before it.
pub fn replay_with(
    first: Seq,
    entries: Vec<Entry>,
    mut visit: impl FnMut(&SessionState, Seq, &Record),
) -> Result<SessionState, ReplayError> {
    let mut entries = entries.into_iter();
    let Some(Record::Snapshot(snapshot)) = entries.next().map(|entry| entry.data) else {
        return Err(ReplayError { seq: first, problem: "should be a snapshot" });
    };
    let mut state = SessionState::from_snapshot(*snapshot, first);
    for entry in entries {
        visit(&state, state.last_seq + 1, &entry.data);
        apply(&mut state, entry)?;
    }
    Ok(state)
}

/// The history before the user message `target`, if a checkpoint covers that message.
pub fn hidden_history(
    log: Vec<Entry>,
    target: MessageId,
) -> Result<Option<Vec<Message>>, ReplayError> {
    let mut summarised = BTreeMap::new();
    let state = replay_with(1, log, |state, seq, record| {
        if let Record::Compacted { agent: AgentId::MAIN, through, .. } = record
            && let Some(last) = state.main.transcript.position(*through)
        {
            summarised.insert(MessageId::at(seq), (state.main.transcript.to_vec(), last));
        }
    })?;
    // Follow the chain of checkpoints, so that messages which were reverted are not found.
    let mut first = state.main.transcript.first().map(|message| message.id);
    let mut found = None;
    while let Some((messages, last)) = first.and_then(|checkpoint| summarised.remove(&checkpoint)) {
        first = messages.first().map(|message| message.id);
        // A prompt that compactions have kept is in several. Only the oldest has nothing of its turn.
        if let Some(index) = messages[..=last].iter().position(|message| message.id == target) {
            let is_prompt = matches!(messages[index].body, Body::User(_));
            found = is_prompt.then(|| history_before(&messages, index));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Grant, Hash, LoadedText, Setting, TextSource, Topic};

    use super::*;
    use crate::fixtures::{
        MAIN, TestSession, entry_of, id, reminder_on, texts, tool_result, user, waking,
    };

    #[test]
    fn a_log_must_start_with_a_snapshot() {
        for log in [vec![], vec![entry_of(Record::RevertCleared)]] {
            assert_eq!(replay(5, log).unwrap_err().to_string(), "record 5 should be a snapshot");
        }
    }

    #[test]
    fn an_error_names_the_record() {
        let mut log = TestSession::new().log;
        log.extend([Record::RevertCleared, Record::RevertCommitted].map(entry_of));
        assert_eq!(replay(1, log).unwrap_err().seq, 3);
    }

    #[test]
    fn a_snapshot_at_any_record_loses_nothing() {
        let mut session = TestSession::new();
        session.say(reminder_on(Topic::Mode, "plan"));
        let [_, answer] = session.turn("one", "1");
        session.apply(Record::PlanApproved { plan: "plan".into() });
        session.apply(Record::ToolAllowed {
            grant: Grant { tool: "shell".to_owned(), is_read_only: true, plugin: None },
        });
        session.apply(Record::Configured(Setting::Profile("clerk".into())));
        let text = LoadedText { source: TextSource::Hooks(id("shop")), version: Hash::default() };
        session.apply(Record::TextLoaded { agent: MAIN, text });
        session.compact(answer);
        session.add_agent(Some(MAIN));
        let [call] = session.open_calls();
        let steering = session.apply(waking(user("steering")));
        session.say(Body::Tool(tool_result(&call, "ok")));
        session.revert(steering);

        for length in 1..=session.log.len() {
            let state = replay(1, session.log[..length].to_vec()).unwrap();
            let json = serde_json::to_string(&entry_of(state.clone().into_snapshot())).unwrap();
            let restored =
                replay(state.last_seq, vec![serde_json::from_str(&json).unwrap()]).unwrap();
            assert_eq!(restored, SessionState { last_snapshot: state.last_seq, ..state });
        }
    }

    #[test]
    fn the_history_before_a_hidden_prompt_is_found_through_each_checkpoint() {
        let mut session = TestSession::new();
        let [one, answer] = session.turn("one", "1");
        let [two, through] = session.turn("two", "2");
        session.compact(through);
        let [reverted, _] = session.turn("reverted", "r");
        session.revert(reverted);
        let [three, through] = session.turn("three", "3");
        session.compact(through);
        let [visible, _] = session.turn("four", "4");

        let cases: [(_, Option<&[&str]>); 6] = [
            (one, Some(&[])),
            (two, Some(&["one", "1"])),
            (three, Some(&["summary"])),
            (answer, None),
            (reverted, None),
            (visible, None),
        ];
        for (target, expected) in cases {
            let found = hidden_history(session.log.clone(), target).unwrap();
            assert_eq!(
                found.map(|it| texts(&it).join(" ")),
                expected.map(|it| it.join(" ")),
                "{target}"
            );
        }
    }
}
