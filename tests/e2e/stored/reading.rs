//! Opens each format's SQLite home and export. PostgreSQL's tests make the same checks.

use onbook::{Runtime, SessionOptions};
use serde_json::json;

use super::{
    Format, Site,
    findings::{Findings, NEXT_PROMPT, assert_holds},
};
use crate::{mcp::mock::MockServer, support::mock::Reply};

#[tokio::test]
async fn a_sqlite_home_reads_back_and_makes_the_expected_next_requests() {
    for format in Format::all() {
        reads_back(&format.on_sqlite().await, &format).await;
    }
}

#[tokio::test]
async fn a_backup_is_restored() {
    for format in Format::all() {
        let site = Site::new(&format, None).await;
        site.program.run("restore").arg(format.0.join("home")).await.ok();
        reads_back(&site, &format).await;
    }
}

#[tokio::test]
async fn the_plugins_of_a_sqlite_home_still_work() {
    for format in Format::all() {
        plugins_work(&format.on_sqlite().await).await;
    }
}

#[tokio::test]
async fn the_program_continues_a_session_of_a_sqlite_home_today() {
    for format in Format::all() {
        program_continues(&format.on_sqlite().await, &format).await;
    }
}

#[tokio::test]
async fn an_export_reads_back_and_makes_the_expected_next_requests() {
    for format in Format::all() {
        let site = Site::new(&format, None).await;
        let runtime = site.start().await;
        let sessions = site.tenant(&runtime, "default").await.sessions();
        let session = sessions.import(&format.text("export.jsonl")).await.unwrap();

        let id = session.id().as_str();
        let mut found = Findings::default();
        found.add(&session, &site.program.mock).await;
        let stored = format.json("expected.json");
        let next = format.json("next-requests.json");
        assert_holds(&found.stored["sessions"][id], &stored["sessions"][id], "the session");
        assert_holds(&found.next_requests[id], &next[id], "the next requests");
    }
}

pub async fn reads_back(site: &Site, format: &Format) {
    let found = Findings::of(site, format).await;
    assert_holds(&found.stored, &format.json("expected.json"), "expected.json");
    assert_holds(&found.next_requests, &format.json("next-requests.json"), "next-requests.json");
}

/// Uses each part of the stored catalog, and the files that go with it.
pub async fn plugins_work(site: &Site) {
    let runtime = site.start().await;
    let shop = MockServer::start().await;
    let tenant = with_shop(site, &runtime, &shop).await;
    let mock = &site.program.mock;
    tenant.plugins().enable("shop").await.unwrap();
    let options = SessionOptions::new(site.program.files.project()).profile("writer");
    let session = tenant.sessions().create(options).await.unwrap();

    let skills = ["tidy", "headings", "glossary"].map(|name| ("skill", json!({ "name": name })));
    mock.script([Reply::calls(skills)]);
    session.command("/style:review the index").await.unwrap().finish().await.unwrap();
    let sent = mock.last();
    let system = sent.system();
    let said = sent.texts().concat();
    let instructions =
        ["You write notes.", "You keep a café's", "Use short words.", "Date each note."];
    for text in instructions {
        assert!(system.contains(text), "{text:?} is not in {system}");
    }
    let skills = ["Sort the lines.", "Mind the style.", "Use sentence case.", "A crema is foam."];
    for text in
        ["The shop is open.", "Greet the reader.", "Review the index."].iter().chain(&skills)
    {
        assert!(said.contains(text), "{text:?} is not in {said}");
    }
    assert!(sent.tools().contains(&"mcp__shop__look".into()), "{:?}", sent.tools());

    let mut old = tenant.sessions().list(None, 100).await.unwrap();
    old.retain(|it| it.plugin_updates == onbook::PluginUpdates::Live && it.id != *session.id());
    tenant.plugins().disable("shop").await.unwrap();
    tenant.plugins().remove("notes").await.unwrap();
    let old = tenant.sessions().open(&old[0].id).await.unwrap();
    old.prompt(NEXT_PROMPT).await.unwrap().finish().await.unwrap();
    let system = mock.last().system();
    assert!(system.contains("Use short words.") && !system.contains("Date each note."), "{system}");
    runtime.shutdown().await.unwrap();
}

/// The stored server's address is a variable.
pub async fn with_shop(site: &Site, runtime: &Runtime, shop: &MockServer) -> onbook::Tenant {
    runtime.tenant("default").plugin_env("SHOP_URL", shop.url("mcp")).open().await.unwrap();
    site.tenant(runtime, "default").await
}

/// On the real clock, and with the tenant's stored settings.
pub async fn program_continues(site: &Site, format: &Format) {
    let stored = format.json("expected.json");
    let id = stored["tenants"]["acme"]["sessions"][0].as_str().unwrap();
    site.run(&format!("--tenant acme run --session {id} {NEXT_PROMPT}")).await;

    let mut sent = site.program.mock.last().json();
    let messages = sent["messages"].as_array_mut().unwrap();
    let date = messages.remove(messages.len() - 2);
    assert!(date["content"].as_str().unwrap().starts_with("<system-reminder>"), "{date}");
    let next = format.json("next-requests.json");
    assert_holds(&sent, &next[id][onbook::AgentId::MAIN.to_string()], "the next request");
}
