//! Opens each format's SQLite home and export. PostgreSQL's tests make the same checks.

use onbook::{ErrorCode, Runtime, SessionOptions};
use serde_json::json;

use super::{
    StoreFixture, StoredFormat,
    observed::{NEXT_PROMPT, Observed, assert_json_contains},
};
use crate::{
    mcp::mock::MockMcpServer,
    support::{chat::assert_error, markers::TENANT, mock::Reply},
};

#[tokio::test]
async fn a_sqlite_home_reads_back_and_makes_the_expected_next_requests() {
    for format in StoredFormat::all() {
        assert_reads_back(&format.on_sqlite().await, &format).await;
    }
}

#[tokio::test]
async fn a_backup_is_restored() {
    for format in StoredFormat::all() {
        let fixture = StoreFixture::new(&format, None).await;
        fixture.program.run("restore").arg(format.folder.join("home")).await.ok();
        assert_reads_back(&fixture, &format).await;
    }
}

#[tokio::test]
async fn the_plugins_of_a_sqlite_home_still_work() {
    for format in StoredFormat::all() {
        assert_plugins_work(&format.on_sqlite().await).await;
    }
}

#[tokio::test]
async fn the_program_continues_a_session_of_a_sqlite_home_today() {
    for format in StoredFormat::all() {
        assert_program_continues(&format.on_sqlite().await, &format).await;
    }
}

#[tokio::test]
async fn an_export_reads_back_and_makes_the_expected_next_requests() {
    for format in StoredFormat::all() {
        let fixture = StoreFixture::new(&format, None).await;
        let runtime = fixture.start().await;
        let sessions = fixture.tenant(&runtime, "default").await.sessions();
        let session = sessions.import(&format.text("export.jsonl")).await.unwrap();

        let id = session.id().as_str();
        let mut found = Observed::default();
        found.add(&session, &fixture.program.mock).await;
        let stored = format.json("expected.json");
        let next = format.json("next-requests.json");
        assert_json_contains(&found.stored["sessions"][id], &stored["sessions"][id], "the session");
        assert_json_contains(&found.next_requests[id], &next[id], "the next requests");
    }
}

#[tokio::test]
async fn format_1_kept_no_earlier_generation_and_its_last_is_kept_whole_from_then_on() {
    let fixture = StoredFormat::all().next().unwrap().on_sqlite().await;
    let runtime = fixture.start().await;
    let tenant = fixture.tenant(&runtime, "default").await;
    let plugins = tenant.plugins();
    let last = plugins.list().await.unwrap().generation;
    let words = format!(
        "from an earlier release of Onbook, which kept none; only generation {last} is kept"
    );
    assert_error(plugins.rollback(None).await, ErrorCode::GenerationNotFound, &words);

    assert_eq!(plugins.remove("style").await.unwrap().changes.len(), 1);
    fixture.program.files.skill(TENANT, "tidy", "Edited");
    plugins.reload().await.unwrap();
    plugins.rollback(Some(last)).await.unwrap();
    let session = tenant.sessions().create(SessionOptions::default()).await.unwrap();
    let mock = &fixture.program.mock;
    mock.script([Reply::calls(
        ["tidy", "headings"].map(|name| ("skill", json!({ "name": name }))),
    )]);
    session.prompt("Load them").await.unwrap().finish().await.unwrap();
    let results = mock.last().results();
    assert!(
        results[0].contains("Sort the lines.") && results[1].contains("Use sentence case."),
        "{results:?}"
    );
}

#[tokio::test]
async fn an_edit_to_format_1s_system_md_can_be_rolled_back() {
    for is_found_at_opening in [true, false] {
        let fixture = StoredFormat::all().next().unwrap().on_sqlite().await;
        let runtime = fixture.start().await;
        let held = match is_found_at_opening {
            true => None,
            false => Some(fixture.tenant(&runtime, "default").await),
        };
        fixture.program.files.system_md("Edited.");
        let tenant = fixture.tenant(&runtime, "default").await;
        tenant.plugins().reload().await.unwrap();
        let changes = tenant.plugins().rollback(None).await.unwrap().changes;
        assert_eq!(Vec::from_iter(changes.iter().map(|it| &it.name)), ["SYSTEM.md"]);
        drop(held);
    }
}

pub async fn assert_reads_back(fixture: &StoreFixture, format: &StoredFormat) {
    let found = Observed::of(fixture, format).await;
    assert_json_contains(&found.stored, &format.json("expected.json"), "expected.json");
    assert_json_contains(
        &found.next_requests,
        &format.json("next-requests.json"),
        "next-requests.json",
    );
}

/// Exercises each part of the stored catalog, and its files.
pub async fn assert_plugins_work(fixture: &StoreFixture) {
    let runtime = fixture.start().await;
    let mcp_server = MockMcpServer::start().await;
    let tenant = tenant_with_mcp_server(fixture, &runtime, &mcp_server).await;
    let mock = &fixture.program.mock;
    tenant.plugins().enable("shop").await.unwrap();
    let options = SessionOptions::new(fixture.program.files.project()).profile("writer");
    let session = tenant.sessions().create(options).await.unwrap();

    let skills = ["tidy", "headings", "glossary"].map(|name| ("skill", json!({ "name": name })));
    mock.script([Reply::calls(skills)]);
    session.command("/style:review the index").await.unwrap().finish().await.unwrap();
    let sent = mock.last();
    let system = sent.system();
    let history = sent.texts().concat();
    let instructions =
        ["You write notes.", "You keep a café's", "Use short words.", "Date each note."];
    for text in instructions {
        assert!(system.contains(text), "{text:?} is not in {system}");
    }
    let skills = ["Sort the lines.", "Mind the style.", "Use sentence case.", "A crema is foam."];
    for text in
        ["The shop is open.", "Greet the reader.", "Review the index."].iter().chain(&skills)
    {
        assert!(history.contains(text), "{text:?} is not in {history}");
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

/// Opens the default tenant with `SHOP_URL` set, which the stored plugin uses as its server's URL.
pub async fn tenant_with_mcp_server(
    fixture: &StoreFixture,
    runtime: &Runtime,
    mcp_server: &MockMcpServer,
) -> onbook::Tenant {
    runtime.tenant("default").plugin_env("SHOP_URL", mcp_server.url("mcp")).open().await.unwrap();
    fixture.tenant(runtime, "default").await
}

/// Continues a stored session with the program, on the real clock and with the stored settings.
pub async fn assert_program_continues(fixture: &StoreFixture, format: &StoredFormat) {
    let stored = format.json("expected.json");
    let id = stored["tenants"]["acme"]["sessions"][0].as_str().unwrap();
    fixture.run(&format!("--tenant acme run --session {id} {NEXT_PROMPT}")).await;

    let mut sent = fixture.program.mock.last().json();
    let messages = sent["messages"].as_array_mut().unwrap();
    // The program lacks the context hook of the host that wrote the store.
    let withdrawal = messages.remove(messages.len() - 2);
    assert_eq!(
        withdrawal["content"],
        "<system-reminder>\nWithdrawn: the host's earlier reminders about season. \
         Disregard them.\n</system-reminder>"
    );
    let date = messages.remove(messages.len() - 2);
    assert!(date["content"].as_str().unwrap().starts_with("<system-reminder>"), "{date}");
    let next = format.json("next-requests.json");
    assert_json_contains(&sent, &next[id][onbook::AgentId::MAIN.to_string()], "the next request");
}
