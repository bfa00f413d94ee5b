//! Templates and their variables.

use onbook::Profile;

use crate::support::{
    env::TestEnv,
    faults::FakeClock,
    markers::{TENANT, markers},
};

/// Renders `template` both as `SYSTEM.md` and as an agent file, and asserts that they agree.
async fn render(env: &TestEnv, template: &str) -> String {
    let file = env.files.system_md(template);
    env.tenant.plugins().reload().await.unwrap();
    let as_system_md = env.ask(&env.session().await, "Hi").await.system();

    std::fs::remove_file(file).unwrap();
    env.files.agent_file(TENANT, "mine", template);
    env.tenant.plugins().reload().await.unwrap();
    let session = env.create(env.options().profile("mine")).await;
    assert_eq!(env.ask(&session, "Hi").await.system(), as_system_md);
    as_system_md
}

#[tokio::test]
async fn every_variable_is_filled_in_system_md_and_in_agent_files() {
    let env = TestEnv::with(|builder| builder.clock(FakeClock::new())).await;
    env.files.write("project/AGENTS.md", "@project");
    env.tenant.plugins().install(env.files.test_plugin(1)).await.unwrap();
    let builtin = env.ask(&env.session().await, "Hi").await.system();

    let shell = if cfg!(windows) { "cmd" } else { "bash" };
    let cwd = env.files.project();
    let os = std::env::consts::OS;
    assert_eq!(
        render(&env, "${cwd}|${os}|${shell}|${now}|${today}|${skills}")
            .await
            .lines()
            .next()
            .unwrap(),
        format!(
            "{}|{os}|{shell}|2030-03-14T23:59:00+00:00|2030-03-14|- lint: @skill1",
            cwd.display()
        )
    );
    assert_eq!(render(&env, "[${base_prompt}]").await, format!("[{builtin}]"));
    let sections = render(&env, "${plugin_sections} ${skills_section} ${agents_md}").await;
    assert_eq!(markers(&sections), "text1 skill1 project");
}

#[tokio::test]
async fn unknown_variables_and_stray_dollar_signs_are_left_unchanged() {
    let env = TestEnv::start().await;
    let template = "${unknown} ${ os } ${OS} $os ${} ${os";
    assert_eq!(render(&env, template).await, template);
    assert_eq!(render(&env, "$${${os}}").await, format!("$${{{}}}", std::env::consts::OS));
}

#[tokio::test]
async fn inserted_text_is_never_expanded() {
    let env = TestEnv::start().await;
    env.files.write("project/AGENTS.md", "@${os}");
    env.files.skill("project/.agents", "s", "@${plugin_sections}");
    env.install("p", "@${base_prompt}").await;

    let sent = env.ask(&env.session().await, "Hi").await;
    assert_eq!(sent.markers(), "${os} ${plugin_sections} ${base_prompt}");
}

#[tokio::test]
async fn empty_sections_render_as_nothing() {
    let env = TestEnv::with(|builder| builder.clock(FakeClock::new())).await;
    let session = env.session().await;
    let bare = env.ask(&session, "Hi").await.system();

    env.tenant.plugins().install(env.files.test_plugin(1)).await.unwrap();
    let full = env.ask(&session, "Hi").await.system();
    let sections = render(&env, "${skills_section}${plugin_sections}").await;
    assert_eq!(full, format!("{bare}{sections}"));

    env.tenant.plugins().disable("kit").await.unwrap();
    assert_eq!(env.ask(&session, "Hi").await.system(), bare);
    let empty = "A${agents_md}${skills}${skills_section}${plugin_sections}B";
    assert_eq!(render(&env, empty).await, "AB");
}

#[tokio::test]
async fn the_built_in_prompt_has_no_time_of_day_and_puts_variable_parts_last() {
    let clock = FakeClock::new();
    let shared = clock.clone();
    let env = TestEnv::with(move |builder| builder.clock(shared.clone())).await;
    let first = env.ask(&env.session().await, "Hi").await.system();
    clock.add_minutes(-90);
    assert_eq!(env.ask(&env.session().await, "Hi").await.system(), first);

    let cwd = env.files.project().display().to_string();
    for varying in ["2030-03-14", &cwd] {
        assert!(first.find(varying).unwrap() > first.len() / 2, "{varying} comes early");
    }
}

#[tokio::test]
async fn base_prompt_expands_to_the_next_default_profile() {
    let host = Profile::new("default", "@host ${base_prompt}");
    let env = TestEnv::with(move |builder| builder.profile(host.clone())).await;
    env.files.system_md("@system ${base_prompt}");
    env.files.agent_file("project/.agents", "mine", "@mine ${base_prompt}");
    env.install("p", "@plugin").await;
    env.tenant.plugins().reload().await.unwrap();

    let session = env.create(env.options().profile("mine")).await;
    assert_eq!(env.ask(&session, "Hi").await.markers(), "mine system host plugin");
}
