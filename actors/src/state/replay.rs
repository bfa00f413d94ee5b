//! Rebuilds state from a stored log.

use std::collections::BTreeMap;

use onbook_protocol::{AgentId, Body, Entry, Message, MessageId, Record, Seq};

use super::{
    apply::{ReplayError, apply},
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

/// The history before the user message `target`, if a checkpoint has replaced that message.
pub fn hidden_history(
    log: Vec<Entry>,
    target: MessageId,
) -> Result<Option<Vec<Message>>, ReplayError> {
    let mut summarised = BTreeMap::new();
    let state = replay_with(1, log, |state, seq, record| {
        if let Record::Compacted { agent: AgentId::MAIN, through, .. } = record
            && let Some(last) = state.main.transcript.position(*through)
        {
            summarised.insert(MessageId::at(seq), state.main.transcript[..=last].to_vec());
        }
    })?;
    // Follow the chain of checkpoints, so that messages which were reverted are not found.
    let mut first = state.main.transcript.first().map(|message| message.id);
    while let Some(mut messages) = first.and_then(|checkpoint| summarised.remove(&checkpoint)) {
        if let Some(index) = messages.iter().position(|message| message.id == target) {
            let is_prompt = matches!(messages[index].body, Body::User(_));
            messages.truncate(index);
            return Ok(is_prompt.then_some(messages));
        }
        first = messages.first().map(|message| message.id);
    }
    Ok(None)
}
