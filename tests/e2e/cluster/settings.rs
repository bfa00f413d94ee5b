//! Tenants' settings in the store.

use serde_json::json;

use crate::support::{
    acp_client::prompt_params,
    postgres::{Database, eventually},
    program::Program,
    server_process::ServerProcess,
};

#[tokio::test]
async fn settings_are_checked_stored_shown_and_removed() {
    let program = Program::configured("[tenants.default]\nmax_sessions = 5").await;
    let set =
        r#"tenant set default max_sessions=1 allowed_hosts=["a.test"] mcp_servers.x.command=y"#;
    program.run(set).await.ok();
    for (line, words) in [
        ("set default max_session=2", "unknown field `max_session`"),
        ("set default max_sessions=many", "invalid type"),
        ("set default max_sessions", "KEY=VALUE"),
        ("set default allowed_hosts=[a.test]", "needs TOML"),
        ("set default api_key_env=sk-123", "never the secret"),
        ("unset default model", "is not stored"),
    ] {
        program.run(&format!("tenant {line}")).await.expect_error(words);
    }
    program.run("tenant unset default mcp_servers").await.ok();
    let shown = program.run("tenant show default --json").await.json();
    assert_eq!(shown["settings"], json!({"max_sessions": 1, "allowed_hosts": ["a.test"]}));

    program.session("One").await;
    program.run_with_mock("run Two").await.expect_error("max_sessions is 1");
    program.run("tenant unset default --all").await.ok();
    program.session("Two").await;
}

#[tokio::test]
async fn altered_settings_are_refused_until_they_are_cleared() {
    let program = Program::new().await;
    program.run("tenant set default max_sessions=1").await.ok();
    let store = rusqlite::Connection::open(program.files.path("home/onbook.db")).unwrap();
    let alter = r#"UPDATE documents SET body = replace(body, 'sessions":1', 'sessions":9')"#;
    store.execute(alter, []).unwrap();

    program.run("run Hello").await.expect_error("the stored settings are damaged");
    program.run("tenant unset default --all").await.ok();
    program.run("run Hello").await.ok();
}

async fn assert_live_session_follows_settings(server: &ServerProcess, operator: &Program) {
    let token = operator.run("token create --role admin").await.ok();
    let mut client = server.connect(token.trim()).await;
    let session = client.session().await;
    for (line, has_shell) in [
        ("show default", true),
        ("set default allow_commands=false", false),
        ("unset default --all", true),
    ] {
        operator.run(&format!("tenant {line}")).await.ok();
        eventually(async || {
            client.prompt(&session, "Hello").await;
            (server.mock.last().tools().contains(&"shell".to_owned()) == has_shell).then_some(())
        })
        .await;
    }

    operator.run("tenant set default mcp_servers.broken.args=[]").await.ok();
    let error = eventually(async || {
        let prompt = client.send("session/prompt", prompt_params(&session, "Hello")).await;
        client.response(prompt).await.err()
    })
    .await;
    assert!(error.to_string().contains("mcp_servers.broken"), "{error}");
}

#[tokio::test]
async fn a_server_applies_settings_stored_by_another_process() {
    let server = ServerProcess::start("").await;
    assert_live_session_follows_settings(&server, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_applies_settings_stored_by_another_machine() {
    let config = format!("store = {:?}", Database::scratch().url());
    assert_live_session_follows_settings(
        &ServerProcess::start(&config).await,
        &Program::configured(&config).await,
    )
    .await;
}

#[tokio::test]
async fn a_new_tenant_of_the_same_name_does_not_inherit_a_deleted_ones_settings() {
    let server = ServerProcess::start("").await;
    server.run("tenant set acme allow_commands=true").await.ok();
    for has_shell in [true, false] {
        let mut client = server.connect(&server.admin("acme").await).await;
        client.cwd = server.files.home().join("tenants/acme/workspace");
        std::fs::create_dir_all(&client.cwd).unwrap();
        let session = client.session().await;
        eventually(async || {
            client.prompt(&session, "Hello").await;
            (server.mock.last().tools().contains(&"shell".to_owned()) == has_shell).then_some(())
        })
        .await;
        server.run("tenant delete acme --yes").await.ok();
    }
}
