use super::{ANSWER, start};
use crate::support::acp_client::{prompt_params, session_params};

#[tokio::test]
async fn after_a_kill_the_next_request_extends_the_one_before() {
    let (onbook, mut client, id) = start("").await;
    onbook.run("plugin install").arg(onbook.files.plugin("p", "MARK")).await.ok();
    for in_mid_answer in [false, true] {
        client.prompt(&id, "before").await;
        if in_mid_answer {
            let gate = onbook.mock.hold();
            client.send("session/prompt", prompt_params(&id, "cut off")).await;
            gate.reached().await;
        }
        let before = onbook.mock.last();
        client.child.kill().await.unwrap();

        client = onbook.acp().await;
        client.load(&id).await;
        client.prompt(&id, "after").await;
        assert!(onbook.mock.last().extends(&before) && before.system().contains("MARK"));
    }
}

#[tokio::test]
async fn a_session_is_read_by_any_process_and_changed_only_by_its_owner() {
    let (onbook, mut owner, id) = start("").await;
    owner.prompt(&id, "mine").await;
    let mut other = onbook.acp().await;
    for method in ["session/load", "session/prompt", "session/delete"] {
        assert_eq!(
            other.expect_error(method, prompt_params(&id, "hi")).await,
            "-32603 session-owned",
            "{method}"
        );
    }
    onbook.run("run hi --json --session").arg(&id).await.expect_error("session-owned");
    assert_eq!(other.transcript(&id).await, ["user: mine", ANSWER]);

    owner.ok("session/close", session_params(&id)).await;
    other.prompt(&id, "now mine").await;
    assert_eq!(
        owner.expect_error("session/prompt", prompt_params(&id, "hi")).await,
        "-32603 session-owned"
    );
}

#[tokio::test]
async fn an_idle_session_is_released_and_its_updates_resume_after_reloading() {
    let (onbook, mut client, id) = start("idle_unload_ms = 1").await;
    let taken = async {
        while onbook.run_with_mock("run one --session").arg(&id).await.status != Some(0) {}
    };
    crate::support::program::with_timeout(taken).await;
    client.prompt(&id, "two").await;
    assert_eq!(onbook.mock.last().texts(), ["one", "Hello from the mock.", "two"]);
    assert_eq!(client.updates(), ["agent_message_chunk: Hello from the mock.", "usage_update"]);
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_stores_the_partial_answer() {
    use crate::support::program::{CommandOutput, signal};

    let (onbook, mut client, id) = start("").await;
    let _gate = onbook.mock.hold();
    client.send("session/prompt", prompt_params(&id, "hi")).await;
    client.update("agent_message_chunk").await;
    signal(&client.child, nix::sys::signal::Signal::SIGTERM);
    CommandOutput::of(client.child.into_inner()).await.ok();
    assert_eq!(onbook.acp().await.transcript(&id).await, ["user: hi", "model: Hello "]);
}
