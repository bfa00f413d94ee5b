//! The records of a session's log.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    binding::{Binding, CatalogVersion, Rebinding},
    encodings::compact_optional_usage,
    file_change::FileChange,
    input::{StoredAnswer, StoredInput},
    loaded_text::LoadedText,
    request_params::{Omission, RequestParams},
    snapshot::{Grant, SessionContext, SessionStartOutput, Snapshot, StagedRevert},
    summary_request::SummaryRequest,
    turn::{StartedCall, StoredTurn, TurnEnd},
};
use crate::{
    encoded::Encoded,
    ids::{AgentId, CallId, Generation, MessageId, ModeId, Seq, TurnId},
    message::{
        body::{Answer, Body},
        client_tool::DeclaredTool,
        tokens::Usage,
        tool_set::ToolSet,
    },
    mode::PluginUpdates,
    model_settings::ChosenSettings,
    text::{HoldsText, Text},
};

/// The version of stored records, catalogs and exports.
pub const FORMAT_VERSION: u32 = 2;

/// Stored data with its format version and the time at which it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<T = Record> {
    pub v: u32,
    /// Milliseconds since the Unix epoch.
    pub at: i64,
    pub data: T,
}

/// One fact about a session. The record's position in the log is the id of what it adds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The whole state. A log starts with one, and a restore starts at the last.
    Snapshot(Box<Snapshot>),
    Configured(Setting),
    AgentStarted {
        binding: Arc<Binding>,
        parent: Option<AgentId>,
        /// The parent's call that it works on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<CallId>,
    },
    /// A new agent with the binding and history of `source`.
    AgentForked {
        source: AgentId,
    },
    AgentEnded {
        agent: AgentId,
    },
    #[serde(rename = "bound")]
    BindingUpdated {
        agent: AgentId,
        binding: Rebinding,
    },
    /// The agent's tools from MCP servers have changed. `None` lets a frozen agent take new ones.
    #[serde(rename = "equipped")]
    McpToolsChanged {
        agent: AgentId,
        tools: Option<Encoded<ToolSet>>,
    },
    #[serde(rename = "greeted")]
    SessionStartRan(SessionStartOutput),
    /// Any message but an answer or a checkpoint.
    #[serde(rename = "said")]
    MessageAppended {
        agent: AgentId,
        body: Body,
        #[serde(default, skip_serializing_if = "Placement::is_end")]
        placement: Placement,
        /// Whether it asks for an answer.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        wakes: bool,
        /// The caller's idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<Text>,
    },
    /// A model request is about to be sent.
    #[serde(rename = "requested")]
    RequestStarted {
        agent: AgentId,
        purpose: Purpose,
        model: Text,
        /// The newest catalog for which the binding is known to be right.
        catalog: CatalogVersion,
        /// The generation that the agent has been told of, if reminders have brought it past `catalog`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        told: Option<Generation>,
        /// The generation in force, if the agent keeps an older prompt but has loaded text from this one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        loaded_from: Option<Generation>,
        /// Whether it counts as a use of the session. It does if the catalog is newer than the last use,
        /// so that listings show every session that has made a request under a generation.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_use: bool,
        /// The model's own description of the settings that affect a request's bytes.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        recipe: String,
        /// What a summary request sends instead of the visible history.
        #[serde(rename = "brief", default, skip_serializing_if = "Option::is_none")]
        summary: Option<Box<SummaryRequest>>,
        /// Whether reminder tags in other people's text are escaped. Format 1 never did that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        escaped: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        params: Option<Box<RequestParams>>,
    },
    /// The agent has followed the rollback that made `generation`. These reminders leave its history.
    RolledBack {
        agent: AgentId,
        generation: Generation,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reminders: Vec<MessageId>,
    },
    /// The agent's next message has text from this source.
    TextLoaded {
        agent: AgentId,
        text: LoadedText,
    },
    /// The request is over, with or without an answer for the history.
    #[serde(rename = "answered")]
    RequestFinished {
        agent: AgentId,
        answer: Option<Answer>,
        #[serde(serialize_with = "compact_optional_usage")]
        usage: Option<Usage>,
    },
    /// The server dropped part of the last request, so its count says nothing about the history.
    InputTruncated {
        agent: AgentId,
    },
    /// From now on, requests to `model` leave these things out.
    Omitted {
        agent: AgentId,
        model: Text,
        what: Vec<Omission>,
    },
    /// A tool's result was too large for the context window, and this text replaces it.
    ResultShortened {
        agent: AgentId,
        message: MessageId,
        text: Text,
    },
    /// The model refused a turn, so the message `at` and all later ones leave the history.
    Retracted {
        agent: AgentId,
        at: MessageId,
    },
    /// `summary` replaces the visible history up to and including `through`.
    Compacted {
        agent: AgentId,
        summary: Text,
        through: MessageId,
        /// Those of the summarised messages that stay, after the summary.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<MessageId>,
    },
    /// Removes something that no request can carry from the history.
    Pruned {
        agent: AgentId,
        what: Prune,
    },
    /// Calls of this tool need no permission from now on.
    #[serde(rename = "allowed")]
    ToolAllowed {
        #[serde(rename = "tool")]
        grant: Grant,
    },
    /// The user has approved the plan in the main agent's last answer.
    PlanApproved {
        plan: Text,
    },
    /// A tool is about to change a file.
    #[serde(rename = "changed")]
    FileChanged(FileChange),
    RevertStaged(StagedRevert),
    RevertCleared,
    RevertCommitted,
    /// A turn is queued or, in an idle session, makes its first request.
    TurnAccepted(Box<StoredTurn>),
    /// A queued turn makes its first request. `start` is the last record from before that turn.
    TurnStarted {
        turn: TurnId,
        start: Seq,
    },
    /// A process goes on with a turn that has waited, or that another process had.
    TurnResumed {
        turn: TurnId,
    },
    /// The turn's process stops running it, and has not crashed.
    TurnSuspended {
        turn: TurnId,
    },
    TurnEnded {
        turn: TurnId,
        end: TurnEnd,
        /// The last answer as JSON, if the turn had an output schema.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Text>,
    },
    /// A call that could have an effect is about to run.
    CallStarted(StartedCall),
    InputOpened(Box<StoredInput>),
    InputAnswered {
        key: String,
        answer: StoredAnswer,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prune {
    /// The oldest media, until those that are left have at most `keep` bytes.
    Media { keep: usize },
    /// All media but images. Only format 1 has this.
    Files,
    /// Sealed reasoning. Only format 1 has this.
    Seals,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Mode(ModeId),
    PluginUpdates(PluginUpdates),
    Model(Text),
    Folders(Arc<[PathBuf]>),
    /// The main agent takes this profile at its next refresh.
    Profile(Text),
    ModelSettings(Arc<ChosenSettings>),
    ClientTools(Arc<[DeclaredTool]>),
    Title(Text),
    /// `None` takes the folder away.
    Cwd(Option<PathBuf>),
    /// From now on, the session is confined to its user's folder.
    Confined,
    Context(Arc<SessionContext>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    #[default]
    End,
    BeforeLast,
}

impl Placement {
    fn is_end(&self) -> bool {
        *self == Self::End
    }
}

/// What a model request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purpose {
    /// A step of the conversation.
    Step,
    /// A summary for a checkpoint.
    Summary,
}

impl Record {
    /// A message at the end of the history that asks for no answer.
    pub fn message(agent: AgentId, body: Body) -> Self {
        Self::MessageAppended { agent, body, placement: Placement::End, wakes: false, key: None }
    }
}

impl<T: HoldsText> HoldsText for Entry<T> {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.data.visit_text(visit);
    }
}

