//! The runtime and its builder. They share a file because each creates the other.

use std::{
    collections::BTreeSet,
    fmt,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use onbook_actors::{
    AccessTokens, BuiltinTools, Engine, HostRules, MetricsSnapshot, RuntimeConfig, RuntimeDeps,
    Settings, SharedBackoff, Threads, ToolRule, builtin_modes,
    ports::{
        Clock, ContextHook, Files, HookRunner, Ids, McpLauncher, Model, Policy, RawTool, Store,
    },
};
use onbook_adapters::{
    CommandHooks, Disk, Echo, KeyFiles, Memory, ProtectedPaths, RandomIds, Sandbox, Sqlite,
    SystemClock, Tool, Typed, file_tools, folders, is_tool_alias, share_connections, shell_name,
    shell_tool,
};
use onbook_protocol::{
    Error, Limits, Mode, OnStale, Profile, ProfileUpdates, Result, TenantId, Token,
};

#[cfg(feature = "server")]
use super::cluster_node::ClusterNode;
use super::{
    configured_model::check_model,
    expiry::Expiry,
    resolver::{Resolver, TenantConfigLoader},
    tenant_builder::{TenantBuilder, check_profile, check_tool},
};

/// Longer timeouts are cut to this, so that adding one to an instant cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The worker threads, the store and the open tenants.
///
/// Keep the runtime for as long as its sessions are in use. Dropping the last clone stops them at
/// once. That loses nothing that was acknowledged, but [`shutdown`](Self::shutdown) also stores the
/// partial answers of running turns.
#[derive(Clone)]
pub struct Runtime {
    pub(super) engine: Arc<Engine>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(super) key_files: KeyFiles,
}

impl Runtime {
    /// Returns a builder with the default settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::new()
    }

    /// Returns a builder that opens the tenant `id`. A tenant is created when it is first used.
    pub fn tenant(&self, id: impl AsRef<str>) -> TenantBuilder {
        TenantBuilder::new(Some(self.engine.clone()), id.as_ref())
    }

    /// The tenants that have anything in the store, sorted by id.
    pub async fn stored_tenants(&self) -> Result<Vec<TenantId>> {
        self.engine.stored_tenants().await
    }

    /// Returns the token that has this secret, or `None` if it is unknown, has expired or has been revoked.
    pub async fn authenticate(&self, secret: &str) -> Result<Option<Token>> {
        self.token_store().authenticate(secret).await
    }

    /// Replaces the [instructions](RuntimeBuilder::instructions), and waits until the live sessions of
    /// every tenant have them.
    pub async fn set_instructions(&self, text: impl Into<String>) -> Result<()> {
        let rules = HostRules::clone(&self.engine.deps().rules());
        self.engine.set_rules(HostRules { instructions: text.into(), ..rules }).await
    }

    /// Deletes a tenant's sessions that have had no prompt or change of settings for `age`, except
    /// those that any process has in memory. Usage totals are kept. It also frees the stored text
    /// and plugin files that nothing refers to any more.
    ///
    /// The job makes small writes while other sessions run, and does not open the tenant. If it
    /// fails or is dropped, no session is left partly deleted, and it can be run again.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// # let runtime = onbook::Runtime::builder().start().await?;
    /// let quarter = Duration::from_secs(90 * 24 * 60 * 60);
    /// for tenant in runtime.stored_tenants().await? {
    ///     let expired = runtime.expire_sessions(&tenant, quarter).run().await?;
    ///     println!("{tenant}: {} deleted, {} in use", expired.sessions, expired.in_use);
    /// }
    /// # runtime.shutdown().await
    /// # }
    /// ```
    pub fn expire_sessions(&self, tenant: impl AsRef<str>, age: Duration) -> Expiry<'_> {
        Expiry::new(&self.engine, tenant.as_ref(), age)
    }

    /// Deletes a tenant. This cancels its turns, stops its MCP servers, and removes its sessions,
    /// plugins, tokens, usage and its folder in the home. A workspace that the host set is kept.
    ///
    /// Existing handles then fail with `tenant-deleted`, and the id can be opened as a new tenant.
    ///
    /// ```
    /// use onbook::{ErrorCode, Plugin, Runtime};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// # let runtime = Runtime::builder().start().await?;
    /// let old = runtime.tenant("acme").open().await?.plugins();
    /// old.install_from_memory(Plugin::new("style").instructions("Be brief.")).await?;
    ///
    /// runtime.delete_tenant("acme").await?;
    /// assert_eq!(old.list().await.unwrap_err().code(), ErrorCode::TenantDeleted);
    /// let new = runtime.tenant("acme").open().await?.plugins();
    /// assert!(new.list().await?.plugins.is_empty());
    /// # runtime.shutdown().await
    /// # }
    /// ```
    pub async fn delete_tenant(&self, id: impl AsRef<str>) -> Result<()> {
        self.engine.delete_tenant(id.as_ref().parse()?).await
    }

    /// Cancels running turns, stores their partial answers, and closes the store. If the runtime
    /// [resumes turns](RuntimeBuilder::resume_turns), it leaves them for the next process instead.
    pub async fn shutdown(&self) -> Result<()> {
        self.engine.shutdown().await
    }

    /// The access tokens of all tenants.
    pub(super) fn token_store(&self) -> AccessTokens<'_> {
        AccessTokens(self.engine.deps(), None)
    }
}

