//! What a reload on one node does to the tenant files that other nodes have stored.

use std::fs;

use onbook::Report;
use serde_json::json;

use super::LONG_LEASE;
use crate::support::{
    env::TestEnv, markers::TENANT, mock::Mock, postgres::Database, program::Program,
    scratch::ScratchDir,
};

/// Writes `SYSTEM.md`, the agent `clerk` and the skills `one` and `two`.
fn write_files(files: &ScratchDir) {
    files.system_md("@system1 ${skills_section}");
    files.agent_file(TENANT, "clerk", "@clerk");
    for name in ["one", "two"] {
        files.skill(TENANT, name, &format!("@{name}"));
        files.write(format!("{TENANT}/skills/{name}/notes.txt"), "Notes");
    }
}

/// Starts a node in a new home that `prepare` has filled.
async fn node(database: &Database, prepare: impl FnOnce(&ScratchDir)) -> TestEnv {
    let files = ScratchDir::new();
    prepare(&files);
    let mock = Mock::start().await;
    TestEnv::node_with(database, mock.into(), files.into(), |it| it).await
}

async fn reload(node: &TestEnv) -> Report {
    node.tenant.plugins().reload().await.unwrap()
}

fn changes(report: &Report) -> Vec<String> {
    report.changes.iter().map(|it| format!("{} {}", it.change, it.name)).collect()
}

/// The files for which the store keeps something other than what the node has.
fn kept(report: &Report) -> Vec<String> {
    let kept = report.diagnostics.iter().filter(|it| it.code == "file-kept");
    kept.map(|it| it.file.clone()).collect()
}

/// The markers in a new session's system prompt, sorted.
async fn prompt_markers(node: &TestEnv) -> String {
    let markers = node.ask(&node.session().await, "Hello").await.markers();
    let mut markers = Vec::from_iter(markers.split(' '));
    markers.sort_unstable();
    markers.join(" ")
}

async fn assert_skill_loads(node: &TestEnv, name: &str) {
    let loaded = node.run_tool(&node.session().await, "skill", json!({ "name": name })).await;
    assert!(loaded.text.contains("@body"), "{}", loaded.text);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_skill_that_is_added_in_an_empty_home_deletes_nothing() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = node(&database, write_files).await;
    let second = node(&database, |_| {}).await;
    let live = first.session().await;
    second.files.skill(TENANT, "three", "@three");

    let report = reload(&second).await;
    assert_eq!(changes(&report), ["added skills/three/SKILL.md"]);
    assert_eq!(kept(&report), ["SYSTEM.md", "agents/clerk.md", "skills/one", "skills/two"]);
    assert_eq!(report.converged, 1);
    assert!(first.ask(&live, "Hello").await.markers().contains("three"));
    for node in [&first, &second] {
        assert_eq!(changes(&reload(node).await), [""; 0]);
        assert_eq!(prompt_markers(node).await, "one system1 three two");
        assert!(node.tenant.profiles().contains(&"clerk".to_owned()));
        assert_skill_loads(node, "one").await;
        assert_skill_loads(node, "three").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reload_that_is_asked_to_replace_the_files_deletes_the_others() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = node(&database, write_files).await;
    let config = format!("store = {:?}", database.url());
    let second = Program::configured(&config).await;
    second.files.skill(TENANT, "three", "@three");
    let output = second.run("plugin reload").await;
    assert!(output.stderr.contains("--replace-files"), "{output:?}");
    assert_eq!(prompt_markers(&first).await, "one system1 three two");

    let printed = second.run("plugin reload --replace-files").await.ok();
    for file in ["SYSTEM.md", "agents/clerk.md", "skills/one/SKILL.md", "skills/two/SKILL.md"] {
        assert!(printed.contains(&format!("removed {file}")), "{printed}");
    }
    // The first node has not edited its copies, so they do not come back unasked.
    let report = reload(&first).await;
    assert_eq!(changes(&report), [""; 0]);
    assert_eq!(kept(&report).len(), 5);
    assert_eq!(prompt_markers(&first).await, "three");
    first.tenant.plugins().reload_replacing_files().await.unwrap();
    assert_eq!(prompt_markers(&first).await, "one system1 two");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_deletes_a_file_only_if_it_had_the_stored_version() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = node(&database, write_files).await;
    let second = node(&database, write_files).await;
    second.files.write(format!("{TENANT}/skills/two/notes.txt"), "Newer notes");
    assert_eq!(changes(&reload(&second).await), ["changed skills"]);

    let folder = first.files.path(TENANT);
    fs::remove_dir_all(folder.join("skills")).unwrap();
    fs::remove_file(folder.join("agents/clerk.md")).unwrap();
    let report = reload(&first).await;
    assert_eq!(changes(&report), ["removed agents/clerk.md", "removed skills/one/SKILL.md"]);
    assert_eq!(kept(&report), ["skills/two"]);
    for node in [&first, &second] {
        assert_eq!(changes(&reload(node).await), [""; 0]);
        assert_eq!(prompt_markers(node).await, "system1 two");
        assert_skill_loads(node, "two").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unedited_copy_does_not_overwrite_a_newer_file() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = node(&database, write_files).await;
    let with_all_files = node(&database, write_files).await;
    first.files.skill(TENANT, "three", "@three");
    reload(&first).await;
    let with_some_files = node(&database, write_files).await;
    first.files.system_md("@system2 ${skills_section}");
    first.files.skill(TENANT, "one", "@newer");
    reload(&first).await;

    for (node, text) in [(&with_all_files, "@edited"), (&with_some_files, "@again")] {
        node.files.agent_file(TENANT, "clerk", text);
        let report = reload(node).await;
        assert_eq!(changes(&report), ["changed agents/clerk.md"]);
        assert_eq!(kept(&report), ["SYSTEM.md", "skills/one", "skills/three"]);
        assert_eq!(prompt_markers(node).await, "newer system2 three two");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unreadable_agent_file_keeps_its_last_good_version() {
    let database = Database::scratch().with(LONG_LEASE);
    let node = node(&database, write_files).await;
    node.files.write(format!("{TENANT}/agents/clerk.md"), b"\xff\xfa");
    let plugins = node.tenant.plugins();
    for report in [reload(&node).await, plugins.reload_replacing_files().await.unwrap()] {
        assert_eq!(changes(&report), [""; 0]);
        assert!(report.diagnostics.iter().any(|it| it.file == "agents/clerk.md"), "{report:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deleting_an_unreadable_agent_file_keeps_another_nodes_version() {
    let database = Database::scratch().with(LONG_LEASE);
    let _first = node(&database, write_files).await;
    let file = format!("{TENANT}/agents/clerk.md");
    let second = node(&database, |files| {
        write_files(files);
        files.write(&file, b"\xff\xfa");
    })
    .await;
    assert_eq!(changes(&reload(&second).await), [""; 0]);
    fs::remove_file(second.files.path(file)).unwrap();
    assert_eq!(changes(&reload(&second).await), [""; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reload_stores_again_the_skills_whose_stored_copy_is_lost() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = node(&database, write_files).await;
    database.execute("DELETE FROM documents WHERE shelf = 'files'").await;
    first.files.skill(TENANT, "one", "@newer");
    reload(&first).await;
    assert_skill_loads(&node(&database, |_| {}).await, "two").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_home_that_moves_to_a_new_store_shares_all_its_files_again() {
    let program = Program::new().await;
    write_files(&program.files);
    for database in [Database::scratch(), Database::scratch()] {
        let report = program.run("plugin reload --json --store").arg(database.url()).await.json();
        assert_eq!(report["changes"].as_array().unwrap().len(), 4, "{report}");
    }
}
