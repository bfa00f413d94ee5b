//! What the mock answers to one request.

use std::{io, time::Duration};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Api, Gate,
    wire::{Answer, Block, data, event, usage_frame},
};

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    content: Content,
    is_cut: bool,
    repeated_chunk: Option<Bytes>,
}

#[derive(Clone)]
enum Content {
    /// Encoded for whichever API the request used.
    Answer(Answer),
    Chunks(Vec<Bytes>),
}

impl Reply {
    /// A complete answer, with one word per frame. It has no usage unless one is added.
    pub fn say(text: &str) -> Self {
        Self::blocks(vec![Block::Text(text.into())])
    }

    /// An answer that calls one tool. The arguments need not be JSON.
    pub fn call(name: &str, arguments: impl ToString) -> Self {
        Self::calls([(name, arguments)])
    }

    pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, impl ToString)>) -> Self {
        let calls = calls.into_iter().map(|(name, arguments)| Block::Call {
            id: None,
            name: name.into(),
            arguments: arguments.to_string(),
        });
        Self::blocks(calls.collect())
    }

    pub fn blocks(blocks: Vec<Block>) -> Self {
        let content = Content::Answer(Answer { blocks, usage: None });
        Self { content, ..Self::raw([""]) }
    }

    /// One `data:` event for each of `frames`, and nothing else.
    pub fn frames(frames: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::raw(frames.into_iter().map(|frame| data(&frame.to_string())))
    }

    /// These events of the Messages or Responses API, and nothing else.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(events.into_iter().map(|one| event(&one)))
    }

    /// An event stream of exactly these bytes, in these chunks.
    pub fn raw(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        let content =
            Content::Chunks(chunks.into_iter().map(|chunk| chunk.into().into()).collect());
        let headers = vec![("content-type", "text/event-stream".into())];
        Self { status: 200, headers, content, is_cut: false, repeated_chunk: None }
    }

    pub fn status(status: u16, body: impl ToString) -> Self {
        let headers = vec![("content-type", "application/json".into())];
        Self { status, headers, ..Self::raw([body.to_string()]) }
    }

    /// An error in the shape that all the APIs share.
    pub fn error(status: u16, message: &str) -> Self {
        Self::status(status, json!({"error": {"message": message}}))
    }

    /// Puts reasoning before the rest of the answer. Chat Completions has no signature.
    pub fn thinking(mut self, text: &str, signature: &str) -> Self {
        let Content::Answer(answer) = &mut self.content else { panic!("not an answer") };
        answer.blocks.insert(0, Block::Thinking { text: text.into(), signature: signature.into() });
        self
    }

    /// Adds token usage. For raw frames, inserts an OpenAI usage frame before the last frame.
    pub fn usage(mut self, input: u64, cached: u64, output: u64) -> Self {
        let usage = [input, cached, output];
        match &mut self.content {
            Content::Answer(answer) => answer.usage = Some(usage),
            Content::Chunks(all) => all.insert(all.len() - 1, data(&usage_frame(usage)).into()),
        }
        self
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Drops the connection where the body should end.
    pub fn cut(self) -> Self {
        Self { is_cut: true, ..self }
    }

    /// Repeats `chunk` every few milliseconds, and never ends.
    pub fn then_forever(self, chunk: String) -> Self {
        Self { repeated_chunk: Some(chunk.into()), ..self }
    }

    /// Truncates the answer to its first chunk in `api`.
    pub fn start_only(self, api: Api) -> Self {
        Self::raw([self.content.chunks(api).remove(0)])
    }

    pub(super) fn send(self, api: Api, gate: Option<Gate>) -> Response {
        let mut chunks = self.content.chunks(api).into_iter().map(Ok);
        let first = stream::iter(chunks.next());
        let held = stream::iter(gate).then(Gate::wait).filter_map(|()| async { None });
        let cut = stream::iter(self.is_cut.then_some(())).then(|()| async {
            // Yield first, because earlier chunks are flushed only when the body is pending.
            tokio::task::yield_now().await;
            Err(io::Error::other("cut"))
        });
        let repeated_chunk =
            stream::iter(self.repeated_chunk.into_iter().cycle()).then(|chunk| async {
                tokio::time::sleep(Duration::from_millis(5)).await;
                Ok(chunk)
            });
        let rest = stream::iter(chunks).chain(repeated_chunk).chain(cut);
        let body = Body::from_stream(first.chain(held).chain(rest));
        let head = Response::builder().status(self.status);
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(*name, value));
        head.body(body).unwrap()
    }
}

impl Content {
    fn chunks(self, api: Api) -> Vec<Bytes> {
        match self {
            Self::Answer(answer) => answer.chunks(api).into_iter().map(Bytes::from).collect(),
            Self::Chunks(chunks) => chunks,
        }
    }
}
