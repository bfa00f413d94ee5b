//! Stopping without losing an answer.

use std::time::Duration;

use serde_json::json;

use super::{Mounted, get, until};
use crate::support::{editor::said, served::Served};

async fn terminate(served: &Served) {
    served.terminate();
    until(async || get(&served.url("/readyz"), &[]).await.0 == 503).await;
}

#[tokio::test]
async fn after_sigterm_a_running_turn_finishes_and_nothing_new_starts() {
    let mut served = Served::start("server.drain_timeout_ms = 600000").await;
    let token = served.admin("default").await;
    let mut editor = served.connect(&token).await;
    let running = editor.session().await;
    let idle = editor.session().await;
    let gate = served.mock.hold();
    let prompt = editor.send("session/prompt", said(&running, "hi")).await;
    gate.reached().await;

    terminate(&served).await;
    assert_eq!(get(&served.url("/healthz"), &[]).await.0, 200);
    let bearer = format!("Bearer {token}");
    assert_eq!(served.socket(&[("authorization", &bearer)]).await.err(), Some(503));
    assert_eq!(editor.refused("session/prompt", said(&idle, "hi")).await, "-32603 shut-down");
    gate.release();
    assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "end_turn"})));
    assert_eq!((editor.closed().await, served.exited().await), (Some(1001), Some(0)));
}

#[tokio::test]
async fn the_deadline_or_a_second_signal_cancels_a_turn_and_stores_what_it_said() {
    for (deadline, signals_twice) in [(50, false), (600_000, true)] {
        let mut served = Served::start(&format!("server.drain_timeout_ms = {deadline}")).await;
        let token = served.admin("default").await;
        let mut editor = served.connect(&token).await;
        let id = editor.session().await;
        let _gate = served.mock.hold();
        let prompt = editor.send("session/prompt", said(&id, "hi")).await;
        editor.update("agent_message_chunk").await;
        if signals_twice {
            terminate(&served).await;
        }
        served.terminate();
        assert_eq!(editor.response(prompt).await, Ok(json!({"stopReason": "cancelled"})));
        assert_eq!((editor.closed().await, served.exited().await), (Some(1001), Some(0)));
        served.restart().await;
        let stored = served.connect(&token).await.transcript(&id).await;
        assert_eq!(stored[stored.len() - 2..], ["user: hi", "model: Hello "]);
    }
}

#[tokio::test]
async fn a_drain_gives_event_streams_their_last_answers() {
    let mounted = Mounted::start(|server| server).await;
    let http = mounted.http().await;
    let id = mounted.session().await.id().to_string();
    let mut events = http.listen(Some(&id)).await;
    let gate = mounted.mock.hold();
    http.call(1, "session/prompt", said(&id, "hi")).await;
    gate.reached().await;
    mounted.server.drain(Duration::ZERO).await.unwrap();
    assert_eq!(events.next_with_id().await["result"], json!({"stopReason": "cancelled"}));
    assert_eq!(events.next().await, None);
}
