//! The life of one mutation: read its files, commit it, wait at the barrier, and report.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use onbook_protocol::{Change, ChangeKind, Diagnostic, Error, ErrorCode, Mutation, Report, Result};
use tokio::time::{Instant, timeout_at};

use super::{
    changes, cleanup,
    edit::{CatalogEdit, PreparedEdit},
    handle::{CommitRequest, CommittedChange, PluginServiceHandle, ServiceCommand},
    install,
    load::{COMMIT_ATTEMPTS, contended, replace_damaged},
    replication::Replicator,
};
use crate::{
    guard::{GuardError, guarded},
    ports::{BarrierResult, Participant, StoreError},
    prompt::conflicts,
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
        let message = "a participant cannot change plugins; do it from a change listener";
        return Err(Error::new(ErrorCode::Busy, message));
    }
    Ok(())
}

/// Without an `edit`, this replaces a damaged catalog.
pub async fn run(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    edit: Option<CatalogEdit>,
    participants: &[Arc<dyn Participant>],
) -> Result<Report> {
    let _permit = tenant.limiter.admit_change()?;
    let started = Instant::now();
    let CommittedEdit { committed, diagnostics, old_copies } = match edit {
        Some(edit) => read_and_commit(tenant, service, edit).await?,
        None => repair(tenant, service).await?,
    };
    let mut report = Report::new(&committed.change, diagnostics);
    report.changes =
        changes::between(&committed.before.catalog.state, &committed.after.catalog.state);
    report.diagnostics.extend(new_conflicts(&committed));
    // The snapshots keep old copies from being deleted, so they must go before the clean-up.
    let change = committed.change.clone();
    drop(committed);
    tracing::Span::current().record("generation", change.generation);

    let deadline = tenant.convergence_deadline();
    let participants = if change.kind == ChangeKind::None { &[] } else { participants };
    let (here, elsewhere, warnings) = tokio::join!(
        biased;
        barrier::run(tenant.sessions.live(), deadline),
        converge_other_nodes(tenant, deadline),
        join_all(participants.iter().map(|one| run_participant(&**one, &change, deadline))),
    );

    add_to_report(&mut report, here);
    match elsewhere {
        Ok(result) => add_to_report(&mut report, result),
        Err(warning) => report.diagnostics.push(warning),
    }
    report.diagnostics.extend(warnings.into_iter().flatten());
    // A slow file system must not delay the report past the deadline, so this may finish later.
    let cleaning =
        actix::spawn(cleanup::after_mutation(tenant.clone(), change.mutation, old_copies));
    let _ = timeout_at(deadline, cleaning).await;
    report.elapsed_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
    Ok(report)
}

struct CommittedEdit {
    committed: CommittedChange,
    diagnostics: Vec<Diagnostic>,
    /// The copies of plugins that may have become unused.
    old_copies: Vec<String>,
}

async fn read_and_commit(
    tenant: &Arc<TenantDeps>,
    service: &PluginServiceHandle,
    edit: CatalogEdit,
) -> Result<CommittedEdit> {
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
        let Some(committed) = service.ask(commit).await? else {
            cleanup::delete_if_unused(tenant, old_copies).await;
            continue;
        };
        if let PreparedEdit::Reload { shared: Some(versions), .. } = &*prepared
            && let Some(replicator) = Replicator::new(tenant)
        {
            replicator.mark_shared(versions).await;
        }
        old_copies.extend(committed.before.copies.current.keys().cloned());
        return Ok(CommittedEdit { committed, diagnostics, old_copies });
    }
    Err(contended())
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
    let committed = CommittedChange { change, before, after };
    Ok(CommittedEdit { committed, diagnostics, old_copies: Vec::new() })
}

/// The conflicts to report: all of them after a reload, and otherwise those that are new. Text that
/// does not fit is always reported.
fn new_conflicts(CommittedChange { change, before, after }: &CommittedChange) -> Vec<Diagnostic> {
    let mut found = conflicts(&after.catalog);
    if change.mutation != Mutation::Reload && !found.is_empty() {
        let known: BTreeSet<_> =
            conflicts(&before.catalog).into_iter().map(|it| it.message).collect();
        let is_about_names =
            |it: &Diagnostic| !matches!(&*it.code, "plugin-sections-oversized" | "duplicate-name");
        found.retain(|it| !is_about_names(it) || !known.contains(&it.message));
    }
    found
}

/// Waits for the tenant's live sessions on all other nodes. This is for the report and for speed.
/// What keeps a request from being stale, on any node, is the catalog check in its commit.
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
    report.exempt.add(result.exempt.count, result.exempt.sessions);
    report.late.extend(result.late);
    for (session, cause) in result.failed {
        let message = format!("session {session} could not converge: {cause}");
        report.diagnostics.push(Diagnostic::warning("session-failed", "", message));
        report.failed.push(session);
    }
}
