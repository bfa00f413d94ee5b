//! The methods that list and answer inputs.

use crate::{
    access::{AnswerFields, Page, PageRequest, parse_answer},
    acp::{
        client::Client,
        rpc::{Reply, RpcResult},
        wire::{AnswerInputParams, ListInputsParams, ListInputsResult},
    },
};

pub async fn list(client: &Client, params: ListInputsParams) -> RpcResult {
    let ListInputsParams { session_id, cursor, limit } = params;
    let session = match session_id {
        Some(id) => Some(client.access.find_session(&id).await?.id().clone()),
        None => None,
    };
    let Page { items, next } =
        client.access.list_inputs(session, PageRequest { cursor, limit }).await?;
    Reply::json(ListInputsResult { items, next })
}

pub async fn answer(client: &Client, params: AnswerInputParams) -> RpcResult {
    let AnswerInputParams { id, allow, always, reason, result, is_error } = params;
    let id = id.parse()?;
    let answer = parse_answer(AnswerFields { allow, always, reason, result, is_error })?;
    client.access.answer_input(&id, answer).await?;
    Reply::empty()
}
