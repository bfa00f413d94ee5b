//! The routes under `/plugins`.

use std::sync::Arc;

use onbook_protocol::{
    ChangePreview, Comparison, ExposedSession, Marketplace, PastChange, PluginList, Report,
};

use crate::{
    access::{
        ChangesRequest, CompareRequest, ExposureRequest, MarketplaceRequest, Page, PageRequest,
        RollbackRequest,
    },
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        input::{Body, Query},
        output::Json,
    },
};

pub async fn list(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<PluginList>> {
    Ok(Json(call.access()?.list_plugins().await?))
}

pub async fn history(
    call: Arc<ApiRequest>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<PastChange>>> {
    let size = page.size()?;
    let changes = call.access()?.plugins().history(page.cursor()?, size + 1).await?;
    Ok(Json(Page::cut(changes, size, |last| last.key.to_string())))
}

pub async fn plan(
    call: Arc<ApiRequest>,
    Body(changes): Body<ChangesRequest>,
) -> ApiResult<Json<ChangePreview>> {
    Ok(Json(call.access()?.plan(changes).await?))
}

pub async fn apply(
    call: Arc<ApiRequest>,
    Body(changes): Body<ChangesRequest>,
) -> ApiResult<Json<Report>> {
    Ok(Json(call.access()?.apply(changes).await?))
}

pub async fn roll_back(
    call: Arc<ApiRequest>,
    Body(request): Body<RollbackRequest>,
) -> ApiResult<Json<Report>> {
    Ok(Json(call.access()?.roll_back(request).await?))
}

pub async fn exposure(
    call: Arc<ApiRequest>,
    Query(request): Query<ExposureRequest>,
) -> ApiResult<Json<Page<ExposedSession>>> {
    Ok(Json(call.access()?.exposure(request).await?))
}

pub async fn compare(
    call: Arc<ApiRequest>,
    Query(request): Query<CompareRequest>,
) -> ApiResult<Json<Comparison>> {
    Ok(Json(call.access()?.compare(request).await?))
}

pub async fn marketplace(
    call: Arc<ApiRequest>,
    Body(request): Body<MarketplaceRequest>,
) -> ApiResult<Json<Marketplace>> {
    Ok(Json(call.access()?.marketplace(request).await?))
}
