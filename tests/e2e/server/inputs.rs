//! Approvals and client tools as stored inputs: who sees them, and who may answer.

use serde_json::{Value, json};

use super::{get, turns::wait_for_state, wait_until};
use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
    server_process::ServerProcess,
};

const REQUEST_PERMISSION: &str = "session/request_permission";
const LIST: &str = "_onbook/input/list";
const ANSWER: &str = "_onbook/input/answer";

/// A server, its admin, and a session of the user `ann`.
struct Fixture {
    server: ServerProcess,
    admin: AcpClient,
    ann: AcpClient,
    id: String,
}

impl Fixture {
    async fn start(config: &str) -> Self {
        let server = ServerProcess::start(config).await;
        let admin = server.connect(&server.admin("default").await).await;
        let mut ann = server.connect(&server.user("default", "ann").await).await;
        let id = ann.session().await;
        ann.ok("_onbook/session/subscribe", session_params(&id)).await;
        Self { server, admin, ann, id }
    }

    /// Has the model call a tool. Returns the id of the open prompt, and the call's input.
    async fn call(&mut self, tool: &str, arguments: Value) -> (u64, Value) {
        self.server.mock.script([Reply::call(tool, arguments)]);
        let prompt = self.ann.send("session/prompt", prompt_params(&self.id, "Go")).await;
        (prompt, next_input(&mut self.ann).await)
    }

    async fn call_write(&mut self) -> (u64, Value) {
        self.call("write", json!({"path": "a", "content": "b"})).await
    }

    fn has_written(&self) -> bool {
        self.ann.cwd.join("a").exists()
    }

    /// The stored approval of the call in the last turn, as an admin sees it.
    async fn approval(&mut self) -> Value {
        let mut page = self.admin.ok("_onbook/session/messages", session_params(&self.id)).await;
        page["items"][1]["calls"][0]["approvals"][0].take()
    }
}

async fn next_input(client: &mut AcpClient) -> Value {
    client.take(|frame| frame["params"]["event"] == "input").await["params"]["input"].take()
}

fn selected(option: &str) -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": option}})
}

fn was_asked(client: &AcpClient) -> bool {
    client.inbox.iter().any(|frame| frame["method"] == REQUEST_PERMISSION)
}

#[tokio::test]
async fn a_user_is_told_that_a_call_waits_for_an_admin_and_cannot_answer() {
    let mut fixture = Fixture::start("tenants.default.tool_rules.write = 'admin'").await;
    let (prompt, input) = fixture.call_write().await;
    assert_eq!(
        [&input["kind"], &input["approver"], &input["tool"]],
        ["approval", "admin", "write"]
    );
    let Fixture { ann, admin, id, .. } = &mut fixture;
    let told = ann.update("tool_call_update").await;
    assert!(told["content"].to_string().contains("waiting for an admin's approval"), "{told}");
    let allow = json!({"id": input["id"], "allow": true});
    assert_eq!(ann.expect_error(ANSWER, allow).await, "-32603 forbidden");
    ann.answer(&json!({"id": 1}), selected("allow_always")).await;
    assert_eq!(wait_for_state(ann, id, "waiting").await["inputs"], json!([input]));

    admin.load(id).await;
    let request = admin.wait_for_request(REQUEST_PERMISSION).await;
    assert_eq!(request["params"]["_meta"]["onbook"]["inputId"], input["id"]);
    assert!(!request.to_string().contains("allow_always") && !fixture.has_written());
    fixture.admin.answer(&request, selected("allow_once")).await;
    assert_eq!(fixture.ann.stop_reason(prompt).await, "end_turn");
    assert!(fixture.has_written() && !was_asked(&fixture.ann));
    assert!(fixture.approval().await["by"].as_str().unwrap().starts_with("token "));
}

#[tokio::test]
async fn an_input_is_hidden_from_other_users_and_tenants() {
    let mut fixture = Fixture::start("").await;
    let (_, input) = fixture.call_write().await;
    let server = &fixture.server;
    let real = input["id"].as_str().unwrap();
    let unknown_session = "0123456789abcdef0123456789abcdef";
    let made_up = real.replace(&fixture.id, unknown_session);
    for token in [server.user("default", "bob").await, server.admin("other").await] {
        let mut other = server.connect(&token).await;
        assert_eq!(other.ok(LIST, json!({})).await, json!({"items": [], "next": null}));
        let calls = [real, &made_up].map(|id| (ANSWER, json!({"id": id, "allow": true})));
        let [first, second] = other.pipeline(calls).await;
        let error = other.response(first).await.unwrap_err();
        assert_eq!(error["data"]["code"], "input-not-found");
        let baseline = other.response(second).await.unwrap_err().to_string();
        assert_eq!(error.to_string().replace(&fixture.id, unknown_session), baseline);
    }
    for client in [&mut fixture.ann, &mut fixture.admin] {
        assert_eq!(client.ok(LIST, json!({})).await["items"], json!([input]));
    }
}

