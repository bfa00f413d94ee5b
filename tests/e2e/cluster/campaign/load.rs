//! Clients that run turns and change plugins through any node, and record the results.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::sleep};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{Message, client::IntoClientRequest},
};

use super::{
    NODES,
    history::{Change, History, Request, Turn},
};
use crate::{
    cluster::harness::TestCluster,
    support::{
        acp_client::{prompt_params, session_params},
        mock::Reply,
        postgres::eventually,
        program::with_timeout,
    },
};

/// Clients share the newest sessions, and keep making more so that histories stay short.
const SHARED_SESSIONS: usize = 5;
const KEPT_PLUGINS: usize = 3;
const DISCONNECTED: &str = "disconnected";

pub struct Load<'a> {
    cluster: &'a TestCluster,
    history: Arc<Mutex<History>>,
    sessions: RefCell<Vec<String>>,
    is_over: Cell<bool>,
}

/// An ACP client that connects, and reconnects, on demand.
struct LoadClient {
    node: usize,
    socket: Option<WebSocketStream<MaybeTlsStream<TcpStream>>>,
}

impl<'a> Load<'a> {
    pub fn new(cluster: &'a TestCluster) -> Self {
        let history = Arc::<Mutex<History>>::default();
        let shared = history.clone();
        let project = cluster.files.project();
        cluster.mock.intercept(move |sent| {
            let texts = sent.texts();
            let prompts: Vec<usize> = texts.iter().filter_map(|it| number(it, "turn ")).collect();
            let turn = *prompts.last().unwrap();
            let is_second = sent.messages().last().unwrap().0 == "tool";
            let plugins = sent.markers().split(' ').map(Into::into).collect();
            let path = format!("f{turn}");
            let at = Instant::now();
            let was_allowed = is_second && project.join(&path).exists();
            shared.lock().requests.push(Request { prompts, was_allowed, plugins, at });
            Some(match turn % 4 {
                0 if !is_second => Reply::call("write", json!({"path": path, "content": ""})),
                _ => Reply::say(&format!("answer {turn}")),
            })
        });
        Self { cluster, history, sessions: RefCell::default(), is_over: false.into() }
    }

    pub fn stop(&self) {
        self.is_over.set(true);
    }

    /// Waits for more turns to be acknowledged, so that each fault hits a busy cluster.
    pub async fn progress(&self) {
        let acknowledged = || self.history.lock().acknowledged().count();
        let goal = acknowledged() + 8;
        eventually(async || (acknowledged() >= goal).then_some(())).await;
    }

    pub async fn take_turns(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut client = LoadClient::at(0);
        while !self.is_over.get() {
            if client.socket.is_none() || random.u8(..10) == 0 {
                client = LoadClient::at(random.usize(..NODES));
            }
            let newest =
                self.sessions.borrow().iter().rev().nth(random.usize(..SHARED_SESSIONS)).cloned();
            match (newest, random.u8(..30)) {
                (None, _) | (_, 0) => {
                    let params = json!({"cwd": self.cluster.files.project(), "mcpServers": []});
                    let created = self.call(&mut client, "session/new", params).await;
                    if let Ok(created) = created {
                        let id = created["sessionId"].as_str().unwrap().to_owned();
                        self.sessions.borrow_mut().push(id);
                    }
                }
                (Some(id), 1) => {
                    _ = self.call(&mut client, "session/close", session_params(&id)).await
                }
                (Some(id), _) => _ = self.turn(&mut client, &id).await,
            }
            sleep(Duration::from_millis(random.u64(..150))).await;
        }
    }

    /// Each plugin is installed once and removed once, so a change that lands late undoes no other.
    pub async fn change_plugins(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut installed = Vec::new();
        while !self.is_over.get() {
            let mut client = LoadClient::at(random.usize(..NODES));
            let old = (installed.len() > KEPT_PLUGINS).then(|| installed.remove(0));
            let change = self.change(&mut client, old).await;
            if change.adds && change.returned.is_some() {
                installed.push(change.plugin);
            }
            sleep(Duration::from_millis(random.u64(..600))).await;
        }
    }

    /// Checks that every node serves every session again, and reads their transcripts.
    pub async fn finish(&self) -> History {
        let sessions = self.sessions.take();
        let mut clients: Vec<_> = (0..NODES).map(LoadClient::at).collect();
        for client in &mut clients {
            for id in sessions.iter().rev().take(SHARED_SESSIONS) {
                eventually(async || self.turn(client, id).await.ok()).await;
            }
        }
        for client in &mut clients {
            let change = self.change(client, None).await;
            assert_eq!((change.returned.is_some(), change.named), (true, Vec::new()));
        }
        for (n, id) in sessions.iter().enumerate() {
            assert_eq!(self.turn(&mut clients[n % NODES], id).await, Ok(()));
            let other = &mut clients[(n + 1) % NODES];
            let read =
                self.call(other, "_onbook/session/transcript", session_params(id)).await.unwrap();
            let texts = read["messages"].as_array().unwrap().iter();
            let texts = texts.map(|message| message["text"].as_str().unwrap().to_owned());
            self.history.lock().logs.insert(id.clone(), texts.collect());
            self.assert_every_turn_has_ended(other, id).await;
        }
        self.history.lock().clone()
    }

