//! A tenant's running MCP servers. Sessions share them, and the last to let go stops one.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{Error, Hash, McpServer, Plugin, PluginId, SessionId, ToolSet};
use parking_lot::Mutex;

use crate::{
    ports::{McpConnection, McpLaunch, McpLauncher, RawTool, TenantAccess},
    prompt::{Catalog, Hold, Holds},
};

/// What a server's own deadline is given to report before ours passes.
const SLACK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Pool {
    running: BTreeMap<Hash, Weak<Running>>,
    /// Those that clients gave for their sessions. They may hold keys, so they are never stored.
    pub clients: BTreeMap<SessionId, Arc<[McpServer]>>,
}

pub struct Running {
    pub name: String,
    server: Box<dyn McpConnection>,
    deadline: Duration,
    /// Its plugin, and that plugin's files.
    origin: Option<(PluginId, Hash)>,
    /// The session whose client gave it, and as what.
    client: Option<(SessionId, McpServer)>,
    _files: Option<Arc<Hold>>,
    offer: Mutex<Option<Arc<Offer>>>,
    /// No new step should use it.
    retired: AtomicBool,
    /// Not even a step under way may.
    revoked: AtomicBool,
}

/// A server's tools, each with its lines of a [`ToolSet`].
pub struct Offer {
    pub tools: Arc<[Arc<dyn RawTool>]>,
    pub lines: Vec<String>,
}

/// A server that a session should have.
pub struct Wanted<'a> {
    pub server: &'a McpServer,
    plugin: Option<&'a Plugin>,
    is_private: bool,
}

/// The client's servers, then the host's, then the plugins'. Of two with one name, the first counts.
pub fn wanted<'a>(
    client: &'a [McpServer],
    host: &'a [McpServer],
    catalog: &'a Catalog,
) -> Vec<Wanted<'a>> {
    let given =
        client.iter().map(|server| (server, true)).chain(host.iter().map(|server| (server, false)));
    let given = given.map(|(server, is_private)| Wanted { server, plugin: None, is_private });
    let plugins = catalog.servers().map(|(plugin, server)| Wanted {
        server,
        plugin: Some(plugin),
        is_private: false,
    });
    let mut prefixes = std::collections::BTreeSet::new();
    given.chain(plugins).filter(|wanted| prefixes.insert(wanted.server.prefix())).collect()
}

/// Why plugins' servers are left out, where another plugin's has the name.
pub fn clashes(catalog: &Catalog) -> Vec<String> {
    let mut owners = BTreeMap::new();
    let clashes = catalog.servers().filter_map(|(plugin, server)| {
        let (owner, first) = *owners.entry(server.prefix()).or_insert((&plugin.id, server));
        (!std::ptr::eq(first, server)).then(|| {
            let (name, id) = (Error::quote(&server.name), &plugin.id);
            format!(
                "MCP server {name} of plugin {id} has no tools: plugin {owner} has one of that \
                 name; switch one of them off"
            )
        })
    });
    clashes.collect()
}

/// For whom servers are started.
pub struct Patron<'a> {
    pub session: &'a SessionId,
    pub cwd: &'a Path,
    pub access: TenantAccess<'a>,
    pub starter: &'a dyn McpLauncher,
    pub holds: &'a Holds,
}

impl Pool {
    /// The running server, which is started if need be.
    pub fn lease(&mut self, wanted: &Wanted<'_>, patron: &Patron<'_>) -> Arc<Running> {
        let Wanted { server, plugin, is_private } = *wanted;
        let key = (
            server,
            plugin.map(|plugin| (&plugin.id, plugin.content, &plugin.copy)),
            server.per_project.then(|| patron.cwd.to_string_lossy()),
            is_private.then_some(patron.session),
        );
        let key =
            Hash::of(&serde_json::to_vec(&key).unwrap_or_else(|_| server.name.clone().into()));
        if let Some(running) = self.running.get(&key).and_then(Weak::upgrade) {
            return running;
        }
        let running = Arc::new(Running {
            name: server.name.clone(),
            server: patron.starter.start(McpLaunch {
                server,
                plugin,
                cwd: patron.cwd,
                access: patron.access,
            }),
            deadline: server.start_deadline() + SLACK,
            origin: plugin.map(|plugin| (plugin.id.clone(), plugin.content)),
            client: is_private.then(|| (patron.session.clone(), server.clone())),
            _files: plugin
                .and_then(|plugin| plugin.copy.as_ref())
                .map(|copy| patron.holds.take(copy)),
            offer: Mutex::new(None),
            retired: false.into(),
            revoked: false.into(),
        });
        self.running.retain(|_, running| running.strong_count() > 0);
        self.running.insert(key, Arc::downgrade(&running));
        running
    }

