//! The context-hook actor reconciles the plan reminder, and all others, for each request.
//!
//! Each worker has one. An agent sends it one message for each request, and nothing in the session
//! waits meanwhile.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use onbook_protocol::{Mode, Reminder, Topic};

use super::{facts::ReminderFacts, reminders::{HOOK_REMOVED, reconcile}};
use crate::{
    config::RuntimeConfig,
    guard::guarded,
    ports::{Caller, ContextHook, HookContext, Remind},
};

pub struct ContextHookActor {
    /// Has the modes' texts and the runtime's hooks.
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
            (Reconciliation::new(request.facts, answers, &config.modes), failures)
        })
    }
}

impl Reconciliation {
    pub fn new(facts: ReminderFacts, hook_answers: Vec<(Topic, Option<Remind>)>, modes: &[Mode]) -> Self {
        Self { reminders: reconcile(&facts, &hook_answers, modes), facts, hook_answers }
    }

    /// The reminders to store with the request. The mode or the catalog may have changed while the
    /// hooks ran. The reminders are then worked out again from the same answers, so that they are
    /// never stale and no stream of changes can keep a request from starting.
    pub fn reminders_for(&self, now: &ReminderFacts, modes: &[Mode]) -> Vec<Reminder> {
        if *now == self.facts {
            return self.reminders.clone();
        }
        reconcile(now, &self.hook_answers, modes)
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
