//! What all the work of one turn needs.

use std::{rc::Rc, sync::Arc};

use onbook_protocol::{AgentId, Error, Event, Result, WarningCode};
use tokio_util::sync::CancellationToken;

use super::{
    command::{Command, TurnOptions},
    link::SessionLink,
    view::SessionView,
};
use crate::state::AgentState;

#[derive(Clone)]
pub struct TurnContext {
    pub link: Rc<SessionLink>,
    pub agent: AgentId,
    pub cancel: CancellationToken,
    pub options: Arc<TurnOptions>,
}

/// Why a piece of a turn's work did not finish.
#[derive(Debug)]
pub enum StepError {
    Cancelled,
    Failed(Error),
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl TurnContext {
    pub fn emit(&self, event: Event) {
        self.link.send(Command::Emit(self.agent, event));
    }

    pub fn warn(&self, code: WarningCode, message: impl Into<String>) {
        self.link.warn(self.agent, code, message);
    }

    /// Has the session run a pure function on its state and this agent's.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&SessionView<'_>, &AgentState) -> T + Send + 'static,
    ) -> Result<T> {
        let agent = self.agent;
        self.link.read(move |view| Ok(read(view, view.state.agent(agent)?))).await
    }

    pub async fn unless_cancelled<T>(&self, wait: impl Future<Output = T>) -> Result<T, StepError> {
        self.cancel.run_until_cancelled(wait).await.ok_or(StepError::Cancelled)
    }
}
