//! A session's events as they are sent in a stream, and the stream of a whole session.

use std::{future::pending, sync::Arc};

use onbook_protocol::{
    AgentId, CallId, ConversationCall, ConversationFile, ConversationItem, ConversationItemKind,
    ConversationRole, Event, Input, InputId, MessageId, ModeId, Moment, Seq, SessionId, StopReason,
    Stored, ToolEnd, TurnId, Update, Usage, WarningCode,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{
    call::ApiRequest,
    error::ErrorView,
    sse::{EncodedEvents, EventSource, StreamStatus},
    types::TurnView,
};
use crate::{
    api::{Session, Updates},
    cluster::SessionWatch,
};

/// The data of one server-sent event.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[schemars(rename = "Event")]
pub enum StreamEvent {
    /// The first event of a session's stream. Drop the earlier events that have its id, since they come again.
    Subscribed { running: bool },
    /// All that the client had missed has been sent.
    CaughtUp,
    /// The first event of a turn's stream.
    Accepted { turn_id: TurnId },
    /// A turn or a compaction has begun.
    Started,
    /// A whole message: a prompt, or an answer that was stored while the client was away.
    Message {
        message_id: Option<MessageId>,
        role: ConversationRole,
        text: String,
        reasoning: Option<String>,
        files: Vec<ConversationFile>,
        calls: Vec<ConversationCall>,
    },
    /// The next piece of the answer.
    Text { text: String },
    /// The next piece of the model's reasoning.
    Reasoning { text: String },
    /// The text and reasoning that were sent under this event's id are void, and are not stored.
    Void,
    /// The model has called a tool.
    ToolCall { call_id: CallId, tool: String, arguments: Value, title: String },
    /// The call has been allowed, and is running.
    ToolStarted { call_id: CallId },
    /// More of a running call's output.
    ToolOutput { call_id: CallId, text: String },
    /// The call is over.
    ToolResult { call_id: CallId, text: String, is_error: bool },
    /// A call waits for an answer. An input that is still open may be sent again.
    Input { input: Arc<Input> },
    /// An input has been answered, or is no longer needed.
    InputClosed { input_id: InputId },
    /// The turn can go on only when an input is answered.
    Waiting,
    /// A model request has finished.
    Usage { usage: Usage, context_used: u64, context_window: u64 },
    /// Something went wrong, and the session goes on.
    Warning { code: WarningCode, message: String },
    /// The session has a new title.
    Title { title: String },
    /// The mode was switched.
    Mode { mode: ModeId },
    /// Older history has become a summary.
    Compacted,
    /// The history has changed other than by growing. Drop what you have, and read it again.
    Reload,
    /// The turn is over.
    Ended { stop_reason: StopReason },
    /// The turn has failed.
    Failed { error: ErrorView },
    /// The last event of a turn's stream: the turn, which has ended or is waiting.
    Turn { turn: Box<TurnView> },
}

impl StreamEvent {
    pub fn of(event: Event) -> Option<Self> {
        Some(match event {
            Event::Started => Self::Started,
            Event::Stored(stored) => return Self::of_stored(&stored),
            Event::Reset => Self::Reload,
            Event::Text(text) => Self::Text { text },
            Event::Reasoning(text) => Self::Reasoning { text },
            Event::Void => Self::Void,
            Event::ToolCall(call) => Self::ToolCall {
                call_id: call.id.clone(),
                tool: call.name.clone(),
                arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
                title: call.preview.title.clone(),
            },
            Event::Input(input) => Self::Input { input },
            Event::InputClosed(input_id) => Self::InputClosed { input_id },
            Event::Waiting => Self::Waiting,
            Event::ToolStarted(call_id) => Self::ToolStarted { call_id },
            Event::ToolOutput(call_id, text) => Self::ToolOutput { call_id, text },
            Event::ToolEnded(end) => Self::of_result(*end),
            Event::Usage(usage) => Self::Usage {
                usage: usage.request,
                context_used: usage.context_used,
                context_window: usage.context_window,
            },
            Event::Warning(warning) => {
                Self::Warning { code: warning.code, message: warning.message }
            }
            Event::Mode(mode) => Self::Mode { mode },
            Event::Title(title) => Self::Title { title },
            Event::Compacted => Self::Compacted,
            Event::Ended(Ok(stop_reason)) => Self::Ended { stop_reason },
            Event::Ended(Err(error)) => Self::Failed { error: (&error).into() },
            _ => return None,
        })
    }

    fn of_stored(stored: &Stored) -> Option<Self> {
        if let Some(end) = stored.tool_end() {
            return Some(Self::of_result(end));
        }
        let item = ConversationItem::of(&stored.message, Moment::default())?;
        if item.kind == ConversationItemKind::Compaction {
            return Some(Self::Compacted);
        }
        let ConversationItem { message_id, role, text, reasoning, files, calls, .. } = item;
        Some(Self::Message { message_id, role, text, reasoning, files, calls })
    }

    fn of_result(ToolEnd { id, text, is_error, .. }: ToolEnd) -> Self {
        Self::ToolResult { call_id: id, text, is_error }
    }
}

/// All of a session's events. The stream ends wherever its client must connect again to miss nothing: when
/// it has fallen behind, and when another node takes the session.
pub struct SessionEvents {
    pub call: Arc<ApiRequest>,
    pub session: Session,
    pub updates: Updates,
    pub moves: Option<MoveWatch>,
    /// The cursor at which the replay of what was missed ends, until that is reached.
    pub replay_end: Option<Seq>,
}

/// Watches one session for being loaded on any node.
pub struct MoveWatch {
    watch: SessionWatch,
    session: SessionId,
}

impl MoveWatch {
    /// `None` outside a cluster.
    pub fn start(call: &ApiRequest, session: &SessionId) -> Option<Self> {
        let watcher = call.state.shared.cluster_watcher.as_ref()?;
        let watch = SessionWatch::new(watcher, call.credentials.identity.tenant());
        watch.add(session);
        Some(Self { watch, session: session.clone() })
    }
}

impl Drop for MoveWatch {
    fn drop(&mut self) {
        self.watch.remove(&self.session);
    }
}

impl SessionEvents {
    /// The whole replay has been queued since the subscription began. Its end gets an event of its own, so that
    /// a client that reconnects is not sent it again.
    fn next_replayed(&mut self, end: Seq, frames: &mut EncodedEvents) -> Option<Update> {
        let update = self.updates.try_next();
        if update.as_ref().is_none_or(|update| update.cursor >= end) {
            self.replay_end = None;
            frames.push_with_id(end, &StreamEvent::CaughtUp);
        }
        update
    }

    /// `None` once the stream must end.
    async fn next_live(&mut self) -> Option<Update> {
        let moved = async {
            let Some(moves) = &self.moves else { return pending().await };
            moves.watch.next_moved().await;
            while self.session.state_if_live().await.is_ok_and(|state| state.is_some()) {
                moves.watch.next_moved().await;
            }
        };
        tokio::select! {
            biased;
            update = self.updates.next() => update,
            () = moved => None,
        }
    }
}

impl EventSource for SessionEvents {
    async fn next(&mut self, frames: &mut EncodedEvents) -> StreamStatus {
        let update = match self.replay_end {
            Some(end) => {
                let Some(update) = self.next_replayed(end, frames) else {
                    return StreamStatus::Continue;
                };
                Some(update)
            }
            None => self.next_live().await,
        };
        let (Some(update), Ok(access)) = (update, self.call.access()) else {
            return StreamStatus::End;
        };
        if update.agent != AgentId::MAIN && !update.event.concerns_parent() {
            return StreamStatus::Continue;
        }
        let has_lagged =
            matches!(&update.event, Event::Warning(it) if it.code == WarningCode::Lagged);
        if let Some(event) =
            access.shown_event(&update.session, update.event).and_then(StreamEvent::of)
        {
            frames.push_with_id(update.cursor, &event);
        }
        if has_lagged { StreamStatus::End } else { StreamStatus::Continue }
    }
}
