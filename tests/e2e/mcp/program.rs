//! Servers from the configuration file and from ACP clients.

use super::*;
use crate::support::{
    acp_client::{prompt_params, session_params},
    program::{Invocation, Program},
};

fn with_secrets(invocation: Invocation) -> Invocation {
    let invocation = invocation.env("PATH", std::env::var_os("PATH").unwrap());
    invocation.env("OPENAI_API_KEY", "s3cr3t-model").env("SHOP_TOKEN", "s3cr3t-shop")
}

fn assert_nothing_secret_is_stored(program: &Program) {
    let files = std::fs::read_dir(program.files.home()).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| !file.ends_with("onbook.toml"));
    let stored = files.filter_map(|file| std::fs::read(file).ok()).collect::<Vec<_>>().concat();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains(LOOK) && !stored.contains("s3cr3t"));
}

#[tokio::test]
async fn configured_servers_get_only_the_secrets_that_they_name() {
    let program = Program::new().await;
    let mcp_server = MockMcpServer::start().await;
    let args = json!(mcp_server.args());
    let url = mcp_server.url("mcp");
    let host = &mcp_server.host;
    program.configure(&format!(
        "[mcp_servers.shop]\ncommand = 'bash'\nargs = {args}\nenv_from = {{ TOKEN = 'SHOP_TOKEN' }}\n\
         [mcp_servers.off]\nurl = '{url}'\nenabled = false\n\
         [tenants.acme]\nworkspace = '../project'\nallowed_hosts = ['{host}']\n\
         [tenants.acme.mcp_servers.web]\nurl = '{url}'\nbearer_token_env = 'SHOP_TOKEN'\n\
         only_tools = ['look']"
    ));
    program.mock.script([Reply::call(LOOK, "{}")]);
    with_secrets(program.run_with_mock("run Hi")).await.ok();
    assert_eq!(mcp_tools(&program.mock.last()), [LOOK, WORK]);
    assert_eq!(program.mock.last().results(), ["look"]);
    let secrets = mcp_server.starts().remove(0).into_iter().filter(|(_, it)| it.contains("s3cr3t"));
    assert_eq!(secrets.collect::<Vec<_>>(), [("TOKEN".into(), "s3cr3t-shop".into())]);
    mcp_server.wait_for_running(0).await;

    with_secrets(program.run_with_mock("--tenant acme run Hi")).await.ok();
    assert_eq!(mcp_tools(&program.mock.last()), ["mcp__web__look"]);
    assert_eq!(mcp_server.state.borrow().headers[0]["authorization"], "Bearer s3cr3t-shop");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn a_plugins_server_gets_the_variables_that_its_tenant_lists() {
    let program =
        Program::configured("[tenants.default]\nplugin_env = ['SHOP_TOKEN', 'UNSET']").await;
    let mcp_server = MockMcpServer::start().await;
    let server = json!({ "url": mcp_server.url("mcp"), "bearerTokenEnvVar": "SHOP_TOKEN" });
    let manifest = json!({ "name": "kit", "mcpServers": { "shop": server } });
    program.files.write("project/kit/kimi.plugin.json", manifest.to_string());
    with_secrets(program.run("plugin install ./kit")).await.ok();
    with_secrets(program.run_with_mock("run Hi")).await.ok();
    assert_eq!(mcp_server.state.borrow().headers[0]["authorization"], "Bearer s3cr3t-shop");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn an_invalid_server_config_is_reported() {
    let cases = [
        ("", "mcp_servers.a: give either `command`"),
        ("command = 'a'\nheaders = { a = 'b' }", "mcp_servers.a: give either `command`"),
        ("command = 'a'\nenv_from = { B = 'UNSET' }", "that env_from.B names is not set"),
        ("comand = 'a'", "unknown field `comand`"),
    ];
    for (table, words) in cases {
        let program = Program::configured(&format!("[mcp_servers.a]\n{table}")).await;
        program.run("run Hi").await.expect_error(words);
    }
}

#[tokio::test]
async fn client_servers_work_with_new_load_resume_and_fork() {
    let program = Program::new().await;
    let mcp_server = MockMcpServer::start().await;
    let mut client = program.acp().await;
    let cwd = program.files.project();
    let hello = client.ok("initialize", json!({ "protocolVersion": 1 })).await;
    assert_eq!(
        hello["agentCapabilities"]["mcpCapabilities"],
        json!({ "http": true, "sse": false })
    );
    let secret = json!([{ "name": "TOKEN", "value": "s3cr3t-client" }]);
    let local =
        json!({ "name": "shop", "command": "/bin/bash", "args": mcp_server.args(), "env": secret });
    let remote =
        json!({ "type": "http", "name": "shop", "url": mcp_server.url("mcp"), "headers": secret });
    let old = json!({ "type": "sse", "name": "old", "url": mcp_server.url("mcp"), "headers": [] });

    let created = client.ok("session/new", json!({ "cwd": cwd, "mcpServers": [old, local] })).await;
    let session = created["sessionId"].as_str().unwrap();
    let warning = client.take(|frame| frame["method"] == "_onbook/warning").await;
    let reason =
        "MCP server \"old\" has no tools: the SSE transport is not supported; use streamable HTTP";
    assert_eq!(warning["params"]["message"], reason);
    client.prompt(session, "Hi").await;
    assert_eq!(mcp_tools(&program.mock.last()), [LOOK, WORK]);
    assert_eq!(mcp_server.starts()[0]["TOKEN"], "s3cr3t-client");

    for method in ["session/load", "session/resume", "session/fork"] {
        client.ok("session/close", session_params(session)).await;
        mcp_server.wait_for_running(0).await;
        client.prompt(session, "Hi").await;
        assert_eq!(mcp_tools(&program.mock.last()), NONE);
        let params = json!({ "sessionId": session, "cwd": cwd, "mcpServers": [remote] });
        let opened = client.ok(method, params).await;
        client.prompt(opened["sessionId"].as_str().unwrap_or(session), "Hi").await;
        assert_eq!(mcp_tools(&program.mock.last()), [LOOK, WORK], "{method}");
    }
    assert_eq!(mcp_server.state.borrow().headers[0]["token"], "s3cr3t-client");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn trace_logs_contain_no_secret_that_a_server_echoes() {
    let mcp_server = MockMcpServer::start().await;
    let args = json!(mcp_server.args());
    let url = mcp_server.url("refuse?key=s3cr3t-url");
    let toml = format!(
        "[mcp_servers.shop]\ncommand = 'bash'\nargs = {args}\nenv = {{ TOKEN = 's3cr3t-token' }}\n\
         [mcp_servers.web]\nurl = '{url}'\nheaders_from = {{ X-Key = 'SHOP_TOKEN' }}"
    );
    let program = Program::configured(&toml).await;
    program.mock.script([Reply::call(LOOK, json!({ "do": "refuse" }))]);
    let log = with_secrets(program.run_with_mock("--log trace run Hi")).await.stderr;
    assert!(log.contains("key=[hidden]") && !log.contains("s3cr3t"), "{log}");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn creating_sessions_does_not_wait_for_an_unresponsive_server() {
    let program = Program::new().await;
    let mcp_server = MockMcpServer::start().await;
    mcp_server.set_behavior(Behavior::Silent);
    let mut client = program.acp().await;
    let server =
        json!({ "name": "shop", "command": "/bin/bash", "args": mcp_server.args(), "env": [] });
    let params = json!({ "cwd": client.cwd, "mcpServers": [server] });
    let with = client.ok("session/new", params.clone()).await;
    let waiting = prompt_params(with["sessionId"].as_str().unwrap(), "Hi");
    client.send("session/prompt", waiting).await;
    mcp_server.wait_for_message("tools/list").await;

    client.ok("session/new", params).await;
    let without = client.session().await;
    client.prompt(&without, "Hello").await;
    assert_eq!(program.mock.requests().len(), 1);
    assert!(client.inbox.iter().all(|frame| frame["method"] != "_onbook/warning"));
}
