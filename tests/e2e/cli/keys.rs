use serde_json::json;

use crate::support::program::Program;

const FILE: &str = "
    model = 'plain/m'
    providers.plain = { api = 'openai', base_url = 'MOCK' }
    providers.keyed = { api = 'openai', base_url = 'MOCK', api_key_env = 'PROVIDER_KEY' }
    tenants.acme = { model = 'keyed/m', api_key_env = 'ACME_KEY' }
    tenants.beta = { api_key_env = 'BETA_KEY' }
";

#[tokio::test]
async fn a_key_goes_only_to_its_own_tenant_and_provider() {
    let onbook = Program::configured(FILE).await;
    for (options, key) in [
        ("--model openai/m", Some("OPENAI_API_KEY")),
        ("--model openai/m --tenant other", None),
        ("", None),
        ("--model keyed/m", Some("PROVIDER_KEY")),
        ("--tenant acme", Some("ACME_KEY")),
        ("--tenant acme --model keyed/bigger", Some("ACME_KEY")),
        ("--tenant acme --model plain/m", None),
        ("--tenant acme --model openai/m", None),
        ("--tenant beta", Some("BETA_KEY")),
        ("--tenant beta --model openai/m", None),
        ("--tenant beta --model keyed/m", Some("PROVIDER_KEY")),
    ] {
        let invocation = onbook.run(&format!("run hi {options} --base-url {}", onbook.mock.url()));
        let names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "PROVIDER_KEY", "ACME_KEY", "BETA_KEY"];
        names.iter().fold(invocation, |invocation, name| invocation.env(name, name)).await.ok();
        let expected = key.map(|key| format!("Bearer {key}"));
        assert_eq!(onbook.mock.last().header("authorization"), expected.as_deref(), "{options}");
    }
}

#[tokio::test]
async fn the_anthropic_key_is_used_only_for_its_provider_and_the_default_tenant() {
    let file = "providers.own = { api = 'anthropic', base_url = 'MOCK', thinking.budget = 2000 }
                providers.anthropic.thinking = 'adaptive'";
    let onbook = Program::configured(file).await;
    for (options, key, thinking) in [
        ("anthropic/m", Some("ANTHROPIC_API_KEY"), "adaptive"),
        ("anthropic/m --tenant other", None, "adaptive"),
        ("own/m", None, "enabled"),
    ] {
        let invocation =
            onbook.run(&format!("run hi --model {options} --base-url {}", onbook.mock.url()));
        let names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
        names.iter().fold(invocation, |invocation, name| invocation.env(name, name)).await.ok();
        let sent = onbook.mock.last();
        assert_eq!((sent.header("x-api-key"), sent.header("authorization")), (key, None));
        assert_eq!(sent.json()["thinking"]["type"], thinking);
    }
}

#[tokio::test]
async fn a_provider_does_not_inherit_settings_from_the_other_api() {
    let file = "providers.openai.api = 'anthropic'
                providers.plain = { api = 'openai', base_url = 'MOCK', thinking = 'adaptive' }";
    let onbook = Program::configured(file).await;
    onbook.run("acp --model openai/m").await.expect_error("providers.openai needs a base_url");
    onbook.run("acp --model plain/m").await.expect_error("remove providers.plain.thinking");
}

#[tokio::test]
async fn the_configured_base_url_applies_only_to_the_configured_models_provider() {
    let file = "model = 'a/m'\nbase_url = 'MOCK'\n[providers]\na.api = 'openai'\nb.api = 'openai'";
    let onbook = Program::configured(file).await;
    onbook.run("run hi --model b/m").await.expect_error("providers.b needs a base_url");
}

#[tokio::test]
async fn a_missing_key_stops_only_the_commands_that_need_it() {
    let onbook = Program::configured(FILE).await;
    onbook.run("run hi --tenant acme").await.expect_error("tenants.acme.api_key_env");
    onbook.run("acp --model keyed/m").await.expect_error("providers.keyed.api_key_env");
    onbook.run("session list --tenant acme").await.ok();
    assert!(onbook.mock.requests().is_empty());
}

#[tokio::test]
async fn a_key_is_neither_printed_nor_stored() {
    let onbook = Program::new().await;
    let id = onbook.session("hi").await;
    onbook.mock.script([crate::support::mock::Reply::error(401, "bad key sk-SECRET-123456")]);
    let invocation = onbook.run_with_mock("run again --log trace --session").arg(id);
    let output = invocation.env("OPENAI_API_KEY", "sk-SECRET-123456").await;
    assert!(output.stderr.contains("bad key"));
    assert!(!format!("{output:?} {:?}", onbook.dump_state().await).contains("SECRET"));
}

#[tokio::test]
async fn a_key_file_is_found_from_the_configuration_and_read_as_people_save_it() {
    let config = "model = 'a/m'
        providers.a = { api = 'openai', base_url = 'MOCK', api_key_file = 'keys/a' }
        tenants.acme.api_key_file = 'keys/acme'
        tenants.beta.api_key_env = 'UNSET'";
    let onbook = Program::configured(config).await;
    let sent_key = async |tenant: &str| {
        onbook.run("run hi --tenant").arg(tenant).await.ok();
        onbook.mock.last().header("authorization").unwrap().to_owned()
    };
    for bytes in super::encodings("provider-key\n") {
        onbook.files.write("home/keys/a", bytes);
        assert_eq!(sent_key("default").await, "Bearer provider-key");
    }
    onbook.files.write("home/keys/acme", "acme-key");
    assert_eq!(sent_key("acme").await, "Bearer acme-key");

    onbook.files.write("home/keys/beta", "beta-key");
    let shown = onbook.run("tenant set beta api_key_file=keys/beta").await.ok();
    assert!(!shown.contains("beta-key"));
    assert_eq!(sent_key("beta").await, "Bearer beta-key");
    onbook.run("tenant set beta api_key_env=OTHER").await.expect_error("not both");

    for text in ["", "two\nlines"] {
        onbook.files.write("home/keys/a", text);
        onbook
            .run("run hi")
            .await
            .expect_error("api_key_file names must hold the key and nothing else");
    }
}

#[tokio::test]
async fn no_tool_reads_a_key_file_even_of_a_tenant_that_is_not_open() {
    let config =
        "providers.a = { api = 'openai', base_url = 'MOCK', api_key_file = '../project/a.key' }
        tenants.acme.api_key_file = '../project/acme.key'";
    let onbook = Program::configured(config).await;
    let names = ["a.key", "acme.key", "stored.key"];
    for name in names {
        onbook.files.write(format!("project/{name}"), "sk-SECRET");
    }
    onbook.files.write("project/notes.txt", "sk-PUBLIC");
    onbook.run("tenant set beta api_key_file=../project/stored.key").await.ok();

    let mut client = onbook.acp().await;
    let session = client.session().await;
    for name in names {
        let result = client.run_tool(&onbook.mock, &session, "read", json!({"path": name})).await;
        assert!(!result.contains("SECRET"), "{result}");
    }
    let found = client.run_tool(&onbook.mock, &session, "grep", json!({"pattern": "sk-"})).await;
    assert!(found.contains("notes.txt") && !found.contains(".key"), "{found}");
}
