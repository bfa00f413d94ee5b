//! Expiry of sessions, erasure of users, and removal of unused texts and bundles, in PostgreSQL.

use async_trait::async_trait;
use onbook_actors::ports::{
    Bundle, CatalogReferences, ExpiryCandidate, Lease, MaintenanceStore, StoreResult, StoredCatalog,
};
use onbook_protocol::{Hash, SessionId, TenantId};
use tokio_postgres::Row;

use super::{
    Postgres,
    pool::SqlParams,
    rows::{count, id, int, only_row, text},
    schema::VERSION,
};

#[async_trait]
impl MaintenanceStore for Postgres {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        let sql = "SELECT tenant FROM session_counts WHERE sessions > 0
                   UNION SELECT tenant FROM catalogs WHERE body <> $1
                   UNION SELECT tenant FROM tokens UNION SELECT tenant FROM documents
                   UNION SELECT tenant FROM spending ORDER BY 1";
        self.scan(sql, &[&StoredCatalog::PURGED.as_bytes()])
            .await?
            .iter()
            .map(|row| id(row.get(0)))
            .collect()
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        let sql = "SELECT l.id, updated_ms, slot, epoch, last,
                       EXISTS (SELECT FROM nodes WHERE nodes.id = owner), body,
                       (SELECT due_ms FROM due_times WHERE slot = l.slot) IS NOT NULL
                   FROM listings l JOIN sessions USING (slot)
                   WHERE l.tenant = $1 AND (updated_ms, l.id) > ($2, $3) AND updated_ms < $4
                   ORDER BY updated_ms, l.id LIMIT $5";
        let (time, from) =
            after.as_ref().map_or((i64::MIN, ""), |it| (it.updated_ms, it.id.as_str()));
        let params: &SqlParams = &[&tenant.as_str(), &time, &from, &before_ms, &int(limit)];
        let read = |row: &Row| {
            Ok(ExpiryCandidate {
                id: id(row.get(0))?,
                updated_ms: row.get(1),
                listing: text(row, 6).unwrap_or_default(),
                lease: Lease { slot: count(row, 2), epoch: count(row, 3) },
                last: count(row, 4),
                is_owned: row.get(5),
                has_due_time: row.get(7),
            })
        };
        self.scan(sql, params).await?.iter().map(read).collect()
    }

    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>> {
        let sql = "SELECT id FROM listings WHERE tenant = $1 AND updated_ms >= $2 AND id > $3
                   ORDER BY id LIMIT $4";
        let after = after.as_ref().map_or("", SessionId::as_str);
        let rows = self.scan(sql, &[&tenant.as_str(), &since_ms, &after, &int(limit)]).await?;
        rows.iter().map(|row| id(row.get(0))).collect()
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        let column =
            |of: fn(&ExpiryCandidate) -> u64| Vec::from_iter(sessions.iter().map(of).map(int));
        let slots = column(|it| it.lease.slot);
        let epochs = column(|it| it.lease.epoch);
        let lasts = column(|it| it.last);
        let params: &SqlParams = &[&VERSION, &tenant.as_str(), &slots, &epochs, &lasts];
        let expired = only_row(self.write("SELECT expire($1, $2, $3, $4, $5)", params).await?)?;
        expired.get::<_, Vec<&str>>(0).into_iter().map(id).collect()
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        let hashes: Vec<_> = needed.texts.iter().map(Hash::as_bytes).collect();
        let keys: Vec<_> = needed.bundles.iter().map(String::as_bytes).collect();
        let generation = int(needed.catalog.generation);
        let params: &SqlParams = &[
            &VERSION,
            &tenant.as_str(),
            &generation,
            &needed.catalog.hash,
            &hashes,
            &Bundle::COLLECTION,
            &keys,
        ];
        Ok(only_row(self.write("SELECT tidy_some($1, $2, $3, $4, $5, $6, $7)", params).await?)?
            .get(0))
    }

    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>> {
        let forks = Vec::from_iter(forks.iter().map(SessionId::as_str));
        let params: &SqlParams = &[&VERSION, &tenant.as_str(), &user.as_bytes(), &forks];
        let deleted = only_row(self.write("SELECT erase_user($1, $2, $3, $4)", params).await?)?;
        deleted.get::<_, Vec<&str>>(0).into_iter().map(id).collect()
    }

    /// Deleted rows stay in the server's files until it reuses their space.
    async fn remove_remains(&self) -> StoreResult<bool> {
        Ok(false)
    }
}
