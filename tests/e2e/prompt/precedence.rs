//! Precedence among project, tenant, plugin and host definitions.

use std::fs::remove_file;

use onbook::{ErrorCode, OpenAi, Profile, SessionOptions};

use crate::support::{env::TestEnv, markers::TENANT};

#[tokio::test]
async fn a_profile_comes_from_the_tenant_then_the_host_then_the_project_then_a_plugin() {
    let mut env = TestEnv::with(|builder| builder.profile(Profile::new("critic", "host"))).await;
    let tenants = env.files.agent_file(TENANT, "critic", "tenant");
    let projects = env.files.agent_file("project/.agents", "critic", "project");
    env.files.agent_file("plugins/p", "critic", "plugin");
    env.install("p", "").await;
    let chosen = async |env: &TestEnv| {
        env.tenant.plugins().reload().await.unwrap();
        env.ask(&env.create(env.options().profile("critic")).await, "Hi").await.system()
    };

    assert_eq!(chosen(&env).await, "tenant");
    remove_file(tenants).unwrap();
    assert_eq!(chosen(&env).await, "host");
    env.restart_with(|builder| builder).await;
    assert_eq!(chosen(&env).await, "project");
    remove_file(projects).unwrap();
    assert_eq!(chosen(&env).await, "plugin");
}

#[tokio::test]
async fn a_skill_comes_from_the_project_then_the_tenant_then_a_plugin() {
    let env = TestEnv::start().await;
    env.tenant.plugins().install(env.files.test_plugin(1)).await.unwrap();
    let listed = async || {
        env.tenant.plugins().reload().await.unwrap();
        env.ask(&env.session().await, "Hi").await.markers()
    };

    assert_eq!(listed().await, "skill1 text1");
    env.files.skill(TENANT, "lint", "@tenant");
    assert_eq!(listed().await, "tenant skill1 text1", "the plugin's is listed as kit:lint");
    env.files.skill("project/.agents", "lint", "@project");
    assert_eq!(listed().await, "project skill1 text1");
}

#[tokio::test]
async fn the_listing_has_each_skills_name_and_description_and_no_body() {
    let mut env = TestEnv::start().await;
    env.files.system_md("${skills}|");
    env.files.skill(TENANT, "zip", "Packs files");
    env.files.skill("project/.agents", "audit", "Use when: tests fail");
    env.restart().await;
    env.tenant.plugins().install(env.files.test_plugin(1)).await.unwrap();

    assert_eq!(
        env.ask(&env.session().await, "Hi").await.system().split('|').next().unwrap(),
        "- audit: Use when: tests fail\n- lint: @skill1\n- zip: Packs files"
    );
}

#[tokio::test]
async fn system_md_replaces_only_the_default_template_and_outranks_a_plugins_default() {
    let mut env = TestEnv::with(|builder| builder.profile(Profile::new("critic", "host"))).await;
    env.files.agent_file("plugins/p", "default", "plugin");
    env.install("p", "").await;
    assert_eq!(env.ask(&env.session().await, "Hi").await.system(), "plugin");

    env.files.system_md("tenant");
    env.restart().await;
    assert_eq!(env.ask(&env.session().await, "Hi").await.system(), "tenant");
    let critic = env.create(env.options().profile("critic")).await;
    assert_eq!(env.ask(&critic, "Hi").await.system(), "host");
}

#[tokio::test]
async fn an_agent_file_chooses_its_model() {
    let env = TestEnv::start().await;
    let small = OpenAi::new("small").base_url(env.mock.url()).unwrap();
    env.runtime.tenant("default").other_model(small).open().await.unwrap();
    let file = "---\nname: quick\ndescription: Fast\nmodel: openai/small\n---\nBe quick.";
    env.files.write("project/.agents/agents/file.md", file);

    let sent = env.ask(&env.create(env.options().profile("quick")).await, "Hi").await;
    assert_eq!((&sent.json()["model"], &*sent.system()), (&"small".into(), "Be quick."));
}

#[tokio::test]
async fn an_unknown_profile_is_refused() {
    let env = TestEnv::start().await;
    let created = env.tenant.sessions().create(env.options().profile("nobody")).await;
    assert_eq!(created.err().unwrap().code(), ErrorCode::ProfileNotFound);
}

#[tokio::test]
async fn a_profile_whose_file_is_broken_is_refused_with_the_cause() {
    let env = TestEnv::start().await;
    env.files.write("project/.agents/agents/scout.md", b"---\ndescription: caf\xe9\n---\nLook.");
    let refused = env.tenant.sessions().create(env.options().profile("scout")).await;
    let message = refused.unwrap_err().to_string();
    assert!(message.contains("scout.md: ") && message.contains("UTF-8"), "{message}");
}

#[tokio::test]
async fn agents_md_is_read_from_the_repository_root_down_to_the_working_directory() {
    let env = TestEnv::start().await;
    let folders = [".", "project", "project/a", "project/a/b", "project/a/b/c", "project/z"];
    for (folder, mark) in folders.iter().zip(["above", "root", "a", "b", "below", "beside"]) {
        env.files.write(format!("{folder}/AGENTS.md"), format!("@{mark}"));
    }
    let session = env.create(SessionOptions::new(env.files.path("project/a/b"))).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "root a b");
}
