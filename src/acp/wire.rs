//! The params and results of Onbook's own methods and notifications.
//!
//! The doc comments and `schemars` names here are published in `docs/onbook.schema.json`. Clients
//! generate code from those names, so they must not change.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use onbook_protocol::{
    ClientTool, ConversationItem, ErrorFields, Generation, Input, InputId, MessageId, Metadata,
    ModeId, ModelSettings, PastChange, RequestSummary, Seq, SessionId, StopReason,
    TranscriptMessage, TurnSummary, Usage, UsageTotal, WarningCode,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::even_if_null;

/// The `_meta` field of one of ACP's own requests, with Onbook's extensions under `onbook`.
#[derive(Deserialize)]
pub struct RequestMeta<T> {
    pub onbook: Option<T>,
}

/// Builds the `_meta` field of one of ACP's own responses, with `extensions` under `onbook`.
pub fn response_meta(extensions: Value) -> Metadata {
    Metadata::from_iter([("onbook".to_owned(), extensions)])
}

/// The `_meta` field of `session/update`, which holds the update's cursor.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CursorMeta {
    Onbook { seq: Seq },
}

/// An empty object.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Nothing")]
pub struct EmptyObject {}

/// Names a session.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "About")]
pub struct SessionParams {
    pub session_id: String,
}

/// Where to get a plugin.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Install")]
pub struct InstallParams {
    /// A folder, a zip file or a git URL.
    pub source: PathBuf,
}

/// Names an installed plugin.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Installed")]
pub struct PluginParams {
    pub id: String,
}

/// Reads the tenant's files and the plugins' folders again.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Reload")]
pub struct ReloadParams {
    /// In a cluster, whether to delete the tenant files that this node's home lacks. By default, no.
    pub replace_files: Option<bool>,
}

/// Switches one of a plugin's MCP servers on or off.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "SetMcp")]
pub struct SetMcpParams {
    pub id: String,
    pub server: String,
    pub enabled: bool,
}

/// Token totals. The `user` role gets only its own.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Totals")]
pub struct UsageResult {
    pub totals: Vec<UsageTotal>,
}

/// What a client shows around a session's history. Unlike a resume, asking for it changes nothing.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Description")]
pub struct DescribeResult {
    pub title: Option<String>,
    /// Empty if it has no folder.
    pub cwd: PathBuf,
    pub additional_directories: Vec<PathBuf>,
    pub mode: ModeId,
    /// The modes that it can be switched to, and the one that it is in.
    pub modes: Vec<NamedMode>,
    /// The first message that goes if the staged revert is committed.
    pub staged_revert: Option<MessageId>,
    /// The settings chosen for the session, without those of its profile and its model.
    pub settings: ModelSettings,
    /// The host's named texts. The `user` role does not get them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<BTreeMap<String, String>>,
}

/// Changes the named texts that the model is reminded of. Other names stay as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SetContext")]
pub struct SetContextParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// Null removes a name.
    pub context: BTreeMap<String, Option<String>>,
}

/// Names the user whose sessions, tokens and folder are deleted.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "EraseUser")]
pub struct EraseUserParams {
    pub user: String,
}

/// Replaces a session's settings. The `user` role can only lower the cap and the step limit.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SetSettings")]
pub struct SetSettingsParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    pub settings: ModelSettings,
}

/// Replaces a session's title.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SetTitle")]
pub struct SetTitleParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// It is cut to 80 characters.
    pub title: String,
}

/// Replaces a session's client tools. The `user` role leaves those that an admin has declared.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SetTools")]
pub struct SetToolsParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    pub tools: Vec<ClientTool>,
}

/// Asks for a page of a session's turns or messages.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SessionPage")]
pub struct SessionPageParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// By default 100, and at most 1,000.
    pub limit: Option<usize>,
}

