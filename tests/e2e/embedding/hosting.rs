//! Runtimes in a host's process, and tenants in a runtime.

use futures_util::{FutureExt, future::join_all};
use onbook::{ErrorCode, Event, Runtime, SessionOptions};

use super::{error_code, plugin};
use crate::support::{env::TestEnv, faults::Op, scratch::ScratchDir};

/// Runs each step in a separate task, as a service would.
async fn two_runtimes_share_nothing() {
    let files = ScratchDir::new();
    let start = |name: &'static str| {
        let options = SessionOptions::new(files.project());
        tokio::spawn(async move {
            let runtime = Runtime::builder().start().await.unwrap();
            let acme = runtime.tenant("acme").open().await.unwrap();
            acme.plugins().install_from_memory(plugin(name)).await.unwrap();
            (runtime, acme.sessions().create(options).await.unwrap())
        })
    };
    let (left, right) = tokio::try_join!(start("larch"), start("rowan")).unwrap();
    let other_tenant =
        left.0.tenant("acme").open().await.unwrap().sessions().open(right.1.id()).await;
    assert_eq!(error_code(other_tenant), Some(ErrorCode::SessionNotFound));

    for ((runtime, session), expected) in [(left, [true, false]), (right, [false, true])] {
        let rest = tokio::spawn(async move {
            let text = session.prompt("Hi").await.unwrap().finish().await.unwrap().text;
            runtime.shutdown().await.unwrap();
            text
        });
        let text = rest.await.unwrap();
        assert_eq!(["larch", "rowan"].map(|name| text.contains(name)), expected);
    }
}

#[tokio::test(flavor = "current_thread")]
async fn two_runtimes_work_inside_a_current_thread_tokio() {
    two_runtimes_share_nothing().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_runtimes_work_inside_a_multi_thread_tokio() {
    two_runtimes_share_nothing().await;
}

#[tokio::test]
async fn each_tenants_requests_carry_only_its_own_plugins_and_key() {
    let env = &TestEnv::start().await;
    join_all(["a", "b", "keyless"].map(async |id| {
        let model = env.mock.model();
        let model = if id == "keyless" { model } else { model.api_key(id) };
        let tenant = env.tenant_builder(id).model(model).open().await.unwrap();
        let session = env.session_of(&tenant).await;
        let same_id = plugin("kit").instructions(&format!("@{id}"));
        assert_eq!(tenant.plugins().install_from_memory(same_id).await.unwrap().converged, 1);
        env.ask(&session, "Hi").await;
    }))
    .await;
    let requests = env.mock.requests();
    let seen =
        requests.iter().map(|it| format!("{} {:?}", it.markers(), it.header("authorization")));
    let mut seen: Vec<_> = seen.collect();
    seen.sort();
    assert_eq!(seen, [r#"a Some("Bearer a")"#, r#"b Some("Bearer b")"#, "keyless None"]);
}

#[tokio::test]
async fn a_tenant_gets_no_events_from_another_even_with_the_same_session_id() {
    let env = TestEnv::start().await;
    let acme = env.tenant_builder("acme").open().await.unwrap();
    let session = env.session().await;
    let duplicate = acme.sessions().import(&session.export().await.unwrap()).await.unwrap();
    let mut changes = acme.plugins().changes();
    let mut updates = duplicate.subscribe().await.unwrap();
    env.install("kit", "@kit").await;
    env.ask(&session, "Hi").await;
    assert!(changes.next().now_or_never().is_none() && updates.next().now_or_never().is_none());
    assert_eq!(error_code(acme.plugins().disable("kit").await), Some(ErrorCode::PluginNotFound));

    acme.plugins().install_from_memory(plugin("own")).await.unwrap();
    assert_eq!(env.ask(&duplicate, "Hi").await.markers(), "own");
    assert!(changes.next().await.is_some() && updates.next().await.is_some());
}

#[cfg(all(feature = "cli", target_os = "linux"))]
#[tokio::test]
async fn shell_commands_inherit_no_api_keys() {
    use crate::support::{mock::Reply, program::Program};
    let file = "tenants.a = { api_key_env = 'A_PASS', allow_commands = true }";
    let onbook = Program::configured(file).await;
    onbook.mock.script([Reply::call("shell", r#"{"command": "export -p"}"#)]);
    let invocation = onbook.run_with_mock("run hi --yes --tenant a").env("PATH", "/usr/bin:/bin");
    invocation.env("A_PASS", "dummy-a").env("OPENAI_API_KEY", "dummy-all").await.ok();
    let sent = onbook.mock.last();
    let seen = onbook.mock.last().results().concat();
    assert_eq!(sent.header("authorization"), Some("Bearer dummy-a"));
    assert!(
        seen.contains("PATH=") && !seen.contains("A_PASS") && !seen.contains("OPENAI"),
        "{seen}"
    );
}

#[tokio::test]
async fn a_second_shutdown_waits_for_the_answers_that_the_first_is_storing() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    let _gate = env.mock.hold();
    let mut turn = session.prompt("Hi").await.unwrap();
    while !matches!(turn.next().await.unwrap(), Event::Text(_)) {}
    let storing = faults.hold(Op::Append);
    // Drop the first shutdown, as happens when a second signal arrives.
    tokio::select! {
        _ = env.runtime.shutdown() => panic!("the shutdown did not wait for the commit"),
        () = storing.reached() => {}
    }
    let (stopped, ()) = tokio::join!(biased; env.runtime.shutdown(), async { storing.release() });
    stopped.unwrap();
    let after = env.second_process().await;
    let stored = after.reopen(&session).await.transcript().await.unwrap();
    assert_eq!(stored.last().unwrap().text, "Hello ");
}
