//! Model settings, structured output and the fields of a model's failure.

use serde_json::{Value, json};

use super::start;
use crate::support::{
    acp_client::{error_codes, prompt_params, session_params},
    mock::{Mock, Reply},
    server_process::ServerProcess,
};

const SET_SETTINGS: &str = "_onbook/session/set_settings";

fn prompt_with(session: &str, extensions: Value) -> Value {
    let mut params = prompt_params(session, "hi");
    params["_meta"] = json!({"onbook": extensions});
    params
}

/// The temperature, effort and cap of the last request.
fn sent_settings(mock: &Mock) -> Value {
    let body = mock.last().json();
    json!([body["temperature"], body["reasoning_effort"], body["max_tokens"]])
}

#[tokio::test]
async fn a_turns_settings_outrank_the_sessions_for_that_turn_alone() {
    let (onbook, mut client, _) = start("").await;
    let settings = json!({"temperature": 0.2, "maxOutputTokens": 50});
    let id = client.session_with(json!({"settings": settings})).await;
    let params = prompt_with(&id, json!({"settings": {"effort": "high", "maxOutputTokens": 70}}));
    client.ok("session/prompt", params).await;
    assert_eq!(sent_settings(&onbook.mock), json!([0.2, "high", 70]));
    client.prompt(&id, "again").await;
    assert_eq!(sent_settings(&onbook.mock), json!([0.2, null, 50]));
    assert_eq!(
        client.ok("_onbook/session/describe", session_params(&id)).await["settings"],
        settings
    );
}

#[tokio::test]
async fn a_change_of_settings_reaches_a_prompt_on_the_next_line() {
    let (onbook, mut client, id) = start("models.'openai/mock'.effort = 'low'").await;
    let effort = |value| json!({"sessionId": id, "configId": "effort", "value": value});
    for (method, params, expected, shown) in [
        (
            SET_SETTINGS,
            json!({"sessionId": id, "settings": {"temperature": 0.5}}),
            json!([0.5, "low", null]),
            "default",
        ),
        ("session/set_config_option", effort("high"), json!([0.5, "high", null]), "high"),
        ("session/set_config_option", effort("default"), json!([0.5, "low", null]), "default"),
        (
            SET_SETTINGS,
            json!({"sessionId": id, "settings": {"effort": "none"}}),
            json!([null, "none", null]),
            "none",
        ),
    ] {
        for request in
            client.pipeline([(method, params), ("session/prompt", prompt_params(&id, "hi"))]).await
        {
            client.response(request).await.unwrap();
        }
        assert_eq!(sent_settings(&onbook.mock), expected);
        let option = client.update("config_option_update").await["configOptions"][4].take();
        assert_eq!([&option["category"], &option["currentValue"]], ["thought_level", shown]);
    }
}

#[tokio::test]
async fn a_user_can_only_lower_the_cap_and_the_step_limit() {
    let server =
        ServerProcess::start("models.'openai/mock' = { max_output_tokens = 100, max_steps = 2 }")
            .await;
    server.mock.intercept(|_| Some(Reply::call("glob", json!({"pattern": "*"}))));
    let user = server.user("default", "ann").await;
    let admin = server.admin("default").await;
    for (token, asked, expected) in
        [(&user, [500, 3], [100, 2]), (&user, [50, 1], [50, 1]), (&admin, [500, 3], [500, 3])]
    {
        let mut client = server.connect(token).await;
        let settings = json!({"maxOutputTokens": asked[0], "maxSteps": asked[1]});
        let created = client.session_with(json!({"settings": settings})).await;
        let changed = client.session().await;
        client.ok(SET_SETTINGS, json!({"sessionId": changed, "settings": settings})).await;
        let plain = client.session().await;
        for params in [
            prompt_params(&created, "hi"),
            prompt_params(&changed, "hi"),
            prompt_with(&plain, json!({"settings": settings})),
        ] {
            let before = server.mock.requests().len();
            client.ok("session/prompt", params).await;
            let steps = server.mock.requests().len() - before;
            assert_eq!(json!([server.mock.last().json()["max_tokens"], steps]), json!(expected));
        }
    }
}

#[tokio::test]
async fn a_prompt_with_a_schema_answers_with_its_output() {
    let (onbook, mut client, id) = start("").await;
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    onbook.mock.script([Reply::say(r#"{"n": "one"}"#), Reply::say(r#"{"n": 1}"#)]);
    let result = client.ok("session/prompt", prompt_with(&id, json!({"output": schema}))).await;
    assert_eq!(result["_meta"]["onbook"]["output"], json!({"n": 1}));
    assert_eq!(onbook.mock.last().json()["response_format"]["type"], "json_schema");

    client.prompt(&id, "in words").await;
    assert!(onbook.mock.last().json()["response_format"].is_null());
}

#[tokio::test]
async fn a_bad_setting_or_schema_is_invalid_params_and_nothing_is_sent() {
    let (onbook, mut client, id) = start("").await;
    let mut calls = vec![
        ("session/prompt", prompt_with(&id, json!({"output": {"type": 7}})), "output schema"),
        ("session/prompt", prompt_with(&id, json!({"outputSchema": {}})), "outputSchema"),
        ("_session/steering", prompt_with(&id, json!({"output": {}})), "steering takes no"),
        (
            "session/set_config_option",
            json!({"sessionId": id, "configId": "effort", "value": "huge"}),
            "effort",
        ),
    ];
    for (name, value) in [
        ("temperature", json!(-1)),
        ("temperature", json!(2.5)),
        ("temperature", json!("hot")),
        ("effort", json!("huge")),
        ("maxOutputTokens", json!(0)),
        ("maxSteps", json!(-1)),
        ("topP", json!(1)),
    ] {
        let meta = json!({"settings": {name: value}});
        calls.extend([
            ("session/new", json!({"cwd": client.cwd, "_meta": {"onbook": meta}}), name),
            (SET_SETTINGS, json!({"sessionId": id, "settings": meta["settings"]}), name),
            ("session/prompt", prompt_with(&id, meta), name),
        ]);
    }
    for (method, params, name) in calls {
        let request = client.send(method, params.clone()).await;
        let Err(error) = client.response(request).await else { panic!("{method} took {params}") };
        assert_eq!(error_codes(&error), "-32602 invalid-input", "{params}");
        assert!(error["message"].as_str().unwrap().contains(name), "{params}: {error}");
    }
    assert!(onbook.mock.requests().is_empty() && client.transcript(&id).await.is_empty());
    assert_eq!(client.ok("session/list", json!({})).await["sessions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_models_failure_has_fields_in_the_error_and_in_the_event() {
    let (onbook, mut client, id) = start("").await;
    client.ok("_onbook/session/subscribe", session_params(&id)).await;
    onbook.mock.script([Reply::error(429, "slow down").header("retry-after", 600)]);
    let request = client.send("session/prompt", prompt_params(&id, "hi")).await;
    let data = client.response(request).await.unwrap_err()["data"].take();
    assert_eq!(
        data,
        json!({"code": "model-error", "kind": "rate-limit", "status": 429, "retryAfterMs": 600_000, "turnId": data["turnId"].as_str().unwrap()})
    );
    let event = client.take(|frame| frame["params"]["event"] == "failed").await;
    for (name, value) in data.as_object().unwrap() {
        assert_eq!(&event["params"][name], value);
    }
}