/// Turns, newest first.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Turns")]
pub struct ListTurnsResult {
    pub items: Vec<TurnSummary>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// A page of the whole conversation. The first page is the newest.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Messages")]
pub struct MessagesResult {
    pub items: Vec<ConversationItem>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// Names a turn.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OneTurn")]
pub struct TurnParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    pub turn_id: String,
}

/// Asks for a page of open inputs. The `user` role gets only those of its own sessions.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "InputPage")]
pub struct ListInputsParams {
    /// Lists only this session's.
    pub session_id: Option<String>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// By default 100, and at most 1,000.
    pub limit: Option<usize>,
}

/// Open inputs, by session.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Inputs")]
pub struct ListInputsResult {
    pub items: Vec<Input>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// Answers an input: an approval with `allow`, or a client tool's call with `result`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AnswerInput")]
pub struct AnswerInputParams {
    pub id: String,
    pub allow: Option<bool>,
    /// Whether to allow the tool for the rest of the session. By default, no.
    pub always: Option<bool>,
    /// Why the call is refused. The model is told.
    pub reason: Option<String>,
    /// The model gets a string as it is, and any other value as JSON.
    #[serde(default, deserialize_with = "even_if_null")]
    pub result: Option<Value>,
    /// Whether the result is a failure. By default, no.
    pub is_error: Option<bool>,
}

/// A mode, with its name for people.
#[derive(Serialize, JsonSchema)]
pub struct NamedMode {
    pub id: ModeId,
    pub name: String,
}

/// The visible history.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Transcript")]
pub struct TranscriptResult {
    pub messages: Vec<TranscriptMessage>,
}

/// Asks for a page of the plugins' history.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Older")]
pub struct PluginHistoryParams {
    /// The key of the last change on the page before.
    pub before: Option<Generation>,
    /// By default 100.
    pub limit: Option<usize>,
}

/// Changes to plugins, newest first.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "History")]
pub struct PluginHistoryResult {
    pub changes: Vec<PastChange>,
}

/// Asks for a page of a session's model requests.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OlderRequests")]
pub struct ListRequestsParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// The id of the last request on the page before.
    pub before: Option<Seq>,
    /// By default 100.
    pub limit: Option<usize>,
}

/// Model requests, newest first.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Requests")]
pub struct ListRequestsResult {
    pub requests: Vec<RequestSummary>,
}

/// Names a model request.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "OneRequest")]
pub struct GetRequestParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    pub id: Seq,
}

/// What this process has done for the tenant since it opened it. All but the first four only grow.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Stats")]
pub struct StatsResult {
    pub live_sessions: u64,
    pub running_turns: u64,
    /// Turns that only wait for inputs, in sessions that are in memory.
    pub waiting_turns: u64,
    /// The unanswered inputs of the sessions in memory.
    pub open_inputs: u64,
    /// Turns that were taken from the store and run on.
    pub resumed_turns: u64,
    pub interrupted_turns: u64,
    /// Failed turns by error code.
    pub failed_turns: BTreeMap<&'static str, u64>,
    /// Ended turns by stop reason, or `error`.
    pub turns: BTreeMap<&'static str, u64>,
    /// Ended turns by the time that they took, quickest first.
    pub turn_times: Vec<TurnTimeBucket>,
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
#[schemars(rename = "Bucket")]
pub struct TurnTimeBucket {
    /// The last bucket has no bound.
    pub up_to_seconds: Option<f64>,
    pub turns: u64,
}

/// Stages a revert.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Revert")]
pub struct RevertParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// The first message to go, which must be a user's.
    pub message_id: String,
    /// Whether to restore the files that were changed since. By default, yes.
    pub files: Option<bool>,
}

/// A message of the host's, in the user's role.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Synthetic")]
pub struct SyntheticParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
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
#[schemars(rename = "Said")]
pub struct SyntheticResult {
    pub message_id: MessageId,
}

/// Asks for what was missed, and then for live updates.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Subscribe")]
pub struct SubscribeParams {
    #[expect(dead_code, reason = "the dispatcher reads it as `SessionParams`")]
    pub session_id: String,
    /// A cursor, or 0 for the visible history. Without one, nothing past is sent.
    pub after_seq: Option<Seq>,
}

/// The session at the moment of subscribing.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Subscribed")]
pub struct SubscribeResult {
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
#[schemars(rename = "Warned")]
pub struct WarningNotification {
    pub session_id: SessionId,
    pub code: WarningCode,
    pub message: String,
    /// With `lagged`, the cursor to catch up from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_seq: Option<Seq>,
}

impl WarningNotification {
    pub const METHOD: &str = "_onbook/warning";
}

/// What ACP has no update for. Only a client that has subscribed to a session is sent these.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Happened")]
pub struct EventNotification {
    pub session_id: SessionId,
    /// The cursor.
    pub seq: Seq,
    #[serde(flatten)]
    pub event: SessionEvent,
}

impl EventNotification {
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
    Failed {
        #[serde(flatten)]
        error: ErrorFields,
        message: String,
    },
    /// A call waits for an approval, or for the result of a client tool. An input that is still
    /// open may be sent again.
    Input { input: Arc<Input> },
    /// An input has been answered, or is no longer needed.
    InputClosed { input_id: InputId },
    /// The text and reasoning that were streamed under this id are void, and are not stored.
    Void { message_id: String },
    /// Older history has become a checkpoint.
    Compacted,
    /// The history has changed other than by growing. Drop what you have, and subscribe from 0.
    Reload,
}
