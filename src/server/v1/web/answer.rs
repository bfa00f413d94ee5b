//! A turn as one sequence of parts: first its stored steps that the page lacks, and then its live events.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use onbook_protocol::{
    AgentId, ApprovalOutcome, Approver, CallId, ConversationCall, ConversationItem,
    ConversationRole, Error, ErrorCode, Event, Input, Seq, StopReason, ToolUse, Update, Warning,
    WarningCode,
};
use serde_json::Value;

use super::chat::JoinedTurn;
use crate::server::v1::followed_turn::{FollowedTurn, TurnStep};

const NO_RESULT: &str = "The call has no result.";

#[derive(Debug, PartialEq)]
pub enum AnswerPart {
    /// The model's next answer begins. Its number counts the turn's answers before it.
    Step(usize),
    Text(String),
    Reasoning(String),
    /// The step's text and reasoning are void. Another step with the same number may follow.
    Void,
    Call(PageCall),
    /// A call has been allowed, and runs on the server.
    Running(CallId),
    Result(CallId, CallResult),
    Warning(Warning),
    /// The turn waits for these inputs, which the page may not answer. The stream stays open.
    Waits(Vec<Input>),
    End(AnswerEnd),
}

#[derive(Debug, PartialEq)]
pub struct PageCall {
    pub id: CallId,
    pub tool: String,
    pub arguments: Value,
}

#[derive(Debug, PartialEq)]
pub enum CallResult {
    Output(String),
    Failure(String),
    /// Its approval was refused.
    Denied(String),
}

#[derive(Debug, PartialEq)]
pub enum AnswerEnd {
    /// The turn waits for these inputs, which the page answers in its next request.
    Asks(Vec<Input>),
    Stopped(StopReason),
    Failed(Error),
}

/// What a page has of a turn already.
#[derive(Default)]
pub struct PageState {
    /// The calls that it shows, each with whether it has the result. It has every step up to theirs.
    pub calls: BTreeMap<String, bool>,
    /// The calls that it has refused.
    pub denied: BTreeSet<String>,
    /// Whether it has every stored step.
    pub has_history: bool,
}

pub struct AnswerReader {
    pub turn: FollowedTurn,
    parts: PartQueue,
}

/// Turns stored and live events into parts, each only once.
struct PartQueue {
    page: PageState,
    ready: VecDeque<AnswerPart>,
    steps_shown: usize,
    steps: usize,
    /// The last stored answer. Live text with a lower cursor is part of that or of an earlier one.
    last_stored: Seq,
    /// The cursor of the live step. It stands still while one answer streams.
    live_step: Option<Seq>,
}

impl AnswerReader {
    pub fn new(turn: FollowedTurn, items: &[ConversationItem], page: PageState) -> Self {
        let is_step = |item: &&ConversationItem| {
            item.turn_id == Some(turn.id) && item.role == ConversationRole::Assistant
        };
        Self { parts: PartQueue::new(&Vec::from_iter(items.iter().filter(is_step)), page), turn }
    }

    pub fn of(JoinedTurn { turn, items }: JoinedTurn, page: PageState) -> Self {
        Self::new(turn, &items, page)
    }

    /// How many of the turn's steps the page had before this answer's first part.
    pub fn steps_shown(&self) -> usize {
        self.parts.steps_shown
    }

    /// Nothing follows an [`End`](AnswerPart::End).
    pub async fn next(&mut self) -> AnswerPart {
        loop {
            if let Some(part) = self.parts.ready.pop_front() {
                return part;
            }
            match self.turn.next().await {
                TurnStep::Update(update) => self.parts.add_live(update),
                TurnStep::Waiting(turn) => {
                    let is_user = self.turn.call.is_user();
                    self.parts.add_inputs(turn.inputs, is_user);
                }
                TurnStep::Ended(outcome) => self.parts.add_end(outcome.map(|outcome| outcome.stop)),
            }
        }
    }
}

impl CallResult {
    /// `None` until the call has ended.
    pub fn of(call: &ConversationCall) -> Option<Self> {
        let result = call.result.as_ref()?;
        let is_denied = call.approvals.iter().any(|it| it.outcome == ApprovalOutcome::Rejected);
        Some(Self::new(result.text.clone(), result.is_error, is_denied))
    }

    fn new(text: String, is_error: bool, is_denied: bool) -> Self {
        match (is_error, is_denied) {
            (false, _) => Self::Output(text),
            (true, false) => Self::Failure(text),
            (true, true) => Self::Denied(text),
        }
    }

    pub fn into_text(self) -> String {
        let (Self::Output(text) | Self::Failure(text) | Self::Denied(text)) = self;
        text
    }
}

impl PartQueue {
    fn new(stored: &[&ConversationItem], page: PageState) -> Self {
        let is_shown = |step: &&ConversationItem| {
            step.calls.iter().any(|call| page.calls.contains_key(call.id.as_str()))
        };
        let shown = match page.has_history {
            true => stored.len(),
            false => stored.iter().rposition(is_shown).map_or(0, |last| last + 1),
        };
        let last_stored = stored.last().map_or(0, |step| step.id);
        let mut queue = Self {
            page,
            ready: VecDeque::new(),
            steps_shown: shown,
            steps: shown,
            last_stored,
            live_step: None,
        };
        for (index, step) in stored.iter().enumerate() {
            if index >= shown {
                queue.start_step();
                queue.ready.extend(step.reasoning.clone().map(AnswerPart::Reasoning));
                queue
                    .ready
                    .extend((!step.text.is_empty()).then(|| AnswerPart::Text(step.text.clone())));
            }
            queue.add_stored_calls(&step.calls);
        }
        queue
    }

