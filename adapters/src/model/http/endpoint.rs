//! Where requests go, and the secrets that go with them.

use std::fmt;

use onbook_actors::ports::{Failure, ModelError};
use onbook_protocol::{Error, Result};
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};

use crate::secrets;

/// A provider's server. `Display` shows its address, without credentials or query.
#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    /// What follows the base URL.
    path: &'static str,
    /// The URL's user and password, encoded for basic authentication.
    login: Option<String>,
    /// The URL's credentials and query values, in each form that a server might echo.
    url_secrets: Vec<String>,
    key: Option<String>,
    /// The environment variable that usually holds the key.
    pub(super) key_variable: &'static str,
    /// The host's extra wordings for a context overflow, in lower case.
    pub(super) overflow_wordings: Vec<String>,
}

impl Endpoint {
    pub fn new(base_url: &'static str, path: &'static str, key_variable: &'static str) -> Self {
        let url = Url::parse(&format!("{base_url}/{path}")).expect("a provider's own URL is valid");
        Self {
            url,
            path,
            login: None,
            url_secrets: Vec::new(),
            key: None,
            key_variable,
            overflow_wordings: Vec::new(),
        }
    }

    pub fn set_base_url(&mut self, text: &str) -> Result<()> {
        let invalid = |cause: &dyn fmt::Display| {
            let may_hold_secret = text.contains(['@', '?']);
            let shown = if may_hold_secret { String::new() } else { Error::quote(text) + " " };
            Error::invalid(format!(
                "the base URL {shown}is not valid ({cause}): write it like http://127.0.0.1:8080/v1"
            ))
        };
        let mut url = Url::parse(text.trim()).map_err(|error| invalid(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid(&"it must start with http:// or https://"));
        }

        self.login = secrets::login(&url);
        self.url_secrets = secrets::in_url(&url);

        // These fail only for a URL with no host, and an http one always has a host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        url.set_fragment(None);
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), self.path));
        self.url = url;
        Ok(())
    }

    pub fn set_key(&mut self, key: &str) {
        let key = key.trim_start_matches('\u{feff}').trim();
        self.key = (!key.is_empty()).then(|| key.into());
    }

    pub fn add_overflow_wording(&mut self, wording: &str) {
        let wording = wording.trim().to_lowercase();
        if !wording.is_empty() {
            self.overflow_wordings.push(wording);
        }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn has_credentials(&self) -> bool {
        self.key.is_some() || self.login.is_some()
    }

    /// The authentication headers: the URL's login, and the key after `prefix` in the header
    /// `name`. If both use the same header, the key wins.
    pub fn credentials(&self, name: HeaderName, prefix: &str) -> Result<HeaderMap, ModelError> {
        let login = self.login.iter().map(|login| (AUTHORIZATION, format!("Basic {login}")));
        let key = self.key.as_ref().map(|key| (name, format!("{prefix}{key}")));
        let mut headers = HeaderMap::new();
        for (name, text) in login.chain(key) {
            let value = text.is_ascii().then(|| HeaderValue::try_from(text).ok()).flatten();
            let mut value = value.ok_or_else(|| {
                let message = format!(
                    "the API key holds a line break or another character that cannot be sent: \
                     check {}",
                    self.key_source()
                );
                ModelError::new(Failure::Permanent, message)
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    pub(super) fn key_source(&self) -> String {
        format!("{} (built-in provider only), api_key_env, or the key in code", self.key_variable)
    }

    /// `text` with every secret hidden.
    pub(super) fn redact(&self, text: &str) -> String {
        secrets::redact(text, self.key.iter().chain(&self.url_secrets))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
