//! Settings, output schemas, headers and extra fields, as each API gets them.

use onbook::{
    Anthropic, ConfiguredModel, Echo, Effort, ErrorCode, ModelSettings, OpenAi, Prompt, Thinking,
    model::Model,
};
use serde_json::{Map, Value, json};

use super::{Fixture, ask, assert_rebuilt, model_with, start_env};
use crate::support::mock::{Api, Reply, on_every_api};

on_every_api!(
    a_turns_settings_outrank_the_models_and_are_rebuilt,
    an_output_schema_is_sent_only_where_the_api_can_take_it,
    a_header_is_sent_but_never_shown,
    extra_fields_are_joined_with_the_settings,
);

fn fields(object: Value) -> Map<String, Value> {
    object.as_object().unwrap().clone()
}

async fn a_turns_settings_outrank_the_models_and_are_rebuilt(api: Api) {
    let fixture = Fixture::with(|mock| model_with!(mock, api, |it| it.max_output_tokens(50))).await;
    let session = fixture.session().await;
    let settings = ModelSettings::default().temperature(0.25).effort(Effort::Low);
    ask(&session, Prompt::from("one").settings(settings.max_output_tokens(900))).await.unwrap();
    ask(&session, "two").await.unwrap();
    let (cap, effort) = match api {
        Api::OpenAi => ("/max_tokens", "/reasoning_effort"),
        Api::Responses => ("/max_output_tokens", "/reasoning/effort"),
        Api::Anthropic => ("/max_tokens", "/output_config/effort"),
    };
    let found = fixture.mock.requests().into_iter().map(|sent| {
        json!([cap, effort, "/temperature"].map(|path| sent.json().pointer(path).cloned()))
    });
    assert_eq!(Vec::from_iter(found), [json!([900, "low", 0.25]), json!([50, null, null])]);
    assert_rebuilt(&session, &fixture.mock).await;
}