    /// Replaces a session's own servers, and stops those that it no longer has.
    pub fn set_clients(&mut self, session: &SessionId, servers: Vec<McpServer>) {
        let had_some = self.clients.remove(session).is_some();
        if had_some {
            self.running.retain(|_, running| {
                let Some(running) = running.upgrade() else { return false };
                let is_gone =
                    |(owner, server): &(_, _)| owner == session && !servers.contains(server);
                if running.client.as_ref().is_some_and(is_gone) {
                    running.revoke();
                }
                !running.is_revoked()
            });
        }
        if !servers.is_empty() {
            self.clients.insert(session.clone(), servers.into());
        }
    }

    /// Stops the servers that `catalog` has switched off, and retires those that it has updated.
    pub fn follow(&mut self, catalog: &Catalog) {
        for running in self.running.values().filter_map(Weak::upgrade) {
            let Some((id, content)) = &running.origin else { continue };
            match catalog
                .servers()
                .find(|(plugin, server)| plugin.id == *id && server.name == running.name)
            {
                Some((plugin, _)) => running.retired.store(plugin.content != *content, Relaxed),
                None => running.revoke(),
            }
        }
        self.running
            .retain(|_, running| running.upgrade().is_some_and(|running| !running.is_revoked()));
    }

    /// Stops the host's servers that have no namesake among `kept`.
    pub fn keep_hosts(&mut self, kept: &[McpServer]) {
        self.running.retain(|_, running| {
            let Some(running) = running.upgrade() else { return false };
            let is_hosts = running.origin.is_none() && running.client.is_none();
            if is_hosts && kept.iter().all(|server| server.name != running.name) {
                running.revoke();
            }
            !running.is_revoked()
        });
    }

    pub fn revoke_all(&mut self) {
        std::mem::take(&mut self.running)
            .values()
            .filter_map(Weak::upgrade)
            .for_each(|it| it.revoke());
    }
}

impl Running {
    pub async fn offer(&self) -> Result<Arc<Offer>, String> {
        let listed = tokio::time::timeout(self.deadline, self.server.tools()).await;
        let tools =
            listed.map_err(|_| format!("it had not started after {:?}", self.deadline))??;
        let mut known = self.offer.lock();
        known.take_if(|offer| !Arc::ptr_eq(&offer.tools, &tools));
        let offer = known.get_or_insert_with(|| {
            let infos = tools.iter().map(|tool| tool.info());
            let lines =
                infos.map(|it| ToolSet::lines(&it.name, &it.description, &it.schema)).collect();
            Arc::new(Offer { tools, lines })
        });
        Ok(offer.clone())
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed) || self.is_revoked()
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }

    fn revoke(&self) {
        self.revoked.store(true, Relaxed);
        self.server.stop();
    }
}

/// What one step works with, from its request to its last call: one whole version of each plugin.
pub struct Kit {
    pub catalog: Arc<Catalog>,
    pub served: Vec<(Arc<Running>, Arc<Offer>)>,
}

impl Kit {
    /// Its servers' tools with their lines, but for those that have been revoked.
    pub fn tools(&self) -> impl Iterator<Item = (&Arc<dyn RawTool>, &str)> {
        let usable = self.served.iter().filter(|(running, _)| !running.is_revoked());
        usable.flat_map(|(_, offer)| offer.tools.iter().zip(offer.lines.iter().map(String::as_str)))
    }
}
