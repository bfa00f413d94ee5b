//! The default limits, just under and far over, with little memory to spend.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::{
    editor::codes,
    mock::Reply,
    program::{Call, Program, Ran},
};

const MIB: usize = 1 << 20;
const REQUEST: &str = r#"{"jsonrpc":"2.0","id":1,"method":"_onbook/plugin/list","params":"#;

/// The same command with 1 GiB for data, stacks included, and a minute of processor time.
fn capped(mut call: Call) -> Call {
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

/// Each worker's stack counts against the cap.
async fn program() -> Program {
    Program::configured("workers = 1").await
}

#[tokio::test]
async fn each_line_gets_one_answer_whatever_its_size() {
    let onbook = program().await;
    let mut child = capped(onbook.run("acp")).spawn();
    let mut stdin = child.stdin.take().unwrap();
    let text = format!(r#"{REQUEST}{{"a":""#);
    let room = 32 * MIB - REQUEST.len() - 9;
    let large = "-32600 limit-exceeded";
    let unparsed = "-32700 invalid-input";
    // A line's start, its filling, the bytes of that, and its end.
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
    let output = tokio::join!(write, Ran::of(child)).1.ok();
    let outcome = |line: &str| match line.parse::<Value>().unwrap().get("error") {
        Some(error) => codes(error),
        None => "served".to_owned(),
    };
    assert_eq!(Vec::from_iter(output.lines().map(outcome)), lines.map(|line| line.4));
}

#[tokio::test]
async fn a_plugin_far_past_a_limit_is_refused_unread() {
    let onbook = program().await;
    let plugin = onbook.files.plugin("p", "Text");
    let install = || capped(onbook.run("plugin install").arg(&plugin));
    let manifest = "plugins/p/kimi.plugin.json";
    onbook.files.write(manifest, format!(r#"{}{{"name":"p"}}"#, " ".repeat(MIB - 12)));
    install().await.ok();
    for (file, limit) in [("plugins/p/data", "plugin_bytes"), (manifest, "file_bytes")] {
        let hollow = std::fs::File::create(onbook.files.path(file)).unwrap();
        hollow.set_len(64 << 30).unwrap();
        install().await.refused(limit);
    }
}

#[tokio::test]
async fn a_file_within_its_limit_cannot_multiply_itself() {
    let onbook = program().await;
    let hooks = vec![json!({"command": "x"}); 20_000];
    let group = json!({"matcher": "m".repeat(MIB / 2), "hooks": hooks});
    onbook.files.write("p/hooks/hooks.json", json!({"Stop": [group]}).to_string());
    let level = |n: usize| format!("&a{n} [{}]", format!("*a{},", n - 1).repeat(9));
    let aliases = format!("[&a0 x, {}]", Vec::from_iter((1..8).map(level)).join(","));
    let keys: String = (0..200).map(|key| format!("k{key}: {aliases}\n")).collect();
    onbook.files.write("p/skills/s/SKILL.md", format!("---\ndescription: d\n{keys}---"));

    let check = onbook.run("plugin check --json").arg(onbook.files.path("p"));
    let summary = capped(check).await.json();
    assert_eq!((&summary["skills"], &summary["hookEvents"]), (&json!([]), &json!([])));
    assert_eq!(summary["diagnostics"][0]["code"], "front-matter-invalid");
    assert_eq!(summary["diagnostics"][1]["code"], "hook-invalid");
}

#[tokio::test]
async fn one_frame_full_of_calls_is_refused() {
    let onbook = program().await;
    let call = |id: usize| json!({"id": id.to_string(), "function": {"name": "x"}});
    let calls = Vec::from_iter((0..100_000).map(call));
    onbook.mock.script([Reply::frames([json!({"choices": [{"delta": {"tool_calls": calls}}]})])]);
    capped(onbook.mocked("run hi")).await.refused("more than 256 calls");
}
