//! What is kept of earlier generations, and when it is freed.

use onbook::{ErrorCode, Result, RuntimeBuilder};
use serde_json::json;

use super::entries;
use crate::support::{chat::assert_error, env::TestEnv, markers::TENANT};

fn keep_three(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.keep_generations(3.try_into().unwrap())
}

/// Which of the versions 1 to 9 any stored text has.
fn stored_versions(env: &TestEnv) -> Vec<u32> {
    let store = rusqlite::Connection::open(env.database()).unwrap();
    let sql = "SELECT EXISTS (SELECT 1 FROM texts WHERE instr(body, ?) > 0)";
    (1..=9)
        .filter(|n| store.query_row(sql, [format!("@version{n}")], |row| row.get(0)).unwrap())
        .collect()
}

#[tokio::test]
async fn files_and_texts_are_freed_once_they_pass_the_limit_and_nothing_uses_them() -> Result<()> {
    let env = TestEnv::with(keep_three).await;
    let plugins = env.tenant.plugins();
    for version in 1..=6 {
        env.files.skill(TENANT, "tidy", &format!("Version {version}"));
        let source =
            env.files.plugin("kit", &format!("@version{version} {}", "large ".repeat(400)));
        plugins.change().install(source).reload().apply().await?;
        if version == 2 {
            env.session().await.unload().await;
        }
    }
    let copies = entries(&env, "plugins");
    let count = |start| copies.iter().filter(|name| name.starts_with(start)).count();
    assert_eq!((count("kit-"), count(".skills-"), copies.len()), (3, 3, 6));
    assert_eq!(stored_versions(&env), [2, 4, 5, 6]);

    assert_eq!(plugins.list().await?.oldest_generation, 4);
    let words = "generation 3 is no longer kept; generations 4 to 6 are kept";
    assert_error(plugins.rollback(Some(3)).await, ErrorCode::GenerationNotFound, words);
    assert_error(plugins.exposure(3, None, 10).await, ErrorCode::GenerationNotFound, words);
    // The oldest comes back as it passes the limit, and its files stay.
    plugins.rollback(Some(4)).await?;
    assert_eq!(entries(&env, "plugins"), copies);
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "version4");
    Ok(())
}

#[tokio::test]
async fn a_plugins_data_stays_while_a_kept_generation_has_the_plugin() -> Result<()> {
    let env = TestEnv::with(keep_three).await;
    env.install("kit", "@kit").await;
    env.files.write(format!("{TENANT}/plugin-data/kit/notes"), "Mine.");
    env.tenant.plugins().remove("kit").await?;
    env.install("other", "@one").await;
    assert_eq!(entries(&env, "plugin-data"), ["kit"]);
    env.install("other", "@two").await;
    assert_eq!(entries(&env, "plugin-data"), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn generations_that_are_made_as_the_tenant_opens_are_in_the_history_and_are_freed() {
    let mut env = TestEnv::with(keep_three).await;
    for version in 1..=5 {
        env.files.skill(TENANT, "tidy", &format!("@version{version}"));
        env.restart().await;
    }
    assert_eq!((entries(&env, "plugins").len(), stored_versions(&env)), (3, vec![3, 4]));
    let newest = env.tenant.plugins().history(None, 1).await.unwrap().remove(0);
    assert_eq!((newest.key, &*newest.report.changes[0].name), (5, "skills/tidy/SKILL.md"));
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn a_restored_backup_can_be_rolled_back() {
    use crate::support::program::Program;

    let old = Program::new().await;
    for version in [1, 2] {
        old.files.skill(TENANT, "tidy", &format!("@tidy{version}"));
        old.run("plugin install").arg(old.files.test_plugin(version)).await.ok();
    }
    old.run("backup").arg(old.files.path("backup")).await.ok();
    let new = Program::new().await;
    _ = std::fs::remove_dir_all(new.files.home());
    new.run("restore").arg(old.files.path("backup")).await.ok();
    new.run("plugin rollback 2").await.ok();
    new.run_with_mock("run Hi").await.ok();
    assert_eq!(new.mock.last().markers(), "skill1 tidy1 text1");
}

#[cfg(unix)]
#[tokio::test]
async fn skills_that_a_copy_would_break_are_used_where_they_are() -> Result<()> {
    let env = TestEnv::start().await;
    env.files.skill(TENANT, "tidy", "Tidies");
    let link = env.files.path(format!("{TENANT}/skills/tidy/notes.md"));
    std::os::unix::fs::symlink(env.files.write("notes.md", "Shared."), &link).unwrap();
    let report = env.tenant.plugins().reload().await?;
    let [warning] = &report.diagnostics[..] else { panic!("{report:?}") };
    assert!(warning.code == "skills-not-kept" && warning.message.contains("skills/tidy/notes.md"));
    let call = env.run_tool(&env.session().await, "skill", json!({"name": "tidy"})).await;
    assert!(call.text.contains(link.parent().unwrap().to_str().unwrap()), "{}", call.text);
    Ok(())
}
