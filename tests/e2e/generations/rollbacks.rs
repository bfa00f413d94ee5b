//! What the model receives after a rollback.

use std::fs;

use onbook::{
    ChangeKind, ErrorCode, Mutation, Plugin,
    PluginUpdates::{Append, Frozen, Live},
    PrefixBreak, Result, Session,
};
use serde_json::json;

use super::{generation, session_that};
use crate::support::{
    chat::{Chat, assert_error},
    env::TestEnv,
    markers::{TENANT, markers},
    mock::{RecordedRequest, Reply},
};

/// The markers anywhere in a request.
fn all_markers(sent: &RecordedRequest) -> String {
    markers(&format!("{} {}", sent.system(), sent.texts().join(" ")))
}

async fn load_skill(env: &TestEnv, session: &Session, name: &str) -> String {
    env.run_tool(session, "skill", json!({ "name": name })).await;
    env.mock.last().results().pop().unwrap()
}

#[tokio::test]
async fn a_rollback_reaches_live_and_dormant_sessions_and_frozen_ones_only_by_force() -> Result<()>
{
    for (force, is_dormant) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut env = TestEnv::start().await;
        env.install("kit", "@good").await;
        let mut sessions = vec![session_that(&env, Live).await, session_that(&env, Append).await];
        env.install("kit", "@bad").await;
        sessions.extend([session_that(&env, Append).await, session_that(&env, Frozen).await]);
        for session in &sessions {
            assert!(env.ask(session, "Hi").await.text().contains("@bad"));
        }
        fs::remove_dir_all(env.files.path("plugins")).unwrap();
        if is_dormant {
            env.restart().await;
        }
        let report = env.tenant.plugins().change().rollback(None, force).apply().await?;
        assert_eq!((report.generation, report.mutation), (3, Mutation::Rollback(1)));
        assert_eq!(report.exempt.count, usize::from(!force && !is_dormant));
        env.restart().await;

        let mut told = Vec::new();
        for session in &sessions {
            let sent = env.ask(&env.reopen(session).await, "Again").await;
            assert_eq!(sent.reminders(), [""; 0]);
            told.push(all_markers(&sent));
        }
        assert_eq!(told, ["good", "good", "good", if force { "good" } else { "bad" }]);
    }
    Ok(())
}

#[tokio::test]
async fn after_a_rollback_sessions_follow_later_changes_as_they_chose() -> Result<()> {
    let env = TestEnv::start().await;
    env.install("kit", "@good").await;
    let (append, frozen) = (session_that(&env, Append).await, session_that(&env, Frozen).await);
    env.install("kit", "@bad").await;
    env.ask(&append, "Hi").await;
    env.tenant.plugins().change().rollback(None, true).apply().await?;
    env.install("kit", "@next").await;
    assert_eq!(all_markers(&env.ask(&frozen, "Hi").await), "good");
    let first = env.ask(&append, "Again").await;
    assert_eq!((first.markers(), all_markers(&first)), ("good".into(), "good next".into()));
    assert!(env.ask(&append, "More").await.extends(&first));

    let request = append.request(append.requests(None, 2).await?[1].id).await?;
    assert_eq!(
        (request.body.as_deref(), request.cache.broken_by),
        (Some(first.text()), Some(PrefixBreak::Rollback))
    );
    Ok(())
}

#[tokio::test]
async fn a_loaded_skill_is_withdrawn_and_the_earlier_one_loads_without_its_source() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    for text in ["@good", "@bad"] {
        env.files
            .write("kit/skills/tidy/SKILL.md", format!("---\ndescription: Tidies\n---\n{text}"));
        plugins.install(env.files.path("kit")).await?;
    }
    let session = env.session().await;
    assert_eq!(markers(&load_skill(&env, &session, "tidy").await), "bad");
    fs::remove_dir_all(env.files.path("kit")).unwrap();
    plugins.rollback(None).await?;
    let reminders = env.ask(&session, "Hi").await.reminders();
    assert!(
        reminders[0].contains("Withdrawn: the text above from skill kit:tidy"),
        "{reminders:?}"
    );
    assert_eq!(markers(&load_skill(&env, &session, "tidy").await), "good");
    Ok(())
}

#[tokio::test]
async fn a_skill_of_a_plugin_from_memory_is_withdrawn_too() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    for text in ["@good", "@bad"] {
        plugins.install_from_memory(Plugin::new("kit").skill("tidy", "Tidies", text)).await?;
    }
    let session = env.session().await;
    load_skill(&env, &session, "tidy").await;
    let change = plugins.rollback(None).await?.changes.remove(0);
    assert_ne!(change.from_version, change.to_version);
    assert!(env.ask(&session, "Hi").await.reminders()[0].contains("Withdrawn"));
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
async fn start_skills_and_the_output_of_start_hooks_are_taken_out_and_the_earlier_ones_return()
-> Result<()> {
    let env = TestEnv::start().await;
    let session = env.session().await;
    for version in ["good", "bad"] {
        env.files.write(
            "kit/kimi.plugin.json",
            json!({"name": "kit", "sessionStart": {"skill": "s"}}).to_string(),
        );
        env.files
            .write("kit/SKILL.md", format!("---\nname: s\ndescription: d\n---\n@{version}-skill"));
        let hook = json!({"type": "command", "command": format!("echo @{version}-hook")});
        env.files.write(
            "greeter/hooks/hooks.json",
            json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string(),
        );
        env.tenant
            .plugins()
            .change()
            .install(env.files.path("kit"))
            .install(env.files.path("greeter"))
            .apply()
            .await?;
        env.ask(&session, "Hi").await;
    }
    assert_eq!(all_markers(&env.mock.last()), "good-skill good-hook bad-skill bad-hook");
    env.tenant.plugins().rollback(None).await?;
    let sent = env.ask(&session, "Hi").await;
    assert_eq!((all_markers(&sent), sent.reminders().len()), ("good-skill good-hook".into(), 2));
    Ok(())
}

