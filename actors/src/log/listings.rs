//! What is known of sessions without reading their logs.

use std::path::{Path, PathBuf};

use onbook_protocol::{ErrorCode, Result, SessionId, SessionState, SessionSummary};

use super::{
    archive::{TenantStore, about},
    checksum::StoreLocation,
    codec,
};
use crate::ports::{ListQuery, StoredListing};

impl TenantStore {
    /// Sessions by last use, newest first. A search ignores letter case.
    ///
    /// A damaged listing is left out, and does not shorten the page: that would mean the end.
    pub async fn list(&self, page: ListQuery) -> Result<Vec<SessionSummary>> {
        let (cwd, search) = (page.cwd.as_deref().map(tidy), page.search.as_deref().map(fold));
        let page = ListQuery { cwd, search, ..page };
        let mut limit = page.limit;
        loop {
            let read = self.store.list(&self.tenant, ListQuery { limit, ..page.clone() });
            let bodies = self.deadline.read(read).await?;
            let whole = bodies.iter().filter_map(|body| self.summary(body).transpose());
            let summaries: Vec<_> = whole.take(page.limit).collect::<Result<_>>()?;
            if summaries.len() == page.limit || bodies.len() < limit {
                return Ok(summaries);
            }
            limit = limit.saturating_mul(2);
        }
    }

    pub async fn find(&self, id: &SessionId) -> Result<SessionSummary> {
        let body =
            self.deadline.read(self.store.listing(&self.key(id))).await.map_err(about(id))?;
        match self.summary(&body)? {
            Some(summary) if summary.id == *id => Ok(summary),
            _ => Ok(SessionSummary::of(id, &self.replay(id).await?.state)),
        }
    }

    pub(super) fn listing(&self, id: &SessionId, state: &SessionState) -> Result<StoredListing> {
        let updated_ms = state.updated.unix_ms();
        let entry = codec::entry(updated_ms, SessionSummary::of(id, state));
        Ok(StoredListing {
            updated_ms,
            user: state.header.user.clone(),
            cwd: tidy(&state.header.cwd),
            title: fold(state.title.as_deref().unwrap_or_default()),
            body: codec::encode(&entry, StoreLocation::Listing(&self.tenant))?,
        })
    }

    /// `None` if the listing is damaged. Its session's next prompt writes it afresh.
    pub(super) fn summary(&self, body: &str) -> Result<Option<SessionSummary>> {
        match codec::decode(body, StoreLocation::Listing(&self.tenant)) {
            Err(error) if error.code() == ErrorCode::Damaged => {
                tracing::warn!(tenant = %self.tenant, %error, "a session cannot be listed");
                Ok(None)
            }
            decoded => decoded.map(|entry| Some(entry.data)),
        }
    }
}

/// Stores compare bytes, so equal paths must be spelt alike.
fn tidy(path: &Path) -> PathBuf {
    path.components().collect()
}

/// Going by way of capitals makes `ß` equal to `ss`, and a final sigma to any other.
fn fold(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
