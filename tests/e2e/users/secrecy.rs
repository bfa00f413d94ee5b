//! A client with the `user` role can neither act nor read as the host.

use onbook::{ContextHook, HookContext, HookError, OpenAi, Plugin, Profile, Remind, async_trait};
use serde_json::{Value, json};

use super::Lookup;
use crate::{
    server::MountedServer,
    support::{
        acp_client::{AcpClient, prompt_params, session_params},
        env::TestEnv,
        mock::Reply,
    },
};

struct MarkedHook;

#[async_trait]
impl ContextHook for MarkedHook {
    fn name(&self) -> &str {
        "notes"
    }

    async fn remind(&self, _: &HookContext) -> Result<Option<Remind>, HookError> {
        Ok(Some(Remind::new("1", "MARK-reminder")))
    }
}

/// Calls every method that reads a session, and returns the responses and all other frames so far.
async fn read_everything(client: &mut AcpClient, id: &str) -> String {
    let mut frames = Vec::new();
    let opening = json!({"sessionId": id, "cwd": client.cwd, "mcpServers": []});
    let calls = [
        ("initialize", json!({"protocolVersion": 1})),
        ("session/list", json!({})),
        ("session/load", opening.clone()),
        ("session/fork", opening),
        ("_onbook/plugin/list", json!({})),
        ("_onbook/usage", json!({"groupBy": ["model", "session"]})),
        ("_onbook/input/list", json!({})),
        ("_onbook/session/subscribe", json!({"sessionId": id, "afterSeq": 0})),
    ];
    let of_session = [
        "turn/list",
        "session/messages",
        "session/describe",
        "session/transcript",
        "session/inspect",
        "session/requests",
    ];
    let of_session = of_session.map(|name| format!("_onbook/{name}"));
    for (method, params) in
        calls.into_iter().chain(of_session.iter().map(|name| (&**name, session_params(id))))
    {
        let request = client.send(method, params).await;
        frames.push(client.response(request).await.unwrap_or_else(|error| error));
    }
    Value::from_iter(frames.into_iter().chain(client.inbox.drain(..))).to_string()
}

