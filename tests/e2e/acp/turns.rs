use serde_json::json;

use super::{ANSWER, start};
use crate::support::{
    acp_client::{error_codes, prompt_params, session_params},
    mock::{Reply, finish_frame, text_frame},
    program::with_timeout,
};

#[tokio::test]
async fn every_update_of_a_turn_comes_before_its_response() {
    let (onbook, mut client, id) = start("context_window = 50000").await;
    let thought = json!({"choices": [{"delta": {"reasoning_content": "Hm."}}]}).to_string();
    let frames =
        [thought, text_frame("So "), text_frame("be it."), finish_frame("stop"), "[DONE]".into()];
    onbook.mock.script([Reply::frames(frames).usage(900, 0, 5)]);
    client.prompt(&id, "A title").await;
    assert_eq!(client.update("session_info_update").await["title"], "A title");
    let usage = client.inbox.last().unwrap()["params"]["update"].clone();
    assert_eq!(usage, json!({"sessionUpdate": "usage_update", "used": 905, "size": 50_000}));
    let chunks = ["agent_thought_chunk: Hm.", "agent_message_chunk: So be it.", "usage_update"];
    assert_eq!(client.updates(), chunks);
}

#[tokio::test]
async fn a_turn_ends_with_its_reason_or_with_the_models_error() {
    let (onbook, mut client, id) = start("").await;
    for (finish, reason) in [("length", "max_tokens"), ("content_filter", "refusal")] {
        onbook.mock.script([Reply::frames([text_frame("So"), finish_frame(finish)])]);
        assert_eq!(
            client.ok("session/prompt", prompt_params(&id, "hi")).await["stopReason"],
            reason
        );
    }
    onbook.mock.script([Reply::error(400, "not today")]);
    let failing = client.send("session/prompt", prompt_params(&id, "hi")).await;
    let error = client.response(failing).await.unwrap_err();
    assert_eq!(error_codes(&error), "-32603 model-error");
    assert!(error["message"].as_str().unwrap().contains("not today"));
    client.prompt(&id, "again").await;
}

#[tokio::test]
async fn images_and_resources_reach_the_model() {
    let (onbook, mut client, id) = start("").await;
    let prompt = json!([
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource_link", "name": "a\nb", "uri": "file:///a"},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "```"}},
        {"type": "resource", "resource": {"uri": "file:///c", "blob": "AAAA"}},
    ]);
    client.ok("session/prompt", json!({"sessionId": id, "prompt": prompt})).await;
    let expected = "[image]\nResource \"a\\nb\" at \"file:///a\"\n\
        Resource at \"file:///b\":\n````\n```\n````\n\
        [Left out, as the model cannot take it: application/octet-stream from file:///c]";
    assert_eq!(onbook.mock.last().texts(), [expected]);
    client.load(&id).await;
    assert_eq!(client.update("user_message_chunk").await["content"], prompt[0]);
}

#[tokio::test]
async fn cancel_and_close_stop_the_turn_and_the_queue_and_keep_the_partial_answer() {
    for method in ["session/cancel", "session/close"] {
        let (onbook, mut client, id) = start("").await;
        let _gate = onbook.mock.hold();
        let prompts = client
            .pipeline(["one", "two"].map(|it| ("session/prompt", prompt_params(&id, it))))
            .await;
        client.update("agent_message_chunk").await;
        client.notify(method, session_params(&id)).await;
        for prompt in prompts {
            assert_eq!(client.stop_reason(prompt).await, "cancelled");
        }
        client.prompt(&id, "three").await;
        assert_eq!(onbook.mock.last().texts(), ["one", "Hello ", "three"], "{method}");
    }
}

#[tokio::test]
async fn a_cancel_pipelined_after_a_prompt_stops_it_while_the_session_loads() {
    let (onbook, mut client, id) = start("").await;
    client.ok("session/close", session_params(&id)).await;
    let _gate = onbook.mock.hold();
    let calls =
        [("session/prompt", prompt_params(&id, "hi")), ("session/cancel", session_params(&id))];
    let [prompt, _] = client.pipeline(calls).await;
    assert_eq!(client.stop_reason(prompt).await, "cancelled");
}

