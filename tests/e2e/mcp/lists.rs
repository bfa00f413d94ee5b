//! What the model is offered.

use onbook::Profile;

use super::*;

#[tokio::test]
async fn a_tool_that_is_added_during_a_call_is_in_the_very_next_request() {
    for server in [MockServer::stdio, MockServer::http] {
        let (world, _shop, session) = start_with(server).await;
        world.work(&session, "grow").await;
        let offered: Vec<_> = world.mock.requests().iter().map(served).collect();
        assert_eq!(offered, [&[LOOK, WORK][..], &[LOOK, "mcp__shop__new", WORK]]);
        assert_eq!(world.run_tool(&session, "mcp__shop__new", json!({})).await.text, "new");
    }
}

#[tokio::test]
async fn a_list_that_stays_the_same_is_read_once() {
    let (world, shop, session) = start().await;
    world.work(&session, "").await;
    world.offered(&world.session().await).await;
    assert_eq!(shop.count("tools/list"), 1);
}

#[tokio::test]
async fn names_from_every_page_are_made_legal_and_unique_and_lead_to_their_tools() {
    let (world, shop, session) = start().await;
    let long = "x".repeat(70);
    let names = ["a b", "a.b", "a_b", "c/d", &format!("{long}1"), &format!("{long}2"), "é"];
    shop.set_tools(names.into_iter().rev().chain(["a_b"]).map(tool).chain([json!({}), json!(7)]));
    // The mock model refuses a name that is illegal, too long or repeated.
    let offered = world.offered(&session).await;
    assert_eq!(offered[2..4], ["mcp__shop__a_b", "mcp__shop__c_d"]);
    for name in &offered {
        world.run_tool(&session, name, json!({})).await;
    }
    assert_eq!(world.mock.last().results(), names);
}

#[tokio::test]
async fn schemas_are_made_fit_for_strict_providers() {
    let (world, shop, session) = start().await;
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
    shop.set_tools(cases.iter().enumerate().map(named));
    let sent = world.ask(&session, "Hi").await.json();
    let tools = sent["tools"].as_array().unwrap();
    let schemas = tools[tools.len() - cases.len()..].iter().map(|it| &it["function"]["parameters"]);
    assert_eq!(schemas.cloned().collect::<Vec<_>>(), cases.map(|case| case.1));
}

#[tokio::test]
async fn a_list_without_an_end_or_past_the_limit_is_a_failure() {
    let (_world, shop, session) = start().await;
    shop.set_mood(Mood::Endless);
    assert_eq!(failures(&session).await, ["its list of tools has more than 100 pages"]);

    let (_world, shop, session) = start_with(MockServer::http).await;
    shop.set_tools([json!({ "name": "a", "description": "a".repeat(5 << 20) })]);
    let advice = "it lists more than 1000 tools or 4194304 bytes; choose some with only_tools";
    assert_eq!(failures(&session).await, [advice]);
}

#[tokio::test]
async fn a_servers_own_lists_choose_its_tools() {
    let (world, shop, session) = start_with(|it| it.stdio().only_tools(["look", "gone"])).await;
    assert_eq!(world.offered(&session).await, [LOOK]);
    assert!(world.work(&session, "").await.text.starts_with("There is no tool"));
    world.give(shop.stdio().without_tools(["look"])).await;
    assert_eq!(world.offered(&session).await, [WORK]);
}

#[tokio::test]
async fn profiles_choose_tools_and_a_subagent_gets_no_more_than_its_parent() {
    let profile = |name| Profile::new(name, "You help.");
    let world = World::with(move |builder| {
        builder
            .profile(profile("reader").tools(["read"]))
            .profile(profile("shopper").tools(["mcp__shop"]))
            .profile(profile("idler").disallowed_tools([WORK]))
    });
    let world = world.await;
    let shop = MockServer::start().await;
    world.give(shop.stdio()).await;
    let session = async |profile| world.create(world.options().profile(profile)).await;
    assert_eq!(world.offered(&session("reader").await).await, NONE);
    assert!(shop.starts().is_empty());
    assert_eq!(world.offered(&session("shopper").await).await, [LOOK, WORK]);

    let task = Reply::call("task", json!({ "prompt": "Go", "profile": "shopper" }));
    world.mock.script([task, Reply::calls([(WORK, "{}"), (LOOK, "{}")])]);
    assert_eq!(world.offered(&session("idler").await).await, [LOOK]);
    let requests = world.mock.requests();
    let child = &requests[requests.len() - 2];
    assert_eq!(child.tools(), [LOOK]);
    assert!(
        matches!(&child.results()[..], [no, yes] if no.starts_with("There is no") && yes == "look")
    );
    assert_eq!((shop.starts().len(), shop.count("tools/call")), (1, 1));
}

#[tokio::test]
async fn a_restored_sessions_request_is_the_same_to_the_byte() {
    let (world, shop, session) = start().await;
    world.work(&session, "").await;
    let restored = world.crash().await;
    let expected = world.ask(&session, "Again").await;
    shop.state.send_modify(|facts| facts.tools.reverse());
    restored.give(shop.stdio()).await;
    let sent = restored.ask(&restored.reopen(&session).await, "Again").await;
    assert_eq!((sent.text(), shop.starts().len()), (expected.text(), 2));
}
