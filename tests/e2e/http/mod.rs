//! The HTTP API. The stock web clients are in `tests/clients`, and the description's tests in `tests/openapi`.

mod access;
mod bad_input;
mod events;
mod jwt;
mod operators;
mod python;
mod sessions;
mod turns;
mod web_chat;

use serde_json::{Value, json};

use crate::support::{http_api::ApiClient, mock::Reply, server_process::ServerProcess};

/// A server, and a client of its admin.
async fn start(config: &str) -> (ServerProcess, ApiClient) {
    let server = ServerProcess::start(config).await;
    let admin = ApiClient::new(&server.address, &server.admin("default").await);
    (server, admin)
}

async fn user(server: &ServerProcess, name: &str) -> ApiClient {
    ApiClient::new(&server.address, &server.user("default", name).await)
}

/// The choices for a session with a client tool that needs approval.
pub fn with_refund_tool() -> Value {
    json!({"tools": [{"name": "refund", "description": "Refunds an order"}]})
}

pub fn refund_then_say(text: &str) -> [Reply; 2] {
    [Reply::call("refund", json!({"order": 17})), Reply::say(text)]
}

fn column<'a>(page: &'a Value, field: &str) -> Vec<&'a Value> {
    page["items"].as_array().unwrap().iter().map(|item| &item[field]).collect()
}
