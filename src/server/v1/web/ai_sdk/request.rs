//! What the AI SDK's chat posts. Fields that are not here are ignored.

use onbook_protocol::{Approval, Error, InputAnswer, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    access::result_text,
    api::Prompt,
    server::v1::web::{
        answer::PageState,
        chat::{AnswerTarget, PageAnswer},
        content::{PageTools, add_url},
    },
};

/// A request of the AI SDK's `DefaultChatTransport`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AiSdkRequest")]
pub struct ChatRequest {
    /// A session's id or alias. An unknown one makes a session.
    pub id: String,
    /// Only the last one is used.
    pub messages: Vec<UiMessage>,
    #[serde(default)]
    pub trigger: ChatTrigger,
    pub message_id: Option<String>,
    pub tools: Option<PageTools>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "AiSdkTrigger")]
pub enum ChatTrigger {
    #[default]
    SubmitMessage,
    RegenerateMessage,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AiSdkMessage")]
pub struct UiMessage {
    pub id: String,
    pub role: String,
    parts: Vec<UiPart>,
}

/// The fields of a text, a file or a tool's call.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AiSdkPart")]
struct UiPart {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    url: Option<String>,
    media_type: Option<String>,
    filename: Option<String>,
    tool_call_id: Option<String>,
    state: Option<String>,
    provider_executed: Option<bool>,
    #[serde(default)]
    output: Value,
    error_text: Option<String>,
    approval: Option<UiApproval>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AiSdkApproval")]
struct UiApproval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

/// The calls that the page has been asked to run.
#[derive(Default)]
pub struct OwnCalls {
    pub running: Vec<String>,
    /// With their outputs or errors.
    pub finished: Vec<(String, Result<Value, String>)>,
}

impl UiMessage {
    pub fn prompt(&self) -> Result<Prompt> {
        self.parts.iter().try_fold(Prompt::default(), |prompt, part| match part.kind.as_str() {
            "text" => Ok(prompt.text(part.text.as_deref().unwrap_or_default())),
            "file" => {
                let url =
                    part.url.as_deref().ok_or_else(|| Error::invalid("a file needs a `url`"))?;
                add_url(prompt, part.filename.as_deref(), part.media_type.as_deref(), url)
            }
            _ => Ok(prompt),
        })
    }

    pub fn answers(&self) -> Vec<PageAnswer> {
        self.calls().filter_map(|(id, part)| part.answer(id)).collect()
    }

    pub fn page_state(&self) -> PageState {
        let has_result = |part: &UiPart| part.state().starts_with("output-");
        let is_denied =
            |part: &UiPart| part.approval.as_ref().is_some_and(|it| it.approved == Some(false));
        PageState {
            calls: self.calls().map(|(id, part)| (id.clone(), has_result(part))).collect(),
            denied: self
                .calls()
                .filter(|(_, part)| is_denied(part))
                .map(|(id, _)| id.clone())
                .collect(),
            has_history: false,
        }
    }

    pub fn own_calls(&self) -> OwnCalls {
        let own = || self.calls().filter(|(_, part)| part.provider_executed != Some(true));
        let running = own().filter(|(_, part)| part.state() == "input-available");
        let finished = own().filter_map(|(id, part)| match part.state() {
            "output-available" => Some((id.clone(), Ok(part.output.clone()))),
            "output-error" => Some((id.clone(), Err(part.error_text.clone().unwrap_or_default()))),
            _ => None,
        });
        OwnCalls {
            running: running.map(|(id, _)| id.clone()).collect(),
            finished: finished.collect(),
        }
    }

    fn calls(&self) -> impl Iterator<Item = (&String, &UiPart)> {
        self.parts.iter().filter_map(|part| Some((part.tool_call_id.as_ref()?, part)))
    }
}

impl UiPart {
    fn state(&self) -> &str {
        self.state.as_deref().unwrap_or_default()
    }

    fn answer(&self, call: &str) -> Option<PageAnswer> {
        let to_call = |answer| PageAnswer { to: AnswerTarget::Call(call.to_owned()), answer };
        match self.state() {
            "approval-responded" => {
                let UiApproval { id, approved, reason } = self.approval.as_ref()?;
                let answer = match approved.as_ref()? {
                    true => Approval::AllowOnce.into(),
                    false => reason.as_ref().map_or(Approval::Reject.into(), InputAnswer::reject),
                };
                Some(PageAnswer { to: AnswerTarget::Approval(id.clone()), answer })
            }
            "output-available" => {
                Some(to_call(InputAnswer::result(result_text(self.output.clone()))))
            }
            "output-error" => {
                Some(to_call(InputAnswer::error(self.error_text.clone().unwrap_or_default())))
            }
            _ => None,
        }
    }
}
