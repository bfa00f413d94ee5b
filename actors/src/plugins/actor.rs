//! The plugin service actor.
//!
//! It makes one call to the store at a time: a read that serves everyone who waits, and then at
//! most one commit. Reading a plugin's files and waiting at the barrier happen outside that order,
//! so neither a slow source nor a stuck session delays another mutation.

use std::{collections::VecDeque, sync::Arc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use onbook_protocol::{CatalogState, Change, ChangeKind, Mutation, Result};
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tracing::{Instrument, field};

use super::{
    apply::AppliedList,
    changes, cleanup, dry_run,
    handle::{
        CommitRequest, CommittedChange, ConfigChange, PluginServiceHandle, ServiceCommand,
        ServiceReply,
    },
    history::ChangeHistory,
    install,
    load::{self, COMMIT_ATTEMPTS},
    mcp::ServerPool,
    mutation,
};
use crate::{
    config::TenantConfig,
    ports::{BarrierResult, CatalogId, Participant},
    tenant::{TenantDeps, TenantSnapshot, barrier},
};

pub struct PluginService {
    tenant: Arc<TenantDeps>,
    snapshots: watch::Sender<Arc<TenantSnapshot>>,
    notices: broadcast::Sender<Change>,
    history: ChangeHistory,
    participants: Vec<Arc<dyn Participant>>,
    servers: ServerPool,
    /// The number of the last reset of the settings, so that an older one cannot overwrite it.
    last_reset: u64,
    is_using_store: bool,
    /// Those who wait for the next read of the store.
    readers: Vec<SyncWaiter>,
    /// Each with the number of times that another process has committed first.
    commits: VecDeque<(CommitRequest, usize)>,
}

enum SyncWaiter {
    Plain { outdated: Option<CatalogId>, reply: ServiceReply<()> },
    Barrier { deadline: Instant, reply: ServiceReply<BarrierResult> },
}

impl Actor for PluginService {
    type Context = Context<Self>;
}

impl Handler<ServiceCommand> for PluginService {
    type Result = ();

    fn handle(&mut self, command: ServiceCommand, ctx: &mut Context<Self>) {
        match command {
            ServiceCommand::Load(reply) => self.load(reply, ctx),
            ServiceCommand::Sync { outdated, reply } => {
                self.readers.push(SyncWaiter::Plain { outdated, reply });
            }
            ServiceCommand::SyncAndConverge { deadline, reply } => {
                self.readers.push(SyncWaiter::Barrier { deadline, reply });
            }
            ServiceCommand::Mutate { list, by, reply } => {
                let tenant = self.tenant.clone();
                let span = tracing::info_span!("mutation", tenant = %tenant.id(), edit = list.as_ref().map(field::display), generation = field::Empty);
                let service = PluginServiceHandle(ctx.address().recipient());
                let participants = self.participants.clone();
                let history = self.history.clone();
                let work = async move {
                    let report = mutation::run(&tenant, &service, list, &participants).await;
                    if let Ok(report) = &report {
                        history.record(by, report);
                    }
                    reply.send(report)
                };
                actix::spawn(work.instrument(span));
            }
            ServiceCommand::DryRun(list, reply) => {
                let tenant = self.tenant.clone();
                let service = PluginServiceHandle(ctx.address().recipient());
                actix::spawn(
                    async move { _ = reply.send(dry_run::run(&tenant, &service, list).await) },
                );
            }
            ServiceCommand::ListMarketplace(source, reply) => {
                let tenant = self.tenant.clone();
                actix::spawn(async move {
                    reply.send(install::list_marketplace(&tenant, &source).await)
                });
            }
            ServiceCommand::Commit(request) => self.commits.push_back((request, 0)),
            ServiceCommand::Configure { reset, change, reply } => {
                self.configure(reset, change, reply)
            }
            ServiceCommand::AddParticipant(participant) => self.participants.push(participant),
            ServiceCommand::StartServers { session, header, reply } => {
                let _ = reply.send(Ok(self.servers.start(&self.tenant, &session, &header)));
            }
            ServiceCommand::ClientServersChanged(session) => {
                self.servers.keep_clients(&session, &self.tenant.sessions.client_servers(&session));
            }
            ServiceCommand::Clear(reply) => {
                self.publish_catalog(None, CatalogState::default());
                self.servers.stop_all();
                let _ = reply.send(Ok(()));
            }
        }
        self.start_next_read_and_commit(ctx);
    }
}

impl PluginService {
    pub fn new(
        tenant: Arc<TenantDeps>,
        snapshots: watch::Sender<Arc<TenantSnapshot>>,
        notices: broadcast::Sender<Change>,
        history: ChangeHistory,
    ) -> Self {
        Self {
            tenant,
            snapshots,
            notices,
            history,
            participants: Vec::new(),
            servers: ServerPool::default(),
            last_reset: 0,
            is_using_store: false,
            readers: Vec::new(),
            commits: VecDeque::new(),
        }
    }

    pub fn start(self) -> PluginServiceHandle {
        PluginServiceHandle(Actor::start(self).recipient())
    }

    /// Nobody else has the service's address until this is done.
    fn load(&mut self, reply: ServiceReply<()>, ctx: &mut Context<Self>) {
        let loading = load::at_opening(self.tenant.clone(), self.history.clone());
        ctx.spawn(loading.into_actor(self).map(|loaded, service, _| {
            let published = loaded.map(|(id, state)| service.adopt(id, state));
            let _ = reply.send(published);
        }));
    }

    fn configure(
        &mut self,
        reset: Option<(u64, Box<TenantConfig>)>,
        change: Option<ConfigChange>,
        reply: ServiceReply<()>,
    ) {
        let before = self.tenant.snapshot();
        let mut config = match reset {
            Some((number, _)) if number < self.last_reset => return drop(reply.send(Ok(()))),
            Some((number, config)) => {
                self.last_reset = number;
                *config
            }
            None => TenantConfig::clone(&before.config),
        };
        if let Some(change) = change {
            change(&mut config);
        }
        let next = before.with_config(config, self.tenant.runtime.rules());
        if next.access() != before.access() || next.config.workspace != before.config.workspace {
            self.servers.stop_all();
        }
        let needs_barrier = next.catalog.version != before.catalog.version;
        self.publish(next);
        let sessions = if needs_barrier { self.tenant.sessions.live() } else { Vec::new() };
        let converging = barrier::run(sessions, self.tenant.convergence_deadline());
        actix::spawn(async move {
            // A session that is late warns its own listeners.
            converging.await;
            reply.send(Ok(()))
        });
    }

    /// Starts the next read of the store, if anyone waits for one and none is under way.
    fn start_next_read_and_commit(&mut self, ctx: &mut Context<Self>) {
        if self.is_using_store {
            return;
        }
        let current = self.tenant.snapshot().catalog.id;
        let mut readers = Vec::new();
        for reader in std::mem::take(&mut self.readers) {
            match reader {
                SyncWaiter::Plain { outdated: Some(id), reply } if id != current => {
                    _ = reply.send(Ok(()))
                }
                reader => readers.push(reader),
            }
        }
        let commit = self.commits.pop_front();
        if readers.is_empty() && commit.is_none() {
            return;
        }
        self.is_using_store = true;
        let reading = load::changed_catalog(self.tenant.clone(), self.history.clone());
        ctx.spawn(reading.into_actor(self).map(|stored, service, ctx| {
            service.is_using_store = false;
            let result = service.finish_read(stored, readers);
            match (commit, result) {
                (Some((request, attempts)), Ok(())) => service.commit(request, attempts, ctx),
                (Some((request, _)), Err(error)) => _ = request.reply.send(Err(error)),
                (None, _) => {}
            }
            service.start_next_read_and_commit(ctx);
        }));
    }

    /// Publishes what another process has committed, and brings it to the live sessions.
    fn finish_read(
        &mut self,
        stored: Result<Option<(CatalogId, CatalogState)>>,
        readers: Vec<SyncWaiter>,
    ) -> Result<()> {
        let mut needs_barrier = matches!(stored, Ok(Some(_)));
        let result = stored.map(|stored| {
            if let Some((id, state)) = stored {
                self.adopt(Some(id), state);
            }
        });
        for reader in readers {
            match (reader, result.clone()) {
                (SyncWaiter::Plain { reply, .. }, result) => _ = reply.send(result),
                (SyncWaiter::Barrier { reply, .. }, Err(error)) => _ = reply.send(Err(error)),
                (SyncWaiter::Barrier { deadline, reply }, Ok(())) => {
                    needs_barrier = false;
                    let converging = barrier::run(self.tenant.sessions.live(), deadline);
                    actix::spawn(async move { reply.send(Ok(converging.await)) });
                }
            }
        }
        if needs_barrier {
            actix::spawn(barrier::run(
                self.tenant.sessions.live(),
                self.tenant.convergence_deadline(),
            ));
        }
        result
    }

    /// Applies a list to the catalog that was just read, and stores the result.
    fn commit(&mut self, request: CommitRequest, attempts: usize, ctx: &mut Context<Self>) {
        let before = self.tenant.snapshot();
        let AppliedList { before: replaced, after: state, change } =
            match request.list.apply(&request.basis.catalog.state, &before.catalog) {
                Ok(Some(applied)) => applied,
                other => return drop(request.reply.send(other.map(|_| None))),
            };
        let items = changes::between(&replaced, &state);
        if change.kind == ChangeKind::None {
            if change.mutation == Mutation::Reload {
                let _ = self.notices.send(change.clone());
            }
            let committed =
                CommittedChange { change, items, before: before.clone(), after: before };
            return drop(request.reply.send(Ok(Some(committed))));
        }
        self.is_using_store = true;
        let storing = load::store_catalog(self.tenant.clone(), before.catalog.id, replaced, state);
        ctx.spawn(storing.into_actor(self).map(move |stored, service, ctx| {
            service.is_using_store = false;
            match stored {
                Ok(Some((id, state))) => {
                    service.publish_catalog(Some(id), state);
                    let _ = service.notices.send(change.clone());
                    let after = service.tenant.snapshot();
                    let _ = request.reply.send(Ok(Some(CommittedChange {
                        change,
                        items,
                        before,
                        after,
                    })));
                }
                Ok(None) if attempts + 1 < COMMIT_ATTEMPTS => {
                    service.commits.push_front((request, attempts + 1));
                }
                Ok(None) => _ = request.reply.send(Err(load::contended())),
                Err(error) => _ = request.reply.send(Err(error)),
            }
            service.start_next_read_and_commit(ctx);
        }));
    }

    /// Publishes a catalog that this process did not commit.
    fn adopt(&mut self, id: Option<CatalogId>, state: CatalogState) {
        let before = self.tenant.snapshot();
        self.publish_catalog(id, state);
        if let Some(CatalogId { generation, .. }) = id {
            cleanup::after_remote_change(&self.tenant, &before.catalog.state);
            let change = Change::new(generation, ChangeKind::Catalog, Mutation::Elsewhere);
            let _ = self.notices.send(change);
        }
    }

    fn publish_catalog(&mut self, id: Option<CatalogId>, state: CatalogState) {
        self.publish(self.tenant.snapshot().with_catalog(id, state));
    }

    fn publish(&mut self, snapshot: TenantSnapshot) {
        self.servers.follow(&snapshot);
        self.snapshots.send_replace(snapshot.into());
    }
}
