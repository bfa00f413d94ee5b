//! Tests a host's agents, tools, context hooks and policies with no model server.
//!
//! A [`ScriptedModel`] gives the [`Answer`]s that you choose, and records what it was asked. A
//! [`TestCaller`] makes the contexts for calling your own code directly.
//!
//! ```
//! use onbook::{Runtime, SessionOptions};
//! use onbook::testing::{Answer, ScriptedModel};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> onbook::Result<()> {
//! let model = ScriptedModel::new([Answer::text("No refunds, sorry.")]);
//! let runtime = Runtime::builder().model(model.clone()).instructions("Never refund.").start().await?;
//! let sessions = runtime.tenant("acme").open().await?.sessions();
//! let session = sessions.create(SessionOptions::new(".")).await?;
//!
//! let outcome = session.prompt("Refund me.").await?.finish().await?;
//! assert_eq!(outcome.text, "No refunds, sorry.");
//! assert!(model.requests()[0].system.contains("Never refund."));
//! # runtime.shutdown().await
//! # }
//! ```

mod answer;
mod recorded;
mod scripted_model;

pub use onbook_actors::ports::{ShownOutput, TestCaller};
use onbook_protocol::{CallId, Effect, Preview, ToolCall, ToolKind, ToolUse};
use serde_json::Value;

pub use self::{
    answer::Answer,
    recorded::{RecordedCall, RecordedMessage, RecordedRequest, RecordedTool},
    scripted_model::ScriptedModel,
};

/// A call as a [`Policy`](crate::Policy) gets it. Its preview has only the tool's name.
///
/// ```
/// use onbook::{Effect, testing::tool_use};
///
/// let call = tool_use("refund", serde_json::json!({ "number": 7 }), Effect::Write);
/// assert_eq!(call.arguments, r#"{"number":7}"#);
/// ```
pub fn tool_use(name: &str, arguments: Value, effect: Effect) -> ToolUse {
    let call = ToolCall {
        id: CallId::at(1, 0),
        name: name.into(),
        arguments: arguments.to_string().into(),
    };
    ToolUse::new(&call, effect, Preview::new(ToolKind::Other, name))
}
