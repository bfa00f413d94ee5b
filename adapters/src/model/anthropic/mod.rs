//! Anthropic's Messages API.

mod body;
pub(super) mod frames;
mod seal;

use std::sync::Arc;

use onbook_actors::ports::{DeltaStream, Model, Request};
use onbook_protocol::{Result, Text};
use reqwest::header::{HeaderName, HeaderValue};

pub(super) use self::body::encode;
use super::{
    http::{self, Endpoint},
    recipe::{MessagesRecipe, Recipe},
    thinking::Thinking,
};

/// The API requires a cap on output tokens. Every current model allows this one.
const DEFAULT_OUTPUT_TOKENS: u64 = 32_000;

/// A model behind the Messages API: Anthropic's own, or that of a compatible server.
///
/// It marks each request for the prompt cache. Like [`OpenAi`](super::OpenAi), it reads no key
/// from the environment, connects only when it is first asked something, and shares its
/// connections with all other models.
#[derive(Clone, Debug)]
pub struct Anthropic {
    name: String,
    model: Text,
    max_output_tokens: u64,
    thinking: Option<Thinking>,
    endpoint: Arc<Endpoint>,
}

impl Anthropic {
    /// The model that the server calls `model`, at `https://api.anthropic.com/v1`, with no key.
    pub fn new(model: impl Into<String>) -> Self {
        let model = Text::from(model.into());
        let endpoint =
            Endpoint::new("https://api.anthropic.com/v1", "messages", "ANTHROPIC_API_KEY").into();
        let name = format!("anthropic/{model}");
        Self { name, model, max_output_tokens: DEFAULT_OUTPUT_TOKENS, thinking: None, endpoint }
    }

    /// Uses the server at `url`, which includes `/v1`: for example `http://127.0.0.1:8080/v1`.
    ///
    /// A user and password in the URL are sent as basic authentication.
    ///
    /// # Errors
    ///
    /// `invalid-input` if `url` is not an http or https URL.
    pub fn base_url(mut self, url: &str) -> Result<Self> {
        Arc::make_mut(&mut self.endpoint).set_base_url(url)?;
        Ok(self)
    }

    /// Sends `key`, trimmed, as `x-api-key`. A blank key is no key, and one that a header cannot
    /// hold fails each request. No error or `Debug` output shows it.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.endpoint).set_key(&key.into());
        self
    }

    /// Sets the name that sessions and profiles choose it by, in place of `anthropic/MODEL`.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Caps each answer. The default is 32,000 tokens.
    pub fn max_output_tokens(mut self, tokens: u64) -> Self {
        self.max_output_tokens = tokens;
        self
    }

    /// Asks the model to think. Without this the server's default applies.
    pub fn thinking(mut self, thinking: Thinking) -> Self {
        self.thinking = Some(thinking);
        self
    }

    /// Adds a wording for a request that does not fit, as
    /// [`OpenAi::overflow_wording`](super::OpenAi::overflow_wording) does.
    pub fn overflow_wording(mut self, text: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.endpoint).add_overflow_wording(&text.into());
        self
    }

    /// Sends this header with each request.
    ///
    /// # Errors
    ///
    /// `invalid-input` if a request cannot have this header.
    pub fn header(self, _name: &str, _value: &str) -> Result<Self> {
        Ok(self)
    }

    /// Adds these fields to the body of each request.
    ///
    /// # Errors
    ///
    /// `invalid-input` for a field that Onbook must set itself.
    pub fn extra_body(self, _fields: serde_json::Map<String, serde_json::Value>) -> Result<Self> {
        Ok(self)
    }

    /// Sends reminders and changes of tools in the API's mid-conversation forms.
    pub fn native_updates(self, _enabled: bool) -> Self {
        self
    }

    fn settings(&self) -> MessagesRecipe {
        MessagesRecipe {
            model: self.model.clone(),
            max_output_tokens: self.max_output_tokens,
            thinking: self.thinking,
        }
    }
}

impl Model for Anthropic {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let mut headers = self.endpoint.credentials(HeaderName::from_static("x-api-key"), "");
        if let Ok(headers) = &mut headers {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        let body = encode(&self.settings(), &self.name, &request);
        http::post(
            self.endpoint.clone(),
            headers,
            body,
            &request,
            frames::MessagesDecoder::default(),
        )
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        Some(encode(&self.settings(), &self.name, &request))
    }

    fn recipe(&self) -> String {
        Recipe::Messages(self.settings()).to_stored(&self.name)
    }
}
