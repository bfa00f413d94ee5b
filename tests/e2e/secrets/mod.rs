//! Plants dummy keys, has every server repeat them, and looks for them everywhere.

mod echoes;
mod evidence;

use std::{env, fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use self::{echoes::WAYS, evidence::Evidence};
use crate::{
    mcp::mock::{MockServer, Mood},
    sources::{Repo, server},
    support::{
        editor::{Editor, about, said},
        program::{Call, Program},
        served::Served,
    },
};

/// Each secret as the part that all its spellings share, any other form, and where it belongs.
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
const SELF: &str = r#"{ env; echo "$0 $*"; cat /proc/$$/cmdline 2> /dev/null || :; }"#;

#[tokio::test]
async fn no_secret_is_found_but_where_it_belongs_with_logs_as_text() {
    search("--log=trace").await;
}

#[tokio::test]
async fn no_secret_is_found_but_where_it_belongs_with_logs_as_json() {
    search("--log=trace --json").await;
}

async fn search(flags: &'static str) {
    let mut scene = Scene::set(flags).await;
    scene.install_from_git().await;
    scene.fail_on_the_command_line().await;
    let token = scene.onbook.run("token create --role admin").await.ok().trim().to_owned();
    let session = scene.converse(&token).await;
    scene.look_back(&session).await;

    let evidence = &scene.evidence;
    let secrets = SECRETS.iter().map(|&(forms, meant)| (forms, meant.iter().copied().collect()));
    let astray = secrets.map(|(forms, meant)| (forms, evidence.places(forms), meant));
    let astray: Vec<_> = astray.filter(|(_, found, meant)| found != meant).collect();
    assert!(astray.is_empty(), "(secret, found in, meant for): {astray:#?}");
    assert_eq!(evidence.places(&[&token]), [].into());

    // The search can fail: it finds what is no secret, in each place where a secret could be.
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
        let found = evidence.places(&[words]);
        assert!(places.iter().all(|it| found.contains(it)), "{words:?} is only in {found:?}");
    }
}

struct Scene {
    onbook: Served,
    flags: &'static str,
    shop: MockServer,
    broken: MockServer,
    evidence: Evidence,
}

impl Scene {
    async fn set(flags: &'static str) -> Self {
        let program = Program::new().await;
        let shop = MockServer::start().await;
        let broken = MockServer::start().await;
        broken.set_mood(Mood::Broken);
        echoes::from_model(&program.mock, "bob:p/dummy-base");
        let basic = program.mock.url().replace("//", "//bob:p%2Fdummy-base@");
        let works = json!(shop.args());
        let fails = json!(broken.args());
        let web = shop.url("mcp");
        let refusing = shop.url("refuse?key=dummy-query");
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
        let spy = format!(
            "#!/bin/sh\nenv >> {root:?}git.env; echo \"$@\" >> {root:?}git.args\n\
             PATH='{path}' exec git \"$@\""
        );
        let spy = program.files.write("bin/git", spy);
        fs::set_permissions(spy, PermissionsExt::from_mode(0o755)).unwrap();
        let onbook = Served::with(program, |call| plant(call, flags, &root)).await;
        Self { onbook, flags, shop, broken, evidence: Evidence::default() }
    }

    fn call(&self, line: &str) -> Call {
        plant(self.onbook.mocked(line), self.flags, &self.onbook.files.path(""))
    }

    async fn run(&mut self, place: &str, line: &str) -> Option<i32> {
        let call = self.call(line);
        self.evidence.run(place, call).await.status
    }

    async fn install_from_git(&mut self) {
        let command = format!(
            r#"{SELF} >> "$CLAUDE_PROJECT_DIR/hook"; cat >> "$CLAUDE_PROJECT_DIR/hook"
            echo "hook says $PLUGIN_TOKEN" >&2; exit 1"#
        );
        let hooks = json!([{"event": "UserPromptSubmit", "command": command}]);
        let manifest = json!({"name": "p", "hooks": hooks}).to_string();
        let files = [("kimi.plugin.json", 0o100_644, manifest.as_str())];
        let git = server::Server::start(&Repo::new(&self.onbook.files, "repo", &files)).await;
        for (path, status) in [("echo/repo", 1), ("private/none", 1), ("private/repo", 0)] {
            let line = format!("plugin install {}", git.url_as(server::LOGIN, path));
            assert_eq!(self.run("git", &line).await, Some(status), "{path}");
        }
        assert_eq!(self.run("git", "plugin reload").await, Some(0));
    }

