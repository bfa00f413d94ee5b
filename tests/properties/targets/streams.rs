//! A model's streamed answer: its events, and the frames of each API.

use std::collections::BTreeSet;

use fastrand::Rng;
use onbook_actors::ports::{Delta, ModelError};
use onbook_adapters::streams::{
    ChatDecoder, Endpoint, FrameDecoder, MessagesDecoder, ProviderError, ResponsesDecoder,
    SseParser, StreamProgress, ThinkTagDecoder,
};
use serde_json::{Value, json};

use super::Fuzzer;

const KEY: &str = "sk-dummy-key";

const SSE: [&str; 2] = [
    "\u{feff}data: one\ndata:two\n\n: ping\r\nid: 1\r\nretry: 5\r\nevent: more\r\ndata\r\n\r\n",
    "data: é\r\rlater: error\nevent:ping\ndata: {\"error\": 1}\n\ndata: unended",
];

const OPENAI: [&str; 6] = [
    r#"{"choices":[{"delta":{"content":" <thi"}}]}
    {"choices":[{"delta":{"content":"nk>a</th"}}]}
    {"choices":[{"delta":{"content":"ink> b"},"finish_reason":"stop"}]}"#,
    r#"{"choices":[{"delta":{"content":[{"type":"thinking","thinking":[{"text":"a"}]},{"text":"b"}]}}]}
    {"usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":20,"cached_tokens":4}}"#,
    r#"{"choices":[{"delta":{"reasoning_details":[{"type":"t","index":0,"text":"a","signature":""}]}}]}
    {"choices":[{"delta":{"reasoning_details":[{"type":"t","index":0,"text":"b"},{"data":"c"}]}}]}
    {"choices":[{"delta":{"tool_calls":[{"function":{"name":"read"},"extra_content":{"a":1}}]}}]}
    [DONE]"#,
    r#"{"object":"chunk","choices":[{"delta":{"reasoning":"Hm","content":""}}],"error":null}
    {"choices":[{"delta":{"reasoning_content":"so","content":"Café","refusal":null}}]}
    {"choices":[{"delta":{},"finish_reason":"length"}],"timings":{"cache_n":3}}
    {"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}
    [DONE]"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"read"}}]}}]}
    {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"p\":\"}\"}"}}]}}]}
    {"choices":[{"delta":{"tool_calls":[{"id":"b","function":{"name":"glob","arguments":{}}}]}}]}
    {"choices":[{"finish_reason":"tool_calls"}]}"#,
    r#"{"choices":[{"delta":{"content":"a"},"finish_reason":"content_filter"}]}
    [DONE]
    {"error":{"code":429,"type":"rate_limit_error","message":"not with\nsk-dummy-key"}}"#,
];

const RESPONSES: [&str; 3] = [
    r#"{"type":"response.output_item.added","item":{"type":"reasoning","id":"rs"}}
    {"type":"response.reasoning_summary_text.delta","delta":"Hm"}
    {"type":"response.reasoning_summary_part.added"}
    {"type":"response.output_item.done","item":{"type":"reasoning","id":"rs","encrypted_content":"eA"}}
    {"type":"response.output_text.delta","delta":"Café"}
    {"type":"response.output_item.done","item":{"type":"message","phase":"commentary"}}
    {"type":"response.completed","response":{"usage":{"input_tokens":5,"input_tokens_details":{"cached_tokens":4,"cache_write_tokens":1}}}}"#,
    r#"{"type":"response.output_item.added","output_index":0,"item":{"type":"function_call","id":"a","name":"read"}}
    {"type":"response.function_call_arguments.delta","output_index":0,"item_id":"a","delta":"{}"}
    {"type":"response.output_item.done","output_index":1,"item":{"type":"function_call","name":"glob","arguments":"{}"}}
    {"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"}}}"#,
    r#"{"type":"response.output_item.done","item":{"type":"message","content":[{"refusal":"No"}]}}
    {"type":"response.failed","response":{"error":{"code":"server_error","message":"not with\nsk-dummy-key"}}}"#,
];

const ANTHROPIC: [&str; 2] = [
    r#"{"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":4}}}
    {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}
    {"type":"content_block_delta","index":0,"delta":{"thinking":"Hm","signature":"c2ln"}}
    {"type":"content_block_stop","index":0}
    {"type":"content_block_start","index":1,"content_block":{"type":"text","text":"Café"}}
    {"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":2}}"#,
    r#"{"type":"content_block_start","content_block":{"type":"redacted_thinking","data":"eA"}}
    {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"read","input":{"p":1}}}
    {"type":"content_block_delta","index":1,"delta":{"partial_json":"{\"p\":2}"}}
    {"type":"message_delta","delta":{"stop_reason":"refusal","stop_details":{"explanation":"No"}}}
    {"type":"message_stop","usage":{"cache_creation_input_tokens":1}}
    {"type":"error","error":{"type":"invalid_request_error","message":"not with\nsk-dummy-key"}}"#,
];

/// Any chunking of a stream must give the same frames as the reference parser.
pub fn sse() -> Fuzzer {
    Fuzzer::new(SSE, |input| {
        let (frames, fault) = split(&[input]);
        for longest in [1, 16] {
            let (again, same) = split(&cut(input, longest));
            assert_eq!((&again, same), (&frames, fault));
        }
        let (expected, is_error) = reference_split(input);
        assert_eq!((frames, fault), (expected, is_error));
        !fault
    })
}

