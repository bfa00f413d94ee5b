//! A tenant's own tools, hooks, policy and profiles.

use std::sync::Arc;

use onbook::{
    Caller, ContextHook, Effect, ErrorCode, Event, HookContext, HookError, Policy, Profile, Remind,
    Session, Tool, ToolContext, ToolOutput, ToolUse, Verdict, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{error_code, plugin};
use crate::support::{env::TestEnv, markers::markers, mock::Reply};

/// A tool, context hook and policy in one, which records its callers.
#[derive(Clone, Default)]
struct Probe {
    name: &'static str,
    verdict: Verdict,
    callers: Arc<Mutex<Vec<Value>>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArgs {}

fn probe(name: &'static str) -> Probe {
    Probe { name, ..Probe::default() }
}

impl Probe {
    fn record_caller(&self, role: &str, it: &Caller) {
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
    type Args = NoArgs;

    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        "Probes."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, _: NoArgs, context: &ToolContext) -> Result<ToolOutput, HookError> {
        self.record_caller("tool", context.caller());
        Ok("ran".into())
    }
}

#[async_trait]
impl ContextHook for Probe {
    fn name(&self) -> &str {
        self.name
    }

    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError> {
        self.record_caller("hook", context.caller());
        Ok(Some(Remind::new("on", format!("@{}", self.name))))
    }
}

#[async_trait]
impl Policy for Probe {
    async fn decide(&self, caller: &Caller, _: &ToolUse) -> Result<Verdict, HookError> {
        self.record_caller("policy", caller);
        Ok(self.verdict.clone())
    }
}

fn probe_names(tools: &[String]) -> String {
    tools.iter().filter_map(|name| name.strip_prefix("probe_")).collect::<Vec<_>>().join(" ")
}

async fn bound_probes(session: &Session) -> String {
    probe_names(&session.inspect().await.unwrap().agents[0].tools)
}

#[tokio::test]
async fn tenant_tools_are_added_to_and_removed_from_live_and_dormant_sessions() {
    let env = TestEnv::with(|builder| builder.tool(probe("probe_all"))).await;
    let acme = env.tenant_builder("acme").open().await.unwrap();
    let live = env.session_of(&acme).await;
    let dormant = env.session_of(&acme).await;
    let other_tenant = env.session().await;
    for (change, expected) in [
        (env.tenant_builder("acme").tool(probe("probe_a")), "all a"),
        (env.tenant_builder("acme").tool(probe("probe_b")).tool(probe("probe_a")), "all a b"),
        (env.tenant_builder("acme").reset().tool(probe("probe_b")), "all b"),
        (env.tenant_builder("acme").reset(), "all"),
    ] {
        dormant.unload().await;
        change.open().await.unwrap();
        assert_eq!(bound_probes(&live).await, expected);
        for (session, expected) in [(&live, expected), (&dormant, expected), (&other_tenant, "all")]
        {
            assert_eq!(probe_names(&env.ask(session, "Hi").await.tools()), expected);
        }
    }
}

#[tokio::test]
async fn a_tool_removed_during_a_request_does_not_run() {
    let env = TestEnv::start().await;
    let tool = probe("probe");
    let session =
        env.session_of(&env.tenant_builder("acme").tool(tool.clone()).open().await.unwrap()).await;
    let gate = env.mock.hold();
    env.mock.script([Reply::call("probe", "{}")]);
    let turn = session.prompt("Go").await.unwrap();
    gate.reached().await;
    env.tenant_builder("acme").reset().open().await.unwrap();
    gate.release();
    turn.finish().await.unwrap();
    assert!(env.mock.last().results()[0].starts_with("There is no tool"));
    assert!(tool.callers.lock().is_empty());
}

#[tokio::test]
async fn an_invalid_tool_name_changes_nothing() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let change = env.runtime.tenant("default").tool(probe("probe_a")).tool(probe("no good"));
    assert_eq!(error_code(change.open().await), Some(ErrorCode::InvalidInput));
    assert_eq!(bound_probes(&session).await, "");
}

#[tokio::test]
async fn tools_hooks_and_policies_receive_the_caller() {
    let mut env = TestEnv::start().await;
    let it = probe("probe");
    let metadata = serde_json::from_value(json!({ "plan": "gold" })).unwrap();
    let options = env.options().user("ada").metadata(metadata);
    let session =
        env.tenant_builder("acme").open().await.unwrap().sessions().create(options).await.unwrap();
    env.restart().await;
    let acme =
        env.tenant_builder("acme").tool(it.clone()).context_hook(it.clone()).policy(it.clone());
    let session = acme.open().await.unwrap().sessions().get(session.id()).unwrap();
    env.run_tool(&session, "probe", json!({})).await;
    env.run_tool(&env.session().await, "probe", json!({})).await;
    let expected_caller = |role| json!([role, "acme", "ada", session.id(), { "plan": "gold" }]);
    assert_eq!(*it.callers.lock(), ["hook", "policy", "tool", "hook"].map(expected_caller));
}

#[tokio::test]
async fn tenant_hooks_run_after_runtime_hooks_and_replace_those_with_the_same_name() {
    let replaced = probe("a");
    let shared = replaced.clone();
    let env =
        TestEnv::with(move |it| it.context_hook(shared.clone()).context_hook(probe("b"))).await;
    let acme = env.tenant_builder("acme").context_hook(probe("c")).context_hook(probe("a"));
    let sent = env.ask(&env.session_of(&acme.open().await.unwrap()).await, "Hi").await;
    assert_eq!(markers(&sent.reminders().join(" ")), "b c a");
    assert!(replaced.callers.lock().is_empty());
}

#[tokio::test]
async fn the_stricter_of_the_runtime_and_tenant_policies_wins() {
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
        let env = TestEnv::with(move |builder| builder.policy(policy(&shared))).await;
        let acme = env.tenant_builder("acme").policy(policy(&own)).open().await.unwrap();
        env.mock.script([Reply::call("write", json!({ "path": "a", "content": "" }))]);
        let mut turn = env.session_of(&acme).await.prompt("Go").await.unwrap();
        let seen = loop {
            match turn.next().await.unwrap() {
                Event::Permission(_) => break "asked",
                Event::ToolEnded(_) if env.files.project().join("a").exists() => break "wrote",
                Event::ToolEnded(_) => break "refused",
                _ => {}
            }
        };
        assert_eq!(seen, expected, "{own:?}");
    }
}