    fn add_stored_calls(&mut self, calls: &[ConversationCall]) {
        for call in calls {
            if self.page.has_history {
                self.page.calls.insert(call.id.to_string(), call.result.is_some());
            }
            self.add_call(&call.id, &call.tool, call.arguments.clone());
        }
        for call in calls {
            if let Some(result) = CallResult::of(call) {
                self.add_result(&call.id, result);
            }
        }
    }

    fn add_live(&mut self, Update { agent, cursor, event, .. }: Update) {
        match event {
            Event::Text(_) | Event::Reasoning(_) | Event::Void if cursor < self.last_stored => {}
            Event::Text(text) => {
                self.enter_live_step(cursor);
                self.ready.push_back(AnswerPart::Text(text));
            }
            Event::Reasoning(text) => {
                self.enter_live_step(cursor);
                self.ready.push_back(AnswerPart::Reasoning(text));
            }
            Event::Void if self.live_step == Some(cursor) => {
                self.live_step = None;
                self.steps -= 1;
                self.ready.push_back(AnswerPart::Void);
            }
            Event::ToolCall(call) if !self.page.calls.contains_key(call.id.as_str()) => {
                // A subagent's calls are shown in the step that has started it.
                if agent == AgentId::MAIN {
                    self.enter_live_step(cursor);
                }
                self.add_live_call(&call);
            }
            Event::ToolStarted(id) if self.page.calls.get(id.as_str()) == Some(&false) => {
                self.ready.push_back(AnswerPart::Running(id));
            }
            Event::ToolEnded(end) => {
                let is_denied = self.page.denied.contains(end.id.as_str());
                self.add_result(&end.id, CallResult::new(end.text, end.is_error, is_denied));
            }
            Event::Warning(warning) if warning.code == WarningCode::Lagged => {
                let message = "the answer was not read in time, and goes on; load it again";
                let error = Error::new(ErrorCode::LimitExceeded, message);
                self.ready.push_back(AnswerPart::End(AnswerEnd::Failed(error)));
            }
            Event::Warning(warning) => self.ready.push_back(AnswerPart::Warning(warning)),
            _ => {}
        }
    }

    fn add_inputs(&mut self, inputs: Vec<Input>, is_user: bool) {
        for input in &inputs {
            self.add_live_call(input.call());
        }
        let (own, others): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|input| !is_user || input.approver == Approver::User);
        self.ready.push_back(match own.is_empty() {
            true => AnswerPart::Waits(others),
            false => AnswerPart::End(AnswerEnd::Asks(own)),
        });
    }

    /// A page would show a call that has no result as running for ever.
    fn add_end(&mut self, outcome: Result<StopReason, Error>) {
        if outcome.is_ok() {
            let open = self.page.calls.iter().filter(|(_, has_result)| !**has_result);
            for id in Vec::from_iter(open.filter_map(|(id, _)| id.parse::<CallId>().ok())) {
                self.add_result(&id, CallResult::Failure(NO_RESULT.to_owned()));
            }
        }
        self.ready
            .push_back(AnswerPart::End(outcome.map_or_else(AnswerEnd::Failed, AnswerEnd::Stopped)));
    }

    fn start_step(&mut self) {
        self.ready.push_back(AnswerPart::Step(self.steps));
        self.steps += 1;
    }

    fn enter_live_step(&mut self, cursor: Seq) {
        if self.live_step.replace(cursor) != Some(cursor) {
            self.start_step();
        }
    }

    fn add_live_call(&mut self, call: &ToolUse) {
        self.add_call(
            &call.id,
            &call.name,
            serde_json::from_str(&call.arguments).unwrap_or_default(),
        );
    }

    fn add_call(&mut self, id: &CallId, tool: &str, arguments: Value) {
        if !self.page.calls.contains_key(id.as_str()) {
            self.page.calls.insert(id.to_string(), false);
            self.ready.push_back(AnswerPart::Call(PageCall {
                id: id.clone(),
                tool: tool.to_owned(),
                arguments,
            }));
        }
    }

    fn add_result(&mut self, id: &CallId, result: CallResult) {
        if let Some(has_result @ false) = self.page.calls.get_mut(id.as_str()) {
            *has_result = true;
            self.ready.push_back(AnswerPart::Result(id.clone(), result));
        }
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{ConversationItemKind, Moment};

    use super::{AnswerPart::*, *};

    fn stored_step(id: Seq, text: &str) -> ConversationItem {
        let mut item = ConversationItem::mark(id, ConversationItemKind::Message, Moment::default());
        item.text = text.to_owned();
        item
    }

    fn parts(stored: &[&ConversationItem], live: Vec<(Seq, Event)>) -> Vec<AnswerPart> {
        let mut queue = PartQueue::new(stored, PageState::default());
        for (cursor, event) in live {
            queue.add_live(Update::new("s".parse().unwrap(), AgentId::MAIN, cursor, event));
        }
        queue.ready.into()
    }

    #[test]
    fn an_answer_that_was_stored_while_the_turn_was_joined_is_sent_once() {
        let live = vec![
            (4, Event::Text("on".into())),
            (4, Event::Text("e".into())),
            (7, Event::Text("two".into())),
        ];
        assert_eq!(
            parts(&[&stored_step(5, "one")], live),
            [Step(0), Text("one".into()), Step(1), Text("two".into())]
        );
    }

    #[test]
    fn the_step_after_a_void_one_has_its_number() {
        let live = vec![
            (2, Event::Void),
            (4, Event::Text("a".into())),
            (4, Event::Void),
            (6, Event::Text("b".into())),
        ];
        assert_eq!(parts(&[], live), [Step(0), Text("a".into()), Void, Step(0), Text("b".into())]);
    }
}
