use serde_json::json;

use super::encodings;
use crate::support::{
    mock::{DEFAULT_ANSWER, Reply, text_frame},
    program::{Program, column},
};

#[tokio::test]
async fn the_sample_plugin_answers_with_no_key_or_server() {
    let onbook = Program::new().await;
    let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins/house-style");
    let answer = onbook.run("run Hello --mode plan --yes --plugin").arg(plugin).await.ok();
    assert!(answer.ends_with("Mode: plan\nPlugins: house-style\nSkills: commit-message\n"));
}

#[tokio::test]
async fn the_answer_goes_to_stdout_and_the_session_can_be_continued() {
    let onbook = Program::new().await;
    let output = onbook.run_with_mock("run one").await;
    assert_eq!(output.stdout, format!("{DEFAULT_ANSWER}\n"));
    let id = output.stderr.strip_prefix("session ").unwrap().trim();
    let first = onbook.mock.last();

    onbook.run_with_mock(&format!("run two --session {id} --cwd . --mode plan")).await.ok();
    assert!(onbook.mock.last().extends(&first));
    let shown = onbook.run(&format!("session show {id} --json")).await.json();
    assert_eq!(
        column(&shown["messages"], "origin"),
        ["user", "model", "reminder", "user", "model"]
    );
}

#[tokio::test]
async fn json_is_one_object_with_the_last_answer_and_the_warnings() {
    let onbook = Program::new().await;
    onbook
        .mock
        .script([Reply::frames([text_frame("void")]).cut(), Reply::say("a b").usage(9, 4, 2)]);
    let result = onbook.run_with_mock("run hi --json").await.json();
    // The broken attempt reported no usage, so an estimate is added for it.
    let input = result["usage"]["input"].as_u64().unwrap();
    assert!(input > 500, "{result}");
    let expected = json!({
        "sessionId": result["sessionId"], "stopReason": "end_turn", "text": "a b",
        "turnId": result["turnId"].as_str().unwrap(),
        "usage": {
            "input": input, "cached": 4, "cacheWrite": 0, "output": 3, "reasoning": 0,
            "estimated": true,
        },
        "warnings": [{"code": "model-retry", "message": result["warnings"][0]["message"]}],
    });
    assert_eq!(result, expected);
}

#[tokio::test]
async fn a_retry_after_partial_output_prints_a_warning() {
    let onbook = Program::new().await;
    onbook.mock.script([Reply::frames([text_frame("void")]).cut(), Reply::say("whole")]);
    let output = onbook.run_with_mock("run hi").await;
    let notes = "That attempt failed, so its text is void.\nwarning: trying again";
    assert!(output.stderr.starts_with(notes), "{output:?}");
    assert_eq!(output.ok(), "void\nwhole\n");
}

#[tokio::test]
async fn a_piped_prompt_may_use_any_supported_encoding() {
    let onbook = Program::new().await;
    for bytes in encodings("héllo\nthere\n") {
        onbook.run_with_mock("run").stdin(bytes).await.ok();
        assert_eq!(onbook.mock.last().texts(), ["héllo\nthere"]);
    }
    onbook.run_with_mock("run").stdin(b"caf\xe9").await.expect_error("standard input is not UTF-8");
    onbook.configure("limits.message_bytes = 8");
    onbook.run_with_mock("run").stdin("123456789").await.expect_error("a prompt may have 8 bytes");
}

#[tokio::test]
async fn the_folder_profile_and_plugins_reach_the_first_request() {
    let onbook = Program::new().await;
    let profile = "---\ndescription: Reviews\n---\nREVIEWER ${base_prompt}";
    onbook.files.write("other/.agents/agents/reviewer.md", profile);
    onbook.files.write("other/AGENTS.md", "HOUSE RULES");
    onbook.files.plugin("a", "FIRST");
    let line =
        "run hi --cwd ../other --profile reviewer --plugin ../plugins/a --plugin ../plugins/b";
    for version in ["SECOND", "UPDATED"] {
        onbook.files.plugin("b", version);
        onbook.run_with_mock(line).await.ok();
        let system = onbook.mock.last().system();
        assert!(["REVIEWER", "HOUSE RULES", "FIRST", version].iter().all(|it| system.contains(it)));
    }
}

#[tokio::test]
async fn bad_input_gets_one_message_and_changes_nothing() {
    let onbook = Program::configured("model_retries = 1").await;
    let id = onbook.session("keep me").await;
    onbook.files.plugin("good", "text");
    onbook.files.write("plugins/broken/kimi.plugin.json", "{\n\"name\": }");
    let before = onbook.dump_state().await;

    onbook.mock.script([Reply::error(401, "wrong key")]);
    onbook.run_with_mock("run hi").env("OPENAI_API_KEY", "wrong").await.expect_error("401");
    for (options, words) in [
        ("--plugin ../plugins/broken", "JSON object: expected value at line 2"),
        ("--plugin ../plugins/good --session nope", "no such session; list the sessions"),
        ("--plugin ../plugins/good --mode nope", "no mode \"nope\": use default, plan"),
        (&format!("--session {id} --mode nope"), "no mode \"nope\""),
        (&format!("--session {id} --mode plan --plugin nowhere"), "nowhere does not exist"),
        ("--cwd nowhere", "nowhere does not exist; create it"),
        ("--profile nope", "no profile \"nope\""),
        ("--home ../plugins/good/kimi.plugin.json/home", "writable"),
    ] {
        onbook.run_with_mock(&format!("run hi {options}")).await.expect_error(words);
    }
    // Bound but not listening, so connections are refused and no other test can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1", closed.local_addr().unwrap());
    onbook
        .run("run hi --model openai/m --base-url")
        .arg(url)
        .await
        .expect_error("cannot be reached");
    assert_eq!(onbook.dump_state().await, before);
}

#[tokio::test]
async fn a_failure_in_json_has_a_code() {
    let onbook = Program::new().await;
    onbook.mock.script([Reply::error(400, "not today")]);
    for (line, code) in [
        ("run hi", "model-error"),
        ("run hi --mode nope", "mode-not-found"),
        ("session show nope", "session-not-found"),
        ("plugin remove nope", "plugin-not-found"),
    ] {
        let start = format!(r#"{{"error":{{"code":"{code}","#);
        onbook.run_with_mock(line).arg("--json").await.expect_error(&start);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_signal_stops_the_turn_and_stores_the_partial_answer() {
    use nix::sys::signal::Signal::{SIGINT, SIGTERM};
    use tokio::io::AsyncReadExt;

    use crate::support::program::{CommandOutput, signal, with_timeout};

    for kind in [SIGINT, SIGTERM] {
        let onbook = Program::new().await;
        let _gate = onbook.mock.hold();
        let mut child = onbook.run_with_mock("run hi").spawn();
        with_timeout(child.stdout.as_mut().unwrap().read_exact(&mut [0; 6])).await.unwrap();
        signal(&child, kind);
        let output = CommandOutput::of(child).await;
        assert_eq!(output.status, Some(1));
        let id = output.stderr.split_whitespace().nth(1).unwrap();
        let shown = onbook.run("session show --json").arg(id).await.json();
        assert_eq!(column(&shown["messages"], "text"), ["hi", "Hello "]);
    }
}
