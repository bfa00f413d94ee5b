//! How a session's agents and tasks reach the other actors.

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use actix::Addr;
use onbook_protocol::{
    AgentId, Error, ErrorCode, Event, Result, Seq, SessionId, Warning, WarningCode,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    command::{Command, NewAgent, Reply, SessionAddress, read_fn},
    view::SessionView,
    write::{Write, WriteResult},
};
use crate::{
    context::ContextHookActor,
    convergence::RoundWaiter,
    plugins::PluginServiceHandle,
    prompt::{Project, RefreshKind},
    tenant::{TenantDeps, folders},
};

/// Addresses and immutable values only. A session's state is in its actor.
pub struct SessionLink {
    pub address: Arc<SessionAddress>,
    pub tenant: Arc<TenantDeps>,
    pub plugins: Arc<PluginServiceHandle>,
    pub context_hook: Rc<Addr<ContextHookActor>>,
    /// Set when the session is unloaded by a failure, for those whose replies are then dropped.
    pub failure: OnceCell<Error>,
}

impl SessionLink {
    pub fn id(&self) -> &SessionId {
        &self.address.id
    }

    pub fn send(&self, command: Command) {
        self.address.send(command);
    }

    pub fn warn(&self, agent: AgentId, code: WarningCode, message: impl Into<String>) {
        self.send(Command::Emit(agent, Event::Warning(Warning::new(code, message))));
    }

    pub async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        self.answer(answer).await
    }

    pub async fn answer<T>(&self, answer: oneshot::Receiver<Result<T>>) -> Result<T> {
        answer.await.map_err(|_| self.stopped())?
    }

    /// The error for a reply that never came.
    pub fn stopped(&self) -> Error {
        self.failure.get().cloned().unwrap_or_else(|| {
            let message = format!("session {} was stopped by a panic; try again", self.id());
            Error::new(ErrorCode::Internal, message)
        })
    }

    /// Has the session run a pure function on its committed state.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&SessionView<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (read, answer) = read_fn(read);
        self.send(Command::Read(read));
        self.answer(answer).await
    }

    pub async fn write(&self, write: Write) -> Result<WriteResult> {
        self.ask(|reply| Command::Write(write, reply)).await
    }

    /// A write whose result is the position of a record.
    pub async fn store(&self, write: Write) -> Result<Seq> {
        match self.write(write).await? {
            WriteResult::Stored(seq) => Ok(seq),
            _ => Err(unexpected_result()),
        }
    }

    /// Asks for a round. `None` if it has not finished by the deadline.
    pub async fn converge_until(&self, kind: RefreshKind, deadline: Instant) -> Option<Result<()>> {
        let (waiter, round) = RoundWaiter::until(deadline);
        self.send(Command::Converge(kind, Some(waiter)));
        round.await
    }

    pub async fn converge(&self, kind: RefreshKind) -> Result<()> {
        let round = self.converge_until(kind, self.tenant.convergence_deadline()).await;
        round.unwrap_or_else(|| {
            let limit = self.tenant.settings().convergence_timeout;
            let message = format!("the session had not converged after {limit:?}; try again");
            Err(self.failure.get().cloned().unwrap_or(Error::new(ErrorCode::Busy, message)))
        })
    }

    /// Catches up with the store, since another process may have added a hook or removed a tool.
    pub async fn sync_catalog(&self) -> Result<()> {
        let limit = self.tenant.settings().convergence_timeout;
        timeout(limit, self.plugins.sync()).await.unwrap_or_else(|_| {
            let message = format!("the store did not answer within {limit:?}");
            Err(Error::new(ErrorCode::StoreUnavailable, message))
        })
    }

    /// The session's project, which is read from its files if this is the first use.
    pub async fn project(&self) -> Result<Arc<Project>> {
        loop {
            if let Some(project) = self
                .read(|view| {
                    Ok(view.cache.current_project(&view.state.info.header, &view.snapshot))
                })
                .await?
            {
                return Ok(project);
            }
            self.read_project(false).await?;
        }
    }

    /// Reads the project's files.
    pub async fn read_project(&self, replace: bool) -> Result<()> {
        let (header, read) = self.ask(Command::BeginProjectRead).await?;
        let project = folders::read_project(&self.tenant, &header).await;
        self.send(Command::SetProject { project, read, replace });
        Ok(())
    }

    /// Adds an agent, after the running round. `cancel` ends the wait for that, and nothing else.
    pub async fn add_agent(&self, new: NewAgent, cancel: &CancellationToken) -> Result<AgentId> {
        if self.read(|view| Ok(view.is_converging)).await? {
            // A round that is stuck or fails must not prevent this.
            cancel.run_until_cancelled(self.converge(RefreshKind::Follow)).await;
        }
        let write = match new {
            NewAgent::Start { profile, task } => {
                let project = self.project().await?;
                // Another process may have just added the profile. If the store cannot be read, the
                // known catalog is used.
                let _ = self.plugins.sync().await;
                Write::StartAgent { profile, task, project }
            }
            NewAgent::Copy(task) => Write::CopyAgent(task),
            NewAgent::Fork { source } => Write::ForkAgent { source },
        };
        self.store(write).await.map(AgentId::at)
    }
}

pub fn unexpected_result() -> Error {
    Error::new(ErrorCode::Internal, "internal error: a write had the wrong kind of result")
}

/// The warning for a refresh that failed.
pub fn refresh_failed(cause: &Error) -> Warning {
    let code = match cause.code() {
        ErrorCode::ProfileNotFound => WarningCode::ProfileMissing,
        _ => WarningCode::RefreshFailed,
    };
    Warning::new(code, format!("the system prompt stays as it was: {cause}"))
}
