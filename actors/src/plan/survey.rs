//! Asks the live sessions, on this node and the others, what a catalog would do to them.

use std::{pin::pin, sync::Arc};

use futures_util::{StreamExt, stream};
use onbook_protocol::{
    CatalogState, ChangePreview, Diagnostic, Error, PromptChange, Result, SessionHeader, SessionId,
};
use tokio::time::{Instant, sleep_until};

use super::{
    new_session::{compare, server_changes},
    outlook::SessionOutlook,
    tally::{PlanTally, PlanTotals},
};
use crate::{
    mailbox::{ClientCommand, SessionView, read_fn},
    plugins::DryRun,
    prompt::{Catalog, Project},
    session::SessionDeps,
    tenant::{SessionIndex, TenantSnapshot, folders, other_nodes},
};

/// How many sessions are asked at a time. Asking all at once would put every turn behind them.
const CONCURRENCY: usize = 512;

/// Completes a plan with what it would do to sessions.
pub async fn count_sessions(deps: &SessionDeps, run: DryRun) -> Result<ChangePreview> {
    let DryRun { before, after, mut preview } = run;
    let tenant = &deps.tenant;
    let deadline = tenant.convergence_deadline();
    let question =
        tenant.store.is_shared_by_nodes().then(|| serde_json::to_string(&after.catalog.state));
    let question = question.transpose().map_err(|cause| Error::invalid(cause.to_string()))?;
    let (here, elsewhere) = tokio::join!(
        survey(deps, &before.catalog, &after, deadline),
        other_nodes::ask::<PlanTotals>(tenant, question, deadline),
    );
    let mut all = vec![here];
    let mut late = 0;
    match elsewhere {
        Ok((answers, late_sessions)) => {
            all.extend(answers);
            late += late_sessions.len();
        }
        Err(cause) => {
            let message = format!("sessions on other nodes are not counted: {cause}");
            preview.diagnostics.push(Diagnostic::warning("nodes-not-counted", "", message));
        }
    }
    for totals in all {
        late += totals.late;
        totals.add_to(&mut preview);
    }
    if late > 0 {
        let message =
            format!("live sessions that did not answer in time, and are not counted: {late}");
        preview.diagnostics.push(Diagnostic::warning("sessions-not-counted", "", message));
    }

    let fresh = compare(&before.catalog, &after.catalog, Vec::new(), tenant.runtime.clock.now())?;
    if preview.prompts.is_empty() {
        preview.prompts.extend(fresh.prompt.map(|diff| PromptChange::new(0, Vec::new(), diff)));
    }
    preview.start_skills = fresh.start_skills;
    preview.tools.add(fresh.tools);
    Ok(preview)
}

/// The totals of this node's sessions, for the catalog that another node has sent as JSON.
pub async fn answer_other_node(
    deps: &SessionDeps,
    catalog: &str,
    deadline: Instant,
) -> Result<PlanTotals> {
    let state: CatalogState = serde_json::from_str(catalog)
        .map_err(|cause| Error::invalid(format!("another node's plan cannot be read: {cause}")))?;
    deps.plugins.sync().await?;
    let before = deps.tenant.snapshot();
    Ok(survey(deps, &before.catalog, &before.proposed(state).into(), deadline).await)
}

async fn survey(
    deps: &SessionDeps,
    before: &Catalog,
    next: &Arc<TenantSnapshot>,
    deadline: Instant,
) -> PlanTotals {
    let servers = server_changes(before, &next.catalog);
    let mut tally = PlanTally::new(!(servers.gained.is_empty() && servers.lost.is_empty()));
    let mut ids = Vec::from_iter(deps.registry.live().iter().map(|session| session.id().clone()));
    // As at the barrier, a session that is still being replayed is not counted.
    ids.retain(|id| deps.registry.is_open(id));
    tally.totals.late = ids.len();
    let asking =
        stream::iter(ids).map(|id| ask_session(deps, id, next)).buffer_unordered(CONCURRENCY);
    let mut answers = pin!(asking.take_until(sleep_until(deadline)));
    while let Some((id, outlook)) = answers.next().await {
        tally.totals.late -= 1;
        if let Some(outlook) = outlook {
            tally.add_session(&id, outlook);
        }
    }
    tally.totals
}

enum SessionAnswer {
    Outlook(Result<SessionOutlook>),
    /// It has been restored, and has not read its project yet.
    NeedsProject(Arc<SessionHeader>),
}

/// No outlook if the session has left memory.
async fn ask_session(
    deps: &SessionDeps,
    id: SessionId,
    next: &Arc<TenantSnapshot>,
) -> (SessionId, Option<Result<SessionOutlook>>) {
    let mut project: Option<Arc<Project>> = None;
    loop {
        let next = next.clone();
        let (read, answer) = read_fn(move |view: &SessionView<'_>| {
            let header = &view.state.info.header;
            Ok(match view.cache.current_project(header, &next).or(project) {
                Some(project) => SessionAnswer::Outlook(SessionOutlook::new(view, &project, &next)),
                None => SessionAnswer::NeedsProject(header.clone()),
            })
        });
        deps.registry.send_if_live(&id, ClientCommand::Read(read));
        match answer.await {
            Ok(Ok(SessionAnswer::Outlook(outlook))) => return (id, Some(outlook)),
            Ok(Ok(SessionAnswer::NeedsProject(header))) => {
                project = Some(Box::pin(folders::read_project(&deps.tenant, &header)).await);
            }
            Ok(Err(_)) | Err(_) => return (id, None),
        }
    }
}
