//! Requests that are wrong get a fitting status, and change nothing.

use serde_json::{Value, json};

use super::start;
use crate::support::{http_api::status_and_json, program::with_timeout};

#[tokio::test]
async fn a_wrong_field_is_refused_by_name() {
    let (_server, admin) = start("").await;
    admin.session(json!({"id": "s"})).await;
    let before = admin.get("/sessions").await;
    let large = "x".repeat(100_000);
    for (line, body, status, words) in [
        ("POST /sessions", json!({"titel": "x"}), 400, "titel"),
        ("POST /sessions", json!({"settings": {"heat": 1}}), 400, "heat"),
        ("POST /sessions", json!({"title": 1}), 400, "title"),
        ("POST /sessions", json!({"mode": "nope"}), 400, "nope"),
        ("POST /sessions", json!({"model": "nope"}), 400, "nope"),
        ("POST /sessions", json!({"cwd": "relative"}), 400, "relative"),
        ("POST /sessions", json!({"id": "a\nb"}), 400, "one line"),
        ("POST /sessions", json!({"metadata": {"a": large}}), 413, "metadata"),
        ("POST /sessions", json!([]), 400, "object"),
        ("POST /sessions?x=1", json!({}), 400, "\"x\""),
        ("GET /sessions?limt=1", Value::Null, 400, "limt"),
        ("GET /sessions?limit=many", Value::Null, 400, "limit"),
        ("GET /sessions?limit=0", Value::Null, 400, "limit"),
        ("GET /sessions?cursor=nope", Value::Null, 400, "cursor"),
        ("GET /sessions/%ff", Value::Null, 400, "UTF-8"),
        ("GET /usage?from=today", Value::Null, 400, "from"),
        ("POST /sessions/s/turns", json!({}), 400, "prompt"),
        ("POST /sessions/s/turns", json!({"prompt": " "}), 400, "empty"),
        ("POST /sessions/s/turns", json!({"prompt": [{"type": "nope"}]}), 400, "nope"),
        ("POST /sessions/s/compact", json!({"fast": true}), 400, "fast"),
        ("POST /sessions/s/revert", json!({"messageId": "m99"}), 404, "m99"),
        ("POST /sessions/nope/turns", json!({"prompt": "Hi"}), 404, "nope"),
        ("POST /inputs/nope", json!({"allow": true}), 404, "nope"),
        ("POST /inputs/nope", json!({}), 400, "allow"),
        ("POST /tokens", json!({"role": "user", "expiresInS": u64::MAX}), 400, "100 years"),
        ("POST /ui/ai-sdk", json!({"id": "s", "messages": []}), 400, "messages"),
        ("POST /ui/ag-ui", json!({"threadId": "s"}), 400, "runId"),
        ("PUT /sessions", json!({}), 405, "GET"),
        ("GET /nope", Value::Null, 404, "no such route"),
    ] {
        let (actual, json) = admin.call(line, body).await;
        let message = json["error"]["message"].as_str().unwrap_or_default();
        assert!(actual == status && message.contains(words), "{line}: {actual} {json}");
    }
    assert_eq!(admin.get("/sessions").await, before);
}

#[tokio::test]
async fn a_body_must_be_json_within_the_limits() {
    let (_server, admin) = start("limits.message_bytes = 4096\nlimits.message_depth = 8").await;
    let deep = format!(r#"{{"metadata":{{"a":{}{}}}}}"#, "[".repeat(9), "]".repeat(9));
    let long = json!({"title": "x".repeat(4096)}).to_string();
    for (media_type, body, status) in [
        ("application/json; charset=utf-8", "\u{feff}{}\r\n".as_bytes(), 200),
        ("application/json", b"{", 400),
        ("application/json", b"{} {}", 400),
        ("application/json", b"{\"title\":\"\xff\"}", 400),
        ("application/json", deep.as_bytes(), 413),
        ("application/json", long.as_bytes(), 413),
        ("text/plain", b"{}", 415),
    ] {
        let request =
            admin.request("POST /sessions").header("content-type", media_type).body(body.to_vec());
        let (actual, json) = status_and_json(with_timeout(request.send()).await.unwrap()).await;
        assert_eq!((actual, json["error"]["code"].is_string()), (status, status != 200), "{json}");
    }
}

#[tokio::test]
async fn only_an_allowed_origin_gets_cors_headers() {
    let (_server, admin) = start("server.allowed_origins = ['https://app.test']").await;
    let allowed =
        admin.with("origin", "https://app.test").send("OPTIONS /sessions/s", Value::Null).await;
    assert_eq!(allowed.headers()["access-control-allow-origin"], "https://app.test");
    assert!(allowed.headers()["access-control-allow-methods"].to_str().unwrap().contains("PATCH"));
    let (status, body) =
        admin.with("origin", "https://other.test").call("GET /sessions", Value::Null).await;
    assert_eq!((status, &body["error"]["code"]), (403, &json!("forbidden")));
}
