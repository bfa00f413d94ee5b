//! Converts tool calls and their progress to ACP.

use agent_client_protocol_schema::v1::{
    self as acp, SessionUpdate, ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields,
};
use onbook_protocol::{CallId, Diff, ToolEnd, ToolKind, ToolUse};
use serde_json::Value;

pub fn to_acp(call: &ToolUse) -> acp::ToolCall {
    let preview = &call.preview;
    let detail = preview.detail.iter().map(|text| text.as_str().into());
    let content = detail.chain(preview.diff.iter().map(diff_content)).collect();
    acp::ToolCall::new(call.id.to_string(), &preview.title)
        .name(call.name.clone())
        .kind(acp_kind(preview.kind))
        .locations(preview.locations.iter().map(ToolCallLocation::new).collect())
        .content(content)
        .raw_input(serde_json::from_str::<Value>(&call.arguments).ok())
}

/// Shows, below the call's preview, that only an admin can let it run.
pub fn waits_for_admin(call: &ToolUse) -> SessionUpdate {
    let mut content = to_acp(call).content;
    content.push("This call is waiting for an admin's approval.".into());
    update(&call.id, ToolCallUpdateFields::new().status(ToolCallStatus::Pending).content(content))
}

pub fn started(id: &CallId) -> SessionUpdate {
    update(id, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress))
}

/// An update replaces a call's content, so `text` must be all the output that is to be shown.
pub fn output(id: &CallId, text: &str) -> SessionUpdate {
    update(id, ToolCallUpdateFields::new().content(vec![text.into()]))
}

pub fn ended(end: &ToolEnd) -> SessionUpdate {
    let status = if end.is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
    let mut content: Vec<_> = end.diff.iter().map(diff_content).collect();
    content.push(end.text.as_str().into());
    update(&end.id, ToolCallUpdateFields::new().status(status).content(content))
}

fn update(id: &CallId, fields: ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.to_string(), fields))
}

fn diff_content(diff: &Diff) -> ToolCallContent {
    acp::Diff::new(&diff.path, &diff.new).old_text(diff.old.clone()).into()
}

fn acp_kind(kind: ToolKind) -> acp::ToolKind {
    match kind {
        ToolKind::Read => acp::ToolKind::Read,
        ToolKind::Edit => acp::ToolKind::Edit,
        ToolKind::Search => acp::ToolKind::Search,
        ToolKind::Execute => acp::ToolKind::Execute,
        ToolKind::Think => acp::ToolKind::Think,
        ToolKind::SwitchMode => acp::ToolKind::SwitchMode,
        _ => acp::ToolKind::Other,
    }
}
