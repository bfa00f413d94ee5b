//! Starting, sharing and stopping.

use futures_util::future::join_all;
use onbook::{SessionOptions, StopReason};

use super::*;

#[tokio::test]
async fn one_program_serves_25_sessions_and_ends_with_its_child_when_the_last_leaves() {
    let (world, shop, last) = start().await;
    let sessions = join_all((0..24).map(|_| world.session())).await;
    assert!(shop.starts().is_empty());
    join_all(sessions.iter().chain([&last]).map(|session| world.ask(session, "Hi"))).await;
    assert!(world.mock.requests().iter().all(|sent| served(sent) == [LOOK, WORK]));
    join_all(sessions.iter().map(Session::unload)).await;
    assert_eq!(world.work(&last, "").await.text, "work");
    assert_eq!(shop.starts().len(), 1);
    last.unload().await;
    shop.running(0).await;
}

#[tokio::test]
async fn other_tenants_folders_and_clients_get_programs_of_their_own() {
    let (world, shop, session) = start().await;
    let project = world.files.project();
    let elsewhere = world.files.home();
    world.offered(&session).await;
    world.offered(&world.create(SessionOptions::new(&elsewhere)).await).await;
    let other = world.runtime.tenant("other").workspace(&project).allow_commands(true);
    let other = other.mcp_server(shop.stdio()).open().await.unwrap();
    world.offered(&other.sessions().create(world.options()).await.unwrap()).await;
    let client = world.session().await;
    client.set_mcp_servers([shop.stdio()]);
    world.offered(&client).await;
    let folders: Vec<_> = shop.starts().iter().map(|env| env["PWD"].clone()).collect();
    assert_eq!(folders, [&project, &elsewhere, &project, &project].map(|it| it.to_str().unwrap()));

    client.delete().await.unwrap();
    shop.running(3).await;
    world.runtime.shutdown().await.unwrap();
    shop.running(0).await;
}

