//! Brings a session's log into memory: new, restored by replay, or copied from another log.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentId, ChosenSettings, ClientTool, Confinement, Entry, Error, Metadata, ModeId, OnStale,
    PluginUpdates, Profile, Record, Result, SessionHeader, SessionId, Text, ToolDeclarer, Warning,
    WarningCode,
};
use serde_json::Value;

use super::{adoption, client_tools, context, log::SessionLog};
use crate::{
    context::mode_switch,
    mailbox::{SessionCache, SessionLink, check_settings},
    ports::StoreError,
    prompt::{BindingCache, Project, RenderInputs, project_warnings, render},
    state::{AgentState, SessionInfo, SessionState, chosen_title},
    tenant::{TenantSnapshot, folders},
};

/// How often a new session is rendered again because another process changed the catalog first.
/// After that it is stored as it is, and catches up before its first request.
const CHECKED_ATTEMPTS: usize = 3;
/// A record that wraps metadata nested much deeper could be written, but never read again.
const METADATA_DEPTH: usize = 64;
/// As JSON. It is in the memory of a live session, and in every listing.
const METADATA_BYTES: usize = 64 * 1024;

/// The choices made when a session is created.
#[derive(Clone, Debug, Default)]
pub struct NewSession {
    /// The id that a client has chosen, and the unique one that stands for it.
    pub alias: Option<(String, SessionId)>,
    pub title: Option<String>,
    pub cwd: Option<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub profile: Option<String>,
    pub mode: Option<String>,
    pub plugin_updates: Option<PluginUpdates>,
    pub model: Option<String>,
    pub settings: ChosenSettings,
    pub user: Option<String>,
    /// By default, never.
    pub confinement: Option<Confinement>,
    pub context: Vec<(String, Option<String>)>,
    pub metadata: Metadata,
    /// With who declares them.
    pub client_tools: Option<(Vec<ClientTool>, ToolDeclarer)>,
}

/// Where a session's log comes from.
pub enum LogSource {
    Create(Box<NewSession>),
    Restore,
    Copy(Vec<Entry>, SessionCache),
}

pub struct LoadedSession {
    pub log: SessionLog,
    pub cache: SessionCache,
    pub warnings: Vec<Warning>,
}

pub async fn load(link: &SessionLink, source: LogSource) -> Result<LoadedSession> {
    let store = &link.tenant.store;
    let (log, cache) = match source {
        LogSource::Create(options) => return create(link, &options).await,
        LogSource::Restore => return restore(link).await,
        LogSource::Copy(log, cache) => {
            let max_sessions = link.tenant.snapshot().config.max_sessions;
            let log = SessionLog::create(store, link.id(), log, None, max_sessions).await?;
            (log.ok_or(StoreError::CatalogMoved)?, cache)
        }
    };
    Ok(LoadedSession { log, cache, warnings: Vec::new() })
}

async fn restore(link: &SessionLink) -> Result<LoadedSession> {
    let store = &link.tenant.store;
    let mut log = SessionLog::restore(store, link.id()).await?;
    match adoption::end_abandoned_turns(link, &mut log).await {
        Ok(warnings) => Ok(LoadedSession { log, cache: SessionCache::default(), warnings }),
        Err(error) => {
            store.release(link.id(), log.lease).await;
            Err(error)
        }
    }
}

