//! The mock models: a Chat Completions server, and those that need no network.

use std::{convert::Infallible, fmt::Write, io, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream};
use memchr::memmem;
use onbook::{
    Origin, StopReason,
    model::{Delta, DeltaStream, Model, Request},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::script::{FILE_NAME, MockPrompt, MockStep};

/// The model's name on a server that has been pointed at the mock.
pub const MODEL: &str = "openai/onbook-bench";
/// How a response's body ends.
pub const END: &str = "\r\n0\r\n\r\n";
/// The answer to a request that holds no benchmark prompt, such as one to summarise a summary.
const NO_PROMPT_ANSWER: &str = "Nothing was asked.";
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 64 << 20;

/// A Chat Completions server. It implements only as much HTTP/1.1 as Onbook's client needs, because
/// it shares the cores with Onbook.
pub struct MockServer(TcpListener);

impl MockServer {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        // Thousands of turns may start at once.
        socket.listen(u16::MAX.into()).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub async fn serve(self) -> io::Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.0.accept() => drop(connections.spawn(serve_connection(accepted?.0))),
                // A broken connection shows as a failed turn.
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

async fn serve_connection(mut socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut request = Vec::new();
    loop {
        let body = read_request(&mut socket, &mut request).await?;
        respond(&mut socket, body).await?;
    }
}

/// Reads one request into the buffer `request`, and returns its body.
async fn read_request<'a>(
    socket: &mut TcpStream,
    request: &'a mut Vec<u8>,
) -> io::Result<&'a [u8]> {
    let mut read_more = async |request: &mut Vec<u8>, room| {
        request.reserve(room);
        match socket.read_buf(request).await? {
            0 => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
            _ => Ok(()),
        }
    };
    request.clear();
    let head_len = loop {
        match memmem::find(request, b"\r\n\r\n") {
            Some(at) => break at + 4,
            None if request.len() > MAX_HEAD_BYTES => return Err(io::ErrorKind::InvalidData.into()),
            None => read_more(request, 8 << 10).await?,
        }
    };
    let length = String::from_utf8_lossy(&request[..head_len]).lines().find_map(|line| {
        let (name, value) = line.split_once(':')?;
        name.eq_ignore_ascii_case("content-length").then(|| value.trim().parse::<usize>().ok())?
    });
    let length = length.filter(|length| *length <= MAX_BODY_BYTES);
    let end = head_len + length.ok_or(io::ErrorKind::InvalidData)?;
    while let missing @ 1.. = end.saturating_sub(request.len()) {
        read_more(request, missing).await?;
    }
    Ok(&request[head_len..end])
}

