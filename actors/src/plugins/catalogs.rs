//! The plugin service's work: loading, committing and publishing generations.

use std::sync::Arc;

use futures_util::future::join_all;
use onbook_protocol::{
    CatalogState, Change, ChangeKind, Diagnostic, Error, ErrorCode, Generation, Mutation, Report,
    Result,
};
use tokio::{
    sync::{Mutex, broadcast},
    time::{Instant, timeout_at},
};

use super::{
    barrier::{Barrier, Followers},
    carrier::{self, Carrier},
    edit::{CatalogEdit, Prepared},
    keeper, nodes, sweeper,
};
use crate::{
    host::{Mishap, guarded},
    ports::{BarrierResult, Participant},
    prompt::Catalog,
    realm::Realm,
};

/// How often a mutation is tried again when others keep committing first.
const COMMIT_ATTEMPTS: usize = 16;

tokio::task_local! {
    /// Set while a participant's barrier work runs.
    pub static IN_BARRIER: ();
}

pub struct Catalogs {
    pub realm: Arc<Realm>,
    followers: Arc<dyn Followers>,
    notices: broadcast::Sender<Change>,
    /// Held from reading the store's generation until the result is published.
    turn: Mutex<()>,
}

struct Committed {
    prepared: Prepared,
    diagnostics: Vec<Diagnostic>,
    /// The catalog that it replaced.
    before: Arc<Catalog>,
    change: Change,
}

impl Catalogs {
    pub fn new(
        realm: Arc<Realm>,
        followers: Arc<dyn Followers>,
        notices: broadcast::Sender<Change>,
    ) -> Self {
        Self { realm, followers, notices, turn: Mutex::new(()) }
    }

    pub async fn load(&self) -> Result<()> {
        let Err(error) = self.sync(Generation::MAX).await else { return Ok(()) };
        if matches!(error.code(), ErrorCode::FormatTooNew | ErrorCode::FileUnavailable) {
            return Err(error);
        }
        // Sessions start without plugins, and each tries to load them again.
        tracing::warn!(tenant = %self.realm.tenant(), "plugins are not loaded: {error}");
        let tenant = carrier::tenant_files(&self.realm).await?.unwrap_or_default();
        self.realm.publish_stand_in(CatalogState { tenant, plugins: Vec::new() });
        Ok(())
    }

    pub async fn mutate(
        &self,
        edit: CatalogEdit,
        participants: &[Arc<dyn Participant>],
    ) -> Result<Report> {
        let _pending = self.realm.share.admit_change()?;
        let started = Instant::now();
        let Committed { prepared, diagnostics, before, change } =
            self.read_and_commit(edit).await?;
        tracing::Span::current().record("generation", change.generation);

        let deadline = Instant::now() + self.realm.host.settings.convergence_timeout;
        let barrier = Barrier::default();
        self.followers.converge(&barrier);
        let participants = if change.kind == ChangeKind::None { &[] } else { participants };
        let work = participants.iter().map(|one| participate(&**one, &change, deadline));
        let elsewhere = nodes::converge(&self.realm, deadline);
        let ((), elsewhere, complaints) =
            tokio::join!(barrier.wait(deadline), elsewhere, join_all(work));

        let mut report = Report::new(&change, diagnostics);
        add_to(&mut report, barrier.tally());
        match elsewhere {
            Ok(tally) => add_to(&mut report, tally),
            Err(complaint) => report.diagnostics.push(complaint),
        }
        report.diagnostics.extend(complaints.into_iter().flatten());
        report.diagnostics.extend(self.realm.catalog().crowding());
        // A slow file system must not hold the report past the deadline, so this may finish later.
        let unused =
            sweeper::unused(&self.realm, before.state.plugins.iter().chain(prepared.copied()));
        drop(before);
        let tidying = actix::spawn(sweeper::tidy(self.realm.clone(), change.mutation, unused));
        let _ = timeout_at(deadline, tidying).await;
        report.elapsed_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        Ok(report)
    }

    /// Waits for live sessions to follow a change of settings. One that is late warns by itself.
    pub async fn converge(&self) {
        let barrier = Barrier::default();
        self.followers.converge(&barrier);
        barrier.wait(Instant::now() + self.realm.host.settings.convergence_timeout).await;
    }

    /// This node's part in another node's barrier.
    pub async fn follow(&self, deadline: Instant) -> Result<BarrierResult> {
        let barrier = Barrier::default();
        let turn = self.turn.lock().await;
        if !self.adopt_stored(&barrier).await? {
            self.followers.converge(&barrier);
        }
        drop(turn);
        barrier.wait(deadline).await;
        Ok(barrier.tally())
    }

    async fn read_and_commit(&self, edit: CatalogEdit) -> Result<Committed> {
        for _ in 0..COMMIT_ATTEMPTS {
            if matches!(
                edit,
                CatalogEdit::Install(_)
                    | CatalogEdit::Supply(_)
                    | CatalogEdit::Reload
                    | CatalogEdit::ReloadOne(_)
            ) {
                self.sync(Generation::MAX).await?;
            }
            let basis = self.realm.catalog();
            let (prepared, diagnostics) = keeper::prepare(&self.realm, edit.clone()).await?;
            // After a failure the fresh copies stay: the commit may have gone through unanswered.
            match self.commit(&prepared, &basis.state).await? {
                Some((before, change)) => {
                    if let Prepared::Reload { tenant: Some(files), .. } = &prepared
                        && let Some(carrier) = Carrier::of(&self.realm)
                    {
                        carrier.note_shared(files).await;
                    }
                    return Ok(Committed { prepared, diagnostics, before, change });
                }
                None => {
                    let unused = sweeper::unused(&self.realm, prepared.copied().iter());
                    sweeper::discard(self.realm.clone(), unused).await;
                }
            }
        }
        Err(contended())
    }

