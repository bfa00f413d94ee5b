//! `/tokens`.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{Token, UserRole};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    access::{Page, PageRequest, invalid_cursor},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        input::{Body, Query},
        output::Json,
        types::EmptyResponse,
    },
};

/// The choices for a new token.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewToken {
    role: UserRole,
    /// Who owns the sessions that are made with it. For the `user` role, by default the token's id.
    user: Option<String>,
    /// For how many seconds it works. By default, until it is revoked.
    expires_in_s: Option<u64>,
}

/// An access token.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Token")]
pub struct TokenView {
    /// The name by which it is revoked.
    id: String,
    /// Its secret, only when it is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    role: UserRole,
    user: Option<String>,
    created: String,
    expires: Option<String>,
}

impl From<Token> for TokenView {
    fn from(Token { id, identity, created, expires, .. }: Token) -> Self {
        Self {
            id,
            token: None,
            role: identity.role(),
            user: identity.name().map(str::to_owned),
            created: created.to_string(),
            expires: expires.map(|at| at.to_string()),
        }
    }
}

pub async fn create(
    call: Arc<ApiRequest>,
    Body(new): Body<NewToken>,
) -> ApiResult<Json<TokenView>> {
    let lifetime = new.expires_in_s.map(Duration::from_secs);
    let (secret, token) =
        call.access()?.create_token(new.role, new.user.as_deref(), lifetime).await?;
    Ok(Json(TokenView { token: Some(secret), ..token.into() }))
}

/// A cursor has the time and the id of a page's last token, so it works after that has been revoked.
pub async fn list(
    call: Arc<ApiRequest>,
    Query(page): Query<PageRequest>,
) -> ApiResult<Json<Page<TokenView>>> {
    let size = page.size()?;
    let mut tokens = call.access()?.list_tokens().await?;
    if let Some(cursor) = &page.cursor {
        let (unix_ms, id) = cursor.split_once('.').ok_or_else(invalid_cursor)?;
        let after = (unix_ms.parse().map_err(|_| invalid_cursor())?, id);
        tokens.retain(|token| (token.created.unix_ms(), token.id.as_str()) > after);
    }
    let page = Page::cut(tokens, size, |last| format!("{}.{}", last.created.unix_ms(), last.id));
    Ok(Json(page.map(TokenView::from)))
}

pub async fn revoke(call: Arc<ApiRequest>, (): ()) -> ApiResult<Json<EmptyResponse>> {
    call.access()?.revoke_token(call.path("id")).await?;
    Ok(Json(EmptyResponse {}))
}