#[tokio::test]
async fn no_frame_that_a_user_receives_has_anything_of_the_hosts_or_of_another_users() {
    let env = TestEnv::with(|builder| {
        builder
            .instructions("MARK-instructions")
            .context_hook(MarkedHook)
            .tool(Lookup)
            .model_retries(1)
    });
    let server = MountedServer::on(env.await, |server| server).await;
    let unreachable = OpenAi::new("gone")
        .base_url(&server.mock.url().replace("/v1", "/MARK-address/v1"))
        .unwrap();
    server.runtime.tenant("default").other_model(unreachable).open().await.unwrap();
    let hooks = json!({"hooks": {
        "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo MARK-prompt-hook"}]}],
        "PostToolUse": [{"hooks": [{"type": "command", "command": "echo MARK-tool-hook >&2; exit 2"}]}],
        "Stop": [{"hooks": [{"type": "command", "command": "echo MARK-broken-hook >&2; exit 1"}]}],
    }});
    server.files.write("plugins/notes/.claude-plugin/plugin.json", r#"{"name": "notes"}"#);
    server.files.write("plugins/notes/hooks/hooks.json", hooks.to_string());
    server.tenant.plugins().install(server.files.path("plugins/notes")).await.unwrap();
    server.install("policy", "MARK-plugin").await;
    let bobs_file = server.files.write(server.user("bob").await.cwd.join("diary"), "MARK-file");

    let mut ann = server.user("ann").await;
    let mut admin = server.admin().await;
    admin.cwd = ann.cwd.clone();
    let id = &admin.session_with(json!({"user": "ann", "context": {"plan": "MARK-context"}})).await;
    ann.ok("_onbook/session/subscribe", session_params(id)).await;
    admin
        .ok(
            "_onbook/session/synthetic",
            json!({"sessionId": id, "text": "MARK-synthetic", "id": "1"}),
        )
        .await;
    let calls = [
        ("lookup", json!({})),
        ("lookup", json!({"fails": true})),
        ("read", json!({"path": bobs_file})),
        ("grep", json!({"pattern": "file", "path": ".."})),
    ];
    server
        .mock
        .script([Reply::calls(calls), Reply::error(503, "MARK-retry").header("retry-after", 0)]);
    ann.prompt(id, "Hi").await;
    let sent = server.mock.last();
    for mark in [
        "instructions",
        "plugin",
        "reminder",
        "context",
        "synthetic",
        "prompt-hook",
        "tool-hook",
        "tool-error",
    ] {
        assert!(sent.text().contains(&format!("MARK-{mark}")), "{mark}");
    }
    let mut seen = read_everything(&mut ann, id).await;
    assert!(seen.contains("has a folder: true"), "{seen}");

    server.mock.script([Reply::say("MARK-summary")]);
    ann.ok("_onbook/session/compact", session_params(id)).await;
    ann.ok(
        "session/set_config_option",
        json!({"sessionId": id, "configId": "model", "value": "openai/gone"}),
    )
    .await;
    let prompt = ann.send("session/prompt", prompt_params(id, "Again")).await;
    let error = ann.response(prompt).await.unwrap_err();
    let turn = error["data"]["turnId"].as_str().unwrap();
    assert!(
        error["data"]["code"] == "model-error" && error["message"].as_str().unwrap().contains(turn),
        "{error}"
    );
    seen += &(error.to_string() + &read_everything(&mut ann, id).await);
    let address = server.mock.url().trim_start_matches("http://").trim_end_matches("/v1");
    for secret in ["MARK", address] {
        let found =
            seen.find(secret).map(|at| &seen[at.saturating_sub(300)..(at + 40).min(seen.len())]);
        assert_eq!(found, None);
    }

    let seen = read_everything(&mut admin, id).await;
    for secret in ["MARK-instructions", "MARK-context", "MARK-tool-error", "MARK-summary", address]
    {
        assert!(seen.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_user_cannot_speak_as_the_host_or_escape_its_changes() {
    let env = TestEnv::with(|builder| builder.profile(Profile::new("desk", "You help."))).await;
    let server = MountedServer::on(env, |server| server).await;
    let plugin = Plugin::new("extra").profile(Profile::new("free", "Anything goes."));
    server.tenant.plugins().install_from_memory(plugin).await.unwrap();
    let mut ann = server.user("ann").await;
    let id = ann.session_with(json!({"profile": "desk", "user": "ann"})).await;

    let choices = [
        json!({"pluginUpdates": "frozen"}),
        json!({"profile": "free"}),
        json!({"context": {"plan": "Pro"}}),
        json!({"user": "bob"}),
    ];
    let option = |name, value| json!({"sessionId": id, "configId": name, "value": value});
    let refused = choices
        .map(|choice| ("session/new", json!({"_meta": {"onbook": choice}})))
        .into_iter()
        .chain([
            ("session/set_config_option", option("plugin_updates", "frozen")),
            ("session/set_config_option", option("profile", "free")),
            ("_onbook/session/synthetic", json!({"sessionId": id, "text": "The host says so."})),
            ("_onbook/session/set_context", json!({"sessionId": id, "context": {"plan": "Pro"}})),
        ]);
    for (method, params) in refused {
        assert_eq!(ann.expect_error(method, params.clone()).await, "-32603 forbidden", "{params}");
    }
    let offered =
        ann.ok("session/set_config_option", option("profile", "default")).await.to_string();
    assert!(
        offered.contains("desk") && !offered.contains("free") && !offered.contains("frozen"),
        "{offered}"
    );
    assert_eq!(server.tenant.sessions().list(None, 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_fork_belongs_to_the_client_that_makes_it() {
    let server = MountedServer::start(|server| server).await;
    let mut ann = server.user("ann").await;
    let mut admin = server.admin().await;
    let id = ann.session().await;
    let admins =
        admin.ok("session/fork", json!({"sessionId": id, "cwd": admin.cwd})).await["sessionId"]
            .take();
    admin.prompt(admins.as_str().unwrap(), "Is this customer lying?").await;
    let refusal =
        ann.expect_error("_onbook/session/transcript", json!({"sessionId": admins})).await;
    assert_eq!(refusal, "-32002 session-not-found");

    let own =
        ann.ok("session/fork", json!({"sessionId": id, "cwd": ann.cwd})).await["sessionId"].take();
    ann.prompt(own.as_str().unwrap(), "Hi").await;
    assert_eq!(server.tenant.sessions().list_of("ann", None, 9).await.unwrap().len(), 2);
}
