use serde_json::json;

use super::{ANSWER, start};
use crate::support::{
    editor::{about, codes, said},
    mock::{Reply, finish_frame, text_frame},
    program::in_time,
};

#[tokio::test]
async fn every_update_of_a_turn_comes_before_its_response() {
    let (onbook, mut editor, id) = start("context_window = 50000").await;
    let thought = json!({"choices": [{"delta": {"reasoning_content": "Hm."}}]}).to_string();
    let frames =
        [thought, text_frame("So "), text_frame("be it."), finish_frame("stop"), "[DONE]".into()];
    onbook.mock.script([Reply::frames(frames).usage(900, 0, 5)]);
    editor.prompt(&id, "A title").await;
    assert_eq!(editor.update("session_info_update").await["title"], "A title");
    let usage = editor.inbox.last().unwrap()["params"]["update"].clone();
    assert_eq!(usage, json!({"sessionUpdate": "usage_update", "used": 905, "size": 50_000}));
    let chunks = ["agent_thought_chunk: Hm.", "agent_message_chunk: So be it.", "usage_update"];
    assert_eq!(editor.updates(), chunks);
}

#[tokio::test]
async fn a_turn_ends_with_its_reason_or_with_the_models_error() {
    let (onbook, mut editor, id) = start("").await;
    for (finish, reason) in [("length", "max_tokens"), ("content_filter", "refusal")] {
        onbook.mock.script([Reply::frames([text_frame("So"), finish_frame(finish)])]);
        assert_eq!(
            editor.ok("session/prompt", said(&id, "hi")).await,
            json!({"stopReason": reason})
        );
    }
    onbook.mock.script([Reply::error(400, "not today")]);
    let failing = editor.send("session/prompt", said(&id, "hi")).await;
    let error = editor.response(failing).await.unwrap_err();
    assert_eq!(codes(&error), "-32603 model-error");
    assert!(error["message"].as_str().unwrap().contains("not today"));
    editor.prompt(&id, "again").await;
}

#[tokio::test]
async fn images_and_resources_reach_the_model() {
    let (onbook, mut editor, id) = start("").await;
    let prompt = json!([
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource_link", "name": "a\nb", "uri": "file:///a"},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "```"}},
        {"type": "resource", "resource": {"uri": "file:///c", "blob": "AAAA"}},
    ]);
    editor.ok("session/prompt", json!({"sessionId": id, "prompt": prompt})).await;
    let expected = "[image]\nResource \"a\\nb\" at \"file:///a\"\n\
        Resource at \"file:///b\":\n````\n```\n````\n\
        [Left out, as the model cannot take it: application/octet-stream from file:///c]";
    assert_eq!(onbook.mock.last().texts(), [expected]);
    editor.load(&id).await;
    assert_eq!(editor.update("user_message_chunk").await["content"], prompt[0]);
}

#[tokio::test]
async fn cancel_and_close_stop_the_turn_and_the_queue_and_keep_what_was_said() {
    for method in ["session/cancel", "session/close"] {
        let (onbook, mut editor, id) = start("").await;
        let _gate = onbook.mock.hold();
        let prompts =
            editor.pipeline(["one", "two"].map(|it| ("session/prompt", said(&id, it)))).await;
        editor.update("agent_message_chunk").await;
        editor.notify(method, about(&id)).await;
        for prompt in prompts {
            assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "cancelled"})));
        }
        editor.prompt(&id, "three").await;
        assert_eq!(onbook.mock.last().texts(), ["one", "Hello ", "three"], "{method}");
    }
}

#[tokio::test]
async fn a_cancel_right_behind_a_prompt_stops_it_even_while_the_session_wakes() {
    let (onbook, mut editor, id) = start("").await;
    editor.ok("session/close", about(&id)).await;
    let _gate = onbook.mock.hold();
    let calls = [("session/prompt", said(&id, "hi")), ("session/cancel", about(&id))];
    let [prompt, _] = editor.pipeline(calls).await;
    assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "cancelled"})));
}

