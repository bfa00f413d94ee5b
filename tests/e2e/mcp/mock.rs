//! A mock MCP server. It runs in the test, and is reached over HTTP or through a relay program.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use onbook::McpServer;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::{tool, with_timeout};

/// A stdio relay to the mock. It sends its environment first, and runs any line from the mock that
/// starts with `!`. A child that ignores SIGTERM shares the socket, so the socket closes only when
/// all its processes have exited.
const RELAY: &str = r#"
exec 3<>"/dev/tcp/127.0.0.1/$1"
(trap '' HUP INT TERM; exec sleep 600) &
{ env | tr '\n' '\t'; echo; exec cat; } <&0 >&3 &
while read -r line <&3; do
    case $line in '!'*) eval "$(cut -c2- <<<"$line")";; *) printf '%s\n' "$line";; esac
done"#;

pub struct MockMcpServer {
    relay_port: u16,
    /// Such as `127.0.0.1:1234`.
    pub host: String,
    pub state: Shared,
}

type Shared = Arc<watch::Sender<MockState>>;

#[derive(Default)]
pub struct MockState {
    pub behavior: Behavior,
    pub tools: Vec<Value>,
    pub messages: Vec<Value>,
    /// The environment of each program that has started.
    pub starts: Vec<HashMap<String, String>>,
    pub running: usize,
    pub headers: Vec<HeaderMap>,
    /// The number of HTTP sessions ended by either side, which is also the current session's id.
    pub ended: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Behavior {
    #[default]
    Healthy,
    Silent,
    Broken,
    EndlessPages,
    /// Declares no tools capability.
    NoTools,
    /// Supports only MCP 2026-07-28.
    DiscoveryOnly,
    /// Uses an empty string as the cursor of the second page.
    EmptyCursor,
    /// Gives the last page an empty cursor, which leads back to the first.
    CircularCursor,
}

impl MockMcpServer {
    /// Starts a server with two tools: `look` is read-only, and `work` does what its `do` argument
    /// says.
    pub async fn start() -> Self {
        let mut look = tool("look");
        look["annotations"] = json!({ "readOnlyHint": true });
        let mock_state = MockState { tools: vec![tool("work"), look], ..MockState::default() };
        let state = Arc::new(watch::Sender::new(mock_state));
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relays = listen().await;
        let web = listen().await;
        let shared = state.clone();
        let relay_port = relays.local_addr().unwrap().port();
        let host = web.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((socket, _)) = relays.accept().await {
                tokio::spawn(serve_relay(socket, shared.clone()));
            }
        });
        let redirect = async |uri: Uri| Redirect::temporary(uri.query().unwrap());
        let refuse = async |uri: Uri, headers: HeaderMap| {
            (StatusCode::BAD_REQUEST, format!("{uri} with {:?}", headers["x-key"]))
        };
        let end = async |State(state): State<Shared>| {
            state.send_modify(|mock_state| mock_state.ended += 1)
        };
        let routes =
            Router::new().route("/mcp", post(serve_post).delete(end)).route("/to", post(redirect));
        let routes = routes.route("/refuse", post(refuse)).with_state(state.clone());
        tokio::spawn(axum::serve(web, routes).into_future());
        Self { relay_port, host, state }
    }

    /// The arguments for `bash`.
    pub fn args(&self) -> [String; 4] {
        ["-c", RELAY, "relay", &self.relay_port.to_string()].map(String::from)
    }

    pub fn stdio(&self) -> McpServer {
        McpServer::stdio("shop", "bash", self.args())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.host)
    }

    pub fn http(&self) -> McpServer {
        McpServer::http("shop", self.url("mcp"))
    }

    pub fn set_behavior(&self, behavior: Behavior) {
        self.state.send_modify(|mock_state| mock_state.behavior = behavior);
    }

    pub fn set_tools(&self, tools: impl IntoIterator<Item = Value>) {
        self.state.send_modify(|mock_state| mock_state.tools = tools.into_iter().collect());
    }

    pub fn starts(&self) -> Vec<HashMap<String, String>> {
        self.state.borrow().starts.clone()
    }

    pub fn count(&self, method: &str) -> usize {
        self.state.borrow().messages.iter().filter(|it| it["method"] == method).count()
    }

    /// Waits for the first message with this method.
    pub async fn wait_for_message(&self, method: &str) -> Value {
        let find = |mock_state: &MockState| {
            mock_state.messages.iter().find(|it| it["method"] == method).cloned()
        };
        self.wait_until(|mock_state| find(mock_state).is_some()).await;
        find(&self.state.borrow()).unwrap()
    }

    /// Waits until `count` relays are running. A relay counts until its child has exited too.
    pub async fn wait_for_running(&self, count: usize) {
        self.wait_until(|mock_state| mock_state.running == count).await;
    }

    pub async fn wait_until(&self, holds: impl FnMut(&MockState) -> bool) {
        with_timeout(self.state.subscribe().wait_for(holds)).await.unwrap();
    }
}

