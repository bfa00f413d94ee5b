//! Staging, clearing and committing a revert.

use onbook::{ErrorCode, MessageId, Result, Steered};

use crate::support::chat::{Chat, error_code};

/// Two turns, with a revert staged at the second.
async fn chat_with_staged_revert() -> Chat {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.ask("b").await;
    chat.revert(chat.id_of("b").await).await.unwrap();
    chat
}

#[tokio::test]
async fn a_staged_revert_removes_nothing_and_can_be_cleared() -> Result<()> {
    let chat = chat_with_staged_revert().await;
    assert_eq!(chat.history_outline().await, "a, ok, b, ok");
    chat.clear_revert().await?;
    chat.commit_revert().await?;
    assert_eq!(chat.ask("c").await, "a, ok, b, ok, c");
    chat.assert_each_request_extends_the_last();
    Ok(())
}

#[tokio::test]
async fn committing_a_revert_permanently_removes_the_message_and_later_ones() -> Result<()> {
    let mut chat = chat_with_staged_revert().await;
    chat.restart().await;
    chat.commit_revert().await?;
    chat.clear_revert().await?;
    chat.restart().await;
    assert_eq!(chat.history_outline().await, "a, ok");
    Ok(())
}

#[tokio::test]
async fn staging_again_moves_the_boundary_either_way() -> Result<()> {
    let chat = chat_with_staged_revert().await;
    chat.revert(chat.id_of("a").await).await?;
    chat.undo("b").await;
    assert_eq!(chat.history_outline().await, "a, ok");
    Ok(())
}

#[tokio::test]
async fn a_prompt_or_steering_commits_a_staged_revert_first() -> Result<()> {
    assert_eq!(chat_with_staged_revert().await.ask("c").await, "a, ok, c");
    let chat = chat_with_staged_revert().await;
    assert_eq!(chat.steer("c").await?, Steered::Started);
    assert_eq!(chat.ask("d").await, "a, ok, c, ok, d");
    Ok(())
}

#[tokio::test]
async fn a_revert_keeps_the_mode_and_the_system_prompt() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.env.install("style", "Be brief.").await;
    chat.set_mode("plan").await?;
    let before = chat.inspect().await?;
    chat.undo("a").await;
    let after = chat.inspect().await?;
    assert_eq!((after.mode, after.agents), (before.mode, before.agents));
    assert!(chat.env.ask(&chat, "b").await.system().contains("Be brief."));
    Ok(())
}

#[tokio::test]
async fn a_synthetic_message_during_a_staged_revert_starts_no_turn_and_is_reverted_too()
-> Result<()> {
    for (clear, wanted) in [(false, "a, ok, c"), (true, "a, ok, b, ok, note, c")] {
        let chat = chat_with_staged_revert().await;
        chat.synthetic("note", true).await?;
        if clear {
            chat.clear_revert().await?;
        }
        chat.ask("c").await;
        assert_eq!(chat.requests()[2..], [wanted]);
    }
    Ok(())
}

#[tokio::test]
async fn stage_clear_and_commit_fail_with_busy_during_a_turn() -> Result<()> {
    let chat = Chat::start("default").await;
    let (turn, gate) = chat.start_held_turn("a").await;
    assert_eq!(error_code(chat.revert(chat.id_of("a").await).await), ErrorCode::Busy);
    assert_eq!(error_code(chat.clear_revert().await), ErrorCode::Busy);
    assert_eq!(error_code(chat.commit_revert().await), ErrorCode::Busy);
    gate.release();
    turn.finish().await?;
    assert_eq!(chat.ask("b").await, "a, ok, b");
    Ok(())
}

#[tokio::test]
async fn a_compaction_is_refused_while_a_revert_is_staged() {
    let chat = chat_with_staged_revert().await;
    assert_eq!(error_code(chat.compact().await), ErrorCode::Busy);
    assert_eq!(chat.ask("c").await, "a, ok, c");
}

#[tokio::test]
async fn only_a_user_message_still_in_the_history_can_be_a_revert_target() -> Result<()> {
    for compacted in [false, true] {
        let chat = Chat::start("plan").await;
        chat.synthetic("note", false).await?;
        chat.ask("a").await;
        chat.ask("b").await;
        let mut ids: Vec<_> = chat.transcript().await?.iter().map(|message| message.id).collect();
        let valid = chat.id_of("a").await;
        ids.retain(|id| *id != valid);
        chat.undo("b").await;
        if compacted {
            chat.compact_with_summary().await;
            ids.push(chat.transcript().await?[0].id);
        }
        let before = chat.inspect().await?;
        for id in ids.into_iter().chain(["m0".parse()?, "m999".parse()?]) {
            assert_eq!(error_code(chat.revert(id).await), ErrorCode::MessageNotFound, "{id}");
        }
        assert_eq!(chat.inspect().await?, before);
    }
    assert_eq!(error_code("yesterday".parse::<MessageId>()), ErrorCode::MessageNotFound);
    Ok(())
}

#[tokio::test]
async fn a_revert_can_cross_several_checkpoints() -> Result<()> {
    let mut chat = Chat::start("plan").await;
    let mut ids = Vec::new();
    for (first, second) in [("a", "b"), ("c", "d"), ("e", "f")] {
        chat.ask(first).await;
        chat.ask(second).await;
        ids.push(chat.id_of(second).await);
        chat.compact_with_summary().await;
    }
    chat.revert(ids[1]).await?;
    chat.restart().await;
    assert_eq!(chat.ask("x").await, "[checkpoint], [default>plan], c, ok, x");
    assert_eq!(error_code(chat.revert(ids[2]).await), ErrorCode::MessageNotFound);

    chat.set_mode("default").await?;
    chat.compact_with_summary().await;
    chat.revert(ids[0]).await?;
    assert_eq!(chat.ask("y").await, "[default>plan], a, ok, [plan>default], y");
    Ok(())
}
