//! AG-UI 1.0. A run lasts until its turn has ended or needs something from the page.

mod request;
mod snapshot;
mod stream;

use std::sync::Arc;

use axum::response::Response;
use onbook_protocol::AnswerValue;
use serde_json::{Value, json};

use self::{
    request::RunRequest,
    snapshot::SnapshotWriter,
    stream::{RunIds, RunStream},
};
use super::{
    answer::{AnswerReader, PageState},
    chat::{JoinedTurn, WebChatSession},
    history::{is_unfinished, read_items},
};
use crate::server::v1::{
    call::ApiRequest,
    error::ApiResult,
    input::WebBody,
    openapi::Operation,
    output::RouteOutput,
    sse::{self, EncodedEvents, NoEvents},
};

/// How many digits of a hash of the run's id tell the attempts for one message apart.
const ATTEMPT_DIGITS: usize = 16;

pub struct RunEvents(Response);

impl RouteOutput for RunEvents {
    fn into_response(self) -> Response {
        self.0
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.events::<Value>();
    }
}

pub async fn post(
    call: Arc<ApiRequest>,
    WebBody(mut request): WebBody<RunRequest>,
) -> ApiResult<RunEvents> {
    let mut message = request.take_new_message()?;
    let answers = request.answers()?;
    let chat = WebChatSession::open_or_create(&call, &request.thread_id).await?;
    let ids = RunIds { thread: request.thread_id.clone(), run: request.run_id.clone() };
    let snapshots = SnapshotWriter::new(request.result_message_ids());
    let mut first = EncodedEvents::default();
    first.push(&ids.event("RUN_STARTED"));

    let new_answers = Vec::from_iter(answers.iter().filter(|it| chat.input_for(&it.to).is_some()));
    let has_new_answer = !new_answers.is_empty();
    // A message that comes with an approval or a result must not cancel the call, so it joins that turn.
    let goes_on =
        new_answers.iter().any(|it| !matches!(it.answer.0.value, AnswerValue::Reject { .. }));
    if let Some(message) = message.take_if(|_| goes_on) {
        chat.session.steer(message.prompt).await?;
    }

    let answer = if let Some(message) = message {
        // The client cannot reconnect. A run for a message that is still being answered stands for that.
        let unfinished = chat.attempts(&message.id).find(|it| is_unfinished(it)).map(|it| it.id);
        let joined = match unfinished {
            Some(turn) => chat.follow(turn, Vec::new()).await?,
            None => {
                let attempt = blake3::hash(ids.run.as_bytes()).to_hex();
                chat.send(message, &attempt[..ATTEMPT_DIGITS]).await?
            }
        };
        AnswerReader::of(joined, PageState::default())
    } else if let Some(turn) = chat.unfinished_turn() {
        let JoinedTurn { turn, items } = chat.follow(turn, answers).await?;
        let page = if has_new_answer {
            request.page_state(&items, turn.id)
        } else {
            first.push(&snapshots.event(&items, &chat.turns));
            PageState { has_history: true, ..PageState::default() }
        };
        AnswerReader::new(turn, &items, page)
    } else {
        first
            .push(&snapshots.event(&read_items(call.access()?, &chat.session).await?, &chat.turns));
        first.push(&ids.finished(json!({ "type": "success" })));
        return Ok(RunEvents(sse::respond(first, NoEvents, call.state.heartbeat_interval())));
    };
    Ok(RunEvents(sse::respond(
        first,
        RunStream::new(answer, ids, snapshots),
        call.state.heartbeat_interval(),
    )))
}
