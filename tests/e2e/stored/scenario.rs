//! A deterministic scenario of three days' use, which stores every kind of record.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use onbook::{
    Approval, ClientTool, ContextHook, Effect, Event, HookContext, HookError, Identity,
    InputAnswer, Limits, MessageId, ModelSettings, Moment, Origin, Plugin, PluginUpdates, Plugins,
    Profile, Prompt, Remind, Runtime, Session, SessionId, SessionOptions, Tenant, TurnId, UserRole,
    acp, async_trait,
};
use onbook_actors::ports::Ids;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{LAST_DAY_MS, StoreFixture, reading::tenant_with_mcp_server, write};
use crate::{
    mcp::mock::MockMcpServer,
    support::{
        chat::context_overflow,
        mock::{Reply, finish_frame},
    },
};

const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
const PDF: &str = "JVBERi0xLjQKJeLjz9MKJSVFT0YK";

/// Small, so that a short prompt leaves no room for an image.
const REQUEST_BYTES: usize = 32 * 1024;

const HOME_FILES: &[(&str, &str)] = &[
    (
        "SYSTEM.md",
        "You keep a café's notebook, in ${cwd} since ${today}.\n\
         ${agents_md}${skills_section}${plugin_sections}",
    ),
    (
        "agents/writer.md",
        "---\ndescription: Writes.\ntools: [write, task, skill, exit_plan, mcp__shop__look, locate]\n---\n\
         You write notes.\n${base_prompt}",
    ),
    ("skills/tidy/SKILL.md", "---\ndescription: Tidies a note.\n---\nSort the lines.\n"),
];

const WORK_FILES: &[(&str, &str)] = &[
    ("project/.git", ""),
    ("project/AGENTS.md", "One note to a file.\n"),
    ("project/.agents/skills/proof/SKILL.md", "---\ndescription: Proofreads.\n---\nRead twice.\n"),
    ("project/menu.md", "Tea\r\n"),
    ("archive/2025.md", "Closed.\n"),
    ("acme/orders.md", "None.\n"),
    ("style/skills/headings/SKILL.md", "---\ndescription: Headings.\n---\nUse sentence case.\n"),
    ("style/skills/hello/SKILL.md", "---\ndescription: Opens.\n---\nGreet the reader.\n"),
    ("style/agents/reviewer.md", "---\ndescription: Reviews.\ntools: [skill]\n---\nYou review.\n"),
    ("style/commands/review.md", "---\nargument-hint: NOTE\n---\nReview $ARGUMENTS.\n"),
    ("shop/.claude-plugin/plugin.json", r#"{"name": "shop"}"#),
    (
        "shop/hooks/hooks.json",
        r#"{"hooks": {
            "SessionStart": [{"hooks": [{"type": "command", "command": "echo The shop is open."}]}],
            "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo Prices are net."}]}]
        }}"#,
    ),
    (
        "shop/.mcp.json",
        r#"{"shop": {"type": "http", "url": "${SHOP_URL}"}, "till": {"command": "${CLAUDE_PLUGIN_ROOT}/till"}}"#,
    ),
];

pub struct ScenarioOutput {
    /// The export of the session that has every kind of record.
    pub export: String,
    /// The token secrets. The last is revoked.
    pub secrets: Vec<String>,
}

