//! Every method that a client can call, who may call it, and the shapes of Onbook's own.
//!
//! A method that is not in the table cannot be reached.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    message::body::Usage,
    error::ErrorCode,
    identity::UserRole,
    ids::{Generation, MessageId, ModeId, Seq, SessionId},
    catalog::{
        history::PastChange,
        report::{PluginList, Report},
    },
    views::{
        event::{StopReason, WarningCode},
        requests::{RebuiltRequest, RequestSummary},
        session::{Inspection, Reverted, TranscriptMessage},
        usage::{UsageQuery, UsageTotal},
    },
};

/// What a method is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The client's tenant, or its connection.
    Tenant,
    /// The session that its `sessionId` names.
    Session,
}

macro_rules! methods {
    ($($variant:ident = $name:literal, $role:ident, $subject:ident $(, $params:ty => $result:ty)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method {
            $($variant,)*
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The least role that may call it.
            pub fn role(self) -> UserRole {
                match self {
                    $(Self::$variant => UserRole::$role,)*
                }
            }

            pub fn subject(self) -> Subject {
                match self {
                    $(Self::$variant => Subject::$subject,)*
                }
            }
        }

        fn describe_methods(types: &mut SchemaGenerator) -> Map<String, Value> {
            let mut methods = Map::new();
            $($(methods.insert($name.to_owned(), json!({
                "role": UserRole::$role,
                "params": types.subschema_for::<$params>(),
                "result": types.subschema_for::<$result>(),
            }));)?)*
            methods
        }
    };
}

methods! {
    Initialize = "initialize", User, Tenant;
    Authenticate = "authenticate", User, Tenant;
    CancelRequest = "$/cancel_request", User, Tenant;
    New = "session/new", User, Tenant;
    List = "session/list", User, Tenant;
    Load = "session/load", User, Session;
    Resume = "session/resume", User, Session;
    Fork = "session/fork", User, Session;
    Prompt = "session/prompt", User, Session;
    Cancel = "session/cancel", User, Session;
    SetMode = "session/set_mode", User, Session;
    SetOption = "session/set_config_option", User, Session;
    Close = "session/close", User, Session;
    Delete = "session/delete", User, Session;
    Steer = "_session/steering", User, Session;

    Install = "_onbook/plugin/install", Admin, Tenant, Install => Report;
    Enable = "_onbook/plugin/enable", Admin, Tenant, Installed => Report;
    Disable = "_onbook/plugin/disable", Admin, Tenant, Installed => Report;
    Remove = "_onbook/plugin/remove", Admin, Tenant, Installed => Report;
    ReloadPlugins = "_onbook/plugin/reload", Admin, Tenant, Nothing => Report;
    SetMcp = "_onbook/plugin/set_mcp", Admin, Tenant, SetMcp => Report;
    Plugins = "_onbook/plugin/list", User, Tenant, Nothing => PluginList;
    History = "_onbook/plugin/history", Admin, Tenant, Older => History;
    Stats = "_onbook/stats", Admin, Tenant, Nothing => Stats;
    Usage = "_onbook/usage", User, Tenant, UsageQuery => Totals;
    Describe = "_onbook/session/describe", User, Session, About => Description;
    Transcript = "_onbook/session/transcript", User, Session, About => Transcript;
    Inspect = "_onbook/session/inspect", Admin, Session, About => Inspection;
    Requests = "_onbook/session/requests", Admin, Session, OlderRequests => Requests;
    Request = "_onbook/session/request", Admin, Session, OneRequest => RebuiltRequest;
    Compact = "_onbook/session/compact", User, Session, About => Nothing;
    Reload = "_onbook/session/reload", User, Session, About => Nothing;
    Revert = "_onbook/session/revert", User, Session, Revert => Reverted;
    ClearRevert = "_onbook/session/revert_clear", User, Session, About => Nothing;
    CommitRevert = "_onbook/session/revert_commit", User, Session, About => Nothing;
    Synthetic = "_onbook/session/synthetic", User, Session, Synthetic => Said;
    Subscribe = "_onbook/session/subscribe", User, Session, Subscribe => Subscribed;
}

/// The JSON Schema of the `_onbook/*` methods and notifications.
pub fn schema() -> Value {
    let mut types = SchemaSettings::draft2020_12().into_generator();
    let methods = describe_methods(&mut types);
    let notifications = json!({
        Warned::METHOD: { "params": types.subschema_for::<Warned>() },
        Happened::METHOD: { "params": types.subschema_for::<Happened>() },
    });
    json!({
        "$schema": types.settings().meta_schema,
        "title": "Onbook's extensions to the Agent Client Protocol",
        "description": "Later versions add methods, fields, codes and events. Ignore those that you do not know.",
        "x-methods": methods,
        "x-notifications": notifications,
        "$defs": types.take_definitions(true),
    })
}

/// An empty object.
#[derive(Serialize, JsonSchema)]
pub struct Nothing {}

/// Names a session.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub session_id: String,
}

