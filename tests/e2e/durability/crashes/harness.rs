//! Test state that is shared across restarts of the program.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use serde_json::Value;
use tokio::sync::watch;

use super::{
    connection::{Connection, RequestResult},
    disk::FaultyDisk,
    expected_state::ExpectedState,
    model::MarkerModel,
};
use crate::support::program::Program;

pub struct Harness {
    pub program: Program,
    pub disk: FaultyDisk,
    pub model: MarkerModel,
    /// The markers of the installed plugins.
    pub plugins: RefCell<ExpectedState<BTreeSet<String>>>,
    /// How many changes have been acknowledged.
    pub progress: watch::Sender<usize>,
    /// For each kind of change, how many were acknowledged and how many were not.
    pub counts: RefCell<BTreeMap<&'static str, [usize; 2]>>,
    last_number: Cell<usize>,
}

impl Harness {
    pub async fn new() -> Self {
        // During an outage, a turn tries to store its answer until the timeout.
        let config = "workers = 2\ncompaction_tail = 0\nio_timeout_ms = 5000";
        let program = Program::configured(config).await;
        Self {
            disk: FaultyDisk::new(program.files.home()),
            model: MarkerModel::install(&program.mock),
            program,
            plugins: ExpectedState::new(BTreeSet::new()).into(),
            progress: watch::Sender::new(0),
            counts: RefCell::default(),
            last_number: Cell::new(0),
        }
    }

    pub fn start(&self) -> Connection {
        Connection::start(self.disk.attach(self.program.run_with_mock("acp")))
    }

    /// Returns a new, unique marker.
    pub fn next_marker(&self, word: &str) -> String {
        self.last_number.update(|last| last + 1);
        format!("{word}{}", self.last_number.get())
    }

    pub fn count(&self, kind: &'static str, answer: RequestResult<Value>) -> RequestResult<Value> {
        self.counts.borrow_mut().entry(kind).or_default()[usize::from(answer.is_err())] += 1;
        if answer.is_ok() {
            self.progress.send_modify(|count| *count += 1);
        }
        answer
    }
}
