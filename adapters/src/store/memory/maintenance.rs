//! Expiry of sessions, erasure of users, and removal of unused texts, in memory.

use std::collections::BTreeSet;

use async_trait::async_trait;
use onbook_actors::ports::{
    CatalogReferences, ExpiryCandidate, MaintenanceStore, SessionKey, StoreResult, StoredCatalog,
};
use onbook_protocol::{SessionId, TenantId};

use super::{Memory, SessionData, TenantData};

#[async_trait]
impl MaintenanceStore for Memory {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        let has_data =
            |TenantData { sessions, catalog, tokens, collections, totals, .. }: &TenantData| {
                !(sessions.is_empty() && tokens.is_empty() && totals.is_empty())
                    || collections.values().any(|documents| !documents.is_empty())
                    || catalog.as_ref().is_some_and(|it| it.body != StoredCatalog::PURGED)
            };
        let data = self.data()?;
        Ok(data.tenants.iter().filter(|(_, it)| has_data(it)).map(|(id, _)| id.clone()).collect())
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        let data = self.data()?;
        let key = |id: &SessionId| SessionKey { tenant: tenant.clone(), session: id.clone() };
        let Some(tenant) = data.tenants.get(tenant) else { return Ok(Vec::new()) };
        let candidate = |(updated_ms, id): &(i64, SessionId)| {
            let SessionData { lease, owner, records, .. } = tenant.sessions.get(id)?;
            Some(ExpiryCandidate {
                id: id.clone(),
                updated_ms: *updated_ms,
                listing: tenant.listings.get(id)?,
                lease: *lease,
                last: records.len() as u64,
                is_owned: owner.is_some_and(|owner| data.live_owners.contains(&owner)),
                has_due_time: data.inboxes.has_due_time(&key(id)),
            })
        };
        let oldest_first = tenant.listings.oldest_first(after.map(|it| (it.updated_ms, it.id)));
        Ok(oldest_first
            .take_while(|(at, _)| *at < before_ms)
            .filter_map(candidate)
            .take(limit)
            .collect())
    }

    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>> {
        let data = self.data()?;
        let all =
            data.tenants.get(tenant).into_iter().flat_map(|it| it.listings.oldest_first(None));
        let used = all.filter(|(at, id)| *at >= since_ms && Some(id) > after.as_ref());
        Ok(BTreeSet::from_iter(used.map(|(_, id)| id)).into_iter().take(limit).cloned().collect())
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        let data = &mut *self.data()?;
        let key = |id: &SessionId| SessionKey { tenant: tenant.clone(), session: id.clone() };
        let Some(tenant) = data.tenants.get_mut(tenant) else { return Ok(Vec::new()) };
        let is_unchanged = |found: &ExpiryCandidate| {
            let now = tenant.sessions.get(&found.id);
            now.is_some_and(|it| (it.lease, it.records.len() as u64) == (found.lease, found.last))
        };
        let unchanged = sessions.into_iter().filter(is_unchanged).map(|it| it.id);
        let expired: Vec<_> = unchanged.filter(|id| !data.inboxes.has_due_time(&key(id))).collect();
        for id in &expired {
            tenant.delete(id);
            data.inboxes.remove_session(&key(id));
        }
        Ok(expired)
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        let mut data = self.data()?;
        let tenant = data.tenants.get_mut(tenant).filter(|it| it.catalog_id() == needed.catalog);
        if let Some(tenant) = tenant {
            let needed = BTreeSet::from_iter(needed.texts);
            let unused: Vec<_> =
                tenant.catalog_texts.extract_if(.., |hash| !needed.contains(hash)).collect();
            for hash in &unused {
                tenant.release_text(hash);
            }
        }
        Ok(false)
    }

    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>> {
        let data = &mut *self.data()?;
        let Some(tenant_data) = data.tenants.get_mut(tenant) else { return Ok(Vec::new()) };
        let mut ids = tenant_data.listings.ids_of(user);
        ids.extend(forks.iter().filter(|id| tenant_data.sessions.contains_key(id)).cloned());
        for id in &ids {
            tenant_data.delete(id);
            data.inboxes
                .remove_session(&SessionKey { tenant: tenant.clone(), session: id.clone() });
        }
        if ids.is_empty() {
            tenant_data.totals.erase_user(user);
        }
        Ok(ids)
    }

    async fn remove_remains(&self) -> StoreResult<bool> {
        Ok(true)
    }
}
