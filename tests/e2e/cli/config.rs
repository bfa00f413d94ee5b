use serde_json::json;

use super::encodings;
use crate::support::{
    mock::Reply,
    program::{Program, column},
};

/// The example configuration from the manual, which uses every key.
fn manual_example() -> &'static str {
    let (_, rest) = include_str!("../../../docs/command-line.md").split_once("```toml").unwrap();
    rest.split_once("```").unwrap().0
}

#[tokio::test]
async fn the_manuals_configuration_is_accepted() {
    let onbook = Program::configured(manual_example()).await;
    assert!(onbook.run("run hi --model echo --mode review").await.ok().contains("Mode: review"));
}

#[tokio::test]
async fn the_config_file_may_use_any_supported_encoding() {
    let onbook = Program::new().await;
    for bytes in encodings("# é\n[modes.calm]\nenter = '''\nBe\ncalm é'''\n") {
        onbook.files.write("home/onbook.toml", bytes);
        onbook.run_with_mock("run hi --mode calm").await.ok();
        assert!(onbook.mock.last().texts()[0].contains("Mode: calm\nBe\ncalm é"));
    }
    for bytes in encodings("\n\nmodle = 'echo'\n") {
        onbook.files.write("home/onbook.toml", bytes);
        onbook.run("plugin list").await.expect_error("line 3");
    }
    onbook.files.write("home/onbook.toml", b"\n# caf\xe9");
    onbook.run("plugin list").await.expect_error("onbook.toml is not UTF-8 text (see line 2)");
}

#[tokio::test]
async fn an_unknown_key_is_named_with_its_line_and_the_known_keys() {
    let onbook = Program::new().await;
    for (table, key, known) in [
        ("", "context_windw", "context_window"),
        ("", "ON_STALE", "on_stale"),
        ("", "tenant", "tenants"),
        ("[limits]", "turn-steps", "turn_steps"),
        ("[providers.local]", "baseurl", "base_url"),
        ("[tenants.acme]", "api_key", "api_key_env"),
        ("[modes.calm]", "entre", "enter"),
    ] {
        let path = onbook.configure(&format!("# ours\n{table}\n{key} = 'SECRET'"));
        let start = format!("error: {}: line 3: unknown field `{key}`", path.display());
        let output = onbook.run("session list").await;
        assert_eq!(output.status, Some(1));
        assert!(output.stderr.starts_with(&start), "{}", output.stderr);
        assert!(output.stderr.contains(&format!("`{known}`")), "{}", output.stderr);
        assert!(!output.stderr.contains("SECRET"));
    }
}

#[tokio::test]
async fn an_invalid_config_value_gives_one_error() {
    let onbook = Program::new().await;
    for (file, words) in [
        ("\nmodel = ", "line 2"),
        ("model\u{a0}= 'echo'", "line 1"),
        ("model = “echo”", "line 1"),
        (r#"tenants.a.workspace = "C:\Users\me""#, "line 1"),
        ("```toml\nmodel = 'echo'\n```", "line 1"),
        ("\ncontext_window = 0", "line 2"),
        ("\nidle_unload_ms = -1", "line 2"),
        ("\n[tenants.'../up']", "not a valid tenant id"),
        ("on_stale = 'maybe'", "`proceed` or `fail`"),
        ("providers.local.api = 'soap'", "`openai`"),
        ("model = 'smol'", "use PROVIDER/NAME"),
        ("model = 'nope/smol'", "no provider \"nope\""),
        (
            "model = 'local/smol'\nproviders.local.api = 'openai'",
            "providers.local needs a base_url",
        ),
        ("model = 'local/smol'\nproviders.local.api = 'openai'\nbase_url = 'nonsense'", "URL"),
    ] {
        onbook.configure(file);
        onbook.run("run hi").await.expect_error(words);
    }
}

#[tokio::test]
async fn a_tenants_model_overrides_the_global_one() {
    let file = "model = 'local/shared'\nbase_url = 'MOCK'\ntenants.acme.model = 'local/own'\n\
                providers.local = { api = 'openai', max_output_tokens = 77 }";
    let onbook = Program::configured(file).await;
    for (tenant, model) in [("default", "shared"), ("new", "shared"), ("acme", "own")] {
        onbook.run("run hi --tenant").arg(tenant).await.ok();
        let body = onbook.mock.last().json();
        assert_eq!((&body["model"], &body["max_tokens"]), (&json!(model), &json!(77)));
    }
}

#[tokio::test]
async fn model_retries_and_timeout_are_configurable() {
    let onbook = Program::configured("model_retries = 1").await;
    onbook.mock.script(vec![Reply::error(503, "busy"); 2]);
    onbook.run_with_mock("run hi").await.expect_error("503");
    assert_eq!(onbook.mock.requests().len(), 2);

    onbook.configure("model_retries = 0\nmodel_timeout_ms = 50");
    let _gate = onbook.mock.hold();
    onbook.run_with_mock("run hi --json").await.expect_error("model-error");
}

#[tokio::test]
async fn a_configured_overflow_wording_triggers_compaction() {
    let file = "compaction_tail = 1\nproviders.openai.overflow_wordings = ['plate is full']";
    let onbook = Program::configured(file).await;
    let id = onbook.session(&"long ".repeat(200)).await;
    onbook.mock.script([Reply::error(400, "my plate is full"), Reply::say("Summary.")]);
    onbook.run_with_mock("run more --session").arg(&id).await.ok();
    let shown = onbook.run("session show --json").arg(&id).await.json();
    assert_eq!(column(&shown["messages"], "origin"), ["checkpoint", "user", "model"]);
}

#[tokio::test]
async fn plugin_limits_are_configurable() {
    let onbook = Program::new().await;
    let plugin = onbook.files.plugin("big", "some instructions");
    onbook.files.write("plugins/big/notes.md", "more");
    for limit in ["file_bytes = 17", "plugin_bytes = 17", "plugin_files = 1"] {
        onbook.configure(&format!("limits.{limit}"));
        let (key, _) = limit.split_once(' ').unwrap();
        onbook.run("plugin install").arg(&plugin).await.expect_error(key);
    }
}
