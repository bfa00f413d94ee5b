//! `onbook plugin new`, `install`, `install --watch` and `set-mcp`.

use std::{
    env, fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    time::{Duration, SystemTime},
};

use nix::{pty::openpty, sys::signal::Signal};
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use super::{
    FILE, MANIFEST, Repo, manifest,
    server::{AUTHORIZATION, GitServer, LOGIN},
    zip,
};
use crate::support::program::{CommandOutput, Invocation, Program, column, signal, with_timeout};

const COPIES: &str = "home/tenants/default/plugins";

fn install(onbook: &Program, source: &str) -> Invocation {
    onbook.run("plugin install").arg(source).env("PATH", env::var_os("PATH").unwrap())
}

async fn wait_for_line(output: &mut (impl AsyncBufRead + Unpin), words: &str) {
    let mut line = String::new();
    while !line.contains(words) {
        line.clear();
        assert_ne!(with_timeout(output.read_line(&mut line)).await.unwrap(), 0, "no {words:?}");
    }
}

#[tokio::test]
async fn a_new_plugin_works_and_overwrites_nothing() {
    let onbook = Program::new().await;
    for (folder, id) in [("tidy", "tidy"), ("../deep/er/neat/", "neat")] {
        assert_eq!(onbook.run("--json plugin new").arg(folder).await.json()["id"], id);
    }
    assert_eq!(install(&onbook, "tidy").arg("--json").await.json()["diagnostics"], json!([]));
    onbook.session("Hi").await;
    let system = onbook.mock.last().system();
    assert!(system.contains("Keep answers short") && system.contains("- release-notes:"));

    let own = onbook.files.write("project/tidy/instructions.md", "MINE");
    onbook.run("plugin new tidy").await.expect_error("tidy is not empty");
    onbook.run("plugin new tidy/instructions.md/x").await.expect_error("cannot create a plugin");
    onbook.run("plugin new Bad.Name").await.expect_error("not a valid plugin name");
    assert_eq!(fs::read_to_string(own).unwrap(), "MINE");
    assert!(!onbook.files.path("project/Bad.Name").exists());
}

