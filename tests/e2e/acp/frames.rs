use serde_json::{Value, json};

use super::start;
use crate::support::{
    acp_client::{error_codes, prompt_params, session_params},
    program::Program,
};

fn request(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":"x","method":"_onbook/plugin/list","params":{params}}}"#)
}

fn nested(levels: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels))
}

fn request_of_size(bytes: usize) -> String {
    request(&format!(r#"{{"a":"{}"}}"#, "[".repeat(bytes - request(r#"{"a":""}"#).len())))
}

#[tokio::test]
async fn a_bad_frame_gets_one_error_and_the_connection_stays_open() {
    let (onbook, mut client, _) = start("limits.message_bytes = 4096").await;
    let before = onbook.dump_state().await;
    let unparsed = "-32700 invalid-input";
    let invalid = "-32600 invalid-input";
    let cases: [(Vec<u8>, Value, &str); 17] = [
        ("hello".into(), Value::Null, unparsed),
        (b"\"\xff\"".into(), Value::Null, unparsed),
        (
            b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"x\",\"a\":\"\xff\"}".into(),
            json!(1),
            unparsed,
        ),
        (r#"{"jsonrpc":"2.0","id":null,"method":"x"}"#.into(), Value::Null, "-32601 invalid-input"),
        (r#"{"jsonrpc":"2.0","id":1,"result":{"#.into(), Value::Null, unparsed),
        (request("{").into(), json!("x"), unparsed),
        ("7".into(), Value::Null, invalid),
        (format!("[{}]", request("{}")).into(), Value::Null, invalid),
        (r#"{"id":1.5,"method":"initialize"}"#.into(), json!(1.5), invalid),
        (r#"{"jsonrpc":"1.0","id":"x","method":"initialize"}"#.into(), json!("x"), invalid),
        (r#"{"jsonrpc":"2.0","id":{},"method":"initialize"}"#.into(), Value::Null, invalid),
        (r#"{"jsonrpc":"2.0","id":"x","method":7}"#.into(), json!("x"), invalid),
        (r#"{"jsonrpc":"2.0","id":"x"}"#.into(), json!("x"), invalid),
        (request_of_size(4097).into(), json!("x"), "-32600 limit-exceeded"),
        (request_of_size(1 << 20).into(), json!("x"), "-32600 limit-exceeded"),
        (request(&nested(128)).into(), json!("x"), "-32600 limit-exceeded"),
        ("[".repeat(4000).into(), Value::Null, "-32600 limit-exceeded"),
    ];
    for (case, (line, id, expected)) in cases.into_iter().enumerate() {
        client.write(line).await;
        client.ok("_onbook/plugin/list", json!({})).await;
        let errors: Vec<_> =
            client.inbox.drain(..).map(|f| (f["id"].clone(), error_codes(&f["error"]))).collect();
        assert_eq!(errors, [(id, expected.to_owned())], "case {case}");
    }
    assert_eq!(onbook.dump_state().await, before);
}

#[tokio::test]
async fn frames_at_the_limits_or_with_a_bom_and_crlf_are_accepted() {
    let (_onbook, mut client, _) = start("limits.message_bytes = 4096").await;
    for line in [
        request_of_size(4096),
        format!("\u{feff}{}\r", request_of_size(4096)),
        request(&nested(127)),
    ] {
        client.write(line).await;
        assert_eq!(client.take(|_| true).await["result"]["plugins"], json!([]));
    }
}

#[tokio::test]
async fn the_depth_limit_is_configurable() {
    let (_onbook, mut client, _) = start("limits.message_depth = 8").await;
    let params = nested(8).parse().unwrap();
    assert_eq!(client.expect_error("_onbook/plugin/list", params).await, "-32600 limit-exceeded");
}

#[tokio::test]
async fn a_message_with_too_many_json_values_is_refused() {
    let (_onbook, mut client, _) = start("limits.message_bytes = 1048576").await;
    // The request itself has six values: the object, its four members and the list.
    let zeros = |values: usize| json!({"a": vec![0; values - 6]});
    client.ok("_onbook/plugin/list", zeros(8192)).await;
    assert_eq!(
        client.expect_error("_onbook/plugin/list", zeros(8193)).await,
        "-32600 limit-exceeded"
    );
    client.ok("_onbook/plugin/list", json!({"a": ",".repeat(9000)})).await;
}

#[tokio::test]
async fn blank_lines_notifications_and_stray_responses_get_no_answer() {
    let (_onbook, mut client, _) = start("").await;
    client.write(" \r\n").await;
    client.notify("nope", json!({})).await;
    client.notify("session/cancel", session_params("nope")).await;
    client.answer(&json!({"id": 99}), Value::Null).await;
    client.write(r#"{"jsonrpc":"2.0","id":99,"error":{"code":1,"message":"no"}}"#).await;
    client.ok("_onbook/plugin/list", Value::Null).await;
    assert_eq!(client.inbox, [] as [Value; 0]);
}

#[tokio::test]
async fn invalid_requests_get_the_right_error_codes_and_change_nothing() {
    let (onbook, mut client, id) = start("").await;
    let before = onbook.dump_state().await;
    let cwd = onbook.files.project();
    let new = |choices| json!({"cwd": cwd, "_meta": {"onbook": choices}});
    let option = |name, value| json!({"sessionId": id, "configId": name, "value": value});
    let audio = json!([{"type": "audio", "data": "", "mimeType": "audio/wav"}]);
    let invalid = "-32602 invalid-input";
    let no_mode = "-32602 mode-not-found";
    for (method, params, expected) in [
        ("nope", json!({}), "-32601 invalid-input"),
        ("_onbook/session/nope", session_params(&id), "-32601 invalid-input"),
        ("session/new", json!({"cwd": 1}), invalid),
        ("session/new", json!({"cwd": "relative"}), invalid),
        ("session/new", new(json!({"mode": "nope"})), no_mode),
        ("session/new", new(json!({"profile": "nope"})), "-32602 profile-not-found"),
        ("session/new", new(json!({"pluginUpdates": "nope"})), invalid),
        ("session/new", new(json!({"nope": 1})), invalid),
        ("session/list", json!({"cursor": "nope"}), invalid),
        ("session/prompt", prompt_params(&id, " "), invalid),
        ("session/prompt", json!({"sessionId": id, "prompt": audio}), invalid),
        ("session/set_mode", json!({"sessionId": id, "modeId": "nope"}), no_mode),
        ("session/set_config_option", option("mode", "nope"), no_mode),
        ("session/set_config_option", option("model", "nope"), invalid),
        ("session/set_config_option", option("plugin_updates", "nope"), invalid),
        ("session/set_config_option", option("nope", "plan"), invalid),
        ("_onbook/plugin/install", json!({"source": cwd}), "-32602 plugin-invalid"),
        ("_onbook/plugin/enable", json!({"id": "nope"}), "-32002 plugin-not-found"),
        (
            "_onbook/session/revert",
            json!({"sessionId": id, "messageId": "m99"}),
            "-32602 message-not-found",
        ),
    ] {
        assert_eq!(
            client.expect_error(method, params.clone()).await,
            expected,
            "{method} {params}"
        );
    }
    assert_eq!(onbook.dump_state().await, before);
}

#[tokio::test]
async fn every_session_method_rejects_an_unknown_session() {
    let (_onbook, mut client, _) = start("").await;
    let capabilities = client.ok("initialize", json!({"protocolVersion": 1})).await;
    let ours = capabilities["agentCapabilities"]["_meta"]["onbook"]["methods"].as_array().unwrap();
    let ours = ours.iter().map(|it| it.as_str().unwrap().to_owned());
    let ours = ours
        .filter(|it| it.contains("session/") || it.contains("turn/") || it.contains("input/list"));
    let standard = "load resume fork prompt set_mode set_config_option close".split(' ');
    let params = json!({
        "sessionId": "nope", "prompt": [{"type": "text", "text": "hi"}], "text": "hi",
        "modeId": "plan", "configId": "mode", "value": "plan", "messageId": "m1", "settings": {},
        "title": "New", "tools": [], "turnId": "t0000000000000001", "context": {},
    });
    for method in standard.map(|name| format!("session/{name}")).chain(ours) {
        let mut params = params.clone();
        if method == "_onbook/session/request" {
            params["id"] = 3.into();
        }
        assert_eq!(
            client.expect_error(&method, params).await,
            "-32002 session-not-found",
            "{method}"
        );
    }
}

#[tokio::test]
async fn too_deeply_nested_metadata_is_rejected() {
    let (onbook, mut client, _) = start("").await;
    let metadata = |levels| json!({"metadata": nested(levels).parse::<Value>().unwrap()});
    let params = json!({"cwd": onbook.files.project(), "_meta": {"onbook": metadata(65)}});
    assert_eq!(client.expect_error("session/new", params).await, "-32603 limit-exceeded");

    let id = client.session_with(metadata(64)).await;
    client.ok("session/close", session_params(&id)).await;
    client.load(&id).await;
}

#[tokio::test]
async fn requests_are_answered_after_the_input_has_closed() {
    let onbook = Program::new().await;
    let params = prompt_params(&onbook.session("one").await, "two");
    let line = json!({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": params});
    let output = onbook.run_with_mock("acp").stdin(line.to_string()).await.ok();
    let last: Value = output.lines().last().unwrap().parse().unwrap();
    assert_eq!((&last["id"], &last["result"]["stopReason"]), (&json!(1), &json!("end_turn")));
}
