//! What the host has chosen for the whole runtime.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use onbook_protocol::{Hash, Limits, OnStale, Profile, ProfileUpdates, TextEncoding, ToolSet};
use tokio::sync::{Semaphore, watch};

use super::HostRules;
use crate::{
    backoff::SharedBackoff,
    metrics::Metrics,
    ports::{Clock, ContextHook, Files, HookRunner, Ids, McpLauncher, Policy, RawTool, Store},
};

/// The ports, configuration and metrics that all tenants share.
pub struct RuntimeDeps {
    pub config: Arc<RuntimeConfig>,
    /// Each tenant's plugin service takes them from here into its snapshots.
    pub rules: watch::Sender<Arc<HostRules>>,
    pub store: Arc<dyn Store>,
    pub files: Arc<dyn Files>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn Ids>,
    pub command_hooks: Arc<dyn HookRunner>,
    pub mcp: Arc<dyn McpLauncher>,
    /// The sum of all tenants' metrics.
    pub metrics: Arc<Metrics>,
    pub backoff: SharedBackoff,
    /// Set when no more turns may start.
    pub draining: AtomicBool,
    /// Has one permit, which a turn holds while it runs after two crashes.
    pub suspect_turn: Semaphore,
}

impl RuntimeDeps {
    pub fn rules(&self) -> Arc<HostRules> {
        self.rules.borrow().clone()
    }

    /// A hash of the texts and tools that this process gives every tenant. Nodes should agree on it.
    pub(crate) fn config_hash(&self) -> Hash {
        let rules = self.rules();
        let modes = Vec::from_iter(rules.modes.iter().map(|it| (&it.id, &it.enter, &it.leave)));
        let tools =
            ToolSet(self.config.tools.iter().map(|it| it.info().definition.clone()).collect());
        let ceilings = format!("{:?} {:?}", rules.builtin_tools, rules.tool_rules);
        let content =
            (rules.instructions.trim(), &self.config.profiles, modes, tools.encode(), ceilings);
        Hash::of(&serde_json::to_vec(&content).unwrap_or_default())
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Whether this process takes on turns that have lost their own.
    pub(crate) fn is_resuming(&self) -> bool {
        self.config.settings.resumes_turns && !self.is_draining()
    }
}

#[derive(Default)]
pub struct RuntimeConfig {
    pub settings: Settings,
    /// In the order in which they run.
    pub context_hooks: Vec<Arc<dyn ContextHook>>,
    /// Of two tools with one name, the later is used.
    pub tools: Vec<Arc<dyn RawTool>>,
    pub policy: Option<Arc<dyn Policy>>,
    /// One named `default` replaces the built-in template.
    pub profiles: Vec<Profile>,
    /// The values of `${os}` and `${shell}`.
    pub os: String,
    pub shell: String,
    /// Whether a name is another agent program's for one of the built-in tools.
    pub is_tool_alias: Option<fn(&str) -> bool>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a mutation, a request or a new agent waits for convergence.
    pub convergence_timeout: Duration,
    pub on_stale: OnStale,
    pub profile_updates: ProfileUpdates,
    /// Whether opening a tenant stores the edits to its files as a new generation.
    pub publishes_files_on_open: bool,
    /// How many generations of a catalog are kept, the newest included.
    pub keep_generations: usize,
    /// How long a session stays in memory unused.
    pub idle_unload: Duration,
    /// How long the store or the file system may take over one operation.
    pub io_timeout: Duration,
    /// How long a plugin's repository may take to arrive.
    pub fetch_timeout: Duration,
    /// How long one context hook, or the policy, may take.
    pub hook_timeout: Duration,
    /// How long one tool call may run. A `task` is bounded by its own steps instead.
    pub tool_timeout: Duration,
    /// How long a call waits for an input.
    pub permission_timeout: Duration,
    /// Whether turns outlive this process, and whether it goes on with those of others.
    pub resumes_turns: bool,
    /// How old the last record of a turn that does not wait may be, for it to be resumed.
    pub resume_within: Duration,
    /// How often the store is asked for turns to resume, and for other processes' answers and cancels.
    pub poll_interval: Duration,
    /// How long a model may go without making progress.
    pub model_timeout: Duration,
    /// For how long a request is tried again after a transient failure.
    pub model_retry_time: Duration,
    /// A bound on the number of those retries.
    pub model_retries: Option<u32>,
    /// In tokens, for each model that has none of its own.
    pub context_window: Option<u64>,
    /// The tokens of recent history that a compaction keeps. By default, an eighth of the window.
    pub compaction_tail: Option<u64>,
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            convergence_timeout: Duration::from_secs(30),
            on_stale: OnStale::default(),
            profile_updates: ProfileUpdates::default(),
            publishes_files_on_open: true,
            keep_generations: 50,
            idle_unload: Duration::from_secs(300),
            io_timeout: Duration::from_secs(60),
            fetch_timeout: Duration::from_secs(300),
            hook_timeout: Duration::from_secs(5),
            tool_timeout: Duration::from_secs(600),
            permission_timeout: Duration::from_secs(24 * 60 * 60),
            resumes_turns: false,
            resume_within: Duration::from_secs(60 * 60),
            poll_interval: Duration::from_millis(250),
            model_timeout: Duration::from_secs(300),
            model_retry_time: Duration::from_secs(120),
            model_retries: None,
            context_window: None,
            compaction_tail: None,
            limits: Limits::default(),
        }
    }
}
