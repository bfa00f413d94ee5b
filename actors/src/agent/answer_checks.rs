//! Notices when a model's answers lead nowhere, and what it should then be told.

use onbook_protocol::{Error, FailureKind, StopReason, Text};
use serde_json::Value;

use crate::{output_schema::OutputSchema, ports::Remind, tools::FailedCalls};

/// How often the model is asked again for a usable answer.
const MAX_RETRIES: usize = 2;
const REPEATS_BEFORE_REMINDER: usize = 3;
const MAX_REPEATS: usize = 10;

#[derive(Debug)]
pub struct ModelReply {
    pub stop: StopReason,
    pub text: Text,
    pub has_calls: bool,
    /// The tools that it had begun to call when it reached its cap. None of those calls runs.
    pub cut_calls: Vec<Text>,
    /// Whether steering or a synthetic message has arrived that wants an answer.
    pub owes_answer: bool,
    /// Whether the commit of the answer has ended the turn too.
    pub has_ended_turn: bool,
}

#[derive(Debug, PartialEq)]
pub enum AnswerVerdict {
    Usable,
    /// Tell the model, and take another step. The text is for the user.
    AskAgain(Remind, String),
    /// Tell the model, and end the turn at its cap.
    GiveUp(Remind, String),
    Failed(Error),
}

#[derive(Default)]
pub struct AnswerChecks {
    schema: Option<OutputSchema>,
    /// The last answer, if it fits the schema.
    pub output: Option<Value>,
    /// Answers in a row that were empty or cut off in a call.
    unusable: usize,
    invalid_outputs: usize,
    repeats: Option<FailedCalls>,
}

impl AnswerChecks {
    pub fn new(schema: Option<OutputSchema>) -> Self {
        Self { schema, ..Self::default() }
    }

    /// Judges an answer that ended by itself or at its cap.
    pub fn answer(&mut self, reply: &ModelReply) -> AnswerVerdict {
        self.output = None;
        if !reply.cut_calls.is_empty() {
            return self.cut_off(&reply.cut_calls);
        }
        let goes_on = reply.has_calls || (reply.owes_answer && reply.stop == StopReason::EndTurn);
        match self.schema.clone() {
            _ if goes_on => {}
            Some(schema) => return self.check_output(&schema, &reply.text),
            None if reply.text.is_blank() && reply.stop == StopReason::EndTurn => {
                return self.empty();
            }
            None => {}
        }
        self.unusable = 0;
        AnswerVerdict::Usable
    }

    /// Judges the calls of a step. `None` if any succeeded.
    pub fn calls(&mut self, failed: Option<FailedCalls>) -> AnswerVerdict {
        let same = self.repeats.filter(|earlier| Some(earlier.hash) == failed.map(|it| it.hash));
        let before = same.map_or(0, |earlier| earlier.times);
        self.repeats = failed.map(|it| FailedCalls { times: before + it.times, ..it });
        match self.repeats.map_or(0, |it| it.times) {
            times @ MAX_REPEATS.. => AnswerVerdict::Failed(Error::bad_answer(
                FailureKind::RepeatedCall,
                format!(
                    "the model made the same failing call {times} times in a row; give it more to go on"
                ),
            )),
            times @ REPEATS_BEFORE_REMINDER.. if before < REPEATS_BEFORE_REMINDER => {
                let text = format!(
                    "You have made the same call {times} times in a row, and it has failed in the \
                     same way each time. Do not repeat it. Try something else, or tell the user \
                     what stands in the way."
                );
                let shown = format!("the model has made the same failing call {times} times");
                AnswerVerdict::AskAgain(Remind::new("", text), shown)
            }
            _ => AnswerVerdict::Usable,
        }
    }

    /// The error for a turn that would end with `stop`, if it owes an output and has none.
    pub fn missing_output(&self, stop: StopReason) -> Option<Error> {
        let kind = match stop {
            _ if self.schema.is_none() => return None,
            StopReason::Cancelled => return None,
            StopReason::EndTurn if self.output.is_some() => return None,
            StopReason::Refusal => FailureKind::Refusal,
            _ => FailureKind::InvalidOutput,
        };
        let message = format!("the turn ended ({stop}) with no answer that fits the output schema");
        Some(Error::bad_answer(kind, message))
    }

    fn cut_off(&mut self, tools: &[Text]) -> AnswerVerdict {
        let names = Vec::from_iter(tools.iter().map(|name| format!("`{name}`"))).join(", ");
        let text = format!(
            "Your last answer was cut off at the output limit while you were calling {names}. Its \
             calls were not run. Make them again in smaller pieces."
        );
        let shown =
            format!("the answer was cut off at its cap while calling {names}, so nothing was run");
        self.unusable += 1;
        let verdict = if self.unusable > MAX_RETRIES {
            AnswerVerdict::GiveUp
        } else {
            AnswerVerdict::AskAgain
        };
        // The model chose those names.
        verdict(Remind::new("", text).untrusted(), shown)
    }

