//! The reload of a tenant's plugins, and the reload of one session.

use onbook::{ChangeKind, ErrorCode, Severity};

use super::{bound, ops, records};
use crate::support::{faults::Op, marks::TENANT, world::World};

#[tokio::test]
async fn a_plugin_reload_reads_the_tenants_files_and_each_source_that_still_exists() {
    let world = World::start().await;
    let session = world.session().await;
    world.install("edited", "@old").await;
    world.install("gone", "@gone").await;
    world.files.plugin("edited", "@new");
    std::fs::remove_dir_all(world.files.path("plugins/gone")).unwrap();
    world.files.skill(TENANT, "own", "@skill");
    assert_eq!(world.ask(&session, "Hi").await.marks(), "old gone");

    let report = world.tenant.plugins().reload().await.unwrap();
    assert_eq!((report.kind, report.diagnostics), (ChangeKind::Catalog, vec![]));
    assert_eq!(world.ask(&session, "Hi").await.marks(), "skill new gone");
}

#[tokio::test]
async fn a_plugin_reload_keeps_a_broken_plugin_as_it_was_and_a_disabled_one_disabled() {
    let world = World::start().await;
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    for name in ["broken", "sound", "off"] {
        world.install(name, &format!("@{name}1")).await;
        world.files.plugin(name, &format!("@{name}2"));
    }
    plugins.disable("off").await.unwrap();
    world.files.write("plugins/broken/kimi.plugin.json", "{ half saved");

    let found = plugins.reload().await.unwrap().diagnostics;
    let found: Vec<_> = found.iter().map(|found| (found.severity, &*found.code)).collect();
    assert_eq!(found, [(Severity::Error, "plugin-not-reloaded")]);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "broken1 sound2");
}

#[tokio::test]
async fn an_unreadable_system_md_fails_a_plugin_reload_whole() {
    let world = World::start().await;
    world.install_kit(1).await;
    world.files.kit(2);
    world.files.write(format!("{TENANT}/SYSTEM.md"), b"caf\xe9");

    let error = world.tenant.plugins().reload().await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::FileUnavailable);
    assert_eq!(world.ask(&world.session().await, "Hi").await.marks(), "skill1 text1");
}

#[tokio::test]
async fn a_live_sessions_convergence_reads_no_file() {
    let (world, faults) = World::faulty().await;
    world.files.write("project/AGENTS.md", "@old");
    world.install_kit(1).await;
    let session = world.session().await;
    world.files.write("project/AGENTS.md", "@new");
    faults.take_calls();

    world.tenant.plugins().disable("kit").await.unwrap();
    assert_eq!(ops(&faults), [Op::Catalog, Op::PutCatalog, Op::Append]);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "old");
}

#[tokio::test]
async fn a_session_reload_reads_the_project_again_and_makes_every_agent_cold() {
    let world = World::start().await;
    let write = |version: u32| {
        world.files.system_md(&format!("@system{version} ${{base_prompt}}"));
        world.files.write("project/AGENTS.md", format!("@md{version}"));
        world.files.skill("project/.agents", "own", &format!("@skill{version}"));
        world.files.agent_file("project/.agents", "critic", &format!("@critic{version}"));
    };
    write(1);
    world.tenant.plugins().reload().await.unwrap();
    let session = world.session().await;
    let other = world.session().await;
    session.start_agent("critic").await.unwrap();
    write(2);
    world.tenant.plugins().reload().await.unwrap();
    assert_eq!(bound(&session).await, ["system1 md1 skill1", "critic1"]);

    session.reload().await.unwrap();
    assert_eq!(bound(&session).await, ["system2 md2 skill2", "critic2"]);
    assert_eq!(world.ask(&session, "Hi").await.marks(), "system2 md2 skill2");
    assert_eq!(world.ask(&other, "Hi").await.marks(), "system1 md1 skill1");
}

#[tokio::test]
async fn a_session_reload_that_finds_nothing_new_writes_nothing() {
    let world = World::start().await;
    world.install_kit(1).await;
    let session = world.session().await;
    let before = records(&session).await;
    session.reload().await.unwrap();

    assert_eq!(records(&session).await, before);
}
