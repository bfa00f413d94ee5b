//! An ACP client on the program's standard input and output, or on a WebSocket.

use std::{
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Stdio,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{
    mock::{Mock, Reply},
    program::{Invocation, with_timeout},
    socket::Socket,
};

pub struct AcpClient {
    pub child: Process,
    /// The frames that have been read and not yet taken, in order.
    pub inbox: Vec<Value>,
    /// The working directory of new sessions. For a user, it is at first the one that the server suggests.
    pub cwd: PathBuf,
    transport: Transport,
    last_id: u64,
}

enum Transport {
    Pipes(Lines<BufReader<ChildStdout>>),
    Socket(Box<Socket>),
}

/// The agent's process, for a client on stdio.
pub struct Process(Option<Child>);

/// Sending and receiving frames.
impl AcpClient {
    pub async fn connect(mut call: Invocation, cwd: PathBuf) -> Self {
        call.command.stderr(Stdio::null());
        let mut child = call.spawn();
        let frames = BufReader::new(child.stdout.take().unwrap()).lines();
        Self::initialize(Some(child), Transport::Pipes(frames), cwd).await
    }

    pub async fn over(socket: Socket, cwd: PathBuf) -> Self {
        Self::initialize(None, Transport::Socket(socket.into()), cwd).await
    }

    async fn initialize(child: Option<Child>, transport: Transport, cwd: PathBuf) -> Self {
        let mut client =
            Self { child: Process(child), inbox: Vec::new(), cwd, transport, last_id: 0 };
        let initialized = client.ok("initialize", json!({"protocolVersion": 1})).await;
        let identity = &initialized["_meta"]["onbook"];
        if let Some(own_folder) = identity["cwd"].as_str().filter(|_| identity["role"] == "user") {
            client.cwd = own_folder.into();
        }
        client
    }

    pub async fn write(&mut self, line: impl AsRef<[u8]>) {
        if let Transport::Socket(socket) = &mut self.transport {
            return with_timeout(socket.send(line.as_ref())).await;
        }
        let stdin = self.child.stdin.as_mut().unwrap();
        with_timeout(stdin.write_all(&[line.as_ref(), b"\n"].concat())).await.unwrap();
    }

    async fn read(&mut self) -> Option<String> {
        match &mut self.transport {
            Transport::Pipes(frames) => with_timeout(frames.next_line()).await.unwrap(),
            Transport::Socket(socket) => with_timeout(socket.next()).await,
        }
    }

    /// Reads into the inbox until the connection ends, and returns a WebSocket's close code.
    pub async fn closed(&mut self) -> Option<u16> {
        while let Some(line) = self.read().await {
            self.inbox.push(serde_json::from_str(&line).unwrap());
        }
        match &self.transport {
            Transport::Pipes(_) => None,
            Transport::Socket(socket) => socket.close_code,
        }
    }

    /// Removes and returns the first frame that matches `wanted`, waiting for one if necessary.
    pub async fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.inbox.iter().position(&wanted) {
            return self.inbox.remove(at);
        }
        loop {
            let line = self.read().await.expect("the connection ended");
            match serde_json::from_str(&line).unwrap() {
                frame if wanted(&frame) => return frame,
                frame => self.inbox.push(frame),
            }
        }
    }

    /// Sends requests in one write, and returns their ids.
    pub async fn pipeline<const N: usize>(&mut self, calls: [(&str, Value); N]) -> [u64; N] {
        let ids = calls.each_ref().map(|_| {
            self.last_id += 1;
            self.last_id
        });
        let frames = calls.iter().zip(ids).map(|((method, params), id)| {
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string()
        });
        self.write(frames.collect::<Vec<_>>().join("\n")).await;
        ids
    }

    pub async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.pipeline([(method, params)]).await[0]
    }

    pub async fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()).await;
    }

    /// The result of a request, or its error.
    pub async fn response(&mut self, id: u64) -> Result<Value, Value> {
        let mut frame = self.take(|frame| frame["id"] == id && frame["method"].is_null()).await;
        if frame["error"].is_null() {
            Ok(frame["result"].take())
        } else {
            Err(frame["error"].take())
        }
    }

    pub async fn ok(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.response(id).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// Sends a request that must fail. Returns the JSON-RPC and Onbook codes, as in `-32002
    /// session-not-found`.
    pub async fn expect_error(&mut self, method: &str, params: Value) -> String {
        let id = self.send(method, params).await;
        error_codes(&self.response(id).await.expect_err(method))
    }

    /// Waits for a request from the agent.
    pub async fn wait_for_request(&mut self, method: &str) -> Value {
        self.take(|frame| frame["method"] == method && !frame["id"].is_null()).await
    }

    pub async fn answer(&mut self, request: &Value, result: Value) {
        let frame = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        self.write(frame.to_string()).await;
    }
}

