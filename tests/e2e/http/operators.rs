//! Tenants and tokens.

use serde_json::{Value, json};

use super::{column, start};
use crate::support::http_api::ApiClient;

#[tokio::test]
async fn an_operator_creates_changes_and_deletes_a_tenant() {
    let (server, _) = start("").await;
    let operator = ApiClient::new(&server.address, &server.operator().await);
    assert_eq!(operator.error("GET /tenants/acme", Value::Null).await, "404 tenant-not-found");
    operator.ok("PUT /tenants/acme", json!({})).await;
    assert_eq!(column(&operator.get("/tenants").await, "id"), ["acme", "default"]);
    let token =
        operator.with("onbook-tenant", "acme").ok("POST /tokens", json!({"role": "admin"})).await;
    let admin = ApiClient::new(&server.address, token["token"].as_str().unwrap());
    let stream = admin.events(&admin.session(json!({})).await).await;

    operator.ok("PUT /tenants/acme", json!({"max_sessions": 1})).await;
    assert_eq!(admin.error("POST /sessions", json!({})).await, "429 limit-exceeded");
    for settings in
        [json!({"max_session": 9}), json!({"api_key_env": "sk-1"}), json!({"model": "nope/m"})]
    {
        assert_eq!(operator.error("PUT /tenants/acme", settings).await, "400 invalid-input");
    }
    assert_eq!(operator.get("/tenants/acme").await, json!({"id": "acme", "max_sessions": 1}));

    assert_eq!(operator.error("DELETE /tenants/default", Value::Null).await, "403 forbidden");
    operator.ok("DELETE /tenants/acme", Value::Null).await;
    assert_eq!(stream.rest().await[0]["type"], "subscribed");
    assert_eq!(admin.error("GET /sessions", Value::Null).await, "401 forbidden");
    assert_eq!(column(&operator.get("/tenants").await, "id"), ["default"]);
}

#[tokio::test]
async fn an_admin_neither_makes_nor_sees_nor_revokes_an_operators_token() {
    let (server, admin) = start("").await;
    let operator = ApiClient::new(&server.address, &server.operator().await);
    assert_eq!(admin.error("POST /tokens", json!({"role": "operator"})).await, "403 forbidden");
    let made =
        admin.ok("POST /tokens", json!({"role": "user", "user": "ann", "expiresInS": 600})).await;
    assert!(made["expires"].is_string());
    let first = admin.get("/tokens?limit=1").await;
    let second = admin.get(&format!("/tokens?cursor={}", first["next"].as_str().unwrap())).await;
    assert_eq!([column(&first, "role"), column(&second, "role")], [["admin"], ["user"]]);
    assert_eq!(column(&second, "token"), [&Value::Null]);
    let all = operator.get("/tokens").await;
    let revoke = format!("DELETE /tokens/{}", all["items"][1]["id"].as_str().unwrap());
    assert_eq!(admin.error(&revoke, Value::Null).await, "404 token-not-found");
    operator.ok(&revoke, Value::Null).await;
    assert_eq!(operator.error("GET /tenants", Value::Null).await, "401 forbidden");
}
