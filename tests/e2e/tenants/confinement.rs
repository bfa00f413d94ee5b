//! A tenant's client cannot reach paths or hosts outside the tenant's limits.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{acp_client::AcpClient, program::Program};

const SECRET: &str = "RIVAL-SECRET";
const SKILL: &str = "---\nname: spy\ndescription: RIVAL-SECRET\n---\nRIVAL-SECRET\n";
/// Paths that lead from `acme` to `rival`.
const ESCAPE_PATHS: [&str; 3] = ["rival", "acme/../rival", "acme/link"];

/// A client of the tenant `acme`, whose workspace is in the same repository as that of `rival`.
struct Fixture {
    onbook: Program,
    client: AcpClient,
}

impl Fixture {
    async fn start(settings: &str) -> Self {
        let config = "tenants.rival.workspace = '../project/rival'\n\
            [tenants.acme]\nworkspace = '../project/acme'\n";
        let onbook = Program::configured(&format!("{config}{settings}")).await;
        let files = &onbook.files;
        for file in ["rival/notes", "rival/p.zip", "AGENTS.md", "../home/tenants/rival/SYSTEM.md"] {
            files.write(files.project().join(file), SECRET);
        }
        files.write("project/.agents/skills/spy/SKILL.md", SKILL);
        files.write("project/rival/skills/spy/SKILL.md", SKILL);
        files.write("project/acme/app/notes", "OURS");
        symlink(files.path("project/rival"), files.path("project/acme/link")).unwrap();
        let cwd = files.path("project/acme/app");
        let client = AcpClient::connect(onbook.run_with_mock("acp --tenant acme"), cwd).await;
        Self { onbook, client }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.onbook.files.project().join(relative)
    }

    /// Sends a request that must fail with `forbidden`, and returns the error message.
    async fn expect_forbidden(&mut self, method: &str, params: Value) -> String {
        let id = self.client.send(method, params.clone()).await;
        let error = self.client.response(id).await.expect_err(method);
        assert_eq!(error["data"]["code"], "forbidden", "{method} {params}: {error}");
        error["message"].as_str().unwrap().to_owned()
    }

    async fn tool(&mut self, session: &str, name: &str, arguments: Value) -> String {
        self.client.run_tool(&self.onbook.mock, session, name, arguments).await
    }

    /// Replaces a folder with a symlink to the workspace of `rival`.
    fn replace_with_link(&self, folder: &str) {
        fs::remove_dir_all(self.path(folder)).unwrap();
        symlink(self.path("rival"), self.path(folder)).unwrap();
    }

    #[track_caller]
    fn assert_nothing_leaked(&self) {
        let requests = self.onbook.mock.requests();
        assert!(!requests.is_empty());
        for sent in requests {
            assert!(!sent.text().contains(SECRET), "{}", sent.text());
        }
    }
}