#[tokio::test]
async fn the_first_good_answer_counts_and_withdraws_the_request_for_permission() {
    let mut fixture = Fixture::start("").await;
    let (prompt, input) = fixture.call_write().await;
    let ann = &mut fixture.ann;
    let request = ann.wait_for_request(REQUEST_PERMISSION).await;
    let id = &input["id"];
    for (params, expected) in [
        (json!({"id": id}), "-32602 invalid-input"),
        (json!({"id": id, "result": "done"}), "-32602 invalid-input"),
        (
            json!({"id": format!("{}x", id.as_str().unwrap()), "allow": true}),
            "-32002 input-not-found",
        ),
    ] {
        assert_eq!(ann.expect_error(ANSWER, params).await, expected);
    }
    ann.ok(ANSWER, json!({"id": id, "allow": false, "reason": "Not on Fridays"})).await;
    let again = ann.expect_error(ANSWER, json!({"id": id, "allow": true})).await;
    assert_eq!(again, "-32603 input-answered");

    let withdrawn = ann.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], request["id"]);
    let closed = ann.take(|frame| frame["params"]["event"] == "input_closed").await;
    assert_eq!(closed["params"]["inputId"], *id);
    assert_eq!(ann.stop_reason(prompt).await, "end_turn");
    assert!(fixture.server.mock.last().results()[0].contains("Not on Fridays"));
    assert_eq!(
        (fixture.approval().await["by"].take(), fixture.has_written()),
        (json!("ann"), false)
    );
}

#[tokio::test]
async fn inputs_are_paged_and_counted() {
    let mut fixture = Fixture::start("").await;
    let (_, first) = fixture.call_write().await;
    fixture.id = fixture.ann.session().await;
    let (_, second) = fixture.call_write().await;
    let ann = &mut fixture.ann;
    assert_eq!(ann.ok(LIST, session_params(&fixture.id)).await["items"], json!([second]));
    let page = ann.ok(LIST, json!({"limit": 1})).await;
    let last = ann.ok(LIST, json!({"limit": 1, "cursor": page["next"]})).await;
    let listed = [&page["items"][0], &last["items"][0]];
    assert!(listed.contains(&&first) && listed.contains(&&second) && last["next"].is_null());

    let gauges = "onbook_waiting_turns 2\n";
    wait_until(async || get(&fixture.server.url("/metrics"), &[]).await.1.contains(gauges)).await;
    let stats = fixture.admin.ok("_onbook/stats", json!({})).await;
    assert_eq!([&stats["waitingTurns"], &stats["openInputs"], &stats["runningTurns"]], [2, 2, 0]);
}

#[tokio::test]
async fn a_session_that_returns_to_memory_does_not_ask_a_client_twice() {
    let mut fixture = Fixture::start("idle_unload_ms = 50").await;
    // A session stays in memory while a prompt waits for its response, and steering does not.
    fixture.server.mock.script([Reply::call("write", json!({"path": "a", "content": "b"}))]);
    let Fixture { server, ann, admin, id } = &mut fixture;
    ann.ok("_session/steering", prompt_params(id, "Go")).await;
    let request = ann.wait_for_request(REQUEST_PERMISSION).await;
    let is_unloaded =
        async || get(&server.url("/metrics"), &[]).await.1.contains("onbook_live_sessions 0\n");
    wait_until(is_unloaded).await;
    admin.ok("_onbook/session/set_title", json!({"sessionId": id, "title": "Wake"})).await;
    wait_until(is_unloaded).await;

    ann.answer(&request, selected("allow_once")).await;
    ann.take(|frame| frame["params"]["event"] == "ended").await;
    assert!(fixture.has_written() && !was_asked(&fixture.ann));
    assert_eq!(fixture.approval().await["by"], "ann");
}

#[tokio::test]
async fn a_client_that_declares_a_tool_is_sent_its_calls_and_answers_them() {
    let Fixture { server, .. } = Fixture::start("").await;
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    let id = ann.session_with(json!({"tools": [{"name": "locate", "effect": "read"}]})).await;
    server.mock.script([Reply::call("locate", json!({"who": "me"}))]);
    let prompt = ann.send("session/prompt", prompt_params(&id, "Where am I?")).await;
    let input = next_input(&mut ann).await;
    assert_eq!((&input["kind"], &input["arguments"]), (&json!("tool"), &json!({"who": "me"})));
    let allow = json!({"id": input["id"], "allow": true});
    assert_eq!(ann.expect_error(ANSWER, allow).await, "-32602 invalid-input");
    ann.ok(ANSWER, json!({"id": input["id"], "result": {"city": "Oslo"}})).await;
    assert_eq!(ann.stop_reason(prompt).await, "end_turn");
    assert_eq!(server.mock.last().results(), [r#"{"city":"Oslo"}"#]);

    let shadow = json!({"cwd": ann.cwd, "_meta": {"onbook": {"tools": [{"name": "read"}]}}});
    assert_eq!(ann.expect_error("session/new", shadow).await, "-32602 invalid-input");
}

#[tokio::test]
async fn only_an_admin_changes_or_answers_a_tool_that_an_admin_declared() {
    let mut fixture = Fixture::start("").await;
    let id = fixture.id.clone();
    let declare = |name| json!({"sessionId": id, "tools": [{"name": name, "effect": "read"}]});
    let set_tools = "_onbook/session/set_tools";
    fixture.admin.ok(set_tools, declare("balance")).await;
    assert_eq!(fixture.ann.expect_error(set_tools, declare("balance")).await, "-32603 forbidden");
    fixture.ann.ok(set_tools, declare("locate")).await;

    let (prompt, input) = fixture.call("balance", json!({})).await;
    let tools = fixture.server.mock.last().tools();
    assert!(["balance", "locate"].iter().all(|name| tools.iter().any(|tool| tool == name)));
    let result = json!({"id": input["id"], "result": "12"});
    assert_eq!(fixture.ann.expect_error(ANSWER, result.clone()).await, "-32603 forbidden");
    fixture.admin.ok(ANSWER, result).await;
    assert_eq!(fixture.ann.stop_reason(prompt).await, "end_turn");
}
