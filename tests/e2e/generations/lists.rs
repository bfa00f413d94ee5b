//! A list of changes commits as one generation, or not at all.

use onbook::{Action, ChangeKind, ErrorCode, Mutation, Plugin, Result};

use super::{entries, generation, marked};
use crate::support::{chat::assert_error, env::TestEnv};

#[tokio::test]
async fn a_list_makes_one_generation_and_one_entry_of_the_history() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    env.install("old", "@old").await;
    let session = env.session().await;
    let list = plugins.change().install(env.files.plugin("a", "@a")).install(marked("b", "b"));
    let report = list.install(marked("c", "c")).disable("c").remove("old").apply().await?;
    assert_eq!((report.generation, report.converged, &report.mutation), (2, 1, &Mutation::Apply));
    assert_eq!(env.ask(&session, "Hi").await.markers(), "a b");

    let entry = plugins.history(None, 1).await?.remove(0);
    assert_eq!(
        (entry.key, entry.action, &entry.report.changes),
        (2, Action::Apply, &report.changes)
    );
    let items =
        Vec::from_iter(report.changes.iter().map(|it| format!("{} {}", it.change, it.name)));
    assert_eq!(items, ["added a", "added b", "added c", "removed old"]);
    Ok(())
}

#[tokio::test]
async fn one_broken_change_is_named_and_nothing_changes() {
    let env = TestEnv::start().await;
    env.install("old", "@old").await;
    let copies = entries(&env, "plugins");
    let broken = env.files.write("broken/kimi.plugin.json", "{");
    let list =
        || env.tenant.plugins().change().remove("old").install(env.files.plugin("good", "@good"));
    let cases = [
        (list().install(broken.parent().unwrap()), ErrorCode::PluginInvalid, "change 3 (install /"),
        (list().enable("old"), ErrorCode::PluginNotFound, "change 3 (enable \"old\"): no plugin"),
        (list().install(Plugin::new("No Good")), ErrorCode::PluginInvalid, "No Good"),
        (list().rollback(None, false), ErrorCode::InvalidInput, "the only change"),
        (list().if_generation(0), ErrorCode::Conflict, "at generation 1, not 0"),
        (list().if_digest("other"), ErrorCode::Conflict, "not what was planned"),
    ];
    for (list, code, words) in cases {
        assert_error(list.clone().plan().await, code, words);
        assert_error(list.apply().await, code, words);
        assert_eq!(
            (generation(&env).await, entries(&env, "plugins")),
            (1, copies.clone()),
            "{words}"
        );
    }
}

#[tokio::test]
async fn of_two_conditional_lists_in_two_processes_only_one_commits() {
    let env = TestEnv::start().await;
    let other = env.second_process().await;
    let apply = |env: &TestEnv, id| {
        env.tenant.plugins().change().install(marked(id, id)).if_generation(0).apply()
    };
    let (one, two) = tokio::join!(apply(&env, "a"), apply(&other, "b"));
    assert_error(one.clone().and(two.clone()), ErrorCode::Conflict, "at generation 1");
    assert_eq!(one.or(two).unwrap().generation, 1);
}

#[tokio::test]
async fn a_plugin_can_be_removed_and_installed_again_in_one_list() -> Result<()> {
    let env = TestEnv::start().await;
    env.install("a", "@a").await;
    env.install("b", "@b").await;
    env.tenant.plugins().change().remove("a").install(env.files.path("plugins/a")).apply().await?;
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "b a");
    Ok(())
}

#[tokio::test]
async fn an_update_reads_each_source_again_and_passes_over_plugins_that_have_none() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    env.install("a", "@a1").await;
    plugins.install_from_memory(marked("b", "b")).await?;
    assert_eq!(plugins.update("a").await?.kind, ChangeKind::None);
    env.files.plugin("a", "@a2");
    plugins.change().update_all().apply().await?;
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "a2 b");

    assert_error(plugins.update("b").await, ErrorCode::PluginInvalid, "no source");
    env.files.write("plugins/a/kimi.plugin.json", r#"{"name": "other"}"#);
    assert_error(
        plugins.change().update_all().apply().await,
        ErrorCode::PluginInvalid,
        "now holds other",
    );
    Ok(())
}

#[tokio::test]
async fn an_update_does_not_undo_an_earlier_change_of_its_list() -> Result<()> {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    for id in ["a", "b", "c"] {
        env.install(id, &format!("@{id}1")).await;
        env.files.plugin(id, &format!("@{id}2"));
    }
    let refused = plugins.change().remove("a").update("a").apply().await;
    assert_error(refused, ErrorCode::PluginNotFound, "change 2");
    plugins.change().remove("a").install(marked("b", "other")).update_all().apply().await?;
    assert_eq!(env.ask(&env.session().await, "Hi").await.markers(), "other c2");
    Ok(())
}
