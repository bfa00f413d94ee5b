//! The signature of every public function and method. `this` stands for `self`.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::Router;
use onbook::{model::*, server::*, testing::*, *};
use serde_json::{Map, Value};
use tokio::net::TcpListener;

/// Defines, for each signature, a function that passes its arguments to the method of that name.
macro_rules! methods {
    ($owner:ty:) => {};
    ($owner:ty: fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $output:ty)?; $($rest:tt)*) => {
        const _: () = {
            fn check($($arg: $type),*) $(-> $output)? {
                <$owner>::$name($($arg),*)
            }
        };
        methods!($owner: $($rest)*);
    };
    (
        $owner:ty:
        async fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $output:ty)?; $($rest:tt)*
    ) => {
        const _: () = {
            async fn check($($arg: $type),*) $(-> $output)? {
                <$owner>::$name($($arg),*).await
            }
        };
        methods!($owner: $($rest)*);
    };
}

methods! { Action:
    fn as_str(this: Action) -> &'static str;
}

methods! { Agent:
    async fn compact(this: &Agent) -> Result<()>;
    async fn end(this: &Agent) -> Result<()>;
    async fn fork(this: &Agent) -> Result<Agent>;
    async fn prompt(this: &Agent, prompt: impl Into<Prompt>) -> Result<Turn>;
    async fn transcript(this: &Agent) -> Result<Vec<TranscriptMessage>>;
    fn id(this: &Agent) -> AgentId;
}

methods! { Answer:
    fn and_call(this: Answer, tool: impl Into<String>, arguments: Value) -> Answer;
    fn and_failure(this: Answer, error: ModelError) -> Answer;
    fn and_text(this: Answer, text: impl Into<String>) -> Answer;
    fn call(tool: impl Into<String>, arguments: Value) -> Answer;
    fn empty() -> Answer;
    fn failure(error: ModelError) -> Answer;
    fn json(value: Value) -> Answer;
    fn reasoning(text: impl Into<String>) -> Answer;
    fn stop(this: Answer, reason: StopReason) -> Answer;
    fn text(text: impl Into<String>) -> Answer;
    fn usage(this: Answer, usage: Usage) -> Answer;
}

methods! { Anthropic:
    fn api_key(this: Anthropic, key: impl Into<String>) -> Anthropic;
    fn base_url(this: Anthropic, url: &str) -> Result<Anthropic>;
    fn extra_body(this: Anthropic, fields: Map<String, Value>) -> Result<Anthropic>;
    fn header(this: Anthropic, name: &str, value: &str) -> Result<Anthropic>;
    fn max_output_tokens(this: Anthropic, tokens: u64) -> Anthropic;
    fn named(this: Anthropic, name: impl Into<String>) -> Anthropic;
    fn native_updates(this: Anthropic, enabled: bool) -> Anthropic;
    fn new(model: impl Into<String>) -> Anthropic;
    fn overflow_wording(this: Anthropic, text: impl Into<String>) -> Anthropic;
    fn thinking(this: Anthropic, thinking: Thinking) -> Anthropic;
}

methods! { CallId:
    fn as_str(this: &CallId) -> &str;
}

methods! { Caller:
    fn agent(this: &Caller) -> AgentId;
    fn cwd(this: &Caller) -> &Path;
    fn folders(this: &Caller) -> &[PathBuf];
    fn has_folder(this: &Caller) -> bool;
    fn metadata(this: &Caller) -> &Metadata;
    fn mode(this: &Caller) -> &ModeId;
    fn session(this: &Caller) -> &SessionId;
    fn tenant(this: &Caller) -> &TenantId;
    fn user(this: &Caller) -> Option<&str>;
    fn user_folder(this: &Caller) -> Option<&Path>;
    fn workspace(this: &Caller) -> Option<&Path>;
}

methods! { ChangeKind:
    fn as_str(this: ChangeKind) -> &'static str;
}

methods! { Changes:
    async fn next(this: &mut Changes) -> Option<Change>;
}

methods! { ClientTool:
    fn effect(this: ClientTool, effect: Effect) -> ClientTool;
    fn new(name: impl Into<String>, about: impl Into<String>, parameters: Value) -> ClientTool;
}

methods! { ConfiguredModel:
    fn context_window(this: ConfiguredModel, tokens: u64) -> ConfiguredModel;
    fn fallback(this: ConfiguredModel, model: impl Model) -> ConfiguredModel;
    fn new(model: impl Model) -> ConfiguredModel;
    fn price(this: ConfiguredModel, price: Price) -> ConfiguredModel;
    fn settings(this: ConfiguredModel, settings: ModelSettings) -> ConfiguredModel;
}

methods! { ConversationItem:
    fn for_user(this: ConversationItem) -> Option<ConversationItem>;
}

methods! { Cost:
    fn amount(this: Cost) -> f64;
    fn billionths(this: Cost) -> u64;
    fn from_billionths(count: u64) -> Cost;
    fn new(amount: f64) -> Result<Cost>;
}

methods! { Diff:
    fn new(path: impl Into<PathBuf>, old: Option<String>, new: String) -> Diff;
}

methods! { Difference:
    fn as_str(this: Difference) -> &'static str;
}

methods! { Echo:
    fn new() -> Echo;
}

methods! { Effect:
    fn as_str(this: Effect) -> &'static str;
}

