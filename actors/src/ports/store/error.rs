use onbook_protocol::{Error, ErrorCode, ErrorDetail};

pub type StoreResult<T> = Result<T, StoreError>;

/// Why a store refused. Only after `Uncertain` may anything have been written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[doc(hidden)]
pub enum StoreError {
    #[error("there is no such session; list the sessions to see their ids")]
    NotFound,
    #[error("it exists already; delete it first")]
    Exists,
    #[error("another running process has it open; close it there first")]
    Owned,
    #[error("another owner has taken it over or deleted it; try again")]
    Fenced,
    #[error("the tenant's plugins keep changing; try again")]
    CatalogMoved,
    #[error("max_sessions is {0}, and the tenant has that many; delete a session first")]
    Full(usize),
    #[error("the tenant has been deleted; open it again to start afresh")]
    Purged,
    #[error("the store is damaged ({0}): restore it from a backup")]
    Damaged(String),
    #[error("the store is unavailable and nothing was changed: {0}")]
    Unavailable(String),
    #[error("the store failed, and the last change may or may not be saved: {0}")]
    Uncertain(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::NotFound => ErrorCode::SessionNotFound,
            StoreError::Exists => ErrorCode::SessionExists,
            StoreError::Owned | StoreError::Fenced => ErrorCode::SessionOwned,
            StoreError::Full(_) => ErrorCode::LimitExceeded,
            StoreError::CatalogMoved => ErrorCode::Busy,
            StoreError::Purged => ErrorCode::TenantDeleted,
            StoreError::Damaged(_) => ErrorCode::Damaged,
            StoreError::Unavailable(_) | StoreError::Uncertain(_) => ErrorCode::StoreUnavailable,
        };
        let converted = Self::new(code, error.to_string());
        match error {
            StoreError::Owned => converted.with_detail(ErrorDetail::Misrouted),
            _ => converted,
        }
    }
}
