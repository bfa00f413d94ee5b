//! An error that names one part of a request costs that part, and one further request.

use std::marker::PhantomData;

use onbook::{ErrorCode, Prompt};
use serde_json::{Value, json};

use super::{IdleTool, ask, idle_tool, start_env};
use crate::support::{
    env::TestEnv,
    mock::{Api, RecordedRequest, Reply, on_every_api},
};

on_every_api!(
    a_tool_is_found_by_its_name_its_place_or_its_pattern,
    a_server_that_refuses_all_tools_fails_the_turn_at_once,
    an_image_is_found_by_its_path,
    a_refused_output_format_is_left_to_the_reminder,
    a_file_is_not_blamed_for_one_unexplained_refusal,
);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct OddArgs {
    #[schemars(regex(pattern = r"^(?=\d)x$"))]
    _text: String,
}

async fn a_tool_is_found_by_its_name_its_place_or_its_pattern(api: Api) {
    for (status, wording) in [
        (400, "Invalid schema for function 'odd': it is not a 'regex'."),
        (400, "Invalid 'tools[INDEX].function.description': string too long."),
        (400, "tools.INDEX.custom.input_schema: JSON schema is invalid."),
        (400, "Unknown name \"x\" at 'tools[0].function_declarations[INDEX].parameters'"),
        (400, "functionDeclaration `odd` didn't specify the schema type field"),
        (500, r"JSON schema conversion failed: Unsupported pattern syntax in ^(?=\d)x$"),
        (400, r"Failed to transform json schema into a grammar: '^(?=\\d)x$'"),
    ] {
        let env = TestEnv::on(api, |builder| {
            builder
                .tool(IdleTool::<OddArgs>("odd", "Odd.", PhantomData))
                .tool(idle_tool("plain", "Plain."))
        })
        .await;
        env.mock.intercept(move |sent| {
            let index = sent.tools().iter().position(|name| name == "odd")?;
            Some(Reply::error(status, &wording.replace("INDEX", &index.to_string())))
        });
        env.ask(&env.session().await, "go").await;
        let [refused, taken] = &env.mock.requests()[..] else { panic!("{wording}") };
        let mut expected = refused.tools();
        expected.retain(|name| name != "odd");
        assert_eq!(taken.tools(), expected, "{wording}");
    }
}

async fn a_server_that_refuses_all_tools_fails_the_turn_at_once(api: Api) {
    for (status, wording) in [
        (400, "registry.ollama.ai/library/m does not support tools"),
        (500, "tools param requires --jinja flag"),
        (400, "\"auto\" tool choice requires --enable-auto-tool-choice to be set"),
    ] {
        let env = start_env(api).await;
        env.mock.intercept(move |_| Some(Reply::error(status, wording)));
        let error = ask(&env.session().await, "go").await.unwrap_err();
        assert_eq!(
            (error.code(), env.mock.requests().len()),
            (ErrorCode::ModelError, 1),
            "{error}"
        );
    }
}

/// The error for the part that holds `data`, as the API's own server words it.
fn error_at(sent: &RecordedRequest, data: &str) -> Option<Value> {
    let find = |list: &Value| list.as_array()?.iter().position(|it| it.to_string().contains(data));
    let history = &sent.json()[if sent.api == Api::Responses { "input" } else { "messages" }];
    let message = find(history)?;
    let part = find(&history[message]["content"])?;
    Some(match sent.api {
        Api::OpenAi => {
            json!({"message": format!("Invalid 'messages[{message}].content[{part}].image_url.url'")})
        }
        Api::Responses => {
            json!({"message": "Bad", "param": format!("input[{message}].content[{part}]")})
        }
        Api::Anthropic => {
            json!({"message": format!("messages.{message}.content.{part}.image.source.base64: bad")})
        }
    })
}

async fn an_image_is_found_by_its_path(api: Api) {
    let env = start_env(api).await;
    env.mock.intercept(|sent| Some(Reply::status(400, json!({"error": error_at(sent, "BAD+")?}))));
    let prompt = Prompt::from("See").image("image/png", "BAD+").image("image/png", "GOOD");
    ask(&env.session().await, prompt.file("a.pdf", "application/pdf", "FILE")).await.unwrap();
    let [_, taken] = &env.mock.requests()[..] else { panic!("expected two requests") };
    assert!(taken.text().contains("GOOD") && taken.text().contains("FILE"));
}

async fn a_refused_output_format_is_left_to_the_reminder(api: Api) {
    let env = start_env(api).await;
    let wording = match api {
        Api::OpenAi => "This response_format type is unavailable now",
        Api::Responses => "Invalid parameter: 'text.format' is not supported with this model.",
        Api::Anthropic => "output_config.format.schema: recursion is not supported",
    };
    env.mock.intercept(move |sent| {
        sent.text().contains(r#""type":"json_schema""#).then(|| Reply::error(400, wording))
    });
    env.mock.script([Reply::say("{}")]);
    let prompt = Prompt::from("go").output_schema(json!({"type": "object", "properties": {}}));
    let outcome = ask(&env.session().await, prompt).await.unwrap();
    assert_eq!((outcome.output, env.mock.requests().len()), (Some(json!({})), 2));
}

async fn a_file_is_not_blamed_for_one_unexplained_refusal(api: Api) {
    let env = start_env(api).await;
    env.mock.script([Reply::error(422, "No.")]);
    let prompt = Prompt::from("See").file("a.pdf", "application/pdf", "FILE");
    ask(&env.session().await, prompt).await.unwrap();
    let [refused, taken] = &env.mock.requests()[..] else { panic!("expected two requests") };
    assert_eq!(refused.text(), taken.text());
}
