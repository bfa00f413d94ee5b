//! Marketplaces, uploads, and updates from the source that a plugin remembers.

use onbook::{
    ChangeKind,
    ErrorCode::{Forbidden, LimitExceeded, PluginInvalid, PluginNotFound},
    InstallSource, Report, Result,
};
use serde_json::{Value, json};

use super::{Entry, FILE, LINK, MANIFEST, Repo, SKILL, manifest, server::GitServer, zip};
use crate::support::{chat::assert_error, env::TestEnv, scratch::ScratchDir};

const CLAUDE: &str = ".claude-plugin/marketplace.json";
const CODEX: &str = ".agents/plugins/marketplace.json";

/// A repository with the plugin `p` in `plugins/p`, and the skills `greet` and `part` in `library`.
fn marketplace(files: &ScratchDir, path: &str, list: &str, plugins: Value) -> Repo {
    let listing =
        json!({"name": "acme", "metadata": {"pluginRoot": "./plugins"}, "plugins": plugins});
    let entries = [
        (list, FILE, &*listing.to_string()),
        ("plugins/p/kimi.plugin.json", FILE, &manifest("ONE")),
        ("library/greet/SKILL.md", FILE, SKILL),
        ("library/part/SKILL.md", FILE, &SKILL.replace("greet", "part")),
        ("outside", LINK, "/"),
    ];
    Repo::new(files, path, &entries)
}

async fn install(env: &TestEnv, source: &str, name: &str) -> Result<Report> {
    env.tenant.plugins().change().install(InstallSource::marketplace(source, name)).apply().await
}

#[tokio::test]
async fn a_plugin_is_listed_installed_and_updated_in_either_layout() -> Result<()> {
    let sources = [
        (CLAUDE, json!("./plugins/p")),
        (CLAUDE, json!("p")),
        (CODEX, json!({"source": "local", "path": "./plugins/p"})),
    ];
    for (list, source) in sources {
        let env = TestEnv::start().await;
        let plugins = env.tenant.plugins();
        let entry = json!({"name": "p", "description": "Helps", "version": "1.2", "source": source, "category": "x"});
        let repo = marketplace(&env.files, "repo", list, json!([entry]));
        let url = repo.url("");
        env.assert_install_fails(&url, PluginInvalid, "it is a marketplace").await;
        let listed = plugins.marketplace(&url).await?.plugins.remove(0);
        assert_eq!(
            (&*listed.name, listed.description.as_deref(), listed.problem),
            ("p", Some("Helps"), None)
        );
        assert_error(install(&env, &url, "q").await, PluginNotFound, "it has p");

        assert_eq!(install(&env, &url, "p").await?.diagnostics, []);
        assert_eq!(env.copied_files(), [MANIFEST]);
        repo.commit(&[("README.md", FILE, "Not the plugin's.")]);
        assert_eq!(plugins.update("p").await?.kind, ChangeKind::None);
        repo.commit(&[("plugins/p/kimi.plugin.json", FILE, &manifest("TWO"))]);
        let commit = Some(repo.git("rev-parse HEAD"));
        assert_eq!(plugins.update("p").await?.changes[0].commit, commit);
        let now = plugins.list().await?.plugins.remove(0);
        assert_eq!(
            (now.commit, now.listed_as.as_deref(), now.version.as_deref()),
            (commit, Some("p"), Some("1.2"))
        );
        assert_eq!(plugins.instructions().await?[0].1, "TWO");
    }
    Ok(())
}

