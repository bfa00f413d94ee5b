//! Forwarding of a client's requests to the node that owns the session.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use onbook::UserRole;
use onbook::acp::{Method, MethodScope};
use serde_json::{Value, json};

use super::{LONG_LEASE, harness::TestCluster};
use crate::support::{
    acp_client::{AcpClient, error_codes, prompt_params, session_params},
    mock::{Reply, finish_frame, text_frame},
    postgres::{Database, eventually},
    socket::Socket,
};

async fn start_cluster(config: &str) -> TestCluster {
    TestCluster::start(Database::scratch().with(LONG_LEASE), 2, config).await
}

/// A session on node 0 with its client there, and a client of node 1.
async fn start() -> (TestCluster, String, AcpClient, AcpClient) {
    let cluster = start_cluster("").await;
    let mut owner_client = cluster.client(0).await;
    let remote_client = cluster.client(1).await;
    let id = owner_client.session().await;
    (cluster, id, owner_client, remote_client)
}

fn allow() -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}})
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_output_and_a_failures_fields_cross_nodes() {
    let (cluster, id, _owner_client, mut client) = start().await;
    let mut params = prompt_params(&id, "How many?");
    params["_meta"] = json!({"onbook": {"output": {"type": "object"}}});
    let refusal = Reply::error(429, "slow down").header("retry-after", 600);
    cluster.mock.script([Reply::say(r#"{"n":1}"#), refusal]);
    let result = client.ok("session/prompt", params.clone()).await;
    assert_eq!(result["_meta"]["onbook"]["output"], json!({"n": 1}));

    let request = client.send("session/prompt", params).await;
    let mut data = client.response(request).await.unwrap_err()["data"].take();
    assert!(data.as_object_mut().unwrap().remove("turnId").is_some());
    let expected = json!({"code": "model-error", "kind": "rate-limit", "status": 429, "retryAfterMs": 600_000});
    assert_eq!(data, expected);
}

/// Calls every session method, and returns a summary of each response and its updates.
async fn call_every_session_method(
    cluster: &TestCluster,
    client: &mut AcpClient,
    id: &str,
) -> Vec<String> {
    let mut params = prompt_params(id, "Hello");
    let more = json!({
        "cwd": client.cwd, "mcpServers": [], "modeId": "plan", "configId": "mode",
        "value": "default", "messageId": "m2", "text": "Note", "settings": {"effort": "low"},
        "title": "New", "tools": [], "context": {}, "turnId": "t0000000000000001",
    });
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut methods = Method::ALL.to_vec();
    methods.retain(|method| method.scope() == MethodScope::Session);
    methods
        .sort_by_key(|it| (*it != Method::Subscribe, [Method::Close, Method::Delete].contains(it)));

    let mut received = Vec::new();
    for method in methods {
        assert_eq!(cluster.owner(id).await, (method != Method::Delete).then_some(0), "{method:?}");
        let call = client.send(method.name(), params.clone()).await;
        let outcome = client.response(call).await;
        if matches!(method, Method::Prompt | Method::Steer) {
            client.take(|frame| frame["params"]["event"] == "ended").await;
        }
        let fields =
            |result: Value| result.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let outcome = outcome.map(fields).map_err(|error| error_codes(&error));
        received.push(format!("{method:?} {outcome:?} {:?}", client.updates()));
    }
    received
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_session_method_behaves_the_same_when_forwarded() {
    let (cluster, id, mut owner_client, mut remote_client) = start().await;
    let local_session = owner_client.session().await;

    let direct = call_every_session_method(&cluster, &mut owner_client, &local_session).await;
    let forwarded = call_every_session_method(&cluster, &mut remote_client, &id).await;
    assert_eq!(forwarded, direct);
    let turn = forwarded.iter().find(|it| it.starts_with("Prompt Ok")).unwrap();
    assert!(turn.contains("stopReason") && turn.contains("Hello from the mock."), "{turn}");
    assert_eq!(
        remote_client.expect_error("session/prompt", prompt_params(&id, "Hi")).await,
        "-32002 session-not-found"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_session_list_shows_the_state_of_sessions_on_other_nodes() {
    let (cluster, idle, mut owner_client, mut remote_client) = start().await;
    let running = owner_client.session().await;
    let dormant = owner_client.session().await;
    let own = remote_client.session().await;
    owner_client.ok("session/close", session_params(&dormant)).await;
    owner_client
        .ok("_onbook/plugin/install", json!({"source": cluster.files.plugin("kit", "Kit")}))
        .await;
    let gate = cluster.mock.hold();
    owner_client.send("session/prompt", prompt_params(&running, "Slow")).await;
    gate.reached().await;
    let mut states = async || {
        let listed = remote_client.ok("session/list", json!({})).await;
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
    cluster.nodes[0].peer_proxy.pause();
    assert_eq!(states().await, ["elsewhere null", "elsewhere null", "dormant null", "idle 1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn forwarded_requests_keep_their_order_and_events_need_a_subscription() {
    let (_fleet, id, mut owner_client, mut remote_client) = start().await;
    let prompt = |text| ("session/prompt", prompt_params(&id, text));

    for call in remote_client.pipeline([prompt("1"), prompt("2"), prompt("3")]).await {
        remote_client.response(call).await.unwrap();
    }
    let turns =
        ["1", "2", "3"].map(|n| [format!("user: {n}"), "model: Hello from the mock.".into()]);
    assert_eq!(owner_client.transcript(&id).await, turns.concat());
    remote_client.updates();
    assert_eq!(remote_client.inbox, [Value::Null; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_kinds_of_cancel_reach_the_owner() {
    let (cluster, id, _near, mut remote_client) = start().await;

    for method in ["session/cancel", "$/cancel_request"] {
        let _gate = cluster.mock.hold();
        let prompt = remote_client.send("session/prompt", prompt_params(&id, "Go")).await;
        remote_client.update("agent_message_chunk").await;
        remote_client.notify(method, json!({"sessionId": id, "requestId": prompt})).await;
        assert_eq!(
            remote_client.response(prompt).await.unwrap()["stopReason"],
            "cancelled",
            "{method}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn local_and_forwarded_permission_requests_are_routed_and_cancelled_separately() {
    let (cluster, theirs, mut owner_client, mut remote_client) = start().await;
    let own = remote_client.session().await;
    let mut ask = async |id: &str, path| {
        cluster.mock.script([Reply::call("write", json!({"path": path, "content": "x"}))]);
        (
            remote_client.send("session/prompt", prompt_params(id, "Go")).await,
            remote_client.wait_for_request("session/request_permission").await,
        )
    };
    let local = ask(&own, "own").await;
    let remote = ask(&theirs, "theirs").await;
    let cancelled_request = async |client: &mut AcpClient| {
        client.take(|frame| frame["method"] == "$/cancel_request").await["params"]["requestId"]
            .take()
    };

    remote_client.answer(&remote.1, allow()).await;
    remote_client.response(remote.0).await.unwrap();
    assert_eq!(
        cancelled_request(&mut owner_client).await,
        owner_client.wait_for_request("session/request_permission").await["id"]
    );
    let exists = |name| cluster.files.project().join(name).exists();
    assert_eq!((exists("own"), exists("theirs")), (false, true));
    remote_client.answer(&local.1, allow()).await;
    remote_client.response(local.0).await.unwrap();

    cluster.mock.script([Reply::call("write", json!({"path": "third", "content": "x"}))]);
    remote_client.send("session/prompt", prompt_params(&theirs, "Go")).await;
    let permission = owner_client.wait_for_request("session/request_permission").await;
    owner_client.answer(&permission, allow()).await;
    assert_eq!(
        cancelled_request(&mut remote_client).await,
        remote_client.wait_for_request("session/request_permission").await["id"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_owner_reads_unsaved_files_through_a_remote_client() {
    let (cluster, id, _near, mut remote_client) = start().await;
    cluster.files.write("project/a.txt", "saved\n");
    remote_client.prompt(&id, "Connect first").await;
    let offer = json!({"protocolVersion": 1, "clientCapabilities": {"fs": {"readTextFile": true}}});
    remote_client.ok("initialize", offer).await;

    cluster.mock.script([Reply::call("read", json!({"path": "a.txt"}))]);
    let prompt = remote_client.send("session/prompt", prompt_params(&id, "Read")).await;
    let read = remote_client.wait_for_request("fs/read_text_file").await;
    remote_client.answer(&read, json!({"content": "unsaved\n"})).await;
    remote_client.response(prompt).await.unwrap();
    assert!(cluster.mock.last().results()[0].contains("unsaved"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_message_at_the_size_limit_is_forwarded() {
    let cluster = start_cluster("[limits]\nmessage_bytes = 4096").await;
    let id = cluster.client(0).await.session().await;
    let mut remote_client = cluster.client(1).await;
    let frame = |text: &str| json!({"jsonrpc": "2.0", "id": 0, "method": "session/prompt", "params": prompt_params(&id, text)});

    remote_client.write(frame(&"x".repeat(4096 - frame("").to_string().len())).to_string()).await;
    assert_eq!(remote_client.response(0).await.unwrap()["stopReason"], "end_turn");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_slow_remote_client_does_not_block_turns_and_gets_a_lagged_warning() {
    let cluster = start_cluster("[limits]\nunsent_bytes = 262144").await;
    let id = cluster.client(0).await.session().await;
    let mut remote_client = cluster.client(1).await;
    let flood = std::iter::repeat_n(text_frame(&"x".repeat(1 << 16)), 256);
    cluster.mock.script([Reply::frames(flood.chain([finish_frame("stop")]))]);

    let calls = remote_client
        .pipeline(["Flood", "Next"].map(|it| ("session/prompt", prompt_params(&id, it))))
        .await;
    eventually(async || cluster.mock.requests().get(1).map(drop)).await;
    remote_client.take(|frame| frame["params"]["code"] == "lagged").await;
    for call in calls {
        assert_eq!(remote_client.response(call).await.unwrap()["stopReason"], "end_turn");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn roles_tenants_and_quotas_apply_to_forwarded_requests() {
    let cluster = start_cluster("[tenants.acme]\nmax_connections = 1").await;
    let token = async |tenant, user| cluster.token(tenant, UserRole::User, Some(user)).await;
    let ann = token("default", "ann").await;
    let bob = token("default", "bob").await;
    let id = cluster.connect(0, &ann).await.session().await;

    let mut remote_ann = cluster.connect(1, &ann).await;
    remote_ann.prompt(&id, "Mine").await;
    assert_eq!(
        remote_ann.expect_error("_onbook/session/inspect", session_params(&id)).await,
        "-32603 forbidden"
    );
    let peer_request = json!([id, {"find": {"wake": true}}]);
    assert_eq!(
        remote_ann.expect_error("_onbook/node/request", peer_request).await,
        "-32601 invalid-input"
    );

    let acme = cluster.token("acme", UserRole::Admin, None).await;
    let mut other_clients = [cluster.connect(1, &bob).await, cluster.connect(1, &acme).await];
    for stranger in &mut other_clients {
        let refusal = stranger.expect_error("session/prompt", prompt_params(&id, "Yours")).await;
        assert_eq!(refusal, "-32002 session-not-found");
    }

    let mut only_one = cluster.connect(0, &acme).await;
    only_one.cwd = cluster.files.path("node0/tenants/acme/workspace");
    other_clients[1].prompt(&only_one.session().await, "No seat is needed").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn revoking_a_token_closes_its_peer_connections() {
    let cluster = start_cluster("").await;
    let id = cluster.client(0).await.session().await;
    let mut remote_client = cluster.client(1).await;
    remote_client.prompt(&id, "Hello").await;
    assert_eq!(cluster.nodes[0].peer_proxy.connections(), 1);

    let runtime = cluster.second_runtime().await;
    let token = runtime.authenticate(&cluster.token).await.unwrap().unwrap();
    runtime.tenant("default").open().await.unwrap().tokens().revoke(&token.id).await.unwrap();
    assert_eq!(remote_client.closed().await, Some(1008));
    eventually(async || (cluster.nodes[0].peer_proxy.connections() == 0).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_peer_needs_a_fresh_token_for_this_node_signed_with_the_secret() {
    let (cluster, id, ..) = start().await;
    let secret = cluster.database.value("SELECT secret FROM onbook").await;
    let peer_token = |secret: &str, to: usize, age: u64| {
        let issued = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - age;
        let to = &cluster.nodes[to].peer_proxy.address;
        let claims =
            json!({"tenant": "default", "role": "admin", "to": to, "issued": issued, "nonce": ""});
        let claims = BASE64.encode(claims.to_string());
        let key = blake3::derive_key("onbook 2 peer token", secret.as_bytes());
        ("onbook-peer-token", format!("{claims}.{}", blake3::keyed_hash(&key, claims.as_bytes())))
    };
    let url = format!("ws://{}/node", cluster.nodes[1].peer_proxy.address);

    let bearer = ("authorization", format!("Bearer {}", cluster.token));
    let bare = ("onbook-peer-token", secret.clone());
    for (name, value) in [
        bearer,
        bare,
        peer_token("other", 1, 0),
        peer_token(&secret, 0, 0),
        peer_token(&secret, 1, 90),
    ] {
        assert_eq!(Socket::open(&url, &[(name, &value)]).await.err(), Some(401), "{value}");
    }
    let (name, value) = peer_token(&secret, 1, 0);
    let socket = Socket::open(&url, &[(name, &value)]).await.unwrap();
    let mut node = AcpClient::over(socket, cluster.files.project()).await;
    let once_more = node.send("session/prompt", prompt_params(&id, "Pass it on")).await;
    let error = node.response(once_more).await.unwrap_err();
    assert_eq!(error_codes(&error), "-32603 session-owned");
    assert_eq!(error["data"]["detail"], "misrouted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unreachable_advertise_address_is_refused() {
    let cluster = TestCluster::start(Database::scratch(), 0, "").await;
    let serve = |address: &str| {
        let call =
            cluster.run_with_mock(&format!("serve --listen 127.0.0.1:0 --advertise {address}"));
        call.env("ONBOOK_STORE", cluster.database.url())
    };

    serve("0.0.0.0:7420").await.expect_error("is a wildcard; advertise an address");
    serve("[::]:7420").await.expect_error("is a wildcard");
    serve("https://localhost:7420").await.expect_error("is not HOST:PORT");
    serve("localhost").await.expect_error("with --advertise HOST:PORT");
}
