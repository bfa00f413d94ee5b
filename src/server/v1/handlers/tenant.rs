//! The routes about the client's own tenant: `/usage` and `/users`.

use std::sync::Arc;

use onbook_protocol::{Day, ErasedUser, ErrorCode, UsageGroup, UsageQuery, UsageTotal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::server::v1::{call::ApiRequest, error::ApiResult, input::Query, output::Json};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageFilter {
    /// Only the sessions of this user.
    user: Option<String>,
    /// Only this session. One that has been deleted needs its unique id.
    session_id: Option<String>,
    /// Only the requests to this model.
    model: Option<String>,
    /// The first day to count, such as 2026-12-25.
    from: Option<Day>,
    /// The last day to count.
    to: Option<Day>,
    /// What the totals are kept apart by.
    #[serde(default)]
    group_by: Vec<UsageGroup>,
}

/// Totals of model requests. The `user` role gets only its own.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Totals")]
pub struct UsageTotalsView {
    totals: Vec<UsageTotal>,
}

pub async fn usage(
    call: Arc<ApiRequest>,
    Query(filter): Query<UsageFilter>,
) -> ApiResult<Json<UsageTotalsView>> {
    let access = call.access()?;
    let mut query = UsageQuery::by(filter.group_by);
    (query.user, query.model) = (filter.user, filter.model);
    (query.from, query.to) = (filter.from, filter.to);
    if let Some(name) = filter.session_id {
        query.session_id = Some(match access.session_named(&name).await {
            Err(error) if error.code() == ErrorCode::SessionNotFound => {
                name.parse().map_err(|_| error)?
            }
            found => found?.id().clone(),
        });
    }
    Ok(Json(UsageTotalsView { totals: access.usage(query).await? }))
}

pub async fn erase_user(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<ErasedUser>> {
    Ok(Json(call.access()?.tenant.erase_user(call.path("name")).await?))
}
