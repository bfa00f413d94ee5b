//! A prompt never loses text in silence because something could not be read.

use onbook::WarningCode::{PluginStateUnavailable, RefreshFailed};

use crate::support::{faults::Op, marks::warned, world::World};

#[tokio::test]
async fn without_plugin_state_a_new_session_starts_bare_warns_and_catches_up_later() {
    let (mut world, faults) = World::faulty().await;
    world.install("p", "@plugin").await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    world.restart().await;

    let session = world.session().await;
    assert_eq!(warned(&session).await, [PluginStateUnavailable, RefreshFailed]);
    assert_eq!(world.mock.last().marks(), "");

    faults.heal();
    assert_eq!(warned(&session).await, []);
    assert_eq!(world.mock.last().marks(), "plugin");
}

#[tokio::test]
async fn without_plugin_state_a_restored_session_keeps_its_plugin_text() {
    let (mut world, faults) = World::faulty().await;
    world.install("p", "@plugin").await;
    let session = world.session().await;
    for _ in 0..100 {
        faults.fail(Op::Catalog);
    }
    world.restart().await;

    let session = world.reopen(&session).await;
    assert!(session.reload().await.is_err());
    assert_eq!(world.ask(&session, "Hi").await.marks(), "plugin");
}

#[tokio::test]
async fn tenant_files_read_during_an_outage_still_count_after_it() {
    let (mut world, faults) = World::faulty().await;
    // First with no catalog in the store, then with an older one.
    for version in ["first", "second"] {
        world.files.system_md(version);
        faults.fail(Op::Catalog);
        world.restart().await;

        assert_eq!(world.ask(&world.session().await, "Hi").await.system(), version);
    }
}

#[tokio::test]
async fn a_read_that_fails_during_a_refresh_keeps_the_prompt_and_warns() {
    let (world, faults) = World::faulty().await;
    world.files.write("project/AGENTS.md", "@project");
    world.install("p", "@1").await;
    let session = world.session().await;
    session.unload().await;
    world.install("p", "@2").await;

    faults.fail(Op::ReadProject);
    assert_eq!(warned(&session).await, [RefreshFailed]);
    assert_eq!(world.mock.last().marks(), "project 1");

    assert_eq!(warned(&session).await, []);
    assert_eq!(world.mock.last().marks(), "project 2");
}

#[tokio::test]
async fn a_reload_keeps_project_instructions_that_can_no_longer_be_read() {
    let world = World::start().await;
    world.files.write("project/AGENTS.md", "@project");
    let session = world.session().await;
    world.files.write("project/AGENTS.md", b"caf\xe9");

    assert!(session.reload().await.is_err());
    assert_eq!(warned(&session).await, [RefreshFailed]);
    assert_eq!(world.mock.last().marks(), "project");
}
