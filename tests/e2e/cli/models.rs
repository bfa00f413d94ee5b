//! The configuration of providers and models, and the flags that set how a model answers.

use serde_json::{Value, json};

use crate::support::{
    acp_client::AcpClient,
    mock::{Mock, Reply},
    program::Program,
};

const LOCAL: &str = "model = 'local/big'\nproviders.local = { api = 'openai', base_url = 'MOCK' }";

/// The temperature, effort and cap of the last request.
fn sent_settings(mock: &Mock) -> Value {
    let body = mock.last().json();
    json!([body["temperature"], body["reasoning_effort"], body["max_tokens"]])
}

#[tokio::test]
async fn a_flag_outranks_an_agent_file_and_that_outranks_the_models_table() {
    let table =
        "models.'local/big' = { temperature = 0.1, effort = 'low', max_output_tokens = 100 }";
    let onbook = Program::configured(&format!("{LOCAL}\n{table}")).await;
    let agent = "---\ndescription: Bold\ntemperature: 0.7\nmax_output_tokens: 700\n---\nBe bold.";
    onbook.files.write("home/tenants/default/agents/bold.md", agent);
    for (flags, expected) in [
        ("", json!([0.1, "low", 100])),
        ("--profile bold", json!([0.7, "low", 700])),
        ("--profile bold --temperature 0 --effort high", json!([0.0, "high", 700])),
        ("--max-output-tokens 900", json!([0.1, "low", 900])),
    ] {
        onbook.run(&format!("run hi {flags}")).await.ok();
        assert_eq!(sent_settings(&onbook.mock), expected, "{flags}");
    }
}

#[tokio::test]
async fn a_models_cap_outranks_its_providers() {
    let config = "model = 'local/big'
        providers.local = { api = 'openai', base_url = 'MOCK', max_output_tokens = 50 }
        models.'local/big'.max_output_tokens = 500";
    let onbook = Program::configured(config).await;
    for (flags, cap) in [("", 500), ("--model local/other", 50)] {
        onbook.run(&format!("run hi {flags}")).await.ok();
        assert_eq!(onbook.mock.last().json()["max_tokens"], cap);
    }
}

#[tokio::test]
async fn the_step_limit_comes_from_a_table_an_agent_file_or_a_flag() {
    let onbook = Program::configured(&format!("{LOCAL}\nmodels.'local/big'.max_steps = 3")).await;
    onbook.files.write("project/.agents/agents/two.md", "---\ndescription: Two\nmaxTurns: 2\n---");
    onbook.mock.intercept(|_| Some(Reply::call("glob", json!({"pattern": "*"}))));
    for (flags, steps) in [("", 3), ("--profile two", 2), ("--profile two --max-steps 4", 4)] {
        let before = onbook.mock.requests().len();
        let result = onbook.run(&format!("run hi --json {flags}")).await.json();
        assert_eq!(result["stopReason"], "max_turn_requests");
        assert_eq!(onbook.mock.requests().len() - before, steps, "{flags}");
    }
}

#[tokio::test]
async fn an_agent_file_works_without_a_bad_setting_or_one_for_another_hosts_model() {
    let onbook = Program::configured(LOCAL).await;
    let manifest = onbook.files.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    for (name, keys) in [
        ("foreign", "model: opus\neffort: max\ntemperature: 1.5\nmax_output_tokens: 9"),
        ("ours", "model: local/big\neffort: High\ntemperature: hot\nmax_output_tokens: 0"),
    ] {
        let text = format!("---\ndescription: An agent\n{keys}\n---\nWork.");
        onbook.files.write(format!("kit/agents/{name}.md"), text);
    }
    let folder = manifest.ancestors().nth(2).unwrap();
    let diagnostics =
        onbook.run("plugin install --json").arg(folder).await.json()["diagnostics"].to_string();
    for words in [
        "its `effort`, `temperature`",
        "`temperature`, which must be",
        "`max_output_tokens`, which must be",
    ] {
        assert!(diagnostics.contains(words), "{diagnostics}");
    }
    for (profile, expected) in
        [("foreign", json!([null, null, 9])), ("ours", json!([null, "high", null]))]
    {
        onbook.run("run hi --profile").arg(profile).await.ok();
        assert_eq!(sent_settings(&onbook.mock), expected, "{profile}");
    }
}

#[tokio::test]
async fn a_fallback_has_its_own_server_key_headers_and_settings() {
    let spare = Mock::start().await;
    let config = format!(
        "tenants.default = {{ model = 'local/big', api_key_env = 'TENANT_KEY' }}
         providers.local = {{ api = 'openai', base_url = 'MOCK', headers.X-Team = 'support' }}
         providers.spare = {{ api = 'openai-chat', base_url = '{}' }}
         models.'local/big' = {{ temperature = 0.1, fallback = ['spare/small'] }}
         models.'spare/small'.effort = 'low'",
        spare.url()
    );
    let onbook = Program::configured(&config).await;
    onbook.mock.intercept(|_| Some(Reply::error(503, "down")));
    let result = onbook.run("run hi --json").env("TENANT_KEY", "first-key").await.json();
    assert!(result["warnings"].to_string().contains("model-fallback"), "{result}");

    let credentials = |mock: &Mock| {
        let sent = mock.last();
        json!([sent.header("authorization"), sent.header("x-team")])
    };
    assert_eq!(onbook.mock.requests().len(), 2);
    assert_eq!(credentials(&onbook.mock), json!(["Bearer first-key", "support"]));
    assert_eq!(credentials(&spare), json!([null, null]));
    assert_eq!(sent_settings(&spare), json!([null, "low", null]));
    let totals = onbook.run("usage --json --of-model spare/small").await.json();
    assert_eq!(totals["totals"][0]["requests"], 1);
}

