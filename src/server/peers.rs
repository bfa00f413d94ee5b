//! `/node`: the endpoint for the other nodes of a cluster.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode},
    response::Response,
};
use onbook_protocol::{Error, ErrorCode};

use super::{connection::Connection, error::HttpError, state::ServerState, websocket};
use crate::cluster::{PEER_TOKEN_HEADER, PeerToken};

/// Accepts a WebSocket from another node, which acts as the client that its token names.
pub async fn accept(
    State(state): State<ServerState>,
    request: Request,
) -> Result<Response, HttpError> {
    let (head, _) = request.into_parts();
    let own_address = state.shared.advertised_address.lock().clone();
    let (Some(cluster), Some(own_address)) = (state.shared.runtime.cluster(), own_address) else {
        let message = "this server is not a node of a cluster";
        return Err(HttpError::invalid(StatusCode::NOT_FOUND, message));
    };
    let token = head.headers.get(PEER_TOKEN_HEADER).and_then(|value| value.to_str().ok());
    let verified = PeerToken::verify(cluster.secret(), token.unwrap_or_default(), &own_address);
    let (identity, proof) = verified.map_err(|reason| refuse(&state, reason))?;

    let mut response = websocket::upgrade(head, Connection::admit_peer(&state, identity).await?)?;
    if let Ok(proof) = HeaderValue::try_from(proof) {
        response.headers_mut().insert(PEER_TOKEN_HEADER, proof);
    }
    Ok(response)
}

/// The reason goes only to the log, since the caller is not trusted.
fn refuse(state: &ServerState, reason: &str) -> HttpError {
    tracing::info!("a node's token was refused: {reason}");
    let error = Error::new(ErrorCode::Forbidden, "only the cluster's own nodes may connect here");
    let error = HttpError { status: StatusCode::UNAUTHORIZED, error };
    state.shared.refused_requests.record(&error);
    error
}