/// Session methods.
impl AcpClient {
    pub async fn session(&mut self) -> String {
        self.session_with(json!({})).await
    }

    /// Creates a session, with `choices` in `_meta.onbook`.
    pub async fn session_with(&mut self, choices: Value) -> String {
        let params = json!({"cwd": self.cwd, "mcpServers": [], "_meta": {"onbook": choices}});
        self.ok("session/new", params).await["sessionId"].as_str().unwrap().to_owned()
    }

    pub async fn load(&mut self, session: &str) -> Value {
        let params = json!({"sessionId": session, "cwd": self.cwd, "mcpServers": []});
        self.ok("session/load", params).await
    }

    /// Runs a turn that must end with `end_turn`.
    pub async fn prompt(&mut self, session: &str, text: &str) {
        let result = self.ok("session/prompt", prompt_params(session, text)).await;
        assert_eq!(result["stopReason"], "end_turn", "{result}");
    }

    /// Waits for the response to a prompt, which must not be an error, and returns its stop reason.
    pub async fn stop_reason(&mut self, prompt: u64) -> String {
        self.response(prompt).await.unwrap()["stopReason"].as_str().unwrap().to_owned()
    }

    /// Makes the model call one tool, allows the call, and returns the result sent to the model.
    pub async fn run_tool(
        &mut self,
        mock: &Mock,
        session: &str,
        name: &str,
        arguments: Value,
    ) -> String {
        mock.script([Reply::call(name, arguments)]);
        let id = self.send("session/prompt", prompt_params(session, "Use a tool")).await;
        let is_permission_request = |frame: &Value| frame["method"] == "session/request_permission";
        let is_end = |frame: &Value| frame["id"] == id && frame["method"].is_null();
        let mut frame = self.take(|frame| is_permission_request(frame) || is_end(frame)).await;
        if is_permission_request(&frame) {
            let options = frame["params"]["options"].as_array().unwrap();
            let once = &options.iter().find(|it| it["kind"] == "allow_once").unwrap()["optionId"];
            self.answer(&frame, json!({"outcome": {"outcome": "selected", "optionId": once}}))
                .await;
            frame = self.take(is_end).await;
        }
        assert_eq!(frame["result"]["stopReason"], "end_turn", "{frame}");
        mock.last().results().pop().unwrap()
    }

    /// Waits for the next update of one kind.
    pub async fn update(&mut self, kind: &str) -> Value {
        let mut frame = self.take(|frame| frame["params"]["update"]["sessionUpdate"] == kind).await;
        frame["params"]["update"].take()
    }

    /// Takes the updates received so far, as `kind: text`. Consecutive chunks are joined.
    pub fn updates(&mut self) -> Vec<String> {
        let mut updates: Vec<String> = Vec::new();
        for frame in self.inbox.extract_if(.., |frame| frame["method"] == "session/update") {
            let update = &frame["params"]["update"];
            let kind = update["sessionUpdate"].as_str().unwrap();
            match (update["content"]["text"].as_str(), updates.last_mut()) {
                (Some(text), Some(last)) if last.starts_with(kind) => last.push_str(text),
                (Some(text), _) => updates.push(format!("{kind}: {text}")),
                (None, _) => updates.push(kind.to_owned()),
            }
        }
        updates
    }

    /// The visible history, as `origin: text`. A reminder shows only its origin.
    pub async fn transcript(&mut self, session: &str) -> Vec<String> {
        let transcript = self.ok("_onbook/session/transcript", session_params(session)).await;
        let line = |message: &Value| match message["origin"].as_str().unwrap() {
            origin @ ("reminder" | "checkpoint") => origin.to_owned(),
            origin => format!("{origin}: {}", message["text"].as_str().unwrap()),
        };
        transcript["messages"].as_array().unwrap().iter().map(line).collect()
    }
}

impl Process {
    pub fn into_inner(self) -> Child {
        self.0.unwrap()
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        self.0.as_ref().unwrap()
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }
}

pub fn session_params(session: &str) -> Value {
    json!({"sessionId": session})
}

pub fn prompt_params(session: &str, text: &str) -> Value {
    json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]})
}

pub fn error_codes(error: &Value) -> String {
    format!("{} {}", error["code"], error["data"]["code"].as_str().unwrap())
}
