//! The life of one mutation: read its files, commit it, wait at the barrier, and report.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use onbook_protocol::{Change, ChangeKind, Diagnostic, Error, ErrorCode, Report, Result};
use tokio::time::{Instant, timeout_at};

use super::{
    cleanup,
    edit::{CatalogEdit, PreparedEdit},
    handle::{CommitRequest, PluginServiceHandle, ServiceCommand},
    install,
    load::{COMMIT_ATTEMPTS, contended},
    replication::Replicator,
};
use crate::{
    guard::{GuardError, guarded},
    ports::{BarrierResult, Participant, StoreError},
    tenant::{TenantDeps, barrier},
};

/// How long after the deadline the store may take to list other nodes' late sessions.
const LATE_LIST_TIMEOUT: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// Set while a participant's work runs.
    static IN_BARRIER: ();
}

/// A participant that mutated would wait for itself.
pub fn check_not_in_barrier() -> Result<()> {
    if IN_BARRIER.try_with(|()| ()).is_ok() {
        let message = "barrier work cannot change plugins; do it from a change listener";
        return Err(Error::new(ErrorCode::Busy, message));
    }
    Ok(())
}

pub async fn run(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    edit: CatalogEdit,
    participants: &[Arc<dyn Participant>],
) -> Result<Report> {
    let _permit = tenant.limiter.admit_change()?;
    let started = Instant::now();
    let Committed { change, diagnostics, old_copies } =
        read_and_commit(tenant, service, edit).await?;
    tracing::Span::current().record("generation", change.generation);

    let deadline = tenant.convergence_deadline();
    let participants = if change.kind == ChangeKind::None { &[] } else { participants };
    let (here, elsewhere, complaints) = tokio::join!(
        biased;
        barrier::run(tenant.sessions.live(), deadline),
        converge_other_nodes(tenant, deadline),
        join_all(participants.iter().map(|one| run_participant(&**one, &change, deadline))),
    );

    let mut report = Report::new(&change, diagnostics);
    add_to_report(&mut report, here);
    match elsewhere {
        Ok(result) => add_to_report(&mut report, result),
        Err(complaint) => report.diagnostics.push(complaint),
    }
    report.diagnostics.extend(complaints.into_iter().flatten());
    report.diagnostics.extend(tenant.snapshot().catalog.conflicts());
    // A slow file system must not delay the report past the deadline, so this may finish later.
    let cleaning =
        actix::spawn(cleanup::after_mutation(tenant.clone(), change.mutation, old_copies));
    let _ = timeout_at(deadline, cleaning).await;
    report.elapsed_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    Ok(report)
}

struct Committed {
    change: Change,
    diagnostics: Vec<Diagnostic>,
    /// The copies of plugins that may have become unused.
    old_copies: Vec<String>,
}

async fn read_and_commit(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    edit: CatalogEdit,
) -> Result<Committed> {
    for _ in 0..COMMIT_ATTEMPTS {
        if edit.reads_files() {
            service.sync().await?;
        }
        let basis = tenant.snapshot();
        let (prepared, diagnostics) = install::prepare(tenant, edit.clone()).await?;
        let prepared = Arc::new(prepared);
        let mut old_copies = prepared.new_copies();
        let commit =
            |reply| ServiceCommand::Commit(CommitRequest { edit: prepared.clone(), basis, reply });
        // After an error the new copies stay, since the commit may have been stored all the same.
        let Some((before, change)) = service.ask(commit).await? else {
            cleanup::delete_if_unused(tenant, old_copies).await;
            continue;
        };
        if let PreparedEdit::Reload { tenant: Some(files), .. } = &*prepared
            && let Some(replicator) = Replicator::new(tenant)
        {
            replicator.mark_shared(files).await;
        }
        old_copies.extend(before.copies.current.keys().cloned());
        return Ok(Committed { change, diagnostics, old_copies });
    }
    Err(contended())
}

/// Waits for the tenant's live sessions on all other nodes. This is for the report and for speed.
/// What keeps a request from being stale, on any node, is the generation check in its commit.
async fn converge_other_nodes(
    tenant: &TenantDeps,
    deadline: Instant,
) -> Result<BarrierResult, Diagnostic> {
    let Some(cluster) = tenant.runtime.store.cluster() else { return Ok(BarrierResult::default()) };
    let asking = cluster.converge_other_nodes(tenant.id(), deadline.duration_since(Instant::now()));
    let cause = match timeout_at(deadline + LATE_LIST_TIMEOUT, asking).await {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(StoreError::Unavailable(cause))) => cause,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the store did not answer".to_owned(),
    };
    let message = format!(
        "sessions on other nodes are not counted, and catch up before their next request: {cause}"
    );
    Err(Diagnostic::warning("nodes-not-counted", "", message))
}

async fn run_participant(
    participant: &dyn Participant,
    change: &Change,
    deadline: Instant,
) -> Option<Diagnostic> {
    let work = IN_BARRIER.scope((), participant.converge(change));
    let (code, problem) = match guarded(deadline.duration_since(Instant::now()), work).await {
        Ok(Ok(())) => return None,
        Ok(Err(error)) => ("participant-failed", format!("failed: {error}")),
        Err(error @ GuardError::Panicked) => ("participant-failed", error.to_string()),
        Err(GuardError::TimedOut(_)) => {
            ("participant-late", "had not finished by the deadline".into())
        }
    };
    Some(Diagnostic::warning(code, "", format!("participant {} {problem}", participant.name())))
}

fn add_to_report(report: &mut Report, result: BarrierResult) {
    report.converged += result.converged;
    report.late.extend(result.late);
    for (session, cause) in result.failed {
        let message = format!("session {session} could not converge: {cause}");
        report.diagnostics.push(Diagnostic::warning("session-failed", "", message));
        report.failed.push(session);
    }
}
