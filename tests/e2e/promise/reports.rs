//! A report says what changed, and which sessions have the change.

use onbook::{
    CatalogItem, ChangeKind, ExemptReason, ItemChange, ItemDifference,
    PluginUpdates::{Append, Frozen},
    Profile,
};

use super::*;
use crate::support::markers::TENANT;

fn exemptions(report: &Report) -> Vec<(&str, ExemptReason)> {
    assert_eq!(report.exempt.count, report.exempt.sessions.len());
    report.exempt.sessions.iter().map(|it| (it.session_id.as_str(), it.reason)).collect()
}

fn changes(report: &Report) -> Vec<String> {
    report.changes.iter().map(|it| format!("{} {} {}", it.change, it.kind, it.name)).collect()
}

#[tokio::test]
async fn an_edited_system_md_is_named_by_the_reload_and_reaches_every_session() {
    let mut env = TestEnv::start().await;
    env.files.system_md("@old");
    env.reload().await;
    let (live, stored) = (env.session().await, env.session().await);
    stored.unload().await;

    env.files.system_md("@new");
    let report = env.reload().await;
    assert_eq!((report.kind, report.converged), (ChangeKind::Catalog, 1));
    assert_eq!(changes(&report), ["changed file SYSTEM.md"]);
    assert_ne!(report.changes[0].from_version, report.changes[0].to_version);
    assert_eq!(env.ask(&live, "Hi").await.markers(), "new");
    env.restart().await;
    assert_eq!(env.ask(&env.reopen(&stored).await, "Hi").await.markers(), "new");
}

#[tokio::test]
async fn a_frozen_session_is_counted_as_exempt() {
    let env = TestEnv::start().await;
    env.install("kit", "@kit").await;
    let frozen = env.create(env.options().plugin_updates(Frozen)).await;
    let appending = env.create(env.options().plugin_updates(Append)).await;
    let report = env.tenant.plugins().remove("kit").await.unwrap();

    assert_eq!(report.converged, 1);
    assert_eq!(exemptions(&report), [(frozen.id().as_str(), ExemptReason::Frozen)]);
    let sent = env.ask(&frozen, "Hi").await;
    assert_eq!((sent.markers(), sent.reminders().len()), ("kit".into(), 0));
    assert_contains(&env.ask(&appending, "Hi").await.reminders()[0], "Withdrawn: plugin kit");
}

#[tokio::test]
async fn a_session_whose_template_leaves_a_change_out_is_counted_as_exempt() {
    let env = TestEnv::with(|it| it.profile(Profile::new("bare", "Own.").plugins(false))).await;
    let session = env.session_on("bare").await;
    let mut reports = vec![env.install("style", "@style").await];
    reports.push(env.install_files("kit", &[("skills/x/SKILL.md", &skill("@x", "Go."))]).await);
    env.files.system_md("@tenant");
    reports.push(env.reload().await);
    for report in reports {
        assert_eq!(report.converged, 0);
        assert_eq!(exemptions(&report), [(session.id().as_str(), ExemptReason::Template)]);
    }
    assert_eq!(env.ask(&session, "Hi").await.system(), "Own.");
}

#[tokio::test]
async fn each_change_to_a_plugin_is_named_with_its_versions_and_source() {
    let env = TestEnv::start().await;
    let plugins = env.tenant.plugins();
    let install = async |folder: &str, version: &str| {
        let manifest = json!({"name": "kit", "version": version});
        env.files.write(format!("{folder}/kimi.plugin.json"), manifest.to_string());
        plugins.install(env.files.path(folder)).await.unwrap()
    };
    let check = |report: Report, change, versions: [Option<&str>; 2], folder, previous| {
        let source = |folder: &str| env.files.path(folder).display().to_string();
        let [from, to] = versions.map(|version| version.map(str::to_owned));
        let previous = Option::map(previous, source);
        let (kind, name) = (CatalogItem::Plugin, "kit".to_owned());
        let expected = ItemChange::new(
            kind,
            name,
            change,
            from,
            to,
            Some(source(folder)),
            previous,
            None,
            Vec::new(),
        );
        assert_eq!(report.changes, [expected]);
    };
    let (one, two) = (Some("1"), Some("2"));
    check(install("here", "1").await, ItemDifference::Added, [None, one], "here", None);
    assert_eq!(install("here", "1").await.changes, []);
    check(install("there", "2").await, ItemDifference::Changed, [one, two], "there", Some("here"));
    let disabled = plugins.disable("kit").await.unwrap();
    check(disabled, ItemDifference::Disabled, [two, two], "there", None);
    check(plugins.enable("kit").await.unwrap(), ItemDifference::Enabled, [two, two], "there", None);
    let removed = plugins.remove("kit").await.unwrap();
    check(removed, ItemDifference::Removed, [two, None], "there", None);
}

#[tokio::test]
async fn a_reload_names_each_tenant_file_that_changed() {
    let env = TestEnv::start().await;
    env.files.system_md("Same.");
    env.files.agent_file(TENANT, "clerk", "Go.");
    env.reload().await;
    env.files.remove(&format!("{TENANT}/agents/clerk.md"));
    env.files.skill(TENANT, "lint", "Lints");
    assert_eq!(
        changes(&env.reload().await),
        ["removed file agents/clerk.md", "added file skills/lint/SKILL.md"]
    );
    let report = env.reload().await;
    assert_eq!((report.kind, report.changes), (ChangeKind::None, Vec::new()));
}

#[tokio::test]
async fn a_reload_names_what_it_could_not_read_and_keeps_the_last_good_version() {
    let env = TestEnv::start().await;
    env.files.write(TENANT_DEFAULT, agent("default", "tools: [read]", "@tenant"));
    env.reload().await;
    env.install("broken", "@broken").await;
    env.install("gone", "@gone").await;
    env.files.write(TENANT_DEFAULT, NOT_UTF8);
    env.files.write("plugins/broken/kimi.plugin.json", "{");
    std::fs::remove_dir_all(env.files.path("plugins/gone")).unwrap();

    let Report { diagnostics, .. } = env.reload().await;
    assert!(diagnostics.iter().any(|it| it.file.ends_with("agents/default.md")), "{diagnostics:?}");
    let kept = messages(&diagnostics, "plugin-not-reloaded").join("\n");
    assert_contains(&kept, "plugin broken stays as it was");
    assert_contains(&kept, "plugin gone stays as it was");
    let sent = env.ask(&env.session().await, "Hi").await;
    assert_eq!((sent.markers(), sent.tools()), ("tenant broken gone".into(), vec!["read".into()]));
}
