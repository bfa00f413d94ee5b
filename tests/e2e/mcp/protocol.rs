//! Client requirements from the MCP specification.

use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::*;
use crate::support::mock::Api;

#[tokio::test]
async fn a_server_that_supports_only_discovery_works() {
    for server in TRANSPORTS {
        let (env, mcp_server, session) = start_with(server).await;
        mcp_server.set_behavior(Behavior::DiscoveryOnly);
        assert_eq!(server_failures(&session).await, NONE);
        assert_eq!(env.call_work_tool(&session, "dawdle").await.text, "later");
        let endless = json!({ "resultType": "input_required", "requestState": "again" });
        let end = env.call_work_tool(&session, &endless.to_string()).await;
        assert_eq!(end.text, call_failure("it deferred its answer 16 times"));
        let asking = json!({
            "resultType": "input_required", "inputRequests": { "a": { "method": "roots/list" } },
        });
        let end = env.call_work_tool(&session, &asking.to_string()).await;
        assert_eq!(end.text, call_failure("it asks for input, which Onbook does not offer"));

        mcp_server.set_tools([tool("look")]);
        assert_eq!(env.offered_mcp_tools(&session).await, [LOOK]);
        assert_eq!((mcp_server.count("initialize"), mcp_server.count("server/discover")), (1, 1));
    }
}

#[tokio::test]
async fn a_server_that_declares_no_tools_is_not_asked_for_any() {
    let (env, mcp_server, session) = start().await;
    mcp_server.set_behavior(Behavior::NoTools);
    assert_eq!(server_failures(&session).await, NONE);
    assert_eq!((mcp_tools(&env.mock.last()).len(), mcp_server.count("tools/list")), (0, 0));
}

#[tokio::test]
async fn an_empty_cursor_is_followed_and_a_repeated_one_is_not() {
    for (behavior, pages) in [(Behavior::EmptyCursor, 3), (Behavior::CircularCursor, 4)] {
        let (env, mcp_server, session) = start().await;
        mcp_server.set_behavior(behavior);
        mcp_server.set_tools(["a", "b", "c", "d", "e", "f", "g"].map(tool));
        assert_eq!(
            (env.offered_mcp_tools(&session).await.len(), mcp_server.count("tools/list")),
            (7, pages)
        );
    }
}

#[tokio::test]
async fn a_tool_that_runs_only_as_a_task_is_not_offered() {
    let (env, mcp_server, session) = start().await;
    let task = |name, support| json!({ "name": name, "execution": { "taskSupport": support } });
    mcp_server.set_tools([task("look", "optional"), task("work", "required")]);
    assert_eq!(env.offered_mcp_tools(&session).await, [LOOK]);
}

#[tokio::test]
async fn invalid_argument_names_are_renamed_for_the_provider_and_mapped_back() {
    let env = TestEnv::on(Api::Anthropic, |it| it).await;
    let mcp_server = MockMcpServer::start().await;
    env.add_mcp_server(mcp_server.stdio()).await;
    let properties = json!({ "$top": {}, "a b": {}, "a_b": {}, "c.d": {}, "": {} });
    let schema = json!({ "properties": properties, "required": ["$top"] });
    mcp_server.set_tools([json!({ "name": "work", "inputSchema": schema })]);
    let session = env.session().await;
    // The mock model refuses an illegal name.
    let sent = env.ask(&session, "Hi").await.json();
    let schema = &sent["tools"].as_array().unwrap().last().unwrap()["input_schema"];
    assert_eq!(schema["required"], json!(["_top"]));

    let filled = |properties: &Value| {
        Value::from_iter(properties.as_object().unwrap().keys().map(|name| (name.clone(), 1)))
    };
    env.run_tool(&session, WORK, filled(&schema["properties"])).await;
    assert_eq!(
        mcp_server.wait_for_message("tools/call").await["params"]["arguments"],
        filled(&properties)
    );
}

#[tokio::test]
async fn a_ping_is_answered() {
    for server in TRANSPORTS {
        let (env, mcp_server, session) = start_with(server).await;
        env.call_work_tool(&session, "ping").await;
        let pong = json!({ "jsonrpc": "2.0", "id": "p", "result": {} });
        mcp_server.wait_until(|mock_state| mock_state.messages.contains(&pong)).await;
    }
}

#[tokio::test]
async fn an_http_session_sends_its_version_restarts_on_expiry_and_is_closed() {
    let (env, mcp_server, session) = start_with(MockMcpServer::http).await;
    env.offered_mcp_tools(&session).await;
    mcp_server.state.send_modify(|mock_state| mock_state.ended += 1);
    assert_eq!(env.call_work_tool(&session, "").await.text, "work");
    assert_eq!((mcp_server.count("initialize"), mcp_server.count("tools/call")), (2, 1));
    let last = mcp_server.state.borrow().headers.last().unwrap().clone();
    assert_eq!([&last["mcp-session-id"], &last["mcp-protocol-version"]], ["1", "2025-06-18"]);
    session.unload().await;
    mcp_server.wait_until(|mock_state| mock_state.ended == 2).await;
}

#[tokio::test]
async fn a_server_gets_eof_and_sigterm_before_it_is_killed() {
    const IGNORES_SIGTERM: &str = r#"
        exec 3> wire; trap 'echo winding up >&2; echo TERM >&3' TERM
        read -r _; echo "$1"; while read -r _; do :; done; echo EOF >&3
        while :; do sleep 600 & wait; done"#;
    let env = TestEnv::start().await;
    let fifo = env.files.path("project/wire");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut fifo = pipe::OpenOptions::new().open_receiver(fifo).unwrap();
    let hello = json!({ "jsonrpc": "2.0", "id": 0, "result": {
        "protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": { "name": "s", "version": "1" },
    } });
    env.add_mcp_server(McpServer::stdio(
        "s",
        "sh",
        ["-c", IGNORES_SIGTERM, "sh", &hello.to_string()],
    ))
    .await;
    let session = env.session().await;
    let mut output = String::new();
    assert_eq!(server_failures(&session).await, NONE);
    session.unload().await;
    with_timeout(fifo.read_to_string(&mut output)).await.unwrap();
    // On a busy machine the signal can overtake the end of the input.
    assert!(output.contains("EOF\n") && output.contains("TERM\n"), "{output}");
}
