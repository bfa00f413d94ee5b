//! The checks before a call runs: the gate, `PreToolUse` hooks and the policies. They are made again
//! after an approval, since that may come days later and in another process.

use std::sync::Arc;

use onbook_protocol::{
    AnswerValue, Approver, Event, Result, Seq, SessionHeader, StartedCall, StoredInput, ToolCall,
};

use super::{
    approval, arguments,
    context::{CallContext, Refusal},
    gate,
    preview::describe,
    result::{NOT_RUN, normalise_call},
};
use crate::{
    mailbox::{AllowedCall, NewInput},
    ports::Verdict,
    prompt::{Tool, escape_untrusted},
};

/// What the session has on a call that has no result yet.
pub struct CallFacts {
    pub tool: Option<Tool>,
    /// What the gate says.
    pub allowed: Result<AllowedCall, Refusal>,
    pub header: Arc<SessionHeader>,
    pub started: Option<StartedCall>,
    /// Its latest input.
    pub input: Option<StoredInput>,
    pub last_seq: Seq,
}

pub struct CheckedCall {
    /// With the arguments that hooks have given it.
    pub input: NewInput,
    pub allowed: AllowedCall,
    /// Whose approval it still needs.
    pub approver: Option<Approver>,
}

impl CallFacts {
    pub async fn read(cx: &CallContext, call: &ToolCall) -> Result<Self> {
        let ToolCall { id, name, .. } = call.clone();
        let tools = cx.tools.clone();
        let reading = cx.turn.read(move |view, agent| {
            let tool = gate::find(view, &tools, agent.id, &name);
            Self {
                allowed: tool.clone().and_then(|tool| gate::admit(view, agent.id, tool)),
                tool: tool.ok(),
                header: view.state.info.header.clone(),
                started: view.state.unfinished.started_call(&id).cloned(),
                input: view.state.unfinished.last_input(&id).cloned(),
                last_seq: view.state.last_seq,
            }
        });
        reading.await
    }
}

/// Shows a new call to listeners, and checks it. The gate comes first, so that nobody is asked about
/// a call that cannot run.
pub async fn check_new(
    cx: &CallContext,
    call: &ToolCall,
    CallFacts { tool, allowed, header, .. }: CallFacts,
    catalog_sync: Result<(), Refusal>,
) -> Result<CheckedCall, Refusal> {
    let schema = tool.as_ref().map(|tool| &tool.info().definition.schema_json);
    let call = &match schema.and_then(|schema| arguments::unquoted(&call.arguments, schema)) {
        Some(arguments) => ToolCall { arguments: arguments.into(), ..call.clone() },
        None => call.clone(),
    };
    let (shown, arguments_fit) = describe(tool.as_ref(), call, header.cwd_or_empty());
    let shown = Arc::new(shown);
    cx.turn.emit(Event::ToolCall(shown.clone()));
    if cx.turn.cancel.is_cancelled() || cx.ends_turn.get() {
        return Err(NOT_RUN.to_owned());
    }
    catalog_sync?;
    arguments_fit?;
    let allowed = allowed?;

    let mut checked_by = Vec::new();
    let output = cx.ask_new_guards(&shown, &mut checked_by).await?;
    let mut input = NewInput {
        call: shown,
        is_read_only: allowed.is_read_only,
        checked_by,
        note: output.context,
    };
    if let Some(arguments) = output.arguments {
        input = with_arguments(input, &allowed, arguments)?;
    }
    let approver = approval::needed_approver(cx, &input.call, &output.decision, &allowed).await?;
    Ok(CheckedCall { input, allowed, approver })
}

/// Applies a hook's change, so that the policy and the user are asked about what will really run.
fn with_arguments(
    input: NewInput,
    allowed: &AllowedCall,
    arguments: String,
) -> Result<NewInput, Refusal> {
    let call = normalise_call(input.call.id.clone(), &input.call.name, arguments);
    let (shown, arguments_fit) = describe(Some(&allowed.tool), &call, allowed.caller.cwd());
    arguments_fit.map_err(|why| {
        format!("A plugin's hook changed the arguments. {}", escape_untrusted(&why))
    })?;
    let changed =
        format!("A plugin's hook changed the arguments to {}", escape_untrusted(&call.arguments));
    let note = Some(changed + &input.note.map(|more| format!("\n{more}")).unwrap_or_default());
    Ok(NewInput { call: shown.into(), note, ..input })
}

/// Acts on the answer to a request for approval.
pub async fn check_answered(
    cx: &CallContext,
    stored: &StoredInput,
    answer: &AnswerValue,
    allowed: Result<AllowedCall, Refusal>,
    catalog_sync: Result<(), Refusal>,
) -> Result<CheckedCall, Refusal> {
    // A client that cancels also closes its question, and that is not a rejection.
    if cx.turn.cancel.is_cancelled() {
        return Err(NOT_RUN.to_owned());
    }
    let is_always = approval::read_answer(&cx.turn, &stored.call, stored.approver, answer)?;
    catalog_sync?;
    let mut input = as_new(stored);
    let allowed = AllowedCall { is_read_only: input.is_read_only, ..allowed? };
    let output = cx.ask_new_guards(&input.call, &mut input.checked_by).await?;
    if allowed.tool.info().effect != input.call.effect || output.arguments.is_some() {
        return Err(
            "The tool or its hooks changed while the call waited, so it was not run.".to_owned()
        );
    }
    input.note =
        input.note.into_iter().chain(output.context).reduce(|all, more| all + "\n" + &more);
    let verdict = approval::ask_policies(&cx.turn, &allowed.caller, &input.call).await?;
    let needs_admin = verdict == Verdict::AskAdmin && stored.approver != Approver::Admin;
    if is_always && !needs_admin {
        approval::grant(cx, &input.call, &allowed).await?;
    }
    Ok(CheckedCall { input, allowed, approver: needs_admin.then_some(Approver::Admin) })
}

/// A call that started before its process ended. It goes on only if that cannot repeat an effect,
/// and the policies want no approval that it has not had.
pub async fn check_started(
    cx: &CallContext,
    call: &ToolCall,
    started: &StartedCall,
    CallFacts { allowed, input, .. }: CallFacts,
    catalog_sync: Result<(), Refusal>,
) -> Option<CheckedCall> {
    let allowed = catalog_sync.and(allowed).ok().filter(|it| it.tool.is_repeatable())?;
    let approved_by = input.as_ref().map(|input| input.approver);
    let input = input.as_ref().map(as_new).unwrap_or_else(|| {
        let arguments = started.arguments.clone().unwrap_or_else(|| call.arguments.clone());
        let call = ToolCall { arguments, ..call.clone() };
        let (shown, _) = describe(Some(&allowed.tool), &call, allowed.caller.cwd());
        NewInput {
            call: shown.into(),
            is_read_only: started.is_read_only,
            checked_by: Vec::new(),
            note: None,
        }
    });
    let is_allowed =
        match approval::ask_policies(&cx.turn, &allowed.caller, &input.call).await.ok()? {
            Verdict::AskAdmin => approved_by == Some(Approver::Admin),
            Verdict::Ask => approved_by.is_some(),
            _ => true,
        };
    is_allowed.then_some(CheckedCall { input, allowed, approver: None })
}

pub fn as_new(StoredInput { call, is_read_only, checked_by, note, .. }: &StoredInput) -> NewInput {
    NewInput {
        call: call.clone(),
        is_read_only: *is_read_only,
        checked_by: checked_by.clone(),
        note: note.clone(),
    }
}
