//! A client of streamable HTTP.

use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::support::program::with_timeout;

#[derive(Clone)]
pub struct HttpClient {
    pub client: Client,
    pub url: String,
    pub token: String,
    pub connection: Option<String>,
}

pub struct EventStream {
    response: Response,
    unread: Vec<u8>,
}

impl HttpClient {
    pub async fn connect(url: String, token: String) -> Self {
        let client = super::client().build().unwrap();
        Self { client, url, token, connection: None }.initialized().await
    }

    pub async fn initialized(self) -> Self {
        let this = Self { connection: None, ..self };
        let response = with_timeout(this.post_request(None, initialize()).send()).await.unwrap();
        let connection = response.headers()["acp-connection-id"].to_str().unwrap().to_owned();
        let initialized: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        assert_eq!(initialized["result"]["protocolVersion"], 1);
        Self { connection: Some(connection), ..this }
    }

    pub fn request(&self, method: Method, session: Option<&str>) -> RequestBuilder {
        let ids = [("acp-connection-id", self.connection.as_deref()), ("acp-session-id", session)];
        let ids = ids.into_iter().filter_map(|(name, id)| Some((name, id?)));
        let request = self.client.request(method, &self.url).bearer_auth(&self.token);
        ids.fold(request, |request, (name, id)| request.header(name, id))
    }

    pub fn post_request(&self, session: Option<&str>, body: impl ToString) -> RequestBuilder {
        let request = self.request(Method::POST, session);
        request.header("content-type", "application/json; charset=utf-8").body(body.to_string())
    }

    pub fn stream_request(&self, session: Option<&str>) -> RequestBuilder {
        self.request(Method::GET, session).header("accept", "text/event-stream")
    }

    /// Sends a request that must be accepted.
    pub async fn call(&self, id: u64, method: &str, params: Value) {
        let session = params["sessionId"].as_str();
        assert_eq!(status(self.post_request(session, call(id, method, &params))).await, 202);
    }

    pub async fn listen(&self, session: Option<&str>) -> EventStream {
        let response = with_timeout(self.stream_request(session).send()).await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        EventStream { response, unread: Vec::new() }
    }
}

impl EventStream {
    /// The next message, or `None` when the stream has ended.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(with_timeout(self.response.chunk()).await.unwrap()?);
                continue;
            };
            let event: Vec<u8> = self.unread.drain(..end + 2).collect();
            if let Some(data) = event.strip_prefix(b"data: ") {
                return Some(serde_json::from_slice(data).unwrap());
            }
        }
    }

    /// Skips notifications, up to a response or a request.
    pub async fn next_with_id(&mut self) -> Value {
        loop {
            let message = self.next().await.expect("the stream ended");
            if !message["id"].is_null() {
                return message;
            }
        }
    }
}

pub fn call(id: u64, method: &str, params: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub fn initialize() -> Value {
    call(0, "initialize", &json!({"protocolVersion": 1}))
}

pub async fn status(request: RequestBuilder) -> u16 {
    with_timeout(request.send()).await.unwrap().status().as_u16()
}
