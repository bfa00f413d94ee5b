//! `onbook session messages`.

use onbook::{ConversationCall, ConversationItem, ConversationItemKind, Session};
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, excerpt},
};

pub async fn list(session: &Session, output: Output) -> CliResult {
    let mut items = session.messages(None, usize::MAX).await?;
    items.reverse();
    output.result(&json!({ "messages": items }), || match &items[..] {
        [] => vec!["The session has no messages.".to_owned()],
        all => all.iter().map(describe).collect(),
    })
}

/// Text is indented, so that it cannot look like another item's heading.
fn describe(item: &ConversationItem) -> String {
    let label = match item.kind {
        ConversationItemKind::Message => item.role.as_str(),
        mark => mark.as_str(),
    };
    let mut lines = Vec::from_iter(item.text.lines().map(str::to_owned));
    for file in &item.files {
        lines.push(format!("[{}]", excerpt(file.name.as_ref().unwrap_or(&file.media_type))));
    }
    for call in &item.calls {
        lines.extend(describe_call(call));
    }
    let body = lines.iter().map(|line| format!("\n    {line}"));
    format!("{} {label}{}", item.at, String::from_iter(body))
}

fn describe_call(call: &ConversationCall) -> Vec<String> {
    let mut lines = vec![format!("* {} {}", call.tool, excerpt(&call.arguments.to_string()))];
    for approval in &call.approvals {
        let by = approval.by.as_ref().map(|name| format!(" by {}", excerpt(name)));
        lines.push(format!("  {}: {}{}", approval.tool, approval.outcome, by.unwrap_or_default()));
    }
    if let Some(result) = &call.result {
        let label = if result.is_error { "failed" } else { "result" };
        lines.push(format!("  {label}: {}", excerpt(&result.text)));
    }
    lines
}
