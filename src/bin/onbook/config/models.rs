//! The tables that describe providers and models.

use std::{
    collections::BTreeMap,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use onbook::{Effort, Error, ModelSettings, Price, Result, Thinking};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

/// A `[providers.ID]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    pub api: Option<ProviderApi>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    #[serde(deserialize_with = "secret_headers")]
    pub headers: BTreeMap<String, String>,
    pub extra_body: Map<String, Value>,
    pub native_updates: bool,
    pub cache_markers: Option<bool>,
    pub vendor: Option<String>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub overflow_wordings: Vec<String>,
    pub thinking: Option<Thinking>,
}

/// The wire protocol that a provider speaks.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum ProviderApi {
    /// Responses at OpenAI's and Azure's hosts, and Chat Completions at any other.
    #[serde(rename = "openai")]
    OpenAi,
    #[serde(rename = "openai-responses")]
    Responses,
    #[serde(rename = "openai-chat")]
    ChatCompletions,
    #[serde(rename = "anthropic")]
    Anthropic,
}

/// A `[models."PROVIDER/NAME"]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub context_window: Option<NonZeroU64>,
    pub temperature: Option<f64>,
    pub effort: Option<Effort>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub max_steps: Option<NonZeroUsize>,
    pub fallback: Vec<String>,
    pub price: Option<Price>,
}

impl ModelConfig {
    pub fn settings(&self) -> ModelSettings {
        let mut settings = ModelSettings::default();
        settings.temperature = self.temperature;
        settings.effort = self.effort;
        settings.max_output_tokens = self.max_output_tokens.map(NonZeroU64::get);
        settings.max_steps = self.max_steps.map(NonZeroUsize::get);
        settings
    }
}

/// The provider of the model `PROVIDER/NAME`.
pub fn provider_of(model: &str) -> &str {
    model.split_once('/').map_or(model, |(provider, _)| provider)
}

/// Fails if `table` names both a variable and a file for its key.
pub fn check_one_key_source(
    table: &str,
    variable: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<()> {
    if variable.is_some() && file.is_some() {
        return Err(Error::invalid(format!(
            "{table}: set `api_key_env` or `api_key_file`, not both"
        )));
    }
    if file.as_ref().is_some_and(|file| file.file_name().is_none()) {
        return Err(Error::invalid(format!("{table}: `api_key_file` must name a file")));
    }
    Ok(())
}

/// The parser's own message would quote a value of the wrong type.
fn secret_headers<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    BTreeMap::deserialize(input).map_err(|_| {
        de::Error::custom("give each header's value as a string, in a table by its name")
    })
}
