//! Authenticates a request, and checks later that its token has not expired or been revoked.

use std::{
    future::pending,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use axum::http::{HeaderMap, header, request::Parts};
use onbook_protocol::{Error, Identity, Result, Token, UserRole};
use tokio::time::sleep;

use super::{
    error::{HttpError, store_unavailable},
    revocations,
    state::ServerState,
};

/// Names the tenant in which an operator acts.
const TENANT_HEADER: &str = "onbook-tenant";
/// How many WebSocket subprotocols are tried as tokens. Each may cost a read of the store.
const MAX_SUBPROTOCOLS: usize = 8;

/// An authenticated client.
pub struct Credentials {
    pub identity: Identity,
    /// The client's access token, or `None` if it has a JWT or the host or another node has authenticated it.
    token: Option<String>,
    expires: Option<SystemTime>,
    /// The store's revocation count when the token was last found valid.
    valid_at_count: AtomicU64,
}

impl Credentials {
    pub async fn authenticate(state: &ServerState, request: &Parts) -> Result<Self, HttpError> {
        // The count is read first, so that a revocation that races with the lookup is checked again.
        let valid_at_count = AtomicU64::new(state.shared.revocations.last_seen());
        if let Some(host) = &state.options.authenticate {
            let identity = host.authenticate(request).await?.ok_or_else(HttpError::unauthorized)?;
            let identity = in_named_tenant(identity, request)?;
            return Ok(Self { identity, token: None, expires: None, valid_at_count });
        }
        for secret in candidate_tokens(&request.headers) {
            #[cfg(feature = "jwt")]
            if let Some(jwt) = &state.options.jwt
                && let Some(verified) = Box::pin(jwt.verify(secret)).await?
            {
                let identity = in_named_tenant(verified.identity, request)?;
                return Ok(Self {
                    identity,
                    token: None,
                    expires: Some(verified.expires),
                    valid_at_count,
                });
            }
            if let Some(Token { id, identity, expires, .. }) = look_up_token(state, secret).await? {
                let identity = in_named_tenant(identity.with_token(id), request)?;
                let expires = expires.map(|at| {
                    SystemTime::UNIX_EPOCH + Duration::from_millis(at.unix_ms().unsigned_abs())
                });
                return Ok(Self {
                    identity,
                    token: Some(secret.to_owned()),
                    expires,
                    valid_at_count,
                });
            }
        }
        Err(HttpError::unauthorized())
    }

    /// For a client that another node has authenticated. That node disconnects the client if its
    /// token is revoked.
    pub fn from_peer(identity: Identity) -> Self {
        Self { identity, token: None, expires: None, valid_at_count: AtomicU64::new(0) }
    }

    fn is_revocable(&self) -> bool {
        self.token.is_some()
    }

    /// How long the token is still valid, or `None` if it never expires.
    fn time_left(&self) -> Option<Duration> {
        Some(self.expires?.duration_since(SystemTime::now()).unwrap_or_default())
    }

    /// Whether `request` comes from the same client. This does not check for revocation.
    pub async fn matches(&self, state: &ServerState, request: &Parts) -> Result<bool, HttpError> {
        match &self.token {
            Some(token) => Ok(has_bearer_token(&request.headers, blake3::hash(token.as_bytes()))),
            None => Ok(Self::authenticate(state, request).await?.identity == self.identity),
        }
    }

    /// Whether the token is valid now, according to a read of the store that starts after this call.
    pub async fn is_valid(&self, state: &ServerState) -> Result<bool> {
        if !self.is_revocable() {
            return Ok(self.time_left() != Some(Duration::ZERO));
        }
        self.is_valid_at(state, state.shared.revocations.read().await?).await
    }

    /// Completes when the token expires or is revoked. `when_valid` runs each time that the store shows that
    /// it has not been revoked, such as after an outage.
    pub async fn ended<F: Future<Output = ()>>(
        &self,
        state: &ServerState,
        when_valid: impl Fn() -> F,
    ) {
        let expired = async {
            match self.time_left() {
                Some(time_left) => Box::pin(sleep(time_left)).await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = expired => {}
            () = self.revoked(state, when_valid) => {}
        }
    }

    async fn revoked<F: Future<Output = ()>>(
        &self,
        state: &ServerState,
        when_valid: impl Fn() -> F,
    ) {
        if !self.is_revocable() {
            return pending().await;
        }
        let mut watch = state.shared.revocations.watch();
        loop {
            let count = *watch.count.borrow_and_update();
            if let Some(count) = count {
                match self.is_valid_at(state, count).await {
                    Ok(false) => return,
                    Ok(true) => when_valid().await,
                    Err(_) => {
                        sleep(revocations::POLL_INTERVAL).await;
                        continue;
                    }
                }
            }
            // This cannot fail: the sender is in `state`.
            let _ = watch.count.changed().await;
        }
    }

    /// Whether the token is valid, given the store's revocation count. The token is looked up again
    /// only if the count has changed.
    async fn is_valid_at(&self, state: &ServerState, revocation_count: u64) -> Result<bool> {
        let Some(token) = &self.token else { return Ok(true) };
        if self.time_left() == Some(Duration::ZERO) {
            return Ok(false);
        }
        if self.valid_at_count.load(Relaxed) != revocation_count {
            if look_up_token(state, token).await?.is_none() {
                return Ok(false);
            }
            self.valid_at_count.store(revocation_count, Relaxed);
        }
        Ok(true)
    }
}

/// The client in the tenant that its request names. A browser can set no header on a WebSocket, so an
/// operator may also use `?tenant=`.
fn in_named_tenant(identity: Identity, request: &Parts) -> Result<Identity> {
    let in_header = request.headers.get(TENANT_HEADER).map(|value| value.to_str());
    let in_header =
        in_header.transpose().map_err(|_| Error::invalid("Onbook-Tenant is not a tenant's id"))?;
    let query = request.uri.query().filter(|_| identity.role() == UserRole::Operator);
    let in_query =
        query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("tenant=")));
    match in_header.or(in_query) {
        Some(tenant) => identity.acting_in(tenant.parse()?),
        None => Ok(identity),
    }
}

async fn look_up_token(state: &ServerState, secret: &str) -> Result<Option<Token>> {
    // Boxed, since the lookup is rare and would add to the size of every connection's future.
    match Box::pin(state.shared.runtime.authenticate(secret)).await {
        Ok(token) => Ok(token),
        Err(error) => {
            tracing::warn!("a token could not be checked: {error}");
            Err(store_unavailable())
        }
    }
}

/// Whether the request's bearer token has this hash. Hashes are compared in constant time.
pub fn has_bearer_token(headers: &HeaderMap, hash: blake3::Hash) -> bool {
    bearer_token(headers).is_some_and(|token| blake3::hash(token.as_bytes()) == hash)
}

/// The WebSocket subprotocols that a client offers.
pub fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    let names = lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    names.map(str::trim).filter(|name| !name.is_empty()).take(MAX_SUBPROTOCOLS)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The bearer token or, without one, the subprotocols. Those are the only header that a browser can
/// set on a WebSocket.
fn candidate_tokens(headers: &HeaderMap) -> Vec<&str> {
    if let Some(token) = bearer_token(headers) {
        return vec![token];
    }
    let names = subprotocols(headers).filter(|name| *name != "acp");
    names.map(|name| name.strip_prefix("bearer.").unwrap_or(name)).collect()
}
