//! Builders for the unit tests. Nothing here does I/O or needs a runtime.

use std::{
    fmt::Debug,
    path::Path,
    str::FromStr,
    sync::{Arc, mpsc},
};

use actix::{Actor, AsyncContext, Context, Handler, dev::ContextFut};
use futures_util::{FutureExt, StreamExt, stream};
use onbook_protocol::{
    AgentId, Answer, Approver, Binding, Block, Body, CallId, CatalogState, CommandHook,
    Confinement, Effect, Entry, ErrorCode, FORMAT_VERSION, Generation, Hash, HookEvent, InputKind,
    Library, Message, MessageId, Metadata, ModeId, Moment, Part, Plugin, PluginFormat,
    PluginUpdates, Preview, Profile, Purpose, Rebinding, Record, Reminder, ReminderReason, Result,
    SessionHeader, SessionId, Setting, Skill, StagedRevert, StoredInput, StoredTurn, TenantId,
    ToolCall, ToolDefinition, ToolKind, ToolResult, ToolUse, Topic, TurnId, TurnWork,
};
use serde_json::json;

use crate::{
    config::{HostRules, RuntimeConfig, Settings, TenantConfig},
    context::{ReminderFacts, builtin_modes},
    mailbox::{Command, FinishedRequest, SessionAddress, SessionCache, SessionView},
    plugins::mcp::StepTools,
    ports::{
        CatalogId, DeltaStream, HookError, Model, RawTool, Request, ToolContext, ToolInfo,
        ToolOutput,
    },
    prompt::{BindingCache, Project, ProjectSource, RefreshKind, RenderInputs, render},
    state::{AgentState, SessionInfo, SessionState, apply},
    tenant::TenantSnapshot,
};

pub const MAIN: AgentId = AgentId::MAIN;

/// Noon in UTC on 2026-03-14.
pub fn noon() -> Moment {
    Moment::new(1_773_489_600_000, 0)
}

pub fn id<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn catalog_id(generation: Generation) -> CatalogId {
    CatalogId { generation, hash: 0 }
}

pub fn error_code<T>(result: Result<T>) -> Option<ErrorCode> {
    result.err().map(|error| error.code())
}

pub fn user(text: &str) -> Body {
    Body::User([Part::Text(text.into())].into())
}

pub fn synthetic(text: &str) -> Body {
    Body::Synthetic(text.into())
}

/// A user's message with `bytes` of media.
pub fn media(media_type: &str, bytes: usize) -> Body {
    Body::User([Part::media(None, media_type, "A".repeat(bytes))].into())
}

/// A reminder whose text is its state.
pub fn reminder_on(topic: Topic, state: &str) -> Body {
    let reason = ReminderReason::First;
    Body::Reminder(Reminder {
        topic,
        state: state.into(),
        text: state.into(),
        reason,
        is_trusted: true,
    })
}

pub fn answer_of(blocks: impl IntoIterator<Item = Block>) -> Answer {
    Answer { model: "usual".into(), blocks: blocks.into_iter().collect() }
}

pub fn model_text(text: &str) -> Body {
    Body::Model(answer_of([Block::Text(text.into())]))
}

pub fn sealed_reasoning() -> Block {
    Block::Reasoning { text: "thinking".into(), seal: Some("seal".into()) }
}

pub fn tool_call(name: &str, arguments: &str) -> ToolCall {
    ToolCall { id: id("call"), name: name.into(), arguments: arguments.into() }
}

pub fn tool_result(call: &CallId, text: &str) -> ToolResult {
    ToolResult::new(call.clone(), [Part::Text(text.into())].into(), false)
}

/// Messages with the ids `m1`, `m2` and so on.
pub fn history(bodies: impl IntoIterator<Item = Body>) -> Vec<Message> {
    (1..).zip(bodies).map(|(seq, body)| Message { id: MessageId::at(seq), body }).collect()
}

