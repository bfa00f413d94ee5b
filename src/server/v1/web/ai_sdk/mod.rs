//! The AI SDK's chat, versions 6 and 7. An assistant's message is one turn, and has that turn's id.

mod messages;
mod request;
mod stream;

use std::sync::Arc;

use axum::{http::HeaderValue, response::Response};
use onbook_protocol::Error;
use serde_json::Value;

use self::{
    messages::ui_messages,
    request::{ChatRequest, ChatTrigger, OwnCalls},
    stream::MessageStream,
};
use super::{
    answer::{AnswerReader, PageState},
    chat::{PageMessage, WebChatSession},
    content::PageTools,
    history::{is_unfinished, read_items, read_turns},
};
use crate::{
    access::{AliasTarget, Page},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        input::{IgnoredInput, WebBody},
        openapi::Operation,
        output::{Json, RouteOutput},
    },
};

/// The SDK's major version. The stock client does not send it, and only version 7 can take text back.
const VERSION_HEADER: &str = "Onbook-AI-SDK";

pub struct UiMessageStream(Response);

impl UiMessageStream {
    fn new(answer: AnswerReader, own_calls: OwnCalls) -> ApiResult<Self> {
        let version = answer.turn.call.header(VERSION_HEADER)?;
        let resets_steps =
            version.is_some_and(|version| version.parse().is_ok_and(|it: u32| it >= 7));
        Ok(Self(MessageStream::respond(answer, own_calls, resets_steps)))
    }
}

impl RouteOutput for UiMessageStream {
    fn into_response(mut self) -> Response {
        self.0
            .headers_mut()
            .insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
        self.0
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.header(
            VERSION_HEADER,
            "With 7, the text of a failed attempt is taken back, and not marked.",
        );
        operation.events::<Value>();
    }
}

pub async fn post(
    call: Arc<ApiRequest>,
    WebBody(request): WebBody<ChatRequest>,
) -> ApiResult<UiMessageStream> {
    let ChatRequest { id, mut messages, trigger, message_id, tools } = request;
    let last = messages.pop().ok_or_else(|| Error::invalid("`messages` is empty"))?;
    if last.role != "user" {
        let nothing_waits =
            || Error::invalid("the last message is neither a user's nor an answer of this chat");
        let chat = WebChatSession::open(&call, &id).await?.ok_or_else(nothing_waits)?;
        let turn = chat
            .turns
            .iter()
            .find(|turn| turn.id.to_string() == last.id)
            .ok_or_else(nothing_waits)?;
        let joined = chat.follow(turn.id, last.answers()).await?;
        return UiMessageStream::new(AnswerReader::of(joined, last.page_state()), last.own_calls());
    }

    let message = PageMessage {
        prompt: last.prompt()?,
        id: last.id,
        tools: tools.map(PageTools::into_tools),
    };
    let chat = WebChatSession::open_or_create(&call, &id).await?;
    // An edited message keeps its id, and the request names it.
    let is_replaced =
        trigger == ChatTrigger::RegenerateMessage || message_id.as_ref() == Some(&message.id);
    let attempts = chat.attempts(&message.id).count();
    let attempt = if is_replaced { attempts } else { attempts.saturating_sub(1) };
    let joined = chat.send(message, &attempt.to_string()).await?;
    UiMessageStream::new(AnswerReader::of(joined, PageState::default()), OwnCalls::default())
}

pub async fn resume(
    call: Arc<ApiRequest>,
    IgnoredInput: IgnoredInput,
) -> ApiResult<Option<UiMessageStream>> {
    let Some(chat) = WebChatSession::open(&call, call.path("id")).await? else { return Ok(None) };
    let Some(turn) = chat.unfinished_turn() else { return Ok(None) };
    let joined = chat.follow(turn, Vec::new()).await?;
    UiMessageStream::new(AnswerReader::of(joined, PageState::default()), OwnCalls::default())
        .map(Some)
}

/// An unfinished answer is left out, since resuming the chat streams it from its start.
pub async fn messages(
    call: Arc<ApiRequest>,
    IgnoredInput: IgnoredInput,
) -> ApiResult<Json<Page<Value>>> {
    let access = call.access()?;
    let AliasTarget::Found(session) = access.look_up(call.path("id")).await? else {
        return Ok(Json(Page { items: Vec::new(), next: None }));
    };
    // The turns are read last, so that they have the key of every message. Those that were unfinished
    // before the items were read may be in them only in part.
    let unfinished = read_turns(&session).await?.into_iter().filter(is_unfinished);
    let mut left_out = Vec::from_iter(unfinished.map(|turn| turn.id));
    let items = read_items(access, &session).await?;
    let turns = read_turns(&session).await?;
    left_out.extend(turns.iter().filter(|turn| is_unfinished(turn)).map(|turn| turn.id));
    Ok(Json(Page { items: ui_messages(&items, &turns, &left_out), next: None }))
}
