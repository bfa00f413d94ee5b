//! `Store` and `Files` wrappers that check each call against the planned faults.

use std::{
    collections::BTreeSet,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use onbook::{
    Day, Error, PluginId, Result, SessionId, TenantId, UsageQuery, UsageTotal, async_trait,
};
use onbook_actors::ports::{
    Batch, CatalogId, CatalogReferences, DocumentStore, DueQuery, ExpiryCandidate, Files,
    InputQuery, InputRow, Lease, ListQuery, ListedPlugin, LogRange, MaintenanceStore, PluginSource,
    SessionKey, SkillLocation, Spending, StagedPlugin, Store, StoreError, StoreResult,
    StoredCatalog, StoredLog, StoredToken, TenantAccess, TokenCounts, TokenStore, TurnStore,
    UsageStore,
};
use onbook_protocol::{Blob, FileChange, Hash, Library, Plugin, PluginCommand, Skill, Text};

use super::{Fault, Faults, Op, RecordedCall};

pub struct Faulty<T> {
    pub(super) inner: T,
    pub(super) faults: Faults,
}

impl<T> Faulty<T> {
    async fn run<V, E: InjectedError>(
        &self,
        call: RecordedCall,
        work: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        match self.faults.record_and_match(call) {
            None => work.await,
            Some(Fault::HoldCall(hold)) => {
                hold.wait().await;
                work.await
            }
            Some(Fault::HoldReply(hold)) => {
                let answer = work.await;
                hold.wait().await;
                answer
            }
            Some(Fault::Fail) => Err(E::injected(StoreError::Unavailable)),
            Some(Fault::LoseReply) => work.await.and(Err(E::injected(StoreError::Uncertain))),
            Some(Fault::Panic) => panic!("an injected panic"),
        }
    }
}

trait InjectedError {
    fn injected(kind: fn(String) -> StoreError) -> Self;
}

impl InjectedError for StoreError {
    fn injected(kind: fn(String) -> StoreError) -> Self {
        kind("an injected fault".into())
    }
}

impl InjectedError for Error {
    fn injected(_: fn(String) -> StoreError) -> Self {
        Self::invalid("an injected fault")
    }
}

fn call(op: Op) -> RecordedCall {
    RecordedCall { op, session: None, records: Vec::new() }
}

fn call_on(op: Op, key: &SessionKey, records: &[String]) -> RecordedCall {
    RecordedCall { op, session: Some(key.session.clone()), records: records.to_vec() }
}

#[async_trait]
impl<S: Store> Store for Faulty<S> {
    async fn create(&self, key: &SessionKey, batch: Batch) -> StoreResult<Lease> {
        self.run(call_on(Op::Create, key, &batch.records), self.inner.create(key, batch)).await
    }

    async fn claim(&self, key: &SessionKey) -> StoreResult<Lease> {
        self.run(call_on(Op::Claim, key, &[]), self.inner.claim(key)).await
    }

    async fn append(&self, key: &SessionKey, lease: Lease, batch: Batch) -> StoreResult<()> {
        let call = call_on(Op::Append, key, &batch.records);
        self.run(call, self.inner.append(key, lease, batch)).await
    }

    async fn release(&self, key: &SessionKey, lease: Lease) -> StoreResult<()> {
        self.run(call_on(Op::Release, key, &[]), self.inner.release(key, lease)).await
    }

    async fn delete(&self, key: &SessionKey) -> StoreResult<()> {
        self.run(call_on(Op::Delete, key, &[]), self.inner.delete(key)).await
    }

    async fn read(&self, key: &SessionKey, span: LogRange) -> StoreResult<StoredLog> {
        let log = self.run(call_on(Op::Read, key, &[]), self.inner.read(key, span)).await?;
        self.faults.0.lock().records_read += log.records.len();
        Ok(log)
    }

    async fn list(&self, tenant: &TenantId, page: ListQuery) -> StoreResult<Vec<String>> {
        self.run(call(Op::List), self.inner.list(tenant, page)).await
    }

    async fn texts(&self, tenant: &TenantId, hashes: Vec<Hash>) -> StoreResult<Vec<Text>> {
        self.run(call(Op::Texts), self.inner.texts(tenant, hashes)).await
    }

    async fn catalog(
        &self,
        tenant: &TenantId,
        known: CatalogId,
    ) -> StoreResult<Option<StoredCatalog>> {
        self.run(call(Op::Catalog), self.inner.catalog(tenant, known)).await
    }

    async fn put_catalog(
        &self,
        tenant: &TenantId,
        previous: CatalogId,
        catalog: StoredCatalog,
        texts: Vec<Text>,
    ) -> StoreResult<()> {
        self.run(call(Op::PutCatalog), self.inner.put_catalog(tenant, previous, catalog, texts))
            .await
    }

    async fn listing(&self, key: &SessionKey) -> StoreResult<String> {
        self.run(call_on(Op::List, key, &[]), self.inner.listing(key)).await
    }

    async fn purge(&self, tenant: &TenantId) -> StoreResult<()> {
        self.run(call(Op::Purge), self.inner.purge(tenant)).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[async_trait]
impl<S: Store> UsageStore for Faulty<S> {
    async fn usage(
        &self,
        tenant: &TenantId,
        query: UsageQuery,
        limit: usize,
    ) -> StoreResult<Vec<UsageTotal>> {
        self.run(call(Op::Usage), self.inner.usage(tenant, query, limit)).await
    }

    async fn spent(
        &self,
        tenant: &TenantId,
        user: Option<&str>,
        days: Range<Day>,
    ) -> StoreResult<Spending> {
        self.run(call(Op::Usage), self.inner.spent(tenant, user, days)).await
    }
}

#[async_trait]
impl<S: Store> TokenStore for Faulty<S> {
    async fn add_token(&self, hash: Hash, token: StoredToken) -> StoreResult<()> {
        self.run(call(Op::Tokens), self.inner.add_token(hash, token)).await
    }

    async fn token(&self, hash: Hash) -> StoreResult<Option<StoredToken>> {
        self.run(call(Op::Tokens), self.inner.token(hash)).await
    }

    async fn tokens(&self, tenant: &TenantId) -> StoreResult<Vec<StoredToken>> {
        self.run(call(Op::Tokens), self.inner.tokens(tenant)).await
    }

    async fn revoke_token(&self, tenant: &TenantId, id: &str) -> StoreResult<()> {
        self.run(call(Op::Tokens), self.inner.revoke_token(tenant, id)).await
    }

    async fn token_counts(&self) -> StoreResult<TokenCounts> {
        self.run(call(Op::Tokens), self.inner.token_counts()).await
    }
}

#[async_trait]
impl<S: Store> DocumentStore for Faulty<S> {
    async fn put_document(
        &self,
        tenant: &TenantId,
        location: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()> {
        self.run(call(Op::Documents), self.inner.put_document(tenant, location, key, body)).await
    }

    async fn documents(
        &self,
        tenant: &TenantId,
        location: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>> {
        self.run(call(Op::Documents), self.inner.documents(tenant, location, before, limit)).await
    }
}

#[async_trait]
impl<S: Store> MaintenanceStore for Faulty<S> {
    async fn tenants(&self) -> StoreResult<Vec<TenantId>> {
        self.run(call(Op::List), self.inner.tenants()).await
    }

    async fn expiry_candidates(
        &self,
        tenant: &TenantId,
        before_ms: i64,
        after: Option<ExpiryCandidate>,
        limit: usize,
    ) -> StoreResult<Vec<ExpiryCandidate>> {
        self.run(call(Op::List), self.inner.expiry_candidates(tenant, before_ms, after, limit))
            .await
    }

    async fn used_since(
        &self,
        tenant: &TenantId,
        since_ms: i64,
        after: Option<SessionId>,
        limit: usize,
    ) -> StoreResult<Vec<SessionId>> {
        self.run(call(Op::List), self.inner.used_since(tenant, since_ms, after, limit)).await
    }

    async fn expire(
        &self,
        tenant: &TenantId,
        sessions: Vec<ExpiryCandidate>,
    ) -> StoreResult<Vec<SessionId>> {
        self.run(call(Op::Delete), self.inner.expire(tenant, sessions)).await
    }

    async fn free_unused(&self, tenant: &TenantId, needed: CatalogReferences) -> StoreResult<bool> {
        self.run(call(Op::Delete), self.inner.free_unused(tenant, needed)).await
    }

    async fn erase_user(
        &self,
        tenant: &TenantId,
        user: &str,
        forks: &[SessionId],
    ) -> StoreResult<Vec<SessionId>> {
        self.run(call(Op::Delete), self.inner.erase_user(tenant, user, forks)).await
    }

    async fn remove_remains(&self) -> StoreResult<bool> {
        self.inner.remove_remains().await
    }
}

#[async_trait]
impl<S: Store> TurnStore for Faulty<S> {
    async fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
    ) -> StoreResult<Vec<InputRow>> {
        self.run(call(Op::List), self.inner.open_inputs(tenant, query)).await
    }

    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>> {
        self.run(call_on(Op::Documents, session, &[]), self.inner.input(session, key)).await
    }

    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool> {
        let call = call_on(Op::Documents, session, std::slice::from_ref(&message));
        self.run(call, self.inner.answer_input(session, key, message)).await
    }

    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()> {
        let call = call_on(Op::Documents, session, std::slice::from_ref(&message));
        self.run(call, self.inner.post_request(session, key, message)).await
    }

    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>> {
        self.run(call_on(Op::Documents, session, &[]), self.inner.inbox(session)).await
    }

    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()> {
        self.run(call_on(Op::Documents, session, &[]), self.inner.clear_inbox(session, keys)).await
    }

    /// This is polled in the background, so it is not recorded and uses up no fault.
    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>> {
        self.inner.due_sessions(query).await
    }

    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool> {
        self.run(call_on(Op::List, session, &[]), self.inner.is_owned(session)).await
    }
}

#[async_trait]
impl<F: Files> Files for Faulty<F> {
    async fn stage_plugin(
        &self,
        source: &PluginSource,
        access: TenantAccess<'_>,
        deadline: Duration,
    ) -> Result<Option<StagedPlugin>> {
        self.inner.stage_plugin(source, access, deadline).await
    }

    async fn read_plugin(
        &self,
        source: &Path,
        workspace: Option<&Path>,
        listed: Option<&ListedPlugin>,
    ) -> Result<Option<Plugin>> {
        self.run(call(Op::ReadPlugin), self.inner.read_plugin(source, workspace, listed)).await
    }

    async fn read_marketplace(
        &self,
        folder: &Path,
        workspace: Option<&Path>,
    ) -> Result<Option<(PathBuf, Vec<ListedPlugin>)>> {
        self.run(call(Op::ReadPlugin), self.inner.read_marketplace(folder, workspace)).await
    }

    async fn keep_plugin(&self, tenant: &TenantId, plugin: &Plugin) -> Result<Option<String>> {
        self.run(call(Op::KeepPlugin), self.inner.keep_plugin(tenant, plugin)).await
    }

    async fn discard_plugin(&self, tenant: &TenantId, copy: &str) {
        self.inner.discard_plugin(tenant, copy).await;
    }

    async fn discard_data(&self, tenant: &TenantId, plugin: &PluginId) {
        self.inner.discard_data(tenant, plugin).await;
    }

    async fn sweep_plugins(&self, tenant: &TenantId, used: BTreeSet<String>) {
        self.inner.sweep_plugins(tenant, used).await;
    }

    async fn erase_tenant(&self, tenant: &TenantId, spared: Option<&Path>) -> Result<()> {
        self.inner.erase_tenant(tenant, spared).await
    }

    async fn read_tenant(&self, tenant: &TenantId) -> Result<Option<Library>> {
        self.run(call(Op::ReadTenant), self.inner.read_tenant(tenant)).await
    }

    async fn make_folder(&self, workspace: &Path, folder: &Path) -> Result<()> {
        self.inner.make_folder(workspace, folder).await
    }

    async fn erase_folder(&self, workspace: &Path, folder: &Path) -> Result<()> {
        self.inner.erase_folder(workspace, folder).await
    }

    async fn check_cwd(&self, cwd: &Path, workspace: Option<&Path>) -> Result<()> {
        self.run(call(Op::CheckCwd), self.inner.check_cwd(cwd, workspace)).await
    }

    async fn read_project(
        &self,
        cwd: &Path,
        workspace: Option<&Path>,
    ) -> Result<(Library, Vec<(PathBuf, String)>)> {
        self.run(call(Op::ReadProject), self.inner.read_project(cwd, workspace)).await
    }

    async fn read_skill(
        &self,
        caller: &onbook::Caller,
        location: SkillLocation<'_>,
        skill: &Skill,
        arguments: &str,
    ) -> Result<String> {
        self.inner.read_skill(caller, location, skill, arguments).await
    }

    async fn read_command(
        &self,
        caller: &onbook::Caller,
        plugin: &Plugin,
        command: &PluginCommand,
        arguments: &str,
    ) -> Result<String> {
        self.inner.read_command(caller, plugin, command, arguments).await
    }

    async fn read_blob(&self, cwd: &Path, path: &Path) -> Result<Option<Blob>> {
        self.inner.read_blob(cwd, path).await
    }

    async fn apply_change(&self, cwd: &Path, change: &FileChange) -> Result<bool> {
        self.inner.apply_change(cwd, change).await
    }
}