#[tokio::test]
async fn entries_that_share_a_folder_are_plugins_with_their_own_skills() -> Result<()> {
    let env = TestEnv::start().await;
    let entry = |name: &str| json!({"name": name, "source": "./", "strict": false, "skills": [format!("./library/{name}")]});
    let repo = marketplace(&env.files, "repo", CLAUDE, json!([entry("greet"), entry("part")]));
    for name in ["greet", "part"] {
        install(&env, repo.0.to_str().unwrap(), name).await?;
    }
    let plugins = env.tenant.plugins().list().await?.plugins;
    assert_eq!(
        Vec::from_iter(plugins.iter().map(|it| format!("{}: {:?}", it.id, it.skills))),
        [r#"greet: ["greet"]"#, r#"part: ["part"]"#]
    );
    assert_eq!(env.tenant.plugins().reload().await?.kind, ChangeKind::None);
    Ok(())
}

#[tokio::test]
async fn an_entry_can_name_another_repository_but_nothing_else_outside() -> Result<()> {
    let env = TestEnv::start().await;
    let own = Repo::standard(&env.files, "own");
    let entries = json!([
        {"name": "p", "source": {"source": "git-subdir", "url": own.url(""), "path": "sub/folder", "ref": "main"}},
        {"name": "up", "source": "../own"},
        {"name": "link", "source": "./outside"},
        {"name": "npm", "source": {"source": "npm", "package": "p"}},
    ]);
    let repo = marketplace(&env.files, "served/repo", CLAUDE, entries);
    let listed = env.tenant.plugins().marketplace(&repo.0).await?.plugins;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| it.problem.is_some())),
        [false, true, true, true]
    );
    for name in ["up", "link", "npm"] {
        assert_error(install(&env, &repo.url(""), name).await, PluginInvalid, name);
    }
    let server = GitServer::start(&repo).await;
    assert_error(install(&env, &server.url("owner/repo"), "p").await, Forbidden, "on this machine");
    assert_eq!(env.plugin_copies().len(), 0);

    let report = install(&env, &repo.url(""), "p").await?;
    assert_eq!(report.changes[0].commit, Some(own.git("rev-parse main")));
    assert_eq!(env.tenant.plugins().instructions().await?[0].1, "SUB");
    Ok(())
}

#[tokio::test]
async fn an_upload_has_the_limits_of_any_archive_and_no_source_to_update_from() -> Result<()> {
    let env = TestEnv::with_small_limits().await;
    let plugins = env.tenant.plugins();
    let upload = async |entries: &[Entry<'_>]| {
        plugins.change().install(InstallSource::zip("../My Skills.zip", zip(entries))).apply().await
    };
    assert_error(upload(&[("big", FILE, &"x".repeat(3000))]).await, LimitExceeded, "plugin_bytes");
    assert_error(upload(&[("../up", FILE, "")]).await, PluginInvalid, "../up");
    assert_eq!(env.plugin_copies().len(), 0);
    upload(&[("skills/greet/SKILL.md", FILE, SKILL)]).await?;
    assert_eq!(env.plugin_ids().await, ["my-skills"]);
    assert_error(plugins.update("my-skills").await, PluginInvalid, "no source");
    Ok(())
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_program_lists_checks_and_installs_a_marketplaces_plugin() {
    let onbook = crate::support::program::Program::new().await;
    let repo = marketplace(
        &onbook.files,
        "repo",
        CLAUDE,
        json!([{"name": "p", "description": "Helps", "source": "p"}]),
    );
    let url = repo.url("");
    assert!(onbook.run(&format!("plugin install {url}")).await.ok().contains("Helps"));
    let archive = onbook.files.write("p.zip", zip(&[(MANIFEST, FILE, &manifest("ONE"))]));
    for source in
        [format!("{url} p"), format!("{url}#main:plugins/p"), archive.display().to_string()]
    {
        let checked = onbook.run(&format!("plugin check {source}")).await.ok();
        assert!(checked.ends_with("<!-- From: plugin p -->\n  ONE\n"), "{checked}");
    }
    assert_eq!(onbook.run("plugin list --json").await.json()["generation"], 0);
    onbook.run(&format!("plugin install {url} p")).await.ok();
    let commit = repo.git("rev-parse --short=12 HEAD");
    for listing in ["list", "history"] {
        assert!(onbook.run(&format!("plugin {listing}")).await.ok().contains(&commit), "{listing}");
    }
}

#[tokio::test]
async fn an_entry_cannot_take_the_place_of_a_plugin_with_another_name() -> Result<()> {
    let env = TestEnv::start().await;
    env.install("p", "OWN").await;
    let repo = marketplace(&env.files, "repo", CLAUDE, json!([{"name": "notes", "source": "p"}]));
    install(&env, &repo.url(""), "notes").await?;
    let texts = env.tenant.plugins().instructions().await?;
    assert_eq!(
        Vec::from_iter(texts.iter().map(|(id, text)| format!("{id} {text}"))),
        ["p OWN", "notes ONE"]
    );
    Ok(())
}
