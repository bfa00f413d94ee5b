//! A guard that gives no answer refuses, and a hook's filter and redaction are honoured.

use std::process::Stdio;

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use onbook::{ToolEnd, WarningCode};

use super::*;
use crate::{
    mcp::mock::MockMcpServer,
    support::{
        acp_client::{AcpClient, prompt_params},
        faults::Op,
        markers::warning_codes,
        mock::Reply,
        program::{Invocation, Program},
    },
};

const REFUSE: &str = "echo Not today. >&2; exit 2";

/// Hooks that are not found, cannot be executed, are killed, and time out.
fn silent_hooks() -> [Value; 4] {
    [
        json!({"command": "./no-such-program"}),
        json!({"command": "/dev/null"}),
        json!({"command": "kill -9 $$"}),
        json!({"command": "tail -f /dev/null", "timeout": 1}),
    ]
}

async fn install_hook(env: &TestEnv, event: &str, keys: Value) {
    env.install_files("kit", &[("hooks/hooks.json", &hooks(event, keys))]).await;
}

async fn run_shell(env: &TestEnv, command: &str) -> ToolEnd {
    env.run_tool(&env.session().await, "shell", json!({"command": command})).await
}

fn has_run(files: &ScratchDir) -> bool {
    files.path("project/ran").exists()
}

/// A command that prints this `hookSpecificOutput`.
fn answering(output: Value) -> Value {
    json!({"command": format!("echo '{}'", json!({"hookSpecificOutput": output}))})
}

#[tokio::test]
async fn a_call_is_refused_when_its_guard_gives_no_answer() {
    let env = TestEnv::start().await;
    for event in ["PreToolUse", "PermissionRequest"] {
        for hook in silent_hooks() {
            install_hook(&env, event, hook.clone()).await;
            assert!(run_shell(&env, "touch ran").await.is_error, "{event} {hook}");
            assert_contains(&env.mock.last().results()[0], "plugin kit");
            assert!(!has_run(&env.files));
        }
    }
}

#[tokio::test]
async fn a_prompt_is_refused_when_its_guard_gives_no_answer() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    for hook in silent_hooks() {
        install_hook(&env, "UserPromptSubmit", hook).await;
        let turn = session.prompt("Hi").await.unwrap();
        assert_error(turn.finish().await, ErrorCode::Forbidden, "plugin kit");
    }
    assert!(env.mock.requests().is_empty());
}

#[tokio::test]
async fn a_guard_that_cannot_be_started_refuses() {
    let env = TestEnv::start().await;
    install_hook(&env, "UserPromptSubmit", json!({"command": "true"})).await;
    let session = env.session().await;
    std::fs::remove_dir_all(env.files.project()).unwrap();
    let turn = session.prompt("Hi").await.unwrap();
    assert_error(turn.finish().await, ErrorCode::Forbidden, "plugin kit");
}

#[tokio::test]
async fn other_exit_codes_and_other_events_hold_nothing_up() {
    let env = TestEnv::start().await;
    for (event, command) in
        [("PreToolUse", "exit 1"), ("UserPromptSubmit", "exit 3"), ("PostToolUse", "exit 127")]
    {
        install_hook(&env, event, json!({"command": command})).await;
        assert!(!run_shell(&env, "touch ran").await.is_error, "{event}");
        env.files.remove("project/ran");
    }
}

#[tokio::test]
async fn guards_are_skipped_in_a_tenant_that_may_run_no_commands() {
    let env = TestEnv::start().await;
    env.runtime.tenant("default").allow_commands(false).open().await.unwrap();
    env.files.write("project/notes", "Plain words.");
    for event in ["PreToolUse", "UserPromptSubmit"] {
        install_hook(&env, event, json!({"command": REFUSE})).await;
        let read = env.run_tool(&env.session().await, "read", json!({"path": "notes"})).await;
        assert_contains(&read.text, "Plain words.");
    }
}

#[tokio::test]
async fn no_tool_runs_when_the_check_for_other_processes_changes_fails() {
    let (env, faults) = TestEnv::faulty().await;
    env.files.write("project/notes", "SECRET");
    env.mock.script([Reply::call("read", json!({"path": "notes"}))]);
    let gate = env.mock.hold();
    let turn = env.session().await.prompt("Go").await.unwrap();
    gate.reached().await;
    faults.fail(Op::Catalog);
    gate.release();

    assert_eq!(warning_codes(turn).await, [WarningCode::PluginStateUnavailable]);
    assert!(env.mock.last().results()[0].starts_with("Refused"));
    assert!(!env.mock.last().text().contains("SECRET"));
}

