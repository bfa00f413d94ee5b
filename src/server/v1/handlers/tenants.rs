//! `/tenants`. None of these opens the tenant, so one that fails to open can be fixed or deleted.

use std::sync::Arc;

use onbook_protocol::{Error, ErrorCode, Result, TenantId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    access::{Page, PageRequest},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        input::{Body, Query},
        output::Json,
        types::EmptyResponse,
    },
};

/// A tenant's id, beside the keys of its stored settings. A list has only the ids.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Tenant")]
pub struct TenantView {
    id: TenantId,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

/// The keys of a `[tenants.ID]` table in the configuration file.
#[derive(Deserialize, JsonSchema)]
pub struct TenantSettings {
    /// If it is given, it must be the one in the path.
    id: Option<TenantId>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

pub async fn list(
    call: Arc<ApiRequest>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<TenantView>>> {
    let size = page.size()?;
    let after = page.cursor::<TenantId>()?;
    let all = call.state.options.tenants.list().await?.into_iter();
    let ids = all.filter(|id| after.as_ref().is_none_or(|after| id > after)).take(size + 1);
    let page = Page::cut(ids.collect(), size, ToString::to_string);
    Ok(Json(page.map(|id| TenantView { id, settings: Map::new() })))
}

pub async fn get(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<TenantView>> {
    let id = existing_tenant(&call).await?;
    Ok(Json(TenantView { settings: call.state.options.tenants.settings(&id).await?, id }))
}

pub async fn put(
    call: Arc<ApiRequest>,
    Body(body): Body<TenantSettings>,
) -> ApiResult<Json<TenantView>> {
    let id: TenantId = call.path("id").parse()?;
    if body.id.is_some_and(|in_body| in_body != id) {
        return Err(Error::invalid("the id in the body is not the one in the path").into());
    }
    call.state.options.tenants.set_settings(&id, body.settings.clone()).await?;
    Ok(Json(TenantView { id, settings: body.settings }))
}

pub async fn delete(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<EmptyResponse>> {
    let id = existing_tenant(&call).await?;
    if id.is_default() {
        let message =
            "the default tenant has the operators' tokens, so it cannot be deleted over HTTP";
        return Err(Error::new(ErrorCode::Forbidden, message).into());
    }
    call.state.options.tenants.delete(&id).await?;
    Ok(Json(EmptyResponse {}))
}

async fn existing_tenant(call: &ApiRequest) -> Result<TenantId> {
    let name = call.path("id");
    let found = call.state.options.tenants.list().await?.into_iter().find(|id| *id == name);
    found.ok_or_else(|| {
        Error::new(ErrorCode::TenantNotFound, format!("there is no tenant {}", Error::quote(name)))
    })
}
