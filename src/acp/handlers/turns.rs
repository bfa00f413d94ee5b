//! The methods that start, list or resume turns, or add a message to one.

use std::future::pending;

use agent_client_protocol_schema::v1::ContentBlock;
use futures_util::FutureExt;
use onbook_protocol::{ModelSettings, Result, StopReason};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    access::{Page, PageRequest, TurnChoices},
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
        let choices = TurnChoices { key: meta.key, output: meta.output, settings: meta.settings };
        Ok(client.access.with_choices(content::to_prompt(self.prompt)?, choices))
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
    let page = PageRequest { cursor: params.cursor, limit: params.limit };
    let Page { items, next } = client.access.list_turns(session, page).await?;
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
