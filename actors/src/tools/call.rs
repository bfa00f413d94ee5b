//! Takes one call from the model's answer to its stored result: the checks, approval, the gate again,
//! the tool, and `PostToolUse` hooks. How far it has got is in the log, so any process can go on.
//!
//! Nothing here is dropped on a cancel. Each wait on the outside ends by itself instead.

use onbook_protocol::{
    AnswerValue, Approver, Body, ErrorCode, Event, Hash, InputKind, LoadedText, Part, Result, Seq,
    StartedCall, StoredDiff, StoredInput, ToolCall,
};
use tracing::Instrument;

use super::{
    checks::{self, CallFacts, CheckedCall},
    context::{CallContext, Refusal},
    external,
    result::{INTERRUPTED, NOT_RUN, to_result},
    session_tools::{self, PlanArgs, TaskProgress},
};
use crate::{
    hooks,
    mailbox::{CallToStart, NewInput, Write, WriteResult},
    ports::{Caller, HookDecision, HookOutput, HookPayload, ToolOutput},
    prompt::Tool,
    spans,
    tenant::folders,
};

const WITHHELD: &str = "The call has run, but its result is withheld.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallProgress {
    Ended,
    /// Nothing can be done until a record after `seen` answers an input.
    Waiting {
        seen: Seq,
    },
}

/// Takes a call as far as it can go now.
pub async fn advance(
    cx: &CallContext,
    call: &ToolCall,
    catalog_sync: Result<(), Refusal>,
) -> Result<CallProgress> {
    let facts = CallFacts::read(cx, call).await?;
    let started = facts.started.clone();
    let checked = match (&started, facts.input.clone()) {
        (Some(started), _) => checks::check_started(cx, call, started, facts, catalog_sync)
            .await
            .ok_or_else(|| INTERRUPTED.to_owned()),
        (None, None) => checks::check_new(cx, call, facts, catalog_sync).await,
        (None, Some(input)) => match (&input.answer, input.kind) {
            (None, _) => return Ok(CallProgress::Waiting { seen: facts.last_seq }),
            (Some(answer), InputKind::Tool) => {
                return finish_client_call(cx, call, &input, &answer.value).await;
            }
            (Some(answer), _) => {
                checks::check_answered(cx, &input, &answer.value, facts.allowed, catalog_sync).await
            }
        },
    };
    match checked {
        Ok(checked @ CheckedCall { approver: Some(approver), .. }) => {
            ask(cx, call, checked, approver).await
        }
        Ok(checked) => run(cx, call, checked, started.as_ref()).await,
        Err(refusal) => {
            // The name of an unknown tool is the model's own text.
            let is_known = cx.tools.snapshot.catalog.tenant_tools.get(&call.name).is_some();
            let name = if is_known { &call.name } else { "unknown" };
            spans::record_failure(&spans::call(cx.turn.link.id(), name, &call.id), "refused");
            store_result(cx, call, ToolOutput::error(refusal)).await
        }
    }
}

async fn ask(
    cx: &CallContext,
    call: &ToolCall,
    checked: CheckedCall,
    approver: Approver,
) -> Result<CallProgress> {
    let turn = &cx.turn;
    let shown = external::with_proposal(turn, &checked.allowed, &checked.input.call).await;
    if turn.cancel.is_cancelled() {
        return store_result(cx, call, ToolOutput::error(NOT_RUN)).await;
    }
    let input = NewInput { call: shown.clone(), ..checked.input }.into();
    let seen = turn.link.store(Write::OpenApproval { agent: turn.agent, approver, input }).await?;
    let payload = HookPayload::Notification { call: &shown };
    turn.cancel.run_until_cancelled(hooks::notify(&turn.link, turn.agent, payload)).await;
    Ok(CallProgress::Waiting { seen })
}

