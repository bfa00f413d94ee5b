//! Takes one call from the model's answer to its stored result: the gate, `PreToolUse` hooks,
//! approval, the gate again, the tool, and `PostToolUse` hooks.
//!
//! Nothing here is dropped on a cancel. Each wait on the outside ends by itself instead.

use std::sync::Arc;

use onbook_protocol::{Body, ErrorCode, Event, Hash, LoadedText, Part, Result, ToolCall, ToolUse};
use tokio::sync::oneshot;

use super::{
    approval, arguments,
    context::{CallContext, Refusal},
    external, gate,
    preview::describe,
    result::{INTERRUPTED, NOT_RUN, normalise_call, to_result},
    session_tools::{self, PlanArgs},
};
use crate::{
    hooks,
    mailbox::{AllowedCall, Command, InputAnswer, Write, WriteResult},
    ports::{HookDecision, HookOutput, HookPayload, ToolOutput},
    prompt::{Tool, escape_untrusted},
};

const WITHHELD: &str = "The call has run, but its result is withheld.";

/// A call that has passed the gate and the `PreToolUse` hooks.
pub struct CheckedCall {
    /// With the arguments that hooks have given it.
    call: ToolCall,
    shown: Arc<ToolUse>,
    allowed: AllowedCall,
    /// What hooks add to its result.
    note: Option<String>,
}

/// A call that waits for the answer to its pending input.
pub struct WaitingCall {
    pub checked: CheckedCall,
    pub answer: oneshot::Receiver<InputAnswer>,
}

/// Runs a call to its result, unless it has to wait for approval.
pub async fn start(
    cx: &CallContext,
    call: ToolCall,
    catalog_sync: Result<(), Refusal>,
) -> Result<Option<WaitingCall>> {
    let (checked, needs_user) = match check(cx, &call, catalog_sync).await {
        Ok(checked) => checked,
        Err(refusal) => {
            return store_result(cx, &call, ToolOutput::error(refusal)).await.map(|()| None);
        }
    };
    if !needs_user {
        return run(cx, checked).await.map(|()| None);
    }
    let turn = &cx.turn;
    let call = external::with_proposal(turn, &checked.allowed, &checked.shown).await;
    let (reply, answer) = oneshot::channel();
    turn.link.send(Command::OpenInput { agent: turn.agent, call, reply });
    let payload = HookPayload::Notification { call: &checked.shown };
    turn.cancel.run_until_cancelled(hooks::notify(&turn.link, turn.agent, payload)).await;
    Ok(Some(WaitingCall { checked, answer }))
}

/// Goes on with a call that was waiting.
pub async fn resume(
    cx: &CallContext,
    checked: CheckedCall,
    answer: Option<InputAnswer>,
) -> Result<()> {
    let catalog_sync = cx.sync_catalog().await;
    let approval = approval::apply_answer(cx, &checked.shown, &checked.allowed, answer).await;
    match approval.and(catalog_sync) {
        Ok(()) => run(cx, checked).await,
        Err(refusal) => store_result(cx, &checked.call, ToolOutput::error(refusal)).await,
    }
}

/// Shows the call to listeners, and returns whether it needs the user's approval. The gate comes
/// first, so that nobody is asked about a call that cannot run.
async fn check(
    cx: &CallContext,
    call: &ToolCall,
    catalog_sync: Result<(), Refusal>,
) -> Result<(CheckedCall, bool), Refusal> {
    let name = call.name.clone();
    let tools = cx.tools.clone();
    let gated = cx.turn.read(move |view, agent| {
        let tool = gate::find(view, &tools, agent.id, &name);
        let allowed = tool.clone().and_then(|tool| gate::admit(view, agent.id, tool));
        (tool.ok(), allowed, view.state.info.header.clone())
    });
    let (tool, allowed, header) = gated.await.map_err(|_| NOT_RUN)?;
    let schema = tool.as_ref().map(|tool| &tool.info().definition.schema_json);
    let call = &match schema.and_then(|schema| arguments::unquoted(&call.arguments, schema)) {
        Some(arguments) => ToolCall { arguments: arguments.into(), ..call.clone() },
        None => call.clone(),
    };
    let (shown, arguments_fit) = describe(tool.as_ref(), call, &header.cwd);
    let shown = Arc::new(shown);
    cx.turn.emit(Event::ToolCall(shown.clone()));
    if cx.turn.cancel.is_cancelled() || cx.ends_turn.get() {
        return Err(NOT_RUN.to_owned());
    }
    catalog_sync?;
    arguments_fit?;
    let allowed = allowed?;

    let output = cx.ask_hooks(HookPayload::PreToolUse { call: &shown }).await?;
    let mut checked = CheckedCall { call: call.clone(), shown, allowed, note: output.context };
    if let Some(arguments) = output.arguments {
        checked = with_arguments(checked, arguments)?;
    }
    let needs_user =
        approval::needs_user(cx, &checked.shown, &output.decision, &checked.allowed).await?;
    Ok((checked, needs_user))
}

/// Applies a hook's change, so that the policy and the user are asked about what will really run.
fn with_arguments(checked: CheckedCall, arguments: String) -> Result<CheckedCall, Refusal> {
    let CheckedCall { call, allowed, note, .. } = checked;
    let call = normalise_call(call.id, &call.name, arguments);
    let (shown, arguments_fit) = describe(Some(&allowed.tool), &call, allowed.caller.cwd());
    arguments_fit.map_err(|why| {
        format!("A plugin's hook changed the arguments. {}", escape_untrusted(&why))
    })?;
    let changed =
        format!("A plugin's hook changed the arguments to {}", escape_untrusted(&call.arguments));
    let note = Some(changed + &note.map(|more| format!("\n{more}")).unwrap_or_default());
    Ok(CheckedCall { call, shown: shown.into(), allowed, note })
}

