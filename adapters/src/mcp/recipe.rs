//! How to start one server: its variables filled in, and checked against the tenant's reach.

use std::{collections::BTreeMap, path::Path};

use onbook_actors::ports::McpLaunch;
use onbook_protocol::{McpServer, Transport};

use super::{confined::Confiner, http::Remote, quoting::Secrets, stdio::Program};
use crate::{secrets, variables::Variables};

pub struct Recipe {
    pub server: McpServer,
    pub way: Way,
    pub secrets: Secrets,
}

pub enum Way {
    Stdio(Program),
    Http(Remote),
}

impl Recipe {
    pub fn new(
        home: Option<&Path>,
        confiner: &Confiner,
        launch: McpLaunch<'_>,
    ) -> Result<Self, String> {
        let McpLaunch { server, plugin, cwd: project, access } = launch;
        let variables = plugin.map(|plugin| Variables::new(home, plugin, project, access));
        let fill = |text: &str| variables.as_ref().map_or(Ok(text.into()), |it| it.expand(text));
        let fill_values = |map: &BTreeMap<String, String>| {
            let filled = map.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
            filled.collect::<Result<BTreeMap<_, _>, String>>()
        };
        let mut secrets: Vec<_> =
            plugin.iter().flat_map(|_| access.env.values().cloned()).collect();
        let way = match &server.transport {
            Transport::Stdio { .. } if !access.commands => {
                return Err("it is a program, and the tenant's allow_commands is off".to_owned());
            }
            Transport::Stdio { command, args, env, cwd } => {
                let base = variables.as_ref().map_or(project, |variables| &variables.root);
                let (command, env) = (fill(command)?, fill_values(env)?);
                let is_path = command.contains(std::path::is_separator);
                let args = args.iter().map(|arg| fill(arg)).collect::<Result<Vec<_>, _>>()?;
                secrets.extend(env.values().cloned().chain(secrets::in_arguments(&args)));
                Way::Stdio(Program {
                    command: if is_path { base.join(command) } else { command.into() },
                    args,
                    cwd: match cwd {
                        Some(cwd) if plugin.is_none() => base.join(cwd),
                        Some(cwd) => base.join(fill(&cwd.to_string_lossy())?),
                        None if server.per_project => project.to_owned(),
                        None => base.to_owned(),
                    },
                    env,
                    variables,
                    per_project: server.per_project,
                    confined: confiner.confine(access),
                })
            }
            Transport::Http { url, headers } => {
                let headers = fill_values(headers)?;
                let remote = Remote::new(&fill(url)?, &headers, access)?;
                // A token is often echoed without the `Bearer` before it.
                let tokens = headers.values().filter_map(|value| value.split_whitespace().last());
                secrets.extend(tokens.map(String::from).chain(secrets::in_whole_url(&remote.url)));
                secrets.extend(headers.into_values());
                Way::Http(remote)
            }
        };
        Ok(Self { server: server.clone(), way, secrets: Secrets(secrets.into()) })
    }
}