/// `earlier` is there if the call has been started before.
async fn run(
    cx: &CallContext,
    call: &ToolCall,
    CheckedCall { input, allowed, .. }: CheckedCall,
    earlier: Option<&StartedCall>,
) -> Result<CallProgress> {
    let allowed = match start(cx, call, &input, &allowed.caller).await {
        Ok(WriteResult::Call(allowed)) => allowed,
        Ok(WriteResult::Stored(seen)) => return Ok(CallProgress::Waiting { seen }),
        Err(refusal) if earlier.is_none() => {
            return store_result(cx, call, ToolOutput::error(refusal)).await;
        }
        _ => return store_result(cx, call, ToolOutput::error(INTERRUPTED)).await,
    };
    if earlier.is_none() {
        cx.turn.emit(Event::ToolStarted(call.id.clone()));
    }
    let span = spans::call(cx.turn.link.id(), &input.call.name, &call.id);
    let mut loaded = None;
    let output = match &allowed.tool {
        Tool::ExitPlan => return approve_plan(cx, call, &input).await,
        Tool::Skill => {
            let skill = session_tools::load_skill(cx, &allowed.caller, &input.call.arguments).await;
            loaded = skill.as_ref().ok().map(|(_, loaded)| loaded.clone());
            skill.map(|(text, _)| text.into())
        }
        Tool::Task => {
            let task = session_tools::run_task(cx, &input.call, earlier.and_then(|it| it.subagent));
            match task.instrument(span.clone()).await {
                Ok(TaskProgress::Waiting { seen }) => return Ok(CallProgress::Waiting { seen }),
                Ok(TaskProgress::Ended(output)) => Ok(output),
                Err(refusal) => Err(refusal),
            }
        }
        Tool::External(tool) => {
            let output = external::run(&cx.turn, &**tool, &input.call, &allowed)
                .instrument(span.clone())
                .await;
            // What a built-in tool says is about the session's own files.
            Ok(ToolOutput { is_public_error: output.is_error && tool.info().uses_folder, ..output })
        }
        Tool::Client(..) => Err(NOT_RUN.to_owned()),
    };
    let output = output.unwrap_or_else(ToolOutput::error);
    if output.is_error {
        spans::record_failure(&span, "tool_error");
    }
    drop(span);
    finish_with_hooks(cx, call, &input, output, loaded).await
}

/// The mode or the catalog may have changed since the first check. This one goes through the
/// session's queue, so it also sees a switch of mode that is still being stored. For a tool that the
/// client runs, it stores an input.
async fn start(
    cx: &CallContext,
    call: &ToolCall,
    input: &NewInput,
    caller: &Caller,
) -> Result<WriteResult, Refusal> {
    let turn = &cx.turn;
    if caller.has_folder() {
        let checked = folders::check_confinement(&turn.link.tenant, caller).await;
        checked.map_err(|why| format!("Refused: {why}"))?;
    }
    let start = CallToStart {
        agent: turn.agent,
        input: input.clone(),
        tools: cx.tools.clone(),
        has_new_arguments: input.call.arguments != *call.arguments,
        cancel: turn.cancel.clone(),
    };
    turn.link.write(Write::StartCall(start.into())).await.map_err(|error| match error.code() {
        ErrorCode::Forbidden => error.to_string(),
        _ => NOT_RUN.to_owned(),
    })
}

async fn finish_client_call(
    cx: &CallContext,
    call: &ToolCall,
    input: &StoredInput,
    answer: &AnswerValue,
) -> Result<CallProgress> {
    let output = match answer {
        AnswerValue::Result { text, is_error } => {
            ToolOutput { is_error: *is_error, ..text.as_str().into() }
        }
        _ => ToolOutput::error(
            "The client gave no result in time. The call may or may not have taken effect.",
        ),
    };
    // The client has run it, so the span only marks the arrival of its result.
    let span = spans::call(cx.turn.link.id(), &call.name, &call.id);
    if output.is_error {
        spans::record_failure(&span, "tool_error");
    }
    drop(span);
    finish_with_hooks(cx, call, &checks::as_new(input), output, None).await
}