/// For the server, and public only for Onbook's own tests. Not part of the stable API.
#[doc(hidden)]
impl Runtime {
    /// The counters of all tenants together, since the runtime started.
    pub fn metrics(&self) -> MetricsSnapshot {
        self.engine.deps().metrics.read()
    }

    /// How many tokens have been revoked, by any process. This costs one small read of the store.
    pub async fn revocation_count(&self) -> Result<u64> {
        Ok(self.token_store().counts().await?.revoked)
    }

    /// Fails if the store cannot be read.
    pub async fn check_store(&self) -> Result<()> {
        self.token_store().counts().await?;
        Ok(())
    }

    /// The other nodes of a cluster whose instructions, profiles, modes or tools differ.
    pub async fn nodes_with_other_config(&self) -> Result<Vec<String>> {
        match self.store().cluster() {
            Some(cluster) => Ok(cluster.nodes_with_other_config().await?),
            None => Ok(Vec::new()),
        }
    }

    /// The store itself. Only tests use this.
    pub fn store(&self) -> &dyn Store {
        &*self.engine.deps().store
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Runtime {
    /// The runtime as a cluster node, if its store is one that several machines can share.
    pub(crate) fn cluster(&self) -> Option<ClusterNode<'_>> {
        Some(ClusterNode { cluster: self.engine.deps().store.cluster()? })
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.engine.deps().config.settings.limits
    }

    /// Refuses new turns from now on. A running turn goes on, but only to the end of its step if
    /// another process can resume it.
    pub(crate) fn start_draining(&self) {
        self.engine.deps().draining.store(true, std::sync::atomic::Ordering::Relaxed);
    }
}

/// Configures and starts a [`Runtime`]. By default, the runtime uses the [`Echo`] model and, unless
/// it has a [home](Self::home) or a [store](Self::store), keeps sessions in memory.
#[must_use]
pub struct RuntimeBuilder {
    store: Option<Arc<dyn Store>>,
    model: Arc<dyn Model>,
    home: Option<PathBuf>,
    resolver: Option<Box<dyn Resolver>>,
    settings: Settings,
    rules: HostRules,
    /// The first error in the builder's arguments.
    error: Option<Error>,
    hooks: Vec<Arc<dyn ContextHook>>,
    profiles: Vec<Profile>,
    tools: Vec<Arc<dyn RawTool>>,
    policy: Option<Arc<dyn Policy>>,
    private_paths: Vec<PathBuf>,
    sandbox: Sandbox,
    threads: Option<Threads>,
    files: Option<Arc<dyn Files>>,
    command_hooks: Option<Arc<dyn HookRunner>>,
    mcp: Option<Arc<dyn McpLauncher>>,
    clock: Arc<dyn Clock>,
    ids: Arc<dyn Ids>,
}

impl RuntimeBuilder {
    fn new() -> Self {
        Self {
            store: None,
            model: Arc::new(Echo::new()),
            home: None,
            resolver: None,
            settings: Settings::default(),
            rules: HostRules { modes: builtin_modes(), ..HostRules::default() },
            error: None,
            hooks: Vec::new(),
            profiles: Vec::new(),
            tools: Vec::new(),
            policy: None,
            private_paths: Vec::new(),
            sandbox: Sandbox::new(),
            threads: None,
            files: None,
            command_hooks: None,
            mcp: None,
            clock: Arc::new(SystemClock::new()),
            ids: Arc::new(RandomIds),
        }
    }

