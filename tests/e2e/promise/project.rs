//! A project's files are read again when a session returns to memory, and hold nothing up.

use onbook::WarningCode::ProjectFileSkipped;

use super::*;
use crate::support::{faults::Op, markers::turn_warning_codes};

const BINDING_RECORD: &str = r#"{"bound":"#;

#[tokio::test]
async fn a_resumed_session_has_the_edited_agents_md() {
    let mut env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", "@old");
    let session = env.session().await;
    env.ask(&session, "Hi").await;
    env.files.write("project/AGENTS.md", "@new");
    env.restart().await;
    assert_eq!(env.ask(&env.reopen(&session).await, "Hi").await.markers(), "new");
}

#[tokio::test]
async fn an_unreadable_agents_md_is_skipped_and_does_not_keep_a_removed_plugin() {
    let mut env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", NOT_UTF8);
    env.install("kit", "@kit").await;
    let session = env.session().await;
    assert_eq!(turn_warning_codes(&session).await, [ProjectFileSkipped]);
    env.restart().await;
    env.tenant.plugins().remove("kit").await.unwrap();

    assert_eq!(turn_warning_codes(&env.reopen(&session).await).await, [ProjectFileSkipped]);
    assert_eq!(env.mock.last().markers(), "");
}

#[tokio::test]
async fn a_reload_skips_a_file_that_has_become_unreadable() {
    let env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", "@project");
    let session = env.session().await;
    env.files.write("project/AGENTS.md", NOT_UTF8);
    env.files.skill("project/.agents", "lint", "@lint");
    session.reload().await.unwrap();
    assert_eq!(turn_warning_codes(&session).await, [ProjectFileSkipped]);
    assert_eq!(env.mock.last().markers(), "lint");
}

#[tokio::test]
async fn a_project_that_cannot_be_read_at_all_holds_no_turn_up() {
    let (env, faults) = TestEnv::faulty().await;
    env.install("kit", "@old").await;
    let session = env.session().await;
    session.unload().await;
    env.install("kit", "@new").await;
    faults.fail(Op::ReadProject);
    assert_eq!(turn_warning_codes(&session).await, [ProjectFileSkipped]);
    assert_eq!(env.mock.last().markers(), "new");
}

#[tokio::test]
async fn an_agent_whose_project_profile_is_unreadable_keeps_its_template_and_follows_plugins() {
    let mut env = TestEnv::start().await;
    let file = "project/.agents/agents/local.md";
    env.files.write(file, agent("local", "tools: [read]", "@local"));
    env.install("kit", "@old").await;
    let session = env.session_on("local").await;
    env.files.write(file, NOT_UTF8);
    env.restart().await;
    env.install("kit", "@new").await;

    assert_eq!(turn_warning_codes(&env.reopen(&session).await).await, [ProjectFileSkipped]);
    let sent = env.mock.last();
    assert_eq!((sent.markers(), sent.tools()), ("local new".into(), vec!["read".into()]));
}

#[tokio::test]
async fn a_restore_reads_no_files_and_its_next_request_rebinds_only_if_they_changed() {
    let (env, faults) = TestEnv::faulty().await;
    let project_reads = || faults.take_calls().iter().filter(|it| it.op == Op::ReadProject).count();
    env.files.write("project/AGENTS.md", "@old");
    let session = env.session().await;
    for (text, rebinds) in [("old", 0), ("new", 1), ("new", 1)] {
        session.unload().await;
        env.files.write("project/AGENTS.md", format!("@{text}"));
        faults.take_calls();
        env.reopen(&session).await;
        assert_eq!(project_reads(), 0);

        assert_eq!(env.ask(&session, "Hi").await.markers(), text);
        assert_eq!(project_reads(), 1);
        assert_eq!(session.export().await.unwrap().matches(BINDING_RECORD).count(), rebinds);
    }
}
