//! People see the whole conversation, whatever the model still sees of it.

use futures_util::FutureExt;
use onbook::{
    Approval, ApprovalOutcome, Approver, ConversationItem, ConversationItemKind, ConversationRole,
    ErrorCode, Event, InputAnswer, Origin, Prompt, Result, Session, Stored,
};
use serde_json::json;

use crate::support::{
    chat::{Chat, error_code},
    env::TestEnv,
    mock::{Reply, finish_frame},
};

const PDF: &str = "JVBERi0xLjQKJeLjz9MKJSVFT0YK";

/// Oldest first.
async fn items(session: &Session) -> Vec<ConversationItem> {
    session.messages(None, usize::MAX).await.unwrap().into_iter().rev().collect()
}

/// The text of each message, and the kind of each other item.
async fn outline(session: &Session) -> String {
    let label = |item: ConversationItem| match item.kind {
        ConversationItemKind::Message => item.text,
        kind => format!("[{kind}]"),
    };
    Vec::from_iter(items(session).await.into_iter().map(label)).join(", ")
}

/// The messages that a subscriber is sent before its subscription returns.
async fn replay(session: &Session, cursor: u64) -> Vec<Stored> {
    let mut updates = session.subscribe_after(cursor).await.unwrap();
    let mut messages = Vec::new();
    while let Some(Some(update)) = updates.next().now_or_never() {
        if let Event::Stored(stored) = update.event {
            messages.push(*stored);
        }
    }
    messages
}

async fn exchange(chat: &Chat, prompt: &str, answer: &str) {
    chat.script([Reply::say(answer)]);
    chat.turn(prompt).await.unwrap();
}

#[tokio::test]
async fn a_compaction_shortens_the_transcript_and_not_the_conversation() -> Result<()> {
    let mut chat = Chat::start("plan").await;
    exchange(&chat, "a", "1").await;
    exchange(&chat, "b", "2").await;
    chat.compact_with_summary().await;
    exchange(&chat, "c", "3").await;
    chat.restart().await;
    assert!(chat.transcript().await?.iter().all(|message| message.text != "a"));
    assert_eq!(outline(&chat).await, "a, 1, b, 2, [compaction], c, 3");

    let replayed = replay(&chat, 0).await;
    let labels =
        replayed.iter().map(Stored::message).filter_map(|message| match message.origin() {
            Origin::Reminder => None,
            Origin::Checkpoint => Some("[checkpoint]".to_owned()),
            _ => Some(message.text()),
        });
    assert_eq!(Vec::from_iter(labels).join(", "), "a, 1, b, 2, [checkpoint], c, 3");
    Ok(())
}

#[tokio::test]
async fn pages_go_from_the_newest_item_to_the_oldest() -> Result<()> {
    let chat = Chat::start("default").await;
    assert_eq!(chat.messages(None, 10).await?, []);
    exchange(&chat, "a", "1").await;
    exchange(&chat, "b", "2").await;
    let texts = |page: &[ConversationItem]| Vec::from_iter(page.iter().map(|it| it.text.clone()));
    let first = chat.messages(None, 3).await?;
    assert_eq!(texts(&first), ["2", "b", "1"]);
    exchange(&chat, "c", "3").await;
    let second = chat.messages(Some(first[2].id), 3).await?;
    assert_eq!(texts(&second), ["a"]);
    assert_eq!(chat.messages(Some(second[0].id), 3).await?, []);
    assert_eq!(chat.messages(None, 0).await?, []);

    chat.delete().await?;
    assert_eq!(error_code(chat.messages(None, 3).await), ErrorCode::SessionNotFound);
    Ok(())
}

#[tokio::test]
async fn a_message_has_its_time_its_turn_and_the_names_of_its_files() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.clock.add_minutes(2);
    let turn = chat.prompt(Prompt::new("b").file("prices.pdf", "application/pdf", PDF)).await?;
    let id = turn.id();
    turn.finish().await?;

    let all = items(&chat).await;
    assert_eq!(all[2].at.unix_ms() - all[0].at.unix_ms(), 120_000);
    assert_eq!([all[2].turn_id, all[3].turn_id], [Some(id); 2]);
    assert_ne!(all[0].turn_id, Some(id));
    assert_eq!([all[2].role, all[3].role], [ConversationRole::User, ConversationRole::Assistant]);
    let json = json!(all[2]);
    assert_eq!(json["files"], json!([{ "name": "prices.pdf", "mediaType": "application/pdf" }]));
    assert!(json["text"] == "b" && !json.to_string().contains(PDF));
    Ok(())
}

