use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use onbook_actors::{TenantConfig, TenantDefaults, ports::Model};
use onbook_adapters::folders;
use onbook_protocol::{Result, TenantId};

use super::tenant_builder::TenantBuilder;

/// Gives a tenant its settings when it is first needed, such as from the host's own database.
///
/// It runs once however many callers are waiting for the tenant, on one of their tasks. If it
/// fails, panics or outlasts the [`io_timeout`](super::RuntimeBuilder::io_timeout), they all get
/// the error and the next caller tries again. It is also asked again for a tenant that has closed
/// because more than [`idle_tenants`](crate::Limits::idle_tenants) were idle.
///
/// ```
/// use onbook::{Error, ErrorCode, Resolver, Result, Runtime, TenantBuilder, TenantId};
///
/// struct Customers;
///
/// #[onbook::async_trait]
/// impl Resolver for Customers {
///     async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
///         match id.as_str() {
///             "acme" => Ok(tenant.max_concurrent_turns(64)),
///             _ => Err(Error::new(ErrorCode::Forbidden, "sign up first")),
///         }
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let runtime = Runtime::builder().resolver(Customers).start().await?;
/// assert!(runtime.tenant("acme").open().await.is_ok());
/// assert!(runtime.tenant("stranger").open().await.is_err());
/// # runtime.shutdown().await
/// # }
/// ```
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Returns `tenant` with its settings, unopened.
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder>;
}

/// The runtime's choices for every tenant, and then the resolver's for one.
pub(super) struct Resolved {
    pub model: Arc<dyn Model>,
    pub home: Option<Arc<Path>>,
    pub resolver: Option<Box<dyn Resolver>>,
}

#[async_trait]
impl TenantDefaults for Resolved {
    async fn of(&self, id: &TenantId) -> Result<TenantConfig> {
        let mut config = TenantConfig::new(self.model.clone());
        let home = self.home.as_ref().filter(|_| !id.is_default());
        config.workspace = home.map(|home| folders::tenant(home, id).join("workspace"));
        if let Some(resolver) = &self.resolver {
            let tenant = resolver.resolve(id, TenantBuilder::new(None, id.as_str())).await?;
            tenant.check()?;
            tenant.apply(&mut config);
        }
        Ok(config)
    }
}
