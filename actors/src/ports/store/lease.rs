use onbook_protocol::{SessionId, TenantId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionKey {
    pub tenant: TenantId,
    pub session: SessionId,
}

/// The right to append to one session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The store's own number for the session, never used again.
    pub slot: u64,
    pub epoch: u64,
}
