//! A session's turns, the calls that have no result yet, and their inputs.

use std::collections::{BTreeMap, BTreeSet};

use onbook::{AgentId, Approver, CallId, InputKind, TurnId};
use onbook_protocol::{Answer, AnswerValue, Body, Record, TurnEnd};

use crate::{
    checks::observed::{InputObservations, TurnObservations},
    fakes::CallArgs,
};

#[derive(Default)]
pub struct TurnsModel {
    pub all: BTreeMap<TurnId, TurnModel>,
    pub open_calls: BTreeMap<CallId, CallModel>,
    /// Every input that was ever opened, by its key.
    pub inputs: BTreeMap<String, InputModel>,
    /// The tools that a user has allowed always.
    pub always_allowed: BTreeSet<String>,
}

pub struct TurnModel {
    pub agent: AgentId,
    pub key: Option<String>,
    pub is_resumable: bool,
    pub has_started: bool,
    pub end: Option<TurnEnd>,
    pub observed: TurnObservations,
}

pub struct CallModel {
    pub tool: String,
    /// `None` for a task or a plan.
    pub number: Option<u32>,
    /// Whether its start is stored, or it has been given to a subagent or the client.
    pub has_started: bool,
}

pub struct InputModel {
    pub call: CallId,
    pub kind: InputKind,
    pub approver: Approver,
    pub answer: Option<AnswerValue>,
    pub observed: InputObservations,
}

impl TurnsModel {
    pub fn unfinished(&self) -> impl Iterator<Item = (&TurnId, &TurnModel)> {
        self.all.iter().filter(|(_, turn)| turn.end.is_none())
    }

    pub fn started(&self) -> Option<&TurnModel> {
        self.unfinished().map(|(_, turn)| turn).find(|turn| turn.has_started)
    }

    pub fn with_key(&self, key: &str) -> Option<TurnId> {
        self.all.iter().find(|(_, turn)| turn.key.as_deref() == Some(key)).map(|(id, _)| *id)
    }

    pub fn inputs_of(&self, call: &CallId) -> impl Iterator<Item = &InputModel> {
        self.inputs.values().filter(move |input| input.call == *call)
    }

    pub fn open_inputs(&self) -> impl Iterator<Item = (&String, &InputModel)> {
        let is_open =
            |it: &InputModel| it.answer.is_none() && self.open_calls.contains_key(&it.call);
        self.inputs.iter().filter(move |(_, input)| is_open(input))
    }

    /// A fork keeps only what its user has allowed.
    pub fn into_fork(self) -> Self {
        Self { always_allowed: self.always_allowed, ..Self::default() }
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::TurnAccepted(turn) => {
                let model = TurnModel {
                    agent: turn.agent,
                    key: turn.key.as_ref().map(ToString::to_string),
                    is_resumable: turn.is_resumable,
                    has_started: turn.start.is_some(),
                    end: None,
                    observed: TurnObservations::default(),
                };
                self.all.insert(turn.id, model);
            }
            Record::TurnStarted { turn, .. } => {
                if let Some(turn) = self.all.get_mut(turn) {
                    turn.has_started = true;
                }
            }
            Record::TurnEnded { turn, end, .. } => {
                if let Some(turn) = self.all.get_mut(turn) {
                    turn.end = Some(end.clone());
                    // A turn that fails before it begins leaves its key free.
                    turn.key.take_if(|_| !turn.has_started && matches!(end, TurnEnd::Failed(_)));
                }
            }

            Record::RequestFinished { answer, .. } => {
                for call in answer.iter().flat_map(Answer::calls) {
                    let number = CallArgs::number_in(&call.arguments);
                    let model =
                        CallModel { tool: call.name.to_string(), number, has_started: false };
                    self.open_calls.insert(call.id.clone(), model);
                }
            }
            Record::CallStarted(started) => self.start_call(&started.call),
            Record::AgentStarted { call: Some(call), .. } => self.start_call(call),
            Record::MessageAppended { body: Body::Tool(result), .. } => {
                self.open_calls.remove(&result.call);
            }

            Record::InputOpened(input) => {
                if input.kind == InputKind::Tool {
                    self.start_call(&input.call.id);
                }
                let model = InputModel {
                    call: input.call.id.clone(),
                    kind: input.kind,
                    approver: input.approver,
                    answer: None,
                    observed: InputObservations::default(),
                };
                self.inputs.insert(input.key(), model);
            }
            Record::InputAnswered { key, answer } => {
                let Some(input) = self.inputs.get_mut(key) else { return };
                input.answer = Some(answer.value.clone());
                if answer.value == (AnswerValue::Allow { always: true })
                    && input.approver == Approver::User
                    && let Some(call) = self.open_calls.get(&input.call)
                {
                    self.always_allowed.insert(call.tool.clone());
                }
            }
            _ => {}
        }
    }

    fn start_call(&mut self, call: &CallId) {
        if let Some(call) = self.open_calls.get_mut(call) {
            call.has_started = true;
        }
    }
}

impl InputModel {
    pub fn is_allowed(&self) -> bool {
        matches!(self.answer, Some(AnswerValue::Allow { .. }))
    }
}
