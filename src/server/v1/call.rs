//! A request that has been admitted: who has sent it, and which session it is about.

use std::{future::pending, slice};

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequestParts, RawPathParams, Request},
    http::{StatusCode, request::Parts},
};
use onbook_protocol::{Error, ErrorCode, ErrorDetail, Result, UserRole};
use tokio::time::sleep;

use super::error::{ApiError, ApiResult, SessionOwner};
use crate::{
    access::{ClientAccess, ClientTransport},
    acp::check_limits,
    api::Session,
    server::{
        credentials::Credentials, error::HttpError, http::BodyReader, peers,
        quotas::ConnectionPermit, revocations, state::ServerState,
    },
};

/// A request with a larger body counts as a connection, which bounds the memory of all bodies together.
const MAX_UNCOUNTED_BODY_BYTES: u64 = 64 * 1024;

/// Where a request comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestSource {
    Client,
    /// Another node, which acts for the real client. Its requests are never forwarded again.
    Peer,
}

/// What a route asks of a request.
#[derive(Clone, Copy)]
pub struct RouteRequirements {
    /// The lowest role that may make it.
    pub role: UserRole,
    /// Whether it may stay open for long, and so counts as a connection.
    pub waits: bool,
}

pub struct ApiRequest {
    pub state: ServerState,
    pub caller: RequestSource,
    pub credentials: Credentials,
    pub head: Parts,
    pub body: Vec<u8>,
    path_params: RawPathParams,
    /// An operator can manage tenants even if its own fails to open.
    access: Result<ClientAccess>,
    _permit: Option<ConnectionPermit>,
}

impl ApiRequest {
    /// Authenticates the request, checks its role and the quotas, and only then reads its body.
    pub async fn admit(
        state: &ServerState,
        caller: RequestSource,
        RouteRequirements { role, waits }: RouteRequirements,
        request: Request,
    ) -> Result<Self, HttpError> {
        let (mut head, body) = request.into_parts();
        let credentials = match caller {
            RequestSource::Client => {
                state.check_accepting()?;
                Credentials::authenticate(state, &head).await?
            }
            RequestSource::Peer => Credentials::from_peer(peers::authenticate(state, &head)?.0),
        };
        let identity = &credentials.identity;
        if !identity.role().includes(role) {
            let message = format!("this route needs the {role} role");
            return Err(Error::new(ErrorCode::Forbidden, message).into());
        }
        let tenant = state.open_tenant(identity).await;
        let is_large =
            body.size_hint().upper().is_none_or(|bytes| bytes > MAX_UNCOUNTED_BODY_BYTES);
        let permit = match &tenant {
            Ok(tenant) if (waits || is_large) && caller == RequestSource::Client => {
                Some(state.shared.quotas.acquire(tenant, state.options.max_connections)?)
            }
            _ => None,
        };
        let access = tenant
            .map(|tenant| ClientAccess::new(tenant, identity.clone(), ClientTransport::Network));
        let path_params = RawPathParams::from_request_parts(&mut head, &())
            .await
            .map_err(|_| HttpError::bad_request("the path is not UTF-8"))?;
        let body = read_body(state, &head, body).await?;
        let state = state.clone();
        Ok(Self { state, caller, credentials, head, body, path_params, access, _permit: permit })
    }

    pub fn access(&self) -> Result<&ClientAccess> {
        self.access.as_ref().map_err(Clone::clone)
    }

    pub fn is_user(&self) -> bool {
        self.credentials.identity.confined_to().is_some()
    }

    /// A segment of the path, by its name in the route.
    pub fn path(&self, name: &str) -> &str {
        // The prefix under which a host has mounted the routes may have a segment of the same name.
        let named = self.path_params.iter().filter(|(key, _)| *key == name);
        named.last().map_or("", |(_, value)| value)
    }

    pub fn header(&self, name: &str) -> Result<Option<&str>> {
        let value = self.head.headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
        value.transpose().map_err(|_| Error::invalid(format!("the header {name} is not UTF-8")))
    }

