//! The hook inputs and matchers of each plugin format.

use onbook::{Effect, HookError, Tool, ToolContext, ToolOutput, async_trait};
use serde_json::{Value, json};

use super::{HookFixture, LOG, plugin, shell, write};
use crate::support::mock::{DEFAULT_ANSWER, Reply};

const SHARED: &str = "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse \
    SubagentStart SubagentStop Stop PreCompact PostCompact SessionEnd";

/// Triggers every hook event, checks the common fields, and returns the inputs without them.
async fn trigger_every_event(format: &str, events: &str, common: Value) -> Vec<Value> {
    let hooks: Vec<_> = events.split_whitespace().map(|event| (event, LOG)).collect();
    let fixture = HookFixture::new(format, &hooks).await;
    let task = Reply::call("task", json!({ "prompt": "Help" }));
    let result =
        fixture.run_turn([shell("printf hi"), shell("exit 1"), task, Reply::say("Helped")]).await;
    assert_eq!(result.warnings, [""; 0]);
    fixture.compact_with_summary().await;
    fixture.run_turn([Reply::error(401, "No key.")]).await.outcome.unwrap_err();
    let (turn, _gate) = fixture.start_held_turn("Go").await;
    turn.cancel();
    turn.finish().await.unwrap();
    fixture.unload().await;

    let mut inputs = fixture.take_inputs();
    for input in inputs.iter_mut().map(|input| input.as_object_mut().unwrap()) {
        let mut take = |key: &str| input.remove(key);
        assert_eq!(take("session_id"), Some(fixture.id().as_str().into()));
        assert_eq!(take("cwd"), Some(json!(fixture.env.files.project())));
        assert_eq!(take("timestamp").is_some(), format == "gemini");
        for (key, value) in common.as_object().unwrap() {
            assert_eq!(take(key).as_ref(), Some(value));
        }
        for key in ["tool_use_id", "tool_call_id", "agent_id", "error_details", "error_message"] {
            input.entry(key).and_modify(|value| *value = "…".into());
        }
    }
    inputs
}

/// Checks the order of all events, and the whole input of the first of each kind.
#[track_caller]
fn assert_inputs(inputs: &[Value], order: &str, firsts: Value) {
    let mut names = Vec::new();
    let mut seen = json!({});
    for mut input in inputs.iter().cloned() {
        let name = input.as_object_mut().unwrap().remove("hook_event_name").unwrap();
        names.push(name.as_str().unwrap().to_owned());
        seen.as_object_mut().unwrap().entry(name.as_str().unwrap()).or_insert(input);
    }
    assert_eq!((names.join(" "), seen), (order.to_owned(), firsts));
}

/// The expected hook input for the first tool call.
fn tool_input(name: &str, id: Option<&str>, more: Value) -> Value {
    let mut input = more;
    input["tool_name"] = name.into();
    input["tool_input"] = json!({ "command": "printf hi" });
    if let Some(key) = id {
        input[key] = "…".into();
    }
    input
}

#[tokio::test]
async fn claude_hooks_receive_every_event() {
    let events = format!("{SHARED} Notification PostToolUseFailure StopFailure");
    let common = json!({ "transcript_path": "", "permission_mode": "default" });
    let inputs = trigger_every_event("claude", &events, common).await;
    let call = |more| tool_input("Bash", Some("tool_use_id"), more);
    let mut failure = call(json!({ "error": "[exit code 1]" }));
    failure["tool_input"]["command"] = "exit 1".into();
    assert_inputs(
        &inputs,
        "SessionStart UserPromptSubmit PreToolUse PermissionRequest Notification PostToolUse \
         PreToolUse PermissionRequest Notification PostToolUseFailure PreToolUse SubagentStart \
         SubagentStop PostToolUse Stop PreCompact PostCompact SessionStart UserPromptSubmit \
         StopFailure UserPromptSubmit SessionEnd",
        json!({
            "SessionStart": { "source": "startup" },
            "UserPromptSubmit": { "prompt": "Go" },
            "PreToolUse": call(json!({})),
            "PermissionRequest": call(json!({})),
            "Notification": {
                "notification_type": "permission_prompt",
                "message": "Permission is needed: printf hi",
                "details": { "tool_name": "Bash" },
            },
            "PostToolUse": call(json!({
                "tool_response": { "stdout": "hi", "stderr": "", "interrupted": false },
            })),
            "PostToolUseFailure": failure,
            "SubagentStart": { "agent_id": "…", "agent_type": "default" },
            "SubagentStop": {
                "agent_id": "…",
                "agent_type": "default",
                "last_assistant_message": "Helped",
                "stop_hook_active": false,
            },
            "Stop": { "last_assistant_message": DEFAULT_ANSWER, "stop_hook_active": false },
            "PreCompact": { "trigger": "manual" },
            "PostCompact": {
                "trigger": "manual",
                "compact_summary":
                    "The earlier conversation was replaced by this summary of it.\n\nThey talked.",
            },
            "StopFailure": { "error": "model-error", "error_details": "…" },
            "SessionEnd": { "reason": "other" },
        }),
    );
}

