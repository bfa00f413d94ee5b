//! Collections of documents in SQLite. The column `collection` holds the collection's name.

use async_trait::async_trait;
use onbook_actors::ports::{DocumentStore, StoreResult};
use onbook_protocol::TenantId;

use super::{Sqlite, reader::body};

#[async_trait]
impl DocumentStore for Sqlite {
    async fn put_document(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.write(move |transaction| {
            match &body {
                Some(body) => transaction.execute(
                    "REPLACE INTO documents (tenant, shelf, key, body) VALUES (?, ?, ?, ?)",
                    (tenant.as_str(), collection, &key, body),
                ),
                None => transaction.execute(
                    "DELETE FROM documents WHERE tenant = ? AND shelf = ? AND key = ?",
                    (tenant.as_str(), collection, &key),
                ),
            }?;
            Ok(())
        })
        .await
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        let tenant = tenant.clone();
        self.query(move |db| {
            // A blob sorts after every text.
            let mut select = db.prepare_cached(
                "SELECT body, key FROM documents
                 WHERE tenant = ? AND shelf = ? AND key < ifnull(?, x'') ORDER BY key DESC",
            )?;
            let documents = select.query_map((tenant.as_str(), collection, before), |row| {
                Ok((row.get(1)?, body(row)?))
            })?;
            Ok(documents.take(limit).collect::<Result<_, _>>()?)
        })
        .await
    }
}