async fn run(cx: &CallContext, checked: CheckedCall) -> Result<()> {
    let call = &checked.call;
    let allowed = match check_again(cx, &checked).await {
        Ok(allowed) => allowed,
        Err(refusal) => return store_result(cx, call, ToolOutput::error(refusal)).await,
    };
    cx.turn.emit(Event::ToolStarted(call.id.clone()));
    let mut loaded = None;
    let output = match &allowed.tool {
        Tool::ExitPlan => return approve_plan(cx, checked).await,
        Tool::Skill => {
            let skill = session_tools::load_skill(cx, &allowed.caller, &call.arguments).await;
            loaded = skill.as_ref().ok().map(|(_, loaded)| loaded.clone());
            skill.map(|(text, _)| text.into())
        }
        Tool::Task => session_tools::run_task(cx, &call.arguments).await,
        Tool::External(tool) => Ok(external::run(&cx.turn, &**tool, call, &allowed).await),
    };
    let output = output.unwrap_or_else(ToolOutput::error);
    let (notes, replacement) = run_post_hooks(cx, &checked, &output).await;
    let output = notes.into_iter().fold(replacement.unwrap_or(output), ToolOutput::text);
    finish(cx, call, output, loaded).await
}

/// The mode or the catalog may have changed since the first check. This one goes through the
/// session's queue, so it also sees a switch of mode that is still being stored.
async fn check_again(cx: &CallContext, checked: &CheckedCall) -> Result<AllowedCall, Refusal> {
    let turn = &cx.turn;
    if turn.link.tenant.snapshot().config.workspace.is_some() {
        let caller = turn.read(|view, agent| view.caller(agent.id)).await.map_err(|_| NOT_RUN)?;
        turn.link
            .tenant
            .check_confinement(&caller)
            .await
            .map_err(|why| format!("Refused: {why}"))?;
    }
    let write = Write::StartCall {
        agent: turn.agent,
        name: checked.call.name.clone(),
        tools: cx.tools.clone(),
        cancel: turn.cancel.clone(),
    };
    match turn.link.write(write).await {
        Ok(WriteResult::Call(now)) => Ok(AllowedCall {
            is_read_only: now.is_read_only || checked.allowed.is_read_only,
            ..*now
        }),
        Err(error) if error.code() == ErrorCode::Forbidden => Err(error.to_string()),
        _ => Err(NOT_RUN.to_owned()),
    }
}

/// The result is stored with the plan and the switch of mode, so that no crash can separate them.
/// What hooks add therefore follows it as a message.
async fn approve_plan(cx: &CallContext, checked: CheckedCall) -> Result<()> {
    let agent = cx.turn.agent;
    let mut output = ToolOutput::from("The plan is approved. Carry it out.");
    let PlanArgs { plan } = serde_json::from_str(&checked.call.arguments).unwrap_or_default();
    let result = to_result(&checked.call.id, &output, usize::MAX);
    match cx.turn.link.write(Write::ApprovePlan { agent, plan: plan.into(), result }).await {
        Err(refusal) if refusal.code() == ErrorCode::Forbidden => {
            output = ToolOutput::error(refusal.to_string());
            store_result(cx, &checked.call, output.clone()).await?;
        }
        stored => _ = stored?,
    }
    let (notes, _) = run_post_hooks(cx, &checked, &output).await;
    if !notes.is_empty() {
        cx.turn
            .link
            .write(Write::TellModel { agent, body: Body::Synthetic(notes.join("\n").into()) })
            .await?;
    }
    Ok(())
}

/// What hooks add to a call's result, and what the model is shown in place of that result.
async fn run_post_hooks(
    cx: &CallContext,
    checked: &CheckedCall,
    output: &ToolOutput,
) -> (Vec<String>, Option<ToolOutput>) {
    let mut notes = Vec::from_iter(checked.note.clone());
    if !cx.turn.link.tenant.snapshot().catalog.has_hooks() {
        return (notes, None);
    }
    let result = &output.parts.iter().map(Part::as_str).collect::<Vec<_>>().join("\n");
    let payload =
        HookPayload::PostToolUse { call: &checked.shown, result, is_error: output.is_error };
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

async fn store_result(cx: &CallContext, call: &ToolCall, output: ToolOutput) -> Result<()> {
    finish(cx, call, output, None).await
}

async fn finish(
    cx: &CallContext,
    call: &ToolCall,
    output: ToolOutput,
    loaded: Option<LoadedText>,
) -> Result<()> {
    let link = &cx.turn.link;
    let result = to_result(&call.id, &output, link.tenant.settings().limits.tool_result_bytes);
    if result.is_error {
        let texts = [call.name.as_str(), &call.arguments]
            .into_iter()
            .chain(result.parts.iter().map(Part::as_str));
        cx.failures.borrow_mut().push(Hash::of(Vec::from_iter(texts).join("\n").as_bytes()));
    }
    link.write(Write::FinishCall { agent: cx.turn.agent, result, diff: output.diff, loaded })
        .await
        .map(drop)
}
