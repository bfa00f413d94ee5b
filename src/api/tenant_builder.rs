use std::{path::PathBuf, sync::Arc};

use onbook_actors::{
    BuiltinTools, ConfigChange, Engine, Quota, QuotaHolder, QuotaLimit, TenantConfig, ToolRule,
    ports::{ContextHook, Model, Policy, RawTool, ToolInfo},
};
use onbook_adapters::{Tool, Typed};
use onbook_protocol::{
    Cost, Error, McpServer, Period, PluginUpdates, Profile, Result, TenantId, ToolDefinition,
};

use super::{configured_model::check_model, tenant::Tenant};

/// Configures and opens a [`Tenant`]. If the tenant is already open, only the settings that are
/// given here change.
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
    /// `None` in the builder that a resolver is given, which must not be opened.
    engine: Option<Arc<Engine>>,
    /// The tenant's id, or the first error in the builder's arguments.
    id: Result<TenantId>,
    reset: bool,
    changes: Vec<ConfigEdit>,
}

type ConfigEdit = Box<dyn Fn(&mut TenantConfig) + Send + Sync>;

impl TenantBuilder {
    pub(super) fn new(engine: Option<Arc<Engine>>, id: &str) -> Self {
        Self { engine, id: id.parse(), reset: false, changes: Vec::new() }
    }

    /// Sets the tenant's default model, in place of the runtime's.
    pub fn model(mut self, model: impl Model) -> Self {
        self.id = self.id.and_then(|id| check_model(&model).map(|()| id));
        let model = Arc::new(model);
        self.with(move |config| config.model = model.clone())
    }

    /// Adds a model that the tenant's sessions and profiles can choose by name.
    pub fn other_model(mut self, model: impl Model) -> Self {
        self.id = self.id.and_then(|id| check_model(&model).map(|()| id));
        let model = Arc::new(model);
        self.with(move |config| {
            config.other_models.retain(|existing| existing.name() != model.name());
            config.other_models.push(model.clone());
        })
    }

    /// Confines the tenant to a folder: its working directories and plugin sources must be inside.
    ///
    /// If the runtime has a [home](super::RuntimeBuilder::home), every tenant but `default` is
    /// confined to its `workspace/` there unless this says otherwise.
    pub fn workspace(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.with(move |config| {
            config.workspace.folder = Some(folder.clone());
            config.workspace.is_named = true;
            config.workspace.confines_tenant = true;
        })
    }

    /// With `true`, clients with the `user` role share the whole workspace. By default, each has only its
    /// [own folder](Tenant::user_folder).
    pub fn shared_workspace(self, is_shared: bool) -> Self {
        self.with(move |config| config.workspace.user_rules.is_shared = is_shared)
    }

    /// With `true`, AGENTS.md files and skills are read from the folders of confined users, who can then
    /// write a part of their own system prompts. Profiles never are.
    pub fn user_project_files(self, are_read: bool) -> Self {
        self.with(move |config| config.workspace.user_rules.has_project_files = are_read)
    }

