//! Access tokens. The store sees only the hash of a secret.

use std::time::Duration;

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
const MAX_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The tokens of all tenants. With a tenant's store, calls count against that tenant's permits.
#[derive(Clone, Copy)]
pub struct AccessTokens<'a>(pub &'a RuntimeDeps, pub Option<&'a TenantStore>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TokenOwner {
    Admin(Option<String>),
    User(String),
    Operator(Option<String>),
}

#[derive(Serialize, Deserialize)]
struct TokenBody {
    #[serde(flatten)]
    owner: TokenOwner,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires_ms: Option<i64>,
}

impl AccessTokens<'_> {
    /// Stores a new token, and gives its secret.
    pub async fn create(
        self,
        tenant: &TenantId,
        role: UserRole,
        user: Option<&str>,
        lifetime: Option<Duration>,
    ) -> Result<(String, Token)> {
        user.map(Identity::check_name).transpose()?;
        if role == UserRole::Operator && !tenant.is_default() {
            return Err(Error::invalid(
                "an operator acts in every tenant, so make its token in `default`",
            ));
        }
        if lifetime.is_some_and(|lifetime| lifetime.is_zero() || lifetime > MAX_LIFETIME) {
            return Err(Error::invalid("a token must last for some time, and at most 100 years"));
        }
        let RuntimeDeps { store, clock, ids, .. } = self.0;
        let random = || format!("{:016x}", ids.random());
        let id = format!("tok-{}", random());
        let secret = [PREFIX.to_owned(), random(), random(), random(), random()].concat();
        let name = user.map(str::to_owned);
        let owner = match role {
            UserRole::Admin => TokenOwner::Admin(name),
            UserRole::Operator => TokenOwner::Operator(name),
            _ => TokenOwner::User(name.unwrap_or_else(|| id.clone())),
        };
        let now_ms = clock.now().unix_ms();
        let expires_ms = lifetime.map(|lifetime| now_ms + lifetime.as_millis() as i64);
        let entry = codec::entry(now_ms, TokenBody { owner, expires_ms });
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

    /// The token that has this secret, unless it has expired or been revoked.
    pub async fn authenticate(self, secret: &str) -> Result<Option<Token>> {
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        let read = self.0.store.token(Hash::of(secret.as_bytes()));
        let token = self.deadline().read(read).await?.map(decode).transpose()?;
        let now_ms = self.0.clock.now().unix_ms();
        Ok(token.filter(|token| token.expires.is_none_or(|expires| expires.unix_ms() > now_ms)))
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
    let TokenBody { owner, expires_ms } = data;
    let identity = match owner {
        TokenOwner::Admin(name) => Identity::admin(tenant, name),
        TokenOwner::User(name) => Identity::user(tenant, name),
        TokenOwner::Operator(name) => Identity::operator(name),
    };
    Ok(Token::new(id, identity, Moment::new(at, 0), expires_ms.map(|at| Moment::new(at, 0))))
}
