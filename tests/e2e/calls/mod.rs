//! Tool calls, using host tools: dispatch, permission, plan mode and subagents.

mod dispatch;
mod interruption;
mod permission;
mod plan_mode;
mod revert;
mod subagents;
mod tool_list;

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use onbook::{
    Approval, Effect, Event, HookError, Outcome, Permission, RuntimeBuilder, Session, Tool,
    ToolContext, ToolEnd, ToolOutput, Turn, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{
    env::TestEnv,
    mock::{Api, Reply},
    program::with_timeout,
};

/// A session with three probe tools: `look` (read), `poke` (write) and `mystery` (unknown effect).
struct Fixture {
    env: TestEnv,
    session: Session,
    probes: Arc<ProbeState>,
}

/// The tags of the probe calls so far, and latches that block calls whose tag starts with `slow`.
#[derive(Default)]
struct ProbeState {
    ran: watch::Sender<Vec<String>>,
    latches: Mutex<BTreeMap<String, watch::Sender<bool>>>,
}

struct ProbeTool(&'static str, Effect, Arc<ProbeState>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Args {
    /// What to do.
    tag: String,
}

#[async_trait]
impl Tool for ProbeTool {
    type Args = Args;

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        "A \"probe\".\nFor tests."
    }

    fn effect(&self) -> Effect {
        self.1
    }

    async fn call(
        &self,
        Args { tag }: Args,
        context: &ToolContext,
    ) -> Result<ToolOutput, HookError> {
        self.2.ran.send_modify(|ran| ran.push(tag.clone()));
        if tag.starts_with("slow") {
            self.2.latch(&tag).subscribe().wait_for(|open| *open).await?;
        }
        let caller = context.caller();
        Ok(match tag.as_str() {
            "panic" => panic!("on purpose"),
            "fail" => return Err("out of stock".into()),
            "blank" => " ".into(),
            "huge" => format!("start{}end", "é".repeat(100_000)).into(),
            "who" => format!(
                "{} {:?} {} {}",
                caller.tenant(),
                caller.user(),
                caller.session(),
                caller.metadata()["plan"]
            )
            .into(),
            tag => format!("did {tag}").into(),
        })
    }
}

impl ProbeState {
    fn latch(&self, tag: &str) -> watch::Sender<bool> {
        self.latches.lock().entry(tag.to_owned()).or_default().clone()
    }

    fn release(&self, tag: &str) {
        self.latch(tag).send_replace(true);
    }

    async fn started(&self, tag: &str) {
        let mut ran = self.ran.subscribe();
        with_timeout(ran.wait_for(|ran| ran.iter().any(|it| it == tag))).await.unwrap();
    }

    fn ran(&self) -> Vec<String> {
        self.ran.borrow().clone()
    }
}

impl Deref for Fixture {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Fixture {
    async fn start(api: Api) -> Self {
        Self::with(api, |builder| builder).await
    }

    async fn with(
        api: Api,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let probes = Arc::<ProbeState>::default();
        let shared = probes.clone();
        let env = TestEnv::on(api, move |builder| {
            let probe = |name, effect| ProbeTool(name, effect, shared.clone());
            let builder =
                builder.tool(probe("look", Effect::Read)).tool(probe("poke", Effect::Write));
            setup(builder.tool(probe("mystery", Effect::Unknown)).compaction_tail(0))
        });
        let env = env.await;
        Self { session: env.session().await, env, probes }
    }

    async fn in_plan_mode(api: Api) -> Self {
        let fixture = Self::start(api).await;
        fixture.set_mode("plan").await.unwrap();
        fixture
    }

    /// Starts a turn in which the model gives these replies.
    async fn start_turn(&self, replies: impl IntoIterator<Item = Reply>) -> Turn {
        self.env.mock.script(replies);
        self.prompt("Go").await.unwrap()
    }

    /// Runs a turn with these replies, and returns `answer` to every permission request.
    async fn run_turn(
        &self,
        replies: impl IntoIterator<Item = Reply>,
        answer: Approval,
    ) -> TurnResult {
        let mut turn = self.start_turn(replies).await;
        let mut asked = Vec::new();
        let mut ends = Vec::new();
        while let Some(event) = with_timeout(turn.next()).await {
            match event {
                Event::Permission(permission) => {
                    asked.push(permission.call().name.clone());
                    permission.answer(answer);
                }
                Event::ToolEnded(end) => ends.push(*end),
                _ => {}
            }
        }
        TurnResult { asked, ends, outcome: turn.finish().await.unwrap() }
    }

    /// The tool results in the last request.
    fn results(&self) -> Vec<String> {
        self.env.mock.last().results()
    }

    async fn restart(&mut self) {
        self.env.restart().await;
        self.session = self.env.reopen(&self.session).await;
    }

    async fn mode(&self) -> String {
        self.summary().await.unwrap().mode.to_string()
    }
}

struct TurnResult {
    asked: Vec<String>,
    ends: Vec<ToolEnd>,
    outcome: Outcome,
}

/// A model reply that calls probe tools, each given as `name tag`.
fn calls<const N: usize>(calls: [&str; N]) -> Reply {
    Reply::calls(
        calls
            .map(|call| call.split_once(' ').unwrap())
            .map(|(name, tag)| (name, json!({"tag": tag}))),
    )
}

fn task(arguments: Value) -> Reply {
    Reply::call("task", arguments)
}

async fn next_permission(turn: &mut Turn) -> Permission {
    loop {
        if let Event::Permission(permission) =
            with_timeout(turn.next()).await.expect("the turn ended without a permission request")
        {
            return permission;
        }
    }
}

/// Asserts that each text contains the corresponding substring.
#[track_caller]
fn assert_each_contains<const N: usize>(texts: &[String], words: [&str; N]) {
    let all = texts.len() == N && texts.iter().zip(words).all(|(text, words)| text.contains(words));
    assert!(all, "{texts:#?} should contain {words:?}");
}