impl HoldsText for Record {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        match self {
            Self::Snapshot(state) => state.visit_text(visit),
            Self::AgentStarted { binding, .. } => binding.visit_text(visit),
            Self::BindingUpdated { binding, .. } => binding.visit_text(visit),
            Self::MessageAppended { body, .. } => body.visit_text(visit),
            Self::RequestFinished { answer, .. } => answer.visit_text(visit),
            Self::Compacted { summary: text, .. }
            | Self::PlanApproved { plan: text }
            | Self::ResultShortened { text, .. } => visit(text),
            Self::RequestStarted { summary, params, .. } => {
                if let Some(request) = summary {
                    request.visit_text(visit);
                }
                if let Some(params) = params {
                    params.output_schema.visit_text(visit);
                }
            }
            Self::McpToolsChanged { tools, .. } => tools.visit_text(visit),
            Self::SessionStartRan(output) => output.text.visit_text(visit),
            Self::FileChanged(change) => change.visit_text(visit),
            Self::RevertStaged(staged) => staged.visit_text(visit),
            Self::TurnAccepted(turn) => turn.visit_text(visit),
            Self::Configured(_)
            | Self::TurnStarted { .. }
            | Self::TurnResumed { .. }
            | Self::TurnSuspended { .. }
            | Self::TurnEnded { .. }
            | Self::CallStarted(_)
            | Self::InputOpened(_)
            | Self::InputAnswered { .. }
            | Self::InputTruncated { .. }
            | Self::Omitted { .. }
            | Self::Retracted { .. }
            | Self::RolledBack { .. }
            | Self::TextLoaded { .. }
            | Self::AgentForked { .. }
            | Self::AgentEnded { .. }
            | Self::Pruned { .. }
            | Self::ToolAllowed { .. }
            | Self::RevertCleared
            | Self::RevertCommitted => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ids::CallId,
        message::{
            body::{Block, Reminder, ReminderReason, ToolCall, ToolResult, Topic},
            media::Part,
        },
        record::{file_change::Blob, loaded_text::TextSource},
        text::Hash,
    };

