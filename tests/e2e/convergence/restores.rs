//! Convergence of sessions that are unloaded and restored.

use onbook::{OnStale, Profile, ProfileUpdates, WarningCode};

use super::{bound_markers, rebind_count, record_count, take_ops};
use crate::support::{
    env::TestEnv,
    faults::Op,
    markers::{TENANT, turn_warning_codes},
};

#[tokio::test]
async fn a_restore_only_replays_and_does_not_refresh() {
    let (mut env, faults) = TestEnv::faulty().await;
    env.files.agent_file(TENANT, "critic", "@old ${plugin_sections}");
    env.tenant.plugins().reload().await.unwrap();
    let session = env.create(env.options().profile("critic")).await;
    env.ask(&session, "Hi").await;
    let before = session.export().await.unwrap();

    env.files.agent_file(TENANT, "critic", "@new ${plugin_sections}");
    env.restart().await;
    env.install_test_plugin(1).await;
    faults.take_calls();
    let session = env.reopen(&session).await;

    assert_eq!(bound_markers(&session).await, ["old"]);
    assert_eq!(take_ops(&faults), [Op::Claim, Op::Read]);
    assert_eq!(session.export().await.unwrap(), before);
}

#[tokio::test]
async fn mutations_do_not_load_a_dormant_session_and_it_refreshes_once_before_its_request() {
    let (env, faults) = TestEnv::faulty().await;
    let session = env.session().await;
    session.unload().await;
    faults.take_calls();
    for version in 1..=3 {
        assert_eq!(env.install_test_plugin(version).await.converged, 0);
    }
    assert!(faults.take_calls().iter().all(|call| call.session.is_none()));

    for _ in 0..2 {
        assert_eq!(env.ask(&session, "Hi").await.markers(), "skill3 text3");
    }
    assert_eq!(rebind_count(&session).await, 1);
}

#[tokio::test]
async fn with_nothing_changed_a_restart_changes_no_byte_of_the_next_request() {
    let mut env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", "@old");
    let live = env.session().await;
    let restarts = env.session().await;
    env.install_test_plugin(1).await;
    for session in [&live, &restarts] {
        env.ask(session, "First").await;
    }
    let expected = env.ask(&live, "Second").await;

    env.restart().await;
    let restarts = env.reopen(&restarts).await;
    assert_eq!(env.ask(&restarts, "Second").await.text(), expected.text());
    assert_eq!(rebind_count(&restarts).await, 1);
}

#[tokio::test]
async fn an_undone_change_causes_no_rebind_in_a_dormant_session() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let first = env.ask(&session, "Hi").await;
    session.unload().await;
    env.install_test_plugin(1).await;
    env.tenant.plugins().remove("kit").await.unwrap();

    assert!(env.ask(&session, "Hi").await.extends(&first));
    assert_eq!(rebind_count(&session).await, 0);
}

#[tokio::test]
async fn a_pinned_agent_keeps_its_profile_and_a_restored_one_looks_it_up_again() {
    let env = TestEnv::with(|it| it.profile_updates(ProfileUpdates::Pinned)).await;
    let rewrite = async |mark: &str| {
        env.files.agent_file(TENANT, "critic", &format!("@{mark} ${{plugin_sections}}"));
        env.tenant.plugins().reload().await.unwrap();
    };
    rewrite("first").await;
    let session = env.create(env.options().profile("critic")).await;
    rewrite("second").await;
    env.install_test_plugin(1).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "first text1");

    session.unload().await;
    let before = record_count(&env.reopen(&session).await).await;
    env.install_test_plugin(2).await;
    assert_eq!(record_count(&session).await, before + 1);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "second text2");

    rewrite("third").await;
    env.install_test_plugin(3).await;
    assert_eq!(
        env.ask(&session, "Hi").await.markers(),
        "second text3",
        "the agent is pinned again"
    );
}

#[tokio::test]
async fn with_proceed_an_agent_whose_profile_is_gone_keeps_its_prompt_and_warns_once() {
    let env = TestEnv::with(|it| it.on_stale(OnStale::Proceed)).await;
    let file = env.files.agent_file("project/.agents", "critic", "@critic ${plugin_sections}");
    env.install_test_plugin(1).await;
    let session = env.create(env.options().profile("critic")).await;
    std::fs::remove_file(file).unwrap();
    env.install_test_plugin(2).await;
    assert_eq!(turn_warning_codes(&session).await, [], "a live agent does not need the file");

    session.unload().await;
    env.install_test_plugin(3).await;
    assert_eq!(turn_warning_codes(&session).await, [WarningCode::ProfileMissing]);
    assert_eq!(env.install_test_plugin(4).await.failed, [session.id().clone()]);
    assert_eq!(turn_warning_codes(&session).await, []);
    assert_eq!(env.mock.last().markers(), "critic text2");

    env.files.agent_file("project/.agents", "critic", "@back ${plugin_sections}");
    session.reload().await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.markers(), "back text4");
}

#[tokio::test]
async fn a_deploy_of_tenant_files_or_host_profiles_reaches_restored_sessions() {
    let mut env = TestEnv::with(|builder| builder.profile(Profile::new("host", "@host1"))).await;
    env.files.agent_file(TENANT, "file", "@file1");
    env.files.system_md("@system1 ${skills}");
    env.restart().await;
    let session = env.session().await;
    session.start_agent("file").await.unwrap();
    let host = session.start_agent("host").await.unwrap().id();

    env.restart_with(|builder| builder.profile(Profile::new("host", "@host2"))).await;
    assert_eq!(env.ask_agent(&env.reopen(&session).await.agent(host)).await.markers(), "host2");

    env.files.agent_file(TENANT, "file", "@file2");
    env.files.system_md("@system2 ${skills}");
    env.files.skill(TENANT, "new", "@skill");
    env.restart().await;
    let session = env.reopen(&session).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "system2 skill");
    assert_eq!(bound_markers(&session).await, ["system2 skill", "file2", "host2"]);
}
