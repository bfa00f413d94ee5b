//! Templates and their variables.

use onbook::Profile;

use crate::support::{
    faults::SetClock,
    marks::{TENANT, marks},
    world::World,
};

/// What `template` renders to, which must be the same as `SYSTEM.md` and as an agent file.
async fn render(world: &World, template: &str) -> String {
    let file = world.files.system_md(template);
    world.tenant.plugins().reload().await.unwrap();
    let as_system_md = world.ask(&world.session().await, "Hi").await.system();

    std::fs::remove_file(file).unwrap();
    world.files.agent_file(TENANT, "mine", template);
    world.tenant.plugins().reload().await.unwrap();
    let session = world.create(world.options().profile("mine")).await;
    assert_eq!(world.ask(&session, "Hi").await.system(), as_system_md);
    as_system_md
}

#[tokio::test]
async fn every_variable_is_filled_in_system_md_and_in_agent_files() {
    let world = World::with(|builder| builder.clock(SetClock::new())).await;
    world.files.write("project/AGENTS.md", "@project");
    world.tenant.plugins().install(world.files.kit(1)).await.unwrap();
    let builtin = world.ask(&world.session().await, "Hi").await.system();

    let shell = if cfg!(windows) { "cmd" } else { "bash" };
    let cwd = world.files.project();
    let os = std::env::consts::OS;
    assert_eq!(
        render(&world, "${cwd}|${os}|${shell}|${now}|${today}|${skills}").await,
        format!(
            "{}|{os}|{shell}|2030-03-14T23:59:00+00:00|2030-03-14|- lint: @skill1",
            cwd.display()
        )
    );
    assert_eq!(render(&world, "[${base_prompt}]").await, format!("[{builtin}]"));
    let sections = render(&world, "${plugin_sections} ${skills_section} ${agents_md}").await;
    assert_eq!(marks(&sections), "text1 skill1 project");
}

#[tokio::test]
async fn unknown_names_and_stray_signs_stay() {
    let world = World::start().await;
    let template = "${unknown} ${ os } ${OS} $os ${} ${os";
    assert_eq!(render(&world, template).await, template);
    assert_eq!(render(&world, "$${${os}}").await, format!("$${{{}}}", std::env::consts::OS));
}

#[tokio::test]
async fn inserted_text_is_never_expanded() {
    let world = World::start().await;
    world.files.write("project/AGENTS.md", "@${os}");
    world.files.skill("project/.agents", "s", "@${plugin_sections}");
    world.install("p", "@${base_prompt}").await;

    let sent = world.ask(&world.session().await, "Hi").await;
    assert_eq!(sent.marks(), "${os} ${plugin_sections} ${base_prompt}");
}

#[tokio::test]
async fn empty_sections_leave_no_trace() {
    let world = World::with(|builder| builder.clock(SetClock::new())).await;
    let session = world.session().await;
    let bare = world.ask(&session, "Hi").await.system();

    world.tenant.plugins().install(world.files.kit(1)).await.unwrap();
    let full = world.ask(&session, "Hi").await.system();
    let sections = render(&world, "${skills_section}${plugin_sections}").await;
    assert_eq!(full, format!("{bare}{sections}"));

    world.tenant.plugins().disable("kit").await.unwrap();
    assert_eq!(world.ask(&session, "Hi").await.system(), bare);
    let empty = "A${agents_md}${skills}${skills_section}${plugin_sections}B";
    assert_eq!(render(&world, empty).await, "AB");
}

#[tokio::test]
async fn the_built_in_prompt_has_no_time_of_day_and_what_varies_comes_late() {
    let clock = SetClock::new();
    let shared = clock.clone();
    let world = World::with(move |builder| builder.clock(shared.clone())).await;
    let first = world.ask(&world.session().await, "Hi").await.system();
    clock.add_minutes(-90);
    assert_eq!(world.ask(&world.session().await, "Hi").await.system(), first);

    let cwd = world.files.project().display().to_string();
    for varying in ["2030-03-14", &cwd] {
        assert!(first.find(varying).unwrap() > first.len() / 2, "{varying} comes early");
    }
}

#[tokio::test]
async fn base_prompt_is_the_default_profile_that_a_template_stands_on() {
    let host = Profile::new("default", "@host ${base_prompt}");
    let world = World::with(move |builder| builder.profile(host.clone())).await;
    world.files.system_md("@system ${base_prompt}");
    world.files.agent_file("project/.agents", "mine", "@mine ${base_prompt}");
    world.install("p", "@plugin").await;
    world.tenant.plugins().reload().await.unwrap();

    let session = world.create(world.options().profile("mine")).await;
    assert_eq!(world.ask(&session, "Hi").await.marks(), "mine system host plugin");
}