pub fn openai() -> Fuzzer {
    let text = |text| json!({"choices": [{"delta": {"content": text}}]});
    Fuzzer::new(OPENAI, answers::<ThinkTagDecoder<ChatDecoder>>(text))
}

pub fn responses() -> Fuzzer {
    let text = |text| json!({"type": "response.output_text.delta", "delta": text});
    Fuzzer::new(RESPONSES, answers::<ResponsesDecoder>(text))
}

pub fn anthropic() -> Fuzzer {
    let text = |text| json!({"type": "content_block_delta", "delta": {"text": text}});
    Fuzzer::new(ANTHROPIC, answers::<MessagesDecoder>(text))
}

/// Each line of an input is the data of one frame.
fn answers<D: FrameDecoder + Default>(say: fn(String) -> Value) -> impl Fn(&[u8]) -> bool {
    let mut endpoint = Endpoint::new("http://127.0.0.1/v1", "answer", "KEY");
    endpoint.set_key(KEY);
    move |input| {
        let stream = |end: &[u8]| -> Vec<u8> {
            let lines = input.split(|byte| b"\r\n".contains(byte));
            lines.flat_map(|line| [b"data:", line, end, end].concat()).collect()
        };
        let (deltas, error) = decode::<D>(&[&stream(b"\n")], &endpoint);
        let again = decode::<D>(&cut(&stream(b"\r\n"), 64), &endpoint);
        assert_eq!((&again.0, &again.1), (&deltas, &error));

        assert!(deltas.iter().filter(|delta| matches!(delta, Delta::Stop(_))).count() <= 1);
        let mut calls = BTreeSet::new();
        for delta in &deltas {
            match delta {
                // An empty piece would count as progress, and so keep a stalled answer alive.
                Delta::Text(text) | Delta::Reasoning(text) => assert!(!text.is_empty()),
                Delta::Usage(usage) => {
                    assert!(usage.cached <= usage.input && usage.cache_write <= usage.input);
                    assert!(usage.reasoning <= usage.output);
                }
                Delta::Call { index, name, arguments } => {
                    assert!(calls.insert(index) || !name.is_empty() || !arguments.is_empty());
                }
                _ => {}
            }
        }
        if let Some(ModelError { message, .. }) = &error {
            assert!(!message.contains(KEY) && !message.contains(char::is_control), "{message}");
            assert!(message.len() < 1024, "{message}");
        }

        // Used as an answer's text, the input must decode to exactly that text.
        let text = format!(".{}", String::from_utf8_lossy(input));
        let frame = format!("data: {}\n\n", say(text.clone()));
        assert_eq!(decode::<D>(&[frame.as_bytes()], &endpoint), (vec![Delta::Text(text)], None));
        error.is_none()
    }
}

fn decode<D: FrameDecoder + Default>(
    chunks: &[&[u8]],
    endpoint: &Endpoint,
) -> (Vec<Delta>, Option<ModelError>) {
    let mut decoder = D::default();
    let mut deltas = Vec::new();
    let fault = feed(chunks, |data| decoder.decode(data, |delta| deltas.push(delta)));
    (deltas, fault.map(|fault| fault.explain(endpoint)))
}

fn split(chunks: &[&[u8]]) -> (Vec<Vec<u8>>, bool) {
    let mut frames = Vec::new();
    let fault = feed(chunks, |data| {
        frames.push(data.to_vec());
        Ok(StreamProgress::More)
    });
    (frames, fault.is_some())
}

/// A simple reference parser. Returns the frames before the first error, and whether there was one.
fn reference_split(input: &[u8]) -> (Vec<Vec<u8>>, bool) {
    // One character for each byte.
    let text: String = input.iter().copied().map(char::from).collect();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut frames = Vec::new();
    let mut data = String::new();
    let mut is_error = false;
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let bare = line.strip_prefix("\u{ef}\u{bb}\u{bf}").unwrap_or(line);
        match bare.split_once(':').unwrap_or((bare, "")) {
            _ if line.is_empty() && is_error => return (frames, true),
            _ if line.is_empty() => {
                let frame = std::mem::take(&mut data);
                frames.push(frame.trim_ascii().chars().map(|c| c as u8).collect());
                frames.pop_if(|frame: &mut Vec<u8>| frame.is_empty());
            }
            ("data", value) => data.extend([value, "\n"]),
            ("error", value) => (data, is_error) = (data + value + "\n", true),
            ("event", name) => is_error = name.trim_ascii() == "error",
            _ => {}
        }
    }
    (frames, false)
}

fn feed(
    chunks: &[&[u8]],
    mut frame: impl FnMut(&[u8]) -> Result<StreamProgress, ProviderError>,
) -> Option<ProviderError> {
    let mut frames = SseParser::default();
    let mut flows = chunks.iter().map(|chunk| frames.feed(chunk, &mut frame));
    flows.find(|flow| !matches!(flow, Ok(StreamProgress::More)))?.err()
}

/// Chunks of up to `longest` bytes, some of them empty.
fn cut(mut bytes: &[u8], longest: usize) -> Vec<&[u8]> {
    let mut rng = Rng::with_seed(bytes.len() as u64);
    let mut chunks = Vec::new();
    while !bytes.is_empty() {
        chunks.extend(bytes.split_off(..rng.usize(..=longest.min(bytes.len()))));
    }
    chunks
}
