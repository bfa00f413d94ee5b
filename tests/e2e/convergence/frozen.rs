//! `PluginUpdates::Frozen`, and switching between the `PluginUpdates` options.

use onbook::PluginUpdates::{Append, Frozen, Live};

use super::record_count;
use crate::support::env::TestEnv;

#[tokio::test]
async fn a_frozen_session_keeps_its_text_through_changes_restarts_and_compactions_until_reloaded() {
    let mut env = TestEnv::start().await;
    env.install_test_plugin(1).await;
    let session = env.create(env.options().plugin_updates(Frozen)).await;
    let first = env.ask(&session, &"Long. ".repeat(2_000)).await;
    let before = record_count(&session).await;

    let report = env.install_test_plugin(2).await;
    assert_eq!(
        (report.late, report.failed, record_count(&session).await),
        (vec![], vec![], before)
    );
    env.restart().await;
    let session = env.reopen(&session).await;
    let second = env.ask(&session, "Hi").await;
    assert!(second.extends(&first) && second.reminders().is_empty());
    session.compact().await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill1 text1");

    session.reload().await.unwrap();
    env.install_test_plugin(3).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill2 text2");
    let newer = session.start_agent("default").await.unwrap();
    assert_eq!(env.ask_agent(&newer).await.markers(), "skill3 text3");
}

#[tokio::test]
async fn freezing_binds_the_current_catalog_and_unfreezing_catches_up() {
    let env = TestEnv::start().await;
    let session = env.create(env.options().plugin_updates(Append)).await;
    env.second_process().await.install_test_plugin(1).await;

    session.set_plugin_updates(Frozen).await.unwrap();
    env.install_test_plugin(2).await;
    let sent = env.ask(&session, "Hi").await;
    assert_eq!((&*sent.markers(), sent.reminders()), ("skill1 text1", vec![]));

    session.set_plugin_updates(Live).await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill2 text2");
}

#[tokio::test]
async fn plugin_updates_default_to_live_unless_the_session_or_tenant_overrides() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    assert_eq!(session.summary().await.unwrap().plugin_updates, Live);

    env.runtime.tenant("default").plugin_updates(Frozen).open().await.unwrap();
    env.install_test_plugin(1).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "");
    assert!(session.set_plugin_updates(Append).await.is_err());
    assert!(env.tenant.sessions().create(env.options().plugin_updates(Live)).await.is_err());
}
