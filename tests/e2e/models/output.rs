//! Structured output.

use onbook::{ErrorCode, FailureKind, ModelSettings, Prompt, Result, WarningCode};
use serde_json::{Value, json};

use super::{
    answer_summaries, assert_rebuilt_exactly, is_summary, last_reminders, read, refusal, reply_to,
    request_count, run_turn,
};
use crate::support::{
    chat::{Chat, assert_error, context_overflow},
    mock::{RecordedRequest, Reply},
};

const VALID: &str = r#"{"city": "Oslo", "days": 3}"#;
const WITHDRAWAL: &str = "Withdrawn: the JSON Schema";

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Trip {
    city: String,
    days: u8,
}

fn ask_for_trip() -> Prompt {
    Prompt::new("Plan a trip.").output::<Trip>()
}

/// The schema that the request asks the provider to enforce, or null.
fn native_schema(sent: &RecordedRequest) -> Value {
    sent.json()["response_format"]["json_schema"]["schema"].clone()
}

#[tokio::test]
async fn a_turn_with_a_rust_type_gives_a_value_of_it() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([Reply::say(VALID)]);
    let trip: Trip = chat.prompt(ask_for_trip()).await?.output().await?;
    assert_eq!(trip, Trip { city: "Oslo".into(), days: 3 });
    assert_eq!(native_schema(&chat.env.mock.last())["required"], json!(["city", "days"]));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn a_turn_with_a_schema_can_use_tools_first() {
    let chat = Chat::start("default").await;
    chat.env.files.write("project/notes.txt", "Oslo.");
    let task = Reply::call("task", json!({ "prompt": "look" }));
    chat.script([read("notes.txt"), task, Reply::say("Three days."), Reply::say(VALID)]);
    let turn = run_turn(&chat, ask_for_trip()).await;
    assert_eq!(turn.outcome().output, Some(json!({ "city": "Oslo", "days": 3 })));
    assert_eq!(turn.warning_codes(), []);

    // The third request is the subagent's, whose answer is free text.
    let requests = chat.env.mock.requests();
    let has_schema = requests.iter().map(|sent| sent.text().contains("JSON Schema"));
    assert_eq!(Vec::from_iter(has_schema), [true, true, false, true]);
    assert_eq!(requests[3].reminders().len(), 1);
}

#[tokio::test]
async fn an_answer_that_does_not_fit_is_asked_for_again_at_most_twice() {
    let misfits = || [Reply::say("Oslo, I think."), Reply::say(r#"{"city": "Oslo"}"#)];
    let chat = Chat::start("default").await;
    chat.script(misfits().into_iter().chain([Reply::say(VALID)]));
    let turn = run_turn(&chat, ask_for_trip()).await;
    assert!(turn.outcome().output.is_some());
    assert_eq!(turn.warning_codes(), [WarningCode::UnusableAnswer; 2]);
    assert!(last_reminders(&chat).contains("missing properties 'days'"));

    chat.script(misfits().into_iter().chain([Reply::say(r#"{"city": 1, "days": 3}"#)]));
    assert_eq!(run_turn(&chat, ask_for_trip()).await.failure_kind(), FailureKind::InvalidOutput);
    assert_eq!(request_count(&chat), 6);
}

#[tokio::test]
async fn a_turn_that_ends_without_its_output_fails() {
    let chat = Chat::start("default").await;
    chat.script([refusal()]);
    assert_eq!(run_turn(&chat, ask_for_trip()).await.failure_kind(), FailureKind::Refusal);

    chat.script([read("notes.txt")]);
    let one_step = ask_for_trip().settings(ModelSettings::default().max_steps(1));
    assert_eq!(run_turn(&chat, one_step).await.failure_kind(), FailureKind::InvalidOutput);
}

#[tokio::test]
async fn an_invalid_schema_is_refused_before_anything_is_sent_or_stored() -> Result<()> {
    let chat = Chat::start("default").await;
    let before = chat.export().await?;
    for schema in [json!({ "type": "text" }), json!(7), json!({ "$ref": "#/$defs/none" })] {
        let refused = chat.prompt(Prompt::new("a").output_schema(schema)).await;
        assert_error(refused, ErrorCode::InvalidInput, "the output schema");
    }
    assert_eq!((chat.export().await?, request_count(&chat)), (before, 0));
    Ok(())
}

#[tokio::test]
async fn the_next_turn_withdraws_the_schema_even_after_a_restart() {
    let mut chat = Chat::start("default").await;
    chat.script([Reply::say(VALID)]);
    run_turn(&chat, ask_for_trip()).await.outcome();
    chat.restart().await;
    for prompt in ["Thanks.", "Goodbye."] {
        assert_eq!(run_turn(&chat, prompt).await.outcome().output, None);
        assert_eq!(last_reminders(&chat).matches(WITHDRAWAL).count(), 1);
        assert_eq!(native_schema(&chat.env.mock.last()), Value::Null);
    }
    chat.assert_each_request_extends_the_last();
}

#[tokio::test]
async fn the_schema_outlasts_a_compaction_and_does_not_bind_the_summary() {
    let chat = Chat::start("default").await;
    answer_summaries(&chat.env.mock);
    chat.ask("a").await;
    chat.script([read("notes.txt"), context_overflow(), Reply::say(VALID)]);
    assert!(run_turn(&chat, ask_for_trip()).await.outcome().output.is_some());

    let summary = chat.env.mock.requests().into_iter().find(is_summary).unwrap();
    assert!(native_schema(&summary).is_null() && summary.text().contains(WITHDRAWAL));
    assert!(chat.last().starts_with("[checkpoint], Plan a trip."));
    let reminders = last_reminders(&chat);
    assert!(reminders.contains("\"days\"") && !reminders.contains(WITHDRAWAL), "{reminders}");
}

#[tokio::test]
async fn a_server_without_structured_output_still_gives_a_checked_answer() {
    let chat = Chat::start("default").await;
    let unsupported = Reply::error(400, "This response_format type is unavailable now");
    reply_to(&chat.env.mock, "response_format", unsupported);
    chat.script([Reply::say(VALID), Reply::say(VALID)]);
    let turn = run_turn(&chat, ask_for_trip()).await;
    assert!(turn.outcome().output.is_some());
    turn.assert_warned(WarningCode::ContentOmitted, "output schema");

    let before = request_count(&chat);
    assert!(run_turn(&chat, ask_for_trip()).await.outcome().output.is_some());
    assert_eq!(request_count(&chat), before + 1);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}
