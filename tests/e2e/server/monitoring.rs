//! Health, metrics and logs.

use serde_json::{Value, json};

use super::{Mounted, get};
use crate::support::{editor::said, mock::Reply, program::Program, served::Served};

#[tokio::test]
async fn metrics_count_what_happened_and_name_nobody() {
    let mounted = Mounted::start(|server| server).await;
    let mut editor = mounted.connect(&mounted.token().await).await;
    let id = editor.session().await;
    mounted.mock.script([Reply::say("So").usage(900, 800, 5), Reply::error(400, "no")]);
    editor.prompt(&id, "hi").await;
    editor.refused("session/prompt", said(&id, "hi")).await;
    mounted.install("style", "Be brief.").await;
    let other = mounted.runtime.tenant("other").open().await.unwrap();
    mounted.runtime.tenant(mounted.tenant.id()).max_concurrent_turns(0).open().await.unwrap();
    editor.refused("session/prompt", said(&id, "hi")).await;
    assert!(mounted.bearing("wrong").await.is_err());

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
async fn metrics_are_for_loopback_or_for_those_with_their_secret_or_address() {
    let mut open = Served::start("server.metrics_listen = '127.0.0.1:0'").await;
    let _sign_in = open.stdout.next_line().await.unwrap();
    let line = open.stdout.next_line().await.unwrap().unwrap();
    let program = Program::configured("server.metrics_secret_env = 'SECRET'").await;
    let secret = Served::with(program, |call| call.env("SECRET", "s3")).await;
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
async fn with_json_every_line_of_the_log_is_an_object() {
    let served = Served::with(Program::new().await, |it| it.arg("--json").arg("--log=info")).await;
    let _editor = served.connect(&served.user("acme", "ada").await).await;
    let log = served.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["message"] == "a client connected").unwrap();
    assert_eq!(
        json!([line["level"], line["tenant"], line["user"]]),
        json!(["INFO", "acme", "ada"])
    );
}