#[tokio::test]
async fn codex_hooks_receive_every_event() {
    let common = json!({ "transcript_path": null, "permission_mode": "default" });
    let inputs = trigger_every_event("codex", &format!("{SHARED} Interrupt"), common).await;
    let call = |more| tool_input("Bash", Some("tool_use_id"), more);
    assert_inputs(
        &inputs,
        "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse PreToolUse \
         PermissionRequest PostToolUse PreToolUse SubagentStart SubagentStop PostToolUse Stop \
         PreCompact PostCompact SessionStart UserPromptSubmit UserPromptSubmit Interrupt SessionEnd",
        json!({
            "SessionStart": { "source": "startup" },
            "UserPromptSubmit": { "prompt": "Go" },
            "PreToolUse": call(json!({})),
            "PermissionRequest": call(json!({})),
            "PostToolUse": call(json!({ "tool_response": "hi" })),
            "SubagentStart": { "agent_id": "…", "agent_type": "default" },
            "SubagentStop": {
                "agent_id": "…",
                "agent_type": "default",
                "last_assistant_message": "Helped",
                "stop_hook_active": false,
            },
            "Stop": { "last_assistant_message": DEFAULT_ANSWER, "stop_hook_active": false },
            "PreCompact": { "trigger": "manual" },
            "PostCompact": { "trigger": "manual" },
            "Interrupt": { "reason": "cancelled" },
            "SessionEnd": { "reason": "other" },
        }),
    );
}

#[tokio::test]
async fn kimi_hooks_receive_every_event() {
    let events = format!("{SHARED} PostToolUseFailure StopFailure Interrupt");
    let inputs = trigger_every_event("kimi", &events, json!({})).await;
    let call = |more| tool_input("Bash", Some("tool_call_id"), more);
    let mut failure = call(json!({ "error": { "message": "[exit code 1]" } }));
    failure["tool_input"]["command"] = "exit 1".into();
    assert_inputs(
        &inputs,
        "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse PreToolUse \
         PermissionRequest PostToolUseFailure PreToolUse SubagentStart SubagentStop PostToolUse \
         Stop PreCompact PostCompact UserPromptSubmit StopFailure UserPromptSubmit Interrupt \
         SessionEnd",
        json!({
            "SessionStart": { "source": "startup" },
            "UserPromptSubmit": { "prompt": [{ "type": "text", "text": "Go" }] },
            "PreToolUse": call(json!({})),
            "PermissionRequest": call(json!({})),
            "PostToolUse": call(json!({ "tool_output": "hi" })),
            "PostToolUseFailure": failure,
            "SubagentStart": { "agent_id": "…", "agent_name": "default", "prompt": "Help" },
            "SubagentStop": { "agent_id": "…", "agent_name": "default", "response": "Helped" },
            "Stop": { "stop_hook_active": false },
            "PreCompact": { "trigger": "manual" },
            "PostCompact": { "trigger": "manual" },
            "StopFailure": { "error_type": "model-error", "error_message": "…" },
            "Interrupt": { "reason": "cancelled" },
            "SessionEnd": { "reason": "exit" },
        }),
    );
}

#[tokio::test]
async fn gemini_hooks_receive_every_event() {
    let events = "SessionStart BeforeAgent BeforeTool Notification AfterTool AfterAgent PreCompress SessionEnd";
    let inputs = trigger_every_event("gemini", events, json!({ "transcript_path": "" })).await;
    let call = |more| tool_input("run_shell_command", None, more);
    assert_inputs(
        &inputs,
        "SessionStart BeforeAgent BeforeTool Notification AfterTool BeforeTool Notification \
         AfterTool BeforeTool AfterTool AfterAgent PreCompress BeforeAgent BeforeAgent SessionEnd",
        json!({
            "SessionStart": { "source": "startup" },
            "BeforeAgent": { "prompt": "Go" },
            "BeforeTool": call(json!({})),
            "Notification": {
                "notification_type": "ToolPermission",
                "message": "Permission is needed: printf hi",
                "details": { "tool_name": "run_shell_command" },
            },
            "AfterTool": call(json!({ "tool_response": { "llmContent": "hi", "returnDisplay": "hi" } })),
            "AfterAgent": { "prompt_response": DEFAULT_ANSWER, "stop_hook_active": false },
            "PreCompress": { "trigger": "manual" },
            "SessionEnd": { "reason": "exit" },
        }),
    );
}

fn pre_tool_event(format: &str) -> &'static str {
    if format == "gemini" { "BeforeTool" } else { "PreToolUse" }
}