    /// Sets the store for sessions and catalogs, such as [`Sqlite`](crate::Sqlite) or [`Memory`].
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// Sets the model of every tenant that has none of its own. Those tenants share its API key.
    pub fn model(self, model: impl Model) -> Self {
        Self { model: Arc::new(model), ..self }
    }

    /// Sets the home folder. Its `tenants/ID/` holds each tenant's `SYSTEM.md`, `agents/`,
    /// `skills/`, `workspace/` and copies of its plugins. Without a home, tenants have no files.
    ///
    /// Unless a [store](Self::store) is set, sessions are kept in `onbook.db` there.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Sets the resolver, which supplies each tenant's settings when the tenant is first needed.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Some(Box::new(resolver)), ..self }
    }

    /// Adds a mode, or replaces the mode that has the same id.
    pub fn mode(mut self, mode: Mode) -> Self {
        match self.rules.modes.iter_mut().find(|existing| existing.id == mode.id) {
            Some(existing) => *existing = mode,
            None => self.rules.modes.push(mode),
        }
        self
    }

    /// Adds a context hook. Hooks run in the order in which they were added.
    pub fn context_hook(mut self, hook: impl ContextHook) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Adds a tool for the agents of every tenant, unless their profiles exclude it.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(Arc::new(Typed::new(tool)));
        self
    }

    /// Offers only these of the built-in tools, whatever a tenant, a profile, a plugin or a client asks for.
    /// They are `read`, `write`, `edit`, `glob`, `grep`, `shell`, `skill`, `task` and `exit_plan`.
    pub fn builtin_tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        match BuiltinTools::only(names) {
            Ok(tools) => self.rules.builtin_tools = tools,
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    /// Sets a [rule for tools](TenantBuilder::tool_rule) in every tenant. A tenant can only be stricter.
    pub fn tool_rule(mut self, pattern: impl Into<String>, rule: ToolRule) -> Self {
        self.rules.tool_rules.0.insert(pattern.into(), rule);
        self
    }

    /// Sets the policy that decides whether a tool call runs, needs permission or is refused.
    pub fn policy(self, policy: impl Policy) -> Self {
        Self { policy: Some(Arc::new(policy)), ..self }
    }

    /// Keeps the built-in tools out of a file or folder, such as one that holds keys.
    ///
    /// The path is also not read as part of a plugin or a project, unless the plugin or project lies
    /// wholly inside it. The store is always private, and tools also stay out of the tenants'
    /// folders in the home.
    pub fn private(mut self, path: impl Into<PathBuf>) -> Self {
        self.private_paths.push(path.into());
        self
    }

    /// Sets which paths the `shell` tool's commands may write to and which variables they inherit.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox, ..self }
    }

    /// Sets the text that opens every system prompt of every tenant. No profile removes it, and it
    /// has no variables.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.rules.instructions = text.into();
        self
    }

    /// Adds a profile, which outranks a project's or a plugin's of the same name. One named `default`
    /// replaces the built-in template, and its tools are the most that theirs can have.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profiles.push(profile);
        self
    }

    /// How long a mutation, a request or a new agent waits for convergence. The default is 30 s.
    pub fn convergence_timeout(mut self, limit: Duration) -> Self {
        self.settings.convergence_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// What agents do when the definition of their profile changes. By default, they follow it.
    pub fn profile_updates(mut self, choice: ProfileUpdates) -> Self {
        self.settings.profile_updates = choice;
        self
    }

    /// How many generations of each tenant's catalog are kept with their files, for
    /// [rollbacks](super::Plugins::rollback). The one in force counts. By default, 50.
    pub fn keep_generations(mut self, count: NonZeroUsize) -> Self {
        self.settings.keep_generations = count.get();
        self
    }

    /// What a turn does when its agent cannot be brought up to date: the
    /// [convergence timeout](Self::convergence_timeout) has passed, its profile has gone, the catalog
    /// cannot be read, or a context hook has failed. By default, it fails and sends nothing.
    pub fn on_stale(mut self, choice: OnStale) -> Self {
        self.settings.on_stale = choice;
        self
    }

    /// How long an unused session stays in memory. The default is 5 minutes.
    pub fn idle_unload(mut self, after: Duration) -> Self {
        self.settings.idle_unload = after.min(MAX_TIMEOUT);
        self
    }

    /// The timeout for one operation of the store or the file system. The default is 60 s.
    pub fn io_timeout(mut self, limit: Duration) -> Self {
        self.settings.io_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// The timeout for fetching a plugin's git repository. The default is 5 minutes.
    pub fn fetch_timeout(mut self, limit: Duration) -> Self {
        self.settings.fetch_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// The timeout for one tool call. The default is 10 minutes.
    pub fn tool_timeout(mut self, limit: Duration) -> Self {
        self.settings.tool_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// How long a tool call waits for an input, such as an approval, before it fails. The default is one day.
    pub fn permission_timeout(mut self, limit: Duration) -> Self {
        self.settings.permission_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// Whether turns outlive this process. If so, it hands its turns over when it shuts down, and goes
    /// on with those that such a process has left in the store. By default, a turn whose process ends
    /// is interrupted.
    ///
    /// A tenant's turns resume once it has been opened, or at once if there is a
    /// [resolver](Self::resolver).
    pub fn resume_turns(mut self, resumes: bool) -> Self {
        self.settings.resumes_turns = resumes;
        self
    }

    /// How long after its last record a turn is still resumed. One that waits for an input has no such
    /// limit. The default is one hour.
    pub fn resume_within(mut self, limit: Duration) -> Self {
        self.settings.resume_within = limit.min(MAX_TIMEOUT);
        self
    }

    /// How often the store is asked for turns to resume, and for answers and cancels that other
    /// processes have stored. The default is 250 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval.clamp(Duration::from_millis(1), MAX_TIMEOUT);
        self
    }

    /// The timeout for one call of a context hook or of the policy. The default is 5 s.
    pub fn hook_timeout(mut self, limit: Duration) -> Self {
        self.settings.hook_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// How long a model request may go without making progress. The default is 5 minutes.
    pub fn model_timeout(mut self, limit: Duration) -> Self {
        self.settings.model_timeout = limit.min(MAX_TIMEOUT);
        self
    }

    /// For how long a model request is retried after a transient failure. The default is 2 minutes.
    pub fn model_retry_time(mut self, limit: Duration) -> Self {
        self.settings.model_retry_time = limit.min(MAX_TIMEOUT);
        self
    }

    /// Also bounds how many times it is retried on each model. By default only the time is bounded.
    pub fn model_retries(mut self, retries: u32) -> Self {
        self.settings.model_retries = Some(retries);
        self
    }

    /// The most tokens that a request and its answer may have together, for every model that has no
    /// [window of its own](super::ConfiguredModel::context_window). By default each model's server is
    /// asked, and 128,000 is assumed if it does not say.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.settings.context_window = Some(tokens);
        self
    }

    /// The most tokens of recent history that a compaction keeps. The default is an eighth of the
    /// context window.
    pub fn compaction_tail(mut self, tokens: u64) -> Self {
        self.settings.compaction_tail = Some(tokens);
        self
    }

    /// Sets the limits on sizes and counts.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// How many threads the actors run on. The default is one for each core.
    pub fn workers(self, count: NonZeroUsize) -> Self {
        Self { threads: Some(Threads::Own(count)), ..self }
    }

    /// Checks the settings and starts the worker threads.
    pub async fn start(self) -> Result<Runtime> {
        self.validate()?;
        let home = self.home.as_deref().map(absolute).transpose()?;
        let store: Arc<dyn Store> = match (self.store, &home) {
            (Some(store), _) => store,
            (None, Some(home)) => Arc::new(Sqlite::open(folders::store(home))?),
            (None, None) => Arc::new(Memory::new()),
        };
        let mut private_paths = Vec::new();
        for path in self.private_paths.into_iter().chain(store.paths()) {
            private_paths.push(absolute(&path)?);
        }
        let protected_paths = Arc::new(ProtectedPaths::new(home.clone(), private_paths.clone()));
        let key_files = protected_paths.key_files.clone();

        let mut tools = file_tools(protected_paths.clone());
        tools.push(shell_tool(protected_paths.clone(), self.sandbox.clone()));
        tools.extend(self.tools);
        let files = self.files.unwrap_or_else(|| {
            let disk = Disk::for_store(home.clone(), self.settings.limits.clone(), &*store);
            Arc::new(disk.avoiding(&private_paths).avoiding_keys(key_files.clone()))
        });
        let command_hooks =
            CommandHooks::new(home.clone(), protected_paths.clone(), self.sandbox.clone());
        #[cfg(feature = "mcp")]
        let mcp = onbook_adapters::Mcp::new(home.clone(), protected_paths, self.sandbox);
        #[cfg(not(feature = "mcp"))]
        let mcp = onbook_adapters::NoMcp;

        let config = RuntimeConfig {
            settings: self.settings,
            is_tool_alias: Some(is_tool_alias),
            context_hooks: self.hooks,
            tools,
            policy: self.policy,
            profiles: self.profiles,
            os: std::env::consts::OS.to_owned(),
            shell: shell_name().to_owned(),
        };
        let deps = RuntimeDeps {
            config: Arc::new(config),
            rules: tokio::sync::watch::Sender::new(self.rules.into()),
            store,
            files,
            clock: self.clock,
            ids: self.ids,
            command_hooks: self.command_hooks.unwrap_or_else(|| Arc::new(command_hooks)),
            mcp: self.mcp.unwrap_or_else(|| Arc::new(mcp)),
            metrics: Arc::default(),
            backoff: SharedBackoff::default(),
            draining: false.into(),
            suspect_turn: tokio::sync::Semaphore::new(1),
        };
        let config_loader = TenantConfigLoader { model: self.model, home, resolver: self.resolver };
        let threads = self.threads.unwrap_or_else(|| {
            Threads::Own(std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN))
        });
        if let Threads::Own(count) = threads {
            share_connections(count);
        }
        Ok(Runtime {
            engine: Engine::start(deps, Arc::new(config_loader), threads)?.into(),
            key_files,
        })
    }

    /// What can be replaced in a running runtime.
    #[cfg(feature = "cli")]
    pub(super) fn into_rules(self) -> Result<HostRules> {
        self.validate()?;
        Ok(self.rules)
    }

    fn validate(&self) -> Result<()> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        if self.settings.context_window == Some(0) {
            return Err(Error::invalid("context_window is 0; give the model's size in tokens"));
        }
        check_model(&*self.model)?;
        for profile in &self.profiles {
            check_profile(profile)?;
        }
        for tool in &self.tools {
            check_tool(tool.info())?;
        }
        let mut hook_names = BTreeSet::new();
        for hook in &self.hooks {
            if !hook_names.insert(hook.name()) {
                let name = Error::quote(hook.name());
                let message = format!("two context hooks are named {name}; rename one");
                return Err(Error::invalid(message));
            }
        }
        Ok(())
    }
}

/// For Onbook's own program and tests. Not part of the stable API.
#[doc(hidden)]
impl RuntimeBuilder {
    /// Opening a tenant then stores no edits to its files. Only a reload does.
    pub fn without_publishing(mut self) -> Self {
        self.settings.publishes_files_on_open = false;
        self
    }

    pub fn files(self, files: impl Files) -> Self {
        Self { files: Some(Arc::new(files)), ..self }
    }

    pub fn command_hooks(self, runner: impl HookRunner) -> Self {
        Self { command_hooks: Some(Arc::new(runner)), ..self }
    }

    pub fn mcp(self, launcher: impl McpLauncher) -> Self {
        Self { mcp: Some(Arc::new(launcher)), ..self }
    }

    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    pub fn ids(self, ids: impl Ids) -> Self {
        Self { ids: Arc::new(ids), ..self }
    }

    /// Runs the actors on the caller's `LocalSet`, so that a paused tokio clock applies to them.
    pub fn on_this_thread(self) -> Self {
        Self { threads: Some(Threads::Caller), ..self }
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map_err(|error| Error::invalid(format!("{path:?} is not a usable path: {error}")))
}
