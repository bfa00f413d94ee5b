use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use onbook_actors::{
    Engine, RuntimeDeps, Settings, Threads, builtin_modes,
    ports::{Clock, ContextHook, Files, Ids, Model, Policy, RawTool, Store},
};
use onbook_adapters::{
    CommandHooks, Disk, Echo, Memory, ProtectedPaths, RandomIds, Sandbox, SystemClock, Tool, Typed,
    shell_name, shell_tool,
};
use onbook_protocol::{Error, Limits, Mode, OnStale, Profile, Result};

use super::{
    resolver::{Resolved, Resolver},
    runtime::Runtime,
    tenant_builder::check_tool,
};

/// Stands for "no deadline", and leaves room to add to any instant.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Sets a [`Runtime`] up. Left alone, it keeps sessions in memory and answers with [`Echo`].
#[must_use]
pub struct RuntimeBuilder {
    store: Arc<dyn Store>,
    model: Arc<dyn Model>,
    home: Option<PathBuf>,
    resolver: Option<Box<dyn Resolver>>,
    settings: Settings,
    modes: Vec<Mode>,
    hooks: Vec<Arc<dyn ContextHook>>,
    profiles: Vec<Profile>,
    tools: Vec<Arc<dyn RawTool>>,
    policy: Option<Arc<dyn Policy>>,
    private: Vec<PathBuf>,
    sandbox: Sandbox,
    threads: Option<Threads>,
    files: Option<Arc<dyn Files>>,
    clock: Arc<dyn Clock>,
    ids: Arc<dyn Ids>,
}

impl Runtime {
    /// Begins to set a runtime up.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder {
            store: Arc::new(Memory::new()),
            model: Arc::new(Echo::new()),
            home: None,
            resolver: None,
            settings: Settings::default(),
            modes: builtin_modes(),
            hooks: Vec::new(),
            profiles: Vec::new(),
            tools: Vec::new(),
            policy: None,
            private: Vec::new(),
            sandbox: Sandbox::new(),
            threads: None,
            files: None,
            clock: Arc::new(SystemClock::new()),
            ids: Arc::new(RandomIds),
        }
    }
}

