//! How an admin plans, applies and rolls back changes to plugins, over any protocol.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use onbook_protocol::{
    ChangePreview, Comparison, Error, ExposedSession, Generation, Marketplace, Report, Result,
    SessionId,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    client::ClientAccess,
    inline_plugin::InlinePlugin,
    paging::{Page, PageRequest},
};
use crate::api::{ChangeList, InstallSource, Plugin, Plugins};

/// ACP allows this in any params. Other unknown fields are refused, since a misspelt condition would be lost.
type AcpMeta = Option<IgnoredAny>;

/// Changes that commit as one generation, in order, or not at all.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ChangesRequest {
    changes: Vec<RequestedChange>,
    /// The generation that must be in force, such as a plan's. Otherwise the error is `conflict`.
    if_generation: Option<Generation>,
    /// The digest of a plan that the result must match. Otherwise the error is `conflict`.
    if_digest: Option<String>,
    #[serde(rename = "_meta")]
    #[schemars(skip)]
    _meta: AcpMeta,
}

/// One change to a tenant's plugins.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum RequestedChange {
    /// Installs or replaces a plugin. Give one of `source`, `plugin` and `zip`.
    Install {
        /// A folder or a zip file on the server, or a git URL.
        source: Option<PathBuf>,
        plugin: Option<Box<InlinePlugin>>,
        /// A zip file, in base64.
        zip: Option<String>,
        /// With `source`, a plugin's name in that marketplace. With `zip`, the file's name.
        name: Option<String>,
    },
    /// Installs a plugin again from its source. Without an id, each one that has a source.
    Update {
        id: Option<String>,
    },
    Enable {
        id: String,
    },
    Disable {
        id: String,
    },
    Remove {
        id: String,
    },
    /// Switches one of a plugin's MCP servers on or off.
    SetMcp {
        id: String,
        server: String,
        enabled: bool,
    },
    /// Sets some of a plugin's settings. Null brings back a default.
    Configure {
        id: String,
        settings: RequestedSettings,
    },
    /// Reads the tenant's files and the plugins' folders again.
    Reload {},
    /// It must be the only change in its list.
    Rollback(RollbackRequest),
}

/// Values for a plugin's settings, by key.
#[derive(Deserialize, JsonSchema)]
struct RequestedSettings(BTreeMap<String, Option<SettingValue>>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum SettingValue {
    Text(String),
    Number(serde_json::Number),
    Boolean(bool),
}

/// Brings back an earlier generation's plugins and tenant files.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RollbackRequest {
    /// By default, the one before the newest.
    generation: Option<Generation>,
    /// Whether to rewrite the system prompts of `frozen` sessions too. By default, no.
    force: Option<bool>,
    /// The generation that must be in force. Otherwise the error is `conflict`.
    if_generation: Option<Generation>,
    #[serde(rename = "_meta")]
    #[schemars(skip)]
    _meta: AcpMeta,
}

/// Asks for a page of the sessions that made requests under a generation.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExposureRequest {
    generation: Generation,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// By default 100, and at most 1,000.
    limit: Option<usize>,
    #[serde(rename = "_meta")]
    #[schemars(skip)]
    _meta: AcpMeta,
}

/// Names two kept generations.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CompareRequest {
    from: Generation,
    to: Generation,
    #[serde(rename = "_meta")]
    #[schemars(skip)]
    _meta: AcpMeta,
}

/// Names a marketplace.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MarketplaceRequest {
    /// A folder or a zip file on the server, or a git URL.
    source: PathBuf,
    #[serde(rename = "_meta")]
    #[schemars(skip)]
    _meta: AcpMeta,
}

/// What an installed plugin says.
#[derive(Serialize, JsonSchema)]
pub struct PluginContent {
    /// What the model is told of it, before it loads a skill.
    text: String,
    /// All of it, as a change would install it, if it has no files.
    plugin: Option<InlinePlugin>,
}

impl ClientAccess {
    /// The plugins, with this client as the author of changes.
    pub fn plugins(&self) -> Plugins {
        self.tenant.plugins().on_behalf_of(&self.identity)
    }

    pub async fn plan(&self, request: ChangesRequest) -> Result<ChangePreview> {
        Ok(ChangePreview::clone(&*self.change_list(request)?.plan().await?))
    }

