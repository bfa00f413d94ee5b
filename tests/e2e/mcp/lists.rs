//! The MCP tools that the model is offered.

use onbook::Profile;

use super::*;

#[tokio::test]
async fn a_tool_that_is_added_during_a_call_is_in_the_very_next_request() {
    for server in [MockMcpServer::stdio, MockMcpServer::http] {
        let (env, _shop, session) = start_with(server).await;
        env.call_work_tool(&session, "grow").await;
        let offered: Vec<_> = env.mock.requests().iter().map(mcp_tools).collect();
        assert_eq!(offered, [&[LOOK, WORK][..], &[LOOK, "mcp__shop__new", WORK]]);
        assert_eq!(env.run_tool(&session, "mcp__shop__new", json!({})).await.text, "new");
    }
}

#[tokio::test]
async fn an_unchanged_tool_list_is_fetched_once() {
    let (env, mcp_server, session) = start().await;
    env.call_work_tool(&session, "").await;
    env.offered_mcp_tools(&env.session().await).await;
    assert_eq!(mcp_server.count("tools/list"), 1);
}

#[tokio::test]
async fn tool_names_from_all_pages_are_sanitised_unique_and_callable() {
    let (env, mcp_server, session) = start().await;
    let long = "x".repeat(70);
    let names = ["a b", "a.b", "a_b", "c/d", &format!("{long}1"), &format!("{long}2"), "é"];
    mcp_server
        .set_tools(names.into_iter().rev().chain(["a_b"]).map(tool).chain([json!({}), json!(7)]));
    // The mock model refuses a name that is illegal, too long or repeated.
    let offered = env.offered_mcp_tools(&session).await;
    assert_eq!(offered[2..4], ["mcp__shop__a_b", "mcp__shop__c_d"]);
    for name in &offered {
        env.run_tool(&session, name, json!({})).await;
    }
    assert_eq!(env.mock.last().results(), names);
}

#[tokio::test]
async fn schemas_are_normalised_for_strict_providers() {
    let (env, mcp_server, session) = start().await;
    let object = |properties| json!({ "type": "object", "properties": properties });
    let text = json!({ "type": "string" });
    let number = json!({ "type": "number" });
    let plain =
        json!({ "type": "object", "properties": { "required": text }, "required": ["required"] });
    let cases = [
        (json!(null), object(json!({}))),
        (json!({ "$schema": "a:b", "properties": null, "required": null }), object(json!({}))),
        (plain.clone(), plain),
        (
            object(json!({ "a": { "type": "array", "required": true } })),
            object(json!({ "a": { "type": "array", "items": {} } })),
        ),
        (
            json!({ "oneOf": [
                { "properties": { "a": text, "b": text }, "required": ["a"] },
                { "properties": { "a": number, "b": text } },
            ] }),
            object(json!({ "a": { "anyOf": [text, number] }, "b": text })),
        ),
        (
            json!({ "$ref": "#/$defs/A", "$defs": { "A": { "properties": { "a": text }, "required": ["a"] } } }),
            json!({
                "type": "object", "properties": { "a": text }, "required": ["a"],
                "$defs": { "A": { "properties": { "a": text }, "required": ["a"] } },
            }),
        ),
    ];
    let named =
        |(at, case): (usize, &(_, _))| json!({ "name": format!("t{at}"), "inputSchema": case.0 });
    mcp_server.set_tools(cases.iter().enumerate().map(named));
    let sent = env.ask(&session, "Hi").await.json();
    let tools = sent["tools"].as_array().unwrap();
    let schemas = tools[tools.len() - cases.len()..].iter().map(|it| &it["function"]["parameters"]);
    assert_eq!(schemas.cloned().collect::<Vec<_>>(), cases.map(|case| case.1));
}

#[tokio::test]
async fn an_endless_or_oversized_tool_list_fails() {
    let (_world, mcp_server, session) = start().await;
    mcp_server.set_behavior(Behavior::EndlessPages);
    assert_eq!(server_failures(&session).await, ["its list of tools has more than 100 pages"]);

    let (_world, mcp_server, session) = start_with(MockMcpServer::http).await;
    mcp_server.set_tools([json!({ "name": "a", "description": "a".repeat(5 << 20) })]);
    let advice = "it lists more than 1000 tools or 4194304 bytes; choose some with only_tools";
    assert_eq!(server_failures(&session).await, [advice]);
}

#[tokio::test]
async fn only_tools_and_without_tools_filter_a_servers_tools() {
    let (env, mcp_server, session) = start_with(|it| it.stdio().only_tools(["look", "gone"])).await;
    assert_eq!(env.offered_mcp_tools(&session).await, [LOOK]);
    assert!(env.call_work_tool(&session, "").await.text.starts_with("There is no tool"));
    env.add_mcp_server(mcp_server.stdio().without_tools(["look"])).await;
    assert_eq!(env.offered_mcp_tools(&session).await, [WORK]);
}

#[tokio::test]
async fn profiles_choose_tools_and_a_subagent_gets_no_more_than_its_parent() {
    let profile = |name| Profile::new(name, "You help.");
    let env = TestEnv::with(move |builder| {
        builder
            .profile(profile("reader").tools(["read"]))
            .profile(profile("shopper").tools(["mcp__shop"]))
            .profile(profile("idler").disallowed_tools([WORK]))
    });
    let env = env.await;
    let mcp_server = MockMcpServer::start().await;
    env.add_mcp_server(mcp_server.stdio()).await;
    let session = async |profile| env.create(env.options().profile(profile)).await;
    assert_eq!(env.offered_mcp_tools(&session("reader").await).await, NONE);
    assert!(mcp_server.starts().is_empty());
    assert_eq!(env.offered_mcp_tools(&session("shopper").await).await, [LOOK, WORK]);

    let task = Reply::call("task", json!({ "prompt": "Go", "profile": "shopper" }));
    env.mock.script([task, Reply::calls([(WORK, "{}"), (LOOK, "{}")])]);
    assert_eq!(env.offered_mcp_tools(&session("idler").await).await, [LOOK]);
    let requests = env.mock.requests();
    let child = &requests[requests.len() - 2];
    assert_eq!(child.tools(), [LOOK]);
    assert!(
        matches!(&child.results()[..], [no, yes] if no.starts_with("There is no") && yes == "look")
    );
    assert_eq!((mcp_server.starts().len(), mcp_server.count("tools/call")), (1, 1));
}

#[tokio::test]
async fn a_restored_session_makes_a_byte_identical_request() {
    let (env, mcp_server, session) = start().await;
    env.call_work_tool(&session, "").await;
    let restored = env.crash().await;
    let expected = env.ask(&session, "Again").await;
    mcp_server.state.send_modify(|mock_state| mock_state.tools.reverse());
    restored.add_mcp_server(mcp_server.stdio()).await;
    let sent = restored.ask(&restored.reopen(&session).await, "Again").await;
    assert_eq!((sent.text(), mcp_server.starts().len()), (expected.text(), 2));
}
