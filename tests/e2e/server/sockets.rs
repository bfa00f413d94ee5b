//! WebSockets, and the TCP connections beneath them.

use std::time::Duration;

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::MountedServer;
use crate::support::{
    acp_client::{error_codes, prompt_params},
    program::with_timeout,
    server_process::ServerProcess,
};

#[tokio::test]
async fn a_session_continues_after_the_server_is_killed() {
    let mut server = ServerProcess::start("").await;
    let token = server.user("default", "ada").await;
    let mut client = server.connect(&token).await;
    let id = client.session().await;
    client.prompt(&id, "one").await;
    server.restart().await;
    assert_eq!(client.closed().await, None);
    server.connect(&token).await.prompt(&id, "two").await;
    assert_eq!(server.mock.last().texts(), ["one", "Hello from the mock.", "two"]);
}

#[tokio::test]
async fn an_oversized_message_gets_an_error_before_the_socket_closes() {
    let server = ServerProcess::start("limits.message_bytes = 10000").await;
    let mut client = server.connect(&server.admin("default").await).await;
    let id = client.session().await;
    client.prompt(&id, &"a".repeat(9000)).await;
    client.send("session/prompt", prompt_params(&id, &"a".repeat(8 << 20))).await;
    assert_eq!(client.closed().await, Some(1009));
    assert_eq!(error_codes(&client.inbox.last().unwrap()["error"]), "-32600 limit-exceeded");
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_is_dropped_and_a_quiet_one_is_kept() {
    let mounted =
        MountedServer::start(|server| server.client_timeout(Duration::from_secs(2))).await;
    let token = mounted.token().await;
    let mut quiet = mounted.connect(&token).await;
    let _unresponsive = mounted.socket_with_token(&token).await.unwrap();
    // Pings are answered only while the socket is read.
    tokio::select! {
        _ = quiet.closed() => panic!("the idle socket was closed"),
        () = mounted.wait_for_connections(1) => {}
    }
    quiet.ok("session/list", json!({})).await;
}

#[tokio::test]
async fn a_peer_that_never_finishes_its_request_is_dropped() {
    let mounted =
        MountedServer::start(|server| server.client_timeout(Duration::from_millis(50))).await;
    for start in ["", "PRI * HT", "GET /agents/healthz HTTP/1.1\r\nhost: a"] {
        let mut stream = TcpStream::connect(&mounted.address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        assert_eq!(with_timeout(stream.read(&mut [0])).await.unwrap_or(0), 0, "{start}");
    }
}