#[tokio::test]
async fn pipelined_requests_reach_an_unloaded_session_in_order() {
    let (_onbook, mut client, id) = start("").await;
    client.ok("session/close", session_params(&id)).await;
    let ids = client
        .pipeline([
            ("session/set_mode", json!({"sessionId": id, "modeId": "plan"})),
            ("_onbook/session/synthetic", json!({"sessionId": id, "text": "zero"})),
            ("session/prompt", prompt_params(&id, "one")),
            ("session/prompt", prompt_params(&id, "two")),
            ("session/prompt", prompt_params(&id, "three")),
        ])
        .await;
    for id in ids {
        client.response(id).await.unwrap();
    }
    let expected = [
        "reminder",
        "synthetic: zero",
        "user: one",
        ANSWER,
        "user: two",
        ANSWER,
        "user: three",
        ANSWER,
    ];
    assert_eq!(client.transcript(&id).await, expected);
}

#[tokio::test]
async fn a_stalled_turn_does_not_block_another_session() {
    let (onbook, mut client, id) = start("workers = 1").await;
    let gate = onbook.mock.hold();
    let held = client.send("session/prompt", prompt_params(&id, "slow")).await;
    gate.reached().await;
    let other = client.session().await;
    client.prompt(&other, "quick").await;
    gate.release();
    client.response(held).await.unwrap();
}

#[tokio::test]
async fn prompts_past_a_configured_limit_are_refused() {
    let config = "limits.queued_prompts = 1\ntenants.default.max_concurrent_turns = 1";
    let (onbook, mut client, id) = start(config).await;
    let other = client.session().await;
    let gate = onbook.mock.hold();
    client.pipeline(["one", "two"].map(|text| ("session/prompt", prompt_params(&id, text)))).await;
    gate.reached().await;
    for id in [id, other] {
        assert_eq!(
            client.expect_error("session/prompt", prompt_params(&id, "more")).await,
            "-32603 limit-exceeded"
        );
    }
}

#[tokio::test]
async fn steering_joins_the_running_turn_or_starts_one() {
    let (onbook, mut client, id) = start("").await;
    let gate = onbook.mock.hold();
    let started = client.ok("_session/steering", prompt_params(&id, "go")).await;
    gate.reached().await;
    let joined = client.ok("_session/steering", prompt_params(&id, "left")).await;
    assert_eq!([&started["outcome"], &joined["outcome"]], ["startedNewTurn", "injected"]);
    gate.release();
    client.prompt(&id, "end").await;
    assert_eq!(
        client.transcript(&id).await,
        ["user: go", ANSWER, "user: left", ANSWER, "user: end", ANSWER]
    );
}

#[tokio::test]
async fn warnings_are_also_sent_as_notices_if_the_client_supports_them() {
    let (onbook, mut client, id) = start("").await;
    for capabilities in [json!({}), json!({"session": {"notices": {}}})] {
        client
            .ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}))
            .await;
        onbook.mock.script([Reply::error(503, "busy")]);
        client.prompt(&id, "hi").await;
        let warning =
            client.take(|frame| frame["method"] == "_onbook/warning").await["params"].take();
        let message = &warning["message"];
        assert_eq!(warning, json!({"sessionId": id, "code": "model-retry", "message": message}));
        if capabilities != json!({}) {
            let notice =
                json!({"sessionUpdate": "notice", "severity": "warning", "title": message});
            assert_eq!(client.update("notice").await, notice);
        }
        assert!(!client.updates().contains(&"notice".to_owned()));
    }
}

#[tokio::test]
async fn a_slow_client_does_not_block_the_turn_and_gets_a_lagged_warning() {
    let (onbook, mut client, id) = start("limits.unsent_bytes = 1024").await;
    let answer = format!("{} ", "x".repeat(999)).repeat(2000);
    onbook.mock.script([Reply::say(&answer)]);
    let prompt = client.send("session/prompt", prompt_params(&id, "hi")).await;
    let show = || onbook.run("session show --json").arg(&id);
    with_timeout(async { while show().await.json()["messages"][1].is_null() {} }).await;

    assert_eq!(client.stop_reason(prompt).await, "end_turn");
    let warning = client.take(|frame| frame["method"] == "_onbook/warning").await;
    assert_eq!(warning["params"]["code"], "lagged");
    client.updates();
    client.load(&id).await;
    assert!(client.updates()[1] == format!("agent_message_chunk: {answer}"));
}
