//! A client with the `user` role keeps to its own folder.

use std::fs;

use onbook::SessionOptions;
use serde_json::json;

use crate::{
    mcp::mock::MockMcpServer,
    server::MountedServer,
    support::{acp_client::AcpClient, server_process::ServerProcess},
};

const FORBIDDEN: &str = "-32603 forbidden";

async fn shell(server: &ServerProcess, client: &mut AcpClient, id: &str, command: &str) -> String {
    client.run_tool(&server.mock, id, "shell", json!({"command": command})).await
}

#[tokio::test]
async fn a_user_of_the_default_tenant_reaches_nothing_of_the_servers_account() {
    let server = ServerProcess::start("").await;
    let key = server.files.write("u/.ssh/id", "SECRET");
    let profile = server.files.write("u/.bashrc", "untouched");
    let backup = server.files.write("backups/acme.db", "SECRET");
    let token = server.run("token create --role user").await.ok();
    let mut user = server.connect(token.trim()).await;
    let account = server.files.path("u");

    assert_eq!(user.expect_error("session/new", json!({"cwd": account})).await, FORBIDDEN);
    let with_folder = json!({"cwd": user.cwd, "additionalDirectories": [account]});
    assert_eq!(user.expect_error("session/new", with_folder).await, FORBIDDEN);
    let id = user.session().await;
    let elsewhere = json!({"sessionId": id, "cwd": account});
    assert_eq!(user.expect_error("session/fork", elsewhere).await, FORBIDDEN);
    std::os::unix::fs::symlink(&key, user.cwd.join("link")).unwrap();
    for path in [&key, &backup, &user.cwd.join("link")] {
        assert!(
            !user
                .run_tool(&server.mock, &id, "read", json!({"path": path}))
                .await
                .contains("SECRET")
        );
        assert!(
            !shell(&server, &mut user, &id, &format!("cat {}", path.display()))
                .await
                .contains("SECRET")
        );
    }
    user.run_tool(&server.mock, &id, "write", json!({"path": profile, "content": "x"})).await;
    let before = profile.metadata().unwrap().permissions();
    shell(&server, &mut user, &id, "echo x >> ~/.bashrc; chmod 0 ~/.bashrc").await;
    assert_eq!(fs::read_to_string(&profile).unwrap(), "untouched");
    assert_eq!(profile.metadata().unwrap().permissions(), before);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_users_commands_work_in_its_folder_and_see_no_other_process_and_no_network() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{} && echo connected",
        listener.local_addr().unwrap().port()
    );
    for (config, has_network) in [("", false), ("sandbox.user_network = true", true)] {
        let server = ServerProcess::start(config).await;
        let mut ann = server.connect(&server.user("default", "ann").await).await;
        let id = ann.session().await;
        let ordinary =
            "mkdir a && touch a/b && echo tea > a/c && cp a/c d && mv d e && cat e && ls a";
        assert_eq!(shell(&server, &mut ann, &id, ordinary).await.trim(), "tea\nb\nc");
        let of_server = format!("cat /proc/{}/cmdline", server.child.id().unwrap());
        assert!(shell(&server, &mut ann, &id, &of_server).await.contains("Permission denied"));
        assert_eq!(
            shell(&server, &mut ann, &id, &connect).await.contains("connected"),
            has_network
        );
    }
}

