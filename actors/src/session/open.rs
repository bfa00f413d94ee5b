//! Brings a session into memory: new, restored by replay, or copied from another log.

use std::{collections::VecDeque, path::PathBuf, rc::Rc, sync::Arc};

use actix::Addr;
use onbook_protocol::{
    AgentId, AgentState, Entry, Error, ErrorCode, Metadata, ModeId, PluginUpdates, Profile, Record,
    Result, SessionHeader, SessionId, SessionState, Warning, WarningCode,
};
use serde_json::Value;

use super::{
    actor::Session,
    agents::Warmth,
    census::{Census, Seat},
    directory::Vacancy,
    following::resubscribe,
};
use crate::{
    agent::{Demand, Footing},
    context::{ContextHookActor, mode_switch},
    host::Pending,
    log::{Fence, Journal},
    plugins::Plugins,
    prompt::{Catalog, Place, Project, render},
    realm::Realm,
    scope::{Audience, Scope, project_warnings},
};

/// How often a creation is rendered again because another process changed the catalog first.
/// After that it is stored as it is, and catches up before its first request.
const FENCED_ATTEMPTS: usize = 3;
/// A record that wraps metadata nested much deeper could be written, but never read again.
const METADATA_DEPTH: usize = 64;
/// As JSON. It is in the memory of a live session, and in every listing.
const METADATA_BYTES: usize = 64 * 1024;

/// The choices made when a session is created.
#[derive(Clone, Debug, Default)]
pub struct NewSession {
    pub cwd: PathBuf,
    pub folders: Vec<PathBuf>,
    pub profile: Option<String>,
    pub mode: Option<String>,
    pub plugin_updates: Option<PluginUpdates>,
    pub model: Option<String>,
    pub user: Option<String>,
    pub metadata: Metadata,
}

pub enum Opening {
    Create(Box<NewSession>),
    Restore,
    Copy { log: Vec<Entry>, warmth: Warmth },
}

struct Opened {
    journal: Journal,
    warmth: Warmth,
    /// The catalog that the main agent was just rendered from.
    rendered: Option<Arc<Catalog>>,
    warnings: Vec<Warning>,
}

pub struct Opener {
    pub realm: Arc<Realm>,
    pub plugins: Plugins,
    pub hooks: Addr<ContextHookActor>,
    pub census: Arc<Census>,
    pub id: SessionId,
}

impl Opener {
    pub async fn open(self, opening: Opening, vacancy: Vacancy<Session>, _pending: Pending) {
        // Boxed, so that it takes no memory while it waits for its go.
        let seated = async { Ok((self.census.seat().await?, Box::pin(self.load(opening)).await?)) };
        match self.realm.share.open(seated).await {
            Ok((seat, opened)) => self.start(opened, seat, vacancy),
            Err(cause) => vacancy.fail(cause),
        }
    }

    async fn load(&self, opening: Opening) -> Result<Opened> {
        let (archive, id) = (self.realm.archive.clone(), self.id.clone());
        let cold =
            |journal, warmth| Opened { journal, warmth, rendered: None, warnings: Vec::new() };
        match opening {
            Opening::Create(options) => self.create(&options).await,
            Opening::Restore => {
                Journal::restore(archive, id).await.map(|j| cold(j, Warmth::default()))
            }
            Opening::Copy { log, warmth } => {
                Journal::copy(archive, id, log, self.realm.config().max_sessions)
                    .await
                    .map(|j| cold(j, warmth))
            }
        }
    }

    fn start(self, opened: Opened, seat: Seat, vacancy: Vacancy<Session>) {
        let Self { realm, plugins, hooks, .. } = self;
        let Opened { journal, warmth, rendered, warnings } = opened;
        let ids: Vec<_> = journal.read(|state| state.agents().map(|agent| agent.id).collect());
        let last = journal.last_seq();
        let (audience, project) = (Audience::new(last).into(), warmth.project.clone().into());
        let scope = Rc::new(Scope {
            _live: realm.meter.session(),
            realm,
            plugins,
            hooks,
            journal,
            audience,
            project,
            extras: None.into(),
        });
        vacancy.fill(|welcome, ctx| {
            welcome.subscribers.into_iter().for_each(|sink| resubscribe(&scope, sink));
            warnings.into_iter().for_each(|warning| scope.warn(AgentId::MAIN, warning));
            let mut session = Session::new(scope, welcome.directory, seat, ctx);
            for id in ids {
                session.adopt(id, warmth.footing(id), rendered.as_deref(), ctx);
            }
            if welcome.missed_change {
                session.request_round(Demand::Follow, None, ctx);
            }
            session
        });
    }