/// One message for each letter, each of weight 100: user, answer, tool result, reminder, checkpoint.
pub fn history_of_kinds(kinds: &str) -> Vec<Message> {
    let text = "x".repeat(100 - user("").weight());
    history(kinds.chars().map(|kind| match kind {
        'u' => user(&text),
        'a' => model_text(&text),
        't' => Body::Tool(tool_result(&id("call"), &text)),
        'r' => reminder_on(Topic::Mode, &text),
        _ => Body::Checkpoint(text.as_str().into()),
    }))
}

/// The end of a request of the main agent's that had no answer.
pub fn finished(model: &str) -> FinishedRequest {
    FinishedRequest {
        agent: MAIN,
        model: model.into(),
        answer: None,
        usage: None,
        omitted: Vec::new(),
        is_truncated: false,
        is_final: false,
        window: None,
    }
}

pub fn texts(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| message.body.text()).collect()
}

pub fn entry_of(data: Record) -> Entry {
    Entry { v: FORMAT_VERSION, at: noon().unix_ms(), data }
}

pub fn waking(body: Body) -> Record {
    let placement = Default::default();
    Record::MessageAppended { agent: MAIN, body, placement, wakes: true, key: None }
}

pub fn stored_turn(number: u64, is_resumable: bool) -> StoredTurn {
    StoredTurn {
        id: TurnId::from_bits(number),
        agent: MAIN,
        work: TurnWork::Continue,
        prompt_hash: None,
        key: None,
        settings: None,
        output_schema: None,
        is_resumable,
        start: None,
        progress: Default::default(),
    }
}

pub fn tool_use(name: &str) -> ToolUse {
    ToolUse::new(&tool_call(name, "{}"), Effect::Write, Preview::new(ToolKind::Other, name))
}

pub fn revert_to(at: MessageId) -> StagedRevert {
    StagedRevert { at, earlier: None, files: Vec::new() }
}

/// An enabled plugin that was installed from `/plugins/NAME`.
pub fn plugin(name: &str, instructions: &str) -> Plugin {
    let source = Path::new("/plugins").join(name);
    let content = Hash::of(instructions.as_bytes());
    let mut plugin = Plugin::new(id(name), PluginFormat::Kimi, source, content);
    plugin.library.instructions = (!instructions.is_empty()).then(|| instructions.into());
    plugin
}

pub fn plugin_with_hook(name: &str) -> Plugin {
    let hook = CommandHook {
        name: "SessionStart".to_owned(),
        event: Some(HookEvent::SessionStart),
        matcher: None,
        condition: None,
        command: "true".to_owned(),
        timeout_ms: 1000,
    };
    Plugin { hooks: vec![hook], ..plugin(name, "") }
}

pub fn skill(name: &str, description: &str) -> Skill {
    Skill::new(name.to_owned(), description.to_owned(), "SKILL.md".into())
}

pub fn with_profiles(profiles: impl IntoIterator<Item = Profile>) -> Library {
    Library { profiles: Vec::from_iter(profiles), ..Library::default() }
}

pub fn fake_tool(name: &str, effect: Effect) -> Arc<dyn RawTool> {
    let definition = ToolDefinition::new(name, "A tool.", &json!({ "type": "object" })).into();
    let is_shell = name == "shell";
    Arc::new(FakeTool(ToolInfo {
        definition,
        effect,
        uses_folder: ["read", "write", "shell"].contains(&name),
        runs_commands: is_shell,
        confinable: is_shell,
    }))
}

struct FakeTool(ToolInfo);

#[async_trait::async_trait]
impl RawTool for FakeTool {
    fn info(&self) -> &ToolInfo {
        &self.0
    }

    fn preview(&self, arguments: &str, _: &Path) -> Result<Preview, String> {
        assert!(!arguments.contains("panic"), "the test asked for a panic");
        Ok(Preview::new(ToolKind::Read, format!("Run {}", self.0.name())))
    }

    async fn call(&self, _: &str, _: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok(ToolOutput::default())
    }
}

