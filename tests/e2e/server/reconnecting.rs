//! Turns that outlive connections, and clients that share a session or catch up with it.

use serde_json::{Value, json};

use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
    server_process::ServerProcess,
};

const REQUEST_PERMISSION: &str = "session/request_permission";

struct Fixture {
    server: ServerProcess,
    token: String,
    id: String,
}

impl Fixture {
    /// Starts a server, and returns it with the client that created its one session.
    async fn start(config: &str) -> (Self, AcpClient) {
        let server = ServerProcess::start(config).await;
        let token = server.admin("default").await;
        let mut client = server.connect(&token).await;
        let id = client.session().await;
        (Self { server, token, id }, client)
    }

    /// Connects a new client and subscribes it. Returns the client and the response.
    async fn subscribe(&self, after: impl Into<Value>) -> (AcpClient, Value) {
        let mut client = self.server.connect(&self.token).await;
        let params = json!({"sessionId": self.id, "afterSeq": after.into()});
        let result = client.ok("_onbook/session/subscribe", params).await;
        (client, result)
    }

    fn script_append_to_log(&self) {
        self.server.mock.script([Reply::call("shell", json!({"command": "echo ran >> log"}))]);
    }

    fn log(&self) -> Option<String> {
        std::fs::read_to_string(self.server.files.path("project/log")).ok()
    }
}

async fn event(client: &mut AcpClient, name: &str) -> Value {
    client.take(|frame| frame["params"]["event"] == name).await["params"].take()
}

fn cursor(frame: &Value) -> &Value {
    &frame["params"]["_meta"]["onbook"]["seq"]
}

/// Does what a client does after a disconnect: drops its last step and returns the cursor.
fn rewind(frames: &mut Vec<Value>) -> Value {
    frames.retain(|frame| frame["method"] == "session/update");
    let last = cursor(frames.last().unwrap()).clone();
    frames.retain(|frame| *cursor(frame) != last);
    last
}

/// What a client would show for these updates.
fn render(frames: &[Value]) -> String {
    let show = |frame: &Value| {
        let update = &frame["params"]["update"];
        match (update["sessionUpdate"].as_str(), update["status"].as_str()) {
            (Some("user_message_chunk"), _) => format!("<{}>", update["content"]["text"]),
            (Some("agent_message_chunk"), _) => update["content"]["text"].as_str().unwrap().into(),
            (Some("tool_call"), _) => format!("[{}", update["toolCallId"]),
            (Some("tool_call_update"), Some("completed")) => format!("{}]", update["toolCallId"]),
            (Some("session_info_update"), _) => format!("#{}", update["title"]),
            (Some("current_mode_update"), _) => format!("@{}", update["currentModeId"]),
            _ => String::new(),
        }
    };
    frames.iter().map(show).collect()
}

fn allow() -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}})
}

#[tokio::test]
async fn a_client_reconnecting_after_any_update_gets_the_rest_once_and_in_order() {
    let (mut fixture, mut author) = Fixture::start("").await;
    let (mut watcher, _) = fixture.subscribe(0).await;
    let look = || Reply::call("glob", json!({"pattern": "c*"}));
    fixture.server.mock.script([look(), look(), Reply::say("One two three four five six")]);
    author.prompt(&fixture.id, "First").await;
    author.ok("session/set_mode", json!({"sessionId": fixture.id, "modeId": "plan"})).await;
    author.prompt(&fixture.id, "Second").await;
    watcher.ok("_onbook/session/transcript", session_params(&fixture.id)).await;
    let mut live = watcher.inbox;
    live.retain(|frame| frame["method"] == "session/update");
    assert!(
        live.len() > 10 && render(&live).ends_with("@\"plan\"<\"Second\">Hello from the mock.")
    );

    for restarted in [false, true] {
        if restarted {
            fixture.server.restart().await;
        }
        for cut in 1..=live.len() {
            let mut frames = live[..cut].to_vec();
            let after = rewind(&mut frames);
            frames.extend(fixture.subscribe(after).await.0.inbox);
            assert_eq!(render(&frames), render(&live), "cut after {cut}");
        }
    }
}