methods! { Effort:
    fn as_str(this: Effort) -> &'static str;
}

methods! { Error:
    fn code(this: &Error) -> ErrorCode;
    fn for_user(this: Error) -> Error;
    fn invalid(message: impl Into<String>) -> Error;
    fn model_failure(this: &Error) -> Option<&ModelFailure>;
    fn new(code: ErrorCode, message: impl Into<String>) -> Error;
    fn turn(this: &Error) -> Option<TurnId>;
}

methods! { ErrorCode:
    fn as_str(this: ErrorCode) -> &'static str;
}

methods! { Expiry<'static>:
    async fn run(this: Expiry<'static>) -> Result<Expired>;
    fn dry_run(this: Expiry<'static>) -> Expiry<'static>;
    fn on_progress(
        this: Expiry<'static>,
        on_progress: impl FnMut(Expired) + Send + 'static,
    ) -> Expiry<'static>;
}

methods! { Event:
    fn for_user(this: Event) -> Option<Event>;
}

methods! { FailureKind:
    fn as_str(this: FailureKind) -> &'static str;
}

methods! { HookContext:
    fn caller(this: &HookContext) -> &Caller;
    fn told(this: &HookContext) -> Option<&str>;
}

methods! { Identity:
    fn acting_in(this: Identity, tenant: TenantId) -> Result<Identity>;
    fn admin(tenant: TenantId, user: Option<String>) -> Identity;
    fn confined_to(this: &Identity) -> Option<&str>;
    fn name(this: &Identity) -> Option<&str>;
    fn operator(user: Option<String>) -> Identity;
    fn role(this: &Identity) -> UserRole;
    fn tenant(this: &Identity) -> &TenantId;
    fn user(tenant: TenantId, name: impl Into<String>) -> Identity;
}

methods! { Input:
    fn call(this: &Input) -> &ToolUse;
    fn id(this: &Input) -> &InputId;
}

methods! { InputAnswer:
    fn by(this: InputAnswer, name: impl Into<String>) -> InputAnswer;
    fn error(text: impl Into<String>) -> InputAnswer;
    fn reject(reason: impl Into<String>) -> InputAnswer;
    fn result(text: impl Into<String>) -> InputAnswer;
}

methods! { InputId:
    fn session(this: &InputId) -> &SessionId;
}

methods! { Inputs:
    async fn answer(this: &Inputs, id: &InputId, answer: impl Into<InputAnswer>) -> Result<()>;
    async fn list(this: &Inputs) -> Result<Vec<Input>>;
    async fn page(this: &Inputs, after: Option<&InputId>, limit: usize) -> Result<Vec<Input>>;
}

methods! { McpServer:
    fn cwd(this: McpServer, folder: impl Into<PathBuf>) -> McpServer;
    fn env(this: McpServer, name: impl Into<String>, value: impl Into<String>) -> McpServer;
    fn header(this: McpServer, name: impl Into<String>, value: impl Into<String>) -> McpServer;
    fn http(name: impl Into<String>, url: impl Into<String>) -> McpServer;
    fn only_tools(this: McpServer, names: impl IntoIterator<Item = impl Into<String>>) -> McpServer;
    fn start_timeout(this: McpServer, limit: Duration) -> McpServer;
    fn stdio(
        name: impl Into<String>,
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> McpServer;
    fn tool_timeout(this: McpServer, limit: Duration) -> McpServer;
    fn without_tools(
        this: McpServer,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> McpServer;
}

methods! { Memory:
    fn connect(this: &Memory) -> Memory;
    fn new() -> Memory;
}

methods! { Mode:
    fn allow(this: Mode, effects: impl IntoIterator<Item = Effect>) -> Mode;
    fn new(id: &str, name: impl Into<String>) -> Result<Mode>;
    fn on_enter(this: Mode, text: impl Into<String>) -> Mode;
    fn on_leave(this: Mode, text: impl Into<String>) -> Mode;
}

methods! { ModeId:
    fn as_str(this: &ModeId) -> &str;
    fn is_default(this: &ModeId) -> bool;
    fn plan() -> ModeId;
}

methods! { ModelSettings:
    fn effort(this: ModelSettings, effort: Effort) -> ModelSettings;
    fn max_output_tokens(this: ModelSettings, tokens: u64) -> ModelSettings;
    fn max_steps(this: ModelSettings, steps: usize) -> ModelSettings;
    fn temperature(this: ModelSettings, temperature: f64) -> ModelSettings;
}

methods! { Moment:
    fn date(this: Moment) -> String;
    fn new(unix_ms: i64, offset_seconds: i32) -> Moment;
    fn unix_ms(this: Moment) -> i64;
}

methods! { OnStale:
    fn as_str(this: OnStale) -> &'static str;
}

methods! { OpenAi:
    fn api(this: OpenAi, api: OpenAiApi) -> OpenAi;
    fn api_key(this: OpenAi, key: impl Into<String>) -> OpenAi;
    fn base_url(this: OpenAi, url: &str) -> Result<OpenAi>;
    fn cache_markers(this: OpenAi, enabled: bool) -> OpenAi;
    fn extra_body(this: OpenAi, fields: Map<String, Value>) -> Result<OpenAi>;
    fn header(this: OpenAi, name: &str, value: &str) -> Result<OpenAi>;
    fn max_output_tokens(this: OpenAi, tokens: u64) -> OpenAi;
    fn named(this: OpenAi, name: impl Into<String>) -> OpenAi;
    fn native_updates(this: OpenAi, enabled: bool) -> OpenAi;
    fn new(model: impl Into<String>) -> OpenAi;
    fn overflow_wording(this: OpenAi, text: impl Into<String>) -> OpenAi;
    fn vendor(this: OpenAi, name: &str) -> Result<OpenAi>;
}

methods! { Origin:
    fn as_str(this: Origin) -> &'static str;
}

methods! { Period:
    fn as_str(this: Period) -> &'static str;
}

methods! { Permission:
    fn input(this: &Permission) -> &Input;
    fn answer(this: &Permission, approval: Approval);
    fn call(this: &Permission) -> &ToolUse;
    fn choices(this: &Permission) -> &'static [Approval];
}

methods! { Plugin:
    fn command(this: Plugin, name: &str, description: &str, text: &str) -> Plugin;
    fn instructions(this: Plugin, text: &str) -> Plugin;
    fn new(id: impl Into<String>) -> Plugin;
    fn profile(this: Plugin, profile: Profile) -> Plugin;
    fn skill(this: Plugin, name: &str, description: &str, text: &str) -> Plugin;
    fn version(this: Plugin, version: impl Into<String>) -> Plugin;
}

methods! { PluginFormat:
    fn as_str(this: PluginFormat) -> &'static str;
}

methods! { PluginId:
    fn as_str(this: &PluginId) -> &str;
}

methods! { PluginList:
    fn for_user(this: PluginList) -> PluginList;
}

methods! { PluginUpdates:
    fn as_str(this: PluginUpdates) -> &'static str;
}

methods! { Plugins:
    async fn commands(this: &Plugins) -> Result<Vec<CommandSummary>>;
    async fn disable(this: &Plugins, id: impl AsRef<str>) -> Result<Report>;
    async fn enable(this: &Plugins, id: impl AsRef<str>) -> Result<Report>;
    async fn history(this: &Plugins, before: Option<u64>, limit: usize) -> Result<Vec<PastChange>>;
    async fn install(this: &Plugins, source: impl AsRef<Path>) -> Result<Report>;
    async fn install_from_memory(this: &Plugins, plugin: Plugin) -> Result<Report>;
    async fn install_with_progress(
        this: &Plugins,
        source: impl AsRef<Path>,
        on_progress: impl FnMut(Progress),
    ) -> Result<Report>;
    async fn instructions(this: &Plugins) -> Result<Vec<(PluginId, String)>>;
    async fn list(this: &Plugins) -> Result<PluginList>;
    async fn reload(this: &Plugins) -> Result<Report>;
    async fn reload_one(this: &Plugins, id: impl AsRef<str>) -> Result<Report>;
    async fn reload_replacing_files(this: &Plugins) -> Result<Report>;
    async fn remove(this: &Plugins, id: impl AsRef<str>) -> Result<Report>;
    async fn repair(this: &Plugins) -> Result<Report>;
    async fn set_mcp(
        this: &Plugins,
        id: impl AsRef<str>,
        server: &str,
        enabled: bool,
    ) -> Result<Report>;
    async fn update(this: &Plugins, id: impl AsRef<str>) -> Result<Report>;
    async fn rollback(this: &Plugins, generation: Option<u64>) -> Result<Report>;
    async fn compare(this: &Plugins, from: u64, to: u64) -> Result<Comparison>;
    async fn exposure(
        this: &Plugins,
        generation: u64,
        after: Option<&SessionId>,
        limit: usize,
    ) -> Result<Vec<ExposedSession>>;
    async fn marketplace(this: &Plugins, source: impl AsRef<Path>) -> Result<Marketplace>;
    async fn text(this: &Plugins, id: impl AsRef<str>) -> Result<String>;
    fn change(this: &Plugins) -> ChangeList;
    fn changes(this: &Plugins) -> Changes;
    fn join_barrier(this: &Plugins, participant: impl Participant);
    fn on_behalf_of(this: Plugins, client: &Identity) -> Plugins;
}

methods! { ChangeList:
    async fn apply(this: ChangeList) -> Result<Report>;
    async fn plan(this: ChangeList) -> Result<Plan>;
    fn configure(this: ChangeList, id: impl AsRef<str>, values: Vec<(&str, Option<&str>)>) -> ChangeList;
    fn disable(this: ChangeList, id: impl AsRef<str>) -> ChangeList;
    fn enable(this: ChangeList, id: impl AsRef<str>) -> ChangeList;
    fn if_digest(this: ChangeList, digest: impl Into<String>) -> ChangeList;
    fn if_generation(this: ChangeList, generation: u64) -> ChangeList;
    fn install(this: ChangeList, source: impl Into<InstallSource>) -> ChangeList;
    fn reload(this: ChangeList) -> ChangeList;
    fn remove(this: ChangeList, id: impl AsRef<str>) -> ChangeList;
    fn rollback(this: ChangeList, generation: Option<u64>, force: bool) -> ChangeList;
    fn set_mcp(this: ChangeList, id: impl AsRef<str>, server: &str, enabled: bool) -> ChangeList;
    fn update(this: ChangeList, id: impl AsRef<str>) -> ChangeList;
    fn update_all(this: ChangeList) -> ChangeList;
}

methods! { InstallSource:
    fn marketplace(source: impl AsRef<Path>, name: impl Into<String>) -> InstallSource;
    fn zip(file_name: &str, bytes: impl Into<Vec<u8>>) -> InstallSource;
}

methods! { Plan:
    async fn apply(this: Plan) -> Result<Report>;
}

#[cfg(feature = "postgres")]
methods! { Postgres:
    async fn connect(url: &str) -> Result<Postgres>;
}

methods! { PrefixBreak:
    fn as_str(this: PrefixBreak) -> &'static str;
}

methods! { Preview:
    fn at(this: Preview, path: impl Into<PathBuf>) -> Preview;
    fn detail(this: Preview, text: impl Into<String>) -> Preview;
    fn diff(this: Preview, diff: Diff) -> Preview;
    fn new(kind: ToolKind, title: impl Into<String>) -> Preview;
}

methods! { Price:
    fn cache_write(this: Price, price: f64) -> Result<Price>;
    fn cached(this: Price, price: f64) -> Result<Price>;
    fn new(input: f64, output: f64) -> Result<Price>;
}

methods! { Profile:
    fn description(this: Profile, description: impl Into<String>) -> Profile;
    fn disallowed_tools(
        this: Profile,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Profile;
    fn model(this: Profile, name: &str) -> Profile;
    fn new(name: &str, template: &str) -> Profile;
    fn plugins(this: Profile, plugins: bool) -> Profile;
    fn settings(this: Profile, settings: ModelSettings) -> Profile;
    fn tools(this: Profile, names: impl IntoIterator<Item = impl Into<String>>) -> Profile;
}

methods! { Prompt:
    fn key(this: Prompt, key: impl Into<String>) -> Prompt;
    fn audio(this: Prompt, media_type: &str, base64: impl Into<String>) -> Prompt;
    fn file(this: Prompt, name: &str, media_type: &str, base64: impl Into<String>) -> Prompt;
    fn image(this: Prompt, media_type: &str, base64: impl Into<String>) -> Prompt;
    fn new(text: impl Into<String>) -> Prompt;
    fn output_schema(this: Prompt, schema: Value) -> Prompt;
    fn settings(this: Prompt, settings: ModelSettings) -> Prompt;
    fn text(this: Prompt, text: impl Into<String>) -> Prompt;
}

methods! { PromptSource:
    fn as_str(this: PromptSource) -> &'static str;
}

methods! { RecordedRequest:
    fn texts(this: &RecordedRequest, origin: Origin) -> Vec<&str>;
    fn tool_names(this: &RecordedRequest) -> Vec<&str>;
}

methods! { Remind:
    fn is_trusted(this: &Remind) -> bool;
    fn new(state: impl Into<String>, text: impl Into<String>) -> Remind;
    fn state(this: &Remind) -> &str;
    fn text(this: &Remind) -> &str;
    fn untrusted(this: Remind) -> Remind;
}

methods! { ReminderReason:
    fn as_str(this: ReminderReason) -> &'static str;
}

methods! { RequestSection:
    fn as_str(this: RequestSection) -> &'static str;
}

methods! { Role:
    fn as_str(this: Role) -> &'static str;
}

methods! { Runtime:
    async fn authenticate(this: &Runtime, secret: &str) -> Result<Option<Token>>;
    async fn delete_tenant(this: &Runtime, id: impl AsRef<str>) -> Result<()>;
    async fn nodes_with_other_config(this: &Runtime) -> Result<Vec<String>>;
    async fn set_instructions(this: &Runtime, text: impl Into<String>) -> Result<()>;
    async fn shutdown(this: &Runtime) -> Result<()>;
    async fn stored_tenants(this: &Runtime) -> Result<Vec<TenantId>>;
    fn builder() -> RuntimeBuilder;
    fn expire_sessions(this: &Runtime, tenant: impl AsRef<str>, age: Duration) -> Expiry<'_>;
    fn tenant(this: &Runtime, id: impl AsRef<str>) -> TenantBuilder;
}

methods! { RuntimeBuilder:
    async fn start(this: RuntimeBuilder) -> Result<Runtime>;
    fn builtin_tools(this: RuntimeBuilder, names: impl IntoIterator<Item = impl Into<String>>) -> RuntimeBuilder;
    fn compaction_tail(this: RuntimeBuilder, tokens: u64) -> RuntimeBuilder;
    fn context_hook(this: RuntimeBuilder, hook: impl ContextHook) -> RuntimeBuilder;
    fn context_window(this: RuntimeBuilder, tokens: u64) -> RuntimeBuilder;
    fn convergence_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn fetch_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn home(this: RuntimeBuilder, folder: impl Into<PathBuf>) -> RuntimeBuilder;
    fn hook_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn idle_unload(this: RuntimeBuilder, after: Duration) -> RuntimeBuilder;
    fn instructions(this: RuntimeBuilder, text: impl Into<String>) -> RuntimeBuilder;
    fn io_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn limits(this: RuntimeBuilder, limits: Limits) -> RuntimeBuilder;
    fn mode(this: RuntimeBuilder, mode: Mode) -> RuntimeBuilder;
    fn model(this: RuntimeBuilder, model: impl Model) -> RuntimeBuilder;
    fn model_retries(this: RuntimeBuilder, retries: u32) -> RuntimeBuilder;
    fn model_retry_time(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn model_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn on_stale(this: RuntimeBuilder, choice: OnStale) -> RuntimeBuilder;
    fn permission_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn policy(this: RuntimeBuilder, policy: impl Policy) -> RuntimeBuilder;
    fn poll_interval(this: RuntimeBuilder, interval: Duration) -> RuntimeBuilder;
    fn private(this: RuntimeBuilder, path: impl Into<PathBuf>) -> RuntimeBuilder;
    fn profile(this: RuntimeBuilder, profile: Profile) -> RuntimeBuilder;
    fn keep_generations(this: RuntimeBuilder, count: NonZeroUsize) -> RuntimeBuilder;
    fn profile_updates(this: RuntimeBuilder, choice: ProfileUpdates) -> RuntimeBuilder;
    fn resolver(this: RuntimeBuilder, resolver: impl Resolver) -> RuntimeBuilder;
    fn resume_turns(this: RuntimeBuilder, resumes: bool) -> RuntimeBuilder;
    fn resume_within(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn sandbox(this: RuntimeBuilder, sandbox: Sandbox) -> RuntimeBuilder;
    fn tool(this: RuntimeBuilder, tool: impl Tool) -> RuntimeBuilder;
    fn tool_rule(this: RuntimeBuilder, pattern: impl Into<String>, rule: ToolRule) -> RuntimeBuilder;
    fn tool_timeout(this: RuntimeBuilder, limit: Duration) -> RuntimeBuilder;
    fn workers(this: RuntimeBuilder, count: NonZeroUsize) -> RuntimeBuilder;
}

methods! { Sandbox:
    fn confine_writes(this: Sandbox, confine_writes: bool) -> Sandbox;
    fn new() -> Sandbox;
    fn pass_env(this: Sandbox, name: impl Into<String>) -> Sandbox;
    fn readable(this: Sandbox, path: impl Into<PathBuf>) -> Sandbox;
    fn user_network(this: Sandbox, user_network: bool) -> Sandbox;
    fn writable(this: Sandbox, path: impl Into<PathBuf>) -> Sandbox;
}

methods! { ScriptedModel:
    fn named(this: ScriptedModel, name: impl Into<String>) -> ScriptedModel;
    fn new(answers: impl IntoIterator<Item = Answer>) -> ScriptedModel;
    fn push(this: &ScriptedModel, answer: Answer);
    fn remaining(this: &ScriptedModel) -> usize;
    fn requests(this: &ScriptedModel) -> Vec<RecordedRequest>;
}

methods! { Session:
    async fn cancel(this: &Session);
    async fn cancel_turn(this: &Session, id: TurnId) -> Result<()>;
    async fn clear_revert(this: &Session) -> Result<Reverted>;
    async fn command(this: &Session, line: impl Into<Prompt>) -> Result<Turn>;
    async fn commit_revert(this: &Session) -> Result<()>;
    async fn compact(this: &Session) -> Result<()>;
    async fn context(this: &Session) -> Result<BTreeMap<String, String>>;
    async fn delete(this: &Session) -> Result<()>;
    async fn export(this: &Session) -> Result<String>;
    async fn fork(this: &Session) -> Result<Session>;
    async fn fork_in(this: &Session, cwd: impl Into<PathBuf>) -> Result<Session>;
    async fn has_command(this: &Session, name: &str) -> Result<bool>;
    async fn inspect(this: &Session) -> Result<Inspection>;
    async fn messages(
        this: &Session, before: Option<u64>, limit: usize,
    ) -> Result<Vec<ConversationItem>>;
    async fn messages(this: &Session, before: Option<u64>, limit: usize) -> Result<Vec<ConversationItem>>;
    async fn move_to(this: &Session, cwd: impl Into<PathBuf>) -> Result<()>;
    async fn prompt(this: &Session, prompt: impl Into<Prompt>) -> Result<Turn>;
    async fn reload(this: &Session) -> Result<()>;
    async fn remove_context(this: &Session, name: impl Into<String>) -> Result<()>;
    async fn request(this: &Session, id: u64) -> Result<RebuiltRequest>;
    async fn requests(
        this: &Session,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<RequestSummary>>;
    async fn resume_turn(this: &Session, id: TurnId) -> Result<Turn>;
    async fn revert(this: &Session, message: MessageId) -> Result<Reverted>;
    async fn revert_history(this: &Session, message: MessageId) -> Result<()>;
    async fn set_client_tools(
        this: &Session, tools: impl IntoIterator<Item = ClientTool>,
    ) -> Result<()>;
    async fn set_context(this: &Session, name: impl Into<String>, text: impl Into<String>) -> Result<()>;
    async fn set_folders(this: &Session, folders: impl IntoIterator<Item = PathBuf>) -> Result<()>;
    async fn set_mode(this: &Session, id: impl AsRef<str>) -> Result<()>;
    async fn set_model(this: &Session, name: &str) -> Result<()>;
    async fn set_plugin_updates(this: &Session, choice: PluginUpdates) -> Result<()>;
    async fn set_profile(this: &Session, name: &str) -> Result<()>;
    async fn set_settings(this: &Session, settings: ModelSettings) -> Result<()>;
    async fn set_title(this: &Session, title: &str) -> Result<()>;
    async fn start_agent(this: &Session, profile: &str) -> Result<Agent>;
    async fn steer(this: &Session, prompt: impl Into<Prompt>) -> Result<Steered>;
    async fn subscribe(this: &Session) -> Result<Updates>;
    async fn subscribe_after(this: &Session, cursor: u64) -> Result<Updates>;
    async fn summary(this: &Session) -> Result<SessionSummary>;
    async fn synthetic(this: &Session, text: &str, wake: bool) -> Result<MessageId>;
    async fn synthetic_once(this: &Session, key: &str, text: &str, wake: bool) -> Result<MessageId>;
    async fn transcript(this: &Session) -> Result<Vec<TranscriptMessage>>;
    async fn turn(this: &Session, id: TurnId) -> Result<TurnSummary>;
    async fn turns(
        this: &Session, before: Option<TurnId>, limit: usize,
    ) -> Result<Vec<TurnSummary>>;
    async fn unload(this: &Session);
    async fn usage(this: &Session) -> Result<Usage>;
    fn agent(this: &Session, id: AgentId) -> Agent;
    fn id(this: &Session) -> &SessionId;
    fn set_mcp_servers(this: &Session, servers: impl IntoIterator<Item = McpServer>);
}

methods! { SessionId:
    fn as_str(this: &SessionId) -> &str;
}

methods! { SessionOptions:
    fn title(this: SessionOptions, title: impl Into<String>) -> SessionOptions;
    fn client_tool(this: SessionOptions, tool: ClientTool) -> SessionOptions;
    fn context(this: SessionOptions, name: impl Into<String>, text: impl Into<String>) -> SessionOptions;
    fn default() -> SessionOptions;
    fn folder(this: SessionOptions, path: impl Into<PathBuf>) -> SessionOptions;
    fn metadata(this: SessionOptions, metadata: Metadata) -> SessionOptions;
    fn mode(this: SessionOptions, id: impl Into<String>) -> SessionOptions;
    fn model(this: SessionOptions, name: impl Into<String>) -> SessionOptions;
    fn new(cwd: impl Into<PathBuf>) -> SessionOptions;
    fn plugin_updates(this: SessionOptions, choice: PluginUpdates) -> SessionOptions;
    fn profile(this: SessionOptions, name: impl Into<String>) -> SessionOptions;
    fn settings(this: SessionOptions, settings: ModelSettings) -> SessionOptions;
    fn user(this: SessionOptions, name: impl Into<String>) -> SessionOptions;
}

methods! { Sessions:
    async fn create(this: &Sessions, options: SessionOptions) -> Result<Session>;
    async fn import(this: &Sessions, export: &str) -> Result<Session>;
    async fn list(
        this: &Sessions,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>>;
    async fn list_of(
        this: &Sessions,
        user: impl Into<String>,
        after: Option<&SessionSummary>,
        limit: usize,
    ) -> Result<Vec<SessionSummary>>;
    async fn open(this: &Sessions, id: impl AsRef<str>) -> Result<Session>;
    fn get(this: &Sessions, id: impl AsRef<str>) -> Result<Session>;
}

methods! { Severity:
    fn as_str(this: Severity) -> &'static str;
}

methods! { ShownOutput:
    fn take(this: &mut ShownOutput) -> String;
}

methods! { Sqlite:
    fn open(path: impl AsRef<Path>) -> Result<Sqlite>;
}

methods! { StopReason:
    fn as_str(this: StopReason) -> &'static str;
}

methods! { Stored:
    fn diff(this: &Stored) -> Option<Diff>;
    fn cwd(this: &Stored) -> &Path;
    fn diff(this: &Stored) -> Option<Diff>;
    fn message(this: &Stored) -> MessageView<'_>;
}

methods! { Tenant:
    async fn erase_user(this: &Tenant, user: &str) -> Result<ErasedUser>;
    async fn usage(this: &Tenant, query: UsageQuery) -> Result<Vec<UsageTotal>>;
    async fn user_folder(this: &Tenant, user: &str) -> Result<PathBuf>;
    fn id(this: &Tenant) -> &TenantId;
    fn inputs(this: &Tenant) -> Inputs;
    fn models(this: &Tenant) -> Vec<String>;
    fn modes(this: &Tenant) -> Vec<Mode>;
    fn plugins(this: &Tenant) -> Plugins;
    fn profiles(this: &Tenant) -> Vec<String>;
    fn sessions(this: &Tenant) -> Sessions;
    fn tokens(this: &Tenant) -> Tokens;
    fn workspace(this: &Tenant) -> Option<PathBuf>;
}

methods! { TenantBuilder:
    async fn open(this: TenantBuilder) -> Result<Tenant>;
    fn allow_commands(this: TenantBuilder, allowed: bool) -> TenantBuilder;
    fn allowed_hosts(
        this: TenantBuilder,
        hosts: impl IntoIterator<Item = impl Into<String>>,
    ) -> TenantBuilder;
    fn builtin_tools(this: TenantBuilder, names: impl IntoIterator<Item = impl Into<String>>) -> TenantBuilder;
    fn context_hook(this: TenantBuilder, hook: impl ContextHook) -> TenantBuilder;
    fn cost_quota(this: TenantBuilder, cost: Cost, period: Period) -> TenantBuilder;
    fn max_concurrent_turns(this: TenantBuilder, limit: usize) -> TenantBuilder;
    fn max_connections(this: TenantBuilder, limit: usize) -> TenantBuilder;
    fn max_sessions(this: TenantBuilder, limit: usize) -> TenantBuilder;
    fn mcp_server(this: TenantBuilder, server: McpServer) -> TenantBuilder;
    fn model(this: TenantBuilder, model: impl Model) -> TenantBuilder;
    fn other_model(this: TenantBuilder, model: impl Model) -> TenantBuilder;
    fn plugin_secret(
        this: TenantBuilder,
        plugin: &str,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> TenantBuilder;
    fn plugin_env(
        this: TenantBuilder,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> TenantBuilder;
    fn plugin_updates(this: TenantBuilder, choice: PluginUpdates) -> TenantBuilder;
    fn policy(this: TenantBuilder, policy: impl Policy) -> TenantBuilder;
    fn profile(this: TenantBuilder, profile: Profile) -> TenantBuilder;
    fn reset(this: TenantBuilder) -> TenantBuilder;
    fn shared_workspace(this: TenantBuilder, is_shared: bool) -> TenantBuilder;
    fn token_quota(this: TenantBuilder, tokens: u64, period: Period) -> TenantBuilder;
    fn tool(this: TenantBuilder, tool: impl Tool) -> TenantBuilder;
    fn tool_rule(this: TenantBuilder, pattern: impl Into<String>, rule: ToolRule) -> TenantBuilder;
    fn user_cost_quota(this: TenantBuilder, cost: Cost, period: Period) -> TenantBuilder;
    fn user_project_files(this: TenantBuilder, are_read: bool) -> TenantBuilder;
    fn user_token_quota(this: TenantBuilder, tokens: u64, period: Period) -> TenantBuilder;
    fn workspace(this: TenantBuilder, folder: impl Into<PathBuf>) -> TenantBuilder;
}

methods! { TenantId:
    fn as_str(this: &TenantId) -> &str;
    fn is_default(this: &TenantId) -> bool;
}

methods! { TestCaller:
    fn agent(this: TestCaller, agent: AgentId) -> TestCaller;
    fn caller(this: &TestCaller) -> Caller;
    fn cwd(this: TestCaller, folder: impl Into<PathBuf>) -> TestCaller;
    fn folder(this: TestCaller, folder: impl Into<PathBuf>) -> TestCaller;
    fn hook_context(this: &TestCaller, told: Option<&str>) -> HookContext;
    fn metadata(this: TestCaller, metadata: Metadata) -> TestCaller;
    fn mode(this: TestCaller, mode: ModeId) -> TestCaller;
    fn new() -> TestCaller;
    fn session(this: TestCaller, session: SessionId) -> TestCaller;
    fn tenant(this: TestCaller, tenant: TenantId) -> TestCaller;
    fn tool_context(this: &TestCaller) -> (ToolContext, ShownOutput);
    fn user(this: TestCaller, name: impl Into<String>) -> TestCaller;
    fn user_folder(this: TestCaller, folder: impl Into<PathBuf>) -> TestCaller;
    fn without_folder(this: TestCaller) -> TestCaller;
    fn workspace(this: TestCaller, folder: impl Into<PathBuf>) -> TestCaller;
}

methods! { Tokens:
    async fn create(this: &Tokens, role: UserRole, user: Option<&str>) -> Result<(String, Token)>;
    async fn create_expiring(
        this: &Tokens,
        role: UserRole,
        user: Option<&str>,
        lifetime: Duration,
    ) -> Result<(String, Token)>;
    async fn list(this: &Tokens) -> Result<Vec<Token>>;
    async fn revoke(this: &Tokens, id: impl AsRef<str>) -> Result<()>;
}

methods! { ToolContext:
    fn call_id(this: &ToolContext) -> &CallId;
    async fn show(this: &ToolContext, text: impl Into<String>);
    fn caller(this: &ToolContext) -> &Caller;
    fn result_bytes(this: &ToolContext) -> usize;
}

methods! { ToolKind:
    fn as_str(this: ToolKind) -> &'static str;
}

methods! { ToolOutput:
    fn diff(this: ToolOutput, diff: Diff) -> ToolOutput;
    fn error(text: impl Into<String>) -> ToolOutput;
    fn image(this: ToolOutput, media_type: &str, base64: impl Into<String>) -> ToolOutput;
    fn images(this: &ToolOutput) -> Vec<(&str, &str)>;
    fn is_error(this: &ToolOutput) -> bool;
    fn shown_diff(this: &ToolOutput) -> Option<&Diff>;
    fn text(this: ToolOutput, text: impl Into<String>) -> ToolOutput;
    fn to_text(this: &ToolOutput) -> String;
}

methods! { Turn:
    fn id(this: &Turn) -> TurnId;
    async fn finish(this: Turn) -> Result<Outcome>;
    async fn next(this: &mut Turn) -> Option<Event>;
    async fn output(this: Turn) -> Result<Vec<u8>>;
    fn cancel(this: &Turn);
}

methods! { TurnSummary:
    fn for_user(this: TurnSummary) -> TurnSummary;
}

methods! { Updates:
    async fn next(this: &mut Updates) -> Option<Update>;
}

methods! { Usage:
    fn new(input: u64, cached: u64, output: u64) -> Usage;
    fn with_cache_write(this: Usage, tokens: u64) -> Usage;
    fn with_reasoning(this: Usage, tokens: u64) -> Usage;
}

methods! { UsageGroup:
    fn as_str(this: UsageGroup) -> &'static str;
}

methods! { UsageQuery:
    fn by(groups: impl IntoIterator<Item = UsageGroup>) -> UsageQuery;
    fn from(this: UsageQuery, first: Day) -> UsageQuery;
    fn model(this: UsageQuery, name: impl Into<String>) -> UsageQuery;
    fn session(this: UsageQuery, id: &SessionId) -> UsageQuery;
    fn to(this: UsageQuery, last: Day) -> UsageQuery;
    fn user(this: UsageQuery, name: impl Into<String>) -> UsageQuery;
}

methods! { UserRole:
    fn as_str(this: UserRole) -> &'static str;
    fn includes(this: UserRole, other: UserRole) -> bool;
}

methods! { Via:
    fn as_str(this: Via) -> &'static str;
}

methods! { Warning:
    fn for_user(this: Warning) -> Warning;
}

methods! { WarningCode:
    fn as_str(this: WarningCode) -> &'static str;
}

methods! { MessageView<'static>:
    fn call(this: MessageView<'static>) -> Option<&'static CallId>;
    fn id(this: MessageView<'static>) -> MessageId;
    fn is_error(this: MessageView<'static>) -> bool;
    fn model(this: MessageView<'static>) -> Option<&'static str>;
    fn origin(this: MessageView<'static>) -> Origin;
    fn role(this: MessageView<'static>) -> Role;
    fn text(this: MessageView<'static>) -> String;
}

methods! { ModelError:
    fn new(failure: Failure, message: impl Into<String>) -> ModelError;
    fn transient(message: impl Into<String>) -> ModelError;
    fn with_kind(this: ModelError, kind: FailureKind) -> ModelError;
    fn with_status(this: ModelError, status: u16) -> ModelError;
}

methods! { Jwt:
    fn algorithms(this: Jwt, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Jwt>;
    fn role_claim(this: Jwt, name: impl Into<String>) -> Jwt;
    fn tenant_claim(this: Jwt, name: impl Into<String>) -> Jwt;
    fn user_claim(this: Jwt, name: impl Into<String>) -> Jwt;
    fn with_key_file(path: impl Into<PathBuf>, issuer: impl Into<String>, audience: impl Into<String>) -> Result<Jwt>;
    fn with_key_url(url: &str, issuer: impl Into<String>, audience: impl Into<String>) -> Result<Jwt>;
}

methods! { Server:
    fn jwt(this: Server, jwt: Jwt) -> Server;
    async fn advertise(this: &Server, address: &str) -> Result<()>;
    async fn drain(this: &Server, deadline: Duration) -> Result<()>;
    async fn serve(this: &Server, listener: TcpListener, app: Router);
    fn allowed_origins(this: Server, origins: impl IntoIterator<Item = impl AsRef<str>>) -> Server;
    fn authenticate(this: Server, authenticate: impl Authenticate) -> Server;
    fn client_timeout(this: Server, timeout: Duration) -> Server;
    fn max_connections(this: Server, limit: usize) -> Server;
    fn metrics_secret(this: Server, secret: impl AsRef<[u8]>) -> Server;
    fn new(runtime: Runtime) -> Server;
}

// The rest have signatures that the macro cannot express.

async fn check(folder: impl AsRef<Path>, limits: Limits) -> PluginSummary {
    check_plugin(folder, limits).await
}

fn stores(builder: RuntimeBuilder, memory: Memory, sqlite: Sqlite) -> RuntimeBuilder {
    builder.store(memory).store(sqlite)
}

#[cfg(feature = "postgres")]
fn postgres_store(builder: RuntimeBuilder, postgres: Postgres) -> RuntimeBuilder {
    builder.store(postgres)
}

fn routers<S: Clone + Send + Sync + 'static>(server: &Server) -> [Router<S>; 3] {
    [server.router(), server.console_router(), server.metrics_router()]
}

fn system<'a>(request: Request<'a>) -> impl Iterator<Item = &'a str> + Clone {
    request.system()
}

fn tools<'a>(request: Request<'a>) -> impl Iterator<Item = ToolSpec<'a>> + Clone {
    request.tools()
}

fn messages<'a>(
    request: Request<'a>,
) -> impl DoubleEndedIterator<Item = MessageView<'a>> + ExactSizeIterator + Clone {
    request.messages()
}

fn parts<'a>(message: MessageView<'a>) -> impl Iterator<Item = PartView<'a>> {
    message.parts()
}

fn output<T: schemars::JsonSchema>(prompt: Prompt) -> Prompt {
    prompt.output::<T>()
}

const _: fn(&str, Value, Effect) -> ToolUse = tool_use;

fn provided_methods(model: &dyn Model, settings: &ModelSettings) {
    let _: &ModelOptions = model.options();
    let _: std::result::Result<(), String> = model.check_settings(settings);
    let _window: futures_util::future::BoxFuture<'_, Option<u64>> = model.stated_window();
    let _: Option<u64> = model.endpoint_id();
}
