//! A failed read never drops text from a prompt without a warning.

use onbook::{
    ErrorCode, OnStale, PluginUpdates,
    WarningCode::{PluginStateUnavailable, ProjectFileSkipped, RefreshFailed},
};

use crate::support::{chat::error_code, env::TestEnv, faults::Op, markers::turn_warning_codes};

#[tokio::test]
async fn with_proceed_and_no_plugin_state_a_new_session_warns_and_catches_up() {
    let (mut env, faults) = TestEnv::faulty_with(|it| it.on_stale(OnStale::Proceed)).await;
    env.install("p", "@plugin").await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    env.restart().await;

    let session = env.session().await;
    assert_eq!(turn_warning_codes(&session).await, [PluginStateUnavailable, RefreshFailed]);
    assert_eq!(env.mock.last().markers(), "");

    faults.heal();
    assert_eq!(turn_warning_codes(&session).await, []);
    assert_eq!(env.mock.last().markers(), "plugin");
}

#[tokio::test]
async fn with_proceed_and_no_plugin_state_a_restored_session_keeps_its_plugin_text() {
    let (mut env, faults) = TestEnv::faulty_with(|it| it.on_stale(OnStale::Proceed)).await;
    env.install("p", "@plugin").await;
    let session = env.session().await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    env.restart().await;

    let session = env.reopen(&session).await;
    assert!(session.reload().await.is_err());
    assert_eq!(env.ask(&session, "Hi").await.markers(), "plugin");
}

#[tokio::test]
async fn tenant_files_read_during_an_outage_are_used_after_it() {
    let (mut env, faults) = TestEnv::faulty().await;
    // First with no catalog in the store, then with an older one.
    for version in ["first", "second"] {
        env.files.system_md(version);
        faults.fail(Op::Catalog);
        env.restart().await;

        assert_eq!(env.ask(&env.session().await, "Hi").await.system(), version);
    }
}

#[tokio::test]
async fn a_project_that_cannot_be_read_holds_up_no_plugin_change() {
    let (env, faults) = TestEnv::faulty().await;
    env.files.write("project/AGENTS.md", "@project");
    env.install("p", "@1").await;
    let session = env.session().await;
    session.unload().await;
    env.install("p", "@2").await;

    faults.fail(Op::ReadProject);
    assert_eq!(turn_warning_codes(&session).await, [ProjectFileSkipped]);
    assert_eq!(env.mock.last().markers(), "2");

    session.reload().await.unwrap();
    assert_eq!(turn_warning_codes(&session).await, []);
    assert_eq!(env.mock.last().markers(), "project 2");
}

#[tokio::test]
async fn a_reload_skips_project_instructions_that_can_no_longer_be_read() {
    let env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", "@project");
    let session = env.session().await;
    env.files.write("project/AGENTS.md", b"caf\xe9");

    session.reload().await.unwrap();
    assert_eq!(turn_warning_codes(&session).await, [ProjectFileSkipped]);
    assert_eq!(env.mock.last().markers(), "");
}

#[tokio::test]
async fn without_plugin_state_no_frozen_session_is_created() {
    let (mut env, faults) = TestEnv::faulty().await;
    env.install("p", "@plugin").await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    env.restart().await;

    let frozen = env.options().plugin_updates(PluginUpdates::Frozen);
    assert_eq!(error_code(env.tenant.sessions().create(frozen).await), ErrorCode::StoreUnavailable);
}
