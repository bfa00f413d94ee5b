//! Opens an authenticated WebSocket to another node.

use std::error::Error;

use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{client::IntoClientRequest, protocol::WebSocketConfig},
};

use super::token::{PEER_TOKEN_HEADER, PeerToken};

const READ_BUFFER_BYTES: usize = 4 * 1024;

/// Connects to `/node` at `address`, and fails unless that node proves that it knows the secret.
pub async fn connect_to_peer(
    address: &str,
    token: PeerToken,
) -> Result<WebSocketStream<MaybeTlsStream<TcpStream>>, Box<dyn Error + Send + Sync>> {
    let mut request = format!("ws://{address}/node").into_client_request()?;
    request.headers_mut().insert(PEER_TOKEN_HEADER, token.encode().parse()?);
    // Responses, such as a transcript, have no size limit.
    let config = WebSocketConfig::default()
        .max_message_size(None)
        .max_frame_size(None)
        .read_buffer_size(READ_BUFFER_BYTES);
    let (socket, response) = connect_async_with_config(request, Some(config), true).await?;
    let proof = response.headers().get(PEER_TOKEN_HEADER);
    if !proof.is_some_and(|proof| token.is_valid_proof(proof.as_bytes())) {
        return Err("the node does not know the cluster's secret".into());
    }
    Ok(socket)
}
