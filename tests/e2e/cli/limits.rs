//! The default limits, tested just under and far over, with the process's memory capped.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::{
    acp_client::error_codes,
    mock::Reply,
    program::{CommandOutput, Invocation, Program},
};

const MIB: usize = 1 << 20;
const REQUEST: &str = r#"{"jsonrpc":"2.0","id":1,"method":"_onbook/plugin/list","params":"#;

/// Limits the command to 1 GiB of data, stacks included, and a minute of CPU time.
fn with_resource_limits(mut call: Invocation) -> Invocation {
    let program = call.command.as_std();
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", r#"ulimit -d 1048576 && ulimit -t 60 && exec "$0" "$@""#]);
    shell.arg(program.get_program()).args(program.get_args()).kill_on_drop(true);
    shell.env_clear().envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.current_dir(program.get_current_dir().unwrap());
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    call.command = shell;
    call
}

/// Uses one worker, because each worker's stack counts against the memory limit.
async fn program() -> Program {
    Program::configured("workers = 1").await
}

#[tokio::test]
async fn each_line_gets_one_response_whatever_its_size() {
    let onbook = program().await;
    let mut child = with_resource_limits(onbook.run("acp")).spawn();
    let mut stdin = child.stdin.take().unwrap();
    let text = format!(r#"{REQUEST}{{"a":""#);
    let room = 32 * MIB - REQUEST.len() - 9;
    let large = "-32600 limit-exceeded";
    let unparsed = "-32700 invalid-input";
    // Each line's prefix, filler, filler length in bytes, suffix and expected outcome.
    let lines = [
        (&*text, "x", room + 1, "\"}}", large),
        (&text, "x", 1200 * MIB, "\"}}", large),
        ("", " ", 33 * MIB, "{}", large),
        (REQUEST, "[", 16 * MIB, "", large),
        ("[", "0,", 31 * MIB, "0]", large),
        (&text, "x", 31 * MIB, "", unparsed),
        (&text, "x", room, "\"}}", "served"),
    ];
    let write = async move {
        for (start, filling, bytes, end, _) in lines {
            stdin.write_all(start.as_bytes()).await.unwrap();
            let block = filling.repeat(MIB);
            for done in (0..bytes).step_by(MIB) {
                stdin.write_all(&block.as_bytes()[..MIB.min(bytes - done)]).await.unwrap();
            }
            stdin.write_all(format!("{end}\n").as_bytes()).await.unwrap();
        }
    };
    let output = tokio::join!(write, CommandOutput::of(child)).1.ok();
    let outcome = |line: &str| match line.parse::<Value>().unwrap().get("error") {
        Some(error) => error_codes(error),
        None => "served".to_owned(),
    };
    assert_eq!(Vec::from_iter(output.lines().map(outcome)), lines.map(|line| line.4));
}

#[tokio::test]
async fn an_oversized_plugin_is_refused_without_being_read() {
    let onbook = program().await;
    let plugin = onbook.files.plugin("p", "Text");
    let install = || with_resource_limits(onbook.run("plugin install").arg(&plugin));
    let manifest = "plugins/p/kimi.plugin.json";
    onbook.files.write(manifest, format!(r#"{}{{"name":"p"}}"#, " ".repeat(MIB - 12)));
    install().await.ok();
    for (file, limit) in [("plugins/p/data", "plugin_bytes"), (manifest, "file_bytes")] {
        let sparse = std::fs::File::create(onbook.files.path(file)).unwrap();
        sparse.set_len(64 << 30).unwrap();
        install().await.expect_error(limit);
    }
}

#[tokio::test]
async fn yaml_aliases_and_hook_matchers_cannot_exhaust_memory() {
    let onbook = program().await;
    let hooks = vec![json!({"command": "x"}); 20_000];
    let group = json!({"matcher": "m".repeat(MIB / 2), "hooks": hooks});
    onbook.files.write("p/hooks/hooks.json", json!({"Stop": [group]}).to_string());
    let level = |n: usize| format!("&a{n} [{}]", format!("*a{},", n - 1).repeat(9));
    let aliases = format!("[&a0 x, {}]", Vec::from_iter((1..8).map(level)).join(","));
    let keys: String = (0..200).map(|key| format!("k{key}: {aliases}\n")).collect();
    onbook.files.write("p/skills/s/SKILL.md", format!("---\ndescription: d\n{keys}---"));

    let check = onbook.run("plugin check --json").arg(onbook.files.path("p"));
    let summary = with_resource_limits(check).await.json();
    assert_eq!((&summary["skills"], &summary["hookEvents"]), (&json!([]), &json!([])));
    assert_eq!(summary["diagnostics"][0]["code"], "front-matter-invalid");
    assert_eq!(summary["diagnostics"][1]["code"], "hook-invalid");
}

#[tokio::test]
async fn a_frame_with_too_many_tool_calls_is_refused() {
    let onbook = program().await;
    let call = |id: usize| json!({"id": id.to_string(), "function": {"name": "x"}});
    let calls = Vec::from_iter((0..100_000).map(call));
    onbook.mock.script([Reply::frames([json!({"choices": [{"delta": {"tool_calls": calls}}]})])]);
    with_resource_limits(onbook.run_with_mock("run hi")).await.expect_error("more than 256 calls");
}
