//! Turns and inputs that outlive their process, through the Rust API on SQLite.

mod approvals;
mod bad_input;
mod calls;
mod client_tools;
mod copies;
mod keys;
mod outages;
mod resuming;
mod shutdown;
mod states;
mod waiting;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use onbook::{
    Caller, Effect, HookError, Input, InputAnswer, Inputs, Limits, Policy, Prompt, RuntimeBuilder,
    Session, SessionId, Sqlite, Tool, ToolContext, ToolOutput, ToolUse, Turn, TurnId, TurnStatus,
    TurnSummary, Verdict, async_trait,
};
use onbook_actors::ports::{SessionKey, TurnStore};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use crate::support::{
    env::TestEnv,
    faults::{FakeClock, Faults},
    mock::{DEFAULT_ANSWER, Gate, Mock, Reply},
    postgres::eventually,
    program::with_timeout,
    scratch::ScratchDir,
};

/// The results of a call that may have run, and of one that has not.
const INTERRUPTED: &str =
    "This call was interrupted and will not be run again. It may or may not have taken effect.";
const NOT_RUN: &str = "This call was interrupted before it ran, and had no effect.";

type Setup = fn(RuntimeBuilder) -> RuntimeBuilder;

const RESUMING: Setup = |builder| builder;
const NOT_RESUMING: Setup = |builder| builder.resume_turns(false);
const ONE_AT_A_TIME: Setup = |builder| {
    let mut limits = Limits::default();
    limits.running_turns = 1;
    builder.limits(limits)
};

/// One session, and a process that can be replaced. Its tools are `look` (a read), `charge` (a write)
/// and `put` (an idempotent write).
///
/// A [`Session`] keeps its process's store open, so a test holds none across a crash.
struct Fixture {
    process: Option<TestEnv>,
    id: SessionId,
    mock: Arc<Mock>,
    files: Arc<ScratchDir>,
    tools: Arc<ToolState>,
    clock: FakeClock,
    faults: Faults,
}