#[tokio::test]
async fn neither_a_summary_request_nor_a_revert_past_it_has_a_rolled_back_reminder() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.set_plugin_updates(Append).await?;
    chat.env.install("kit", "@bad").await;
    chat.ask("a").await;
    chat.ask("b").await;
    let second = chat.id_of("b").await;
    chat.env.tenant.plugins().rollback(None).await?;
    chat.compact_with_summary().await;
    assert!(!chat.env.mock.last().text().contains("plugin kit"));
    chat.ask("c").await;
    chat.revert(second).await?;
    assert_eq!(chat.ask("d").await, "a, ok, d");
    Ok(())
}

#[tokio::test]
async fn a_skill_that_a_compaction_has_carried_is_taken_out() -> Result<()> {
    let chat = Chat::start("default").await;
    chat.env.tenant.plugins().install(chat.env.files.test_plugin(1)).await?;
    load_skill(&chat.env, &chat, "lint").await;
    chat.compact_with_summary().await;
    assert_eq!(all_markers(&chat.env.ask(&chat, "a").await), "skill1 text1 body");
    chat.env.tenant.plugins().rollback(None).await?;
    assert_eq!(all_markers(&chat.env.ask(&chat, "b").await), "");
    Ok(())
}

#[tokio::test]
async fn a_running_turns_next_step_follows_the_rollback() -> Result<()> {
    let env = TestEnv::start().await;
    let session = session_that(&env, Append).await;
    env.install("kit", "@bad").await;
    env.mock.script([Reply::call("glob", json!({"pattern": "*"}))]);
    let gate = env.mock.hold();
    let turn = session.prompt("Hi").await?;
    gate.reached().await;
    assert_eq!(env.tenant.plugins().rollback(None).await?.converged, 1);
    gate.release();
    turn.finish().await?;
    assert_eq!(Vec::from_iter(env.mock.requests().iter().map(all_markers)), ["bad", ""]);
    Ok(())
}

#[tokio::test]
async fn a_restart_or_a_reload_takes_only_what_has_been_edited_since_it_was_read() -> Result<()> {
    let mut env = TestEnv::start().await;
    let write = |env: &TestEnv, version: &str| {
        env.files.system_md(&format!("@system-{version} ${{skills}} ${{plugin_sections}}"));
        env.files.skill(TENANT, "tidy", &format!("@tidy-{version}"));
        env.files.write(format!("{TENANT}/skills/tidy/notes.txt"), version);
        env.files.plugin("kit", &format!("@kit-{version}"))
    };
    env.tenant.plugins().change().install(write(&env, "good")).reload().apply().await?;
    write(&env, "bad");
    env.files.skill(TENANT, "wipe", "@wipe-bad");
    env.tenant.plugins().reload().await?;
    env.tenant.plugins().rollback(None).await?;
    let told = async |env: &TestEnv| env.ask(&env.session().await, "Hi").await.markers();
    let notes = async |env: &TestEnv| {
        let text = load_skill(env, &env.session().await, "tidy").await;
        fs::read_to_string(format!("{}/notes.txt", text.split('"').nth(1).unwrap())).unwrap()
    };

    env.restart().await;
    let report = env.tenant.plugins().reload().await?;
    assert_eq!((report.kind, report.generation), (ChangeKind::None, 3));
    assert_eq!(report.diagnostics.iter().filter(|it| it.code == "file-kept").count(), 3);
    assert_eq!(
        (told(&env).await, notes(&env).await),
        ("system-good tidy-good kit-good".into(), "good".into())
    );

    env.files.skill(TENANT, "sort", "@sort-new");
    env.restart().await;
    assert_eq!(
        (told(&env).await, notes(&env).await),
        ("system-good sort-new tidy-good kit-good".into(), "good".into())
    );
    env.files.plugin("kit", "@kit-mended");
    fs::remove_dir_all(env.files.path(format!("{TENANT}/skills/tidy"))).unwrap();
    env.tenant.plugins().reload().await?;
    assert_eq!(told(&env).await, "system-good sort-new kit-mended");
    env.tenant.plugins().reload_replacing_files().await?;
    assert_eq!(told(&env).await, "system-bad sort-new wipe-bad kit-mended");
    Ok(())
}

#[tokio::test]
async fn a_plugin_that_comes_back_after_a_removal_is_not_reloaded_but_can_be_updated() -> Result<()>
{
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    env.install("kit", "@good").await;
    env.install("kit", "@bad").await;
    plugins.remove("kit").await?;
    plugins.rollback(Some(1)).await?;
    assert_eq!(plugins.reload().await?.kind, ChangeKind::None);
    assert_eq!(plugins.reload_one("kit").await?.kind, ChangeKind::None);
    assert_eq!(plugins.instructions().await?[0].1, "@good");
    plugins.update("kit").await?;
    assert_eq!(plugins.instructions().await?[0].1, "@bad");
    Ok(())
}

#[tokio::test]
async fn a_generation_whose_files_have_gone_is_refused() -> Result<()> {
    let env = TestEnv::start().await;
    assert_error(
        env.tenant.plugins().rollback(None).await,
        ErrorCode::GenerationNotFound,
        "nothing has been changed",
    );
    env.install("kit", "@one").await;
    fs::remove_dir_all(env.files.path(format!("{TENANT}/plugins"))).unwrap();
    env.install("kit", "@two").await;
    assert_error(
        env.tenant.plugins().rollback(None).await,
        ErrorCode::FileUnavailable,
        "files of plugin kit",
    );
    assert_eq!(generation(&env).await, 2);
    Ok(())
}