    /// Applies a mutation to the newest stored state. Returns the catalog that it replaced, or
    /// nothing if its files must be read again.
    async fn commit(
        &self,
        prepared: &Prepared,
        basis: &CatalogState,
    ) -> Result<Option<(Arc<Catalog>, Change)>> {
        let _turn = self.turn.lock().await;
        for _ in 0..COMMIT_ATTEMPTS {
            self.adopt_stored(&Barrier::default()).await?;
            let before = self.realm.catalog();
            if prepared.is_overtaken(basis, &before.state) {
                return Ok(None);
            }
            let (state, mutation) = prepared.apply(&before.state)?;
            let mut change = Change::new(before.stamp.generation, ChangeKind::None, mutation);
            if state != before.state {
                let is_toggle = matches!(change.mutation, Mutation::SetMcp { .. });
                change.kind = if is_toggle { ChangeKind::Mcp } else { ChangeKind::Catalog };
                change.generation += 1;
                if let Some(carrier) = Carrier::of(&self.realm) {
                    carrier.fill(&state).await?;
                }
                if !self.realm.archive.put_catalog(change.generation, &state).await? {
                    continue;
                }
                self.realm.publish(change.generation, state);
            }
            if change.kind != ChangeKind::None || change.mutation == Mutation::Reload {
                let _ = self.notices.send(change.clone());
            }
            return Ok(Some((before, change)));
        }
        Err(contended())
    }

    pub async fn sync(&self, beyond: Generation) -> Result<()> {
        let _turn = self.turn.lock().await;
        if self.realm.catalog().stamp.generation > beyond {
            return Ok(());
        }
        self.adopt_stored(&Barrier::default()).await.map(drop)
    }

    /// Takes over what another process has committed, and pushes it to the live sessions. `false` if
    /// there was nothing.
    async fn adopt_stored(&self, barrier: &Barrier) -> Result<bool> {
        let known = self.realm.catalog();
        let stored = if known.loaded {
            self.realm.archive.catalog(known.stamp.generation).await?
        } else {
            Some(self.stored_with_tenant_files().await?)
        };
        let Some((generation, state)) = stored else { return Ok(false) };
        let carrier = Carrier::of(&self.realm);
        if let Some(carrier) = &carrier {
            carrier.fill(&state).await?;
        }
        self.realm.publish(generation, state);
        carrier.inspect(|carrier| carrier.tidy(&known.state));
        let _ =
            self.notices.send(Change::new(generation, ChangeKind::Catalog, Mutation::Elsewhere));
        self.followers.converge(barrier);
        Ok(true)
    }

    /// The first catalog that this process loads. Its tenant files may be a deploy's news, and
    /// they are read after the store so that they are never older than what they replace.
    async fn stored_with_tenant_files(&self) -> Result<(Generation, CatalogState)> {
        let archive = &self.realm.archive;
        for _ in 0..COMMIT_ATTEMPTS {
            let (generation, mut state) = archive.catalog(0).await?.unwrap_or_default();
            let carrier = Carrier::of(&self.realm);
            let files = match &carrier {
                None => carrier::tenant_files(&self.realm).await?,
                Some(carrier) if generation == 0 => Some(carrier.first().await?),
                // One machine's disk says nothing about what is newest.
                Some(carrier) => {
                    carrier.compare(&state.tenant).await;
                    None
                }
            };
            for diagnostic in files.iter().flat_map(|library| &library.diagnostics) {
                tracing::warn!(tenant = %self.realm.tenant(), "{diagnostic}");
            }
            match files {
                Some(files) if files != state.tenant => state.tenant = files,
                _ => return Ok((generation, state)),
            }
            if archive.put_catalog(generation + 1, &state).await? {
                if let Some(carrier) = carrier {
                    carrier.note_shared(&state.tenant).await;
                }
                return Ok((generation + 1, state));
            }
        }
        Err(contended())
    }
}

fn add_to(report: &mut Report, tally: BarrierResult) {
    report.converged += tally.converged;
    report.late.extend(tally.late);
    for (session, cause) in tally.failed {
        let message = format!("session {session} could not converge: {cause}");
        report.diagnostics.push(Diagnostic::warning("session-failed", "", message));
        report.failed.push(session);
    }
}

fn contended() -> Error {
    Error::new(ErrorCode::Busy, "others keep changing the plugins; try again")
}

async fn participate(
    participant: &dyn Participant,
    change: &Change,
    deadline: Instant,
) -> Option<Diagnostic> {
    let work = IN_BARRIER.scope((), participant.converge(change));
    let (code, problem) = match guarded(deadline.duration_since(Instant::now()), work).await {
        Ok(Ok(())) => return None,
        Ok(Err(error)) => ("participant-failed", format!("failed: {error}")),
        Err(mishap @ Mishap::Panicked) => ("participant-failed", mishap.to_string()),
        Err(Mishap::Late(_)) => ("participant-late", "had not finished by the deadline".to_owned()),
    };
    Some(Diagnostic::warning(code, "", format!("participant {} {problem}", participant.name())))
}
