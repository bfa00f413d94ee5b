//! Runs a tool of the host's, an MCP server's or a built-in one, under its timeout.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{CallId, Event, ToolUse};
use tokio::{sync::mpsc, time::sleep};

use super::result::INTERRUPTED;
use crate::{
    guard::{GuardError, guarded},
    mailbox::{AllowedCall, TurnContext, Write},
    ports::{RawTool, ToolContext, ToolOutput, ToolSignal},
    prompt::Tool,
};

/// How long a cancel waits for a tool that has begun to change a file, so that the change is
/// complete when the turn ends.
const CHANGE_GRACE: Duration = Duration::from_secs(2);

pub async fn run(
    turn: &TurnContext,
    tool: &dyn RawTool,
    call: &ToolUse,
    allowed: &AllowedCall,
) -> ToolOutput {
    let (signals, mut inbox) = mpsc::channel(1);
    let context = tool_context(turn, &call.id, allowed, signals);
    let work = async { tool.call(&call.arguments, &context).await };
    let work = guarded(turn.link.tenant.settings().tool_timeout, work);
    tokio::pin!(work);

    let mut is_changing = false;
    let ended = loop {
        let cancelled = async move {
            turn.cancel.cancelled().await;
            if is_changing {
                sleep(CHANGE_GRACE).await;
            }
        };
        tokio::select! {
            biased;
            Some(signal) = inbox.recv() => match signal {
                ToolSignal::Output(text) => turn.emit(Event::ToolOutput(call.id.clone(), text)),
                ToolSignal::Change(change, stored) => {
                    is_changing = true;
                    let write = Write::ChangeFile { change, cancel: turn.cancel.clone() };
                    let _ = stored.send(turn.link.write(write).await.map(drop));
                }
            },
            ended = &mut work => break ended,
            () = cancelled => return ToolOutput::error(INTERRUPTED),
        }
    };
    if let Ok(ToolSignal::Output(text)) = inbox.try_recv() {
        turn.emit(Event::ToolOutput(call.id.clone(), text));
    }
    match ended {
        Ok(Ok(output)) => output,
        Ok(Err(error)) => ToolOutput::error(error.to_string()),
        Err(GuardError::Panicked) => {
            ToolOutput::error("The tool crashed. It may or may not have taken effect.")
        }
        Err(GuardError::TimedOut(limit)) => ToolOutput::error(format!(
            "The tool was stopped after {limit:?}. It may or may not have taken effect."
        )),
    }
}

/// The call with the change that its tool proposes, if the tool gives one in time.
pub async fn with_proposal(
    turn: &TurnContext,
    allowed: &AllowedCall,
    call: &Arc<ToolUse>,
) -> Arc<ToolUse> {
    let Tool::External(tool) = &allowed.tool else { return call.clone() };
    let context = ToolContext {
        read_only: true,
        ..tool_context(turn, &call.id, allowed, mpsc::channel(1).0)
    };
    let proposing = async { tool.proposal(&call.arguments, &context).await };
    let proposing = guarded(turn.link.tenant.settings().hook_timeout, proposing);
    let Some(Ok(Some(diff))) = turn.cancel.run_until_cancelled(proposing).await else {
        return call.clone();
    };
    let mut call = ToolUse::clone(call);
    call.preview.diff = Some(diff);
    call.into()
}

fn tool_context(
    turn: &TurnContext,
    call: &CallId,
    allowed: &AllowedCall,
    signals: mpsc::Sender<ToolSignal>,
) -> ToolContext {
    ToolContext {
        caller: allowed.caller.clone(),
        call: call.clone(),
        read_only: allowed.is_read_only,
        result_bytes: turn.link.tenant.settings().limits.tool_result_bytes,
        editor: allowed.editor.clone(),
        signals,
    }
}
