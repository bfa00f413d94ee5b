//! Reloads in a home where release 1 has noted which tenant files it shared.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::stored::{StoreFixture, StoredFormat, copy_files, write};

/// What release 1 writes into `.last-shared` for the tenant files of format 1's home.
const NOTE: &str = "b1afe73fac356ce25149a2031d2dcd6d784544f4";

/// A node on format 1's dump, and the folder of its tenant files.
async fn older_node() -> (StoreFixture, PathBuf) {
    let format = StoredFormat::numbered(1);
    let node = format.on_postgres().await;
    let folder = node.home.join("tenants/default");
    copy_files(&format.folder.join("home/tenants/default"), &folder);
    write(&folder.join(".last-shared"), NOTE);
    (node, folder)
}

async fn store_newer_system_file(node: &StoreFixture) {
    let other = StoreFixture::new(&StoredFormat::numbered(1), node.database.clone()).await;
    write(&other.home.join("tenants/default/SYSTEM.md"), "Newer.");
    assert_eq!(reload(&other).await, ["changed SYSTEM.md"]);
}

async fn reload(node: &StoreFixture) -> Vec<String> {
    let report = node.invocation("plugin reload --json").await.json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let changes = report["changes"].as_array().unwrap().iter();
    changes.map(|it| format!("{} {}", text(&it["change"]), text(&it["name"]))).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unedited_files_do_not_overwrite_newer_ones() {
    let (node, folder) = older_node().await;
    store_newer_system_file(&node).await;
    assert_eq!(reload(&node).await, [""; 0]);

    fs::remove_file(folder.join("agents/writer.md")).unwrap();
    assert_eq!(reload(&node).await, ["removed agents/writer.md"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_file_that_is_edited_after_the_first_start_is_the_only_one_taken() {
    let (node, folder) = older_node().await;
    store_newer_system_file(&node).await;
    let runtime = node.start().await;
    node.tenant(&runtime, "default").await;
    runtime.shutdown().await.unwrap();

    write(&folder.join("agents/writer.md"), "---\ndescription: Writes.\n---\nYou write poems.");
    assert_eq!(reload(&node).await, ["changed agents/writer.md"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_file_that_was_deleted_before_the_upgrade_is_deleted_by_the_first_reload() {
    let (node, folder) = older_node().await;
    fs::remove_dir_all(folder.join("skills/tidy")).unwrap();
    assert_eq!(reload(&node).await, ["removed skills/tidy/SKILL.md"]);
}
