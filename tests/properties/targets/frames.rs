//! JSON-RPC framing, compared with parsing each whole line as JSON.

#[allow(unused, reason = "the module is private, so it is compiled here a second time")]
#[path = "../../../src/acp/rpc/mod.rs"]
mod rpc;

use std::io::BufReader;

use onbook_protocol::{ErrorCode, Limits};
use serde_json::{Value, json};

use self::rpc::{IncomingMessage, InvalidMessage, Outbox};
use super::Fuzzer;

const SAMPLES: [&str; 4] = [
    r#"{"jsonrpc":"2.0","id":1,"method":"session/prompt","params":{"prompt":[{"text":"a \"[{\\"}]}}"#,
    r#"{"jsonrpc":"2.0","method":"session/cancel"}
       {"params":[[[[1.5]]]],"method":"initialize","id":"x","jsonrpc":"2.0"}"#,
    "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":null}\r\n\r\n",
    r#"{"jsonrpc":"2.0","id":null,"error":{"code":-1,"message":"no"},"result":{"content":"é"}}"#,
];

pub fn fuzzer() -> Fuzzer {
    let mut limits = Limits::default();
    limits.message_bytes = 128;
    limits.message_depth = 6;
    Fuzzer::new(SAMPLES, move |input| {
        let mut reader = BufReader::with_capacity(1 + input.len() % 7, input);
        let mut next = || rpc::read_line(&mut reader, limits.message_bytes).unwrap();
        let mut accepted = true;
        for line in input.split_inclusive(|byte| *byte == b'\n') {
            let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if line.len() > limits.message_bytes || !line.trim_ascii().is_empty() {
                let parsed = rpc::parse(&next().expect("a line is lost"), &limits, 0);
                accepted &= check_line(line, parsed, &limits);
            }
        }
        assert_eq!(next(), None);
        accepted
    })
}

fn check_line(
    line: &[u8],
    parsed: Result<IncomingMessage, InvalidMessage>,
    limits: &Limits,
) -> bool {
    let json = serde_json::from_slice::<Value>(line).ok();
    let is_over = line.len() > limits.message_bytes
        || json.as_ref().is_some_and(|json| depth(json) > limits.message_depth);
    let incoming = match parsed {
        Ok(incoming) => incoming,
        Err(InvalidMessage { id, error: refusal, .. }) => {
            assert!(!is_over || refusal.code() == Some(ErrorCode::LimitExceeded));
            let mut outbox = Outbox::default();
            outbox.respond(&id, Err(&refusal));
            assert_eq!(outbox.bytes.iter().filter(|byte| **byte == b'\n').count(), 1);
            // Duplicate keys are also refused, but `json` loses them, so skip such lines.
            if let Some(json) = json.filter(|json| json.to_string().len() == line.len()) {
                let is_call = json["jsonrpc"] == "2.0" && json["method"].is_string();
                let has_id = json["id"].is_string() || json["id"].is_u64();
                assert!(is_over || !(is_call && has_id), "{}", refusal.message());
            }
            return false;
        }
    };
    assert!(!is_over && str::from_utf8(line).is_ok());
    // Params are parsed lazily, so an out-of-range number is not an error yet.
    let Some(json) = json else { return true };
    assert_eq!(json["jsonrpc"], "2.0");
    match incoming {
        IncomingMessage::Call(call) => {
            assert_eq!((call.id.as_ref(), &json!(call.method)), (json.get("id"), &json["method"]));
            let params = Some(json["params"].clone()).filter(|params| !params.is_null());
            assert_eq!(call.params.parse().ok(), params.or(Some(json!({}))));
        }
        IncomingMessage::Response { id, response } => {
            assert_eq!((&id, &Value::Null), (&json["id"], &json["method"]));
            let result = json.get("result").filter(|_| json["error"].is_null());
            assert_eq!(response.ok().as_ref(), result);
        }
    }
    true
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