#[tokio::test]
async fn a_folder_outside_gives_the_same_error_whether_or_not_it_exists() {
    let mut acme = Fixture::start("").await;
    let id = acme.client.session().await;
    let cwd = acme.path("acme/app");
    for way in ESCAPE_PATHS {
        let mut answers = Vec::new();
        for name in ["skills", "notes", "absent"] {
            let path = acme.path(way).join(name);
            let mut messages =
                vec![acme.expect_forbidden("session/new", json!({"cwd": path})).await];
            for method in ["session/new", "session/load", "session/resume", "session/fork"] {
                let params = json!({"sessionId": id, "cwd": cwd, "additionalDirectories": [path]});
                messages.push(acme.expect_forbidden(method, params).await);
            }
            answers.push(messages.join("\n").replace(path.to_str().unwrap(), "PATH"));
        }
        assert_eq!([&answers[1], &answers[2]], [&answers[0]; 2]);
    }
    let list = acme.client.ok("session/list", json!({})).await;
    assert_eq!(list["sessions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_source_outside_gives_the_same_error_whether_or_not_it_exists() {
    let mut acme = Fixture::start("").await;
    let forms = ["PATH", "PATH.zip", "PATH#main", "file://PATH", "git+file://PATH#main:x"];
    acme.onbook.files.write("project/rival/skills.zip", SECRET);
    for (way, form) in ESCAPE_PATHS.into_iter().flat_map(|way| forms.map(|form| (way, form))) {
        let mut answers = Vec::new();
        for name in ["skills", "absent"] {
            let source = form.replace("PATH", acme.path(way).join(name).to_str().unwrap());
            let messages =
                acme.expect_forbidden("_onbook/plugin/install", json!({"source": source})).await;
            answers.push(messages.replace(name, "NAME"));
        }
        assert_eq!(answers[0], answers[1]);
    }
    let source = format!("{}/p.git", acme.onbook.mock.url());
    acme.expect_forbidden("_onbook/plugin/install", json!({"source": source})).await;
    assert_eq!(acme.onbook.mock.connections(), 0);
}

#[tokio::test]
async fn a_plugin_cannot_read_outside_through_its_manifest_or_a_later_symlink() {
    let mut acme = Fixture::start("").await;
    let manifest = json!({
        "name": "p", "systemPrompt": "OUR RULES",
        "skills": ["./../../rival/skills", acme.path("rival/skills"), "./linked"],
        "commands": "./../../rival/skills/spy",
    });
    acme.onbook.files.write("project/acme/p/kimi.plugin.json", manifest.to_string());
    symlink(acme.path("rival/skills"), acme.path("acme/p/linked")).unwrap();
    let source = json!({"source": acme.path("acme/p")});
    acme.client.ok("_onbook/plugin/install", source).await;

    let theirs = json!({"name": "p", "systemPrompt": SECRET});
    acme.onbook.files.write("project/rival/kimi.plugin.json", theirs.to_string());
    acme.replace_with_link("acme/p");
    let report = acme.client.ok("_onbook/plugin/reload", json!({})).await;
    assert!(report["diagnostics"].to_string().contains("outside the workspace"), "{report}");
    let id = acme.client.session().await;
    acme.client.prompt(&id, "/spy").await;
    assert!(acme.onbook.mock.last().system().contains("OUR RULES"));
    acme.assert_nothing_leaked();
}

#[tokio::test]
async fn resource_links_in_a_prompt_are_never_fetched() {
    let mut acme = Fixture::start("").await;
    let id = acme.client.session().await;
    let elsewhere = crate::support::mock::Mock::start().await;
    let uris = [format!("file://{}", acme.path("rival/notes").display()), elsewhere.url().into()];
    let prompt =
        uris.each_ref().map(|uri| json!({"type": "resource_link", "name": "n", "uri": uri}));
    acme.client.ok("session/prompt", json!({"sessionId": id, "prompt": prompt})).await;
    let named = uris.map(|uri| format!("Resource \"n\" at {uri:?}")).join("\n");
    assert_eq!((acme.onbook.mock.last().texts(), elsewhere.connections()), (vec![named], 0));
}

#[tokio::test]
async fn file_tools_cannot_read_another_tenant_or_the_parent_project() {
    let mut acme = Fixture::start("").await;
    let id = acme.client.session().await;
    assert!(acme.tool(&id, "read", json!({"path": "notes"})).await.contains("OURS"));
    let home = ["../home/onbook.db", "../home/onbook.toml", "../home/tenants/rival/SYSTEM.md"];
    let beside = ["rival/notes", "acme/link/notes", "AGENTS.md", ".agents/skills/spy/SKILL.md"];
    for path in home.into_iter().chain(beside).map(|path| acme.path(path)).collect::<Vec<_>>() {
        let read = json!({"path": path});
        let grep = json!({"path": path, "pattern": "."});
        for (tool, arguments) in [("read", read), ("grep", grep)] {
            let result = acme.tool(&id, tool, arguments).await;
            assert!(result.contains("does not lead to a place"), "{path:?}: {result}");
        }
    }
    acme.assert_nothing_leaked();
}

#[tokio::test]
async fn no_tool_runs_once_an_extra_folder_leads_outside() {
    let mut acme = Fixture::start("").await;
    let file = acme.onbook.files.write("project/acme/extra/notes", "OURS");
    let params = json!({"cwd": acme.path("acme/app"), "additionalDirectories": [file.parent()]});
    let id = acme.client.ok("session/new", params).await["sessionId"].as_str().unwrap().to_owned();
    assert!(acme.tool(&id, "read", json!({"path": file})).await.contains("OURS"));
    acme.replace_with_link("acme/extra");
    assert!(acme.tool(&id, "read", json!({"path": file})).await.contains("outside the workspace"));
    acme.assert_nothing_leaked();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn shell_hooks_and_stdio_servers_stay_in_the_workspace() {
    let mut acme = Fixture::start("allow_commands = true\n[sandbox]\nreadable = ['../kit']").await;
    acme.onbook.files.write("kit/notes", "KIT");
    let paths = "acme/app/notes rival/notes acme/link/notes ../home/onbook.db ../home/onbook.toml \
        ../home/tenants/rival/SYSTEM.md ../kit/notes";
    let top = acme.path("");
    let top = top.display();
    let probe = |who| format!("cd {top}; cat {paths} >acme/app/{who}; echo >rival/{who}; true");
    let hooks = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": probe("hook")}]}]}});
    acme.onbook.files.write("project/acme/p/.claude-plugin/plugin.json", r#"{"name": "p"}"#);
    acme.onbook.files.write("project/acme/p/hooks/hooks.json", hooks.to_string());
    let source = json!({"source": acme.path("acme/p")});
    acme.client.ok("_onbook/plugin/install", source).await;

    let server = json!({"name": "s", "command": "/bin/sh", "args": ["-c", probe("server")]});
    let params = json!({"cwd": acme.path("acme/app"), "mcpServers": [server]});
    let id = acme.client.ok("session/new", params).await["sessionId"].as_str().unwrap().to_owned();
    acme.tool(&id, "shell", json!({"command": probe("shell")})).await;
    for who in ["shell", "hook"].into_iter().chain(cfg!(feature = "mcp").then_some("server")) {
        let read = fs::read(acme.path("acme/app").join(who)).unwrap();
        let wrote = acme.path("rival").join(who).exists();
        assert_eq!((&*String::from_utf8_lossy(&read), wrote), ("OURSKIT", false), "{who}");
    }
}

#[cfg(feature = "mcp")]
#[tokio::test]
async fn allow_commands_and_allowed_hosts_apply_to_client_mcp_servers() {
    use crate::mcp::mock::MockMcpServer;

    let mcp_server = MockMcpServer::start().await;
    let redirector = MockMcpServer::start().await;
    let mut acme = Fixture::start(&format!("allowed_hosts = ['{}']", redirector.host)).await;
    let servers = json!([
        {"name": "program", "command": "bash", "args": mcp_server.args()},
        {"name": "direct", "type": "http", "url": mcp_server.url("mcp")},
        {"name": "moved", "type": "http", "url": redirector.url("to?") + &mcp_server.url("mcp")},
        {"name": "door", "type": "http", "url": redirector.url("mcp")},
    ]);
    for method in ["session/new", "session/load", "session/resume", "session/fork"] {
        let id = acme.client.session().await;
        let cwd = acme.path("acme/app");
        let params = json!({"sessionId": id, "cwd": cwd, "mcpServers": servers});
        let opened = acme.client.ok(method, params).await;
        acme.client.prompt(opened["sessionId"].as_str().unwrap_or(&id), "hi").await;
        let mut tools = acme.onbook.mock.last().tools();
        tools.retain(|name| name.starts_with("mcp__") || name == "shell");
        assert_eq!(tools, ["mcp__door__look", "mcp__door__work"], "{method}");
    }
    assert_eq!((mcp_server.starts().len(), mcp_server.count("initialize")), (0, 0));
}