    pub async fn apply(&self, request: ChangesRequest) -> Result<Report> {
        self.change_list(request)?.apply().await
    }

    pub async fn roll_back(&self, request: RollbackRequest) -> Result<Report> {
        request.add_to(self.plugins().change()).apply().await
    }

    pub async fn exposure(&self, request: ExposureRequest) -> Result<Page<ExposedSession>> {
        let page = PageRequest { cursor: request.cursor, limit: request.limit };
        let size = page.size()?;
        let after: Option<SessionId> = page.cursor()?;
        let sessions =
            self.plugins().exposure(request.generation, after.as_ref(), size + 1).await?;
        Ok(Page::cut(sessions, size, |last| last.session_id.to_string()))
    }

    pub async fn compare(&self, request: CompareRequest) -> Result<Comparison> {
        self.plugins().compare(request.from, request.to).await
    }

    pub async fn marketplace(&self, request: MarketplaceRequest) -> Result<Marketplace> {
        self.check_paths_allowed()?;
        self.plugins().marketplace(request.source).await
    }

    pub async fn plugin_content(&self, id: &str) -> Result<PluginContent> {
        let (text, stored) = self.plugins().text_and_definition(id).await?;
        Ok(PluginContent { text, plugin: InlinePlugin::of(&stored) })
    }

    fn change_list(&self, request: ChangesRequest) -> Result<ChangeList> {
        let mut list = self.plugins().change();
        for change in request.changes {
            list = self.add_change(list, change)?;
        }
        if let Some(generation) = request.if_generation {
            list = list.if_generation(generation);
        }
        Ok(request.if_digest.into_iter().fold(list, ChangeList::if_digest))
    }

    fn add_change(&self, list: ChangeList, change: RequestedChange) -> Result<ChangeList> {
        Ok(match change {
            RequestedChange::Install { source: Some(source), plugin: None, zip: None, name } => {
                self.check_paths_allowed()?;
                match name {
                    Some(name) => list.install(InstallSource::marketplace(source, name)),
                    None => list.install(source),
                }
            }
            RequestedChange::Install {
                source: None,
                plugin: Some(plugin),
                zip: None,
                name: None,
            } => list.install(Plugin::from(*plugin)),
            RequestedChange::Install { source: None, plugin: None, zip: Some(zip), name } => {
                let bytes = BASE64_STANDARD.decode(zip);
                let bytes = bytes
                    .map_err(|cause| Error::invalid(format!("`zip` is not base64: {cause}")))?;
                list.install(InstallSource::zip(name.as_deref().unwrap_or("plugin.zip"), bytes))
            }
            RequestedChange::Install { .. } => {
                let forms = "`source` or `zip`, each with or without `name`, or `plugin` alone";
                return Err(Error::invalid(format!("an install takes {forms}")));
            }
            RequestedChange::Update { id: Some(id) } => list.update(id),
            RequestedChange::Update { id: None } => list.update_all(),
            RequestedChange::Enable { id } => list.enable(id),
            RequestedChange::Disable { id } => list.disable(id),
            RequestedChange::Remove { id } => list.remove(id),
            RequestedChange::SetMcp { id, server, enabled } => list.set_mcp(id, &server, enabled),
            RequestedChange::Configure { id, settings: RequestedSettings(settings) } => {
                let texts = Vec::from_iter(
                    settings.into_iter().map(|(name, it)| (name, it.map(String::from))),
                );
                list.configure(
                    id,
                    texts.iter().map(|(name, value)| (name.as_str(), value.as_deref())),
                )
            }
            RequestedChange::Reload {} => list.reload(),
            RequestedChange::Rollback(request) => request.add_to(list),
        })
    }
}

impl RollbackRequest {
    fn add_to(self, list: ChangeList) -> ChangeList {
        let list = list.rollback(self.generation, self.force.unwrap_or(false));
        self.if_generation.into_iter().fold(list, ChangeList::if_generation)
    }
}

impl From<SettingValue> for String {
    fn from(value: SettingValue) -> Self {
        match value {
            SettingValue::Text(text) => text,
            SettingValue::Number(number) => number.to_string(),
            SettingValue::Boolean(flag) => flag.to_string(),
        }
    }
}
