//! The inspector through ACP and the command line.

use serde_json::{Value, json};

use crate::support::{
    acp_client::{prompt_params, session_params},
    mock::Reply,
    program::{Program, column},
};

#[tokio::test]
async fn the_protocol_and_the_command_line_give_the_same_request() {
    let onbook = Program::new().await;
    let mut client = onbook.acp().await;
    let id = client.session_with(json!({"mode": "plan"})).await;
    client.prompt(&id, "hello").await;
    let list = client.ok("_onbook/session/requests", session_params(&id)).await;
    let n = &list["requests"][0]["id"];
    let request = client.ok("_onbook/session/request", json!({"sessionId": id, "id": n})).await;
    assert_eq!(request["body"], onbook.mock.last().text());
    assert_eq!(request["messages"][0]["reminder"], json!({"topic": "mode", "reason": "first"}));
    let absent = json!({"sessionId": id, "id": 1});
    assert_eq!(
        client.expect_error("_onbook/session/request", absent).await,
        "-32002 request-not-found"
    );

    // These commands have no model configured, and the ACP client still owns the session.
    let run = async |line: String| onbook.run(&line).await;
    assert_eq!(run(format!("session requests {id} --json")).await.json(), list);
    assert_eq!(run(format!("session request {id} {n} --json")).await.json(), request);
    assert_eq!(run(format!("session request {id} {n} --body")).await.ok(), request["body"]);
    assert!(
        run(format!("session requests {id}")).await.ok().contains("main   step     openai/mock")
    );
    let shown = run(format!("session request {id} {n}")).await.ok();
    assert!(shown.contains(" reminder (mode: first)\n") && shown.ends_with(" user\n    hello\n"));
}

#[tokio::test]
async fn plugin_history_distinguishes_clients_from_the_command_line() {
    let onbook = Program::new().await;
    onbook.run("plugin install").arg(onbook.files.plugin("style", "Be brief.")).await.ok();
    let mut client = onbook.acp().await;
    let report = client.ok("_onbook/plugin/disable", json!({"id": "style"})).await;
    let history = client.ok("_onbook/plugin/history", json!({})).await;
    let expected = json!({
        "key": 2, "at": column(&history["changes"], "at")[0], "action": "disable", "plugin": "style",
        "by": {"via": "client", "user": null, "token": null},
        "report": {
            "generation": 2, "kind": "catalog", "converged": 0, "exempt": 0, "late": [],
            "lateCount": 0, "failed": [], "failedCount": 0, "elapsedMs": report["elapsedMs"],
            "changes": report["changes"], "restored": null,
        },
    });
    assert_eq!(history["changes"][0], expected);
    assert_eq!(onbook.run("plugin history --json").await.json(), history);
    assert!(onbook.run("plugin history").await.ok().contains("command line  install  style"));
}

#[tokio::test]
async fn list_and_stats_report_session_state_without_loading_it() {
    let onbook = Program::new().await;
    let mut client = onbook.acp().await;
    let id = client.session().await;
    let source = onbook.files.plugin("style", "Be brief.");
    client.ok("_onbook/plugin/install", json!({"source": source})).await;
    let status = async |client: &mut crate::support::acp_client::AcpClient| -> Value {
        let list = client.ok("session/list", json!({})).await;
        let stats = client.ok("_onbook/stats", json!({})).await;
        let ours = &list["sessions"][0]["_meta"]["onbook"];
        json!([
            ours["state"],
            ours["generation"],
            stats["runningTurns"],
            stats["turns"]["end_turn"]
        ])
    };
    assert_eq!(status(&mut client).await, json!(["idle", 1, 0, 0]));

    onbook.mock.script([Reply::say("Two words").usage(9, 4, 2)]);
    let gate = onbook.mock.hold();
    let turn = client.send("session/prompt", prompt_params(&id, "hello")).await;
    gate.reached().await;
    assert_eq!(status(&mut client).await, json!(["running", 1, 1, 0]));
    gate.release();
    client.response(turn).await.unwrap();
    client.ok("session/close", session_params(&id)).await;
    for _ in 0..2 {
        assert_eq!(status(&mut client).await, json!(["dormant", null, 0, 1]));
    }
    let stats = client.ok("_onbook/stats", json!({})).await;
    let tokens = json!({
        "input": 9, "cached": 4, "cacheWrite": 0, "output": 2, "reasoning": 0, "estimated": false,
    });
    assert_eq!(stats["tokens"], tokens);
    let buckets = stats["turnTimes"].as_array().unwrap();
    assert_eq!(buckets.iter().map(|it| it["turns"].as_u64().unwrap()).sum::<u64>(), 1);
    assert_eq!(buckets.last(), Some(&json!({"upToSeconds": null, "turns": 0})));
}
