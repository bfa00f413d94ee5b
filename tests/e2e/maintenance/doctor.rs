//! `onbook doctor`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::Value;

use super::tree;
use crate::support::{
    mock::Reply,
    program::{Invocation, Program},
    server_process::ServerProcess,
};

const KEY: &str = "sk-dummy-0123456789abcdef";
const KEYED: &str = "model = 'local/m'
    providers.local = { api = 'openai', base_url = 'MOCK', api_key_env = 'LOCAL_KEY' }
    providers.other = { api = 'openai', base_url = 'MOCK', api_key_env = 'OTHER_KEY' }";

pub struct DoctorReport(Vec<Value>);

impl DoctorReport {
    /// Runs `doctor`, and checks its exit status, that each problem has advice, and that no key is
    /// shown.
    pub async fn of(invocation: Invocation) -> Self {
        let output = invocation.arg("--json").await;
        assert!(!format!("{output:?}").contains(KEY), "{output:?}");
        let json: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let findings = json["findings"].as_array().unwrap().clone();
        let is_healthy = findings.iter().all(|it| it["status"] != "failure");
        assert_eq!(
            (output.status, &json["healthy"]),
            (Some((!is_healthy).into()), &is_healthy.into())
        );
        for finding in &findings {
            let is_problem = finding["status"] == "failure" || finding["status"] == "warning";
            assert_eq!(finding["advice"].is_string(), is_problem, "{finding}");
        }
        Self(findings)
    }

    /// Asserts that the findings of `check` have these statuses and contain these substrings.
    #[track_caller]
    pub fn assert_check<const N: usize>(&self, check: &str, expected: [(&str, &str); N]) -> &Self {
        let found: Vec<_> = self.0.iter().filter(|it| it["check"] == check).collect();
        let fits = |(finding, (status, words)): (&&Value, (&str, &str))| {
            finding["status"] == status && finding.to_string().contains(words)
        };
        assert!(found.len() == N && found.iter().zip(expected).all(fits), "{found:#?}");
        self
    }
}

#[tokio::test]
async fn a_missing_home_is_healthy_and_is_not_created() {
    let onbook = Program::new().await;
    let report = DoctorReport::of(onbook.run("doctor")).await;
    report
        .assert_check("config", [("ok", "the defaults apply")])
        .assert_check("store", [("ok", "first use")]);
    report.assert_check("model", [("ok", "stand-in")]);
    let is_confined = onbook_adapters::try_sandbox(onbook::Sandbox::new()).await.unwrap();
    report.assert_check(
        "sandbox",
        [if is_confined { ("ok", "kept from") } else { ("warning", "unconfined") }],
    );
    assert!(!onbook.files.home().exists());
}

#[tokio::test]
async fn doctor_does_not_modify_a_healthy_home_and_calls_only_its_model() {
    let config =
        format!("{KEYED}\ntenants.default.other_models = ['other/m']\ntenants.b.model = 'local/b'");
    let onbook = Program::configured(&config).await;
    let run = |line| onbook.run(line).env("LOCAL_KEY", KEY).env("OTHER_KEY", "other");
    run("run Hello --plugin").arg(onbook.files.plugin("kit", "PRIVATE")).await.ok();
    // Any command that opened the tenant would store this.
    onbook.files.write("home/tenants/default/SYSTEM.md", "PRIVATE");
    onbook.files.write("project/AGENTS.md", "PRIVATE");
    let before = tree(&onbook.files.path(""));

    let report = DoctorReport::of(run("doctor --replay --log debug")).await;
    report
        .assert_check("config", [("ok", "is valid")])
        .assert_check("store", [("ok", "format version 2")]);
    report
        .assert_check("sessions", [("ok", "1 of 1")])
        .assert_check("plugins", [("ok", "1 installed")]);
    report.assert_check("model", [("ok", "local/m answers")]);
    assert!(tree(&onbook.files.path("")) == before);
    let sent = onbook.mock.last();
    assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert!(sent.tools() == ["ping"] && !sent.text().contains("PRIVATE"), "{}", sent.text());

    DoctorReport::of(run("doctor --offline"))
        .await
        .assert_check("model", [("skipped", "was not asked")]);
    assert_eq!(onbook.mock.requests().len(), 2);
}

#[tokio::test]
async fn doctor_runs_beside_a_server_without_claiming_sessions() {
    let server = ServerProcess::start("").await;
    let mut client = server.connect(&server.admin("default").await).await;
    let session = client.session().await;
    client.prompt(&session, "One").await;
    DoctorReport::of(server.run("doctor --replay"))
        .await
        .assert_check("sessions", [("ok", "1 of 1")]);
    client.prompt(&session, "Two").await;
}

