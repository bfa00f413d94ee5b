//! What is stored beside a session's log, so that listing sessions replays none.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::snapshot::{Confinement, Metadata};
use crate::{
    ids::{ModeId, SessionId},
    mode::PluginUpdates,
    model_settings::ModelSettings,
    time::Moment,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub id: SessionId,
    pub title: Option<String>,
    /// Empty if it has no folder.
    pub cwd: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<PathBuf>,
    pub mode: ModeId,
    pub plugin_updates: PluginUpdates,
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "ModelSettings::is_empty")]
    pub settings: ModelSettings,
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Confinement::is_default")]
    pub confinement: Confinement,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_users: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    pub metadata: Metadata,
    pub created: Moment,
    pub updated: Moment,
}
