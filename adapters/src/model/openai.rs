//! The provider for OpenAI's two APIs, which many other servers speak too.

use futures_util::future::BoxFuture;
use onbook_actors::ports::{DeltaStream, Model, ModelError, ModelOptions, Request};
use onbook_protocol::{ModelSettings, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap};

use super::{
    chat::frames::ChatDecoder,
    http::{Endpoint, LearnedOptions, ModelPost, OptionLearner},
    provider::{ProviderCore, shared_builder_methods},
    recipe::{Encoder, EncodingSettings},
    responses::frames::ResponsesDecoder,
    vendors::{CHAT_ADAPTATIONS, RESPONSES_ADAPTATIONS, Vendor},
    wire_options::{WireOption, WireOptions},
};

const MAX_TEMPERATURE: f64 = 2.0;

/// One of OpenAI's two APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenAiApi {
    /// `POST /responses`, which OpenAI's current models need in order to call tools.
    Responses,
    /// `POST /chat/completions`, which most other servers have.
    ChatCompletions,
}

/// A model of OpenAI's, or of a compatible server such as llama.cpp, vLLM or Ollama.
///
/// It speaks the Responses API at OpenAI's and Azure's own hosts, and Chat Completions at any other.
/// It reads no key from the environment, and connects only when it is first asked something. All
/// models share their connections, so one for each tenant costs little. The usual proxy
/// variables apply, except to loopback addresses.
#[derive(Clone, Debug)]
pub struct OpenAi {
    core: ProviderCore,
    api: OpenAiApi,
    chosen_api: Option<OpenAiApi>,
    chosen_vendor: Option<&'static Vendor>,
    cache_markers: Option<bool>,
    learned: LearnedOptions,
}

impl OpenAi {
    /// The model that the server calls `model`, at `https://api.openai.com/v1`, with no key and no
    /// cap on its answers. Its name is `openai/MODEL`.
    pub fn new(model: impl Into<String>) -> Self {
        let endpoint = Endpoint::new("https://api.openai.com/v1", "responses", "OPENAI_API_KEY");
        Self {
            core: ProviderCore::new("openai", model.into(), endpoint),
            api: OpenAiApi::Responses,
            chosen_api: None,
            chosen_vendor: None,
            cache_markers: None,
            learned: LearnedOptions::default(),
        }
    }

    shared_builder_methods!();

    /// Speaks this API, whatever the server's host.
    pub fn api(mut self, api: OpenAiApi) -> Self {
        self.chosen_api = Some(api);
        self.resolved()
    }

    /// Whether Chat Completions requests have `cache_control` markers, without which a gateway does
    /// not cache for Anthropic's models. By default they do only at OpenRouter.
    pub fn cache_markers(mut self, enabled: bool) -> Self {
        self.cache_markers = Some(enabled);
        self
    }

    /// Treats the server as this vendor's, whatever its host: `openai`, `azure`, `anthropic`,
    /// `openrouter`, `gemini`, `xai`, `deepseek`, `mistral`, `moonshot`, `ollama` or `generic`.
    ///
    /// # Errors
    ///
    /// `invalid-input` for any other name.
    pub fn vendor(mut self, name: &str) -> Result<Self> {
        self.chosen_vendor = Some(Vendor::named(name)?);
        Ok(self.resolved())
    }

    fn resolved(mut self) -> Self {
        let url = self.core.endpoint.url();
        self.core.vendor = self.chosen_vendor.unwrap_or_else(|| Vendor::at(url));
        self.api = self.chosen_api.unwrap_or_else(|| self.core.vendor.api_at(url));
        let is_responses = self.api == OpenAiApi::Responses;
        self.core.endpoint_mut().set_path(if is_responses {
            "responses"
        } else {
            "chat/completions"
        });
        self.core.options.native_updates = self.core.wants_native_updates && is_responses;
        self.learned = LearnedOptions::default();
        self
    }

    fn current_recipe(&self) -> EncodingSettings {
        let (encoder, mut options) = match self.api {
            OpenAiApi::Responses => (Encoder::Responses1, WireOptions::default()),
            OpenAiApi::ChatCompletions => (Encoder::Chat2, self.core.vendor.chat_options),
        };
        if let (Encoder::Chat2, Some(enabled)) = (encoder, self.cache_markers) {
            options.set(WireOption::CacheMarkers, enabled);
        }
        self.core.recipe(encoder, options.union(self.learned.get()))
    }

    /// Another turn may have learned an option since this request was recorded. The recorded options
    /// count, so that the request can be rebuilt exactly.
    fn recipe_for(&self, request: &Request<'_>) -> EncodingSettings {
        let current = self.current_recipe();
        let recorded = EncodingSettings::stored_options(current.encoder, request.recipe);
        EncodingSettings { options: recorded.unwrap_or(current.options), ..current }
    }

    fn headers(&self) -> Result<HeaderMap, ModelError> {
        self.core.endpoint.headers(AUTHORIZATION, "Bearer ")
    }
}

impl Model for OpenAi {
    fn name(&self) -> &str {
        &self.core.name
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let recipe = self.recipe_for(&request);
        let wordings = match self.api {
            OpenAiApi::Responses => RESPONSES_ADAPTATIONS,
            OpenAiApi::ChatCompletions => CHAT_ADAPTATIONS,
        };
        let learned = self.learned.clone();
        let post = ModelPost {
            endpoint: self.core.endpoint.clone(),
            headers: self.headers(),
            body: recipe.encode(&self.core.name, &request),
            adaptation: Some(OptionLearner { wordings, used: recipe.options, learned }),
        };
        match self.api {
            OpenAiApi::Responses => post.stream(ResponsesDecoder::default()),
            OpenAiApi::ChatCompletions => post.stream(ChatDecoder::default()),
        }
    }

    fn body(&self, request: Request<'_>) -> Option<String> {
        Some(self.recipe_for(&request).encode(&self.core.name, &request))
    }

    fn recipe(&self) -> String {
        self.current_recipe().to_stored(&self.core.name)
    }

    fn options(&self) -> &ModelOptions {
        &self.core.options
    }

    fn check_settings(&self, settings: &ModelSettings) -> Result<(), String> {
        let least = self.core.vendor.min_responses_cap;
        if self.api == OpenAiApi::Responses
            && settings.max_output_tokens.is_some_and(|cap| cap < least)
        {
            return Err(format!("max_output_tokens must be at least {least} for this API"));
        }
        self.core.check_settings(settings, MAX_TEMPERATURE, None)
    }

    fn stated_window(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(self.core.stated_window(self.core.vendor.window_routes, || self.headers().ok()))
    }

    fn endpoint_id(&self) -> Option<u64> {
        Some(self.core.endpoint.id())
    }
}
