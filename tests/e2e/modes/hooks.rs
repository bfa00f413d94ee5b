//! The host's context hooks.

use std::{future::pending, sync::Arc, time::Duration};

use onbook::{
    ContextHook, ErrorCode, HookContext, HookError, OnStale, Remind, Result, Runtime, StopReason,
    WarningCode, async_trait,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    chat::{Chat, assert_error, retryable_error},
    env::warnings,
    faults::Hold,
};

/// A context hook that reports its state. Some states make it fail, panic, hang or stay silent.
#[derive(Clone)]
struct ProbeHook {
    name: &'static str,
    state: Arc<Mutex<&'static str>>,
    calls: Arc<Mutex<Vec<HookContext>>>,
    hold: Hold,
}

impl ProbeHook {
    fn new(name: &'static str, state: &'static str) -> Self {
        Self { name, state: Arc::new(state.into()), calls: Arc::default(), hold: Hold::default() }
    }

    async fn chat(&self) -> Chat {
        let hook = self.clone();
        Chat::with("default", move |builder| builder.context_hook(hook.clone())).await
    }

    fn set(&self, state: &'static str) {
        *self.state.lock() = state;
    }
}

#[async_trait]
impl ContextHook for ProbeHook {
    fn name(&self) -> &str {
        self.name
    }

    async fn remind(&self, context: &HookContext) -> Result<Option<Remind>, HookError> {
        self.calls.lock().push(context.clone());
        let state = *self.state.lock();
        match state {
            "silent" => return Ok(None),
            "fail" => return Err("no route".into()),
            "panic" => panic!("a hook's panic"),
            "hang" => pending().await,
            "slow" => self.hold.wait().await,
            _ => {}
        }
        Ok(Some(Remind::new(state, format!("{} {state}", self.name))))
    }
}

#[tokio::test]
async fn a_hooks_reminder_is_added_only_when_its_state_changes() {
    let light = ProbeHook::new("light", "silent");
    let mut chat = light.chat().await;
    chat.ask("a").await;
    light.set("red");
    chat.script([retryable_error()]);
    chat.ask("b").await;
    chat.restart().await;
    chat.ask("c").await;
    light.set("green");
    assert_eq!(chat.ask("d").await, "a, ok, <light red>, b, ok, c, ok, <light green>, d");
    chat.assert_each_request_extends_the_last();
}

#[tokio::test]
async fn a_hooks_reminder_is_restored_after_a_compaction_and_a_revert() {
    let light = ProbeHook::new("light", "red");
    let chat = light.chat().await;
    chat.ask("a").await;
    chat.compact_with_summary().await;
    assert_eq!(chat.ask("b").await, "[checkpoint], <light red>, b");
    light.set("green");
    chat.ask("c").await;
    chat.undo("b").await;
    assert_eq!(chat.ask("d").await, "[checkpoint], <light red>, <light green>, d");

    let calls = light.calls.lock();
    let told: Vec<_> = calls.iter().map(HookContext::told).collect();
    assert_eq!(
        told,
        [None, Some("red"), None, Some("red"), Some("red")],
        "each request asks once, and the second is the summary's"
    );
}

#[tokio::test]
async fn hook_reminders_come_after_the_mode_reminder_in_registration_order() {
    let chat = Chat::with("plan", |builder| {
        builder
            .context_hook(ProbeHook::new("z", "plan"))
            .context_hook(ProbeHook::new("mode", "default"))
    })
    .await;
    chat.ask("a").await;
    chat.compact_with_summary().await;
    chat.ask("b").await;
    let wanted = "[checkpoint], [default>plan], <z plan>, <mode default>, b, ok, c";
    assert_eq!(chat.ask("c").await, wanted);
}

#[tokio::test]
async fn with_proceed_a_hook_that_fails_panics_or_hangs_is_skipped_with_a_warning() -> Result<()> {
    for (fault, words) in [("fail", "no route"), ("panic", "panicked"), ("hang", "within")] {
        let broken = ProbeHook::new("broken", fault);
        let hook = broken.clone();
        let chat = Chat::with("plan", move |builder| {
            let builder =
                builder.hook_timeout(Duration::from_millis(20)).on_stale(OnStale::Proceed);
            builder.context_hook(hook.clone()).context_hook(ProbeHook::new("light", "red"))
        })
        .await;
        let mut turn = chat.prompt("a").await?;
        let [warning] = &warnings(&mut turn).await[..] else { panic!("expected one warning") };
        assert_eq!(warning.code, WarningCode::ContextHookFailed);
        assert!(warning.message.contains("broken") && warning.message.contains(words));
        turn.finish().await?;

        broken.set("mended");
        assert_eq!(chat.ask("b").await, "[default>plan], <light red>, a, ok, <broken mended>, b");
    }
    Ok(())
}

#[tokio::test]
async fn a_switch_made_while_a_hook_runs_reaches_that_request() -> Result<()> {
    let probe = ProbeHook::new("probe", "slow");
    let chat = probe.chat().await;
    let turn = chat.prompt("a").await?;
    probe.hold.reached().await;
    chat.set_mode("plan").await?;
    probe.hold.release();
    turn.finish().await?;
    assert_eq!(chat.requests(), ["[default>plan], <probe slow>, a"]);
    Ok(())
}

#[tokio::test]
async fn a_turn_can_be_cancelled_while_a_hook_runs() -> Result<()> {
    let probe = ProbeHook::new("probe", "slow");
    let chat = probe.chat().await;
    let turn = chat.prompt("a").await?;
    probe.hold.reached().await;
    turn.cancel();
    assert_eq!(turn.finish().await?.stop, StopReason::Cancelled);
    assert_eq!((chat.requests().len(), chat.history_outline().await), (0, String::new()));
    Ok(())
}

#[tokio::test]
async fn a_hook_receives_the_caller() -> Result<()> {
    let probe = ProbeHook::new("probe", "silent");
    let env = probe.chat().await.env;
    let notes = json!({"ticket": 7}).as_object().unwrap().clone();
    let options = env.options().mode("plan").user("ada").metadata(notes.clone());
    let session = env.create(options).await;
    env.ask(&session, "a").await;

    let caller = probe.calls.lock()[0].caller().clone();
    assert_eq!((caller.tenant(), caller.session()), (env.tenant.id(), session.id()));
    assert_eq!((caller.user(), caller.metadata()), (Some("ada"), &notes));
    assert_eq!((caller.mode().as_str(), caller.cwd()), ("plan", &*env.files.project()));
    Ok(())
}

#[tokio::test]
async fn two_hooks_cannot_share_a_name() {
    let builder = Runtime::builder().context_hook(ProbeHook::new("twin", "a"));
    let started = builder.context_hook(ProbeHook::new("twin", "b")).start().await;
    assert_error(started, ErrorCode::InvalidInput, "twin");
}
