//! `onbook bench` runs every scenario through each of its back ends, and fails when a check does.

use std::{fs, net::TcpListener};

use onbook::{Runtime, Sqlite, UserRole};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use crate::support::program::{Call, Program, column, in_time};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_scenario_runs_in_process_and_on_spawned_servers() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let turns = ["throughput", "streaming", "scaling", "scaling", "soak"];
    let turns = [&turns[..2 + cores.min(2)], &turns[4..]].concat();
    let cases: [(&str, &[&str]); 9] = [
        ("turns", &turns),
        ("converge", &["converge"; 2]),
        ("sessions", &["live", "live", "dormant", "stored", "connections"]),
        ("history", &["history"; 2]),
        ("noisy", &["tenants", "neighbours"]),
        (
            "turns --spawn 2 --rate 50 --only throughput,streaming,soak",
            &["throughput", "streaming", "soak"],
        ),
        ("converge --spawn 1 --sessions 30", &["baseline", "converge"]),
        ("sessions --spawn 1 --sessions 30 --only live,dormant", &["live", "dormant"]),
        (
            "all --spawn 1 --turns 9 --only history,tenants,neighbours",
            &["history", "tenants", "neighbours"],
        ),
    ];
    let program = Program::new().await;
    for (line, parts) in cases {
        let report = bench(&program, line).await.json();
        assert_eq!(column(&report["cases"], "part"), parts, "{line}");
        for case in report["cases"].as_array().unwrap() {
            let first = &case["timings"][0];
            assert!(
                first["count"].as_u64() > Some(0) && first["p50"].as_f64() > Some(0.0),
                "{case}"
            );
            assert!(case["fault"].is_null() && case["figures"] != json!([]), "{case}");
        }
    }
}

#[tokio::test]
async fn the_users_home_store_model_and_key_are_left_alone() {
    let program = Program::configured("this is not read").await;
    let store = program.files.path("real.db");
    program.files.write("scratch/kept", "");
    let call = program.mocked("bench turns --quick --only throughput --scratch");
    let call = call.arg(program.files.path("scratch")).env("OPENAI_API_KEY", "real");
    let printed = call.env("ONBOOK_STORE", format!("sqlite:{}", store.display())).await.ok();

    assert!(printed.contains("throughput-4: in process, sqlite") && printed.contains("P99.9 MS"));
    let entries = |folder| fs::read_dir(program.files.path(folder)).unwrap().count();
    assert_eq!((entries("home"), entries("scratch"), store.exists()), (1, 1, false));
    assert_eq!(program.mock.requests().len(), 0);
}

#[tokio::test]
async fn a_store_on_the_command_line_gets_new_tenants_which_the_report_names() {
    let program = Program::new().await;
    let report = bench(&program, "history --turns 5 --store sqlite:named.db").await.json();
    let note = report["notes"][0].as_str().unwrap();
    let prefix = note.split(' ').find_map(|word| word.strip_suffix('*')).unwrap();
    let sessions = async |tenant: &str| {
        let list = program.run("session list --json --store sqlite:named.db --tenant").arg(tenant);
        list.await.json()["sessions"].as_array().unwrap().len()
    };
    assert_eq!((sessions("default").await, sessions(&format!("{prefix}0-0")).await), (0, 3));
    // Their plugin's files have gone with the scratch home, so the store must not name them.
    let plugins = program.run("plugin list --json --store sqlite:named.db --tenant");
    assert_eq!(plugins.arg(format!("{prefix}0-0")).await.json()["plugins"], json!([]));
}

#[tokio::test]
async fn a_convergence_that_could_not_be_counted_is_skipped() {
    let report = bench(&Program::new().await, "converge --only converge --spawn 2").await.json();
    assert_eq!(report["cases"], json!([]));
    assert!(report["notes"][0].as_str().unwrap().contains("only on PostgreSQL"), "{report}");
}

#[tokio::test]
async fn a_result_is_plotted_and_compared_with_an_earlier_one() {
    let program = Program::new().await;
    let line = "turns --only soak --rate 60";
    let earlier = bench(&program, line).await.json();
    program.files.write("project/earlier.json", format!("\u{feff}{earlier}\r\n"));
    let now = bench(&program, &format!("{line} --compare earlier.json --plot plots")).await.json();

    let median = |report: &Value| report["cases"][0]["timings"][0]["p50"].clone();
    let found = &now["comparison"][0];
    let earlier = median(&earlier);
    let now = median(&now);
    assert_eq!(
        *found,
        json!({"case": "soak-8", "name": "turn, p50", "earlier": earlier, "now": now})
    );
    for plot in ["soak-8.svg", "soak-8-wal.svg"] {
        let svg = fs::read_to_string(program.files.project().join("plots").join(plot)).unwrap();
        assert!(svg.starts_with("<svg") && svg.contains("<polyline"), "{plot}");
    }
}

