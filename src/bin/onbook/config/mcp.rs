//! The MCP servers in the configuration file.

use std::{
    collections::BTreeMap,
    num::NonZeroU64,
    path::{self, Path, PathBuf},
    time::Duration,
};

use onbook::McpServer;
use serde::Deserialize;

use crate::builder_ext::BuilderExt;

/// A `[mcp_servers.NAME]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerConfig {
    command: Option<String>,
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
    /// Maps each variable of the server's environment to the variable of ours that holds its value.
    env_from: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    headers_from: BTreeMap<String, String>,
    bearer_token_env: Option<String>,
    enabled: Option<bool>,
    only_tools: Option<Vec<String>>,
    without_tools: Vec<String>,
    start_timeout_ms: Option<NonZeroU64>,
    tool_timeout_ms: Option<NonZeroU64>,
}

impl McpServerConfig {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// Builds the server, reading its secrets from the environment. Relative paths start at
    /// `folder`.
    pub fn resolve(&self, name: &str, folder: &Path) -> Result<McpServer, String> {
        let has_stdio_keys = !self.args.is_empty()
            || self.cwd.is_some()
            || !self.env.is_empty()
            || !self.env_from.is_empty();
        let has_http_keys = self.bearer_token_env.is_some()
            || !self.headers.is_empty()
            || !self.headers_from.is_empty();
        let server = match (&self.command, &self.url) {
            (Some(command), None) if !has_http_keys => self.stdio_server(name, command, folder)?,
            (None, Some(url)) if !has_stdio_keys => self.http_server(name, url)?,
            _ => {
                return Err("give either `command`, with args, cwd, env and env_from, or `url`, \
                    with headers, headers_from and bearer_token_env"
                    .to_owned());
            }
        };
        let ms = |value: NonZeroU64| Duration::from_millis(value.get());
        Ok(server
            .without_tools(&self.without_tools)
            .set_if_some(self.only_tools.as_ref(), McpServer::only_tools)
            .set_if_some(self.start_timeout_ms.map(ms), McpServer::start_timeout)
            .set_if_some(self.tool_timeout_ms.map(ms), McpServer::tool_timeout))
    }

    fn stdio_server(&self, name: &str, command: &str, folder: &Path) -> Result<McpServer, String> {
        let absolute =
            |path: &Path| path::absolute(folder.join(path)).map_err(|error| error.to_string());
        // A relative path would run a file from whichever project the session works in.
        let command = if command.contains(path::is_separator) {
            absolute(command.as_ref())?.display().to_string()
        } else {
            command.to_owned()
        };
        let cwd = self.cwd.as_deref().map(absolute).transpose()?;
        let mut server =
            McpServer::stdio(name, command, &self.args).set_if_some(cwd, McpServer::cwd);
        for (name, value) in merge_from_env(&self.env, &self.env_from, "env_from")? {
            server = server.env(name, value);
        }
        Ok(server)
    }

    fn http_server(&self, name: &str, url: &str) -> Result<McpServer, String> {
        let mut headers = merge_from_env(&self.headers, &self.headers_from, "headers_from")?;
        if let Some(variable) = &self.bearer_token_env {
            let token = read_secret(variable, "bearer_token_env")?;
            headers.insert("Authorization".into(), format!("Bearer {}", token.trim()));
        }
        let mut server = McpServer::http(name, url);
        for (name, value) in headers {
            server = server.header(name, value);
        }
        Ok(server)
    }
}

/// Merges literal values with those read from environment variables. `key` is for error messages.
fn merge_from_env(
    literal: &BTreeMap<String, String>,
    from_env: &BTreeMap<String, String>,
    key: &str,
) -> Result<BTreeMap<String, String>, String> {
    let mut values = literal.clone();
    for (name, variable) in from_env {
        values.insert(name.clone(), read_secret(variable, &format!("{key}.{name}"))?);
    }
    Ok(values)
}

/// Reads an environment variable. The error leaves out its name, in case someone wrote the secret
/// itself there.
fn read_secret(variable: &str, key: &str) -> Result<String, String> {
    let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    value.ok_or_else(|| format!("the environment variable that {key} names is not set"))
}
