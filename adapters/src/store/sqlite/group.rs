//! The writes. They share a transaction, so each checks all that could refuse it before it writes.

use std::collections::BTreeMap;

use onbook_actors::ports::{Batch, Lease, SessionKey, StoreError, StoredCatalog, StoredListing};
use onbook_protocol::{Generation, Seq, TenantId, Text};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::{Outcome, chain::Chain, owner::Owner, texts::Texts};

/// The tables whose rows name their tenant.
const TENANT_TABLES: [&str; 10] = [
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
];

/// One transaction, with what it has already looked up.
pub struct Group<'a> {
    db: &'a Connection,
    owner: &'a mut Owner,
    generations: BTreeMap<TenantId, Generation>,
    texts: Texts,
}

impl<'a> Group<'a> {
    pub fn new(db: &'a Connection, owner: &'a mut Owner) -> Self {
        Self { db, owner, generations: BTreeMap::new(), texts: Texts::default() }
    }

    /// Writes what has been put off. This must come before the commit.
    pub fn finish(&mut self) -> rusqlite::Result<()> {
        self.texts.settle(self.db)
    }

    pub fn create(&mut self, key: &SessionKey, batch: &Batch) -> Outcome<Lease> {
        self.check_generation(&key.tenant, batch.generation)?;
        if self.session(key)?.is_some() {
            return Err(StoreError::Exists.into());
        }
        self.check_room(&key.tenant, batch.max_sessions)?;
        if batch.after != 0 {
            return Err(StoreError::Fenced.into());
        }
        let owner = self.owner.enrol()?;
        self.execute(
            "INSERT INTO sessions (tenant, id, epoch, owner, last) VALUES (?, ?, 1, ?, 0)",
            (key.tenant.as_str(), key.session.as_str(), owner),
        )?;
        let slot = self.db.last_insert_rowid().cast_unsigned();
        self.count(&key.tenant, 1)?;
        self.add(key, Chain { slot, last: 0, head: None }, batch)?;
        Ok(Lease { slot, epoch: 1 })
    }

    pub fn claim(&mut self, key: &SessionKey) -> Outcome<Lease> {
        let Lease { slot, epoch } = self.unless_owned(key)?;
        let (owner, epoch) = (self.owner.enrol()?, epoch + 1);
        let sql = "UPDATE sessions SET owner = ?, epoch = ? WHERE slot = ?";
        self.execute(sql, (owner, epoch, slot))?;
        Ok(Lease { slot, epoch })
    }

    pub fn append(&mut self, key: &SessionKey, lease: Lease, batch: &Batch) -> Outcome<()> {
        self.check_generation(&key.tenant, batch.generation)?;
        let (tenant, id) = (key.tenant.as_str(), key.session.as_str());
        let chain = self.find(
            "SELECT slot, last, head FROM sessions
             WHERE slot = ? AND epoch = ? AND last = ? AND tenant = ? AND id = ?",
            (lease.slot, lease.epoch, batch.after, tenant, id),
            Chain::of,
        )?;
        Ok(self.add(key, chain.ok_or(StoreError::Fenced)?, batch)?)
    }

    pub fn release(&mut self, key: &SessionKey, lease: Lease) -> Outcome<()> {
        self.execute(
            "UPDATE sessions SET owner = NULL, epoch = epoch + 1
             WHERE slot = ? AND epoch = ? AND tenant = ? AND id = ?",
            (lease.slot, lease.epoch, key.tenant.as_str(), key.session.as_str()),
        )?;
        Ok(())
    }

    pub fn delete(&mut self, key: &SessionKey) -> Outcome<()> {
        let Lease { slot, .. } = self.unless_owned(key)?;
        self.unchain("SELECT slot, last, head FROM sessions WHERE slot = ?", [slot])?;
        self.execute("DELETE FROM listings WHERE slot = ?", [slot])?;
        self.execute("DELETE FROM sessions WHERE slot = ?", [slot])?;
        Ok(self.count(&key.tenant, -1)?)
    }

