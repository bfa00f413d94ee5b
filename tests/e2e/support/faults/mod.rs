//! Fault injection for the store and files, and a fake clock.

mod wrappers;

use std::{collections::VecDeque, sync::Arc};

use onbook::{Limits, Moment, RuntimeBuilder, SessionId, Sqlite};
use onbook_actors::ports::Clock;
use onbook_adapters::Disk;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::wrappers::Faulty;
use super::env::TestEnv;

impl TestEnv {
    /// Starts a runtime whose store and files are subject to the returned faults, across restarts.
    pub async fn faulty() -> (Self, Faults) {
        Self::faulty_with(|builder| builder).await
    }

    pub async fn faulty_with(setup: fn(RuntimeBuilder) -> RuntimeBuilder) -> (Self, Faults) {
        let mut env = Self::start().await;
        let faults = Faults::default();
        let database = env.database();
        let home = env.files.home();
        let plan = faults.clone();
        let wrap = move |builder: RuntimeBuilder| {
            let store = plan.wrap(Sqlite::open(&database).unwrap());
            let files = plan.wrap(Disk::new(Some(home.clone()), Limits::default()));
            setup(builder.store(store).files(files))
        };
        env.restart_with(wrap).await;
        (env, faults)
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
    Usage,
    Tokens,
    Documents,
    ReadPlugin,
    KeepPlugin,
    ReadTenant,
    CheckCwd,
    ReadProject,
}

impl Op {
    /// Matches only this session's calls.
    pub fn of(self, session: &SessionId) -> CallMatcher {
        CallMatcher { session: Some(session.clone()), ..self.into() }
    }

    /// Matches only calls that store a record containing `text`.
    pub fn with(self, text: &'static str) -> CallMatcher {
        CallMatcher::from(self).with(text)
    }
}

/// Selects the calls that a fault applies to.
#[derive(Clone, Debug)]
pub struct CallMatcher {
    op: Op,
    session: Option<SessionId>,
    text: Option<&'static str>,
}

impl CallMatcher {
    pub fn with(self, text: &'static str) -> Self {
        Self { text: Some(text), ..self }
    }

    fn matches(&self, call: &RecordedCall) -> bool {
        self.op == call.op
            && (self.session.is_none() || self.session == call.session)
            && self.text.is_none_or(|text| call.records.iter().any(|record| record.contains(text)))
    }
}

impl From<Op> for CallMatcher {
    fn from(op: Op) -> Self {
        Self { op, session: None, text: None }
    }
}

/// A recorded call to the store or the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedCall {
    pub op: Op,
    pub session: Option<SessionId>,
    pub records: Vec<String>,
}

/// Injects faults into, and records the calls of, whatever it [wraps](Self::wrap). Each fault fires
/// once, on the next matching call.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<FaultPlan>>);

#[derive(Default)]
struct FaultPlan {
    faults: VecDeque<(CallMatcher, Fault)>,
    calls: Vec<RecordedCall>,
    records_read: usize,
}

#[derive(Clone)]
enum Fault {
    HoldCall(Hold),
    HoldReply(Hold),
    Fail,
    LoseReply,
    Panic,
}

impl Faults {
    /// Wraps a store or a `Files` implementation.
    pub fn wrap<T>(&self, inner: T) -> Faulty<T> {
        Faulty { inner, faults: self.clone() }
    }

    /// Blocks a call before it takes effect.
    pub fn hold(&self, calls: impl Into<CallMatcher>) -> Hold {
        let hold = Hold::default();
        self.plan(calls, Fault::HoldCall(hold.clone()));
        hold
    }

    /// Lets a call take effect, and blocks its reply.
    pub fn hold_reply(&self, calls: impl Into<CallMatcher>) -> Hold {
        let hold = Hold::default();
        self.plan(calls, Fault::HoldReply(hold.clone()));
        hold
    }

    /// Fails a call without running it.
    pub fn fail(&self, calls: impl Into<CallMatcher>) {
        self.plan(calls, Fault::Fail);
    }

    /// Lets a call take effect, and reports its outcome as uncertain.
    pub fn lose_reply(&self, calls: impl Into<CallMatcher>) {
        self.plan(calls, Fault::LoseReply);
    }

    pub fn panic(&self, calls: impl Into<CallMatcher>) {
        self.plan(calls, Fault::Panic);
    }

    /// Clears the faults that have not fired, and returns their number.
    pub fn heal(&self) -> usize {
        self.0.lock().faults.drain(..).count()
    }

    /// Takes the calls recorded so far.
    pub fn take_calls(&self) -> Vec<RecordedCall> {
        std::mem::take(&mut self.0.lock().calls)
    }

    /// Returns and resets the count of records read from the store.
    pub fn take_records_read(&self) -> usize {
        std::mem::take(&mut self.0.lock().records_read)
    }

    fn plan(&self, calls: impl Into<CallMatcher>, fault: Fault) {
        self.0.lock().faults.push_back((calls.into(), fault));
    }

    fn record_and_match(&self, call: RecordedCall) -> Option<Fault> {
        let mut plan = self.0.lock();
        let index = plan.faults.iter().position(|(calls, _)| calls.matches(&call));
        plan.calls.push(call);
        Some(plan.faults.remove(index?)?.1)
    }
}

/// A breakpoint at which a task waits until the test releases it.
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
    pub async fn wait(&self) {
        self.reached.send_replace(true);
        self.released.subscribe().wait_for(|&released| released).await.unwrap();
    }
}

/// A wall clock that only the test advances.
#[derive(Clone)]
pub struct FakeClock(Arc<Mutex<Moment>>);

impl FakeClock {
    /// 2030-03-14T23:59:00Z, a minute before midnight.
    pub const START_MS: i64 = 1_899_763_140_000;

    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Moment::new(Self::START_MS, 0))))
    }

    pub fn set(&self, now: Moment) {
        *self.0.lock() = now;
    }

    /// Moves the clock forward or back, and resets its offset to UTC.
    pub fn add_minutes(&self, minutes: i64) {
        self.set(Moment::new(self.now().unix_ms() + minutes * 60_000, 0));
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Moment {
        *self.0.lock()
    }
}
