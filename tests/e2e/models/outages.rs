//! Retries, the back-off that turns share, and fallbacks.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use onbook::{
    Event, FailureKind, Memory, OpenAi, Result, StopReason, UsageGroup, UsageQuery, WarningCode,
    model::{Delta, DeltaStream, Model, Request},
};
use tokio::net::TcpSocket;

use super::{
    FinishedTurn, add_fallback, assert_rebuilt_exactly, read, request_count, run_turn,
    set_tenant_model,
};
use crate::support::{
    chat::Chat,
    env::TestEnv,
    mock::{DEFAULT_ANSWER, Mock, Reply},
};

fn rate_limited() -> Reply {
    Reply::error(429, "Rate limit reached for requests. Please try again later.")
}

fn overloaded() -> Reply {
    Reply::error(503, "The server is overloaded or not ready yet.")
}

/// Makes the mock give `reply` for `length` after its first request. Returns a count of those replies.
fn start_outage(mock: &Mock, length: Duration, reply: Reply) -> Arc<AtomicUsize> {
    let refused = Arc::<AtomicUsize>::default();
    let count = refused.clone();
    let start = OnceLock::new();
    mock.intercept(move |_| {
        if start.get_or_init(Instant::now).elapsed() >= length {
            return None;
        }
        count.fetch_add(1, Relaxed);
        Some(reply.clone())
    });
    refused
}

/// Returns how many requests the server got during the outage.
async fn outlast_outage(sessions: usize, length: Duration, reply: Reply) -> usize {
    let env = TestEnv::with(|builder| builder.store(Memory::new())).await;
    let sessions = join_all((0..sessions).map(|_| env.session())).await;
    let refused = start_outage(&env.mock, length, reply);
    let start = Instant::now();
    for turn in join_all(sessions.iter().map(|session| run_turn(session, "a"))).await {
        assert_eq!(turn.outcome().text, DEFAULT_ANSWER);
    }
    let refused = refused.load(Relaxed);
    println!("{refused} requests in an outage of {length:?}; done after {:.1?}", start.elapsed());
    assert_eq!(env.mock.requests().len(), refused + sessions.len());
    refused
}

#[tokio::test]
async fn five_hundred_turns_outlast_five_seconds_of_rate_limits_with_few_requests() {
    assert!(outlast_outage(500, Duration::from_secs(5), rate_limited()).await <= 2 * 500);
}

#[tokio::test]
#[ignore = "takes over 20 seconds"]
async fn five_hundred_turns_outlast_twenty_seconds_of_rate_limits_with_few_requests() {
    assert!(outlast_outage(500, Duration::from_secs(20), rate_limited()).await <= 2 * 500);
}

#[tokio::test]
async fn turns_back_off_together_even_if_the_server_asks_for_no_wait() {
    let reply = rate_limited().header("retry-after", 0);
    assert!(outlast_outage(50, Duration::from_secs(3), reply).await <= 2 * 50);
}

#[tokio::test]
async fn a_turn_waits_as_long_as_the_server_asks() {
    let chat = Chat::start("default").await;
    chat.script([rate_limited().header("retry-after", 1)]);
    let start = Instant::now();
    let turn = run_turn(&chat, "a").await;
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(turn.warning_codes(), [WarningCode::ModelRetry]);
    assert_eq!(chat.requests(), ["a", "a"]);
}

#[tokio::test]
async fn retries_are_bounded_by_time_and_not_by_a_count() {
    let limit = Duration::from_secs(2);
    let chat = Chat::with("default", move |builder| builder.model_retry_time(limit)).await;
    chat.env.mock.intercept(|_| Some(overloaded()));
    assert_eq!(run_turn(&chat, "a").await.failure_kind(), FailureKind::Unavailable);
    assert!((2..10).contains(&request_count(&chat)), "{}", request_count(&chat));

    let chat = Chat::start("default").await;
    chat.script(vec![overloaded(); 4]);
    assert_eq!(run_turn(&chat, "a").await.outcome().text, DEFAULT_ANSWER);
}

