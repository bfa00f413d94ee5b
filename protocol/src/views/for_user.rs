//! What an untrusted user may see of errors, events and histories.
//!
//! Each match here lists what is shown, so that nothing which is added later is shown by accident.

use super::{
    conversation::{ConversationItem, ConversationRole},
    event::{Event, Warning, WarningCode},
    input::Approver,
    turn::TurnSummary,
};
use crate::{
    catalog::report::PluginList,
    error::{Error, ErrorCode},
    message::{
        body::{Body, Message, ToolResult},
        media::Part,
        tool_use::ToolEnd,
    },
};

const HIDDEN_RESULT: &str = "The call failed or was refused.";

impl Error {
    /// The error as an untrusted user may see it.
    ///
    /// A message that could have an address, a path or text from the host's code is replaced. The code,
    /// the turn and the kind of a model's failure stay.
    #[must_use]
    pub fn for_user(self) -> Self {
        use ErrorCode::*;
        let what = match self.code() {
            LimitExceeded if self.model_failure().is_some() => {
                "the request is too large for the model; shorten the last message"
            }
            _ if self.model_failure().is_some() => "the model gave no usable answer",
            InvalidInput | SessionNotFound | SessionExists | AgentNotFound | MessageNotFound
            | RequestNotFound | TurnNotFound | InputNotFound | InputExpired | InputAnswered
            | KeyReused | Interrupted | ModeNotFound | PluginNotFound | TokenNotFound | Busy
            | Cancelled | Forbidden | LimitExceeded | TenantDeleted | ShutDown => return self,
            ModelError => "the model gave no usable answer",
            ProfileNotFound => "there is no such profile",
            StoreUnavailable | SessionOwned => "the server cannot do this now; try again later",
            OwnerLost => "the server that had the session has stopped; catch up with the session",
            _ => "the server could not do this",
        };
        let message = match self.turn() {
            Some(turn) => format!("{what} (error {}, turn {turn})", self.code()),
            None => format!("{what} (error {})", self.code()),
        };
        self.with_message(message)
    }
}

impl Warning {
    /// The warning as an untrusted user may see it. See [`Error::for_user`].
    #[must_use]
    pub fn for_user(self) -> Self {
        use WarningCode::*;
        let message = match self.code {
            ProjectFileSkipped | ModelUnavailable | ContextShortened | UnusableAnswer
            | RefusedAfterCalls | PermissionUnanswered | HookNotice | TurnInterrupted | Lagged => {
                return self;
            }
            ModelRetry => "the model did not answer, and is being asked again".to_owned(),
            ModelFallback => "the model did not answer, so another is being asked".to_owned(),
            ImagesDropped => "an image, audio or file was left out of the request".to_owned(),
            McpServerFailed => "an MCP server has failed, so its tools are not offered".to_owned(),
            code => format!("something went wrong on the server, and the session goes on ({code})"),
        };
        Self { message, ..self }
    }
}

impl Event {
    /// The event as an untrusted user may see it, or `None` if such a user must not get it.
    ///
    /// That leaves out reminders, the host's and hooks' messages, summaries, the error text of all tools
    /// but the built-in ones, and a way to answer what only an admin may.
    pub fn for_user(self) -> Option<Self> {
        Some(match self {
            Self::Stored(mut stored) => {
                stored.message = stored.message.for_user()?;
                Self::Stored(stored)
            }
            Self::ToolEnded(mut end) => {
                match end.public_bytes {
                    Some(bytes) => end.text.truncate(end.text.floor_char_boundary(bytes)),
                    None => end.text = HIDDEN_RESULT.to_owned(),
                }
                Self::ToolEnded(end)
            }
            Self::Permission(permission) if permission.input().approver == Approver::Admin => {
                return None;
            }
            Self::Warning(warning) => Self::Warning(warning.for_user()),
            Self::Ended(end) => Self::Ended(end.map_err(Error::for_user)),
            Self::Started
            | Self::Reset
            | Self::Text(_)
            | Self::Reasoning(_)
            | Self::Void
            | Self::ToolCall(_)
            | Self::Input(_)
            | Self::Permission(_)
            | Self::InputClosed(_)
            | Self::Waiting
            | Self::ToolStarted(_)
            | Self::ToolOutput(..)
            | Self::Usage(_)
            | Self::Mode(_)
            | Self::Configured(_)
            | Self::Commands(_)
            | Self::Title(_)
            | Self::Compacted => self,
        })
    }
}

