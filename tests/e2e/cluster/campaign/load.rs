//! Clients that take turns and change plugins through any node, and write down what they learn.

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
    cluster::fleet::Fleet,
    support::{
        editor::{about, said},
        mock::Reply,
        postgres::eventually,
        program::in_time,
    },
};

/// Clients share the newest sessions, and keep making more so that histories stay short.
const SHARED_SESSIONS: usize = 5;
const KEPT_PLUGINS: usize = 3;
const DISCONNECTED: &str = "disconnected";

pub struct Load<'a> {
    fleet: &'a Fleet,
    history: Arc<Mutex<History>>,
    sessions: RefCell<Vec<String>>,
    is_over: Cell<bool>,
}

/// A client that connects when it has to.
struct Caller {
    node: usize,
    socket: Option<WebSocketStream<MaybeTlsStream<TcpStream>>>,
}

impl<'a> Load<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        let history = Arc::<Mutex<History>>::default();
        let shared = history.clone();
        let project = fleet.files.project();
        fleet.mock.refuse(move |sent| {
            let texts = sent.texts();
            let prompts: Vec<usize> = texts.iter().filter_map(|it| number(it, "turn ")).collect();
            let turn = *prompts.last().unwrap();
            let is_second = sent.messages().last().unwrap().0 == "tool";
            let plugins = sent.marks().split(' ').map(Into::into).collect();
            let path = format!("f{turn}");
            let at = Instant::now();
            let was_allowed = is_second && project.join(&path).exists();
            shared.lock().requests.push(Request { prompts, was_allowed, plugins, at });
            Some(match turn % 4 {
                0 if !is_second => Reply::call("write", json!({"path": path, "content": ""})),
                _ => Reply::say(&format!("answer {turn}")),
            })
        });
        Self { fleet, history, sessions: RefCell::default(), is_over: false.into() }
    }

    pub fn stop(&self) {
        self.is_over.set(true);
    }

    /// Waits for more turns to be acknowledged, so that each fault meets a cluster at work.
    pub async fn progress(&self) {
        let acknowledged = || self.history.lock().acknowledged().count();
        let goal = acknowledged() + 8;
        eventually(async || (acknowledged() >= goal).then_some(())).await;
    }

    pub async fn take_turns(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut caller = Caller::at(0);
        while !self.is_over.get() {
            if caller.socket.is_none() || random.u8(..10) == 0 {
                caller = Caller::at(random.usize(..NODES));
            }
            let newest =
                self.sessions.borrow().iter().rev().nth(random.usize(..SHARED_SESSIONS)).cloned();
            match (newest, random.u8(..30)) {
                (None, _) | (_, 0) => {
                    let params = json!({"cwd": self.fleet.files.project(), "mcpServers": []});
                    let created = self.call(&mut caller, "session/new", params).await;
                    if let Ok(created) = created {
                        let id = created["sessionId"].as_str().unwrap().to_owned();
                        self.sessions.borrow_mut().push(id);
                    }
                }
                (Some(id), 1) => _ = self.call(&mut caller, "session/close", about(&id)).await,
                (Some(id), _) => _ = self.turn(&mut caller, &id).await,
            }
            sleep(Duration::from_millis(random.u64(..150))).await;
        }
    }

    /// Each plugin is installed once and removed once, so a change that lands late undoes no other.
    pub async fn change_plugins(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let mut installed = Vec::new();
        while !self.is_over.get() {
            let mut caller = Caller::at(random.usize(..NODES));
            let old = (installed.len() > KEPT_PLUGINS).then(|| installed.remove(0));
            let change = self.change(&mut caller, old).await;
            if change.adds && change.returned.is_some() {
                installed.push(change.plugin);
            }
            sleep(Duration::from_millis(random.u64(..600))).await;
        }
    }

    /// Checks that every node serves every session again, and reads their transcripts.
    pub async fn finish(&self) -> History {
        let sessions = self.sessions.take();
        let mut callers: Vec<_> = (0..NODES).map(Caller::at).collect();
        for caller in &mut callers {
            for id in sessions.iter().rev().take(SHARED_SESSIONS) {
                eventually(async || self.turn(caller, id).await.ok()).await;
            }
        }
        for caller in &mut callers {
            let change = self.change(caller, None).await;
            assert_eq!((change.returned.is_some(), change.named), (true, Vec::new()));
        }
        for (n, id) in sessions.iter().enumerate() {
            assert_eq!(self.turn(&mut callers[n % NODES], id).await, Ok(()));
            let other = &mut callers[(n + 1) % NODES];
            let read = self.call(other, "_onbook/session/transcript", about(id)).await.unwrap();
            let texts = read["messages"].as_array().unwrap().iter();
            let texts = texts.map(|message| message["text"].as_str().unwrap().to_owned());
            self.history.lock().logs.insert(id.clone(), texts.collect());
        }
        self.history.lock().clone()
    }

    async fn turn(&self, caller: &mut Caller, session: &str) -> Result<(), String> {
        let n = self.history.lock().turns.len();
        self.history.lock().turns.push(Turn::new(session));
        let hear = |frame: &Value| {
            let turns = &mut self.history.lock().turns;
            let params = &frame["params"];
            // It answers for any turn, since that one's client may be gone.
            if let Some(path) = params["toolCall"]["rawInput"]["path"].as_str() {
                turns[number(path, "f").unwrap()].allowed.get_or_insert_with(Instant::now);
            }
            let code = params["code"].as_str().filter(|_| params["sessionId"] == session);
            turns[n].has_warned |=
                code.is_some_and(|it| it == "convergence-timeout" || it.contains("refresh"));
        };
        let params = said(session, &format!("turn {n}"));
        let result = in_time(caller.call(self.fleet, "session/prompt", params, hear)).await;
        let outcome =
            result.map_or_else(|code| code, |it| it["stopReason"].as_str().unwrap().into());
        self.history.lock().turns[n].outcome.clone_from(&outcome);
        if outcome == "end_turn" { Ok(()) } else { Err(outcome) }
    }

    /// Removes `old`, or else installs a new plugin.
    async fn change(&self, caller: &mut Caller, old: Option<String>) -> Change {
        let adds = old.is_none();
        let sent = Instant::now();
        let plugin = old.unwrap_or_else(|| format!("p{}", self.history.lock().changes.len()));
        let report = if adds {
            let source = self.fleet.files.plugin(&plugin, &format!("@{plugin}"));
            self.call(caller, "_onbook/plugin/install", json!({"source": source})).await
        } else {
            self.call(caller, "_onbook/plugin/remove", json!({"id": plugin})).await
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
        caller: &mut Caller,
        method: &str,
        params: Value,
    ) -> Result<Value, String> {
        in_time(caller.call(self.fleet, method, params, |_| {})).await
    }
}

impl Caller {
    fn at(node: usize) -> Self {
        Self { node, socket: None }
    }

    /// The result, or the code of the error. Every call that the model makes is allowed.
    async fn call(
        &mut self,
        fleet: &Fleet,
        method: &str,
        params: Value,
        hear: impl Fn(&Value),
    ) -> Result<Value, String> {
        let exchange = async {
            let mut socket = match self.socket.take() {
                Some(socket) => socket,
                None => {
                    let url = format!("ws://{}/acp", fleet.nodes[self.node].address()?);
                    let mut request = url.into_client_request().unwrap();
                    let bearer = format!("Bearer {}", fleet.token).parse().unwrap();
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
                hear(&frame);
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