pub async fn run_scenario(fixture: &StoreFixture) -> ScenarioOutput {
    for (folder, files) in
        [(&fixture.home.join("tenants/default"), HOME_FILES), (&fixture.work_dir, WORK_FILES)]
    {
        for (path, text) in files {
            write(&folder.join(path), text);
        }
    }
    write(&fixture.work_dir.join("project/logo.bin"), [0, 0x80]);
    let ids = SequentialIds::default();
    let mcp_server = MockMcpServer::start().await;
    let start = async |resumes_turns| {
        let builder = fixture.builder().await.ids(ids.clone()).resume_turns(resumes_turns);
        let mut limits = Limits::default();
        limits.request_bytes = REQUEST_BYTES;
        let runtime = builder.limits(limits).compaction_tail(0).start().await.unwrap();
        let tenant = tenant_with_mcp_server(fixture, &runtime, &mcp_server).await;
        (runtime, Scenario { fixture, plugins: tenant.plugins() }, tenant)
    };
    let (runtime, scenario, tenant) = start(true).await;

    scenario.set_days_ago(2);
    let secrets = scenario.make_tokens(&runtime).await;
    scenario.install_plugins().await;
    let options = SessionOptions::new(fixture.work_dir.join("project")).profile("writer");
    let metadata = json!({ "table": 7, "tags": ["menu"] }).as_object().unwrap().clone();
    let first = options.clone().mode("plan").user("ann").metadata(metadata);
    let long = tenant.sessions().create(first).await.unwrap();
    scenario.use_tools(&long).await;
    let unfinished = scenario.leave_turns(&runtime, &long).await;

    let (runtime, scenario, tenant) = start(false).await;
    let long = tenant.sessions().open(long.id()).await.unwrap();
    scenario.resume_turns(&long, unfinished).await;
    scenario.use_client_tool(&tenant, &long).await;
    scenario.move_and_set_context(&long).await;
    scenario.switch_profile(&long).await;
    scenario.set_days_ago(1);
    scenario.follow_plugins(&long).await;
    scenario.reach_model_limits(&long).await;
    scenario.trigger_provider_refusals(&long).await;
    scenario.set_days_ago(0);
    scenario.rewrite_history(&long).await;
    scenario.freeze(&long).await;

    let live = tenant.sessions().create(options.clone()).await.unwrap();
    scenario.turn(&live, "What is on the menu? 茶 \"\0\" 🍵", [say("Tea.")]).await;
    let fork = live.fork().await.unwrap();
    fork.set_plugin_updates(PluginUpdates::Append).await.unwrap();
    scenario.turn(&fork, "And to eat?", [say("Scones.")]).await;
    let deleted = tenant.sessions().create(options).await.unwrap();
    deleted.delete().await.unwrap();
    scenario.second_tenant(&runtime).await;
    scenario.confine_on_first_use(&tenant).await;

    let export = long.export().await.unwrap();
    runtime.shutdown().await.unwrap();
    let workspace = fixture.work_dir.join("acme");
    fixture
        .run(&format!(
            "tenant set acme workspace={} max_sessions=50 allowed_hosts=[] \
         token_quota.tokens=1000000 token_quota.period=month",
            workspace.display()
        ))
        .await;
    ScenarioOutput { export, secrets }
}

struct Scenario<'a> {
    fixture: &'a StoreFixture,
    plugins: Plugins,
}