impl ToolEnd {
    /// The end of the call that has this result. It has no diff yet.
    #[doc(hidden)]
    pub fn of(result: &ToolResult) -> Self {
        let text = Vec::from_iter(result.parts.iter().map(Part::as_str)).join("\n");
        let public_bytes = result.is_public().then(|| match result.hook_bytes {
            0 => text.len(),
            _ => result.own_text().len(),
        });
        Self { id: result.call.clone(), text, is_error: result.is_error, diff: None, public_bytes }
    }
}

impl Message {
    pub fn for_user(self) -> Option<Self> {
        let body = match self.body {
            Body::User(_) | Body::Model(_) => self.body,
            Body::Tool(result) => {
                let text =
                    if result.is_public() { result.own_text() } else { HIDDEN_RESULT.into() };
                let parts = [Part::Text(text.into())].into();
                Body::Tool(ToolResult { parts, hook_bytes: 0, is_public_error: true, ..result })
            }
            Body::Synthetic(_) | Body::Reminder(_) | Body::Checkpoint(_) => return None,
        };
        Some(Self { id: self.id, body })
    }
}

impl ConversationItem {
    /// The item as an untrusted user may see it, or `None` for a message of the host's. See
    /// [`Event::for_user`].
    pub fn for_user(mut self) -> Option<Self> {
        if self.role == ConversationRole::Host {
            return None;
        }
        self.error = self.error.map(Error::for_user);
        if let Some(error) = &self.error {
            self.text = error.to_string();
        }
        let approvals = self.calls.iter_mut().flat_map(|call| &mut call.approvals);
        for approval in approvals.filter(|approval| approval.approver == Approver::Admin) {
            approval.by = None;
            approval.reason = None;
        }
        for result in self.calls.iter_mut().filter_map(|call| call.result.as_mut()) {
            if !result.is_public {
                result.text = HIDDEN_RESULT.to_owned();
            }
        }
        Some(self)
    }
}

impl TurnSummary {
    /// The turn as an untrusted user may see it. See [`Error::for_user`].
    #[must_use]
    pub fn for_user(self) -> Self {
        Self { error: self.error.map(Error::for_user), ..self }
    }
}

impl PluginList {
    /// The list without sources, settings and diagnostics, which can have paths and addresses.
    #[must_use]
    pub fn for_user(mut self) -> Self {
        self.conflicts.clear();
        for plugin in &mut self.plugins {
            plugin.source = None;
            plugin.listed_as = None;
            plugin.commit = None;
            plugin.settings.clear();
            plugin.diagnostics.clear();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        error::{FailureKind, ModelFailure},
        ids::{CallId, MessageId, TurnId},
    };

    #[test]
    fn an_error_of_the_server_keeps_only_its_code_and_its_turn() {
        let turn = TurnId::from_bits(7);
        for code in [ErrorCode::ModelError, ErrorCode::StaleBinding, ErrorCode::Internal] {
            let shown = Error::new(code, "MARK").with_turn(turn).for_user();
            let message = shown.to_string();
            assert_eq!((shown.code(), shown.turn()), (code, Some(turn)));
            assert!(!message.contains("MARK") && message.contains(&turn.to_string()), "{message}");
        }
        let failure = ModelFailure::new(FailureKind::TooLarge, Some(413), None);
        let overflow = Error::new(ErrorCode::LimitExceeded, "MARK").with_model_failure(failure);
        assert!(!overflow.for_user().to_string().contains("MARK"));
        assert_eq!(Error::invalid("no such mode").for_user().to_string(), "no such mode");
    }

    #[test]
    fn a_result_loses_what_hooks_added_and_all_of_an_error_that_is_not_public() {
        let cases = [(false, false, "own"), (true, true, "own"), (true, false, HIDDEN_RESULT)];
        for (is_error, is_public_error, expected) in cases {
            let parts = [Part::Text("own\nnote".into())].into();
            let result = ToolResult::new(CallId::at(1, 0), parts, is_error);
            let result = ToolResult { hook_bytes: 5, is_public_error, ..result };
            let live = Event::ToolEnded(ToolEnd::of(&result).into()).for_user();
            assert!(matches!(live, Some(Event::ToolEnded(end)) if end.text == expected));
            let stored = Message { id: MessageId::at(2), body: Body::Tool(result) }.for_user();
            assert_eq!(stored.unwrap().body.text(), expected);
        }
    }
}