    const MAIN: AgentId = AgentId::MAIN;

    /// `HASH` in `json` stands for the default hash.
    #[track_caller]
    fn check(record: Record, json: &str) {
        let json = json.replace("HASH", &Hash::default().to_string());
        assert_eq!(serde_json::to_string(&record).unwrap(), json);
        assert_eq!(serde_json::from_str::<Record>(&json).unwrap(), record);
    }

    #[test]
    fn messages_keep_the_text_of_format_1() {
        let parts = || [Part::Text("hi".into())].into();
        check(
            Record::message(MAIN, Body::User(parts())),
            r#"{"said":{"agent":"main","body":{"user":[{"text":"hi"}]}}}"#,
        );
        check(
            Record::MessageAppended {
                agent: AgentId::at(25),
                body: Body::Synthetic("hi".into()),
                placement: Placement::BeforeLast,
                wakes: true,
                key: Some("k".into()),
            },
            r#"{"said":{"agent":"a25","body":{"synthetic":"hi"},"placement":"before_last","wakes":true,"key":"k"}}"#,
        );
        let result = ToolResult::new(CallId::at(10, 0), parts(), false);
        check(
            Record::message(MAIN, Body::Tool(result)),
            r#"{"said":{"agent":"main","body":{"tool":{"call":"c00000a00","parts":[{"text":"hi"}],"is_error":false}}}}"#,
        );
        let topic = Topic::SessionStart("shop".parse().unwrap());
        let reminder = Reminder {
            topic,
            state: "-".into(),
            text: "hi".into(),
            reason: ReminderReason::First,
            is_trusted: false,
        };
        check(
            Record::message(MAIN, Body::Reminder(reminder)),
            r#"{"said":{"agent":"main","body":{"reminder":{"topic":{"greeting":"shop"},"state":"-","text":"hi","reason":"first"}}}}"#,
        );
    }

    #[test]
    fn requests_keep_the_text_of_format_1() {
        let started = |purpose, recipe: &str, summary| Record::RequestStarted {
            agent: MAIN,
            purpose,
            model: "m".into(),
            catalog: CatalogVersion::default(),
            told: None,
            loaded_from: None,
            is_use: false,
            recipe: recipe.to_owned(),
            summary,
            escaped: false,
            params: None,
        };
        check(
            started(Purpose::Step, "chat1", None),
            r#"{"requested":{"agent":"main","purpose":"step","model":"m","catalog":{"generation":0,"hash":"HASH"},"recipe":"chat1"}}"#,
        );
        let summary = SummaryRequest {
            opening: vec![],
            covers: 0..2,
            left_out: vec![],
            unsealed: false,
            closing: vec![],
            max_output_tokens: Some(9),
        };
        check(
            started(Purpose::Summary, "", Some(summary.into())),
            concat!(
                r#"{"requested":{"agent":"main","purpose":"summary","model":"m","catalog":{"generation":0,"hash":"HASH"},"#,
                r#""brief":{"opening":[],"covers":{"start":0,"end":2},"unsealed":false,"closing":[],"max_output_tokens":9}}}"#
            ),
        );
        let call = ToolCall { id: CallId::at(21, 0), name: "look".into(), arguments: "{}".into() };
        let blocks = [Block::Reasoning { text: "hm".into(), seal: None }, Block::Call(call)].into();
        check(
            Record::RequestFinished {
                agent: MAIN,
                answer: Some(Answer { model: "m".into(), blocks }),
                usage: Some(Usage::new(200, 50, 11)),
            },
            concat!(
                r#"{"answered":{"agent":"main","answer":{"model":"m","blocks":[{"reasoning":{"text":"hm"}},"#,
                r#"{"call":{"id":"c00001500","name":"look","arguments":"{}"}}]},"usage":{"input":200,"cached":50,"output":11}}}"#
            ),
        );
    }

