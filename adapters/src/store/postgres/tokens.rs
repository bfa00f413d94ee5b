//! API tokens in PostgreSQL.

use async_trait::async_trait;
use onbook_actors::ports::{StoreError, StoreResult, StoredToken, TokenCounts, TokenStore};
use onbook_protocol::{Hash, TenantId};
use tokio_postgres::Row;

use super::{
    Postgres,
    rows::{body, count, id, only_row, text},
};

#[async_trait]
impl TokenStore for Postgres {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        let sql = "WITH new AS (
                       INSERT INTO tokens VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING 1
                   )
                   UPDATE token_counts SET added = added + 1 FROM new RETURNING 1";
        let id = token.id.as_bytes();
        let body = token.body.as_bytes();
        let added =
            self.write(sql, &[&hash.as_bytes(), &token.tenant.as_str(), &id, &body]).await?;
        if added.is_empty() { Err(StoreError::Exists) } else { Ok(()) }
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        let sql = "SELECT body, tenant, id FROM tokens WHERE hash = $1";
        self.query(sql, &[&hash.as_bytes()]).await?.first().map(token).transpose()
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        let sql = "SELECT body, tenant, id FROM tokens WHERE tenant = $1";
        self.query(sql, &[&tenant.as_str()]).await?.iter().map(token).collect()
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        let sql = "WITH gone AS (DELETE FROM tokens WHERE tenant = $1 AND id = $2 RETURNING 1)
                   UPDATE token_counts SET revoked = revoked + 1 FROM gone RETURNING 1";
        let revoked = self.write(sql, &[&tenant.as_str(), &id.as_bytes()]).await?;
        if revoked.is_empty() { Err(StoreError::NotFound) } else { Ok(()) }
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        let row = only_row(self.query("SELECT added, revoked FROM token_counts", &[]).await?)?;
        Ok(TokenCounts { added: count(&row, 0), revoked: count(&row, 1) })
    }
}

fn token(row: &Row) -> StoreResult<StoredToken> {
    let tenant = id(row.get(1))?;
    Ok(StoredToken { body: body(row), tenant, id: text(row, 2).unwrap_or_default() })
}