/// Where to get a plugin.
#[derive(Deserialize, JsonSchema)]
pub struct Install {
    /// A folder, a zip file or a git URL.
    pub source: PathBuf,
}

/// Names an installed plugin.
#[derive(Deserialize, JsonSchema)]
pub struct Installed {
    pub id: String,
}

/// Switches one of a plugin's MCP servers on or off.
#[derive(Deserialize, JsonSchema)]
pub struct SetMcp {
    pub id: String,
    pub server: String,
    pub enabled: bool,
}

/// Token totals. The `user` role gets only its own.
#[derive(Serialize, JsonSchema)]
pub struct Totals {
    pub totals: Vec<UsageTotal>,
}

/// What a client shows around a session's history. Unlike a resume, asking for it changes nothing.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub title: Option<String>,
    pub cwd: PathBuf,
    pub additional_directories: Vec<PathBuf>,
    pub mode: ModeId,
    /// The modes that it can be switched to, and the one that it is in.
    pub modes: Vec<NamedMode>,
    /// The first message that goes if the staged revert is committed.
    pub staged_revert: Option<MessageId>,
}

/// A mode, with its name for people.
#[derive(Serialize, JsonSchema)]
pub struct NamedMode {
    pub id: ModeId,
    pub name: String,
}

/// The visible history.
#[derive(Serialize, JsonSchema)]
pub struct Transcript {
    pub messages: Vec<TranscriptMessage>,
}

/// Asks for a page of the plugins' history.
#[derive(Deserialize, JsonSchema)]
pub struct Older {
    /// The key of the last change on the page before.
    pub before: Option<Generation>,
    /// By default 100.
    pub limit: Option<usize>,
}

/// Changes to plugins, newest first.
#[derive(Serialize, JsonSchema)]
pub struct History {
    pub changes: Vec<PastChange>,
}

/// Asks for a page of a session's model requests.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OlderRequests {
    pub session_id: String,
    /// The id of the last request on the page before.
    pub before: Option<Seq>,
    /// By default 100.
    pub limit: Option<usize>,
}

/// Model requests, newest first.
#[derive(Serialize, JsonSchema)]
pub struct Requests {
    pub requests: Vec<RequestSummary>,
}

/// Names a model request.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OneRequest {
    pub session_id: String,
    pub id: Seq,
}

/// What this process has done for the tenant since it opened it. All but the first two only grow.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub live_sessions: u64,
    pub running_turns: u64,
    /// Ended turns by stop reason, or `error`.
    pub turns: BTreeMap<&'static str, u64>,
    /// Ended turns by the time that they took, quickest first.
    pub turn_times: Vec<Bucket>,
    /// The time of all ended turns together.
    pub turn_seconds: f64,
    pub refused_turns: u64,
    pub model_requests: u64,
    pub tokens: Usage,
    pub convergences: u64,
}

/// The turns that took at most this long, and longer than those of the bucket before.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    /// The last bucket has no bound.
    pub up_to_seconds: Option<f64>,
    pub turns: u64,
}

/// Stages a revert.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revert {
    pub session_id: String,
    /// The first message to go, which must be a user's.
    pub message_id: String,
    /// Whether to restore the files that were changed since. By default, yes.
    pub files: Option<bool>,
}

/// A message of the host's, in the user's role.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Synthetic {
    pub session_id: String,
    pub text: String,
    /// Whether the model answers it. By default, no.
    pub wake: Option<bool>,
    /// Makes a repeat harmless.
    pub id: Option<String>,
}

/// A message that has been stored.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Said {
    pub message_id: MessageId,
}

/// Asks for what was missed, and then for live updates.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subscribe {
    pub session_id: String,
    /// A cursor, or 0 for the visible history. Without one, nothing past is sent.
    pub after_seq: Option<Seq>,
}

/// The session at the moment of subscribing.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subscribed {
    /// The number of stored records.
    pub last_seq: Seq,
    /// Present if a turn is running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    /// Present if the cursor was of no use. Drop what you have, and subscribe again from 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reload: bool,
}

/// Something that a session's user should know.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Warned {
    pub session_id: SessionId,
    pub code: WarningCode,
    pub message: String,
    /// With `lagged`, the cursor to catch up from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_seq: Option<Seq>,
}

impl Warned {
    pub const METHOD: &str = "_onbook/warning";
}

/// What ACP has no update for. Only a client that has subscribed to a session is sent these.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Happened {
    pub session_id: SessionId,
    /// The cursor.
    pub seq: Seq,
    #[serde(flatten)]
    pub event: SessionEvent,
}

impl Happened {
    pub const METHOD: &str = "_onbook/session/event";
}

/// What has happened in a session.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum SessionEvent {
    /// A turn or a compaction has begun.
    Started,
    /// It is over.
    Ended { stop_reason: StopReason },
    /// It has failed.
    Failed { code: ErrorCode, message: String },
    /// Older history has become a checkpoint.
    Compacted,
    /// The history has changed other than by growing. Drop what you have, and subscribe from 0.
    Reload,
}
