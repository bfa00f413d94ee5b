//! Replication of plugin and tenant files through the store, to nodes with separate homes.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::json;

use super::LONG_LEASE;
use crate::support::{
    env::{TestEnv, keep_one},
    mock::Mock,
    postgres::{Database, eventually},
    program::Program,
    scratch::ScratchDir,
    server_process::ServerProcess,
};

/// Binary data that is longer than one stored chunk.
fn binary() -> Vec<u8> {
    (0..=255).cycle().take(1_200_000).collect()
}

/// Writes a tenant prompt and skill, and a plugin with a skill, a script and a hook. Returns the
/// plugin's path.
pub fn write_sample_files(files: &ScratchDir) -> PathBuf {
    let skill = |name: &str| format!("---\nname: {name}\ndescription: Helps\n---\nSee notes.txt.");
    files.write("home/tenants/default/SYSTEM.md", "House rules.\n${base_prompt}");
    files.write("elsewhere/own/SKILL.md", skill("own"));
    files.write("elsewhere/own/notes.txt", "own notes");
    fs::create_dir_all(files.path("home/tenants/default/skills")).unwrap();
    symlink(files.path("elsewhere/own"), files.path("home/tenants/default/skills/own")).unwrap();
    symlink(files.write("secret", "-"), files.path("elsewhere/own/leak")).unwrap();

    let command = "\"${CLAUDE_PLUGIN_ROOT}/skills/lent/run\"";
    let hooks = json!([{ "hooks": [{ "type": "command", "command": command }] }]);
    let hooks = json!({ "hooks": { "UserPromptSubmit": hooks } });
    files.write("kit/hooks/hooks.json", hooks.to_string());
    files.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    files.write("kit/skills/lent/SKILL.md", skill("lent"));
    files.write("kit/skills/lent/notes.txt", "lent notes");
    files.write("kit/skills/lent/data.bin", binary());
    let script = files.write("kit/script.sh", "#!/bin/sh\necho the script has run\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("../../script.sh", files.path("kit/skills/lent/run")).unwrap();
    files.path("kit")
}

/// Asserts that a session on the server can use everything from [`write_sample_files`].
pub async fn assert_sample_files_work(server: &ServerProcess, token: &str) {
    let mut client = server.connect(token).await;
    let mock: &Mock = &server.mock;
    let session = client.session().await;
    client.prompt(&session, "Hello").await;
    assert!(mock.last().system().starts_with("House rules."));
    assert!(mock.last().text().contains("the script has run"), "{:?}", mock.last().texts());
    let mut folders = Vec::new();
    for name in ["own", "lent"] {
        let folder = folder(&client.run_tool(mock, &session, "skill", json!({"name": name})).await);
        assert!(folder.starts_with(server.files.home()), "{folder:?}");
        let notes = json!({ "path": folder.join("notes.txt") });
        let notes = client.run_tool(mock, &session, "read", notes).await;
        assert!(notes.contains(&format!("{name} notes")), "{notes}");
        folders.push(folder);
    }
    assert!(folders[0].join("leak").symlink_metadata().is_err());
    assert!(fs::read(folders[1].join("data.bin")).unwrap() == binary());
}

/// Extracts the skill's folder from the result of the `skill` tool.
fn folder(skill: &str) -> PathBuf {
    let (_, rest) = skill.split_once("are in \"").expect(skill);
    rest.split('"').next().unwrap().into()
}

async fn node(database: &Database, first: &TestEnv, system: Option<&str>) -> TestEnv {
    let files = ScratchDir::new();
    if let Some(text) = system {
        files.write("home/tenants/default/SYSTEM.md", text);
    }
    TestEnv::node_with(database, first.mock.clone(), files.into(), |it| it).await
}

async fn system(node: &TestEnv) -> String {
    node.ask(&node.session().await, "Hello").await.system()
}

fn copies(home: &Path) -> usize {
    let names = fs::read_dir(home.join("tenants/default/plugins")).into_iter().flatten();
    names.filter(|it| !it.as_ref().unwrap().file_name().to_string_lossy().starts_with('.')).count()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_with_an_empty_home_gets_every_skill_hook_and_script() {
    let config = format!("store = {:?}", Database::scratch().url());
    let first = Program::configured(&config).await;
    first.run("plugin install").arg(write_sample_files(&first.files)).await.ok();
    let token = first.run("token create --role admin").await.ok();
    drop(first);

    let second = ServerProcess::start(&config).await;
    second.run("plugin reload").await.ok();
    assert_sample_files_work(&second, token.trim()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_live_node_fetches_and_deletes_plugin_files_on_install_and_removal() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, keep_one).await;
    let second = node(&database, &first, None).await;
    let session = second.session().await;
    first.tenant.plugins().install(write_sample_files(&first.files)).await.unwrap();
    first.tenant.plugins().reload().await.unwrap();
    for name in ["own", "lent"] {
        let folder = folder(&second.run_tool(&session, "skill", json!({"name": name})).await.text);
        assert!(folder.starts_with(second.files.home()) && folder.join("notes.txt").is_file());
    }
    let sent = second.ask(&session, "Hello").await;
    assert!(sent.text().contains("the script has run"));
    assert!(!sent.system().contains(first.files.home().to_str().unwrap()));

    assert_eq!(copies(&second.files.home()), 1);
    first.tenant.plugins().remove("kit").await.unwrap();
    eventually(async || (copies(&second.files.home()) == 0).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tenant_files_are_replaced_only_by_a_reload_on_the_node_that_edited_them() {
    let database = Database::scratch().with(LONG_LEASE);
    let empty = TestEnv::on_postgres(&database, |it| it).await;
    let reload = async |node: &TestEnv| drop(node.tenant.plugins().reload().await.unwrap());
    let first = node(&database, &empty, Some("One")).await;
    let same_files = node(&database, &empty, Some("One")).await;
    let file = first.files.write("home/tenants/default/SYSTEM.md", "Two");
    assert_eq!(system(&empty).await, "One");
    reload(&first).await;

    let _late = node(&database, &empty, Some("Older")).await;
    reload(&empty).await;
    reload(&same_files).await;
    assert_eq!([system(&empty).await, system(&same_files).await], ["Two", "Two"]);

    fs::remove_file(file).unwrap();
    reload(&first).await;
    assert_ne!(system(&same_files).await, "Two");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn damaged_stored_files_are_not_unpacked_and_the_plugin_can_be_reinstalled() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, |it| it).await;
    first.install("style", "Be brief.").await;
    let parts = "shelf = 'files' AND length(key) = 40";
    database.execute(&format!("UPDATE documents SET body = '{{}}' WHERE {parts}")).await;
    let second = node(&database, &first, None).await;
    assert_eq!(copies(&second.files.home()), 0);

    second.tenant.plugins().remove("style").await.unwrap();
    first.install("style", "Be brief.").await;
    assert_eq!(copies(&node(&database, &first, None).await.files.home()), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_deletes_copies_of_plugins_removed_while_it_was_down() {
    let database = Database::scratch().with(LONG_LEASE);
    let first = TestEnv::on_postgres(&database, keep_one).await;
    for name in ["gone", "kept", "off"] {
        first.install(name, name).await;
    }
    first.tenant.plugins().disable("off").await.unwrap();
    let second = node(&database, &first, None).await;
    second.runtime.shutdown().await.unwrap();
    first.tenant.plugins().remove("gone").await.unwrap();

    second.files.write("home/tenants/default/plugins/stranger-of-another-store/file", "");
    let folder = second.files.home().join("tenants/default/plugins");
    let entries = || fs::read_dir(&folder).unwrap().map(Result::unwrap);
    for copy in entries() {
        fs::File::open(copy.path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let _back = TestEnv::node_with(&database, first.mock.clone(), second.files, |it| it).await;
    let name = |it: fs::DirEntry| it.file_name().to_str()?.split('-').next().map(str::to_owned);
    let mut left = eventually(async || {
        let left: Vec<_> = entries().filter_map(name).collect();
        (left.len() < 4).then_some(left)
    })
    .await;
    left.sort();
    assert_eq!(left, ["kept", "off", "stranger"]);
}