#[tokio::test]
async fn a_revert_shortens_it_once_committed_and_so_does_a_refusal() -> Result<()> {
    let chat = Chat::start("default").await;
    exchange(&chat, "a", "1").await;
    exchange(&chat, "b", "2").await;
    chat.compact_with_summary().await;
    chat.revert(items(&chat).await[2].message_id.unwrap()).await?;
    assert_eq!(outline(&chat).await, "a, 1, b, 2, [compaction]");
    chat.commit_revert().await?;
    assert_eq!(outline(&chat).await, "a, 1");

    chat.script([Reply::frames([finish_frame("content_filter"), "[DONE]".to_owned()])]);
    chat.turn("refused").await?;
    assert_eq!(outline(&chat).await, "a, 1");
    Ok(())
}

#[tokio::test]
async fn a_call_keeps_its_diff_and_who_approved_it() -> Result<()> {
    let mut chat = Chat::start("default").await;
    // This is long enough to be stored apart from its record.
    let content = "Tea\n".repeat(1000);
    let write = |path| ("write", json!({ "path": path, "content": content }));
    chat.script([Reply::calls([write("menu.md"), write("other.md")])]);
    let mut answers =
        vec![InputAnswer::reject("One will do."), InputAnswer::from(Approval::AllowOnce).by("ann")];
    let mut turn = chat.prompt("Write").await?;
    while let Some(event) = turn.next().await {
        if let Event::Permission(permission) = event {
            permission.answer(answers.pop().unwrap());
        }
    }
    turn.finish().await?;
    chat.restart().await;

    let calls = items(&chat).await.remove(1).calls;
    let diff = calls[0].result.clone().unwrap().diff.unwrap();
    assert!(diff.path.ends_with("menu.md") && diff.new == content);
    let allowed = &calls[0].approvals[0];
    assert_eq!(
        (allowed.approver, allowed.outcome, allowed.by.as_deref()),
        (Approver::User, ApprovalOutcome::Allowed, Some("ann"))
    );
    let rejected = &calls[1].approvals[0];
    assert_eq!(
        (rejected.outcome, rejected.reason.as_deref()),
        (ApprovalOutcome::Rejected, Some("One will do."))
    );
    assert!(calls[1].result.as_ref().is_some_and(|it| it.is_error && it.diff.is_none()));

    let diffs =
        async |cursor| Vec::from_iter(replay(&chat, cursor).await.iter().flat_map(Stored::diff));
    let expected = [diff];
    assert_eq!(diffs(0).await, expected);
    assert_eq!(diffs(1).await, expected);
    chat.compact_with_summary().await;
    assert_eq!(diffs(0).await, expected);
    Ok(())
}

#[tokio::test]
async fn a_diff_that_is_too_large_to_store_is_only_shown_live() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    env.files.write("project/big.md", "Tea\n".repeat(100_000));
    let end = env.run_tool(&session, "write", json!({ "path": "big.md", "content": "" })).await;
    assert!(end.diff.is_some(), "{}", end.text);
    assert_eq!(items(&session).await[1].calls[0].result.as_ref().unwrap().diff, None);
}

#[tokio::test]
async fn a_subagents_approval_is_shown_with_its_task_and_its_words_are_not() {
    let chat = Chat::start("default").await;
    chat.script([
        Reply::call("task", json!({ "prompt": "Write it." })),
        Reply::call("write", json!({ "path": "a.md", "content": "a" })),
        Reply::say("Written."),
        Reply::say("Done."),
    ]);
    let mut turn = chat.prompt("Delegate").await.unwrap();
    while let Some(event) = turn.next().await {
        if let Event::Permission(permission) = event {
            let pending = &items(&chat).await[1].calls[0].approvals[0];
            assert_eq!((&*pending.tool, pending.outcome), ("write", ApprovalOutcome::Pending));
            permission.answer(Approval::AllowAlways);
        }
    }
    turn.finish().await.unwrap();
    assert_eq!(outline(&chat).await, "Delegate, , Done.");
    assert_eq!(items(&chat).await[1].calls[0].approvals[0].outcome, ApprovalOutcome::AllowedAlways);
}

