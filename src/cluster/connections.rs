//! HTTP connections to other nodes, which are kept open between requests.

use std::{collections::HashMap, error::Error};

use axum::body::Body;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;

const MAX_IDLE_PER_NODE: usize = 64;

/// The idle connections to other nodes, by address.
#[derive(Default)]
pub struct PeerConnections(Mutex<HashMap<String, Vec<SendRequest<Body>>>>);

impl PeerConnections {
    pub async fn take_or_connect(
        &self,
        address: &str,
    ) -> Result<SendRequest<Body>, Box<dyn Error + Send + Sync>> {
        if let Some(idle) = self.take(address) {
            return Ok(idle);
        }
        let stream = TcpStream::connect(split_address(address).0).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    fn take(&self, address: &str) -> Option<SendRequest<Body>> {
        let mut all = self.0.lock();
        all.retain(|_, idle| {
            idle.retain(|sender| !sender.is_closed());
            !idle.is_empty()
        });
        all.get_mut(address)?.pop()
    }

    pub fn put_back(&self, address: &str, sender: SendRequest<Body>) {
        let mut all = self.0.lock();
        let idle = all.entry(address.to_owned()).or_default();
        if idle.len() < MAX_IDLE_PER_NODE {
            idle.push(sender);
        }
    }
}

/// A node's `HOST:PORT`, and the prefix under which its routes are mounted.
pub fn split_address(address: &str) -> (&str, &str) {
    address.split_at(address.find('/').unwrap_or(address.len()))
}
