//! A client of the HTTP API.

use reqwest::{Method, RequestBuilder, Response};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

use super::program::with_timeout;

#[derive(Clone)]
pub struct ApiClient {
    http: reqwest::Client,
    base: String,
    headers: Vec<(String, String)>,
}

/// A response that is a stream of server-sent events.
pub struct EventStream {
    response: Response,
    unread: String,
    pub last_id: Option<String>,
}

pub fn client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "no test here uses TLS")]
    let provider = rustls::crypto::ring::default_provider().into();
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy()
}

impl ApiClient {
    /// `address` may have the prefix under which the router is mounted.
    pub fn anonymous(address: &str) -> Self {
        Self {
            http: client().build().unwrap(),
            base: format!("http://{address}/v1"),
            headers: Vec::new(),
        }
    }

    pub fn new(address: &str, token: &str) -> Self {
        Self::anonymous(address).with("authorization", &format!("Bearer {token}"))
    }

    /// The same client, with one more header.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    /// `line` is like `GET /sessions`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            self.http.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.base));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A null `body` is not sent.
    pub async fn send(&self, line: &str, body: Value) -> Response {
        let mut request = self.request(line);
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        with_timeout(request.send()).await.unwrap()
    }

    pub async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        status_and_json(self.send(line, body).await).await
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, json) = self.call(line, body).await;
        assert_eq!(status, 200, "{line}: {json}");
        json
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// The status and the code, as in `404 session-not-found`.
    pub async fn error(&self, line: &str, body: Value) -> String {
        let (status, json) = self.call(line, body).await;
        format!(
            "{status} {}",
            json["error"]["code"].as_str().unwrap_or_else(|| panic!("{line}: {json}"))
        )
    }

    /// Creates a session, and returns its unique id.
    pub async fn session(&self, choices: Value) -> String {
        self.ok("POST /sessions", choices).await["id"].as_str().unwrap().to_owned()
    }

    pub async fn turn(&self, session: &str, prompt: &str) -> Value {
        self.ok(&format!("POST /sessions/{session}/turns"), json!({"prompt": prompt})).await
    }

    /// Answers the first input of a waiting turn.
    pub async fn answer(&self, turn: &Value, answer: Value) -> (u16, Value) {
        self.call(&format!("POST /inputs/{}", turn["inputs"][0]["id"].as_str().unwrap()), answer)
            .await
    }

    pub async fn stream(&self, line: &str, body: Value) -> EventStream {
        let response = self.with("accept", "text/event-stream").send(line, body).await;
        assert_eq!(
            response.headers()["content-type"],
            "text/event-stream",
            "{}",
            response.status()
        );
        EventStream { response, unread: String::new(), last_id: None }
    }

    pub async fn events(&self, session: &str) -> EventStream {
        self.stream(&format!("GET /sessions/{session}/events"), Value::Null).await
    }
}

pub async fn status_and_json(response: Response) -> (u16, Value) {
    let status = response.status().as_u16();
    let text = with_timeout(response.text()).await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or_else(|_| panic!("{status} {text:?}")))
}

impl EventStream {
    /// The next event or comment as it was sent, or `None` at the end.
    pub async fn next_frame(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.find("\n\n") {
                return Some(self.unread.drain(..end + 2).collect());
            }
            let chunk = with_timeout(self.response.chunk()).await.ok()??;
            self.unread += &String::from_utf8_lossy(&chunk);
        }
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            for line in self.next_frame().await?.lines() {
                if let Some(id) = line.strip_prefix("id: ") {
                    self.last_id = Some(id.to_owned());
                } else if let Some(data) = line.strip_prefix("data: ") {
                    return Some(serde_json::from_str(data).unwrap_or(data.into()));
                }
            }
        }
    }

    /// The events up to and including the first of this type.
    pub async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while events.last().is_none_or(|last: &Value| last["type"] != kind) {
            let event = self.next().await;
            events.push(event.unwrap_or_else(|| panic!("no {kind} after {events:?}")));
        }
        events
    }

    /// All events up to the end of the stream.
    pub async fn rest(mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}

/// The text of the `text` events.
pub fn streamed_text(events: &[Value]) -> String {
    events
        .iter()
        .filter(|event| event["type"] == "text")
        .filter_map(|event| event["text"].as_str())
        .collect()
}
