//! Removes old sessions and what earlier catalogs have left, and looks for damage.

use std::time::Duration;

use onbook_protocol::{CatalogState, Generation, Hash, HoldsText, Result, SessionId};
use tokio::time::{Instant, sleep};

use super::{archive::TenantStore, replay::replay};
use crate::ports::{Bundle, CatalogReferences, ExpiryCandidate, StoreError};

/// The most sessions in one read, and so in one write.
const PAGE: usize = 256;
/// One write deletes no more records than this, unless a single session has them.
const RECORDS_PER_WRITE: u64 = 4096;

/// How far an expiry has come. In a dry run, this is what it would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired {
    /// The sessions that were deleted.
    pub sessions: u64,
    /// Those that are old enough, and were kept because a process has them in memory.
    pub in_use: u64,
}

impl TenantStore {
    /// Deletes the sessions that nobody has used for `age` and no process owns. After each write,
    /// `tell` hears which those were, and the totals.
    pub(crate) async fn expire(
        &self,
        age: Duration,
        is_dry_run: bool,
        mut tell: impl FnMut(&[SessionId], Expired),
    ) -> Result<Expired> {
        let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
        let before_ms = self.clock.now().unix_ms().saturating_sub(age_ms);
        let (mut total, mut after) = (Expired::default(), None);
        loop {
            let mut page = self.expiry_candidates(before_ms, after).await?;
            let Some(last) = page.last().cloned() else { return Ok(total) };
            after = Some(last);
            // The time that the store sorts by has no checksum, and a sound listing overrules it.
            page.retain(|session| match self.summary(&session.listing) {
                Ok(Some(summary)) => summary.updated.unix_ms() < before_ms,
                listing => listing.is_ok(),
            });
            total.in_use += page.extract_if(.., |session| session.is_owned).count() as u64;
            if is_dry_run || page.is_empty() {
                total.sessions += page.len() as u64;
                tell(&[], total);
                continue;
            }
            while !page.is_empty() {
                let batch: Vec<_> = page.drain(..batch_size(&page)).collect();
                let (found, started) = (batch.len(), Instant::now());
                let gone = self.deadline.write(self.store.expire(&self.tenant, batch)).await?;
                total.sessions += gone.len() as u64;
                total.in_use += (found - gone.len()) as u64;
                tell(&gone, total);
                give_way(started).await;
            }
        }
    }

    /// Frees the stored texts and files that only generations before this one needed.
    pub(crate) async fn free_unused(
        &self,
        generation: Generation,
        mut state: CatalogState,
    ) -> Result<()> {
        let mut needed = CatalogReferences { generation, ..CatalogReferences::default() };
        state.visit_text(&mut |text| needed.texts.push(text.hash()));
        if self.store.cluster().is_some() {
            for content in state.plugins.iter().map(|it| it.content).chain(state.tenant.files) {
                let parts = self.parts_of(content).await?.unwrap_or_default();
                needed.bundles.extend(parts.split(' ').map(str::to_owned));
                needed.bundles.push(Bundle::key(content));
            }
        }
        loop {
            let started = Instant::now();
            if !self.deadline.write(self.store.free_unused(&self.tenant, needed.clone())).await? {
                return Ok(());
            }
            give_way(started).await;
        }
    }

    /// The hashes of a stored parcel's parts, with spaces between them.
    pub async fn parts_of(&self, content: Hash) -> Result<Option<String>> {
        self.shelved_text(Bundle::COLLECTION, &Bundle::key(content)).await
    }

    /// The next page of the sessions that were last used before `before_ms`.
    pub async fn expiry_candidates(
        &self,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
    ) -> Result<Vec<ExpiryCandidate>> {
        Ok(self
            .deadline
            .read(self.store.expiry_candidates(&self.tenant, before_ms, after, PAGE))
            .await?)
    }

    /// Replays all of a session's records, without taking it from its owner, and says whether its
    /// listing is sound too. So is a session that has been deleted meanwhile.
    pub async fn verify(&self, id: &SessionId) -> Result<bool> {
        let log = self.whole_log(id).await;
        let replayed = log.and_then(|log| replay(1, log).map_err(|misfit| misfit.in_session(id)));
        match self.deadline.read(self.store.listing(&self.key(id))).await {
            Err(StoreError::NotFound) => Ok(true),
            body => replayed.and_then(|_| Ok(self.summary(&body?)?.is_some_and(|it| it.id == *id))),
        }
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

/// Leaves the store to others for as long as a write took. A lock that is taken again at once
/// would starve the processes that poll for it.
async fn give_way(write_started: Instant) {
    sleep(write_started.elapsed()).await;
}
