use async_trait::async_trait;
use onbook_protocol::{SessionId, TenantId};

use super::{SessionKey, StoreResult};

/// What lets any process find unfinished turns, and pass answers and cancels to their owners, without
/// reading a log.
///
/// Each session has a time at which it is *due*, and an *inbox* of rows with unique keys. A row is an
/// input, with a body and at first no message, or a request to the owner, which has only a message.
/// Both change in the commit of a [`PendingWork`], and go when the session is deleted.
#[doc(hidden)]
#[async_trait]
pub trait TurnStore: Send + Sync {
    /// The inputs that have no message, ordered by session id and then by key, as bytes. Sessions
    /// that have no due time and no live owner are left out: their turns will not go on.
    ///
    /// The cost does not grow with the sessions that have no input. A user's page reads only that
    /// user's rows.
    async fn open_inputs(&self, tenant: &TenantId, query: InputQuery)
    -> StoreResult<Vec<InputRow>>;

    /// One input, with or without a message, unless its session is of the kind that is left out above.
    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>>;

    /// Gives an input its message, if it exists and has none. Returns whether it did.
    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool>;

    /// Adds a request, unless a row has its key or there is no such session.
    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()>;

    /// The keys and messages of the session's rows that have a message, by key.
    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>>;

    /// Removes rows, whether they exist or not.
    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()>;

    /// The sessions of all tenants that this connection should attend to, each with its slot and
    /// ordered by that. They are those that it owns and that have a row with a message. If the query
    /// `includes_unowned`, they are also those with no live owner that have such a row or are due.
    ///
    /// This is polled. Its cost may grow with the sessions that are due or have a message, and with no
    /// others.
    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>>;

    /// Whether a live connection owns the session, be it this one or another.
    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool>;
}

/// The request that says that the store has gone back in time, so that calls may have run which
/// the log does not show. A store that is restored, or finds that it has lost commits, adds it to each
/// session that has a due time or a live owner, and removes the inputs of those sessions.
pub const INTERRUPT_KEY: &str = "interrupt";

/// How a batch changes its session's due time and inbox.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingWork {
    /// The new due time in milliseconds since the Unix epoch, or none.
    pub due_ms: Option<i64>,
    /// The session's user, by whom its inputs are listed.
    pub user: Option<String>,
    /// The keys and bodies of new inputs.
    pub opened: Vec<(String, String)>,
    /// The keys of rows to remove.
    pub closed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InputRow {
    pub session: SessionId,
    pub key: String,
    pub body: String,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct InputQuery {
    pub session: Option<SessionId>,
    pub user: Option<String>,
    /// The session and key of the last row on the page before.
    pub after: Option<(SessionId, String)>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct DueQuery<'a> {
    pub now_ms: i64,
    pub includes_unowned: bool,
    /// Whether those that this connection owns are wanted when they are due, too. It needs `includes_unowned`.
    pub includes_own_due: bool,
    /// No session of these tenants is wanted.
    pub skipped_tenants: &'a [TenantId],
    /// The last slot on the page before, or 0.
    pub after: u64,
    pub limit: usize,
}
