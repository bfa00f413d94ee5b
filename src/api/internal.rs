//! What the `onbook` program needs beyond the public API. None of it is stable.
//!
//! The functions that take a [`TenantId`] do not open the tenant, because opening can write to the
//! store, and because they must also work on a tenant that fails to open.

use std::path::{Path, PathBuf};

pub use onbook_actors::{BuiltinToolName, Window};
use onbook_actors::{
    Document, OutputSchema,
    ports::{BundleFiles, Files},
};
#[cfg(feature = "postgres")]
pub use onbook_adapters::{CopyProgress, copy_to_postgres};
pub use onbook_adapters::{
    Disk, SqliteFile, backup, decode_text, folders, shell_name, try_sandbox,
};
use onbook_protocol::{
    Diagnostic, Error, PluginId, Result, SessionId, TenantId, UsageQuery, UsageTotal, Via,
};
pub use onbook_protocol::{ErrorDetail, ErrorFields};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    plugins::Plugins,
    runtime::{Runtime, RuntimeBuilder},
    session::Session,
    tenant::Tenant,
};

/// Whether a tenant is open, or is being opened or deleted.
pub fn is_tenant_open(runtime: &Runtime, tenant: &TenantId) -> bool {
    runtime.engine.has_tenant(tenant)
}

/// Whether the tenant's store is one through which processes can ask each other.
pub fn is_in_cluster(tenant: &Tenant) -> bool {
    tenant.plugins().tenant.runtime().store.cluster().is_some()
}

/// Gives a running runtime the instructions, modes, built-in tools and tool rules of `builder`. An open
/// tenant takes them when it is next reset, in one step with its own new settings.
pub fn replace_rules(runtime: &Runtime, builder: RuntimeBuilder) -> Result<()> {
    runtime.engine.replace_rules(builder.into_rules()?);
    Ok(())
}

/// See [`Tenant::usage`].
pub async fn usage(
    runtime: &Runtime,
    tenant: &TenantId,
    query: UsageQuery,
) -> Result<Vec<UsageTotal>> {
    runtime.engine.store(tenant).usage(query).await
}

/// Unloads a session and cancels this process's turns in it. A server's waiting turn stays.
pub async fn release_session(session: &Session) {
    session.handle.hand_over().await;
}

/// Whether a token was ever created in this store.
pub async fn has_tokens(runtime: &Runtime) -> Result<bool> {
    Ok(runtime.token_store().counts().await?.added > 0)
}

/// How many statements this process has sent to PostgreSQL, or `None` with any other store.
pub fn statement_count(runtime: &Runtime) -> Option<u64> {
    runtime.cluster().map(|cluster| cluster.statement_count())
}

/// Fails with the error that a session would give if it were asked to enter an unknown mode.
pub fn check_mode(tenant: &Tenant, mode: &str) -> Result<()> {
    tenant.handle.runtime().rules().mode(mode)?;
    Ok(())
}

/// Fails with the error that a prompt would give for an invalid output schema.
pub fn check_output_schema(schema: &Value) -> Result<()> {
    OutputSchema::new(schema.clone()).map(drop)
}

/// The context window of a tenant's default model. This may ask the model's server.
pub async fn context_window(tenant: &Tenant) -> Window {
    Window::of(&*tenant.handle.config().model, &tenant.handle.runtime().config.settings).await
}

/// The tenant's plugins, with changes attributed to the command line in the history.
pub fn command_line_plugins(tenant: &Tenant) -> Plugins {
    Plugins { tenant: tenant.handle.clone(), author: Via::CommandLine.into() }
}

/// The stored form of the settings that `onbook tenant set` writes.
#[derive(Serialize, Deserialize)]
struct SettingsDocument(Map<String, Value>);

impl Document for SettingsDocument {
    const COLLECTION: &'static str = "settings";
}

/// A random number that is replaced whenever any tenant's settings change. The store keeps one for
/// all tenants, under the default tenant.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SettingsVersion(u64);

impl Document for SettingsVersion {
    const COLLECTION: &'static str = "settings-stamp";
}

/// A tenant's stored settings, which are empty if none were written.
pub async fn read_settings(runtime: &Runtime, tenant: &TenantId) -> Result<Map<String, Value>> {
    let document: Option<SettingsDocument> = read_document(runtime, tenant).await?;
    Ok(document.map(|document| document.0).unwrap_or_default())
}

/// Replaces a tenant's stored settings.
pub async fn write_settings(
    runtime: &Runtime,
    tenant: &TenantId,
    settings: Map<String, Value>,
) -> Result<()> {
    write_document(runtime, tenant, &SettingsDocument(settings)).await
}

/// The version of all tenants' settings, or `None` if no settings were ever written.
pub async fn read_settings_version(runtime: &Runtime) -> Result<Option<SettingsVersion>> {
    read_document(runtime, &TenantId::default()).await
}

/// Makes every process read its tenants' settings again.
pub async fn change_settings_version(runtime: &Runtime) -> Result<()> {
    write_document(runtime, &TenantId::default(), &SettingsVersion(fastrand::u64(..))).await
}

