//! What a session does for a steering message before the log sees it.

use std::rc::Rc;

use onbook_protocol::{AgentId, Error, ErrorCode, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    hooks,
    mailbox::{NewMessage, SessionLink, Write, WriteResult},
    ports::HookPayload,
};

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