async fn an_output_schema_is_sent_only_where_the_api_can_take_it(api: Api) {
    let env = start_env(api).await;
    let session = env.session().await;
    let open =
        json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]});
    let mut closed = open.clone();
    closed["additionalProperties"] = false.into();
    let path = match api {
        Api::OpenAi => "/response_format",
        Api::Responses => "/text/format",
        Api::Anthropic => "/output_config/format",
    };
    let format = |schema: &Value, strict: bool| match api {
        Api::OpenAi => {
            let named = json!({"name": "output", "strict": strict, "schema": schema});
            json!({"type": "json_schema", "json_schema": named})
        }
        Api::Responses => {
            json!({"type": "json_schema", "name": "output", "strict": strict, "schema": schema})
        }
        Api::Anthropic => json!({"type": "json_schema", "schema": closed}),
    };
    for (schema, answer, expected) in [
        (closed.clone(), r#"{"a":1}"#, Some(format(&closed, true))),
        (open.clone(), r#"{"a":1}"#, Some(format(&open, false))),
        (json!({"type": "array"}), "[1]", None),
    ] {
        env.mock.script([Reply::say(answer)]);
        let outcome = ask(&session, Prompt::from("go").output_schema(schema)).await.unwrap();
        assert_eq!(outcome.output.unwrap().to_string(), answer);
        assert_eq!(env.mock.last().json().pointer(path), expected.as_ref());
    }
    assert_rebuilt(&session, &env.mock).await;
}

async fn a_header_is_sent_but_never_shown(api: Api) {
    let fixture = Fixture::with(|mock| {
        model_with!(mock, api, |it| {
            let model = it.api_key("k").header("Authorization", " Token open-sesame\n").unwrap();
            assert!(!format!("{model:?}").contains("sesame"));
            model
        })
    })
    .await;
    fixture.mock.script([Reply::error(401, "Who is open-sesame?")]);
    let error = ask(&fixture.session().await, "hi").await.unwrap_err().to_string();
    assert!(error.contains("Who is [hidden]?"), "{error}");
    assert_eq!(fixture.mock.last().header("authorization"), Some("Token open-sesame"));
}

async fn extra_fields_are_joined_with_the_settings(api: Api) {
    let mut env = start_env(api).await;
    let nested = if api == Api::Anthropic { "output_config" } else { "reasoning" };
    let extra = json!({"service_tier": "flex", "temperature": 0.9, nested: {"mode": "private"}});
    let mock = env.mock.clone();
    env.restart_with(move |builder| {
        let model = model_with!(mock, api, |it| it.extra_body(fields(extra.clone())).unwrap());
        assert!(!model.recipe().contains("private") && model.recipe().len() < 40);
        let settings = ModelSettings::default().temperature(0.5).effort(Effort::High);
        builder.model(ConfiguredModel::new(model).settings(settings))
    })
    .await;
    let session = env.session().await;
    let sent = env.ask(&session, "go").await;
    let body = sent.json();
    assert_eq!([&body["service_tier"], &body[nested]["mode"]], ["flex", "private"]);
    assert_eq!(
        (&body["temperature"], sent.text().matches(r#""temperature""#).count()),
        (&json!(0.5), 1)
    );
    assert_eq!(body[nested].get("effort").is_some(), api != Api::OpenAi);
    assert_rebuilt(&session, &env.mock).await;

    // The fields are not stored, so no body is shown once they are gone.
    env.restart_with(|builder| builder.model(Echo::default())).await;
    let session = env.reopen(&session).await;
    let id = session.requests(None, 1).await.unwrap()[0].id;
    assert_eq!(session.request(id).await.unwrap().body, None);
}

#[test]
fn a_bad_header_field_or_vendor_is_refused_by_name() {
    let model = || OpenAi::new("m");
    let mut cases = vec![
        (model().header("Content-Type", "text/plain"), "`content-type`"),
        (model().header("X-Key", "sesame\nmore"), "`x-key`"),
        (model().header("X-Key: sesame", ""), "headers"),
        (model().vendor("acme"), "mistral"),
    ];
    for key in ["model", "messages", "input", "stream", "tools", "store", "max_tokens"] {
        cases.push((model().extra_body(fields(json!({key: 1}))), key));
    }
    for (result, name) in cases {
        let error = result.unwrap_err();
        let message = error.to_string();
        assert_eq!(error.code(), ErrorCode::InvalidInput);
        assert!(message.contains(name) && !message.contains("sesame"), "{message}");
    }
}

#[test]
fn a_setting_that_an_api_cannot_take_is_refused_by_name() {
    let local = "http://127.0.0.1:1/v1";
    let openai = OpenAi::new("m");
    let mistral = OpenAi::new("m").vendor("mistral").unwrap();
    let anthropic = Anthropic::new("m");
    let compatible = Anthropic::new("m").base_url(local).unwrap();
    let thinking = compatible.clone().thinking(Thinking::Adaptive);
    let none = ModelSettings::default();
    let cases: [(&dyn Model, _, _); 10] = [
        (&openai, none.temperature(2.0).effort(Effort::Minimal).max_output_tokens(16), None),
        (&openai, none.temperature(2.1), Some("temperature")),
        (&openai, none.max_output_tokens(15), Some("max_output_tokens")),
        (&mistral, none.effort(Effort::Xhigh), Some("effort")),
        (&anthropic, none.effort(Effort::Max), None),
        (&anthropic, none.effort(Effort::None), Some("effort")),
        (&anthropic, none.temperature(0.5), Some("temperature")),
        (&compatible, none.temperature(0.5), None),
        (&compatible, none.temperature(1.5), Some("temperature")),
        (&thinking, none.temperature(0.5), Some("temperature")),
    ];
    for (model, settings, name) in cases {
        let problem = model.check_settings(&settings).err();
        assert_eq!(problem.is_some(), name.is_some(), "{settings:?}");
        assert!(problem.unwrap_or_default().contains(name.unwrap_or_default()));
    }
}

#[test]
fn models_share_an_endpoint_only_with_the_same_server_and_credentials() {
    let model = || OpenAi::new("m").api_key("a");
    assert_eq!(model().endpoint_id(), OpenAi::new("other").api_key("a").endpoint_id());
    let elsewhere = model().base_url("http://127.0.0.1:1/v1").unwrap();
    for other in [model().api_key("b"), model().header("api-key", "b").unwrap(), elsewhere] {
        assert_ne!(other.endpoint_id(), model().endpoint_id());
    }
}
