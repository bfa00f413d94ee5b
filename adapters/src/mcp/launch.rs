//! How to start one server: its variables expanded, and its program or URL checked against the
//! tenant's access.

use std::{collections::BTreeMap, path::Path};

use onbook_actors::ports::McpLaunch;
use onbook_protocol::{McpServer, Transport};

use super::{
    http::HttpServer, redactor::Redactor, sandbox::ServerSandboxFactory, stdio::StdioServer,
};
use crate::{plugins::PluginVariables, secrets};

pub struct LaunchPlan {
    pub server: McpServer,
    /// Whether the host has configured it. Only then is it told who calls.
    pub is_hosts: bool,
    pub transport: ServerTransport,
    pub redactor: Redactor,
    /// For the list of tools, and results that are no errors. It hides only the plugin's own secrets, since the rest are guesses.
    pub result_redactor: Redactor,
}

pub enum ServerTransport {
    Stdio(StdioServer),
    Http(HttpServer),
}

impl LaunchPlan {
    pub fn new(
        home: Option<&Path>,
        sandboxes: &ServerSandboxFactory,
        launch: McpLaunch<'_>,
    ) -> Result<Self, String> {
        let McpLaunch { server, plugin, is_hosts, cwd, user_folder, access } = launch;
        let variables = plugin.map(|plugin| PluginVariables::new(home, plugin, cwd, access));
        let expand = |text: &str| variables.as_ref().map_or(Ok(text.into()), |it| it.expand(text));
        let expand_values = |map: &BTreeMap<String, String>| {
            let filled = map.iter().map(|(name, value)| Ok((name.clone(), expand(value)?)));
            filled.collect::<Result<BTreeMap<_, _>, String>>()
        };
        let own_secrets =
            Vec::from_iter(plugin.iter().flat_map(|it| access.secrets_of(&it.id)).cloned());
        let mut secrets = own_secrets.clone();
        if plugin.is_some() {
            secrets.extend(access.env.values().cloned());
        }
        let transport = match &server.transport {
            Transport::Stdio { .. } if !access.commands => {
                return Err("it is a program, and the tenant's allow_commands is off".to_owned());
            }
            Transport::Stdio { command, args, env, cwd: named_cwd } => {
                let own_folder =
                    variables.as_ref().map(|variables| variables.root.as_path()).or(cwd);
                let base = own_folder
                    .map_or_else(|| std::env::current_dir().unwrap_or_default(), Path::to_owned);
                let command = expand(command)?;
                let env = expand_values(env)?;
                let is_path = command.contains(std::path::is_separator);
                let args = args.iter().map(|arg| expand(arg)).collect::<Result<Vec<_>, _>>()?;
                secrets.extend(env.values().cloned().chain(secrets::in_arguments(&args)));
                ServerTransport::Stdio(StdioServer {
                    command: if is_path { base.join(command) } else { command.into() },
                    args,
                    cwd: match named_cwd {
                        Some(named) if plugin.is_none() => Some(base.join(named)),
                        Some(named) => Some(base.join(expand(&named.to_string_lossy())?)),
                        None if server.per_project && user_folder.is_none() => {
                            cwd.or(own_folder).map(Path::to_owned)
                        }
                        None => own_folder.map(Path::to_owned),
                    },
                    env,
                    variables,
                    per_project: server.per_project,
                    sandbox: sandboxes.for_server(access, user_folder),
                })
            }
            Transport::Http { url, headers } => {
                let headers = expand_values(headers)?;
                let remote = HttpServer::new(&expand(url)?, &headers, access)?;
                // A token is often echoed without the `Bearer` before it.
                let tokens = headers.values().filter_map(|value| value.split_whitespace().last());
                secrets.extend(tokens.map(String::from).chain(secrets::in_whole_url(&remote.url)));
                secrets.extend(headers.into_values());
                ServerTransport::Http(remote)
            }
        };
        Ok(Self {
            server: server.clone(),
            is_hosts,
            transport,
            redactor: Redactor(secrets.into()),
            result_redactor: Redactor(own_secrets.into()),
        })
    }
}
