//! Calls and their results.

use onbook::StopReason;

use super::*;
use crate::support::mock::Api;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUg==";

#[tokio::test]
async fn a_call_is_served_on_both_apis_and_both_transports() {
    for (api, server) in
        [Api::OpenAi, Api::Anthropic].into_iter().flat_map(|a| BOTH.map(|s| (a, s)))
    {
        let world = World::on(api, |builder| builder).await;
        let shop = MockServer::start().await;
        world.give(server(&shop)).await;
        world.run_tool(&world.session().await, LOOK, json!({ "at": "é\n" })).await;
        assert_eq!(served(&world.mock.requests()[0]), [LOOK, WORK]);
        assert_eq!(world.mock.last().results(), ["look"]);
        assert_eq!(shop.heard("tools/call").await["params"]["arguments"], json!({ "at": "é\n" }));
    }
}

#[tokio::test]
async fn every_kind_of_result_reaches_the_model() {
    let (world, _shop, session) = start_with(|it| it.stdio().env("TOKEN", "s3cr3t-token")).await;
    let text = |text| json!({ "type": "text", "text": text });
    let one = |block| json!({ "content": [block] });
    let resource = |resource| one(json!({ "type": "resource", "resource": resource }));
    let cases = [
        (json!({ "content": [text("a"), text("b")] }), "a\nb", false),
        (json!({ "content": [text("no s3cr3t-token")], "isError": true }), "no [hidden]", true),
        (json!({ "content": [], "structuredContent": { "n": 1 } }), r#"{"n":1}"#, false),
        (json!({ "content": [text("one")], "structuredContent": { "n": 1 } }), "one", false),
        (json!({ "structuredContent": { "n": 1 } }), r#"{"n":1}"#, false),
        (json!({}), "(no text)", false),
        (resource(json!({ "uri": "a:b", "text": "c" })), "[resource a:b]\nc", false),
        (resource(json!({ "uri": "a:b", "blob": "AAAA" })), "[resource a:b, not shown]", false),
        (
            one(json!({ "type": "resource_link", "uri": "a:b", "name": "c" })),
            "[resource_link a:b c]",
            false,
        ),
        (
            one(json!({ "type": "image", "mimeType": "image/png", "data": "AAAA" })),
            "[image image/png, not shown]",
            false,
        ),
        (json!({ "content": [{ "type": "smell" }, text("a")] }), "[smell, not shown]\na", false),
    ];
    for (result, text, is_error) in cases {
        let end = world.work(&session, &result.to_string()).await;
        assert_eq!((end.text.as_str(), end.is_error), (text, is_error), "{result}");
    }
    assert_eq!(world.mock.last().images(), 0);
    let image = one(json!({ "type": "image", "mimeType": "image/jpg", "data": PNG }));
    world.work(&session, &image.to_string()).await;
    assert!(world.mock.last().text().contains(&format!("data:image/png;base64,{PNG}")));
}

#[tokio::test]
async fn an_error_a_stray_line_or_a_huge_answer_spoils_no_later_call() {
    let (world, shop, session) = start_with(|it| it.stdio().env("TOKEN", "s3cr3t-token")).await;
    let refused = failed("it answered with error -32602: [hidden] has expired");
    let flooded = failed("its answer is larger than 16777216 bytes");
    for (task, text) in
        [("refuse", &*refused), ("flood", &flooded), ("babble", "done"), ("", "work")]
    {
        assert_eq!(world.work(&session, task).await.text, text);
    }
    assert_eq!(shop.starts().len(), 1);
    assert!(!session.export().await.unwrap().contains("s3cr3t"));
}

#[tokio::test]
async fn progress_is_shown_to_people_and_not_to_the_model() {
    for server in BOTH {
        let (world, _shop, session) = start_with(server).await;
        world.mock.script([Reply::call(LOOK, json!({ "do": "report" }))]);
        let mut turn = session.prompt("Go").await.unwrap();
        let mut shown = String::new();
        while let Some(event) = in_time(turn.next()).await {
            if let Event::ToolOutput(_, text) = event {
                shown += &text;
            }
        }
        assert_eq!(shown, "1 of 2\nnearly\n");
        assert_eq!(world.mock.last().results(), ["done"]);
    }
}

#[tokio::test]
async fn a_call_without_an_answer_ends_at_its_timeout_and_the_server_is_told() {
    for server in BOTH {
        let limited = |shop: &_| server(shop).tool_timeout(Duration::from_secs(1));
        let (world, shop, session) = start_with(limited).await;
        let end = world.work(&session, "hang").await;
        assert_eq!((end.text, end.is_error), (failed("it did not answer within 1s"), true));
        let told = shop.heard("notifications/cancelled").await;
        assert_eq!(told["params"]["requestId"], shop.heard("tools/call").await["id"]);
        assert_eq!(world.offered(&session).await, [LOOK, WORK]);
    }
}

#[tokio::test]
async fn a_cancel_ends_the_call_and_the_server_is_told() {
    for server in BOTH {
        let (world, shop, session) = start_with(server).await;
        let turn = world.hang(&session, &shop).await;
        session.cancel().await;
        assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
        let told = shop.heard("notifications/cancelled").await;
        assert_eq!(told["params"]["requestId"], shop.heard("tools/call").await["id"]);
        assert_eq!(world.work(&session, "").await.text, "work");
        assert_eq!((shop.count("initialize"), shop.count("notifications/cancelled")), (1, 1));
    }
}

#[tokio::test]
async fn a_server_that_exits_fails_its_call_and_is_started_again() {
    let (world, shop, session) = start().await;
    let end = world.work(&session, "exit").await;
    assert_eq!((end.text, end.is_error), (failed("it closed the connection"), true));
    assert_eq!(world.work(&session, "").await.text, "work");
    assert_eq!((shop.starts().len(), shop.count("tools/call")), (2, 2));
    shop.running(1).await;
    assert!(world.mock.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[tokio::test]
async fn plan_mode_refuses_a_tool_that_does_not_say_that_it_only_reads() {
    let (world, shop, session) = start().await;
    session.set_mode("plan").await.unwrap();
    let end = world.work(&session, "").await;
    assert!(end.is_error && end.text.starts_with("Refused: plan mode"), "{end:?}");
    assert_eq!(shop.count("tools/call"), 0);
    assert_eq!(world.run_tool(&session, LOOK, json!({})).await.text, "look");
}
