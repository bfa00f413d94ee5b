use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use onbook_actors::{TenantConfig, TenantDefaults, ports::Model};
use onbook_adapters::folders;
use onbook_protocol::{Result, TenantId};

use super::tenant_builder::TenantBuilder;

/// Supplies a tenant's settings when the tenant is first needed, for example from the host's own
/// database.
///
/// The resolver runs once however many callers are waiting for the tenant, on one of their tasks. If
/// it fails, panics or exceeds the [`io_timeout`](super::RuntimeBuilder::io_timeout), all of them
/// get the error and the next caller tries again. It also runs again for a tenant that was closed
/// because more than [`idle_tenants`](crate::Limits::idle_tenants) tenants were idle.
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
    /// Adds the settings to `tenant` and returns it, without opening it.
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder>;
}

/// Builds a tenant's configuration from the runtime's defaults and the resolver's settings.
pub(super) struct TenantConfigLoader {
    pub model: Arc<dyn Model>,
    pub home: Option<PathBuf>,
    pub resolver: Option<Box<dyn Resolver>>,
}

#[async_trait]
impl TenantDefaults for TenantConfigLoader {
    async fn of(&self, id: &TenantId) -> Result<TenantConfig> {
        let mut config = TenantConfig::new(self.model.clone());
        config.workspace.folder =
            self.home.as_ref().map(|home| folders::tenant(home, id).join("workspace"));
        config.workspace.confines_tenant = !id.is_default();
        if let Some(resolver) = &self.resolver {
            let tenant = resolver.resolve(id, TenantBuilder::new(None, id.as_str())).await?;
            tenant.validate()?;
            tenant.apply(&mut config);
        }
        Ok(config)
    }

    fn has_resolver(&self) -> bool {
        self.resolver.is_some()
    }
}
