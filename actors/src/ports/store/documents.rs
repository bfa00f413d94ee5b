use async_trait::async_trait;
use onbook_protocol::TenantId;

use super::StoreResult;

/// A tenant's small documents, in named collections. Keys hold no NUL, and sort by their bytes.
#[doc(hidden)]
#[async_trait]
pub trait DocumentStore: Send + Sync {
    /// Stores a document, replacing any other with its key. `None` deletes it.
    async fn put_document(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        key: String,
        body: Option<String>,
    ) -> StoreResult<()>;

    /// Keys and bodies by descending key, starting below `before`.
    async fn documents(
        &self,
        tenant: &TenantId,
        collection: &'static str,
        before: Option<String>,
        limit: usize,
    ) -> StoreResult<Vec<(String, String)>>;
}
