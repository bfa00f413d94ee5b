//! Sessions with no folder, and the ceilings on tools.

use onbook::{ErrorCode, Plugin, Profile, Runtime, SessionOptions, ToolRule};
use serde_json::json;

use super::Lookup;
use crate::{
    server::MountedServer,
    support::{
        chat::{assert_error, error_code},
        env::TestEnv,
        program::Program,
        scratch::ScratchDir,
    },
};

#[tokio::test]
async fn a_session_with_no_folder_has_no_file_tools_no_project_and_no_coding_persona() {
    let mut env = TestEnv::with(|builder| builder.instructions("You sell tea.").tool(Lookup)).await;
    env.files.write("project/AGENTS.md", "Use tabs.");
    let session = env.create(SessionOptions::default()).await;
    env.restart().await;
    let session = env.reopen(&session).await;

    assert_eq!(env.run_tool(&session, "lookup", json!({})).await.text, "has a folder: false");
    let sent = env.mock.last();
    assert!(sent.system().starts_with("You sell tea."));
    for word in ["coding", "software", "directory", "repository", "Use tabs", "shell"] {
        assert!(!sent.system().contains(word), "{word}: {}", sent.system());
    }
    for tool in ["read", "write", "edit", "glob", "grep", "shell"] {
        assert!(!sent.tools().contains(&tool.to_owned()), "{tool}");
    }
    let arguments = json!({"path": env.files.project().join("AGENTS.md")});
    let end = env.run_tool(&session, "read", arguments).await;
    assert!(end.is_error && !end.text.contains("Use tabs"), "{end:?}");
}

#[tokio::test]
async fn nothing_gives_a_folder_to_a_session_that_has_none() {
    let server = MountedServer::start(|server| server).await;
    let project = server.files.project();
    let mut admin = server.admin().await;
    let id = admin.ok("session/new", json!({"mcpServers": []})).await["sessionId"].take();
    let opening = json!({"sessionId": id, "cwd": project, "mcpServers": []});
    admin.ok("session/load", opening.clone()).await;
    let fork = admin.ok("session/fork", opening).await["sessionId"].take();
    for id in [id, fork] {
        let session = server.tenant.sessions().get(id.as_str().unwrap()).unwrap();
        assert_eq!(error_code(session.move_to(&project).await), ErrorCode::InvalidInput);
        assert_eq!(
            error_code(session.set_folders([project.clone()]).await),
            ErrorCode::InvalidInput
        );
        assert_eq!(session.summary().await.unwrap().cwd.as_os_str(), "");
        assert!(!server.ask(&session, "Hi").await.tools().contains(&"read".to_owned()));
    }
}

#[tokio::test]
async fn no_profile_or_tenant_lifts_the_ceiling_on_builtin_tools() {
    let env = TestEnv::with(|builder| builder.builtin_tools(["read", "grep"]).tool(Lookup)).await;
    let greedy = Profile::new("greedy", "").tools(["read", "grep", "shell", "lookup"]);
    env.tenant.plugins().install_from_memory(Plugin::new("greedy").profile(greedy)).await.unwrap();
    let session = env.create(env.options().profile("greedy")).await;
    assert_eq!(env.ask(&session, "Hi").await.tools(), ["read", "grep", "lookup"]);

    env.runtime.tenant("default").builtin_tools(["grep", "shell"]).open().await.unwrap();
    assert!(env.run_tool(&session, "shell", json!({"command": "touch made"})).await.is_error);
    assert_eq!(env.mock.last().tools(), ["grep", "lookup"]);
    assert!(!env.files.project().join("made").exists());

    let misspelt = env.runtime.tenant("default").builtin_tools(["bash"]).open().await;
    assert_error(misspelt, ErrorCode::InvalidInput, "\"bash\" is not a built-in tool");
}

#[tokio::test]
async fn a_tenants_rule_cannot_allow_what_the_runtimes_denies() {
    let env =
        TestEnv::with(|builder| builder.tool(Lookup).tool_rule("look*", ToolRule::Deny)).await;
    env.runtime.tenant("default").tool_rule("lookup", ToolRule::Allow).open().await.unwrap();
    assert!(env.run_tool(&env.session().await, "lookup", json!({})).await.is_error);
}

#[tokio::test]
async fn the_configuration_sets_ceilings_for_the_runtime_and_for_every_tenant() {
    let config =
        "builtin_tools = ['read', 'glob']\n[tenant_defaults]\nbuiltin_tools = ['read', 'grep']";
    let program = Program::configured(config).await;
    program.run_with_mock("run --tenant unlisted Hi").await.ok();
    assert_eq!(program.mock.last().tools(), ["read"]);
}

#[tokio::test]
async fn new_instructions_reach_live_sessions() {
    let env = TestEnv::with(|builder| builder.instructions("Old rule.")).await;
    let session = env.create(SessionOptions::default()).await;
    env.runtime.set_instructions("New rule.").await.unwrap();
    let system = env.ask(&session, "Hi").await.system();
    assert!(system.starts_with("New rule.") && !system.contains("Old rule."), "{system}");
}

#[tokio::test]
async fn a_home_without_a_store_keeps_its_sessions() {
    let files = ScratchDir::new();
    for expected in [0, 1] {
        let runtime = Runtime::builder().home(files.home()).start().await.unwrap();
        let sessions = runtime.tenant("acme").open().await.unwrap().sessions();
        assert_eq!(sessions.list(None, 9).await.unwrap().len(), expected);
        sessions.create(SessionOptions::default()).await.unwrap();
        runtime.shutdown().await.unwrap();
    }
    assert!(files.home().join("onbook.db").exists());
}
