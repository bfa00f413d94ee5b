//! Nothing that a plugin put into a session, or was granted in it, outlives the plugin.

use onbook::{Approval, Event};

use super::*;
use crate::{
    mcp::mock::MockMcpServer,
    support::{markers::markers, mock::Reply},
};

const WITHDRAWN: &str = "Withdrawn: the text above from skill kit:lint.";

async fn install_skill(env: &TestEnv, text: &str) {
    env.install_files("kit", &[("skills/lint/SKILL.md", &skill("Lints", text))]).await;
}

async fn session_with_loaded_skill(env: &TestEnv) -> Session {
    install_skill(env, "@old").await;
    let session = env.session().await;
    env.run_tool(&session, "skill", json!({"name": "lint"})).await;
    session
}

#[tokio::test]
async fn a_loaded_skill_is_withdrawn_once_when_its_plugin_is_updated_and_again_when_it_is_removed()
{
    let env = TestEnv::start().await;
    let session = session_with_loaded_skill(&env).await;
    install_skill(&env, "@new").await;
    let reloaded = env.run_tool(&session, "skill", json!({"name": "lint"})).await;
    assert_eq!(markers(&reloaded.text), "new");
    let reminders = env.ask(&session, "Hi").await.reminders();
    let [reminder] = &reminders[..] else { panic!("{reminders:?}") };
    assert_contains(reminder, WITHDRAWN);
    assert_contains(reminder, "load it again");

    env.tenant.plugins().remove("kit").await.unwrap();
    for _ in 0..2 {
        let reminders = env.ask(&session, "Hi").await.reminders();
        let [_, reminder] = &reminders[..] else { panic!("{reminders:?}") };
        assert_contains(reminder, WITHDRAWN);
    }
}

#[tokio::test]
async fn a_loaded_skill_is_withdrawn_only_while_its_plugin_is_disabled() {
    let env = TestEnv::start().await;
    let session = session_with_loaded_skill(&env).await;
    env.tenant.plugins().disable("kit").await.unwrap();
    assert_contains(&env.ask(&session, "Hi").await.reminders()[0], WITHDRAWN);
    env.tenant.plugins().enable("kit").await.unwrap();
    assert_contains(&env.ask(&session, "Hi").await.reminders()[1], "In force again");
}

#[tokio::test]
async fn a_withdrawal_that_a_revert_removes_is_told_again() {
    let env = TestEnv::start().await;
    let session = session_with_loaded_skill(&env).await;
    env.ask(&session, "Undone").await;
    env.tenant.plugins().remove("kit").await.unwrap();
    env.ask(&session, "Later").await;
    let transcript = session.transcript().await.unwrap();
    session.revert(transcript.iter().find(|it| it.text == "Undone").unwrap().id).await.unwrap();
    assert_contains(&env.ask(&session, "Hi").await.reminders().concat(), WITHDRAWN);
}

#[tokio::test]
async fn always_allowing_a_plugins_tool_ends_when_the_plugin_is_disabled_or_removed() {
    let env = TestEnv::start().await;
    let server = MockMcpServer::start().await;
    let servers = json!({"mcpServers": {"shop": {"type": "http", "url": server.url("mcp")}}});
    let install = async || env.install_files("kit", &[(".mcp.json", &servers.to_string())]).await;
    install().await;
    let session = env.session().await;
    let is_user_asked = async || {
        env.mock.script([Reply::call("mcp__shop__work", "{}")]);
        let mut turn = session.prompt("Go").await.unwrap();
        let mut was_asked = false;
        while let Some(event) = turn.next().await {
            if let Event::Permission(permission) = event {
                was_asked = true;
                permission.answer(Approval::AllowAlways);
            }
        }
        assert_eq!(env.mock.last().results().pop().unwrap(), "work");
        was_asked
    };
    assert_eq!([is_user_asked().await, is_user_asked().await], [true, false]);

    env.tenant.plugins().disable("kit").await.unwrap();
    env.tenant.plugins().enable("kit").await.unwrap();
    assert_eq!([is_user_asked().await, is_user_asked().await], [true, false]);

    session.unload().await;
    env.tenant.plugins().remove("kit").await.unwrap();
    install().await;
    assert!(is_user_asked().await);
}
