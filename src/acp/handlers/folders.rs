//! The parameters `cwd` and `additionalDirectories`: where a session works.

use std::path::PathBuf;

use serde::Deserialize;

use crate::{
    acp::{
        client::Client,
        rpc::{Params, RpcResult},
    },
    api::Session,
};

/// The folders that a request names.
pub struct NamedFolders {
    /// `None` if it is missing or empty.
    pub cwd: Option<PathBuf>,
    /// The whole list that the session should have.
    pub further: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FolderParams {
    cwd: Option<PathBuf>,
    additional_directories: Option<Vec<PathBuf>>,
}

impl NamedFolders {
    pub fn parse(client: &Client, params: &Params) -> RpcResult<Self> {
        let FolderParams { cwd, additional_directories } = params.parse()?;
        let further = additional_directories.unwrap_or_default();
        if !further.is_empty() {
            client.access.check_paths_allowed()?;
        }
        Ok(Self { cwd: cwd.filter(|cwd| !cwd.as_os_str().is_empty()), further })
    }

    /// Checks the folders for an existing session, and moves that to `cwd` if its own folder is gone. Returns
    /// the further folders to give it, or `None` if it keeps those that the host has chosen.
    pub async fn prepare(
        self,
        client: &Client,
        session: &Session,
    ) -> RpcResult<Option<Vec<PathBuf>>> {
        if !client.access.may_choose_folders(session.id()) {
            if !self.further.is_empty() && self.further != session.summary().await?.folders {
                client.access.check_admin("changing the folders that the host has chosen")?;
            }
            return Ok(None);
        }
        if !self.further.is_empty() {
            session.check_folders(&self.further).await?;
        }
        if let Some(cwd) = self.cwd.filter(|_| client.access.check_paths_allowed().is_ok())
            // If the summary cannot be read, opening the session says why.
            && session.summary().await.is_ok_and(|summary| summary.cwd != cwd)
        {
            session.move_if_gone(cwd).await?;
        }
        Ok(Some(self.further))
    }
}
