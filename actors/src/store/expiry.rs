//! Deletes old sessions, and frees what only earlier catalogs needed.

use std::{collections::BTreeSet, time::Duration};

use onbook_protocol::{CatalogState, HoldsText, Result, SessionId};
use tokio::time::{Instant, sleep};

use super::tenant_store::TenantStore;
use crate::ports::{Bundle, CatalogId, CatalogReferences, ExpiryCandidate};

/// One write deletes no more records than this, unless a single session has them.
const RECORDS_PER_WRITE: u64 = 4096;

/// How far an expiry has come. In a dry run, this is what it would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired {
    /// The sessions that were deleted.
    pub sessions: u64,
    /// Those that are old enough, and were kept because a process has them in memory, or will go on
    /// with their turns.
    pub in_use: u64,
}

/// Deletes the sessions that nobody has used for `age` and no process owns. After each write,
/// `progress` gets the ids that it deleted, and the totals so far.
pub async fn expire_sessions(
    store: &TenantStore,
    age: Duration,
    is_dry_run: bool,
    mut progress: impl FnMut(&[SessionId], Expired),
) -> Result<Expired> {
    let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
    let before_ms = store.clock.now().unix_ms().saturating_sub(age_ms);
    let mut total = Expired::default();
    let mut after = None;
    loop {
        let mut page = store.expiry_candidates(before_ms, after).await?;
        let Some(last) = page.last().cloned() else { return Ok(total) };
        after = Some(last);
        // The time that the store sorts by has no checksum, so a sound listing's time is used.
        page.retain(|session| match store.decode_listing(&session.listing) {
            Ok(Some(summary)) => summary.updated.unix_ms() < before_ms,
            listing => listing.is_ok(),
        });
        total.in_use += page.extract_if(.., |it| it.is_owned || it.has_due_time).count() as u64;
        if is_dry_run || page.is_empty() {
            total.sessions += page.len() as u64;
            progress(&[], total);
            continue;
        }
        while !page.is_empty() {
            let found = batch_size(&page);
            let started = Instant::now();
            let write = store.store.expire(&store.tenant, page.drain(..found).collect());
            let deleted = store.deadline.write(write).await?;
            total.sessions += deleted.len() as u64;
            total.in_use += (found - deleted.len()) as u64;
            progress(&deleted, total);
            pause_after_write(started).await;
        }
    }
}

/// Frees the stored texts and bundles that neither this generation nor a kept one needs.
pub async fn free_unused(
    store: &TenantStore,
    catalog: CatalogId,
    mut state: CatalogState,
) -> Result<()> {
    let mut needed = CatalogReferences { catalog, ..CatalogReferences::default() };
    state.visit_text(&mut |text| needed.texts.push(text.hash()));
    needed.texts.extend(state.past.kept.iter().map(|kept| kept.difference));
    if store.is_shared_by_nodes() {
        for content in BTreeSet::from_iter(state.copies().into_values()) {
            needed.bundles.extend(store.bundle_parts(content).await?.unwrap_or_default());
            needed.bundles.push(Bundle::key(content));
        }
    }
    loop {
        let started = Instant::now();
        if !store.deadline.write(store.store.free_unused(&store.tenant, needed.clone())).await? {
            return Ok(());
        }
        pause_after_write(started).await;
    }
}

fn batch_size(sessions: &[ExpiryCandidate]) -> usize {
    let mut records = 0_u64;
    let fits = |session: &&ExpiryCandidate| {
        records = records.saturating_add(session.last);
        records <= RECORDS_PER_WRITE
    };
    sessions.iter().take_while(fits).count().max(1)
}

/// Waits for as long as the write took. Taking the store's lock again at once would starve the
/// processes that poll for it.
async fn pause_after_write(started: Instant) {
    sleep(started.elapsed()).await;
}
