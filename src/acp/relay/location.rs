//! The node on which a session's requests run.

use std::sync::Arc;

use onbook_protocol::{Error, ErrorCode};

use super::{
    peer::Peer,
    peer_request::{self, OwnerStatus, PeerRequest},
};
use crate::{
    acp::{client::Client, rpc::RpcResult},
    api::Session,
};

#[derive(Clone, PartialEq)]
pub enum Location {
    Local,
    Remote(Arc<Peer>),
}

impl Location {
    /// Runs a [`PeerRequest`] on this location's node.
    pub(super) async fn request(
        &self,
        client: &Client,
        session: &Session,
        request: PeerRequest,
    ) -> RpcResult<OwnerStatus> {
        let Self::Remote(peer) = self else { return request.run(client, session).await };
        let reply = peer.call(PeerRequest::METHOD, &(session.id(), request)).await?;
        serde_json::from_str(reply.result.get()).map_err(|error| {
            let message = format!("another node's answer cannot be read: {error}");
            Error::new(ErrorCode::Internal, message).into()
        })
    }

    /// Runs [`PeerRequest::Leave`] on this location's node, without waiting for it.
    pub(super) fn leave(&self, session: &Session, has_servers: bool) {
        match self {
            Self::Local => peer_request::leave(session, has_servers),
            Self::Remote(peer) => {
                let request = PeerRequest::Leave { has_servers };
                peer.notify(PeerRequest::METHOD, &(session.id(), request));
            }
        }
    }
}
