//! A client of the HTTP API.

use std::cell::RefCell;

use axum::{
    body::{Body, to_bytes},
    http::{Request, header},
};
use futures_util::StreamExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::bench::error::BenchResult;

/// Keeps its connections to one server open between requests.
pub struct HttpClient {
    address: String,
    authorization: String,
    idle: RefCell<Vec<SendRequest<Body>>>,
}

impl HttpClient {
    pub fn new(server: &str, token: &str) -> Self {
        let address = server.trim_start_matches("http://").to_owned();
        Self { address, authorization: format!("Bearer {token}"), idle: RefCell::default() }
    }

    pub async fn post(&self, path: &str, body: &Value) -> BenchResult<Value> {
        let (sender, body) = self.send(path, "application/json", body).await?;
        let json = to_bytes(body, usize::MAX).await?;
        self.idle.borrow_mut().push(sender);
        Ok(serde_json::from_slice(&json)?)
    }

    /// Streams a turn, and passes `on_text` each chunk of the model's answer. Returns the turn.
    pub async fn stream_turn(
        &self,
        session: &str,
        body: &Value,
        mut on_text: impl FnMut(&str) -> BenchResult,
    ) -> BenchResult<Value> {
        let path = format!("/sessions/{session}/turns");
        let (sender, body) = self.send(&path, "text/event-stream", body).await?;
        let mut chunks = body.into_data_stream();
        let mut unread = Vec::new();
        let mut last = Value::Null;
        while let Some(chunk) = chunks.next().await {
            unread.extend_from_slice(&chunk?);
            let whole_lines = memchr::memrchr(b'\n', &unread).map_or(0, |end| end + 1);
            for line in str::from_utf8(&unread[..whole_lines])?.lines() {
                let Some(data) = line.strip_prefix("data: ") else { continue };
                last = serde_json::from_str(data)?;
                if last["type"] == "text" {
                    on_text(last["text"].as_str().unwrap_or_default())?;
                }
            }
            unread.drain(..whole_lines);
        }
        self.idle.borrow_mut().push(sender);
        Ok(last["turn"].take())
    }

    async fn send(
        &self,
        path: &str,
        accept: &str,
        body: &Value,
    ) -> BenchResult<(SendRequest<Body>, Body)> {
        let request = Request::post(format!("/v1{path}"))
            .header(header::HOST, &self.address)
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, accept)
            .body(Body::from(body.to_string()))?;
        let mut sender = self.connection().await?;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.map(Body::new).into_parts();
        if !head.status.is_success() {
            let error = to_bytes(body, usize::MAX).await?;
            return Err(format!("POST {path}: {}", String::from_utf8_lossy(&error)).into());
        }
        Ok((sender, body))
    }

    async fn connection(&self) -> BenchResult<SendRequest<Body>> {
        let idle = self.idle.borrow_mut().pop();
        if let Some(sender) = idle.filter(|sender| !sender.is_closed()) {
            return Ok(sender);
        }
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
