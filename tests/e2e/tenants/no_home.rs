//! A runtime without a home, which has no default workspaces and copies no plugins.

use std::{fs, os::unix::fs::symlink};

use onbook::{
    ErrorCode, Identity, Runtime, SessionOptions, Tenant,
    acp::{ClientTransport, serve},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{mock::Mock, scratch::ScratchDir};

/// Sends one request as an admin, and returns its Onbook error code, or null on success.
async fn error_code_of(
    tenant: &Tenant,
    transport: ClientTransport,
    method: &str,
    params: &Value,
) -> Value {
    let (requests, incoming) = mpsc::channel(1);
    let (outgoing, mut frames) = mpsc::channel(64);
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    requests.send(request.to_string().into_bytes()).await.unwrap();
    drop(requests);
    let admin = Identity::admin(tenant.id().clone(), None);
    serve(tenant, admin, transport, incoming, outgoing).await;
    let mut sent = Vec::new();
    while let Some(lines) = frames.recv().await {
        sent.extend(lines);
    }
    let frames = serde_json::Deserializer::from_slice(&sent).into_iter::<Value>();
    frames.map(Result::unwrap).find(|it| it["id"] == 1).unwrap()["error"]["data"]["code"].clone()
}

#[tokio::test]
async fn a_network_client_cannot_give_paths_until_its_tenant_has_a_workspace() {
    let runtime = Runtime::builder().start().await.unwrap();
    let files = ScratchDir::new();
    let cwd = files.project();
    let source = files.plugin("p", "RULES");
    let with_workspace = runtime.tenant("walled").workspace(files.path(""));
    for (tenant, transport, expected) in [
        (runtime.tenant("acme"), ClientTransport::Network, json!("forbidden")),
        (runtime.tenant("acme"), ClientTransport::Stdio, Value::Null),
        (runtime.tenant("default"), ClientTransport::Network, Value::Null),
        (with_workspace, ClientTransport::Network, Value::Null),
    ] {
        let tenant = tenant.open().await.unwrap();
        let session = tenant.sessions().create(SessionOptions::new(&cwd)).await.unwrap();
        let folders =
            json!({"sessionId": session.id(), "cwd": cwd, "additionalDirectories": [cwd]});
        for (method, params) in [
            ("session/new", &json!({"cwd": cwd})),
            ("session/load", &folders),
            ("session/resume", &folders),
            ("session/fork", &folders),
            ("_onbook/plugin/install", &json!({"source": source})),
        ] {
            assert_eq!(
                error_code_of(&tenant, transport, method, params).await,
                expected,
                "{method}"
            );
        }
        let plain = json!({"sessionId": session.id(), "cwd": cwd});
        assert_eq!(error_code_of(&tenant, transport, "session/resume", &plain).await, Value::Null);
    }
}

#[tokio::test]
async fn a_skill_is_not_read_through_a_symlink_that_replaced_its_plugin() {
    let mock = Mock::start().await;
    let files = ScratchDir::new();
    let runtime = Runtime::builder().model(mock.model()).start().await.unwrap();
    let acme = runtime.tenant("acme").workspace(files.project()).open().await.unwrap();
    for folder in ["project/p", "rival"] {
        files.write(
            format!("{folder}/skills/s/SKILL.md"),
            "---\nname: s\ndescription: d\n---\nText",
        );
    }
    let source = files.path("project/p");
    acme.plugins().install(&source).await.unwrap();
    let session = acme.sessions().create(SessionOptions::new(files.project())).await.unwrap();
    let typed = json!({"sessionId": session.id(), "prompt": [{"type": "text", "text": "/s"}]});
    assert_eq!(
        error_code_of(&acme, ClientTransport::Network, "session/prompt", &typed).await,
        Value::Null
    );

    fs::remove_dir_all(&source).unwrap();
    symlink(files.path("rival"), &source).unwrap();
    let code = error_code_of(&acme, ClientTransport::Network, "session/prompt", &typed).await;
    assert_eq!((code, mock.requests().len()), (json!(ErrorCode::Forbidden), 1));
}