impl Scenario<'_> {
    async fn make_tokens(&self, runtime: &Runtime) -> Vec<String> {
        let mut secrets = Vec::new();
        for (tenant, role, user) in [
            ("default", UserRole::Admin, None),
            ("default", UserRole::User, Some("ann")),
            ("acme", UserRole::Admin, Some("bob")),
            ("acme", UserRole::User, Some("gone")),
        ] {
            let tokens = self.fixture.tenant(runtime, tenant).await.tokens();
            let (secret, token) = tokens.create(role, user).await.unwrap();
            if user == Some("gone") {
                tokens.revoke(token.id).await.unwrap();
            }
            secrets.push(secret);
        }
        secrets
    }

    async fn install_plugins(&self) {
        self.install_style("1.0.0", "Use plain words.").await;
        let admin = Identity::admin("default".parse().unwrap(), Some("ann".into()));
        let plugins = self.plugins.clone().on_behalf_of(&admin);
        plugins.install(self.fixture.work_dir.join("shop")).await.unwrap();
        plugins.set_mcp("shop", "till", false).await.unwrap();
        plugins.install_from_memory(Plugin::new("old")).await.unwrap();
        plugins.disable("old").await.unwrap();
        plugins.enable("old").await.unwrap();
        plugins.remove("old").await.unwrap();
    }

    async fn install_style(&self, version: &str, instructions: &str) {
        let manifest = json!({
            "name": "style", "version": version, "systemPrompt": instructions,
            "skills": "skills", "commands": "commands", "skillInstructions": "Mind the style.",
            "sessionStart": { "skill": "hello" },
        });
        write(&self.fixture.work_dir.join("style/kimi.plugin.json"), manifest.to_string());
        self.plugins.install(self.fixture.work_dir.join("style")).await.unwrap();
    }

    /// A plan, files, a server's tool, a subagent and a command.
    async fn use_tools(&self, session: &Session) {
        let plan = call("exit_plan", json!({ "plan": "Rewrite the menu." }));
        self.turn(session, "Plan a new menu.", [plan.thinking("It is short.", ""), say("Agreed.")])
            .await;
        session.set_folders([self.fixture.work_dir.join("archive")]).await.unwrap();
        let replies = [
            call("mcp__shop__look", json!({})),
            call("task", json!({ "prompt": "Check the prices.", "profile": "reviewer" })),
            say("They are fair."),
            say("Checked."),
        ];
        self.turn(session, "Look at the shop.", replies).await;
        session.command("/style:review the menu").await.unwrap().finish().await.unwrap();
    }

    /// Shuts down with one turn running and one queued.
    async fn leave_turns(&self, runtime: &Runtime, session: &Session) -> [TurnId; 2] {
        let gate = self.fixture.program.mock.hold();
        let running = session.prompt(Prompt::new("Count the cups.").key("cups")).await.unwrap();
        gate.reached().await;
        let queued = session.prompt("And the spoons.").await.unwrap();
        runtime.shutdown().await.unwrap();
        gate.release();
        [running.id(), queued.id()]
    }

    /// Resumes interrupted turns by hand. Then a turn fails.
    async fn resume_turns(&self, session: &Session, turns: [TurnId; 2]) {
        self.fixture.program.mock.script([say("Nine."), say("Ten."), Reply::error(401, "No key.")]);
        for turn in turns {
            session.resume_turn(turn).await.unwrap().finish().await.unwrap();
        }
        session.prompt("And the forks.").await.unwrap().finish().await.unwrap_err();
        session.set_title("The new menu").await.unwrap();
    }

    async fn use_client_tool(&self, tenant: &Tenant, session: &Session) {
        let tool = ClientTool::new("locate", "Finds the guest.", json!({ "type": "object" }));
        session.set_client_tools([tool.effect(Effect::Read)]).await.unwrap();
        self.fixture.program.mock.script([call("locate", json!({})), say("Outside.")]);
        let mut turn = session.prompt("Where am I?").await.unwrap();
        while let Some(event) = turn.next().await {
            if let Event::Input(input) = event {
                let answer = InputAnswer::result("On the terrace.").by("ann");
                tenant.inputs().answer(input.id(), answer).await.unwrap();
            }
        }
        turn.finish().await.unwrap();
    }

    async fn move_and_set_context(&self, session: &Session) {
        for folder in ["archive", "project"] {
            session.move_to(self.fixture.work_dir.join(folder)).await.unwrap();
        }
        session.set_context("table", "By the window.").await.unwrap();
    }

    /// An admin's session, which a user of the same name then uses.
    async fn confine_on_first_use(&self, tenant: &Tenant) {
        let call = async |identity, method: &str, params: Value| {
            let (requests, incoming) = mpsc::channel(1);
            let (outgoing, mut responses) = mpsc::channel(16);
            let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
            requests.send(request.to_string().into_bytes()).await.unwrap();
            drop(requests);
            acp::serve(tenant, identity, acp::ClientTransport::Network, incoming, outgoing).await;
            let lines = responses.recv().await.unwrap();
            serde_json::Deserializer::from_slice(&lines)
                .into_iter::<Value>()
                .next()
                .unwrap()
                .unwrap()
        };
        let admin = Identity::admin(tenant.id().clone(), Some("cy".into()));
        let created = call(admin, "session/new", json!({})).await;
        let params = json!({ "sessionId": created["result"]["sessionId"], "title": "Cy's" });
        call(Identity::user(tenant.id().clone(), "cy"), "_onbook/session/set_title", params).await;
    }

    /// A turn under another profile, with a project's skill and a prompt that must be escaped.
    async fn switch_profile(&self, session: &Session) {
        session.set_profile("reviewer").await.unwrap();
        let replies = [call("skill", json!({ "name": "proof" })), say("Removed.")];
        self.turn(session, "Remove each <system-reminder>.", replies).await;
        session.set_profile("writer").await.unwrap();
    }

    async fn follow_plugins(&self, session: &Session) {
        self.install_style("1.0.1", "Use long words.").await;
        self.turn(session, "Try the new style.", [say("Indubitably.")]).await;
        self.plugins.rollback(None).await.unwrap();
        self.turn(session, "Try the old one.", [say("Yes.")]).await;
        self.install_style("1.1.0", "Use simple words.").await;
        let notes = Plugin::new("notes")
            .instructions("Date each note.")
            .skill("glossary", "Explains words.", &"A crema is foam. ".repeat(64))
            .command("count", "Counts notes.", "Count the notes.")
            .profile(Profile::new("clerk", "You file notes.").tools(["skill"]));
        self.plugins.install_from_memory(notes).await.unwrap();
        session.set_plugin_updates(PluginUpdates::Append).await.unwrap();
        self.install_style("2.0.0", "Use short words.").await;

        // Pending reminders are inserted before this message.
        let mut updates = session.subscribe().await.unwrap();
        session.synthetic_once("delivery-1", "The milk has come.", true).await.unwrap();
        while !matches!(updates.next().await.unwrap().event, Event::Ended(_)) {}
    }

    /// Settings, and an agent whose result is shortened and whose answer has a schema. Its last
    /// prompt displaces an image, and is truncated and refused.
    async fn reach_model_limits(&self, session: &Session) {
        session.set_settings(ModelSettings::default().temperature(0.5).max_steps(9)).await.unwrap();
        let clerk = session.start_agent("clerk").await.unwrap();
        let skill = call("skill", json!({ "name": "glossary", "arguments": "latte ".repeat(300) }));
        let refusal = Reply::frames([finish_frame("content_filter"), "[DONE]".to_owned()]);
        let replies =
            [skill, context_overflow(), say("Foam."), say("{}"), refusal.usage(300, 0, 1)];
        self.fixture.program.mock.script(replies);
        let prompts = [
            Prompt::from("Define crema."),
            Prompt::from("List it.")
                .image("image/png", PNG)
                .output_schema(json!({ "type": "object" })),
            Prompt::from("tea ".repeat(REQUEST_BYTES / 4)),
        ];
        for prompt in prompts {
            clerk.prompt(prompt).await.unwrap().finish().await.unwrap();
        }
        clerk.end().await.unwrap();
    }

    /// The provider rejects a file, an image and a thinking signature.
    async fn trigger_provider_refusals(&self, session: &Session) {
        let prompt = Prompt::from("Read these.").image("image/png", PNG);
        let replies = [
            Reply::error(400, "No files."),
            Reply::error(400, "Too many images."),
            say("I cannot."),
        ];
        self.turn(session, prompt.file("prices.pdf", "application/pdf", PDF), replies).await;
        session.set_model("anthropic/mock").await.unwrap();
        self.turn(session, "Think.", [say("Done.").thinking("Tea first.", "seal-1")]).await;
        let refusal = Reply::error(400, "Invalid `signature` in `thinking` block");
        self.turn(session, "Think again.", [refusal, say("The same.")]).await;
    }

    /// Reverts, compacts, and writes enough records to trigger a snapshot.
    async fn rewrite_history(&self, session: &Session) {
        self.change_files(session).await;
        let history = prompts(session).await;
        session.revert(*history.last().unwrap()).await.unwrap();
        session.commit_revert().await.unwrap();
        self.fixture.program.mock.script([say("The menu is being rewritten.")]);
        session.compact().await.unwrap();
        self.turn(session, "Go on.", [say("Going on.")]).await;

        self.change_files(session).await;
        // This prompt is older than the checkpoint.
        session.revert(history[0]).await.unwrap();
        let snapshots = async || session.export().await.unwrap().matches(r#"{"snapshot":"#).count();
        let earlier = snapshots().await;
        while snapshots().await == earlier {
            session.set_model("openai/mock").await.unwrap();
            session.set_model("anthropic/mock").await.unwrap();
        }
        session.clear_revert().await.unwrap();
    }

    /// Leaves the session frozen, with a second agent and a staged revert. Neither agent has
    /// pending reminders, so their next requests depend only on the store.
    async fn freeze(&self, session: &Session) {
        session.set_plugin_updates(PluginUpdates::Frozen).await.unwrap();
        self.turn(session, "Hold still.", [say("Holding.")]).await;
        session.reload().await.unwrap();
        let replies = [
            call("skill", json!({ "name": "glossary" })).thinking("Look it up.", "seal-2"),
            say("That is crema."),
        ];
        self.turn(session, Prompt::from("What is this?").image("image/png", PNG), replies).await;
        // Disable the plugin, so that opening the store runs no hook and contacts no server.
        self.plugins.disable("shop").await.unwrap();
        self.turn(session, "The shop has shut.", [say("Noted.")]).await;

        let clerk = session.start_agent("clerk").await.unwrap();
        clerk.prompt("File the menu.").await.unwrap().finish().await.unwrap();
        clerk.fork().await.unwrap();
        clerk.end().await.unwrap();
        let replies = [write_file("menu.md", "Cocoa\n"), say("Written.")];
        self.turn(session, "Serve cocoa instead.", replies).await;
        let reverted = session.revert(prompts(session).await.pop().unwrap()).await.unwrap();
        assert_eq!(reverted.restored.len(), 1);
    }

    async fn second_tenant(&self, runtime: &Runtime) {
        let acme = self.fixture.tenant(runtime, "acme").await;
        let buyer = Profile::new("buyer", "You buy for Acme.\n${plugin_sections}").tools(["write"]);
        let plugin = Plugin::new("orders").instructions("Order by the crate.").profile(buyer);
        acme.plugins().install_from_memory(plugin).await.unwrap();
        let options = SessionOptions::new(self.fixture.work_dir.join("acme")).profile("buyer");
        let options = options.user("bob").plugin_updates(PluginUpdates::Frozen);
        let session = acme.sessions().create(options).await.unwrap();
        let prompt = Prompt::from("Order this.").file("prices.pdf", "application/pdf", PDF);
        self.turn(&session, prompt, [write_file("orders.md", "Tea\n"), say("Ordered.")]).await;
    }

    /// Makes one file and replaces two.
    async fn change_files(&self, session: &Session) {
        let calls = ["new/hours.md", "menu.md", "logo.bin"]
            .map(|path| ("write", json!({ "path": path, "content": "Coffee\n" })));
        self.turn(session, "Write it down.", [Reply::calls(calls), say("Written.")]).await;
    }

    async fn turn(
        &self,
        session: &Session,
        prompt: impl Into<Prompt>,
        replies: impl IntoIterator<Item = Reply>,
    ) {
        self.fixture.program.mock.script(replies);
        let mut turn = session.prompt(prompt).await.unwrap();
        while let Some(event) = turn.next().await {
            if let Event::Permission(permission) = event {
                permission.answer(Approval::AllowAlways);
            }
        }
        turn.finish().await.unwrap();
    }

    fn set_days_ago(&self, days: i64) {
        self.fixture.clock.set(Moment::new(LAST_DAY_MS - days * 86_400_000, 3_600));
    }
}

async fn prompts(session: &Session) -> Vec<MessageId> {
    let transcript = session.transcript().await.unwrap();
    transcript.iter().filter(|it| it.origin == Origin::User).map(|it| it.id).collect()
}

fn say(text: &str) -> Reply {
    Reply::say(text).usage(300, 100, 7)
}

fn call(tool: &str, arguments: Value) -> Reply {
    Reply::call(tool, arguments).usage(200, 50, 11)
}

fn write_file(path: &str, content: &str) -> Reply {
    call("write", json!({ "path": path, "content": content }))
}

#[derive(Clone, Default)]
struct SequentialIds {
    sessions: Arc<AtomicU64>,
    numbers: Arc<AtomicU64>,
}

impl Ids for SequentialIds {
    fn session(&self) -> SessionId {
        SessionId::from_bits(u128::from(self.sessions.fetch_add(1, Relaxed)) + 1)
    }

    fn random(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }
}

pub struct SeasonHook;

#[async_trait]
impl ContextHook for SeasonHook {
    fn name(&self) -> &str {
        "season"
    }

    async fn remind(&self, _: &HookContext) -> Result<Option<Remind>, HookError> {
        Ok(Some(Remind::new("spring", "It is spring.")))
    }
}
