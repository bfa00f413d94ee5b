//! `/node`: the endpoint for the other nodes of a cluster.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use onbook_protocol::{Error, ErrorCode, Identity};

use super::{connection::Connection, error::HttpError, state::ServerState, websocket};
use crate::cluster::{PEER_TOKEN_HEADER, PeerToken};

/// Proves to another node that this one knows the cluster's secret. If that node asks for a WebSocket, it
/// acts on that as the client that its token names.
pub async fn accept(
    State(state): State<ServerState>,
    request: Request,
) -> Result<Response, HttpError> {
    let (head, _) = request.into_parts();
    let (identity, proof) = authenticate(&state, &head)?;
    let mut response = if websocket::is_upgrade_request(&head) {
        websocket::upgrade(head, Connection::admit_peer(&state, identity).await?)?
    } else {
        StatusCode::NO_CONTENT.into_response()
    };
    if let Ok(proof) = HeaderValue::try_from(proof) {
        response.headers_mut().insert(PEER_TOKEN_HEADER, proof);
    }
    Ok(response)
}

/// The client for whom another node has sent a request, and the proof for that node.
pub fn authenticate(state: &ServerState, request: &Parts) -> Result<(Identity, String), HttpError> {
    let own_address = state.shared.advertised_address.lock().clone();
    let (Some(cluster), Some(own_address)) = (state.shared.runtime.cluster(), own_address) else {
        let message = "this server is not a node of a cluster";
        return Err(HttpError::invalid(StatusCode::NOT_FOUND, message));
    };
    let token = request.headers.get(PEER_TOKEN_HEADER).and_then(|value| value.to_str().ok());
    PeerToken::verify(cluster.secret(), token.unwrap_or_default(), &own_address)
        .map_err(|reason| refuse(state, reason))
}

/// The reason goes only to the log, since the caller is not trusted.
fn refuse(state: &ServerState, reason: &str) -> HttpError {
    tracing::info!("a node's token was refused: {reason}");
    let error = Error::new(ErrorCode::Forbidden, "only the cluster's own nodes may connect here");
    let error = HttpError { status: StatusCode::UNAUTHORIZED, error };
    state.shared.refused_requests.record(&error);
    error
}
