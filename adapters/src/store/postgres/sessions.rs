//! Sessions, texts and catalogs in PostgreSQL.

use async_trait::async_trait;
use onbook_actors::ports::{
    Batch, CatalogId, Cluster, Lease, ListQuery, LogRange, SessionKey, Store, StoreError,
    StoreResult, StoredCatalog, StoredLog,
};
use onbook_protocol::{Hash, TenantId, Text};

use super::{
    Postgres,
    group::SessionWrite,
    pool::SqlParams,
    rows::{body, count, int, only_row},
};

#[async_trait]
impl Store for Postgres {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        self.submit(key, SessionWrite::Create(batch)).await
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        self.submit(key, SessionWrite::Claim).await
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        self.submit(key, SessionWrite::Append(lease, batch)).await.map(drop)
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        self.submit(key, SessionWrite::Release(Some(lease))).await.map(drop)
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        let params: &SqlParams =
            &[&self.shared.node.id(), &key.tenant.as_str(), &key.session.as_str()];
        match only_row(self.write("SELECT delete_session($1, $2, $3)", params).await?)?.get(0) {
            Some(true) => Ok(()),
            Some(false) => Err(StoreError::Owned),
            None => Err(StoreError::NotFound),
        }
    }

    async fn read(&self, key: &SessionKey, range: LogRange) -> StoreResult<StoredLog> {
        let sql = "SELECT body, seq, last, snapshot
                   FROM sessions s LEFT JOIN LATERAL (
                       SELECT body, seq FROM records
                       WHERE slot = s.slot AND seq >= coalesce($3, snapshot, 1) ORDER BY seq
                   ) AS r ON true
                   WHERE tenant = $1 AND id = $2";
        let first = (range != LogRange::SinceSnapshot).then(|| int(range.first(None)));
        let rows = self.query(sql, &[&key.tenant.as_str(), &key.session.as_str(), &first]).await?;
        let session = rows.first().ok_or(StoreError::NotFound)?;
        let first = range.first(session.get::<_, Option<i64>>(3).map(i64::cast_unsigned));
        let last = count(session, 2);
        let mut records: Vec<_> = (rows.into_iter())
            .filter_map(|row| Some((row.get::<_, Option<i64>>(1)?.cast_unsigned(), body(&row))))
            .collect();
        // A join does not promise to keep its input's order.
        records.sort_by_key(|(seq, _)| *seq);
        Ok(StoredLog { first, last, records })
    }

    async fn list(&self, tenant: &TenantId, query: ListQuery) -> StoreResult<Vec<String>> {
        let index_filter = match (&query.user, &query.cwd) {
            (Some(_), _) => "person IS NOT NULL AND sha256(person) = sha256($4)",
            (None, Some(_)) => "$4::bytea IS NULL AND sha256(cwd) = sha256($5)",
            (None, None) => "$4::bytea IS NULL",
        };
        let sql = format!(
            "SELECT body FROM listings
             WHERE tenant = $1 AND (updated_ms, id) < ($2, $3) AND {index_filter}
                 AND ($5::bytea IS NULL OR cwd = $5)
                 AND ($6::bytea IS NULL OR position($6 IN title) > 0)
             ORDER BY updated_ms DESC, id DESC LIMIT $7"
        );
        // `~` sorts after every id.
        let (time, id) =
            query.after.as_ref().map_or((i64::MAX, "~"), |(at, id)| (*at, id.as_str()));
        let user = query.user.as_deref().map(str::as_bytes);
        let search = query.search.as_deref().map(str::as_bytes);
        let cwd = query.cwd.as_ref().map(|cwd| cwd.as_os_str().as_encoded_bytes());
        let params: &SqlParams =
            &[&tenant.as_str(), &time, &id, &user, &cwd, &search, &int(query.limit)];
        let rows = match search {
            Some(_) => self.scan(&sql, params).await?,
            None => self.query(&sql, params).await?,
        };
        Ok(rows.iter().map(body).collect())
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        let sql = "SELECT body FROM listings
                   WHERE slot = (SELECT slot FROM sessions WHERE tenant = $1 AND id = $2)";
        let rows = self.query(sql, &[&key.tenant.as_str(), &key.session.as_str()]).await?;
        rows.first().map(body).ok_or(StoreError::NotFound)
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        let sql = "SELECT body FROM texts WHERE tenant = $1 AND hash = ANY ($2)";
        let hashes: Vec<_> = hashes.iter().map(Hash::as_bytes).collect();
        let rows = self.query(sql, &[&tenant.as_str(), &hashes]).await?;
        Ok(rows.into_iter().map(|row| body(&row).into()).collect())
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>> {
        let sql = "SELECT CASE WHEN (generation, hash) <> ($2, $3) THEN body ELSE '' END, generation, hash
                   FROM catalogs WHERE tenant = $1";
        let rows =
            self.query(sql, &[&tenant.as_str(), &int(known.generation), &known.hash]).await?;
        let found = rows.first().map(|row| StoredCatalog {
            id: CatalogId { generation: count(row, 1), hash: row.get(2) },
            body: body(row),
        });
        Ok(Some(found.unwrap_or_else(|| StoredCatalog::purged(0)))
            .filter(|found| found.id != known))
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        let hashes: Vec<_> = texts.iter().map(|text| text.hash().as_bytes().to_vec()).collect();
        let bodies: Vec<_> = texts.iter().map(|text| text.as_str().as_bytes()).collect();
        let generation = int(previous.generation);
        let body = catalog.body.as_bytes();
        let params: &SqlParams = &[
            &tenant.as_str(),
            &generation,
            &previous.hash,
            &catalog.id.hash,
            &body,
            &hashes,
            &bodies,
        ];
        let sql = "SELECT put_catalog($1, $2, $3, $4, $5, $6, $7)";
        let stored = only_row(self.write(sql, params).await?)?;
        if stored.get(0) { Ok(()) } else { Err(StoreError::CatalogMoved) }
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        let mut has_begun = false;
        loop {
            match self.write("SELECT purge_some($1)", &[&tenant.as_str()]).await.and_then(only_row)
            {
                Ok(is_done) if is_done.get(0) => return Ok(()),
                Ok(_) => has_begun = true,
                Err(StoreError::Unavailable(cause)) if has_begun => {
                    return Err(StoreError::Uncertain(cause));
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn close(&self) {
        let writing = self.writing.write().await;
        self.shared.closing.cancel();
        drop(writing);
        self.shared.closed.cancelled().await;
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}