#[tokio::test]
async fn a_turn_that_waits_for_another_turns_outage_sends_nothing_and_can_be_cancelled()
-> Result<()> {
    let chat = Chat::start("default").await;
    chat.script([rate_limited().header("retry-after", 100)]);
    let other = chat.env.session().await;
    let mut turns = Vec::new();
    for session in [&chat.session, &other] {
        let mut turn = session.prompt("a").await?;
        while !matches!(turn.next().await.unwrap(), Event::Warning(_)) {}
        turns.push(turn);
    }
    for turn in turns {
        turn.cancel();
        assert_eq!(turn.finish().await?.stop, StopReason::Cancelled);
    }
    assert_eq!(request_count(&chat), 1);
    Ok(())
}

#[tokio::test]
async fn an_endpoint_that_has_never_accepted_a_connection_fails_in_seconds() {
    // The port is this test's own, and nothing listens on it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let chat = Chat::start("default").await;
    set_tenant_model(&chat, OpenAi::new("mock").base_url(&url).unwrap()).await;
    let start = Instant::now();
    assert_eq!(run_turn(&chat, "a").await.failure_kind(), FailureKind::Unreachable);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[tokio::test]
async fn a_fallback_takes_over_after_two_attempts_and_gets_the_usage() -> Result<()> {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    chat.env.files.write("project/notes.txt", "Notes.");
    chat.script([overloaded(), overloaded()]);
    backup.script([read("notes.txt").usage(30, 0, 3), Reply::say("Read.").usage(40, 0, 4)]);
    let turn = run_turn(&chat, "a").await;
    assert_eq!(turn.outcome().text, "Read.");
    assert_eq!(turn.warning_codes(), [WarningCode::ModelRetry, WarningCode::ModelFallback]);
    assert_eq!((request_count(&chat), backup.requests().len()), (2, 2));

    let totals = chat.env.tenant.usage(UsageQuery::by([UsageGroup::Model])).await?;
    let totals = totals.iter().map(|it| (it.model.as_deref().unwrap(), it.input, it.output));
    assert_eq!(Vec::from_iter(totals), [("backup", 70, 7), ("openai/mock", 0, 0)]);
    assert_eq!(chat.env.tenant.models(), ["openai/mock"]);

    // The next turn starts with the first choice again.
    assert_eq!(run_turn(&chat, "b").await.outcome().text, DEFAULT_ANSWER);
    assert_eq!((request_count(&chat), backup.requests().len()), (3, 2));
    assert_rebuilt_exactly(&chat, &[&chat.env.mock, &backup]).await;
    Ok(())
}

#[tokio::test]
async fn a_fallback_takes_over_a_request_that_the_first_choice_refuses_for_no_known_cause() {
    let chat = Chat::start("default").await;
    let backup = add_fallback(&chat).await;
    chat.env.mock.intercept(|_| Some(Reply::error(400, "Something about this is wrong.")));
    backup.script([Reply::say("Here.")]);
    assert_eq!(run_turn(&chat, "a").await.outcome().text, "Here.");
}

#[tokio::test]
async fn a_broken_fallback_does_not_end_the_wait_for_the_first_choice() {
    for broken in [Reply::error(401, "Incorrect API key provided"), Reply::error(400, "No.")] {
        let chat = Chat::start("default").await;
        let backup = add_fallback(&chat).await;
        backup.intercept(move |_| Some(broken.clone()));
        chat.script(vec![overloaded(); 3]);
        assert_eq!(run_turn(&chat, "a").await.outcome().text, DEFAULT_ANSWER);
        assert_eq!((request_count(&chat), backup.requests().len()), (4, 1));
    }
}

/// Shows that it is thinking, is silent for three times the timeout of its test, and then answers.
struct SlowThinker;

impl Model for SlowThinker {
    fn name(&self) -> &str {
        "thinker"
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        let answer = stream::once(async {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            stream::iter([Delta::Text("Done.".into()), Delta::Stop(StopReason::EndTurn)])
        });
        stream::iter([Delta::Thinking]).chain(answer.flatten()).map(Ok).boxed()
    }
}

#[tokio::test]
async fn a_stream_that_shows_thinking_is_not_stalled() -> Result<()> {
    let timeout = Duration::from_millis(500);
    let env = TestEnv::with(move |builder| builder.model(SlowThinker).model_timeout(timeout)).await;
    let turn = FinishedTurn::of(env.session().await.prompt("a").await?).await;
    assert_eq!((&*turn.outcome().text, turn.warning_codes()), ("Done.", vec![]));
    Ok(())
}
