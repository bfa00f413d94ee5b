use std::{fmt, sync::Arc, time::Duration};

use onbook_actors::{Engine, Expired, TenantStore};
use onbook_protocol::{Result, TenantId};

use super::runtime::Runtime;

/// The deletion of a tenant's old sessions, from [`Runtime::expire_sessions`].
#[must_use = "nothing is deleted until it is run"]
pub struct Expiry<'a> {
    engine: &'a Engine,
    tenant: Result<TenantId>,
    age: Duration,
    is_dry_run: bool,
    progress: Box<dyn FnMut(Expired) + Send + 'a>,
}

impl Runtime {
    /// The tenants that have sessions, plugins or files in the store, in order.
    pub async fn stored_tenants(&self) -> Result<Vec<TenantId>> {
        self.engine.stored_tenants().await
    }

    /// Deletes a tenant's sessions that have had no prompt or change of settings for `age`, but
    /// none that any process has in memory. Usage totals stay. It also frees the text and the
    /// plugin files that nothing refers to any more.
    ///
    /// It works in small writes beside running sessions, and does not open the tenant. If it fails
    /// or is dropped, each session is either whole or gone, and it can be run again.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> onbook::Result<()> {
    /// # let runtime = onbook::Runtime::builder().start().await?;
    /// let quarter = Duration::from_secs(90 * 24 * 60 * 60);
    /// for tenant in runtime.stored_tenants().await? {
    ///     let expired = runtime.expire_sessions(&tenant, quarter).run().await?;
    ///     println!("{tenant}: {} deleted, {} in use", expired.sessions, expired.in_use);
    /// }
    /// # runtime.shutdown().await
    /// # }
    /// ```
    pub fn expire_sessions(&self, tenant: impl AsRef<str>, age: Duration) -> Expiry<'_> {
        let (engine, tenant) = (&*self.engine, tenant.as_ref().parse());
        Expiry { engine, tenant, age, is_dry_run: false, progress: Box::new(|_| {}) }
    }

    /// Reads a tenant's part of the store without opening it, which could write.
    #[doc(hidden)]
    pub fn archive(&self, tenant: &TenantId) -> Arc<TenantStore> {
        self.engine.archive(tenant)
    }
}

impl<'a> Expiry<'a> {
    /// Only counts the sessions, and changes nothing.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Is told the totals so far, after each batch.
    pub fn on_progress(self, tell: impl FnMut(Expired) + Send + 'a) -> Self {
        Self { progress: Box::new(tell), ..self }
    }

    /// Does it, and gives the totals.
    pub async fn run(self) -> Result<Expired> {
        self.engine.expire(&self.tenant?, self.age, self.is_dry_run, self.progress).await
    }
}

impl fmt::Debug for Expiry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expiry").field("age", &self.age).finish_non_exhaustive()
    }
}
