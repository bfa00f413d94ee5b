//! Runs a tool's file work on a thread that may block.

use std::sync::Arc;

use onbook_actors::ports::ToolContext;
use tokio_util::sync::CancellationToken;

use super::{error::FileToolResult, path_guard::PathGuard};
use crate::workspace::ProtectedPaths;

/// Runs `work` on a blocking thread. The token is cancelled if the call is dropped.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> FileToolResult<T> + Send + 'static,
) -> FileToolResult<T> {
    let cancel = CancellationToken::new();
    let _stop_on_drop = cancel.clone().drop_guard();
    let done = tokio::task::spawn_blocking(move || work(&cancel)).await;
    done.unwrap_or_else(|cause| Err(format!("The work on files was stopped: {cause}.")))
}

/// Like [`run_blocking`], for work on a path that the model gave.
pub async fn run_guarded<T: Send + 'static>(
    protected: &Arc<ProtectedPaths>,
    context: &ToolContext,
    work: impl FnOnce(&PathGuard, &CancellationToken) -> FileToolResult<T> + Send + 'static,
) -> FileToolResult<T> {
    let protected = protected.clone();
    let caller = context.caller().clone();
    run_blocking(move |cancel| work(&PathGuard::new(&protected, &caller)?, cancel)).await
}
