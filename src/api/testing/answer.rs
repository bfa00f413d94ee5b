use onbook_actors::ports::{Delta, ModelError};
use onbook_protocol::{StopReason, Usage};
use serde_json::Value;

/// What a [`ScriptedModel`](super::ScriptedModel) does with one request.
///
/// ```
/// use onbook::{Usage, model::ModelError, testing::Answer};
/// use serde_json::json;
///
/// let script = [
///     Answer::failure(ModelError::transient("overloaded")),
///     Answer::reasoning("I need the order.").and_call("look_up_order", json!({ "number": 7 })),
///     Answer::text("It left on Tuesday.").usage(Usage::new(900, 800, 12)),
/// ];
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    pieces: Vec<Delta>,
    end: Result<StopReason, ModelError>,
}

impl Answer {
    /// An answer with nothing in it.
    pub fn empty() -> Self {
        Self { pieces: Vec::new(), end: Ok(StopReason::EndTurn) }
    }

    /// An answer that starts with this text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::empty().and_text(text)
    }

    /// An answer to a prompt that has an output schema.
    pub fn json(value: Value) -> Self {
        Self::text(value.to_string())
    }

    /// An answer that starts with reasoning.
    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::empty().with(Delta::Reasoning(text.into()))
    }

    /// An answer that starts with a call of a tool.
    pub fn call(tool: impl Into<String>, arguments: Value) -> Self {
        Self::empty().and_call(tool, arguments)
    }

    /// A request that fails. The runtime retries a transient failure, with the script's next answer.
    pub fn failure(error: ModelError) -> Self {
        Self::empty().and_failure(error)
    }

    /// Adds text, which is streamed as one piece.
    pub fn and_text(self, text: impl Into<String>) -> Self {
        self.with(Delta::Text(text.into()))
    }

    /// Adds a call of a tool.
    pub fn and_call(self, tool: impl Into<String>, arguments: Value) -> Self {
        let index = self.pieces.iter().filter(|piece| matches!(piece, Delta::Call { .. })).count();
        self.with(Delta::Call { index, name: tool.into(), arguments: arguments.to_string() })
    }

    /// Fails after what has been added is streamed.
    pub fn and_failure(self, error: ModelError) -> Self {
        Self { end: Err(error), ..self }
    }

    /// Reports these tokens. Without this, the runtime estimates them.
    pub fn usage(self, usage: Usage) -> Self {
        self.with(Delta::Usage(usage))
    }

    /// Ends for another reason than [`StopReason::EndTurn`], such as the output cap or a refusal.
    pub fn stop(self, reason: StopReason) -> Self {
        Self { end: Ok(reason), ..self }
    }

    fn with(mut self, piece: Delta) -> Self {
        self.pieces.push(piece);
        self
    }

    pub(super) fn into_deltas(self) -> impl Iterator<Item = Result<Delta, ModelError>> {
        self.pieces.into_iter().map(Ok).chain([self.end.map(Delta::Stop)])
    }
}
