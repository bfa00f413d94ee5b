//! Tool calls, with tools of the host's: dispatch, permission, plan mode and subagents.

mod dispatch;
mod interruption;
mod offering;
mod permission;
mod planning;
mod subagents;
mod undoing;

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use onbook::{
    Approval, Effect, Event, HookError, Outcome, Permission, RuntimeBuilder, Session, Tool,
    ToolContext, ToolEnd, ToolOutput, Turn, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{
    mock::{Api, Reply},
    program::in_time,
    world::World,
};

/// A session whose agent has three probes: `look` reads, `poke` writes and `mystery` does not say.
struct Desk {
    world: World,
    session: Session,
    bench: Arc<Bench>,
}

/// What the probes have done, and the latches that hold those whose tag starts with `slow`.
#[derive(Default)]
struct Bench {
    ran: watch::Sender<Vec<String>>,
    latches: Mutex<BTreeMap<String, watch::Sender<bool>>>,
}

struct Probe(&'static str, Effect, Arc<Bench>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Args {
    /// What to do.
    tag: String,
}

#[async_trait]
impl Tool for Probe {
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
        let who = context.caller();
        Ok(match tag.as_str() {
            "panic" => panic!("on purpose"),
            "fail" => return Err("out of stock".into()),
            "blank" => " ".into(),
            "huge" => format!("start{}end", "é".repeat(100_000)).into(),
            "who" => format!(
                "{} {:?} {} {}",
                who.tenant(),
                who.user(),
                who.session(),
                who.metadata()["plan"]
            )
            .into(),
            tag => format!("did {tag}").into(),
        })
    }
}

impl Bench {
    fn latch(&self, tag: &str) -> watch::Sender<bool> {
        self.latches.lock().entry(tag.to_owned()).or_default().clone()
    }

    fn release(&self, tag: &str) {
        self.latch(tag).send_replace(true);
    }

    async fn started(&self, tag: &str) {
        let mut ran = self.ran.subscribe();
        in_time(ran.wait_for(|ran| ran.iter().any(|it| it == tag))).await.unwrap();
    }

    fn ran(&self) -> Vec<String> {
        self.ran.borrow().clone()
    }
}

impl Deref for Desk {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Desk {
    async fn start(api: Api) -> Self {
        Self::with(api, |builder| builder).await
    }

    async fn with(
        api: Api,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let bench = Arc::<Bench>::default();
        let shared = bench.clone();
        let world = World::on(api, move |builder| {
            let probe = |name, effect| Probe(name, effect, shared.clone());
            let builder =
                builder.tool(probe("look", Effect::Read)).tool(probe("poke", Effect::Write));
            setup(builder.tool(probe("mystery", Effect::Unknown)).compaction_tail(0))
        });
        let world = world.await;
        Self { session: world.session().await, world, bench }
    }

    async fn planning(api: Api) -> Self {
        let desk = Self::start(api).await;
        desk.set_mode("plan").await.unwrap();
        desk
    }

    /// Starts a turn in which the model gives these replies.
    async fn begin(&self, replies: impl IntoIterator<Item = Reply>) -> Turn {
        self.world.mock.script(replies);
        self.prompt("Go").await.unwrap()
    }

    /// Takes such a turn, with one answer to every request for permission.
    async fn play(&self, replies: impl IntoIterator<Item = Reply>, answer: Approval) -> Played {
        let mut turn = self.begin(replies).await;
        let mut asked = Vec::new();
        let mut ends = Vec::new();
        while let Some(event) = in_time(turn.next()).await {
            match event {
                Event::Permission(permission) => {
                    asked.push(permission.call().name.clone());
                    permission.answer(answer);
                }
                Event::ToolEnded(end) => ends.push(*end),
                _ => {}
            }
        }
        Played { asked, ends, outcome: turn.finish().await.unwrap() }
    }

    /// The results in the last request.
    fn results(&self) -> Vec<String> {
        self.world.mock.last().results()
    }

    async fn restart(&mut self) {
        self.world.restart().await;
        self.session = self.world.reopen(&self.session).await;
    }

    async fn mode(&self) -> String {
        self.summary().await.unwrap().mode.to_string()
    }
}

struct Played {
    asked: Vec<String>,
    ends: Vec<ToolEnd>,
    outcome: Outcome,
}

/// An answer that calls probes, each written as `name tag`.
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
        if let Event::Permission(permission) = in_time(turn.next()).await.expect("nobody was asked")
        {
            return permission;
        }
    }
}

/// Checks that each text has its words.
#[track_caller]
fn assert_say<const N: usize>(texts: &[String], words: [&str; N]) {
    let all = texts.len() == N && texts.iter().zip(words).all(|(text, words)| text.contains(words));
    assert!(all, "{texts:#?} should say {words:?}");
}
