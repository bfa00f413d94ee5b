//! A fork makes the request that its source would.

use onbook::{PluginUpdates, Result};

use crate::support::chat::Chat;

/// Forks, and compares the next requests of the two byte for byte.
async fn assert_fork_matches_source(chat: &Chat) {
    let fork = chat.fork().await.unwrap();
    let theirs = chat.env.ask(&fork, "next").await;
    assert_eq!(theirs.text(), chat.env.ask(chat, "next").await.text());
}

#[tokio::test]
async fn a_fork_makes_the_same_next_request_whatever_came_before() -> Result<()> {
    let mut chat = Chat::start("plan").await;
    assert_fork_matches_source(&chat).await;
    chat.compact_with_summary().await;
    assert_fork_matches_source(&chat).await;
    chat.set_mode("review").await?;
    chat.revert(chat.id_of("next").await).await?;
    assert_fork_matches_source(&chat).await;
    chat.clock.add_minutes(2);
    chat.restart().await;
    assert_fork_matches_source(&chat).await;
    chat.unload().await;
    chat.env.install("style", "Be brief.").await;
    assert_fork_matches_source(&chat).await;
    Ok(())
}

#[tokio::test]
async fn a_fork_follows_plugins_as_its_source_does() -> Result<()> {
    for choice in PluginUpdates::ALL {
        let chat = Chat::start("default").await;
        chat.set_plugin_updates(*choice).await?;
        chat.ask("a").await;
        chat.env.install("style", "Be brief.").await;
        assert_fork_matches_source(&chat).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_fork_and_its_source_are_independent() -> Result<()> {
    let chat = Chat::start("plan").await;
    chat.ask("a").await;
    let fork = chat.fork().await?;
    fork.set_mode("default").await?;
    assert_eq!(chat.ask("b").await, "[default>plan], a, ok, b");
    chat.delete().await?;
    fork.unload().await;
    assert_eq!(chat.ask_in(&fork, "c").await, "[default>plan], a, ok, [plan>default], c");
    Ok(())
}

#[tokio::test]
async fn a_fork_can_revert_past_its_sources_checkpoint() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.ask("a").await;
    chat.ask("b").await;
    let at = chat.id_of("b").await;
    chat.compact_with_summary().await;
    let fork = chat.fork().await?;
    fork.revert(at).await?;
    assert_eq!(chat.ask_in(&fork, "c").await, "a, ok, c");
    assert_eq!(chat.history_outline().await, "[checkpoint]");
    Ok(())
}

#[tokio::test]
async fn a_fork_made_during_a_turn_has_what_was_stored_by_then() -> Result<()> {
    let chat = Chat::start("default").await;
    let (turn, gate) = chat.start_held_turn("a").await;
    chat.set_mode("plan").await?;
    let fork = chat.fork().await?;
    assert_eq!(chat.ask_in(&fork, "b").await, "a, [default>plan], b");
    gate.release();
    turn.finish().await?;
    assert_eq!(chat.history_outline().await, "a, ok, [default>plan]");
    Ok(())
}