/// The key file that a tenant's stored settings name. All tenants' are kept under the default
/// tenant, so that a process can learn of them without reading each tenant's settings.
#[derive(Serialize, Deserialize)]
struct KeyFileDocument {
    path: PathBuf,
}

impl Document for KeyFileDocument {
    const COLLECTION: &'static str = "key-files";
}

/// Notes which key file a tenant's stored settings name, if any.
pub async fn write_key_file(
    runtime: &Runtime,
    tenant: &TenantId,
    path: Option<PathBuf>,
) -> Result<()> {
    let store = runtime.engine.store(&TenantId::default());
    match path {
        Some(path) => store.put_document(tenant.to_string(), &KeyFileDocument { path }).await,
        None => store.delete_document::<KeyFileDocument>(tenant.to_string()).await,
    }
}

/// The key files of all tenants' stored settings, as they were written.
pub async fn read_key_files(runtime: &Runtime) -> Result<Vec<PathBuf>> {
    const PAGE_SIZE: usize = 1000;
    let store = runtime.engine.store(&TenantId::default());
    let mut paths = Vec::new();
    let mut before = None;
    loop {
        let page = store.documents::<KeyFileDocument>(before, PAGE_SIZE).await?;
        before = page.get(PAGE_SIZE - 1).map(|(key, _)| key.clone());
        paths.extend(page.into_iter().map(|(_, entry)| entry.data.path));
        if before.is_none() {
            return Ok(paths);
        }
    }
}

/// Keeps a key file from every tenant's tools and plugins, until the runtime stops.
pub fn protect_key_file(runtime: &Runtime, path: &Path) -> Result<()> {
    let path = std::path::absolute(path)
        .map_err(|error| Error::invalid(format!("api_key_file is no path: {error}")))?;
    runtime.key_files.add(path);
    Ok(())
}

/// Reads the only document of a collection.
async fn read_document<T: Document>(runtime: &Runtime, tenant: &TenantId) -> Result<Option<T>> {
    let mut documents = runtime.engine.store(tenant).documents(None, 1).await?;
    Ok(documents.pop().map(|(_, entry)| entry.data))
}

async fn write_document(
    runtime: &Runtime,
    tenant: &TenantId,
    document: &impl Document,
) -> Result<()> {
    runtime.engine.store(tenant).put_document(String::new(), document).await
}

/// The state of a stored session whose log replays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionHealth {
    /// Nothing is wrong with it.
    Intact,
    /// The session's listing is damaged, so lists of sessions leave it out.
    ListingDamaged,
}

/// Replays each of a tenant's sessions, without taking any from its owner, and passes the outcome
/// to `on_session`. Stops at the first error that `on_session` returns.
pub async fn verify_sessions(
    runtime: &Runtime,
    tenant: &TenantId,
    mut on_session: impl FnMut(&SessionId, Result<SessionHealth>) -> Result<()>,
) -> Result<()> {
    let store = runtime.engine.store(tenant);
    let mut after = None;
    loop {
        // With no cut-off time, every session is a candidate.
        let mut page = store.expiry_candidates(i64::MAX, after).await?;
        for session in &page {
            let health = store.verify(&session.id).await.map(|is_intact| {
                if is_intact { SessionHealth::Intact } else { SessionHealth::ListingDamaged }
            });
            on_session(&session.id, health)?;
        }
        after = page.pop();
        if after.is_none() {
            return Ok(());
        }
    }
}

/// The problems in a tenant's own files: its `SYSTEM.md`, agents and skills.
pub async fn verify_tenant_files(disk: &Disk, tenant: &TenantId) -> Result<Vec<Diagnostic>> {
    let library = disk.read_tenant(tenant).await?;
    Ok(library.map(|library| library.diagnostics).unwrap_or_default())
}

/// The state of an installed plugin.
pub struct PluginHealth {
    /// The plugin's id.
    pub id: PluginId,
    /// Where the plugin was installed from.
    pub source: PathBuf,
    /// The problems that were found when it was installed.
    pub diagnostics: Vec<Diagnostic>,
    /// Whether the copy of its files still exists.
    pub has_files: Result<bool>,
}

/// Checks each plugin in a tenant's stored catalog.
pub async fn verify_plugins(
    runtime: &Runtime,
    disk: &Disk,
    tenant: &TenantId,
) -> Result<Vec<PluginHealth>> {
    let store = runtime.engine.store(tenant);
    let (_, catalog) = store.catalog().await?;
    let mut checked = Vec::new();
    for plugin in catalog.plugins {
        let has_files = match &plugin.copy {
            None => Ok(true),
            // In a cluster, each node unpacks the copies that it lacks from the store.
            Some(_) if runtime.cluster().is_some() => {
                store.bundle_parts(plugin.content).await.map(|parts| parts.is_some())
            }
            Some(copy) => disk.has_copy(tenant, copy).await,
        };
        checked.push(PluginHealth {
            id: plugin.id.clone(),
            source: plugin.source.to_path_buf(),
            diagnostics: plugin.library.diagnostics.clone(),
            has_files,
        });
    }
    Ok(checked)
}
