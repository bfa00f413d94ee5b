//! The MCP servers that a client gives a session when it opens it.

use onbook_protocol::{Error, ErrorCode, McpServer, Warning, WarningCode};
use serde::{Deserialize, Serialize};

use crate::{
    acp::{
        client::Client,
        rpc::{Params, RpcResult},
    },
    api::Session,
};

const MAX_SERVERS: usize = 100;
/// The limit on the whole list as JSON. The list stays in memory until its session is closed.
const MAX_LIST_BYTES: usize = 256 * 1024;

/// The `mcpServers` parameter of the methods that open a session.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct McpServersParam {
    mcp_servers: Option<Vec<McpServerEntry>>,
}

/// This accepts more than ACP's own type, so that one unusable entry does not fail the whole list.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct McpServerEntry {
    r#type: Option<String>,
    name: String,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<NameValue>>,
    url: Option<String>,
    headers: Option<Vec<NameValue>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct NameValue {
    name: String,
    value: String,
}

impl McpServersParam {
    pub fn parse(params: &Params) -> RpcResult<Self> {
        let servers: Self = params.parse()?;
        if serde_json::to_vec(&servers).is_ok_and(|json| json.len() <= MAX_LIST_BYTES) {
            return Ok(servers);
        }
        let message =
            format!("mcpServers may have {MAX_LIST_BYTES} bytes; send fewer or shorter ones");
        Err(Error::new(ErrorCode::LimitExceeded, message).into())
    }

    /// Whether the client sent a list, even an empty one.
    pub fn is_present(&self) -> bool {
        self.mcp_servers.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.mcp_servers.as_ref().is_none_or(Vec::is_empty)
    }

    /// Replaces the session's servers if the client sent a list. Returns a warning for each server
    /// that is left out.
    pub fn apply(self, session: &Session, client: &Client) -> Vec<Warning> {
        let Some(entries) = self.mcp_servers else { return Vec::new() };
        let mut warnings = Vec::new();
        let mut warn = |message| warnings.push(Warning::new(WarningCode::McpServerFailed, message));
        if entries.len() > MAX_SERVERS {
            warn(format!("only the first {MAX_SERVERS} MCP servers are used"));
        }
        let mut servers = Vec::new();
        for entry in entries.into_iter().take(MAX_SERVERS) {
            let name = Error::quote(&entry.name);
            match entry.into_server(client) {
                Ok(server) => servers.push(server),
                Err(reason) => warn(format!("MCP server {name} has no tools: {reason}")),
            }
        }
        session.set_mcp_servers(servers);
        warnings
    }
}

impl McpServerEntry {
    fn into_server(self, client: &Client) -> Result<McpServer, &'static str> {
        if self.name.is_empty() {
            return Err("it needs a name");
        }
        match (self.r#type.as_deref(), self.command, self.url) {
            // A stdio server starts without asking for permission, whatever the mode and the policy
            // say, and may run outside the sandbox.
            (None | Some("stdio"), Some(_), _) if client.access.is_user() => {
                Err("only an admin may bring a program; give a `url`")
            }
            (None | Some("stdio"), Some(command), _) => {
                let mut server =
                    McpServer::stdio(self.name, command, self.args.unwrap_or_default());
                for variable in self.env.unwrap_or_default() {
                    server = server.env(variable.name, variable.value);
                }
                Ok(server)
            }
            // The `default` tenant may otherwise reach any host, even one on the server's own network.
            (None | Some("http"), _, Some(_))
                if client.access.is_user() && !client.access.tenant.has_allowed_hosts() =>
            {
                Err("a user may bring a server only at a host in the tenant's allowed_hosts")
            }
            (None | Some("http"), _, Some(url)) => {
                let mut server = McpServer::http(self.name, url);
                if client.access.is_user() && client.access.tenant.has_server_like(&server) {
                    return Err("the host has a server of this name; give it another");
                }
                for header in self.headers.unwrap_or_default() {
                    server = server.header(header.name, header.value);
                }
                Ok(server)
            }
            (Some("sse"), ..) => Err("the SSE transport is not supported; use streamable HTTP"),
            _ => Err("it needs a `command`, or the type `http` and a `url`"),
        }
    }
}
