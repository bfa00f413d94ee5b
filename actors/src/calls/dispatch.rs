//! Takes each call from the model's answer to its stored result.

use std::{cell::Cell, path::Path, sync::Arc};

use actix::Recipient;
use futures_util::{StreamExt, stream};
use onbook_protocol::{
    AgentId, Body, Effect, Event, Preview, Record, Result, ToolCall, ToolEnd, ToolKind, ToolUse,
    Usage,
};
use tokio_util::sync::CancellationToken;

use super::{
    gate,
    hooked::Hooked,
    own,
    result::{NOT_RUN, check_arguments, result},
};
use crate::{
    log::Pen,
    ports::ToolOutput,
    prompt::Tool,
    realm::servers::Kit,
    scope::{Petition, Scope},
};

/// The calls of one step that may run at once.
const MAX_PARALLEL: usize = 16;

/// Nothing here is dropped on cancel, since that could abandon a commit. Each wait on the outside
/// gives way by itself.
pub struct Dispatcher<'a> {
    pub scope: &'a Scope,
    pub agent: AgentId,
    pub session: &'a Recipient<Petition>,
    pub cancel: &'a CancellationToken,
    pub kit: &'a Kit,
    /// Whether a hook has asked for the turn to end.
    pub halted: Cell<bool>,
    /// What the step's subagents have used.
    pub delegated: Cell<Usage>,
}

/// Calls that follow one another run together if they are of the same company.
#[derive(PartialEq)]
enum Company {
    Reads,
    Tasks,
}

/// A call that may run. A refusal is the text of its result.
pub(super) struct Admitted {
    pub tool: Tool,
    pub read_only: bool,
}

impl Dispatcher<'_> {
    pub async fn run(&self, calls: &[&ToolCall]) -> Result<()> {
        let company = |call: &ToolCall| match self.find(&call.name).ok()? {
            Tool::Task => Some(Company::Tasks),
            Tool::ExitPlan => None,
            tool => (tool.info().effect == Effect::Read).then_some(Company::Reads),
        };
        for group in calls.chunk_by(|a, b| company(a).is_some() && company(a) == company(b)) {
            self.hear_of_changes().await;
            let running = stream::iter(group).map(|call| self.call(call));
            let ended: Vec<_> = running.buffer_unordered(MAX_PARALLEL).collect().await;
            ended.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn call(&self, call: &ToolCall) -> Result<()> {
        let (shown, fault) = self.announce(call);
        let admitted = match fault {
            _ if self.cancel.is_cancelled() || self.halted.get() => Err(NOT_RUN.to_owned()),
            Some(fault) => Err(fault),
            None => self.admit(call, &shown).await,
        };
        let output = match admitted {
            Err(refusal) => ToolOutput::error(refusal),
            Ok((Admitted { tool, read_only }, hooked)) => {
                self.emit(Event::ToolStarted(call.id.clone()));
                let output = match tool {
                    Tool::ExitPlan => {
                        let output = self.leave_plan(&hooked.call).await?;
                        return self.after_stored_call(hooked, &output).await;
                    }
                    Tool::Skill => self.load_skill(&hooked.call).await,
                    Tool::Task => self.delegate(&hooked.call).await,
                    Tool::Outside(tool) => self.run_outside(&*tool, &hooked.call, read_only).await,
                };
                self.after_call(hooked, output).await
            }
        };
        self.finish(self.scope.journal.pen().await?, call, output, Vec::new()).await
    }

    pub(super) async fn hear_of_changes(&self) {
        self.cancel.run_until_cancelled(self.scope.hear_of_changes()).await;
    }

    /// Shows the call to listeners. Gives what they were shown, and why it cannot run.
    fn announce(&self, call: &ToolCall) -> (Arc<ToolUse>, Option<String>) {
        let header = self.scope.journal.header();
        let (shown, fault) = describe(self.find(&call.name), call, &header.cwd);
        let shown = Arc::new(shown);
        self.emit(Event::ToolCall(shown.clone()));
        (shown, fault)
    }

    /// The gate comes before the wait for permission, so that nobody is asked in vain, and again
    /// after it, since the mode or the catalog may have changed.
    async fn admit(
        &self,
        call: &ToolCall,
        shown: &Arc<ToolUse>,
    ) -> Result<(Admitted, Hooked), String> {
        let before = self.pass_gate(&call.name)?;
        let hooked = self.before_call(call, shown).await?;
        self.permit(&hooked.shown, &hooked.decision, &before).await?;
        self.scope.check_confinement().await.map_err(|why| format!("Refused: {why}"))?;
        // The pen waits out a switch of mode that is on its way to the store.
        let _settled = self.scope.journal.pen().await.map_err(|_| NOT_RUN)?;
        if self.cancel.is_cancelled() {
            return Err(NOT_RUN.to_owned());
        }
        let now = self.pass_gate(&call.name)?;
        Ok((Admitted { read_only: before.read_only || now.read_only, ..now }, hooked))
    }

    fn pass_gate(&self, name: &str) -> Result<Admitted, String> {
        let tool = self.find(name)?;
        let read_only = self.scope.journal.read(|state| match tool {
            Tool::ExitPlan => own::may_leave_plan(state, self.agent).map(|()| true),
            _ => gate::pass(&self.scope.realm.host.modes, state, tool.info()),
        })?;
        Ok(Admitted { tool, read_only })
    }

    pub(super) fn find(&self, name: &str) -> Result<Tool, String> {
        let catalog = self.scope.realm.catalog();
        self.scope.journal.read(|state| gate::find(&catalog, self.kit, state, self.agent, name))
    }

    /// Stores a call's result in one commit with `records`.
    pub(super) async fn finish(
        &self,
        mut pen: Pen<'_>,
        call: &ToolCall,
        output: ToolOutput,
        mut records: Vec<Record>,
    ) -> Result<()> {
        let body =
            Body::Tool(result(&call.id, &output, self.scope.settings().limits.tool_result_bytes));
        let end = ToolEnd::new(call.id.clone(), body.text(), output.is_error, output.diff);
        records.push(Record::said(self.agent, body));
        pen.commit(records).await?;
        self.emit(Event::ToolEnded(end.into()));
        Ok(())
    }

    pub(super) fn emit(&self, event: Event) {
        self.scope.emit(self.agent, event);
    }
}

/// A call as people see it, and what is wrong with it.
pub fn describe(
    tool: Result<Tool, String>,
    call: &ToolCall,
    cwd: &Path,
) -> (ToolUse, Option<String>) {
    let effect = tool.as_ref().map_or(Effect::Unknown, |tool| tool.info().effect);
    let preview = tool.and_then(|tool| {
        check_arguments(call)?;
        own::preview(&tool, &call.arguments, cwd)
    });
    let fault = preview.as_ref().err().cloned();
    let preview = preview.unwrap_or_else(|_| Preview::new(ToolKind::Other, call.name.as_str()));
    (ToolUse::new(call, effect, preview), fault)
}
