//! What the built-in providers have in common, and the builder methods that set it.

use std::sync::{Arc, OnceLock};

use onbook_actors::ports::ModelOptions;
use onbook_protocol::{Effort, ModelSettings, Text};
use reqwest::header::HeaderMap;

use super::{
    extra_body::ExtraBody,
    http::Endpoint,
    recipe::{Encoder, EncodingSettings},
    vendors::Vendor,
    window_cache::WindowCache,
    window_lookup::{WindowLookup, WindowRoute},
    wire_options::WireOptions,
};

#[derive(Clone, Debug)]
pub struct ProviderCore {
    pub name: String,
    /// The server's name for the model.
    pub model: Text,
    pub endpoint: Arc<Endpoint>,
    pub vendor: &'static Vendor,
    pub options: ModelOptions,
    pub extra_body: ExtraBody,
    /// What the host asked for. `options` says whether the API has them.
    pub wants_native_updates: bool,
    window: OnceLock<Arc<WindowCache>>,
}

impl ProviderCore {
    pub fn new(provider: &str, model: String, endpoint: Endpoint) -> Self {
        Self {
            name: format!("{provider}/{model}"),
            model: model.into(),
            vendor: Vendor::at(endpoint.url()),
            endpoint: endpoint.into(),
            options: ModelOptions::default(),
            extra_body: ExtraBody::default(),
            wants_native_updates: false,
            window: OnceLock::new(),
        }
    }

    pub fn endpoint_mut(&mut self) -> &mut Endpoint {
        self.window = OnceLock::new();
        Arc::make_mut(&mut self.endpoint)
    }

    pub fn recipe(&self, encoder: Encoder, options: WireOptions) -> EncodingSettings {
        EncodingSettings {
            encoder,
            model: self.model.clone(),
            max_output_tokens: self.options.settings.max_output_tokens,
            options,
            thinking: None,
            extra_body: self.extra_body.clone(),
        }
    }

    /// Refuses what the vendor does not take, and what is beyond the API's own limits.
    pub fn check_settings(
        &self,
        settings: &ModelSettings,
        max_temperature: f64,
        efforts: Option<&[Effort]>,
    ) -> Result<(), String> {
        if let Some(temperature) = settings.temperature {
            if !self.vendor.takes_temperature {
                return Err(format!(
                    "the API of {} no longer has a temperature: remove it, or put it in extra_body \
                     for an older model that takes one",
                    self.vendor.name
                ));
            }
            if temperature > max_temperature {
                return Err(format!(
                    "temperature must be from 0 to {max_temperature} for this API"
                ));
            }
        }
        if let Some(effort) = settings.effort
            && let Some(efforts) = self.vendor.efforts.or(efforts)
            && !efforts.contains(&effort)
        {
            let names = Vec::from_iter(efforts.iter().map(|it| it.as_str())).join(", ");
            return Err(format!("effort cannot be {effort} for this API: use one of {names}"));
        }
        Ok(())
    }

    /// `headers` is called only if the server has to be asked.
    pub async fn stated_window(
        &self,
        routes: &'static [WindowRoute],
        headers: impl FnOnce() -> Option<HeaderMap>,
    ) -> Option<u64> {
        if routes.is_empty() {
            return None;
        }
        let key = || (self.endpoint.id(), self.model.to_string(), routes);
        let cache = self.window.get_or_init(|| WindowCache::shared(key()));
        let lookup = || WindowLookup {
            endpoint: self.endpoint.clone(),
            headers: headers().unwrap_or_default(),
            model: self.model.clone(),
            routes,
        };
        cache.get(lookup).await
    }
}

/// The builder methods of a type that has a [`ProviderCore`] in its field `core`, and a method
/// `resolved` that derives what depends on the host and the API.
macro_rules! shared_builder_methods {
    () => {
        /// Uses the server at `url`, which includes `/v1`: for example `http://127.0.0.1:8080/v1`.
        ///
        /// A user and password in the URL are sent as basic authentication, unless the key uses
        /// that header.
        ///
        /// # Errors
        ///
        /// `invalid-input` if `url` is not an http or https URL.
        pub fn base_url(mut self, url: &str) -> onbook_protocol::Result<Self> {
            self.core.endpoint_mut().set_base_url(url)?;
            Ok(self.resolved())
        }

        /// Sends `key`, trimmed, in the API's own header. A blank key is no key, and one that a
        /// header cannot hold fails each request. No error or `Debug` output shows it.
        pub fn api_key(mut self, key: impl Into<String>) -> Self {
            self.core.endpoint_mut().set_key(&key.into());
            self
        }

        /// Sends this header with each request, in place of an earlier one of that name or the
        /// key's. No error or `Debug` output shows its value.
        ///
        /// # Errors
        ///
        /// `invalid-input` if the name or the value is not valid in HTTP, or if the header
        /// describes the message itself, as `Content-Type` and `Host` do.
        pub fn header(mut self, name: &str, value: &str) -> onbook_protocol::Result<Self> {
            self.core.endpoint_mut().set_header(name, value)?;
            Ok(self)
        }

        /// Adds these fields to the body of each request. An object or a list that Onbook also
        /// sends is joined with it, and a setting outranks a field of the same name.
        ///
        /// The request inspector shows the fields, so put secrets in a [`header`](Self::header).
        ///
        /// # Errors
        ///
        /// `invalid-input` for a field that Onbook decides, such as `model`, `tools` or the cap.
        pub fn extra_body(
            mut self,
            fields: serde_json::Map<String, serde_json::Value>,
        ) -> onbook_protocol::Result<Self> {
            self.core.extra_body.extend(fields)?;
            Ok(self)
        }

        /// Sends reminders and changes of tools in the API's mid-conversation forms, which keep the
        /// prompt cache. Only newer models take them. Chat Completions has none, so there this
        /// does nothing.
        pub fn native_updates(mut self, enabled: bool) -> Self {
            self.core.wants_native_updates = enabled;
            self.resolved()
        }

        /// Sets the name that sessions and profiles choose it by, in place of `PROVIDER/MODEL`.
        pub fn named(mut self, name: impl Into<String>) -> Self {
            self.core.name = name.into();
            self
        }

        /// Caps each answer, unless a profile, a session or a turn has another cap.
        pub fn max_output_tokens(mut self, tokens: u64) -> Self {
            self.core.options.settings.max_output_tokens = Some(tokens);
            self
        }

        /// Takes an error whose message or code holds `text`, in any letter case, to mean that the
        /// request did not fit the context window. The session then compacts and tries again.
        ///
        /// The wordings of the well-known servers are built in. Each call adds one more.
        pub fn overflow_wording(mut self, text: impl Into<String>) -> Self {
            self.core.endpoint_mut().add_overflow_wording(&text.into());
            self
        }
    };
}
pub(super) use shared_builder_methods;