async fn respond(socket: &mut TcpStream, body: &[u8]) -> io::Result<()> {
    let mut out = String::from(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
    );
    // The system prompt is the first message. This pattern cannot occur inside a string, where its
    // quotes would be escaped.
    let system = &body[..memmem::find(body, br#"},{"role":"#).unwrap_or(0)];
    let (prompt, since_prompt) = MockPrompt::last_in(body).unzip();
    let since_prompt = since_prompt.unwrap_or_default();
    let results = memmem::find_iter(since_prompt, br#""role":"tool""#).count();
    let mut finish_reason = "stop";
    match next_step(prompt, [system], results, since_prompt) {
        MockStep::Fail(problem) => push_text(&mut out, &problem),
        MockStep::ReadFile(prompt) => {
            if !prompt.pacing.latency.is_zero() {
                sleep(prompt.pacing.latency).await;
            }
            let call = json!({
                "index": 0,
                "id": format!("call_{:x}_{results}", prompt.nonce),
                "function": { "name": "read", "arguments": read_arguments() },
            });
            let event = json!({ "choices": [{ "index": 0, "delta": { "tool_calls": [call] } }] });
            push_event(&mut out, &[&event.to_string()]);
            finish_reason = "tool_calls";
        }
        MockStep::Answer(prompt) => {
            let mut due = Instant::now() + prompt.pacing.latency;
            for index in 0..prompt.pacing.chunks {
                // Chunks that are due go out together.
                if due > Instant::now() {
                    if index > 0 {
                        socket.write_all(out.as_bytes()).await?;
                        out.clear();
                    }
                    sleep_until(due).await;
                }
                push_text(&mut out, &prompt.chunk(index, due.elapsed(), body.len()));
                due += prompt.pacing.gap;
            }
        }
    }
    let usage = format!(r#""usage":{{"prompt_tokens":{},"completion_tokens":8}}"#, body.len() / 4);
    let start = r#"{"choices":[{"delta":{},"finish_reason":""#;
    push_event(&mut out, &[start, finish_reason, r#""}],"#, &usage, "}"]);
    push_event(&mut out, &["[DONE]"]);
    out.push_str(END.trim_start());
    socket.write_all(out.as_bytes()).await
}

fn push_text(out: &mut String, text: &str) {
    push_event(out, &[r#"{"choices":[{"index":0,"delta":{"content":""#, text, r#""}}]}"#]);
}

/// Appends a server-sent event, as one HTTP chunk.
fn push_event(out: &mut String, data: &[&str]) {
    let length = data.iter().map(|piece| piece.len()).sum::<usize>() + "data: \n\n".len();
    let _ = write!(out, "{length:x}\r\ndata: ");
    out.extend(data.iter().copied().chain(["\n\n\r\n"]));
}

/// Checks a request, and decides how to answer it.
fn next_step<'a>(
    prompt: Option<MockPrompt>,
    system: impl IntoIterator<Item = &'a [u8]>,
    results: usize,
    since_prompt: &[u8],
) -> MockStep {
    let Some(prompt) = prompt else { return MockStep::Fail(NO_PROMPT_ANSWER.into()) };
    match prompt.check_system_prompt(system) {
        Ok(()) => prompt.next_step(results, since_prompt),
        Err(problem) => MockStep::Fail(problem),
    }
}

fn read_arguments() -> String {
    json!({ "path": FILE_NAME }).to_string()
}

/// A model with the same checks and answers as [`MockServer`], but no network and no delay.
pub struct InProcessModel;

impl Model for InProcessModel {
    fn name(&self) -> &str {
        "immediate"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let mut results = Vec::new();
        let prompt = request.messages().rev().find_map(|message| {
            results.extend((message.origin() == Origin::Tool).then(|| message.text()));
            MockPrompt::last_in(message.text().as_bytes()).map(|(prompt, _)| prompt)
        });
        let system = request.system().map(str::as_bytes);
        let deltas = match next_step(prompt, system, results.len(), results.concat().as_bytes()) {
            MockStep::ReadFile(_) => {
                vec![Delta::Call { index: 0, name: "read".into(), arguments: read_arguments() }]
            }
            MockStep::Answer(prompt) => (0..prompt.pacing.chunks)
                .map(|index| Delta::Text(prompt.chunk(index, Duration::ZERO, 0)))
                .collect(),
            MockStep::Fail(problem) => vec![Delta::Text(problem)],
        };
        let deltas = deltas.into_iter().chain([Delta::Stop(StopReason::EndTurn)]);
        stream::iter(deltas.map(Ok)).boxed()
    }
}

/// Asks to write a file, which needs an approval, and then ends its turn.
pub struct WritingModel;

impl Model for WritingModel {
    fn name(&self) -> &str {
        "writing"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let answer = if request.messages().any(|message| message.origin() == Origin::Tool) {
            Delta::Text("Written.".into())
        } else {
            let arguments = json!({ "path": format!("note-{}", fastrand::u64(..)), "content": "" });
            Delta::Call { index: 0, name: "write".into(), arguments: arguments.to_string() }
        };
        stream::iter([Ok(answer), Ok(Delta::Stop(StopReason::EndTurn))]).boxed()
    }
}

/// Begins an answer, and never ends it.
pub struct StalledModel;

impl Model for StalledModel {
    fn name(&self) -> &str {
        "stalled"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        stream::iter([Ok(Delta::Text("Well".into()))]).chain(stream::pending()).boxed()
    }
}