    pub fn purge(&mut self, tenant: &TenantId) -> Outcome<()> {
        let tombstone = StoredCatalog::purged(self.generation(tenant)? + 1);
        self.unchain("SELECT slot, last, head FROM sessions WHERE tenant = ?", [tenant.as_str()])?;
        let by_reference = [
            "UPDATE token_counts SET revoked = revoked + (SELECT count(*) FROM tokens WHERE tenant = ?)",
            "DELETE FROM uses WHERE text IN (SELECT id FROM texts WHERE tenant = ?)",
        ];
        let by_name = TENANT_TABLES.map(|table| format!("DELETE FROM {table} WHERE tenant = ?"));
        for sql in by_reference.into_iter().chain(by_name.iter().map(String::as_str)) {
            self.db.execute(sql, [tenant.as_str()])?;
        }
        self.generations.insert(tenant.clone(), tombstone.generation - 1);
        self.put_catalog(tenant, &tombstone, &[])
    }

    pub fn put_catalog(
        &mut self,
        tenant: &TenantId,
        catalog: &StoredCatalog,
        texts: &[Text],
    ) -> Outcome<()> {
        if catalog.generation != self.generation(tenant)? + 1 {
            return Err(StoreError::CatalogMoved.into());
        }
        self.execute(
            "REPLACE INTO catalogs (tenant, generation, body) VALUES (?, ?, ?)",
            (tenant.as_str(), catalog.generation, &catalog.body),
        )?;
        self.generations.insert(tenant.clone(), catalog.generation);
        Ok(super::upkeep::hold_for_catalogs(self.db, &mut self.texts, tenant, texts)?)
    }

    /// Stores what a batch carries, once the session's row has accepted it.
    fn add(&mut self, key: &SessionKey, chain: Chain, batch: &Batch) -> rusqlite::Result<()> {
        let (Chain { slot, mut head, .. }, db) = (chain, self.db);
        let ids = self.texts.hold(db, &key.tenant, &batch.texts)?;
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
            let (tenant, id) = (key.tenant.as_str(), key.session.as_str());
            let (cwd, title) = (cwd.as_os_str().as_encoded_bytes(), title.as_bytes());
            self.execute(
                "REPLACE INTO listings (slot, tenant, updated_ms, id, user, cwd, title, body)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (slot, tenant, updated_ms, id, user, cwd, title, body),
            )?;
        }
        if let Some(charge) = &batch.charge {
            self.charge(key, charge)?;
        }
        Ok(())
    }

    /// Deletes the records of the sessions that `sql` selects, and the texts that only they use.
    fn unchain(&mut self, sql: &str, params: impl Params) -> rusqlite::Result<()> {
        let db = self.db;
        let read = |row: &Row| Ok((row.get::<_, i64>(2)?, row.get::<_, Vec<u8>>(3).ok()));
        for chain in db.prepare_cached(sql)?.query_map(params, Chain::of)? {
            for (id, texts) in chain?.map(db, 1, read)? {
                self.texts.let_go(&texts.unwrap_or_default());
                self.execute("DELETE FROM records WHERE id = ?", [id])?;
            }
        }
        self.finish()
    }

    /// The session's newest lease, unless another live connection owns it.
    fn unless_owned(&self, key: &SessionKey) -> Outcome<Lease> {
        match self.session(key)?.ok_or(StoreError::NotFound)? {
            (_, Some(owner)) if self.owner.is_rival(owner)? => Err(StoreError::Owned.into()),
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

    fn check_room(&self, tenant: &TenantId, limit: Option<usize>) -> Outcome<()> {
        let Some(limit) = limit else { return Ok(()) };
        let sql = "SELECT sessions FROM session_counts WHERE tenant = ?";
        if self.find(sql, [tenant.as_str()], |row| row.get(0))?.unwrap_or(0) >= limit {
            return Err(StoreError::Full(limit).into());
        }
        Ok(())
    }

    fn count(&self, tenant: &TenantId, change: i8) -> rusqlite::Result<()> {
        let sql = "INSERT INTO session_counts (tenant, sessions) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET sessions = sessions + ?2";
        self.execute(sql, (tenant.as_str(), change)).map(drop)
    }

    fn check_generation(&mut self, tenant: &TenantId, known: Option<Generation>) -> Outcome<()> {
        match known {
            Some(known) if self.generation(tenant)? > known => Err(StoreError::CatalogMoved.into()),
            _ => Ok(()),
        }
    }

    fn generation(&mut self, tenant: &TenantId) -> rusqlite::Result<Generation> {
        if let Some(generation) = self.generations.get(tenant) {
            return Ok(*generation);
        }
        let sql = "SELECT generation FROM catalogs WHERE tenant = ?";
        let generation = self.find(sql, [tenant.as_str()], |row| row.get(0))?.unwrap_or(0);
        self.generations.insert(tenant.clone(), generation);
        Ok(generation)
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
