//! The result of erasing a user.

use schemars::JsonSchema;
use serde::Serialize;

/// What the erasure of a user has removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ErasedUser {
    /// The number of sessions.
    pub sessions: u64,
    /// The number of tokens.
    pub tokens: u64,
    /// Whether parts of deleted rows may stay in the store's files until it is vacuumed. That is so for
    /// PostgreSQL, and for an SQLite store of over 64 MiB.
    pub needs_vacuum: bool,
}

impl ErasedUser {
    #[doc(hidden)]
    pub fn new(sessions: u64, tokens: u64, needs_vacuum: bool) -> Self {
        Self { sessions, tokens, needs_vacuum }
    }
}
