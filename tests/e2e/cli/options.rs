use crate::support::{
    mock::Mock,
    program::{Program, column},
};

#[tokio::test]
async fn wrong_usage_exits_with_2() {
    let onbook = Program::new().await;
    let elsewhere = format!("run hi --cwd .. --session {}", onbook.session("hi").await);
    for line in ["", "nope", "run", "run a b", "run --nope", "plugin", "session show"]
        .into_iter()
        .chain(["acp --tenant ../up", "acp --log loud", &elsewhere])
    {
        let output = onbook.run(line).await;
        assert_eq!(
            (output.status, &*output.stdout, output.stderr.is_empty()),
            (Some(2), "", false),
            "{line}"
        );
    }
}

#[tokio::test]
async fn help_and_version_touch_nothing_and_show_no_secret() {
    let onbook = Program::new().await;
    assert_eq!(
        onbook.run("--version").await.ok(),
        format!("onbook {}\n", env!("CARGO_PKG_VERSION"))
    );
    let help = onbook.run("--help").env("ONBOOK_STORE", "SECRET").env("ONBOOK_BASE_URL", "SECRET");
    let help = help.await.ok();
    assert!(help.contains("ONBOOK_STORE") && !help.contains("SECRET"));
    assert!(!onbook.files.home().exists());
}

#[tokio::test]
async fn the_model_comes_from_flag_then_variable_then_config() {
    let file = "model = 'local/file'\nproviders.local = { api = 'openai', base_url = 'MOCK' }";
    let onbook = Program::configured(file).await;
    let variable = Mock::start().await;
    let flag = Mock::start().await;
    let set = |invocation: crate::support::program::Invocation| {
        invocation.env("ONBOOK_MODEL", "local/variable").env("ONBOOK_BASE_URL", variable.url())
    };
    onbook.run("run hi").await.ok();
    set(onbook.run("run hi")).await.ok();
    set(onbook.run("--model local/flag run hi --base-url").arg(flag.url())).await.ok();
    for (mock, name) in [(&onbook.mock, "file"), (&variable, "variable"), (&flag, "flag")] {
        assert_eq!((mock.requests().len(), &mock.last().json()["model"]), (1, &name.into()));
    }
}

#[tokio::test]
async fn the_store_comes_from_flag_then_variable_then_config() {
    let onbook = Program::configured("store = 'sqlite:file.db'").await;
    onbook.run("run file").await.ok();
    onbook.run("run variable").env("ONBOOK_STORE", "sqlite:variable.db").await.ok();
    onbook.run("run flag --store sqlite://flag.db").env("ONBOOK_STORE", "memory").await.ok();
    onbook.run("run lost --store memory").await.ok();
    for (path, title) in [("../home/file", "file"), ("variable", "variable"), ("flag", "flag")] {
        let list =
            onbook.run(&format!("session list --json --store sqlite:{path}.db")).await.json();
        assert_eq!(column(&list["sessions"], "title"), [title]);
    }
    let output = onbook.run("session list --store mysql://me:SECRET@db").await;
    assert!(!output.stderr.contains("SECRET"));
    output.expect_error("use `memory`, sqlite:PATH or postgres://");
}

#[tokio::test]
async fn home_and_config_path_come_from_flag_then_variable() {
    let onbook = Program::configured("in_home = 1").await;
    let variable = onbook.files.write("variable.toml", "in_variable = 1");
    onbook.files.write("other/onbook.toml", "in_flag = 1");
    let list = |options| onbook.run(&format!("plugin list {options}"));
    list("").await.expect_error("`in_home`");
    list("--home ../other").await.expect_error("`in_flag`");
    list("").env("ONBOOK_CONFIG", &variable).await.expect_error("`in_variable`");
    list("--config ../other/onbook.toml")
        .env("ONBOOK_CONFIG", &variable)
        .await
        .expect_error("`in_flag`");
    list("--config missing.toml").await.expect_error("missing.toml: cannot read the configuration");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_empty_variable_counts_as_unset() {
    let onbook = Program::new().await;
    let names = ["HOME", "CONFIG", "STORE", "TENANT", "MODEL", "BASE_URL", "LOG"];
    let invocation = names
        .iter()
        .fold(onbook.run("run hi"), |invocation, n| invocation.env(&format!("ONBOOK_{n}"), ""));
    assert!(invocation.await.ok().starts_with("This is echo"));
    assert!(onbook.files.path("u/.local/share/onbook/onbook.db").is_file());
}

#[tokio::test]
async fn a_tenant_sees_only_its_own_data_and_stays_in_its_workspace() {
    let onbook = Program::configured("tenants.wide.workspace = '..'").await;
    let id = onbook.session("default's").await;
    let plugin = onbook.files.plugin("outside", "text");
    onbook.run("run acme's").env("ONBOOK_TENANT", "acme").await.ok();

    let list =
        onbook.run("session list --json --tenant acme").env("ONBOOK_TENANT", "x").await.json();
    let workspace = onbook.files.path("home/tenants/acme/workspace");
    assert_eq!(column(&list["sessions"], "cwd"), [workspace.to_str().unwrap()]);
    onbook.run("session show --tenant acme").arg(id).await.expect_error("no such session");
    onbook.run("run hi --tenant acme --cwd .").await.expect_error("outside the workspace");
    onbook
        .run("plugin install --tenant acme")
        .arg(&plugin)
        .await
        .expect_error("outside the workspace");
    assert!(
        onbook.run("run hi --tenant wide --plugin").arg(&plugin).await.ok().contains("outside")
    );
    assert!(onbook.run("run hi").await.ok().contains("Plugins: none"));
}

#[tokio::test]
async fn logs_go_to_stderr_at_the_chosen_level() {
    let onbook = Program::new().await;
    let failing = r#"{"jsonrpc": "2.0", "method": "nope"}"#;
    for (options, is_logged) in [("", true), ("--log off", false)] {
        let output =
            onbook.run(&format!("acp {options}")).env("ONBOOK_LOG", "info").stdin(failing).await;
        assert_eq!(
            (output.stderr.contains("a notification failed"), output.ok()),
            (is_logged, "".into())
        );
    }
}
