//! Starting, sharing and stopping MCP servers.

use futures_util::future::join_all;
use onbook::{SessionOptions, StopReason};

use super::*;

#[tokio::test]
async fn one_process_serves_25_sessions_and_is_killed_with_its_child_after_the_last() {
    let (env, mcp_server, last) = start().await;
    let sessions = join_all((0..24).map(|_| env.session())).await;
    assert!(mcp_server.starts().is_empty());
    join_all(sessions.iter().chain([&last]).map(|session| env.ask(session, "Hi"))).await;
    assert!(env.mock.requests().iter().all(|sent| mcp_tools(sent) == [LOOK, WORK]));
    join_all(sessions.iter().map(Session::unload)).await;
    assert_eq!(env.call_work_tool(&last, "").await.text, "work");
    assert_eq!(mcp_server.starts().len(), 1);
    last.unload().await;
    mcp_server.wait_for_running(0).await;
}

#[tokio::test]
async fn each_tenant_folder_and_client_gets_its_own_process() {
    let (env, mcp_server, session) = start().await;
    let project = env.files.project();
    let elsewhere = env.files.home();
    env.offered_mcp_tools(&session).await;
    env.offered_mcp_tools(&env.create(SessionOptions::new(&elsewhere)).await).await;
    let other = env.runtime.tenant("other").workspace(&project).allow_commands(true);
    let other = other.mcp_server(mcp_server.stdio()).open().await.unwrap();
    env.offered_mcp_tools(&other.sessions().create(env.options()).await.unwrap()).await;
    let client = env.session().await;
    client.set_mcp_servers([mcp_server.stdio()]);
    env.offered_mcp_tools(&client).await;
    let folders: Vec<_> = mcp_server.starts().iter().map(|env| env["PWD"].clone()).collect();
    assert_eq!(folders, [&project, &elsewhere, &project, &project].map(|it| it.to_str().unwrap()));

    client.delete().await.unwrap();
    mcp_server.wait_for_running(3).await;
    env.runtime.shutdown().await.unwrap();
    mcp_server.wait_for_running(0).await;
}

#[tokio::test]
async fn an_unresponsive_server_blocks_only_requests_that_need_it() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    mcp_server.set_behavior(Behavior::Silent);
    let session = env.session().await;
    session.set_mcp_servers([mcp_server.stdio().start_timeout(Duration::from_secs(3600))]);
    let turn = session.prompt("Hi").await.unwrap();
    mcp_server.wait_for_message("tools/list").await;
    with_timeout(session.fork()).await.unwrap();
    assert_eq!(env.offered_mcp_tools(&with_timeout(env.session()).await).await, NONE);
    session.cancel().await;
    assert_eq!(with_timeout(turn.finish()).await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(env.mock.requests().len(), 1);
}

#[tokio::test]
async fn an_unresponsive_server_times_out_and_prompts_work_without_it() {
    let (env, mcp_server, session) =
        start_with(|mcp_server| mcp_server.stdio().start_timeout(Duration::from_secs(1))).await;
    mcp_server.set_behavior(Behavior::Silent);
    assert_eq!(server_failures(&session).await, ["it had not started after 1s"]);
    assert_eq!(mcp_tools(&env.mock.last()), NONE);
    mcp_server.wait_for_running(0).await;
}

#[tokio::test]
async fn a_failed_start_warns_once_and_is_retried_in_the_background() {
    let long_timeout = Duration::from_secs(3600);
    let (env, mcp_server, session) = start_with(|mcp_server| {
        mcp_server.stdio().env("TOKEN", "s3cr3t-token").start_timeout(long_timeout)
    })
    .await;
    mcp_server.set_behavior(Behavior::Broken);
    let reason = format!(
        "it ended with exit code 3; its standard error ended with: {:0987}.bad [hidden]",
        0
    );
    assert_eq!(server_failures(&session).await, [reason]);

    // The second start hangs. It must not block requests, and no third start may begin.
    mcp_server.set_behavior(Behavior::Silent);
    mcp_server.wait_for_message("tools/list").await;
    for _ in 0..3 {
        assert_eq!(server_failures(&session).await, NONE);
    }
    assert_eq!((mcp_tools(&env.mock.last()).len(), mcp_server.starts().len()), (0, 2));
}