/// What the tools and the policy of all processes share.
#[derive(Default)]
struct ToolState {
    /// The tag and the id of each call that has begun.
    calls: watch::Sender<Vec<(String, String)>>,
    /// A call whose tag starts with `slow` waits until its tag is here.
    released: watch::Sender<BTreeSet<String>>,
    verdicts: Mutex<Vec<(&'static str, Verdict)>>,
}

struct CountingTool(&'static str, Arc<ToolState>);

struct SharedPolicy(Arc<ToolState>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Args {
    tag: String,
}

#[async_trait]
impl Tool for CountingTool {
    type Args = Args;

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        "Counts its calls."
    }

    fn effect(&self) -> Effect {
        if self.0 == "look" { Effect::Read } else { Effect::Write }
    }

    fn is_idempotent(&self) -> bool {
        self.0 == "put"
    }

    async fn call(&self, Args { tag }: Args, cx: &ToolContext) -> Result<ToolOutput, HookError> {
        self.1.calls.send_modify(|calls| calls.push((tag.clone(), cx.call_id().to_string())));
        if tag.starts_with("slow") {
            self.1.released.subscribe().wait_for(|tags| tags.contains(&tag)).await?;
        }
        Ok(format!("did {tag}").into())
    }
}

#[async_trait]
impl Policy for SharedPolicy {
    async fn decide(&self, _: &Caller, call: &ToolUse) -> Result<Verdict, HookError> {
        let verdicts = self.0.verdicts.lock();
        let last = verdicts.iter().rfind(|(tool, _)| *tool == call.name);
        Ok(last.map(|(_, verdict)| verdict.clone()).unwrap_or_default())
    }
}

impl ToolState {
    /// The tags of the calls so far.
    fn ran(&self) -> Vec<String> {
        self.calls.borrow().iter().map(|(tag, _)| tag.clone()).collect()
    }

    async fn wait_for_calls(&self, count: usize) {
        with_timeout(self.calls.subscribe().wait_for(|calls| calls.len() >= count)).await.unwrap();
    }

    fn release(&self, tag: &str) {
        self.released.send_modify(|tags| _ = tags.insert(tag.to_owned()));
    }

    /// Sets what the policy says about a tool from now on.
    fn set_verdict(&self, tool: &'static str, verdict: Verdict) {
        self.verdicts.lock().push((tool, verdict));
    }
}

/// Processes.
impl Fixture {
    /// A process resumes turns unless `setup` says otherwise.
    async fn start(setup: Setup) -> Self {
        let mut fixture = Self {
            process: None,
            id: "none".parse().unwrap(),
            mock: Mock::start().await.into(),
            files: ScratchDir::new().into(),
            tools: Arc::default(),
            clock: FakeClock::new(),
            faults: Faults::default(),
        };
        fixture.launch(setup).await;
        fixture.id = fixture.env().session().await.id().clone();
        fixture
    }

    /// Starts another process on the same store.
    async fn other_process(
        &self,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> TestEnv {
        let database = self.files.home().join("onbook.db");
        let tools = self.tools.clone();
        let clock = self.clock.clone();
        let faults = self.faults.clone();
        let setup = move |mut builder: RuntimeBuilder| {
            for name in ["look", "charge", "put"] {
                builder = builder.tool(CountingTool(name, tools.clone()));
            }
            let builder = builder
                .policy(SharedPolicy(tools.clone()))
                .store(faults.wrap(Sqlite::open(&database).unwrap()))
                .clock(clock.clone())
                .compaction_tail(0)
                .poll_interval(Duration::from_millis(10));
            setup(builder.resume_turns(true))
        };
        TestEnv::open(self.mock.clone(), self.files.clone(), Arc::new(setup)).await
    }

    async fn launch(&mut self, setup: Setup) {
        self.process = Some(self.other_process(setup).await);
    }

    /// Drops the runtime, and waits until its threads have let go of the store.
    async fn crash(&mut self) {
        self.process = None;
        self.wait_until_unowned().await;
    }

    async fn crash_and_launch(&mut self, setup: Setup) {
        self.crash().await;
        self.launch(setup).await;
    }

    async fn shut_down(&mut self) {
        self.process.take().unwrap().runtime.shutdown().await.unwrap();
    }

    async fn wait_until_unowned(&self) {
        let store = Sqlite::open(self.files.home().join("onbook.db")).unwrap();
        let key = SessionKey { tenant: Default::default(), session: self.id.clone() };
        eventually(async || (!store.is_owned(&key).await.unwrap()).then_some(())).await;
    }

    fn env(&self) -> &TestEnv {
        self.process.as_ref().expect("no process is running")
    }
}

/// Turns and inputs.
impl Fixture {
    /// This does not wake the session.
    fn session(&self) -> Session {
        self.session_in(self.env())
    }

    fn session_in(&self, process: &TestEnv) -> Session {
        process.tenant.sessions().get(&self.id).unwrap()
    }

    fn inputs(&self) -> Inputs {
        self.env().tenant.inputs()
    }

    async fn prompt(&self, prompt: impl Into<Prompt>) -> Turn {
        self.session().prompt(prompt).await.unwrap()
    }

    /// Starts a turn, and waits until the mock has paused its answer in mid-stream.
    async fn start_held_turn(&self, prompt: impl Into<Prompt>) -> (Turn, Gate) {
        let gate = self.mock.hold();
        let turn = self.prompt(prompt).await;
        with_timeout(gate.reached()).await;
        (turn, gate)
    }

    /// Starts the turn `Go` with these replies, and drops its handle once it waits for an input.
    async fn start_waiting_turn(&self, replies: impl IntoIterator<Item = Reply>) -> Input {
        self.mock.script(replies);
        let turn = self.prompt("Go").await;
        self.wait_for(turn.id(), TurnStatus::Waiting).await.inputs.remove(0)
    }

    async fn answer(&self, input: &Input, answer: impl Into<InputAnswer>) {
        self.inputs().answer(input.id(), answer).await.unwrap();
    }

    /// Reads the log, because subscribing would wake the session.
    async fn wait_for(&self, id: TurnId, state: TurnStatus) -> TurnSummary {
        eventually(async || {
            let turn = self.session().turn(id).await.ok()?;
            let has_ended = turn.stop_reason.is_some() || turn.error.is_some();
            assert!(turn.state == state || !has_ended, "expected {state}: {turn:#?}");
            (turn.state == state).then_some(turn)
        })
        .await
    }

    /// Waits until the only open input is another than `earlier`.
    async fn next_input(&self, earlier: &Input) -> Input {
        let is_new = |input: &Input| input.id() != earlier.id();
        eventually(async || self.inputs().list().await.unwrap().pop().filter(is_new)).await
    }

    /// The states of the session's turns, oldest first.
    async fn states(&self) -> Vec<TurnStatus> {
        let turns = self.session().turns(None, 100).await.unwrap();
        turns.iter().rev().map(|turn| turn.state).collect()
    }

    /// The texts of each request so far, joined by commas. `ok` is the mock's default answer.
    fn requests(&self) -> Vec<String> {
        let outline = |texts: Vec<String>| texts.join(", ").replace(DEFAULT_ANSWER, "ok");
        self.mock.requests().iter().map(|request| outline(request.texts())).collect()
    }

    /// The tool results in the last request.
    fn results(&self) -> Vec<String> {
        self.mock.last().results()
    }
}

/// A reply that calls tools, each given as `name tag`.
fn calls<const N: usize>(calls: [&str; N]) -> Reply {
    let calls = calls.map(|call| call.split_once(' ').unwrap());
    Reply::calls(calls.map(|(name, tag)| (name, json!({"tag": tag}))))
}

fn task(prompt: &str) -> Reply {
    Reply::call("task", json!({"prompt": prompt}))
}

/// Asserts that there is one text, and that it contains `words`.
#[track_caller]
fn assert_one_with(texts: &[String], words: &str) {
    assert!(matches!(texts, [text] if text.contains(words)), "{texts:#?} should have {words:?}");
}
