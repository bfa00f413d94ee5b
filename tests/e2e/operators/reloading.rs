//! SIGHUP.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::{StreamExt, future::join_all, stream};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use serde_json::json;

use crate::{
    server::wait_until,
    support::{
        acp_client::{AcpClient, prompt_params},
        mock::{RecordedRequest, Reply},
        program::Program,
        server_process::ServerProcess,
    },
};

const CONFIG: &str = "model = 'openai/mock'
instructions_file = '../instructions'
tenant_defaults.api_key_file = '../key'
";

fn write_version(program: &Program, version: u64) {
    program.files.write("instructions", format!("Rule {version}."));
    program.files.write("key", format!("key-{version}\n"));
}

fn has_version(request: &RecordedRequest, version: u64) -> bool {
    request.system().starts_with(&format!("Rule {version}."))
        && request.header("authorization") == Some(&format!("Bearer key-{version}"))
}

async fn start() -> ServerProcess {
    let program = Program::configured(CONFIG).await;
    write_version(&program, 1);
    ServerProcess::with(program, |invocation| invocation).await
}

/// A client in `tenant`, with a session that has no folder.
async fn connect(server: &ServerProcess, operator: &str, tenant: &str) -> (AcpClient, String) {
    let headers = [("authorization", &*format!("Bearer {operator}")), ("onbook-tenant", tenant)];
    let mut client = AcpClient::over(server.socket(&headers).await.unwrap(), "".into()).await;
    let id = client.session().await;
    (client, id)
}

async fn rotate_under_load(tenants: usize) {
    let mut server = start().await;
    let operator = server.operator().await;
    let connecting =
        (0..tenants).map(async |number| connect(&server, &operator, &format!("t{number}")).await);
    let mut clients: Vec<_> = stream::iter(connecting).buffered(32).collect().await;

    // Each prompt says which version the server had finished loading when it was sent.
    let loaded = AtomicU64::new(1);
    let turns = AtomicU64::new(0);
    let converse = clients.iter_mut().map(async |(client, id)| {
        let mut version = 0;
        while version < 2 {
            version = loaded.load(SeqCst);
            client.prompt(id, &version.to_string()).await;
            client.inbox.clear();
            turns.fetch_add(1, SeqCst);
        }
    });
    let rotate = async {
        wait_until(async || turns.load(SeqCst) >= tenants as u64 / 2).await;
        write_version(&server, 2);
        server.reload().await;
        loaded.store(2, SeqCst);
        server.mock.requests().len()
    };
    let (_, received_before) = tokio::join!(join_all(converse), rotate);

    let requests = server.mock.requests();
    assert!(has_version(&requests[0], 1));
    let later = Vec::from_iter(
        requests[received_before..].iter().filter(|it| it.texts().last().unwrap() == "2"),
    );
    assert_eq!(later.len(), tenants);
    assert!(later.into_iter().all(|request| has_version(request, 2)));
}

#[tokio::test]
async fn a_key_and_the_instructions_change_for_50_busy_tenants() {
    rotate_under_load(50).await;
}

#[tokio::test]
#[ignore = "takes both cores for a while"]
async fn a_key_and_the_instructions_change_for_1000_busy_tenants() {
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, hard.min(10_240), hard).unwrap();
    rotate_under_load(1000).await;
}

#[tokio::test]
async fn a_retry_after_the_reload_has_the_new_key_and_instructions() {
    let mut server = start().await;
    let (mut client, id) = connect(&server, &server.operator().await, "acme").await;
    let outage = Reply::error(503, "Down.").header("retry-after", 0);
    server.mock.intercept(move |request| (!has_version(request, 2)).then(|| outage.clone()));
    let prompt = client.send("session/prompt", prompt_params(&id, "Hi")).await;
    wait_until(async || !server.mock.requests().is_empty()).await;
    write_version(&server, 2);
    server.reload().await;
    assert_eq!(client.stop_reason(prompt).await, "end_turn");
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let mut server = start().await;
    let (mut client, id) = connect(&server, &server.operator().await, "acme").await;
    let faults = [
        ("key", String::new(), "must hold the key"),
        ("home/onbook.toml", String::new(), "missing or empty"),
        (
            "home/onbook.toml",
            format!("{CONFIG}tenants.acme.cost_quota = {{ cost = 1, period = 'day' }}"),
            "no price",
        ),
        (
            "home/onbook.toml",
            format!("{CONFIG}models.echo.price = {{ input = -1, output = 1 }}"),
            "line 4",
        ),
        ("home/onbook.toml", format!("{CONFIG}tenants.new.model = 'nowhere/large'"), "no provider"),
    ];
    for (file, text, words) in faults {
        write_version(&server, 2);
        server.files.write(file, text);
        server.hang_up();
        wait_until(async || {
            server
                .log()
                .lines()
                .any(|line| line.contains("nothing has changed") && line.contains(words))
        })
        .await;
        client.prompt(&id, "Hi").await;
        assert!(has_version(&server.mock.last(), 1), "{words}");
    }
    server.configure(CONFIG);
    server.reload().await;
    client.prompt(&id, "Hi").await;
    assert!(has_version(&server.mock.last(), 2));
}

#[tokio::test]
async fn a_reload_applies_ceilings_protects_new_key_files_and_names_the_keys_that_need_a_restart() {
    let mut server = start().await;
    let mut admin = server.connect(&server.admin("default").await).await;
    let id = admin.session().await;
    server.files.write("project/new-key", "SECRET");
    server.configure(&format!(
        "{CONFIG}builtin_tools = ['read']\nworkers = 1\nserver.max_connections = 5\ntenants.acme.api_key_file = '../project/new-key'"
    ));
    server.reload().await;
    assert!(
        server.log().contains("need a restart: server.max_connections, workers"),
        "{}",
        server.log()
    );
    let read = admin.run_tool(&server.mock, &id, "read", json!({"path": "new-key"})).await;
    assert!(read.contains("private"), "{read}");
    assert_eq!(server.mock.last().tools(), ["read"]);
}