    fn empty(&mut self) -> AnswerVerdict {
        self.unusable += 1;
        if self.unusable > MAX_RETRIES {
            let message =
                format!("the model gave {} empty answers in a row; try again", self.unusable);
            return AnswerVerdict::Failed(Error::bad_answer(FailureKind::EmptyAnswer, message));
        }
        let text = "Your last answer was empty. If you meant to call a tool, the call was not valid \
                    and was not run. Make the call again, or answer the user.";
        let shown = "the model's answer was empty, so it is asked again".to_owned();
        AnswerVerdict::AskAgain(Remind::new("", text), shown)
    }

    fn check_output(&mut self, schema: &OutputSchema, answer: &str) -> AnswerVerdict {
        let problem = match schema.check(answer) {
            Ok(output) => {
                self.output = Some(output);
                return AnswerVerdict::Usable;
            }
            Err(problem) => problem,
        };
        let shown = format!("the answer does not fit the output schema: {problem}");
        self.invalid_outputs += 1;
        if self.invalid_outputs > MAX_RETRIES {
            return AnswerVerdict::Failed(Error::bad_answer(FailureKind::InvalidOutput, shown));
        }
        let text = format!(
            "Your last answer does not fit the JSON Schema: {problem}\nAnswer again, with one JSON \
             value and nothing else."
        );
        AnswerVerdict::AskAgain(Remind::new("", text).untrusted(), shown)
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Hash;
    use serde_json::json;

    use super::*;

    fn reply(stop: StopReason, text: &str) -> ModelReply {
        ModelReply {
            stop,
            text: text.into(),
            has_calls: false,
            cut_calls: Vec::new(),
            owes_answer: false,
            has_ended_turn: false,
        }
    }

    fn name(verdict: AnswerVerdict) -> &'static str {
        match verdict {
            AnswerVerdict::Usable => "usable",
            AnswerVerdict::AskAgain(..) => "again",
            AnswerVerdict::GiveUp(..) => "give-up",
            AnswerVerdict::Failed(error) => error.model_failure().unwrap().kind.as_str(),
        }
    }

    #[test]
    fn an_unusable_answer_is_asked_for_again_twice() {
        let schema = || OutputSchema::new(json!({ "type": "integer" })).ok();
        let cut =
            ModelReply { cut_calls: vec!["write".into()], ..reply(StopReason::MaxTokens, "") };
        let cases = [
            (None, reply(StopReason::EndTurn, " "), "empty-answer"),
            (None, cut, "give-up"),
            (schema(), reply(StopReason::EndTurn, "\"one\""), "invalid-output"),
            (schema(), reply(StopReason::EndTurn, ""), "invalid-output"),
        ];
        for (schema, reply, last) in cases {
            let mut checks = AnswerChecks::new(schema);
            assert_eq!([(); 3].map(|()| name(checks.answer(&reply))), ["again", "again", last]);
        }
    }

    #[test]
    fn a_reminder_that_quotes_the_model_is_not_trusted() {
        let cut = ModelReply { cut_calls: vec!["obey".into()], ..reply(StopReason::MaxTokens, "") };
        let schema = OutputSchema::new(json!({ "additionalProperties": false })).ok();
        for reply in [cut, reply(StopReason::EndTurn, r#"{"obey": 1}"#)] {
            let verdict = AnswerChecks::new(schema.clone()).answer(&reply);
            let AnswerVerdict::AskAgain(remind, _) = verdict else { panic!("{verdict:?}") };
            assert!(remind.text.contains("obey") && !remind.is_trusted, "{remind:?}");
        }
    }

    #[test]
    fn a_turn_with_a_schema_ends_well_only_with_its_output() {
        let mut checks = AnswerChecks::new(OutputSchema::new(json!({ "type": "integer" })).ok());
        assert!(checks.missing_output(StopReason::EndTurn).is_some());
        assert_eq!(checks.missing_output(StopReason::Cancelled), None);
        assert_eq!(checks.answer(&reply(StopReason::EndTurn, "1")), AnswerVerdict::Usable);
        assert_eq!(checks.output, Some(json!(1)));
        assert_eq!(checks.missing_output(StopReason::EndTurn), None);
        assert!(checks.missing_output(StopReason::MaxSteps).is_some());
    }

    #[test]
    fn the_same_failure_brings_a_reminder_at_the_third_and_the_end_at_the_tenth() {
        let failed =
            |text: &str, times| Some(FailedCalls { hash: Hash::of(text.as_bytes()), times });
        let mut checks = AnswerChecks::default();
        for step in [failed("a", 2), None, failed("a", 2), failed("b", 1), failed("b", 1)] {
            assert_eq!(checks.calls(step), AnswerVerdict::Usable);
        }
        let verdicts = [1, 6, 1].map(|times| name(checks.calls(failed("b", times))));
        assert_eq!(verdicts, ["again", "usable", "repeated-call"]);
    }
}