#[tokio::test]
async fn doctor_continues_after_a_broken_config_and_skips_the_model() {
    let onbook = Program::configured("store = 'sqlite:own.db'").await;
    onbook.session("Hello").await;
    onbook.configure(&format!("store = 'sqlite:own.db'\napi_key = '{KEY}'"));
    let report = DoctorReport::of(onbook.run_with_mock("doctor --replay")).await;
    report.assert_check("config", [("failure", "line 2: unknown field `api_key`")]);
    report
        .assert_check("store", [("ok", "own.db has")])
        .assert_check("sessions", [("ok", "1 of 1")]);
    report.assert_check("model", [("skipped", "configuration")]);

    onbook.configure(&format!("key = {KEY}"));
    let report = DoctorReport::of(onbook.run_with_mock("doctor")).await;
    report
        .assert_check("config", [("failure", "line 1")])
        .assert_check("store", [("ok", "onbook.db")]);
    assert_eq!(onbook.mock.requests().len(), 1);

    onbook.configure("server.allowed_origins = ['*']");
    DoctorReport::of(onbook.run("doctor"))
        .await
        .assert_check("config", [("failure", "is no origin")]);
}

#[tokio::test]
async fn store_problems_are_reported_and_left_unchanged() {
    let faults: [(fn(&Program), _); 4] = [
        (|it| it.sql("PRAGMA user_version = 3"), "Upgrade Onbook"),
        (|it| fs::write(it.database(), "no database, but text").unwrap(), "not an Onbook store"),
        (Program::corrupt, "onbook restore"),
        (|it| it.sql("UPDATE catalogs SET body = '{'"), "intact"),
    ];
    for (fault, words) in faults {
        let onbook = Program::new().await;
        onbook.run("run Hello --plugin").arg(onbook.files.plugin("kit", "Text.")).await.ok();
        fault(&onbook);
        let before = tree(&onbook.files.home());
        let report = DoctorReport::of(onbook.run("doctor")).await;
        match words {
            "intact" => report
                .assert_check("store", [("ok", words)])
                .assert_check("plugins", [("failure", "plugin state")]),
            _ => report
                .assert_check("store", [("failure", words)])
                .assert_check("plugins", [("skipped", "no store")]),
        };
        report.assert_check("model", [("ok", "echo")]);
        assert!(tree(&onbook.files.home()) == before, "{words}");
    }
}

#[tokio::test]
async fn a_home_that_cannot_be_written_fails() {
    let onbook = Program::new().await;
    onbook.files.write("file", "");
    let report = DoctorReport::of(onbook.run("doctor --home ../file/home")).await;
    report.assert_check("store", [("failure", "file")]);

    onbook.session("Hello").await;
    fs::set_permissions(onbook.database(), fs::Permissions::from_mode(0o400)).unwrap();
    // Root can write to a read-only file.
    let can_write = fs::File::options().write(true).open(onbook.database()).is_ok();
    let expected = if can_write { ("ok", "writable") } else { ("failure", "read-only") };
    DoctorReport::of(onbook.run("doctor")).await.assert_check("store", [expected]);
}

#[tokio::test]
async fn replay_reports_each_damaged_session_and_the_advice_fixes_it() {
    let onbook = Program::new().await;
    let mut ids = Vec::new();
    for tenant in ["acme", "default", "default", "default"] {
        let output = onbook.run(&format!("run Hello --json --tenant {tenant}")).await.json();
        ids.push(output["sessionId"].as_str().unwrap().to_owned());
    }
    onbook.sql(
        "DELETE FROM records WHERE slot = 1 AND seq = 2;
         UPDATE records SET body = 'x' WHERE slot = 2 AND seq = 3;
         UPDATE listings SET body = 'x' WHERE slot = 4",
    );
    DoctorReport::of(onbook.run("doctor"))
        .await
        .assert_check("sessions", [("skipped", "--replay")]);
    let delete = |at: usize, tenant| format!("session delete {} --tenant {tenant}", ids[at]);
    let advice = [delete(0, "acme"), delete(1, "default")];
    let unlisted = ("warning", &*format!("{}: its listing is damaged", ids[3]));
    let [a, b] = advice.each_ref().map(|line| ("failure", line.as_str()));
    DoctorReport::of(onbook.run("doctor --replay"))
        .await
        .assert_check("sessions", [a, b, unlisted, ("ok", "2 of 4")]);

    let plain_text = onbook.run("doctor --replay --log off").await;
    assert!(
        plain_text.stdout.contains(&format!("failure  sessions  tenant acme, session {}", ids[0]))
    );
    assert!(plain_text.stderr.starts_with("error: 2 of "), "{plain_text:?}");
    for line in advice {
        onbook.run(&line).await.ok();
    }
    onbook.run("run Again --session").arg(&ids[3]).await.ok();
    DoctorReport::of(onbook.run("doctor --replay"))
        .await
        .assert_check("sessions", [("ok", "2 of 2")]);
}

