//! `onbook bench` runs every scenario through each of its back ends, and fails when a check does.

use std::{fs, net::TcpListener};

use onbook::{Runtime, Sqlite, UserRole};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use crate::support::program::{Invocation, Program, column, with_timeout};

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_scenario_runs_in_process_and_on_spawned_servers() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let turns = ["throughput", "streaming", "scaling", "scaling", "soak"];
    let turns = [&turns[..2 + cores.min(2)], &turns[4..]].concat();
    let turns_with_tools = [vec!["throughput"], vec!["scaling"; cores.min(2)]].concat();
    let cases: [(&str, &[&str]); 12] = [
        ("turns", &turns),
        ("converge", &["converge"; 2]),
        ("sessions", &["live", "live", "dormant", "waiting", "stored", "connections"]),
        ("history", &["history"; 2]),
        ("noisy", &["tenants", "neighbours"]),
        (
            "turns --spawn 2 --rate 50 --only throughput,streaming,soak",
            &["throughput", "streaming", "soak"],
        ),
        ("turns --spawn 1 --http --only throughput", &["throughput"]),
        ("turns --tool-calls 2 --only throughput,scaling", &turns_with_tools),
        ("turns --tool-calls 1 --spawn 1 --http --only throughput", &["throughput"]),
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
            assert!(case["summary"].is_string(), "{case}");
        }
    }
}

#[tokio::test]
async fn bench_does_not_touch_the_users_home_store_model_or_key() {
    let program = Program::configured("this is not read").await;
    let store = program.files.path("real.db");
    program.files.write("scratch/kept", "");
    let invocation = program.run_with_mock("bench turns --quick --only throughput --scratch");
    let invocation = invocation.arg(program.files.path("scratch")).env("OPENAI_API_KEY", "real");
    let printed = invocation.env("ONBOOK_STORE", format!("sqlite:{}", store.display())).await.ok();

    assert!(printed.contains("throughput-4: in process, sqlite") && printed.contains("P99.9 MS"));
    let end = Vec::from_iter(printed.lines().rev().take(3));
    assert!(
        end[2].starts_with("With 4 sessions at once") && end[0].contains("mean nothing"),
        "{end:?}"
    );
    let entries = |folder| fs::read_dir(program.files.path(folder)).unwrap().count();
    assert_eq!((entries("home"), entries("scratch"), store.exists()), (1, 1, false));
    assert_eq!(program.mock.requests().len(), 0);
}

#[tokio::test]
async fn bench_on_a_given_store_creates_new_tenants_and_reports_their_prefix() {
    let program = Program::new().await;
    let report = bench(&program, "history --turns 5 --store sqlite:named.db").await.json();
    let note = report["notes"][0].as_str().unwrap();
    let prefix = note.split(' ').find_map(|word| word.strip_suffix('*')).unwrap();
    let sessions = async |tenant: &str| {
        let list = program.run("session list --json --store sqlite:named.db --tenant").arg(tenant);
        list.await.json()["sessions"].as_array().unwrap().len()
    };
    assert_eq!((sessions("default").await, sessions(&format!("{prefix}0-0")).await), (0, 3));
    // The plugin's files were deleted with the scratch home, so the store must not refer to them.
    let plugins = program.run("plugin list --json --store sqlite:named.db --tenant");
    assert_eq!(plugins.arg(format!("{prefix}0-0")).await.json()["plugins"], json!([]));
}

#[tokio::test]
async fn converge_is_skipped_on_several_servers_without_postgres() {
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
async fn invalid_options_are_rejected_before_anything_runs() {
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
        let output = bench(&program, line).await;
        assert!(output.status == Some(2) && output.stderr.contains(words), "{line}: {output:?}");
    }
}

#[tokio::test]
async fn bench_runs_against_given_servers_and_cleans_up_their_tenants() {
    let fixture = BenchFixture::new(&["one", "two"]).await;
    let (_server, url) = fixture.serve("openai/onbook-bench", &fixture.mock_url()).await;
    let line = format!("all --sessions 9 --turns 9 --server {url} --server {url}/acp");
    let report = fixture.bench(&line).await.json();

    let parts =
        "throughput streaming soak baseline converge connections history tenants neighbours";
    assert_eq!(column(&report["cases"], "part").join(" "), parts);
    for tenant in ["one", "two"] {
        for (command, list) in [("session", "sessions"), ("plugin", "plugins")] {
            let listing = fixture.program.run(&format!("{command} list --json --tenant {tenant}"));
            assert_eq!(listing.await.json()[list], json!([]));
        }
    }
}

#[tokio::test]
async fn a_failed_check_is_reported_and_fails_the_command() {
    for (system, words) in [
        (
            "---\ndescription: Bare\nplugins: false\n---\nNo plugin's text is here.",
            "did not hold its tenant's text",
        ),
        (
            "---\ndescription: Leaks\n---\nbench-rules:1.1; ${plugin_sections}",
            "held another tenant's text",
        ),
    ] {
        let fixture = BenchFixture::new(&["one"]).await;
        fixture.program.files.write("home/tenants/one/agents/default.md", system);
        fixture.assert_check_fails("openai/onbook-bench", &fixture.mock_url(), words).await;
    }
    let fixture = BenchFixture::new(&["one"]).await;
    fixture
        .assert_check_fails("openai/onbook-bench", fixture.program.mock.url(), "wrong answer")
        .await;
}

#[tokio::test]
async fn bench_sends_no_prompt_to_another_model_or_a_non_empty_tenant() {
    let fixture = BenchFixture::new(&["one"]).await;
    let mock = &fixture.program.mock;
    fixture.assert_check_fails("openai/costly", mock.url(), "start the server with --model").await;

    let workspace = fixture.program.files.path("home/tenants/one/workspace");
    fixture.program.run("run Hello --tenant one --cwd").arg(workspace).await.ok();
    fixture.assert_check_fails("openai/onbook-bench", mock.url(), "use an empty tenant").await;
    assert_eq!(mock.requests().len(), 0);
}

fn bench(program: &Program, line: &str) -> Invocation {
    program.run(&format!("bench --quick --json {line}"))
}

/// A home with an admin token for each tenant, for benchmarks against a running server.
struct BenchFixture {
    program: Program,
    mock_address: String,
    options: String,
}

impl BenchFixture {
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
        let mut invocation = self.program.run(&line);
        invocation.command.stderr(std::process::Stdio::null());
        let mut server = invocation.spawn();
        let mut line = String::new();
        with_timeout(BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line))
            .await
            .unwrap();
        (server, line.trim().strip_prefix("listening on ").unwrap().to_owned())
    }

    fn bench(&self, line: &str) -> Invocation {
        bench(&self.program, &format!("{line} {}", self.options))
    }

    async fn assert_check_fails(&self, model: &str, base_url: &str, words: &str) {
        let (_server, url) = self.serve(model, base_url).await;
        let output = self.bench(&format!("history --turns 9 --server {url}")).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        let fault = report["cases"][0]["fault"].as_str().unwrap_or_default();
        assert!(
            output.status == Some(1) && fault.contains(words),
            "{words:?} is not in {output:?}"
        );
    }
}
