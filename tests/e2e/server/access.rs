//! Every method, tried by everyone who must not get through.

use onbook::acp::Method;
use serde_json::{Value, json};

use crate::support::{
    editor::{Editor, about, said},
    mock::Reply,
    served::Served,
};

#[derive(Clone, Copy, PartialEq)]
enum Who {
    /// Any client of the tenant, about the tenant.
    Member,
    /// The session's user, or an admin.
    Owner,
    /// An admin, about the tenant or one of its sessions.
    Admin,
}

const NO_SUCH: &str = "0123456789abcdef0123456789abcdef";

/// Each method with params that work, in an order in which they all do.
fn table(host: &Host, id: &str) -> Vec<(&'static str, Who, Value)> {
    let with = |more: Value| {
        let mut params = about(id);
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        params
    };
    let opening = with(json!({"cwd": host.cwd, "mcpServers": []}));
    let plugin = json!({"id": "style"});
    vec![
        ("initialize", Who::Member, json!({"protocolVersion": 1})),
        ("authenticate", Who::Member, json!({"methodId": "none"})),
        ("$/cancel_request", Who::Member, json!({"requestId": 1})),
        ("session/new", Who::Member, json!({"cwd": host.cwd, "mcpServers": []})),
        ("session/list", Who::Member, json!({})),
        ("_onbook/plugin/list", Who::Member, json!({})),
        ("_onbook/usage", Who::Member, json!({"groupBy": ["session"]})),
        ("_onbook/plugin/install", Who::Admin, json!({"source": host.plugin})),
        (
            "_onbook/plugin/set_mcp",
            Who::Admin,
            json!({"id": "style", "server": "s", "enabled": false}),
        ),
        ("_onbook/plugin/disable", Who::Admin, plugin.clone()),
        ("_onbook/plugin/enable", Who::Admin, plugin.clone()),
        ("_onbook/plugin/reload", Who::Admin, json!({})),
        ("_onbook/plugin/remove", Who::Admin, plugin),
        ("_onbook/plugin/history", Who::Admin, json!({})),
        ("_onbook/stats", Who::Admin, json!({})),
        ("_onbook/session/inspect", Who::Admin, about(id)),
        ("_onbook/session/requests", Who::Admin, about(id)),
        ("_onbook/session/request", Who::Admin, with(json!({"id": 3}))),
        ("_onbook/session/describe", Who::Owner, about(id)),
        ("_onbook/session/transcript", Who::Owner, about(id)),
        ("_onbook/session/subscribe", Who::Owner, with(json!({"afterSeq": 0}))),
        ("_onbook/session/revert", Who::Owner, with(json!({"messageId": "m2"}))),
        ("_onbook/session/revert_clear", Who::Owner, about(id)),
        ("_onbook/session/revert_commit", Who::Owner, about(id)),
        ("_onbook/session/synthetic", Who::Owner, with(json!({"text": "Note"}))),
        ("_onbook/session/reload", Who::Owner, about(id)),
        ("_onbook/session/compact", Who::Owner, about(id)),
        ("session/load", Who::Owner, opening.clone()),
        ("session/resume", Who::Owner, opening.clone()),
        ("session/fork", Who::Owner, opening),
        ("session/set_mode", Who::Owner, with(json!({"modeId": "plan"}))),
        (
            "session/set_config_option",
            Who::Owner,
            with(json!({"configId": "mode", "value": "default"})),
        ),
        ("session/prompt", Who::Owner, said(id, "Hello")),
        ("_session/steering", Who::Owner, said(id, "Left")),
        ("session/cancel", Who::Owner, about(id)),
        ("session/close", Who::Owner, about(id)),
        ("session/delete", Who::Owner, about(id)),
    ]
}

/// Tenant `acme`, in which `ann` has a session with one turn.
struct Host {
    served: Served,
    cwd: std::path::PathBuf,
    plugin: std::path::PathBuf,
    admin: Editor,
    ann: Editor,
    session: String,
}

impl Host {
    async fn start() -> Self {
        let served = Served::start("").await;
        let manifest = json!({"name": "style", "mcpServers": {"s": {"command": "none"}}});
        let manifest_path =
            served.files.home().join("tenants/acme/workspace/style/kimi.plugin.json");
        served.files.write(&manifest_path, manifest.to_string());
        let plugin = manifest_path.parent().unwrap().to_owned();
        let cwd = plugin.parent().unwrap().to_owned();
        let admin = served.connect(&served.admin("acme").await).await;
        let mut ann = served.connect(&served.user("acme", "ann").await).await;
        let created = ann.ok("session/new", json!({"cwd": cwd, "mcpServers": []})).await;
        let session = created["sessionId"].as_str().unwrap().to_owned();
        ann.prompt(&session, "A secret").await;
        Self { served, cwd, plugin, admin, ann, session }
    }

