//! A tenant's running MCP servers. Sessions share them, and one stops when no session holds it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use onbook_protocol::{
    Hash, McpServer, Plugin, PluginId, PluginInstance, SessionHeader, SessionId, Transport,
};
use tokio_util::sync::CancellationToken;

use crate::{
    ports::{McpConnection, McpLaunch, McpTools, RawTool},
    tenant::{CopyGuard, TenantDeps, TenantSnapshot},
};

/// Added to a server's own start timeout, so that its own error is reported first.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(2);

/// Who defined a server.
#[derive(Clone, Copy)]
pub enum ServerSource<'a> {
    Client,
    Host,
    Plugin(&'a Plugin),
}

/// The servers that a session should have: its client's, the host's, then the plugins'. Of two
/// with one name, the first is used.
pub fn wanted_servers<'a>(
    client: &'a [McpServer],
    snapshot: &'a TenantSnapshot,
) -> impl Iterator<Item = (&'a McpServer, ServerSource<'a>)> {
    let client = client.iter().map(|server| (server, ServerSource::Client));
    let host = snapshot.config.servers.iter().map(|server| (server, ServerSource::Host));
    let plugins = snapshot.catalog.servers().map(|(it, server)| (server, ServerSource::Plugin(it)));
    let mut prefixes = BTreeSet::new();
    client.chain(host).chain(plugins).filter(move |(server, _)| prefixes.insert(server.prefix()))
}

pub struct RunningServer {
    pub definition: McpServer,
    owner: ServerOwner,
    connection: Box<dyn McpConnection>,
    /// Cancelled when it was switched off. Not even a step that is under way may use it then.
    stopped: CancellationToken,
    _files: Option<CopyGuard>,
}

enum ServerOwner {
    Client(SessionId),
    Host,
    /// The plugin, and its revision.
    Plugin(PluginId, Hash),
}

impl RunningServer {
    pub async fn tools(&self) -> Result<McpTools, String> {
        let limit = self.definition.start_deadline() + TIMEOUT_MARGIN;
        let listed = tokio::time::timeout(limit, self.connection.tools()).await;
        listed.map_err(|_| format!("it had not started after {limit:?}"))?
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    /// Whether a new step would still use it, rather than an updated plugin's.
    pub fn is_current(&self, snapshot: &TenantSnapshot) -> bool {
        let ServerOwner::Plugin(id, revision) = &self.owner else { return !self.is_stopped() };
        let is_same = |plugin: &Plugin| plugin.id == *id && plugin.revision() == *revision;
        !self.is_stopped() && snapshot.catalog.enabled().any(is_same)
    }
}

#[derive(Default)]
pub struct ServerPool(BTreeMap<Hash, Weak<RunningServer>>);

impl ServerPool {
    /// The servers that a session should have. Those that are not running are started.
    pub fn start(
        &mut self,
        tenant: &TenantDeps,
        session: &SessionId,
        header: &SessionHeader,
    ) -> Vec<Arc<RunningServer>> {
        let snapshot = tenant.snapshot();
        let client = tenant.sessions.client_servers(session);
        let user_folder =
            header.confined_user().and_then(|user| snapshot.config.workspace.user_boundary(user));
        let start = |(server, source): (&McpServer, ServerSource<'_>)| {
            let (owner, plugin) = match source {
                ServerSource::Client => (ServerOwner::Client(session.clone()), None),
                ServerSource::Host => (ServerOwner::Host, None),
                ServerSource::Plugin(it) => {
                    (ServerOwner::Plugin(it.id.clone(), it.revision()), Some(it))
                }
            };
            let is_hosts = matches!(source, ServerSource::Host);
            // A program that all users shared could pass files from one to another. Only the host may run one.
            let is_program = matches!(server.transport, Transport::Stdio { .. });
            let user_folder =
                user_folder.as_deref().filter(|_| is_program && (server.per_project || !is_hosts));
            // A confined user could put code where a program looks for it. A plugin's has a folder of its own.
            let is_told_cwd =
                header.confined_user().is_none() || (plugin.is_some() && server.per_project);
            let cwd = header.cwd.as_deref().filter(|_| is_told_cwd);
            let key = (
                server,
                is_hosts,
                user_folder.map(Path::to_string_lossy),
                plugin.map(|plugin| (&plugin.id, plugin.revision(), &plugin.copy)),
                cwd.filter(|_| server.per_project).map(Path::to_string_lossy),
                matches!(source, ServerSource::Client).then_some(session),
            );
            let key = serde_json::to_vec(&key).unwrap_or_else(|_| server.name.clone().into());
            let key = Hash::of(&key);
            if let Some(running) = self.0.get(&key).and_then(Weak::upgrade) {
                return running;
            }
            let launch =
                McpLaunch { server, plugin, is_hosts, cwd, user_folder, access: snapshot.access() };
            let copy = plugin.and_then(|plugin| plugin.copy.as_ref());
            let running = Arc::new(RunningServer {
                definition: server.clone(),
                owner,
                connection: tenant.runtime.mcp.start(launch),
                stopped: CancellationToken::new(),
                _files: copy.and_then(|copy| snapshot.copies.current.get(copy).cloned()),
            });
            self.0.retain(|_, running| running.strong_count() > 0);
            self.0.insert(key, Arc::downgrade(&running));
            running
        };
        wanted_servers(&client, &snapshot).map(start).collect()
    }

