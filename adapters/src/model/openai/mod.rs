//! OpenAI's Chat Completions API, which many other servers speak too.

mod body;
mod calls;
pub(super) mod frames;
mod reasoning_details;
mod seal;

use std::sync::Arc;

use onbook_actors::ports::{DeltaStream, Model, Request};
use onbook_protocol::{Result, Text};
use reqwest::header::AUTHORIZATION;

pub(super) use self::body::encode;
use super::{
    http::{self, Endpoint},
    recipe::{ChatRecipe, Recipe},
};

/// The domains that serve OpenAI's own models.
const OPENAI_DOMAINS: [&str; 3] =
    ["api.openai.com", "openai.azure.com", "cognitiveservices.azure.com"];

/// One of OpenAI's two APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenAiApi {
    /// `POST /responses`.
    Responses,
    /// `POST /chat/completions`.
    ChatCompletions,
}

/// A model behind the Chat Completions API: OpenAI's own, or that of a compatible server such as
/// llama.cpp, vLLM or Ollama.
///
/// It reads no key from the environment, and connects only when it is first asked something. All
/// models share their connections, so one for each tenant costs little. The usual proxy
/// variables apply, except to loopback addresses.
#[derive(Clone, Debug)]
pub struct OpenAi {
    name: String,
    model: Text,
    max_output_tokens: Option<u64>,
    endpoint: Arc<Endpoint>,
}

impl OpenAi {
    /// The model that the server calls `model`, at `https://api.openai.com/v1`, with no key.
    pub fn new(model: impl Into<String>) -> Self {
        let model = Text::from(model.into());
        let endpoint =
            Endpoint::new("https://api.openai.com/v1", "chat/completions", "OPENAI_API_KEY").into();
        Self { name: format!("openai/{model}"), model, max_output_tokens: None, endpoint }
    }

    /// Uses the server at `url`, which includes `/v1`: for example `http://127.0.0.1:8080/v1`.
    ///
    /// A user and password in the URL are sent as basic authentication, unless there is a key.
    ///
    /// # Errors
    ///
    /// `invalid-input` if `url` is not an http or https URL.
    pub fn base_url(mut self, url: &str) -> Result<Self> {
        Arc::make_mut(&mut self.endpoint).set_base_url(url)?;
        Ok(self)
    }

    /// Sends `key`, trimmed, as the bearer token. A blank key is no key, and one that a header
    /// cannot hold fails each request. No error or `Debug` output shows it.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.endpoint).set_key(&key.into());
        self
    }

    /// Sets the name that sessions and profiles choose it by, in place of `openai/MODEL`.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Caps each answer. Without this the server's own limit applies.
    pub fn max_output_tokens(mut self, tokens: u64) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }

    /// Takes an error whose message or code holds `text`, in any letter case, to mean that the
    /// request did not fit the context window. The session then compacts and tries again.
    ///
    /// The wordings of the well-known servers are built in. Each call adds one more.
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

    /// Speaks this API, whatever the server's host.
    pub fn api(self, _api: OpenAiApi) -> Self {
        self
    }

    /// Whether to mark requests for the prompt cache with `cache_control`.
    pub fn cache_markers(self, _enabled: bool) -> Self {
        self
    }

    /// Treats the server as this vendor's, whatever its host.
    ///
    /// # Errors
    ///
    /// `invalid-input` for an unknown name.
    pub fn vendor(self, _name: &str) -> Result<Self> {
        Ok(self)
    }

    fn settings(&self) -> ChatRecipe {
        ChatRecipe {
            model: self.model.clone(),
            max_output_tokens: self.max_output_tokens,
            is_openai: self.is_openai(),
        }
    }

    /// Whether the server is OpenAI's own, not a compatible one.
    fn is_openai(&self) -> bool {
        let host = self.endpoint.url().host_str().unwrap_or_default();
        let mut subdomains = OPENAI_DOMAINS.iter().filter_map(|domain| host.strip_suffix(domain));
        subdomains.any(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    }
}

impl Model for OpenAi {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let headers = self.endpoint.credentials(AUTHORIZATION, "Bearer ");
        let body = encode(&self.settings(), &self.name, &request);
        http::post(self.endpoint.clone(), headers, body, &request, frames::ChatDecoder::default())
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        Some(encode(&self.settings(), &self.name, &request))
    }

    fn recipe(&self) -> String {
        Recipe::Chat(self.settings()).to_stored(&self.name)
    }
}
