//! The writes of one group commit. They share a transaction, so each makes every check that could
//! refuse it before it writes anything.

use std::collections::BTreeMap;

use onbook_actors::ports::{
    Batch, CatalogId, Lease, PendingWork, SessionKey, StoreError, StoredCatalog, StoredListing,
};
use onbook_protocol::{Seq, SessionId, TenantId, Text};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::{
    error::SqliteResult, log_tail::LogTail, owner_lock::OwnerLock, reader::parse,
    texts::TextRefCounts, usage,
};

/// The tables whose rows name their tenant.
const TENANT_TABLES: [&str; 12] = [
    "sessions",
    "session_counts",
    "listings",
    "texts",
    "catalogs",
    "catalog_texts",
    "usage",
    "spending",
    "tokens",
    "documents",
    "due_times",
    "inbox",
];

/// One transaction, with what it has already looked up.
pub struct WriteTransaction<'a> {
    db: &'a Connection,
    owner: &'a mut OwnerLock,
    catalogs: BTreeMap<TenantId, CatalogId>,
    texts: TextRefCounts,
}

impl<'a> WriteTransaction<'a> {
    pub fn new(db: &'a Connection, owner: &'a mut OwnerLock) -> Self {
        Self { db, owner, catalogs: BTreeMap::new(), texts: TextRefCounts::default() }
    }

    /// Writes the buffered reference counts. This must be called before the commit.
    pub fn finish(&mut self) -> rusqlite::Result<()> {
        self.texts.flush(self.db)
    }

    pub fn create(&mut self, key: &SessionKey, batch: &Batch) -> SqliteResult<Lease> {
        self.check_catalog(&key.tenant, batch.catalog)?;
        if self.session(key)?.is_some() {
            return Err(StoreError::Exists.into());
        }
        self.check_quota(&key.tenant, batch.max_sessions)?;
        if batch.after != 0 {
            return Err(StoreError::Fenced.into());
        }
        let owner = self.owner.register()?;
        self.execute(
            "INSERT INTO sessions (tenant, id, epoch, owner, last) VALUES (?, ?, 1, ?, 0)",
            (key.tenant.as_str(), key.session.as_str(), owner),
        )?;
        let slot = self.db.last_insert_rowid().cast_unsigned();
        self.adjust_session_count(&key.tenant, 1)?;
        self.write_batch(key, LogTail { slot, last: 0, head: None }, batch)?;
        Ok(Lease { slot, epoch: 1 })
    }

    pub fn claim(&mut self, key: &SessionKey) -> SqliteResult<Lease> {
        let Lease { slot, epoch } = self.lease_unless_owned(key)?;
        let owner = self.owner.register()?;
        let epoch = epoch + 1;
        let sql = "UPDATE sessions SET owner = ?, epoch = ? WHERE slot = ?";
        self.execute(sql, (owner, epoch, slot))?;
        Ok(Lease { slot, epoch })
    }

    pub fn append(&mut self, key: &SessionKey, lease: Lease, batch: &Batch) -> SqliteResult<()> {
        if let Err(error) = self.check_catalog(&key.tenant, batch.catalog) {
            // `CatalogMoved` would tell a caller who repeats a stored batch that it was not stored.
            let sql = "SELECT 1 FROM sessions WHERE slot = ? AND last > ?";
            let is_behind = self.find(sql, (lease.slot, batch.after), |_| Ok(()))?.is_some();
            return Err(if is_behind { StoreError::Fenced.into() } else { error });
        }
        let tenant = key.tenant.as_str();
        let id = key.session.as_str();
        let tail = self.find(
            "SELECT slot, last, head FROM sessions
             WHERE slot = ? AND epoch = ? AND last = ? AND tenant = ? AND id = ?",
            (lease.slot, lease.epoch, batch.after, tenant, id),
            LogTail::of,
        )?;
        self.write_batch(key, tail.ok_or(StoreError::Fenced)?, batch)?;
        if let Some(pending) = &batch.pending {
            self.write_pending(key, lease.slot, pending)?;
        }
        Ok(())
    }

    pub fn release(&mut self, key: &SessionKey, lease: Lease) -> SqliteResult<()> {
        self.execute(
            "UPDATE sessions SET owner = NULL, epoch = epoch + 1
             WHERE slot = ? AND epoch = ? AND tenant = ? AND id = ?",
            (lease.slot, lease.epoch, key.tenant.as_str(), key.session.as_str()),
        )?;
        Ok(())
    }

    pub fn delete(&mut self, key: &SessionKey) -> SqliteResult<()> {
        let Lease { slot, .. } = self.lease_unless_owned(key)?;
        self.delete_records("SELECT slot, last, head FROM sessions WHERE slot = ?", [slot])?;
        self.execute("DELETE FROM listings WHERE slot = ?", [slot])?;
        self.execute("DELETE FROM due_times WHERE slot = ?", [slot])?;
        self.execute(
            "DELETE FROM inbox WHERE tenant = ? AND session = ?",
            (key.tenant.as_str(), key.session.as_str()),
        )?;
        self.execute("DELETE FROM sessions WHERE slot = ?", [slot])?;
        Ok(self.adjust_session_count(&key.tenant, -1)?)
    }

