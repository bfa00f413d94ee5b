//! The reload of a tenant's plugins, and the reload of one session.

use onbook::{ChangeKind, ErrorCode, Severity};

use super::{bound_markers, record_count, take_ops};
use crate::support::{env::TestEnv, faults::Op, markers::TENANT};

#[tokio::test]
async fn a_plugin_reload_reads_the_tenants_files_and_each_source_that_still_exists() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    env.install("edited", "@old").await;
    env.install("gone", "@gone").await;
    env.files.plugin("edited", "@new");
    std::fs::remove_dir_all(env.files.path("plugins/gone")).unwrap();
    env.files.skill(TENANT, "own", "@skill");
    assert_eq!(env.ask(&session, "Hi").await.markers(), "old gone");

    let report = env.tenant.plugins().reload().await.unwrap();
    let codes: Vec<_> = report.diagnostics.iter().map(|it| it.code.as_str()).collect();
    assert_eq!((report.kind, codes), (ChangeKind::Catalog, vec!["plugin-not-reloaded"]));
    assert_eq!(env.ask(&session, "Hi").await.markers(), "skill new gone");
}

#[tokio::test]
async fn a_plugin_reload_keeps_a_broken_plugin_as_it_was_and_a_disabled_one_disabled() {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    for name in ["broken", "sound", "off"] {
        env.install(name, &format!("@{name}1")).await;
        env.files.plugin(name, &format!("@{name}2"));
    }
    plugins.disable("off").await.unwrap();
    env.files.write("plugins/broken/kimi.plugin.json", "{ half saved");

    let found = plugins.reload().await.unwrap().diagnostics;
    let found: Vec<_> = found.iter().map(|found| (found.severity, &*found.code)).collect();
    assert_eq!(found, [(Severity::Error, "plugin-not-reloaded")]);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "broken1 sound2");
}

#[tokio::test]
async fn an_unreadable_system_md_fails_the_whole_plugin_reload() {
    let env = TestEnv::start().await;
    env.install_test_plugin(1).await;
    env.files.test_plugin(2);
    env.files.write(format!("{TENANT}/SYSTEM.md"), b"caf\xe9");

    let error = env.tenant.plugins().reload().await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::FileUnavailable);
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "skill1 text1");
}

#[tokio::test]
async fn a_live_sessions_convergence_reads_no_file() {
    let (env, faults) = TestEnv::faulty().await;
    env.files.write("project/AGENTS.md", "@old");
    env.install_test_plugin(1).await;
    let session = env.session().await;
    env.files.write("project/AGENTS.md", "@new");
    faults.take_calls();

    env.tenant.plugins().disable("kit").await.unwrap();
    assert_eq!(take_ops(&faults), [Op::Catalog, Op::PutCatalog, Op::Append]);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "old");
}

#[tokio::test]
async fn a_session_reload_rereads_the_project_for_every_agent() {
    let env = TestEnv::start().await;
    let write = |version: u32| {
        env.files.system_md(&format!("@system{version} ${{base_prompt}}"));
        env.files.write("project/AGENTS.md", format!("@md{version}"));
        env.files.skill("project/.agents", "own", &format!("@skill{version}"));
        env.files.agent_file("project/.agents", "critic", &format!("@critic{version}"));
    };
    write(1);
    env.tenant.plugins().reload().await.unwrap();
    let session = env.session().await;
    let other = env.session().await;
    session.start_agent("critic").await.unwrap();
    write(2);
    env.tenant.plugins().reload().await.unwrap();
    assert_eq!(bound_markers(&session).await, ["system2 md1 skill1", "critic1"]);

    session.reload().await.unwrap();
    assert_eq!(bound_markers(&session).await, ["system2 md2 skill2", "critic2"]);
    assert_eq!(env.ask(&session, "Hi").await.markers(), "system2 md2 skill2");
    assert_eq!(env.ask(&other, "Hi").await.markers(), "system2 md1 skill1");
}

#[tokio::test]
async fn a_session_reload_that_finds_nothing_new_writes_nothing() {
    let env = TestEnv::start().await;
    env.install_test_plugin(1).await;
    let session = env.session().await;
    let before = record_count(&session).await;
    session.reload().await.unwrap();

    assert_eq!(record_count(&session).await, before);
}

#[tokio::test]
async fn a_reload_keeps_a_plugin_if_an_edit_has_broken_a_part_of_it() {
    let env = TestEnv::start().await;
    env.install_test_plugin(1).await;
    env.files.test_plugin(2);
    env.files.write("plugins/kit/skills/lint/SKILL.md", "---\ndescription: [\n---\n");

    let report = env.tenant.plugins().reload().await.unwrap();
    assert_eq!(report.diagnostics[0].code, "plugin-not-reloaded");
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "skill1 text1");
}
