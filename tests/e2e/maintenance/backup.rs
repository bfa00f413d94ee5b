//! `onbook backup` and `onbook restore`.

use std::{
    cell::{Cell, RefCell},
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
};

use onbook_adapters::backup::{BackupSource, back_up};
use serde_json::json;

use super::{names, tree};
use crate::support::{program::Program, server_process::ServerProcess};

const CONFIG: &str = "model = 'local/m'\nproviders.local = { api = 'openai', base_url = 'MOCK' }";

/// A home with a configuration, a template, and a plugin whose hook is a script behind a link.
async fn program_with_sample_home() -> Program {
    let onbook = Program::configured(CONFIG).await;
    let files = &onbook.files;
    files.write("home/tenants/default/SYSTEM.md", "House rules.\n${base_prompt}");
    files.write("home/tenants/default/plugin-data/kit/state", "the plugin's data");
    let hooks =
        json!([{ "hooks": [{ "type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/run" }] }]);
    files.write(
        "kit/hooks/hooks.json",
        json!({ "hooks": { "UserPromptSubmit": hooks } }).to_string(),
    );
    files.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    let script = files.write("kit/script.sh", "#!/bin/sh\necho the script has run\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("script.sh", files.path("kit/run")).unwrap();
    onbook.run("plugin install ../kit").await.ok();
    fs::remove_dir_all(files.path("kit")).unwrap();
    onbook
}

async fn start(onbook: &Program, options: &str) -> String {
    let result = onbook.run(&format!("run --json {options}")).arg("A long prompt. ".repeat(200));
    result.await.json()["sessionId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_restored_home_makes_the_same_next_request() {
    let onbook = program_with_sample_home().await;
    let id = start(&onbook, "--mode plan").await;
    onbook.run("token create --role admin").await.ok();
    onbook.run("tenant set acme max_sessions=3").await.ok();
    let home = onbook.files.home();
    let before = tree(&onbook.files.home());
    assert_eq!(onbook.run("backup ../backup --json").await.json()["warnings"], json!([]));
    assert!(tree(&home) == before);

    let continue_session = async |options: &str| {
        let mut shown = Vec::new();
        for line in ["usage", "token list", "tenant show acme", "plugin list", "plugin history"] {
            shown.push(onbook.run(&format!("{line} --json {options}")).await.ok());
        }
        onbook.run(&format!("run --session {id} --mode default Again {options}")).await.ok();
        (shown, onbook.mock.last().text().to_owned())
    };
    let original = continue_session("").await;
    assert!(original.1.contains("House rules."));
    assert_eq!(original.1.matches("the script has run").count(), 2);
    fs::remove_dir_all(home).unwrap();

    let restored = onbook.run("restore ../backup --home ../new/home --json").await.json();
    assert_eq!(restored["warnings"], json!([]));
    assert_eq!(continue_session("--home ../new/home").await, original);
    assert!(onbook.files.path("new/home/tenants/default/plugin-data/kit/state").is_file());
    for private in ["backup", "backup/onbook.db", "new/home", "new/home/onbook.db"] {
        let mode = onbook.files.path(private).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{private}");
    }
}

#[tokio::test]
async fn a_backup_is_consistent_during_turns_and_plugin_changes() {
    let server = ServerProcess::start("keep_generations = 1").await;
    let mut client = server.connect(&server.admin("default").await).await;
    let session = client.session().await;
    let install = async |version: usize| {
        let plugin = server.files.plugin("kit", &format!("Version {version}."));
        for file in 0..20 {
            server.files.write(format!("plugins/kit/data/{file}"), version.to_string());
        }
        server.run("plugin install").arg(plugin).await.ok();
    };
    install(0).await;
    let answered = Cell::new(0);
    let is_done = Cell::new(false);
    let prompting = async {
        while !is_done.get() {
            client.prompt(&session, "Hello").await;
            answered.set(answered.get() + 1);
        }
    };
    let changing = async {
        for version in (1..).take_while(|_| !is_done.get()) {
            install(version).await;
        }
    };
    let backing_up = async {
        let mut acknowledged = Vec::new();
        for round in 0..6 {
            acknowledged.push(answered.get());
            let made = server.run(&format!("backup ../backup-{round} --json")).await.json();
            assert_eq!(made["warnings"], json!([]));
        }
        is_done.set(true);
        acknowledged
    };
    let (_, _, acknowledged) = tokio::join!(prompting, changing, backing_up);

    for (round, turns) in acknowledged.into_iter().enumerate() {
        let restored = |line: &str| server.run_with_mock(&format!("{line} --home ../home-{round}"));
        restored(&format!("restore ../backup-{round}")).await.ok();
        restored("doctor --replay --offline").await.ok();
        // The server still has this session, but only in its own home.
        restored(&format!("run --session {session} Again")).await.ok();
        let sent = server.mock.last();
        assert!(sent.texts().iter().filter(|text| *text == "Hello").count() >= turns);

        let plugins = server.files.path(format!("home-{round}/tenants/default/plugins"));
        let [copy] = &names(&plugins)[..] else { panic!("{:?}", names(&plugins)) };
        let data: Vec<_> = tree(&plugins.join(copy).join("data")).into_values().collect();
        let version = String::from_utf8(data[0].clone()).unwrap();
        assert_eq!(data, [version.as_bytes(); 20]);
        assert!(sent.system().contains(&format!("Version {version}.")));
    }
}

#[tokio::test]
async fn a_plugin_update_during_a_backup_leaves_a_consistent_snapshot() {
    let onbook = Program::configured("keep_generations = 1").await;
    onbook.files.write("plugins/kit/data", "");
    onbook.run("plugin install").arg(onbook.files.plugin("kit", "Old.")).await.ok();
    // The store is too large to be copied in one step.
    onbook.sql("CREATE TABLE ballast AS SELECT zeroblob(20000000)");
    let home = onbook.files.home();
    let store = onbook.database();
    let to = onbook.files.path("backup");

    let pending = RefCell::new(vec![(1 << 20, "Amid the store."), (0, "Amid the old copy.")]);
    let update = |bytes| {
        if let Some((_, text)) = pending.borrow_mut().pop_if(|(due, _)| bytes >= *due) {
            let mut install = onbook.run("plugin install").arg(onbook.files.plugin("kit", text));
            assert!(install.command.as_std_mut().output().unwrap().status.success());
        }
    };
    let config = home.join("onbook.toml");
    let files = &[(config.as_path(), "onbook.toml")];
    let original = BackupSource { home: &home, store: &store, files, with_workspaces: true };
    assert_eq!(back_up(&original, &to, &update).unwrap().warnings, [""; 0]);
    assert_eq!(pending.into_inner(), []);

    onbook.run("restore ../backup --home ../restored").await.ok();
    onbook.run_with_mock("run Hello --home ../restored").await.ok();
    assert!(onbook.mock.last().system().contains("Amid the old copy."));
    let plugins = onbook.files.path("restored/tenants/default/plugins");
    let [copy] = &names(&plugins)[..] else { panic!("{:?}", names(&plugins)) };
    assert_eq!(names(plugins.join(copy)), ["data", "kimi.plugin.json"]);
    let manifest = fs::read_to_string(plugins.join(copy).join("kimi.plugin.json")).unwrap();
    assert!(manifest.contains("Amid the old copy."), "{manifest}");
}

#[tokio::test]
async fn a_workspace_is_restored_exactly_and_symlinks_are_not_followed() {
    let onbook = Program::configured(CONFIG).await;
    let id = start(&onbook, "--tenant acme").await;
    let files = &onbook.files;
    let workspace = files.path("home/tenants/acme/workspace");
    files.write("home/tenants/acme/workspace/a b/né\n.txt", "text");
    if cfg!(target_os = "linux") {
        fs::write(workspace.join(OsStr::from_bytes(b"\xff")), "no UTF-8").unwrap();
    }
    fs::create_dir(workspace.join("empty")).unwrap();
    symlink(files.write("outside/secret", "-").parent().unwrap(), workspace.join("out")).unwrap();
    symlink("nowhere", workspace.join("dangling")).unwrap();
    let before = tree(&workspace);
    let _socket = UnixListener::bind(workspace.join("socket")).unwrap();
    symlink(files.write("elsewhere.md", "Linked."), files.path("home/tenants/acme/SYSTEM.md"))
        .unwrap();

    let made = onbook.run("backup ../backup").await;
    assert!(made.stderr.contains("tenants/acme/SYSTEM.md is kept as a link"), "{made:?}");
    onbook.run("backup ../small --without-workspaces").await.ok();
    assert_eq!(names(files.path("small/tenants/acme")), ["SYSTEM.md"]);
    let moved = onbook.run("restore ../backup --home ../moved").await;
    assert!(!moved.stderr.contains("folders"), "{moved:?}");

    let again = format!("run --tenant acme --session {id} Again");
    onbook.run(&again).await.ok();
    let original = onbook.mock.last();
    fs::remove_dir_all(files.home()).unwrap();
    fs::create_dir(files.home()).unwrap();
    assert_eq!(onbook.run("restore ../backup").await.stderr, "");
    assert_eq!(tree(&workspace), before);
    onbook.run(&again).await.ok();
    assert_eq!(onbook.mock.last().text(), original.text());
}

#[tokio::test]
async fn a_store_and_config_at_custom_paths_are_restored() {
    let onbook = Program::configured("store = 'sqlite:data/own.db'").await;
    let id = onbook.session("Inside").await;
    onbook.run("backup ../inside").await.ok();
    assert_eq!(onbook.run("restore ../inside --home ../one").await.stderr, "");
    onbook.run("session show --home ../one").arg(id).await.ok();

    onbook.files.write("etc/other.toml", "store = 'sqlite:outside.db'");
    let id = start(&onbook, "--config ../etc/other.toml").await;
    onbook.run("backup ../outside --config ../etc/other.toml").await.ok();
    let restored = onbook.run("restore ../outside --home ../two").await;
    let (_, advised) = restored.stderr.split_once("the restored store; set ").unwrap();
    onbook.files.write("two/onbook.toml", advised);
    onbook.run("session show --home ../two").arg(id).await.ok();
}

#[tokio::test]
async fn backup_and_restore_never_overwrite_and_clean_up_on_failure() {
    let onbook = Program::new().await;
    onbook.run("backup ../backup").await.expect_error("there is no store");
    assert!(!onbook.files.home().exists());
    onbook.session("Hello").await;
    onbook.files.write("home/tenants/default/SYSTEM.md", "Rules.");
    onbook.run("backup ../backup").await.ok();
    onbook.files.write("file", "mine");
    let deep = onbook.files.path("home/tenants/acme/workspace").join("d/".repeat(130));
    let root = onbook.files.path("");
    let refuses = async |line: &str, words: &str| {
        let before = tree(&root);
        onbook.run(line).await.expect_error(words);
        assert!(tree(&root) == before, "{line}");
    };

    refuses("backup ../backup", "is there already").await;
    refuses("backup ../file", "is there already").await;
    refuses("backup ../home/tenants/default/backup", "lies inside").await;
    refuses("backup ../other --store memory", "has no file").await;
    #[cfg(feature = "postgres")]
    refuses("backup ../other --store postgres:///none", "pg_dump").await;
    refuses("restore ../backup", "is there already").await;
    refuses("restore ../backup --home ../backup/home", "lies inside").await;
    refuses("restore ../home --home ../other", "that `onbook backup` has finished").await;
    refuses("restore ../backup --home ../other --store memory", "leave out --store").await;
    fs::create_dir_all(deep).unwrap();
    refuses("backup ../other", "folders may be 128 deep").await;
    onbook.corrupt();
    refuses("backup ../other --without-workspaces", "is damaged").await;
}

#[tokio::test]
async fn a_backup_warns_of_damaged_records_and_omitted_files() {
    let onbook = program_with_sample_home().await;
    start(&onbook, "").await;
    onbook.files.write("home/work/notes.md", "");
    onbook.sql("UPDATE records SET body = replace(body, '\"at\":1', '\"at\":2') WHERE seq = 2");
    onbook.sql("UPDATE texts SET body = replace(body, 'A long prompt', 'A lung prompt')");

    let made = onbook.run("backup ../home/monday --json").await.json();
    let [damaged, left_out] = [0, 1].map(|at| made["warnings"][at].as_str().unwrap());
    assert!(damaged.starts_with("damaged records or texts in the store: 2;"), "{damaged}");
    assert!(left_out.starts_with(r#"left out of the home: "work";"#), "{left_out}");
}

#[tokio::test]
async fn the_stores_folder_is_not_reported_as_omitted() {
    let onbook = Program::configured("store = 'sqlite:data/own.db'").await;
    onbook.run("plugin list").await.ok();
    onbook.files.write("home/data/notes.md", "");
    let made = onbook.run("backup ../monday --json").await.json();
    let warning = made["warnings"][0].as_str().unwrap();
    assert!(warning.starts_with(r#"left out of the home: "data/notes.md";"#), "{warning}");
}

#[tokio::test]
async fn a_store_in_a_tenants_folder_is_backed_up_once() {
    let onbook = Program::configured("store = 'sqlite:tenants/default/own.db'").await;
    let id = onbook.session("Hello").await;
    onbook.run("backup ../monday").await.ok();
    onbook.run("restore ../monday --home ../again").await.ok();
    onbook.run("session show --home ../again").arg(id).await.ok();
}

#[tokio::test]
async fn a_modified_backup_is_not_restored() {
    let onbook = program_with_sample_home().await;
    let system = "tenants/default/SYSTEM.md";
    let cases = [
        ("onbook.db", Some("cut"), "onbook.db has changed"),
        ("onbook.db-wal", Some(""), "onbook.db-wal has been added"),
        (system, None, "tenants/default/SYSTEM.md is missing"),
        ("backup.json", Some("{"), "backup.json cannot be read"),
        ("backup.json", Some("\u{feff}{\"version\": 3}"), "upgrade Onbook"),
    ];
    for (number, (file, content, words)) in cases.into_iter().enumerate() {
        onbook.run(&format!("backup ../backups/{number}")).await.ok();
        let file = onbook.files.path(format!("backups/{number}/{file}"));
        content.map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it)).unwrap();
        onbook.run(&format!("restore ../backups/{number} --home ../new")).await.expect_error(words);
    }
    assert_eq!(names(onbook.files.path("")), ["backups", "home", "project"]);
}

#[tokio::test]
async fn a_missing_plugin_copy_only_causes_a_warning() {
    let onbook = program_with_sample_home().await;
    fs::remove_dir_all(onbook.files.path("home/tenants/default/plugins")).unwrap();
    let made = onbook.run("backup ../backup --json").await.json();
    assert!(made["warnings"][0].as_str().unwrap().contains("is missing from the home"), "{made}");
}
