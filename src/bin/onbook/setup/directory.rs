//! The tenants in the configuration and the store, for the command line and for an operator's HTTP routes.

use std::collections::BTreeSet;

use onbook::{Result, Runtime, TenantId, async_trait, internal, server::TenantDirectory};
use serde_json::{Map, Value};

use super::{
    resolver::ConfigResolver,
    stored_settings::{SettingsStore, StoredSettings},
};

pub struct ConfiguredTenants {
    pub runtime: Runtime,
    pub resolver: ConfigResolver,
}

impl ConfiguredTenants {
    fn store(&self) -> SettingsStore {
        SettingsStore(self.runtime.clone())
    }
}

#[async_trait]
impl TenantDirectory for ConfiguredTenants {
    async fn list(&self) -> Result<BTreeSet<TenantId>> {
        let config = self.resolver.config();
        let configured = config.tenants.keys().cloned().chain([TenantId::default()]);
        Ok(configured.chain(self.runtime.stored_tenants().await?).collect())
    }

    async fn settings(&self, id: &TenantId) -> Result<Map<String, Value>> {
        Ok(self.store().read(id).await?.0)
    }

    /// Refuses settings that this server could not follow. It follows the others before this returns.
    async fn set_settings(&self, id: &TenantId, settings: Map<String, Value>) -> Result<()> {
        let stored = StoredSettings(settings);
        stored.check_variable_names()?;
        self.resolver.check(&self.runtime, id, &stored, &self.resolver.config())?;
        self.store().write(id, &stored).await?;
        self.resolver.follow_now(id, &self.store()).await
    }

    async fn delete(&self, id: &TenantId) -> Result<()> {
        let had_no_settings = self.store().read(id).await.is_ok_and(|stored| stored.0.is_empty());
        self.runtime.delete_tenant(id).await?;
        // Otherwise a running server would apply the old settings to the next tenant with this id.
        if !had_no_settings {
            internal::write_key_file(&self.runtime, id, None).await?;
            self.store().bump_version().await?;
        }
        Ok(())
    }
}
