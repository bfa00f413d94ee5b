//! What MCP's specification asks of a client.

use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::*;
use crate::support::mock::Api;

#[tokio::test]
async fn a_server_that_has_only_the_newer_handshake_is_served() {
    for server in BOTH {
        let (world, shop, session) = start_with(server).await;
        shop.set_mood(Mood::Modern);
        assert_eq!(failures(&session).await, NONE);
        assert_eq!(world.work(&session, "dawdle").await.text, "later");
        let endless = json!({ "resultType": "input_required", "requestState": "again" });
        let end = world.work(&session, &endless.to_string()).await;
        assert_eq!(end.text, failed("it deferred its answer 16 times"));
        let asking = json!({
            "resultType": "input_required", "inputRequests": { "a": { "method": "roots/list" } },
        });
        let end = world.work(&session, &asking.to_string()).await;
        assert_eq!(end.text, failed("it asks for input, which Onbook does not offer"));

        shop.set_tools([tool("look")]);
        assert_eq!(world.offered(&session).await, [LOOK]);
        assert_eq!((shop.count("initialize"), shop.count("server/discover")), (1, 1));
    }
}

#[tokio::test]
async fn a_server_that_declares_no_tools_is_not_asked_for_any() {
    let (world, shop, session) = start().await;
    shop.set_mood(Mood::Toolless);
    assert_eq!(failures(&session).await, NONE);
    assert_eq!((served(&world.mock.last()).len(), shop.count("tools/list")), (0, 0));
}

#[tokio::test]
async fn an_empty_cursor_is_followed_and_a_repeated_one_is_not() {
    for (mood, pages) in [(Mood::Terse, 3), (Mood::Circular, 4)] {
        let (world, shop, session) = start().await;
        shop.set_mood(mood);
        shop.set_tools(["a", "b", "c", "d", "e", "f", "g"].map(tool));
        assert_eq!((world.offered(&session).await.len(), shop.count("tools/list")), (7, pages));
    }
}

#[tokio::test]
async fn a_tool_that_runs_only_as_a_task_is_not_offered() {
    let (world, shop, session) = start().await;
    let task = |name, support| json!({ "name": name, "execution": { "taskSupport": support } });
    shop.set_tools([task("look", "optional"), task("work", "required")]);
    assert_eq!(world.offered(&session).await, [LOOK]);
}

#[tokio::test]
async fn arguments_with_names_that_a_provider_refuses_are_renamed_and_named_back() {
    let world = World::on(Api::Anthropic, |it| it).await;
    let shop = MockServer::start().await;
    world.give(shop.stdio()).await;
    let properties = json!({ "$top": {}, "a b": {}, "a_b": {}, "c.d": {}, "": {} });
    let schema = json!({ "properties": properties, "required": ["$top"] });
    shop.set_tools([json!({ "name": "work", "inputSchema": schema })]);
    let session = world.session().await;
    // The mock model refuses an illegal name.
    let sent = world.ask(&session, "Hi").await.json();
    let schema = &sent["tools"].as_array().unwrap().last().unwrap()["input_schema"];
    assert_eq!(schema["required"], json!(["_top"]));

    let filled = |properties: &Value| {
        Value::from_iter(properties.as_object().unwrap().keys().map(|name| (name.clone(), 1)))
    };
    world.run_tool(&session, WORK, filled(&schema["properties"])).await;
    assert_eq!(shop.heard("tools/call").await["params"]["arguments"], filled(&properties));
}

#[tokio::test]
async fn a_ping_is_answered() {
    for server in BOTH {
        let (world, shop, session) = start_with(server).await;
        world.work(&session, "ping").await;
        let pong = json!({ "jsonrpc": "2.0", "id": "p", "result": {} });
        shop.until(|facts| facts.messages.contains(&pong)).await;
    }
}

#[tokio::test]
async fn an_http_session_names_its_version_starts_again_if_it_expires_and_is_ended() {
    let (world, shop, session) = start_with(MockServer::http).await;
    world.offered(&session).await;
    shop.state.send_modify(|facts| facts.ended += 1);
    assert_eq!(world.work(&session, "").await.text, "work");
    assert_eq!((shop.count("initialize"), shop.count("tools/call")), (2, 1));
    let last = shop.state.borrow().headers.last().unwrap().clone();
    assert_eq!([&last["mcp-session-id"], &last["mcp-protocol-version"]], ["1", "2025-06-18"]);
    session.unload().await;
    shop.until(|facts| facts.ended == 2).await;
}

#[tokio::test]
async fn a_program_loses_its_input_and_gets_sigterm_before_it_is_killed() {
    const STUBBORN: &str = r#"
        exec 3> wire; trap 'echo winding up >&2; echo TERM >&3' TERM
        read -r _; echo "$1"; while read -r _; do :; done; echo EOF >&3
        while :; do sleep 600 & wait; done"#;
    let world = World::start().await;
    let wire = world.files.path("project/wire");
    assert!(std::process::Command::new("mkfifo").arg(&wire).status().unwrap().success());
    let mut wire = pipe::OpenOptions::new().open_receiver(wire).unwrap();
    let hello = json!({ "jsonrpc": "2.0", "id": 0, "result": {
        "protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": { "name": "s", "version": "1" },
    } });
    world.give(McpServer::stdio("s", "sh", ["-c", STUBBORN, "sh", &hello.to_string()])).await;
    let session = world.session().await;
    let mut said = String::new();
    assert_eq!(failures(&session).await, NONE);
    session.unload().await;
    in_time(wire.read_to_string(&mut said)).await.unwrap();
    // On a busy machine the signal can overtake the end of the input.
    assert!(said.contains("EOF\n") && said.contains("TERM\n"), "{said}");
}
