//! How to reach an MCP server.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

/// An MCP server, whose tools are offered as `mcp__SERVER__TOOL`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    #[doc(hidden)]
    pub name: String,
    #[doc(hidden)]
    pub transport: Transport,
    #[doc(hidden)]
    pub enabled: bool,
    /// If there is a list, only its tools are offered.
    #[doc(hidden)]
    pub only_tools: Option<Vec<String>>,
    #[doc(hidden)]
    pub without_tools: Vec<String>,
    #[doc(hidden)]
    pub start_timeout_ms: Option<u64>,
    #[doc(hidden)]
    pub tool_timeout_ms: Option<u64>,
    /// Whether it depends on the working directory, so that only sessions in one folder share it.
    #[doc(hidden)]
    pub per_project: bool,
}

/// In a plugin's server, each text may hold the variables of the plugin's format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// Without a `cwd`, it runs in the session's if `per_project`, and else in its plugin's.
    Stdio {
        command: String,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<PathBuf>,
    },
    /// Streamable HTTP.
    Http { url: String, headers: BTreeMap<String, String> },
}

impl McpServer {
    #[doc(hidden)]
    pub fn new(name: impl Into<String>, transport: Transport) -> Self {
        Self {
            name: name.into(),
            transport,
            enabled: true,
            only_tools: None,
            without_tools: Vec::new(),
            start_timeout_ms: None,
            tool_timeout_ms: None,
            per_project: false,
        }
    }

    /// A program that speaks MCP on its standard input and output. It runs in the session's
    /// working directory, and sessions in one folder share it.
    pub fn stdio(
        name: impl Into<String>,
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (command, args) = (command.into(), args.into_iter().map(Into::into).collect());
        let transport = Transport::Stdio { command, args, env: BTreeMap::new(), cwd: None };
        Self { per_project: true, ..Self::new(name, transport) }
    }

    /// A server that speaks streamable HTTP.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name, Transport::Http { url: url.into(), headers: BTreeMap::new() })
    }

    /// Sets a variable for a program. An HTTP server has none.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Transport::Stdio { env, .. } = &mut self.transport {
            env.insert(name.into(), value.into());
        }
        self
    }

    /// Sets a header for an HTTP server. A program has none.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Transport::Http { headers, .. } = &mut self.transport {
            headers.insert(name.into(), value.into());
        }
        self
    }

    /// Runs a program in this folder, so that all of a tenant's sessions share it.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        if let Transport::Stdio { cwd, .. } = &mut self.transport {
            (*cwd, self.per_project) = (Some(folder.into()), false);
        }
        self
    }

    /// Offers only these tools, as the server names them.
    pub fn only_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Never offers these tools, as the server names them.
    pub fn without_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { without_tools: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// How long a request waits for it to start and list its tools. By default, 30 s.
    pub fn start_timeout(self, limit: Duration) -> Self {
        Self { start_timeout_ms: limit.as_millis().try_into().ok(), ..self }
    }

    /// How long a call may take, if that is less than the runtime allows any tool.
    pub fn tool_timeout(self, limit: Duration) -> Self {
        Self { tool_timeout_ms: limit.as_millis().try_into().ok(), ..self }
    }

    #[doc(hidden)]
    pub fn start_deadline(&self) -> Duration {
        const AN_HOUR: u64 = 3_600_000;
        Duration::from_millis(self.start_timeout_ms.unwrap_or(30_000).min(AN_HOUR))
    }

    /// The prefix of its tools' names. At least 25 characters are left for each name.
    #[doc(hidden)]
    pub fn prefix(&self) -> String {
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        format!("mcp__{}__", self.name.chars().take(32).map(legal).collect::<String>())
    }
}

impl Transport {
    /// What it runs or connects to, without secrets: only the names of variables and headers are
    /// shown, and a URL has no login or query.
    pub(crate) fn describe(&self) -> String {
        let named = |what: &str, map: &BTreeMap<String, String>| match Vec::from_iter(map.keys()) {
            names if names.is_empty() => String::new(),
            names => format!(", with the {what} {names:?}"),
        };
        match self {
            Self::Stdio { command, args, env, cwd } => {
                let place = cwd.as_ref().map(|cwd| format!(" in {cwd:?}")).unwrap_or_default();
                format!("runs {command:?} with {args:?}{place}{}", named("variables", env))
            }
            Self::Http { url, headers } => {
                let url = url.split(['?', '#']).next().unwrap_or_default();
                let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
                let authority = rest.split('/').next().unwrap_or_default();
                let shown = [scheme, &rest[authority.rfind('@').map_or(0, |at| at + 1)..]].concat();
                format!("is at {shown:?}{}", named("headers", headers))
            }
        }
    }
}

/// Arguments, variables, URLs and headers may all hold keys.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.name).finish_non_exhaustive()
    }
}