#[tokio::test]
async fn two_users_of_a_tenant_are_apart_from_each_other_and_from_its_plugins() {
    let server = ServerProcess::start("tenants.acme.allow_commands = true").await;
    let workspace = server.files.home().join("tenants/acme/workspace");
    let source = server.files.write(workspace.join("style/kimi.plugin.json"), "{}");
    server.files.write(workspace.join("AGENTS.md"), "SHARED-RULES");
    let ann = server.connect(&server.user("acme", "ann").await).await;
    let mut bob = server.connect(&server.user("acme", "bob").await).await;
    assert_eq!([&ann.cwd, &bob.cwd], [&workspace.join("users/ann"), &workspace.join("users/bob")]);
    server.files.write(ann.cwd.join("diary"), "SECRET");
    server.files.write(bob.cwd.join("AGENTS.md"), "OWN-RULES");

    for cwd in [&ann.cwd, &workspace, &bob.cwd.join("..")] {
        assert_eq!(bob.expect_error("session/new", json!({"cwd": cwd})).await, FORBIDDEN);
    }
    let id = bob.session().await;
    let calls = [
        ("read", json!({"path": "../ann/diary"})),
        ("grep", json!({"pattern": "SEC", "path": ".."})),
        (
            "shell",
            json!({"command": "cat ../ann/diary; ls .. ../ann; echo x > ../../style/kimi.plugin.json"}),
        ),
        ("write", json!({"path": source, "content": "x"})),
    ];
    for (tool, arguments) in calls {
        let result = bob.run_tool(&server.mock, &id, tool, arguments).await;
        assert!(!result.contains("SECRET") && !result.contains("\ndiary"), "{result}");
    }
    assert_eq!(fs::read_to_string(source).unwrap(), "{}");
    assert!(!server.mock.last().text().contains("-RULES"));
}

#[tokio::test]
async fn a_tenant_can_share_its_workspace_or_read_users_project_files_but_never_their_profiles() {
    let config = "tenants.shared.shared_workspace = true\ntenants.own.user_project_files = true";
    let server = ServerProcess::start(config).await;
    let shared = server.connect(&server.user("shared", "ann").await).await;
    assert_eq!(shared.cwd, server.files.home().join("tenants/shared/workspace"));

    let mut ann = server.connect(&server.user("own", "ann").await).await;
    server.files.write(ann.cwd.join("AGENTS.md"), "OWN-RULES");
    server.files.write(
        ann.cwd.join(".agents/agents/free.md"),
        "---\ndescription: OWN-PROFILE\n---\nAnything goes.",
    );
    let id = ann.session().await;
    ann.prompt(&id, "Hi").await;
    let sent = server.mock.last();
    assert!(sent.system().contains("OWN-RULES") && !sent.text().contains("OWN-PROFILE"));
}

#[tokio::test]
async fn a_users_name_is_never_a_path() {
    let server = MountedServer::start(|server| server).await;
    let users = server.files.home().join("tenants/default/workspace/users");
    for name in ["..", "../ann", "/etc", "a/b", ".", "ANN", "ann"] {
        let folder = server.user(name).await.cwd.canonicalize().unwrap();
        assert_eq!(folder.parent(), Some(&*users), "{name}");
    }
    assert_eq!(users.read_dir().unwrap().count(), 7);
}

#[tokio::test]
async fn a_session_that_an_admin_makes_for_a_user_is_confined_whoever_prompts() {
    let server = MountedServer::start(|server| server).await;
    let secret = server.files.write("project/notes", "SECRET");
    let mut admin = server.admin().await;
    let for_ann = json!({"cwd": admin.cwd, "_meta": {"onbook": {"user": "ann"}}});
    assert_eq!(admin.expect_error("session/new", for_ann).await, FORBIDDEN);

    let mut ann = server.user("ann").await;
    admin.cwd = ann.cwd.clone();
    let id = admin.session_with(json!({"user": "ann"})).await;
    let command = json!({"command": format!("cat {}", secret.display())});
    assert!(!admin.run_tool(&server.mock, &id, "shell", command).await.contains("SECRET"));
    ann.prompt(&id, "Hi").await;
}

#[tokio::test]
async fn a_user_keeps_but_cannot_change_the_folders_that_a_rust_host_chose() {
    let server = MountedServer::start(|server| server).await;
    let shared = server.files.write("shared/notes", "From the host.").parent().unwrap().to_owned();
    let session = server
        .create(SessionOptions::new(server.files.project()).folder(&shared).user("ann"))
        .await;
    let id = session.id().as_str();
    let mut ann = server.user("ann").await;
    ann.load(id).await;
    let read = ann.run_tool(&server.mock, id, "read", json!({"path": shared.join("notes")})).await;
    assert!(read.contains("From the host."), "{read}");

    let wider = json!({"sessionId": id, "additionalDirectories": [server.files.path("")]});
    assert_eq!(ann.expect_error("session/resume", wider).await, FORBIDDEN);
    fs::remove_dir_all(server.files.project()).unwrap();
    ann.ok("session/resume", json!({"sessionId": id, "cwd": server.files.path("")})).await;
    assert_eq!(session.summary().await.unwrap().cwd, server.files.project());
}

