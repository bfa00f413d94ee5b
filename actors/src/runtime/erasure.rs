//! Erases one user of a tenant. Each step can be repeated, so an erasure that fails can be run again.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{ErasedUser, Error, ErrorCode, Result, SessionId, Token, UserRole};
use tokio::time::{sleep, timeout};

use crate::{
    plugins::ChangeHistory,
    ports::ListQuery,
    session::{SessionDeps, SessionHandle},
    store::AccessTokens,
};

const PAGE_SIZE: usize = 256;
/// How long another process gets to end a turn. After that, what its request has spent is not counted.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn erase_user(
    deps: &Arc<SessionDeps>,
    history: &ChangeHistory,
    user: &str,
) -> Result<ErasedUser> {
    // The tokens go first, so that the user can make nothing new.
    let tokens = revoke_tokens(deps, user).await?;
    let forks = end_turns(deps, user).await?;
    let sessions = delete_sessions(deps, user, &forks).await?;
    history.erase_author(user).await?;

    let tenant = &deps.tenant;
    let workspace = &tenant.snapshot().config.workspace;
    if let Some((top, folder)) = workspace.folder.as_ref().zip(workspace.own_folder(user)) {
        tenant.file_io(tenant.runtime.files.erase_folder(top, &folder)).await?;
    }
    let limit = tenant.settings().io_timeout;
    let is_clean =
        timeout(limit, tenant.runtime.store.remove_remains()).await.map_err(|_| {
            Error::new(
                ErrorCode::StoreUnavailable,
                format!("the store did not answer within {limit:?}"),
            )
        })??;
    Ok(ErasedUser::new(sessions, tokens, !is_clean))
}

/// An operator's token is the host's, and no tenant's admin may end it.
async fn revoke_tokens(deps: &SessionDeps, user: &str) -> Result<u64> {
    let tenant = &deps.tenant;
    let tokens = AccessTokens(&tenant.runtime, Some(&tenant.store));
    let mut revoked = 0;
    for Token { id, identity, .. } in tokens.list(tenant.id()).await? {
        if identity.name() == Some(user) && identity.role() != UserRole::Operator {
            match tokens.revoke(tenant.id(), &id).await {
                Err(error) if error.code() == ErrorCode::TokenNotFound => {}
                result => revoked += result.map(|()| 1)?,
            }
        }
    }
    Ok(revoked)
}

/// Ends the turns in the user's sessions and in others' forks of them, so that what they have spent is
/// counted. Returns those forks. No index has them, so this reads all of the tenant's listings.
async fn end_turns(deps: &Arc<SessionDeps>, user: &str) -> Result<Vec<SessionId>> {
    let store = &deps.tenant.store;
    let mut query = ListQuery { limit: PAGE_SIZE, ..ListQuery::default() };
    let mut forks = Vec::new();
    loop {
        let page = store.list(query.clone()).await?;
        for session in &page {
            if session.user.as_deref() != Some(user) {
                if !session.earlier_users.iter().any(|earlier| earlier == user) {
                    continue;
                }
                forks.push(session.id.clone());
            }
            let handle = SessionHandle::new(deps.clone(), session.id.clone());
            handle.close().await;
            if store.inboxes().is_owned(&session.id).await? && handle.cancel(None).await.is_ok() {
                let _ = timeout(CANCEL_TIMEOUT, wait_for_turns(deps, &session.id)).await;
            }
        }
        let Some(last) = page.get(PAGE_SIZE - 1) else { return Ok(forks) };
        query.after = Some((last.updated.unix_ms(), last.id.clone()));
    }
}

async fn wait_for_turns(deps: &SessionDeps, id: &SessionId) {
    while deps.tenant.store.replay(id).await.is_ok_and(|state| !state.unfinished.turns.is_empty()) {
        sleep(CANCEL_POLL_INTERVAL).await;
    }
}

async fn delete_sessions(deps: &Arc<SessionDeps>, user: &str, forks: &[SessionId]) -> Result<u64> {
    let mut count = 0;
    loop {
        let deleted = deps.tenant.store.erase_user(user, forks).await?;
        if deleted.is_empty() {
            return Ok(count);
        }
        count += deleted.len() as u64;
        for id in deleted {
            // A call may have woken it since it was closed.
            let session = SessionHandle::new(deps.clone(), id);
            session.close().await;
            session.forget();
        }
    }
}
