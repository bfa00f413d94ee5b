//! Checks request bodies and the mock's streams with the vendors' own SDKs, through `tests/sdk/`.

use std::process::Stdio;

use onbook::{Effort, ModelSettings, Prompt, Thinking};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{ask, native_updates::deploy, note, start_env};
use crate::support::mock::{Api, Mock, Reply};

/// Runs one of the scripts with `input`, and returns what it prints.
async fn run_script(name: &str, input: Value) -> Value {
    let python = std::env::var_os("ONBOOK_TEST_SDK_PYTHON")
        .expect("set ONBOOK_TEST_SDK_PYTHON to a Python that has tests/sdk/requirements.txt");
    let mut command = Command::new(python);
    command.arg(format!("{}/tests/sdk/{name}.py", env!("CARGO_MANIFEST_DIR")));
    command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{name}.py failed");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The bodies of a session that uses tools, reasoning, media, an output schema, a summary and then
/// native updates.
async fn bodies(api: Api) -> Vec<Value> {
    let mut env = start_env(api).await;
    for thinking in [Thinking::Adaptive, Thinking::Budget(2000)] {
        if api == Api::Anthropic {
            let model = env.mock.anthropic().thinking(thinking);
            env.runtime.tenant("default").model(model).open().await.unwrap();
        }
        let session = env.create(env.options().mode("plan")).await;
        let with_image = json!({"text": "a", "images": [4]});
        let calls = Reply::calls([("note", with_image), ("missing", note("b"))]);
        env.mock.script([calls, Reply::say(r#"{"a":"b"}"#)]);
        // Chat Completions has no field for reasoning: compatible servers add their own.
        let thought = Reply::say("Yes.").thinking("Hm.", "sig");
        env.mock.script((api != Api::OpenAi).then_some(thought));
        let mut settings = ModelSettings::default().effort(Effort::Low).max_output_tokens(99);
        settings.temperature = (api != Api::Anthropic).then_some(0.5);
        let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
        let prompt = Prompt::from("See").image("image/png", "AAAA").audio("audio/wav", "BBBB");
        let prompt = prompt.file("a.pdf", "application/pdf", "CCCC");
        ask(&session, prompt.settings(settings).output_schema(schema)).await.unwrap();
        env.ask(&session, "Sure?").await;
        env.ask(&session, "Thanks.").await;
        session.compact().await.unwrap();
    }
    let plain = env.mock.requests().len();
    deploy(&mut env, api, &[("own_a", "Does A.")]).await;
    let session = env.create(env.options().mode("plan")).await;
    env.ask(&session, "before").await;
    deploy(&mut env, api, &[("own_b", "Does B.")]).await;
    env.ask(&env.reopen(&session).await, "after").await;

    let requests = env.mock.requests().into_iter().enumerate();
    let case = |(index, sent): (usize, crate::support::mock::RecordedRequest)| json!({"api": format!("{api:?}"), "beta": index >= plain, "body": sent.json()});
    requests.map(case).collect()
}

#[tokio::test]
#[ignore = "needs the vendors' SDKs at ONBOOK_TEST_SDK_PYTHON"]
async fn request_bodies_fit_the_types_of_the_vendors_sdks() {
    let mut cases = Vec::new();
    let mut broken = Vec::new();
    for api in Api::ALL {
        let (history, features): (_, &[_]) = match api {
            Api::OpenAi => (
                "messages",
                &["tool_calls", "reasoning_effort", "image_url", "input_audio", "file"],
            ),
            Api::Responses => (
                "input",
                &[
                    "function_call",
                    "encrypted_content",
                    "input_image",
                    "input_audio",
                    "input_file",
                    "developer",
                    "additional_tools",
                    "allowed_tools",
                ],
            ),
            Api::Anthropic => (
                "messages",
                &[
                    "tool_use",
                    "signature",
                    "budget_tokens",
                    "effort",
                    "image",
                    "document",
                    "tool_addition",
                    "tool_removal",
                ],
            ),
        };
        let bodies = bodies(api).await;
        let all = Value::from(bodies.clone()).to_string();
        for feature in features.iter().chain(&["json_schema"]) {
            assert!(all.contains(&format!("\"{feature}\"")), "no body of {api:?} has {feature}");
        }
        // Each of these must fail, or the check proves nothing.
        let changes: [&dyn Fn(&mut Value); 5] = [
            &|body| body["unknown"] = 1.into(),
            &|body| body[history][0]["unknown"] = 1.into(),
            &|body| body["tools"][0]["unknown"] = 1.into(),
            &|body| body[history][0]["role"] = "nobody".into(),
            &|body| body["model"] = 1.into(),
        ];
        for change in changes {
            let mut case = bodies[0].clone();
            change(&mut case["body"]);
            broken.push(case);
        }
        cases.extend(bodies);
    }

    let problems = run_script("check_bodies", [&cases[..], &broken].concat().into()).await;
    let (of_sent, of_broken) = problems.as_array().unwrap().split_at(cases.len());
    for (case, problem) in cases.iter().zip(of_sent) {
        assert!(problem.is_null(), "{}: {problem}", case["api"]);
    }
    assert_eq!(of_broken.iter().filter(|problem| problem.is_string()).count(), broken.len());
    println!("{} bodies fit, and {} broken ones do not", cases.len(), broken.len());
}

#[tokio::test]
#[ignore = "needs the vendors' SDKs at ONBOOK_TEST_SDK_PYTHON"]
async fn the_vendors_sdks_read_the_mocks_streams() {
    use crate::support::mock::wire::Block;

    let mock = Mock::start().await;
    let call =
        |text| Block::Call { id: None, name: "note".into(), arguments: note(text).to_string() };
    let blocks = vec![Block::Text("Two notes follow.".into()), call("a"), call("é")];
    mock.script(vec![Reply::blocks(blocks).thinking("Hm.", "sig").usage(90, 60, 7); 3]);
    let answer = |seal: Value| {
        json!({
            "text": "Two notes follow.", "reasoning": "Hm.", "seal": seal, "usage": [90, 60, 7],
            "calls": [["note", note("a")], ["note", note("é")]],
        })
    };
    let expected = json!({
        "OpenAi": answer(Value::Null), "Responses": answer("sig".into()), "Anthropic": answer("sig".into()),
    });
    assert_eq!(run_script("read_streams", mock.url().into()).await, expected);
}