async fn serve_relay(socket: TcpStream, state: Shared) {
    let (reader, mut writer) = socket.into_split();
    let mut lines = BufReader::new(reader).lines();
    let Ok(Some(variables)) = lines.next_line().await else { return };
    let variables = variables.split('\t').filter_map(|pair| pair.split_once('='));
    state.send_modify(|mock_state| {
        mock_state
            .starts
            .push(variables.map(|(name, value)| (name.into(), value.into())).collect());
        mock_state.running += 1;
    });
    while let Ok(Some(line)) = lines.next_line().await {
        let answers: String =
            handle_line(&state, &line).iter().map(|it| format!("{it}\n")).collect();
        let _ = writer.write_all(answers.as_bytes()).await;
    }
    state.send_modify(|mock_state| mock_state.running -= 1);
}

async fn serve_post(State(state): State<Shared>, headers: HeaderMap, body: String) -> Response {
    let session = state.borrow().ended.to_string();
    if headers.get("mcp-session-id").is_some_and(|given| given != &session) {
        return StatusCode::NOT_FOUND.into_response();
    }
    state.send_modify(|mock_state| mock_state.headers.push(headers));
    let mut answers = handle_line(&state, &body);
    let message = serde_json::from_str::<Value>(&body).unwrap();
    if message["id"].is_null() || message["method"].is_null() {
        return StatusCode::ACCEPTED.into_response();
    }
    if message["method"] == "initialize" && state.borrow().behavior == Behavior::DiscoveryOnly {
        let json = [("content-type", "application/json")];
        return (StatusCode::BAD_REQUEST, json, answers.remove(0)).into_response();
    }
    // Over HTTP this notification belongs on a separate stream, where it may arrive late.
    answers.retain(|answer| !answer.contains("list_changed"));
    let rest = stream::pending().take(answers.is_empty().into());
    let events = stream::iter(answers).map(|it| Ok::<_, Infallible>(format!("data: {it}\n\n")));
    let headers = [("content-type", "text/event-stream"), ("mcp-session-id", session.as_str())];
    (headers, Body::from_stream(events.chain(rest))).into_response()
}

fn handle_line(state: &Shared, line: &str) -> Vec<String> {
    let message = serde_json::from_str::<Value>(line).unwrap();
    let mut answers = Vec::new();
    state.send_modify(|mock_state| {
        answers = mock_state.answer(&message);
        mock_state.messages.push(message);
    });
    answers
}