    /// All that an intruder could have changed.
    async fn state(&mut self) -> [Value; 3] {
        [
            self.admin.ok("_onbook/session/inspect", about(&self.session)).await,
            self.admin.ok("_onbook/plugin/list", json!({})).await,
            self.served.mock.requests().len().into(),
        ]
    }
}

async fn attempt(client: &mut Editor, method: &str, params: Value) -> Result<Value, Value> {
    let id = client.send(method, params).await;
    client.response(id).await
}

#[tokio::test]
async fn every_method_has_a_row_that_works_for_those_who_may_call_it() {
    let mut host = Host::start().await;
    let rows = table(&host, &host.session);
    let mut tried: Vec<_> = rows.iter().map(|row| row.0).collect();
    let mut served: Vec<_> = Method::ALL.iter().map(|method| method.name()).collect();
    tried.sort_unstable();
    served.sort_unstable();
    assert_eq!(tried, served);
    for (method, who, params) in rows {
        let client = if who == Who::Admin { &mut host.admin } else { &mut host.ann };
        client.ok(method, params).await;
    }
}

#[tokio::test]
async fn the_session_of_another_tenant_or_user_answers_as_one_that_does_not_exist() {
    let mut host = Host::start().await;
    let before = host.state().await;
    let served = &host.served;
    let session = &host.session;
    let strangers = [
        served.admin("other").await,
        served.user("other", "ann").await,
        served.user("acme", "bob").await,
    ];
    for token in strangers {
        let mut stranger = served.connect(&token).await;
        for (real, made_up) in table(&host, session).into_iter().zip(table(&host, NO_SUCH)) {
            let method = real.0;
            let names_session = real.2.get("sessionId").is_some();
            let got = attempt(&mut stranger, method, real.2).await;
            if names_session {
                let usual = attempt(&mut stranger, method, made_up.2).await;
                let got = format!("{got:?}").replace(session, NO_SUCH);
                assert_eq!(got, format!("{usual:?}"), "{method}");
                let is_silent = matches!(method, "session/cancel" | "session/delete");
                assert!(usual.is_err() || is_silent, "{method}");
            } else {
                assert!(!format!("{got:?}").contains(session), "{method}");
            }
        }
        host.ann.ok("session/set_mode", json!({"sessionId": session, "modeId": "default"})).await;
        assert_eq!(stranger.inbox, [Value::Null; 0]);
    }
    assert_eq!(host.state().await, before);
}

#[tokio::test]
async fn a_user_cannot_call_an_admins_methods_even_on_its_own_session() {
    let mut host = Host::start().await;
    let before = host.state().await;
    for (method, who, params) in table(&host, &host.session) {
        if who == Who::Admin {
            assert_eq!(host.ann.refused(method, params).await, "-32603 forbidden", "{method}");
        }
    }
    let others = host.ann.refused("_onbook/usage", json!({"user": "bob"})).await;
    assert_eq!(others, "-32603 forbidden");
    assert_eq!(host.state().await, before);
}

#[tokio::test]
async fn no_method_is_served_with_a_missing_wrong_or_revoked_token() {
    let mut host = Host::start().await;
    let before = host.state().await;
    let served = &host.served;
    let rows = table(&host, &host.session);
    let revoked = served.admin("acme").await;
    let mut open = Vec::new();
    for _ in &rows {
        open.push(served.socket(&[("authorization", &format!("Bearer {revoked}"))]).await.unwrap());
    }
    served.revoke("acme", &revoked).await;

    let http = super::client().build().unwrap();
    let bearers = [None, Some(format!("Bearer {revoked}x")), Some(format!("Bearer {revoked}"))];
    for ((method, _, params), mut socket) in rows.into_iter().zip(open) {
        let frame =
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        socket.send(frame.as_bytes()).await;
        assert_eq!(socket.next().await, None, "{method}");
        for bearer in &bearers {
            let header = Vec::from_iter(bearer.as_deref().map(|value| ("authorization", value)));
            assert_eq!(served.socket(&header).await.err(), Some(401), "{method}");
            let post = http.post(served.url("/acp")).header("content-type", "application/json");
            let post = header.iter().fold(post, |post, (name, value)| post.header(*name, *value));
            assert_eq!(post.body(frame.clone()).send().await.unwrap().status(), 401, "{method}");
        }
    }
    assert_eq!(host.state().await, before);
}

