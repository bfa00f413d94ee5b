//! What an AG-UI client posts. Fields that are not here are ignored.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{Approval, ConversationItem, Error, InputAnswer, Result, TurnId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::snapshot::is_answer;
use crate::{
    access::result_text,
    api::Prompt,
    server::v1::web::{
        answer::PageState,
        chat::{AnswerTarget, PageAnswer, PageMessage},
        content::{PageTools, add_file, add_url},
    },
};

/// AG-UI's `RunAgentInput`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiRequest")]
pub struct RunRequest {
    /// A session's id or alias. An unknown one makes a session.
    pub thread_id: String,
    pub run_id: String,
    messages: Vec<Message>,
    tools: Option<PageTools>,
    resume: Option<Vec<InterruptAnswer>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiMessage")]
struct Message {
    id: String,
    role: String,
    /// Text, or a list of parts.
    #[serde(default)]
    content: Value,
    /// The calls of an assistant's message. Only their ids are used.
    tool_calls: Option<Vec<Value>>,
    /// The call that a tool's message answers.
    tool_call_id: Option<String>,
    /// Why that call has failed.
    error: Option<String>,
}

/// The answer to an interrupt.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiResume")]
struct InterruptAnswer {
    interrupt_id: String,
    /// `resolved`, or `cancelled` to refuse the call.
    status: String,
    /// `{approved, reason}`.
    #[serde(default)]
    payload: Value,
}

impl RunRequest {
    /// The last message, if it is the user's.
    pub fn take_new_message(&mut self) -> Result<Option<PageMessage>> {
        let Some(message) = self.messages.pop_if(|last| last.role == "user") else {
            return Ok(None);
        };
        let tools = self.tools.take().map(PageTools::into_tools);
        Ok(Some(PageMessage { prompt: to_prompt(&message.content)?, id: message.id, tools }))
    }

    pub fn answers(&self) -> Result<Vec<PageAnswer>> {
        let results = self.results().map(|(call, message)| {
            let answer = match &message.error {
                Some(error) => InputAnswer::error(error),
                None => InputAnswer::result(text_of(&message.content)),
            };
            Ok(PageAnswer { to: AnswerTarget::Call(call.clone()), answer })
        });
        self.resume.iter().flatten().map(InterruptAnswer::answer).chain(results).collect()
    }

    /// The ids of the page's messages with results, by call.
    pub fn result_message_ids(&self) -> BTreeMap<String, String> {
        self.results().map(|(call, message)| (call.clone(), message.id.clone())).collect()
    }

    /// What the page has of a turn whose inputs it has just answered. It may lack the later calls of a step.
    pub fn page_state(&self, items: &[ConversationItem], turn: TurnId) -> PageState {
        let results = self.result_message_ids();
        let shown = self.messages.iter().flat_map(|message| message.tool_calls.iter().flatten());
        let shown = BTreeSet::from_iter(shown.filter_map(|call| call["id"].as_str()));
        let steps = items.iter().filter(|item| item.turn_id == Some(turn) && is_answer(item));
        let calls = steps.flat_map(|step| &step.calls).map(|call| call.id.to_string());
        let calls = calls.filter(|call| shown.contains(call.as_str()));
        let calls = calls.map(|call| (call.clone(), results.contains_key(&call)));
        PageState { calls: calls.collect(), ..PageState::default() }
    }

    fn results(&self) -> impl Iterator<Item = (&String, &Message)> {
        let results = self.messages.iter().filter(|message| message.role == "tool");
        results.filter_map(|message| Some((message.tool_call_id.as_ref()?, message)))
    }
}

impl InterruptAnswer {
    fn answer(&self) -> Result<PageAnswer> {
        let approved = self.payload.as_bool().or(self.payload["approved"].as_bool());
        let answer = match (self.status.as_str(), approved) {
            ("resolved", Some(true)) => Approval::AllowOnce.into(),
            ("resolved", Some(false)) | ("cancelled", _) => {
                self.payload["reason"].as_str().map_or(Approval::Reject.into(), InputAnswer::reject)
            }
            _ => {
                return Err(Error::invalid(
                    "an entry of `resume` must be `cancelled`, or `resolved` with `approved` in its payload",
                ));
            }
        };
        Ok(PageAnswer { to: AnswerTarget::Approval(self.interrupt_id.clone()), answer })
    }
}

fn to_prompt(content: &Value) -> Result<Prompt> {
    match content {
        Value::String(text) => Ok(text.into()),
        Value::Array(parts) => parts.iter().try_fold(Prompt::default(), add_part),
        _ => Err(Error::invalid("a user's `content` must be text or a list of parts")),
    }
}

fn add_part(prompt: Prompt, part: &Value) -> Result<Prompt> {
    if let Some(text) = part["text"].as_str().filter(|_| part["type"] == "text") {
        return Ok(prompt.text(text));
    }
    let source = &part["source"];
    let name = part["metadata"]["filename"].as_str();
    match (source["type"].as_str(), source["mimeType"].as_str(), source["value"].as_str()) {
        (Some("data"), Some(media_type), Some(base64)) => {
            Ok(add_file(prompt, name, media_type, base64))
        }
        (Some("url"), media_type, Some(url)) => add_url(prompt, name, media_type, url),
        _ => Err(Error::invalid(
            "a part must be text, or have a `source` of the type `data` or `url`",
        )),
    }
}

/// A result's text, which may come in parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n")
        }
        other => result_text(other.clone()),
    }
}
