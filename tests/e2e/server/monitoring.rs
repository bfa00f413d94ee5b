//! Health, metrics and logs.

use serde_json::{Value, json};

use super::{MountedServer, get};
use crate::support::{
    acp_client::prompt_params,
    mock::Reply,
    program::{Program, with_timeout},
    server_process::ServerProcess,
};

#[tokio::test]
async fn metrics_count_events_and_contain_no_identities() {
    let mounted = MountedServer::start(|server| server).await;
    let mut client = mounted.connect(&mounted.token().await).await;
    let id = client.session().await;
    mounted.mock.script([Reply::say("So").usage(900, 800, 5), Reply::error(400, "no")]);
    client.prompt(&id, "hi").await;
    client.expect_error("session/prompt", prompt_params(&id, "hi")).await;
    mounted.install("style", "Be brief.").await;
    let other = mounted.runtime.tenant("other").open().await.unwrap();
    mounted.runtime.tenant(mounted.tenant.id()).max_concurrent_turns(0).open().await.unwrap();
    client.expect_error("session/prompt", prompt_params(&id, "hi")).await;
    assert!(mounted.socket_with_token("wrong").await.is_err());

    let (_, page) = get(&mounted.url("/metrics"), &[]).await;
    let is_timed =
        |line: &str| line.contains("_sum") || line.contains("le=") && !line.contains("Inf");
    let lines = page.lines().filter_map(|line| line.strip_prefix("onbook_"));
    let lines: Vec<_> = lines.filter(|line| !line.ends_with(" 0") && !is_timed(line)).collect();
    let expected = [
        "connections 1",
        "live_sessions 1",
        "model_requests_total 2",
        "refused_turns_total 1",
        "convergences_total 1",
        r#"turns_total{outcome="end_turn"} 1"#,
        r#"turns_total{outcome="error"} 1"#,
        r#"failed_turns_total{code="model-error"} 1"#,
        r#"tokens_total{kind="input"} 900"#,
        r#"tokens_total{kind="cached"} 800"#,
        r#"tokens_total{kind="output"} 5"#,
        r#"refused_requests_total{code="forbidden"} 1"#,
        "turn_duration_seconds_count 2",
        r#"turn_duration_seconds_bucket{le="+Inf"} 2"#,
    ];
    assert_eq!(lines, expected);
    assert_eq!(mounted.tenant.metrics(), mounted.runtime.metrics());
    assert_eq!(other.metrics().model_requests, 0);
}

#[tokio::test]
async fn metrics_need_loopback_the_secret_or_the_dedicated_listener() {
    let mut open = ServerProcess::start("server.metrics_listen = '127.0.0.1:0'").await;
    let line = with_timeout(open.stdout.next_line()).await.unwrap().unwrap();
    let program = Program::configured("server.metrics_secret_env = 'SECRET'").await;
    let secret = ServerProcess::with(program, |call| call.env("SECRET", "s3")).await;
    let plain = &open.url("/metrics");
    let guarded = &secret.url("/metrics");
    let own = &line.replace("metrics on ", "");
    let forwarded = ("x-forwarded-for", "192.0.2.1");
    for (url, headers, expected) in [
        (plain, &[][..], 200),
        (plain, &[forwarded], 403),
        (plain, &[("forwarded", "for=192.0.2.1")], 403),
        (plain, &[("host", "other.example")], 403),
        (own, &[forwarded], 200),
        (&own.replace("metrics", "acp"), &[], 404),
        (guarded, &[], 401),
        (guarded, &[("authorization", "Bearer s4")], 401),
        (guarded, &[("authorization", "Bearer s3"), forwarded], 200),
        (&secret.url("/healthz"), &[forwarded], 200),
        (&secret.url("/readyz"), &[forwarded], 200),
    ] {
        assert_eq!(get(url, headers).await.0, expected, "{url} {headers:?}");
    }
}

#[tokio::test]
async fn json_logs_have_one_object_per_line() {
    let server =
        ServerProcess::with(Program::new().await, |it| it.arg("--json").arg("--log=info")).await;
    let _editor = server.connect(&server.user("acme", "ada").await).await;
    let log = server.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["message"] == "a client connected").unwrap();
    assert_eq!(
        json!([line["level"], line["tenant"], line["user"]]),
        json!(["INFO", "acme", "ada"])
    );
}
