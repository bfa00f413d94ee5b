//! Python programs against the API: the example, a generated client, and schemathesis.
//!
//! They need `ONBOOK_TEST_OPENAPI_BIN`, the `bin` folder of an environment with `tests/openapi/requirements.txt`.

use std::{path::Path, process::Stdio};

use serde_json::json;
use tokio::process::Command;

use super::{refund_then_say, start, with_refund_tool};
use crate::support::{http_api::ApiClient, mock::Reply, server_process::ServerProcess};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";

/// One of the environment's programs, which works in the server's project folder.
fn tool(server: &ServerProcess, name: &str) -> Command {
    let bin = std::env::var("ONBOOK_TEST_OPENAPI_BIN").unwrap();
    let mut command = Command::new(Path::new(&bin).join(name));
    command.current_dir(server.files.project()).env_clear().env("PATH", bin);
    command.env("HOME", server.files.project()).stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn output(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

#[tokio::test]
#[ignore = "needs Python"]
async fn the_example_back_end_approves_and_runs_its_tool() {
    let (server, _) = start("").await;
    server.mock.script(refund_then_say("All done"));
    let typed = std::fs::File::open(server.files.write("typed", "y\n")).unwrap();
    let mut python = tool(&server, "python");
    python.arg(format!("{ROOT}/examples/python/backend.py")).arg("Refund order 17").stdin(typed);
    python.env("ONBOOK_URL", server.url("")).env("ONBOOK_TOKEN", server.admin("default").await);
    assert_eq!(output(&mut python).await, "Allow refund {'order': 17}? [y/N] All done\n");
    assert_eq!(server.mock.last().results(), ["Order 17 is refunded."]);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_client_that_is_generated_from_the_description_takes_a_turn() {
    let (server, _) = start("").await;
    server.files.write("project/settings.json", r#"{"post_hooks": []}"#);
    let line = "generate --meta none --output-path onbook_client --config settings.json --fail-on-warning --url";
    output(
        tool(&server, "openapi-python-client")
            .args(line.split(' '))
            .arg(server.url("/v1/openapi.json")),
    )
    .await;
    server.mock.script([Reply::say("Hi there")]);
    let mut python = tool(&server, "python");
    python
        .arg(format!("{ROOT}/tests/openapi/generated_client.py"))
        .env("PYTHONPATH", server.files.project());
    python.arg(server.url("")).arg(server.admin("default").await);
    assert_eq!(output(&mut python).await, "done Hi there\n");
}

/// The first run has random ids, and the second those of a session with a history and a waiting turn.
#[tokio::test]
#[ignore = "needs Python"]
async fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_description() {
    let (server, _) = start("permission_timeout_ms = 3600000").await;
    let token = server.operator().await;
    let operator = ApiClient::new(&server.address, &token);
    let session = operator.session(with_refund_tool()).await;
    server.mock.script(refund_then_say("Done"));
    let asks = operator.turn(&session, "Refund").await;
    operator.answer(&asks, json!({"allow": false})).await;
    let fixed_ids =
        format!("[parameters]\n\"path.id\" = {session:?}\n\"path.turn\" = {}\n", asks["id"]);

    // A session's event stream never ends.
    let runs = [
        ("", "^streamEvents$"),
        (&fixed_ids, "^(streamEvents|deleteSession)$|Token|Tenant|User|Plugin"),
    ];
    for (config, skipped) in runs {
        server.files.write("project/schemathesis.toml", config);
        let mut run = tool(&server, "schemathesis");
        run.args([
            "run",
            &server.url("/v1/openapi.json"),
            "--header",
            &format!("Authorization: Bearer {token}"),
        ]);
        run.args([
            "--header",
            "Onbook-Tenant: default",
            "--checks",
            CHECKS,
            "--exclude-operation-id-regex",
            skipped,
        ]);
        run.args(
            "--seed 1 --max-examples 15 --phases coverage,fuzzing --suppress-health-check all"
                .split(' '),
        );
        run.args("--generation-database none --request-timeout 60 --no-color".split(' '));
        let report = output(&mut run).await;
        assert!(report.contains("generated") && report.contains("passed"), "{report}");
    }
}
