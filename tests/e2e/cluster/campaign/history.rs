//! The history that a fault campaign records, and the checker for its invariants.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::load::number;

#[derive(Clone, Default)]
pub struct History {
    /// The turn at index `N` has the prompt `turn N` and the answer `answer N`.
    pub turns: Vec<Turn>,
    pub changes: Vec<Change>,
    pub requests: Vec<Request>,
    /// The texts in each session's transcript, at the end.
    pub logs: BTreeMap<String, Vec<String>>,
    /// Each session's records in order, as the database saw them arrive.
    pub writes: BTreeMap<String, Vec<Write>>,
}

#[derive(Clone)]
pub struct Turn {
    pub session: String,
    pub sent: Instant,
    /// When the turn's tool call was first allowed.
    pub allowed: Option<Instant>,
    pub has_warned: bool,
    /// The stop reason, or the error code.
    pub outcome: String,
}

#[derive(Clone)]
pub struct Change {
    pub plugin: String,
    pub adds: bool,
    pub sent: Instant,
    /// When the change returned. `None` if it failed, in which case it may or may not have
    /// happened.
    pub returned: Option<Instant>,
    /// The sessions that the change's report listed as late or failed.
    pub named: Vec<String>,
}

/// A request that the model received.
#[derive(Clone)]
pub struct Request {
    /// The indexes of the turns in the request. The last is the current turn.
    pub prompts: Vec<usize>,
    /// Whether the request has the result of a tool call that a client allowed.
    pub was_allowed: bool,
    pub plugins: Vec<String>,
    pub at: Instant,
}

#[derive(Clone)]
pub struct Write {
    pub seq: i64,
    pub epoch: i64,
    /// The name of the writing process.
    pub writer: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    Lost {
        turn: usize,
    },
    Doubled {
        turn: usize,
    },
    /// The model received a history that differs from the log.
    Forked {
        turn: usize,
    },
    TwoOwners {
        session: String,
        seq: i64,
    },
    Stale {
        turn: usize,
        plugin: String,
    },
}

impl Turn {
    pub fn new(session: &str) -> Self {
        let session = session.to_owned();
        let sent = Instant::now();
        Self { session, sent, allowed: None, has_warned: false, outcome: String::new() }
    }
}

impl Request {
    fn turn(&self) -> usize {
        *self.prompts.last().unwrap()
    }
}

impl History {
    pub fn acknowledged(&self) -> impl Iterator<Item = (usize, &Turn)> {
        self.turns.iter().enumerate().filter(|(_, turn)| turn.outcome == "end_turn")
    }

    pub fn violations(&self) -> Vec<Violation> {
        let mut found = Vec::new();
        for (turn, Turn { session, outcome, .. }) in self.turns.iter().enumerate() {
            let stored = |prefix| self.numbers(session, prefix).filter(|n| *n == turn).count();
            let prompts = stored("turn ");
            let answers = stored("answer ");
            if prompts > 1 || answers > 1 {
                found.push(Violation::Doubled { turn });
            } else if outcome == "end_turn" && prompts + answers < 2 {
                found.push(Violation::Lost { turn });
            }
        }
        for (session, writes) in &self.writes {
            for pair in writes.windows(2) {
                let last = &pair[0];
                let next = &pair[1];
                let is_owner = next.epoch > last.epoch
                    || (next.epoch, &next.writer) == (last.epoch, &last.writer);
                if !is_owner || next.seq != last.seq + 1 {
                    found.push(Violation::TwoOwners { session: session.clone(), seq: next.seq });
                }
            }
        }
        for request in &self.requests {
            let turn = request.turn();
            let stored = self.numbers(&self.turns[turn].session, "turn ");
            if !stored.take(request.prompts.len()).eq(request.prompts.iter().copied()) {
                found.push(Violation::Forked { turn });
            }
            let missed = self
                .required_changes(request)
                .filter(|it| request.plugins.contains(&it.plugin) != it.adds);
            found.extend(missed.map(|it| Violation::Stale { turn, plugin: it.plugin.clone() }));
        }
        found
    }

