//! The connections to a tenant on one or more servers.

use std::{cell::Cell, rc::Rc};

use serde_json::Value;
use tokio::sync::Mutex;

use super::{acp_client::AcpClient, http_client::HttpClient};
use crate::bench::error::BenchResult;

const SESSIONS_PER_CONNECTION: usize = 200;

/// A tenant that is reached over ACP. Connections go to the nodes in round-robin order.
pub struct RemoteTenant {
    token: String,
    nodes: Vec<ServerNode>,
    next: Cell<usize>,
}

struct ServerNode {
    url: String,
    /// Present if turns are taken through the HTTP API.
    http: Option<Rc<HttpClient>>,
    /// The connection for new sessions, and how many sessions it has had.
    newest: Mutex<Option<(Rc<AcpClient>, usize)>>,
}

impl RemoteTenant {
    pub fn new(urls: &[String], token: String, uses_http: bool) -> Self {
        let node = |url: &String| ServerNode {
            url: url.clone(),
            http: uses_http.then(|| HttpClient::new(url, &token).into()),
            newest: None.into(),
        };
        Self { nodes: urls.iter().map(node).collect(), token, next: fastrand::usize(..64).into() }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Opens a new connection to the next node.
    pub async fn connect(&self) -> BenchResult<Rc<AcpClient>> {
        Ok(AcpClient::connect(&self.next_node().url, &self.token).await?.into())
    }

    /// A shared connection to the next node, with room for this many more sessions.
    pub async fn shared_client(&self, sessions: usize) -> BenchResult<Rc<AcpClient>> {
        let node = self.next_node();
        let mut newest = node.newest.lock().await;
        let (client, used) = match newest.take() {
            Some((client, used)) if used + sessions <= SESSIONS_PER_CONNECTION => (client, used),
            _ => (AcpClient::connect(&node.url, &self.token).await?.into(), 0),
        };
        *newest = Some((client.clone(), used + sessions));
        Ok(client)
    }

    /// The client of the next node's HTTP API, if turns are taken through that.
    pub fn http_client(&self) -> Option<Rc<HttpClient>> {
        self.nodes[self.next.get() % self.nodes.len()].http.clone()
    }

    /// Makes a call on the next node.
    pub async fn call(&self, method: &str, params: Value) -> BenchResult<Value> {
        self.shared_client(0).await?.call(method, params).await
    }

    fn next_node(&self) -> &ServerNode {
        &self.nodes[self.next.replace(self.next.get() + 1) % self.nodes.len()]
    }
}