    /// Whether a header with a list of values, such as `Accept`, has this one.
    pub fn header_has(&self, name: &str, wanted: &str) -> bool {
        let lists = self.head.headers.get_all(name).iter().filter_map(|list| list.to_str().ok());
        let mut values = lists.flat_map(|list| list.split([',', ';']));
        values.any(|value| value.trim().eq_ignore_ascii_case(wanted))
    }

    /// The session in the path, for a request that any node can serve from the store.
    pub async fn session(&self) -> Result<Session> {
        self.access()?.session_named(self.path("id")).await
    }

    /// The session in the path, for a request that loads it.
    pub async fn owned_session(&self) -> ApiResult<Session> {
        let session = self.session().await?;
        self.prepare_to_load(&session).await?;
        Ok(session)
    }

    /// Checks that this node may load the session, and confines it if this is a user's first use of it.
    pub async fn prepare_to_load(&self, session: &Session) -> ApiResult<()> {
        self.check_not_elsewhere(session).await?;
        let access = self.access()?;
        if access.must_confine(session.id()) {
            access.confine(session).await?;
        }
        Ok(())
    }

    pub async fn check_not_elsewhere(&self, session: &Session) -> ApiResult<()> {
        let tenant = &self.access()?.tenant;
        if self.caller == RequestSource::Peer {
            // A draining node starts no turns, so it releases an idle session for another node to take.
            if tenant.is_draining()
                && !session.state_if_live().await?.is_some_and(|it| it.is_running)
            {
                session.hand_over().await;
                let error = Error::new(ErrorCode::ShutDown, "the node is shutting down");
                return Err(error.with_detail(ErrorDetail::Misrouted).into());
            }
            return Ok(());
        }
        let Some(cluster) = tenant.cluster().filter(|_| !session.is_live()) else { return Ok(()) };
        match cluster.other_owners(tenant.id(), slice::from_ref(session.id())).await?.pop() {
            None => Ok(()),
            Some((session, Some(address))) => {
                Err(ApiError::Elsewhere(SessionOwner { session, address }))
            }
            Some((session, None)) => {
                let message = format!("session {session} is in use by a process that is no server");
                Err(Error::new(ErrorCode::SessionOwned, message).into())
            }
        }
    }

    /// Completes when the client may no longer be served, and says why.
    pub async fn ended(&self) -> HttpError {
        let token_ended = async {
            // Most requests are over by then, and so never start to watch the store.
            sleep(revocations::POLL_INTERVAL).await;
            Box::pin(self.credentials.ended(&self.state, || async {})).await;
        };
        let tenant_deleted = async {
            match &self.access {
                Ok(access) => access.tenant.deleted().await,
                Err(_) => pending().await,
            }
        };
        tokio::select! {
            () = token_ended => HttpError::unauthorized(),
            () = tenant_deleted => HttpError::unauthorized(),
            () = self.state.shared.stop_writing.cancelled() => {
                Error::new(ErrorCode::ShutDown, "the server has shut down").into()
            }
        }
    }

    /// The error as the client may see it. A message that is replaced goes to the log.
    pub fn shown_error(&self, error: Error) -> Error {
        if !self.is_user() {
            return error;
        }
        let shown = error.clone().for_user();
        if shown != error {
            tracing::warn!(told = %shown, "a user's request failed: {error}");
        }
        shown
    }
}

async fn read_body(state: &ServerState, head: &Parts, body: Body) -> Result<Vec<u8>, HttpError> {
    if body.is_end_stream() {
        return Ok(Vec::new());
    }
    let limits = state.shared.runtime.limits();
    let reader = BodyReader::new(limits.message_bytes, state.options.client_timeout);
    let (json, _) = reader.read(head, body).await?;
    check_limits(&json, limits, 0).map_err(|exceeded| HttpError {
        status: StatusCode::PAYLOAD_TOO_LARGE,
        error: Error::too_large(exceeded.message()),
    })?;
    Ok(json)
}
