//! What a session does for a turn or a steering message before an agent or the log sees it.

use std::rc::Rc;

use onbook_protocol::{AgentId, Error, ErrorCode, Outcome, Result};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::slash_commands;
use crate::{
    hooks,
    mailbox::{
        Command, NewMessage, RunRequest, SessionLink, TurnContext, TurnKind, Write, WriteResult,
    },
    ports::HookPayload,
};

/// Admits a turn, and has its agent run it. `ready` completes when earlier messages are stored.
pub async fn run_turn(
    TurnContext { link, agent, cancel, options }: TurnContext,
    kind: TurnKind,
    expands_command: bool,
    ready: Option<oneshot::Receiver<()>>,
) -> Result<Outcome> {
    let tenant = &link.tenant;
    let _permit = tenant.admit_turn().inspect_err(|_| tenant.metrics.turn_refused())?;
    let mut timer = tenant.metrics.turn_started();
    if let Some(ready) = ready {
        // A cancelled prompt is never stored, so it need not wait.
        cancel.run_until_cancelled(ready).await;
    }
    let kind = match kind {
        TurnKind::Prompt(body, _) if expands_command => {
            let (body, loaded) = Box::pin(slash_commands::expand(&link, body)).await?;
            TurnKind::Prompt(body, loaded)
        }
        kind => kind,
    };
    tenant.limiter.pace().await;
    let outcome = link
        .ask(|reply| Command::RunAgent(agent, RunRequest { kind, options, cancel, reply }))
        .await?;
    timer.stop = Some(outcome.stop);
    Ok(outcome)
}

/// Passes a user's steering through the hooks that see every prompt, and stores it.
pub async fn store_steering(
    link: Rc<SessionLink>,
    message: NewMessage,
    cancel: CancellationToken,
) -> Result<WriteResult> {
    link.sync_catalog().await?;
    let prompt = &message.body.text();
    let output = tokio::select! {
        // Without hooks this is ready at once, so a cancel loses no message.
        biased;
        output = hooks::run(&link, AgentId::MAIN, HookPayload::UserPromptSubmit { prompt }) => output,
        () = cancel.cancelled() => {
            let message = "the message was cancelled while hooks were checking it; send it again";
            return Err(Error::new(ErrorCode::Busy, message));
        }
    };
    link.write(Write::AppendMessage(message, hooks::accept_prompt(output)?)).await
}
