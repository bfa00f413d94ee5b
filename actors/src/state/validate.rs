//! Checks that an imported log has the properties that Onbook's own logs always have.
//!
//! Providers copy tools and arguments into a request as they are. A history that a server refuses
//! would stay in the session, and fail every turn.

use std::{collections::BTreeSet, ops::Deref};

use onbook_protocol::{
    Body, CallId, DeclaredTool, Entry, Message, MessageId, Record, Seq, StepState, ToolCall,
    ToolDefinition, ToolSpec,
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
    let is_tool = |it: &DeclaredTool| {
        ToolDefinition::is_valid_name(&it.tool.name) && it.tool.parameters.is_object()
    };
    require(state.info.client_tools.iter().all(is_tool), "a client tool is malformed")?;
    Ok(state)
}

fn check_agent(agent: &AgentState, last: Seq) -> Checked {
    check_ids(agent.messages(), last)?;
    let is_tool = |ToolSpec { name, description, schema, .. }| {
        ToolDefinition::is_valid_name(name) && is_json(description, '"') && is_json(schema, '{')
    };
    let earlier = agent
        .tool_history
        .iter()
        .flat_map(|list| list.tools.deref().0.iter())
        .map(|tool| tool.spec());
    require(agent.tools().iter().chain(earlier).all(is_tool), "a tool's definition is malformed")?;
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use onbook_protocol::{Block, Encoded, ToolSet};

    use super::*;
    use crate::fixtures::{
        TestSession, answer_of, history, id, model_text, revert_to, tool_call, tool_result, user,
    };

    /// The log of a session with one answered call, after `damage` has been done to its state.
    fn import(damage: fn(&mut SessionState)) -> Result<SessionState, String> {
        let mut session = TestSession::new();
        session.say(user("prompt"));
        let [call] = session.open_calls();
        session.say(Body::Tool(tool_result(&call, "ok")));
        damage(&mut session.state);
        session.apply(session.state.clone().into_snapshot());
        validate_import(session.log)
    }

    #[test]
    fn onbooks_own_logs_pass_at_every_record() {
        let mut session = TestSession::new();
        let [_, through] = session.turn("one", "1");
        let [call] = session.open_calls();
        let steering = session.say(user("steering"));
        session.say(Body::Tool(tool_result(&call, "ok")));
        session.compact(through);
        session.revert(steering);
        for length in 1..=session.log.len() {
            assert_eq!(validate_import(session.log[..length].to_vec()).err(), None, "{length}");
        }
        assert_eq!(import(|_| {}).err(), None);
    }

    #[test]
    fn what_no_provider_would_take_is_refused() {
        type Damage = fn(&mut SessionState);
        let cases: [(Damage, &str); 11] = [
            (|it| it.main.transcript.rewrite(|all| _ = all.remove(1)), "a result has no call"),
            (
                |it| it.main.transcript.rewrite(|all| all[2].body = user("hi")),
                "a call has no result",
            ),
            (|it| it.main.transcript.rewrite(|all| all.truncate(2)), "the last step's calls"),
            (|it| it.main.step = StepState::Calling(Vec::new()), "the last step's calls"),
            (|it| it.main.transcript.rewrite(|all| all[0].id = all[1].id), "the id of another"),
            (
                |it| it.main.transcript.rewrite(|all| all[0].id = MessageId::at(99)),
                "a later record",
            ),
            (|it| it.main.held = history([model_text("hi")]), "outside the history"),
            (
                |it| {
                    it.main.transcript =
                        history([Body::Model(answer_of([Block::Call(tool_call("read", "[]"))]))])
                            .into()
                },
                "a call is malformed",
            ),
            (
                |it| {
                    it.main.mcp_tools = Some(Encoded::new(ToolSet(vec![Arc::new(
                        ToolDefinition::new("a b", "", &serde_json::json!({})),
                    )])))
                },
                "definition is malformed",
            ),
            (|it| it.staged_revert = Some(revert_to(MessageId::at(99))), "names no message"),
            (|it| it.staged_revert = Some(revert_to(it.main.transcript[2].id)), "separates a call"),
        ];
        for (damage, expected) in cases {
            let problem = import(damage).err().unwrap_or_default();
            assert!(problem.contains(expected), "{expected}: {problem:?}");
        }
    }

    #[test]
    fn history_that_a_checkpoint_hides_is_checked_too() {
        let mut session = TestSession::new();
        session.state.main.transcript =
            history([Body::Tool(tool_result(&id("call"), "ok"))]).into();
        session.apply(session.state.clone().into_snapshot());
        session.compact(MessageId::at(1));
        assert_eq!(validate_import(session.log).err().as_deref(), Some("a result has no call"));
    }
}
