use std::sync::Arc;

use onbook_actors::Engine;
use onbook_protocol::{Result, TenantId};

use super::tenant_builder::TenantBuilder;

/// The worker threads, the store and the open tenants.
///
/// Keep it for as long as its sessions are in use. Dropping the last clone stops them where they
/// stand: that loses nothing which was acknowledged, but [`shutdown`](Self::shutdown) also keeps
/// the answers that were under way.
#[derive(Clone)]
pub struct Runtime {
    pub(super) engine: Arc<Engine>,
}

impl Runtime {
    /// Begins to open a tenant. A tenant exists from its first use.
    pub fn tenant(&self, id: impl AsRef<str>) -> TenantBuilder {
        TenantBuilder::new(Some(self.engine.clone()), id.as_ref())
    }

    /// Whether a tenant is open, or is being opened or deleted.
    #[doc(hidden)]
    pub fn has_tenant(&self, id: &TenantId) -> bool {
        self.engine.has_tenant(id)
    }

    /// What all its tenants have done since it started.
    #[doc(hidden)]
    pub fn meter(&self) -> onbook_actors::MetricsSnapshot {
        self.engine.host().meter.read()
    }

    /// The nodes that share its store, if that is one which several machines can share.
    #[doc(hidden)]
    pub fn cluster(&self) -> Option<&dyn onbook_actors::ports::Cluster> {
        self.engine.host().store.cluster()
    }

    #[doc(hidden)]
    pub fn store(&self) -> Arc<dyn onbook_actors::ports::Store> {
        self.engine.host().store.clone()
    }

    /// Lets running turns go on, and no other start.
    #[cfg(feature = "server")]
    pub(crate) fn refuse_turns(&self) {
        self.engine.host().draining.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// Deletes a tenant: it cancels its turns, stops its MCP servers, and removes its sessions,
    /// plugins, tokens, usage and its folder in the home. A workspace that the host named stays.
    ///
    /// Its handles answer `tenant-deleted` from then on, and its id can be opened afresh.
    ///
    /// ```
    /// use onbook::{ErrorCode, Plugin, Runtime};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// # let runtime = Runtime::builder().start().await?;
    /// let old = runtime.tenant("acme").open().await?.plugins();
    /// old.install_from_memory(Plugin::new("style").instructions("Be brief.")).await?;
    ///
    /// runtime.delete_tenant("acme").await?;
    /// assert_eq!(old.list().await.unwrap_err().code(), ErrorCode::TenantDeleted);
    /// let new = runtime.tenant("acme").open().await?.plugins();
    /// assert!(new.list().await?.plugins.is_empty());
    /// # runtime.shutdown().await
    /// # }
    /// ```
    pub async fn delete_tenant(&self, id: impl AsRef<str>) -> Result<()> {
        self.engine.delete_tenant(id.as_ref().parse()?).await
    }

    /// Cancels running turns, stores what they have said so far, and closes the store.
    pub async fn shutdown(&self) -> Result<()> {
        self.engine.shutdown().await
    }
}
