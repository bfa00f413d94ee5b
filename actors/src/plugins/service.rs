//! The plugin-service actor, and the handle through which others reach it.

use std::{rc::Rc, sync::Arc};

use actix::{Actor, Addr, Context, Handler, Message};
use onbook_protocol::{Author, Change, Error, ErrorCode, Generation, Report, Result};
use tokio::{
    sync::{broadcast, oneshot},
    time::Instant,
};
use tracing::{Instrument, field};

use super::{
    barrier::Followers,
    catalogs::{Catalogs, IN_BARRIER},
    edit::CatalogEdit,
    history::History,
};
use crate::{
    ports::{BarrierResult, Participant},
    realm::{Realm, shut_down},
};

/// The notices that a listener may leave unread before it loses the oldest.
const UNREAD_NOTICES: usize = 64;

/// Commits one generation at a time. Reading files and waiting at the barrier happen outside
/// that order, so neither a slow source nor a wedged session holds up another mutation.
pub struct PluginService {
    catalogs: Rc<Catalogs>,
    history: History,
    participants: Vec<Arc<dyn Participant>>,
}

impl PluginService {
    pub fn start(realm: Arc<Realm>, followers: Arc<dyn Followers>) -> Plugins {
        let notices = broadcast::Sender::new(UNREAD_NOTICES);
        let history = History::new(realm.archive.clone());
        let catalogs = Catalogs::new(realm, followers, notices.clone());
        let service =
            Self { catalogs: catalogs.into(), history: history.clone(), participants: Vec::new() };
        Plugins { service: Actor::start(service), notices, history }
    }
}

impl Actor for PluginService {
    type Context = Context<Self>;
}

/// The address of a tenant's plugin service. Its work goes on if the caller stops waiting.
#[derive(Clone)]
pub struct Plugins {
    service: Addr<PluginService>,
    notices: broadcast::Sender<Change>,
    pub history: History,
}

impl Plugins {
    /// Loads the stored catalog, and brings the tenant's files in it up to date.
    pub async fn load(&self) -> Result<()> {
        self.ask(Load).await
    }

    /// Commits a change, then waits for live sessions and participants.
    pub async fn mutate(&self, edit: CatalogEdit, by: Author) -> Result<Report> {
        if IN_BARRIER.try_with(|()| ()).is_ok() {
            let message = "barrier work cannot change plugins; do it from a change listener";
            return Err(Error::new(ErrorCode::Busy, message));
        }
        self.ask(|reply| Mutate(edit, by, reply)).await
    }

    /// Catches up with the store, unless this process is already past generation `beyond`.
    pub async fn sync(&self, beyond: Generation) -> Result<()> {
        self.ask(|reply| Sync(beyond, reply)).await
    }

    /// Waits for live sessions to follow a change of the tenant's settings.
    pub async fn converge(&self) -> Result<()> {
        self.ask(Follow).await
    }

    /// Catches up with the store, and waits for live sessions to do so.
    pub async fn follow(&self, deadline: Instant) -> Result<BarrierResult> {
        self.ask(|reply| Summon(deadline, reply)).await
    }

    pub fn join(&self, participant: Arc<dyn Participant>) {
        self.service.do_send(Join(participant));
    }

    pub fn listen(&self) -> broadcast::Receiver<Change> {
        self.notices.subscribe()
    }

    pub fn has_listeners(&self) -> bool {
        self.notices.receiver_count() > 0
    }

    async fn ask<T, M>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T>
    where
        M: Message<Result = ()> + Send + 'static,
        PluginService: Handler<M>,
    {
        let (reply, answer) = oneshot::channel();
        self.service.do_send(message(reply));
        answer.await.map_err(|_| shut_down())?
    }
}

type Reply<T> = oneshot::Sender<Result<T>>;

struct Load(Reply<()>);
struct Mutate(CatalogEdit, Author, Reply<Report>);
struct Sync(Generation, Reply<()>);
struct Follow(Reply<()>);
struct Summon(Instant, Reply<BarrierResult>);
struct Join(Arc<dyn Participant>);

crate::messages!(Load, Mutate, Sync, Follow, Summon, Join);

impl Handler<Load> for PluginService {
    type Result = ();

    fn handle(&mut self, Load(reply): Load, _: &mut Context<Self>) {
        let catalogs = self.catalogs.clone();
        actix::spawn(async move { reply.send(catalogs.load().await) });
    }
}

impl Handler<Mutate> for PluginService {
    type Result = ();

    fn handle(&mut self, Mutate(edit, by, reply): Mutate, _: &mut Context<Self>) {
        let (catalogs, participants) = (self.catalogs.clone(), self.participants.clone());
        let tenant = catalogs.realm.tenant();
        let span = tracing::info_span!("mutation", %tenant, ?edit, generation = field::Empty);
        let history = self.history.clone();
        let work = async move {
            let report = catalogs.mutate(edit, &participants).await;
            reply.send(report.inspect(|report| history.note(by, report)))
        };
        actix::spawn(work.instrument(span));
    }
}

impl Handler<Sync> for PluginService {
    type Result = ();

    fn handle(&mut self, Sync(beyond, reply): Sync, _: &mut Context<Self>) {
        let catalogs = self.catalogs.clone();
        actix::spawn(async move { reply.send(catalogs.sync(beyond).await) });
    }
}

impl Handler<Follow> for PluginService {
    type Result = ();

    fn handle(&mut self, Follow(reply): Follow, _: &mut Context<Self>) {
        let catalogs = self.catalogs.clone();
        actix::spawn(async move {
            catalogs.converge().await;
            reply.send(Ok(()))
        });
    }
}

impl Handler<Summon> for PluginService {
    type Result = ();

    fn handle(&mut self, Summon(deadline, reply): Summon, _: &mut Context<Self>) {
        let catalogs = self.catalogs.clone();
        actix::spawn(async move { reply.send(catalogs.follow(deadline).await) });
    }
}

impl Handler<Join> for PluginService {
    type Result = ();

    fn handle(&mut self, Join(participant): Join, _: &mut Context<Self>) {
        self.participants.push(participant);
    }
}
