//! One runtime, and its tenants as they open and close.

mod cluster;
mod engine;
mod tenant;
mod tenant_registry;

pub use engine::Engine;
pub use tenant::TenantHandle;
