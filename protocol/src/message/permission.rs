//! Asking whether a call may run.

use std::{fmt, sync::Arc};

use super::tool_use::{ToolKind, ToolUse};

/// The address of one pending input in its session.
pub trait InputAddress: Send + Sync {
    fn answer(&self, approval: Approval);
}

/// A call that waits for approval.
///
/// Every listener gets a clone, and the first answer counts. If all are dropped unanswered, the
/// call is refused, so a listener that ignores these never blocks a turn.
#[derive(Clone)]
pub struct Permission {
    call: Arc<ToolUse>,
    input: Arc<dyn InputAddress>,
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
    pub fn new(call: Arc<ToolUse>, input: Arc<dyn InputAddress>) -> Self {
        Self { call, input }
    }

    /// The call.
    pub fn call(&self) -> &ToolUse {
        &self.call
    }

    /// The answers that make sense. Each plan is approved on its own.
    pub fn choices(&self) -> &'static [Approval] {
        match self.call.preview.kind {
            ToolKind::SwitchMode => &[Approval::AllowOnce, Approval::Reject],
            _ => &[Approval::AllowOnce, Approval::AllowAlways, Approval::Reject],
        }
    }

    /// Answers. This does nothing if someone else has, or if the turn was cancelled.
    pub fn answer(&self, approval: Approval) {
        self.input.answer(approval);
    }
}

impl PartialEq for Permission {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.input, &other.input)
    }
}

impl fmt::Debug for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permission").field(&self.call).finish()
    }
}
