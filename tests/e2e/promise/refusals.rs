//! A stale request is not sent, and the way out that its refusal names works.

use std::time::Duration;

use onbook::{
    OnStale,
    PluginUpdates::{Append, Frozen, Live},
    RuntimeBuilder, WarningCode,
};

use super::*;
use crate::support::{
    chat::error_code,
    faults::{Faults, Hold, Op},
    markers::turn_warning_codes,
    mock::{DEFAULT_ANSWER, Reply},
};

const BINDING_RECORD: &str = r#"{"bound":"#;

fn short_deadline(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.convergence_timeout(Duration::from_millis(300))
}

/// A stored session with the marker `old`, in a tenant whose plugin now has `new`.
async fn outdated_session(env: &TestEnv) -> Session {
    env.install("kit", "@old").await;
    let session = env.session().await;
    session.unload().await;
    env.install("kit", "@new").await;
    session
}

/// An outdated session whose refresh waits for the hold.
async fn stalled_session(env: &TestEnv, faults: &Faults) -> (Session, Hold) {
    (outdated_session(env).await, faults.hold(Op::ReadProject))
}

/// A session with a turn behind it, on a profile that has since gone with its plugin.
async fn orphaned_session(env: &TestEnv) -> Session {
    env.install_files("kit", &[("agents/checker.md", &agent("checker", "", "@checker"))]).await;
    let session = env.session_on("checker").await;
    env.ask(&session, "First").await;
    env.tenant.plugins().remove("kit").await.unwrap();
    session
}

#[tokio::test]
async fn a_missed_deadline_refuses_the_turn_and_the_prompt_can_be_sent_again() {
    let (env, faults) = TestEnv::faulty_with(short_deadline).await;
    let (session, hold) = stalled_session(&env, &faults).await;
    env.assert_refused(&session, "again").await;
    hold.release();
    let sent = env.ask(&session, "Again").await;
    assert_eq!((sent.markers(), sent.texts()), ("new".into(), vec!["Again".into()]));
}

#[tokio::test]
async fn a_host_that_proceeds_sends_the_last_good_prompt_after_a_missed_deadline() {
    let setup = |builder| short_deadline(builder).on_stale(OnStale::Proceed);
    let (env, faults) = TestEnv::faulty_with(setup).await;
    let (session, _hold) = stalled_session(&env, &faults).await;
    assert_eq!(turn_warning_codes(&session).await, [WarningCode::ConvergenceTimeout]);
    assert_eq!(env.mock.last().markers(), "old");
}

#[tokio::test]
async fn a_refresh_that_fails_refuses_the_turn_until_the_profile_is_corrected() {
    let env = TestEnv::start().await;
    env.files.system_md("@first");
    env.reload().await;
    let session = env.session().await;
    env.files.system_md(&"${os}".repeat(2000));
    assert_eq!(env.reload().await.failed, [session.id().clone()]);
    env.assert_refused(&session, "correct the profile").await;

    env.files.system_md("@corrected");
    assert_eq!(env.reload().await.converged, 1);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "corrected");
}

#[tokio::test]
async fn a_refresh_that_cannot_be_stored_sends_nothing_and_the_prompt_can_be_sent_again() {
    let (env, faults) = TestEnv::faulty().await;
    let session = outdated_session(&env).await;
    for _ in 0..10 {
        faults.fail(Op::Append.with(BINDING_RECORD));
    }
    env.assert_refused(&session, "send the prompt again").await;
    faults.heal();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "new");
}

#[tokio::test]
async fn a_session_whose_profile_is_gone_goes_on_with_another_and_keeps_its_history() {
    let mut env = TestEnv::start().await;
    let session = orphaned_session(&env).await;
    env.assert_refused(&session, "`Session::set_profile`").await;
    assert_eq!(error_code(session.compact().await), ErrorCode::StaleBinding);
    assert_eq!(error_code(session.set_profile("nobody").await), ErrorCode::ProfileNotFound);
    env.assert_refused(&session, "no profile \"checker\"").await;

    session.set_profile("default").await.unwrap();
    env.restart().await;
    let sent = env.ask(&env.reopen(&session).await, "Second").await;
    assert_eq!(sent.markers(), "");
    assert_eq!(sent.texts(), ["First", DEFAULT_ANSWER, "Second"]);
}

#[tokio::test]
async fn a_session_whose_profile_is_gone_goes_on_when_it_is_brought_back() {
    let env = TestEnv::start().await;
    let session = orphaned_session(&env).await;
    env.assert_refused(&session, "bring the profile back").await;
    assert_eq!(env.install_files("kit", &[]).await.converged, 1);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "checker");
}