    /// See [`MaintenanceStore::erase_user`](onbook_actors::ports::MaintenanceStore::erase_user).
    pub fn erase_user(
        &mut self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> SqliteResult<Vec<SessionId>> {
        let sql = "SELECT id FROM listings INDEXED BY listings_by_user WHERE tenant = ? AND user = ? LIMIT 64";
        let mut select = self.db.prepare(sql)?;
        let ids = select.query_map((tenant.as_str(), user), |row| parse(row.get(0)?))?;
        let own: Vec<SessionId> = ids.collect::<Result<_, _>>()?;
        let mut ids = Vec::new();
        for id in own.iter().chain(forks) {
            let disown = "UPDATE sessions SET owner = NULL WHERE tenant = ? AND id = ?";
            if self.execute(disown, (tenant.as_str(), id.as_str()))? > 0 {
                self.delete(&SessionKey { tenant: tenant.clone(), session: id.clone() })?;
                ids.push(id.clone());
            }
        }
        if ids.is_empty() {
            usage::erase_user(self.db, tenant, user)?;
        }
        Ok(ids)
    }

    pub fn purge(&mut self, tenant: &TenantId) -> SqliteResult<()> {
        let previous = self.catalog_id(tenant)?;
        self.delete_records(
            "SELECT slot, last, head FROM sessions WHERE tenant = ?",
            [tenant.as_str()],
        )?;
        let by_reference = [
            "UPDATE token_counts SET revoked = revoked + (SELECT count(*) FROM tokens WHERE tenant = ?)",
            "DELETE FROM uses WHERE text IN (SELECT id FROM texts WHERE tenant = ?)",
        ];
        let by_name = TENANT_TABLES.map(|table| format!("DELETE FROM {table} WHERE tenant = ?"));
        for sql in by_reference.into_iter().chain(by_name.iter().map(String::as_str)) {
            self.db.execute(sql, [tenant.as_str()])?;
        }
        self.put_catalog(tenant, previous, &StoredCatalog::purged(previous.generation + 1), &[])
    }

    pub fn put_catalog(
        &mut self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: &StoredCatalog,
        texts: &[Text],
    ) -> SqliteResult<()> {
        self.check_catalog(tenant, Some(previous))?;
        self.execute(
            "REPLACE INTO catalogs (tenant, generation, hash, body) VALUES (?, ?, ?, ?)",
            (tenant.as_str(), catalog.id.generation, catalog.id.hash, &catalog.body),
        )?;
        self.catalogs.insert(tenant.clone(), catalog.id);
        Ok(self.add_catalog_texts(tenant, texts)?)
    }

    pub fn clear_inbox(&self, session: &SessionKey, keys: &[String]) -> rusqlite::Result<()> {
        for key in keys {
            self.execute(
                "DELETE FROM inbox WHERE tenant = ? AND session = ? AND key = ?",
                (session.tenant.as_str(), session.session.as_str(), key),
            )?;
        }
        Ok(())
    }

    /// Stores a new catalog's texts. All of a tenant's catalogs together count as one use of each.
    fn add_catalog_texts(&mut self, tenant: &TenantId, texts: &[Text]) -> rusqlite::Result<()> {
        let sql = "INSERT OR IGNORE INTO catalog_texts
                   SELECT tenant, id FROM texts WHERE tenant = ? AND hash = ?";
        for text in texts {
            let ids = self.texts.add_references(self.db, tenant, std::slice::from_ref(text))?;
            let is_new = self.execute(sql, (tenant.as_str(), text.hash().as_bytes()))? > 0;
            if !is_new {
                self.texts.release_references(&ids);
            }
        }
        Ok(())
    }

    /// Stores a batch that has passed its checks.
    fn write_batch(
        &mut self,
        key: &SessionKey,
        tail: LogTail,
        batch: &Batch,
    ) -> rusqlite::Result<()> {
        let LogTail { slot, mut head, .. } = tail;
        let db = self.db;
        let ids = self.texts.add_references(db, &key.tenant, &batch.texts)?;
        let mut texts = Some(ids).filter(|ids| !ids.is_empty());
        let mut insert = db.prepare_cached(
            "INSERT INTO records (slot, seq, previous, texts, body) VALUES (?, ?, ?, ?, ?)",
        )?;
        for (seq, body) in (batch.after + 1..).zip(&batch.records) {
            head = Some(insert.insert((slot, seq, head, texts.take(), body))?);
        }
        self.execute(
            "UPDATE sessions SET last = ?, head = ?, snapshot = coalesce(?, snapshot) WHERE slot = ?",
            (last(batch), head, batch.snapshot, slot),
        )?;
        if let Some(StoredListing { updated_ms, user, cwd, title, body }) = &batch.listing {
            let tenant = key.tenant.as_str();
            let id = key.session.as_str();
            let cwd = cwd.as_os_str().as_encoded_bytes();
            let title = title.as_bytes();
            self.execute(
                "REPLACE INTO listings (slot, tenant, updated_ms, id, user, cwd, title, body)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (slot, tenant, updated_ms, id, user, cwd, title, body),
            )?;
        }
        if let Some(charge) = &batch.charge {
            usage::charge(self.db, key, charge)?;
        }
        Ok(())
    }

    fn write_pending(
        &self,
        session: &SessionKey,
        slot: u64,
        work: &PendingWork,
    ) -> rusqlite::Result<()> {
        let tenant = session.tenant.as_str();
        match work.due_ms {
            Some(due_ms) => self.execute(
                "REPLACE INTO due_times (slot, tenant, due_ms) VALUES (?, ?, ?)",
                (slot, tenant, due_ms),
            ),
            None => self.execute("DELETE FROM due_times WHERE slot = ?", [slot]),
        }?;
        self.clear_inbox(session, &work.closed)?;
        for (key, body) in &work.opened {
            self.execute(
                "REPLACE INTO inbox (slot, tenant, session, key, user, body)
                 VALUES (?, ?, ?, ?, ?, ?)",
                (slot, tenant, session.session.as_str(), key, &work.user, body),
            )?;
        }
        Ok(())
    }

    /// Deletes the records of the sessions that `sql` selects, and the texts that only they use.
    fn delete_records(&mut self, sql: &str, params: impl Params) -> rusqlite::Result<()> {
        let db = self.db;
        let read = |row: &Row| Ok((row.get::<_, i64>(2)?, row.get::<_, Vec<u8>>(3).ok()));
        for tail in db.prepare_cached(sql)?.query_map(params, LogTail::of)? {
            for (id, texts) in tail?.map_records(db, 1, read)? {
                self.texts.release_references(&texts.unwrap_or_default());
                self.execute("DELETE FROM records WHERE id = ?", [id])?;
            }
        }
        self.finish()
    }

    /// The session's newest lease, unless another live connection owns it.
    fn lease_unless_owned(&self, key: &SessionKey) -> SqliteResult<Lease> {
        match self.session(key)?.ok_or(StoreError::NotFound)? {
            (_, Some(owner)) if self.owner.is_other_live_owner(owner)? => {
                Err(StoreError::Owned.into())
            }
            (lease, _) => Ok(lease),
        }
    }

    fn session(&self, key: &SessionKey) -> rusqlite::Result<Option<(Lease, Option<i64>)>> {
        self.find(
            "SELECT slot, epoch, owner FROM sessions WHERE tenant = ? AND id = ?",
            (key.tenant.as_str(), key.session.as_str()),
            |row| Ok((Lease { slot: row.get(0)?, epoch: row.get(1)? }, row.get(2)?)),
        )
    }

    fn check_quota(&self, tenant: &TenantId, limit: Option<usize>) -> SqliteResult<()> {
        let Some(limit) = limit else { return Ok(()) };
        let sql = "SELECT sessions FROM session_counts WHERE tenant = ?";
        if self.find(sql, [tenant.as_str()], |row| row.get(0))?.unwrap_or(0) >= limit {
            return Err(StoreError::Full(limit).into());
        }
        Ok(())
    }

    fn adjust_session_count(&self, tenant: &TenantId, change: i8) -> rusqlite::Result<()> {
        let sql = "INSERT INTO session_counts (tenant, sessions) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET sessions = sessions + ?2";
        self.execute(sql, (tenant.as_str(), change)).map(drop)
    }

    fn check_catalog(&mut self, tenant: &TenantId, known: Option<CatalogId>) -> SqliteResult<()> {
        match known {
            Some(known) if self.catalog_id(tenant)? != known => {
                Err(StoreError::CatalogMoved.into())
            }
            _ => Ok(()),
        }
    }

    fn catalog_id(&mut self, tenant: &TenantId) -> rusqlite::Result<CatalogId> {
        if let Some(id) = self.catalogs.get(tenant) {
            return Ok(*id);
        }
        let sql = "SELECT generation, hash FROM catalogs WHERE tenant = ?";
        let read = |row: &Row| Ok(CatalogId { generation: row.get(0)?, hash: row.get(1)? });
        let id = self.find(sql, [tenant.as_str()], read)?.unwrap_or_default();
        self.catalogs.insert(tenant.clone(), id);
        Ok(id)
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
        self.db.prepare_cached(sql)?.execute(params)
    }

    fn find<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Option<T>> {
        self.db.prepare_cached(sql)?.query_row(params, read).optional()
    }
}

fn last(batch: &Batch) -> Seq {
    batch.after + batch.records.len() as Seq
}
