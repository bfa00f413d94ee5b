//! The messages of the plugin service, and the handle that sends them.

use std::sync::Arc;

use actix::{Message, Recipient};
use onbook_protocol::{
    Author, Change, ItemChange, Marketplace, Report, Result, SessionHeader, SessionId,
};
use tokio::{sync::oneshot, time::Instant};

use super::{apply::PreparedList, dry_run::DryRun, edit::EditList, mcp::RunningServer};
use crate::{
    config::TenantConfig,
    ports::{BarrierResult, CatalogId, Participant, PluginSource},
    tenant::{TenantSnapshot, shut_down},
};

pub type ServiceReply<T> = oneshot::Sender<Result<T>>;

/// A change to a tenant's settings.
pub type ConfigChange = Arc<dyn Fn(&mut TenantConfig) + Send + Sync>;

pub enum ServiceCommand {
    /// Loads the stored catalog when the tenant opens.
    Load(ServiceReply<()>),
    /// Catches up with the store, unless the catalog has already changed from `outdated`.
    Sync {
        outdated: Option<CatalogId>,
        reply: ServiceReply<()>,
    },
    /// Catches up with the store and waits for the live sessions, for another node's barrier.
    SyncAndConverge {
        deadline: Instant,
        reply: ServiceReply<BarrierResult>,
    },
    /// Commits a list of changes, then waits for live sessions and participants.
    Mutate {
        /// `None` replaces a damaged catalog.
        list: Option<EditList>,
        by: Author,
        reply: ServiceReply<Report>,
    },
    /// Works out what a list of changes would commit.
    DryRun(EditList, ServiceReply<DryRun>),
    ListMarketplace(PluginSource, ServiceReply<Marketplace>),
    /// One mutation's commit, once its files are read.
    Commit(CommitRequest),
    /// Changes the settings, takes the host's newest rules, and waits for the live sessions to follow.
    Configure {
        /// Settings to start again from, numbered in the order in which they were asked for.
        reset: Option<(u64, Box<TenantConfig>)>,
        change: Option<ConfigChange>,
        reply: ServiceReply<()>,
    },
    AddParticipant(Arc<dyn Participant>),
    /// Gives the MCP servers that a session should have, and starts those that are not running.
    StartServers {
        session: SessionId,
        header: Arc<SessionHeader>,
        reply: ServiceReply<Vec<Arc<RunningServer>>>,
    },
    /// Stops the servers that a session's client has taken away.
    ClientServersChanged(SessionId),
    /// Drops the plugins and stops the servers of a tenant that is being deleted.
    Clear(ServiceReply<()>),
}

impl Message for ServiceCommand {
    type Result = ();
}

pub struct CommitRequest {
    pub list: Arc<PreparedList>,
    /// The snapshot from just before the list's files were read.
    pub basis: Arc<TenantSnapshot>,
    /// Gets `None` if the files must be read again.
    pub reply: ServiceReply<Option<CommittedChange>>,
}

pub struct CommittedChange {
    pub change: Change,
    pub items: Vec<ItemChange>,
    pub before: Arc<TenantSnapshot>,
    pub after: Arc<TenantSnapshot>,
}

/// The address of a tenant's plugin service. Its work goes on if the caller stops waiting.
pub struct PluginServiceHandle(pub Recipient<ServiceCommand>);

impl PluginServiceHandle {
    pub fn send(&self, command: ServiceCommand) {
        self.0.do_send(command);
    }

    pub async fn ask<T>(
        &self,
        command: impl FnOnce(ServiceReply<T>) -> ServiceCommand,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.map_err(|_| shut_down())?
    }

    /// Catches up with what other processes have committed.
    pub async fn sync(&self) -> Result<()> {
        self.ask(|reply| ServiceCommand::Sync { outdated: None, reply }).await
    }

    /// The same, for a caller who knows that the store no longer has `outdated`.
    pub async fn sync_from(&self, outdated: CatalogId) -> Result<()> {
        self.ask(|reply| ServiceCommand::Sync { outdated: Some(outdated), reply }).await
    }
}
