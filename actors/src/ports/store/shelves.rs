use async_trait::async_trait;
use onbook_protocol::TenantId;

use super::StoreResult;

/// A tenant's small documents, on named shelves. Keys hold no NUL, and sort by their bytes.
#[doc(hidden)]
#[async_trait]
pub trait DocumentStore: Send + Sync {
    /// Puts a document in the place of any other with its key. `None` empties the place.
    async fn put_document(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()>;

    /// Keys and bodies by falling key, from just below `before`.
    async fn documents(
        &self,
        tenant: &TenantId,
        shelf: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>>;
}
