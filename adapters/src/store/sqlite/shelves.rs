use async_trait::async_trait;
use onbook_actors::ports::{DocumentStore, StoreResult};
use onbook_protocol::TenantId;

use super::{Sqlite, reader::body};

#[async_trait]
impl DocumentStore for Sqlite {
    async fn put_document(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        let tenant = tenant.clone();
        self.change(move |group| {
            match &body {
                Some(body) => group.execute(
                    "REPLACE INTO documents (tenant, shelf, key, body) VALUES (?, ?, ?, ?)",
                    (tenant.as_str(), shelf, &key, body),
                ),
                None => group.execute(
                    "DELETE FROM documents WHERE tenant = ? AND shelf = ? AND key = ?",
                    (tenant.as_str(), shelf, &key),
                ),
            }?;
            Ok(())
        })
        .await
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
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
            let documents = select
                .query_map((tenant.as_str(), shelf, before), |row| Ok((row.get(1)?, body(row)?)))?;
            Ok(documents.take(limit).collect::<Result<_, _>>()?)
        })
        .await
    }
}
