//! Passes a request to the node that owns its session, and that node's response back.
//!
//! The node is first asked to prove that it belongs to the cluster. That question is safe to repeat and a
//! request is not, so a node that dies fails only the requests that it had been sent.

use std::{slice, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{HeaderName, HeaderValue, Request, header},
    response::Response,
};
use futures_util::{StreamExt, stream};
use hyper::client::conn::http1::SendRequest;
use onbook_protocol::{Error, ErrorCode, ErrorDetail, Result};
use tokio::time::{sleep, timeout};

use super::{call::ApiRequest, error::SessionOwner, sse};
use crate::{
    api::ClusterNode,
    cluster::{PEER_TOKEN_HEADER, PeerToken, split_address},
};

/// Marks the response to a request that had no effect, because the node does not have the session.
const MISROUTED_HEADER: HeaderName = HeaderName::from_static("onbook-misrouted");
/// The only headers that are passed on. The client's token stays on this node.
const FORWARDED_HEADERS: [&str; 6] =
    ["accept", "content-type", "idempotency-key", "last-event-id", "onbook-ai-sdk", "prefer"];
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub fn mark_misrouted(response: &mut Response) {
    response.headers_mut().insert(MISROUTED_HEADER, HeaderValue::from_static("true"));
}

/// An error is [`Misrouted`](ErrorDetail::Misrouted) if the request has had no effect.
pub async fn send(call: &ApiRequest, owner: &SessionOwner) -> Result<Response> {
    let SessionOwner { session, address } = owner;
    let not_served = || {
        let message = format!(
            "session {session}: the node that has it cannot be reached from this one, so nothing was done; \
             try again"
        );
        Error::new(ErrorCode::SessionOwned, message).with_detail(ErrorDetail::Misrouted)
    };
    let cluster = call.state.shared.runtime.cluster().ok_or_else(not_served)?;
    let peer = PeerExchange { call, cluster, owner };
    let connected =
        timeout(PROOF_TIMEOUT, peer.connect()).await.unwrap_or_else(|late| Err(late.into()));
    let sender = connected.map_err(|error| {
        tracing::info!(address, "a node cannot be reached: {error}");
        not_served()
    })?;
    let response = tokio::select! {
        biased;
        response = peer.exchange(sender) => response,
        () = peer.lost_session() => Err("it no longer has the session".into()),
    };
    match response {
        Ok(response) if response.headers().contains_key(MISROUTED_HEADER) => Err(not_served()),
        Ok(response) => Ok(response),
        Err(error) => {
            tracing::warn!(address, "a node did not answer: {error}");
            let message = format!(
                "session {session}: the node that had it was lost, and may or may not have served the request"
            );
            Err(Error::new(ErrorCode::OwnerLost, message))
        }
    }
}

/// The owner of a session, for one request.
#[derive(Clone, Copy)]
struct PeerExchange<'a> {
    call: &'a ApiRequest,
    cluster: ClusterNode<'a>,
    owner: &'a SessionOwner,
}

impl PeerExchange<'_> {
    async fn connect(self) -> Result<SendRequest<Body>, BoxError> {
        let connections = &self.call.state.shared.peer_connections;
        let mut sender = connections.take_or_connect(&self.owner.address).await?;
        let (request, token) = self.request("");
        sender.ready().await?;
        let response = sender.send_request(request.body(Body::empty())?).await?;
        let proof = response.headers().get(PEER_TOKEN_HEADER);
        if !proof.is_some_and(|proof| token.is_valid_proof(proof.as_bytes())) {
            return Err("it does not know the cluster's secret".into());
        }
        sender.ready().await?;
        Ok(sender)
    }

    async fn exchange(self, mut sender: SendRequest<Body>) -> Result<Response, BoxError> {
        let ApiRequest { state, head, body, .. } = self.call;
        let (request, _) = self.request(head.uri.path_and_query().map_or("", |path| path.as_str()));
        let mut request = request.method(&head.method).body(Body::from(body.clone()))?;
        for name in FORWARDED_HEADERS {
            for value in head.headers.get_all(name) {
                request.headers_mut().append(name, value.clone());
            }
        }
        let mut response = sender.send_request(request).await?.map(Body::new);
        // These are about the connection between the nodes.
        response.headers_mut().remove(header::CONNECTION);
        response.headers_mut().remove(header::TRANSFER_ENCODING);
        if sse::is_stream(&response) {
            return Ok(response.map(|body| until_silent(body, state.options.client_timeout)));
        }
        let (head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await?;
        state.shared.peer_connections.put_back(&self.owner.address, sender);
        Ok(Response::from_parts(head, body.into()))
    }

    /// A request for `path` under the node's `/node`, with a new token for the client.
    fn request(self, path: &str) -> (axum::http::request::Builder, PeerToken) {
        let address = &self.owner.address;
        let token =
            PeerToken::issue(self.cluster.secret(), &self.call.credentials.identity, address);
        let (host, prefix) = split_address(address);
        let request = Request::get(format!("{prefix}/node{path}"))
            .header(header::HOST, host)
            .header(PEER_TOKEN_HEADER, token.encode());
        (request, token)
    }

    /// Completes when the store no longer names the node as the owner. A frozen node never closes its connections.
    async fn lost_session(self) {
        let SessionOwner { session, address } = self.owner;
        let tenant = self.call.credentials.identity.tenant();
        loop {
            sleep(self.cluster.lease()).await;
            if let Ok(owners) = self.cluster.other_owners(tenant, slice::from_ref(session)).await
                && owners.iter().all(|(_, owner)| owner.as_ref() != Some(address))
            {
                return;
            }
        }
    }
}

/// Breaks off a stream that has not even had a keep-alive for `limit`.
fn until_silent(body: Body, limit: Duration) -> Body {
    Body::from_stream(stream::unfold(body.into_data_stream(), move |mut chunks| async move {
        let chunk = timeout(limit, chunks.next()).await;
        Some((chunk.unwrap_or_else(|silent| Some(Err(axum::Error::new(silent))))?, chunks))
    }))
}