    #[test]
    fn the_other_records_keep_the_text_of_format_1() {
        let at = MessageId::at(66);
        let output = SessionStartOutput {
            plugin: "shop".parse().unwrap(),
            content: Hash::default(),
            text: None,
        };
        let change = FileChange {
            path: "/a".into(),
            before: None,
            after: Some(Blob::Utf8("x".into())),
            own_folders: 1,
        };
        let shared = Rebinding::Shared(Text::reference(Hash::default()));
        let cases = [
            (
                Record::Configured(Setting::PluginUpdates(PluginUpdates::Append)),
                r#"{"configured":{"plugin_updates":"append"}}"#,
            ),
            (Record::AgentForked { source: MAIN }, r#"{"agent_forked":{"source":"main"}}"#),
            (Record::AgentEnded { agent: AgentId::at(25) }, r#"{"agent_ended":{"agent":"a25"}}"#),
            (
                Record::BindingUpdated { agent: MAIN, binding: shared },
                r#"{"bound":{"agent":"main","binding":{"shared":{"hash":"HASH"}}}}"#,
            ),
            (
                Record::McpToolsChanged { agent: MAIN, tools: None },
                r#"{"equipped":{"agent":"main","tools":null}}"#,
            ),
            (
                Record::SessionStartRan(output),
                r#"{"greeted":{"plugin":"shop","content":"HASH","text":null}}"#,
            ),
            (
                Record::Compacted { agent: MAIN, summary: "s".into(), through: at, kept: vec![] },
                r#"{"compacted":{"agent":"main","summary":"s","through":"m66"}}"#,
            ),
            (
                Record::Pruned { agent: MAIN, what: Prune::Media { keep: 46 } },
                r#"{"pruned":{"agent":"main","what":{"media":{"keep":46}}}}"#,
            ),
            (Record::PlanApproved { plan: "p".into() }, r#"{"plan_approved":{"plan":"p"}}"#),
            (
                Record::FileChanged(change),
                r#"{"changed":{"path":"/a","before":null,"after":{"utf8":"x"},"own_folders":1}}"#,
            ),
            (
                Record::RevertStaged(StagedRevert { at, earlier: None, files: vec![] }),
                r#"{"revert_staged":{"at":"m66","earlier":null,"files":[]}}"#,
            ),
            (Record::RevertCleared, r#""revert_cleared""#),
            (Record::RevertCommitted, r#""revert_committed""#),
        ];
        for (record, json) in cases {
            check(record, json);
        }
    }

    #[test]
    fn a_grant_that_format_1_recorded_is_read() {
        let grant = Grant { tool: "shell".to_owned(), is_read_only: true, plugin: None };
        let record = serde_json::from_str::<Record>(r#"{"allowed":{"tool":"shell read-only"}}"#);
        assert_eq!(record.unwrap(), Record::ToolAllowed { grant });
    }

    #[test]
    fn the_records_of_format_2_keep_their_text() {
        check(
            Record::Configured(Setting::Profile("clerk".into())),
            r#"{"configured":{"profile":"clerk"}}"#,
        );
        let source = TextSource::Skill { plugin: None, name: "tidy".to_owned() };
        check(
            Record::TextLoaded {
                agent: MAIN,
                text: LoadedText { source, version: Hash::default() },
            },
            r#"{"text_loaded":{"agent":"main","text":{"source":{"skill":{"plugin":null,"name":"tidy"}},"version":"HASH"}}}"#,
        );
        check(
            Record::RequestStarted {
                agent: MAIN,
                purpose: Purpose::Step,
                model: "m".into(),
                catalog: CatalogVersion::default(),
                told: None,
                loaded_from: None,
                is_use: false,
                recipe: String::new(),
                summary: None,
                escaped: true,
                params: None,
            },
            r#"{"requested":{"agent":"main","purpose":"step","model":"m","catalog":{"generation":0,"hash":"HASH"},"escaped":true}}"#,
        );
    }
}
