//! Turns a `[providers.ID]` table into a client for one of its models.

use onbook::{Anthropic, Error, OpenAi, OpenAiApi, Result, model::Model};

use crate::{
    builder_ext::BuilderExt,
    config::{Config, ProviderApi, ProviderConfig},
};

/// A built-in or configured provider.
pub struct Provider<'a> {
    pub id: &'a str,
    api: ProviderApi,
    pub table: ProviderConfig,
}

impl<'a> Provider<'a> {
    /// The provider of the model `PROVIDER/NAME`.
    pub fn of_model(full_name: &'a str, config: &Config) -> Result<Self> {
        let Some((id, _)) = full_name.split_once('/').filter(|(_, name)| !name.is_empty()) else {
            let name = Error::quote(full_name);
            return Err(Error::invalid(format!("{name} is no model: use PROVIDER/NAME or echo")));
        };
        let table = config.providers.get(id).cloned().unwrap_or_default();
        match table.api.or(builtin(id).map(|(api, _)| api)) {
            Some(api) => Ok(Self { id, api, table }),
            None => Err(Error::invalid(format!(
                "no provider {}: use openai or anthropic, or define it with an `api` under [providers]",
                Error::quote(id)
            ))),
        }
    }

    /// The environment variable that usually holds a built-in provider's key.
    pub fn usual_key_variable(&self) -> Option<&'static str> {
        builtin(self.id).map(|(_, variable)| variable)
    }

    /// Fails if the provider has no server of its own. A key must never fall through to another
    /// vendor's.
    pub fn check_default_url(&self) -> Result<()> {
        let is_anthropic = self.api == ProviderApi::Anthropic;
        match builtin(self.id) {
            Some((api, _)) if (api == ProviderApi::Anthropic) == is_anthropic => Ok(()),
            _ => Err(Error::invalid(format!("providers.{} needs a base_url", self.id))),
        }
    }

    /// `full_name` is the one that this provider was found by.
    pub fn model(
        &self,
        full_name: &str,
        url: Option<&str>,
        key: Option<String>,
    ) -> Result<Box<dyn Model>> {
        self.check_keys()?;
        let Self { id, api, table } = self;
        let name = &full_name[id.len() + 1..];
        let at = |key: &'static str| {
            move |error: Error| error.context(format_args!("providers.{id}.{key}"))
        };
        // The two builders have these methods in common, but no trait.
        macro_rules! configured {
            ($api:ident) => {{
                let mut model =
                    $api::new(name).named(full_name).native_updates(table.native_updates);
                if let Some(url) = url {
                    model = model.base_url(url)?;
                }
                if let Some(key) = key {
                    model = model.api_key(key);
                }
                if let Some(tokens) = table.max_output_tokens {
                    model = model.max_output_tokens(tokens.get());
                }
                for wording in &table.overflow_wordings {
                    model = model.overflow_wording(wording);
                }
                for (name, value) in &table.headers {
                    model = model.header(name, value).map_err(at("headers"))?;
                }
                model.extra_body(table.extra_body.clone()).map_err(at("extra_body"))?
            }};
        }
        let forced_api = match api {
            ProviderApi::Anthropic => {
                let model = configured!(Anthropic).set_if_some(table.thinking, Anthropic::thinking);
                return Ok(Box::new(model));
            }
            ProviderApi::OpenAi => None,
            ProviderApi::Responses => Some(OpenAiApi::Responses),
            ProviderApi::ChatCompletions => Some(OpenAiApi::ChatCompletions),
        };
        let mut model = configured!(OpenAi)
            .set_if_some(forced_api, OpenAi::api)
            .set_if_some(table.cache_markers, OpenAi::cache_markers);
        if let Some(vendor) = &table.vendor {
            model = model.vendor(vendor).map_err(at("vendor"))?;
        }
        Ok(Box::new(model))
    }

    /// Refuses the keys that only another API has.
    fn check_keys(&self) -> Result<()> {
        let Self { id, api, table } = self;
        let (key, owner) = match api {
            ProviderApi::Anthropic if table.cache_markers.is_some() => ("cache_markers", "openai"),
            ProviderApi::Anthropic if table.vendor.is_some() => ("vendor", "openai"),
            ProviderApi::Anthropic => return Ok(()),
            _ if table.thinking.is_some() => ("thinking", "anthropic"),
            ProviderApi::Responses if table.cache_markers == Some(true) => {
                ("cache_markers", "openai-chat")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("remove providers.{id}.{key}: only the {owner} API has it")))
    }
}

/// The API of a built-in provider, and the environment variable that usually holds its key.
fn builtin(id: &str) -> Option<(ProviderApi, &'static str)> {
    match id {
        "openai" => Some((ProviderApi::OpenAi, "OPENAI_API_KEY")),
        "anthropic" => Some((ProviderApi::Anthropic, "ANTHROPIC_API_KEY")),
        _ => None,
    }
}
