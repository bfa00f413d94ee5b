//! `/inputs`.

use std::sync::Arc;

use onbook_protocol::Input;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    access::{AnswerFields, Page, PageRequest, parse_answer},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        input::{Body, Query},
        output::Json,
        types::EmptyResponse,
    },
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InputsQuery {
    /// Lists only this session's.
    session_id: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// By default 100, and at most 1,000.
    limit: Option<usize>,
}

pub async fn list(
    call: Arc<ApiRequest>,
    Query(query): Query<InputsQuery>,
) -> ApiResult<Json<Page<Input>>> {
    let InputsQuery { session_id, cursor, limit } = query;
    let access = call.access()?;
    let session = match session_id {
        Some(id) => Some(access.session_named(&id).await?.id().clone()),
        None => None,
    };
    Ok(Json(access.list_inputs(session, PageRequest { cursor, limit }).await?))
}

pub async fn answer(
    call: Arc<ApiRequest>,
    Body(fields): Body<AnswerFields>,
) -> ApiResult<Json<EmptyResponse>> {
    let answer = parse_answer(fields)?;
    call.access()?.answer_input(&call.path("id").parse()?, answer).await?;
    Ok(Json(EmptyResponse {}))
}
