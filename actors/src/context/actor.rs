//! The context-hook actor reconciles the plan reminder, and all others, for each request.
//!
//! Each worker has one. An agent sends it one message for each request, and nothing in the session
//! waits meanwhile.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use onbook_protocol::{Reminder, Topic};

use super::{
    facts::ReminderFacts,
    reminders::{HOOK_REMOVED, reconcile},
};
use crate::{
    config::RuntimeConfig,
    guard::guarded,
    ports::{Caller, ContextHook, HookContext, Remind},
};

pub struct ContextHookActor {
    /// Has the runtime's hooks.
    pub config: Arc<RuntimeConfig>,
}

/// Asks which reminders a request needs.
pub struct Reconcile {
    pub facts: ReminderFacts,
    pub caller: Caller,
    /// They run after the runtime's, and replace any of the same name.
    pub tenant_hooks: Vec<Arc<dyn ContextHook>>,
}

/// The reminders that a request needs, with what they were worked out from.
pub struct Reconciliation {
    facts: ReminderFacts,
    hook_answers: Vec<(Topic, Option<Remind>)>,
    reminders: Vec<Reminder>,
}

impl Actor for ContextHookActor {
    type Context = Context<Self>;
}

impl Message for Reconcile {
    /// With what went wrong for each hook that gave no answer.
    type Result = (Reconciliation, Vec<String>);
}

impl Handler<Reconcile> for ContextHookActor {
    type Result = ResponseFuture<(Reconciliation, Vec<String>)>;

    fn handle(&mut self, request: Reconcile, _: &mut Context<Self>) -> Self::Result {
        let config = self.config.clone();
        Box::pin(async move {
            let own = &request.tenant_hooks;
            let shared = config.context_hooks.iter();
            let hooks =
                shared.filter(|hook| own.iter().all(|it| it.name() != hook.name())).chain(own);
            let mut answers = Vec::new();
            let mut failures = Vec::new();
            for hook in hooks {
                let topic = Topic::Host(hook.name().into());
                let answer = ask_hook(&**hook, &topic, &request, &config).await;
                failures.extend(answer.as_ref().err().cloned());
                answers.push((topic, answer.ok().flatten()));
            }
            (Reconciliation::new(request.facts, answers), failures)
        })
    }
}

impl Reconciliation {
    pub fn new(facts: ReminderFacts, hook_answers: Vec<(Topic, Option<Remind>)>) -> Self {
        Self { reminders: reconcile(&facts, &hook_answers), facts, hook_answers }
    }

    /// The reminders to store with the request. The mode or the catalog may have changed while the
    /// hooks ran. The reminders are then worked out again from the same answers, so that they are
    /// never stale and no stream of changes can keep a request from starting.
    pub fn reminders_for(&self, now: &ReminderFacts) -> Vec<Reminder> {
        if *now == self.facts {
            return self.reminders.clone();
        }
        reconcile(now, &self.hook_answers)
    }
}

