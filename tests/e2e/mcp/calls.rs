//! MCP tool calls and their results.

use onbook::StopReason;

use super::*;
use crate::support::mock::Api;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUg==";

#[tokio::test]
async fn a_call_is_served_on_every_api_and_both_transports() {
    for (api, server) in
        [Api::OpenAi, Api::Anthropic].into_iter().flat_map(|a| TRANSPORTS.map(|s| (a, s)))
    {
        let env = TestEnv::on(api, |builder| builder).await;
        let mcp_server = MockMcpServer::start().await;
        env.add_mcp_server(server(&mcp_server)).await;
        env.run_tool(&env.session().await, LOOK, json!({ "at": "é\n" })).await;
        assert_eq!(mcp_tools(&env.mock.requests()[0]), [LOOK, WORK]);
        assert_eq!(env.mock.last().results(), ["look"]);
        assert_eq!(
            mcp_server.wait_for_message("tools/call").await["params"]["arguments"],
            json!({ "at": "é\n" })
        );
    }
}

#[tokio::test]
async fn every_kind_of_result_reaches_the_model() {
    let (env, _shop, session) = start_with(|it| it.stdio().env("TOKEN", "s3cr3t-token")).await;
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
        let end = env.call_work_tool(&session, &result.to_string()).await;
        assert_eq!((end.text.as_str(), end.is_error), (text, is_error), "{result}");
    }
    assert_eq!(env.mock.last().images(), 0);
    let image = one(json!({ "type": "image", "mimeType": "image/jpg", "data": PNG }));
    env.call_work_tool(&session, &image.to_string()).await;
    assert!(env.mock.last().text().contains(&format!("data:image/png;base64,{PNG}")));
}

#[tokio::test]
async fn an_error_stray_line_or_huge_response_does_not_affect_later_calls() {
    let (env, mcp_server, session) = start_with(|it| it.stdio().env("TOKEN", "s3cr3t-token")).await;
    let refused = call_failure("it answered with error -32602: [hidden] has expired");
    let flooded = call_failure("its answer is larger than 16777216 bytes");
    for (task, text) in
        [("refuse", &*refused), ("flood", &flooded), ("babble", "done"), ("", "work")]
    {
        assert_eq!(env.call_work_tool(&session, task).await.text, text);
    }
    assert_eq!(mcp_server.starts().len(), 1);
    assert!(!session.export().await.unwrap().contains("s3cr3t"));
}

#[tokio::test]
async fn progress_goes_to_subscribers_and_not_to_the_model() {
    for server in TRANSPORTS {
        let (env, _shop, session) = start_with(server).await;
        env.mock.script([Reply::call(LOOK, json!({ "do": "report" }))]);
        let mut turn = session.prompt("Go").await.unwrap();
        let mut shown = String::new();
        while let Some(event) = with_timeout(turn.next()).await {
            if let Event::ToolOutput(_, text) = event {
                shown += &text;
            }
        }
        assert_eq!(shown, "1 of 2\nnearly\n");
        assert_eq!(env.mock.last().results(), ["done"]);
    }
}

#[tokio::test]
async fn a_call_times_out_and_the_server_is_notified() {
    for server in TRANSPORTS {
        let limited = |mcp_server: &_| server(mcp_server).tool_timeout(Duration::from_secs(1));
        let (env, mcp_server, session) = start_with(limited).await;
        let end = env.call_work_tool(&session, "hang").await;
        assert_eq!((end.text, end.is_error), (call_failure("it did not answer within 1s"), true));
        let cancellation = mcp_server.wait_for_message("notifications/cancelled").await;
        assert_eq!(
            cancellation["params"]["requestId"],
            mcp_server.wait_for_message("tools/call").await["id"]
        );
        assert_eq!(env.offered_mcp_tools(&session).await, [LOOK, WORK]);
    }
}

#[tokio::test]
async fn a_cancel_ends_the_call_and_the_server_is_notified() {
    for server in TRANSPORTS {
        let (env, mcp_server, session) = start_with(server).await;
        let turn = env.start_hanging_call(&session, &mcp_server).await;
        session.cancel().await;
        assert_eq!(turn.finish().await.unwrap().stop, StopReason::Cancelled);
        let cancellation = mcp_server.wait_for_message("notifications/cancelled").await;
        assert_eq!(
            cancellation["params"]["requestId"],
            mcp_server.wait_for_message("tools/call").await["id"]
        );
        assert_eq!(env.call_work_tool(&session, "").await.text, "work");
        assert_eq!(
            (mcp_server.count("initialize"), mcp_server.count("notifications/cancelled")),
            (1, 1)
        );
    }
}

#[tokio::test]
async fn a_server_that_exits_fails_its_call_and_is_restarted() {
    let (env, mcp_server, session) = start().await;
    let end = env.call_work_tool(&session, "exit").await;
    assert_eq!((end.text, end.is_error), (call_failure("it closed the connection"), true));
    assert_eq!(env.call_work_tool(&session, "").await.text, "work");
    assert_eq!((mcp_server.starts().len(), mcp_server.count("tools/call")), (2, 2));
    mcp_server.wait_for_running(1).await;
    assert!(env.mock.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[tokio::test]
async fn plan_mode_refuses_a_tool_without_the_read_only_hint() {
    let (env, mcp_server, session) = start().await;
    session.set_mode("plan").await.unwrap();
    let end = env.call_work_tool(&session, "").await;
    assert!(end.is_error && end.text.starts_with("Refused: plan mode"), "{end:?}");
    assert_eq!(mcp_server.count("tools/call"), 0);
    assert_eq!(env.run_tool(&session, LOOK, json!({})).await.text, "look");
}
