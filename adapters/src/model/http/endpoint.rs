//! Where requests go, and the secrets that go with them.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use onbook_actors::ports::{Failure, ModelError};
use onbook_protocol::{Error, FailureKind, Result};
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};

use crate::secrets;

/// Headers that describe the HTTP message, which the client sets.
const RESERVED_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
];

/// A provider's server. `Display` shows its address, without credentials or query.
#[derive(Clone)]
pub struct Endpoint {
    base_url: Url,
    url: Url,
    /// What follows the base URL.
    path: &'static str,
    /// The URL's user and password, encoded for basic authentication.
    login: Option<String>,
    /// The URL's credentials and query values, in each form that a server might echo.
    url_secrets: Vec<String>,
    key: Option<String>,
    /// The host's own headers.
    headers: HeaderMap,
    /// The environment variable that usually holds the key.
    pub(super) key_variable: &'static str,
    /// The host's extra wordings for a context overflow, in lower case.
    pub(super) overflow_wordings: Vec<String>,
}

impl Endpoint {
    pub fn new(base_url: &'static str, path: &'static str, key_variable: &'static str) -> Self {
        let base_url = Url::parse(base_url).expect("a provider's own URL is valid");
        Self {
            url: joined(&base_url, path),
            base_url,
            path,
            login: None,
            url_secrets: Vec::new(),
            key: None,
            headers: HeaderMap::new(),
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
        self.url = joined(&url, self.path);
        self.base_url = url;
        Ok(())
    }

    pub fn set_path(&mut self, path: &'static str) {
        self.path = path;
        self.url = joined(&self.base_url, path);
    }

    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        // A name that is not valid may be a whole header line, with its secret.
        let name = HeaderName::try_from(name).map_err(|_| {
            Error::invalid("a name in headers is not valid: write it like X-Team, with no colon")
        })?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(Error::invalid(format!("headers cannot have `{name}`: Onbook sets it")));
        }
        let value = secret_value(value.trim()).ok_or_else(|| {
            Error::invalid(format!(
                "the header `{name}` holds a line break or another character that cannot be sent"
            ))
        })?;
        self.headers.insert(name, value);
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

    pub fn base_url(&self) -> &Url {
        &self.base_url
    }

    /// A hash of the base URL and of all that may say who is calling.
    pub fn id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.base_url.as_str(), &self.key, &self.login).hash(&mut hasher);
        for header in &self.headers {
            header.hash(&mut hasher);
        }
        hasher.finish()
    }

    pub(super) fn has_credentials(&self) -> bool {
        let names_a_key = |name: &HeaderName| {
            ["key", "auth", "token"].iter().any(|it| name.as_str().contains(it))
        };
        self.key.is_some() || self.login.is_some() || self.headers.keys().any(names_a_key)
    }

    /// The URL's login, the key after `prefix` in the header `name`, and the host's own headers. Of
    /// those that use the same header, the last wins.
    pub fn headers(&self, name: HeaderName, prefix: &str) -> Result<HeaderMap, ModelError> {
        let login = self.login.iter().map(|login| (AUTHORIZATION, format!("Basic {login}")));
        let key = self.key.as_ref().map(|key| (name, format!("{prefix}{key}")));
        let mut headers = HeaderMap::new();
        for (name, text) in login.chain(key) {
            let value = secret_value(&text).ok_or_else(|| {
                let message = format!(
                    "the API key holds a line break or another character that cannot be sent: \
                     check {}",
                    self.key_source()
                );
                ModelError::new(Failure::Permanent, message).with_kind(FailureKind::Auth)
            })?;
            headers.insert(name, value);
        }
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        Ok(headers)
    }

    pub(super) fn key_source(&self) -> String {
        format!("{} (built-in provider only), api_key_env, or the key in code", self.key_variable)
    }

    /// `text` with every secret hidden.
    pub(super) fn redact(&self, text: &str) -> String {
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        // A server may echo a token without its scheme, such as `Bearer`.
        let forms = values.flat_map(|value| [value, value.split_once(' ').map_or("", |it| it.1)]);
        let in_headers = Vec::from_iter(forms.map(String::from));
        secrets::redact(text, self.key.iter().chain(&self.url_secrets).chain(&in_headers))
    }
}

fn joined(base_url: &Url, path: &str) -> Url {
    let mut url = base_url.clone();
    url.set_path(&format!("{}/{path}", base_url.path().trim_end_matches('/')));
    url
}

fn secret_value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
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
