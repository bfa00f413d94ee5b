//! Expiry of sessions, erasure of users, and removal of unused texts, in SQLite.
//!
//! Candidates are found on the thread for long reads. The write that removes one checks only that
//! it has not changed since, and so holds the lock briefly.

use std::collections::BTreeSet;

use async_trait::async_trait;
use onbook_actors::ports::{
    CatalogReferences, ExpiryCandidate, Lease, MaintenanceStore, SessionKey, StoreResult,
    StoredCatalog,
};
use onbook_protocol::{Hash, SessionId, TenantId};
use rusqlite::{Connection, Row};

use super::{
    Sqlite,
    error::SqliteResult,
    owner_lock::OwnerLock,
    reader::{body, parse},
    remains,
};

const TEXTS_PER_WRITE: usize = 256;

#[async_trait]
impl MaintenanceStore for Sqlite {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        self.scan(|db| {
            let mut select = db.prepare(
                "SELECT tenant FROM session_counts WHERE sessions > 0
                 UNION SELECT tenant FROM catalogs WHERE body <> ?
                 UNION SELECT tenant FROM tokens UNION SELECT tenant FROM documents
                 UNION SELECT tenant FROM spending ORDER BY 1",
            )?;
            Ok(select
                .query_map([StoredCatalog::PURGED], |row| parse(row.get(0)?))?
                .collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        // A fresh owner sees the sessions of this connection as owned too.
        let tenant = tenant.clone();
        let observer = OwnerLock::beside(&self.path);
        self.scan(move |db| {
            let mut select = db.prepare_cached(
                "SELECT body, updated_ms, slot, epoch, last, owner, l.id,
                     EXISTS (SELECT 1 FROM due_times WHERE slot = l.slot)
                 FROM listings l INDEXED BY listings_by_time CROSS JOIN sessions USING (slot)
                 WHERE l.tenant = ? AND (updated_ms, l.id) > (?, ?) AND updated_ms < ?
                 ORDER BY updated_ms, l.id",
            )?;
            let (time, id) =
                after.as_ref().map_or((i64::MIN, ""), |it| (it.updated_ms, it.id.as_str()));
            let read = |row: &Row| -> SqliteResult<ExpiryCandidate> {
                let owner: Option<i64> = row.get(5)?;
                Ok(ExpiryCandidate {
                    id: parse(row.get(6)?)?,
                    updated_ms: row.get(1)?,
                    listing: body(row)?,
                    lease: Lease { slot: row.get(2)?, epoch: row.get(3)? },
                    last: row.get(4)?,
                    has_due_time: row.get(7)?,
                    is_owned: owner
                        .map_or(Ok(false), |owner| observer.is_other_live_owner(owner))?,
                })
            };
            select
                .query_and_then((tenant.as_str(), time, id, before_ms), read)?
                .take(limit)
                .collect()
        })
        .await
    }

    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>> {
        let tenant = tenant.clone();
        self.scan(move |db| {
            let mut select = db.prepare_cached(
                "SELECT id FROM listings INDEXED BY listings_by_time
                 WHERE tenant = ? AND updated_ms >= ? AND id > ? ORDER BY id LIMIT ?",
            )?;
            let params =
                (tenant.as_str(), since_ms, after.as_ref().map_or("", SessionId::as_str), limit);
            Ok(select.query_map(params, |row| parse(row.get(0)?))?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        let tenant = tenant.clone();
        self.write(move |transaction| {
            let mut expired = Vec::new();
            for ExpiryCandidate { id, lease, last, .. } in &sessions {
                let disown = "UPDATE sessions SET owner = NULL
                              WHERE slot = ? AND epoch = ? AND last = ? AND tenant = ? AND id = ?
                                  AND NOT EXISTS (SELECT 1 FROM due_times WHERE slot = sessions.slot)";
                let found = (lease.slot, lease.epoch, last, tenant.as_str(), id.as_str());
                if transaction.execute(disown, found)? > 0 {
                    transaction
                        .delete(&SessionKey { tenant: tenant.clone(), session: id.clone() })?;
                    expired.push(id.clone());
                }
            }
            Ok(expired)
        })
        .await
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        let scanned_tenant = tenant.clone();
        let tenant = tenant.clone();
        let catalog = needed.catalog;
        let unused = self.scan(move |db| Ok(unused_texts(db, &scanned_tenant, &needed)?)).await?;
        if unused.is_empty() {
            return Ok(false);
        }
        self.write(move |transaction| {
            // The counts must include the references from the transaction's earlier writes.
            transaction.finish()?;
            let mut has_freed = false;
            for id in &unused {
                let release = "DELETE FROM catalog_texts WHERE tenant = ?1 AND text = ?2
                              AND (SELECT generation, hash FROM catalogs WHERE tenant = ?1) = (?3, ?4)";
                let params = (tenant.as_str(), id, catalog.generation, catalog.hash);
                if transaction.execute(release, params)? == 0 {
                    continue;
                }
                has_freed = true;
                transaction.execute("UPDATE uses SET count = count - 1 WHERE text = ?", [id])?;
                if transaction.execute("DELETE FROM uses WHERE text = ? AND count <= 0", [id])? > 0
                {
                    transaction.execute("DELETE FROM texts WHERE id = ?", [id])?;
                }
            }
            Ok(has_freed)
        })
        .await
    }

    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>> {
        let tenant = tenant.clone();
        let user = user.to_owned();
        let forks = forks.to_vec();
        self.write(move |transaction| transaction.erase_user(&tenant, &user, &forks)).await
    }

    async fn remove_remains(&self) -> StoreResult<bool> {
        let path = self.path.clone();
        self.scan(move |_| remains::remove(&path)).await
    }
}

fn unused_texts(
    db: &Connection,
    tenant: &TenantId,
    needed: &CatalogReferences,
) -> rusqlite::Result<Vec<i64>> {
    let needed: BTreeSet<&[u8]> = needed.texts.iter().map(Hash::as_bytes).collect();
    let mut select = db.prepare_cached(
        "SELECT id, hash FROM catalog_texts c CROSS JOIN texts ON id = text WHERE c.tenant = ?",
    )?;
    let unused = |row: &Row| {
        let hash: Vec<u8> = row.get(1)?;
        Ok((!needed.contains(&hash[..])).then_some(row.get(0)?))
    };
    let found = select.query_map([tenant.as_str()], unused)?;
    found.filter_map(Result::transpose).take(TEXTS_PER_WRITE).collect()
}
