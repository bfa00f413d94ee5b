//! The `[server]` table of the configuration file.

use std::{num::NonZeroU64, path::Path, time::Duration};

use axum::http::Uri;
use onbook::{Error, Result, Runtime, server::Server};
use serde::Deserialize;

use super::jwt::JwtConfig;
use crate::builder_ext::BuilderExt;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: Option<String>,
    pub advertise: Option<String>,
    allowed_origins: Vec<String>,
    max_connections: Option<usize>,
    client_timeout_ms: Option<NonZeroU64>,
    pub drain_timeout_ms: Option<u64>,
    pub metrics_listen: Option<String>,
    metrics_secret_env: Option<String>,
    pub jwt: Option<JwtConfig>,
}

impl ServerConfig {
    /// Builds the server that these settings describe. Relative paths start at `folder`.
    pub fn build(&self, runtime: Runtime, folder: &Path) -> Result<Server> {
        let is_origin = |text: &&String| {
            text.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.path() == "/")
                && !text.contains(['*', '?', '#', '@'])
        };
        if let Some(invalid) = self.allowed_origins.iter().find(|origin| !is_origin(origin)) {
            let invalid = Error::quote(invalid);
            return Err(Error::invalid(format!(
                "{invalid} in allowed_origins is no origin; write one like https://app.example.com"
            )));
        }
        let secret = self.metrics_secret_env.as_ref().map(|name| {
            let secret = std::env::var(name).ok().map(|secret| secret.trim().to_owned());
            secret.filter(|secret| !secret.is_empty()).ok_or_else(|| {
                Error::invalid("the variable that metrics_secret_env names is not set; set it")
            })
        });
        let client_timeout = self.client_timeout_ms.map(|ms| Duration::from_millis(ms.get()));
        let jwt = self.jwt.as_ref().map(|jwt| jwt.build(folder)).transpose();
        Ok(Server::new(runtime)
            .set_if_some(jwt.map_err(|error| error.context("server.jwt"))?, Server::jwt)
            .allowed_origins(&self.allowed_origins)
            .set_if_some(self.max_connections, Server::max_connections)
            .set_if_some(client_timeout, Server::client_timeout)
            .set_if_some(secret.transpose()?, Server::metrics_secret))
    }
}
