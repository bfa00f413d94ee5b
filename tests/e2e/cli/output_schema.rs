//! `onbook run --output-schema`.

use serde_json::json;

use super::encodings;
use crate::support::{mock::Reply, program::Program};

const SCHEMA: &str = r#"{
  "type": "object",
  "properties": { "größe": { "type": "integer" } },
  "required": ["größe"]
}"#;

#[tokio::test]
async fn only_the_valid_answer_is_printed() {
    let onbook = Program::new().await;
    for bytes in encodings(SCHEMA) {
        onbook.files.write("project/schema.json", bytes);
        onbook.mock.script([Reply::say("It is three."), Reply::say(r#"{ "größe": 3 }"#)]);
        let output =
            onbook.run_with_mock("run --output-schema schema.json").stdin("How big?").await;
        assert!(output.stderr.contains("does not fit the output schema"), "{output:?}");
        assert_eq!(output.ok(), "{\"größe\":3}\n");
        assert!(onbook.mock.last().json()["response_format"].to_string().contains("größe"));
    }
    onbook.mock.script([Reply::say(r#"{"größe": 4}"#)]);
    let result = onbook.run_with_mock("run hi --json --output-schema schema.json").await.json();
    assert_eq!(result["output"], json!({"größe": 4}));
}

#[tokio::test]
async fn three_invalid_answers_fail_with_nothing_printed() {
    let onbook = Program::new().await;
    onbook.files.write("project/schema.json", SCHEMA);
    let output = onbook.run_with_mock("run hi --json --output-schema schema.json").await;
    output.expect_error(r#""kind":"invalid-output""#);
    assert_eq!(onbook.mock.requests().len(), 3);
}

#[tokio::test]
async fn a_bad_schema_file_changes_and_sends_nothing() {
    let onbook = Program::new().await;
    let plugin = onbook.files.plugin("kit", "Text.");
    let before = onbook.dump_state().await;
    let run = || onbook.run_with_mock("run hi --output-schema schema.json --plugin").arg(&plugin);
    run().await.expect_error("--output-schema schema.json cannot be read");
    for (text, words) in
        [("{", "is not JSON"), ("[]", "must be a JSON object"), (r#"{"type": 7}"#, "is not valid")]
    {
        onbook.files.write("project/schema.json", text);
        let output = run().await;
        assert!(output.status == Some(1) && output.stderr.contains(words), "{output:?}");
    }
    assert_eq!(onbook.dump_state().await, before);
    assert!(onbook.mock.requests().is_empty());
}