#[tokio::test]
async fn watch_applies_saves_to_another_process_and_skips_broken_ones() {
    let onbook = Program::new().await;
    onbook.run("plugin new kit").await.ok();
    let mut client = onbook.acp().await;
    let session = client.session().await;
    let mut assert_prompt_has = async |text: &str| {
        client.prompt(&session, "Hi").await;
        let system = onbook.mock.last().system();
        assert!(system.contains(text) && system.contains("- release-notes:"), "{system}");
    };
    let mut watch = install(&onbook, "kit").arg("--watch").spawn();
    let mut results = BufReader::new(watch.stdout.take().unwrap());
    let mut notes = BufReader::new(watch.stderr.take().unwrap());
    let path = |name: &str| onbook.files.project().join(name);
    let save = |name: &str, text: &str| {
        fs::rename(onbook.files.write("draft", text), path("kit").join(name)).unwrap();
    };
    wait_for_line(&mut notes, "Watching").await;
    save("instructions.md", "SECOND");
    wait_for_line(&mut results, "Updated").await;
    assert_prompt_has("SECOND").await;

    for (name, broken, words) in [
        (MANIFEST, "{", "kimi.plugin.json is not a valid JSON object"),
        (MANIFEST, r#"{"name": "ki"}"#, "now holds ki"),
        ("skills/release-notes/SKILL.md", "---\nname: [", "SKILL.md"),
    ] {
        let good = fs::read_to_string(path("kit").join(name)).unwrap();
        save(name, broken);
        wait_for_line(&mut notes, words).await;
        assert_prompt_has("SECOND").await;
        save(name, &good);
        wait_for_line(&mut results, "Nothing changed").await;
    }

    fs::rename(path("kit"), path("away")).unwrap();
    wait_for_line(&mut notes, "is no folder").await;
    fs::write(path("away/instructions.md"), "THIRD").unwrap();
    fs::rename(path("away"), path("kit")).unwrap();
    wait_for_line(&mut results, "Updated").await;
    save("instructions.md", "FOURTH");
    wait_for_line(&mut results, "Updated").await;
    assert_prompt_has("FOURTH").await;
    signal(&watch, Signal::SIGINT);
    assert_eq!(CommandOutput::of(watch).await.status, Some(0));
    assert_eq!(install(&onbook, "kit.zip").arg("--watch").await.status, Some(2));
}

#[tokio::test]
async fn an_install_shows_what_would_run_and_a_server_can_be_switched() {
    let onbook = Program::new().await;
    let ran = onbook.files.path("ran");
    let manifest = json!({"name": "p", "mcpServers": {"db": {"command": "touch", "args": [ran]}}});
    onbook.files.write("project/p.zip", zip(&[(MANIFEST, FILE, &manifest.to_string())]));
    let installed = install(&onbook, "p.zip").await;
    assert!(installed.stderr.contains(r#"its MCP server "db" runs "touch""#), "{installed:?}");
    for (state, kind) in [("off", "mcp"), ("off", "none"), ("on", "mcp")] {
        assert_eq!(onbook.run("--json plugin set-mcp p db").arg(state).await.json()["kind"], kind);
    }
    onbook.run("plugin set-mcp p nope on").await.expect_error(r#"no MCP server "nope""#);
    assert!(!ran.exists());
}

#[tokio::test]
async fn a_terminal_is_shown_progress() {
    let onbook = Program::new().await;
    let pty = openpty(None, None).unwrap();
    onbook.files.write("project/p.zip", zip(&[(MANIFEST, FILE, &manifest("ONE"))]));
    let mut invocation = install(&onbook, "p.zip");
    invocation.command.stderr(pty.slave);
    invocation.await.ok();
    // The last read fails, since the other end has closed.
    let mut screen = Vec::new();
    let _ = fs::File::from(pty.master).read_to_end(&mut screen);
    let screen = String::from_utf8(screen).unwrap();
    let lines: Vec<_> = screen.split('\r').map(str::trim).filter(|it| !it.is_empty()).collect();
    assert_eq!(lines[1..], ["Unpacking: 1 files, 0.0 MiB", "Reading", "Copying"]);
}

#[tokio::test]
async fn credentials_reach_neither_the_log_nor_the_home() {
    let onbook = Program::new().await;
    let server = GitServer::start(&Repo::standard(&onbook.files, "repo")).await;
    let ran = install(&onbook, &server.url_as(LOGIN, "private/repo")).arg("--log=debug").await;
    let log = ran.stderr.clone();
    ran.ok();
    let stored = fs::read_dir(onbook.files.home()).unwrap().flat_map(|it| fs::read(it?.path()));
    let stored = String::from_utf8_lossy(&stored.flatten().collect::<Vec<_>>()).into_owned();
    for text in [log, stored] {
        assert!(text.contains(&format!("{}/private/repo", server.address)), "{text}");
        assert!(!text.contains("s3cret") && !text.contains(AUTHORIZATION));
    }
}

#[tokio::test]
async fn git_ignores_user_settings_and_reaches_only_allowed_hosts() {
    let onbook = Program::new().await;
    let server = GitServer::start(&Repo::standard(&onbook.files, "repo")).await;
    let config = format!("[http]\nextraHeader = Authorization: {AUTHORIZATION}\n");
    onbook.files.write("u/.netrc", "machine 127.0.0.1 login ann password s3cret/1\n");
    let config = onbook.files.write("u/.gitconfig", config);
    let private = install(&onbook, &server.url("private/repo")).env("GIT_CONFIG_GLOBAL", config);
    private.await.expect_error("credentials");

    onbook.configure("[tenants.default]\nallowed_hosts = []");
    install(&onbook, &server.url("owner/repo")).await.expect_error("allowed_hosts");
    onbook.configure("[tenants.default]\nallowed_hosts = ['127.0.0.1']");
    install(&onbook, &server.url("owner/repo")).await.ok();
    install(&onbook, &server.url("o/repo"))
        .env("PATH", "/nowhere")
        .await
        .expect_error("install git");
}

#[tokio::test]
async fn ssh_runs_in_batch_mode() {
    let onbook = Program::new().await;
    let repo = Repo::standard(&onbook.files, "repo");
    let asked = onbook.files.path("asked");
    let repo = repo.0.display();
    let log = asked.display();
    let script = format!("#!/bin/sh\necho \"$@\" > {log}\nexec git upload-pack {repo}\n");
    let ssh = onbook.files.write("bin/ssh", script);
    fs::set_permissions(&ssh, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", onbook.files.path("bin").display(), env::var("PATH").unwrap());
    install(&onbook, "git@example.invalid:team/kit.git#:sub/folder").env("PATH", path).await.ok();
    let asked = fs::read_to_string(asked).unwrap();
    assert!(asked.starts_with("-o BatchMode=yes "), "{asked}");
    assert!(asked.ends_with(" git@example.invalid git-upload-pack 'team/kit.git'\n"), "{asked}");
}

#[tokio::test]
async fn a_crash_during_a_download_changes_nothing_and_is_cleaned_up_later() {
    let onbook = Program::new().await;
    let server = GitServer::start(&Repo::standard(&onbook.files, "repo")).await;
    let mut child = install(&onbook, &server.url("slow/repo")).spawn();
    with_timeout(server.state.hold.reached()).await;
    child.kill().await.unwrap();
    assert_eq!(column(&onbook.run("--json plugin list").await.json()["plugins"], "id"), [""; 0]);

    let left = || fs::read_dir(onbook.files.path(COPIES)).unwrap().next();
    onbook.run("plugin reload").await.ok();
    let staging = fs::File::open(left().unwrap().unwrap().path()).unwrap();
    staging.set_modified(SystemTime::now() - Duration::from_secs(25 * 60 * 60)).unwrap();
    onbook.run("plugin reload").await.ok();
    assert!(left().is_none());
}