async fn ask_hook(
    hook: &dyn ContextHook,
    topic: &Topic,
    request: &Reconcile,
    config: &RuntimeConfig,
) -> Result<Option<Remind>, String> {
    let told = request.facts.told.state(topic).filter(|it| *it != HOOK_REMOVED).map(Into::into);
    let context = HookContext { caller: request.caller.clone(), told };
    let problem = match guarded(config.settings.hook_timeout, hook.remind(&context)).await {
        Ok(Ok(remind)) => return Ok(remind),
        Ok(Err(error)) => format!("failed: {error}"),
        Err(error) => error.to_string(),
    };
    Err(format!("context hook {} {problem}", hook.name()))
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{
        Body, Moment, Plugin, PluginUpdates, Record, SessionStartOutput, Setting,
    };

    use super::*;
    use crate::{
        fixtures::{MAIN, TestSession, noon, plugin, plugin_with_hook},
        ports::HookError,
    };

    /// Reconciles and sends one request. Returns the reminders that it needed.
    fn request(
        session: &mut TestSession,
        hook_answers: &[(Topic, Option<Remind>)],
    ) -> Vec<Reminder> {
        let reconciliation = Reconciliation::new(session.facts(MAIN), hook_answers.to_vec());
        let reminders = reconciliation.reminders_for(&session.facts(MAIN));
        for reminder in &reminders {
            session.say(Body::Reminder(reminder.clone()));
        }
        session.turn("prompt", "answer");
        reminders
    }

    fn compact_all(session: &mut TestSession) {
        session.compact(session.state.main.transcript.last().unwrap().id);
    }

    fn reasons(reminders: &[Reminder]) -> Vec<String> {
        reminders.iter().map(|it| format!("{} {}", it.topic, it.reason)).collect()
    }

    fn branch(name: &str) -> (Topic, Option<Remind>) {
        (
            Topic::Host("branch".into()),
            Some(Remind::new(name, format!("You are on branch {name}."))),
        )
    }

    #[test]
    fn the_plan_reminder_is_told_once_and_again_after_a_compaction() {
        let mut session = TestSession::new();
        assert_eq!(request(&mut session, &[]), []);
        session.set_mode("plan");
        assert_eq!(reasons(&request(&mut session, &[])), ["mode first"]);
        assert_eq!(request(&mut session, &[]), []);

        compact_all(&mut session);
        let reminders = request(&mut session, &[]);
        assert_eq!(reasons(&reminders), ["mode compaction"]);
        assert!(reminders[0].text.contains("You are in plan mode"));
    }

    #[test]
    fn a_revert_that_leaves_a_stale_plan_reminder_is_followed_by_the_leave_text() {
        let mut session = TestSession::new();
        session.set_mode("plan");
        request(&mut session, &[]);
        let [prompt, _] = session.turn("reverted", "answer");
        session.set_mode("default");
        request(&mut session, &[]);
        session.revert(prompt);
        let reminders = request(&mut session, &[]);
        assert_eq!(reasons(&reminders), ["mode revert"]);
        assert!(reminders[0].text.contains("Plan mode has ended"));
    }

    #[test]
    fn every_topic_is_reconciled_for_each_request_in_a_fixed_order() {
        let mut session = TestSession::new();
        session.turn("prompt", "a plan");
        session.apply(Record::PlanApproved { plan: "the plan".into() });
        compact_all(&mut session);
        session.turn("prompt", "answer");

        session.set_mode("plan");
        session.now = Moment::new(noon().unix_ms() + 24 * 3_600_000, 0);
        session.apply(Record::Configured(Setting::Folders(["/other".into()].into())));
        session.set_plugin_updates(PluginUpdates::Append);
        let shop = Plugin { opening: Some("Greet.".into()), ..plugin_with_hook("shop") };
        session.apply(Record::SessionStartRan(SessionStartOutput {
            plugin: shop.id.clone(),
            content: shop.content,
            text: Some("Open.".into()),
        }));
        session.set_plugins([plugin("style", "Be brief."), shop]);
        session.refresh();

        let expected = [
            "mode first",
            "date changed",
            "folders first",
            "plugins changed",
            "opening first",
            "plan compaction",
            "greeting:shop first",
            "host:branch first",
        ];
        assert_eq!(reasons(&request(&mut session, &[branch("main")])), expected);
        assert_eq!(request(&mut session, &[branch("main")]), []);

        // A compaction folds the plugins' changes into the system prompt. All the rest is told again.
        compact_all(&mut session);
        session.refresh();
        let topics = ["mode", "date", "folders", "opening", "plan", "greeting:shop", "host:branch"];
        assert_eq!(
            reasons(&request(&mut session, &[branch("main")])),
            topics.map(|topic| format!("{topic} compaction"))
        );
    }

    #[test]
    fn a_change_while_the_hooks_ran_is_reconciled_with_the_same_answers() {
        let mut session = TestSession::new();
        let reconciliation = Reconciliation::new(session.facts(MAIN), vec![branch("main")]);
        session.set_mode("plan");
        let reminders = reconciliation.reminders_for(&session.facts(MAIN));
        assert_eq!(reasons(&reminders), ["mode first", "host:branch first"]);
    }

    /// A hook's name, and its state or what it does instead of answering.
    struct ScriptedHook(&'static str, &'static str);

    #[async_trait::async_trait]
    impl ContextHook for ScriptedHook {
        fn name(&self) -> &str {
            self.0
        }

        async fn remind(&self, _: &HookContext) -> Result<Option<Remind>, HookError> {
            match self.1 {
                "fail" => Err("no".into()),
                "panic" => panic!("the test asked for a panic"),
                "hang" => std::future::pending().await,
                state => Ok(Some(Remind::new(state, "text"))),
            }
        }
    }

    #[tokio::test]
    async fn a_tenants_hook_replaces_the_runtimes_and_each_broken_hook_is_named() {
        let hook = |(name, script)| Arc::new(ScriptedHook(name, script)) as Arc<dyn ContextHook>;
        let shared =
            [("a", "replaced"), ("b", "fail"), ("c", "panic"), ("d", "hang"), ("e", "runtime's")];
        let mut config =
            RuntimeConfig { context_hooks: shared.map(hook).into(), ..RuntimeConfig::default() };
        config.settings.hook_timeout = std::time::Duration::ZERO;
        let session = TestSession::new();
        let request = Reconcile {
            facts: session.facts(MAIN),
            caller: session.view().caller(MAIN),
            tenant_hooks: vec![hook(("a", "tenant's"))],
        };

        let mut actor = ContextHookActor { config: config.into() };
        let (reconciliation, failures) = actor.handle(request, &mut Context::new()).await;
        assert_eq!(
            Vec::from_iter(reconciliation.reminders.iter().map(|it| it.state.as_str())),
            ["runtime's", "tenant's"]
        );
        assert_eq!(failures.len(), 3);
        for (failure, name) in failures.iter().zip(["b", "c", "d"]) {
            assert!(failure.starts_with(&format!("context hook {name} ")), "{failure}");
        }
    }
}
