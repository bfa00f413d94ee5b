//! Turns a session's events, live or replayed, into ACP notifications.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use agent_client_protocol_schema::v1::{
    self as acp, ConfigOptionUpdate, ContentBlock, ContentChunk, CurrentModeUpdate, Notice,
    NoticeSeverity, SessionInfoUpdate, SessionUpdate,
};
use onbook_protocol::{
    AgentId, Approver, CallId, CommandSummary, ErrorFields, Event, InputKind, Origin, PartView,
    Seq, SessionId, Stored, Update, Warning, WarningCode,
};
use serde::Serialize;
use serde_json::json;

use super::{
    client::Client,
    convert::{calls, content, options},
    outgoing_requests::{ClosedInputs, OutgoingRequests},
    rpc::Outbox,
    wire::{CursorMeta, EventNotification, SessionEvent, WarningNotification, response_meta},
};
use crate::access::ClientTransport;

/// How much of the end of a running tool call's output is shown.
const MAX_TOOL_OUTPUT_BYTES: usize = 8 * 1024;
/// Longer text is split into several notifications, since clients limit the size of messages too.
const MAX_CHUNK_BYTES: usize = 256 * 1024;
/// Ends a void message, for the clients that show all text as it comes.
pub const VOID_MARK: &str = "\n\n[This attempt failed, so its text is void.]\n\n";

/// Encodes the updates of all of one connection's sessions.
#[derive(Default)]
pub struct UpdateEncoder {
    /// The end of each running call's output. An ACP update replaces a call's content, so each must
    /// repeat the earlier output.
    tool_outputs: BTreeMap<SessionId, BTreeMap<CallId, String>>,
}

impl UpdateEncoder {
    /// A subagent's tool calls and permission requests are sent as its session's.
    pub fn encode(
        &mut self,
        update: Update,
        client: &Client,
        requests: &mut OutgoingRequests,
        outbox: &mut Outbox,
    ) {
        let Update { session, agent, cursor, event, .. } = update;
        if agent != AgentId::MAIN && !event.concerns_parent() {
            return;
        }
        let mut notifier = SessionNotifier { client, session: &session, cursor, outbox };
        if let Event::Permission(permission) = &event
            && permission.input().approver == Approver::Admin
            && client.access.is_user()
        {
            notifier.send(calls::waits_for_admin(permission.call()));
        }
        let Some(event) = client.access.shown_event(&session, event) else { return };
        match event {
            Event::Warning(warning) => notifier.send_warning(warning),
            Event::Started => notifier.send_event(SessionEvent::Started),
            Event::Compacted => notifier.send_event(SessionEvent::Compacted),
            Event::Reset => notifier.send_event(SessionEvent::Reload),
            Event::Ended(outcome) => {
                self.tool_outputs.remove(&session);
                requests.withdraw(&session, ClosedInputs::All, notifier.outbox);
                notifier.send_event(match outcome {
                    Ok(stop_reason) => SessionEvent::Ended { stop_reason },
                    Err(error) => SessionEvent::Failed {
                        error: ErrorFields::of(&error),
                        message: error.to_string(),
                    },
                });
            }
            Event::Stored(stored) => notifier.send_stored_message(&stored),
            Event::Text(text) => {
                notifier.send_text(SessionUpdate::AgentMessageChunk, &text, &attempt_id(cursor));
            }
            Event::Reasoning(text) => {
                notifier.send_text(SessionUpdate::AgentThoughtChunk, &text, &attempt_id(cursor));
            }
            Event::Void => notifier.send_void(attempt_id(cursor)),
            Event::ToolCall(call) => notifier.send(SessionUpdate::ToolCall(calls::to_acp(&call))),
            Event::Input(input) => {
                if input.kind == InputKind::Tool {
                    client.wants_events.store(true, Relaxed);
                    if matches!(client.access.transport, ClientTransport::Stdio) {
                        requests.note_tool_input(input.id().clone());
                    }
                }
                notifier.send_event(SessionEvent::Input { input });
            }
            Event::Permission(permission) => requests.send_permission_request(permission, outbox),
            Event::InputClosed(input_id) => {
                requests.withdraw(&session, ClosedInputs::One(&input_id), notifier.outbox);
                notifier.send_event(SessionEvent::InputClosed { input_id });
            }
            Event::ToolStarted(call) => {
                requests.withdraw(&session, ClosedInputs::OfCall(&call), notifier.outbox);
                notifier.send(calls::started(&call));
            }
            Event::ToolOutput(call, text) => {
                let output = self.append_tool_output(&session, &call, &text);
                notifier.send(calls::output(&call, output));
            }
            Event::ToolEnded(end) => {
                if let Some(outputs) = self.tool_outputs.get_mut(&session) {
                    outputs.remove(&end.id);
                }
                requests.withdraw(&session, ClosedInputs::OfCall(&end.id), notifier.outbox);
                notifier.send(calls::ended(&end));
            }
            Event::Usage(usage) => {
                let update = acp::UsageUpdate::new(usage.context_used, usage.context_window);
                notifier.send(SessionUpdate::UsageUpdate(update));
            }
            Event::Mode(mode) => {
                let update = CurrentModeUpdate::new(mode.to_string());
                notifier.send(SessionUpdate::CurrentModeUpdate(update));
            }
            Event::Configured(summary) => {
                let update = ConfigOptionUpdate::new(options::config(client, &summary));
                notifier.send(SessionUpdate::ConfigOptionUpdate(update));
            }
            Event::Commands(commands) => notifier.send(available_commands(&commands)),
            Event::Title(title) => {
                let update = SessionInfoUpdate::new().title(title);
                notifier.send(SessionUpdate::SessionInfoUpdate(update));
            }
            _ => {}
        }
    }