    async fn assert_every_turn_has_ended(&self, client: &mut LoadClient, session: &str) {
        let params = json!({"sessionId": session, "limit": 1000});
        let page = self.call(client, "_onbook/turn/list", params).await.unwrap();
        for turn in page["items"].as_array().unwrap() {
            let state = turn["state"].as_str().unwrap();
            assert!(!["queued", "running", "waiting"].contains(&state), "{turn}");
        }
    }

    async fn turn(&self, client: &mut LoadClient, session: &str) -> Result<(), String> {
        let n = self.history.lock().turns.len();
        self.history.lock().turns.push(Turn::new(session));
        let on_frame = |frame: &Value| {
            let turns = &mut self.history.lock().turns;
            let params = &frame["params"];
            // This client approves calls of any turn, since that turn's own client may be gone.
            if let Some(path) = params["toolCall"]["rawInput"]["path"].as_str() {
                turns[number(path, "f").unwrap()].allowed.get_or_insert_with(Instant::now);
            }
            let code = params["code"].as_str().filter(|_| params["sessionId"] == session);
            turns[n].has_warned |=
                code.is_some_and(|it| it == "convergence-timeout" || it.contains("refresh"));
        };
        let params = prompt_params(session, &format!("turn {n}"));
        let result =
            with_timeout(client.call(self.cluster, "session/prompt", params, on_frame)).await;
        let outcome =
            result.map_or_else(|code| code, |it| it["stopReason"].as_str().unwrap().into());
        self.history.lock().turns[n].outcome.clone_from(&outcome);
        if outcome == "end_turn" { Ok(()) } else { Err(outcome) }
    }

    /// Removes `old`, or else installs a new plugin.
    async fn change(&self, client: &mut LoadClient, old: Option<String>) -> Change {
        let adds = old.is_none();
        let sent = Instant::now();
        let plugin = old.unwrap_or_else(|| format!("p{}", self.history.lock().changes.len()));
        let report = if adds {
            let source = self.cluster.files.plugin(&plugin, &format!("@{plugin}"));
            self.call(client, "_onbook/plugin/install", json!({"source": source})).await
        } else {
            self.call(client, "_onbook/plugin/remove", json!({"id": plugin})).await
        };
        let returned = report.is_ok().then(Instant::now);
        let lists = report.iter().flat_map(|report| [&report["late"], &report["failed"]]);
        let named =
            lists.flat_map(|it| it.as_array().unwrap()).map(|it| it.as_str().unwrap().into());
        let change = Change { plugin, adds, sent, returned, named: named.collect() };
        self.history.lock().changes.push(change.clone());
        change
    }

    async fn call(
        &self,
        client: &mut LoadClient,
        method: &str,
        params: Value,
    ) -> Result<Value, String> {
        with_timeout(client.call(self.cluster, method, params, |_| {})).await
    }
}

impl LoadClient {
    fn at(node: usize) -> Self {
        Self { node, socket: None }
    }

    /// Returns the result or the error code. Allows every tool call.
    async fn call(
        &mut self,
        cluster: &TestCluster,
        method: &str,
        params: Value,
        on_frame: impl Fn(&Value),
    ) -> Result<Value, String> {
        let exchange = async {
            let mut socket = match self.socket.take() {
                Some(socket) => socket,
                None => {
                    let url = format!("ws://{}/acp", cluster.nodes[self.node].address()?);
                    let mut request = url.into_client_request().unwrap();
                    let bearer = format!("Bearer {}", cluster.token).parse().unwrap();
                    request.headers_mut().insert("authorization", bearer);
                    connect_async(request).await.ok()?.0
                }
            };
            let call = json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
            socket.send(Message::text(call.to_string())).await.ok()?;
            loop {
                let Message::Text(text) = socket.next().await?.ok()? else { continue };
                let frame: Value = serde_json::from_str(&text).unwrap();
                if frame["method"].is_null() {
                    self.socket = Some(socket);
                    return Some(frame);
                }
                on_frame(&frame);
                if frame["method"] == "session/request_permission" {
                    let result =
                        json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}});
                    let answer = json!({"jsonrpc": "2.0", "id": frame["id"], "result": result});
                    socket.send(Message::text(answer.to_string())).await.ok()?;
                }
            }
        };
        let mut response = exchange.await.ok_or(DISCONNECTED)?;
        match response["error"]["data"]["code"].as_str() {
            Some(code) => Err(code.to_owned()),
            None => Ok(response["result"].take()),
        }
    }
}

pub fn number(text: &str, prefix: &str) -> Option<usize> {
    text.strip_prefix(prefix)?.parse().ok()
}
