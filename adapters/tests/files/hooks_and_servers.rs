//! The hooks and MCP servers that a plugin declares.

use onbook_protocol::{
    HookEvent::{AfterTool, PreToolUse, SessionEnd, Stop},
    McpServer, Transport,
};
use serde_json::{Value, json};

use super::*;

fn codes(plugin: &Plugin) -> String {
    plugin.library.diagnostics.iter().map(|found| found.code.as_str()).collect()
}

async fn with_hook(manifest: &str, name: &str, mut hook: Value) -> Plugin {
    if manifest == KIMI {
        hook["event"] = name.into();
        hook["matcher"] = "Bash".into();
        return Fixture::in_format(KIMI, &format!(r#""hooks": [{hook}]"#), &[]).plugin().await;
    }
    let file = json!({"description": "d", "hooks": {name: [{"matcher": "Bash", "hooks": [hook]}]}});
    Fixture::in_format(manifest, "", &[("hooks/hooks.json", &file.to_string())]).plugin().await
}

#[tokio::test]
async fn hook_events_and_timeouts_are_mapped_per_format_or_reported_as_unsupported() {
    let cases = [
        (KIMI, "Stop", json!({}), Some(Stop), 30_000, ""),
        (KIMI, "SessionHeartbeat", json!({"timeout": 2}), None, 2000, "unsupported"),
        (CLAUDE, "PreToolUse", json!({"timeout": 0.5}), Some(PreToolUse), 500, ""),
        (CLAUDE, "SessionEnd", json!({}), Some(SessionEnd), 1500, ""),
        (CLAUDE, "Stop", json!({"async": true}), Some(Stop), 600_000, "unsupported"),
        (CLAUDE, "Stop", json!({"type": "prompt"}), None, 600_000, "unsupported"),
        (CLAUDE, "PreToolUse", json!({"if": "Bash(ls)"}), Some(PreToolUse), 600_000, ""),
        (CLAUDE, "PreToolUse", json!({"if": "Bash(ls"}), None, 600_000, "unsupported"),
        (CLAUDE, "Stop", json!({"if": "Bash(ls)"}), None, 600_000, "unsupported"),
        (CODEX, "PostToolUse", json!({"statusMessage": "s"}), Some(AfterTool), 600_000, ""),
        (GEMINI, "BeforeTool", json!({"timeout": 250}), Some(PreToolUse), 250, ""),
        (GEMINI, "PreToolUse", json!({}), None, 60_000, "unsupported"),
    ];
    for (manifest, name, mut hook, event, timeout_ms, code) in cases {
        hook["command"] = "${ROOT}/go".into();
        let condition = hook["if"].as_str().map(Into::into);
        let plugin = with_hook(manifest, name, hook).await;
        let matcher = Some("Bash".into());
        let command = "${ROOT}/go".into();
        let hook = onbook_protocol::CommandHook {
            name: name.into(),
            event,
            matcher,
            condition,
            command,
            timeout_ms,
        };
        assert_eq!((&plugin.hooks, &*codes(&plugin)), (&vec![hook], code));
    }
}

#[tokio::test]
async fn an_invalid_hook_is_skipped() {
    for hook in [json!({}), json!({"command": ["a"]}), json!({"command": "a", "timeout": "1"})] {
        let plugin = with_hook(CLAUDE, "Stop", hook).await;
        assert_eq!((plugin.hooks.len(), &*codes(&plugin)), (0, "hook-invalid"));
    }
}

#[tokio::test]
async fn hook_args_are_passed_without_shell_expansion() {
    let args = ["[%s]", "a b", "$(echo no) `echo no` \"\\ $HOME", "${CLAUDE_PLUGIN_ROOT}/x"];
    let plugin = with_hook(CLAUDE, "Stop", json!({"command": "printf", "args": args})).await;
    let mut shell = Command::new("sh");
    shell.args(["-c", &plugin.hooks[0].command]).env("CLAUDE_PLUGIN_ROOT", "/a b");
    let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    assert_eq!(printed, format!("[a b][{}][/a b/x]", args[2]));
}

#[tokio::test]
async fn mcp_server_keys_are_parsed_for_each_format() {
    let program = |per_project| McpServer { per_project, ..McpServer::stdio("m", "go", [""; 0]) };
    let within = |cwd: &str, per_project| {
        let args = Vec::new();
        let env = [].into();
        let cwd = Some(cwd.into());
        let transport = Transport::Stdio { command: "go".into(), args, env, cwd };
        McpServer { transport, ..program(per_project) }
    };
    let web = || McpServer::http("m", "u");
    let keyed = || web().header("Authorization", "Bearer ${T}");
    let timed = |start_timeout_ms, tool_timeout_ms| McpServer {
        start_timeout_ms,
        tool_timeout_ms,
        ..web()
    };
    let project = "${CLAUDE_PROJECT_DIR}";
    let cases = [
        (KIMI, json!({"command": "go"}), Ok(program(false))),
        (KIMI, json!({"url": "u", "bearerTokenEnvVar": "T"}), Ok(keyed())),
        (KIMI, json!({"url": "u", "enabled": false}), Ok(McpServer { enabled: false, ..web() })),
        (KIMI, json!({"url": "u", "startupTimeoutMs": 5}), Ok(timed(Some(5), None))),
        (KIMI, json!({"url": "u", "transport": "sse"}), Err("unsupported")),
        (CLAUDE, json!({"command": "go"}), Ok(program(true))),
        (
            CLAUDE,
            json!({"url": project}),
            Ok(McpServer { per_project: true, ..McpServer::http("m", project) }),
        ),
        (CLAUDE, json!({"type": "http"}), Err("server-invalid")),
        (CLAUDE, json!({"command": "go", "args": "a b"}), Err("server-invalid")),
        (CODEX, json!({"url": "u", "bearer_token_env_var": "T"}), Ok(keyed())),
        (CODEX, json!({"url": "u", "env_http_headers": {"K": "V"}}), Ok(web().header("K", "${V}"))),
        (CODEX, json!({"url": "u", "tool_timeout_sec": 1.5}), Ok(timed(None, Some(1500)))),
        (CODEX, json!({"command": "go", "env_vars": ["V"]}), Ok(program(true).env("V", "${V:-}"))),
        (GEMINI, json!({"httpUrl": "u", "timeout": 9}), Ok(timed(None, Some(9)))),
        (
            GEMINI,
            json!({"url": "u", "includeTools": []}),
            Ok(McpServer { only_tools: Some(vec![]), ..web() }),
        ),
        (
            GEMINI,
            json!({"command": "go", "cwd": "${extensionPath}"}),
            Ok(within("${extensionPath}", false)),
        ),
        (GEMINI, json!({"command": "go", "cwd": "a"}), Ok(within("${workspacePath}/a", true))),
    ];
    for (manifest, server, expected) in cases {
        let fields = format!(r#""mcpServers": {{"m": {server}}}"#);
        let plugin = Fixture::in_format(manifest, &fields, &[]).plugin().await;
        assert_eq!(codes(&plugin), *expected.as_ref().err().unwrap_or(&""), "{server}");
        assert_eq!(json!(plugin.servers), json!(Vec::from_iter(expected.ok())), "{server}");
    }
}
