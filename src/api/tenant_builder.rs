use std::{path::PathBuf, sync::Arc};

use onbook_actors::{
    ConfigChange, Engine, TenantConfig, TokenQuota,
    ports::{ContextHook, Model, Policy, RawTool, ToolInfo},
};
use onbook_adapters::{Tool, Typed};
use onbook_protocol::{
    Error, McpServer, Period, PluginUpdates, Profile, Result, TenantId, ToolSet,
};

use super::tenant::Tenant;

/// Opens a [`Tenant`]. If it is open already, what is set here changes and the rest stays.
///
/// ```
/// use onbook::{Profile, Runtime, SessionOptions};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let runtime = Runtime::builder().start().await?;
/// let clerk = Profile::new("clerk", "You work for Acme.\n${plugin_sections}");
/// let acme = runtime.tenant("acme").profile(clerk).max_concurrent_turns(64).open().await?;
/// let options = SessionOptions::new(std::env::current_dir()?).profile("clerk");
/// assert!(acme.sessions().create(options.clone()).await.is_ok());
///
/// runtime.tenant("acme").reset().open().await?;
/// assert!(acme.sessions().create(options).await.is_err());
/// # Ok(runtime.shutdown().await?)
/// # }
/// ```
#[must_use]
pub struct TenantBuilder {
    /// `None` in the hands of a resolver.
    engine: Option<Arc<Engine>>,
    /// Or the first mistake that was made in building.
    id: Result<TenantId>,
    reset: bool,
    changes: Vec<Change>,
}

type Change = Box<dyn Fn(&mut TenantConfig) + Send + Sync>;

impl TenantBuilder {
    pub(super) fn new(engine: Option<Arc<Engine>>, id: &str) -> Self {
        Self { engine, id: id.parse(), reset: false, changes: Vec::new() }
    }

    /// The model that its sessions use, in place of the runtime's.
    pub fn model(self, model: impl Model) -> Self {
        let model = Arc::new(model);
        self.with(move |config| config.model = model.clone())
    }

    /// Adds a model that its sessions and profiles can choose by name.
    pub fn other_model(self, model: impl Model) -> Self {
        let model = Arc::new(model);
        self.with(move |config| {
            config.other_models.retain(|known| known.name() != model.name());
            config.other_models.push(model.clone());
        })
    }