#[tokio::test]
async fn pipelined_requests_reach_a_sleeping_session_in_order() {
    let (_onbook, mut editor, id) = start("").await;
    editor.ok("session/close", about(&id)).await;
    let ids = editor
        .pipeline([
            ("session/set_mode", json!({"sessionId": id, "modeId": "plan"})),
            ("_onbook/session/synthetic", json!({"sessionId": id, "text": "zero"})),
            ("session/prompt", said(&id, "one")),
            ("session/prompt", said(&id, "two")),
            ("session/prompt", said(&id, "three")),
        ])
        .await;
    for id in ids {
        editor.response(id).await.unwrap();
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
    assert_eq!(editor.transcript(&id).await, expected);
}

#[tokio::test]
async fn a_held_turn_does_not_hold_another_session() {
    let (onbook, mut editor, id) = start("workers = 1").await;
    let gate = onbook.mock.hold();
    let held = editor.send("session/prompt", said(&id, "slow")).await;
    gate.reached().await;
    let other = editor.session().await;
    editor.prompt(&other, "quick").await;
    gate.release();
    editor.response(held).await.unwrap();
}

#[tokio::test]
async fn prompts_past_a_configured_limit_are_refused() {
    let config = "limits.queued_prompts = 1\ntenants.default.max_concurrent_turns = 1";
    let (onbook, mut editor, id) = start(config).await;
    let other = editor.session().await;
    let gate = onbook.mock.hold();
    editor.pipeline(["one", "two"].map(|text| ("session/prompt", said(&id, text)))).await;
    gate.reached().await;
    for id in [id, other] {
        assert_eq!(
            editor.refused("session/prompt", said(&id, "more")).await,
            "-32603 limit-exceeded"
        );
    }
}

#[tokio::test]
async fn steering_joins_the_running_turn_or_starts_one() {
    let (onbook, mut editor, id) = start("").await;
    let gate = onbook.mock.hold();
    let started = editor.ok("_session/steering", said(&id, "go")).await;
    gate.reached().await;
    let joined = editor.ok("_session/steering", said(&id, "left")).await;
    assert_eq!([&started["outcome"], &joined["outcome"]], ["startedNewTurn", "injected"]);
    gate.release();
    editor.prompt(&id, "end").await;
    assert_eq!(
        editor.transcript(&id).await,
        ["user: go", ANSWER, "user: left", ANSWER, "user: end", ANSWER]
    );
}

#[tokio::test]
async fn warnings_come_as_notices_too_for_a_client_that_takes_them() {
    let (onbook, mut editor, id) = start("").await;
    for capabilities in [json!({}), json!({"session": {"notices": {}}})] {
        editor
            .ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}))
            .await;
        onbook.mock.script([Reply::error(503, "busy")]);
        editor.prompt(&id, "hi").await;
        let warning =
            editor.take(|frame| frame["method"] == "_onbook/warning").await["params"].take();
        let message = &warning["message"];
        assert_eq!(warning, json!({"sessionId": id, "code": "model-retry", "message": message}));
        if capabilities != json!({}) {
            let notice =
                json!({"sessionUpdate": "notice", "severity": "warning", "title": message});
            assert_eq!(editor.update("notice").await, notice);
        }
        assert!(!editor.updates().contains(&"notice".to_owned()));
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_stalls_nothing_and_is_told_what_it_missed() {
    let (onbook, mut editor, id) = start("limits.unsent_bytes = 1024").await;
    let answer = format!("{} ", "x".repeat(999)).repeat(2000);
    onbook.mock.script([Reply::say(&answer)]);
    let prompt = editor.send("session/prompt", said(&id, "hi")).await;
    let show = || onbook.run("session show --json").arg(&id);
    in_time(async { while show().await.json()["messages"][1].is_null() {} }).await;

    assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "end_turn"})));
    let warning = editor.take(|frame| frame["method"] == "_onbook/warning").await;
    assert_eq!(warning["params"]["code"], "lagged");
    editor.updates();
    editor.load(&id).await;
    assert!(editor.updates()[1] == format!("agent_message_chunk: {answer}"));
}