#[tokio::test]
async fn a_silent_server_holds_up_only_the_requests_that_need_it() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    shop.set_mood(Mood::Silent);
    let session = world.session().await;
    session.set_mcp_servers([shop.stdio().start_timeout(Duration::from_secs(3600))]);
    let turn = session.prompt("Hi").await.unwrap();
    shop.heard("tools/list").await;
    in_time(session.fork()).await.unwrap();
    assert_eq!(world.offered(&in_time(world.session()).await).await, NONE);
    session.cancel().await;
    assert_eq!(in_time(turn.finish()).await.unwrap().stop, StopReason::Cancelled);
    assert_eq!(world.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_silent_server_fails_at_its_deadline_and_prompts_work_without_it() {
    let (world, shop, session) =
        start_with(|shop| shop.stdio().start_timeout(Duration::from_secs(1))).await;
    shop.set_mood(Mood::Silent);
    assert_eq!(failures(&session).await, ["it had not started after 1s"]);
    assert_eq!(served(&world.mock.last()), NONE);
    shop.running(0).await;
}

#[tokio::test]
async fn a_failed_start_is_explained_once_and_tried_again_while_nobody_waits() {
    let patient = Duration::from_secs(3600);
    let (world, shop, session) =
        start_with(|shop| shop.stdio().env("TOKEN", "s3cr3t-token").start_timeout(patient)).await;
    shop.set_mood(Mood::Broken);
    let why = format!(
        "it ended with exit code 3; its standard error ended with: {:0987}.bad [hidden]",
        0
    );
    assert_eq!(failures(&session).await, [why]);

    // The second start hangs, and neither holds a request up nor is joined by a third.
    shop.set_mood(Mood::Silent);
    shop.heard("tools/list").await;
    for _ in 0..3 {
        assert_eq!(failures(&session).await, NONE);
    }
    assert_eq!((served(&world.mock.last()).len(), shop.starts().len()), (0, 2));
}

#[tokio::test]
async fn a_server_that_recovers_is_offered() {
    let (world, shop, session) = start().await;
    shop.set_mood(Mood::Broken);
    assert_eq!(failures(&session).await.len(), 1);
    shop.set_mood(Mood::Well);
    shop.heard("tools/list").await;
    in_time(async { while world.offered(&session).await.is_empty() {} }).await;
    assert_eq!(world.work(&session, "").await.text, "work");
}

#[tokio::test]
async fn a_program_that_cannot_run_is_named_and_harms_no_other() {
    let (world, _shop, session) = start().await;
    let nowhere = world.files.path("nowhere");
    session.set_mcp_servers([
        McpServer::stdio("a", "onbook-has-no-such-program", NONE),
        McpServer::stdio("b", "bash", NONE).cwd(&nowhere),
    ]);
    let expected = [
        "cannot run onbook-has-no-such-program: No such file or directory (os error 2)",
        &format!("its folder {} does not exist", nowhere.display()),
    ];
    assert_eq!(failures(&session).await, expected);
    assert_eq!(served(&world.mock.last()), [LOOK, WORK]);
}

#[tokio::test]
async fn forbidding_commands_stops_a_program_and_names_the_setting() {
    let (world, shop, session) = start().await;
    world.offered(&session).await;
    world.runtime.tenant("default").allow_commands(false).open().await.unwrap();
    shop.running(0).await;
    let why = "it is a program, and the tenant's allow_commands is off";
    assert_eq!((failures(&session).await, shop.starts().len()), (vec![why.to_owned()], 1));
}

#[tokio::test]
async fn a_server_that_its_client_withdraws_stops_at_once() {
    let world = World::start().await;
    let shop = MockServer::start().await;
    let session = world.session().await;
    session.set_mcp_servers([shop.stdio()]);
    world.offered(&session).await;
    session.set_mcp_servers([shop.stdio()]);
    world.offered(&session).await;
    assert_eq!(shop.starts().len(), 1);
    session.set_mcp_servers([]);
    shop.running(0).await;
}

#[tokio::test]
async fn keys_among_a_programs_arguments_are_hidden_when_it_repeats_them() {
    let world = World::start().await;
    let session = world.session().await;
    let keys = ["db://u:dummy-one@h/x", "--api-key", "dummy-two", "--token=dummy-three"];
    let args = ["-c", r#"echo "$@" >&2; exit 1"#, "sh"].into_iter().chain(keys);
    session.set_mcp_servers([McpServer::stdio("s", "sh", args)]);
    let said = failures(&session).await.concat();
    assert!(said.contains("--api-key [hidden]") && !said.contains("dummy"), "{said}");
}

#[tokio::test]
async fn an_install_names_a_servers_headers_and_not_its_keys() {
    let world = World::start().await;
    let server = serde_json::json!({"url": "http://u:dummy@127.0.0.1:1/mcp?k=dummy", "headers": {"X-Key": "dummy"}});
    let manifest = serde_json::json!({"name": "p", "mcpServers": {"s": server}});
    let source = world.files.write("plugins/p/kimi.plugin.json", manifest.to_string());
    let report = world.tenant.plugins().install(source).await.unwrap();
    let shown = r#"its MCP server "s" is at "http://127.0.0.1:1/mcp", with the headers ["X-Key"]"#;
    assert_eq!(report.diagnostics.last().unwrap().message, shown);
}

#[tokio::test]
async fn a_program_ends_when_its_tenant_is_reset_or_deleted() {
    let (world, shop, session) = start().await;
    world.offered(&session).await;
    world.runtime.tenant("default").reset().open().await.unwrap();
    shop.running(0).await;
    assert_eq!(world.offered(&session).await, NONE);

    world.give(shop.stdio()).await;
    let _turn = world.hang(&session, &shop).await;
    world.runtime.delete_tenant("default").await.unwrap();
    shop.running(0).await;
}