#[tokio::test]
async fn file_tool_inputs_use_each_formats_names_and_an_absolute_path() {
    for (format, key, names) in [
        ("claude", "file_path", ["Write", "Edit"]),
        ("codex", "file_path", ["apply_patch"; 2]),
        ("kimi", "path", ["Write", "Edit"]),
        ("gemini", "file_path", ["write_file", "replace"]),
    ] {
        let fixture = HookFixture::new(format, &[(pre_tool_event(format), LOG)]).await;
        let edit = Reply::call("edit", json!({ "path": "./a", "old": "one", "new": "two" }));
        fixture.run_turn([write("b/../a"), edit]).await;

        let path = fixture.env.files.path("project/a").display().to_string();
        let mut inputs = [
            json!({ key: path, "content": "one\n" }),
            json!({ key: path, "old_string": "one", "new_string": "two" }),
        ];
        if format == "codex" {
            let patch = |body| format!("*** Begin Patch\n*** {body}\n*** End Patch\n").into();
            inputs[0]["command"] = patch(format!("Add File: {path}\n+one"));
            inputs[1]["command"] = patch(format!("Update File: {path}\n@@\n-one\n+two"));
        }
        let expected = |input: &Value| json!([input["tool_name"], input["tool_input"]]);
        let wanted = [0, 1].map(|at| json!([names[at], inputs[at]]));
        assert_eq!(fixture.take_inputs().iter().map(expected).collect::<Vec<_>>(), wanted);
    }
}

#[tokio::test]
async fn matchers_follow_each_formats_rules() {
    for (format, hits, misses) in [
        ("claude", "*;Write;write;Bash|Write;Edit, Write;^Wr.*", "Writ;Bash;^rite"),
        ("codex", "*;Write;apply_patch", "Bash;apply"),
        ("kimi", "Write;Writ;^(Edit|WriteFile)$", "*;Bash"),
        ("gemini", "*;write_file;e_f;write_.*|replace", "Write;read_file"),
    ] {
        let hook = |matcher| {
            (
                format!("{} {matcher}", pre_tool_event(format)),
                format!("echo '\"{matcher}\"' | {LOG}"),
            )
        };
        let hooks: Vec<_> = hits.split(';').chain(misses.split(';')).map(hook).collect();
        let hooks: Vec<_> = hooks.iter().map(|(when, command)| (&**when, &**command)).collect();
        let fixture = HookFixture::new(format, &hooks).await;
        fixture.run_turn([write("a")]).await;

        let mut inputs = fixture.take_inputs();
        let mut hits = Vec::from_iter(hits.split(';'));
        inputs.sort_by_key(|matcher| matcher.as_str().map(str::to_owned));
        hits.sort();
        assert_eq!(inputs, hits, "{format}");
    }
}

#[tokio::test]
async fn only_kimi_matches_the_prompt() {
    for (format, runs) in [("kimi", 1), ("claude", 2)] {
        let fixture = HookFixture::new(format, &[("UserPromptSubmit ^dep", LOG)]).await;
        fixture.ask("deploy").await;
        fixture.ask("test").await;
        assert_eq!(fixture.take_inputs().len(), runs);
    }
}

/// Stands in for the tool of an MCP server.
struct QueryTool;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Args {
    path: String,
}

#[async_trait]
impl Tool for QueryTool {
    type Args = Args;

    fn name(&self) -> &str {
        "mcp__db__query"
    }

    fn description(&self) -> &str {
        "Queries."
    }

    fn effect(&self) -> Effect {
        Effect::Unknown
    }

    async fn call(&self, args: Args, _: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok(args.path.into())
    }
}

#[tokio::test]
async fn an_mcp_tool_has_the_formats_name_and_unchanged_arguments() {
    for (format, manifest, name) in [
        ("claude", ".claude-plugin/plugin.json", "mcp__plugin_p_db__query"),
        ("codex", ".codex-plugin/plugin.json", "mcp__db__query"),
        ("kimi", "kimi.plugin.json", "mcp__plugin-p_db__query"),
        ("gemini", "gemini-extension.json", "mcp_db_query"),
    ] {
        let fixture = HookFixture::with(format, &[], |builder| builder.tool(QueryTool)).await;
        let when = format!("{} ^{name}$", pre_tool_event(format));
        let source = plugin(&fixture.env.files, "p", format, &[(&when, LOG)]);
        let file = source.join(manifest);
        let mut json: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        json["mcpServers"] = json!({ "db": { "command": "false" } });
        std::fs::write(file, json.to_string()).unwrap();
        fixture.env.tenant.plugins().install(source).await.unwrap();

        fixture.run_turn([Reply::call("mcp__db__query", json!({ "path": "a" }))]).await;
        let input = &fixture.take_inputs()[0];
        assert_eq!(
            json!([input["tool_name"], input["tool_input"]]),
            json!([name, { "path": "a" }])
        );
    }
}
