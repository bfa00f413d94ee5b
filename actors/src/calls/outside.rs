//! Runs a tool that is not the actors' own, under a deadline.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{
    Effect, Error, ErrorCode, Event, FileChange, Record, Result, ToolCall, ToolUse,
};
use tokio::{sync::mpsc, time::sleep};

use super::{dispatch::Dispatcher, gate, result::INTERRUPTED};
use crate::{
    host::{Mishap, guarded},
    ports::{RawTool, Signal, ToolContext, ToolOutput},
    prompt::Tool,
};

/// How long a cancel waits for a tool that has begun to change a file, so that the file is at
/// rest when the turn ends.
const CHANGE_GRACE: Duration = Duration::from_secs(2);

impl Dispatcher<'_> {
    pub(super) async fn run_outside(
        &self,
        tool: &dyn RawTool,
        call: &ToolCall,
        read_only: bool,
    ) -> ToolOutput {
        let settings = self.scope.settings();
        let (signals, mut inbox) = mpsc::channel(1);
        let context = self.context(read_only, signals);
        let work = async { tool.call(&call.arguments, &context).await };
        let work = guarded(settings.tool_timeout, work);
        tokio::pin!(work);

        let mut is_changing = false;
        let ended = loop {
            let cancelled = async move {
                self.cancel.cancelled().await;
                if is_changing {
                    sleep(CHANGE_GRACE).await;
                }
            };
            tokio::select! {
                biased;
                Some(signal) = inbox.recv() => match signal {
                    Signal::Output(text) => self.emit(Event::ToolOutput(call.id.clone(), text)),
                    Signal::Change(change, stored) => {
                        is_changing = true;
                        let _ = stored.send(self.record(change).await);
                    }
                },
                ended = &mut work => break ended,
                () = cancelled => return ToolOutput::error(INTERRUPTED),
            }
        };
        if let Ok(Signal::Output(text)) = inbox.try_recv() {
            self.emit(Event::ToolOutput(call.id.clone(), text));
        }
        match ended {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => ToolOutput::error(error.to_string()),
            Err(Mishap::Panicked) => {
                ToolOutput::error("The tool crashed. It may or may not have taken effect.")
            }
            Err(Mishap::Late(deadline)) => ToolOutput::error(format!(
                "The tool was stopped after {deadline:?}. It may or may not have taken effect."
            )),
        }
    }

    /// The call with the change that its tool proposes, if it says in time.
    pub(super) async fn with_proposal(&self, tool: &Tool, call: &Arc<ToolUse>) -> Arc<ToolUse> {
        let Tool::Outside(tool) = tool else { return call.clone() };
        let context = self.context(true, mpsc::channel(1).0);
        let proposing = async { tool.proposal(&call.arguments, &context).await };
        let proposing = guarded(self.scope.settings().hook_timeout, proposing);
        let Some(Ok(Some(diff))) = self.cancel.run_until_cancelled(proposing).await else {
            return call.clone();
        };
        let mut call = ToolUse::clone(call);
        call.preview.diff = Some(diff);
        call.into()
    }

    fn context(&self, read_only: bool, signals: mpsc::Sender<Signal>) -> ToolContext {
        let (caller, editor) =
            (self.scope.caller(self.agent), self.scope.audience.borrow().editor());
        let result_bytes = self.scope.settings().limits.tool_result_bytes;
        ToolContext { caller, read_only, result_bytes, editor, signals }
    }

    async fn record(&self, change: FileChange) -> Result<()> {
        let mut pen = self.scope.journal.pen().await?;
        let modes = &self.scope.realm.host.modes;
        if !self.scope.journal.read(|state| gate::permits(modes, state, Effect::Write)) {
            return Err(Error::new(ErrorCode::Forbidden, "the mode no longer allows changes"));
        }
        if self.cancel.is_cancelled() {
            return Err(Error::new(ErrorCode::Forbidden, super::result::NOT_RUN));
        }
        pen.commit(vec![Record::FileChanged(change)]).await
    }
}