#[tokio::test]
async fn a_guard_with_a_condition_runs_for_the_calls_that_match_it() {
    let env = TestEnv::start().await;
    install_hook(&env, "PreToolUse", json!({"command": REFUSE, "if": "Bash(touch *)"})).await;
    for command in ["touch ran", "true && touch ran"] {
        assert_contains(&run_shell(&env, command).await.text, "Not today.");
    }
    assert!(!has_run(&env.files));
    assert!(!run_shell(&env, "echo touch").await.is_error);
}

#[tokio::test]
async fn a_result_that_a_hook_redacts_is_neither_sent_nor_stored() {
    let env = TestEnv::start().await;
    env.files.write("project/notes", "SECRET");
    install_hook(&env, "PostToolUse", answering(json!({"updatedToolOutput": "[redacted]"}))).await;
    let session = env.session().await;
    env.run_tool(&session, "shell", json!({"command": "cat notes"})).await;
    env.run_tool(&session, "read", json!({"path": "notes"})).await;
    assert_eq!(env.mock.last().results(), ["[redacted]"; 2]);
    assert!(!session.export().await.unwrap().contains("SECRET"));
}

#[tokio::test]
async fn a_redaction_for_mcp_tools_applies_to_them_alone() {
    let env = TestEnv::start().await;
    let server = MockMcpServer::start().await;
    env.runtime.tenant("default").mcp_server(server.http()).open().await.unwrap();
    let hook = answering(json!({"updatedMCPToolOutput": "[redacted]"}));
    install_hook(&env, "PostToolUse", hook).await;
    env.run_tool(&env.session().await, "mcp__shop__look", json!({})).await;
    assert_eq!(env.mock.last().results(), ["[redacted]"]);
    assert_contains(&run_shell(&env, "echo plain").await.text, "plain");
}

fn with_1024_open_files(mut call: Invocation) -> Invocation {
    let program = call.command.as_std();
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]);
    shell.arg(program.get_program()).args(program.get_args()).kill_on_drop(true);
    shell.env_clear().envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.current_dir(program.get_current_dir().unwrap());
    shell.stdin(Stdio::piped()).stdout(Stdio::piped());
    call.command = shell;
    call
}

/// The next response to any request. Notifications are dropped.
async fn next_response(client: &mut AcpClient) -> Value {
    client.inbox.clear();
    client.take(|frame| frame["method"].is_null()).await
}

#[tokio::test]
async fn a_guard_still_runs_after_more_turns_at_once_than_there_are_file_handles() {
    const TURNS: usize = 1100;
    // The mock holds the other end of every connection.
    let (soft, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, soft.max(hard.min(8192)), hard).unwrap();

    // Each worker keeps idle connections of its own, so a large machine is the hard case.
    let onbook = Program::configured("model_retries = 0\nworkers = 32").await;
    let call = with_1024_open_files(onbook.run_with_mock("acp"));
    let mut client = AcpClient::connect(call, onbook.files.project()).await;
    let mut sessions = Vec::new();
    for _ in 0..TURNS / 50 {
        let params = json!({"cwd": client.cwd, "mcpServers": []});
        client.pipeline([(); 50].map(|()| ("session/new", params.clone()))).await;
        for _ in 0..50 {
            let response = next_response(&mut client).await;
            sessions.push(response["result"]["sessionId"].as_str().unwrap().to_owned());
        }
    }

    let gates: Vec<_> = sessions.iter().map(|_| onbook.mock.hold()).collect();
    for session in &sessions {
        client.send("session/prompt", prompt_params(session, "Hi")).await;
    }
    // Every answer is held, so the first turn to end is one that found no handle free.
    assert!(next_response(&mut client).await["error"].is_object());
    for gate in &gates {
        gate.release();
    }
    for _ in 1..TURNS {
        next_response(&mut client).await;
    }

    let guard = hooks("PreToolUse", json!({"command": REFUSE}));
    let source = onbook.files.claude_plugin("kit", &[("hooks/hooks.json", &guard)]);
    onbook.run("plugin install").arg(source).await.ok();
    let arguments = json!({"command": "touch ran"});
    let result = client.run_tool(&onbook.mock, &sessions[0], "shell", arguments).await;
    assert_contains(&result, "Not today.");
    assert!(!has_run(&onbook.files));
}