impl MockState {
    fn answer(&mut self, message: &Value) -> Vec<String> {
        let id = &message["id"];
        let params = &message["params"];
        let result = |it: Value| json!({ "jsonrpc": "2.0", "id": id, "result": it }).to_string();
        let text = |text: &str| result(json!({ "content": [{ "type": "text", "text": text }] }));
        let notification = |method: &str, params: Value| {
            json!({ "jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params })
                .to_string()
        };
        let task = params["arguments"]["do"].as_str().unwrap_or_default();
        let error = |code, message: &str| {
            let error = json!({ "code": code, "message": message });
            vec![json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string()]
        };
        let capabilities = match self.behavior {
            Behavior::NoTools => json!({}),
            _ => json!({ "tools": { "listChanged": true } }),
        };
        let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
        match (message["method"].as_str().unwrap_or_default(), task) {
            _ if self.behavior == Behavior::DiscoveryOnly && version != "2026-07-28" => {
                error(-32022, "Unsupported protocol version")
            }
            ("server/discover", _) => vec![result(json!({
                "resultType": "complete", "supportedVersions": [version], "capabilities": capabilities,
                "ttlMs": 0, "cacheScope": "private",
            }))],
            ("initialize", _) if self.behavior == Behavior::Broken => {
                vec![
                    "!yes | head -c 99999 >&2; printf %01000d.%s 0 \"bad $TOKEN\" >&2; exit 3"
                        .into(),
                ]
            }
            ("initialize", _) => vec![result(json!({
                "protocolVersion": "2025-06-18",
                "capabilities": capabilities,
                "serverInfo": { "name": "shop", "version": "1" },
            }))],
            ("tools/list", _) if self.behavior != Behavior::Silent => {
                let has_empty_cursor = self.behavior == Behavior::EmptyCursor;
                let page = params["cursor"]
                    .as_str()
                    .map(|it| it.parse().unwrap_or(has_empty_cursor.into()));
                let page: usize = page.unwrap_or(0);
                let tools = self.tools.chunks(3).nth(page).unwrap_or_default();
                let has_more =
                    self.behavior == Behavior::EndlessPages || (page + 1) * 3 < self.tools.len();
                let next = match (has_more, self.behavior, page) {
                    (true, Behavior::EmptyCursor, 0) | (false, Behavior::CircularCursor, _) => {
                        Some(String::new())
                    }
                    _ => has_more.then(|| (page + 1).to_string()),
                };
                vec![result(json!({ "tools": tools, "nextCursor": next }))]
            }
            ("tools/call", "hang") => Vec::new(),
            ("tools/call", "exit") => vec!["!exit 1".into()],
            ("tools/call", "grow") => {
                self.tools.push(tool("new"));
                vec![notification("tools/list_changed", json!({})), text("grown")]
            }
            ("tools/call", "report") => {
                let token = &params["_meta"]["progressToken"];
                let reports = [
                    json!({ "progressToken": token, "progress": 1, "total": 2 }),
                    json!({ "progressToken": "another's", "progress": 1 }),
                    json!({ "progressToken": token, "progress": 2, "message": "nearly" }),
                ];
                reports
                    .map(|it| notification("progress", it))
                    .into_iter()
                    .chain([text("done")])
                    .collect()
            }
            ("tools/call", "babble") => vec!["Listening on stdio".into(), text("done")],
            ("tools/call", "flood") => vec![format!(
                r#"!printf '{{"jsonrpc":"2.0","id":{id},"result":{{"a":"%017000000d"}}}}\n' 0"#
            )],
            ("tools/call", "refuse") => error(-32602, "s3cr3t-token has expired"),
            ("tools/call", "ping") => {
                vec![json!({ "jsonrpc": "2.0", "id": "p", "method": "ping" }).to_string(), text("")]
            }
            ("tools/call", "dawdle") => vec![match params["requestState"].as_str() {
                Some(state) => text(state),
                None => result(json!({ "resultType": "input_required", "requestState": "later" })),
            }],
            ("tools/call", "") => vec![text(params["name"].as_str().unwrap())],
            ("tools/call", json) => vec![result(serde_json::from_str(json).unwrap())],
            _ => Vec::new(),
        }
    }
}