#[tokio::test]
async fn a_turn_outlives_its_connection_and_its_unfinished_answer_is_sent_again() {
    let (fixture, mut first) = Fixture::start("").await;
    let gate = fixture.server.mock.hold();
    first.send("session/prompt", prompt_params(&fixture.id, "Go")).await;
    let chunk = first.take(|it| it["params"]["update"]["content"]["text"] == "Hello ").await;
    drop(first);

    let (mut second, result) = fixture.subscribe(cursor(&chunk).clone()).await;
    assert_eq!(result, json!({"lastSeq": cursor(&chunk), "running": true}));
    assert_eq!(render(&second.inbox), "Hello ");
    gate.release();
    let end = event(&mut second, "ended").await;
    assert_eq!(
        (render(&second.inbox), &end["stopReason"]),
        ("Hello from the mock.".into(), &json!("end_turn"))
    );
    assert_eq!(fixture.subscribe(end["seq"].clone()).await.0.inbox, [Value::Null; 0]);
}

#[tokio::test]
async fn a_cursor_from_before_a_revert_or_from_the_future_requires_a_reload() {
    let (fixture, mut client) = Fixture::start("").await;
    client.prompt(&fixture.id, "Gone").await;
    let (mut watcher, before) = fixture.subscribe(0).await;
    let message = watcher.update("user_message_chunk").await["messageId"].take();
    client
        .ok("_onbook/session/revert", json!({"sessionId": fixture.id, "messageId": message}))
        .await;
    client.prompt(&fixture.id, "Kept").await;
    event(&mut watcher, "reload").await;
    for after in [before["lastSeq"].clone(), json!(1_000_000), json!(u64::MAX)] {
        let (client, result) = fixture.subscribe(after).await;
        assert_eq!((&result["reload"], render(&client.inbox)), (&json!(true), String::new()));
    }
    assert_eq!(render(&fixture.subscribe(0).await.0.inbox), "<\"Kept\">Hello from the mock.");
}