async fn create(link: &SessionLink, options: &NewSession) -> Result<LoadedSession> {
    let tenant = &link.tenant;
    let header = Arc::new(SessionHeader {
        cwd: options.cwd.clone(),
        user: options.user.clone(),
        confinement: options.confinement.unwrap_or(Confinement::Never),
        earlier_users: Vec::new(),
        alias: options.alias.as_ref().map(|(alias, _)| alias.clone()),
        metadata: options.metadata.clone(),
        created: tenant.runtime.clock.now(),
    });
    folders::check_all_folders(tenant, &header, &options.folders).await?;
    let project = folders::read_project(tenant, &header).await;
    let mut warnings = Vec::new();

    let mut attempts = CHECKED_ATTEMPTS;
    let known = tenant.snapshot().catalog.clone();
    let mut needs_sync =
        !known.is_loaded || known.profiles.find(profile_name(options), &project).is_err();
    loop {
        if needs_sync && let Err(cause) = link.plugins.sync_from(tenant.snapshot().catalog.id).await
        {
            let snapshot = tenant.snapshot();
            // Any other session catches up before its first request.
            let is_frozen = snapshot.config.plugin_updates.or(options.plugin_updates)
                == Some(PluginUpdates::Frozen);
            if is_frozen && snapshot.settings().on_stale == OnStale::Fail {
                return Err(cause);
            }
            let how = if snapshot.catalog.is_loaded { "with older" } else { "without" };
            let message = format!("the session starts {how} plugins: {cause}");
            warnings.push(Warning::new(WarningCode::PluginStateUnavailable, message));
            attempts = 0;
        }
        let snapshot = tenant.snapshot();
        let (records, binding) = first_records(options, header.clone(), &snapshot, &project)?;
        let entries = records.into_iter().map(|record| tenant.store.entry(record)).collect();
        let catalog = (attempts > 0).then_some(snapshot.catalog.id);
        let creating = SessionLog::create(
            &tenant.store,
            link.id(),
            entries,
            catalog,
            snapshot.config.max_sessions,
        );
        if let Some(log) = creating.await? {
            warnings.extend(project_warnings(&snapshot.catalog, &project));
            warnings.extend(snapshot.catalog.oversized());
            let cache =
                SessionCache { project: Some(project), bindings: vec![(AgentId::MAIN, binding)] };
            return Ok(LoadedSession { log, cache, warnings });
        }
        needs_sync = true;
        attempts -= 1;
    }
}

fn first_records(
    options: &NewSession,
    header: Arc<SessionHeader>,
    snapshot: &TenantSnapshot,
    project: &Project,
) -> Result<(Vec<Record>, BindingCache)> {
    check_metadata(&options.metadata)?;
    let context = context::changed(None, options.context.clone())?;
    let now = header.created;
    let TenantSnapshot { config, catalog, .. } = snapshot;
    let mode = match &options.mode {
        Some(id) => snapshot.rules().mode(id)?.id.clone(),
        None => ModeId::default(),
    };
    let name = Text::from(profile_name(options));
    let profile = catalog.profiles.find(&name, project)?;
    let inputs = RenderInputs { catalog, project, first_rendered_at: now, parent_tools: None };
    let binding = render(&name, &profile, &profile.filter, &inputs)?;
    let reminder = (!mode.is_default())
        .then(|| mode_switch(&snapshot.rules().modes, None, &ModeId::default(), &mode));
    let plugin_updates = options.plugin_updates.or(config.plugin_updates).unwrap_or_default();
    let model = options.model.as_deref().map(|name| config.model_named(name));
    let info = SessionInfo {
        header,
        context: (!context.is_empty()).then(|| context.into()),
        title: options.title.as_deref().map(chosen_title).transpose()?,
        updated: now,
        mode,
        plugin_updates: config.check_plugin_updates(plugin_updates)?,
        model: model.transpose()?.map(|model| model.name().into()),
        profile: name,
        settings: (options.settings != ChosenSettings::default()).then(|| options.settings.into()),
        folders: options.folders.as_slice().into(),
        client_tools: match options.client_tools.clone() {
            Some((tools, by)) => client_tools::declare(&[], tools, by, catalog)?.into(),
            None => Arc::default(),
        },
    };
    let state = SessionState::new(info, AgentState::new(AgentId::MAIN, None, Arc::new(binding)));
    if state.info.settings.is_some() {
        check_settings(snapshot, &state)?;
    }
    let mut records = vec![state.into_snapshot()];
    records.extend(reminder.map(|body| Record::message(AgentId::MAIN, body)));
    Ok((records, BindingCache::new(profile, catalog)))
}

fn profile_name(options: &NewSession) -> &str {
    options.profile.as_deref().unwrap_or(Profile::DEFAULT)
}

fn check_metadata(metadata: &Metadata) -> Result<()> {
    let message = if !metadata.values().all(|value| nests_within(value, METADATA_DEPTH - 1)) {
        format!("metadata may be nested {METADATA_DEPTH} levels deep")
    } else if serde_json::to_vec(metadata).is_ok_and(|json| json.len() > METADATA_BYTES) {
        format!("metadata may have {METADATA_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Error::too_large(message))
}

pub fn nests_within(value: &Value, levels: usize) -> bool {
    let fits = |inner| nests_within(inner, levels - 1);
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(fits),
        Value::Object(fields) => levels > 0 && fields.values().all(fits),
        _ => true,
    }
}
