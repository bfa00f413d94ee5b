//! Traces, as a collector receives them.

use axum::{Router, body::Bytes, routing::post};
use tokio::{net::TcpListener, sync::mpsc};

use crate::support::{mock::Reply, program::Program, server_process::ServerProcess};

#[tokio::test]
async fn spans_of_turns_requests_and_calls_are_exported_without_message_text() {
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
    server.mock.script([Reply::call("read", r#"{"path": "private.txt"}"#).usage(9, 0, 2)]);
    client.prompt(&id, "a private matter").await;
    server.terminate();
    assert_eq!((client.closed().await, server.wait_for_exit().await), (Some(1001), Some(0)));

    let sent: Vec<u8> = std::iter::from_fn(|| exports.try_recv().ok()).flatten().collect();
    let sent = String::from_utf8_lossy(&sent);
    for (words, count) in [
        ("invoke_agent default", 1),
        ("chat mock", 2),
        ("execute_tool read", 1),
        ("gen_ai.operation.name", 4),
        ("gen_ai.conversation.id", 4),
        ("gen_ai.provider.name", 2),
        ("gen_ai.usage.input_tokens", 3),
        ("gen_ai.tool.call.id", 1),
        ("tool_error", 1),
        ("private", 0),
        ("Hello", 0),
    ] {
        assert_eq!(sent.matches(words).count(), count, "{words}");
    }
}
