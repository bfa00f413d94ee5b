//! Calls to one tenant in one process, with the checks that apply to every call.

use std::{sync::Arc, time::Duration};

use onbook::{ErrorCode, InputAnswer, InputId, Result, Session, SessionId, SessionOptions, Tenant};
use onbook_actors::ports::Store;
use tokio::{task::spawn_local, time::timeout};

use super::{SessionClient, changes};
use crate::{
    checks::{inputs, loading, mutations},
    fakes::{client_tool, project_folder},
    process::{Process, ProcessId},
    reference::{ListChange, Revision},
    trace::{cover, fail},
    world::{TenantName, options, reference, tenant_name, unique_number, world},
};

/// Far more than the timeouts of a queue of calls add up to.
const CALL_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Clone)]
pub struct Client {
    pub process: Arc<Process>,
    pub tenant: Tenant,
}

impl Client {
    /// The tenant's clients, one for each process that takes calls.
    pub fn all(tenant: TenantName) -> Vec<Self> {
        world(|world| {
            world.clients.iter().filter(|it| *it.tenant.id() == tenant).cloned().collect()
        })
    }

    /// The client in the process that has the session in memory.
    pub fn owner(id: &SessionId) -> Option<Self> {
        let (tenant, process) = reference(|reference| {
            let session = reference.session(id);
            Some((session.tenant, session.observed.loaded.as_ref()?.process))
        })?;
        Self::all(tenant).into_iter().find(|client| client.process.id == process)
    }

    pub fn tenant_name(&self) -> TenantName {
        tenant_name(self.tenant.id())
    }

    /// Makes a call that must end, and may fail only in ways that faults explain.
    pub async fn call(&self, name: &str, call: impl Future<Output = Result<()>>) -> Result<()> {
        let number = unique_number();
        trace!("#{number} {name} for {} in {}", self.tenant.id(), self.process);
        let Ok(result) = timeout(CALL_TIMEOUT, call).await else {
            fail("every call ends", format_args!("deadlock: #{number} {name} is still waiting"));
            return Ok(());
        };
        trace!("#{number} {name} returns {result:?}");
        if let Err(error) = &result {
            cover(error.code().as_str());
            let is_explained = match error.code() {
                ErrorCode::Internal | ErrorCode::Damaged | ErrorCode::InvalidInput => false,
                ErrorCode::ShutDown => !self.process.is_serving(),
                _ => true,
            };
            ensure!(is_explained, "an error names its true cause", "#{number} {name}: {error}");
        }
        result
    }

    /// Makes a call that may write to a session. It subscribes first, so that no warning is missed.
    pub async fn call_session(
        &self,
        name: &str,
        id: &SessionId,
        call: impl AsyncFnOnce(&SessionClient) -> Result<()>,
    ) -> Result<()> {
        let call = async {
            let session = self.tenant.sessions().get(id)?;
            self.subscribe(&session).await?;
            reference(|reference| {
                let observed = &mut reference.session(id).observed;
                observed.writers += 1;
                observed.may_write = true;
            });
            let result = call(&SessionClient::new(self, session)).await;
            reference(|reference| reference.session(id).observed.writers -= 1);
            result
        };
        self.call(&format!("{name} {id}"), call).await
    }

    pub fn session_options(&self) -> SessionOptions {
        let session = SessionOptions::new(project_folder(self.tenant_name()));
        if options().has_client_tools { session.client_tool(client_tool()) } else { session }
    }

    pub async fn create(&self, options: SessionOptions) -> Result<SessionId> {
        let session = self.tenant.sessions().create(options).await?;
        ensure_session_stored(session.id());
        self.subscribe(&session).await?;
        Ok(session.id().clone())
    }

    pub async fn open(&self, id: &SessionId) -> Result<Session> {
        let session = self.tenant.sessions().open(id).await?;
        reference(|reference| loading::opened(reference, id, self.process.id));
        Ok(session)
    }

    pub async fn answer(&self, id: &InputId, answer: InputAnswer) -> Result<()> {
        let answer = signed_answer(id, answer);
        self.tenant.inputs().answer(id, answer.clone()).await?;
        reference(|it| inputs::answer_acknowledged(it, id, self.process.id, answer.0));
        Ok(())
    }

    /// Applies a list of changes.
    pub async fn change(&self, edits: &[ListChange]) -> Result<()> {
        changes::apply(self, edits, None).await
    }

    /// Installs a plugin, or updates it.
    pub async fn install(&self, index: usize) -> Result<()> {
        self.change(&[ListChange::Install(index)]).await
    }

    pub async fn set_enabled(&self, index: usize, on: bool) -> Result<()> {
        self.change(&[if on { ListChange::Enable(index) } else { ListChange::Disable(index) }])
            .await
    }

    /// Has the store go back to an earlier catalog, as in a failover. No process is told.
    pub async fn rewind_store(&self, revision: Revision) {
        let Some(store) = self.process.connection() else { return };
        let name = self.tenant_name();
        let (current, catalog, texts) = reference(|reference| {
            let tenant = reference.tenant(name);
            let catalog = tenant.catalogs[revision].stored.clone();
            // The texts of the generations that it keeps come back with it.
            let kept = tenant.catalogs[revision].lineage.iter();
            let texts = Vec::from_iter(kept.flat_map(|it| tenant.catalogs[*it].texts.clone()));
            (tenant.catalogs[tenant.newest()].id, catalog.expect("the revision was stored"), texts)
        });
        // A process that is shutting down may have closed its connection.
        if store.put_catalog(self.tenant.id(), current, catalog, texts).await.is_ok() {
            reference(|reference| mutations::store_went_back(reference, name, revision));
        }
    }

    /// Follows a session that `process` is loading, whose turns may go on with no client asking.
    pub fn subscribe_soon(process: ProcessId, tenant: TenantName, id: &SessionId) {
        let client = Self::all(tenant).into_iter().find(|client| client.process.id == process);
        if let Some(client) = client
            && let Ok(session) = client.tenant.sessions().get(id)
        {
            spawn_local(async move { client.subscribe(&session).await });
        }
    }

    async fn subscribe(&self, session: &Session) -> Result<()> {
        let id = session.id();
        let process = self.process.id;
        if !reference(|it| it.session(id).observed.subscriptions.contains_key(&process)) {
            let updates = session.subscribe().await?;
            reference(|reference| {
                reference.session(id).observed.subscriptions.entry(process).or_insert(updates);
            });
        }
        Ok(())
    }
}

/// Makes an answer unique, and tells the checks that it is being given.
pub fn signed_answer(id: &InputId, answer: InputAnswer) -> InputAnswer {
    let answer = answer.by(format!("person {}", unique_number()));
    reference(|reference| inputs::answer_given(reference, id, &answer.0));
    answer
}

pub fn ensure_session_stored(id: &SessionId) {
    let is_stored = reference(|reference| reference.sessions.contains_key(id));
    ensure!(is_stored, "what is acknowledged is stored", "{id}");
}