#[tokio::test]
async fn a_session_whose_project_profile_is_gone_goes_on_when_its_file_is_back() {
    let env = TestEnv::start().await;
    env.files.agent_file("project/.agents", "local", "@first");
    let session = env.session_on("local").await;
    session.unload().await;
    env.files.remove("project/.agents/agents/local.md");
    env.assert_refused(&session, "a project's needs a reload of the session").await;
    env.files.agent_file("project/.agents", "local", "@second");
    session.reload().await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "second");
}

#[tokio::test]
async fn another_profile_changes_prompt_and_tools_however_the_session_follows_plugins() {
    let env = TestEnv::start().await;
    env.files.write("project/.agents/agents/local.md", agent("local", "tools: [read]", "@local"));
    for updates in [Live, Append, Frozen] {
        let session = env.create(env.options().plugin_updates(updates)).await;
        env.ask(&session, "Hi").await;
        session.set_profile("local").await.unwrap();
        let sent = env.ask(&session, "Hi").await;
        assert_eq!((sent.system(), sent.tools()), ("@local".into(), vec!["read".into()]));
    }
}

#[tokio::test]
async fn an_agent_whose_profile_is_gone_holds_up_no_other_agent_of_its_session() {
    let env = TestEnv::start().await;
    env.install_files("kit", &[("agents/checker.md", &agent("checker", "", "@checker"))]).await;
    let session = env.session().await;
    let checker = session.start_agent("checker").await.unwrap();
    env.tenant.plugins().remove("kit").await.unwrap();
    env.install("style", "@style").await;

    let turn = checker.prompt("Hi").await.unwrap();
    assert_eq!(error_code(turn.finish().await), ErrorCode::StaleBinding);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "style");
}

#[tokio::test]
async fn a_damaged_catalog_refuses_turns_until_it_is_repaired() {
    let mut env = TestEnv::start().await;
    env.files.system_md("@tenant");
    env.reload().await;
    env.install("kit", "@kit").await;
    let stored = env.session().await;
    env.files.damage_catalog();
    env.restart().await;

    let sessions = [env.reopen(&stored).await, env.session().await];
    for session in &sessions {
        env.assert_refused(session, "`onbook plugin repair`").await;
    }
    let report = env.tenant.plugins().repair().await.unwrap();
    assert_eq!(messages(&report.diagnostics, "plugins-lost").len(), 1);
    for session in &sessions {
        assert_eq!(env.ask(session, "Hi").await.markers(), "tenant");
    }
    env.install("kit", "@kit").await;
    assert_eq!(env.ask(&sessions[0], "Hi").await.markers(), "tenant kit");
}

#[tokio::test]
async fn a_process_that_read_the_catalog_before_the_damage_repairs_it_without_loss() {
    let env = TestEnv::start().await;
    env.install("kit", "@kit").await;
    env.files.damage_catalog();
    let other = env.second_process().await;
    let session = other.session().await;
    other.assert_refused(&session, "`onbook plugin repair`").await;

    assert_eq!(env.tenant.plugins().repair().await.unwrap().diagnostics, []);
    assert_eq!(other.ask(&session, "Hi").await.markers(), "kit");
}

#[tokio::test]
async fn a_repair_refuses_to_touch_a_sound_catalog() {
    let env = TestEnv::start().await;
    let generation = env.install("kit", "@kit").await.generation;
    assert_eq!(error_code(env.tenant.plugins().repair().await), ErrorCode::InvalidInput);
    assert_eq!(env.tenant.plugins().list().await.unwrap().generation, generation);
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "kit");
}

#[tokio::test]
async fn a_catalog_that_cannot_be_read_refuses_turns_until_it_can() {
    let (mut env, faults) = TestEnv::faulty().await;
    env.install("kit", "@kit").await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    env.restart().await;
    let session = env.session().await;
    env.assert_refused(&session, "send the prompt again").await;
    faults.heal();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "kit");
}

#[tokio::test]
async fn a_failing_context_hook_refuses_steps_and_summaries_until_it_works() {
    let weather = WeatherHook::saying("@rain");
    let hook = weather.clone();
    let env = TestEnv::with(move |builder| builder.context_hook(hook.clone())).await;
    let session = env.session().await;
    env.ask(&session, "Hi").await;

    *weather.0.lock() = None;
    env.assert_refused(&session, "context hook weather failed: no forecast").await;
    env.mock.script([Reply::say("A summary.")]);
    assert_error(session.compact().await, ErrorCode::StaleBinding, "when the hook works");
    assert_eq!(env.mock.requests().len(), 1);

    *weather.0.lock() = Some("@sun");
    assert_contains(&env.ask(&session, "Hi").await.reminders()[1], "@sun");
}

#[tokio::test]
async fn a_host_that_proceeds_skips_a_failing_context_hook_and_warns() {
    let env = TestEnv::with(|builder| {
        builder.context_hook(WeatherHook::default()).on_stale(OnStale::Proceed)
    })
    .await;
    assert_eq!(turn_warning_codes(&env.session().await).await, [WarningCode::ContextHookFailed]);
}