#[tokio::test]
async fn tools_of_a_recovered_server_are_offered() {
    let (env, mcp_server, session) = start().await;
    mcp_server.set_behavior(Behavior::Broken);
    assert_eq!(server_failures(&session).await.len(), 1);
    mcp_server.set_behavior(Behavior::Healthy);
    mcp_server.wait_for_message("tools/list").await;
    with_timeout(async { while env.offered_mcp_tools(&session).await.is_empty() {} }).await;
    assert_eq!(env.call_work_tool(&session, "").await.text, "work");
}

#[tokio::test]
async fn a_server_that_cannot_start_is_reported_and_does_not_affect_others() {
    let (env, _shop, session) = start().await;
    let nowhere = env.files.path("nowhere");
    session.set_mcp_servers([
        McpServer::stdio("a", "onbook-has-no-such-program", NONE),
        McpServer::stdio("b", "bash", NONE).cwd(&nowhere),
    ]);
    let expected = [
        "cannot run onbook-has-no-such-program: No such file or directory (os error 2)",
        &format!("its folder {} does not exist", nowhere.display()),
    ];
    assert_eq!(server_failures(&session).await, expected);
    assert_eq!(mcp_tools(&env.mock.last()), [LOOK, WORK]);
}

#[tokio::test]
async fn disabling_allow_commands_stops_a_stdio_server_with_a_warning() {
    let (env, mcp_server, session) = start().await;
    env.offered_mcp_tools(&session).await;
    env.runtime.tenant("default").allow_commands(false).open().await.unwrap();
    mcp_server.wait_for_running(0).await;
    let reason = "it is a program, and the tenant's allow_commands is off";
    assert_eq!(
        (server_failures(&session).await, mcp_server.starts().len()),
        (vec![reason.to_owned()], 1)
    );
}

#[tokio::test]
async fn a_server_removed_by_its_client_stops_immediately() {
    let env = TestEnv::start().await;
    let mcp_server = MockMcpServer::start().await;
    let session = env.session().await;
    session.set_mcp_servers([mcp_server.stdio()]);
    env.offered_mcp_tools(&session).await;
    session.set_mcp_servers([mcp_server.stdio()]);
    env.offered_mcp_tools(&session).await;
    assert_eq!(mcp_server.starts().len(), 1);
    session.set_mcp_servers([]);
    mcp_server.wait_for_running(0).await;
}

#[tokio::test]
async fn keys_in_server_arguments_are_redacted_from_its_output() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let keys = ["db://u:dummy-one@h/x", "--api-key", "dummy-two", "--token=dummy-three"];
    let args = ["-c", r#"echo "$@" >&2; exit 1"#, "sh"].into_iter().chain(keys);
    session.set_mcp_servers([McpServer::stdio("s", "sh", args)]);
    let output = server_failures(&session).await.concat();
    assert!(output.contains("--api-key [hidden]") && !output.contains("dummy"), "{output}");
}

#[tokio::test]
async fn an_install_report_shows_header_names_but_not_values() {
    let env = TestEnv::start().await;
    let server = serde_json::json!({"url": "http://u:dummy@127.0.0.1:1/mcp?k=dummy", "headers": {"X-Key": "dummy"}});
    let manifest = serde_json::json!({"name": "p", "mcpServers": {"s": server}});
    let source = env.files.write("plugins/p/kimi.plugin.json", manifest.to_string());
    let report = env.tenant.plugins().install(source).await.unwrap();
    let shown = r#"its MCP server "s" is at "http://127.0.0.1:1/mcp", with the headers ["X-Key"]"#;
    assert_eq!(report.diagnostics.last().unwrap().message, shown);
}

#[tokio::test]
async fn a_server_process_ends_when_its_tenant_is_reset_or_deleted() {
    let (env, mcp_server, session) = start().await;
    env.offered_mcp_tools(&session).await;
    env.runtime.tenant("default").reset().open().await.unwrap();
    mcp_server.wait_for_running(0).await;
    assert_eq!(env.offered_mcp_tools(&session).await, NONE);

    env.add_mcp_server(mcp_server.stdio()).await;
    let _turn = env.start_hanging_call(&session, &mcp_server).await;
    env.runtime.delete_tenant("default").await.unwrap();
    mcp_server.wait_for_running(0).await;
}
