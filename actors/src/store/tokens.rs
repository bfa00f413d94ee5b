//! Access tokens. The store sees only the hash of a secret.

use onbook_protocol::{
    Entry, Error, ErrorCode, Hash, Identity, Moment, Result, TenantId, Token, UserRole,
};
use serde::{Deserialize, Serialize};

use super::{checksum::StoreLocation, codec, deadline::StoreDeadline, tenant_store::TenantStore};
use crate::{
    config::RuntimeDeps,
    ports::{StoreError, StoredToken, TokenCounts},
};

/// Lets people and secret scanners tell what a secret is for.
const PREFIX: &str = "onbook_";
const MAX_NAME_BYTES: usize = 256;

/// The tokens of all tenants. With a tenant's store, calls count against that tenant's permits.
#[derive(Clone, Copy)]
pub struct AccessTokens<'a>(pub &'a RuntimeDeps, pub Option<&'a TenantStore>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TokenOwner {
    Admin(Option<String>),
    User(String),
}

impl AccessTokens<'_> {
    /// Stores a new token, and gives its secret.
    pub async fn create(
        self,
        tenant: &TenantId,
        role: UserRole,
        user: Option<&str>,
    ) -> Result<(String, Token)> {
        let RuntimeDeps { store, clock, ids, .. } = self.0;
        let random = || format!("{:016x}", ids.random());
        let id = format!("tok-{}", random());
        let secret = [PREFIX.to_owned(), random(), random(), random(), random()].concat();
        let name = user.map(check_name).transpose()?;
        let owner = match role {
            UserRole::Admin => TokenOwner::Admin(name),
            _ => TokenOwner::User(name.unwrap_or_else(|| id.clone())),
        };
        let entry = codec::entry(clock.now().unix_ms(), owner);
        let body = codec::encode(&entry, StoreLocation::Token(tenant, &id))?;
        let stored = StoredToken { tenant: tenant.clone(), id, body };
        self.deadline().write(store.add_token(Hash::of(secret.as_bytes()), stored.clone())).await?;
        Ok((secret, decode(stored)?))
    }

    /// A tenant's tokens, oldest first.
    pub async fn list(self, tenant: &TenantId) -> Result<Vec<Token>> {
        let stored = self.deadline().read(self.0.store.tokens(tenant)).await?;
        let mut tokens = stored.into_iter().map(decode).collect::<Result<Vec<_>>>()?;
        tokens.sort_by_cached_key(|token| (token.created.unix_ms(), token.id.clone()));
        Ok(tokens)
    }

    pub async fn revoke(self, tenant: &TenantId, id: &str) -> Result<()> {
        match self.deadline().write(self.0.store.revoke_token(tenant, id)).await {
            // The id is not quoted, since it may be a secret that was given by mistake.
            Err(StoreError::NotFound) => Err(Error::new(
                ErrorCode::TokenNotFound,
                format!("tenant {tenant} has no token with that id; list the tokens to see theirs"),
            )),
            result => Ok(result?),
        }
    }

    /// The token that has this secret, unless it has been revoked.
    pub async fn authenticate(self, secret: &str) -> Result<Option<Token>> {
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        let read = self.0.store.token(Hash::of(secret.as_bytes()));
        self.deadline().read(read).await?.map(decode).transpose()
    }

    pub async fn counts(self) -> Result<TokenCounts> {
        Ok(self.deadline().read(self.0.store.token_counts()).await?)
    }

    fn deadline(self) -> StoreDeadline {
        let limiter = self.1.and_then(|store| store.deadline.limiter.clone());
        StoreDeadline { timeout: self.0.config.settings.io_timeout, limiter }
    }
}

fn decode(StoredToken { tenant, id, body }: StoredToken) -> Result<Token> {
    let Entry { at, data, .. } = codec::decode(&body, StoreLocation::Token(&tenant, &id))?;
    let identity = match data {
        TokenOwner::Admin(name) => Identity::admin(tenant, name),
        TokenOwner::User(name) => Identity::user(tenant, name),
    };
    Ok(Token::new(id, identity, Moment::new(at, 0)))
}

fn check_name(name: &str) -> Result<String> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{} is not a user's name: give one line of at most {MAX_NAME_BYTES} bytes",
            Error::quote(name)
        )));
    }
    Ok(name.to_owned())
}
