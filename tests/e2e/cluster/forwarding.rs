//! A client of one node uses the sessions of another.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use onbook::UserRole;
use onbook::acp::{Method, MethodScope};
use serde_json::{Value, json};

use super::{LONG_LEASE, fleet::Fleet};
use crate::support::{
    editor::{Editor, about, codes, said},
    mock::{Reply, finish_frame, text_frame},
    postgres::{Database, eventually},
    socket::Socket,
};

async fn fleet(config: &str) -> Fleet {
    Fleet::start(Database::scratch().with(LONG_LEASE), 2, config).await
}

/// A session on node 0 with its client there, and a client of node 1.
async fn start() -> (Fleet, String, Editor, Editor) {
    let fleet = fleet("").await;
    let mut near = fleet.client(0).await;
    let far = fleet.client(1).await;
    let id = near.session().await;
    (fleet, id, near, far)
}

fn allow() -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}})
}

/// Calls every method that is about a session, and tells what the client got for each.
async fn tour(fleet: &Fleet, client: &mut Editor, id: &str) -> Vec<String> {
    let mut params = said(id, "Hello");
    let more = json!({
        "cwd": client.cwd, "mcpServers": [], "modeId": "plan", "configId": "mode",
        "value": "default", "messageId": "m2", "text": "Note",
    });
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut methods = Method::ALL.to_vec();
    methods.retain(|method| method.scope() == MethodScope::Session);
    methods
        .sort_by_key(|it| (*it != Method::Subscribe, [Method::Close, Method::Delete].contains(it)));

    let mut told = Vec::new();
    for method in methods {
        assert_eq!(fleet.owner(id).await, (method != Method::Delete).then_some(0), "{method:?}");
        let call = client.send(method.name(), params.clone()).await;
        let outcome = client.response(call).await;
        if matches!(method, Method::Prompt | Method::Steer) {
            client.take(|frame| frame["params"]["event"] == "ended").await;
        }
        let fields =
            |result: Value| result.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let outcome = outcome.map(fields).map_err(|error| codes(&error));
        told.push(format!("{method:?} {outcome:?} {:?}", client.updates()));
    }
    told
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_method_does_through_another_node_what_it_does_at_the_owner() {
    let (fleet, id, mut near, mut far) = start().await;
    let twin = near.session().await;

    let direct = tour(&fleet, &mut near, &twin).await;
    let forwarded = tour(&fleet, &mut far, &id).await;
    assert_eq!(forwarded, direct);
    let turn = r#"Prompt Ok(["stopReason"]) ["#;
    assert!(forwarded.iter().any(|it| it.starts_with(turn) && it.contains("Hello from the mock.")));
    assert_eq!(far.refused("session/prompt", said(&id, "Hi")).await, "-32002 session-not-found");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_listing_says_how_the_sessions_of_other_nodes_stand() {
    let (fleet, idle, mut near, mut far) = start().await;
    let running = near.session().await;
    let dormant = near.session().await;
    let own = far.session().await;
    near.ok("session/close", about(&dormant)).await;
    near.ok("_onbook/plugin/install", json!({"source": fleet.files.plugin("kit", "Kit")})).await;
    let gate = fleet.mock.hold();
    near.send("session/prompt", said(&running, "Slow")).await;
    gate.reached().await;
    let mut states = async || {
        let listed = far.ok("session/list", json!({})).await;
        [&idle, &running, &dormant, &own].map(|id| {
            let mut all = listed["sessions"].as_array().unwrap().iter();
            let meta = &all.find(|it| it["sessionId"] == **id).unwrap()["_meta"]["onbook"];
            format!("{} {}", meta["state"].as_str().unwrap(), meta["generation"])
        })
    };

    let answered = eventually(async || {
        Some(states().await).filter(|all| all.iter().all(|it| !it.starts_with("elsewhere")))
    });
    assert_eq!(answered.await, ["idle 1", "running 1", "dormant null", "idle 1"]);
    fleet.nodes[0].door.pause();
    assert_eq!(states().await, ["elsewhere null", "elsewhere null", "dormant null", "idle 1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pipelined_requests_keep_their_order_and_events_go_only_to_those_who_ask() {
    let (_fleet, id, mut near, mut far) = start().await;
    let prompt = |text| ("session/prompt", said(&id, text));

    for call in far.pipeline([prompt("1"), prompt("2"), prompt("3")]).await {
        far.response(call).await.unwrap();
    }
    let turns =
        ["1", "2", "3"].map(|n| [format!("user: {n}"), "model: Hello from the mock.".into()]);
    assert_eq!(near.transcript(&id).await, turns.concat());
    far.updates();
    assert_eq!(far.inbox, [Value::Null; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_kinds_of_cancel_reach_the_owner() {
    let (fleet, id, _near, mut far) = start().await;
    let cancelled = Ok(json!({"stopReason": "cancelled"}));

    for method in ["session/cancel", "$/cancel_request"] {
        let _gate = fleet.mock.hold();
        let prompt = far.send("session/prompt", said(&id, "Go")).await;
        far.update("agent_message_chunk").await;
        far.notify(method, json!({"sessionId": id, "requestId": prompt})).await;
        assert_eq!(far.response(prompt).await, cancelled, "{method}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn questions_from_two_owners_are_told_apart_and_taken_back() {
    let (fleet, theirs, mut near, mut far) = start().await;
    let own = far.session().await;
    let mut ask = async |id: &str, path| {
        fleet.mock.script([Reply::call("write", json!({"path": path, "content": "x"}))]);
        (
            far.send("session/prompt", said(id, "Go")).await,
            far.asked("session/request_permission").await,
        )
    };
    let local = ask(&own, "own").await;
    let remote = ask(&theirs, "theirs").await;
    let taken_back = async |client: &mut Editor| {
        client.take(|frame| frame["method"] == "$/cancel_request").await["params"]["requestId"]
            .take()
    };

    far.answer(&remote.1, allow()).await;
    far.response(remote.0).await.unwrap();
    assert_eq!(taken_back(&mut near).await, near.asked("session/request_permission").await["id"]);
    let exists = |name| fleet.files.project().join(name).exists();
    assert_eq!((exists("own"), exists("theirs")), (false, true));
    far.answer(&local.1, allow()).await;
    far.response(local.0).await.unwrap();

    fleet.mock.script([Reply::call("write", json!({"path": "third", "content": "x"}))]);
    far.send("session/prompt", said(&theirs, "Go")).await;
    let question = near.asked("session/request_permission").await;
    near.answer(&question, allow()).await;
    assert_eq!(taken_back(&mut far).await, far.asked("session/request_permission").await["id"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_owner_reads_the_files_that_a_far_client_has_open() {
    let (fleet, id, _near, mut far) = start().await;
    fleet.files.write("project/a.txt", "saved\n");
    far.prompt(&id, "Connect first").await;
    let offer = json!({"protocolVersion": 1, "clientCapabilities": {"fs": {"readTextFile": true}}});
    far.ok("initialize", offer).await;

    fleet.mock.script([Reply::call("read", json!({"path": "a.txt"}))]);
    let prompt = far.send("session/prompt", said(&id, "Read")).await;
    let read = far.asked("fs/read_text_file").await;
    far.answer(&read, json!({"content": "unsaved\n"})).await;
    far.response(prompt).await.unwrap();
    assert!(fleet.mock.last().results()[0].contains("unsaved"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_message_at_the_limit_is_passed_on() {
    let fleet = fleet("[limits]\nmessage_bytes = 4096").await;
    let id = fleet.client(0).await.session().await;
    let mut far = fleet.client(1).await;
    let frame = |text: &str| json!({"jsonrpc": "2.0", "id": 0, "method": "session/prompt", "params": said(&id, text)});

    far.write(frame(&"x".repeat(4096 - frame("").to_string().len())).to_string()).await;
    assert_eq!(far.response(0).await, Ok(json!({"stopReason": "end_turn"})));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_far_client_that_does_not_read_stalls_no_turn_and_is_told_to_catch_up() {
    let fleet = fleet("[limits]\nunsent_bytes = 262144").await;
    let id = fleet.client(0).await.session().await;
    let mut far = fleet.client(1).await;
    let flood = std::iter::repeat_n(text_frame(&"x".repeat(1 << 16)), 256);
    fleet.mock.script([Reply::frames(flood.chain([finish_frame("stop")]))]);

    let calls = far.pipeline(["Flood", "Next"].map(|it| ("session/prompt", said(&id, it)))).await;
    eventually(async || fleet.mock.requests().get(1).map(drop)).await;
    far.take(|frame| frame["params"]["code"] == "lagged").await;
    for call in calls {
        assert_eq!(far.response(call).await, Ok(json!({"stopReason": "end_turn"})));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn roles_tenants_and_quotas_hold_through_another_node() {
    let fleet = fleet("[tenants.acme]\nmax_connections = 1").await;
    let token = async |tenant, user| fleet.token(tenant, UserRole::User, Some(user)).await;
    let ann = token("default", "ann").await;
    let bob = token("default", "bob").await;
    let id = fleet.connect(0, &ann).await.session().await;

    let mut far_ann = fleet.connect(1, &ann).await;
    far_ann.prompt(&id, "Mine").await;
    assert_eq!(far_ann.refused("_onbook/session/inspect", about(&id)).await, "-32603 forbidden");
    let errand = json!([id, {"find": {"wake": true}}]);
    assert_eq!(far_ann.refused("_onbook/node/errand", errand).await, "-32601 invalid-input");

    let acme = fleet.token("acme", UserRole::Admin, None).await;
    let mut strangers = [fleet.connect(1, &bob).await, fleet.connect(1, &acme).await];
    for stranger in &mut strangers {
        let refusal = stranger.refused("session/prompt", said(&id, "Yours")).await;
        assert_eq!(refusal, "-32002 session-not-found");
    }

    let mut only_one = fleet.connect(0, &acme).await;
    only_one.cwd = fleet.files.path("node0/tenants/acme/workspace");
    strangers[1].prompt(&only_one.session().await, "No seat is needed").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revoked_token_ends_the_connections_made_for_it() {
    let fleet = fleet("").await;
    let id = fleet.client(0).await.session().await;
    let mut far = fleet.client(1).await;
    far.prompt(&id, "Hello").await;
    assert_eq!(fleet.nodes[0].door.connections(), 1);

    let runtime = fleet.beside().await;
    let token = runtime.authenticate(&fleet.token).await.unwrap().unwrap();
    runtime.tenant("default").open().await.unwrap().tokens().revoke(&token.id).await.unwrap();
    assert_eq!(far.closed().await, Some(1008));
    eventually(async || (fleet.nodes[0].door.connections() == 0).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_a_fresh_warrant_for_this_node_made_with_the_secret_lets_a_node_in() {
    let (fleet, id, ..) = start().await;
    let secret = fleet.database.value("SELECT secret FROM onbook").await;
    let warrant = |secret: &str, to: usize, age: u64| {
        let issued = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - age;
        let to = &fleet.nodes[to].door.address;
        let claims =
            json!({"tenant": "default", "role": "admin", "to": to, "issued": issued, "nonce": ""});
        let claims = BASE64.encode(claims.to_string());
        let key = blake3::derive_key("onbook 1 warrant", secret.as_bytes());
        ("onbook-warrant", format!("{claims}.{}", blake3::keyed_hash(&key, claims.as_bytes())))
    };
    let url = format!("ws://{}/node", fleet.nodes[1].door.address);

    let bearer = ("authorization", format!("Bearer {}", fleet.token));
    let bare = ("onbook-warrant", secret.clone());
    for (name, value) in
        [bearer, bare, warrant("other", 1, 0), warrant(&secret, 0, 0), warrant(&secret, 1, 90)]
    {
        assert_eq!(Socket::open(&url, &[(name, &value)]).await.err(), Some(401), "{value}");
    }
    let (name, value) = warrant(&secret, 1, 0);
    let socket = Socket::open(&url, &[(name, &value)]).await.unwrap();
    let mut node = Editor::over(socket, fleet.files.project()).await;
    let once_more = node.send("session/prompt", said(&id, "Pass it on")).await;
    let error = node.response(once_more).await.unwrap_err();
    assert_eq!(codes(&error), "-32603 session-owned");
    assert_eq!(error["data"]["detail"], "misrouted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_address_that_no_node_could_reach_is_refused() {
    let fleet = Fleet::start(Database::scratch(), 0, "").await;
    let serve = |address: &str| {
        let call = fleet.mocked(&format!("serve --listen 127.0.0.1:0 --advertise {address}"));
        call.env("ONBOOK_STORE", fleet.database.url())
    };

    serve("0.0.0.0:7420").await.refused("is a wildcard; advertise an address");
    serve("[::]:7420").await.refused("is a wildcard");
    serve("https://localhost:7420").await.refused("is not HOST:PORT");
    serve("localhost").await.refused("with --advertise HOST:PORT");
}