#[tokio::test]
async fn a_user_lists_and_is_billed_for_its_own_sessions_and_an_admin_sees_all() {
    let mut host = Host::start().await;
    let mut bob = host.served.connect(&host.served.user("acme", "bob").await).await;
    let created = bob.ok("session/new", json!({"cwd": host.cwd, "mcpServers": []})).await;
    bob.prompt(created["sessionId"].as_str().unwrap(), "Hello").await;
    let cases = [(&mut bob, json!(["bob"])), (&mut host.admin, json!(["ann", "bob"]))];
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
async fn a_users_pipelined_requests_keep_their_order_while_its_right_is_checked() {
    let host = Host::start().await;
    let mut again = host.served.connect(&host.served.user("acme", "ann").await).await;
    let id = &host.session;
    let sent = again.pipeline(["1", "2", "3"].map(|text| ("session/prompt", said(id, text)))).await;
    again.response(sent[2]).await.unwrap();
    let prompts: Vec<_> = again.transcript(id).await.into_iter().step_by(2).collect();
    assert_eq!(prompts, ["user: A secret", "user: 1", "user: 2", "user: 3"]);
}

#[tokio::test]
async fn a_change_is_put_down_to_the_id_of_its_clients_token() {
    let mut host = Host::start().await;
    let secret = host.served.admin("acme").await;
    let mut other = host.served.connect(&secret).await;
    other.ok("_onbook/plugin/install", json!({"source": host.plugin})).await;
    host.admin.ok("_onbook/plugin/disable", json!({"id": "style"})).await;
    let history = host.admin.ok("_onbook/plugin/history", json!({})).await;
    let [last, first] = [0, 1].map(|at| history["changes"][at]["by"]["token"].as_str().unwrap());
    assert_ne!(first, last);
    assert!(!history.to_string().contains(&secret));
}

#[cfg(all(feature = "mcp", unix))]
#[tokio::test]
async fn a_user_may_bring_a_servers_address_and_only_an_admin_a_program() {
    let served = Served::start("").await;
    let shop = crate::mcp::mock::MockServer::start().await;
    let servers = json!([
        {"name": "program", "command": "bash", "args": shop.args()},
        {"name": "web", "type": "http", "url": shop.url("mcp")},
    ]);
    let offered = async |client: &mut Editor, method| {
        let id = client.session().await;
        let params = json!({"sessionId": id, "cwd": client.cwd, "mcpServers": servers});
        let opened = client.ok(method, params).await;
        client.prompt(opened["sessionId"].as_str().unwrap_or(&id), "hi").await;
        let tools = served.mock.last().tools();
        ["mcp__program__look", "mcp__web__look"].map(|name| tools.iter().any(|it| it == name))
    };
    let mut ann = served.connect(&served.user("default", "ann").await).await;
    for method in ["session/new", "session/load", "session/resume", "session/fork"] {
        assert_eq!(offered(&mut ann, method).await, [false, true], "{method}");
        let warning = ann.take(|frame| frame["method"] == "_onbook/warning").await;
        assert!(warning.to_string().contains("only an admin may bring a program"), "{warning}");
    }
    assert_eq!(shop.starts().len(), 0);
    let mut admin = served.connect(&served.admin("default").await).await;
    assert_eq!(offered(&mut admin, "session/new").await, [true, true]);
}

#[tokio::test]
async fn files_are_read_through_the_client_that_prompted_and_not_one_that_came_to_watch() {
    let mut host = Host::start().await;
    let offer = json!({"protocolVersion": 1, "clientCapabilities": {"fs": {"readTextFile": true}}});
    for client in [&mut host.ann, &mut host.admin] {
        client.ok("initialize", offer.clone()).await;
    }
    host.admin.load(&host.session).await;
    host.served.files.write(host.cwd.join("notes"), "SAVED");
    host.served.mock.script([Reply::call("read", json!({"path": "notes"}))]);
    let prompt = host.ann.send("session/prompt", said(&host.session, "Read")).await;
    let read = host.ann.asked("fs/read_text_file").await;
    host.ann.answer(&read, json!({"content": "UNSAVED"})).await;
    host.ann.response(prompt).await.unwrap();
    assert!(host.served.mock.last().results()[0].contains("UNSAVED"));
}
