//! What a server refuses is left out only when that is shown to help, and only for its model.

use onbook::{FailureKind, Prompt, Result, WarningCode};
#[cfg(all(feature = "mcp", unix))]
use serde_json::json;

use super::{
    add_fallback, answer_summaries, assert_rebuilt_exactly, is_summary, reply_to, request_count,
    run_turn, set_tenant_model,
};
use crate::support::{
    chat::{Chat, context_overflow},
    mock::{RecordedRequest, Reply},
};

const PDF: &str = "UERGUERG";
const GOOD: &str = "R09PREdP";
const CORRUPT: &str = "QkFEQkFE";

fn with_pdf() -> Prompt {
    Prompt::new("Read this.").file("report.pdf", "application/pdf", PDF)
}

fn with_images(images: &[&str]) -> Prompt {
    images.iter().fold(with_pdf(), |prompt, image| prompt.image("image/png", *image))
}

fn bad_image() -> Reply {
    Reply::error(400, "Could not process image")
}

fn bad_seal() -> Reply {
    Reply::error(400, "Invalid `signature` in `thinking` block")
}

fn unexplained() -> Reply {
    Reply::error(400, "Something about this is wrong.")
}

/// Which of the three attachments a request has.
fn attachments(sent: &RecordedRequest) -> Vec<&'static str> {
    [PDF, GOOD, CORRUPT].into_iter().filter(|base64| sent.text().contains(base64)).collect()
}

async fn attachments_of_next_turn(chat: &Chat) -> Vec<&'static str> {
    let before = request_count(chat);
    assert_eq!(run_turn(chat, "Go on.").await.warning_codes(), []);
    assert_eq!(request_count(chat), before + 1);
    attachments(&chat.env.mock.last())
}

#[tokio::test]
async fn a_pdf_is_sent_again_after_an_error_about_a_spent_balance() {
    let chat = Chat::start("default").await;
    let spent = "Your credit balance is too low to access the Anthropic API.";
    chat.script([Reply::error(400, spent)]);
    assert_eq!(run_turn(&chat, with_pdf()).await.failure_kind(), FailureKind::Billing);
    assert_eq!(request_count(&chat), 1);
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF]);
}

#[tokio::test]
async fn only_the_corrupt_one_of_three_attachments_is_left_out() {
    for (images, requests) in [([GOOD, CORRUPT], 2), ([CORRUPT, GOOD], 3)] {
        let chat = Chat::start("default").await;
        reply_to(&chat.env.mock, CORRUPT, bad_image());
        let turn = run_turn(&chat, with_images(&images)).await;
        turn.outcome();
        assert_eq!(turn.warning_codes(), [WarningCode::ImagesDropped]);
        assert_eq!(request_count(&chat), requests);
        assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);
    }
}

#[tokio::test]
async fn one_refusal_for_no_known_cause_leaves_nothing_out() {
    let chat = Chat::start("default").await;
    chat.script([unexplained()]);
    assert_eq!(run_turn(&chat, with_pdf()).await.warning_codes(), []);
    let requests = chat.env.mock.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(attachments)), [[PDF], [PDF]]);
}

#[tokio::test]
async fn a_file_is_left_out_once_the_whole_request_has_been_refused_twice() {
    let chat = Chat::start("default").await;
    reply_to(&chat.env.mock, PDF, unexplained());
    run_turn(&chat, with_pdf()).await.assert_warned(WarningCode::ImagesDropped, "report.pdf");
    let requests = chat.env.mock.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(attachments)), [vec![PDF], vec![PDF], vec![]]);
}

#[tokio::test]
async fn nothing_is_stored_unless_a_lighter_request_succeeds() {
    let cases = [
        vec![unexplained(); 3],
        vec![bad_image(), bad_image()],
        vec![bad_image(), Reply::error(401, "Incorrect API key provided")],
    ];
    for replies in cases {
        let mut chat = Chat::start("default").await;
        chat.script(replies);
        let turn = run_turn(&chat, with_pdf()).await;
        assert!(turn.result.is_err() && turn.warnings.is_empty(), "{turn:?}");
        assert!(attachments(&chat.env.mock.last()).is_empty());
        chat.restart().await;
        assert_eq!(attachments_of_next_turn(&chat).await, [PDF]);
    }
}

