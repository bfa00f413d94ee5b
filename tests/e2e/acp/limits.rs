//! Limits on the memory that a client can make the server use.

use onbook::{
    Identity, Runtime, SessionOptions,
    acp::{ClientTransport, serve},
};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    task::LocalSet,
    time::{Duration, sleep},
};

use super::start;
use crate::support::{
    acp_client::{error_codes, prompt_params},
    scratch::ScratchDir,
};

#[tokio::test]
async fn session_metadata_and_mcp_server_lists_have_size_limits() {
    let (_onbook, mut client, id) = start("").await;
    let cwd = client.cwd.clone();
    // `{"a":""}` has 8 bytes.
    let metadata = |bytes: usize| json!({"metadata": {"a": "x".repeat(bytes - 8)}});
    client.session_with(metadata(65_536)).await;
    let params = json!({"cwd": cwd, "_meta": {"onbook": metadata(65_537)}});
    assert_eq!(client.expect_error("session/new", params).await, "-32603 limit-exceeded");

    let servers = |kib: usize| {
        let server = json!({"name": "s", "command": "none", "args": ["x".repeat(kib << 10)]});
        json!({"sessionId": id, "cwd": cwd, "mcpServers": [server]})
    };
    client.ok("session/resume", servers(255)).await;
    for method in ["session/new", "session/load", "session/resume", "session/fork"] {
        assert_eq!(client.expect_error(method, servers(256)).await, "-32603 limit-exceeded");
    }
    let listed = client.ok("session/list", json!({})).await;
    assert_eq!(listed["sessions"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn request_ids_count_towards_the_pending_bytes_limit() {
    let (onbook, mut client, id) = start("limits.message_bytes = 10000").await;
    let _gate = onbook.mock.hold();
    for number in 1..=9 {
        let name = number.to_string().repeat(9500);
        let params = prompt_params(&id, "hi");
        let frame =
            json!({"jsonrpc": "2.0", "id": name, "method": "session/prompt", "params": params});
        client.write(frame.to_string()).await;
    }
    let refused = client.take(|frame| frame["id"].is_string()).await;
    assert!(refused["id"].as_str().unwrap().starts_with('9'));
    assert_eq!(error_codes(&refused["error"]), "-32603 limit-exceeded");
}

/// A replay that contains the late message must have been built after that message was added.
#[tokio::test(start_paused = true)]
async fn history_replays_apply_backpressure_even_for_notifications() {
    const LOADS: usize = 64;
    let test = async {
        let runtime = Runtime::builder().on_this_thread().start().await;
        let files = ScratchDir::new();
        let runtime = runtime.unwrap();
        let tenant = runtime.tenant("default").open().await.unwrap();
        let session = tenant.sessions().create(SessionOptions::new(files.project())).await.unwrap();
        session.synthetic(&"x".repeat(70_000), false).await.unwrap();

        let (requests, incoming) = mpsc::channel(LOADS);
        let (outgoing, mut frames) = mpsc::channel(1);
        let params = json!({"sessionId": session.id()});
        let load = json!({"jsonrpc": "2.0", "method": "session/load", "params": params});
        for _ in 0..LOADS {
            requests.try_send(load.to_string().into_bytes()).unwrap();
        }
        drop(requests);
        let read = async {
            for _ in 0..8 {
                frames.recv().await.unwrap();
                // The paused clock advances only once the server is idle.
                sleep(Duration::from_millis(1)).await;
            }
            session.synthetic("LATE", false).await.unwrap();
            let mut rest = Vec::new();
            while let Some(lines) = frames.recv().await {
                rest.extend(lines);
            }
            rest
        };
        let admin = Identity::admin(tenant.id().clone(), None);
        let ((), rest) =
            tokio::join!(serve(&tenant, admin, ClientTransport::Network, incoming, outgoing), read);
        let frames = serde_json::Deserializer::from_slice(&rest).into_iter::<Value>();
        let is_late = |frame: &Value| frame["params"]["update"]["content"]["text"] == "LATE";
        let late = frames.map(Result::unwrap).filter(is_late).count();
        // 32 replays may be in progress, in addition to the 8 already read and a few in the
        // channel.
        assert!(late >= LOADS - 32 - 8 - 4, "only {late} replays waited");
    };
    LocalSet::new().run_until(test).await;
}