    async fn fail_on_the_command_line(&mut self) {
        assert_eq!(self.run("run", "run refused").await, Some(1));
        let store = echoes::from_postgres().await;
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
            let call = self.onbook.run(&format!("{line} {}", self.flags));
            assert_eq!(self.evidence.run("store", call).await.status, Some(1), "{line}");
        }
        assert_eq!(self.run("help", "--help").await, Some(0));
    }

    /// Gives the id of a session in which all that can fail has failed.
    async fn converse(&mut self, token: &str) -> String {
        let Self { onbook, evidence, broken, .. } = self;
        let wrong = onbook.socket(&[("authorization", "Bearer dummy-wrong")]).await;
        assert_eq!(wrong.err(), Some(401));
        let mut editor = onbook.connect(token).await;
        let env = json!([{"name": "TOKEN", "value": "dummy-client"}]);
        let own = json!({"name": "own", "command": "bash", "args": broken.args(), "env": env});
        let created =
            editor.ok("session/new", json!({"cwd": editor.cwd, "mcpServers": [own]})).await;
        evidence.add("frames", created.to_string());
        let id = created["sessionId"].as_str().unwrap();

        let shell = json!({"command": SELF});
        evidence.add("shell", editor.run_tool(&onbook.mock, id, "shell", shell).await);
        editor.run_tool(&onbook.mock, id, "mcp__shop__look", json!({"do": "refuse"})).await;
        editor.run_tool(&onbook.mock, id, "mcp__web__look", json!({})).await;
        for model in ["openai/mock", "named/named", "basic/basic"] {
            let choice = json!({"sessionId": id, "configId": "model", "value": model});
            ask(&mut editor, "session/set_config_option", choice).await.unwrap();
            for way in WAYS {
                let error = ask(&mut editor, "session/prompt", said(id, way)).await.unwrap_err();
                assert!(error.to_string().contains("echo of"), "{model}, {way}: {error}");
            }
        }
        for method in ["describe", "transcript", "inspect"] {
            ask(&mut editor, &format!("_onbook/session/{method}"), about(id)).await.unwrap();
        }
        for method in
            ["session/list", "_onbook/plugin/list", "_onbook/plugin/history", "_onbook/stats"]
        {
            ask(&mut editor, method, json!({})).await.unwrap();
        }
        let listed = ask(&mut editor, "_onbook/session/requests", about(id)).await.unwrap();
        for request in listed["requests"].as_array().unwrap() {
            let which = json!({"sessionId": id, "id": request["id"]});
            evidence
                .add("inspector", editor.ok("_onbook/session/request", which).await.to_string());
        }
        editor.load(id).await;
        evidence.add("frames", json!(editor.inbox).to_string());
        id.to_owned()
    }

    async fn look_back(&mut self, id: &str) {
        let client = crate::server::client().build().unwrap();
        let metrics = client.get(self.onbook.url("/metrics")).bearer_auth("dummy-metrics");
        self.evidence.add("metrics", metrics.send().await.unwrap().bytes().await.unwrap());
        assert_eq!(self.run("export", &format!("session export {id}")).await, Some(0));
        let lines = [format!("session show {id}"), format!("session requests {id}")];
        let lists = ["plugin list", "plugin history", "token list", "usage", "tenant show default"];
        for line in lines.iter().map(String::as_str).chain(lists) {
            assert_eq!(self.run("listings", line).await, Some(0), "{line}");
        }
        // Killed, it leaves its write-ahead log to be read too.
        self.onbook.kill().await;

        let Self { onbook, evidence, shop, broken, .. } = self;
        evidence.add("log", onbook.log());
        evidence.add_files("home", &onbook.files.home());
        for (place, file) in [
            ("configuration", "onbook.toml"),
            ("hook", "project/hook"),
            ("git's environment", "git.env"),
            ("git's arguments", "git.args"),
        ] {
            evidence.add(place, fs::read(onbook.files.path(file)).unwrap());
        }
        for sent in onbook.mock.requests() {
            let model = sent.json()["model"].as_str().unwrap().to_owned();
            evidence.add(&format!("headers for {model}"), format!("{:?}", sent.headers));
            evidence.add("model's bodies", &sent.body);
        }
        for (place, server) in [("MCP program", &*shop), ("broken MCP program", &*broken)] {
            let facts = server.state.borrow();
            evidence.add(place, format!("{:?}", facts.starts));
            evidence.add("MCP headers", format!("{:?}", facts.headers));
            evidence.add("MCP messages", json!(facts.messages).to_string());
        }
    }
}

/// Gives a command every secret. The flag keeps it on SQLite, whatever the variable says.
fn plant(call: Call, flags: &str, root: &std::path::Path) -> Call {
    let path = format!("{}:{}", root.join("bin").display(), env::var("PATH").unwrap());
    let call = call.env("PATH", path).env("ONBOOK_CONFIG", root.join("onbook.toml"));
    let call = VARIABLES.iter().fold(call, |call, (name, value)| call.env(name, value));
    let store = format!("--store=sqlite:{}", root.join("home/onbook.db").display());
    flags.split(' ').fold(call.arg(store), Call::arg)
}

/// Makes a request, and leaves its answer among the frames.
async fn ask(editor: &mut Editor, method: &str, params: Value) -> Result<Value, Value> {
    let id = editor.send(method, params).await;
    let answer = editor.response(id).await;
    editor.inbox.push(json!({"answer": answer}));
    answer
}