#[tokio::test]
async fn a_tenants_profiles_rank_between_its_files_and_its_plugins() {
    let env = TestEnv::with(|it| it.profile(Profile::new("default", "@runtime"))).await;
    let live = env.session().await;
    let dormant = env.session().await;
    dormant.unload().await;
    let names = ["default", "clerk", "filed"];
    let plugin =
        names.iter().fold(plugin("p"), |it, name| it.profile(Profile::new(name, "@plugin")));
    env.files.agent_file("home/tenants/default", "filed", "@file");
    env.tenant.plugins().reload().await.unwrap();
    env.tenant.plugins().install_from_memory(plugin).await.unwrap();
    let own = |name| Profile::new(name, "@own ${base_prompt}");
    let tenant = env.runtime.tenant("default");
    names
        .into_iter()
        .map(own)
        .fold(tenant, |it, profile| it.profile(profile))
        .open()
        .await
        .unwrap();

    for (name, expected) in names.into_iter().zip(["own runtime p", "own own runtime p", "file p"])
    {
        let session = env.create(env.options().profile(name)).await;
        assert_eq!(env.ask(&session, "Hi").await.markers(), expected);
    }
    for session in [dormant, live] {
        assert_eq!(env.ask(&session, "Hi").await.markers(), "own runtime p");
    }
}
