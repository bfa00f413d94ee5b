//! Servers from the configuration file and from ACP clients.

use super::*;
use crate::support::{
    editor::{about, said},
    program::{Call, Program},
};

fn with_secrets(call: Call) -> Call {
    let call = call.env("PATH", std::env::var_os("PATH").unwrap());
    call.env("OPENAI_API_KEY", "s3cr3t-model").env("SHOP_TOKEN", "s3cr3t-shop")
}

fn assert_nothing_secret_is_stored(program: &Program) {
    let files = std::fs::read_dir(program.files.home()).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| !file.ends_with("onbook.toml"));
    let stored = files.filter_map(|file| std::fs::read(file).ok()).collect::<Vec<_>>().concat();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains(LOOK) && !stored.contains("s3cr3t"));
}

#[tokio::test]
async fn configured_servers_get_the_secrets_that_they_name_and_no_others() {
    let program = Program::new().await;
    let shop = MockServer::start().await;
    let args = json!(shop.args());
    let url = shop.url("mcp");
    let host = &shop.host;
    program.configure(&format!(
        "[mcp_servers.shop]\ncommand = 'bash'\nargs = {args}\nenv_from = {{ TOKEN = 'SHOP_TOKEN' }}\n\
         [mcp_servers.off]\nurl = '{url}'\nenabled = false\n\
         [tenants.acme]\nworkspace = '../project'\nallowed_hosts = ['{host}']\n\
         [tenants.acme.mcp_servers.web]\nurl = '{url}'\nbearer_token_env = 'SHOP_TOKEN'\n\
         only_tools = ['look']"
    ));
    program.mock.script([Reply::call(LOOK, "{}")]);
    with_secrets(program.mocked("run Hi")).await.ok();
    assert_eq!(served(&program.mock.last()), [LOOK, WORK]);
    assert_eq!(program.mock.last().results(), ["look"]);
    let secrets = shop.starts().remove(0).into_iter().filter(|(_, it)| it.contains("s3cr3t"));
    assert_eq!(secrets.collect::<Vec<_>>(), [("TOKEN".into(), "s3cr3t-shop".into())]);
    shop.running(0).await;

    with_secrets(program.mocked("--tenant acme run Hi")).await.ok();
    assert_eq!(served(&program.mock.last()), ["mcp__web__look"]);
    assert_eq!(shop.state.borrow().headers[0]["authorization"], "Bearer s3cr3t-shop");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn a_plugins_server_gets_the_variables_that_its_tenant_lists() {
    let program =
        Program::configured("[tenants.default]\nplugin_env = ['SHOP_TOKEN', 'UNSET']").await;
    let shop = MockServer::start().await;
    let server = json!({ "url": shop.url("mcp"), "bearerTokenEnvVar": "SHOP_TOKEN" });
    let manifest = json!({ "name": "kit", "mcpServers": { "shop": server } });
    program.files.write("project/kit/kimi.plugin.json", manifest.to_string());
    with_secrets(program.run("plugin install ./kit")).await.ok();
    with_secrets(program.mocked("run Hi")).await.ok();
    assert_eq!(shop.state.borrow().headers[0]["authorization"], "Bearer s3cr3t-shop");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn a_mistake_in_a_servers_table_is_named() {
    let cases = [
        ("", "mcp_servers.a: give either `command`"),
        ("command = 'a'\nheaders = { a = 'b' }", "mcp_servers.a: give either `command`"),
        ("command = 'a'\nenv_from = { B = 'UNSET' }", "that env_from.B names is not set"),
        ("comand = 'a'", "the nearest known key is `command`"),
    ];
    for (table, words) in cases {
        let program = Program::configured(&format!("[mcp_servers.a]\n{table}")).await;
        program.run("run Hi").await.refused(words);
    }
}

#[tokio::test]
async fn a_client_brings_servers_to_every_way_of_opening_a_session() {
    let program = Program::new().await;
    let shop = MockServer::start().await;
    let mut editor = program.acp().await;
    let cwd = program.files.project();
    let hello = editor.ok("initialize", json!({ "protocolVersion": 1 })).await;
    assert_eq!(
        hello["agentCapabilities"]["mcpCapabilities"],
        json!({ "http": true, "sse": false })
    );
    let secret = json!([{ "name": "TOKEN", "value": "s3cr3t-client" }]);
    let local =
        json!({ "name": "shop", "command": "/bin/bash", "args": shop.args(), "env": secret });
    let remote =
        json!({ "type": "http", "name": "shop", "url": shop.url("mcp"), "headers": secret });
    let old = json!({ "type": "sse", "name": "old", "url": shop.url("mcp"), "headers": [] });

    let created = editor.ok("session/new", json!({ "cwd": cwd, "mcpServers": [old, local] })).await;
    let session = created["sessionId"].as_str().unwrap();
    let warning = editor.take(|frame| frame["method"] == "_onbook/warning").await;
    let why =
        "MCP server \"old\" has no tools: the SSE transport is not supported; use streamable HTTP";
    assert_eq!(warning["params"]["message"], why);
    editor.prompt(session, "Hi").await;
    assert_eq!(served(&program.mock.last()), [LOOK, WORK]);
    assert_eq!(shop.starts()[0]["TOKEN"], "s3cr3t-client");

    for method in ["session/load", "session/resume", "session/fork"] {
        editor.ok("session/close", about(session)).await;
        shop.running(0).await;
        editor.prompt(session, "Hi").await;
        assert_eq!(served(&program.mock.last()), NONE);
        let params = json!({ "sessionId": session, "cwd": cwd, "mcpServers": [remote] });
        let opened = editor.ok(method, params).await;
        editor.prompt(opened["sessionId"].as_str().unwrap_or(session), "Hi").await;
        assert_eq!(served(&program.mock.last()), [LOOK, WORK], "{method}");
    }
    assert_eq!(shop.state.borrow().headers[0]["token"], "s3cr3t-client");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn the_fullest_log_holds_no_secret_that_a_server_echoes() {
    let shop = MockServer::start().await;
    let args = json!(shop.args());
    let url = shop.url("refuse?key=s3cr3t-url");
    let toml = format!(
        "[mcp_servers.shop]\ncommand = 'bash'\nargs = {args}\nenv = {{ TOKEN = 's3cr3t-token' }}\n\
         [mcp_servers.web]\nurl = '{url}'\nheaders_from = {{ X-Key = 'SHOP_TOKEN' }}"
    );
    let program = Program::configured(&toml).await;
    program.mock.script([Reply::call(LOOK, json!({ "do": "refuse" }))]);
    let log = with_secrets(program.mocked("--log trace run Hi")).await.stderr;
    assert!(log.contains("key=[hidden]") && !log.contains("s3cr3t"), "{log}");
    assert_nothing_secret_is_stored(&program);
}

#[tokio::test]
async fn sessions_with_and_without_a_silent_server_are_created_before_it_has_failed() {
    let program = Program::new().await;
    let shop = MockServer::start().await;
    shop.set_mood(Mood::Silent);
    let mut editor = program.acp().await;
    let server = json!({ "name": "shop", "command": "/bin/bash", "args": shop.args(), "env": [] });
    let params = json!({ "cwd": editor.cwd, "mcpServers": [server] });
    let with = editor.ok("session/new", params.clone()).await;
    let waiting = said(with["sessionId"].as_str().unwrap(), "Hi");
    editor.send("session/prompt", waiting).await;
    shop.heard("tools/list").await;

    editor.ok("session/new", params).await;
    let without = editor.session().await;
    editor.prompt(&without, "Hello").await;
    assert_eq!(program.mock.requests().len(), 1);
    assert!(editor.inbox.iter().all(|frame| frame["method"] != "_onbook/warning"));
}
