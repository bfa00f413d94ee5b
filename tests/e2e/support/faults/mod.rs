//! A store and files whose calls can be held or failed, and a clock that can be set.

mod wrappers;

use std::{collections::VecDeque, sync::Arc};

use onbook::{Limits, Moment, RuntimeBuilder, SessionId, Sqlite};
use onbook_actors::ports::Clock;
use onbook_adapters::Disk;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::wrappers::Faulty;
use super::world::World;

impl World {
    /// A world whose store and files follow the faults, in every runtime that it starts.
    pub async fn faulty() -> (Self, Faults) {
        Self::faulty_with(|builder| builder).await
    }

    pub async fn faulty_with(setup: fn(RuntimeBuilder) -> RuntimeBuilder) -> (Self, Faults) {
        let mut world = Self::start().await;
        let faults = Faults::default();
        let database = world.database();
        let home = world.files.home();
        let plan = faults.clone();
        let wrap = move |builder: RuntimeBuilder| {
            let store = plan.wrap(Sqlite::open(&database).unwrap());
            let files = plan.wrap(Disk::new(Some(home.clone()), Limits::default()));
            setup(builder.store(store).files(files))
        };
        world.restart_with(wrap).await;
        (world, faults)
    }
}

/// A method of the store or the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Create,
    Claim,
    Append,
    Release,
    Delete,
    Read,
    List,
    Texts,
    Catalog,
    PutCatalog,
    Purge,
    Ledger,
    Keyring,
    Shelves,
    ReadPlugin,
    KeepPlugin,
    ReadTenant,
    CheckCwd,
    ReadProject,
}

impl Op {
    /// Only this session's calls.
    pub fn of(self, session: &SessionId) -> Calls {
        Calls { session: Some(session.clone()), ..self.into() }
    }

    /// Only calls that store a record with `text` in it.
    pub fn with(self, text: &'static str) -> Calls {
        Calls::from(self).with(text)
    }
}

/// The calls that a fault is meant for.
#[derive(Clone, Debug)]
pub struct Calls {
    op: Op,
    session: Option<SessionId>,
    text: Option<&'static str>,
}

impl Calls {
    pub fn with(self, text: &'static str) -> Self {
        Self { text: Some(text), ..self }
    }

    fn cover(&self, call: &Call) -> bool {
        self.op == call.op
            && (self.session.is_none() || self.session == call.session)
            && self.text.is_none_or(|text| call.records.iter().any(|record| record.contains(text)))
    }
}

impl From<Op> for Calls {
    fn from(op: Op) -> Self {
        Self { op, session: None, text: None }
    }
}

/// A call as it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub op: Op,
    pub session: Option<SessionId>,
    pub records: Vec<String>,
}

/// Plans faults and records calls for whatever it [wraps](Self::wrap). A fault strikes the next
/// call that it covers, once; plan it again for more.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Plan>>);

#[derive(Default)]
struct Plan {
    faults: VecDeque<(Calls, Fault)>,
    calls: Vec<Call>,
    records_read: usize,
}

#[derive(Clone)]
enum Fault {
    HoldCall(Hold),
    HoldAnswer(Hold),
    Fail,
    LoseAnswer,
    Panic,
}

impl Faults {
    /// Gives a store for a store, and files for files.
    pub fn wrap<T>(&self, inner: T) -> Faulty<T> {
        Faulty { inner, faults: self.clone() }
    }

    /// Holds a call before it takes effect.
    pub fn hold(&self, calls: impl Into<Calls>) -> Hold {
        let hold = Hold::default();
        self.plan(calls, Fault::HoldCall(hold.clone()));
        hold
    }

    /// Lets a call take effect, and holds its answer.
    pub fn hold_answer(&self, calls: impl Into<Calls>) -> Hold {
        let hold = Hold::default();
        self.plan(calls, Fault::HoldAnswer(hold.clone()));
        hold
    }

    /// Fails a call, with nothing changed.
    pub fn fail(&self, calls: impl Into<Calls>) {
        self.plan(calls, Fault::Fail);
    }

    /// Lets a call take effect, and answers that it may or may not have.
    pub fn lose_answer(&self, calls: impl Into<Calls>) {
        self.plan(calls, Fault::LoseAnswer);
    }

    pub fn panic(&self, calls: impl Into<Calls>) {
        self.plan(calls, Fault::Panic);
    }

    /// Drops the faults that have not struck, and says how many there were.
    pub fn heal(&self) -> usize {
        self.0.lock().faults.drain(..).count()
    }

    /// The calls that have begun since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.0.lock().calls)
    }

    /// How many records the store has handed out since this was last asked.
    pub fn take_records_read(&self) -> usize {
        std::mem::take(&mut self.0.lock().records_read)
    }

    fn plan(&self, calls: impl Into<Calls>, fault: Fault) {
        self.0.lock().faults.push_back((calls.into(), fault));
    }

    fn meet(&self, call: Call) -> Option<Fault> {
        let mut plan = self.0.lock();
        let index = plan.faults.iter().position(|(calls, _)| calls.cover(&call));
        plan.calls.push(call);
        Some(plan.faults.remove(index?)?.1)
    }
}

/// A place where work waits until the test lets it go on.
#[derive(Clone, Default)]
pub struct Hold {
    reached: watch::Sender<bool>,
    released: watch::Sender<bool>,
}

impl Hold {
    pub async fn reached(&self) {
        self.reached.subscribe().wait_for(|&reached| reached).await.unwrap();
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }

    /// Waits here until released.
    pub async fn pass(&self) {
        self.reached.send_replace(true);
        self.released.subscribe().wait_for(|&released| released).await.unwrap();
    }
}

/// A wall clock that moves only when it is told to.
#[derive(Clone)]
pub struct SetClock(Arc<Mutex<Moment>>);

impl SetClock {
    /// 2030-03-14T23:59:00Z, a minute before midnight.
    pub const START_MS: i64 = 1_899_763_140_000;

    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Moment::new(Self::START_MS, 0))))
    }

    pub fn set(&self, now: Moment) {
        *self.0.lock() = now;
    }

    /// Moves it forward or back, and to UTC.
    pub fn add_minutes(&self, minutes: i64) {
        self.set(Moment::new(self.now().unix_ms() + minutes * 60_000, 0));
    }
}

impl Clock for SetClock {
    fn now(&self) -> Moment {
        *self.0.lock()
    }
}
