//! Kimi Code's `sessionStart.skill`.

use onbook::{
    PluginUpdates::{Append, Frozen, Live},
    Session,
};

use super::*;
use crate::support::{chat::Chat, markers::markers, mock::Reply};

async fn install(env: &TestEnv, version: u32) {
    let fields = json!({"sessionStart": {"skill": "s"}, "skillInstructions": "@how"});
    let text = format!("---\nname: s\ndescription: d\n---\n@v{version} $ARGUMENTS");
    env.install_plugin(KIMI, fields, &[("SKILL.md", &text)]).await;
}

/// Runs a turn, and summarises each reminder about the start skill in its request.
async fn skill_reminders(env: &TestEnv, session: &Session, prompt: &str) -> Vec<String> {
    let sent = env.ask(session, prompt).await;
    assert_eq!(sent.markers(), "");
    let summarise = |text: &String| {
        let verb = ["Withdrawn", "replaces"].into_iter().find(|verb| text.contains(verb));
        format!("{} {}", verb.unwrap_or_default(), markers(text)).trim().to_owned()
    };
    let reminders = sent.reminders();
    let is_ours = |text: &&String| text.contains("@v") || text.contains("session started with");
    reminders.iter().filter(is_ours).map(summarise).collect()
}

#[tokio::test]
async fn the_start_skill_is_sent_once_then_replaced_and_withdrawn() {
    for updates in [Live, Append] {
        let mut env = TestEnv::start().await;
        let session = env.create(env.options().plugin_updates(updates)).await;
        assert_eq!(skill_reminders(&env, &session, "Hi").await, [""; 0]);
        install(&env, 1).await;
        assert_eq!(skill_reminders(&env, &session, "Hi").await, ["how v1"]);
        env.restart().await;
        let session = env.reopen(&session).await;
        assert_eq!(skill_reminders(&env, &session, "Hi").await, ["how v1"]);
        install(&env, 2).await;
        assert_eq!(skill_reminders(&env, &session, "Hi").await, ["how v1", "replaces how v2"]);
        env.tenant.plugins().disable("p").await.unwrap();
        for _ in 0..2 {
            assert_eq!(
                skill_reminders(&env, &session, "Hi").await,
                ["how v1", "replaces how v2", "Withdrawn"]
            );
        }
        let requests = env.mock.requests();
        assert!(updates == Live || requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    }
}

#[tokio::test]
async fn the_start_skill_is_restored_after_a_revert_and_a_compaction() {
    let chat = Chat::start("default").await;
    install(&chat.env, 1).await;
    skill_reminders(&chat.env, &chat, "First").await;
    chat.undo("First").await;
    assert_eq!(skill_reminders(&chat.env, &chat, &"Long. ".repeat(2000)).await, ["how v1"]);
    install(&chat.env, 2).await;
    chat.compact_with_summary().await;
    assert_eq!(skill_reminders(&chat.env, &chat, "Hi").await, ["how v2"]);
}

#[tokio::test]
async fn a_frozen_session_keeps_its_start_skill_until_reloaded() {
    let mut env = TestEnv::start().await;
    install(&env, 1).await;
    let session = env.create(env.options().plugin_updates(Frozen)).await;
    assert_eq!(skill_reminders(&env, &session, &"Long. ".repeat(2000)).await, ["how v1"]);
    install(&env, 2).await;
    env.restart().await;
    let session = env.reopen(&session).await;
    session.compact().await.unwrap();
    assert_eq!(skill_reminders(&env, &session, "Hi").await, ["how v1"]);
    session.reload().await.unwrap();
    assert_eq!(skill_reminders(&env, &session, "Hi").await, ["how v1", "replaces how v2"]);
}

#[tokio::test]
async fn a_subagent_does_not_get_the_start_skill() {
    let env = TestEnv::start().await;
    install(&env, 1).await;
    env.mock.script([Reply::call("task", json!({"prompt": "Count"}))]);
    assert_eq!(skill_reminders(&env, &env.session().await, "Hi").await, ["how v1"]);
    assert_eq!(env.mock.requests()[1].texts(), ["Count"]);
}
