//! What callers learn about a session.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ids::{AgentId, Generation, MessageId, ModeId, Seq, SessionId},
    message::{
        body::{Body, Message, ReminderReason},
        view::{MessageView, Origin, Role},
    },
    mode::PluginUpdates,
    model_settings::ModelSettings,
    record::{
        listing::Listing,
        snapshot::{Confinement, Metadata},
    },
    time::Moment,
};

/// A session's title and settings. Listings are made of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionSummary {
    /// Its id.
    pub id: SessionId,
    /// The start of its first prompt.
    pub title: Option<String>,
    /// Its working directory. This is empty if it has no folder.
    pub cwd: PathBuf,
    /// The further folders that its tools may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<PathBuf>,
    /// Its mode.
    pub mode: ModeId,
    /// How it follows plugins.
    pub plugin_updates: PluginUpdates,
    /// The model chosen for it, if not the tenant's.
    pub model: Option<String>,
    /// Its main agent's profile, if not `default`. A list of sessions lacks it for those that were
    /// last used by release 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The settings chosen for it.
    #[serde(default, skip_serializing_if = "ModelSettings::is_empty")]
    pub settings: ModelSettings,
    /// The user who owns it.
    pub user: Option<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub confinement: Confinement,
    #[doc(hidden)]
    #[serde(skip)]
    pub earlier_users: Vec<String>,
    /// The id that a client of the HTTP API has chosen for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The host's own notes.
    pub metadata: Metadata,
    /// When it was created.
    pub created: Moment,
    /// When it was last prompted or configured.
    pub updated: Moment,
}

#[doc(hidden)]
impl From<Listing> for SessionSummary {
    fn from(listing: Listing) -> Self {
        Self {
            id: listing.id,
            title: listing.title,
            cwd: listing.cwd,
            folders: listing.folders,
            mode: listing.mode,
            plugin_updates: listing.plugin_updates,
            model: listing.model,
            profile: listing.profile,
            settings: listing.settings,
            user: listing.user,
            confinement: listing.confinement,
            earlier_users: listing.earlier_users,
            alias: listing.alias,
            metadata: listing.metadata,
            created: listing.created,
            updated: listing.updated,
        }
    }
}

/// One message of the visible history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TranscriptMessage {
    /// Its id, which a revert takes.
    pub id: MessageId,
    /// The role in which the model reads it.
    pub role: Role,
    /// Who made it.
    pub origin: Origin,
    /// What it says.
    pub text: String,
    /// What a reminder is about, and why it is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reminder: Option<ReminderNote>,
}

/// What a reminder is about, and why it is there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ReminderNote {
    /// `mode`, `date`, `plugins`, `folders`, `plan`, `opening`, `greeting:PLUGIN`, `host:HOOK`,
    /// `context:NAME`, `loaded:SOURCE`, `kept:SKILL`, `output` or `notice`.
    pub topic: String,
    /// Why it was added.
    pub reason: ReminderReason,
}

impl TranscriptMessage {
    #[doc(hidden)]
    pub fn of(message: &Message) -> Self {
        let view = MessageView::new(message);
        let reminder = match &message.body {
            Body::Reminder(it) => {
                Some(ReminderNote { topic: it.topic.to_string(), reason: it.reason })
            }
            _ => None,
        };
        Self {
            id: view.id(),
            role: view.role(),
            origin: view.origin(),
            text: view.text(),
            reminder,
        }
    }
}

/// What a session's agents are being told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inspection {
    /// The stored mode.
    pub mode: ModeId,
    /// The number of stored records.
    pub last_seq: Seq,
    /// The agents, main one first.
    pub agents: Vec<AgentInspection>,
}

/// What one agent is being told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentInspection {
    /// Its id.
    pub id: AgentId,
    /// The name of its profile.
    pub profile: String,
    /// The newest catalog generation that it has caught up with.
    pub generation: Generation,
    /// Its system prompt.
    pub system_prompt: String,
    /// The names of its tools.
    pub tools: Vec<String>,
}

crate::constructors! {
    Inspection { mode: ModeId, last_seq: Seq, agents: Vec<AgentInspection> }
    AgentInspection {
        id: AgentId, profile: String, generation: Generation, system_prompt: String,
        tools: Vec<String>
    }
}

/// What staging a revert did to files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reverted {
    /// Files put back as they were.
    pub restored: Vec<PathBuf>,
    /// Files left alone because someone changed them since.
    pub conflicts: Vec<PathBuf>,
}
