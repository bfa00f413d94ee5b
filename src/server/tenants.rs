//! Where the server finds the tenants that an operator manages.

use std::collections::BTreeSet;

use async_trait::async_trait;
use onbook_protocol::{Error, Result, TenantId};
use serde_json::{Map, Value};

use crate::api::Runtime;

/// The tenants and their stored settings. Only the `onbook` program has such settings.
#[async_trait]
pub trait TenantDirectory: Send + Sync + 'static {
    /// Every tenant, including `default`.
    async fn list(&self) -> Result<BTreeSet<TenantId>>;

    /// A tenant's stored settings.
    async fn settings(&self, id: &TenantId) -> Result<Map<String, Value>>;

    /// Creates a tenant or replaces its settings. If they are not valid, nothing changes.
    async fn set_settings(&self, id: &TenantId, settings: Map<String, Value>) -> Result<()>;

    /// Deletes a tenant with its data and its settings.
    async fn delete(&self, id: &TenantId) -> Result<()>;
}

/// The tenants of a host that configures them in its own code.
pub struct HostTenants(pub Runtime);

#[async_trait]
impl TenantDirectory for HostTenants {
    async fn list(&self) -> Result<BTreeSet<TenantId>> {
        Ok(self.0.stored_tenants().await?.into_iter().chain([TenantId::default()]).collect())
    }

    async fn settings(&self, _: &TenantId) -> Result<Map<String, Value>> {
        Ok(Map::new())
    }

    async fn set_settings(&self, _: &TenantId, _: Map<String, Value>) -> Result<()> {
        Err(Error::invalid(
            "this server's host configures its tenants in its own code; a tenant is created by its first use",
        ))
    }

    async fn delete(&self, id: &TenantId) -> Result<()> {
        self.0.delete_tenant(id).await
    }
}
