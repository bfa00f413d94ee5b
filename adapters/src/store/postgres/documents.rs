//! Collections of documents in PostgreSQL. The column `collection` holds the collection's name.

use async_trait::async_trait;
use onbook_actors::ports::{DocumentStore, StoreResult};
use onbook_protocol::TenantId;

use super::{
    Postgres,
    rows::{body, int, text},
};

#[async_trait]
impl DocumentStore for Postgres {
    async fn put_document(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        let tenant = tenant.as_str();
        let key = key.as_bytes();
        let Some(body) = body else {
            let sql = "DELETE FROM documents WHERE tenant = $1 AND shelf = $2 AND key = $3";
            return self.write(sql, &[&tenant, &collection, &key]).await.map(drop);
        };
        let sql = "INSERT INTO documents VALUES ($1, $2, $3, $4)
                   ON CONFLICT (tenant, shelf, key) DO UPDATE SET body = $4";
        self.write(sql, &[&tenant, &collection, &key, &body.as_bytes()]).await.map(drop)
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        let sql = "SELECT body, key FROM documents WHERE tenant = $1 AND shelf = $2 AND key < $3
                   ORDER BY key DESC LIMIT $4";
        // No UTF-8 has this byte, so it sorts after every key.
        let before = before.as_ref().map_or(&[0xff][..], String::as_bytes);
        let rows = self.query(sql, &[&tenant.as_str(), &collection, &before, &int(limit)]).await?;
        Ok(rows.iter().map(|row| (text(row, 1).unwrap_or_default(), body(row))).collect())
    }
}
