//! Turns `PROVIDER/NAME` into a model, with the right server and only its own key.

use onbook::{Anthropic, Echo, Error, OpenAi, Result, TenantBuilder, TenantId, model::Model};

use crate::{
    builder_ext::BuilderExt,
    config::{Config, ProviderApi, ProviderConfig, TenantConfig},
    global::GlobalOptions,
};

pub const ECHO: &str = "echo";

/// The API of a built-in provider, and the environment variable that usually holds its key.
fn builtin(id: &str) -> Option<(ProviderApi, &'static str)> {
    match id {
        "openai" => Some((ProviderApi::OpenAi, "OPENAI_API_KEY")),
        "anthropic" => Some((ProviderApi::Anthropic, "ANTHROPIC_API_KEY")),
        _ => None,
    }
}

/// Adds a tenant's models. Flags and environment variables override the file, but they override a
/// tenant's own model only for the tenant that `--tenant` names.
pub fn add_models(
    mut builder: TenantBuilder,
    id: &TenantId,
    global: &GlobalOptions,
    config: &Config,
    tenant: &TenantConfig,
) -> Result<TenantBuilder> {
    let flag_model = global.model.as_deref();
    let file_model = config.model.as_deref();
    let is_selected = *id == global.tenant;
    let default_model = flag_model.or(file_model);
    let main = flag_model.filter(|_| is_selected).or(tenant.model.as_deref()).or(default_model);
    let main = main.unwrap_or(ECHO);
    let base_url_provider = provider_of(default_model.filter(|_| !is_selected).unwrap_or(main));
    let factory = ModelFactory { id, global, config, tenant, base_url_provider };
    let others = tenant.other_models.iter().map(String::as_str).filter(|name| *name != main);
    for name in others {
        builder = match name {
            ECHO => builder.other_model(Echo::new()),
            _ => builder.other_model(factory.build(name, provider_of(main))?),
        };
    }
    match main {
        ECHO => Ok(builder),
        _ => Ok(builder.model(factory.build(main, provider_of(main))?)),
    }
}

/// Builds the models of one tenant.
struct ModelFactory<'a> {
    id: &'a TenantId,
    global: &'a GlobalOptions,
    config: &'a Config,
    tenant: &'a TenantConfig,
    /// The provider that `--base-url` applies to.
    base_url_provider: &'a str,
}

impl ModelFactory<'_> {
    /// Builds the model `PROVIDER/NAME`. `main_provider` is the provider of the tenant's main
    /// model.
    ///
    /// A base URL applies only to the provider of the model that it was given with, so that no
    /// other provider's key is sent to it. The file's `base_url` goes with the file's `model`.
    fn build(&self, full_name: &str, main_provider: &str) -> Result<Box<dyn Model>> {
        let Some((id, name)) = full_name.split_once('/').filter(|(_, name)| !name.is_empty())
        else {
            let name = Error::quote(full_name);
            return Err(Error::invalid(format!("{name} is no model: use PROVIDER/NAME or {ECHO}")));
        };
        let (api, provider) = self.provider(id)?;
        let flag_url = self.global.base_url.as_ref().filter(|_| id == self.base_url_provider);
        let file_provider =
            self.config.model.as_deref().map_or(self.base_url_provider, provider_of);
        let file_url = self.config.base_url.as_ref().filter(|_| id == file_provider);

        let url = flag_url.or(provider.base_url.as_ref()).or(file_url);
        // A key must never fall through to another vendor's server.
        if url.is_none() && builtin(id).is_none_or(|(builtin_api, _)| builtin_api != api) {
            return Err(Error::invalid(format!("providers.{id} needs a base_url")));
        }
        // The two builders have these methods in common, but no trait.
        macro_rules! configured {
            ($api:ident) => {{
                let mut model = $api::new(name).named(full_name);
                if let Some(url) = url {
                    model = model.base_url(url)?;
                }
                if let Some(key) = self.api_key(id, &provider, main_provider)? {
                    model = model.api_key(key);
                }
                if let Some(tokens) = provider.max_output_tokens {
                    model = model.max_output_tokens(tokens.get());
                }
                for wording in &provider.overflow_wordings {
                    model = model.overflow_wording(wording);
                }
                model
            }};
        }
        match (api, provider.thinking) {
            (ProviderApi::OpenAi, None) => Ok(Box::new(configured!(OpenAi))),
            (ProviderApi::OpenAi, Some(_)) => Err(Error::invalid(format!(
                "remove providers.{id}.thinking: only the anthropic API has it"
            ))),
            (ProviderApi::Anthropic, thinking) => {
                Ok(Box::new(configured!(Anthropic).set_if_some(thinking, Anthropic::thinking)))
            }
        }
    }

    fn provider(&self, id: &str) -> Result<(ProviderApi, ProviderConfig)> {
        let defined = self.config.providers.get(id);
        match defined.and_then(|provider| provider.api).or(builtin(id).map(|(api, _)| api)) {
            Some(api) => Ok((api, defined.cloned().unwrap_or_default())),
            None => Err(Error::invalid(format!(
                "no provider {}: use openai or anthropic, or define it with an `api` under [providers]",
                Error::quote(id)
            ))),
        }
    }

    /// Reads the API key for a provider. A tenant's key is used only for the provider of the
    /// tenant's own model, and a built-in provider's usual variable only for the `default` tenant.
    fn api_key(
        &self,
        id: &str,
        provider: &ProviderConfig,
        main_provider: &str,
    ) -> Result<Option<String>> {
        let read = |name: &str| std::env::var(name).ok().filter(|key| !key.trim().is_empty());
        let tenant_model = self.tenant.model.as_ref().or(self.config.model.as_ref());
        let tenant_provider = tenant_model.map_or(main_provider, |model| provider_of(model));
        let tenant_key_env = self.tenant.api_key_env.as_ref().filter(|_| id == tenant_provider);
        match tenant_key_env.or(provider.api_key_env.as_ref()) {
            // The error leaves out the variable's name, in case someone wrote the key itself there.
            Some(name) => read(name).map(Some).ok_or_else(|| {
                let table = match tenant_key_env {
                    Some(_) => format!("tenants.{}", self.id),
                    None => format!("providers.{id}"),
                };
                Error::invalid(format!(
                    "set the variable that {table}.api_key_env names to the key"
                ))
            }),
            None if self.id.is_default() => Ok(builtin(id).and_then(|(_, name)| read(name))),
            None => Ok(None),
        }
    }
}

fn provider_of(model: &str) -> &str {
    model.split_once('/').map_or(model, |(provider, _)| provider)
}