#[tokio::test]
async fn what_is_left_out_stays_out_for_that_model_alone_after_a_restart() -> Result<()> {
    let mut chat = Chat::start("default").await;
    chat.script([bad_image()]);
    run_turn(&chat, with_images(&[GOOD, CORRUPT])).await.outcome();
    chat.restart().await;
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);

    let other = chat.env.mock.model().named("other");
    chat.env.runtime.tenant("default").other_model(other).open().await?;
    chat.set_model("other").await?;
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD, CORRUPT]);
    chat.set_model("openai/mock").await?;
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn a_lighter_request_is_retried_as_it_is() {
    let chat = Chat::start("default").await;
    chat.script([bad_image(), Reply::error(503, "Overloaded")]);
    run_turn(&chat, with_images(&[GOOD, CORRUPT])).await.outcome();
    let requests = chat.env.mock.requests();
    assert!(requests.len() == 3 && requests[1].body == requests[2].body);
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);
}

#[tokio::test]
async fn a_fallback_gets_the_whole_request_and_its_success_proves_nothing() {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    chat.script([bad_image(), Reply::error(401, "Incorrect API key provided")]);
    let turn = run_turn(&chat, with_images(&[GOOD])).await;
    assert_eq!(turn.warning_codes(), [WarningCode::ModelFallback]);
    assert_eq!(attachments(&backup.last()), [PDF, GOOD]);
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock, &backup]).await;
}

#[tokio::test]
async fn a_lighter_request_that_overflows_is_compacted_and_then_succeeds() {
    let chat = Chat::start("default").await;
    reply_to(&chat.env.mock, CORRUPT, bad_image());
    answer_summaries(&chat.env.mock);
    chat.ask("a").await;
    chat.script([context_overflow()]);
    run_turn(&chat, with_images(&[GOOD, CORRUPT])).await.outcome();
    assert!(chat.last().starts_with("[checkpoint], Read this."));
    assert_eq!(attachments_of_next_turn(&chat).await, [PDF, GOOD]);
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}

#[tokio::test]
async fn a_summary_is_made_without_the_reasoning_that_the_server_refuses() -> Result<()> {
    let chat = Chat::start("default").await;
    set_tenant_model(&chat, chat.env.mock.anthropic()).await;
    chat.script([Reply::say("Yes.").thinking("Hm.", "seal-old")]);
    chat.ask("a").await;
    reply_to(&chat.env.mock, "seal-old", bad_seal());
    answer_summaries(&chat.env.mock);
    chat.compact().await?;
    let last = chat.env.mock.last();
    assert!(is_summary(&last) && last.reasoning().is_empty() && last.texts()[1] == "Yes.");
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    Ok(())
}

#[tokio::test]
async fn refused_reasoning_is_left_out_newest_first() {
    let chat = Chat::start("default").await;
    set_tenant_model(&chat, chat.env.mock.anthropic()).await;
    for (thought, seal) in [("Old.", "seal-old"), ("New.", "seal-new")] {
        chat.script([Reply::say("Yes.").thinking(thought, seal)]);
        chat.ask("a").await;
    }
    reply_to(&chat.env.mock, "seal-new", bad_seal());
    chat.ask("b").await;
    chat.ask("c").await;
    assert_eq!((chat.env.mock.last().reasoning(), request_count(&chat)), (vec!["Old.".into()], 5));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}

#[cfg(all(feature = "mcp", unix))]
#[tokio::test]
async fn a_refused_tool_schema_costs_that_tool_and_not_the_turn() -> Result<()> {
    let named = "Invalid schema for function 'mcp__shop__a': '^(?!x)' is not a 'regex'.";
    let unnamed = "JSON schema conversion failed:\nUnsupported pattern syntax";
    for (message, most_requests) in [(named, 2), (unnamed, 13)] {
        let chat = Chat::start("default").await;
        let server = crate::mcp::mock::MockMcpServer::start().await;
        let tool = |name: char| {
            let pattern = if name == 'a' { "^(?!x)" } else { "^x" };
            let properties = json!({ "id": { "type": "string", "pattern": pattern } });
            json!({ "name": name, "inputSchema": { "type": "object", "properties": properties } })
        };
        server.set_tools(('a'..='l').map(tool));
        chat.env.runtime.tenant("default").mcp_server(server.http()).open().await?;
        reply_to(&chat.env.mock, "^(?!x)", Reply::error(400, message));

        let turn = run_turn(&chat, "a").await;
        turn.outcome();
        turn.assert_warned(WarningCode::ContentOmitted, "`mcp__shop__a`");
        let requests = chat.env.mock.requests();
        assert!(requests.len() <= most_requests, "{message}: {}", requests.len());
        let mut others = requests[0].tools();
        others.retain(|name| name != "mcp__shop__a");

        chat.ask("b").await;
        assert_eq!(request_count(&chat), requests.len() + 1);
        assert_eq!(chat.env.mock.last().tools(), others);
        assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    }
    Ok(())
}