#[tokio::test]
async fn a_providers_api_and_extra_fields_reach_its_server() {
    for (api, history_key) in
        [("openai-responses", "input"), ("openai-chat", "messages"), ("openai", "messages")]
    {
        let config =
            format!("providers.openai = {{ api = '{api}', extra_body.service_tier = 'flex' }}");
        let onbook = Program::configured(&config).await;
        onbook.run_with_mock("run hi").env("OPENAI_API_KEY", "usual-key").await.ok();
        let sent = onbook.mock.last();
        assert!(sent.json()[history_key].is_array(), "{api}: {}", sent.text());
        assert_eq!(sent.json()["service_tier"], "flex");
        assert_eq!(sent.header("authorization"), Some("Bearer usual-key"));
        // It needs no base_url. Nothing is sent with `--offline`.
        onbook
            .run("doctor --offline --model openai/m")
            .env("OPENAI_API_KEY", "usual-key")
            .await
            .ok();
    }
}

#[tokio::test]
async fn cache_markers_are_sent_only_if_asked_for() {
    for is_on in [true, false] {
        let onbook =
            Program::configured(&format!("providers.openai.cache_markers = {is_on}")).await;
        onbook.run_with_mock("run hi").await.ok();
        assert_eq!(onbook.mock.last().text().contains("cache_control"), is_on);
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name_before_anything_is_sent() {
    let onbook = Program::new().await;
    for (line, words) in [
        ("models.'a/m'.temperature = 'hot'", "temperature"),
        ("models.'a/m'.temperature = -1", "models.\"a/m\": temperature"),
        ("models.'a/m'.temperature = 1.5", "models.\"a/m\": temperature"),
        ("models.'a/unused'.temperature = nan", "models.\"a/unused\": temperature"),
        ("models.'a/m'.effort = 'huge'", "effort"),
        ("models.'a/m'.max_steps = 0", "max_steps"),
        ("models.'a/m'.context_window = 0", "context_window"),
        ("models.'a/m'.fallback = ['a/m']", "fallback: it names the model itself"),
        ("models.'a/m'.fallback = ['b/m']", "fallback: no provider"),
        ("models.m.effort = 'low'", "use PROVIDER/NAME"),
        ("providers.b.api = 'responses'", "providers.b.api"),
        ("providers.a.cache_markers = true", "remove providers.a.cache_markers"),
        ("providers.a.vendor = 'mistral'", "remove providers.a.vendor"),
        ("providers.a.extra_body.messages = []", "providers.a.extra_body"),
        ("providers.a.headers.X-Key = \"SECRET\\n1\"", "providers.a.headers"),
        ("providers.a.headers.X-Key = ['SECRET']", "providers.a.headers"),
        ("providers.a.headers = 'SECRET'", "providers.a.headers"),
        (
            "tenants.b = { api_key_env = 'A', api_key_file = 'SECRET' }",
            "tenants.b: set `api_key_env` or",
        ),
        ("providers.a.api_key_file = 'SECRET'", "providers.a.api_key_file names cannot be read"),
        ("model_retry_ms = -1", "model_retry_ms"),
    ] {
        onbook.configure(&format!(
            "providers.a.api = 'anthropic'\nproviders.a.base_url = 'MOCK'\n{line}"
        ));
        let output = onbook.run("acp --model a/m").await;
        assert!(!output.stderr.contains("SECRET"), "{output:?}");
        output.expect_error(words);
    }
    onbook.configure("providers.openai.vendor = 'nobody'");
    onbook.run_with_mock("acp").await.expect_error("providers.openai.vendor");
    onbook.configure("");
    for flag in ["--temperature -1", "--effort huge", "--max-output-tokens 0", "--max-steps 0"] {
        let output = onbook.run_with_mock(&format!("run hi {flag}")).await;
        assert_eq!(output.status, Some(2));
        assert!(output.stderr.contains(flag.split(' ').next().unwrap()), "{output:?}");
    }
    assert!(onbook.mock.requests().is_empty());
}

#[tokio::test]
async fn a_wait_beyond_the_retry_time_fails_with_its_kind_status_and_length() {
    let onbook = Program::configured("model_retry_ms = 1000").await;
    onbook.mock.script([Reply::error(429, "slow down").header("retry-after", 7)]);
    let output = onbook.run_with_mock("run hi --json").await;
    let error = &serde_json::from_str::<Value>(&output.stderr).unwrap()["error"];
    let fields = ["code", "kind", "status", "retryAfterMs"].map(|name| &error[name]);
    assert_eq!(json!(fields), json!(["model-error", "rate-limit", 429, 7000]));
    assert_eq!(onbook.mock.requests().len(), 1);
}

#[tokio::test]
async fn a_provider_with_native_updates_gets_a_new_tool_among_the_messages() {
    for is_on in [false, true] {
        let provider = format!("api = 'anthropic', base_url = 'MOCK', native_updates = {is_on}");
        let config = format!("model = 'local/big'\nproviders.local = {{ {provider} }}");
        let onbook = Program::configured(&config).await;
        let mut client = AcpClient::connect(onbook.run("acp"), onbook.files.project()).await;
        let id = client.session_with(json!({"pluginUpdates": "append"})).await;
        client.prompt(&id, "One").await;
        let tools = json!({"sessionId": id, "tools": [{"name": "locate"}]});
        client.ok("_onbook/session/set_tools", tools).await;
        client.prompt(&id, "Two").await;
        assert_eq!(onbook.mock.last().text().contains("tool_addition"), is_on);
    }
}
