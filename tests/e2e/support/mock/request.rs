//! A recorded request, with accessors that work for all the APIs.

use axum::{body::Bytes, http::HeaderMap};
use serde_json::{Value, json};

use super::Api;

pub const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

/// A request as the mock received it.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub api: Api,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A message, or one tool result.
#[derive(Default)]
pub(super) struct Message {
    pub role: String,
    /// Text, and `[image]` for each image.
    pub parts: Vec<String>,
    /// For a tool result, the id of its call.
    pub result_of: Option<String>,
    pub calls: Vec<ToolCall>,
    pub reasoning: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Null if the arguments are not JSON.
    pub arguments: Value,
}

impl RecordedRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The system prompt, or an empty string.
    pub fn system(&self) -> String {
        self.parsed_messages()
            .into_iter()
            .filter(|item| item.role == "system")
            .flat_map(|item| item.parts)
            .collect()
    }

    /// The role and text of each message after the system prompt. Each tool result is a message
    /// with the role `tool`. A reminder has the role `user`, whatever role it was sent in.
    pub fn messages(&self) -> Vec<(String, String)> {
        let items = self.parsed_messages().into_iter().skip_while(|item| item.role == "system");
        items.map(|item| (item.role, item.parts.join("\n"))).collect()
    }

    /// The text of each message after the system prompt.
    pub fn texts(&self) -> Vec<String> {
        self.messages().into_iter().map(|(_, text)| text).collect()
    }

    /// The names of the tools on offer, after any changes in mid-conversation.
    pub fn tools(&self) -> Vec<String> {
        let name = |tool: &Value| string(&tool.get("function").unwrap_or(tool)["name"]);
        let json = self.json();
        if let Some(allowed) = json["tool_choice"]["tools"].as_array() {
            return allowed.iter().map(name).collect();
        }
        let added = list(&json["input"]).iter().flat_map(|item| list(&item["tools"]));
        let mut names = Vec::from_iter(list(&json["tools"]).iter().chain(added).map(name));
        let blocks = list(&json["messages"]).iter().flat_map(|message| list(&message["content"]));
        for tool in blocks.filter_map(|block| block.get("tool")) {
            let changed = name(tool.get("definition").unwrap_or(tool));
            names.retain(|known| *known != changed);
            names.extend(tool.get("definition").map(name));
        }
        names
    }

    pub fn calls(&self) -> Vec<ToolCall> {
        self.parsed_messages().into_iter().flat_map(|item| item.calls).collect()
    }

    /// The text of each tool result.
    pub fn results(&self) -> Vec<String> {
        self.messages()
            .into_iter()
            .filter(|(role, _)| role == "tool")
            .map(|(_, text)| text)
            .collect()
    }

    pub fn reasoning(&self) -> Vec<String> {
        self.parsed_messages().into_iter().flat_map(|item| item.reasoning).collect()
    }

    pub fn images(&self) -> usize {
        let kind = if self.api == Api::Responses { "input_image" } else { "image" };
        self.text().matches(&format!(r#"{{"type":"{kind}"#)).count()
    }

    /// Whether `earlier` has the same system prompt, and its messages are a byte-for-byte prefix of
    /// this request's, ignoring cache markers.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.system() == earlier.system()
            && self.message_bytes().starts_with(&earlier.message_bytes())
    }

    fn message_bytes(&self) -> String {
        let start = if self.api == Api::Responses { r#""input":["# } else { r#""messages":["# };
        let (_, messages) = self.text().split_once(start).unwrap();
        messages.strip_suffix("]}").expect("`messages` comes last").replace(CACHE_MARKER, "")
    }

    pub(super) fn parsed_messages(&self) -> Vec<Message> {
        let json = self.json();
        let system = json.get("system").or(json.get("instructions"));
        let system = system.map(|system| json!({"role": "system", "content": system}));
        let mut messages =
            Vec::from_iter(system.iter().chain(list(&json["messages"])).flat_map(parse_message));
        for item in list(&json["input"]) {
            add_item(&mut messages, item);
        }
        for message in messages.iter_mut().skip_while(|message| message.role == "system") {
            if ["system", "developer"].contains(&&*message.role) {
                message.role = "user".into();
            }
        }
        messages
    }
}

/// Adds an item of the Responses API. The items of one answer make one message.
fn add_item(messages: &mut Vec<Message>, item: &Value) {
    match (item["type"].as_str(), item["role"].as_str()) {
        (Some("additional_tools"), _) => return,
        (Some("function_call_output"), _) => {
            return messages.push(Message {
                role: "tool".into(),
                parts: parts(&item["output"]),
                result_of: Some(string(&item["call_id"])),
                ..Message::default()
            });
        }
        (_, Some("assistant") | None) => {}
        _ => return messages.extend(parse_message(item)),
    }
    if messages.last().is_none_or(|last| last.role != "assistant") {
        messages.push(Message { role: "assistant".into(), ..Message::default() });
    }
    let answer = messages.last_mut().unwrap();
    match item["type"].as_str() {
        Some("reasoning") => {
            let texts = list(&item["summary"]).iter().chain(list(&item["content"]));
            answer.reasoning.push(texts.map(|part| string(&part["text"])).collect());
        }
        Some("function_call") => answer.calls.push(ToolCall {
            id: string(&item["call_id"]),
            name: string(&item["name"]),
            arguments: serde_json::from_str(&string(&item["arguments"])).unwrap_or_default(),
        }),
        _ => answer.parts.extend(parts(&item["content"])),
    }
}

fn parse_message(message: &Value) -> Vec<Message> {
    let content = &message["content"];
    let of_type = |kind| list(content).iter().filter(move |block| block["type"] == kind);
    let result = |block: &Value| Message {
        role: "tool".into(),
        parts: parts(&block["content"]),
        result_of: Some(string(&block["tool_use_id"])),
        ..Message::default()
    };
    let call = |id: &Value, name: &Value, arguments| ToolCall {
        id: string(id),
        name: string(name),
        arguments,
    };
    let uses = of_type("tool_use").map(|one| call(&one["id"], &one["name"], one["input"].clone()));
    let calls = list(&message["tool_calls"]).iter().map(|one| {
        let arguments = serde_json::from_str(&string(&one["function"]["arguments"]));
        call(&one["id"], &one["function"]["name"], arguments.unwrap_or_default())
    });
    let thinking = of_type("thinking").map(|block| &block["thinking"]);
    let own = Message {
        role: string(&message["role"]),
        parts: parts(content),
        result_of: message.get("tool_call_id").map(string),
        calls: uses.chain(calls).collect(),
        reasoning: thinking.chain(message.get("reasoning_content")).map(string).collect(),
    };
    let mut items: Vec<_> = of_type("tool_result").map(result).collect();
    let changes_tools = list(content).iter().any(|block| block.get("tool").is_some());
    if (items.is_empty() && !changes_tools) || !own.parts.is_empty() {
        items.push(own);
    }
    items
}

fn parts(content: &Value) -> Vec<String> {
    let blocks = list(content).iter().filter_map(|block| match block["type"].as_str()? {
        "text" | "input_text" => block["text"].as_str(),
        "image" | "image_url" | "input_image" => Some("[image]"),
        "input_audio" => Some("[audio]"),
        "file" | "document" | "input_file" => Some("[file]"),
        _ => None,
    });
    content.as_str().into_iter().chain(blocks).map(String::from).collect()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