    /// Offers only these of the built-in tools, whatever a profile, a plugin or a client asks for. The
    /// [runtime's list](super::RuntimeBuilder::builtin_tools) applies too.
    pub fn builtin_tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let tools = BuiltinTools::only(names);
        self.id = self.id.and_then(|id| tools.clone().map(|_| id));
        let tools = tools.unwrap_or_default();
        self.with(move |config| config.builtin_tools = tools.clone())
    }

    /// Sets how plugin changes reach all of the tenant's sessions. Sessions cannot override it.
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
    /// Requests that are already running still finish, so usage can exceed the quota by their cost.
    pub fn token_quota(self, tokens: u64, period: Period) -> Self {
        self.quota(QuotaHolder::Tenant, QuotaLimit::Tokens(tokens), period)
    }

    /// Like [`token_quota`](Self::token_quota), for what the requests cost. A model that has no
    /// [price](super::ConfiguredModel::price) is then refused.
    pub fn cost_quota(self, cost: Cost, period: Period) -> Self {
        self.quota(QuotaHolder::Tenant, QuotaLimit::Cost(cost), period)
    }

    /// Like [`token_quota`](Self::token_quota), for each [user's](super::SessionOptions::user) sessions.
    pub fn user_token_quota(self, tokens: u64, period: Period) -> Self {
        self.quota(QuotaHolder::EachUser, QuotaLimit::Tokens(tokens), period)
    }

    /// Like [`cost_quota`](Self::cost_quota), for each [user's](super::SessionOptions::user) sessions.
    pub fn user_cost_quota(self, cost: Cost, period: Period) -> Self {
        self.quota(QuotaHolder::EachUser, QuotaLimit::Cost(cost), period)
    }

    /// Whether the tenant may run programs: the shell, plugins' hooks and stdio MCP servers. By
    /// default, only the `default` tenant may.
    pub fn allow_commands(self, allowed: bool) -> Self {
        self.with(move |config| config.allow_commands = Some(allowed))
    }

    /// The hosts that the tenant's remote MCP servers and git sources may be on, each as `host`,
    /// `host:port` or `*.domain`. By default, the `default` tenant may use any host and the others
    /// none.
    pub fn allowed_hosts(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let hosts: Vec<_> = hosts.into_iter().map(Into::into).collect();
        self.with(move |config| config.allowed_hosts = Some(hosts.clone()))
    }

    /// Sets an environment variable for all of the tenant's plugins, such as a token for their MCP
    /// servers. Plugins see none of this process's own secrets.
    pub fn plugin_env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        let value = value.into();
        self.with(move |config| {
            config.plugin_env.insert(name.clone(), value.clone());
        })
    }

    /// Gives one plugin a value that no other sees, and that is neither stored nor put in a prompt. `name` is
    /// one of the plugin's [settings](crate::PluginSetting), or else an environment variable for its programs.
    pub fn plugin_secret(
        self,
        plugin: &str,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        let plugin = plugin.to_owned();
        let name = name.into();
        let value = value.into();
        self.with(move |config| {
            config
                .plugin_secrets
                .entry(plugin.clone())
                .or_default()
                .insert(name.clone(), value.clone());
        })
    }

    /// Adds an MCP server for the tenant's sessions, or replaces the one with the same name.
    pub fn mcp_server(self, server: McpServer) -> Self {
        self.with(move |config| {
            config.servers.retain(|existing| existing.name != server.name);
            config.servers.push(server.clone());
        })
    }

    /// Adds a tool for the tenant's agents, or replaces the one with the same name.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let tool: Arc<dyn RawTool> = Arc::new(Typed::new(tool));
        self.id = self.id.and_then(|id| check_tool(tool.info()).map(|()| id));
        self.with(move |config| upsert(&mut config.tools, &tool, |tool| tool.info().name()))
    }

    /// Adds a context hook, or replaces the one with the same name. The tenant's hooks run after the
    /// runtime's.
    pub fn context_hook(self, hook: impl ContextHook) -> Self {
        let hook: Arc<dyn ContextHook> = Arc::new(hook);
        self.with(move |config| upsert(&mut config.hooks, &hook, |hook| hook.name()))
    }

    /// Sets the tenant's policy for tool calls. If the runtime has one too, the stricter verdict
    /// applies.
    pub fn policy(self, policy: impl Policy) -> Self {
        let policy = Arc::new(policy);
        self.with(move |config| config.policy = Some(policy.clone()))
    }

    /// Sets the rule for the tools whose names match `pattern`, in which `*` stands for any characters.
    /// A tool's own name outranks a pattern, and a longer pattern a shorter one. If a policy has a
    /// stricter verdict, that applies.
    pub fn tool_rule(self, pattern: impl Into<String>, rule: ToolRule) -> Self {
        let pattern = pattern.into();
        self.with(move |config| {
            config.tool_rules.0.insert(pattern.clone(), rule);
        })
    }

    /// Adds a profile. It takes precedence over plugins' profiles, but not over the tenant's files.
    /// A profile named `default` replaces the template.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.id = self.id.and_then(|id| check_profile(&profile).map(|()| id));
        self.with(move |config| upsert(&mut config.profiles, &profile, |profile| &profile.name))
    }

    /// Discards the settings of earlier builders. In one step, the tenant gets the runtime's
    /// defaults, a new answer from the [`Resolver`](super::Resolver), and this builder's settings.
    pub fn reset(self) -> Self {
        Self { reset: true, ..self }
    }

    /// Opens the tenant, which loads its catalog and reads its files.
    ///
    /// If the tenant is already open, this waits until its live sessions have the changed settings.
    /// With no changes, it is very cheap.
    pub async fn open(mut self) -> Result<Tenant> {
        let id = self.id.clone()?;
        let Some(engine) = self.engine.take() else {
            return Err(Error::invalid("a resolver returns its builder without opening it"));
        };
        let reset = self.reset;
        let change: Option<ConfigChange> = if self.changes.is_empty() {
            None
        } else {
            Some(Arc::new(move |config| {
                self.apply(config);
                config.is_changed_by_host = true;
            }))
        };
        Ok(Tenant { handle: engine.tenant(id, change, reset).await? })
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.id.clone()?;
        Ok(())
    }

    pub(super) fn apply(&self, config: &mut TenantConfig) {
        for change in &self.changes {
            change(config);
        }
    }

    fn quota(self, holder: QuotaHolder, limit: QuotaLimit, period: Period) -> Self {
        let quota = Quota { holder, limit, period };
        self.with(move |config| {
            config.quotas.retain(|existing| !existing.is_same_kind(&quota));
            config.quotas.push(quota);
        })
    }

    fn with(mut self, change: impl Fn(&mut TenantConfig) + Send + Sync + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }
}

/// Adds an item, or replaces the one with the same name. A replacement keeps its position, so that
/// setting the same thing twice does not change model requests.
fn upsert<T: Clone>(items: &mut Vec<T>, new: &T, name: fn(&T) -> &str) {
    match items.iter_mut().find(|existing| name(existing) == name(new)) {
        Some(existing) => *existing = new.clone(),
        None => items.push(new.clone()),
    }
}

pub(super) fn check_profile(profile: &Profile) -> Result<()> {
    let checked = profile.settings.as_ref().map_or(Ok(()), |settings| settings.validate());
    checked.map_err(|error| error.context(format_args!("profile {}", profile.name)))
}

/// Checks that model providers will accept a tool's name and schema.
pub(super) fn check_tool(tool: &ToolInfo) -> Result<()> {
    let name = tool.name();
    let requirement = if !ToolDefinition::is_valid_name(name) {
        "a name of up to 64 letters, digits, `_` and `-`"
    } else if tool.definition.schema()["type"] != "object" {
        "a struct with named fields as its arguments"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("tool {} needs {requirement}", Error::quote(name))))
}