    /// Returns the end of the call's output so far.
    fn append_tool_output(&mut self, session: &SessionId, call: &CallId, text: &str) -> &str {
        let outputs = self.tool_outputs.entry(session.clone()).or_default();
        let output = outputs.entry(call.clone()).or_default();
        output.push_str(text);
        let excess = output.len().saturating_sub(MAX_TOOL_OUTPUT_BYTES);
        output.drain(..output.ceil_char_boundary(excess));
        output
    }
}

/// The notifications for a session that has just been opened: its commands, and `warnings`. They
/// must follow the response, since that is where the client learns a new session's id.
pub fn after_open(
    client: &Client,
    session: &SessionId,
    cursor: Seq,
    warnings: Vec<Warning>,
) -> Outbox {
    let mut outbox = Outbox::default();
    let mut notifier = SessionNotifier { client, session, cursor, outbox: &mut outbox };
    let commands = client.access.tenant.plugins().cached_commands();
    if !commands.is_empty() {
        notifier.send(available_commands(&commands));
    }
    for warning in warnings {
        notifier.send_warning(warning);
    }
    outbox
}

/// Writes notifications about one session, all with the same cursor.
struct SessionNotifier<'a> {
    client: &'a Client,
    session: &'a SessionId,
    cursor: Seq,
    outbox: &'a mut Outbox,
}

/// The params of `session/update`. ACP's own type would allocate a map for each update's `_meta`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UpdateNotification<'a> {
    session_id: &'a SessionId,
    update: SessionUpdate,
    #[serde(rename = "_meta")]
    meta: CursorMeta,
}

/// One of the variants of [`SessionUpdate`] that hold a chunk of a message.
type ChunkKind = fn(ContentChunk) -> SessionUpdate;

impl SessionNotifier<'_> {
    fn send_stored_message(&mut self, stored: &Stored) {
        if let Some(end) = stored.tool_end() {
            return self.send(calls::ended(&end));
        }
        let message = stored.message();
        let kind: ChunkKind = match message.origin() {
            Origin::User | Origin::Synthetic => SessionUpdate::UserMessageChunk,
            Origin::Model => SessionUpdate::AgentMessageChunk,
            Origin::Checkpoint => SessionUpdate::AgentThoughtChunk,
            // Reminders are only for the model.
            _ => return,
        };
        let message_id = &message.id().to_string();
        for part in message.parts() {
            match part {
                PartView::Text(text) => self.send_text(kind, text, message_id),
                PartView::Reasoning { text, .. } => {
                    self.send_text(SessionUpdate::AgentThoughtChunk, text, message_id);
                }
                PartView::Media { media_type, base64, name, .. } => {
                    let block = content::media_block(media_type, base64, name);
                    self.send(kind(content_chunk(block, message_id)));
                }
                PartView::Call { id, name, arguments, .. } => {
                    let call =
                        self.client.access.tenant.describe_call(id, name, arguments, stored.cwd());
                    self.send(SessionUpdate::ToolCall(calls::to_acp(&call)));
                }
                _ => {}
            }
        }
    }

    fn send_text(&mut self, kind: ChunkKind, mut text: &str, message_id: &str) {
        while !text.is_empty() {
            let (chunk, rest) = text.split_at(text.floor_char_boundary(MAX_CHUNK_BYTES));
            self.send(kind(content_chunk(chunk.into(), message_id)));
            text = rest;
        }
    }

    fn send_void(&mut self, message_id: String) {
        let meta = response_meta(json!({ "void": true }));
        let mark = content_chunk(VOID_MARK.into(), &message_id).meta(meta);
        self.send(SessionUpdate::AgentMessageChunk(mark));
        self.send_event(SessionEvent::Void { message_id });
    }

    fn send(&mut self, update: SessionUpdate) {
        let meta = CursorMeta::Onbook { seq: self.cursor };
        let notification = UpdateNotification { session_id: self.session, update, meta };
        self.outbox.notify("session/update", &notification);
    }

    fn send_warning(&mut self, warning: Warning) {
        let notification = WarningNotification {
            session_id: self.session.clone(),
            code: warning.code,
            message: warning.message,
            after_seq: (warning.code == WarningCode::Lagged).then_some(self.cursor),
        };
        self.outbox.notify(WarningNotification::METHOD, &notification);
        if self.client.wants_notices.load(Relaxed) {
            let notice = Notice::new(NoticeSeverity::Warning, notification.message);
            self.send(SessionUpdate::Notice(notice));
        }
    }

    fn send_event(&mut self, event: SessionEvent) {
        if self.client.wants_events.load(Relaxed) {
            let notification =
                EventNotification { session_id: self.session.clone(), seq: self.cursor, event };
            self.outbox.notify(EventNotification::METHOD, &notification);
        }
    }
}

/// The message id of streamed text. The cursor moves before each model request and stands still
/// while its answer streams, so each attempt has its own id.
fn attempt_id(cursor: Seq) -> String {
    format!("a{cursor}")
}

fn content_chunk(content: ContentBlock, message_id: &str) -> ContentChunk {
    ContentChunk::new(content).message_id(acp::MessageId::new(message_id.to_owned()))
}

fn available_commands(commands: &[CommandSummary]) -> SessionUpdate {
    let to_acp = |command: &CommandSummary| {
        let input = command.hint.as_ref().map(acp::UnstructuredCommandInput::new);
        acp::AvailableCommand::new(&command.name, &command.description)
            .input(input.map(acp::AvailableCommandInput::Unstructured))
    };
    let update = acp::AvailableCommandsUpdate::new(commands.iter().map(to_acp).collect());
    SessionUpdate::AvailableCommandsUpdate(update)
}
