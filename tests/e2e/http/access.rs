//! Authorisation of every route, with tokens and with JWTs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    jwt::{self, JwtSigner, now},
    refund_then_say, with_refund_tool,
};
use crate::{
    server::wait_until,
    support::{http_api::ApiClient, server_process::ServerProcess},
};

#[derive(Clone, Copy, PartialEq)]
enum RequiredRole {
    /// Any client. What it reads or makes is its own.
    Member,
    /// The session's user, or an admin of its tenant.
    Owner,
    /// An admin. It acts in its own tenant.
    Admin,
    /// An admin of the tenant that has the object.
    OwnAdmin,
    Operator,
}

/// A session of `ann` in `acme`, with a turn that waits.
struct Fixture {
    server: ServerProcess,
    admin: ApiClient,
    session: String,
    turn: Value,
    message: Value,
    token_id: String,
    marketplace: std::path::PathBuf,
}

/// Every route with who may use it and a valid body, in an order in which all succeed.
fn route_table(fixture: &Fixture) -> Vec<(&'static str, RequiredRole, Value)> {
    let none = || Value::Null;
    let said = json!([{"id": "u1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]);
    vec![
        ("POST /sessions", RequiredRole::Member, json!({})),
        ("GET /sessions", RequiredRole::Member, none()),
        ("GET /inputs", RequiredRole::Member, none()),
        ("GET /plugins", RequiredRole::Member, none()),
        ("GET /usage", RequiredRole::Member, none()),
        ("GET /sessions/{id}", RequiredRole::Owner, none()),
        ("PATCH /sessions/{id}", RequiredRole::Owner, json!({"title": "SECRET too"})),
        ("GET /sessions/{id}/messages", RequiredRole::Owner, none()),
        ("GET /sessions/{id}/events", RequiredRole::Owner, none()),
        ("GET /sessions/{id}/turns", RequiredRole::Owner, none()),
        ("GET /sessions/{id}/turns/{turn}", RequiredRole::Owner, none()),
        ("POST /sessions/{id}/turns/{turn}/resume", RequiredRole::Owner, none()),
        ("GET /ui/ai-sdk/{id}/stream", RequiredRole::Member, none()),
        ("GET /ui/ai-sdk/{id}/messages", RequiredRole::Member, none()),
        (
            "POST /ui/ag-ui",
            RequiredRole::Member,
            json!({"threadId": fixture.session, "runId": "r", "messages": []}),
        ),
        ("POST /inputs/{id}", RequiredRole::Owner, json!({"allow": true})),
        ("POST /sessions/{id}/turns/{turn}/cancel", RequiredRole::Owner, none()),
        ("POST /sessions/{id}/turns", RequiredRole::Owner, json!({"prompt": "Hi"})),
        ("POST /ui/ai-sdk", RequiredRole::Member, json!({"id": fixture.session, "messages": said})),
        ("POST /sessions/{id}/compact", RequiredRole::Owner, none()),
        ("POST /sessions/{id}/fork", RequiredRole::Owner, json!({})),
        ("POST /sessions/{id}/revert", RequiredRole::Owner, json!({"messageId": fixture.message})),
        ("DELETE /sessions/{id}", RequiredRole::Owner, none()),
        ("GET /plugins/history", RequiredRole::Admin, none()),
        ("POST /plugins/plan", RequiredRole::Admin, json!({"changes": []})),
        ("POST /plugins/apply", RequiredRole::Admin, json!({"changes": []})),
        ("POST /plugins/rollback", RequiredRole::Admin, json!({"generation": 0})),
        ("GET /plugins/exposure?generation=0", RequiredRole::Admin, none()),
        ("GET /plugins/compare?from=0&to=0", RequiredRole::Admin, none()),
        ("POST /plugins/marketplace", RequiredRole::Admin, json!({"source": fixture.marketplace})),
        ("GET /tokens", RequiredRole::Admin, none()),
        ("POST /tokens", RequiredRole::Admin, json!({"role": "user"})),
        ("DELETE /tokens/{id}", RequiredRole::OwnAdmin, none()),
        ("DELETE /users/{name}", RequiredRole::Admin, none()),
        ("GET /tenants", RequiredRole::Operator, none()),
        ("GET /tenants/{id}", RequiredRole::Operator, none()),
        ("PUT /tenants/{id}", RequiredRole::Operator, json!({})),
        ("DELETE /tenants/{id}", RequiredRole::Operator, none()),
    ]
}

impl Fixture {
    async fn start() -> Self {
        let server = jwt::start().await;
        let admin = ApiClient::new(&server.address, &server.admin("acme").await);
        let ann = ApiClient::new(&server.address, &server.user("acme", "ann").await);
        let session = ann.session(with_refund_tool()).await;
        server.mock.script(refund_then_say("Done"));
        let turn = ann.turn(&session, "SECRET").await;
        let message =
            ann.get(&format!("/sessions/{session}/messages")).await["items"][1]["messageId"].take();
        let token = admin.ok("POST /tokens", json!({"role": "user"})).await;
        let token_id = token["id"].as_str().unwrap().to_owned();
        let marketplace = server.files.marketplace("home/tenants/acme/workspace/market");
        Self { server, admin, session, turn, message, token_id, marketplace }
    }

    fn fill(&self, route: &str) -> String {
        let id = match route.split('/').nth(1).unwrap() {
            "inputs" => self.turn["inputs"][0]["id"].as_str().unwrap(),
            "tokens" => &self.token_id,
            "tenants" => "acme",
            _ => &self.session,
        };
        let turn = self.turn["id"].as_str().unwrap();
        route.replace("{id}", id).replace("{turn}", turn).replace("{name}", "ann")
    }

    /// A client with a token and one with a JWT, for the same role, tenant and name.
    async fn clients(&self, role: &str, tenant: &str, name: &str) -> [ApiClient; 2] {
        let token = match role {
            "user" => self.server.user(tenant, name).await,
            "admin" => self.server.admin(tenant).await,
            _ => self.server.operator().await,
        };
        let org = (role != "operator").then_some(tenant);
        let jwt = JwtSigner(1).sign(json!({"role": role, "org": org, "sub": name}));
        [token, jwt].map(|token| ApiClient::new(&self.server.address, &token))
    }

    async fn state(&self) -> [Value; 2] {
        let path = format!("/sessions/{}", self.session);
        [self.admin.get(&path).await, self.admin.get(&format!("{path}/turns")).await]
    }
}

#[tokio::test]
async fn every_route_has_a_row() {
    let fixture = Fixture::start().await;
    let description = ApiClient::anonymous(&fixture.server.address).get("/openapi.json").await;
    let mut routes = BTreeSet::new();
    for (path, operations) in description["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        routes.extend(
            methods.map(|method| format!("{} {}", method.to_uppercase(), &path["/v1".len()..])),
        );
    }
    let rows = route_table(&fixture);
    assert_eq!(
        routes,
        rows.iter().map(|row| row.0.split('?').next().unwrap().to_owned()).collect()
    );
}

#[tokio::test]
async fn a_missing_wrong_or_expired_token_is_refused_on_every_route() {
    let fixture = Fixture::start().await;
    let address = &fixture.server.address;
    let expiring =
        fixture.admin.ok("POST /tokens", json!({"role": "admin", "expiresInS": 1})).await;
    let expired = ApiClient::new(address, expiring["token"].as_str().unwrap());
    wait_until(async || expired.call("GET /sessions", Value::Null).await.0 != 200).await;
    let clients = [
        expired,
        ApiClient::anonymous(address),
        ApiClient::new(address, &format!("onbook_{}", "0".repeat(64))),
        ApiClient::new(address, &JwtSigner(2).sign_as(1, json!({"role": "admin"}))),
        ApiClient::new(address, &JwtSigner(1).sign(json!({"role": "admin", "exp": now() - 1}))),
    ];
    let before = fixture.state().await;
    for (route, _, body) in route_table(&fixture) {
        for client in &clients {
            assert_eq!(
                client.error(&fixture.fill(route), body.clone()).await,
                "401 forbidden",
                "{route}"
            );
        }
        // The routes for other nodes take no client's token.
        let as_node = ApiClient::new(
            &format!("{address}/node"),
            &JwtSigner(1).sign(json!({"role": "admin"})),
        );
        assert_eq!(as_node.call(&fixture.fill(route), body).await.0, 404, "{route}");
    }
    assert_eq!(fixture.state().await, before);
}

#[tokio::test]
async fn other_users_and_other_tenants_neither_see_nor_change_anything() {
    let fixture = Fixture::start().await;
    let before = fixture.state().await;
    for (role, tenant, name) in
        [("user", "acme", "bob"), ("user", "globex", "ann"), ("admin", "initech", "ann")]
    {
        for (kind, client) in fixture.clients(role, tenant, name).await.iter().enumerate() {
            for (route, who, body) in route_table(&fixture) {
                let line = fixture.fill(route);
                let response = client.send(&line, body.clone()).await;
                let status = response.status().as_u16();
                let context =
                    format!("{route} for {role} {name} of {tenant}, client {kind}: {status}");
                // A web stream has given this client a session of its own, with that id as its alias.
                let has_own = client.call(&fixture.fill("GET /sessions/{id}"), Value::Null).await;
                assert!(!response.text().await.unwrap().contains("SECRET"), "{context}");
                if let Some(own) = has_own.1["id"].as_str() {
                    assert_ne!(own, fixture.session, "{context}");
                    client.ok(&format!("DELETE /sessions/{own}"), Value::Null).await;
                }
                let expected: &[u16] = match (who, role) {
                    // Its source is in acme's workspace.
                    _ if route.ends_with("/marketplace") => &[403],
                    (RequiredRole::Member, _) | (RequiredRole::Admin, "admin") => &[200, 204],
                    (RequiredRole::Owner, _) | (RequiredRole::OwnAdmin, "admin") => &[404],
                    _ => &[403],
                };
                assert!(expected.contains(&status), "{context}");
                if tenant != "acme" {
                    assert_eq!(
                        client.with("onbook-tenant", "acme").error(&line, body).await,
                        "403 forbidden"
                    );
                }
            }
        }
    }
    assert_eq!(fixture.state().await, before);
}

#[tokio::test]
async fn each_role_may_use_exactly_its_routes() {
    let roles = [
        ("user", RequiredRole::Owner),
        ("admin", RequiredRole::OwnAdmin),
        ("operator", RequiredRole::Operator),
    ];
    for ((role, highest), kind) in roles.into_iter().flat_map(|role| [(role, 0), (role, 1)]) {
        let fixture = Fixture::start().await;
        let client = fixture.clients(role, "acme", "ann").await[kind].with("onbook-tenant", "acme");
        for (route, who, body) in route_table(&fixture) {
            let response = client.send(&fixture.fill(route), body).await;
            let expected = if who as u8 <= highest as u8 { 200 } else { 403 };
            assert_eq!(response.status(), expected, "{route} for {role}, client {kind}");
            if !route.ends_with("/events") {
                response.bytes().await.unwrap();
            }
        }
    }
}
