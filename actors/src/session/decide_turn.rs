//! The part of `decide` that begins and ends turns, and that starts calls and asks for their inputs.

use onbook_protocol::{
    AgentId, Approver, Body, Effect, Error, ErrorCode, InputKind, Message, MessageId, Record,
    Result, Seq, StartedCall, StepState, StoredAnswer, StoredInput, Text, ToolDeclarer, TurnEnd,
    TurnId, TurnProgress, TurnWork,
};

use super::decision::{Decision, WriteEffect};
use crate::{
    mailbox::{BegunTurn, CallToStart, NewInput, ResumePoint, SessionView, WriteResult},
    ports::ToolOutput,
    prompt::Tool,
    state::{AgentState, SessionState},
    tools::{INTERRUPTED, NOT_RUN, gate, to_result},
};

/// Makes the history ready for a new turn: no open step, staged revert or leftover subagent.
pub fn begin_turn(
    state: &SessionState,
    agent: &AgentState,
    prompt: Option<&Body>,
) -> Result<Decision> {
    let mut records = if agent.parent.is_none() { end_subagents(state, true) } else { Vec::new() };
    let is_reverting = agent.id == AgentId::MAIN && state.staged_revert.is_some();
    match (is_reverting, prompt) {
        (false, _) => records.extend(close_step(state, agent, true)),
        (true, Some(_)) => records.push(Record::RevertCommitted),
        (true, None) => {
            return Err(Error::new(
                ErrorCode::Busy,
                "a revert is staged; commit or clear it first",
            ));
        }
    }
    let repeated = prompt
        .filter(|_| !is_reverting)
        .and_then(|prompt| start_of_same_prompt(state, agent, prompt));
    let begun = BegunTurn {
        start: repeated.unwrap_or(state.last_seq + records.len() as Seq),
        has_prompt: prompt.is_some() && repeated.is_none(),
        ..BegunTurn::default()
    };
    Ok(Decision::store(records)
        .then(WriteEffect::StopEndedAgents(Some(WriteResult::Begun(begun.into())))))
}

/// The start of the last turn, if that failed and had this prompt. A client that sends a prompt again
/// wants it answered, and the model must not see it twice.
fn start_of_same_prompt(state: &SessionState, agent: &AgentState, prompt: &Body) -> Option<Seq> {
    let (_, start) = state.failed_turn.filter(|(failed, _)| *failed == agent.id)?;
    let last = agent.messages().rfind(|message| matches!(message.body, Body::User(_)))?;
    let is_answered = matches!(agent.transcript.last(), Some(Message { body: Body::Model(_), .. }));
    (last.id > MessageId::at(start) && last.body == *prompt && !is_answered).then_some(start)
}

/// Works out from the history where a turn, or a subagent's part of it, goes on.
pub fn resume_turn(state: &SessionState, agent: &AgentState) -> Decision {
    let own = state.unfinished.started().filter(|turn| turn.agent == agent.id);
    let start = own.and_then(|turn| turn.start).unwrap_or(0);
    let is_answer = |message: &&Message| matches!(message.body, Body::Model(_));
    let last_answer =
        agent.transcript.iter().rfind(is_answer).filter(|it| it.id > MessageId::at(start));
    let mut records = Vec::new();
    let point = match (&agent.step, last_answer) {
        (StepState::Calling(open), Some(Message { body: Body::Model(answer), .. })) => {
            ResumePoint::Calls(
                answer.calls().filter(|call| open.contains(&call.id)).cloned().collect(),
            )
        }
        (StepState::Closed, Some(_)) if agent.transcript.last() == last_answer => {
            ResumePoint::Answered
        }
        _ => {
            records = close_step(state, agent, true);
            ResumePoint::Step
        }
    };
    let progress = own.map(|turn| turn.progress).unwrap_or_else(|| TurnProgress {
        steps: agent.transcript.iter().filter(is_answer).count(),
        ..TurnProgress::default()
    });
    let text = match last_answer {
        Some(Message { body: Body::Model(answer), .. }) => answer.text().into(),
        _ => Text::default(),
    };
    let begun = BegunTurn { start, has_prompt: false, point, progress, text };
    Decision::store(records).then(WriteEffect::Reply(WriteResult::Begun(begun.into())))
}

