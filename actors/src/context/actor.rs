//! The context-hook actor. Each worker has one, and its agents consult it before every request.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, MessageResult, ResponseFuture};
use onbook_protocol::{Reminder, Topic, Warning, WarningCode};

use super::reminders::{Facts, reconcile, state_of};
use crate::{
    host::{RuntimeDeps, guarded},
    ports::{Caller, ContextHook, HookContext, Remind},
};

pub struct ContextHookActor {
    host: Arc<RuntimeDeps>,
}

impl ContextHookActor {
    pub fn new(host: Arc<RuntimeDeps>) -> Self {
        Self { host }
    }
}

impl Actor for ContextHookActor {
    type Context = Context<Self>;
}

/// Asks the host's hooks, in order. This can be slow, so the log stays open meanwhile.
pub struct Consult {
    pub caller: Caller,
    pub told: Vec<Reminder>,
    pub hooks: Vec<Arc<dyn ContextHook>>,
}

impl Message for Consult {
    type Result = Vec<Result<(Topic, Remind), Warning>>;
}

impl Handler<Consult> for ContextHookActor {
    type Result = ResponseFuture<<Consult as Message>::Result>;

    fn handle(&mut self, consult: Consult, _: &mut Context<Self>) -> Self::Result {
        let host = self.host.clone();
        Box::pin(async move {
            let mut answers = Vec::new();
            for hook in &consult.hooks {
                answers.extend(ask(&host, &**hook, &consult).await.transpose());
            }
            answers
        })
    }
}

/// Asks which reminders a request needs. This is instant, so the sender holds the log's pen and
/// the answer is still true when it is stored.
pub struct Reconcile(pub Facts);

impl Message for Reconcile {
    type Result = Vec<Reminder>;
}

impl Handler<Reconcile> for ContextHookActor {
    type Result = MessageResult<Reconcile>;

    fn handle(&mut self, Reconcile(facts): Reconcile, _: &mut Context<Self>) -> Self::Result {
        MessageResult(reconcile(facts, &self.host.modes))
    }
}

async fn ask(
    host: &RuntimeDeps,
    hook: &dyn ContextHook,
    consult: &Consult,
) -> Result<Option<(Topic, Remind)>, Warning> {
    let topic = Topic::Host(hook.name().into());
    let told = state_of(&consult.told, &topic).map(Into::into);
    let context = HookContext { caller: consult.caller.clone(), told };
    let problem = match guarded(host.settings.hook_timeout, hook.remind(&context)).await {
        Ok(Ok(remind)) => return Ok(remind.map(|remind| (topic, remind))),
        Ok(Err(error)) => format!("failed: {error}"),
        Err(mishap) => mishap.to_string(),
    };
    let message = format!("context hook {} was skipped because it {problem}", hook.name());
    Err(Warning::new(WarningCode::ContextHookFailed, message))
}