/// The result is stored with the plan and the switch of mode, so that no crash can separate them.
/// What hooks add therefore follows it as a message.
async fn approve_plan(cx: &CallContext, call: &ToolCall, input: &NewInput) -> Result<CallProgress> {
    let agent = cx.turn.agent;
    let mut output = ToolOutput::from("The plan is approved. Carry it out.");
    let PlanArgs { plan } = serde_json::from_str(&input.call.arguments).unwrap_or_default();
    let result = to_result(&call.id, &output, usize::MAX);
    match cx.turn.link.write(Write::ApprovePlan { agent, plan: plan.into(), result }).await {
        Err(refusal) if refusal.code() == ErrorCode::Forbidden => {
            output = ToolOutput::error(refusal.to_string());
            store_result(cx, call, output.clone()).await?;
        }
        stored => _ = stored?,
    }
    let (notes, _) = run_post_hooks(cx, input, &output).await;
    if !notes.is_empty() {
        cx.turn
            .link
            .write(Write::TellModel { agent, body: Body::Synthetic(notes.join("\n").into()) })
            .await?;
    }
    Ok(CallProgress::Ended)
}

async fn finish_with_hooks(
    cx: &CallContext,
    call: &ToolCall,
    input: &NewInput,
    output: ToolOutput,
    loaded: Option<LoadedText>,
) -> Result<CallProgress> {
    let (notes, replacement) = run_post_hooks(cx, input, &output).await;
    let hook_bytes = notes.iter().map(|note| "\n".len() + note.len()).sum();
    let output = notes.into_iter().fold(replacement.unwrap_or(output), ToolOutput::text);
    finish(cx, call, output, hook_bytes, loaded).await
}

/// What hooks add to a call's result, and what the model is shown in place of that result.
async fn run_post_hooks(
    cx: &CallContext,
    input: &NewInput,
    output: &ToolOutput,
) -> (Vec<String>, Option<ToolOutput>) {
    let mut notes = Vec::from_iter(input.note.clone());
    if !cx.turn.link.tenant.snapshot().catalog.has_hooks() {
        return (notes, None);
    }
    let result = &output.parts.iter().map(Part::as_str).collect::<Vec<_>>().join("\n");
    let payload = HookPayload::PostToolUse { call: &input.call, result, is_error: output.is_error };
    let Some(HookOutput { decision, context, result: redacted, withholds_result, .. }) =
        cx.run_hooks(payload).await
    else {
        // The turn was cancelled, so no hook has had its chance to redact the result.
        let is_withheld = result != INTERRUPTED && hooks::exist(&cx.turn.link, payload);
        return (notes, is_withheld.then(|| ToolOutput::error(WITHHELD)));
    };
    if let HookDecision::Block(why) = decision {
        notes.push(format!("A plugin's hook objects: {why}"));
    }
    notes.extend(context);
    if withholds_result {
        return (notes, Some(ToolOutput::error(WITHHELD)));
    }
    let replace = |text| ToolOutput { parts: Vec::new(), ..output.clone() }.text(text);
    (notes, redacted.map(replace))
}

async fn store_result(
    cx: &CallContext,
    call: &ToolCall,
    output: ToolOutput,
) -> Result<CallProgress> {
    finish(cx, call, output, 0, None).await
}

async fn finish(
    cx: &CallContext,
    call: &ToolCall,
    output: ToolOutput,
    hook_bytes: usize,
    loaded: Option<LoadedText>,
) -> Result<CallProgress> {
    let link = &cx.turn.link;
    let mut result = to_result(&call.id, &output, link.tenant.settings().limits.tool_result_bytes);
    result.is_public_error = output.is_public_error;
    result.diff = output.diff.as_ref().and_then(StoredDiff::of);
    result.hook_bytes = hook_bytes.try_into().unwrap_or(u32::MAX);
    if result.is_error {
        let texts = [call.name.as_str(), &call.arguments]
            .into_iter()
            .chain(result.parts.iter().map(Part::as_str));
        cx.failures.borrow_mut().push(Hash::of(Vec::from_iter(texts).join("\n").as_bytes()));
    }
    link.write(Write::FinishCall { agent: cx.turn.agent, result, diff: output.diff, loaded })
        .await
        .map(|_| CallProgress::Ended)
}
