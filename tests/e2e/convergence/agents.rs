//! Forks, and sessions with several agents.

use onbook::{AgentId, ProfileUpdates, Session};

use super::{bound_markers, rebind_count};
use crate::support::{env::TestEnv, markers::TENANT};

/// A session that pinned version `first` of a profile, which has since changed to `second`.
async fn session_with_outdated_profile(env: &TestEnv) -> Session {
    env.install_test_plugin(1).await;
    env.files.agent_file(TENANT, "critic", "@first ${plugin_sections}");
    env.tenant.plugins().reload().await.unwrap();
    let session = env.create(env.options().profile("critic")).await;
    env.files.agent_file(TENANT, "critic", "@second ${plugin_sections}");
    env.tenant.plugins().reload().await.unwrap();
    env.ask(&session, "Hi").await;
    session
}

#[tokio::test]
async fn a_fork_inherits_its_sources_binding_and_pinned_profile() {
    let env = TestEnv::with(|it| it.profile_updates(ProfileUpdates::Pinned)).await;
    let session = session_with_outdated_profile(&env).await;
    let agent = session.agent(AgentId::MAIN).fork().await.unwrap();
    session.start_agent("critic").await.unwrap();
    let fork = session.fork().await.unwrap();
    assert_eq!(env.ask_agent(&agent).await.markers(), "first text1");

    assert_eq!(env.install_test_plugin(2).await.exempt.count, 2);
    for session in [session, fork] {
        assert_eq!(bound_markers(&session).await, ["first text2", "first text2", "second text2"]);
        assert_eq!(env.ask(&session, "Hi").await.markers(), "first text2");
    }
}

#[tokio::test]
async fn a_fork_of_a_restored_or_dormant_session_looks_up_its_profile_again() {
    let env = TestEnv::with(|it| it.profile_updates(ProfileUpdates::Pinned)).await;
    let session = session_with_outdated_profile(&env).await;
    session.unload().await;
    let of_dormant = session.fork().await.unwrap();
    let agent = session.agent(AgentId::MAIN).fork().await.unwrap();
    let of_restored = session.fork().await.unwrap();
    assert_eq!(env.ask_agent(&agent).await.markers(), "second text1");

    env.install_test_plugin(2).await;
    assert_eq!(env.ask_agent(&agent).await.markers(), "second text2");
    for fork in [of_dormant, of_restored] {
        assert_eq!(env.ask(&fork, "Hi").await.markers(), "second text2");
    }
}

#[tokio::test]
async fn a_fork_of_a_stale_session_refreshes_before_its_request() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    session.unload().await;
    env.install_test_plugin(1).await;

    let fork = session.fork().await.unwrap();
    assert_eq!(env.ask(&fork, "Hi").await.markers(), "skill1 text1");
    let agent = session.agent(AgentId::MAIN).fork().await.unwrap();
    assert_eq!(env.ask_agent(&agent).await.markers(), "skill1 text1");
}

#[tokio::test]
async fn an_agent_that_has_ended_is_not_refreshed() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    session.start_agent("default").await.unwrap().end().await.unwrap();

    assert_eq!(env.install_test_plugin(1).await.converged, 1);
    assert_eq!(rebind_count(&session).await, 1);
}
