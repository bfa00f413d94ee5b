//! The JSON for values that are too rare to appear in `tests/stored`.

use onbook_protocol::{
    AgentSnapshot, AnswerValue, Diagnostic, Entry, HookEvent, PluginFormat, Record, ReminderReason,
    RemovedReminder, SegmentSource, Skill, StepState, ToolDeclarer, ToolResult, TurnWork,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{StoredFormat, observed::assert_json_contains};

#[track_caller]
fn read_back<T: Serialize + DeserializeOwned>(stored: Value) {
    let read: Vec<T> = serde_json::from_value(stored.clone()).unwrap();
    assert_json_contains(&json!(read), &stored, std::any::type_name::<T>());
}

#[test]
fn rare_session_values_deserialise() {
    read_back::<StepState>(json!(["closed", "asking", { "calling": ["call-1"] }]));
    read_back::<SegmentSource>(json!(["builtin", "template", "agents_md", "skills", "plugins"]));
    read_back::<ReminderReason>(json!(["first", "switch", "changed", "compaction", "revert"]));
    read_back::<RemovedReminder>(json!([{ "topic": "mode", "state": "plan", "to": "revert" }]));
    read_back::<ToolResult>(json!([{ "call": "call-1", "parts": [], "is_error": true }]));
}

#[test]
fn rare_turn_values_of_format_2_deserialise() {
    read_back::<TurnWork>(json!(["wake", "continue"]));
    read_back::<ToolDeclarer>(json!(["admin", "user", "page"]));
    read_back::<AnswerValue>(json!([{ "reject": { "reason": "no" } }, "abandoned", "timed_out"]));
    read_back::<ToolResult>(
        json!([{ "call": "c", "parts": [], "is_error": false, "hook_bytes": 5 }]),
    );
}

#[test]
fn a_snapshot_in_the_middle_of_a_step_reads_back() {
    let export = StoredFormat::numbered(1).text("export.jsonl");
    let mut entry: Value = serde_json::from_str(export.lines().nth(1).unwrap()).unwrap();
    let snapshot = &mut entry["data"]["snapshot"];
    let mut agent = snapshot["main"].clone();
    agent["step"] = json!("asking");
    agent["lost"] = json!([{ "topic": "date", "state": "2026-03-14", "to": "compaction" }]);
    agent["held"] = json!([{ "id": "m7", "body": { "synthetic": "Go on" } }]);
    read_back::<AgentSnapshot>(json!([agent]));
    snapshot["others"] = json!([agent]);
    read_back::<Entry<Record>>(json!([{ "v": 1, "at": 0, "data": entry["data"] }]));
}

#[test]
fn rare_catalog_values_deserialise() {
    let events = "SessionStart SessionEnd UserPromptSubmit PreToolUse PermissionRequest \
        Notification PostToolUse PostToolUseFailure AfterTool Stop StopFailure Interrupt \
        SubagentStart SubagentStop PreCompact PostCompact";
    read_back::<HookEvent>(events.split(' ').collect());
    read_back::<PluginFormat>(json!(["kimi", "claude", "codex", "gemini", "skills", "memory"]));
    let found =
        |severity| json!({ "severity": severity, "code": "c", "file": "f", "message": "m" });
    read_back::<Diagnostic>(["info", "warning", "error"].map(found).into());
    read_back::<Skill>(json!([{
        "name": "n", "description": "d", "file": "f", "user_only": true, "model_only": true,
        "hint": "h", "inline": "i",
    }]));
}