#[cfg(unix)]
#[tokio::test]
async fn a_permission_request_is_resent_on_reconnect_and_two_approvals_run_the_call_once() {
    let (fixture, mut first) = Fixture::start("").await;
    fixture.script_append_to_log();
    first.send("session/prompt", prompt_params(&fixture.id, "Go")).await;
    let asked = first.wait_for_request(REQUEST_PERMISSION).await;
    drop(first);

    let (mut second, _) = fixture.subscribe(0).await;
    let mut third = fixture.server.connect(&fixture.token).await;
    let mut fourth = fixture.server.connect(&fixture.token).await;
    third.load(&fixture.id).await;
    fourth.load(&fixture.id).await;
    let again = [
        second.wait_for_request(REQUEST_PERMISSION).await,
        third.wait_for_request(REQUEST_PERMISSION).await,
        fourth.wait_for_request(REQUEST_PERMISSION).await,
    ];
    assert!(again.iter().all(|request| request["params"] == asked["params"]));
    second.answer(&again[0], allow()).await;
    second.answer(&again[0], allow()).await;
    third.answer(&again[1], allow()).await;
    let withdrawn = fourth.take(|frame| frame["method"] == "$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], again[2]["id"]);
    event(&mut second, "ended").await;
    assert_eq!(fixture.log().as_deref(), Some("ran\n"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_permission_request_waits_while_no_client_is_connected() {
    let (fixture, mut first) = Fixture::start("").await;
    fixture.script_append_to_log();
    let gate = fixture.server.mock.hold();
    first.send("session/prompt", prompt_params(&fixture.id, "Go")).await;
    gate.reached().await;
    drop(first);
    gate.release();
    // Reading a transcript subscribes to nothing.
    let mut reader = fixture.server.connect(&fixture.token).await;
    while reader.transcript(&fixture.id).await.len() < 2 {}

    let (mut second, _) = fixture.subscribe(0).await;
    let request = second.wait_for_request(REQUEST_PERMISSION).await;
    second.answer(&request, allow()).await;
    event(&mut second, "ended").await;
    assert_eq!(fixture.log().as_deref(), Some("ran\n"));
}

#[cfg(unix)]
#[tokio::test]
async fn after_a_restart_a_call_still_waits_for_approval_and_then_runs_once() {
    let (mut fixture, mut first) = Fixture::start("").await;
    fixture.script_append_to_log();
    first.send("session/prompt", prompt_params(&fixture.id, "Go")).await;
    let asked = first.wait_for_request(REQUEST_PERMISSION).await;
    fixture.server.restart().await;

    let (mut second, _) = fixture.subscribe(rewind(&mut first.inbox)).await;
    let again = second.wait_for_request(REQUEST_PERMISSION).await;
    assert_eq!((&again["params"], fixture.log()), (&asked["params"], None));
    second.answer(&again, allow()).await;
    assert_eq!(event(&mut second, "ended").await["stopReason"], "end_turn");
    assert_eq!(fixture.log().as_deref(), Some("ran\n"));
}

#[tokio::test]
async fn a_slow_client_blocks_nobody_and_gets_a_cursor_to_resume_from() {
    // On a busy machine the turn takes longer than the default client timeout.
    let config = "limits.unsent_bytes = 4194304\nserver.client_timeout_ms = 3600000";
    let (fixture, mut reader) = Fixture::start(config).await;
    let (mut slow, _) = fixture.subscribe(0).await;
    let answer = format!("{} ", "x".repeat(199)).repeat(100_000);
    fixture.server.mock.script([Reply::say(&answer)]);
    reader.prompt(&fixture.id, "Go").await;
    assert!(render(&reader.inbox) == format!("#\"Go\"{answer}"));

    let warning = slow.take(|frame| frame["params"]["code"] == "lagged").await;
    assert!(render(&slow.inbox).len() < answer.len());
    let params = json!({"sessionId": fixture.id, "afterSeq": warning["params"]["afterSeq"]});
    slow.inbox.clear();
    slow.ok("_onbook/session/subscribe", params).await;
    assert!(render(&slow.inbox) == answer);
}

#[tokio::test]
async fn clients_receive_other_clients_messages_but_not_their_own() {
    let (fixture, mut first) = Fixture::start("").await;
    let (mut second, _) = fixture.subscribe(Value::Null).await;
    first.prompt(&fixture.id, "A").await;
    second.prompt(&fixture.id, "B").await;
    second.ok("_onbook/session/synthetic", json!({"sessionId": fixture.id, "text": "C"})).await;
    first.ok("session/close", session_params(&fixture.id)).await;
    second.prompt(&fixture.id, "D").await;
    first.ok("session/list", json!({})).await;
    let hello = "Hello from the mock.";
    assert_eq!(render(&first.inbox), format!("#\"A\"{hello}<\"B\">{hello}<\"C\">"));
    assert_eq!(render(&second.inbox), format!("<\"A\">#\"A\"{hello}{hello}{hello}"));
}

#[tokio::test]
async fn cancelling_a_request_stops_its_turn_and_no_other() {
    let (fixture, mut client) = Fixture::start("").await;
    let gate = fixture.server.mock.hold();
    let prompt = |text| ("session/prompt", prompt_params(&fixture.id, text));
    let compact = ("_onbook/session/compact", session_params(&fixture.id));
    let ids = client.pipeline([prompt("Running"), prompt("Queued"), compact, prompt("Kept")]).await;
    gate.reached().await;
    for id in [ids[2], ids[1], 9999, ids[0]] {
        client.notify("$/cancel_request", json!({"requestId": id})).await;
    }
    let mut ends = Vec::new();
    for id in ids {
        let end = client.response(id).await;
        ends.push(end.map_or_else(|error| error["code"].clone(), |end| end["stopReason"].clone()));
    }
    assert_eq!(json!(ends), json!(["cancelled", "cancelled", -32800, "end_turn"]));
    assert!(!client.transcript(&fixture.id).await.contains(&"user: Queued".to_owned()));
}
