//! Anthropic's Messages API.

pub(super) mod body;
pub(super) mod frames;
mod seal;

use futures_util::future::BoxFuture;
use onbook_actors::ports::{DeltaStream, Model, ModelError, ModelOptions, Request};
use onbook_protocol::{Effort, ModelSettings};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{
    http::{Endpoint, ModelPost},
    provider::{ProviderCore, shared_builder_methods},
    recipe::{Encoder, EncodingSettings},
    thinking::Thinking,
    vendors::Vendor,
    wire_options::{WireOption, WireOptions},
};

/// The API requires a cap on output tokens. Every current model allows this one.
const DEFAULT_OUTPUT_TOKENS: u64 = 32_000;
const MAX_TEMPERATURE: f64 = 1.0;
const EFFORTS: &[Effort] = &[Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh, Effort::Max];
const TOOL_CHANGE_BETAS: &str = "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15";

/// A model behind the Messages API: Anthropic's own, or that of a compatible server.
///
/// It marks each request for the prompt cache. Like [`OpenAi`](super::OpenAi), it reads no key
/// from the environment, connects only when it is first asked something, and shares its
/// connections with all other models.
#[derive(Clone, Debug)]
pub struct Anthropic {
    core: ProviderCore,
    thinking: Option<Thinking>,
}

impl Anthropic {
    /// The model that the server calls `model`, at `https://api.anthropic.com/v1`, with no key and a
    /// cap of 32,000 tokens on each answer. Its name is `anthropic/MODEL`.
    pub fn new(model: impl Into<String>) -> Self {
        let endpoint =
            Endpoint::new("https://api.anthropic.com/v1", "messages", "ANTHROPIC_API_KEY");
        let core = ProviderCore::new("anthropic", model.into(), endpoint);
        Self { core, thinking: None }.max_output_tokens(DEFAULT_OUTPUT_TOKENS)
    }

    shared_builder_methods!();

    /// Asks the model to think. Without this the server's default applies.
    pub fn thinking(mut self, thinking: Thinking) -> Self {
        self.thinking = Some(thinking);
        self
    }

    fn resolved(mut self) -> Self {
        self.core.vendor = Vendor::at(self.core.endpoint.url());
        self.core.options.native_updates = self.core.wants_native_updates;
        self
    }

    fn current_recipe(&self) -> EncodingSettings {
        let mut options = WireOptions::default();
        options.set(WireOption::NativeUpdates, self.core.options.native_updates);
        EncodingSettings {
            thinking: self.thinking,
            ..self.core.recipe(Encoder::Messages2, options)
        }
    }

    fn headers(&self) -> Result<HeaderMap, ModelError> {
        let mut headers = self.core.endpoint.headers(HeaderName::from_static("x-api-key"), "")?;
        headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        if self.core.options.native_updates {
            let own = headers.get("anthropic-beta").map(HeaderValue::as_bytes);
            let betas = Vec::from_iter(own.into_iter().chain([TOOL_CHANGE_BETAS.as_bytes()]));
            if let Ok(betas) = HeaderValue::from_bytes(&betas.join(&b',')) {
                headers.insert("anthropic-beta", betas);
            }
        }
        Ok(headers)
    }
}

impl Model for Anthropic {
    fn name(&self) -> &str {
        &self.core.name
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let post = ModelPost {
            endpoint: self.core.endpoint.clone(),
            headers: self.headers(),
            body: self.current_recipe().encode(&self.core.name, &request),
            adaptation: None,
        };
        post.stream(frames::MessagesDecoder::default())
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        Some(self.current_recipe().encode(&self.core.name, &request))
    }

    fn recipe(&self) -> String {
        self.current_recipe().to_stored(&self.core.name)
    }

    fn options(&self) -> &ModelOptions {
        &self.core.options
    }

    fn check_settings(&self, settings: &ModelSettings) -> Result<(), String> {
        self.core.check_settings(settings, MAX_TEMPERATURE, Some(EFFORTS))?;
        if self.thinking.is_some() && settings.temperature.is_some_and(|it| it != 1.0) {
            return Err("temperature can only be 1 while thinking is on: remove one".to_owned());
        }
        Ok(())
    }

    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        let routes = self.core.vendor.messages_window_routes();
        Box::pin(self.core.stated_window(routes, || self.headers().ok()))
    }

    fn endpoint_id(&self) -> Option<u64> {
        Some(self.core.endpoint.id())
    }
}
