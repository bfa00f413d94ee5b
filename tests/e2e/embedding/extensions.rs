//! A tenant's own tools, hooks, policy and profiles.

use std::sync::Arc;

use onbook::{
    Caller, ContextHook, Effect, ErrorCode, Event, HookContext, HookError, Policy, Profile, Remind,
    Session, Tool, ToolContext, ToolOutput, ToolUse, Verdict, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{code, plugin};
use crate::support::{marks::marks, mock::Reply, world::World};

/// A tool, a hook and a policy that note whom they are told of.
#[derive(Clone, Default)]
struct Probe {
    name: &'static str,
    verdict: Verdict,
    callers: Arc<Mutex<Vec<Value>>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

fn probe(name: &'static str) -> Probe {
    Probe { name, ..Probe::default() }
}

impl Probe {
    fn note(&self, role: &str, it: &Caller) {
        self.callers.lock().push(json!([
            role,
            it.tenant(),
            it.user(),
            it.session(),
            it.metadata()
        ]));
    }
}

#[async_trait]
impl Tool for Probe {
    type Args = Nothing;

    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        "Probes."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, _: Nothing, context: &ToolContext) -> Result<ToolOutput, HookError> {
        self.note("tool", context.caller());
        Ok("ran".into())
    }
}

#[async_trait]
impl ContextHook for Probe {
    fn name(&self) -> &str {
        self.name
    }

    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError> {
        self.note("hook", context.caller());
        Ok(Some(Remind::new("on", format!("@{}", self.name))))
    }
}

#[async_trait]
impl Policy for Probe {
    async fn decide(&self, caller: &Caller, _: &ToolUse) -> Result<Verdict, HookError> {
        self.note("policy", caller);
        Ok(self.verdict.clone())
    }
}

fn probes(tools: &[String]) -> String {
    tools.iter().filter_map(|name| name.strip_prefix("probe_")).collect::<Vec<_>>().join(" ")
}

async fn bound(session: &Session) -> String {
    probes(&session.inspect().await.unwrap().agents[0].tools)
}

#[tokio::test]
async fn a_tenants_tools_reach_its_live_and_dormant_sessions_and_can_be_taken_away() {
    let world = World::with(|builder| builder.tool(probe("probe_all"))).await;
    let acme = world.customer("acme").open().await.unwrap();
    let live = world.session_of(&acme).await;
    let dormant = world.session_of(&acme).await;
    let stranger = world.session().await;
    for (change, expected) in [
        (world.customer("acme").tool(probe("probe_a")), "all a"),
        (world.customer("acme").tool(probe("probe_b")).tool(probe("probe_a")), "all a b"),
        (world.customer("acme").reset().tool(probe("probe_b")), "all b"),
        (world.customer("acme").reset(), "all"),
    ] {
        dormant.unload().await;
        change.open().await.unwrap();
        assert_eq!(bound(&live).await, expected);
        for (session, expected) in [(&live, expected), (&dormant, expected), (&stranger, "all")] {
            assert_eq!(probes(&world.ask(session, "Hi").await.tools()), expected);
        }
    }
}

#[tokio::test]
async fn a_tool_that_is_taken_away_in_mid_request_does_not_run() {
    let world = World::start().await;
    let tool = probe("probe");
    let session =
        world.session_of(&world.customer("acme").tool(tool.clone()).open().await.unwrap()).await;
    let gate = world.mock.hold();
    world.mock.script([Reply::call("probe", "{}")]);
    let turn = session.prompt("Go").await.unwrap();
    gate.reached().await;
    world.customer("acme").reset().open().await.unwrap();
    gate.release();
    turn.finish().await.unwrap();
    assert!(world.mock.last().results()[0].starts_with("There is no tool"));
    assert!(tool.callers.lock().is_empty());
}

#[tokio::test]
async fn a_misnamed_tool_changes_nothing() {
    let world = World::start().await;
    let session = world.session().await;
    let change = world.runtime.tenant("default").tool(probe("probe_a")).tool(probe("no good"));
    assert_eq!(code(change.open().await), Some(ErrorCode::InvalidInput));
    assert_eq!(bound(&session).await, "");
}

#[tokio::test]
async fn tools_hooks_and_policies_are_told_who_is_asking() {
    let mut world = World::start().await;
    let it = probe("probe");
    let metadata = serde_json::from_value(json!({ "plan": "gold" })).unwrap();
    let options = world.options().user("ada").metadata(metadata);
    let session =
        world.customer("acme").open().await.unwrap().sessions().create(options).await.unwrap();
    world.restart().await;
    let acme = world.customer("acme").tool(it.clone()).context_hook(it.clone()).policy(it.clone());
    let session = acme.open().await.unwrap().sessions().get(session.id()).unwrap();
    world.run_tool(&session, "probe", json!({})).await;
    world.run_tool(&world.session().await, "probe", json!({})).await;
    let told = |role| json!([role, "acme", "ada", session.id(), { "plan": "gold" }]);
    assert_eq!(*it.callers.lock(), ["hook", "policy", "tool", "hook"].map(told));
}

#[tokio::test]
async fn a_tenants_hooks_follow_the_runtimes_and_replace_their_namesakes() {
    let replaced = probe("a");
    let shared = replaced.clone();
    let world =
        World::with(move |it| it.context_hook(shared.clone()).context_hook(probe("b"))).await;
    let acme = world.customer("acme").context_hook(probe("c")).context_hook(probe("a"));
    let sent = world.ask(&world.session_of(&acme.open().await.unwrap()).await, "Hi").await;
    assert_eq!(marks(&sent.reminders().join(" ")), "b c a");
    assert!(replaced.callers.lock().is_empty());
}

#[tokio::test]
async fn of_the_runtimes_and_the_tenants_verdict_the_stricter_counts() {
    use Verdict::{Allow, Ask, Deny, Usual};
    let policy = |verdict: &Verdict| Probe { verdict: verdict.clone(), ..Probe::default() };
    for (shared, own, expected) in [
        (Usual, Allow, "wrote"),
        (Allow, Usual, "wrote"),
        (Allow, Ask, "asked"),
        (Ask, Allow, "asked"),
        (Allow, Deny("no".into()), "refused"),
        (Deny("no".into()), Allow, "refused"),
    ] {
        let world = World::with(move |builder| builder.policy(policy(&shared))).await;
        let acme = world.customer("acme").policy(policy(&own)).open().await.unwrap();
        world.mock.script([Reply::call("write", json!({ "path": "a", "content": "" }))]);
        let mut turn = world.session_of(&acme).await.prompt("Go").await.unwrap();
        let seen = loop {
            match turn.next().await.unwrap() {
                Event::Permission(_) => break "asked",
                Event::ToolEnded(_) if world.files.project().join("a").exists() => break "wrote",
                Event::ToolEnded(_) => break "refused",
                _ => {}
            }
        };
        assert_eq!(seen, expected, "{own:?}");
    }
}

#[tokio::test]
async fn a_tenants_profiles_rank_between_its_files_and_its_plugins() {
    let world = World::with(|it| it.profile(Profile::new("default", "@runtime"))).await;
    let live = world.session().await;
    let dormant = world.session().await;
    dormant.unload().await;
    let names = ["default", "clerk", "filed"];
    let plugin =
        names.iter().fold(plugin("p"), |it, name| it.profile(Profile::new(name, "@plugin")));
    world.files.agent_file("home/tenants/default", "filed", "@file");
    world.tenant.plugins().reload().await.unwrap();
    world.tenant.plugins().install_from_memory(plugin).await.unwrap();
    let own = |name| Profile::new(name, "@own ${base_prompt}");
    let tenant = world.runtime.tenant("default");
    names
        .into_iter()
        .map(own)
        .fold(tenant, |it, profile| it.profile(profile))
        .open()
        .await
        .unwrap();

    for (name, expected) in names.into_iter().zip(["own runtime", "own own runtime", "file"]) {
        let session = world.create(world.options().profile(name)).await;
        assert_eq!(world.ask(&session, "Hi").await.marks(), expected);
    }
    assert_eq!(world.ask(&dormant, "Hi").await.marks(), "own runtime");
    assert_eq!(world.ask(&live, "Hi").await.marks(), "runtime");
    live.reload().await.unwrap();
    assert_eq!(world.ask(&live, "Hi").await.marks(), "own runtime");
}
