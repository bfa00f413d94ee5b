//! What decides a request's bytes, beside its agent's binding and history and its model's recipe.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{
    encoded::Encoded,
    ids::MessageId,
    message::tool_set::ToolSet,
    model_settings::ModelSettings,
    text::{Hash, Text},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestParams {
    #[serde(skip_serializing_if = "ModelSettings::is_empty")]
    pub settings: ModelSettings,
    /// The JSON Schema that the answer must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Text>,
    /// What this request leaves out, to see whether the model then takes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trial: Vec<Omission>,
    /// Whether the model takes changes to its tools in mid-conversation.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub native_updates: bool,
}

/// Something that requests to one model leave out, because that model refuses it. The history keeps
/// it, for other models and for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// The image, audio or file whose base64 has this hash.
    Media(Hash),
    /// The sealed reasoning of these answers.
    Reasoning(RangeInclusive<MessageId>),
    /// A tool, for as long as its schema has this hash.
    Tool { name: String, schema: Hash },
    /// The provider's own support for the output schema with this hash. A reminder still has it.
    OutputSchema(Hash),
    /// What this user's message or tool result says.
    Content(MessageId),
}

/// The tools that an agent was offered from one point of its history on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolsFrom {
    /// How many messages come before that point.
    pub messages: usize,
    pub tools: Encoded<ToolSet>,
}