    async fn create(&self, options: &NewSession) -> Result<Opened> {
        let realm = &self.realm;
        realm.check_cwd(&options.cwd).await?;
        realm.check_folders(&options.folders).await?;
        let project = realm.read_project(&options.cwd).await?;
        let mut warnings: Vec<_> = project_warnings(&project).collect();
        let profile = options.profile.as_deref().unwrap_or(Profile::DEFAULT);

        let mut attempts = FENCED_ATTEMPTS;
        let known = realm.catalog();
        let mut outdated = !known.loaded || known.pin(profile, &project, &realm.archive).is_err();
        loop {
            if outdated
                && let Err(cause) = self.plugins.sync(realm.catalog().stamp.generation).await
            {
                let state = if realm.catalog().loaded { "with older" } else { "without" };
                let message = format!("the session starts {state} plugins: {cause}");
                warnings.push(Warning::new(WarningCode::PluginStateUnavailable, message));
                attempts = 0;
            }
            let catalog = realm.catalog();
            let (log, footing) = self.first_records(options, profile, &catalog, &project)?;
            let fence = (attempts > 0).then_some(catalog.stamp.generation);
            let (archive, id) = (realm.archive.clone(), self.id.clone());
            match Journal::create(archive, id, log, fence, realm.config().max_sessions).await? {
                Fence::Passed(journal) => {
                    let warmth =
                        Warmth { project: Some(project), footings: vec![(AgentId::MAIN, footing)] };
                    return Ok(Opened { journal, warmth, rendered: Some(catalog), warnings });
                }
                Fence::CatalogMoved => (outdated, attempts) = (true, attempts - 1),
            }
        }
    }

    fn first_records(
        &self,
        options: &NewSession,
        profile: &str,
        catalog: &Catalog,
        project: &Project,
    ) -> Result<(Vec<Entry>, Footing)> {
        let Realm { host, archive, .. } = &*self.realm;
        if !options.metadata.values().all(|value| nests_within(value, METADATA_DEPTH - 1)) {
            let message = format!("metadata may be nested {METADATA_DEPTH} levels deep");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        if serde_json::to_vec(&options.metadata).is_ok_and(|json| json.len() > METADATA_BYTES) {
            let message = format!("metadata may have {METADATA_BYTES} bytes");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let (config, now) = (self.realm.config(), host.clock.now());
        let mode = options.mode.as_deref().map_or(Ok(ModeId::default()), |id| host.mode_id(id))?;
        let plugin_updates = options.plugin_updates.or(config.plugin_updates).unwrap_or_default();
        let pin = catalog.pin(profile, project, archive)?;
        let binding =
            render(&pin, catalog, &Place::new(host, archive, project, &options.cwd, now))?;

        let reminder =
            (!mode.is_default()).then(|| mode_switch(&host.modes, None, &ModeId::default(), &mode));
        let (cwd, user, metadata) =
            (options.cwd.clone(), options.user.clone(), options.metadata.clone());
        let state = SessionState {
            header: SessionHeader { cwd, user, metadata, created: now }.into(),
            title: None,
            updated: now,
            mode,
            plugin_updates: config.allow(plugin_updates)?,
            model: options.model.as_deref().map(|name| config.model_name(name)).transpose()?,
            folders: options.folders.as_slice().into(),
            main: AgentState::new(AgentId::MAIN, binding),
            others: Vec::new(),
            staged: None,
            keys: VecDeque::new(),
            usage: Default::default(),
            allowed: Vec::new(),
            plans: Vec::new(),
            greetings: Vec::new(),
            last_change: 0,
        };
        let records = [Record::Snapshot(state.into())].into_iter();
        let records = records.chain(reminder.map(|body| Record::said(AgentId::MAIN, body)));
        Ok((records.map(|record| archive.entry(record)).collect(), Footing::pinned(pin, catalog)))
    }
}

fn nests_within(value: &Value, levels: usize) -> bool {
    let fits = |inner| nests_within(inner, levels - 1);
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(fits),
        Value::Object(fields) => levels > 0 && fields.values().all(fits),
        _ => true,
    }
}