    /// The folder that its working directories and plugin sources must lie inside.
    ///
    /// If the runtime has a [home](super::RuntimeBuilder::home), every tenant but `default` is
    /// confined to its `workspace/` there unless this says otherwise.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.with(move |config| {
            config.workspace = Some(folder.clone());
            config.is_workspace_named = true;
        })
    }

    /// Fixes how all its sessions follow plugins.
    pub fn plugin_updates(self, choice: PluginUpdates) -> Self {
        self.with(move |config| config.plugin_updates = Some(choice))
    }

    /// Refuses a turn with `limit-exceeded` while this many are running.
    pub fn max_concurrent_turns(self, limit: usize) -> Self {
        self.with(move |config| config.max_concurrent_turns = Some(limit))
    }

    /// Refuses a network connection with `limit-exceeded` while this many are open.
    pub fn max_connections(self, limit: usize) -> Self {
        self.with(move |config| config.max_connections = Some(limit))
    }

    /// Refuses to create, fork or import a session with `limit-exceeded` while the store holds
    /// this many of the tenant's.
    pub fn max_sessions(self, limit: usize) -> Self {
        self.with(move |config| config.max_sessions = Some(limit))
    }

    /// Refuses model requests with `limit-exceeded` once this many tokens, input and output
    /// together, have been spent in the current period by all processes on the store.
    ///
    /// The requests that are under way by then still finish, so it can be passed by their cost.
    pub fn token_quota(self, tokens: u64, period: Period) -> Self {
        self.with(move |config| config.token_quota = Some(TokenQuota { tokens, period }))
    }

    /// Whether it may use the shell, plugins' hooks and MCP servers that are programs. Unless
    /// this is set, only `default` may.
    pub fn allow_commands(self, allowed: bool) -> Self {
        self.with(move |config| config.allow_commands = Some(allowed))
    }

    /// Where its remote MCP servers and git sources may be: each a host, `host:port` or
    /// `*.domain`. Unless this is set, anywhere for `default` and nowhere for the others.
    pub fn allowed_hosts(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let hosts: Vec<_> = hosts.into_iter().map(Into::into).collect();
        self.with(move |config| config.allowed_hosts = Some(hosts.clone()))
    }

    /// Gives all its plugins a variable, such as a token for their MCP servers. They see none of
    /// this process's own secrets.
    pub fn plugin_env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), value.into());
        self.with(move |config| _ = config.plugin_env.insert(name.clone(), value.clone()))
    }

    /// Offers its sessions an MCP server's tools, in place of any other server of that name.
    pub fn mcp_server(self, server: McpServer) -> Self {
        self.with(move |config| {
            config.servers.retain(|known| known.name != server.name);
            config.servers.push(server.clone());
        })
    }

    /// Offers its agents a tool, in place of any other of that name.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let tool: Arc<dyn RawTool> = Arc::new(Typed::new(tool));
        self.id = self.id.and_then(|id| check_tool(tool.info()).map(|()| id));
        self.with(move |config| put(&mut config.tools, &tool, |it| &it.info().name))
    }

    /// Adds a hook, in place of any other of that name. It runs after the runtime's.
    pub fn context_hook(self, hook: impl ContextHook) -> Self {
        let hook: Arc<dyn ContextHook> = Arc::new(hook);
        self.with(move |config| put(&mut config.hooks, &hook, |it| it.name()))
    }

    /// Sets its own rule for calls. If the runtime has one too, the stricter verdict counts.
    pub fn policy(self, policy: impl Policy) -> Self {
        let policy = Arc::new(policy);
        self.with(move |config| config.policy = Some(policy.clone()))
    }

    /// Adds a profile that ranks below its files and above its plugins. One named `default`
    /// replaces the template. A live agent keeps its profile until its session is reloaded.
    pub fn profile(self, profile: Profile) -> Self {
        self.with(move |config| put(&mut config.profiles, &profile, |it| &it.name))
    }

    /// Takes away all that was set before. The tenant starts again from the runtime's defaults
    /// and a new answer of the [`Resolver`](super::Resolver), in one step with what is set here.
    pub fn reset(self) -> Self {
        Self { reset: true, ..self }
    }

    /// Opens it, which loads its catalog and reads its files. If it is open already, this waits
    /// for its live sessions to follow what has changed, and costs next to nothing otherwise.
    pub async fn open(mut self) -> Result<Tenant> {
        let resolving = || Error::invalid("a resolver returns its builder without opening it");
        let (id, engine) = (self.id.clone()?, self.engine.take().ok_or_else(resolving)?);
        let (reset, changes_any) = (self.reset, !self.changes.is_empty());
        let change: ConfigChange = Arc::new(move |config| {
            self.apply(config);
            config.is_changed_by_host = true;
        });
        engine.tenant(id, changes_any.then_some(change), reset).await.map(Tenant)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.id.clone().map(drop)
    }

    pub(super) fn apply(&self, config: &mut TenantConfig) {
        self.changes.iter().for_each(|change| change(config));
    }

    fn with(mut self, change: impl Fn(&mut TenantConfig) + Send + Sync + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }
}

/// A replacement keeps its place, so that setting something again changes no request.
fn put<T: Clone>(all: &mut Vec<T>, new: &T, name: fn(&T) -> &str) {
    match all.iter_mut().find(|known| name(known) == name(new)) {
        Some(known) => *known = new.clone(),
        None => all.push(new.clone()),
    }
}

pub(super) fn check_tool(ToolInfo { name, schema, .. }: &ToolInfo) -> Result<()> {
    let problem = match name {
        _ if !ToolSet::is_name(name) => "a name of up to 64 letters, digits, `_` and `-`",
        _ if schema["type"] != "object" => "a struct with named fields as its arguments",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("tool {} needs {problem}", Error::quote(name))))
}
