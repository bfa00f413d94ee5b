//! `session turns`, `session cancel`, `input`, and the tool rules of the configuration.

use serde_json::{Value, json};

use crate::support::{
    acp_client::{AcpClient, prompt_params},
    mock::Reply,
    program::{Program, column},
    server_process::ServerProcess,
};

/// A server with a turn that waits for an approval.
struct Waiting {
    server: ServerProcess,
    client: AcpClient,
    session: String,
    prompt: u64,
    input: String,
}

impl Waiting {
    async fn start() -> Self {
        let server = ServerProcess::start("").await;
        let mut client = server.connect(&server.admin("default").await).await;
        let session = client.session().await;
        server.mock.script([write_call()]);
        let prompt = client.send("session/prompt", prompt_params(&session, "Go")).await;
        let request = client.wait_for_request("session/request_permission").await;
        let input = request["params"]["_meta"]["onbook"]["inputId"].as_str().unwrap().to_owned();
        Self { server, client, session, prompt, input }
    }

    async fn turns(&self) -> Value {
        self.server.run("session turns --json").arg(&self.session).await.json()["turns"].take()
    }
}

fn write_call() -> Reply {
    Reply::call("write", json!({"path": "a", "content": "b"}))
}

fn has_written(onbook: &Program) -> bool {
    onbook.files.project().join("a").exists()
}