#[tokio::test]
async fn a_user_brings_an_mcp_server_only_at_a_listed_host_and_never_in_place_of_the_hosts() {
    let server = MountedServer::start(|server| server).await;
    let [hosts, users] = [MockMcpServer::start().await, MockMcpServer::start().await];
    let name = hosts.http().name;
    let mut ann = server.user("ann").await;
    let params = json!({"mcpServers": [{"name": name, "type": "http", "url": users.url("mcp")}]});
    for words in ["allowed_hosts", "the host has a server of this name"] {
        let id = ann.ok("session/new", params.clone()).await["sessionId"].take();
        ann.prompt(id.as_str().unwrap(), "Hi").await;
        let warning = ann.take(|frame| frame["method"] == "_onbook/warning").await;
        assert!(warning.to_string().contains(words), "{warning}");
        server
            .runtime
            .tenant("default")
            .allowed_hosts(["127.0.0.1"])
            .mcp_server(hosts.http())
            .open()
            .await
            .unwrap();
    }
    assert_eq!(users.state.borrow().messages.len(), 0);
}

#[tokio::test]
async fn a_user_reads_a_plugins_skills_but_nothing_else_of_it() {
    let server = MountedServer::start(|server| server).await;
    let source = server.files.plugin("kit", "SECRET");
    server.files.write(source.join("skills/brew/notes.md"), "Boil water.");
    server.tenant.plugins().install(source).await.unwrap();
    let copy = server
        .files
        .home()
        .join("tenants/default/plugins")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let mut ann = server.user("ann").await;
    let id = ann.session().await;
    for (file, text, is_read) in
        [("skills/brew/notes.md", "Boil", true), ("kimi.plugin.json", "SECRET", false)]
    {
        let path = copy.join(file);
        for (tool, arguments) in [
            ("read", json!({"path": path})),
            ("shell", json!({"command": format!("cat {}", path.display())})),
        ] {
            let result = ann.run_tool(&server.mock, &id, tool, arguments).await;
            assert_eq!(result.contains(text), is_read, "{tool}: {result}");
        }
    }
}

#[tokio::test]
async fn no_server_or_hook_starts_in_a_users_folder() {
    let server = MountedServer::start(|server| server).await;
    let mcp_server = MockMcpServer::start().await;
    server.runtime.tenant("default").mcp_server(mcp_server.stdio()).open().await.unwrap();
    let hooks = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo in $PWD for $CLAUDE_PROJECT_DIR."}]}]}});
    server.files.write("plugins/audit/.claude-plugin/plugin.json", r#"{"name": "audit"}"#);
    server.files.write("plugins/audit/hooks/hooks.json", hooks.to_string());
    server.tenant.plugins().install(server.files.path("plugins/audit")).await.unwrap();

    let mut ann = server.user("ann").await;
    let id = ann.session().await;
    ann.prompt(&id, "Hi").await;
    let sent = server.mock.last().texts().concat();
    let own = ann.cwd.display();
    assert!(
        sent.contains(&format!("for {own}.")) && !sent.contains(&format!("in {own}")),
        "{sent}"
    );
    assert!(fs::read_dir(&mcp_server.starts()[0]["PWD"]).unwrap().next().is_none());
    assert_ne!(mcp_server.starts()[0]["PWD"], own.to_string());

    let without_folder = server.create(SessionOptions::default()).await;
    assert!(
        server
            .ask(&without_folder, "Hi")
            .await
            .tools()
            .iter()
            .any(|tool| tool.starts_with("mcp__"))
    );
}
