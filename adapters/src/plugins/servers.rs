//! Reads the MCP servers that a plugin declares. The hosts' keys differ but never clash.

use std::{collections::BTreeMap, path::Path};

use onbook_protocol::{Error, McpServer, PluginFormat, Transport};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    builder::PluginBuilder,
    json::{declares_something, from_object, parse_object},
};
use crate::library::{ComponentKind, LibraryEntry};

const DESCRIPTIVE_KEYS: [&str; 5] = ["description", "name", "note", "title", "icons"];
const PROJECT_VARIABLES: [&str; 2] = ["${CLAUDE_PROJECT_DIR", "${workspacePath"];

/// The working directory that a format gives a server that names none.
#[derive(Clone, Copy, PartialEq)]
pub enum DefaultCwd {
    Plugin,
    Project,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeclaredServer {
    #[serde(rename = "type")]
    kind: Option<String>,
    transport: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    #[serde(rename = "env_vars")]
    forwarded_variables: Vec<String>,
    cwd: Option<String>,
    url: Option<String>,
    http_url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: BTreeMap<String, String>,
    #[serde(rename = "env_http_headers")]
    header_variables: BTreeMap<String, String>,
    #[serde(alias = "bearer_token_env_var")]
    bearer_token_env_var: Option<String>,
    enabled: Option<bool>,
    disabled: bool,
    #[serde(alias = "enabled_tools", alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "disabled_tools", alias = "excludeTools")]
    disabled_tools: Vec<String>,
    #[serde(alias = "startup_timeout_ms")]
    startup_timeout_ms: Option<f64>,
    #[serde(rename = "startup_timeout_sec")]
    startup_timeout_sec: Option<f64>,
    #[serde(alias = "timeout")]
    tool_timeout_ms: Option<f64>,
    #[serde(rename = "tool_timeout_sec")]
    tool_timeout_sec: Option<f64>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Reads a value of the manifest's `mcpServers`: a path, or what such a file would hold.
pub fn read_value(builder: &mut PluginBuilder, value: &Value, default_cwd: DefaultCwd) {
    if let Value::Object(servers) = value {
        read_map(builder, servers, builder.file, default_cwd);
    } else if value.as_str().is_some_and(|it| it.ends_with(".mcpb") || it.ends_with(".dxt")) {
        builder.warn("unsupported", format!("{value} is a bundle; unpack it and name its command"));
    } else if let Some(file) = builder.resolve_path("mcpServers", value) {
        read_file(builder, &file, default_cwd);
    }
}

pub fn read_file(builder: &mut PluginBuilder, file: &LibraryEntry, default_cwd: DefaultCwd) {
    if builder.reader.first_visit(ComponentKind::Servers, file)
        && let Some(servers) = builder.reader.parse(file, |_, text| parse_object(text))
    {
        read_map(builder, &servers, &file.display_path, default_cwd);
    }
}

fn read_map(
    builder: &mut PluginBuilder,
    servers: &Map<String, Value>,
    file: &Path,
    default_cwd: DefaultCwd,
) {
    let wrapped = ["mcpServers", "mcp_servers"].iter().find_map(|key| servers.get(*key));
    let servers = wrapped.and_then(Value::as_object).unwrap_or(servers);
    for (name, server) in servers.iter().filter(|(name, _)| *name != "$schema") {
        let mut warn = |code, problem: String| {
            let message = format!("MCP server {} {problem}", Error::quote(name));
            builder.reader.warn(code, file, message);
        };
        let read =
            from_object::<DeclaredServer>(server).map_err(invalid).and_then(|mut declared| {
                let rest = std::mem::take(&mut declared.rest);
                Ok((declared.into_server(name, builder.plugin.format, default_cwd)?, rest))
            });
        let (server, rest) = match read {
            Ok(read) => read,
            Err(ServerRejection { code, problem }) => {
                warn(code, problem);
                continue;
            }
        };
        for (key, value) in rest {
            if !DESCRIPTIVE_KEYS.contains(&key.as_str()) && declares_something(&value) {
                warn("unsupported", format!("is used without its {}", Error::quote(&key)));
            }
        }
        // As in the hosts, a later declaration replaces an earlier one.
        if !builder.reader.is_new(ComponentKind::Servers, name) {
            builder.plugin.servers.retain(|earlier| earlier.name != *name);
        }
        builder.plugin.servers.push(server);
    }
}

/// Why a declared server is left out.
struct ServerRejection {
    /// The diagnostic's code.
    code: &'static str,
    /// The rest of a sentence about the server.
    problem: String,
}

impl DeclaredServer {
    fn into_server(
        mut self,
        name: &str,
        format: PluginFormat,
        default_cwd: DefaultCwd,
    ) -> Result<McpServer, ServerRejection> {
        let variable = |name: &str| format!("${{{name}}}");
        let url = self.http_url.or(self.url);
        let inferred = if self.command.is_some() || url.is_none() { "stdio" } else { "http" };
        let kind = self.kind.or(self.transport);
        let (transport, per_project) = match kind.as_deref().unwrap_or(inferred) {
            "stdio" => {
                let command = self.command.filter(|command| !command.trim().is_empty());
                let command = command.ok_or_else(|| invalid("it has no `command`".into()))?;
                for name in self.forwarded_variables {
                    let value = variable(&format!("{name}:-"));
                    self.env.entry(name).or_insert(value);
                }
                let in_project = match &mut self.cwd {
                    None => default_cwd == DefaultCwd::Project,
                    // Only Gemini CLI resolves a relative folder from the project.
                    Some(cwd) if format == PluginFormat::Gemini && !cwd.starts_with(['$', '/']) => {
                        cwd.insert_str(0, "${workspacePath}/");
                        true
                    }
                    Some(_) => false,
                };
                let texts = self.args.iter().chain(self.env.values()).chain(&self.cwd);
                let per_project = in_project || texts.chain([&command]).any(names_project);
                let args = self.args;
                let env = self.env;
                let cwd = self.cwd.map(Into::into);
                (Transport::Stdio { command, args, env, cwd }, per_project)
            }
            "http" | "streamable-http" | "streamable_http" | "streamableHttp" => {
                let url = url.ok_or_else(|| invalid("it has no `url`".into()))?;
                let mut headers = self.headers;
                headers.extend(self.header_variables.into_iter().map(|(k, v)| (k, variable(&v))));
                if let Some(token) = self.bearer_token_env_var {
                    headers.retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
                    headers.insert("Authorization".into(), format!("Bearer {}", variable(&token)));
                }
                let per_project = headers.values().chain([&url]).any(names_project);
                (Transport::Http { url, headers }, per_project)
            }
            other => {
                let other = Error::quote(other);
                let problem =
                    format!("is left out: it speaks {other}; use stdio or streamable HTTP");
                return Err(ServerRejection { code: "unsupported", problem });
            }
        };
        let millis = |ms: Option<f64>, seconds: Option<f64>| {
            let ms = seconds.map(|seconds| seconds * 1000.0).or(ms);
            ms.filter(|ms| *ms > 0.0).map(|ms| ms.ceil() as u64)
        };
        Ok(McpServer {
            enabled: self.enabled.unwrap_or(!self.disabled),
            only_tools: self.enabled_tools,
            without_tools: self.disabled_tools,
            start_timeout_ms: millis(self.startup_timeout_ms, self.startup_timeout_sec),
            tool_timeout_ms: millis(self.tool_timeout_ms, self.tool_timeout_sec),
            per_project,
            ..McpServer::new(name, transport)
        })
    }
}

fn names_project(text: impl AsRef<str>) -> bool {
    PROJECT_VARIABLES.iter().any(|variable| text.as_ref().contains(variable))
}

fn invalid(cause: String) -> ServerRejection {
    ServerRejection { code: "server-invalid", problem: format!("is left out: {cause}; correct it") }
}
