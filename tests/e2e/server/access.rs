//! Authorisation of every method.

use onbook::acp::Method;
use serde_json::{Value, json};

use crate::support::{
    acp_client::{AcpClient, prompt_params, session_params},
    mock::Reply,
    server_process::ServerProcess,
};

#[derive(Clone, Copy, PartialEq)]
enum RequiredRole {
    /// Any client of the tenant.
    Member,
    /// The session's user, or an admin.
    Owner,
    /// Only an admin or an operator.
    Admin,
}

const UNKNOWN_SESSION: &str = "0123456789abcdef0123456789abcdef";

/// Every method with its required role and valid params, in an order in which all succeed.
fn method_table(fixture: &Fixture, id: &str) -> Vec<(&'static str, RequiredRole, Value)> {
    let with = |more: Value| {
        let mut params = session_params(id);
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        params
    };
    let opening = with(json!({"cwd": fixture.cwd, "mcpServers": []}));
    let plugin = json!({"id": "style"});
    let marketplace = fixture.server.files.marketplace("home/tenants/acme/workspace/market");
    vec![
        ("initialize", RequiredRole::Member, json!({"protocolVersion": 1})),
        ("authenticate", RequiredRole::Member, json!({"methodId": "none"})),
        ("$/cancel_request", RequiredRole::Member, json!({"requestId": 1})),
        ("session/new", RequiredRole::Member, json!({"cwd": fixture.cwd, "mcpServers": []})),
        ("session/list", RequiredRole::Member, json!({})),
        ("_onbook/plugin/list", RequiredRole::Member, json!({})),
        ("_onbook/usage", RequiredRole::Member, json!({"groupBy": ["session"]})),
        ("_onbook/plugin/install", RequiredRole::Admin, json!({"source": fixture.plugin})),
        (
            "_onbook/plugin/set_mcp",
            RequiredRole::Admin,
            json!({"id": "style", "server": "s", "enabled": false}),
        ),
        ("_onbook/plugin/disable", RequiredRole::Admin, plugin.clone()),
        ("_onbook/plugin/enable", RequiredRole::Admin, plugin.clone()),
        ("_onbook/plugin/reload", RequiredRole::Admin, json!({})),
        ("_onbook/plugin/repair", RequiredRole::Admin, json!({})),
        ("_onbook/plugin/show", RequiredRole::Admin, plugin.clone()),
        ("_onbook/plugin/remove", RequiredRole::Admin, plugin),
        ("_onbook/plugin/plan", RequiredRole::Admin, json!({"changes": []})),
        ("_onbook/plugin/apply", RequiredRole::Admin, json!({"changes": []})),
        ("_onbook/plugin/rollback", RequiredRole::Admin, json!({"generation": 0})),
        ("_onbook/plugin/exposure", RequiredRole::Admin, json!({"generation": 0})),
        ("_onbook/plugin/compare", RequiredRole::Admin, json!({"from": 0, "to": 0})),
        ("_onbook/plugin/marketplace", RequiredRole::Admin, json!({"source": marketplace})),
        ("_onbook/plugin/history", RequiredRole::Admin, json!({})),
        ("_onbook/stats", RequiredRole::Admin, json!({})),
        ("_onbook/session/inspect", RequiredRole::Admin, session_params(id)),
        ("_onbook/session/requests", RequiredRole::Admin, session_params(id)),
        ("_onbook/session/request", RequiredRole::Admin, with(json!({"id": fixture.request}))),
        ("_onbook/input/list", RequiredRole::Owner, session_params(id)),
        ("_onbook/input/answer", RequiredRole::Owner, json!({"id": "none", "allow": true})),
        ("_onbook/turn/list", RequiredRole::Owner, session_params(id)),
        ("_onbook/turn/resume", RequiredRole::Owner, with(json!({"turnId": fixture.turn}))),
        ("_onbook/turn/cancel", RequiredRole::Owner, with(json!({"turnId": fixture.turn}))),
        ("_onbook/session/messages", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/set_title", RequiredRole::Owner, with(json!({"title": "New"}))),
        ("_onbook/session/set_tools", RequiredRole::Owner, with(json!({"tools": []}))),
        ("_onbook/session/describe", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/transcript", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/subscribe", RequiredRole::Owner, with(json!({"afterSeq": 0}))),
        (
            "_onbook/session/revert",
            RequiredRole::Owner,
            with(json!({"messageId": fixture.message})),
        ),
        ("_onbook/session/revert_clear", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/revert_commit", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/synthetic", RequiredRole::Admin, with(json!({"text": "Note"}))),
        (
            "_onbook/session/set_context",
            RequiredRole::Admin,
            with(json!({"context": {"plan": "Pro"}})),
        ),
        ("_onbook/user/erase", RequiredRole::Admin, json!({"user": "nobody"})),
        (
            "_onbook/session/set_settings",
            RequiredRole::Owner,
            with(json!({"settings": {"effort": "low"}})),
        ),
        ("_onbook/session/reload", RequiredRole::Owner, session_params(id)),
        ("_onbook/session/compact", RequiredRole::Owner, session_params(id)),
        ("session/load", RequiredRole::Owner, opening.clone()),
        ("session/resume", RequiredRole::Owner, opening.clone()),
        ("session/fork", RequiredRole::Owner, opening),
        ("session/set_mode", RequiredRole::Owner, with(json!({"modeId": "plan"}))),
        (
            "session/set_config_option",
            RequiredRole::Owner,
            with(json!({"configId": "mode", "value": "default"})),
        ),
        ("session/prompt", RequiredRole::Owner, prompt_params(id, "Hello")),
        ("_session/steering", RequiredRole::Owner, prompt_params(id, "Left")),
        ("session/cancel", RequiredRole::Owner, session_params(id)),
        ("session/close", RequiredRole::Owner, session_params(id)),
        ("session/delete", RequiredRole::Owner, session_params(id)),
    ]
}

/// Tenant `acme`, in which `ann` has a session with one turn.
struct Fixture {
    server: ServerProcess,
    cwd: std::path::PathBuf,
    plugin: std::path::PathBuf,
    admin: AcpClient,
    ann: AcpClient,
    session: String,
    turn: Value,
    request: Value,
    message: Value,
}

impl Fixture {
    async fn start() -> Self {
        let server = ServerProcess::start("").await;
        let manifest = json!({"name": "style", "mcpServers": {"s": {"command": "none"}}});
        let manifest_path =
            server.files.home().join("tenants/acme/workspace/style/kimi.plugin.json");
        server.files.write(&manifest_path, manifest.to_string());
        let plugin = manifest_path.parent().unwrap().to_owned();
        let mut admin = server.connect(&server.admin("acme").await).await;
        let mut ann = server.connect(&server.user("acme", "ann").await).await;
        let cwd = ann.cwd.clone();
        let created = ann.ok("session/new", json!({"cwd": cwd, "mcpServers": []})).await;
        let session = created["sessionId"].as_str().unwrap().to_owned();
        let mut result = ann.ok("session/prompt", prompt_params(&session, "A secret")).await;
        let turn = result["_meta"]["onbook"]["turnId"].take();
        let mut requests = admin.ok("_onbook/session/requests", session_params(&session)).await;
        let request = requests["requests"][0]["id"].take();
        let mut transcript = ann.ok("_onbook/session/transcript", session_params(&session)).await;
        let message = transcript["messages"][0]["id"].take();
        Self { server, cwd, plugin, admin, ann, session, turn, request, message }
    }

    /// The state that an unauthorised call could have changed.
    async fn state(&mut self) -> [Value; 3] {
        [
            self.admin.ok("_onbook/session/inspect", session_params(&self.session)).await,
            self.admin.ok("_onbook/plugin/list", json!({})).await,
            self.server.mock.requests().len().into(),
        ]
    }
}

async fn attempt(client: &mut AcpClient, method: &str, params: Value) -> Result<Value, Value> {
    let id = client.send(method, params).await;
    client.response(id).await
}

#[tokio::test]
async fn the_table_covers_every_method() {
    let fixture = Fixture::start().await;
    let rows = method_table(&fixture, &fixture.session);
    let mut tried: Vec<_> = rows.iter().map(|row| row.0).collect();
    let mut server: Vec<_> = Method::ALL.iter().map(|method| method.name()).collect();
    tried.sort_unstable();
    server.sort_unstable();
    assert_eq!(tried, server);
}

#[tokio::test]
async fn each_method_works_for_its_lowest_role() {
    call_every_method(Fixture::start().await, |role| role == RequiredRole::Admin).await;
}

#[tokio::test]
async fn every_method_works_for_an_admin() {
    call_every_method(Fixture::start().await, |_| true).await;
}

#[tokio::test]
async fn every_method_works_for_an_operator_in_the_tenant_that_it_names() {
    let mut fixture = Fixture::start().await;
    let bearer = format!("Bearer {}", fixture.server.operator().await);
    let socket =
        fixture.server.socket(&[("authorization", &bearer), ("onbook-tenant", "acme")]).await;
    fixture.admin = AcpClient::over(socket.unwrap(), fixture.cwd.clone()).await;
    call_every_method(fixture, |_| true).await;
}

async fn call_every_method(mut fixture: Fixture, is_for_admin: fn(RequiredRole) -> bool) {
    for (method, role, params) in method_table(&fixture, &fixture.session) {
        let client = if is_for_admin(role) { &mut fixture.admin } else { &mut fixture.ann };
        // These have nothing to act on, which they find out after the check of the role.
        let expected_refusal = match method {
            "_onbook/plugin/repair" => Some("not damaged"),
            "_onbook/input/answer" => Some("input-not-found"),
            "_onbook/turn/resume" => Some("only an interrupted turn"),
            _ => None,
        };
        if let Some(words) = expected_refusal {
            let refusal = attempt(client, method, params).await.unwrap_err();
            assert!(refusal.to_string().contains(words), "{refusal}");
        } else {
            client.ok(method, params).await;
        }
    }
}

#[tokio::test]
async fn a_session_of_another_tenant_or_user_looks_like_a_missing_one() {
    let mut fixture = Fixture::start().await;
    let before = fixture.state().await;
    let server = &fixture.server;
    let session = &fixture.session;
    let other_tokens = [
        server.admin("other").await,
        server.user("other", "ann").await,
        server.user("acme", "bob").await,
        // It has named no tenant.
        server.operator().await,
    ];
    for token in other_tokens {
        let mut other_client = server.connect(&token).await;
        for (real, made_up) in
            method_table(&fixture, session).into_iter().zip(method_table(&fixture, UNKNOWN_SESSION))
        {
            let method = real.0;
            let names_session = real.2.get("sessionId").is_some();
            let got = attempt(&mut other_client, method, real.2).await;
            if names_session {
                let baseline = attempt(&mut other_client, method, made_up.2).await;
                let got = format!("{got:?}").replace(session, UNKNOWN_SESSION);
                assert_eq!(got, format!("{baseline:?}"), "{method}");
                let is_silent = matches!(method, "session/cancel" | "session/delete");
                assert!(baseline.is_err() || is_silent, "{method}");
            } else {
                assert!(!format!("{got:?}").contains(session), "{method}");
            }
        }
        fixture
            .ann
            .ok("session/set_mode", json!({"sessionId": session, "modeId": "default"}))
            .await;
        assert_eq!(other_client.inbox, [Value::Null; 0]);
    }
    assert_eq!(fixture.state().await, before);
}

#[tokio::test]
async fn a_user_cannot_call_an_admins_methods_even_on_its_own_session() {
    let mut fixture = Fixture::start().await;
    let before = fixture.state().await;
    for (method, role, params) in method_table(&fixture, &fixture.session) {
        if role == RequiredRole::Admin {
            assert_eq!(
                fixture.ann.expect_error(method, params).await,
                "-32603 forbidden",
                "{method}"
            );
        }
    }
    let others = fixture.ann.expect_error("_onbook/usage", json!({"user": "bob"})).await;
    assert_eq!(others, "-32603 forbidden");
    assert_eq!(fixture.state().await, before);
}

#[tokio::test]
async fn no_method_is_served_with_a_missing_wrong_or_revoked_token() {
    let mut fixture = Fixture::start().await;
    let before = fixture.state().await;
    let server = &fixture.server;
    let rows = method_table(&fixture, &fixture.session);
    let revoked = server.admin("acme").await;
    let mut open = Vec::new();
    for _ in &rows {
        open.push(server.socket(&[("authorization", &format!("Bearer {revoked}"))]).await.unwrap());
    }
    server.revoke("acme", &revoked).await;

    let http = super::client().build().unwrap();
    let bearers = [None, Some(format!("Bearer {revoked}x")), Some(format!("Bearer {revoked}"))];
    for ((method, _, params), mut socket) in rows.into_iter().zip(open) {
        let frame =
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        socket.send(frame.as_bytes()).await;
        assert_eq!(socket.next().await, None, "{method}");
        for bearer in &bearers {
            let header = Vec::from_iter(bearer.as_deref().map(|value| ("authorization", value)));
            assert_eq!(server.socket(&header).await.err(), Some(401), "{method}");
            let post = http.post(server.url("/acp")).header("content-type", "application/json");
            let post = header.iter().fold(post, |post, (name, value)| post.header(*name, *value));
            assert_eq!(post.body(frame.clone()).send().await.unwrap().status(), 401, "{method}");
        }
    }
    assert_eq!(fixture.state().await, before);
}

#[tokio::test]
async fn a_user_lists_and_is_billed_for_its_own_sessions_and_an_admin_sees_all() {
    let mut fixture = Fixture::start().await;
    let mut bob = fixture.server.connect(&fixture.server.user("acme", "bob").await).await;
    let session = bob.session().await;
    bob.prompt(&session, "Hello").await;
    let cases = [(&mut bob, json!(["bob"])), (&mut fixture.admin, json!(["ann", "bob"]))];
    for (client, users) in cases {
        let listed = client.ok("session/list", json!({})).await["sessions"].take();
        let owners = listed.as_array().unwrap().iter().rev();
        assert_eq!(Value::from_iter(owners.map(|it| it["_meta"]["onbook"]["user"].clone())), users);
        let totals =
            client.ok("_onbook/usage", json!({"groupBy": ["user"]})).await["totals"].take();
        assert_eq!(json!(crate::support::program::column(&totals, "user")), users);
    }
}

#[tokio::test]
async fn pipelined_requests_keep_their_order_during_the_ownership_check() {
    let fixture = Fixture::start().await;
    let mut again = fixture.server.connect(&fixture.server.user("acme", "ann").await).await;
    let id = &fixture.session;
    let sent = again
        .pipeline(["1", "2", "3"].map(|text| ("session/prompt", prompt_params(id, text))))
        .await;
    again.response(sent[2]).await.unwrap();
    let prompts: Vec<_> = again.transcript(id).await.into_iter().step_by(2).collect();
    assert_eq!(prompts, ["user: A secret", "user: 1", "user: 2", "user: 3"]);
}

#[tokio::test]
async fn a_plugin_change_is_attributed_to_the_clients_token_id() {
    let mut fixture = Fixture::start().await;
    let secret = fixture.server.admin("acme").await;
    let mut other = fixture.server.connect(&secret).await;
    other.ok("_onbook/plugin/install", json!({"source": fixture.plugin})).await;
    fixture.admin.ok("_onbook/plugin/disable", json!({"id": "style"})).await;
    let history = fixture.admin.ok("_onbook/plugin/history", json!({})).await;
    let [last, first] = [0, 1].map(|at| history["changes"][at]["by"]["token"].as_str().unwrap());
    assert_ne!(first, last);
    assert!(!history.to_string().contains(&secret));
}

#[cfg(all(feature = "mcp", unix))]
#[tokio::test]
async fn users_may_add_http_mcp_servers_but_only_admins_stdio_ones() {
    let server = ServerProcess::start("tenants.default.allowed_hosts = ['127.0.0.1']").await;
    let mcp_server = crate::mcp::mock::MockMcpServer::start().await;
    let servers = json!([
        {"name": "program", "command": "bash", "args": mcp_server.args()},
        {"name": "web", "type": "http", "url": mcp_server.url("mcp")},
    ]);
    let offered = async |client: &mut AcpClient, method| {
        let id = client.session().await;
        let params = json!({"sessionId": id, "cwd": client.cwd, "mcpServers": servers});
        let opened = client.ok(method, params).await;
        client.prompt(opened["sessionId"].as_str().unwrap_or(&id), "hi").await;
        let tools = server.mock.last().tools();
        ["mcp__program__look", "mcp__web__look"].map(|name| tools.iter().any(|it| it == name))
    };
    let mut ann = server.connect(&server.user("default", "ann").await).await;
    for method in ["session/new", "session/load", "session/resume", "session/fork"] {
        assert_eq!(offered(&mut ann, method).await, [false, true], "{method}");
        let warning = ann.take(|frame| frame["method"] == "_onbook/warning").await;
        assert!(warning.to_string().contains("only an admin may bring a program"), "{warning}");
    }
    assert_eq!(mcp_server.starts().len(), 0);
    let mut admin = server.connect(&server.admin("default").await).await;
    assert_eq!(offered(&mut admin, "session/new").await, [true, true]);
}

#[tokio::test]
async fn files_are_read_through_the_prompting_client_and_not_a_subscriber() {
    let mut fixture = Fixture::start().await;
    let offer = json!({"protocolVersion": 1, "clientCapabilities": {"fs": {"readTextFile": true}}});
    for client in [&mut fixture.ann, &mut fixture.admin] {
        client.ok("initialize", offer.clone()).await;
    }
    fixture.admin.load(&fixture.session).await;
    fixture.server.files.write(fixture.cwd.join("notes"), "SAVED");
    fixture.server.mock.script([Reply::call("read", json!({"path": "notes"}))]);
    let prompt = fixture.ann.send("session/prompt", prompt_params(&fixture.session, "Read")).await;
    let read = fixture.ann.wait_for_request("fs/read_text_file").await;
    fixture.ann.answer(&read, json!({"content": "UNSAVED"})).await;
    fixture.ann.response(prompt).await.unwrap();
    assert!(fixture.server.mock.last().results()[0].contains("UNSAVED"));
}
