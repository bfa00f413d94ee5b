//! API tokens in SQLite.

use async_trait::async_trait;
use onbook_actors::ports::{StoreError, StoreResult, StoredToken, TokenCounts, TokenStore};
use onbook_protocol::{Hash, TenantId};
use rusqlite::{OptionalExtension, Row};

use super::{
    Sqlite,
    reader::{body, parse},
};

#[async_trait]
impl TokenStore for Sqlite {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        self.write(move |transaction| {
            let sql = "INSERT OR IGNORE INTO tokens (hash, tenant, id, body) VALUES (?, ?, ?, ?)";
            let row = (hash.as_bytes(), token.tenant.as_str(), &token.id, &token.body);
            if transaction.execute(sql, row)? == 0 {
                return Err(StoreError::Exists.into());
            }
            transaction.execute("UPDATE token_counts SET added = added + 1", [])?;
            Ok(())
        })
        .await
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        let sql = "SELECT body, tenant, id FROM tokens WHERE hash = ?";
        self.query(move |db| {
            Ok(db.prepare_cached(sql)?.query_row([hash.as_bytes()], token).optional()?)
        })
        .await
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        let tenant = tenant.clone();
        let sql = "SELECT body, tenant, id FROM tokens WHERE tenant = ?";
        self.query(move |db| {
            Ok(db.prepare(sql)?.query_map([tenant.as_str()], token)?.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        let tenant = tenant.clone();
        let id = id.to_owned();
        self.write(move |transaction| {
            let sql = "DELETE FROM tokens WHERE tenant = ? AND id = ?";
            if transaction.execute(sql, (tenant.as_str(), &id))? == 0 {
                return Err(StoreError::NotFound.into());
            }
            transaction.execute("UPDATE token_counts SET revoked = revoked + 1", [])?;
            Ok(())
        })
        .await
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        let sql = "SELECT added, revoked FROM token_counts";
        let read = |row: &Row| Ok(TokenCounts { added: row.get(0)?, revoked: row.get(1)? });
        self.query(move |db| Ok(db.prepare_cached(sql)?.query_row([], read)?)).await
    }
}

fn token(row: &Row) -> rusqlite::Result<StoredToken> {
    Ok(StoredToken { body: body(row)?, tenant: parse(row.get(1)?)?, id: row.get(2)? })
}
