//! Fetches a small document from an address that the host has configured.

use std::time::Duration;

use reqwest::Url;

use crate::http;

/// A URL whose answer nobody on the network can forge. Each error follows the name of what is there.
pub struct TrustedUrl(Url);

impl TrustedUrl {
    /// Fails unless the URL is `https`, or `http` on loopback.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| format!("is not valid: {error}"))?;
        match url.scheme() {
            "https" => Ok(Self(url)),
            "http" if http::is_loopback(&url) => Ok(Self(url)),
            _ => Err("must start with https://".to_owned()),
        }
    }

    /// The body of a successful `GET`. Redirects are not followed.
    pub async fn fetch(&self, max_bytes: usize, timeout: Duration) -> Result<Vec<u8>, String> {
        let failed =
            |error: reqwest::Error| format!("cannot be fetched: {:?}", error.without_url());
        let request = http::for_first_contact(&self.0)?.get(self.0.clone()).timeout(timeout);
        let mut response = request.send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("cannot be fetched: its server answers {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > max_bytes {
                return Err(format!("has more than {max_bytes} bytes"));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
