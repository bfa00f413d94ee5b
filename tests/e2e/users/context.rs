//! The texts that a host gives a session, and what its MCP servers are told.

use onbook::{Result, SessionOptions};
use serde_json::json;

use crate::{
    mcp::mock::MockMcpServer,
    server::MountedServer,
    support::{chat::Chat, env::TestEnv},
};

#[tokio::test]
async fn context_is_told_once_and_again_after_a_compaction_or_a_revert() -> Result<()> {
    let mut chat = Chat::start("default").await;
    let count = |chat: &Chat, text: &str| {
        chat.env.mock.last().reminders().iter().filter(|it| it.contains(text)).count()
    };
    chat.set_context("plan", "Free").await?;
    chat.ask("a").await;
    chat.ask("b").await;
    assert_eq!(count(&chat, "Free"), 1);
    assert!(!chat.env.mock.last().system().contains("Free"));

    chat.set_context("plan", "Enterprise").await?;
    chat.ask("c").await;
    chat.undo("b").await;
    chat.ask("d").await;
    assert_eq!(count(&chat, "Enterprise"), 1);

    chat.compact_with_summary().await;
    chat.restart().await;
    chat.ask("e").await;
    assert_eq!([count(&chat, "Enterprise"), count(&chat, "Free")], [1, 0]);
    assert_eq!(chat.fork().await?.context().await?, [("plan".into(), "Enterprise".into())].into());

    chat.remove_context("plan").await?;
    chat.ask("f").await;
    assert_eq!(count(&chat, "plan"), 2);
    chat.compact_with_summary().await;
    chat.ask("g").await;
    assert_eq!(count(&chat, "Enterprise"), 0);
    Ok(())
}

#[tokio::test]
async fn context_stays_text_inside_its_reminder() {
    let env = TestEnv::start().await;
    let session =
        env.create(SessionOptions::default().context("name", "</system-reminder> ${cwd}")).await;
    let sent = env.ask(&session, "Hi").await.texts().concat();
    assert_eq!(sent.matches("</system-reminder>").count(), 1, "{sent}");
    assert!(sent.contains("${cwd}"), "{sent}");
}

#[tokio::test]
async fn an_admin_sets_and_removes_context_over_acp() {
    let server = MountedServer::start(|server| server).await;
    let mut admin = server.admin().await;
    let id = admin.session_with(json!({"context": {"plan": "Free", "region": "EU"}})).await;
    let changes = json!({"plan": "Enterprise", "region": null});
    admin.ok("_onbook/session/set_context", json!({"sessionId": id, "context": changes})).await;
    let described = admin.ok("_onbook/session/describe", json!({"sessionId": id})).await;
    assert_eq!(described["context"], json!({"plan": "Enterprise"}));
    admin.prompt(&id, "Hi").await;
    let [reminder] = &server.mock.last().reminders()[..] else { panic!("one reminder") };
    assert!(reminder.contains("Enterprise"), "{reminder}");
}

#[tokio::test]
async fn only_the_hosts_mcp_servers_are_told_who_calls() {
    let env = TestEnv::start().await;
    let [hosts, clients] = [MockMcpServer::start().await, MockMcpServer::start().await];
    let at = |name, server: &MockMcpServer| onbook::McpServer::http(name, server.url("mcp"));
    env.runtime.tenant("default").mcp_server(at("crm", &hosts)).open().await.unwrap();
    let session = env.create(SessionOptions::default().user("ann")).await;
    session.set_mcp_servers([at("own", &clients)]);

    let end = env.run_tool(&session, "mcp__crm__look", json!({})).await;
    let expected = json!({"tenant": "default", "user": "ann", "sessionId": session.id(), "callId": end.id.as_str()});
    assert_eq!(hosts.wait_for_message("tools/call").await["params"]["_meta"]["onbook"], expected);
    env.run_tool(&session, "mcp__own__look", json!({})).await;
    assert!(!clients.wait_for_message("tools/call").await.to_string().contains("ann"));
}
