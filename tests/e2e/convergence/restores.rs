//! Sessions that leave memory and return.

use onbook::{Profile, WarningCode};

use super::{bound, ops, rebinds, records};
use crate::support::{
    faults::Op,
    marks::{TENANT, warned},
    world::World,
};

#[tokio::test]
async fn a_restore_only_replays_whatever_has_changed() {
    let (mut world, faults) = World::faulty().await;
    world.files.agent_file(TENANT, "critic", "@old ${plugin_sections}");
    world.tenant.plugins().reload().await.unwrap();
    let session = world.create(world.options().profile("critic")).await;
    world.ask(&session, "Hi").await;
    let before = session.export().await.unwrap();

    world.files.agent_file(TENANT, "critic", "@new ${plugin_sections}");
    world.restart().await;
    world.install_kit(1).await;
    faults.take_calls();
    let session = world.reopen(&session).await;

    assert_eq!(bound(&session).await, ["old"]);
    assert_eq!(ops(&faults), [Op::Claim, Op::Read]);
    assert_eq!(session.export().await.unwrap(), before);
}

#[tokio::test]
async fn mutations_leave_a_dormant_session_asleep_and_it_refreshes_once_before_its_request() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    session.unload().await;
    faults.take_calls();
    for version in 1..=3 {
        assert_eq!(world.install_kit(version).await.converged, 0);
    }
    assert!(faults.take_calls().iter().all(|call| call.session.is_none()));

    for _ in 0..2 {
        assert_eq!(world.ask(&session, "Hi").await.marks(), "skill3 text3");
    }
    assert_eq!(rebinds(&session).await, 1);
}

#[tokio::test]
async fn with_the_catalog_unchanged_a_restart_changes_no_byte_of_the_next_request() {
    let mut world = World::start().await;
    world.files.write("project/AGENTS.md", "@old");
    let stays = world.session().await;
    let restarts = world.session().await;
    world.install_kit(1).await;
    for session in [&stays, &restarts] {
        world.ask(session, "First").await;
    }
    world.files.write("project/AGENTS.md", "@new");
    let expected = world.ask(&stays, "Second").await;

    world.restart().await;
    let restarts = world.reopen(&restarts).await;
    assert_eq!(world.ask(&restarts, "Second").await.text(), expected.text());
    assert_eq!(rebinds(&restarts).await, 1);
}

#[tokio::test]
async fn a_change_that_was_undone_costs_a_dormant_session_nothing() {
    let (world, faults) = World::faulty().await;
    let session = world.session().await;
    let first = world.ask(&session, "Hi").await;
    session.unload().await;
    world.install_kit(1).await;
    world.tenant.plugins().remove("kit").await.unwrap();
    faults.take_calls();

    assert!(world.ask(&session, "Hi").await.extends(&first));
    assert!(!ops(&faults).contains(&Op::ReadProject));
}

#[tokio::test]
async fn a_live_agent_keeps_its_profile_and_a_restored_one_looks_it_up_in_one_record() {
    let world = World::start().await;
    let rewrite = async |mark: &str| {
        world.files.agent_file(TENANT, "critic", &format!("@{mark} ${{plugin_sections}}"));
        world.tenant.plugins().reload().await.unwrap();
    };
    rewrite("first").await;
    let session = world.create(world.options().profile("critic")).await;
    rewrite("second").await;
    world.install_kit(1).await;
    assert_eq!(world.ask(&session, "Hi").await.marks(), "first text1");

    session.unload().await;
    let before = records(&world.reopen(&session).await).await;
    world.install_kit(2).await;
    assert_eq!(records(&session).await, before + 1);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "second text2");

    rewrite("third").await;
    world.install_kit(3).await;
    assert_eq!(world.ask(&session, "Hi").await.marks(), "second text3", "it is pinned again");
}

#[tokio::test]
async fn an_agent_whose_profile_is_gone_keeps_its_prompt_and_warns_once() {
    let world = World::start().await;
    let file = world.files.agent_file("project/.agents", "critic", "@critic ${plugin_sections}");
    world.install_kit(1).await;
    let session = world.create(world.options().profile("critic")).await;
    std::fs::remove_file(file).unwrap();
    world.install_kit(2).await;
    assert_eq!(warned(&session).await, [], "a live agent does not need the file");

    session.unload().await;
    world.install_kit(3).await;
    assert_eq!(warned(&session).await, [WarningCode::ProfileMissing]);
    assert_eq!(world.install_kit(4).await.failed, [session.id().clone()]);
    assert_eq!(warned(&session).await, []);
    assert_eq!(world.mock.last().marks(), "critic text2");

    world.files.agent_file("project/.agents", "critic", "@back ${plugin_sections}");
    session.reload().await.unwrap();
    assert_eq!(world.ask(&session, "Hi").await.marks(), "back text4");
}

#[tokio::test]
async fn a_deploy_of_tenant_files_or_host_profiles_reaches_restored_sessions() {
    let mut world = World::with(|builder| builder.profile(Profile::new("host", "@host1"))).await;
    world.files.agent_file(TENANT, "file", "@file1");
    world.files.system_md("@system1 ${skills}");
    world.restart().await;
    let session = world.session().await;
    session.start_agent("file").await.unwrap();
    let host = session.start_agent("host").await.unwrap().id();

    world.restart_with(|builder| builder.profile(Profile::new("host", "@host2"))).await;
    assert_eq!(world.ask_agent(&world.reopen(&session).await.agent(host)).await.marks(), "host2");

    world.files.agent_file(TENANT, "file", "@file2");
    world.files.system_md("@system2 ${skills}");
    world.files.skill(TENANT, "new", "@skill");
    world.restart().await;
    let session = world.reopen(&session).await;
    assert_eq!(world.ask(&session, "Hi").await.marks(), "system2 skill");
    assert_eq!(bound(&session).await, ["system2 skill", "file2", "host2"]);
}
