//! Stores the answer to an input, from any process. The session's owner then finds it in its inbox.

use std::sync::Arc;

use onbook_protocol::{
    AnswerValue, Approver, Entry, Error, ErrorCode, InputId, InputKind, Record, Result, SessionId,
    StoredAnswer, StoredInput,
};
use tokio::sync::oneshot;

use super::actor::{self, SessionDeps};
use crate::mailbox::ClientCommand;

const MAX_REASON_BYTES: usize = 64 * 1024;

/// Like [`store`], and says why an input that is no longer open cannot be answered.
pub async fn answer(
    deps: &Arc<SessionDeps>,
    id: &InputId,
    answer: StoredAnswer,
    role: Approver,
) -> Result<()> {
    if store(deps, id, answer, role).await? {
        return Ok(());
    }
    let store = &deps.tenant.store;
    // The row goes in the commit that adds the answer to the log, so one of the two has it.
    if let Some(StoredInput { answer: Some(first), .. }) =
        store.inboxes().input(id.session(), id.key()).await?
    {
        return Err(closed(id, Some(&first)));
    }
    Err(match store.whole_log(id.session()).await {
        Ok(log) => explain(id, &log),
        Err(error) if error.code() == ErrorCode::SessionNotFound => {
            InputId::not_found(&id.to_string())
        }
        Err(error) => error,
    })
}

/// Returns whether the input was open. `role` is the highest that the answerer has.
pub async fn store(
    deps: &Arc<SessionDeps>,
    id: &InputId,
    answer: StoredAnswer,
    role: Approver,
) -> Result<bool> {
    let tenant = &deps.tenant;
    let inboxes = tenant.store.inboxes();
    let Some(input) = inboxes.input(id.session(), id.key()).await? else { return Ok(false) };
    let is_first = input.answer.is_none() && {
        check(id, &input, &answer.value, role, tenant.settings().limits.message_bytes)?;
        if answer.value != AnswerValue::TimedOut
            && tenant.runtime.clock.now().unix_ms() > input.expires_ms
        {
            return Err(closed(id, None));
        }
        inboxes.answer(id.session(), id.key(), &answer).await?
    };
    tell_session(deps, id.session());
    Ok(is_first)
}

/// Has a session read its inbox now, if this process owns it or may. Another owner finds out by polling.
pub fn tell_session(deps: &Arc<SessionDeps>, session: &SessionId) {
    let command = ClientCommand::CheckInbox(oneshot::channel().0);
    if deps.tenant.runtime.is_resuming() {
        actor::send(deps, session, command, &mut None);
    } else {
        deps.registry.send_if_live(session, command);
    }
}

fn check(
    id: &InputId,
    input: &StoredInput,
    value: &AnswerValue,
    role: Approver,
    max_bytes: usize,
) -> Result<()> {
    if (input.approver, role) == (Approver::Admin, Approver::User) {
        return Err(Error::new(
            ErrorCode::Forbidden,
            format!("only an admin can answer input {id}"),
        ));
    }
    let too_long = |what, limit| Err(Error::too_large(format!("{what} may have {limit} bytes")));
    match (input.kind, value) {
        (InputKind::Approval, AnswerValue::Result { .. }) => {
            Err(Error::invalid(format!("input {id} asks for an approval; allow it or reject it")))
        }
        (InputKind::Tool, AnswerValue::Allow { .. } | AnswerValue::Reject { .. }) => {
            Err(Error::invalid(format!(
                "input {id} asks for a tool's result; give a result or an error"
            )))
        }
        (_, AnswerValue::Result { text, .. }) if text.len() > max_bytes => {
            too_long("a result", max_bytes)
        }
        (_, AnswerValue::Reject { reason: Some(reason) }) if reason.len() > MAX_REASON_BYTES => {
            too_long("a reason", MAX_REASON_BYTES)
        }
        _ => Ok(()),
    }
}

/// Why an input that has no row cannot be answered.
fn explain(id: &InputId, log: &[Entry]) -> Error {
    let found = log.iter().rev().find_map(|entry| match &entry.data {
        Record::InputAnswered { key, answer } if key == id.key() => Some(closed(id, Some(answer))),
        Record::InputOpened(input) if input.key() == id.key() => Some(closed(id, None)),
        _ => None,
    });
    found.unwrap_or_else(|| InputId::not_found(&id.to_string()))
}

fn closed(id: &InputId, answer: Option<&StoredAnswer>) -> Error {
    match answer.map(|answer| &answer.value) {
        None | Some(AnswerValue::TimedOut | AnswerValue::Abandoned) => Error::new(
            ErrorCode::InputExpired,
            format!("input {id} has expired: its time ran out, or its turn stopped waiting"),
        ),
        Some(_) => Error::new(
            ErrorCode::InputAnswered,
            format!("input {id} has been answered, and the first answer counts"),
        ),
    }
}
