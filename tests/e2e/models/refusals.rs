//! A refusal leaves the session usable, and hides no call that ran.

use onbook::{Event, Result, StopReason, WarningCode};
use serde_json::json;

use super::{
    FinishedTurn, assert_rebuilt_exactly, read, refusal, reply_to, request_count, run_turn,
};
use crate::support::{
    chat::Chat,
    mock::{DEFAULT_ANSWER, Reply},
};

/// A chat whose server refuses every request that has the word `forbidden`.
async fn strict_chat() -> Chat {
    let chat = Chat::start("default").await;
    reply_to(&chat.env.mock, "forbidden", refusal());
    chat
}

fn pay_refund() -> Reply {
    Reply::call("write", json!({ "path": "refund.txt", "content": "paid" }))
}

#[tokio::test]
async fn a_prompt_that_is_refused_in_any_form_leaves_the_history() {
    let filtered = json!({ "error": {
        "code": "content_filter",
        "message": "The response was filtered due to the prompt triggering Azure OpenAI's content \
                    management policy.",
    } });
    for reply in [refusal(), Reply::status(400, filtered)] {
        let mut chat = Chat::start("default").await;
        reply_to(&chat.env.mock, "forbidden", reply);
        chat.ask("a").await;
        assert_eq!(run_turn(&chat, "forbidden").await.outcome().stop, StopReason::Refusal);
        chat.restart().await;
        assert_eq!((chat.ask("b").await, request_count(&chat)), ("a, ok, b".into(), 3));
        assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
    }
}

#[tokio::test]
async fn after_a_refusal_the_model_and_the_user_know_of_the_calls_that_ran() {
    let chat = Chat::start("default").await;
    chat.script([pay_refund(), refusal()]);
    let turn = run_turn(&chat, "Refund me.").await;
    assert_eq!(turn.outcome().stop, StopReason::Refusal);
    turn.assert_warned(WarningCode::RefusedAfterCalls, "refund.txt");
    assert!(chat.env.files.path("project/refund.txt").exists());

    chat.ask("Was it paid?").await;
    let last = chat.env.mock.last();
    assert_eq!((&*last.texts()[0], &*last.calls()[0].name), ("Refund me.", "write"));
    assert!(last.results()[0].contains("refund.txt"));
}

#[tokio::test]
async fn a_result_that_is_always_refused_is_left_out_and_its_call_stays() {
    let chat = strict_chat().await;
    chat.env.files.write("project/notes.txt", "forbidden");
    chat.script([read("notes.txt")]);
    assert_eq!(run_turn(&chat, "Read it.").await.outcome().stop, StopReason::Refusal);

    let turn = run_turn(&chat, "a").await;
    assert_eq!(turn.outcome().text, DEFAULT_ANSWER);
    assert_eq!(turn.warning_codes(), [WarningCode::ModelRetry, WarningCode::ContentOmitted]);
    let before = request_count(&chat);
    chat.ask("b").await;
    let last = chat.env.mock.last();
    assert_eq!((request_count(&chat), last.calls().len()), (before + 1, 1));
    assert!(last.texts()[0] == "Read it." && last.results()[0].contains("left out"));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock]).await;
}

#[tokio::test]
async fn a_prompt_that_is_refused_only_after_its_calls_does_not_block_the_session() {
    let chat = Chat::start("default").await;
    chat.script([pay_refund(), refusal()]);
    run_turn(&chat, "forbidden").await.outcome();
    reply_to(&chat.env.mock, "forbidden", refusal());
    assert_eq!(run_turn(&chat, "a").await.outcome().text, DEFAULT_ANSWER);
    assert_eq!(chat.env.mock.last().calls()[0].name, "write");
}

#[tokio::test]
async fn a_refused_prompt_costs_nothing_that_an_earlier_turn_left_unanswered() {
    let chat = strict_chat().await;
    chat.script([Reply::error(401, "Incorrect API key provided")]);
    chat.turn("a").await.unwrap_err();
    assert_eq!(run_turn(&chat, "forbidden").await.outcome().stop, StopReason::Refusal);
    assert_eq!(chat.ask("b").await, "a, b");
}

#[tokio::test]
async fn a_refused_message_that_woke_the_session_leaves_the_history() -> Result<()> {
    let chat = strict_chat().await;
    chat.ask("a").await;
    let mut updates = chat.subscribe().await?;
    chat.synthetic("forbidden", true).await?;
    let stop = loop {
        if let Event::Ended(result) = updates.next().await.unwrap().event {
            break result?;
        }
    };
    assert_eq!(stop, StopReason::Refusal);
    assert_eq!((chat.ask("b").await, request_count(&chat)), ("a, ok, b".into(), 3));
    Ok(())
}

#[tokio::test]
async fn a_refused_message_that_woke_nothing_does_not_block_the_session() -> Result<()> {
    let chat = strict_chat().await;
    chat.ask("a").await;
    chat.synthetic("forbidden", false).await?;
    assert_eq!(run_turn(&chat, "b").await.outcome().text, DEFAULT_ANSWER);
    Ok(())
}

#[tokio::test]
async fn a_refused_prompt_of_another_agent_leaves_that_agents_history() -> Result<()> {
    let chat = strict_chat().await;
    chat.ask("main").await;
    let agent = chat.start_agent("default").await?;
    for (prompt, stop) in
        [("a", StopReason::EndTurn), ("forbidden", StopReason::Refusal), ("b", StopReason::EndTurn)]
    {
        assert_eq!(FinishedTurn::of(agent.prompt(prompt).await?).await.outcome().stop, stop);
    }
    assert_eq!((chat.last(), chat.history_outline().await), ("a, ok, b".into(), "main, ok".into()));
    Ok(())
}

#[tokio::test]
async fn a_refused_subagent_tells_its_parent_and_the_user_which_calls_ran() {
    let chat = Chat::start("default").await;
    let task = || Reply::call("task", json!({ "prompt": "Refund the order." }));
    chat.script([task(), refusal(), task(), pay_refund(), refusal()]);
    let turn = run_turn(&chat, "a").await;
    assert_eq!(turn.outcome().text, DEFAULT_ANSWER);
    turn.assert_warned(WarningCode::RefusedAfterCalls, "refund.txt");
    let results = chat.env.mock.last().results();
    assert!(results[0].contains("refusal") && !results[0].contains("had called"), "{results:?}");
    assert!(results[1].contains("had called `write`"), "{results:?}");
}
