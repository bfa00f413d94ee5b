//! A host that serves many tenants through the Rust API.

mod deletion;
mod extensions;
mod fairness;
mod hosting;
mod idle;
mod live_sessions;
mod memory;
mod paused;
mod resolver;
mod testing;

use onbook::{ErrorCode, Plugin, Result, Session, Tenant, TenantBuilder};

use crate::support::env::TestEnv;

impl TestEnv {
    /// A builder for a tenant whose workspace is the scratch project.
    fn tenant_builder(&self, id: &str) -> TenantBuilder {
        self.runtime.tenant(id).workspace(self.files.project())
    }

    async fn session_of(&self, tenant: &Tenant) -> Session {
        tenant.sessions().create(self.options()).await.unwrap()
    }
}

/// An in-memory plugin whose instructions are the marker `@ID`.
fn plugin(id: &str) -> Plugin {
    Plugin::new(id).instructions(&format!("@{id}"))
}

fn error_code<T>(result: Result<T>) -> Option<ErrorCode> {
    result.err().map(|error| error.code())
}