impl RuntimeBuilder {
    /// Where sessions and catalogs are kept: [`Sqlite`](crate::Sqlite) or [`Memory`].
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Arc::new(store), ..self }
    }

    /// The model of every tenant that sets none of its own. Those tenants share its key.
    pub fn model(self, model: impl Model) -> Self {
        Self { model: Arc::new(model), ..self }
    }

    /// The folder whose `tenants/ID/` holds each tenant's `SYSTEM.md`, `agents/`, `skills/`,
    /// `workspace/` and copies of its plugins. Without one, tenants have no files of their own.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Asks the host for each tenant's settings when it is first needed.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Some(Box::new(resolver)), ..self }
    }

    /// Defines a mode, or replaces the one with its id.
    pub fn mode(mut self, mode: Mode) -> Self {
        match self.modes.iter_mut().find(|known| known.id == mode.id) {
            Some(known) => *known = mode,
            None => self.modes.push(mode),
        }
        self
    }

    /// Adds a hook. Hooks run in the order in which they were added.
    pub fn context_hook(mut self, hook: impl ContextHook) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Offers every tenant's agents a tool, unless their profiles leave it out.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(Arc::new(Typed::new(tool)));
        self
    }

    /// Sets the host's rule for which calls run, ask or are refused.
    pub fn policy(self, policy: impl Policy) -> Self {
        Self { policy: Some(Arc::new(policy)), ..self }
    }

    /// Keeps the built-in tools out of a file or folder, such as one that holds keys. Nor is it read
    /// as a part of a plugin or a project, unless that lies wholly inside it. The store is private
    /// already, and tools also stay out of the tenants' folders in the home.
    pub fn private(mut self, path: impl Into<PathBuf>) -> Self {
        self.private.push(path.into());
        self
    }

    /// Widens what the `shell` tool's commands may write and inherit.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox, ..self }
    }

    /// Adds a profile that ranks as built-in. One named `default` replaces the built-in template.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profiles.push(profile);
        self
    }

    /// How long a mutation, a request or a new agent waits for convergence. By default, 30 s.
    pub fn convergence_timeout(mut self, limit: Duration) -> Self {
        self.settings.convergence_timeout = limit.min(FOREVER);
        self
    }

    /// What a turn does when that wait runs out.
    pub fn on_stale(mut self, choice: OnStale) -> Self {
        self.settings.on_stale = choice;
        self
    }

    /// How long a session stays in memory unused. By default, 5 minutes.
    pub fn idle_unload(mut self, after: Duration) -> Self {
        self.settings.idle_unload = after.min(FOREVER);
        self
    }

    /// How long the store or the file system may take over one operation. By default, 60 s.
    pub fn io_timeout(mut self, limit: Duration) -> Self {
        self.settings.io_timeout = limit.min(FOREVER);
        self
    }

    /// How long a plugin's git repository may take to arrive. By default, 5 minutes.
    pub fn fetch_timeout(mut self, limit: Duration) -> Self {
        self.settings.fetch_timeout = limit.min(FOREVER);
        self
    }

    /// How long one tool call may run. By default, 10 minutes.
    pub fn tool_timeout(mut self, limit: Duration) -> Self {
        self.settings.tool_timeout = limit.min(FOREVER);
        self
    }

    /// How long a call waits for permission before it is refused. By default, a day.
    pub fn permission_timeout(mut self, limit: Duration) -> Self {
        self.settings.permission_timeout = limit.min(FOREVER);
        self
    }

    /// How long one context hook, or the policy, may take. By default, 5 s.
    pub fn hook_timeout(mut self, limit: Duration) -> Self {
        self.settings.hook_timeout = limit.min(FOREVER);
        self
    }

    /// How long a model may go without making progress. By default, 5 minutes.
    pub fn model_timeout(mut self, limit: Duration) -> Self {
        self.settings.model_timeout = limit.min(FOREVER);
        self
    }

    /// How often a request is tried again after a passing failure. By default, 3 times.
    pub fn model_retries(mut self, retries: u32) -> Self {
        self.settings.model_retries = retries;
        self
    }

    /// The tokens that a request and its answer may have together. By default, 128,000.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.settings.context_window = tokens;
        self
    }

    /// The most tokens of recent history that a compaction keeps. By default, an eighth of the
    /// context window.
    pub fn compaction_tail(mut self, tokens: u64) -> Self {
        self.settings.compaction_tail = Some(tokens);
        self
    }

    /// The bounds on sizes and counts.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// How many threads the actors run on. By default, one for each core.
    pub fn workers(self, count: NonZeroUsize) -> Self {
        Self { threads: Some(Threads::Own(count)), ..self }
    }

    /// Starts the workers.
    pub async fn start(self) -> Result<Runtime> {
        self.check()?;
        let Self { store, model, home, settings, modes, hooks, profiles, clock, ids, .. } = self;
        let home = home.as_deref().map(absolute).transpose()?;
        let private = self.private.into_iter().chain(store.paths()).map(|path| absolute(&path));
        let private = private.collect::<Result<Vec<_>>>()?;
        let protected = Arc::new(ProtectedPaths::new(home.clone(), private.clone()));
        let (tools, policy) = (
            [builtin_tools(protected.clone(), self.sandbox.clone()), self.tools].concat(),
            self.policy,
        );
        let files = self.files.unwrap_or_else(|| {
            Arc::new(
                Disk::for_store(home.clone(), settings.limits.clone(), &*store).avoiding(&private),
            )
        });
        let threads = self.threads.unwrap_or_else(|| {
            Threads::Own(std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN))
        });
        let os = std::env::consts::OS.to_owned();
        let shell = shell_name().to_owned();
        let host = RuntimeDeps {
            store,
            files,
            clock,
            ids,
            settings,
            modes,
            hooks,
            tools,
            policy,
            command_hooks: Arc::new(CommandHooks::new(
                home.clone(),
                protected.clone(),
                self.sandbox.clone(),
            )),
            servers: cfg_select! {
                feature = "mcp" => Arc::new(onbook_adapters::Mcp::new(home.clone(), protected, self.sandbox)),
                _ => Arc::new(onbook_adapters::NoMcp),
            },
            profiles,
            os,
            shell,
            meter: Arc::default(),
            draining: false.into(),
        };
        let defaults = Resolved { model, home: home.map(Into::into), resolver: self.resolver };
        Ok(Runtime { engine: Engine::start(host, Arc::new(defaults), threads)?.into() })
    }

    fn check(&self) -> Result<()> {
        if self.settings.context_window == 0 {
            return Err(Error::invalid("context_window is 0; give the model's size in tokens"));
        }
        self.tools.iter().try_for_each(|tool| check_tool(tool.info()))?;
        let mut names = BTreeSet::new();
        match self.hooks.iter().map(|hook| hook.name()).find(|name| !names.insert(*name)) {
            Some(name) => {
                let name = Error::quote(name);
                Err(Error::invalid(format!("two context hooks are named {name}; rename one")))
            }
            None => Ok(()),
        }
    }
}

/// The seams that Onbook's own tests use. They are no part of the stable API.
#[doc(hidden)]
impl RuntimeBuilder {
    pub fn files(self, files: impl Files) -> Self {
        Self { files: Some(Arc::new(files)), ..self }
    }

    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    pub fn ids(self, ids: impl Ids) -> Self {
        Self { ids: Arc::new(ids), ..self }
    }

    /// Runs the actors on the caller's `LocalSet`, where a paused clock reaches them.
    pub fn on_this_thread(self) -> Self {
        Self { threads: Some(Threads::Caller), ..self }
    }
}

fn builtin_tools(protected: Arc<ProtectedPaths>, sandbox: Sandbox) -> Vec<Arc<dyn RawTool>> {
    let mut tools = onbook_adapters::file_tools(protected.clone());
    tools.push(shell_tool(protected, sandbox));
    tools
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .map_err(|error| Error::invalid(format!("{path:?} is not a usable path: {error}")))
}
