//! `/sessions/{id}/turns`.

use std::sync::Arc;

use axum::{http::StatusCode, response::Response};
use onbook_protocol::{Error, ErrorCode, ModelSettings, Outcome, Result, TurnStatus};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    access::{Page, PageRequest, TurnChoices},
    acp::to_prompt,
    api::Prompt,
    server::{
        http::EVENT_STREAM,
        v1::{
            call::ApiRequest,
            error::ApiResult,
            events::StreamEvent,
            followed_turn::{FollowedTurn, TurnStep, cancel_and_wait},
            input::{Body, Query, RouteInput},
            openapi::Operation,
            output::{Json, RouteOutput, json_response},
            sse::{self, EncodedEvents, EventSource, StreamStatus},
            types::TurnView,
        },
    },
};

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const PREFER: &str = "Prefer";
const RESPOND_ASYNC: &str = "respond-async";

/// A prompt, and what applies to its turn alone.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTurn {
    prompt: PromptField,
    /// A JSON Schema that the answer must fit.
    output: Option<Map<String, Value>>,
    settings: Option<ModelSettings>,
}

/// Text, or a list of the Agent Client Protocol's content blocks.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "give text, or a list of content blocks")]
#[schemars(inline)]
enum PromptField {
    Text(String),
    Blocks(Vec<Map<String, Value>>),
}

/// A new turn, with its idempotency key.
pub struct KeyedTurn(NewTurn, Option<String>);

/// A turn, in the way that the request's headers ask for.
pub enum TurnResponse {
    Settled(TurnView),
    Accepted(TurnView),
    Stream(Response),
}

/// A turn's events, and then the turn.
struct TurnEvents(FollowedTurn);

impl PromptField {
    fn into_prompt(self) -> Result<Prompt> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Blocks(blocks) => to_prompt(
                serde_json::from_value(blocks.into())
                    .map_err(|error| Error::invalid(format!("invalid body: prompt: {error}")))?,
            ),
        }
    }
}

impl RouteInput for KeyedTurn {
    fn parse(call: &ApiRequest) -> Result<Self> {
        Ok(Self(Body::parse(call)?.0, call.header(IDEMPOTENCY_KEY)?.map(str::to_owned)))
    }

    fn describe(operation: &mut Operation<'_>) {
        Body::<NewTurn>::describe(operation);
        operation
            .header(IDEMPOTENCY_KEY, "With the same key, a repeated prompt gives the same turn.");
    }
}

impl RouteOutput for TurnResponse {
    fn into_response(self) -> Response {
        match self {
            Self::Settled(turn) => json_response(StatusCode::OK, &turn),
            Self::Accepted(turn) => json_response(StatusCode::ACCEPTED, &turn),
            Self::Stream(response) => response,
        }
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.header(
            PREFER,
            "With `respond-async`, the answer is a 202 as soon as the turn is stored.",
        );
        operation.json::<TurnView>(StatusCode::OK);
        operation.events::<StreamEvent>();
        operation.json::<TurnView>(StatusCode::ACCEPTED);
    }
}

impl EventSource for TurnEvents {
    async fn next(&mut self, frames: &mut EncodedEvents) -> StreamStatus {
        let settled = match self.0.next().await {
            TurnStep::Update(update) => {
                match StreamEvent::of(update.event) {
                    // The repeated text of a turn that is over has no place in the log to resume from.
                    Some(event) if update.cursor == 0 => frames.push(&event),
                    Some(event) => frames.push_with_id(update.cursor, &event),
                    None => {}
                }
                return StreamStatus::Continue;
            }
            TurnStep::Waiting(turn) => Ok((*turn).into()),
            TurnStep::Ended(outcome) => ended(&self.0, outcome).await,
        };
        frames.push(&match settled {
            Ok(turn) => StreamEvent::Turn { turn: turn.into() },
            Err(error) => StreamEvent::Failed { error: (&error).into() },
        });
        StreamStatus::End
    }
}

pub async fn create(
    call: Arc<ApiRequest>,
    KeyedTurn(new, key): KeyedTurn,
) -> ApiResult<TurnResponse> {
    let choices =
        TurnChoices { key, output: new.output.map(Value::Object), settings: new.settings };
    let prompt = call.access()?.with_choices(new.prompt.into_prompt()?, choices);
    let session = call.owned_session().await?;
    // An id that the client has must be found in the store.
    let gets_id_early =
        call.header_has(PREFER, RESPOND_ASYNC) || call.header_has("accept", EVENT_STREAM);
    let started = session.start_followed(prompt, gets_id_early).await?;
    Ok(respond(FollowedTurn::new(call, session, started)).await?)
}

pub async fn resume(call: Arc<ApiRequest>, (): ()) -> ApiResult<TurnResponse> {
    let session = call.owned_session().await?;
    let id = call.path("turn").parse()?;
    // The turn may end at any moment, so one that has just ended is no error.
    let resumed = match session.resume_followed(id).await {
        Err(error) if error.code() == ErrorCode::InvalidInput => session.follow_turn(id).await?,
        resumed => resumed?,
    };
    Ok(respond(FollowedTurn::new(call, session, resumed)).await?)
}

pub async fn list(
    call: Arc<ApiRequest>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<TurnView>>> {
    let turns = call.access()?.list_turns(&call.session().await?, page).await?;
    Ok(Json(turns.map(TurnView::from)))
}

pub async fn get(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<TurnView>> {
    let turn = call.session().await?.turn(call.path("turn").parse()?).await?;
    Ok(Json(call.access()?.shown_turn(turn).into()))
}

pub async fn cancel(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<TurnView>> {
    cancel_and_wait(&call.owned_session().await?, call.path("turn").parse()?).await?;
    get(call, ()).await
}

async fn respond(mut turn: FollowedTurn) -> Result<TurnResponse> {
    if turn.call.header_has(PREFER, RESPOND_ASYNC) {
        return Ok(TurnResponse::Accepted(match turn.stored().await {
            // An earlier request with the same key has started it, and that one stores it with its first step.
            Err(error) if error.code() == ErrorCode::TurnNotFound => {
                TurnView::queued(turn.id, turn.session.id().clone())
            }
            stored => stored?.into(),
        }));
    }
    if turn.call.header_has("accept", EVENT_STREAM) {
        let mut first = EncodedEvents::default();
        first.push(&StreamEvent::Accepted { turn_id: turn.id });
        let keep_alive = turn.call.state.heartbeat_interval();
        return Ok(TurnResponse::Stream(sse::respond(first, TurnEvents(turn), keep_alive)));
    }
    loop {
        match turn.next().await {
            TurnStep::Update(_) => {}
            TurnStep::Waiting(turn) => return Ok(TurnResponse::Settled((*turn).into())),
            TurnStep::Ended(outcome) => {
                return ended(&turn, outcome).await.map(TurnResponse::Settled);
            }
        }
    }
}

/// A failure that is stored is part of its turn. Any other, such as a refusal to start, is the request's.
async fn ended(turn: &FollowedTurn, outcome: Result<Outcome>) -> Result<TurnView> {
    let error = match outcome {
        Ok(outcome) => return Ok(TurnView::ended(turn.id, turn.session.id().clone(), outcome)),
        Err(error) => error,
    };
    match Box::pin(turn.stored()).await {
        Ok(stored) if !matches!(stored.state, TurnStatus::Queued | TurnStatus::Running) => {
            Ok(stored.into())
        }
        _ => Err(error),
    }
}
