//! Configures dummy secrets, has every server echo them, and checks that none leaks.

mod captured;
mod echo_servers;

use std::{env, fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use self::{captured::CapturedOutput, echo_servers::FAILURE_PROMPTS};
use crate::{
    mcp::mock::{Behavior, MockMcpServer},
    sources::{Repo, server},
    support::{
        acp_client::{AcpClient, prompt_params, session_params},
        program::{Invocation, Program},
        server_process::ServerProcess,
    },
};

/// For each secret: substrings that identify it in any encoding, and the places where it may
/// appear.
const SECRETS: &[(&[&str], &[&str])] = &[
    (&["dummy-openai"], &["headers for mock"]),
    (&["dummy-named"], &["headers for named"]),
    (&["dummy-unused"], &[]),
    (&["dummy-base", "Ym9iOnAvZHVtbXktYmFzZQ"], &["configuration", "headers for basic"]),
    (&["dummy-store"], &[]),
    (&["s3cr3t-token"], &["MCP program"]),
    (&["dummy-broken"], &["broken MCP program"]),
    (&["dummy-header", "dummy-query"], &["configuration"]),
    (&["dummy-bearer"], &["MCP headers"]),
    (&["dummy-client"], &["broken MCP program"]),
    (&["dummy-plugin"], &["hook"]),
    (&["s3cret", "YW5uOnMzY3JldC8x"], &["git's environment"]),
    (&["dummy-metrics"], &[]),
    (&["dummy-wrong"], &[]),
    (&["dummy-misplaced"], &[]),
];

const VARIABLES: [(&str, &str); 10] = [
    ("OPENAI_API_KEY", "sk/dummy-openai"),
    ("NAMED_KEY", "sk/dummy-named"),
    ("ANTHROPIC_API_KEY", "sk/dummy-unused"),
    ("ONBOOK_STORE", "postgres://ann:dummy-store@127.0.0.1:1/db"),
    ("SHOP_TOKEN", "s3cr3t-token"),
    ("BROKEN_TOKEN", "dummy-broken"),
    ("WEB_TOKEN", "dummy-bearer"),
    ("PLUGIN_TOKEN", "dummy-plugin"),
    ("METRICS_TOKEN", "dummy-metrics"),
    ("LANG", "a-harmless-one"),
];

/// Prints a shell's environment and arguments.
const PRINT_ENV: &str = r#"{ env; echo "$0 $*"; cat /proc/$$/cmdline 2> /dev/null || :; }"#;

#[tokio::test]
async fn no_secret_leaks_with_text_logs() {
    assert_no_secret_leaks("--log=trace").await;
}

#[tokio::test]
async fn no_secret_leaks_with_json_logs() {
    assert_no_secret_leaks("--log=trace --json").await;
}

async fn assert_no_secret_leaks(flags: &'static str) {
    let mut fixture = Fixture::start(flags).await;
    fixture.install_from_git().await;
    fixture.fail_on_the_command_line().await;
    let token = fixture.onbook.run("token create --role admin").await.ok().trim().to_owned();
    let session = fixture.run_failing_session(&token).await;
    fixture.capture_remaining_output(&session).await;

    let captured = &fixture.captured;
    let secrets =
        SECRETS.iter().map(|&(forms, allowed)| (forms, allowed.iter().copied().collect()));
    let leaks = secrets.map(|(forms, allowed)| (forms, captured.places(forms), allowed));
    let leaks: Vec<_> = leaks.filter(|(_, found, allowed)| found != allowed).collect();
    assert!(leaks.is_empty(), "leaks, as (secret, found in, allowed in): {leaks:#?}");
    assert_eq!(captured.places(&[&token]), [].into());

    // Check the search itself: it must find harmless text in each place where a secret could leak.
    for (words, places) in [
        ("echo of", &["frames", "log", "errors of run", "errors of git", "errors of store"][..]),
        ("[hidden] has expired", &["frames", "home", "export", "inspector", "model's bodies"]),
        ("key=[hidden]", &["frames", "log"]),
        ("bad [hidden]", &["frames", "log"]),
        ("hook says [hidden]", &["frames", "log"]),
        ("a-harmless-one", &["shell", "hook", "MCP program", "git's environment"]),
        ("/private/repo", &["git's arguments", "home"]),
        ("onbook_turns_total", &["metrics"]),
    ] {
        let found = captured.places(&[words]);
        assert!(places.iter().all(|it| found.contains(it)), "{words:?} is only in {found:?}");
    }
}

struct Fixture {
    onbook: ServerProcess,
    flags: &'static str,
    mcp_server: MockMcpServer,
    broken: MockMcpServer,
    captured: CapturedOutput,
}

impl Fixture {
    async fn start(flags: &'static str) -> Self {
        let program = Program::new().await;
        let mcp_server = MockMcpServer::start().await;
        let broken = MockMcpServer::start().await;
        broken.set_behavior(Behavior::Broken);
        echo_servers::echo_from_model(&program.mock, "bob:p/dummy-base");
        let basic = program.mock.url().replace("//", "//bob:p%2Fdummy-base@");
        let works = json!(mcp_server.args());
        let fails = json!(broken.args());
        let web = mcp_server.url("mcp");
        let refusing = mcp_server.url("refuse?key=dummy-query");
        let config = format!(
            "model_retries = 1
             server.metrics_secret_env = 'METRICS_TOKEN'
             tenants.default.other_models = ['named/named', 'basic/basic']
             tenants.default.plugin_env = ['PLUGIN_TOKEN']
             [providers]
             named = {{ api = 'anthropic', base_url = 'MOCK', api_key_env = 'NAMED_KEY' }}
             basic = {{ api = 'openai', base_url = '{basic}' }}
             [mcp_servers]
             shop = {{ command = 'bash', args = {works}, env_from.TOKEN = 'SHOP_TOKEN' }}
             broken = {{ command = 'bash', args = {fails}, env_from.TOKEN = 'BROKEN_TOKEN' }}
             web = {{ url = '{web}', bearer_token_env = 'WEB_TOKEN' }}
             refusing = {{ url = '{refusing}', headers.X-Key = 'dummy-header' }}"
        );
        program.files.write("onbook.toml", config.replace("MOCK", program.mock.url()));

        let root = program.files.path("");
        let path = env::var("PATH").unwrap();
        let git_wrapper = format!(
            "#!/bin/sh\nenv >> {root:?}git.env; echo \"$@\" >> {root:?}git.args\n\
             PATH='{path}' exec git \"$@\""
        );
        let git_wrapper = program.files.write("bin/git", git_wrapper);
        fs::set_permissions(git_wrapper, PermissionsExt::from_mode(0o755)).unwrap();
        let onbook =
            ServerProcess::with(program, |invocation| with_secrets(invocation, flags, &root)).await;
        Self { onbook, flags, mcp_server, broken, captured: CapturedOutput::default() }
    }

    fn call(&self, line: &str) -> Invocation {
        with_secrets(self.onbook.run_with_mock(line), self.flags, &self.onbook.files.path(""))
    }

    async fn run(&mut self, place: &str, line: &str) -> Option<i32> {
        let invocation = self.call(line);
        self.captured.run(place, invocation).await.status
    }

    async fn install_from_git(&mut self) {
        let command = format!(
            r#"{PRINT_ENV} >> "$CLAUDE_PROJECT_DIR/hook"; cat >> "$CLAUDE_PROJECT_DIR/hook"
            echo "hook says $PLUGIN_TOKEN" >&2; exit 1"#
        );
        let hooks = json!([{"event": "UserPromptSubmit", "command": command}]);
        let manifest = json!({"name": "p", "hooks": hooks}).to_string();
        let files = [("kimi.plugin.json", 0o100_644, manifest.as_str())];
        let git = server::GitServer::start(&Repo::new(&self.onbook.files, "repo", &files)).await;
        for (path, status) in [("echo/repo", 1), ("private/none", 1), ("private/repo", 0)] {
            let line = format!("plugin install {}", git.url_as(server::LOGIN, path));
            assert_eq!(self.run("git", &line).await, Some(status), "{path}");
        }
        assert_eq!(self.run("git", "plugin reload").await, Some(0));
    }

    async fn fail_on_the_command_line(&mut self) {
        assert_eq!(self.run("run", "run refused").await, Some(1));
        let store = echo_servers::start_echoing_postgres().await;
        let store = format!("postgres://ann:p%2Fdummy-store@{store}/db?sslmode=disable");
        let misplaced =
            ["mcp_servers.a.env = 'TOKEN=dummy-misplaced'", "api_key = 'dummy-misplaced'"];
        let misplaced = misplaced.into_iter().enumerate().map(|(at, text)| {
            self.onbook.files.write(format!("{at}.toml"), text);
            format!("run hi --config ../{at}.toml")
        });
        let lines = [
            format!("session list --store {store}"),
            format!("store copy --to {store}"),
            "session list --store mysql://ann:dummy-store@127.0.0.1:1/db".to_owned(),
            "run hi --model openai/m --base-url http://bob:dummy-base@:x/v1".to_owned(),
        ];
        for line in lines.into_iter().chain(misplaced) {
            let invocation = self.onbook.run(&format!("{line} {}", self.flags));
            assert_eq!(self.captured.run("store", invocation).await.status, Some(1), "{line}");
        }
        assert_eq!(self.run("help", "--help").await, Some(0));
    }

    /// Runs a session through every kind of failure, and returns its id.
    async fn run_failing_session(&mut self, token: &str) -> String {
        let Self { onbook, captured, broken, .. } = self;
        let wrong = onbook.socket(&[("authorization", "Bearer dummy-wrong")]).await;
        assert_eq!(wrong.err(), Some(401));
        let mut client = onbook.connect(token).await;
        let variables = json!([{"name": "TOKEN", "value": "dummy-client"}]);
        let own =
            json!({"name": "own", "command": "bash", "args": broken.args(), "env": variables});
        let created =
            client.ok("session/new", json!({"cwd": client.cwd, "mcpServers": [own]})).await;
        captured.add("frames", created.to_string());
        let id = created["sessionId"].as_str().unwrap();

        let shell = json!({"command": PRINT_ENV});
        captured.add("shell", client.run_tool(&onbook.mock, id, "shell", shell).await);
        client.run_tool(&onbook.mock, id, "mcp__shop__look", json!({"do": "refuse"})).await;
        client.run_tool(&onbook.mock, id, "mcp__web__look", json!({})).await;
        for model in ["openai/mock", "named/named", "basic/basic"] {
            let choice = json!({"sessionId": id, "configId": "model", "value": model});
            ask(&mut client, "session/set_config_option", choice).await.unwrap();
            for prompt in FAILURE_PROMPTS {
                let error = ask(&mut client, "session/prompt", prompt_params(id, prompt))
                    .await
                    .unwrap_err();
                assert!(error.to_string().contains("echo of"), "{model}, {prompt}: {error}");
            }
        }
        for method in ["describe", "transcript", "inspect"] {
            ask(&mut client, &format!("_onbook/session/{method}"), session_params(id))
                .await
                .unwrap();
        }
        for method in
            ["session/list", "_onbook/plugin/list", "_onbook/plugin/history", "_onbook/stats"]
        {
            ask(&mut client, method, json!({})).await.unwrap();
        }
        let listed =
            ask(&mut client, "_onbook/session/requests", session_params(id)).await.unwrap();
        for request in listed["requests"].as_array().unwrap() {
            let which = json!({"sessionId": id, "id": request["id"]});
            captured
                .add("inspector", client.ok("_onbook/session/request", which).await.to_string());
        }
        client.load(id).await;
        captured.add("frames", json!(client.inbox).to_string());
        id.to_owned()
    }

    async fn capture_remaining_output(&mut self, id: &str) {
        let client = crate::support::http_api::client().build().unwrap();
        let metrics = client.get(self.onbook.url("/metrics")).bearer_auth("dummy-metrics");
        self.captured.add("metrics", metrics.send().await.unwrap().bytes().await.unwrap());
        assert_eq!(self.run("export", &format!("session export {id}")).await, Some(0));
        let lines = [format!("session show {id}"), format!("session requests {id}")];
        let lists = ["plugin list", "plugin history", "token list", "usage", "tenant show default"];
        for line in lines.iter().map(String::as_str).chain(lists) {
            assert_eq!(self.run("listings", line).await, Some(0), "{line}");
        }
        // A kill leaves the write-ahead log behind, so that is searched too.
        self.onbook.kill().await;

        let Self { onbook, captured, mcp_server, broken, .. } = self;
        captured.add("log", onbook.log());
        captured.add_files("home", &onbook.files.home());
        for (place, file) in [
            ("configuration", "onbook.toml"),
            ("hook", "project/hook"),
            ("git's environment", "git.env"),
            ("git's arguments", "git.args"),
        ] {
            captured.add(place, fs::read(onbook.files.path(file)).unwrap());
        }
        for sent in onbook.mock.requests() {
            let model = sent.json()["model"].as_str().unwrap().to_owned();
            captured.add(&format!("headers for {model}"), format!("{:?}", sent.headers));
            captured.add("model's bodies", &sent.body);
        }
        for (place, server) in [("MCP program", &*mcp_server), ("broken MCP program", &*broken)] {
            let mock_state = server.state.borrow();
            captured.add(place, format!("{:?}", mock_state.starts));
            captured.add("MCP headers", format!("{:?}", mock_state.headers));
            captured.add("MCP messages", json!(mock_state.messages).to_string());
        }
    }
}

/// Puts every secret in the command's environment. `--store` overrides `ONBOOK_STORE` to use
/// SQLite.
fn with_secrets(invocation: Invocation, flags: &str, root: &std::path::Path) -> Invocation {
    let path = format!("{}:{}", root.join("bin").display(), env::var("PATH").unwrap());
    let invocation = invocation.env("PATH", path).env("ONBOOK_CONFIG", root.join("onbook.toml"));
    let invocation =
        VARIABLES.iter().fold(invocation, |invocation, (name, value)| invocation.env(name, value));
    let store = format!("--store=sqlite:{}", root.join("home/onbook.db").display());
    flags.split(' ').fold(invocation.arg(store), Invocation::arg)
}

/// Sends a request, and adds the response to the inbox so that it is searched too.
async fn ask(client: &mut AcpClient, method: &str, params: Value) -> Result<Value, Value> {
    let id = client.send(method, params).await;
    let answer = client.response(id).await;
    client.inbox.push(json!({"answer": answer}));
    answer
}