#[tokio::test]
async fn problems_in_plugins_and_tenant_files_are_reported() {
    let onbook = Program::new().await;
    onbook.files.write("plugins/kit/skills/odd/SKILL.md", "---\nname: [\n---\n");
    onbook.files.write("plugins/kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    onbook.run("plugin install ../plugins/kit").await.ok();
    let odd = ("warning", "tenant default, plugin kit: skills/odd/SKILL.md");
    DoctorReport::of(onbook.run("doctor"))
        .await
        .assert_check("plugins", [odd, ("ok", "1 installed")]);

    fs::remove_dir_all(onbook.files.path("home/tenants/default/plugins")).unwrap();
    let system = onbook.files.write("home/tenants/default/SYSTEM.md", b"\xff\0\xfe\0\x80");
    let report = DoctorReport::of(onbook.run("doctor")).await;
    report
        .assert_check("plugins", [("failure", "SYSTEM.md"), odd, ("failure", "Install it again")]);

    fs::remove_file(system).unwrap();
    onbook.run("plugin install ../plugins/kit").await.ok();
    DoctorReport::of(onbook.run("doctor"))
        .await
        .assert_check("plugins", [odd, ("ok", "1 installed")]);
}

#[tokio::test]
async fn model_problems_are_reported_without_the_key() {
    let onbook = Program::configured(KEYED).await;
    let doctor = || onbook.run("doctor").env("LOCAL_KEY", KEY);
    let unset = ("failure", "providers.local.api_key_env");
    DoctorReport::of(onbook.run("doctor")).await.assert_check("model", [unset]);

    onbook
        .mock
        .script([Reply::error(401, &format!("wrong key {KEY}")), Reply::error(503, "later")]);
    DoctorReport::of(doctor()).await.assert_check("model", [("failure", "401")]);
    DoctorReport::of(doctor()).await.assert_check("model", [("failure", "503")]);
    assert_eq!(onbook.mock.requests().len(), 2);

    onbook.run("tenant set acme model=other/m").await.ok();
    onbook.run("run Hello --tenant acme --model echo").await.ok();
    let lacks_key = ("failure", "tenant acme: set the variable");
    DoctorReport::of(doctor()).await.assert_check("model", [lacks_key, ("ok", "answers")]);

    let _silence = onbook.mock.hold();
    onbook.configure(&format!("model_timeout_ms = 200\n{KEYED}"));
    DoctorReport::of(doctor()).await.assert_check("model", [lacks_key, ("failure", "local/m: ")]);
}

#[tokio::test]
async fn a_server_that_refuses_tools_fails_the_check_with_its_reason() {
    for reason in ["this model does not support tools", "Invalid schema for function 'ping'"] {
        let onbook = Program::new().await;
        onbook
            .mock
            .intercept(move |sent| (!sent.tools().is_empty()).then(|| Reply::error(400, reason)));
        DoctorReport::of(onbook.run_with_mock("doctor"))
            .await
            .assert_check("model", [("failure", reason)]);
    }
}

#[tokio::test]
async fn the_probe_sends_a_calls_result_back() {
    let onbook = Program::new().await;
    onbook.mock.script([Reply::call("ping", r#"{"word":"pong"}"#)]);
    DoctorReport::of(onbook.run_with_mock("doctor"))
        .await
        .assert_check("model", [("ok", "calls tools")]);
    assert_eq!(onbook.mock.last().results(), ["pong"]);
}

#[tokio::test]
async fn the_window_is_reported_with_its_source() {
    for (config, words) in [
        ("", "128000 tokens, by default"),
        ("context_window = 9000", "9000 tokens, as configured"),
        (
            "context_window = 9000\nmodels.'openai/mock'.context_window = 7000",
            "7000 tokens, as configured",
        ),
    ] {
        let onbook = Program::configured(config).await;
        DoctorReport::of(onbook.run_with_mock("doctor"))
            .await
            .assert_check("model", [("ok", words)]);
    }
    let onbook = Program::new().await;
    let listing = r#"{"data": [{"id": "mock", "max_model_len": 8192}]}"#;
    onbook.mock.serve("/v1/models", Reply::status(200, listing));
    DoctorReport::of(onbook.run_with_mock("doctor --offline")).await;
    assert!(onbook.mock.lookups().is_empty());
    DoctorReport::of(onbook.run_with_mock("doctor"))
        .await
        .assert_check("model", [("ok", "8192 tokens, as its server states")]);
}

#[tokio::test]
async fn a_fallback_hides_no_failure_and_is_checked_too() {
    let config = "models.'openai/mock'.fallback = ['openai/spare', 'openai/gone']";
    let onbook = Program::configured(config).await;
    onbook.mock.intercept(|sent| {
        (sent.json()["model"] != "spare").then(|| Reply::error(404, "no such model"))
    });
    let expected = [
        ("failure", "openai/mock: "),
        ("ok", "fallback openai/spare answers"),
        ("warning", "fallback openai/gone: "),
    ];
    DoctorReport::of(onbook.run_with_mock("doctor")).await.assert_check("model", expected);
}