    /// Corrupts the history once for each invariant, and asserts that the checker reports it.
    pub fn assert_checker_detects_violations(&self) {
        let finds = |expected: Violation, damage: &dyn Fn(&mut Self)| {
            let mut broken = self.clone();
            damage(&mut broken);
            assert!(broken.violations().contains(&expected), "{expected:?} was not detected");
        };
        let (turn, Turn { session, .. }) = self.acknowledged().last().unwrap();
        let edit_log = |it: &mut Self, edit: &dyn Fn(&mut Vec<String>)| {
            edit(it.logs.get_mut(session).unwrap())
        };
        for text in [format!("turn {turn}"), format!("answer {turn}")] {
            finds(Violation::Lost { turn }, &|it| {
                edit_log(it, &|log| log.retain(|it| *it != text))
            });
            finds(Violation::Doubled { turn }, &|it| edit_log(it, &|log| log.push(text.clone())));
        }
        finds(Violation::Forked { turn }, &|it| {
            it.requests.last_mut().unwrap().prompts.insert(0, turn)
        });

        let two_owners = || Violation::TwoOwners { session: session.clone(), seq: 2 };
        for (epochs_on, writer) in [(0, "another"), (-1, &*self.writes[session][0].writer)] {
            finds(two_owners(), &|it| {
                let writes = it.writes.get_mut(session).unwrap();
                writes[1] =
                    Write { seq: 2, epoch: writes[0].epoch + epochs_on, writer: writer.into() };
            });
        }

        for adds in [true, false] {
            let required =
                self.required_changes(self.requests.last().unwrap()).find(|it| it.adds == adds);
            let plugin = &required.expect("too few changes were made").plugin;
            finds(Violation::Stale { turn, plugin: plugin.clone() }, &|it| {
                it.requests.last_mut().unwrap().plugins =
                    Vec::from_iter((!adds).then(|| plugin.clone()));
            });
        }
    }

    pub fn summary(&self) -> String {
        let mut outcomes = BTreeMap::<_, usize>::new();
        for turn in &self.turns {
            *outcomes.entry(&turn.outcome).or_default() += 1;
        }
        let pairs = self.writes.values().flat_map(|writes| writes.windows(2));
        let moves = pairs.filter(|pair| pair[0].writer != pair[1].writer).count();
        let returned = self.changes.iter().filter(|change| change.returned.is_some()).count();
        let with_names = self.changes.iter().filter(|change| !change.named.is_empty()).count();
        format!(
            "turns: {outcomes:?}, of which {} warned\n{} sessions, {} records, {moves} changes of \
             writer, {} requests\n{returned} of {} plugin changes returned, {with_names} naming sessions",
            self.turns.iter().filter(|turn| turn.has_warned).count(),
            self.logs.len(),
            self.writes.values().map(Vec::len).sum::<usize>(),
            self.requests.len(),
            self.changes.len(),
        )
    }

    fn numbers(&self, session: &str, prefix: &'static str) -> impl Iterator<Item = usize> {
        self.logs[session].iter().filter_map(move |text| number(text, prefix))
    }

    /// The changes that a request must reflect. A paused node may send a request long after
    /// building it, so a request is dated by its cause: the prompt or the approval.
    fn required_changes(&self, request: &Request) -> impl Iterator<Item = &Change> {
        let turn = &self.turns[request.turn()];
        let arrived = request.at;
        let approval = turn.allowed.filter(|_| request.was_allowed);
        let caused = approval.unwrap_or(turn.sent);
        let removals = self.changes.iter().filter(|it| !it.adds && it.sent < arrived);
        let being_removed: BTreeSet<_> = removals.map(|it| &it.plugin).collect();
        self.changes.iter().filter(move |change| {
            let is_exempt = turn.has_warned || change.named.contains(&turn.session);
            let is_undone = change.adds && being_removed.contains(&change.plugin);
            change.returned.is_some_and(|at| at < caused) && !is_exempt && !is_undone
        })
    }
}