#[tokio::test]
async fn an_input_of_a_running_server_is_listed_and_allowed_once() {
    let mut waiting = Waiting::start().await;
    let Waiting { server, session, input, .. } = &waiting;
    let listed = server.run("input list --json --session").arg(session).await.json();
    assert_eq!(column(&listed["inputs"], "id"), [input]);
    for table in [server.run("input list"), server.run("session turns").arg(session)] {
        let table = table.await.ok();
        assert!(table.contains(input) && table.contains("write"), "{table}");
    }
    server.run("input allow nope").await.expect_error("no input");
    server.run("input list --session nope").await.expect_error("nope");
    server.run("input answer").arg(input).arg("done").await.expect_error("asks for an approval");
    server.run("input allow --by ada").arg(input).await.ok();
    server.run("input deny").arg(input).await.expect_error("has been answered");

    assert_eq!(waiting.client.stop_reason(waiting.prompt).await, "end_turn");
    assert!(has_written(&waiting.server));
    assert!(
        waiting
            .server
            .run("session export")
            .arg(&waiting.session)
            .await
            .ok()
            .contains(r#""by":"ada""#)
    );
    assert_eq!(waiting.server.run("input list").await.ok(), "No turn is waiting for an input.\n");
}

#[tokio::test]
async fn with_no_server_running_an_answer_is_only_stored() {
    let mut waiting = Waiting::start().await;
    let token = waiting.server.admin("default").await;
    waiting.server.kill().await;
    let before = waiting.server.dump_state().await;
    assert_eq!(column(&waiting.turns().await, "state"), ["waiting"]);
    waiting.server.run("input deny --reason Fridays").arg(&waiting.input).await.ok();
    assert_eq!(waiting.server.dump_state().await, before);

    waiting.server.restart().await;
    let mut client = waiting.server.connect(&token).await;
    while client.transcript(&waiting.session).await.len() < 4 {}
    assert!(waiting.server.mock.last().results()[0].contains("Fridays"));
    assert!(!has_written(&waiting.server));
}

#[tokio::test]
async fn a_turn_that_a_server_owns_is_cancelled() {
    for names_turn in [false, true] {
        let mut waiting = Waiting::start().await;
        let turns = waiting.turns().await;
        let turn = if names_turn { column(&turns, "id")[0] } else { "" };
        let cancel = format!("session cancel --json {} {turn}", waiting.session);
        assert_eq!(waiting.server.run(&cancel).await.json()["turns"], json!([turns[0]["id"]]));
        assert_eq!(waiting.client.stop_reason(waiting.prompt).await, "cancelled");
        assert_eq!(waiting.server.run(&cancel).await.json()["turns"], json!([]));
        waiting.server.run("input allow").arg(&waiting.input).await.expect_error("has expired");
        waiting
            .server
            .run("session cancel")
            .arg(&waiting.session)
            .arg("t1")
            .await
            .expect_error("no turn");
    }
}

#[tokio::test]
async fn run_prints_a_failure_once_and_session_turns_shows_its_cause() {
    let onbook = Program::new().await;
    let id = onbook.session("one").await;
    onbook.mock.script([Reply::error(401, "no key")]);
    onbook.run_with_mock("run two --session").arg(&id).await.expect_error("no key");
    let table = onbook.run("session turns").arg(&id).await.ok();
    let rows = Vec::from_iter(table.lines().skip(1));
    assert!(rows[0].contains("failed") && rows[0].contains("model-error"), "{table}");
    assert!(rows[1].contains("done") && rows[1].contains("Hello from the mock."), "{table}");
}

#[tokio::test]
async fn stored_tool_rules_replace_the_files_one_by_one() {
    let onbook = Program::configured("tenants.default.tool_rules = { 'wri*' = 'deny' }").await;
    let has_written_with = async |options: &str| {
        onbook.mock.script([write_call()]);
        onbook.run_with_mock(&format!("run Go {options}")).await.ok();
        has_written(&onbook)
    };
    onbook.run("tenant set default tool_rules.shell=ask").await.ok();
    assert!(!has_written_with("--yes").await);
    onbook.run("tenant set default tool_rules.write=never").await.expect_error("unknown variant");
    onbook.run(r#"tenant set default tool_rules."write"=allow"#).await.ok();
    assert!(has_written_with("").await);
}

#[tokio::test]
async fn run_resumes_an_interrupted_turn_and_repeats_no_prompt_with_a_key() {
    let onbook = Program::new().await;
    let mut client = onbook.acp().await;
    let id = client.session().await;
    let gate = onbook.mock.hold();
    client.send("session/prompt", prompt_params(&id, "First")).await;
    gate.reached().await;
    client.child.kill().await.unwrap();

    let turns = onbook.run("session turns --json").arg(&id).await.json();
    let turn = column(&turns["turns"], "id")[0];
    onbook.mock.script([Reply::say("Resumed."), write_call()]);
    let resume = format!("run --session {id} --resume {turn}");
    assert_eq!(onbook.run_with_mock(&resume).await.ok(), "Resumed.\n");
    onbook.run_with_mock(&resume).await.expect_error("only an interrupted turn");

    let keyed = format!("run --session {id} --key k --yes --json");
    let first = onbook.run_with_mock(&keyed).arg("Second").await.json();
    assert_eq!(onbook.run_with_mock(&keyed).arg("Second").await.json()["turnId"], first["turnId"]);
    onbook.run_with_mock(&keyed).arg("Other").await.expect_error("another prompt");
    assert_eq!(onbook.mock.requests().len(), 4);

    let shown = onbook.run("session messages").arg(&id).await.ok();
    let expected = ["user\n    First", "Resumed.", "Second", "write: allowed by command line"];
    let places = expected.map(|text| shown.find(text).expect(&shown));
    assert!(places.is_sorted(), "{shown}");
    onbook.run("session rename").arg(&id).arg("A title").await.ok();
    assert_eq!(onbook.run("session show --json").arg(&id).await.json()["title"], "A title");
}

#[tokio::test]
async fn the_doctor_replays_a_session_whose_turn_waits() {
    let mut waiting = Waiting::start().await;
    waiting.server.kill().await;
    let database = rusqlite::Connection::open(waiting.server.files.home().join("onbook.db"));
    database.unwrap().execute("UPDATE records SET body = 'x' WHERE seq = 2", []).unwrap();
    let report = waiting.server.run("doctor --replay --offline").await;
    assert!(report.stdout.contains(&waiting.session), "{}", report.stdout);
}
