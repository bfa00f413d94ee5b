//! The life of one mutation: read its files, commit it, wait at the barrier, and report.

use std::sync::Arc;

use futures_util::future::join_all;
use onbook_protocol::{Change, ChangeKind, Diagnostic, Error, ErrorCode, Mutation, Report, Result};
use tokio::time::{Instant, timeout_at};

use super::{
    apply::PreparedEdit,
    changes,
    cleanup::{self, OnceKept},
    edit::{CatalogEdit, EditList},
    findings,
    handle::{CommitRequest, CommittedChange, PluginServiceHandle, ServiceCommand},
    load::{COMMIT_ATTEMPTS, contended, replace_damaged},
    prepare::{ReadPurpose, prepare},
    replication,
};
use crate::{
    guard::{GuardError, guarded},
    ports::{BarrierResult, Participant},
    tenant::{TenantDeps, barrier, other_nodes},
};

tokio::task_local! {
    /// Set while a participant's work runs.
    static IN_BARRIER: ();
}

/// A participant that mutated would wait for itself.
pub fn check_not_in_barrier() -> Result<()> {
    if IN_BARRIER.try_with(|()| ()).is_ok() {
        let message = "a participant cannot change plugins; do it from a change listener";
        return Err(Error::new(ErrorCode::Busy, message));
    }
    Ok(())
}

/// Without a `list`, this replaces a damaged catalog.
pub async fn run(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    list: Option<EditList>,
    participants: &[Arc<dyn Participant>],
) -> Result<Report> {
    let _permit = tenant.limiter.admit_change()?;
    let started = Instant::now();
    let CommittedEdit { committed, diagnostics, once_kept } = match list {
        Some(list) => read_and_commit(tenant, service, list).await?,
        None => repair(tenant, service).await?,
    };
    let mut report = Report::new(&committed.change, diagnostics);
    let CommittedChange { change, items, before, after } = committed;
    report.changes = items;
    report.diagnostics.extend(findings::after_change(&change.mutation, &before.catalog, &after));
    // The snapshots keep old copies from being deleted, so they must go before the clean-up.
    drop((before, after));
    tracing::Span::current().record("generation", change.generation);

    let deadline = tenant.convergence_deadline();
    let participants = if change.kind == ChangeKind::None { &[] } else { participants };
    let (here, elsewhere, warnings) = tokio::join!(
        biased;
        barrier::run(tenant.sessions.live(), deadline),
        // This is for the report and for speed. What keeps a request from being stale, on any node, is the
        // catalog check in its commit.
        other_nodes::ask::<BarrierResult>(tenant, None, deadline),
        join_all(participants.iter().map(|one| run_participant(&**one, &change, deadline))),
    );

    add_to_report(&mut report, here);
    match elsewhere {
        Ok((results, late)) => {
            for result in results {
                add_to_report(&mut report, result);
            }
            report.late.extend(late);
        }
        Err(cause) => {
            let message = format!(
                "sessions on other nodes are not counted, and catch up before their next request: {cause}"
            );
            report.diagnostics.push(Diagnostic::warning("nodes-not-counted", "", message));
        }
    }
    report.diagnostics.extend(warnings.into_iter().flatten());
    // A slow file system must not delay the report past the deadline, so this may finish later.
    let cleaning =
        actix::spawn(cleanup::after_mutation(tenant.clone(), change.mutation, once_kept));
    let _ = timeout_at(deadline, cleaning).await;
    report.elapsed_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    Ok(report)
}

struct CommittedEdit {
    committed: CommittedChange,
    diagnostics: Vec<Diagnostic>,
    once_kept: OnceKept,
}

async fn read_and_commit(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    mut list: EditList,
) -> Result<CommittedEdit> {
    list.check_shape()?;
    for _ in 0..COMMIT_ATTEMPTS {
        if list.reads_catalog() {
            service.sync().await?;
        }
        let basis = tenant.snapshot();
        // Another attempt must go back to the same generation, whatever has been committed meanwhile.
        if let [CatalogEdit::Rollback { generation, .. }] = &mut list.edits[..] {
            *generation = generation.or(basis.generation().checked_sub(1));
        }
        let (prepared, diagnostics) =
            prepare(tenant, &basis.catalog, &list, ReadPurpose::Commit).await?;
        let prepared = Arc::new(prepared);
        let commit =
            |reply| ServiceCommand::Commit(CommitRequest { list: prepared.clone(), basis, reply });
        let committed = match service.ask(commit).await {
            Ok(Some(committed)) => committed,
            // The commit may have been stored all the same, so the new copies stay.
            Err(error) if !is_refusal(&error) => return Err(error),
            refused => {
                cleanup::delete_if_unused(tenant, prepared.new_copies()).await;
                refused?;
                continue;
            }
        };
        for (_, edit) in &prepared.edits {
            if let PreparedEdit::Reload { tenant: Some(files), .. } = edit {
                replication::note_commit(tenant, files).await;
            }
        }
        let mut once_kept = OnceKept::by(&committed.before.catalog.state);
        once_kept.copies.extend(prepared.new_copies());
        return Ok(CommittedEdit { committed, diagnostics, once_kept });
    }
    Err(contended())
}

/// Whether the list itself was refused, before the store was asked to commit it.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error.code(),
        ErrorCode::Conflict | ErrorCode::PluginNotFound | ErrorCode::InvalidInput
    )
}

/// A damaged catalog cannot be read and edited. So it is replaced in the store, and the service
/// finds the new one as it would another process's.
async fn repair(tenant: &TenantDeps, service: &PluginServiceHandle) -> Result<CommittedEdit> {
    let before = tenant.snapshot();
    let mut diagnostics = Vec::new();
    if !replace_damaged(tenant).await? {
        let message = "the new catalog has no plugins, and only the tenant files in this home; `plugin history` \
             shows which plugins to install again";
        diagnostics.push(Diagnostic::warning("plugins-lost", "", message));
    }
    service.sync().await?;
    let after = tenant.snapshot();
    let change = Change::new(after.generation(), ChangeKind::Catalog, Mutation::Repair);
    let items = changes::between(&before.catalog.state, &after.catalog.state);
    let committed = CommittedChange { change, items, before, after };
    Ok(CommittedEdit { committed, diagnostics, once_kept: OnceKept::default() })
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
    report.exempt.add(result.exempt.count, result.exempt.sessions);
    report.late.extend(result.late);
    for (session, cause) in result.failed {
        let message = format!("session {session} could not converge: {cause}");
        report.diagnostics.push(Diagnostic::warning("session-failed", "", message));
        report.failed.push(session);
    }
}