#[tokio::test]
async fn options_that_make_no_sense_are_refused_before_anything_runs() {
    let program = Program::new().await;
    let named = "turns --server http://127.0.0.1:0 --mock-listen 127.0.0.1:0";
    for (line, words) in [
        ("turns --duration 5", "whole number of ms, s, m or h"),
        ("converge --sessions 0", "--sessions"),
        ("history --only soak", "names no part"),
        ("turns --spawn 1 --store memory", "cannot share"),
        ("turns --compare missing.json", "not a result"),
        (named, "needs --token"),
        (&format!("{named} --token t"), "needs one --workspace"),
    ] {
        let ran = bench(&program, line).await;
        assert!(ran.status == Some(2) && ran.stderr.contains(words), "{line}: {ran:?}");
    }
}

#[tokio::test]
async fn named_servers_take_the_load_and_their_tenants_are_left_empty() {
    let host = Host::new(&["one", "two"]).await;
    let (_server, url) = host.serve("openai/onbook-bench", &host.mock_url()).await;
    let line = format!("all --sessions 9 --turns 9 --server {url} --server {url}/acp");
    let report = host.bench(&line).await.json();

    let parts =
        "throughput streaming soak baseline converge connections history tenants neighbours";
    assert_eq!(column(&report["cases"], "part").join(" "), parts);
    for tenant in ["one", "two"] {
        for (command, list) in [("session", "sessions"), ("plugin", "plugins")] {
            let listing = host.program.run(&format!("{command} list --json --tenant {tenant}"));
            assert_eq!(listing.await.json()[list], json!([]));
        }
    }
}

#[tokio::test]
async fn a_failed_check_is_reported_and_fails_the_command() {
    for (system, words) in [
        ("No plugin's text is here.", "did not hold its tenant's text"),
        ("bench-rules:1.1; ${plugin_sections}", "held another tenant's text"),
    ] {
        let host = Host::new(&["one"]).await;
        host.program.files.write("home/tenants/one/SYSTEM.md", system);
        host.fails("openai/onbook-bench", &host.mock_url(), words).await;
    }
    let host = Host::new(&["one"]).await;
    host.fails("openai/onbook-bench", host.program.mock.url(), "wrong answer").await;
}

#[tokio::test]
async fn a_server_with_another_model_or_a_tenant_in_use_gets_no_prompt() {
    let host = Host::new(&["one"]).await;
    let mock = &host.program.mock;
    host.fails("openai/costly", mock.url(), "start the server with --model").await;

    let workspace = host.program.files.path("home/tenants/one/workspace");
    host.program.run("run Hello --tenant one --cwd").arg(workspace).await.ok();
    host.fails("openai/onbook-bench", mock.url(), "use an empty tenant").await;
    assert_eq!(mock.requests().len(), 0);
}

fn bench(program: &Program, line: &str) -> Call {
    program.run(&format!("bench --quick --json {line}"))
}

/// Someone's home, with a token for each of its tenants.
struct Host {
    program: Program,
    mock_address: String,
    options: String,
}

impl Host {
    async fn new(tenants: &[&str]) -> Self {
        let program = Program::new().await;
        let mock_address =
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut options = format!("--mock-listen {mock_address} --token-file tokens");
        let store = Sqlite::open(program.files.home().join("onbook.db")).unwrap();
        let runtime = Runtime::builder().store(store).start().await.unwrap();
        let mut tokens = String::new();
        for tenant in tenants {
            let issuer = runtime.tenant(tenant).open().await.unwrap().tokens();
            tokens += &(issuer.create(UserRole::Admin, None).await.unwrap().0 + "\r\n");
            let workspace = program.files.path(format!("home/tenants/{tenant}/workspace"));
            fs::create_dir_all(&workspace).unwrap();
            options += &format!(" --workspace {}", workspace.display());
        }
        runtime.shutdown().await.unwrap();
        program.files.write("project/tokens", tokens);
        Self { program, mock_address, options }
    }

    fn mock_url(&self) -> String {
        format!("http://{}/v1", self.mock_address)
    }

    async fn serve(&self, model: &str, base_url: &str) -> (Child, String) {
        let line = format!("serve --listen 127.0.0.1:0 --model {model} --base-url {base_url}");
        let mut call = self.program.run(&line);
        call.command.stderr(std::process::Stdio::null());
        let mut server = call.spawn();
        let mut line = String::new();
        in_time(BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line))
            .await
            .unwrap();
        (server, line.trim().strip_prefix("listening on ").unwrap().to_owned())
    }

    fn bench(&self, line: &str) -> Call {
        bench(&self.program, &format!("{line} {}", self.options))
    }

    async fn fails(&self, model: &str, base_url: &str, words: &str) {
        let (_server, url) = self.serve(model, base_url).await;
        let ran = self.bench(&format!("history --turns 9 --server {url}")).await;
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let fault = report["cases"][0]["fault"].as_str().unwrap_or_default();
        assert!(ran.status == Some(1) && fault.contains(words), "{words:?} is not in {ran:?}");
    }
}