#[tokio::test]
async fn a_failed_turn_is_shown_with_its_cause() {
    let chat = Chat::start("default").await;
    chat.script([Reply::error(401, "Wrong key.")]);
    let error = chat.turn("a").await.unwrap_err();
    assert_eq!(outline(&chat).await, "a, [failed]");
    let all = items(&chat).await;
    assert_eq!((&all[1].text, all[1].turn_id), (&error.to_string(), all[0].turn_id));
    assert_eq!(json!(all[1])["error"]["status"], 401);

    exchange(&chat, "b", "2").await;
    let mut updates = chat.subscribe_after(0).await.unwrap();
    let events = std::iter::from_fn(|| updates.next().now_or_never().flatten());
    let labels = events.filter_map(|update| match update.event {
        Event::Stored(stored) => Some(stored.message().text()),
        Event::Ended(Err(error)) => Some(format!("[{}]", error.code())),
        _ => None,
    });
    assert_eq!(Vec::from_iter(labels).join(", "), "a, [model-error], b, 2");
}

#[cfg(unix)]
#[tokio::test]
async fn hooks_text_reaches_the_model_and_not_the_conversation() -> Result<()> {
    let chat = Chat::start("default").await;
    let hook = |event: &str| {
        let output = json!({
            "hookSpecificOutput": { "hookEventName": event, "additionalContext": "Internal." },
        });
        json!([{ "hooks": [{ "type": "command", "command": format!("echo '{output}'") }] }])
    };
    let hooks =
        json!({ "UserPromptSubmit": hook("UserPromptSubmit"), "PostToolUse": hook("PostToolUse") });
    let files = &chat.env.files;
    files.write("guard/.claude-plugin/plugin.json", json!({ "name": "guard" }).to_string());
    files.write("guard/hooks/hooks.json", json!({ "hooks": hooks }).to_string());
    chat.env.tenant.plugins().install(files.path("guard")).await?;

    chat.env.run_tool(&chat, "write", json!({ "path": "a.md", "content": "a" })).await;
    assert_eq!(chat.env.mock.last().text().matches("Internal.").count(), 2);
    chat.synthetic_once("delivery", "The milk has come.", false).await?;
    let all = items(&chat).await;
    assert!(!json!(all).to_string().contains("Internal."));
    assert!(all[1].calls[0].result.as_ref().unwrap().text.contains("a.md"));
    assert_eq!((all[3].role, &*all[3].text), (ConversationRole::Host, "The milk has come."));
    Ok(())
}

#[tokio::test]
async fn a_fork_and_an_import_have_the_conversation_of_their_source() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.env.run_tool(&chat, "write", json!({ "path": "a.md", "content": "a" })).await;
    chat.compact_with_summary().await;
    exchange(&chat, "b", "2").await;
    let expected = items(&chat).await;
    assert_eq!(items(&chat.fork().await?).await, expected);

    let export = chat.export().await?;
    chat.delete().await?;
    assert_eq!(items(&chat.env.tenant.sessions().import(&export).await?).await, expected);
    Ok(())
}

#[tokio::test]
async fn a_log_of_format_1_has_a_conversation_without_turns() -> Result<()> {
    let env = TestEnv::start().await;
    let export = include_str!("../../stored/format-1/export.jsonl");
    let session = env.tenant.sessions().import(export).await?;
    let all = items(&session).await;
    assert_eq!(all[0].text, "Plan a new menu.");
    assert!(all.iter().any(|item| item.kind == ConversationItemKind::Compaction));
    assert!(all.iter().all(|item| item.turn_id.is_none() && item.text != "Prices are net."));
    assert!(all.iter().flat_map(|item| &item.calls).all(|call| call.result.is_some()));
    assert!(replay(&session, 0).await.iter().any(|it| it.message().text() == "Plan a new menu."));
    Ok(())
}