/// The record that marks the running turn as started, if this is its first request. In an idle
/// session that is also where it is accepted, so that this costs no commit.
pub fn note_first_request(
    view: &SessionView<'_>,
    agent: AgentId,
    start: Seq,
    is_step: bool,
) -> Option<Record> {
    let turn = view.running_turn.filter(|turn| turn.agent == agent)?;
    if let Some(stored) = view.state.unfinished.get(turn.id) {
        return stored.start.is_none().then_some(Record::TurnStarted { turn: turn.id, start });
    }
    let mut turn = turn.clone();
    turn.start = Some(start);
    if is_step {
        turn.work = TurnWork::Continue;
    }
    Some(Record::TurnAccepted(turn.into()))
}

/// Nothing is stored for a turn that was never accepted, or that has ended already.
pub fn end_turn(
    state: &SessionState,
    id: TurnId,
    end: TurnEnd,
    output: Option<Text>,
    trusts_log: bool,
) -> Decision {
    let Some(turn) = state.unfinished.get(id) else { return Decision::default() };
    let mut records = Vec::new();
    if turn.start.is_some() {
        records = end_subagents(state, trusts_log);
        records.extend(
            state.agent(turn.agent).iter().flat_map(|it| close_step(state, it, trusts_log)),
        );
    }
    records.push(Record::TurnEnded { turn: id, end, output });
    Decision::store(records).then(WriteEffect::StopEndedAgents(None))
}

/// No subagent outlives its turn.
fn end_subagents(state: &SessionState, trusts_log: bool) -> Vec<Record> {
    let subagents = state.agents().filter(|agent| agent.parent.is_some());
    subagents.flat_map(|agent| end_agent(state, agent, trusts_log)).collect()
}

pub fn end_agent(state: &SessionState, agent: &AgentState, trusts_log: bool) -> Vec<Record> {
    let mut records = close_step(state, agent, trusts_log);
    records.push(Record::AgentEnded { agent: agent.id });
    records
}

/// The records that close an open step. A call is known not to have run only if the log can be
/// trusted to show every start. That of a copy, or of format 1, has no unfinished turn, and cannot.
pub fn close_step(state: &SessionState, agent: &AgentState, trusts_log: bool) -> Vec<Record> {
    let unfinished = &state.unfinished;
    let interrupted = |call| {
        let is_issued =
            unfinished.last_input(call).is_some_and(|input| input.kind == InputKind::Tool);
        let has_not_run = trusts_log
            && unfinished.started().is_some()
            && unfinished.started_call(call).is_none()
            && !is_issued;
        let output = ToolOutput::error(if has_not_run { NOT_RUN } else { INTERRUPTED });
        Record::message(agent.id, Body::Tool(to_result(call, &output, usize::MAX)))
    };
    match &agent.step {
        StepState::Closed => Vec::new(),
        StepState::Asking => {
            vec![Record::RequestFinished { agent: agent.id, answer: None, usage: None }]
        }
        StepState::Calling(open) => open.iter().map(interrupted).collect(),
    }
}

/// The last check before a tool runs. The start of any call that could have an effect is stored first.
pub fn start_call(view: &SessionView<'_>, start: CallToStart) -> Result<Decision> {
    let CallToStart { agent, input, tools, has_new_arguments, cancel } = start;
    let forbidden = |why: String| Error::new(ErrorCode::Forbidden, why);
    if cancel.is_cancelled() {
        return Err(forbidden(NOT_RUN.to_owned()));
    }
    let tool = gate::find(view, &tools, agent, &input.call.name).map_err(forbidden)?;
    let mut allowed = gate::admit(view, agent, tool).map_err(forbidden)?;
    allowed.is_read_only |= input.is_read_only;
    if let Tool::Client(_, declarer) = allowed.tool {
        let approver =
            if declarer == ToolDeclarer::Admin { Approver::Admin } else { Approver::User };
        return open_input(view, agent, InputKind::Tool, approver, input);
    }
    let is_new = view.state.unfinished.started_call(&input.call.id).is_none();
    let record = (is_new && allowed.tool.info().effect != Effect::Read).then(|| {
        Record::CallStarted(StartedCall {
            call: input.call.id.clone(),
            arguments: has_new_arguments.then(|| input.call.arguments.as_str().into()),
            subagent: None,
            parent: None,
            is_read_only: allowed.is_read_only,
        })
    });
    Ok(Decision::store(record).then(WriteEffect::Reply(WriteResult::Call(allowed.into()))))
}

