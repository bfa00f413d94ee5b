//! Asking whether a call may run.

use std::{fmt, sync::Arc};

use super::tool_use::{ToolKind, ToolUse};
use crate::views::input::{Approver, Input, InputAnswer};

/// Where the answer to one input goes.
pub trait InputAddress: Send + Sync {
    fn answer(&self, answer: InputAnswer);
}

/// A call that waits for approval.
///
/// Every listener gets a clone, and the first answer counts. Unless the runtime resumes turns, the
/// call is refused if all are dropped unanswered, so a listener that ignores these blocks no turn.
#[derive(Clone)]
pub struct Permission {
    input: Arc<Input>,
    address: Arc<dyn InputAddress>,
}

/// An answer to a [`Permission`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// Run this call.
    AllowOnce,
    /// Run this call, and do not ask again about this tool in this session.
    AllowAlways,
    /// Do not run it. The model is told so.
    Reject,
}

impl Permission {
    #[doc(hidden)]
    pub fn new(input: Arc<Input>, address: Arc<dyn InputAddress>) -> Self {
        Self { input, address }
    }

    /// The stored input that this answers, which says who may approve.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The call.
    pub fn call(&self) -> &ToolUse {
        self.input.call()
    }

    /// The answers that make sense. Each plan, and each call that needs an admin, is approved on its own.
    pub fn choices(&self) -> &'static [Approval] {
        match (self.call().preview.kind, self.input.approver) {
            (ToolKind::SwitchMode, _) | (_, Approver::Admin) => {
                &[Approval::AllowOnce, Approval::Reject]
            }
            _ => &[Approval::AllowOnce, Approval::AllowAlways, Approval::Reject],
        }
    }

    /// Answers. This does nothing if someone else has, or if the turn was cancelled.
    pub fn answer(&self, answer: impl Into<InputAnswer>) {
        self.address.answer(answer.into());
    }
}

impl PartialEq for Permission {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.address, &other.address)
    }
}

impl fmt::Debug for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permission").field(self.call()).finish()
    }
}