    /// Stops the servers of the host and of plugins that `snapshot` no longer has.
    pub fn follow(&mut self, snapshot: &TenantSnapshot) {
        self.stop_unless(|RunningServer { definition, owner, .. }| match owner {
            ServerOwner::Client(_) => true,
            ServerOwner::Host => {
                snapshot.config.servers.iter().any(|it| it.name == definition.name)
            }
            ServerOwner::Plugin(id, _) => {
                let mut servers = snapshot.catalog.servers();
                servers.any(|(plugin, server)| plugin.id == *id && server.name == definition.name)
            }
        });
    }

    /// Stops a session's own servers, except those that are `kept`.
    pub fn keep_clients(&mut self, session: &SessionId, kept: &[McpServer]) {
        self.stop_unless(|running| match &running.owner {
            ServerOwner::Client(owner) => owner != session || kept.contains(&running.definition),
            _ => true,
        });
    }

    pub fn stop_all(&mut self) {
        self.stop_unless(|_| false);
    }

    fn stop_unless(&mut self, is_kept: impl Fn(&RunningServer) -> bool) {
        self.0.retain(|_, running| {
            let Some(running) = running.upgrade() else { return false };
            if !is_kept(&running) {
                running.stopped.cancel();
                running.connection.stop();
            }
            !running.is_stopped()
        });
    }
}

/// What one step works with, from its request to its last call: one whole version of each plugin.
#[derive(Clone)]
pub struct StepTools {
    pub snapshot: Arc<TenantSnapshot>,
    pub servers: Vec<(Arc<RunningServer>, McpTools)>,
    /// Whether no server was started because the agent could use none at that time.
    pub has_skipped_servers: bool,
}

impl StepTools {
    /// The tools of those of its servers that have not been switched off since.
    pub fn mcp_tools(&self) -> impl Iterator<Item = &Arc<dyn RawTool>> {
        let usable = self.servers.iter().filter(|(server, _)| !server.is_stopped());
        usable.flat_map(|(_, tools)| tools.iter())
    }

    /// The plugin whose server has this tool, if it is a plugin's.
    pub fn plugin_with_tool(&self, name: &str) -> Option<PluginInstance> {
        let has_tool = |tools: &McpTools| tools.iter().any(|tool| tool.info().name() == name);
        let (server, _) = self.servers.iter().find(|(_, tools)| has_tool(tools))?;
        let ServerOwner::Plugin(id, _) = &server.owner else { return None };
        let plugin = self.snapshot.catalog.enabled().find(|plugin| plugin.id == *id);
        Some(PluginInstance { id: id.clone(), enabled_at: plugin.map_or(0, |it| it.enabled_at) })
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Effect;

    use super::*;
    use crate::fixtures::{TestSession, fake_tool, plugin};

    struct IdleConnection;

    #[async_trait::async_trait]
    impl McpConnection for IdleConnection {
        async fn tools(&self) -> Result<McpTools, String> {
            Ok(McpTools::default())
        }

        fn stop(&self) {}
    }

    impl RunningServer {
        /// A server of the host's that is connected to nothing.
        pub fn fake(name: &str) -> Arc<Self> {
            Arc::new(Self {
                definition: server(name),
                owner: ServerOwner::Host,
                connection: Box::new(IdleConnection),
                stopped: CancellationToken::new(),
                _files: None,
            })
        }
    }

    fn server(name: &str) -> McpServer {
        McpServer::http(name, "https://mcp.invalid")
    }

    #[test]
    fn a_clients_server_outranks_the_hosts_which_outranks_a_plugins() {
        let mut session = TestSession::new();
        session.configure_tenant(|config| config.servers = ["a", "b"].map(server).into());
        let toggles = [("off".to_owned(), false)].into();
        session.set_plugins([Plugin {
            servers: ["a", "b", "c", "off"].map(server).into(),
            toggles,
            ..plugin("shop", "")
        }]);
        let client = [server("a")];
        let wanted = wanted_servers(&client, &session.snapshot)
            .map(|(it, source)| (it.name.as_str(), source));
        assert!(matches!(
            Vec::from_iter(wanted)[..],
            [
                ("a", ServerSource::Client),
                ("b", ServerSource::Host),
                ("c", ServerSource::Plugin(_))
            ]
        ));
    }

    #[test]
    fn a_server_that_was_taken_away_has_no_tools_even_in_a_step_under_way() {
        let mut session = TestSession::new();
        session.configure_tenant(|config| config.servers = vec![server("kept")]);
        let mut pool = ServerPool::default();
        let mut step = session.step_tools();
        for name in ["kept", "gone"] {
            let running = RunningServer::fake(name);
            pool.0.insert(Hash::of(name.as_bytes()), Arc::downgrade(&running));
            step.servers.push((running, [fake_tool(name, Effect::Read)].into()));
        }
        pool.follow(&session.snapshot);
        assert_eq!(Vec::from_iter(step.mcp_tools().map(|tool| tool.info().name())), ["kept"]);
    }
}
