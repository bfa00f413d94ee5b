//! The `additionalDirectories` parameter: folders for a session besides its working directory.

use std::path::PathBuf;

use serde::Deserialize;

use crate::{
    acp::{
        client::Client,
        methods::Method,
        request::AcpRequest,
        rpc::{Params, RpcResult},
    },
    api::Session,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FoldersParam {
    additional_directories: Option<Vec<PathBuf>>,
}

/// The whole list of folders that the session should have. A missing parameter means none.
pub fn parse(client: &Client, params: &Params) -> RpcResult<Vec<PathBuf>> {
    let folders = params.parse::<FoldersParam>()?.additional_directories.unwrap_or_default();
    if !folders.is_empty() {
        client.check_paths_allowed()?;
    }
    Ok(folders)
}

/// Whether a request gives folders to an existing session, and so must pass [`check`] first.
pub fn needs_check(client: &Client, request: &AcpRequest) -> bool {
    matches!(request.method, Method::Load | Method::Resume)
        && parse(client, &request.params).is_ok_and(|folders| !folders.is_empty())
}

/// Fails if the session would refuse the folders in `params`.
pub async fn check(client: &Client, session: &Session, params: &Params) -> RpcResult<()> {
    Ok(session.check_folders(&parse(client, params)?).await?)
}