struct FakeModel(&'static str);

impl Model for FakeModel {
    fn name(&self) -> &str {
        self.0
    }

    fn stream(&self, _: Request<'_>) -> DeltaStream {
        stream::empty().boxed()
    }
}

fn host_rules() -> HostRules {
    HostRules { modes: builtin_modes(), ..HostRules::default() }
}

fn runtime_config(settings: Settings) -> RuntimeConfig {
    let tools = [("read", Effect::Read), ("write", Effect::Write), ("shell", Effect::Execute)];
    RuntimeConfig {
        settings,
        tools: tools.map(|(name, effect)| fake_tool(name, effect)).into(),
        os: "linux".to_owned(),
        shell: "bash".to_owned(),
        ..RuntimeConfig::default()
    }
}

/// A session and its tenant, as the pure functions see them.
///
/// The tenant starts at generation 1, with no plugins. It has the models `usual`, `fast` and
/// `smart`, and the tools `read`, `write` and `shell`. The log starts with a snapshot at record 1.
pub struct TestSession {
    pub id: SessionId,
    pub state: SessionState,
    pub log: Vec<Entry>,
    pub snapshot: Arc<TenantSnapshot>,
    pub cache: SessionCache,
    pub project: Arc<Project>,
    pub now: Moment,
}

impl TestSession {
    pub fn new() -> Self {
        Self::with_settings(Settings::default())
    }

    pub fn with_settings(settings: Settings) -> Self {
        let runtime = runtime_config(settings);
        let config = TenantConfig {
            other_models: vec![Arc::new(FakeModel("fast")), Arc::new(FakeModel("smart"))],
            ..TenantConfig::new(Arc::new(FakeModel("usual")))
        };
        let snapshot = TenantSnapshot::unloaded(
            TenantId::default(),
            runtime.into(),
            host_rules().into(),
            config,
            Arc::default(),
        )
        .with_catalog(Some(catalog_id(1)), CatalogState::default());

        let catalog = &snapshot.catalog;
        let header = SessionHeader {
            cwd: Some("/project".into()),
            user: Some("ann".to_owned()),
            confinement: Confinement::Never,
            earlier_users: Vec::new(),
            alias: None,
            metadata: Metadata::new(),
            created: noon(),
        };
        let source = ProjectSource::new(&header, Default::default());
        let project = Arc::new(Project { source, ..Project::default() });
        let profile = catalog.profiles.find(Profile::DEFAULT, &project).unwrap();
        let inputs = RenderInputs {
            catalog,
            project: &project,
            first_rendered_at: noon(),
            parent_tools: None,
        };
        let binding = render(&Profile::DEFAULT.into(), &profile, &profile.filter, &inputs);
        let main = AgentState::new(MAIN, None, binding.unwrap().into());
        let bindings = vec![(MAIN, BindingCache::new(profile, catalog))];

        let info = SessionInfo {
            settings: None,
            context: None,
            header: header.into(),
            title: None,
            updated: noon(),
            mode: ModeId::default(),
            plugin_updates: PluginUpdates::Live,
            model: None,
            profile: Profile::DEFAULT.into(),
            folders: Arc::default(),
            client_tools: Arc::default(),
        };
        let mut session = Self {
            id: id("s1"),
            state: SessionState::new(info, main),
            log: Vec::new(),
            snapshot: snapshot.into(),
            cache: SessionCache { project: Some(project.clone()), bindings },
            project,
            now: noon(),
        };
        session.apply(session.state.clone().into_snapshot());
        session
    }

    pub fn view(&self) -> SessionView<'_> {
        SessionView::new(&self.id, &self.state, self.snapshot.clone(), &self.cache, self.now)
    }

    pub fn facts(&self, agent: AgentId) -> ReminderFacts {
        self.view().reminder_facts(self.state.agent(agent).unwrap())
    }

    pub fn render_inputs(&self) -> RenderInputs<'_> {
        let catalog = &self.snapshot.catalog;
        RenderInputs {
            catalog,
            project: &self.project,
            first_rendered_at: noon(),
            parent_tools: None,
        }
    }

    /// The binding that a new agent with this profile would get.
    pub fn render(&self, name: &str) -> Result<Binding> {
        let profile = self.snapshot.catalog.profiles.find(name, &self.project)?;
        render(&name.into(), &profile, &profile.filter, &self.render_inputs())
    }

    pub fn step_tools(&self) -> StepTools {
        StepTools {
            snapshot: self.snapshot.clone(),
            servers: Vec::new(),
            has_skipped_servers: false,
        }
    }

    /// The texts of the main agent's visible history.
    pub fn visible(&self) -> Vec<String> {
        texts(&self.state.main.transcript)
    }

    /// Publishes the next generation.
    pub fn set_catalog(&mut self, state: CatalogState) {
        let next = catalog_id(self.snapshot.generation() + 1);
        self.snapshot = self.snapshot.with_catalog(Some(next), state).into();
    }

    pub fn set_tenant_files(&mut self, tenant: Library) {
        self.set_catalog(CatalogState { tenant, ..self.snapshot.catalog.state.clone() });
    }

    pub fn set_project(&mut self, library: Library) {
        self.project = Project { source: self.project.source.clone(), library }.into();
        self.cache.project = Some(self.project.clone());
    }

    /// Gives the tenant the host's usual rules with this change.
    pub fn change_rules(&mut self, change: impl FnOnce(&mut HostRules)) {
        let mut rules = host_rules();
        change(&mut rules);
        let config = TenantConfig::clone(&self.snapshot.config);
        self.snapshot = self.snapshot.with_config(config, rules.into()).into();
    }

    /// Restores the session in a process whose host has made this change to the usual configuration.
    pub fn restart(&mut self, change: impl FnOnce(&mut RuntimeConfig)) {
        let TenantSnapshot { id, config, catalog, .. } = &*self.snapshot;
        let mut runtime = runtime_config(self.snapshot.settings().clone());
        change(&mut runtime);
        let config = TenantConfig::clone(config);
        self.snapshot = TenantSnapshot::unloaded(
            id.clone(),
            runtime.into(),
            catalog.rules.clone(),
            config,
            Arc::default(),
        )
        .with_catalog(Some(catalog.id), catalog.state.clone())
        .into();
        self.cache.bindings.clear();
    }

    pub fn set_plugins(&mut self, plugins: impl IntoIterator<Item = Plugin>) {
        self.set_catalog(CatalogState { plugins: Vec::from_iter(plugins), ..Default::default() });
    }

    pub fn configure_tenant(&mut self, change: impl FnOnce(&mut TenantConfig)) {
        let mut config = TenantConfig::clone(&self.snapshot.config);
        change(&mut config);
        self.snapshot =
            self.snapshot.with_config(config, self.snapshot.catalog.rules.clone()).into();
    }

    /// Refreshes the main agent, in the way that the session has chosen.
    pub fn refresh(&mut self) {
        self.try_refresh(RefreshKind::Follow).unwrap();
    }

    pub fn try_refresh(&mut self, kind: RefreshKind) -> Result<()> {
        let main = &self.state.main;
        let goal = self.snapshot.refresh_goal(&self.state, main, kind);
        let inputs = self.render_inputs();
        let (cache, binding) = self.cache.binding(MAIN).refresh(&main.binding, &goal, &inputs)?;
        if let Some(binding) = binding {
            let binding = Rebinding::between(&main.binding, binding);
            self.apply(Record::BindingUpdated { agent: MAIN, binding });
        }
        self.cache.set_binding(MAIN, cache);
        Ok(())
    }

    /// Appends a record, and returns the id of any message in it.
    pub fn apply(&mut self, record: Record) -> MessageId {
        self.log.push(entry_of(record.clone()));
        apply(&mut self.state, entry_of(record)).unwrap();
        MessageId::at(self.state.last_seq)
    }

    pub fn say(&mut self, body: Body) -> MessageId {
        self.apply(Record::message(MAIN, body))
    }

    /// Stores the mode without its reminder.
    pub fn set_mode(&mut self, mode: &str) {
        self.apply(Record::Configured(Setting::Mode(id(mode))));
    }

    pub fn set_plugin_updates(&mut self, choice: PluginUpdates) {
        self.apply(Record::Configured(Setting::PluginUpdates(choice)));
    }

    /// Gives the main agent another profile, and refreshes it.
    pub fn set_profile(&mut self, name: &str) {
        self.apply(Record::Configured(Setting::Profile(name.into())));
        self.refresh();
    }

    /// Opens a step of the main agent.
    pub fn request(&mut self) {
        self.apply(Record::RequestStarted {
            agent: MAIN,
            purpose: Purpose::Step,
            model: "usual".into(),
            catalog: self.state.main.binding.catalog,
            told: None,
            loaded_from: None,
            is_use: false,
            recipe: String::new(),
            summary: None,
            escaped: false,
            params: None,
        });
    }

    pub fn answer(&mut self, blocks: impl IntoIterator<Item = Block>) -> MessageId {
        let answer = Some(answer_of(blocks));
        self.apply(Record::RequestFinished { agent: MAIN, answer, usage: None })
    }

    /// A prompt and its answer. Returns the ids of both.
    pub fn turn(&mut self, prompt: &str, answer: &str) -> [MessageId; 2] {
        let prompt = self.say(user(prompt));
        self.request();
        [prompt, self.answer([Block::Text(answer.into())])]
    }

    /// A request whose answer makes `N` calls, which stay open.
    pub fn open_calls<const N: usize>(&mut self) -> [CallId; N] {
        self.request();
        let ids = std::array::from_fn(|index| CallId::at(self.state.last_seq + 1, index));
        self.answer(ids.clone().map(|id| Block::Call(ToolCall { id, ..tool_call("read", "{}") })));
        ids
    }

    pub fn start_turn(&mut self, is_resumable: bool) -> TurnId {
        let start = self.state.last_seq;
        let turn = StoredTurn { start: Some(start), ..stored_turn(start, is_resumable) };
        self.apply(Record::TurnAccepted(turn.into()));
        TurnId::from_bits(start)
    }

    /// Asks for the user's approval of a call, and returns the input's key.
    pub fn open_input(&mut self, turn: TurnId, call: &CallId, expires_ms: i64) -> String {
        let mut shown = tool_use("write");
        shown.id = call.clone();
        let input = StoredInput {
            turn,
            agent: MAIN,
            call: shown.into(),
            kind: InputKind::Approval,
            approver: Approver::User,
            is_read_only: false,
            checked_by: Vec::new(),
            note: None,
            created_ms: 0,
            expires_ms,
            answer: None,
        };
        let key = input.key();
        self.apply(Record::InputOpened(input.into()));
        key
    }

    pub fn compact(&mut self, through: MessageId) -> MessageId {
        self.apply(Record::Compacted {
            agent: MAIN,
            summary: "summary".into(),
            through,
            kept: Vec::new(),
        })
    }

    pub fn revert(&mut self, at: MessageId) {
        self.apply(Record::RevertStaged(revert_to(at)));
        self.apply(Record::RevertCommitted);
    }

    /// Adds an agent with the main agent's binding.
    pub fn add_agent(&mut self, parent: Option<AgentId>) -> AgentId {
        let binding = self.state.main.binding.clone();
        AgentId::at(self.apply(Record::AgentStarted { binding, parent, call: None }).seq())
    }
}

/// A session's address, whose commands a test can read.
pub struct TestMailbox {
    pub address: Arc<SessionAddress>,
    actor: ContextFut<CommandForwarder, Context<CommandForwarder>>,
    commands: mpsc::Receiver<Command>,
}

struct CommandForwarder(mpsc::Sender<Command>);

impl Actor for CommandForwarder {
    type Context = Context<Self>;
}

impl Handler<Command> for CommandForwarder {
    type Result = ();

    fn handle(&mut self, command: Command, _: &mut Context<Self>) {
        let _ = self.0.send(command);
    }
}

impl TestMailbox {
    pub fn new() -> Self {
        let (sender, commands) = mpsc::channel();
        let context = Context::<CommandForwarder>::new();
        let address = SessionAddress { id: id("s1"), mailbox: context.address().recipient() };
        Self {
            address: address.into(),
            actor: context.into_future(CommandForwarder(sender)),
            commands,
        }
    }

    pub fn take(&mut self) -> Option<Command> {
        (&mut self.actor).now_or_never();
        self.commands.try_recv().ok()
    }
}
