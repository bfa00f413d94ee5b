//! The methods that start a turn or add a message to one.

use std::future::pending;

use agent_client_protocol_schema::v1::ContentBlock;
use futures_util::FutureExt;
use onbook_protocol::{ModelSettings, Result, StopReason};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    acp::{
        client::Client,
        convert::content,
        request::AcpRequest,
        rpc::{Reply, RpcError, RpcResult},
        wire::{RequestMeta, SyntheticParams, SyntheticResult, response_meta},
    },
    api::{Prompt, Session, Steered, escape_reminder_tags},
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
    /// A JSON Schema for the answer.
    output: Option<Value>,
    settings: Option<ModelSettings>,
}

impl PromptParams {
    fn into_prompt(self, client: &Client) -> Result<Prompt> {
        let meta = self.meta.and_then(|meta| meta.onbook).unwrap_or_default();
        let mut prompt = content::to_prompt(self.prompt)?;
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
    let outcome = turn.finish_or_cancel(cancelled(request)).await?;
    let mut response = json!({ "stopReason": outcome.stop });
    if let Some(output) = outcome.output {
        response["_meta"] = json!(response_meta(json!({ "output": output })));
    }
    Reply::json(response)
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
    // Only an admin speaks for the host.
    let text = match client.identity.confined_to() {
        Some(_) => escape_reminder_tags(&params.text),
        None => params.text.clone(),
    };
    let wake = params.wake.unwrap_or(false);
    let store_message = async {
        match &params.id {
            Some(key) => session.synthetic_once(key, &text, wake).await,
            None => session.synthetic(&text, wake).await,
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