pub fn open_input(
    view: &SessionView<'_>,
    agent: AgentId,
    kind: InputKind,
    approver: Approver,
    NewInput { call, is_read_only, checked_by, note }: NewInput,
) -> Result<Decision> {
    let turn = view.state.unfinished.started();
    let turn = turn.ok_or_else(|| Error::new(ErrorCode::Forbidden, NOT_RUN))?.id;
    let created_ms = view.now.unix_ms();
    let timeout_ms =
        view.snapshot.settings().permission_timeout.as_millis().try_into().unwrap_or(i64::MAX);
    let expires_ms = created_ms.saturating_add(timeout_ms);
    let input = StoredInput {
        turn,
        agent,
        call,
        kind,
        approver,
        is_read_only,
        checked_by,
        note,
        created_ms,
        expires_ms,
        answer: None,
    };
    Ok(Decision::store([Record::InputOpened(input.into())]))
}

pub fn answer_inputs(state: &SessionState, answers: Vec<(String, StoredAnswer)>) -> Decision {
    let is_open = |(key, _): &(String, StoredAnswer)| {
        state.unfinished.open_inputs().any(|it| it.key() == *key)
    };
    Decision::store(
        answers
            .into_iter()
            .filter(is_open)
            .map(|(key, answer)| Record::InputAnswered { key, answer }),
    )
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Block;

    use super::*;
    use crate::fixtures::{MAIN, TestSession, tool_result, user};

    fn begun(decision: Decision) -> BegunTurn {
        match decision.effect {
            WriteEffect::Reply(WriteResult::Begun(begun))
            | WriteEffect::StopEndedAgents(Some(WriteResult::Begun(begun))) => *begun,
            _ => panic!("the turn did not begin"),
        }
    }

    fn interrupt(session: &mut TestSession, turn: TurnId, trusts_log: bool) {
        for record in
            end_turn(&session.state, turn, TurnEnd::Interrupted("why".into()), None, trusts_log)
                .records
        {
            session.apply(record);
        }
    }

    #[test]
    fn a_turn_goes_on_with_its_open_calls_its_last_answer_or_a_new_step() {
        let mut session = TestSession::new();
        session.start_turn(true);
        session.say(user("prompt"));
        let point =
            |session: &TestSession| begun(resume_turn(&session.state, &session.state.main)).point;
        assert_eq!(point(&session), ResumePoint::Step);

        let [done, open] = session.open_calls();
        session.say(Body::Tool(tool_result(&done, "ok")));
        assert!(
            matches!(point(&session), ResumePoint::Calls(calls) if calls.len() == 1 && calls[0].id == open)
        );
        session.say(Body::Tool(tool_result(&open, "ok")));
        assert_eq!(point(&session), ResumePoint::Step);

        session.request();
        assert_eq!(resume_turn(&session.state, &session.state.main).records.len(), 1);
        session.answer([Block::Text("done".into())]);
        assert_eq!(point(&session), ResumePoint::Answered);
    }

    #[test]
    fn an_interrupted_call_is_known_not_to_have_run_only_if_the_log_can_show_that() {
        for (trusts_log, second) in [(true, NOT_RUN), (false, INTERRUPTED)] {
            let mut session = TestSession::new();
            let turn = session.start_turn(true);
            let [call, _] = session.open_calls();
            session.apply(Record::CallStarted(StartedCall {
                call,
                arguments: None,
                subagent: None,
                parent: None,
                is_read_only: false,
            }));
            session.add_agent(Some(MAIN));
            interrupt(&mut session, turn, trusts_log);
            assert_eq!(session.visible()[1..], [INTERRUPTED, second]);
            assert!(session.state.others.is_empty() && session.state.unfinished.turns.is_empty());
        }
    }

    #[test]
    fn the_prompt_of_a_failed_turn_is_not_added_again() {
        let mut session = TestSession::new();
        let start = session.state.last_seq;
        let turn = session.start_turn(false);
        session.say(user("prompt"));
        let begin = |session: &TestSession, text| {
            begun(begin_turn(&session.state, &session.state.main, Some(&user(text))).unwrap())
        };
        assert!(begin(&session, "prompt").has_prompt);
        interrupt(&mut session, turn, true);
        assert!(begin(&session, "other").has_prompt);
        let repeated = begin(&session, "prompt");
        assert_eq!((repeated.has_prompt, repeated.start), (false, start));
    }
}
