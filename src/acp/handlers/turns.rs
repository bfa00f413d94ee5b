//! The methods that start, list or resume turns, or add a message to one.

use std::future::pending;

use agent_client_protocol_schema::v1::ContentBlock;
use futures_util::FutureExt;
use onbook_protocol::{ErrorCode, ModelSettings, Result, StopReason, TurnSummary};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::{cut_page, invalid_cursor, page_size, parse_cursor};
use crate::{
    acp::{
        client::Client,
        convert::content,
        relay::AcceptedTurn,
        request::AcpRequest,
        rpc::{Reply, RpcError, RpcResult},
        wire::{
            ListTurnsResult, RequestMeta, SessionPageParams, SyntheticParams, SyntheticResult,
            TurnParams, response_meta,
        },
    },
    api::{Prompt, Session, Steered},
};

#[derive(Deserialize)]
pub struct PromptParams {
    prompt: Vec<ContentBlock>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMeta<PromptMeta>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PromptMeta {
    /// An idempotency key.
    key: Option<String>,
    /// A JSON Schema for the answer.
    output: Option<Value>,
    settings: Option<ModelSettings>,
}

impl PromptParams {
    fn into_prompt(self, client: &Client) -> Result<Prompt> {
        let meta = self.meta.and_then(|meta| meta.onbook).unwrap_or_default();
        let mut prompt = content::to_prompt(self.prompt)?;
        if let Some(key) = meta.key {
            prompt = prompt.key(key);
        }
        if let Some(schema) = meta.output {
            prompt = prompt.output_schema(schema);
        }
        Ok(match meta.settings {
            Some(settings) if client.is_user() => prompt.user_settings(settings),
            Some(settings) => prompt.settings(settings),
            None => prompt,
        })
    }
}

pub async fn prompt(client: &Client, session: &Session, request: &AcpRequest) -> RpcResult {
    let prompt = request.params.parse::<PromptParams>()?.into_prompt(client)?;
    let turn = client.subscribe_and(session, session.queue_command(prompt)).boxed().await?;
    let turn_id = turn.id();
    if let Some(request_id) = request.peer_call_id {
        let _ = client.accepted_turns.send(AcceptedTurn { request_id, turn_id });
    }
    let outcome = turn.finish_or_cancel(cancelled(request)).await?;
    let mut extensions = json!({ "turnId": turn_id });
    if let Some(output) = outcome.output {
        extensions["output"] = output;
    }
    Reply::json(json!({ "stopReason": outcome.stop, "_meta": response_meta(extensions) }))
}

pub async fn list(client: &Client, session: &Session, params: SessionPageParams) -> RpcResult {
    let size = page_size(params.limit)?;
    let before = parse_cursor(params.cursor.as_deref())?;
    let mut items = session.turns(before, size + 1).await.map_err(|error| match error.code() {
        ErrorCode::TurnNotFound => invalid_cursor(),
        _ => error,
    })?;
    let next = cut_page(&mut items, size).map(|last| last.id.to_string());
    if client.is_user() {
        items = items.into_iter().map(TurnSummary::for_user).collect();
    }
    Reply::json(ListTurnsResult { items, next })
}

/// Answers once the turn is accepted again. The client hears of its end as a subscriber.
pub async fn resume(client: &Client, session: &Session, params: TurnParams) -> RpcResult {
    let id = params.turn_id.parse()?;
    client.subscribe_and(session, session.queue_resumption(id)).await?;
    Reply::empty()
}

pub async fn compact(client: &Client, session: &Session, request: &AcpRequest) -> RpcResult {
    let compaction = client.subscribe_and(session, session.queue_compaction()).await?;
    match compaction.finish_or_cancel(cancelled(request)).await?.stop {
        StopReason::Cancelled => Err(RpcError::cancelled()),
        _ => Reply::empty(),
    }
}

pub async fn steer(client: &Client, session: &Session, params: PromptParams) -> RpcResult {
    let prompt = params.into_prompt(client)?;
    let outcome = match client.subscribe_and(session, session.steer(prompt)).await? {
        Steered::Joined => "injected",
        _ => "startedNewTurn",
    };
    Reply::json(json!({ "outcome": outcome }))
}

pub async fn synthetic(client: &Client, session: &Session, params: SyntheticParams) -> RpcResult {
    let wake = params.wake.unwrap_or(false);
    let store_message = async {
        match &params.id {
            Some(key) => session.synthetic_once(key, &params.text, wake).await,
            None => session.synthetic(&params.text, wake).await,
        }
    };
    Reply::json(SyntheticResult { message_id: client.subscribe_and(session, store_message).await? })
}

/// Completes when the client cancels the request.
async fn cancelled(request: &AcpRequest) {
    match &request.cancel {
        Some(token) => token.cancelled().await,
        None => pending().await,
    }
}
