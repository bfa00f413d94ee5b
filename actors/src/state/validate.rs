//! Checks that an imported log has the properties that Onbook's own logs always have.
//!
//! Providers copy tools and arguments into a request as they are. A history that a server refuses
//! would stay in the session, and fail every turn.

use std::collections::BTreeSet;

use onbook_protocol::{
    Body, CallId, Entry, Message, MessageId, Record, Seq, StepState, ToolCall, ToolDefinition,
    ToolSpec,
};
use serde_json::Value;

use super::{agent::AgentState, replay::replay_with, session::SessionState};

type Checked<T = ()> = Result<T, &'static str>;

/// The state that `log` leaves, or what is wrong with it.
pub fn validate_import(log: Vec<Entry>) -> Result<SessionState, String> {
    let mut hidden = Ok(());
    let replayed = replay_with(1, log, |state, seq, record| {
        // A revert can bring back what a compaction hides.
        if hidden.is_ok() && matches!(record, Record::Compacted { .. }) {
            let history = &state.main.transcript;
            hidden = check_ids(history.iter(), seq).and_then(|()| open_calls(history).map(drop));
        }
    });
    let state = replayed.map_err(|error| error.to_string())?;
    hidden?;
    state.agents().try_for_each(|agent| check_agent(agent, state.last_seq))?;
    check_revert(&state)?;
    Ok(state)
}

fn check_agent(agent: &AgentState, last: Seq) -> Checked {
    check_ids(agent.messages(), last)?;
    let is_tool = |ToolSpec { name, description, schema, .. }| {
        ToolDefinition::is_valid_name(name) && is_json(description, '"') && is_json(schema, '{')
    };
    require(agent.tools().iter().all(is_tool), "a tool's definition is malformed")?;
    let can_wait = |held: &Message| !matches!(held.body, Body::Model(_) | Body::Tool(_));
    require(agent.held.iter().all(can_wait), "an answer or a result is outside the history")?;
    let open = open_calls(&agent.transcript)?;
    let agrees = match &agent.step {
        StepState::Calling(calls) => {
            !calls.is_empty() && calls.len() == open.len() && open == calls.iter().collect()
        }
        StepState::Closed | StepState::Asking => open.is_empty(),
    };
    require(agrees, "the last step's calls are not those without a result")
}

fn check_revert(SessionState { staged_revert, main, last_seq, .. }: &SessionState) -> Checked {
    let Some(staged) = staged_revert else { return Ok(()) };
    let visible = || main.transcript.position(staged.at).map(|at| &main.transcript[..at]);
    let kept = staged.earlier.as_deref().or_else(visible).ok_or("a revert names no message")?;
    check_ids(kept, *last_seq)?;
    require(open_calls(kept)?.is_empty(), "a revert separates a call from its result")
}

/// Reverts and compactions cut at an id, so ids must be unique, and none may be above `last`.
fn check_ids<'a>(messages: impl IntoIterator<Item = &'a Message>, last: Seq) -> Checked {
    let mut seen = BTreeSet::new();
    let is_own = |message: &Message| message.id <= MessageId::at(last) && seen.insert(message.id);
    require(
        messages.into_iter().all(is_own),
        "a message has the id of another, or of a later record",
    )
}

/// The calls at the end of `history` that have no result yet.
fn open_calls(history: &[Message]) -> Checked<BTreeSet<&CallId>> {
    let mut open = BTreeSet::new();
    for message in history {
        match &message.body {
            Body::Tool(result) => require(open.remove(&result.call), "a result has no call")?,
            _ if !open.is_empty() => return Err("a call has no result"),
            Body::Model(answer) => {
                for ToolCall { id, name, arguments } in answer.calls() {
                    let is_call = ToolDefinition::is_valid_name(name) && is_json(arguments, '{');
                    require(is_call && open.insert(id), "a call is malformed or repeated")?;
                }
            }
            _ => {}
        }
    }
    Ok(open)
}

/// Whether `text` is one JSON value of the kind that starts with `opening`.
fn is_json(text: &str, opening: char) -> bool {
    text.trim_start().starts_with(opening) && serde_json::from_str::<Value>(text).is_ok()
}

fn require(holds: bool, problem: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(problem) }
}
