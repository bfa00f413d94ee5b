//! What lasts from one run of the program to the next.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use serde_json::Value;
use tokio::sync::watch;

use super::{
    belief::Belief,
    disk::Disk,
    link::{Answer, Link},
    model::Model,
};
use crate::support::program::Program;

pub struct Rig {
    pub program: Program,
    pub disk: Disk,
    pub model: Model,
    /// The marks of the installed plugins.
    pub plugins: RefCell<Belief<BTreeSet<String>>>,
    /// How many changes have been acknowledged.
    pub progress: watch::Sender<usize>,
    /// For each kind of change, how many were acknowledged and how many were not.
    pub counts: RefCell<BTreeMap<&'static str, [usize; 2]>>,
    last_number: Cell<usize>,
}

impl Rig {
    pub async fn new() -> Self {
        let program = Program::configured("workers = 2\ncompaction_tail = 0").await;
        Self {
            disk: Disk::under(program.files.home()),
            model: Model::play(&program.mock),
            program,
            plugins: Belief::new(BTreeSet::new()).into(),
            progress: watch::Sender::new(0),
            counts: RefCell::default(),
            last_number: Cell::new(0),
        }
    }

    pub fn start(&self) -> Link {
        Link::start(self.disk.mount(self.program.mocked("acp")))
    }

    /// A mark that has not been used.
    pub fn mark(&self, word: &str) -> String {
        self.last_number.update(|last| last + 1);
        format!("{word}{}", self.last_number.get())
    }

    pub fn count(&self, kind: &'static str, answer: Answer<Value>) -> Answer<Value> {
        self.counts.borrow_mut().entry(kind).or_default()[usize::from(answer.is_err())] += 1;
        if answer.is_ok() {
            self.progress.send_modify(|count| *count += 1);
        }
        answer
    }
}
