//! Turns `PROVIDER/NAME` into a model, with its settings, the right server and only its own key.

use std::num::NonZeroU64;

use onbook::{ConfiguredModel, Echo, Error, Result, TenantBuilder, TenantId, model::Model};

use super::{api_keys, providers::Provider};
use crate::{
    builder_ext::BuilderExt,
    config::{Config, TenantConfig, check_one_key_source, provider_of},
    global::GlobalOptions,
};

pub const ECHO: &str = "echo";

/// Checks what can be checked without a key or a URL, in every table whether or not it is used.
pub fn check_tables(config: &Config) -> Result<()> {
    for (id, provider) in &config.providers {
        check_one_key_source(
            &format!("providers.{id}"),
            &provider.api_key_env,
            &provider.api_key_file,
        )?;
    }
    for (id, tenant) in &config.tenants {
        check_one_key_source(&format!("tenants.{id}"), &tenant.api_key_env, &tenant.api_key_file)?;
    }
    let defaults = &config.tenant_defaults;
    check_one_key_source("tenant_defaults", &defaults.api_key_env, &defaults.api_key_file)?;
    let check_name = |name: &str| match name {
        ECHO => Ok(()),
        _ => Provider::of_model(name, config).map(drop),
    };
    for (name, table) in &config.models {
        check_name(name)
            .and(table.settings().validate())
            .map_err(|error| error.context(table_of(name)))?;
        for fallback in &table.fallback {
            let checked = match check_name(fallback) {
                Ok(()) if fallback == name => Err(Error::invalid("it names the model itself")),
                checked => checked,
            };
            checked.map_err(|error| error.context(table_of(name) + ".fallback"))?;
        }
    }
    Ok(())
}

/// Builds the models of one tenant. Flags and environment variables override the file, but they
/// override a tenant's own model only for the tenant that `--tenant` names.
pub struct ModelFactory<'a> {
    id: &'a TenantId,
    global: &'a GlobalOptions,
    config: &'a Config,
    tenant: &'a TenantConfig,
    /// The name of the tenant's default model.
    pub main: &'a str,
    /// The provider that `--base-url` applies to.
    base_url_provider: &'a str,
}

impl<'a> ModelFactory<'a> {
    pub fn new(
        id: &'a TenantId,
        global: &'a GlobalOptions,
        config: &'a Config,
        tenant: &'a TenantConfig,
    ) -> Self {
        let flag_model = global.model.as_deref();
        let is_selected = *id == global.tenant;
        let default_model = flag_model.or(config.model.as_deref());
        let main = flag_model.filter(|_| is_selected).or(tenant.model.as_deref()).or(default_model);
        let main = main.unwrap_or(ECHO);
        let base_url_provider = provider_of(default_model.filter(|_| !is_selected).unwrap_or(main));
        Self { id, global, config, tenant, main, base_url_provider }
    }

    /// Adds the tenant's default model, and the others that its sessions can choose.
    pub fn add_to(&self, mut builder: TenantBuilder) -> Result<TenantBuilder> {
        for name in self.tenant.other_models.iter().flatten().filter(|name| *name != self.main) {
            builder = builder.other_model(self.with_fallbacks(name)?);
        }
        Ok(builder.model(self.with_fallbacks(self.main)?))
    }

    /// Fails if every request to one of the tenant's models would be refused: by its vendor for lack of a
    /// key, or by a cost quota for lack of a price.
    pub fn check_usable(&self) -> Result<()> {
        let chosen =
            self.tenant.other_models.iter().flatten().map(String::as_str).chain([self.main]);
        let with_fallbacks = |name| self.fallbacks(name).iter().map(String::as_str).chain([name]);
        for name in chosen.flat_map(with_fallbacks) {
            if self.tenant.has_cost_quota()
                && self.config.models.get(name).is_none_or(|table| table.price.is_none())
            {
                return Err(Error::invalid(format!(
                    "it has a cost quota, but {} has no price",
                    table_of(name)
                )));
            }
            if name == ECHO {
                continue;
            }
            let provider = Provider::of_model(name, self.config)?;
            let has_key = self.api_key(&provider)?.is_some() || !provider.table.headers.is_empty();
            if self.base_url(&provider)?.is_none() && !has_key {
                return Err(Error::invalid(format!("it has no API key for {name}")));
            }
        }
        Ok(())
    }

    /// The names of the models that take over from this one.
    pub fn fallbacks(&self, name: &str) -> &'a [String] {
        self.config.models.get(name).map_or(&[], |table| &table.fallback)
    }

    fn with_fallbacks(&self, name: &str) -> Result<ConfiguredModel> {
        let mut model = self.alone(name)?;
        for fallback in self.fallbacks(name) {
            model = model.fallback(self.alone(fallback)?);
        }
        Ok(model)
    }

    /// A model with the window and the settings of its table, but no fallback.
    pub fn alone(&self, name: &str) -> Result<ConfiguredModel> {
        let table = self.config.models.get(name).cloned().unwrap_or_default();
        let model = if name == ECHO {
            ConfiguredModel::new(Echo::new())
        } else {
            let provider = Provider::of_model(name, self.config)?;
            let url = self.base_url(&provider)?;
            ConfiguredModel::new(provider.model(name, url, self.api_key(&provider)?)?)
        };
        let model = model.settings(table.settings());
        model
            .check_settings(&model.options().settings)
            .map_err(|problem| Error::invalid(problem).context(table_of(name)))?;
        let window = table.context_window.map(NonZeroU64::get);
        Ok(model
            .set_if_some(window, ConfiguredModel::context_window)
            .set_if_some(table.price, ConfiguredModel::price))
    }

    /// A base URL applies only to the provider of the model that it was given with, so that no
    /// other provider's key is sent to it. The file's `base_url` goes with the file's `model`.
    fn base_url<'p>(&'p self, provider: &'p Provider<'_>) -> Result<Option<&'p str>> {
        let flag_url =
            self.global.base_url.as_ref().filter(|_| provider.id == self.base_url_provider);
        let file_provider =
            self.config.model.as_deref().map_or(self.base_url_provider, provider_of);
        let file_url = self.config.base_url.as_ref().filter(|_| provider.id == file_provider);
        match flag_url.or(provider.table.base_url.as_ref()).or(file_url) {
            Some(url) => Ok(Some(url)),
            None => provider.check_default_url().map(|()| None),
        }
    }

    /// Reads the API key for a provider. A tenant's key is used only for the provider of the
    /// tenant's own model, and a built-in provider's usual variable only for the `default` tenant.
    fn api_key(&self, provider: &Provider<'_>) -> Result<Option<String>> {
        let Self { id, config, tenant, main, .. } = self;
        let tenant_model = tenant.model.as_deref().or(config.model.as_deref()).unwrap_or(main);
        if provider.id == provider_of(tenant_model) {
            let table = format!("tenants.{id}");
            let key =
                api_keys::read(&table, &tenant.api_key_env, &tenant.api_key_file, &config.folder)?;
            if key.is_some() {
                return Ok(key);
            }
        }
        let table = format!("providers.{}", provider.id);
        let key = api_keys::read(
            &table,
            &provider.table.api_key_env,
            &provider.table.api_key_file,
            &config.folder,
        )?;
        let usual_variable = provider.usual_key_variable().filter(|_| id.is_default());
        Ok(key.or_else(|| api_keys::from_variable(usual_variable?)))
    }
}

fn table_of(model: &str) -> String {
    format!("models.{model:?}")
}
