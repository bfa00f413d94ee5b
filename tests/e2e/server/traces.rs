//! Traces, as a collector receives them.

use axum::{Router, body::Bytes, routing::post};
use tokio::{net::TcpListener, sync::mpsc};

use crate::support::{program::Program, server_process::ServerProcess};

#[tokio::test]
async fn turn_and_request_spans_are_exported_without_message_text() {
    let (sender, mut exports) = mpsc::unbounded_channel();
    let collect = move |body: Bytes| async move { sender.send(body).unwrap() };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let collector = Router::new().route("/v1/traces", post(collect));
    tokio::spawn(axum::serve(listener, collector).into_future());

    let program = Program::new().await;
    let mut server =
        ServerProcess::with(program, |it| it.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)).await;
    let mut client = server.connect(&server.admin("default").await).await;
    let id = client.session().await;
    client.prompt(&id, "a private matter").await;
    server.terminate();
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));

    let sent: Vec<u8> = std::iter::from_fn(|| exports.try_recv().ok()).flatten().collect();
    let sent = String::from_utf8_lossy(&sent);
    // In protobuf a span's name follows `*` and its length.
    let words = ["*\x04turn", "*\x07request", &id, "input_tokens", "private", "Hello"];
    assert_eq!(words.map(|word| sent.matches(word).count()), [1, 1, 1, 1, 0, 0]);
}
